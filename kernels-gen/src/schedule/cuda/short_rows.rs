//! Moves a short row whose elements are named by literals, such as a box, in one access.

use super::facts::Facts;
use super::kernel::{Access, At, Kernel, Length, Op, Place, Store, Transfer};
use crate::ir::{Expr, Extent, Func, Literal, Ty, Value, Write};

pub fn pack_short_rows(func: &mut Func, facts: &Facts, kernel: &mut Kernel) {
    let mut body = std::mem::take(&mut kernel.body);
    Packer { func, facts, kernel }.block(&mut body);
    kernel.body = body;
}

struct Packer<'a> {
    func: &'a mut Func,
    facts: &'a Facts,
    kernel: &'a mut Kernel,
}

#[derive(PartialEq)]
struct Row {
    /// Without the last index.
    access: Access,
    length: i64,
    write: Option<Write>,
    /// The condition of the branches that its stores stand in, as those of a gradient do.
    guard: Option<Value>,
}

/// One access to a row.
struct Element {
    row: Row,
    position: i64,
    /// Which op of the block it is or is in, and in a branch which op of the arm it is.
    op: usize,
    in_arm: Option<usize>,
}

impl Packer<'_> {
    fn block(&mut self, ops: &mut Vec<Op>) {
        ops.iter_mut().flat_map(Op::blocks_mut).for_each(|inner| self.block(inner));
        while let Some(elements) = self.next_row(ops) {
            self.pack(ops, &elements);
        }
    }

    /// The accesses to a row that is read more than once, or written whole.
    fn next_row(&self, ops: &[Op]) -> Option<Vec<Element>> {
        let mut rows: Vec<Vec<Element>> = Vec::new();
        for element in ops.iter().enumerate().flat_map(|(at, op)| self.elements(at, op)) {
            match rows.iter_mut().find(|row| row[0].row == element.row) {
                Some(row) => row.push(element),
                None => rows.push(vec![element]),
            }
        }
        rows.into_iter().find(|elements| {
            let Row { length, write, .. } = elements[0].row;
            let is_stored = |wanted| elements.iter().any(|element| element.position == wanted);
            if write.is_some() { (0..length).all(is_stored) } else { elements.len() > 1 }
        })
    }

    fn elements(&self, at: usize, op: &Op) -> Vec<Element> {
        let found = |op, guard, in_arm| {
            self.row(op, guard).map(|(row, position)| Element { row, position, op: at, in_arm })
        };
        let Op::If { condition, arms: [taken, _], .. } = op else {
            return Vec::from_iter(found(op, None, None));
        };
        let stores = taken.iter().enumerate().filter(|(_, op)| matches!(op, Op::Store(_)));
        stores.filter_map(|(in_arm, op)| found(op, Some(*condition), Some(in_arm))).collect()
    }

    /// The short row that `op` touches, and where.
    fn row(&self, op: &Op, guard: Option<Value>) -> Option<(Row, i64)> {
        let (Access { buffer, index }, write) = op.access()?;
        let is_plain = match op {
            Op::Load { guard: None, .. } => !self.kernel.mutable.contains(buffer),
            Op::Store(Store { write: Write::Once, by_leader: false, .. }) => {
                self.func[*buffer].role.is_external()
            }
            _ => false,
        };
        let (&(last, Extent::Literal(length @ (2 | 4 | 8))), leading) = index.split_last()? else {
            return None;
        };
        let position = self.facts.literal(last).filter(|_| is_plain)?;
        let access = Access { buffer: *buffer, index: leading.to_vec() };
        Some((Row { access, length, write, guard }, position))
    }

    fn pack(&mut self, ops: &mut Vec<Op>, elements: &[Element]) {
        let (first, last) = (&elements[0], &elements[elements.len() - 1]);
        let Row { ref access, length, write, guard } = first.row;
        let register = self.kernel.new_register(access.buffer, Length::Fixed(length));
        for element in elements {
            let op = match (&mut ops[element.op], element.in_arm) {
                (Op::If { arms, .. }, Some(in_arm)) => &mut arms[0][in_arm],
                (op, _) => op,
            };
            if let Some(place) = op.place_mut()
                && let Place::Memory(own) = place
            {
                let position = own.index.split_off(access.index.len());
                *place = Place::Register(register, At::Index(position));
            }
        }
        let (zero, mut access) = (self.func.new_value(Ty::I64, None), access.clone());
        access.index.push((zero, Extent::Literal(length)));
        let transfer = Transfer { register, access, write, step: None, aligned: false, guard };
        ops.insert(if write.is_some() { last.op + 1 } else { first.op }, Op::Transfer(transfer));
        let start = [Op::Let(zero, Expr::Literal(Literal::Int(0))), Op::Declare(register)];
        ops.splice(first.op..first.op, start);
    }
}
