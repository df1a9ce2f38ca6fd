//! A loop of the top level keeps its small states in its kernel, where they can be registers.

use std::collections::BTreeMap;

use crate::ir::{
    Block, Buffer, BufferId, Builder, Extent, Func, Role, Stmt, Value, Write, swap_buffers,
};

/// The statement with private states, which it copies out when it ends. One with a guard is there
/// to copy to only if the guard holds.
pub fn keep_private(func: &mut Func, stmt: &Stmt, guards: &BTreeMap<BufferId, Value>) -> Block {
    let mut builder = Builder::new(func);
    let mut pairs = Vec::new();
    for &state in stmt.as_repeat().into_iter().flat_map(|repeat| &repeat.states) {
        let whole = builder.func[state].clone();
        let is_small = whole.shape.iter().all(|extent| matches!(extent, Extent::Literal(..=64)));
        if is_small {
            let private = builder.func.new_buffer(Buffer { role: Role::Local, ..whole });
            builder.alloc(private, false);
            pairs.push((state, private));
        }
    }
    let mut work = [stmt.clone()];
    swap_buffers(&mut work, &pairs);
    builder.block.extend(work);
    for (state, private) in pairs {
        let copy = |builder: &mut Builder| builder.copy(private, state, Write::Once);
        match guards.get(&state) {
            Some(&guard) => builder.when(guard, copy),
            None => copy(&mut builder),
        }
    }
    builder.take()
}
