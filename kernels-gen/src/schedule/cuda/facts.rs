//! What each value of a nest depends on.

use std::collections::HashMap;

use crate::ir::{BufferId, Expr, Extent, Literal, Prim, Range, Stmt, Value};
use crate::plan::Nest;
use crate::schedule::analysis::access;

/// A set of loops, one bit each. Those beyond the last bit share it.
type Loops = u128;

#[derive(Clone, Copy, Default)]
struct Dependence {
    all: Loops,
    /// The loops that it follows through arithmetic alone.
    direct: Loops,
    /// Whether data may decide it.
    loaded: bool,
    /// Whether a fold may decide it.
    folded: bool,
}

#[derive(Default)]
pub struct Facts {
    dependences: HashMap<Value, Dependence>,
    definitions: HashMap<Value, Expr>,
    ranges: HashMap<Value, Range>,
    grid: Loops,
    written: Vec<BufferId>,
    /// The results of `argmax` and `argmin`.
    winners: Vec<Value>,
    /// The loop that changes each state.
    states: HashMap<BufferId, Loops>,
    /// For each access, the loops that its last moving index follows, and how many move it at all.
    walks: Vec<(Loops, usize)>,
}

impl Facts {
    pub fn new(nest: &Nest) -> Self {
        let mut facts = Self::default();
        for &(var, extent) in &nest.grid {
            facts.grid |= facts.add_loop(var, Range::Over(extent), Dependence::default());
        }
        facts.block(&nest.body);
        facts
    }

    fn add_loop(&mut self, var: Value, range: Range, bounds: Dependence) -> Loops {
        let bit = 1 << self.ranges.len().min(Loops::BITS as usize - 1);
        self.ranges.insert(var, range);
        self.dependences.insert(var, Dependence { all: bounds.all | bit, direct: bit, ..bounds });
        bit
    }

    fn block(&mut self, block: &[Stmt]) {
        for stmt in block {
            if let Some((var, range)) = stmt.counter() {
                let mut bounds = Vec::new();
                stmt.head_operands(|value| bounds.push(value));
                let steps = self.add_loop(var, range, self.union(bounds));
                let states = stmt.as_repeat().into_iter().flat_map(|repeat| &repeat.states);
                self.states.extend(states.map(|&state| (state, steps)));
            }
            stmt.blocks().iter().for_each(|inner| self.block(inner));

            let mut operands = Vec::new();
            stmt.operands(|value| operands.push(value));
            let mut dependence = self.union(operands);
            if let Some((buffer, index)) = access(stmt) {
                self.add_walk(index);
                self.written.extend(stmt.written());
                let is_own = self.written.contains(&buffer);
                let own_row = if is_own { self.grid } else { 0 };
                let steps = self.states.get(&buffer).copied().unwrap_or(0);
                dependence = Dependence {
                    all: dependence.all | own_row | steps,
                    direct: 0,
                    loaded: true,
                    folded: dependence.folded || is_own,
                };
            }
            match stmt {
                Stmt::Let(value, expr) => {
                    dependence.direct = self.walks_along(expr).unwrap_or(dependence.direct);
                    self.definitions.insert(*value, expr.clone());
                }
                Stmt::For(each) => {
                    dependence = Dependence { direct: 0, folded: true, ..dependence };
                    let searches = each.folds.iter().filter(|fold| fold.monoid.gives_position());
                    self.winners.extend(searches.map(|fold| fold.result));
                }
                _ => {}
            }
            stmt.results(|value| _ = self.dependences.insert(value, dependence));
        }
    }

    /// Of a position in rows laid end to end, `row * length + along`, only `along` moves it by
    /// little. The start of a row in a stretched tensor is no better.
    fn walks_along(&self, expr: &Expr) -> Option<Loops> {
        match *expr {
            Expr::Stretch { position, .. } => self.operands(position, Prim::Mul).map(|_| 0),
            Expr::Prim(Prim::Add, ref pair) => {
                let (factors, along) = (self.operands(pair[0], Prim::Mul)?, pair[1]);
                let ends = match self.range(along)? {
                    Range::Over(Extent::Value(length)) => vec![length],
                    Range::Over(_) => Vec::new(),
                    Range::Span(_, end) => self.limits(end, Prim::Min),
                };
                factors.iter().any(|it| ends.contains(it)).then(|| self.of(along).direct)
            }
            _ => None,
        }
    }

    fn operands(&self, value: Value, prim: Prim) -> Option<&[Value]> {
        match self.definition(value)? {
            Expr::Prim(own, operands) if *own == prim => Some(operands),
            _ => None,
        }
    }

