//! Sorts, running sums, filters and custom backwards.

use opsmith_gen::ir::{BufferId, Custom, Extent, Intrinsic, IntrinsicKind, Prim, Role};

use super::{Machine, Run, Scalar, Slot, broken, scalar};

impl Machine<'_> {
    fn count(&self, shape: &[Extent]) -> Run<usize> {
        shape.iter().map(|&extent| Ok(self.size(extent)? as usize)).product()
    }

    pub(super) fn intrinsic(&mut self, &Intrinsic { kind, input, output }: &Intrinsic) -> Run {
        if self.task.is_some() {
            return broken("a kernel holds a primitive");
        }
        let (shape, mut scalars) =
            (&self.func[input].shape, self.elements(self.slot(input))?.concat());
        let results = match kind {
            IntrinsicKind::Order { descending } => {
                let last = shape.len() - 1;
                let kept = self.count(&self.func[output].shape[last..])?;
                let length = self.count(&shape[last..])?;
                if kept > length {
                    return Ok(());
                }
                let rows = scalars.chunks(length.max(1));
                rows.flat_map(|row| self.order(row, descending).take(kept)).collect()
            }
            IntrinsicKind::PrefixSum { along, reverse } => {
                let dtype = self.dtype(self.func[input].ty);
                let (slab, step) = (self.count(&shape[along..])?, self.count(&shape[along + 1..])?);
                for slab in scalars.chunks_mut(slab.max(1)) {
                    for turn in step..slab.len() {
                        let at = if reverse { slab.len() - 1 - turn } else { turn };
                        let before = if reverse { at + step } else { at - step };
                        slab[at] = scalar::apply(Prim::Add, &[slab[before], slab[at]], dtype);
                    }
                }
                scalars
            }
            IntrinsicKind::Compact { count } => {
                let kept = (0..).zip(scalars).filter(|(_, flag)| flag.truth());
                let kept: Vec<_> = kept.map(|(at, _)| Scalar::Int(at)).collect();
                self.bind(count, kept.len() as i64)?;
                self.allocate(output, false)?;
                kept
            }
        };
        self.fill(output, results)
    }

    fn order(&mut self, keys: &[Scalar], descending: bool) -> impl Iterator<Item = Scalar> + use<> {
        let mut order: Vec<_> = (0..keys.len()).collect();
        order.sort_by(|&a, &b| {
            if descending { keys[b].sort_order(keys[a]) } else { keys[a].sort_order(keys[b]) }
        });
        order.windows(2).for_each(|pair| self.note_comparison(keys[pair[0]], keys[pair[1]]));
        order.into_iter().map(|at| Scalar::Int(at as i64))
    }

    /// Gives each output element the tangent that the backward, run for that element alone, implies.
    pub(super) fn custom(&mut self, custom: &Custom) -> Run {
        if !self.has_tangents {
            return Ok(());
        }
        self.has_tangents = false;
        let inputs: Vec<_> =
            custom.inputs.iter().copied().filter(|&input| self.has(self.slot(input))).collect();
        let gradient = |buffer: BufferId| Slot::Of(Role::GradientOf(buffer));
        for &output in &custom.outputs {
            let mut scalars = self.elements(self.slot(output))?.concat();
            for (at, scalar) in scalars.iter_mut().enumerate() {
                for &buffer in inputs.iter().chain(&custom.outputs) {
                    let seed =
                        |other| Scalar::Float(f64::from((buffer, other) == (output, at)), None);
                    let seeds = (0..self.count(&self.func[buffer].shape)?).map(seed).collect();
                    self.put(gradient(buffer), &[seeds]);
                }
                self.scope(|this| this.block(&custom.backward))?;
                // The body has given it the tangent that comes through the scalar arguments.
                let mut terms = vec![(*scalar, 1.0)];
                for &input in &inputs {
                    let slopes = self.elements(gradient(input))?.concat().into_iter();
                    let input = self.elements(self.slot(input))?.concat().into_iter();
                    terms.extend(input.zip(slopes.map(Scalar::float)));
                }
                *scalar = Scalar::Float(scalar.float(), scalar::chain(terms));
            }
            self.fill(output, scalars)?;
        }
        self.has_tangents = true;
        Ok(())
    }
}
