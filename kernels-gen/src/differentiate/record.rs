//! Prepares sequential loops to be recorded.
//!
//! The backward of a loop first runs it again and logs what it loads from its states, with a slot
//! for each position of the loops around the load. So the host must know how long those are.

use std::collections::HashMap;

use super::activity::Activity;
use crate::ir::{
    Block, Buffer, BufferId, Builder, Expr, Extent, Func, Prim, Range, Repeat, Role, Steps, Stmt,
    Ty, Value, Write, any_stmt, routes, swap_buffers,
};

/// The steps of one stretch of a loop whose length only the data settles: of small states, and of
/// tensors. Two levels of stretches are logged, and the steps before those are run again.
const STRETCH: (i64, i64) = (256, 32);

/// For the variable of each sequential loop, the number of its step.
pub type Positions = HashMap<Value, Value>;

pub fn prepare(func: &mut Func) -> Positions {
    if !func.body.iter().any(Stmt::has_repeat) {
        return Positions::new();
    }
    let (activity, body) = (Activity::of(func), std::mem::take(&mut func.body));
    let mut builder = Builder::new(func);
    close_all(&mut builder, body, &[], &activity);
    func.body = builder.take();

    let mut positions = Positions::new();
    func.rewrite(|builder, mut stmt| {
        if let Stmt::Repeat(repeat) = &mut stmt {
            let mut position = repeat.var;
            if let Range::Span(start, _) = repeat.range {
                position = builder.func.new_value(Ty::I64, Some("step"));
                let number = Expr::Prim(Prim::Sub, vec![repeat.var, start]);
                repeat.blocks[Repeat::STEP].insert(0, Stmt::Let(position, number));
            }
            positions.insert(repeat.var, position);
        }
        builder.push(stmt);
    });
    positions
}

/// Gives copies of the `open` states to the loops whose loads of them cannot be logged.
fn close_all(builder: &mut Builder, block: Block, open: &[BufferId], activity: &Activity) {
    for mut stmt in block {
        let mut inner = open.to_vec();
        if let Stmt::For(_) = stmt {
            take_snapshots(builder, &mut stmt, open);
        }
        let mut written = Vec::new();
        let mut is_active = false;
        stmt.walk(|it| is_active |= it.written().is_some_and(|it| activity.buffers.contains(&it)));
        if let Stmt::Repeat(repeat) = &mut stmt {
            if !matches!(repeat.steps, Steps::AtMost(_)) {
                written = adopt_states(builder, repeat, open);
            }
            inner.extend(&repeat.states);
        }
        for block in stmt.blocks_mut() {
            let old = std::mem::take(block);
            *block = builder.nested(|builder| close_all(builder, old, &inner, activity)).0;
        }
        match stmt {
            Stmt::Repeat(repeat) if is_active && matches!(repeat.steps, Steps::Unknown) => {
                let mut extents = repeat.states.iter().flat_map(|&it| &builder.func[it].shape);
                let is_small = extents.all(|extent| matches!(extent, Extent::Literal(_)));
                let length = if is_small { STRETCH.0 } else { STRETCH.1 };
                let once = in_stretches(builder, repeat, length);
                let twice = in_stretches(builder, once, length);
                builder.push(Stmt::Repeat(twice));
            }
            other => builder.push(other),
        }
        written.into_iter().for_each(|(state, copy)| builder.copy(copy, state, Write::Once));
    }
}

/// Allocates a local buffer like `model`.
pub fn twin(builder: &mut Builder, model: BufferId) -> BufferId {
    let twin = builder.func.new_buffer(Buffer { role: Role::Local, ..builder.func[model].clone() });
    builder.alloc(twin, false);
    twin
}

/// Lets a parallel loop read a copy of a state, if its loads outnumber the elements or have no bound.
fn take_snapshots(builder: &mut Builder, stmt: &mut Stmt, open: &[BufferId]) {
    for &state in open {
        let rank = builder.func[state].shape.len().max(1);
        let loads = routes(std::slice::from_ref(stmt), |stmt| stmt.read() == Some(state));
        let is_needed = loads.iter().any(|load| {
            load.loops().count() > rank
                || load.loops().any(|each| matches!(each.range, Range::Span(..)))
                || load.repeats().next().is_some()
        });
        if is_needed {
            let snapshot = twin(builder, state);
            builder.copy(state, snapshot, Write::Once);
            swap_buffers(std::slice::from_mut(stmt), &[(state, snapshot)]);
        }
    }
}

