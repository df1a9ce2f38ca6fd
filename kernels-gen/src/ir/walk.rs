//! Visiting and copying statements.

use std::collections::{BTreeSet, HashMap};

use super::{
    Block, BufferId, Builder, Expr, Extent, Func, IntrinsicKind, Loop, Query, Range, Role, Stmt,
    Value,
};

/// Visits every statement, each before those inside it.
pub fn for_each_stmt<'a>(block: &'a [Stmt], visit: &mut impl FnMut(&'a Stmt)) {
    for stmt in block {
        visit(stmt);
        for inner in stmt.blocks() {
            for_each_stmt(inner, visit);
        }
    }
}

pub fn for_each_stmt_mut(block: &mut [Stmt], visit: &mut impl FnMut(&mut Stmt)) {
    for stmt in block {
        visit(stmt);
        for inner in stmt.blocks_mut() {
            for_each_stmt_mut(inner, visit);
        }
    }
}

pub fn any_stmt(block: &[Stmt], test: &mut impl FnMut(&Stmt) -> bool) -> bool {
    block.iter().any(|stmt| test(stmt) || stmt.blocks().iter().any(|inner| any_stmt(inner, test)))
}

/// Removes the statements that fail `keep`, at any depth.
pub fn retain_stmts(block: &mut Block, keep: &mut impl FnMut(&Stmt) -> bool) {
    block.retain(|stmt| keep(stmt));
    for inner in block.iter_mut().flat_map(Stmt::blocks_mut) {
        retain_stmts(inner, keep);
    }
}

/// Lets `rewrite` put any statements in the place of each, innermost first.
pub fn rewrite_stmts(
    builder: &mut Builder,
    block: Block,
    rewrite: &mut impl FnMut(&mut Builder, Stmt),
) {
    for mut stmt in block {
        for inner in stmt.blocks_mut() {
            let old = std::mem::take(inner);
            *inner = builder.nested(|builder| rewrite_stmts(builder, old, rewrite)).0;
        }
        rewrite(builder, stmt);
    }
}

/// The values that `block` uses and does not define.
pub fn free_values(block: &[Stmt]) -> BTreeSet<Value> {
    let mut used = BTreeSet::new();
    for_each_stmt(block, &mut |stmt| stmt.operands(|value| _ = used.insert(value)));
    for_each_stmt(block, &mut |stmt| {
        stmt.results(|value| _ = used.remove(&value));
        stmt.counter().map(|(var, _)| used.remove(&var));
    });
    used
}

// One body serves the shared and the mutable form of each walk.
macro_rules! expr_operands {
    ($expr:expr, $visit:ident) => {
        match $expr {
            Expr::Literal(_) | Expr::Query(_) => {}
            Expr::Prim(_, values) | Expr::Load(_, values) => {
                for value in values {
                    $visit(value);
                }
            }
            Expr::Lookup(_, value)
            | Expr::Stretch { position: value, .. }
            | Expr::Keep { value, .. } => $visit(value),
            Expr::Derivative { value, slopes } => {
                $visit(value);
                for (input, slope) in slopes {
                    $visit(input);
                    $visit(slope);
                }
            }
        }
    };
}

macro_rules! range_operands {
    ($range:expr, $visit:ident) => {
        match $range {
            Range::Span(start, end) => {
                $visit(start);
                $visit(end);
            }
            Range::Over(Extent::Value(size)) => $visit(size),
            Range::Over(_) => {}
        }
    };
}

macro_rules! stmt_operands {
    ($stmt:expr, $visit:ident, $($borrow:tt)+) => {
        match $stmt {
            Stmt::Let(_, expr) => expr_operands!(expr, $visit),
            Stmt::Store(store) => {
                for value in $($borrow)+ store.index {
                    $visit(value);
                }
                $visit($($borrow)+ store.value);
            }
            Stmt::For(each) => {
                range_operands!($($borrow)+ each.range, $visit);
                for fold in $($borrow)+ each.folds {
                    $visit($($borrow)+ fold.term);
                }
            }
            Stmt::Repeat(repeat) => {
                range_operands!($($borrow)+ repeat.range, $visit);
                if let Some(stop) = $($borrow)+ repeat.stop {
                    $visit(stop);
                }
            }
            Stmt::If(branch) => {
                $visit($($borrow)+ branch.condition);
                for merge in $($borrow)+ branch.merges {
                    for value in $($borrow)+ merge.from {
                        $visit(value);
                    }
                }
            }
            Stmt::Check(check) => {
                $visit($($borrow)+ check.holds);
                for value in $($borrow)+ check.values {
                    $visit(value);
                }
            }
            Stmt::Bind { size, .. } => $visit(size),
            Stmt::Alloc { .. } | Stmt::Intrinsic(_) | Stmt::Custom(_) => {}
        }
    };
}

