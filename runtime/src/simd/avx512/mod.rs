//! Sixteen lanes, with AVX-512. 64-bit types take two registers, and a mask has a bit a lane.

/// Defines `unsafe fn`s that may use the level's instructions.
macro_rules! avx512 {
    ($(
        $(#[$attribute:meta])*
        $vis:vis fn $name:ident $(<$T:ident: $bound:path>)? ($($params:tt)*) $(-> $result:ty)?
        $body:block
    )*) => {$(
        $(#[$attribute])*
        #[inline]
        #[target_feature(enable = "avx512f,avx512vl,avx512dq,avx512bw,bmi1,bmi2")]
        $vis unsafe fn $name $(<$T: $bound>)? ($($params)*) $(-> $result)? $body
    )*};
}

mod access;
mod narrow;
mod squares;
mod wide;

use std::arch::x86_64::*;

use super::register::inlined;
use super::{Simd, V};
use crate::Element;
pub use squares::by_squares;

#[derive(Clone, Copy)]
pub struct Avx512;

type F32 = V<Avx512, f32>;
type F64 = V<Avx512, f64>;
type I32 = V<Avx512, i32>;
type I64 = V<Avx512, i64>;
type Mask = V<Avx512, bool>;

/// Lane `i` is lane `index[i]` of the first `count` of `sources`, laid end to end.
#[inline]
#[target_feature(enable = "avx512f")]
fn pick(sources: [F32; 4], count: usize, index: I32) -> F32 {
    let early = V(_mm512_permutex2var_ps(sources[0].0, index.0, sources[1].0));
    let late = V(_mm512_permutex2var_ps(sources[2].0, index.0, sources[3].0));
    if count <= 2 { early } else { index.lt(V::int(32)).select(early, late) }
}

impl Simd for Avx512 {
    const LANES: usize = 16;
    const FREE_MASKS: bool = true;

    type F32 = __m512;
    type F64 = [__m512d; 2];
    type I32 = __m512i;
    type I64 = [__m512i; 2];
    type Mask = __mmask16;

    avx512! {
        fn lane_numbers() -> I32 {
            V(_mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15))
        }
        fn first_lanes(count: usize) -> Mask { V(_bzhi_u32(u32::MAX, count as u32) as u16) }
        fn mask_bits(mask: Mask) -> u32 { mask.0 as u32 }
        fn shr_unsigned(a: I32, count: I32) -> I32 { V(_mm512_srlv_epi32(a.0, count.0)) }

        fn load<T: Element>(ptr: *const T) -> V<Avx512, T::Compute> {
            // SAFETY: the caller's promise, here and below.
            unsafe { access::decode::<T>(access::read(ptr)) }
        }

        fn load_first<T: Element>(ptr: *const T, count: usize) -> V<Avx512, T::Compute> {
            // SAFETY: as above.
            unsafe { Self::load_masked(ptr, Self::first_lanes(count)) }
        }

        fn load_masked<T: Element>(ptr: *const T, mask: Mask) -> V<Avx512, T::Compute> {
            // SAFETY: as above.
            unsafe { access::decode::<T>(access::read_masked(ptr, mask)) }
        }

        fn load_strided<T: Element>(ptr: *const T, stride: i64) -> V<Avx512, T::Compute> {
            // SAFETY: as above.
            unsafe { access::load_strided(ptr, stride) }
        }

        fn gather<T: Element>(ptr: *const T, offsets: I64, mask: Mask) -> V<Avx512, T::Compute> {
            // SAFETY: as above.
            unsafe { access::gather(ptr, offsets, mask) }
        }

        fn store<T: Element>(ptr: *mut T, value: V<Avx512, T::Compute>) {
            // SAFETY: as above.
            unsafe { access::write(ptr, access::encode::<T>(value)) }
        }

        fn store_first<T: Element>(ptr: *mut T, value: V<Avx512, T::Compute>, count: usize) {
            // SAFETY: as above.
            unsafe { Self::store_masked(ptr, value, Self::first_lanes(count)) }
        }

        fn store_masked<T: Element>(ptr: *mut T, value: V<Avx512, T::Compute>, mask: Mask) {
            // SAFETY: as above.
            unsafe { access::write_masked(ptr, access::encode::<T>(value), mask) }
        }

        fn stream<T: Element>(ptr: *mut T, value: V<Avx512, T::Compute>) {
            // SAFETY: as above.
            unsafe { access::stream(ptr, access::encode::<T>(value)) }
        }
    }

    // These always inline so that `width` is a constant, and with it every index.
    inlined! {
        fn to_columns(rows: [F32; 4], width: usize) -> [F32; 4] {
            let starts = I32::lane_numbers().mul(V::int(width as i64));
            macro_rules! columns {
                ($($k:literal)*) => { [$(pick(rows, width, starts.add(V::int($k)))),*] };
            }
            // SAFETY: the caller promises the level.
            unsafe { columns!(0 1 2 3) }
        }

        fn to_rows(columns: [F32; 4], width: usize) -> [F32; 4] {
            macro_rules! rows {
                ($($k:literal)*) => { [$(pick(columns, width, row_sources($k, width as i64))),*] };
            }
            // SAFETY: the caller promises the level.
            unsafe { rows!(0 1 2 3) }
        }
    }
}

/// Where `pick` finds, among `width` columns, the elements of the vector number `part` of rows.
#[inline(always)]
fn row_sources(part: i64, width: i64) -> I32 {
    let element = I32::lane_numbers().add(V::int(16 * part));
    // Divides by `width`, exactly for elements below 64.
    let row = element.mul(V::int((255 + width) / width)).shr(V::int(8));
    element.sub(row.mul(V::int(width))).shl(V::int(4)).add(row)
}
