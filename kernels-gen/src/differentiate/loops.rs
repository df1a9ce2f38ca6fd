//! The reverse sweep of a sequential loop.
//!
//! The loop runs once more, and logs what it loads from its states. Then its steps are taken back,
//! last first, with those loads served from the logs. The gradient of a state is itself a state:
//! a load adds to it, and a store takes an element's gradient out and leaves zero.

use std::collections::HashMap;

use proc_macro2::Span;

use super::record::{Positions, twin};
use super::reverse::{Gradients, Sweep};
use crate::ir::{
    BufferId, Builder, Expr, Extent, Literal, Prim, Range, Repeat, Role, Route, Steps, Stmt, Store,
    Ty, Value, Write, any_stmt, rewrite_stmts, routes, swap_buffers,
};

/// Where the replay finds each load of a state.
type Places = HashMap<Value, (BufferId, Vec<Value>)>;

/// What the sweep knows of the sequential loops that it is in.
pub struct Loops {
    positions: Positions,
    pub logged: Places,
    /// Their states that have a gradient.
    pub open: Vec<BufferId>,
    /// The first `while` that a gradient has reached.
    crossed: Option<Span>,
}

impl Loops {
    pub fn new(positions: Positions) -> Self {
        Self { positions, logged: Places::new(), open: Vec::new(), crossed: None }
    }

    pub fn outcome(&self) -> syn::Result<()> {
        let message = "a gradient would have to cross this loop, whose steps have no bound; write \
             `for _ in 0..most_steps` with a `break`, put what it gives in `stop_grad(..)`, or give \
             the op a `backward` of its own";
        self.crossed.map_or(Ok(()), |span| Err(syn::Error::new(span, message)))
    }

    /// The size and the position of each loop around a load.
    fn axes(&self, load: &Route) -> (Vec<Extent>, Vec<Value>) {
        let axis = |depth: usize| match load.at(depth) {
            Stmt::For(each) => match each.range {
                Range::Over(extent) => Some((extent, each.var)),
                Range::Span(..) => None,
            },
            Stmt::Repeat(Repeat { var, steps: Steps::AtMost(extent), .. }) => {
                (load.turns[depth].side == Repeat::STEP).then(|| (*extent, self.positions[var]))
            }
            _ => None,
        };
        (0..load.depth()).filter_map(axis).unzip()
    }
}

