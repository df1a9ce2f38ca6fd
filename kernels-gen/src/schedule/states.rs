//! A loop of the top level keeps its small states in its kernel, where they can be registers.

use crate::ir::{Block, Buffer, Builder, Extent, Func, Role, Stmt, Write, swap_buffers};

/// The statement with private states, which it copies out when it ends.
pub fn keep_private(func: &mut Func, stmt: &Stmt) -> Block {
    let mut builder = Builder::new(func);
    let mut pairs = Vec::new();
    for &state in stmt.as_repeat().into_iter().flat_map(|repeat| &repeat.states) {
        let whole = builder.func[state].clone();
        if whole.shape.iter().all(|extent| matches!(extent, Extent::Literal(..=64))) {
            let private = builder.func.new_buffer(Buffer { role: Role::Local, ..whole });
            builder.alloc(private, false);
            pairs.push((state, private));
        }
    }
    let mut work = [stmt.clone()];
    swap_buffers(&mut work, &pairs);
    builder.block.extend(work);
    pairs.into_iter().for_each(|(state, private)| builder.copy(private, state, Write::Once));
    builder.take()
}
