//! Turns additions to overlapping windows around, so that each element of the output finds its terms.
//!
//! In `out[stride * place + tap] += ..`, the taps that reach one element are evenly spaced. So each
//! residue of the index becomes a sum of its own, whose factors are read through windows.

use super::{A, Axis, B, OUT, PerLoop, PrimitiveError, Sum, greatest_common_divisor};

/// No index may come near to overflow, so that all arithmetic on one is exact.
const FARTHEST: i128 = 1 << 60;

type Visit<'a> = dyn FnMut(&Sum) -> Result<(), PrimitiveError> + 'a;

/// Visits sums that add up to `sum`. In each, every index of the output is in range and tells its
/// loops' positions apart. Returns whether two of them may share an element.
pub(super) fn parts(sum: &Sum, visit: &mut Visit<'_>) -> Result<bool, PrimitiveError> {
    if sum.sizes.iter().any(|&size| size <= 0) {
        return Ok(false);
    }
    let mut axes = sum.views.iter().flat_map(|view| &view.axes);
    if axes.any(|axis| axis.ends(&sum.sizes).iter().any(|end| end.abs() > FARTHEST)) {
        return Err(PrimitiveError::IndexOverflow);
    }
    let is_settled = |axis: &&Axis| axis.is_inside(&sum.sizes) && axis.is_injective(&sum.sizes);
    let Some(axis) = sum.views[OUT].axes.iter().find(|axis| !is_settled(axis)) else {
        return visit(sum).map(|()| false);
    };
    let loops: smallvec::SmallVec<[usize; 4]> = axis.loops(&sum.sizes).collect();
    let is_its_own =
        |at: usize| sum.views[OUT].axes.iter().filter(|axis| axis.steps[at] != 0).count() == 1;
    match loops[..] {
        [] => Ok(false),
        [only] => parts(&sum.clipped(axis, only)?, visit),
        [outer, inner] if is_its_own(outer) && is_its_own(inner) => {
            // The outer loop is the likelier to run over places, unless it is much the shorter.
            let is_short = sum.sizes[outer] < sum.sizes[inner] / 4;
            let [place, tap] = if is_short { [inner, outer] } else { [outer, inner] };
            by_residue(sum, [place, tap], [axis.steps[place], axis.steps[tap]], visit)
        }
        _ => {
            let shortest = loops.iter().copied().min_by_key(|&at| sum.sizes[at]).unwrap_or(0);
            for position in 0..sum.sizes[shortest] {
                parts(&sum.narrowed(shortest, position, 1, 1)?, visit)?;
            }
            Ok(true)
        }
    }
}

/// The output's index moves by `stride` with the loop `place`, and by `dilation` with `tap`.
fn by_residue(
    sum: &Sum,
    [place, tap]: [usize; 2],
    [stride, dilation]: [i64; 2],
    visit: &mut Visit<'_>,
) -> Result<bool, PrimitiveError> {
    let common = greatest_common_divisor(stride.abs(), dilation.abs());
    // So many taps on, the index has moved as far as by `shift` places.
    let (period, shift) = (stride.abs() / common, dilation / common * stride.signum());
    let (places, mut overlap) = (sum.sizes[place], false);
    for first in 0..period.min(sum.sizes[tap]) {
        let taps = (sum.sizes[tap] - first - 1) / period + 1;
        let mut part = sum.narrowed(tap, first, period, taps)?;
        // The place is about to be computed, and has no term where it leaves its loop's range.
        let steps = (0..part.sizes.len()).map(|at| i64::from(at == place)).collect();
        let follows_place = part.views[B].axes.iter().any(|axis| axis.steps[place] != 0);
        let bounded = &mut part.views[if follows_place { B } else { A }];
        bounded.axes.push(Axis { size: places, stride: 0, start: 0, steps });
        let reach = shift * (taps - 1);
        for axis in part.views.iter_mut().flat_map(|view| &mut view.axes) {
            axis.start = scale_add(axis.steps[place], reach.min(0), axis.start)?;
            if taps > 1 {
                axis.steps[tap] = scale_add(axis.steps[place], -shift, axis.steps[tap])?;
            }
        }
        part.sizes[place] = scale_add(1, reach.abs(), places)?;
        overlap |= parts(&part, visit)?;
    }
    Ok(overlap)
}

