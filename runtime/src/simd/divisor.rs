//! Many divisions by one number.

use super::{int_div, int_rem};
use crate::rank::MAX_RANK;

/// A divisor with its reciprocal. It gives what [`int_div`] and [`int_rem`] do.
#[derive(Clone, Copy)]
pub struct Divisor {
    value: i64,
    /// `(2^64 - 1) / value`, which is exact enough for numbers below `2^32`.
    reciprocal: u64,
    /// The dividends that the reciprocal serves for are below this.
    limit: u64,
}

#[allow(missing_docs)]
impl Divisor {
    #[inline]
    pub fn new(value: i64) -> Self {
        let limit = if (1..1 << 32).contains(&value) { u32::MAX.into() } else { 0 };
        Self { value, reciprocal: u64::MAX / (value as u64).max(1), limit }
    }

    /// One for each entry of a table about a group.
    ///
    /// # Safety
    ///
    /// `table` must have an entry for each axis that a group can have.
    #[inline]
    pub unsafe fn of_members(table: *const i64) -> [Self; MAX_RANK] {
        // SAFETY: the caller's promise.
        unsafe { table.cast::<[i64; MAX_RANK]>().read() }.map(Self::new)
    }

    #[inline(always)]
    pub fn member(members: &[Self; MAX_RANK], member: i64) -> &Self {
        &members[member as usize % MAX_RANK]
    }

    #[inline(always)]
    pub fn quotient(&self, dividend: i64) -> i64 {
        self.multiplied(dividend).unwrap_or_else(|| int_div(dividend, self.value))
    }

    #[inline(always)]
    pub fn remainder(&self, dividend: i64) -> i64 {
        match self.multiplied(dividend) {
            Some(quotient) => dividend.wrapping_sub(quotient.wrapping_mul(self.value)),
            None => int_rem(dividend, self.value),
        }
    }

    #[inline(always)]
    fn multiplied(&self, dividend: i64) -> Option<i64> {
        if dividend as u64 >= self.limit {
            super::math::rarely();
            return None;
        }
        Some(((u128::from(dividend as u64 + 1) * u128::from(self.reciprocal)) >> 64) as i64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_plain_division() {
        let ends = [0, 7, 8400, 65_536, 1 << 31, 1 << 32, 3 << 40, i64::MAX, i64::MIN, -8400];
        let near = || ends.iter().flat_map(|end| (-3..=3).map(|step| end.wrapping_add(step)));
        for divisor in near() {
            let multiples = near().map(|it| int_div(it, divisor).wrapping_mul(divisor));
            for dividend in near().chain(multiples.flat_map(|it| [it.wrapping_sub(1), it])) {
                let prepared = Divisor::new(divisor);
                assert_eq!(
                    (prepared.quotient(dividend), prepared.remainder(dividend)),
                    (int_div(dividend, divisor), int_rem(dividend, divisor)),
                    "{dividend} by {divisor}"
                );
            }
        }
    }
}
