//! The way from a block down to one statement, and the statements that one depends on.

use std::collections::HashSet;

use super::{Block, BufferId, Extent, Loop, Range, Repeat, Stmt, Store, Value};

/// One turn of a route: the statement at `at`, and which of its blocks comes next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Turn {
    pub at: usize,
    pub side: usize,
}

/// A statement and all that encloses it, outermost first.
#[derive(Clone)]
pub struct Route<'a> {
    /// The block at each depth. The first is the one that was searched.
    pub blocks: Vec<&'a [Stmt]>,
    pub turns: Vec<Turn>,
}

/// The route to each statement that passes `test`, in order.
pub fn routes<'a>(block: &'a [Stmt], mut test: impl FnMut(&Stmt) -> bool) -> Vec<Route<'a>> {
    fn search<'a>(
        block: &'a [Stmt],
        here: &mut Route<'a>,
        test: &mut impl FnMut(&Stmt) -> bool,
        found: &mut Vec<Route<'a>>,
    ) {
        here.blocks.push(block);
        for (at, stmt) in block.iter().enumerate() {
            if test(stmt) {
                let mut route = here.clone();
                route.turns.push(Turn { at, side: 0 });
                found.push(route);
            }
            for (side, inner) in stmt.blocks().iter().enumerate() {
                here.turns.push(Turn { at, side });
                search(inner, here, test, found);
                here.turns.pop();
            }
        }
        here.blocks.pop();
    }
    let mut found = Vec::new();
    search(block, &mut Route { blocks: Vec::new(), turns: Vec::new() }, &mut test, &mut found);
    found
}

/// The block that `turns` lead into.
pub fn block_at<'a>(block: &'a mut Block, turns: &[Turn]) -> &'a mut Block {
    turns.iter().fold(block, |block, turn| &mut block[turn.at].blocks_mut()[turn.side])
}

impl<'a> Route<'a> {
    /// How many statements enclose the one at the end.
    pub fn depth(&self) -> usize {
        self.turns.len() - 1
    }

    pub fn at(&self, depth: usize) -> &'a Stmt {
        &self.blocks[depth][self.turns[depth].at]
    }

    pub fn end(&self) -> &'a Stmt {
        self.at(self.depth())
    }

    /// The statement at the end, for a route that was found by looking for stores.
    pub fn store(&self) -> Option<&'a Store> {
        match self.end() {
            Stmt::Store(store) => Some(store),
            _ => None,
        }
    }

    /// The turns that lead into the last statement's block.
    pub fn way_in(&self) -> &[Turn] {
        &self.turns[..self.depth()]
    }

    pub fn enclosing(&self) -> impl Iterator<Item = &'a Stmt> + Clone + use<'a, '_> {
        (0..self.depth()).map(|depth| self.at(depth))
    }

    pub fn loops(&self) -> impl Iterator<Item = &'a Loop> + Clone + use<'a, '_> {
        self.enclosing().filter_map(Stmt::as_loop)
    }

    pub fn is_conditional(&self) -> bool {
        self.loops().count() < self.depth()
    }

    /// The same route, starting `depth` blocks further in.
    pub fn from(&self, depth: usize) -> Self {
        Self { blocks: self.blocks[depth..].to_vec(), turns: self.turns[depth..].to_vec() }
    }

    /// For each depth, the earlier statements that `needs` and the enclosing statements depend on.
    /// Those of the outermost block are left out. `needs` ends as all that they mention.
    pub fn slice(&self, needs: &mut Needs) -> Vec<Block> {
        let mut slices = vec![Vec::new(); self.turns.len()];
        for depth in (1..self.turns.len()).rev() {
            slices[depth] = needs.slice(&self.blocks[depth][..self.turns[depth].at]);
            self.at(depth - 1).head_operands(|value| _ = needs.values.insert(value));
        }
        slices
    }
}

/// What a slice must compute.
#[derive(Clone, Debug, Default)]
pub struct Needs {
    pub values: HashSet<Value>,
    pub buffers: HashSet<BufferId>,
    /// Whether to keep the checks that come before what is needed.
    pub checks: bool,
    /// Whether to keep what binds an axis.
    pub whole: bool,
}