impl Sum {
    /// How many elements of the output a part writes.
    pub(super) fn outputs(&self) -> usize {
        let moves_output = |at: &usize| self.views[OUT].axes.iter().any(|it| it.steps[*at] != 0);
        (0..self.sizes.len()).filter(moves_output).map(|at| self.sizes[at] as usize).product()
    }

    /// With only `size` positions of one loop: from `first` on, each `period`th.
    fn narrowed(
        &self,
        at: usize,
        first: i64,
        period: i64,
        size: i64,
    ) -> Result<Self, PrimitiveError> {
        let mut part = self.clone();
        for axis in part.views.iter_mut().flat_map(|view| &mut view.axes) {
            axis.start = scale_add(axis.steps[at], first, axis.start)?;
            axis.steps[at] = if size > 1 { scale_add(axis.steps[at], period, 0)? } else { 0 };
        }
        part.sizes[at] = size;
        Ok(part)
    }

    /// Without the positions of a loop at which `axis`, which follows no other, is out of range.
    fn clipped(&self, axis: &Axis, at: usize) -> Result<Self, PrimitiveError> {
        let kept = inside(axis.start, axis.steps[at], axis.size, self.sizes[at]);
        self.narrowed(at, kept.start, 1, kept.end - kept.start)
    }
}

impl Axis {
    /// The loops that move the index.
    fn loops<'a>(&'a self, sizes: &'a [i64]) -> impl Iterator<Item = usize> + 'a {
        (0..sizes.len()).filter(|&at| sizes[at] > 1 && self.steps[at] != 0)
    }

    /// The least and the greatest index.
    fn ends(&self, sizes: &[i64]) -> [i128; 2] {
        self.loops(sizes).fold([self.start.into(); 2], |[least, most]: [i128; 2], at| {
            let reach = i128::from(self.steps[at]) * i128::from(sizes[at] - 1);
            [least.saturating_add(reach.min(0)), most.saturating_add(reach.max(0))]
        })
    }

    pub(super) fn is_inside(&self, sizes: &[i64]) -> bool {
        let [least, most] = self.ends(sizes);
        least >= 0 && most < self.size.into()
    }

    /// Whether each loop steps over all that the finer ones reach.
    fn is_injective(&self, sizes: &[i64]) -> bool {
        let mut loops: PerLoop = self.loops(sizes).map(|at| at as i64).collect();
        loops.sort_unstable_by_key(|&at| self.steps[at as usize].abs());
        let reach = loops.iter().try_fold(0, |reach, &at| {
            let step = self.steps[at as usize].abs();
            (step > reach).then(|| reach + step * (sizes[at as usize] - 1))
        });
        reach.is_some()
    }
}

/// The positions below `count` at which `start + position * step` is in `0..size`.
#[inline]
pub(super) fn inside(start: i64, step: i64, size: i64, count: i64) -> std::ops::Range<i64> {
    // Counting from the other end of the axis makes the step positive.
    let (start, step) = if step < 0 { (size - 1 - start, -step) } else { (start, step) };
    let steps_to = |distance: i64| match step {
        _ if distance <= 0 => 0,
        0 => count,
        1 => distance.min(count),
        _ => ((distance - 1) / step + 1).min(count),
    };
    let first = steps_to(-start);
    first..steps_to(size - start).max(first)
}

fn scale_add(a: i64, b: i64, c: i64) -> Result<i64, PrimitiveError> {
    a.checked_mul(b).and_then(|it| it.checked_add(c)).ok_or(PrimitiveError::IndexOverflow)
}
