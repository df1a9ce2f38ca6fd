//! Two loops that only copy, along one side's rows and across the other's, become one call.

use super::code::{Code, Form};
use crate::ir::{BufferId, Expr, Loop, Prim, Stmt, Value, Write};
use crate::schedule::analysis::{Stride, Variation};

impl Code<'_> {
    /// Prints `outer` if it is such a copy.
    pub fn transpose(&mut self, outer: &Loop) -> Option<()> {
        let [Stmt::For(inner)] = &outer.body[..] else { return None };
        let [indexing @ .., Stmt::Let(element, Expr::Load(from, from_index)), Stmt::Store(store)] =
            &inner.body[..]
        else {
            return None;
        };
        let mut is_rectangle = outer.folds.is_empty() && inner.folds.is_empty();
        outer.body[0].head_operands(|value| is_rectangle &= value != outer.var);
        let is_index =
            |stmt: &Stmt| matches!(stmt, Stmt::Let(_, Expr::Prim(Prim::Add | Prim::Sub, _)));
        if self.is_host
            || !is_rectangle
            || store.value != *element
            || store.write != Write::Once
            || store.buffer == *from
            || !indexing.iter().all(is_index)
        {
            return None;
        }
        let strides = |each: &Loop| {
            let variation = Variation::new(self.whole, each.var);
            [(*from, from_index), (store.buffer, &store.index)]
                .map(|(buffer, index)| variation.access_stride(self.func, buffer, index))
        };
        let is_row_step = |stride: &Stride| {
            matches!(stride, Stride::Even | Stride::Value(_) | Stride::Literal(2..))
        };
        let (rows, columns) = match (strides(outer), strides(inner)) {
            ([Stride::Literal(1), a], [b, Stride::Literal(1)])
                if is_row_step(&a) && is_row_step(&b) =>
            {
                (inner, outer)
            }
            ([a, Stride::Literal(1)], [Stride::Literal(1), b])
                if is_row_step(&a) && is_row_step(&b) =>
            {
                (outer, inner)
            }
            _ => return None,
        };

        let names = [rows, columns].map(|each| self.declare(each.var, Form::Plain));
        let ranges = [rows, columns].map(|each| format!("({})", self.range(each.range)));
        let mut address = |buffer: BufferId, index: &[Value], steps: [i64; 2]| {
            let outside = std::mem::take(&mut self.text);
            (0..2).for_each(|axis| {
                self.line(format!(
                    "let {} = {}.start + {};",
                    names[axis], ranges[axis], steps[axis]
                ))
            });
            self.block(indexing);
            let start = std::mem::replace(&mut self.text, outside);
            format!("{{ {start}{} }}", self.address(buffer, index, |_| false))
        };
        let source = [[0, 0], [1, 0]].map(|steps| address(*from, from_index, steps)).join(", ");
        let target =
            [[0, 0], [0, 1]].map(|steps| address(store.buffer, &store.index, steps)).join(", ");
        let sizes = ranges.map(|range| format!("{range}.end - {range}.start")).join(", ");
        self.line(format!("transpose::<S, _, _>([{source}], [{target}], {sizes});"));
        Some(())
    }
}
