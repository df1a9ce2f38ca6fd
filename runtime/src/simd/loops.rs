//! Loops over a range, a vector at a time.
//!
//! They look as if they took a closure, but expand their body in place: a closure would not have
//! the kernel's target features. `continue` goes to the next vector; to leave early, `break` to a
//! label outside.

/// `lanes!(S, start..end, |i, active| { .. })` runs the body with `All` for each whole vector of
/// `i64` positions from `i` on, then a second copy of it with `First` for what is left. With
/// `head = n,` after the range, that copy first takes `n` positions, fewer than a vector.
#[doc(hidden)]
#[macro_export]
macro_rules! __lanes {
    ($S:ty, $range:expr, head = $head:expr, |$position:pat_param, $active:pat_param| $body:expr $(,)?) => {{
        let ::core::ops::Range::<i64> { start: mut next, end } = $range;
        let width = <$S as $crate::__private::simd::Simd>::LANES as i64;
        let (whole_end, mut head): (i64, i64) = (end.saturating_sub(width.wrapping_sub(1)), $head);
        while next < end {
            if head == 0 {
                while next < whole_end {
                    let ($position, $active) = (next, $crate::__private::simd::All);
                    next = next.wrapping_add(width);
                    $body;
                }
            }
            if const { <$S as $crate::__private::simd::Simd>::LANES > 1 } && next < end {
                let rest = end.wrapping_sub(next);
                let count = if head > 0 && head < rest { head } else { rest };
                let ($position, $active) = (next, $crate::__private::simd::First(count as usize));
                (next, head) = (next.wrapping_add(count), 0);
                $body;
            }
        }
    }};
    ($S:ty, $range:expr, |$position:pat_param, $active:pat_param| $body:expr $(,)?) => {{
        let ::core::ops::Range::<i64> { start: mut next, end } = $range;
        let width = <$S as $crate::__private::simd::Simd>::LANES as i64;
        let whole_end = end.saturating_sub(width.wrapping_sub(1));
        while next < whole_end {
            let ($position, $active) = (next, $crate::__private::simd::All);
            next = next.wrapping_add(width);
            $body;
        }
        if const { <$S as $crate::__private::simd::Simd>::LANES > 1 } {
            // This runs at most once, and is a loop for the sake of `continue`.
            while next < end {
                let rest = $crate::__private::simd::First(end.wrapping_sub(next) as usize);
                let ($position, $active) = (next, rest);
                next = end;
                $body;
            }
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
