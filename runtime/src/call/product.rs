//! The matrix product, on a call's buffers.

use smallvec::SmallVec;

use super::arg::Arg;
use super::buffers::Slot;
use super::checks;
use super::frame::Frame;
use crate::cpu::threads;
use crate::error::{Error, Result};
use crate::primitives::product::{Axis, Outcome, PerLoop, Sum, View, product};

/// The index on one axis of a product's operand.
#[derive(Clone, Copy, Debug)]
pub enum Position<'a> {
    /// The size of the axis, the first index, and each loop that moves the index, with its step.
    Linear(i64, i64, &'a [(usize, i64)]),
    /// The position in a parameter's `Broadcast` of a group, for a loop over that group.
    Stretched {
        /// The parameter.
        param: usize,
        /// The group's axis.
        group: usize,
        /// The loop.
        along: usize,
    },
}

/// A buffer, and the index on each of its axes.
type Operand<'a> = (Slot, &'a [Position<'a>]);

/// For each loop of a [`Sum`], the caller's loop that it is part of, and how far it moves that.
type Origins = SmallVec<[(usize, i64); 12]>;

impl Frame<'_> {
    /// Under loops of `sizes`, sums the products of the first two operands into the third. Outside a
    /// factor the element is 0, and outside the third the product is dropped.
    ///
    /// # Errors
    /// If an index overflows, memory runs out or the device fails.
    pub fn product(
        &mut self,
        sizes: &[i64],
        operands: [Operand<'_>; 3],
        outcome: Outcome,
    ) -> Result<()> {
        // A broadcast is linear only in the members of its group, so each becomes a loop.
        let (mut members, mut origins) = (PerLoop::new(), Origins::new());
        for (at, &size) in sizes.iter().enumerate() {
            let group = operands.iter().flat_map(|it| it.1).find_map(|position| match *position {
                Position::Stretched { group, along, .. } if along == at => Some(group),
                _ => None,
            });
            let whole = [size as usize];
            let parts = group.map_or(&whole[..], |group| self.binding.members(group));
            members.extend(parts.iter().map(|&size| size as i64));
            origins.extend((0..parts.len()).map(|part| (at, elements(&parts[part + 1..]))));
        }
        let [a, b, out] = operands;
        if [a.0, b.0].contains(&out.0) || matches!(out.0, Slot::Input(_) | Slot::Seed(_)) {
            return Err(Error::internal(format_args!("a product may not write to {:?}", out.0)));
        }
        let views = [self.view(a, &origins)?, self.view(b, &origins)?, self.view(out, &origins)?];
        let is_output =
            |arg: &Arg<'_>| matches!(arg, Arg::Mutable(it) if it.address() == views[2].address);
        if self.device.is_cuda() && self.args.iter().any(is_output) {
            // No failed check cancels a primitive, and after one the old values must stay.
            checks::settle()?;
        }
        let sum = Sum { sizes: members, views };
        // SAFETY: each buffer is dense and holds its view, and the output is a slot of its own.
        Ok(unsafe { product(self.device, &sum, outcome, threads::count()) }?)
    }

    fn view(&mut self, (slot, index): Operand<'_>, origins: &Origins) -> Result<View> {
        let mut axes: SmallVec<[Axis; 6]> = index.iter().map(|it| self.axis(it, origins)).collect();
        let mut count = 1_i64;
        for axis in axes.iter_mut().rev() {
            axis.stride = count;
            count = count.saturating_mul(axis.size.max(0));
        }
        let address = self.address(slot)?;
        match self.contents(slot) {
            Some((dtype, held)) if held as i64 == count => Ok(View { address, dtype, axes }),
            _ => Err(Error::internal(format_args!("{slot:?} does not hold {index:?}"))),
        }
    }

    fn axis(&self, position: &Position<'_>, origins: &Origins) -> Axis {
        match *position {
            Position::Linear(size, start, steps) => {
                let step = |&(origin, unit): &(usize, i64)| {
                    let own = steps.iter().find(|(along, _)| *along == origin);
                    own.map_or(0, |(_, step)| step.saturating_mul(unit))
                };
                Axis { size, stride: 0, start, steps: origins.iter().map(step).collect() }
            }
            Position::Stretched { param, group, along } => {
                let own = self.stretched(param, group);
                let mut steps = PerLoop::from_elem(0, origins.len());
                let members = (0..origins.len()).filter(|&at| origins[at].0 == along);
                for (member, at) in members.enumerate().filter(|&(member, _)| own[member] > 1) {
                    steps[at] = elements(&own[member + 1..]);
                }
                Axis { size: elements(own), stride: 0, start: 0, steps }
            }
        }
    }
}

fn elements(sizes: &[usize]) -> i64 {
    sizes.iter().fold(1, |count: i64, &size| count.saturating_mul(size as i64))
}
