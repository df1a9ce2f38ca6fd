//! Eight lanes, with AVX2. 64-bit types take two registers, and a mask has 32 bits a lane.

/// Defines `unsafe fn`s that may use the level's instructions.
macro_rules! avx2 {
    ($(
        $(#[$attribute:meta])*
        $vis:vis fn $name:ident $(<$T:ident: $bound:path>)? ($($params:tt)*) $(-> $result:ty)?
        $body:block
    )*) => {$(
        $(#[$attribute])*
        #[inline]
        #[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2")]
        $vis unsafe fn $name $(<$T: $bound>)? ($($params)*) $(-> $result)? $body
    )*};
}

mod access;
mod narrow;
mod paired;
mod shuffle;
mod squares;
mod transpose;
mod wide;

use std::arch::x86_64::*;

pub use paired::Paired;
pub use squares::by_squares;
pub use transpose::transpose;

use super::memory::unaligned;
use super::{Simd, V};
use crate::Element;

#[derive(Clone, Copy)]
pub struct Avx2;

type F32 = V<Avx2, f32>;
type F64 = V<Avx2, f64>;
type I32 = V<Avx2, i32>;
type I64 = V<Avx2, i64>;
type Mask = V<Avx2, bool>;

/// Every mask of first lanes is a window on this.
#[repr(align(64))]
struct MaskWindow([i32; 16]);

const MASK_WINDOW: &MaskWindow =
    &MaskWindow([-1, -1, -1, -1, -1, -1, -1, -1, 0, 0, 0, 0, 0, 0, 0, 0]);

impl Simd for Avx2 {
    const LANES: usize = 8;
    const FREE_MASKS: bool = false;

    type F32 = __m256;
    type F64 = [__m256d; 2];
    type I32 = __m256i;
    type I64 = [__m256i; 2];
    type Mask = __m256;

    avx2! {
        fn lane_numbers() -> I32 { V(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)) }
        fn mask_bits(mask: Mask) -> u32 { _mm256_movemask_ps(mask.0) as u32 }
        fn shr_unsigned(a: I32, count: I32) -> I32 { V(_mm256_srlv_epi32(a.0, count.0)) }

        fn first_lanes(count: usize) -> Mask {
            let offset = 8usize.saturating_sub(count).wrapping_mul(4);
            // SAFETY: eight entries from an index up to 8 are within the table.
            V(unsafe { unaligned::get(&raw const MASK_WINDOW.0, offset) })
        }

        fn load<T: Element>(ptr: *const T) -> V<Avx2, T::Compute> {
            // SAFETY: the caller's promise, here and below.
            unsafe { access::decode::<T>(access::read(ptr)) }
        }

        fn load_first<T: Element>(ptr: *const T, count: usize) -> V<Avx2, T::Compute> {
            // SAFETY: as above.
            unsafe { access::decode::<T>(access::read_first(ptr, count)) }
        }

        fn load_masked<T: Element>(ptr: *const T, mask: Mask) -> V<Avx2, T::Compute> {
            // SAFETY: as above.
            unsafe { access::load_masked(ptr, mask) }
        }

        fn load_strided<T: Element>(ptr: *const T, stride: i64) -> V<Avx2, T::Compute> {
            // SAFETY: as above.
            unsafe { access::decode::<T>(access::read_strided(ptr, stride)) }
        }

        fn gather<T: Element>(ptr: *const T, offsets: I64, mask: Mask) -> V<Avx2, T::Compute> {
            // SAFETY: as above.
            unsafe { access::gather(ptr, offsets, mask) }
        }

        fn store<T: Element>(ptr: *mut T, value: V<Avx2, T::Compute>) {
            // SAFETY: as above.
            unsafe { access::write(ptr, access::encode::<T>(value)) }
        }

        fn store_first<T: Element>(ptr: *mut T, value: V<Avx2, T::Compute>, count: usize) {
            // SAFETY: as above.
            unsafe { access::write_first(ptr, access::encode::<T>(value), count) }
        }

        fn store_masked<T: Element>(ptr: *mut T, value: V<Avx2, T::Compute>, mask: Mask) {
            // SAFETY: as above.
            unsafe { access::store_masked(ptr, value, mask) }
        }

        fn stream<T: Element>(ptr: *mut T, value: V<Avx2, T::Compute>) {
            // SAFETY: as above.
            unsafe { access::stream(ptr, access::encode::<T>(value)) }
        }

        fn to_columns(rows: [F32; 4], width: usize) -> [F32; 4] { shuffle::to_columns(rows, width) }
        fn to_rows(columns: [F32; 4], width: usize) -> [F32; 4] { shuffle::to_rows(columns, width) }
    }
}
