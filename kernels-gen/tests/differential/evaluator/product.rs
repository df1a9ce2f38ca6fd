//! The matrix-product primitive, one term at a time.

use std::collections::BTreeMap;

use opsmith_gen::ir::Prim;
use opsmith_gen::plan::{Outcome, Position, Product, View};

use super::{Machine, Run, Scalar, Stop, broken, scalar};

const ZERO: Scalar = Scalar::Float(0.0, None);

impl Machine<'_> {
    pub(super) fn product(&mut self, product: &Product) -> Run {
        let [a, b, out] = &product.views;
        let dtype = self.dtype(self.func[out.buffer].ty);
        let sizes = product.sizes.iter().map(|&size| self.int(size)).collect::<Run<Vec<_>>>()?;
        if !dtype.is_float() || sizes.iter().any(|&size| size < 1) {
            return broken("a product is empty, or is not of floats");
        }
        self.machinery.notes.insert("matrix product");
        let (mut sums, mut position) = (BTreeMap::new(), vec![0; sizes.len()]);
        for _ in 0..sizes.iter().product() {
            self.fuel = self.fuel.checked_sub(1).ok_or(Stop::OutOfFuel)?;
            match self.offset(out, &position)? {
                Some(offset) => {
                    let factors = [self.factor(a, &position)?, self.factor(b, &position)?];
                    let sum = sums.entry(offset).or_insert(ZERO);
                    *sum = scalar::apply(
                        Prim::Add,
                        &[*sum, scalar::apply(Prim::Mul, &factors, dtype)],
                        dtype,
                    );
                }
                None if product.outcome == Outcome::Replace => {
                    return broken("a product's store is lost");
                }
                None => {}
            }
            for (at, size) in position.iter_mut().zip(&sizes).rev() {
                *at = (*at + 1) % size;
                if *at > 0 {
                    break;
                }
            }
        }
        if product.outcome == Outcome::Fill {
            self.allocate(out.buffer, true)?;
        }
        for (offset, sum) in sums {
            let element = self.element(out.buffer, offset)?;
            *element = Some(match (product.outcome, *element) {
                (Outcome::Replace, _) => sum,
                (_, Some(old)) => scalar::apply(Prim::Add, &[old, sum], dtype),
                (_, None) => return broken("a product adds to what is not written"),
            });
        }
        Ok(())
    }

    fn factor(&mut self, view: &View, position: &[i64]) -> Run<Scalar> {
        let Some(offset) = self.offset(view, position)? else { return Ok(ZERO) };
        let element = *self.element(view.buffer, offset)?;
        element.map_or_else(|| broken("a product reads what is not written"), Ok)
    }

    /// `None` outside the buffer.
    fn offset(&self, view: &View, position: &[i64]) -> Run<Option<usize>> {
        let mut offset = Some(0);
        for (own, &extent) in view.index.iter().zip(&self.func[view.buffer].shape) {
            let index = match *own {
                Position::Stretched { param, group, along } => {
                    self.case.stretch(param, group, position[along])
                }
                Position::Linear { start, ref steps } => {
                    steps.iter().try_fold(self.int(start)?, |index, &(along, step)| {
                        Ok(index.wrapping_add(self.int(step)?.wrapping_mul(position[along])))
                    })?
                }
            };
            let size = self.axis_size(view.buffer, extent, 0)?;
            offset =
                offset.filter(|_| (0..size).contains(&index)).map(|outer| outer * size + index);
        }
        Ok(offset.map(|offset| offset as usize))
    }
}