impl Sweep<'_> {
    pub fn overwrite(&mut self, builder: &mut Builder, store: &Store, gradients: &mut Gradients) {
        let sums = self.gradients[&store.buffer];
        let index: Vec<_> = store.index.iter().map(|&at| self.replayed.get(at)).collect();
        let gradient = builder.load(sums, index.clone());
        let zero = builder.define(builder.func[sums].ty, Expr::Literal(Literal::Int(0)));
        builder.store(sums, index, zero, Write::Once);
        self.add(builder, gradients, store.value, gradient);
    }

    pub fn repeat(&mut self, builder: &mut Builder, repeat: &Repeat, gradients: &mut Gradients) {
        let mut is_reached = |stmt: &Stmt| {
            stmt.written().is_some_and(|buffer| {
                let is_output = matches!(builder.func[buffer].role, Role::Output(_));
                self.activity.buffers.contains(&buffer)
                    && (is_output || self.gradients.contains_key(&buffer))
            })
        };
        if !repeat.blocks.iter().any(|block| any_stmt(block, &mut is_reached)) {
            return;
        }
        if let Steps::Endless(span) = repeat.steps {
            self.loops.crossed.get_or_insert(span);
            return;
        }
        let (range, places) = self.record(builder, repeat);

        let active = repeat.states.iter().filter(|state| self.activity.buffers.contains(state));
        let (mut setup, mut states, mut incoming) = (Vec::new(), Vec::new(), Vec::new());
        let outer = self.loops.open.len();
        for &state in active {
            let sums = twin(builder, state);
            builder.func[sums].name.insert_str(0, "d_");
            let after = self.gradients.insert(state, sums);
            builder.append_to(&mut setup, |builder| start_from(builder, sums, after));
            states.push(sums);
            incoming.push((state, after));
            self.loops.open.push(state);
        }
        let var = builder.func.value_like(repeat.var);
        let (step, totals) = builder.nested(|builder| self.step(builder, repeat, var, places));
        self.loops.open.truncate(outer);
        totals.iter().for_each(|&(_, total)| builder.alloc(total, true));
        let blocks = [setup, step];
        builder.push(Stmt::Repeat(Repeat {
            var,
            range,
            backwards: true,
            states,
            blocks,
            stop: None,
            ..*repeat
        }));

        let mut terms: Vec<_> = totals
            .into_iter()
            .map(|(value, total)| (value, builder.load(total, Vec::new())))
            .collect();
        terms.extend(self.block(builder, repeat.setup(), Gradients::new()));
        terms.into_iter().for_each(|(value, term)| self.add(builder, gradients, value, term));
        for (state, after) in incoming {
            self.gradients.remove(&state);
            self.gradients.extend(after.map(|after| (state, after)));
        }
    }

    /// Takes back the step `var`. Returns the buffer in which the steps sum each outer value's gradient.
    fn step(
        &mut self,
        builder: &mut Builder,
        repeat: &Repeat,
        var: Value,
        mut places: Places,
    ) -> Vec<(Value, BufferId)> {
        if let Steps::Unknown = repeat.steps {
            places = self.run_up_to(builder, repeat, var);
        }
        let loads: Vec<_> = places.keys().copied().collect();
        self.loops.logged.extend(places);
        self.replayed.values.insert(repeat.var, var);
        let outer = self.block(builder, repeat.step(), Gradients::new());
        loads.iter().for_each(|load| _ = self.loops.logged.remove(load));
        let sum = |(value, term): (Value, Value)| {
            let total = builder.local("total", builder.func[value].ty, Vec::new());
            builder.store(total, Vec::new(), term, Write::Add);
            (value, total)
        };
        outer.into_iter().map(sum).collect()
    }

    /// Runs the loop again. Returns the range of the steps that it took, and its logs, which a loop
    /// of unknown length does not keep.
    fn record(&mut self, builder: &mut Builder, repeat: &Repeat) -> (Range, Places) {
        let original = [Stmt::Repeat(repeat.clone())];
        let mut places = Places::new();
        let (run, end) = builder.nested(|builder| {
            let loads =
                routes(&original, |stmt| stmt.read().is_some_and(|it| repeat.states.contains(&it)));
            for load in loads.iter().filter(|_| matches!(repeat.steps, Steps::AtMost(_))) {
                let &Stmt::Let(value, Expr::Load(state, _)) = load.end() else { continue };
                let (shape, index) = self.loops.axes(load);
                let name = format!("{}_log", builder.func[state].name);
                let log = builder.local(&name, builder.func[state].ty, shape);
                // A load may be made before its branch is known to be taken.
                builder.alloc(log, load.enclosing().any(|stmt| matches!(stmt, Stmt::If(_))));
                places.insert(value, (log, index));
            }
            let (mut copy, _) = with_own_states(builder, repeat);
            let step = std::mem::take(&mut copy.blocks[Repeat::STEP]);
            builder.append_to(&mut copy.blocks[Repeat::STEP], |builder| {
                rewrite_stmts(builder, step, &mut |builder, stmt| {
                    let logged = match stmt {
                        Stmt::Let(value, _) => places.get(&value).map(|place| (value, place)),
                        _ => None,
                    };
                    builder.push(stmt);
                    if let Some((value, (log, index))) = logged {
                        builder.store(*log, index.clone(), value, Write::Once);
                    }
                })
            });
            let end = repeat.stop.map(|_| note_end(builder, &mut copy));
            builder.push(Stmt::Repeat(copy));
            end.map(|end| builder.load(end, Vec::new()))
        });
        self.replay(builder, &run);
        let range = self.replayed.range(repeat.range);
        let taken = end.map(|end| Range::Span(builder.ends(range).0, self.replayed.get(end)));
        (taken.unwrap_or(range), places)
    }

    /// Runs the steps before `end`. The step of such a loop reads its states before it writes them.
    fn run_up_to(&mut self, builder: &mut Builder, repeat: &Repeat, end: Value) -> Places {
        let (run, pairs) = builder.nested(|builder| {
            let (copy, pairs) = with_own_states(builder, repeat);
            let range = Range::Span(builder.ends(repeat.range).0, end);
            builder.push(Stmt::Repeat(Repeat { range, stop: None, ..copy }));
            pairs
        });
        self.replay(builder, &run);
        let place = |load: &Route| {
            let Stmt::Let(value, Expr::Load(state, index)) = load.end() else { return None };
            let &(_, copy) = pairs.iter().find(|pair| pair.0 == *state)?;
            Some((*value, (copy, index.clone())))
        };
        routes(repeat.step(), |stmt| stmt.read().is_some()).iter().filter_map(place).collect()
    }
}

/// A copy of the loop with new states, and each old state beside its new one.
fn with_own_states(builder: &mut Builder, repeat: &Repeat) -> (Repeat, Vec<(BufferId, BufferId)>) {
    let pairs: Vec<_> = repeat.states.iter().map(|&state| (state, twin(builder, state))).collect();
    let mut copy = Repeat { states: pairs.iter().map(|pair| pair.1).collect(), ..repeat.clone() };
    copy.blocks.iter_mut().for_each(|block| swap_buffers(block, &pairs));
    (copy, pairs)
}

/// Adds a state that ends as the position after the loop's last step.
fn note_end(builder: &mut Builder, repeat: &mut Repeat) -> BufferId {
    let end = builder.local("end", Ty::I64, Vec::new());
    builder.alloc(end, false);
    let (start, _) = builder.ends(repeat.range);
    let [setup, step] = &mut repeat.blocks;
    builder.append_to(setup, |builder| builder.store(end, Vec::new(), start, Write::Once));
    builder.append_to(step, |builder| {
        let next = builder.with(Prim::Add, repeat.var, 1);
        builder.store(end, Vec::new(), next, Write::Once);
    });
    repeat.states.push(end);
    end
}

/// Fills the gradient of a state with what reached it after the loop.
fn start_from(builder: &mut Builder, sums: BufferId, after: Option<BufferId>) {
    let open = vec![None; builder.func[sums].shape.len()];
    builder.each_element(sums, &open, &mut |builder, index| {
        let gradient = match after {
            Some(after) => builder.load(after, index.clone()),
            None => builder.define(builder.func[sums].ty, Expr::Literal(Literal::Int(0))),
        };
        builder.store(sums, index, gradient, Write::Once);
    });
}
