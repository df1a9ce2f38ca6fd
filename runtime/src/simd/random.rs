//! Counter-based random numbers.

use super::{Simd, V};

impl<S: Simd> V<S, f32> {
    /// A number in `[0, 1)` that depends only on `seed` and `counter`.
    ///
    /// It is the top 24 bits of the first word of Threefry-2x32 with 13 rounds, from Salmon et
    /// al., "Parallel random numbers: as easy as 1, 2, 3". In wrapping `u32` arithmetic:
    ///
    /// ```text
    /// key = [low(seed), high(seed), low(seed) ^ high(seed) ^ 0x1BD11BDA]
    /// a = low(counter) + key[0]
    /// b = high(counter) + key[1]
    /// for round in 0..13:
    ///     a += b
    ///     b = rotate_left(b, [13, 15, 26, 6, 17, 29, 16, 24][round % 8]) ^ a
    ///     if round % 4 == 3:
    ///         n = round / 4 + 1
    ///         a += key[n % 3]
    ///         b += key[(n + 1) % 3] + n
    /// return f32(a >> 8) * 2^-24
    /// ```
    #[inline(always)]
    pub fn uniform(seed: V<S, i64>, counter: V<S, i64>) -> Self {
        let (low, high) = words(seed);
        let key = [low, high, low.xor(high).xor(V::int(0x1BD1_1BDA))];
        let (low, high) = words(counter);
        let (mut a, mut b) = (low.add(key[0]), high.add(key[1]));
        macro_rules! rounds {
            ($n:literal: $($bits:literal)*) => {
                $(
                    a = a.add(b);
                    b = b.shl(V::int($bits)).or(b.shr_unsigned(32 - $bits)).xor(a);
                )*
                a = a.add(key[$n % 3]);
                b = b.add(key[($n + 1) % 3].add(V::int($n)));
            };
        }
        rounds!(1: 13 15 26 6);
        rounds!(2: 17 29 16 24);
        rounds!(3: 13 15 26 6);
        a.add(b).shr_unsigned(8).cast::<f32>().mul(V::float(1.0 / 16_777_216.0))
    }
}

#[inline(always)]
fn words<S: Simd>(value: V<S, i64>) -> (V<S, i32>, V<S, i32>) {
    (value.cast(), value.shr(V::int(32)).cast())
}
