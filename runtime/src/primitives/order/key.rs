//! Elements as unsigned keys that sort ascending, and keys packed with their indices.

use std::ops::BitXor;

/// An unsigned integer.
pub(super) trait Key: Copy + Ord + Send + Sync + BitXor<Output = Self> + Into<u64> {
    const MIN: Self;
    const MAX: Self;
    /// The low bits of `wide`.
    fn narrow(wide: u64) -> Self;
}

/// An element whose order is that of its key.
pub(super) trait Sortable: Copy + Sync {
    type Key: Key;
    fn key(self) -> Self::Key;
}

macro_rules! keys {
    ($($key:ty: $signed:ty, $float:ty;)*) => {$(
        impl Key for $key {
            const MIN: Self = 0;
            const MAX: Self = !0;
            #[inline(always)]
            fn narrow(wide: u64) -> Self {
                wide as Self
            }
        }

        impl Sortable for $signed {
            type Key = $key;
            #[inline(always)]
            fn key(self) -> $key {
                (self ^ Self::MIN).cast_unsigned()
            }
        }

        impl Sortable for $float {
            type Key = $key;
            /// Turning sign and magnitude into two's complement also merges the two zeros.
            #[inline(always)]
            fn key(self) -> $key {
                let magnitude = self.abs().to_bits().cast_signed();
                let signed = if self.is_sign_negative() { -magnitude } else { magnitude };
                if self.is_nan() { !0 } else { signed.key() }
            }
        }
    )*};
}

keys! {
    u32: i32, f32;
    u64: i64, f64;
}

impl Sortable for u8 {
    type Key = u32;
    #[inline(always)]
    fn key(self) -> u32 {
        self.into()
    }
}

/// A key in the high half and an index in the low half, so that items compare in stable order.
pub(super) trait Item: Copy + Ord + Send + Sync {
    const LAST: Self;
    fn pack(key: u64, index: usize) -> Self;
    fn key(self) -> u64;
    fn index(self) -> i64;
}

macro_rules! items {
    ($($item:ty: $half:ty;)*) => {$(
        impl Item for $item {
            const LAST: Self = !0;
            #[inline(always)]
            fn pack(key: u64, index: usize) -> Self {
                (key as Self) << <$half>::BITS | index as Self
            }
            #[inline(always)]
            fn key(self) -> u64 {
                (self >> <$half>::BITS) as u64
            }
            #[inline(always)]
            fn index(self) -> i64 {
                self as $half as i64
            }
        }
    )*};
}

items! {
    u64: u32;
    u128: u64;
}

/// A stretch of one row, read as keys.
#[derive(Clone, Copy)]
pub(super) struct Row<'a, T: Sortable> {
    pub(super) values: &'a [T],
    /// The index of `values[0]` in the whole row.
    pub(super) first: usize,
    /// All ones to reverse the order, else zero.
    flip: T::Key,
}

impl<'a, T: Sortable> Row<'a, T> {
    pub(super) fn new(values: &'a [T], descending: bool) -> Self {
        Self { values, first: 0, flip: if descending { Key::MAX } else { Key::MIN } }
    }

    pub(super) fn part(self, range: std::ops::Range<usize>) -> Self {
        Self { first: self.first + range.start, values: &self.values[range], flip: self.flip }
    }

    #[inline(always)]
    pub(super) fn key(self, value: T) -> T::Key {
        value.key() ^ self.flip
    }

    /// Fills the start of `items`, and returns that part.
    #[inline(always)]
    pub(super) fn pack<I: Item>(self, items: &mut [I]) -> &mut [I] {
        let items = &mut items[..self.values.len()];
        for (at, (item, &value)) in items.iter_mut().zip(self.values).enumerate() {
            *item = I::pack(self.key(value).into(), self.first + at);
        }
        items
    }
}

/// Writes as many indices as `out` has room for.
#[inline(always)]
pub(super) fn write_indices<I: Item>(items: &[I], out: &mut [i64]) {
    out.iter_mut().zip(items).for_each(|(index, item)| *index = item.index());
}
