//! Sixteen lanes, as two AVX2 vectors.
//!
//! A long formula is a chain of instructions that each wait for the one before, and the CPU cannot
//! look far enough ahead to start on the next vector. Here two chains go in step.

use super::Avx2;
use crate::Element;
use crate::simd::math::vector_math;
use crate::simd::register::{Register, mask_functions};
use crate::simd::{Lane, Simd, V};

#[derive(Clone, Copy)]
pub struct Paired;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Halves<C: Lane>([V<Avx2, C>; 2]);

const HALF: usize = Avx2::LANES;

#[inline(always)]
fn halves<C: Lane>(vector: V<Paired, C>) -> [V<Avx2, C>; 2] {
    // SAFETY: for every `C`, the register is two of AVX2's and nothing else.
    unsafe { crate::simd::register::reinterpret(vector) }
}

#[inline(always)]
fn pair<C: Lane>(low: V<Avx2, C>, high: V<Avx2, C>) -> V<Paired, C> {
    // SAFETY: as in `halves`.
    unsafe { crate::simd::register::reinterpret([low, high]) }
}

/// Defines register functions that apply AVX2's to each half.
macro_rules! by_halves {
    ($C:ty: $($name:ident($($arg:ident: $A:ty),+) -> $R:ty;)*) => {
        avx2! {$(
            fn $name($($arg: V<Paired, $A>),+) -> V<Paired, $R> {
                type Half = <$C as Lane>::Register<Avx2>;
                $(let $arg = halves($arg);)+
                // SAFETY: this level is AVX2.
                unsafe {
                    pair(
                        <Half as Register<Avx2, $C>>::$name($($arg[0]),+),
                        <Half as Register<Avx2, $C>>::$name($($arg[1]),+),
                    )
                }
            }
        )*}
    };
    ($C:ty: unary $($unary:ident)*, binary $($binary:ident)*, tests $($test:ident)*) => {
        by_halves! { $C:
            $($unary(a: $C) -> $C;)*
            $($binary(a: $C, b: $C) -> $C;)*
            $($test(a: $C, b: $C) -> bool;)*
        }
    };
}

macro_rules! every_type {
    ($C:ty) => {
        by_halves! { $C: unary not, binary and or xor, tests }
        by_halves! { $C:
            select(mask: bool, a: $C, b: $C) -> $C;
            or_zero(mask: bool, a: $C) -> $C;
        }
        avx2! {
            fn splat(value: $C) -> V<Paired, $C> { pair(V::repeat(value), V::repeat(value)) }
            fn first(a: V<Paired, $C>) -> $C { halves(a)[0].first() }
            fn exchange(a: V<Paired, $C>, distance: i32) -> V<Paired, $C> {
                let [low, high] = halves(a);
                if distance == HALF as i32 {
                    pair(high, low)
                } else {
                    pair(low.exchange(distance), high.exchange(distance))
                }
            }
        }
    };
}

macro_rules! number {
    ($C:ty) => {
        every_type!($C);
        by_halves! { $C: unary, binary add sub mul div min max lesser greater, tests eq ne lt le }
        by_halves! { $C:
            to_f32(a: $C) -> f32;
            to_f64(a: $C) -> f64;
            to_i32(a: $C) -> i32;
            to_i64(a: $C) -> i64;
        }
    };
}

macro_rules! floats {
    ($($C:tt)*) => {$(
        impl Register<Paired, $C> for Halves<$C> {
            number!($C);
            vector_math!(avx2, Paired, $C);
            by_halves! { $C: unary sqrt floor ceil trunc round_ties_even, binary, tests }
            by_halves! { $C:
                mul_add(a: $C, b: $C, c: $C) -> $C;
                is_nan(a: $C) -> bool;
            }
        }
    )*};
}

macro_rules! integers {
    ($($C:ty)*) => {$(
        impl Register<Paired, $C> for Halves<$C> {
            number!($C);
            by_halves! { $C: unary abs, binary shl shr, tests }
        }
    )*};
}

floats!(f32 f64);
integers!(i32 i64);

impl Register<Paired, bool> for Halves<bool> {
    every_type!(bool);
    mask_functions!(avx2, Paired);
}

type Pair<T> = V<Paired, <T as Element>::Compute>;
type Mask = V<Paired, bool>;

impl Simd for Paired {
    const LANES: usize = 2 * HALF;
    const FREE_MASKS: bool = false;

    type F32 = Halves<f32>;
    type F64 = Halves<f64>;
    type I32 = Halves<i32>;
    type I64 = Halves<i64>;
    type Mask = Halves<bool>;