impl Expr {
    pub fn operands(&self, mut visit: impl FnMut(Value)) {
        let mut visit = |value: &Value| visit(*value);
        expr_operands!(self, visit);
    }

    pub fn operands_mut(&mut self, mut visit: impl FnMut(&mut Value)) {
        expr_operands!(self, visit);
    }
}

impl Stmt {
    pub fn blocks(&self) -> &[Block] {
        match self {
            Self::For(each) => std::slice::from_ref(&each.body),
            Self::Repeat(repeat) => &repeat.blocks,
            Self::If(branch) => &branch.arms,
            Self::Custom(custom) => std::slice::from_ref(&custom.backward),
            _ => &[],
        }
    }

    pub fn blocks_mut(&mut self) -> &mut [Block] {
        match self {
            Self::For(each) => std::slice::from_mut(&mut each.body),
            Self::Repeat(repeat) => &mut repeat.blocks,
            Self::If(branch) => &mut branch.arms,
            Self::Custom(custom) => std::slice::from_mut(&mut custom.backward),
            _ => &mut [],
        }
    }

    /// The values that the statement itself uses, its terms and merged values included.
    pub fn operands(&self, mut visit: impl FnMut(Value)) {
        let mut visit = |value: &Value| visit(*value);
        stmt_operands!(self, visit, &);
    }

    pub fn operands_mut(&mut self, mut visit: impl FnMut(&mut Value)) {
        stmt_operands!(self, visit, &mut);
    }

    /// The values that decide whether and how often the statement's blocks run.
    pub fn head_operands(&self, mut visit: impl FnMut(Value)) {
        if let Self::If(branch) = self {
            visit(branch.condition);
        } else if let Some((_, range)) = self.counter() {
            range_operands!(range, visit);
        }
    }

    pub fn as_loop(&self) -> Option<&Loop> {
        match self {
            Self::For(each) => Some(each),
            _ => None,
        }
    }

    pub fn has_loop(&self) -> bool {
        self.any(|stmt| stmt.counter().is_some())
    }

    pub fn has_intrinsic(&self) -> bool {
        self.any(|stmt| matches!(stmt, Stmt::Intrinsic(_)))
    }

    pub fn has_check(&self) -> bool {
        self.any(|stmt| matches!(stmt, Self::Check(_)))
    }

    /// Whether it writes or allocates a buffer, at any depth.
    pub fn has_write(&self) -> bool {
        self.any(|stmt| stmt.written().or(stmt.allocated()).is_some())
    }

    /// The values that it defines for the rest of its block.
    pub fn results(&self, mut visit: impl FnMut(Value)) {
        match self {
            Self::Let(value, _) => visit(*value),
            Self::For(each) => each.folds.iter().for_each(|fold| visit(fold.result)),
            Self::If(branch) => branch.merges.iter().for_each(|merge| visit(merge.result)),
            _ => {}
        }
    }

    /// Visits the statement and all inside it.
    pub fn walk<'a>(&'a self, mut visit: impl FnMut(&'a Stmt)) {
        for_each_stmt(std::slice::from_ref(self), &mut visit);
    }

    /// Whether the statement or one inside it passes `test`.
    pub fn any(&self, mut test: impl FnMut(&Stmt) -> bool) -> bool {
        any_stmt(std::slice::from_ref(self), &mut test)
    }

    /// The buffer that the statement itself reads.
    pub fn read(&self) -> Option<BufferId> {
        match self {
            Self::Let(_, Expr::Load(buffer, _)) => Some(*buffer),
            Self::Intrinsic(intrinsic) => Some(intrinsic.input),
            _ => None,
        }
    }

