//! Value numbering: computes each scalar once, as far out as it can be, and folds what is known.

mod conditions;
mod loops;

use std::collections::HashMap;

use super::identities::{Facts, Simpler, simpler};
use crate::ir::{
    AxisId, Block, BufferId, Builder, Expr, Extent, Func, Literal, Prim, Query, Range, Role, Stmt,
    Table, Ty, Value, Write, for_each_stmt_mut,
};
use crate::signature::{AxisKind, Passing};

/// The most operations that an index or a test shows to the passes, which read it as a tree.
const MOST_VISIBLE: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Floats stay in their branch, so that only the branch taken gets a gradient.
    Differentiable,
    /// Anything that cannot fail may be computed before it is known to be needed.
    Final,
    /// Likewise, but the loops stay as they are.
    Scheduled,
}

/// Values that `block` does not define count as defined before it.
pub fn number(func: &mut Func, block: Block, stage: Stage) -> Block {
    let mut numbering = Numbering {
        stage,
        scopes: vec![Scope::new(Entry::Top)],
        known: HashMap::new(),
        values: vec![Known::default(); func.values.len()],
        buffer_levels: HashMap::new(),
        axis_sizes: HashMap::new(),
        open_states: Vec::new(),
        elements: Vec::new(),
        func,
    };
    numbering.block(block);
    numbering.scopes.swap_remove(0).block
}

#[derive(Clone, Copy)]
enum Entry {
    Top,
    Loop(Range),
    Arm { condition: Value, side: usize },
}

/// A block that is being rebuilt. Its level is its position among the open ones.
struct Scope {
    entry: Entry,
    block: Block,
    keys: Vec<(Expr, Ty)>,
    /// Conditions whose truth is known from here on.
    truths: Vec<(Value, bool)>,
    /// The innermost level outside this one that its statements depend on.
    reach: usize,
}

impl Scope {
    fn new(entry: Entry) -> Self {
        Self { entry, block: Vec::new(), keys: Vec::new(), truths: Vec::new(), reach: 0 }
    }
}

#[derive(Clone, Default)]
struct Known {
    level: usize,
    replacement: Option<Value>,
    definition: Option<Expr>,
    range: Option<Range>,
    /// The operations in its tree, as far as passes follow it.
    visible: usize,
}

struct Numbering<'a> {
    func: &'a mut Func,
    stage: Stage,
    scopes: Vec<Scope>,
    known: HashMap<(Expr, Ty), Value>,
    values: Vec<Known>,
    buffer_levels: HashMap<BufferId, usize>,
    axis_sizes: HashMap<AxisId, Value>,
    open_states: Vec<BufferId>,
    /// What elements of those are known to hold, and the level at which that was learnt.
    elements: Vec<(BufferId, Vec<Value>, Value, usize)>,
}

impl Facts for Numbering<'_> {
    fn definition(&self, value: Value) -> Option<&Expr> {
        self.values.get(value.index())?.definition.as_ref()
    }

    fn range(&self, value: Value) -> Option<Range> {
        self.values.get(value.index())?.range
    }

    fn func(&self) -> &Func {
        self.func
    }
}