    avx2! {
        fn lane_numbers() -> V<Paired, i32> {
            // SAFETY: this needs only AVX2, which the caller vouches for.
            let low = unsafe { Avx2::lane_numbers() };
            pair(low, low.add(V::int(HALF as i64)))
        }

        fn first_lanes(count: usize) -> Mask {
            // SAFETY: this needs only AVX2, which the caller vouches for.
            unsafe { pair(Avx2::first_lanes(count.min(HALF)), Avx2::first_lanes(count.saturating_sub(HALF))) }
        }

        fn mask_bits(mask: Mask) -> u32 {
            let [low, high] = halves(mask);
            low.bits() | high.bits() << HALF
        }

        fn all_lanes(mask: Mask) -> bool {
            let [low, high] = halves(mask);
            low.and(high).all()
        }

        fn shr_unsigned(a: V<Paired, i32>, count: V<Paired, i32>) -> V<Paired, i32> {
            let (a, count) = (halves(a), halves(count));
            // SAFETY: this needs only AVX2, which the caller vouches for.
            unsafe { pair(Avx2::shr_unsigned(a[0], count[0]), Avx2::shr_unsigned(a[1], count[1])) }
        }

        fn load<T: Element>(ptr: *const T) -> Pair<T> {
            // SAFETY: each half accesses its share of the elements that the caller vouches for.
            unsafe { pair(Avx2::load(ptr), Avx2::load(ptr.wrapping_add(HALF))) }
        }

        fn load_first<T: Element>(ptr: *const T, count: usize) -> Pair<T> {
            // SAFETY: each half accesses its share of the elements that the caller vouches for.
            unsafe {
                let low = if count < HALF { Avx2::load_first(ptr, count) } else { Avx2::load(ptr) };
                let high = if count > HALF {
                    Avx2::load_first(ptr.wrapping_add(HALF), count - HALF)
                } else {
                    V::int(0)
                };
                pair(low, high)
            }
        }

        fn load_masked<T: Element>(ptr: *const T, mask: Mask) -> Pair<T> {
            let mask = halves(mask);
            // SAFETY: each half accesses its share of the elements that the caller vouches for.
            unsafe { pair(Avx2::load_masked(ptr, mask[0]), Avx2::load_masked(ptr.wrapping_add(HALF), mask[1])) }
        }

        fn gather<T: Element>(ptr: *const T, offsets: V<Paired, i64>, mask: Mask) -> Pair<T> {
            let (offsets, mask) = (halves(offsets), halves(mask));
            // SAFETY: each half accesses its share of the elements that the caller vouches for.
            unsafe { pair(Avx2::gather(ptr, offsets[0], mask[0]), Avx2::gather(ptr, offsets[1], mask[1])) }
        }

        fn store<T: Element>(ptr: *mut T, value: Pair<T>) {
            let [low, high] = halves(value);
            // SAFETY: each half accesses its share of the elements that the caller vouches for.
            unsafe {
                Avx2::store(ptr, low);
                Avx2::store(ptr.wrapping_add(HALF), high);
            }
        }

        fn store_first<T: Element>(ptr: *mut T, value: Pair<T>, count: usize) {
            let [low, high] = halves(value);
            let skipped = if count < HALF { 0 } else { HALF };
            // SAFETY: each half accesses its share of the elements that the caller vouches for.
            unsafe {
                if skipped > 0 {
                    Avx2::store(ptr, low);
                }
                if count > skipped {
                    let rest = if skipped > 0 { high } else { low };
                    Avx2::store_first(ptr.wrapping_add(skipped), rest, count - skipped);
                }
            }
        }

        fn store_masked<T: Element>(ptr: *mut T, value: Pair<T>, mask: Mask) {
            let (value, mask) = (halves(value), halves(mask));
            // SAFETY: each half accesses its share of the elements that the caller vouches for.
            unsafe {
                Avx2::store_masked(ptr, value[0], mask[0]);
                Avx2::store_masked(ptr.wrapping_add(HALF), value[1], mask[1]);
            }
        }

        fn stream<T: Element>(ptr: *mut T, value: Pair<T>) {
            let [low, high] = halves(value);
            // SAFETY: each half accesses its share of the elements that the caller vouches for.
            unsafe {
                Avx2::stream(ptr, low);
                Avx2::stream(ptr.wrapping_add(HALF), high);
            }
        }

        fn to_columns(rows: [V<Paired, f32>; 4], width: usize) -> [V<Paired, f32>; 4] {
            let ([a, b], [c, d]) = (halves(rows[0]), halves(rows[1]));
            let ([e, f], [g, h]) = (halves(rows[2]), halves(rows[3]));
            let later = match width {
                1 => [b, b, b, b],
                2 => [c, d, c, d],
                3 => [d, e, f, f],
                _ => [e, f, g, h],
            };
            // SAFETY: this needs only AVX2, which the caller vouches for.
            let (low, high) = unsafe { (Avx2::to_columns([a, b, c, d], width), Avx2::to_columns(later, width)) };
            [pair(low[0], high[0]), pair(low[1], high[1]), pair(low[2], high[2]), pair(low[3], high[3])]
        }

        fn to_rows(columns: [V<Paired, f32>; 4], width: usize) -> [V<Paired, f32>; 4] {
            let (w, x) = (halves(columns[0]), halves(columns[1]));
            let (y, z) = (halves(columns[2]), halves(columns[3]));
            // SAFETY: this needs only AVX2, which the caller vouches for.
            let [a, b, c, d] = unsafe { Avx2::to_rows([w[0], x[0], y[0], z[0]], width) };
            // SAFETY: this needs only AVX2, which the caller vouches for.
            let [e, f, g, h] = unsafe { Avx2::to_rows([w[1], x[1], y[1], z[1]], width) };
            match width {
                1 => [pair(a, e); 4],
                2 => [pair(a, b), pair(e, f), pair(e, f), pair(e, f)],
                3 => [pair(a, b), pair(c, e), pair(f, g), pair(f, g)],
                _ => [pair(a, b), pair(c, d), pair(e, f), pair(g, h)],
            }
        }
    }
}