    /// The buffer that the statement itself writes.
    pub fn written(&self) -> Option<BufferId> {
        match self {
            Self::Store(store) => Some(store.buffer),
            Self::Intrinsic(intrinsic) => Some(intrinsic.output),
            _ => None,
        }
    }

    /// The buffer whose life the statement starts.
    pub fn allocated(&self) -> Option<BufferId> {
        match self {
            Self::Alloc { buffer, .. } => Some(*buffer),
            Self::Intrinsic(intrinsic)
                if matches!(intrinsic.kind, IntrinsicKind::Compact { .. }) =>
            {
                Some(intrinsic.output)
            }
            _ => None,
        }
    }

    pub fn buffers_mut(&mut self, mut visit: impl FnMut(&mut BufferId)) {
        match self {
            Self::Let(_, Expr::Load(buffer, _) | Expr::Query(Query::Aligned(buffer)))
            | Self::Alloc { buffer, .. } => visit(buffer),
            Self::Store(store) => visit(&mut store.buffer),
            Self::Repeat(repeat) => repeat.states.iter_mut().for_each(visit),
            Self::Intrinsic(intrinsic) => {
                visit(&mut intrinsic.input);
                visit(&mut intrinsic.output);
            }
            Self::Custom(custom) => {
                custom.inputs.iter_mut().chain(&mut custom.outputs).for_each(visit)
            }
            _ => {}
        }
    }
}

/// Copies statements, with new names for the values and local buffers that they define.
#[derive(Clone, Debug, Default)]
pub struct Renaming {
    pub values: HashMap<Value, Value>,
    pub buffers: HashMap<BufferId, BufferId>,
}

impl Renaming {
    pub fn get(&self, value: Value) -> Value {
        self.values.get(&value).copied().unwrap_or(value)
    }

    pub fn range(&self, range: Range) -> Range {
        match range {
            Range::Span(start, end) => Range::Span(self.get(start), self.get(end)),
            over => over,
        }
    }

    pub fn block(&mut self, func: &mut Func, block: &[Stmt]) -> Block {
        let mut copy = block.to_vec();
        self.rename(func, &mut copy);
        copy
    }

    pub fn stmt(&mut self, func: &mut Func, stmt: &Stmt) -> Stmt {
        let mut copy = [stmt.clone()];
        self.rename(func, &mut copy);
        let [copy] = copy;
        copy
    }

    /// Gives `value` a new name, from here on.
    pub fn refresh(&mut self, func: &mut Func, value: &mut Value) {
        let fresh = func.value_like(*value);
        self.values.insert(*value, fresh);
        *value = fresh;
    }

    fn rename(&mut self, func: &mut Func, block: &mut [Stmt]) {
        for stmt in block {
            match stmt {
                Stmt::For(each) => self.refresh(func, &mut each.var),
                Stmt::Repeat(repeat) => self.refresh(func, &mut repeat.var),
                Stmt::Alloc { buffer, .. } if func[*buffer].role == Role::Local => {
                    let fresh = func.new_buffer(func[*buffer].clone());
                    self.buffers.insert(*buffer, fresh);
                }
                _ => {}
            }
            for inner in stmt.blocks_mut() {
                self.rename(func, inner);
            }
            stmt.operands_mut(|value| *value = self.get(*value));
            stmt.buffers_mut(|buffer| *buffer = self.buffer(func, *buffer));
            match stmt {
                Stmt::Let(value, _) => self.refresh(func, value),
                Stmt::For(each) => {
                    each.folds.iter_mut().for_each(|fold| self.refresh(func, &mut fold.result))
                }
                Stmt::If(branch) => {
                    branch
                        .merges
                        .iter_mut()
                        .for_each(|merge| self.refresh(func, &mut merge.result));
                }
                _ => {}
            }
        }
    }

    fn buffer(&mut self, func: &mut Func, buffer: BufferId) -> BufferId {
        if let Role::GradientOf(primal) = func[buffer].role
            && let Some(&renamed) = self.buffers.get(&primal)
        {
            let role = Role::GradientOf(renamed);
            let known = func.buffer_ids().find(|&other| func[other].role == role);
            return known.unwrap_or_else(|| {
                func.new_buffer(super::Buffer { role, ..func[buffer].clone() })
            });
        }
        self.buffers.get(&buffer).copied().unwrap_or(buffer)
    }
}