impl Numbering<'_> {
    fn entry(&mut self, value: Value) -> &mut Known {
        self.values.resize_with(self.func.values.len(), Known::default);
        &mut self.values[value.index()]
    }

    fn resolve(&self, value: Value) -> Value {
        self.values.get(value.index()).and_then(|known| known.replacement).unwrap_or(value)
    }

    fn replace(&mut self, value: Value, by: Value) {
        if self.func[by].name.is_none() && !matches!(self.definition(by), Some(Expr::Literal(_))) {
            self.func.values[by.index()].name = self.func[value].name.clone();
        }
        self.entry(value).replacement = Some(by);
    }

    fn level(&self, value: Value) -> usize {
        self.values.get(value.index()).map_or(0, |known| known.level)
    }

    fn buffer_level(&self, buffer: BufferId) -> usize {
        self.buffer_levels.get(&buffer).copied().unwrap_or(0)
    }

    fn here(&self) -> usize {
        self.scopes.len() - 1
    }

    fn innermost_arm(&self) -> usize {
        self.scopes.iter().rposition(|scope| matches!(scope.entry, Entry::Arm { .. })).unwrap_or(0)
    }

    /// Notes that something at level `user` depends on something at level `used`.
    fn depend(&mut self, user: usize, used: usize) {
        for scope in self.scopes[..=user].iter_mut().skip(used + 1) {
            scope.reach = scope.reach.max(used);
        }
    }

    /// Keeps the scopes inside `outer`, down to `inner`, where they are.
    fn pin(&mut self, outer: usize, inner: usize) {
        for level in outer + 1..=inner {
            self.scopes[level].reach = level - 1;
        }
    }

    fn place(&mut self, stmt: Stmt, level: usize) {
        stmt.operands(|value| self.depend(level, self.level(value).min(level)));
        stmt.results(|value| self.entry(value).level = level);
        self.scopes[level].block.push(stmt);
    }

    fn inside(&mut self, entry: Entry, fill: impl FnOnce(&mut Self)) -> Scope {
        self.scopes.push(Scope::new(entry));
        fill(self);
        let scope = self.scopes.swap_remove(self.here());
        self.elements.retain(|known| known.3 < self.scopes.len());
        for key in &scope.keys {
            self.known.remove(key);
        }
        scope
    }

    /// Numbers what `fill` builds, and gives its value.
    fn build(&mut self, fill: impl FnOnce(&mut Builder) -> Value) -> Value {
        let mut builder = Builder::new(self.func);
        let value = fill(&mut builder);
        let block = builder.take();
        self.block(block);
        self.resolve(value)
    }

    fn block(&mut self, block: Block) {
        for mut stmt in block {
            stmt.operands_mut(|value| *value = self.resolve(*value));
            if let Stmt::Store(store) = &mut stmt {
                store.index.iter_mut().for_each(|position| *position = self.chosen(*position));
            }
            let here = self.here();
            if stmt.counter().is_some() {
                self.elements.retain(|known| !stmt.any(|stmt| stmt.written() == Some(known.0)));
            }
            match stmt {
                Stmt::For(each) => self.each(each),
                Stmt::Repeat(repeat) => self.repeat(repeat),
                Stmt::Let(value, Expr::Load(state, index)) if self.open_states.contains(&state) => {
                    self.load_state(value, state, index)
                }
                Stmt::Let(value, expr) => self.define(value, expr),
                Stmt::If(branch) => self.branch(branch),
                Stmt::Check(check) => self.check(check),
                Stmt::Store(ref store) => {
                    self.elements.retain(|known| known.0 != store.buffer);
                    if store.write == Write::Once && self.open_states.contains(&store.buffer) {
                        self.elements.push((store.buffer, store.index.clone(), store.value, here));
                    }
                    // Its check may have moved out already, and then holds only where this is reached.
                    let is_in_range = self.is_in_range(store.buffer, &store.index);
                    self.pin(if is_in_range { self.buffer_level(store.buffer) } else { 0 }, here);
                    self.place(stmt, here);
                }
                Stmt::Alloc { buffer, .. } => {
                    self.buffer_levels.insert(buffer, here);
                    self.place(stmt, here);
                }
                Stmt::Bind { axis, size } => {
                    self.axis_sizes.insert(axis, size);
                    self.pin(0, here);
                    self.place(stmt, here);
                }
                Stmt::Intrinsic(_) | Stmt::Custom(_) => {
                    for inner in stmt.blocks_mut() {
                        for_each_stmt_mut(inner, &mut |stmt| {
                            stmt.operands_mut(|value| *value = self.resolve(*value))
                        });
                    }
                    self.pin(0, here);
                    self.place(stmt, here);
                }
            }
        }
    }

    fn load_state(&mut self, value: Value, state: BufferId, index: Vec<Value>) {
        if let Some(&(.., held, _)) = self.elements.iter().find(|it| it.0 == state && it.1 == index)
        {
            return self.replace(value, held);
        }
        let here = self.here();
        self.pin(self.buffer_level(state), here);
        self.place(Stmt::Let(value, Expr::Load(state, index.clone())), here);
        self.elements.push((state, index, value, here));
    }

    fn define(&mut self, value: Value, mut expr: Expr) {
        let ty = self.func[value].ty;
        if let (
            Stage::Final,
            Expr::Derivative { value: inner, .. } | Expr::Keep { value: inner, .. },
        ) = (self.stage, &expr)
        {
            return self.replace(value, *inner);
        }
        while let Some(simpler) = simpler(self, &expr, ty) {
            match simpler {
                Simpler::Value(same) => return self.replace(value, same),
                Simpler::Expr(other) => expr = other,
            }
        }
        let visible = self.cut_large_operands(&mut expr, ty);
        let key = (expr, ty);
        if let Some(&same) = self.known.get(&key) {
            return self.replace(value, same);
        }
        let level = self.outermost_level(&key.0, ty);
        self.entry(value).definition = Some(key.0.clone());
        self.entry(value).visible = visible;
        self.place(Stmt::Let(value, key.0.clone()), level);
        self.known.insert(key.clone(), value);
        self.scopes[level].keys.push(key);
    }

    /// Hides a large operand behind `^ 0`, which no pass looks through and every backend drops.
    /// Otherwise a long chain would overflow a pass's stack, and `i + i` would double its time.
    /// Gives how many operations stay visible.
    fn cut_large_operands(&mut self, expr: &mut Expr, ty: Ty) -> usize {
        use Prim::*;
        let (
            Expr::Prim(
                Add | Sub | Mul | Neg | Div | DivEuclid | Rem | RemEuclid | Min | Max | And | Or
                | Not,
                operands,
            ),
            Ty::I64 | Ty::BOOL,
        ) = (expr, ty)
        else {
            return 0;
        };
        let mut visible = 1;
        for operand in operands {
            match self.entry(*operand).visible {
                MOST_VISIBLE.. => *operand = self.build(|builder| builder.with(Xor, *operand, 0)),
                own => visible += own,
            }
        }
        visible
    }

    fn outermost_level(&mut self, expr: &Expr, ty: Ty) -> usize {
        let mut level = 0;
        expr.operands(|operand| level = level.max(self.level(operand)));
        let (mut floor, mut allocated) = (0, 0);
        let is_in_range = match expr {
            Expr::Load(buffer, index) => {
                allocated = self.buffer_level(*buffer);
                if self.may_be_unwritten(*buffer) {
                    floor = self.innermost_arm();
                }
                self.is_in_range(*buffer, index)
            }
            &Expr::Lookup(table, position) => self.is_in_table(table, position),
            _ => true,
        };
        let may_have_gradient = self.func.signature.may_be_float(ty)
            && !matches!(expr, Expr::Literal(_) | Expr::Query(_));
        if self.stage == Stage::Differentiable && may_have_gradient {
            floor = self.innermost_arm();
        }
        if !is_in_range {
            self.pin(0, self.here());
            return self.here();
        }
        let level = level.max(floor).max(allocated);
        // Both count: an arm may leave its loops, but not the one that holds the buffer.
        self.depend(level, floor);
        self.depend(level, allocated);
        level
    }

    /// Whether only a branch says that the buffer holds anything.
    fn may_be_unwritten(&self, buffer: BufferId) -> bool {
        match self.func[buffer].role {
            Role::Input(param) => {
                self.func.signature.tensor(param).is_some_and(|it| it.passing == Passing::Optional)
            }
            Role::Saved(_) => true,
            // An earlier kernel may have stored it under the same condition.
            Role::Local => {
                self.stage == Stage::Scheduled && !self.buffer_levels.contains_key(&buffer)
            }
            _ => false,
        }
    }

    /// Whether an index is in range by its axes alone, whatever was checked or tested before.
    fn is_in_range(&self, buffer: BufferId, index: &[Value]) -> bool {
        index.iter().zip(&self.func[buffer].shape).all(|(&position, &extent)| {
            match (self.definition(position), extent) {
                (Some(&Expr::Literal(Literal::Int(at))), Extent::Literal(size)) => {
                    (0..size).contains(&at)
                }
                (Some(&Expr::Stretch { group, position, .. }), Extent::Broadcast(_)) => {
                    self.range(position) == Some(Range::Over(Extent::Axis(group)))
                }
                _ => self.range(position) == Some(Range::Over(extent)),
            }
        })
    }

    /// Whether `position` runs over the very axis that counts the table's entries.
    fn is_in_table(&self, table: Table, position: Value) -> bool {
        let Some(Range::Over(Extent::Axis(over))) = self.range(position) else { return false };
        let (Table::GroupSizes(axis)
        | Table::GroupStrides(axis)
        | Table::ItemSizes(axis)
        | Table::ItemStarts(axis)) = table;
        let signature = &self.func.signature;
        match signature.axis(axis).kind {
            AxisKind::Group { rank: Some(rank) } => over == rank,
            AxisKind::Each { list } => {
                signature.tensor(list).is_some_and(|it| it.passing == Passing::List(over))
            }
            _ => {
                let size = self.axis_sizes.get(&over).and_then(|&size| self.definition(size));
                size == Some(&Expr::Query(Query::Rank(axis)))
            }
        }
    }
}
