//! Moves a short row whose elements are named by literals, such as a box, in one access.

use super::facts::Facts;
use super::kernel::{Access, At, Kernel, Length, Op, Place, Store, Transfer};
use crate::ir::{Expr, Extent, Func, Literal, Ty, Write};

pub fn pack_short_rows(func: &mut Func, facts: &Facts, kernel: &mut Kernel) {
    let mut body = std::mem::take(&mut kernel.body);
    block(func, facts, kernel, &mut body);
    kernel.body = body;
}

fn block(func: &mut Func, facts: &Facts, kernel: &mut Kernel, ops: &mut Vec<Op>) {
    for inner in ops.iter_mut().flat_map(Op::blocks_mut) {
        block(func, facts, kernel, inner);
    }
    let mut start = 0;
    while start < ops.len() {
        if let Some((first, _)) = element(func, facts, kernel, &ops[start]) {
            let in_row = |op| element(func, facts, kernel, op).filter(|(row, _)| *row == first);
            let members: Vec<_> =
                (start..ops.len()).filter_map(|at| Some((at, in_row(&ops[at])?.1))).collect();
            let named = |wanted| members.iter().filter(|member| member.1 == wanted).count();
            let is_worthwhile = match first.write {
                None => members.len() > 1,
                Some(_) => (0..first.length).all(|wanted| named(wanted) == 1),
            };
            if is_worthwhile {
                let members: Vec<_> = members.into_iter().map(|(at, _)| at).collect();
                pack(func, kernel, ops, first, &members);
            }
        }
        start += 1;
    }
}

#[derive(PartialEq)]
struct Row {
    /// Without the last index.
    access: Access,
    length: i64,
    write: Option<Write>,
}

/// The short row that `op` touches, and where.
fn element(func: &Func, facts: &Facts, kernel: &Kernel, op: &Op) -> Option<(Row, i64)> {
    let (access, write) = op.access()?;
    let is_plain = match op {
        Op::Load { guard: None, .. } => !kernel.mutable.contains(&access.buffer),
        Op::Store(Store { write: Write::Once, by_leader: false, .. }) => {
            func[access.buffer].role.is_external()
        }
        _ => false,
    };
    let (&(last, Extent::Literal(length @ (2 | 4 | 8))), leading) = access.index.split_last()?
    else {
        return None;
    };
    let position = facts.literal(last).filter(|_| is_plain)?;
    let access = Access { buffer: access.buffer, index: leading.to_vec() };
    Some((Row { access, length, write }, position))
}

fn pack(func: &mut Func, kernel: &mut Kernel, ops: &mut Vec<Op>, row: Row, members: &[usize]) {
    let Row { mut access, length, write } = row;
    let register = kernel.new_register(access.buffer, Length::Fixed(length));
    for &member in members {
        if let Some(place) = ops[member].place_mut()
            && let Place::Memory(element) = place
        {
            *place =
                Place::Register(register, At::Index(element.index.split_off(access.index.len())));
        }
    }
    let zero = func.new_value(Ty::I64, None);
    access.index.push((zero, Extent::Literal(length)));
    let transfer = Transfer { register, access, write, step: None, aligned: false, guard: None };
    let at = if write.is_some() { members[members.len() - 1] + 1 } else { members[0] };
    ops.insert(at, Op::Transfer(transfer));
    let start = [Op::Let(zero, Expr::Literal(Literal::Int(0))), Op::Declare(register)];
    ops.splice(members[0]..members[0], start);
}