/// Makes copies of the `open` states that a loop's step uses states of that loop. Returns those
/// that it writes, each with its copy.
fn adopt_states(
    builder: &mut Builder,
    repeat: &mut Repeat,
    open: &[BufferId],
) -> Vec<(BufferId, BufferId)> {
    let mut written = Vec::new();
    for &state in open {
        let writes = any_stmt(repeat.step(), &mut |stmt| stmt.written() == Some(state));
        if writes || repeat.step().iter().any(|stmt| stmt.reads_any(&[state])) {
            let copy = twin(builder, state);
            let [setup, step] = &mut repeat.blocks;
            builder.append_to(setup, |builder| builder.copy(state, copy, Write::Once));
            swap_buffers(step, &[(state, copy)]);
            repeat.states.push(copy);
            written.extend(writes.then_some((state, copy)));
        }
    }
    written
}

/// The loop as one over stretches of `length` steps, each of which works on copies of the states.
fn in_stretches(builder: &mut Builder, repeat: Repeat, length: i64) -> Repeat {
    let (start, end) = builder.ends(repeat.range);
    let (zero, most) = (builder.int(0), builder.int(length));
    let (runs, steps) =
        (builder.prim(Prim::Gt, [end, start]), builder.prim(Prim::Sub, [end, start]));
    // A range that is too long to count is left by a `break`, or never.
    let (overflows, longest) = (builder.with(Prim::Lt, steps, 0), builder.int(i64::MAX));
    let steps = builder.select(overflows, longest, steps);
    let last = builder.with(Prim::Sub, steps, 1);
    let last = builder.prim(Prim::Div, [last, most]);
    let count = builder.with(Prim::Add, last, 1);
    let count = builder.select(runs, count, zero);

    let stretch = builder.func.new_value(Ty::I64, Some("stretch"));
    let [setup, mut step] = repeat.blocks;
    let (outer_step, stop) = builder.nested(|builder| {
        let done = builder.prim(Prim::Mul, [stretch, most]);
        let (first, rest) =
            (builder.prim(Prim::Add, [start, done]), builder.prim(Prim::Sub, [steps, done]));
        let taken = builder.prim(Prim::Min, [rest, most]);
        let range = Range::Span(first, builder.prim(Prim::Add, [first, taken]));

        let pairs: Vec<_> = repeat.states.iter().map(|&it| (it, twin(builder, it))).collect();
        swap_buffers(&mut step, &pairs);
        let (mut setup, ()) = builder.nested(|builder| {
            pairs.iter().for_each(|&(state, copy)| builder.copy(state, copy, Write::Once))
        });
        let mut states: Vec<_> = pairs.iter().map(|&(_, copy)| copy).collect();
        let stopped = repeat.stop.map(|stop| {
            let stopped = builder.local("stopped", Ty::BOOL, Vec::new());
            builder.alloc(stopped, false);
            let no = builder.truth(false);
            builder.append_to(&mut setup, |it| it.store(stopped, Vec::new(), no, Write::Once));
            builder.append_to(&mut step, |it| it.store(stopped, Vec::new(), stop, Write::Once));
            stopped
        });
        states.extend(stopped);
        builder.push(Stmt::Repeat(Repeat {
            var: repeat.var,
            range,
            backwards: false,
            steps: Steps::AtMost(Extent::Literal(length)),
            states,
            blocks: [setup, step],
            stop: repeat.stop,
        }));
        pairs.iter().for_each(|&(state, copy)| builder.copy(copy, state, Write::Once));
        stopped.map(|stopped| builder.load(stopped, Vec::new()))
    });
    let range = Range::Span(zero, count);
    Repeat { var: stretch, range, blocks: [setup, outer_step], stop, ..repeat }
}
