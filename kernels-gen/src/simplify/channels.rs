//! A sequential loop whose steps treat the positions of an axis apart becomes a loop for each.
//!
//! Those are independent, so threads and lanes can share them, and their states shrink by the axis.

use crate::ir::{
    Block, Branch, Buffer, BufferId, Builder, Expr, Func, Loop, Range, Repeat, Stmt, Store, Value,
    Write, for_each_stmt, for_each_stmt_mut, states,
};
use crate::schedule::analysis::access;

pub fn separate(func: &mut Func) -> bool {
    let (all_states, mut changed) = (states(&func.body), false);
    if all_states.is_empty() {
        return false;
    }
    func.rewrite(|builder, stmt| {
        // The order of the checks, and of the writes to an outer loop's state, must stay.
        let is_free = |_: &&Repeat| {
            let own = states(std::slice::from_ref(&stmt));
            let is_outer = |it: BufferId| all_states.contains(&it) && !own.contains(&it);
            let is_fixed = |stmt: &Stmt| {
                matches!(stmt, Stmt::Check(_) | Stmt::Custom(_))
                    || stmt.written().is_some_and(is_outer)
            };
            !stmt.any(is_fixed)
        };
        match stmt.as_repeat().filter(is_free).and_then(|it| Channel::of(builder.func, it)) {
            Some(channel) => {
                channel.build(builder);
                changed = true;
            }
            None => builder.push(stmt),
        }
    });
    changed
}

/// What the loop does for one position.
struct Channel {
    var: Value,
    range: Range,
    repeat: Repeat,
    /// Its states and the buffers of its blocks, each with the axis that `var` indexes.
    narrowed: Vec<(BufferId, usize)>,
}

impl Channel {
    fn of(func: &mut Func, repeat: &Repeat) -> Option<Self> {
        let mut first = None;
        for_each_stmt(repeat.step(), &mut |stmt| first = first.or(stmt.as_loop()));
        let &Loop { var, range: range @ Range::Over(extent), .. } = first? else { return None };
        let (var, mut buffers) = (func.value_like(var), repeat.states.clone());
        let [setup, step] =
            repeat.blocks.each_ref().map(|it| at_position(it, var, range, &mut buffers));
        let blocks = [setup?, step?];

        let mut indices = Vec::new();
        blocks.iter().for_each(|it| for_each_stmt(it, &mut |stmt| indices.extend(access(stmt))));
        let axis_of = |buffer: BufferId| {
            let is_own = |&axis: &usize| {
                func[buffer].shape[axis] == extent
                    && indices.iter().all(|&(other, index)| other != buffer || index[axis] == var)
            };
            Some((buffer, (0..func[buffer].shape.len()).find(is_own)?))
        };
        let narrowed = buffers.into_iter().map(axis_of).collect::<Option<_>>()?;
        Some(Self { var, range, repeat: Repeat { blocks, ..repeat.clone() }, narrowed })
    }

    fn build(self, builder: &mut Builder) {
        let Self { var, range, repeat, narrowed } = self;
        let (states, mut body) = (repeat.states.clone(), vec![Stmt::Repeat(repeat)]);
        for (whole, axis) in narrowed {
            let mut shape = builder.func[whole].shape.clone();
            shape.remove(axis);
            let part = builder.func.new_buffer(Buffer { shape, ..builder.func[whole].clone() });
            for_each_stmt_mut(&mut body, &mut |stmt| {
                if let Stmt::Let(_, Expr::Load(buffer, index))
                | Stmt::Store(Store { buffer, index, .. }) = stmt
                    && *buffer == whole
                {
                    index.remove(axis);
                }
                stmt.buffers_mut(|buffer| *buffer = if *buffer == whole { part } else { *buffer });
            });
            if states.contains(&whole) {
                body.insert(0, Stmt::Alloc { buffer: part, zeroed: false });
                let open = vec![None; builder.func[part].shape.len()];
                builder.append_to(&mut body, |builder| {
                    builder.each_element(part, &open, &mut |builder, mut index| {
                        let element = builder.load(part, index.clone());
                        index.insert(axis, var);
                        builder.store(whole, index, element, Write::Once);
                    })
                });
            }
        }
        builder.push(Stmt::For(Loop { var, range, body, folds: Vec::new() }));
    }
}

/// The block with each of its loops over `range` cut down to the position `var`, if all else is
/// scalar work that every position can repeat. `buffers` gains those that it allocates.
fn at_position(
    block: &[Stmt],
    var: Value,
    range: Range,
    buffers: &mut Vec<BufferId>,
) -> Option<Block> {
    let mut cut = Block::new();
    for stmt in block {
        match stmt {
            Stmt::For(each) if each.range == range && each.folds.is_empty() => {
                let mut body = each.body.clone();
                for_each_stmt_mut(&mut body, &mut |stmt| {
                    stmt.operands_mut(|value| {
                        *value = if *value == each.var { var } else { *value }
                    })
                });
                cut.append(&mut body);
            }
            Stmt::If(branch) => {
                let [yes, no] =
                    branch.arms.each_ref().map(|arm| at_position(arm, var, range, buffers));
                cut.push(Stmt::If(Branch { arms: [yes?, no?], ..branch.clone() }));
            }
            Stmt::Alloc { buffer, .. } => {
                buffers.push(*buffer);
                cut.push(stmt.clone());
            }
            Stmt::Let(..) => cut.push(stmt.clone()),
            _ => return None,
        }
    }
    Some(cut)
}
