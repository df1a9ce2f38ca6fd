//! Value numbering: computes each scalar once, as far out as it can be, and folds what is known.

use std::collections::HashMap;

use super::identities::{Facts, Simpler, simpler};
use crate::ir::{
    Block, Branch, BufferId, Builder, Check, Expr, Extent, Fold, Func, Literal, Loop, Monoid, Prim,
    Range, Renaming, Repeat, Role, Stmt, Ty, Value, Write, for_each_stmt, for_each_stmt_mut,
};
use crate::signature::Passing;

/// Loops over at most this many literal positions are unrolled, within the budget of statements.
const UNROLL_POSITIONS: i64 = 8;
const UNROLL_STATEMENTS: usize = 4096;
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
                    self.pin(self.buffer_level(store.buffer), here);
                    self.place(stmt, here);
                }
                Stmt::Alloc { buffer, .. } => {
                    self.buffer_levels.insert(buffer, here);
                    self.place(stmt, here);
                }
                Stmt::Bind { .. } | Stmt::Intrinsic(_) | Stmt::Custom(_) => {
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
        let mut floor = 0;
        let is_in_range = match expr {
            Expr::Load(buffer, index) => {
                floor = self.buffer_level(*buffer);
                if self.may_be_unwritten(*buffer) {
                    floor = floor.max(self.innermost_arm());
                }
                self.is_in_range(*buffer, index)
            }
            Expr::Lookup(_, position) => matches!(self.range(*position), Some(Range::Over(_))),
            _ => true,
        };
        let may_have_gradient = self.func.signature.may_be_float(ty)
            && !matches!(expr, Expr::Literal(_) | Expr::Query(_));
        if self.stage == Stage::Differentiable && may_have_gradient {
            floor = floor.max(self.innermost_arm());
        }
        if !is_in_range {
            self.pin(0, self.here());
            return self.here();
        }
        self.depend(level.max(floor), floor);
        level.max(floor)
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

    fn each(&mut self, each: Loop) {
        if let Some(positions) = self.unrolled_positions(&each) {
            return self.unroll(&each, positions);
        }
        let Loop { var, range, body, folds: old_folds } = each;
        let level = self.here() + 1;
        *self.entry(var) = Known { level, range: Some(range), ..Known::default() };
        let scope = self.inside(Entry::Loop(range), |this| this.block(body));
        let mut folds: Vec<Fold> = Vec::new();
        for fold in old_folds {
            let term = self.resolve(fold.term);
            match folds.iter().find(|other| (other.monoid, other.term) == (fold.monoid, term)) {
                Some(same) => self.replace(fold.result, same.result),
                None if fold.monoid == Monoid::Sum && self.is_number(term, 0.0) => {
                    self.replace(fold.result, term)
                }
                None => folds.push(Fold { term, ..fold }),
            }
        }
        let mut target = scope.reach;
        let stmt = Stmt::For(Loop { var, range, body: scope.block, folds });
        stmt.operands(|value| {
            target = target.max(Some(self.level(value)).filter(|&at| at < level).unwrap_or(0))
        });
        if self.stage == Stage::Differentiable {
            target = target.max(self.innermost_arm());
        }
        // It leaves a branch only on its way out of a loop.
        while self
            .scopes
            .get(target + 1)
            .is_some_and(|scope| matches!(scope.entry, Entry::Arm { .. }))
        {
            target += 1;
        }
        if target < self.here() {
            let mut mark = |var: Value| self.func.values[var.index()].is_hoisted = true;
            stmt.walk(|stmt| stmt.as_loop().into_iter().for_each(|each| mark(each.var)));
        }
        self.place(stmt, target);
    }

    fn repeat(&mut self, mut repeat: Repeat) {
        let [setup, step] = std::mem::take(&mut repeat.blocks);
        if step.is_empty() {
            return self.block(setup);
        }
        let once = Range::Over(Extent::Literal(1));
        let setup = self.inside(Entry::Loop(once), |this| this.block(setup)).block;
        let (here, outer) = (self.here(), self.open_states.len());
        *self.entry(repeat.var) =
            Known { level: here + 1, range: Some(repeat.range), ..Known::default() };
        self.open_states.extend(&repeat.states);
        let step = self.inside(Entry::Loop(repeat.range), |this| this.block(step)).block;
        self.open_states.truncate(outer);
        let stop = repeat.stop.map(|stop| self.resolve(stop));
        let stop = stop.filter(|&stop| self.literal(stop) != Some(Literal::Bool(false)));
        self.place(Stmt::Repeat(Repeat { blocks: [setup, step], stop, ..repeat }), here);
    }

    fn unrolled_positions(&self, each: &Loop) -> Option<std::ops::Range<i64>> {
        let positions = match each.range {
            Range::Over(Extent::Literal(size)) => 0..size,
            Range::Span(start, end) => self.integer(start)?..self.integer(end)?,
            Range::Over(_) => return None,
        };
        let count = positions
            .end
            .checked_sub(positions.start)
            .filter(|count| (1..=UNROLL_POSITIONS).contains(count))?;
        let mut statements = 0;
        for_each_stmt(&each.body, &mut |_| statements += 1);
        let may_unroll = self.stage == Stage::Final && !self.func[each.var].stays_rolled;
        (may_unroll && statements * count as usize <= UNROLL_STATEMENTS).then_some(positions)
    }

    fn unroll(&mut self, each: &Loop, positions: std::ops::Range<i64>) {
        let mut builder = Builder::new(self.func);
        // For each fold, the best or the total so far, and where it was found.
        let mut states: Vec<Option<(Value, Value)>> = vec![None; each.folds.len()];
        for position in positions {
            let at = builder.int(position);
            let mut renaming = Renaming::default();
            renaming.values.insert(each.var, at);
            let body = renaming.block(builder.func, &each.body);
            builder.block.extend(body);
            for (state, fold) in states.iter_mut().zip(&each.folds) {
                let next = (renaming.get(fold.term), at);
                *state =
                    Some(state.map_or(next, |so_far| builder.fold_step(fold.monoid, so_far, next)));
            }
        }
        let block = builder.take();
        self.block(block);
        for ((total, at), fold) in states.into_iter().flatten().zip(&each.folds) {
            self.replace(
                fold.result,
                self.resolve(if fold.monoid.gives_position() { at } else { total }),
            );
        }
    }

    fn truth(&self, condition: Value) -> Option<bool> {
        let mut truths = self.scopes.iter().flat_map(|scope| &scope.truths);
        match self.definition(condition) {
            Some(Expr::Literal(Literal::Bool(truth))) => Some(*truth),
            Some(Expr::Prim(Prim::And, both))
                if both.iter().all(|&part| self.truth(part) == Some(true)) =>
            {
                Some(true)
            }
            _ => truths.find(|(known, _)| *known == condition).map(|&(_, truth)| truth),
        }
    }

    /// What a select gives where its condition is known. The index of an update that may be skipped
    /// is one, and the schedulers must see the loop variable in it to share out the updates.
    fn chosen(&mut self, mut value: Value) -> Value {
        while let Some(&[condition, yes, no]) = self.operands_of(value, Prim::Select)
            && let Some(truth) = self.rely_on(condition)
        {
            value = if truth { yes } else { no };
        }
        value
    }

    /// Like [`Self::truth`], for a statement that is dropped on the strength of it: what follows
    /// must then stay inside the scopes that say so.
    fn rely_on(&mut self, condition: Value) -> Option<bool> {
        let truth = self.truth(condition)?;
        if !matches!(self.definition(condition), Some(Expr::Literal(_))) {
            self.pin(0, self.here());
        }
        Some(truth)
    }

    fn learn(&mut self, level: usize, condition: Value, truth: bool) {
        self.scopes[level].truths.push((condition, truth));
        match (self.definition(condition).cloned(), truth) {
            (Some(Expr::Prim(Prim::And, parts)), true)
            | (Some(Expr::Prim(Prim::Or, parts)), false) => {
                parts.into_iter().for_each(|part| self.learn(level, part, truth));
            }
            (Some(Expr::Prim(Prim::Not, parts)), _) => self.learn(level, parts[0], !truth),
            _ => {}
        }
    }

    fn branch(&mut self, branch: Branch) {
        let Branch { condition, mut arms, merges: old_merges } = branch;
        if let Some(truth) = self.rely_on(condition) {
            let side = usize::from(!truth);
            self.block(std::mem::take(&mut arms[side]));
            return old_merges
                .iter()
                .for_each(|merge| self.replace(merge.result, self.resolve(merge.from[side])));
        }
        for (side, arm) in arms.iter_mut().enumerate() {
            let old = std::mem::take(arm);
            let scope = self.inside(Entry::Arm { condition, side }, |this| {
                this.learn(this.here(), condition, side == 0);
                this.block(old);
            });
            *arm = scope.block;
        }
        let (here, mut merges, mut selects) =
            (self.here(), Vec::<crate::ir::Merge>::new(), Vec::new());
        for mut merge in old_merges {
            merge.from = merge.from.map(|from| self.resolve(from));
            match merges.iter().find(|other| other.from == merge.from) {
                Some(same) => self.replace(merge.result, same.result),
                None if merge.from.iter().all(|&from| self.level(from) <= here) => {
                    selects.push(merge)
                }
                None => merges.push(merge),
            }
        }
        if arms.iter().any(|arm| !arm.is_empty()) {
            self.place(Stmt::If(Branch { condition, arms, merges }), here);
        }
        for merge in selects {
            self.define(
                merge.result,
                Expr::Prim(Prim::Select, vec![condition, merge.from[0], merge.from[1]]),
            );
        }
    }

    /// Moves a check out of the loops and branches that it does not depend on. Out there it also
    /// holds when it would not have been reached.
    fn check(&mut self, mut check: Check) {
        if self.rely_on(check.holds) == Some(true) {
            return;
        }
        let here = self.here();
        let mut needed = check
            .values
            .iter()
            .fold(self.level(check.holds), |level, &value| level.max(self.level(value)));
        let (original, mut level) = (check.holds, here);
        while level > needed {
            let entry = self.scopes[level].entry;
            let skipped = self.build(|builder| match entry {
                Entry::Loop(range) => {
                    let (start, end) = builder.ends(range);
                    builder.prim(Prim::Le, [end, start])
                }
                Entry::Arm { condition, side: 0 } => builder.prim(Prim::Not, [condition]),
                Entry::Arm { condition, .. } => condition,
                Entry::Top => builder.truth(false),
            });
            check.holds = self.build(|builder| builder.prim(Prim::Or, [check.holds, skipped]));
            needed = needed.max(self.level(check.holds));
            level -= 1;
        }
        if self.truth(check.holds) != Some(true) {
            self.learn(level, check.holds, true);
            self.place(Stmt::Check(check), level);
        }
        self.pin(0, level);
        self.learn(here, original, true);
    }
}