    /// The values that `value` is the least or the greatest of, as `extreme` says.
    fn limits(&self, value: Value, extreme: Prim) -> Vec<Value> {
        let Some(operands) = self.operands(value, extreme) else { return vec![value] };
        operands.iter().flat_map(|&operand| self.limits(operand, extreme)).collect()
    }

    /// If `range` is a window that slides with the grid, `a..a + length` or less: that length,
    /// which no loop changes.
    pub fn window_length(&self, range: Range) -> Option<Value> {
        let Range::Span(start, end) = range else { return None };
        let mut starts = self.limits(start, Prim::Max);
        starts.retain(|&start| self.varies_by_row(start) && !self.depends_on_data(start));
        self.limits(end, Prim::Min).into_iter().find_map(|end| {
            let &[a, b] = self.operands(end, Prim::Add)? else { return None };
            let (_, length) = [(a, b), (b, a)].into_iter().find(|it| starts.contains(&it.0))?;
            (self.of(length).all == 0).then_some(length)
        })
    }

    fn add_walk(&mut self, index: &[Value]) {
        let moving = index.iter().map(|&value| self.of(value)).rfind(|of| of.all != 0);
        let rank = self.union(index.iter().copied()).all.count_ones() as usize;
        self.walks.extend(moving.map(|last| (last.direct, rank)));
    }

    fn of(&self, value: Value) -> Dependence {
        self.dependences.get(&value).copied().unwrap_or_default()
    }

    fn union(&self, values: impl IntoIterator<Item = Value>) -> Dependence {
        values.into_iter().map(|value| self.of(value)).fold(Dependence::default(), |a, b| {
            Dependence {
                all: a.all | b.all,
                direct: a.direct | b.direct,
                loaded: a.loaded || b.loaded,
                folded: a.folded || b.folded,
            }
        })
    }

    pub fn has_grid(&self) -> bool {
        self.grid != 0
    }

    pub fn is_host(&self, value: Value) -> bool {
        !self.dependences.contains_key(&value)
    }

    /// Whether it may differ between positions of the grid.
    pub fn varies_by_row(&self, value: Value) -> bool {
        self.of(value).all & self.grid != 0
    }

    pub fn depends_on_data(&self, value: Value) -> bool {
        self.of(value).loaded
    }

    pub fn depends_on_fold(&self, value: Value) -> bool {
        self.of(value).folded
    }

    /// Whether it is the position that a fold found, which is 0 for no terms.
    pub fn is_winner(&self, value: Value) -> bool {
        self.winners.contains(&value)
    }

    /// Whether arithmetic leads from the loop variable `var` to `value`.
    pub fn follows(&self, value: Value, var: Value) -> bool {
        self.of(value).direct & self.of(var).direct != 0
    }

    /// How much traffic is coalesced if neighbouring threads differ in `var`: the number of loops
    /// that move the largest access that runs along it.
    pub fn coalescing(&self, var: Value) -> usize {
        let along = self.walks.iter().filter(|(loops, _)| loops & self.of(var).direct != 0);
        along.map(|&(_, rank)| rank).max().unwrap_or(0)
    }

    /// Whether an access that is as large as any along `var` runs along `other` instead.
    pub fn crosses(&self, other: Value, var: Value) -> bool {
        let (along, not_along) = (self.of(other).direct, self.of(var).direct);
        let least = self.coalescing(var).max(2);
        let mut large = self.walks.iter().filter(|&&(_, rank)| rank >= least);
        large.any(|(loops, _)| loops & along != 0 && loops & not_along == 0)
    }

    pub fn range(&self, var: Value) -> Option<Range> {
        self.ranges.get(&var).copied()
    }

    pub fn definition(&self, value: Value) -> Option<&Expr> {
        self.definitions.get(&value)
    }

    pub fn literal(&self, value: Value) -> Option<i64> {
        match self.definition(value)? {
            Expr::Literal(Literal::Int(literal)) => Some(*literal),
            _ => None,
        }
    }

    /// Whether `position` is `var`, plus or minus something that no loop changes.
    pub fn is_shift_of(&self, position: Value, var: Value) -> bool {
        let shifts = |a, b| self.of(b).all == 0 && self.is_shift_of(a, var);
        match self.definition(position) {
            Some(Expr::Prim(Prim::Add | Prim::Sub, pair)) => {
                shifts(pair[0], pair[1]) || shifts(pair[1], pair[0])
            }
            _ => position == var,
        }
    }

    /// Whether `position` is inside `extent` whatever was checked and whichever branch is taken.
    pub fn is_inside(&self, position: Value, extent: Extent) -> bool {
        match (self.literal(position), extent) {
            (Some(literal), Extent::Literal(size)) => (0..size).contains(&literal),
            _ => self.range(position) == Some(Range::Over(extent)),
        }
    }
}
