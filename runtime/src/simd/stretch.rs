//! Reading an input that is broadcast over a group.
//!
//! Its layout is a count, then that many pairs of a size and a stride, innermost first. Strides of 0
//! and others take turns, and the innermost stride is 0 or 1.

/// A repeated element is written this many at a time.
const BURST: usize = 8;

/// Where a position of the group lies in the input.
///
/// # Safety
///
/// `layout` must be a whole layout.
#[inline]
pub unsafe fn stretched(layout: *const u64, position: i64) -> i64 {
    // SAFETY: the caller's promise.
    offset_of(unsafe { pairs(layout) }, position as u64) as i64
}

/// The input's elements at `count` positions from `first` on: where they lie if they are neighbours
/// there, and otherwise in `room`.
///
/// # Safety
///
/// `layout` must be the input's, and the positions the group's. `room` must be writable for 8 more
/// elements than `count`.
#[inline(always)]
pub unsafe fn stretched_run<T: Copy>(
    input: *mut T,
    layout: *const u64,
    first: i64,
    count: i64,
    room: *mut T,
) -> *mut T {
    let (first, count) = (first as u64, count.max(0) as u64);
    // SAFETY: the caller's promise. An element is valid as the unsigned integer of its size.
    unsafe {
        match (pairs(layout), const { size_of::<T>() }) {
            ([[_, 1]], _) => input.add(first as usize),
            (pairs, 1) => run::<u8>(input.cast(), pairs, first, count, room.cast()).cast(),
            (pairs, 2) => run::<u16>(input.cast(), pairs, first, count, room.cast()).cast(),
            (pairs, 4) => run::<u32>(input.cast(), pairs, first, count, room.cast()).cast(),
            (pairs, _) => run::<u64>(input.cast(), pairs, first, count, room.cast()).cast(),
        }
    }
}

#[inline(always)]
unsafe fn pairs<'a>(layout: *const u64) -> &'a [[u64; 2]] {
    // SAFETY: the caller vouches for the layout.
    unsafe { std::slice::from_raw_parts(layout.add(1).cast(), *layout as usize) }
}

#[inline(always)]
fn split(position: u64, size: u64) -> (u64, u64) {
    let outer = if position < size { 0 } else { position / size.max(1) };
    (outer, position - outer * size)
}

#[inline(always)]
fn offset_of(pairs: &[[u64; 2]], mut position: u64) -> u64 {
    pairs.iter().fold(0, |offset: u64, &[size, stride]| {
        let coordinate;
        (position, coordinate) = split(position, size);
        offset.wrapping_add(coordinate.wrapping_mul(stride))
    })
}

/// Goes through the two innermost axes without a division.
#[inline(never)]
unsafe fn run<T: Copy>(
    input: *mut T,
    pairs: &[[u64; 2]],
    first: u64,
    count: u64,
    room: *mut T,
) -> *mut T {
    let [columns, step] = pairs.first().copied().unwrap_or([1, 0]);
    let rows = pairs.get(1).map_or(1, |&[rows, _]| rows);
    let mut done = 0;
    while done < count {
        let (row, column) = split(first + done, columns);
        let (block, row) = split(row, rows);
        let length = ((rows - row) * columns - column).min(count - done);
        let offset = offset_of(pairs.get(2..).unwrap_or_default(), block);
        let [offset, row, column, columns, length] =
            [offset, row, column, columns, length].map(|number| number as usize);
        // SAFETY: these are positions of one block of the group, and `room` has them all.
        unsafe {
            let (from, to) = (input.add(offset), room.add(done as usize));
            match step {
                0 => repeat_each(from.add(row), columns, column, to, length),
                _ if column + count as usize <= columns && done == 0 => return from.add(column),
                _ => repeat_all(from, columns, column, to, length),
            }
        }
        done += length as u64;
    }
    room
}

/// Writes `length` elements: each of `from` as many `times`, but for the first `skipped`.
#[inline(always)]
unsafe fn repeat_each<T: Copy>(
    mut from: *const T,
    times: usize,
    skipped: usize,
    to: *mut T,
    length: usize,
) {
    let (mut start, mut end) = (0, times - skipped);
    while start < length {
        // SAFETY: each turn reads an element that is wanted, and no burst starts past `length`.
        unsafe {
            let (burst, stop) = ([from.read(); BURST], end.min(length));
            loop {
                to.add(start).cast::<[T; BURST]>().write(burst);
                start += BURST;
                if start >= stop {
                    break;
                }
            }
            from = from.add(1);
        }
        (start, end) = (end, end + times);
    }
}

/// Writes `length` elements: the `period` at `from` over and over, but for the first `skipped`.
#[inline(always)]
unsafe fn repeat_all<T: Copy>(
    from: *const T,
    period: usize,
    skipped: usize,
    to: *mut T,
    length: usize,
) {
    let (head, mut done) = ((period - skipped).min(length), period.min(length));
    // SAFETY: the first two copies write at most one period, which the others double.
    unsafe {
        to.copy_from_nonoverlapping(from.add(skipped), head);
        to.add(head).copy_from_nonoverlapping(from, done - head);
        while done < length {
            let more = done.min(length - done);
            to.add(done).copy_from_nonoverlapping(to, more);
            done += more;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_holds_the_element_of_each_position() {
        let layouts: [&[u64]; 7] = [
            &[0],
            &[1, 40, 0],
            &[1, 40, 1],
            &[2, 3, 1, 20, 0],
            &[2, 11, 0, 6, 1],
            &[3, 2, 0, 5, 1, 4, 0],
            &[4, 5, 1, 2, 0, 3, 5, 2, 0],
        ];
        for layout in layouts {
            let size = layout[1..].iter().step_by(2).product::<u64>() as i64;
            let mut input: Vec<u16> = (0..40).collect();
            for (first, end) in (0..size).flat_map(|it| (it + 1..=size).map(move |end| (it, end))) {
                let (mut room, count) = (vec![0; (end - first) as usize + BURST], end - first);
                let (input, layout) = (input.as_mut_ptr(), layout.as_ptr());
                // SAFETY: the layouts stay within the input, and the room has its slack.
                unsafe {
                    let run = stretched_run(input, layout, first, count, room.as_mut_ptr());
                    let expected: Vec<_> =
                        (first..end).map(|position| stretched(layout, position) as u16).collect();
                    assert_eq!(std::slice::from_raw_parts(run, count as usize), expected);
                }
            }
        }
    }
}
