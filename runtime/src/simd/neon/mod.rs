//! Four lanes, with NEON. 64-bit types take two registers, and a mask has 32 bits a lane.

/// Defines `unsafe fn`s that may use the level's instructions.
macro_rules! neon {
    ($(
        $(#[$attribute:meta])*
        $vis:vis fn $name:ident $(<$T:ident: $bound:path>)? ($($params:tt)*) $(-> $result:ty)?
        $body:block
    )*) => {$(
        $(#[$attribute])*
        #[inline]
        #[target_feature(enable = "neon")]
        $vis unsafe fn $name $(<$T: $bound>)? ($($params)*) $(-> $result)? $body
    )*};
}

mod access;
mod narrow;
mod wide;

use std::arch::aarch64::*;

use super::memory::{Spilled, gather_by_lane};
use super::register::{inlined, reinterpret};
use super::{Simd, V, each_bit};
use crate::Element;

#[derive(Clone, Copy)]
pub struct Neon;

type F32 = V<Neon, f32>;
type F64 = V<Neon, f64>;
type I32 = V<Neon, i32>;
type I64 = V<Neon, i64>;
type Mask = V<Neon, bool>;

#[inline(always)]
fn words(lanes: [i32; 4]) -> I32 {
    // SAFETY: the register is four such lanes.
    unsafe { reinterpret(lanes) }
}

/// Lane `i` of result `k` is lane `place(k, i)` of `sources`, laid end to end.
#[inline(always)]
fn shuffled(sources: [F32; 4], place: impl Fn(usize, usize) -> usize) -> [F32; 4] {
    // SAFETY: four registers are sixteen lanes, and the other way round.
    unsafe {
        let lanes: [f32; 16] = reinterpret(sources);
        reinterpret::<[f32; 16], _>(std::array::from_fn(|at| lanes[place(at / 4, at % 4) % 16]))
    }
}

impl Simd for Neon {
    const LANES: usize = 4;
    const FREE_MASKS: bool = false;

    type F32 = float32x4_t;
    type F64 = [float64x2_t; 2];
    type I32 = int32x4_t;
    type I64 = [int64x2_t; 2];
    type Mask = uint32x4_t;

    neon! {
        fn lane_numbers() -> I32 { words([0, 1, 2, 3]) }
        fn first_lanes(count: usize) -> Mask { I32::lane_numbers().lt(V::int(count as i64)) }
        fn mask_bits(mask: Mask) -> u32 { vaddvq_s32(mask.or_zero(words([1, 2, 4, 8])).0) as u32 }
        fn all_lanes(mask: Mask) -> bool { vminvq_u32(mask.0) != 0 }
        fn shr_unsigned(a: I32, count: I32) -> I32 {
            V(vreinterpretq_s32_u32(vshlq_u32(vreinterpretq_u32_s32(a.0), count.neg().0)))
        }

        fn load<T: Element>(ptr: *const T) -> V<Neon, T::Compute> {
            // SAFETY: the caller's promise, here and below.
            unsafe { access::decode(ptr.cast::<[T; 4]>().read()) }
        }

        fn load_first<T: Element>(ptr: *const T, count: usize) -> V<Neon, T::Compute> {
            // SAFETY: as above, and zero bits are a value of every element type.
            let lane = |at| unsafe { if at < count { ptr.add(at).read() } else { std::mem::zeroed() } };
            // SAFETY: as above.
            unsafe { access::decode([lane(0), lane(1), lane(2), lane(3)]) }
        }

        fn load_masked<T: Element>(ptr: *const T, mask: Mask) -> V<Neon, T::Compute> {
            // SAFETY: as above.
            unsafe { if mask.all() { Self::load(ptr) } else { gather_by_lane(ptr, V::iota(0), mask) } }
        }

        fn load_strided<T: Element>(ptr: *const T, stride: i64) -> V<Neon, T::Compute> {
            // SAFETY: as above.
            let lane = |at: i64| unsafe { ptr.wrapping_offset(stride.wrapping_mul(at) as isize).read() };
            // SAFETY: as above.
            unsafe { access::decode([lane(0), lane(1), lane(2), lane(3)]) }
        }

        fn gather<T: Element>(ptr: *const T, offsets: I64, mask: Mask) -> V<Neon, T::Compute> {
            // SAFETY: as above.
            unsafe { gather_by_lane(ptr, offsets, mask) }
        }

        fn store<T: Element>(ptr: *mut T, value: V<Neon, T::Compute>) {
            // SAFETY: as above.
            unsafe { ptr.cast::<[T; 4]>().write(access::encode(value)) }
        }

        fn store_first<T: Element>(ptr: *mut T, value: V<Neon, T::Compute>, count: usize) {
            // SAFETY: as above.
            unsafe { Self::store_masked(ptr, value, Self::first_lanes(count)) }
        }

        fn store_masked<T: Element>(ptr: *mut T, value: V<Neon, T::Compute>, mask: Mask) {
            let elements = Spilled::<T>::of(value);
            each_bit!(mask.bits(), |lane| {
                // SAFETY: the lane is active.
                unsafe { ptr.wrapping_add(lane).write(elements.get(lane)) };
            });
        }

        /// Arm's cores find out by themselves when whole lines are overwritten.
        fn stream<T: Element>(ptr: *mut T, value: V<Neon, T::Compute>) {
            // SAFETY: as above.
            unsafe { Self::store(ptr, value) }
        }
    }

    // These always inline so that `width` is a constant, and with it every index.
    inlined! {
        fn to_columns(rows: [F32; 4], width: usize) -> [F32; 4] {
            shuffled(rows, |column, row| row * width + column)
        }

        fn to_rows(columns: [F32; 4], width: usize) -> [F32; 4] {
            shuffled(columns, |part, lane| (4 * part + lane) % width * 4 + (4 * part + lane) / width)
        }
    }
}
