//! Vectors of `u8` at every level, held as `i32` lanes in `0..=255`.

use super::register::{Register, inlined};
use super::{Simd, V};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Bytes<S: Simd>(V<S, i32>);

impl<S: Simd> V<S, u8> {
    #[inline(always)]
    pub(super) fn low_bytes(words: V<S, i32>) -> Self {
        narrow(words.and(V::repeat(255)))
    }
}

/// `words` must be in `0..=255`.
#[inline(always)]
pub(super) fn narrow<S: Simd>(words: V<S, i32>) -> V<S, u8> {
    V(Bytes(words))
}

#[inline(always)]
fn wide<S: Simd>(bytes: V<S, u8>) -> V<S, i32> {
    bytes.0.0
}

type U8<S> = V<S, u8>;

impl<S: Simd> Register<S, u8> for Bytes<S> {
    inlined! {
        fn splat(value: u8) -> U8<S> { narrow(V::repeat(value as i32)) }
        fn first(a: U8<S>) -> u8 { wide(a).first() as u8 }
        fn exchange(a: U8<S>, distance: i32) -> U8<S> { narrow(wide(a).exchange(distance)) }
        fn select(mask: V<S, bool>, a: U8<S>, b: U8<S>) -> U8<S> {
            narrow(mask.select(wide(a), wide(b)))
        }

        fn add(a: U8<S>, b: U8<S>) -> U8<S> { V::low_bytes(wide(a).add(wide(b))) }
        fn sub(a: U8<S>, b: U8<S>) -> U8<S> { V::low_bytes(wide(a).sub(wide(b))) }
        fn mul(a: U8<S>, b: U8<S>) -> U8<S> { V::low_bytes(wide(a).mul(wide(b))) }
        fn div(a: U8<S>, b: U8<S>) -> U8<S> { a.cast::<f32>().div(b.cast()).cast() }
        fn abs(a: U8<S>) -> U8<S> { a }
        fn signum(a: U8<S>) -> U8<S> { a.lesser(V::int(1)) }
        fn lesser(a: U8<S>, b: U8<S>) -> U8<S> { narrow(wide(a).lesser(wide(b))) }
        fn greater(a: U8<S>, b: U8<S>) -> U8<S> { narrow(wide(a).greater(wide(b))) }

        fn and(a: U8<S>, b: U8<S>) -> U8<S> { narrow(wide(a).and(wide(b))) }
        fn or(a: U8<S>, b: U8<S>) -> U8<S> { narrow(wide(a).or(wide(b))) }
        fn xor(a: U8<S>, b: U8<S>) -> U8<S> { narrow(wide(a).xor(wide(b))) }
        fn shl(a: U8<S>, b: U8<S>) -> U8<S> { V::low_bytes(wide(a).shl(wide(b).and(V::int(7)))) }
        fn shr(a: U8<S>, b: U8<S>) -> U8<S> { narrow(wide(a).shr(wide(b).and(V::int(7)))) }
        fn eq(a: U8<S>, b: U8<S>) -> V<S, bool> { wide(a).eq(wide(b)) }
        fn lt(a: U8<S>, b: U8<S>) -> V<S, bool> { wide(a).lt(wide(b)) }

        fn to_f32(a: U8<S>) -> V<S, f32> { wide(a).cast() }
        fn to_f64(a: U8<S>) -> V<S, f64> { wide(a).cast() }
        fn to_u8(a: U8<S>) -> U8<S> { a }
        fn to_i32(a: U8<S>) -> V<S, i32> { wide(a) }
        fn to_i64(a: U8<S>) -> V<S, i64> { wide(a).cast() }
    }
}
