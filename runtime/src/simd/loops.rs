//! Loops over a range, a vector at a time.
//!
//! They look as if they took a closure, but expand their body in place: a closure would not have
//! the kernel's target features. To leave early, `return`.

/// The length of a range's head, where its whole vectors end, and the length of its tail.
#[inline(always)]
pub fn parts(start: i64, end: i64, head: i64, width: i64) -> (i64, i64, i64) {
    let length = if end > start { end.wrapping_sub(start) as u64 } else { 0 };
    let head = if (head as u64) < length { head as u64 } else { length };
    let tail = length.wrapping_sub(head) & (width as u64).wrapping_sub(1);
    (head as i64, start.wrapping_add(length.wrapping_sub(tail) as i64), tail as i64)
}

/// The lanes of a range that is not empty and fits one vector.
#[inline(always)]
pub fn one_vector<S: super::Simd>(start: i64, end: i64) -> Option<super::First> {
    let length = end.wrapping_sub(start) as usize;
    if start < end && length <= S::LANES { Some(super::First(length)) } else { None }
}

/// `lanes!(S, start..end, |i, active| { .. })` runs the body with `All` for each whole vector of
/// `i64` positions from `i` on, then a second copy of it with `First` for what is left. With
/// `head = n,` after the range, that copy first takes `n` positions, fewer than a vector.
#[doc(hidden)]
#[macro_export]
macro_rules! __lanes {
    ($S:ty, $range:expr, $(head = $head:expr,)? |$position:pat_param, $active:pat_param| $body:expr $(,)?) => {{
        let ::core::ops::Range::<i64> { start: mut next, end } = $range;
        let width = <$S as $crate::__private::simd::Simd>::LANES as i64;
        let head = 0 $(| $head)?;
        // These follow from the range alone, so the masks of rows of one length are made once.
        let (mut part, whole_end, tail) = $crate::__private::simd::parts(next, end, head, width);
        let mut is_first = true;
        loop {
            if !is_first || part == 0 {
                while next < whole_end {
                    let ($position, $active) = (next, $crate::__private::simd::All);
                    next = next.wrapping_add(width);
                    $body;
                }
                (part, is_first) = (tail, false);
            }
            if const { <$S as $crate::__private::simd::Simd>::LANES == 1 } || part == 0 {
                break;
            }
            let ($position, $active) = (next, $crate::__private::simd::First((part & (width - 1)) as usize));
            next = next.wrapping_add(part);
            $body;
            if !is_first {
                break;
            }
            is_first = false;
        }
    }};
}

/// Like `lanes!`, but with one copy of the body, whose `active` is always a `First`.
#[doc(hidden)]
#[macro_export]
macro_rules! __lanes_once {
    ($S:ty, $range:expr, $(head = $head:expr,)? |$position:pat_param, $active:pat_param| $body:expr $(,)?) => {{
        let ::core::ops::Range::<i64> { start: mut next, end } = $range;
        let width = <$S as $crate::__private::simd::Simd>::LANES as i64;
        let head: i64 = 0 $(| $head)?;
        let mut most = if head > 0 { head } else { width };
        while next < end {
            let rest = end.wrapping_sub(next);
            let count = if width == 1 || rest > most { most } else { rest };
            let ($position, $active) = (next, $crate::__private::simd::First(count as usize));
            (next, most) = (next.wrapping_add(count), width);
            $body;
        }
    }};
}
