//! The level of one lane, in plain Rust.

use super::register::{Register, float_functions, inlined, mask_functions, reinterpret};
use super::{Simd, V};
use crate::{DType, Element, bf16, f16};

/// One lane: the portable level, and what every level uses for values that all lanes share.
#[derive(Clone, Copy, Debug)]
pub struct One;

type Mask = V<One, bool>;

/// Without the instruction, `mul_add` is a call that costs as much as a hundred multiplications.
const HAS_FMA: bool = cfg!(any(target_feature = "fma", target_arch = "aarch64"));

impl Simd for One {
    const LANES: usize = 1;
    const FREE_MASKS: bool = false;

    type F32 = f32;
    type F64 = f64;
    type I32 = i32;
    type I64 = i64;
    type Mask = bool;

    inlined! {
        fn lane_numbers() -> V<One, i32> { V(0) }
        fn first_lanes(count: usize) -> Mask { V(count != 0) }
        fn mask_bits(mask: Mask) -> u32 { mask.0 as u32 }
        fn shr_unsigned(a: V<One, i32>, count: V<One, i32>) -> V<One, i32> {
            V((a.0 as u32).wrapping_shr(count.0 as u32) as i32)
        }

        fn load<T: Element>(ptr: *const T) -> V<One, T::Compute> {
            // SAFETY: the caller vouches for `ptr`, and each arm names the types that it has.
            V::new(unsafe {
                match T::DTYPE {
                    DType::F16 => reinterpret(ptr.cast::<f16>().read().to_f32()),
                    DType::BF16 => reinterpret((ptr.cast::<u16>().read() as u32) << 16),
                    DType::Bool => reinterpret(ptr.cast::<u8>().read() != 0),
                    _ => ptr.cast::<T::Compute>().read(),
                }
            })
        }

        fn store<T: Element>(ptr: *mut T, value: V<One, T::Compute>) {
            // SAFETY: the caller vouches for `ptr`, and each arm names the types that it has.
            unsafe {
                match T::DTYPE {
                    DType::F16 => ptr.cast::<f16>().write(f16::from_f32(value.cast().get())),
                    DType::BF16 => ptr.cast::<bf16>().write(bf16::from_f32(value.cast().get())),
                    _ => ptr.cast::<T::Compute>().write(value.get()),
                }
            }
        }

        fn load_first<T: Element>(ptr: *const T, _: usize) -> V<One, T::Compute> {
            // SAFETY: the one lane is active.
            unsafe { Self::load(ptr) }
        }

        fn load_masked<T: Element>(ptr: *const T, mask: Mask) -> V<One, T::Compute> {
            // SAFETY: only read if the lane is active.
            if mask.0 { unsafe { Self::load(ptr) } } else { V::int(0) }
        }

        fn load_strided<T: Element>(ptr: *const T, _: i64) -> V<One, T::Compute> {
            // SAFETY: the one lane is active.
            unsafe { Self::load(ptr) }
        }

        fn gather<T: Element>(ptr: *const T, at: V<One, i64>, mask: Mask) -> V<One, T::Compute> {
            // SAFETY: the caller vouches for the offset if the lane is active.
            unsafe { Self::load_masked(ptr.wrapping_offset(at.0 as isize), mask) }
        }

        fn store_first<T: Element>(ptr: *mut T, value: V<One, T::Compute>, _: usize) {
            // SAFETY: the one lane is active.
            unsafe { Self::store(ptr, value) }
        }

        fn store_masked<T: Element>(ptr: *mut T, value: V<One, T::Compute>, mask: Mask) {
            if mask.0 {
                // SAFETY: the lane is active.
                unsafe { Self::store(ptr, value) }
            }
        }

        fn stream<T: Element>(ptr: *mut T, value: V<One, T::Compute>) {
            // SAFETY: the one lane is active.
            unsafe { Self::store(ptr, value) }
        }

        fn to_columns(rows: [V<One, f32>; 4], _: usize) -> [V<One, f32>; 4] { rows }
        fn to_rows(columns: [V<One, f32>; 4], _: usize) -> [V<One, f32>; 4] { columns }
    }
}

