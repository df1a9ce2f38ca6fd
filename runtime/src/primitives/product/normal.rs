//! Sorts the loops of a sum into those of a matrix product.

use smallvec::SmallVec;

use super::{
    A, Axis, B, Loop, Loops, MOST_WINDOWS, OUT, Operand, PrimitiveError, Product, Sum, Window,
    count,
};

/// `sum` is a part, as [`super::gather::parts`] gives it.
pub(super) fn product(sum: &Sum, adds: bool) -> Result<Product, PrimitiveError> {
    let sized = |&size: &i64| Loop { size: size as usize, ..Loop::default() };
    let mut loops: SmallVec<[Loop; 12]> = sum.sizes.iter().map(sized).collect();
    let mut operand = |which: usize| operand(sum, which, &mut loops);
    let operands = [operand(A)?, operand(B)?, operand(OUT)?];

    let [mut batch, mut rows, mut columns, mut depth] = <[Loops; 4]>::default();
    for each in loops.into_iter().filter(|each| each.size > 1) {
        match each.moves.map(|own| !own.is_still()) {
            [_, _, false] => depth.push(each),
            [true, true, true] => batch.push(each),
            [_, false, true] => rows.push(each),
            [false, true, true] => columns.push(each),
        }
    }
    let larger = if count(&rows) > count(&columns) { A } else { B };
    for (loops, by) in [(&mut batch, OUT), (&mut rows, A), (&mut columns, B), (&mut depth, larger)]
    {
        loops.sort_by_key(|each| std::cmp::Reverse(each.moves[by].stride.unsigned_abs()));
        join_neighbours(loops);
    }
    Ok(Product { batch, rows, columns, depth, operands, adds })
}

/// Also notes in `loops` how each moves it.
fn operand(sum: &Sum, which: usize, loops: &mut [Loop]) -> Result<Operand, PrimitiveError> {
    let view = &sum.views[which];
    let mut operand =
        Operand { address: view.address, dtype: view.dtype, offset: 0, windows: SmallVec::new() };
    for (at, axis) in view.axes.iter().enumerate() {
        let scaled = |index: i64| index.wrapping_mul(axis.stride) as isize;
        operand.offset = operand.offset.wrapping_add(scaled(axis.start));
        for (each, &step) in loops.iter_mut().zip(&axis.steps) {
            each.moves[which].stride = each.moves[which].stride.wrapping_add(scaled(step));
        }
        let is_same = |other: &Axis| {
            (other.start, other.size, &other.steps) == (axis.start, axis.size, &axis.steps)
        };
        if axis.is_inside(&sum.sizes) || view.axes[..at].iter().any(is_same) {
            continue;
        }
        let window = operand.windows.len();
        if window == MOST_WINDOWS {
            return Err(PrimitiveError::TooManyWindows);
        }
        operand.windows.push(Window { start: axis.start, size: axis.size });
        for (each, &step) in loops.iter_mut().zip(&axis.steps) {
            each.moves[which].steps[window] = step;
        }
    }
    Ok(operand)
}

/// Makes one loop of two where the outer carries on from the inner.
fn join_neighbours(loops: &mut Loops) {
    for outer in (0..loops.len().saturating_sub(1)).rev() {
        let inner = loops[outer + 1];
        if inner.moves.map(|own| own.times(inner.size as i64)) == loops[outer].moves
            && let Some(size) = inner.size.checked_mul(loops[outer].size)
        {
            loops[outer] = Loop { size, ..inner };
            loops.remove(outer + 1);
        }
    }
}