impl Needs {
    pub fn of(values: impl IntoIterator<Item = Value>) -> Self {
        Self { values: values.into_iter().collect(), ..Self::default() }
    }

    pub fn with_checks(self) -> Self {
        Self { checks: true, ..self }
    }

    /// Adds all that `block` uses.
    pub fn add_uses(&mut self, block: &[Stmt]) {
        super::for_each_stmt(block, &mut |stmt| self.add(stmt));
    }

    fn add(&mut self, stmt: &Stmt) {
        stmt.operands(|value| _ = self.values.insert(value));
        self.buffers.extend(stmt.read());
    }

    /// A copy of the parts of `block` that are needed, under their own names.
    pub fn slice(&mut self, block: &[Stmt]) -> Block {
        let mut kept: Block = block.iter().rev().filter_map(|stmt| self.slice_stmt(stmt)).collect();
        kept.reverse();
        kept
    }

    /// A step needs what earlier steps stored, so it is sliced until it needs no new buffer.
    fn slice_repeat(&mut self, repeat: &Repeat) -> Option<Repeat> {
        let mut known = self.buffers.len();
        let mut step = self.slice(repeat.step());
        let runs = !step.is_empty();
        let mut needs_stop = runs && repeat.stop.is_some_and(|stop| self.values.insert(stop));
        while std::mem::take(&mut needs_stop) || known != self.buffers.len() {
            known = self.buffers.len();
            step = self.slice(repeat.step());
        }
        let setup = self.slice(repeat.setup());
        let states = repeat.states.iter().copied().filter(|state| self.buffers.contains(state));
        (runs || !setup.is_empty()).then(|| Repeat {
            range: if runs { repeat.range } else { Range::Over(Extent::Literal(0)) },
            stop: repeat.stop.filter(|_| runs),
            states: states.collect(),
            blocks: [setup, step],
            ..*repeat
        })
    }

    fn slice_stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        let kept = match stmt {
            Stmt::Let(value, _) => self.values.contains(value).then(|| stmt.clone())?,
            Stmt::Check(_) => self.checks.then(|| stmt.clone())?,
            Stmt::Bind { .. } => self.whole.then(|| stmt.clone())?,
            Stmt::Intrinsic(_) if self.whole && stmt.allocated().is_some() => stmt.clone(),
            Stmt::Custom(custom) => {
                let is_needed = custom.outputs.iter().any(|output| self.buffers.contains(output));
                let kept = is_needed.then(|| stmt.clone())?;
                self.buffers.extend(custom.inputs.iter().chain(&custom.outputs));
                self.add_uses(&custom.backward);
                kept
            }
            Stmt::Alloc { .. } | Stmt::Store(_) | Stmt::Intrinsic(_) => self
                .buffers
                .contains(&stmt.written().or(stmt.allocated())?)
                .then(|| stmt.clone())?,
            Stmt::For(each) => {
                let folds: Vec<_> = each
                    .folds
                    .iter()
                    .filter(|fold| self.values.contains(&fold.result))
                    .copied()
                    .collect();
                self.values.extend(folds.iter().map(|fold| fold.term));
                let body = self.slice(&each.body);
                (!body.is_empty() || !folds.is_empty()).then_some(Stmt::For(Loop {
                    body,
                    folds,
                    ..*each
                }))?
            }
            Stmt::Repeat(repeat) => Stmt::Repeat(self.slice_repeat(repeat)?),
            Stmt::If(branch) => {
                let merges: Vec<_> = branch
                    .merges
                    .iter()
                    .filter(|merge| self.values.contains(&merge.result))
                    .copied()
                    .collect();
                self.values.extend(merges.iter().flat_map(|merge| merge.from));
                let arms = [self.slice(&branch.arms[0]), self.slice(&branch.arms[1])];
                let is_needed = !merges.is_empty() || arms.iter().any(|arm| !arm.is_empty());
                is_needed.then_some(Stmt::If(super::Branch {
                    condition: branch.condition,
                    arms,
                    merges,
                }))?
            }
        };
        self.add(&kept);
        Some(kept)
    }
}