macro_rules! common {
    ($ty:ty) => {
        inlined! {
            fn splat(value: $ty) -> V<One, $ty> { V(value) }
            fn first(a: V<One, $ty>) -> $ty { a.0 }
            fn exchange(a: V<One, $ty>, _: i32) -> V<One, $ty> { a }
            fn select(mask: Mask, a: V<One, $ty>, b: V<One, $ty>) -> V<One, $ty> {
                V(if mask.0 { a.0 } else { b.0 })
            }
        }
    };
}

macro_rules! number {
    ($ty:ty) => {
        common!($ty);
        inlined! {
            fn eq(a: V<One, $ty>, b: V<One, $ty>) -> Mask { V(a.0 == b.0) }
            fn lt(a: V<One, $ty>, b: V<One, $ty>) -> Mask { V(a.0 < b.0) }
            fn le(a: V<One, $ty>, b: V<One, $ty>) -> Mask { V(a.0 <= b.0) }
            fn to_f32(a: V<One, $ty>) -> V<One, f32> { V(a.0 as f32) }
            fn to_f64(a: V<One, $ty>) -> V<One, f64> { V(a.0 as f64) }
            fn to_i32(a: V<One, $ty>) -> V<One, i32> { V(a.0 as i32) }
            fn to_i64(a: V<One, $ty>) -> V<One, i64> { V(a.0 as i64) }
        }
    };
}

/// Defines binary functions from an expression of two scalars.
macro_rules! binary {
    ($ty:ty, |$a:ident, $b:ident| $($name:ident: $result:expr,)*) => {
        inlined! {$(
            fn $name(a: V<One, $ty>, b: V<One, $ty>) -> V<One, $ty> {
                let ($a, $b) = (a.0, b.0);
                V($result)
            }
        )*}
    };
}

/// Defines unary functions as the scalar methods of the same names.
macro_rules! unary {
    ($ty:ty: $($name:ident)*) => {
        inlined! { $(fn $name(a: V<One, $ty>) -> V<One, $ty> { V(a.0.$name()) })* }
    };
}

macro_rules! floats {
    ($($ty:ident)*) => {$(
        impl Register<One, $ty> for $ty {
            number!($ty);
            float_functions!(inlined, One, $ty);
            unary!($ty: abs floor ceil trunc round round_ties_even sqrt exp exp2 ln log2 sin cos);
            binary! { $ty, |a, b|
                add: a + b,
                sub: a - b,
                mul: a * b,
                div: a / b,
                rem: a % b,
                min: if b < a || b.is_nan() { b } else { a },
                max: if b > a || b.is_nan() { b } else { a },
                copysign: a.copysign(b),
                powf: if b == 2.0 { a * a } else { a.powf(b) },
                and: $ty::from_bits(a.to_bits() & b.to_bits()),
                or: $ty::from_bits(a.to_bits() | b.to_bits()),
                xor: $ty::from_bits(a.to_bits() ^ b.to_bits()),
            }
            inlined! {
                fn neg(a: V<One, $ty>) -> V<One, $ty> { V(-a.0) }
                fn is_nan(a: V<One, $ty>) -> Mask { V(a.0.is_nan()) }
                fn mul_add(a: V<One, $ty>, b: V<One, $ty>, c: V<One, $ty>) -> V<One, $ty> {
                    V(if HAS_FMA { a.0.mul_add(b.0, c.0) } else { a.0 * b.0 + c.0 })
                }
            }
        }
    )*};
}

macro_rules! integers {
    ($($ty:ident)*) => {$(
        impl Register<One, $ty> for $ty {
            number!($ty);
            binary! { $ty, |a, b|
                add: a.wrapping_add(b),
                sub: a.wrapping_sub(b),
                mul: a.wrapping_mul(b),
                div: if b == 0 { 0 } else { a.wrapping_div(b) },
                and: a & b,
                or: a | b,
                xor: a ^ b,
                shl: a.wrapping_shl(b as u32),
                shr: a.wrapping_shr(b as u32),
            }
        }
    )*};
}

floats!(f32 f64);
integers!(i32 i64);

impl Register<One, bool> for bool {
    common!(bool);
    mask_functions!(inlined, One);
    binary! { bool, |a, b|
        and: a & b,
        or: a | b,
        xor: a ^ b,
    }
}
