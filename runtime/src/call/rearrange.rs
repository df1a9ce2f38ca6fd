//! Runs an op along one axis with its other axes in the order that suits the memory.
//!
//! The compiler has shown that the op treats each position of those axes alike and apart.

use std::cmp::Reverse;
use std::slice::from_ref;

use smallvec::SmallVec;

use super::arg::Arg;
use super::forward::Call;
use super::interface::Map;
use super::watch::Watch;
use crate::error::{Result, Site};
use crate::tensor::{Dims, DynTensor, wrap};

/// For fewer elements, the views cost more than the copy that they save.
const LEAST_ELEMENTS: usize = 1 << 12;
/// Several passes down fewer columns than this, and at least so many rows, leave most lanes idle.
const NARROW: (usize, usize) = (8, 1024);

impl Call<'_> {
    /// Says whether it made the call. If that fails, the plain call gives the message its true shapes.
    pub(super) fn run_rearranged(
        self,
        map: Map,
        site: Site,
        args: &[Arg<'_>],
        outputs: &mut [Option<DynTensor>],
    ) -> bool {
        let [input, choice] =
            [map.input, map.choice].map(|it| self.entry.interface.params[it].argument);
        let ([tensor], &Arg::Int(axis)) = (args[input].tensors(), &args[choice]) else {
            return false;
        };
        let is_large = tensor.layout.count() >= LEAST_ELEMENTS && tensor.device.is_cpu();
        let Some(axis) = wrap(axis, tensor.shape().len()).filter(|_| is_large) else {
            return false;
        };
        let Some(mut order) = better_order(tensor, axis, map.reduces) else { return false };
        let mut attempt = || -> Result<()> {
            let moved = tensor.permute(&order, site)?;
            let along = order.iter().take_while(|&&own| own != axis).count();
            let mut own: SmallVec<[_; 4]> = args.iter().map(Arg::shared).collect();
            (own[input], own[choice]) = (Arg::Tensors(from_ref(&moved)), Arg::Int(along as i64));
            self.run_as_given(site, &mut own, outputs)?;
            if map.reduces {
                order.remove(along);
            }
            let mut back: Dims = (0..order.len()).collect();
            back.sort_by_key(|&at| order[at]);
            for output in outputs.iter_mut().flatten() {
                let restored = output.permute(&back, site)?;
                *output = DynTensor { origin: restored.origin.clone(), ..restored.dense()? };
            }
            Ok(())
        };
        Watch::current() == Watch::Nothing && attempt().is_ok()
    }
}

fn better_order(tensor: &DynTensor, axis: usize, reduces: bool) -> Option<Dims> {
    let (layout, shape) = (&tensor.layout, tensor.shape());
    let columns: usize = shape[axis + 1..].iter().product();
    let mut order: Dims = (0..shape.len()).collect();
    if reduces && !layout.is_dense() {
        // The results are few, so it is they that get copied.
        order.sort_by_key(|&own| Reverse(layout.strides()[own]));
        layout.permuted(&order).is_dense().then_some(order)
    } else if !reduces && (2..NARROW.0).contains(&columns) && shape[axis] >= NARROW.1 {
        order[axis..].rotate_left(1);
        Some(order)
    } else {
        None
    }
}
