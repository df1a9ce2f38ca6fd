//! Moving eight elements between memory and registers.
//!
//! # Safety
//!
//! The functions here require AVX2, and that the active elements at `ptr` are valid.

use std::arch::x86_64::*;

use super::wide::widen;
use super::{Avx2, F32, I64, Mask};
use crate::simd::memory::unaligned::{get, put};
use crate::simd::memory::{Spilled, decode_words, encode_words, gather_by_lane};
use crate::simd::register::reinterpret;
use crate::simd::{Simd, V, each_bit};
use crate::{DType, Element};

/// Eight elements as they lie in memory, in the first 8, 16, 32 or 64 bytes.
type Image = [__m256i; 2];

#[inline]
#[target_feature(enable = "avx2")]
fn short_image(bytes: __m128i) -> Image {
    [_mm256_zextsi128_si256(bytes), _mm256_setzero_si256()]
}

avx2! {
    pub fn decode<T: Element>(image: Image) -> V<Avx2, T::Compute> {
        let short = _mm256_castsi256_si128(image[0]);
        match T::DTYPE {
            // SAFETY: 64-bit types are held as they are stored.
            DType::F64 | DType::I64 => unsafe { reinterpret(image) },
            DType::F32 | DType::I32 => decode_words::<Avx2, T>(V(image[0])),
            DType::F16 => F32::cast(V(_mm256_cvtph_ps(short))),
            DType::BF16 => decode_words::<Avx2, T>(V(_mm256_cvtepu16_epi32(short))),
            DType::U8 | DType::Bool => decode_words::<Avx2, T>(V(_mm256_cvtepu8_epi32(short))),
        }
    }

    pub fn encode<T: Element>(value: V<Avx2, T::Compute>) -> Image {
        match T::DTYPE {
            // SAFETY: 64-bit types are held as they are stored.
            DType::F64 | DType::I64 => unsafe { reinterpret(value) },
            DType::F32 | DType::I32 => [encode_words::<Avx2, T>(value).0, _mm256_setzero_si256()],
            DType::F16 => {
                short_image(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(value.cast::<f32>().0))
            }
            DType::BF16 | DType::U8 | DType::Bool => {
                let words = encode_words::<Avx2, T>(value).0;
                let high = _mm256_extracti128_si256::<1>(words);
                let pairs = _mm_packus_epi32(_mm256_castsi256_si128(words), high);
                let bytes = _mm_packus_epi16(pairs, pairs);
                short_image(if size_of::<T>() == 2 { pairs } else { bytes })
            }
        }
    }

    pub fn read<T: Element>(ptr: *const T) -> Image {
        // SAFETY: each arm reads eight elements.
        unsafe {
            match const { size_of::<T>() } {
                1 => short_image(_mm_cvtsi64_si128(get(ptr, 0))),
                2 => short_image(get(ptr, 0)),
                4 => [get(ptr, 0), _mm256_setzero_si256()],
                _ => [get(ptr, 0), get(ptr, 32)],
            }
        }
    }

    pub fn write<T: Element>(ptr: *mut T, image: Image) {
        let short = _mm256_castsi256_si128(image[0]);
        // SAFETY: each arm writes eight elements.
        unsafe {
            match const { size_of::<T>() } {
                1 => put(ptr, 0, _mm_cvtsi128_si64(short)),
                2 => put(ptr, 0, short),
                4 => put(ptr, 0, image[0]),
                _ => {
                    put(ptr, 0, image[0]);
                    put(ptr, 32, image[1]);
                }
            }
        }
    }

    pub fn stream<T: Element>(ptr: *mut T, image: Image) {
        // SAFETY: each arm writes eight elements, at the alignment that it needs.
        unsafe {
            match const { size_of::<T>() } {
                2 if ptr.addr() & 15 == 0 => {
                    _mm_stream_si128(ptr.cast(), _mm256_castsi256_si128(image[0]));
                }
                4 if ptr.addr() & 31 == 0 => _mm256_stream_si256(ptr.cast(), image[0]),
                8 if ptr.addr() & 31 == 0 => {
                    _mm256_stream_si256(ptr.cast(), image[0]);
                    _mm256_stream_si256(ptr.wrapping_add(4).cast(), image[1]);
                }
                _ => write(ptr, image),
            }
        }
    }

    /// For 32-bit and 64-bit types.
    fn read_masked<T: Element>(ptr: *const T, mask: Mask) -> Image {
        // SAFETY: the instructions read only the active lanes.
        unsafe {
            if const { size_of::<T>() == 4 } {
                let words = _mm256_maskload_epi32(ptr.cast(), _mm256_castps_si256(mask.0));
                [words, _mm256_setzero_si256()]
            } else {
                let V([low, high]) = widen(mask);
                let rest = ptr.wrapping_add(4);
                [_mm256_maskload_epi64(ptr.cast(), low), _mm256_maskload_epi64(rest.cast(), high)]
            }
        }
    }

    /// `count` is in `1..8`.
    pub fn read_first<T: Element>(ptr: *const T, count: usize) -> Image {
        let last = count.wrapping_sub(1);
        // SAFETY: every read is within the first `count` elements. Some overlap.
        unsafe {
            match const { size_of::<T>() } {
                1 => {
                    macro_rules! placed {
                        ($offset:expr, $ty:ty) => {
                            (get::<$ty>(ptr, $offset) as i64).wrapping_shl(($offset as u32) << 3)
                        };
                    }
                    short_image(_mm_cvtsi64_si128(if count >= 4 {
                        placed!(0, u32) | placed!(count & 3, u32)
                    } else {
                        placed!(0, u8) | placed!(count >> 1, u8) | placed!(last, u8)
                    }))
                }
                2 => {
                    let whole_pairs = _mm256_castps256_ps128(Avx2::first_lanes(count >> 1).0);
                    let pairs = _mm_maskload_epi32(ptr.cast(), _mm_castps_si128(whole_pairs));
                    let lanes = _mm_setr_epi16(0, 1, 2, 3, 4, 5, 6, 7);
                    let is_last = _mm_cmpeq_epi16(lanes, _mm_set1_epi16(last as i16));
                    let tail = _mm_set1_epi16(get(ptr, last << 1));
                    short_image(_mm_or_si128(pairs, _mm_and_si128(tail, is_last)))
                }
                _ => read_masked(ptr, Avx2::first_lanes(count)),
            }
        }
    }

    /// `count` is in `1..8`. Writes 4, 2 and 1 elements as needed, since the masked store
    /// instruction is very slow on AMD's CPUs.
    pub fn write_first<T: Element>(ptr: *mut T, image: Image, count: usize) {
        let (mut ptr, bytes) = (ptr, count.wrapping_mul(size_of::<T>()));
        macro_rules! piece {
            ($ty:ty, $value:expr, $advance:expr) => {
                let size = size_of::<$ty>();
                if size_of::<T>() <= size && size < 8 * size_of::<T>() && bytes & size != 0 {
                    // SAFETY: the pieces are the binary digits of the active bytes.
                    unsafe { put::<$ty>(ptr, 0, $value) };
                    ptr = ptr.wrapping_byte_add(size);
                    $advance;
                }
            };
        }
        let mut long = image[0];
        piece!(__m256i, long, long = image[1]);
        let mut short = _mm256_castsi256_si128(long);
        piece!(__m128i, short, short = _mm256_extracti128_si256::<1>(long));
        piece!(i64, _mm_cvtsi128_si64(short), short = _mm_srli_si128::<8>(short));
        piece!(i32, _mm_cvtsi128_si32(short), short = _mm_srli_si128::<4>(short));
        piece!(i16, _mm_cvtsi128_si32(short) as i16, short = _mm_srli_si128::<2>(short));
        piece!(i8, _mm_cvtsi128_si32(short) as i8, _ = ptr);
    }

    pub fn load_masked<T: Element>(ptr: *const T, mask: Mask) -> V<Avx2, T::Compute> {
        // SAFETY: each branch reads only the active lanes.
        unsafe {
            if const { size_of::<T>() >= 4 } {
                decode::<T>(read_masked(ptr, mask))
            } else if mask.all() {
                decode::<T>(read(ptr))
            } else {
                gather_by_lane(ptr, V::iota(0), mask)
            }
        }
    }

    pub fn store_masked<T: Element>(ptr: *mut T, value: V<Avx2, T::Compute>, mask: Mask) {
        if mask.all() {
            // SAFETY: all lanes are active.
            return unsafe { Avx2::store(ptr, value) };
        }
        let elements = Spilled::<T>::of(value);
        each_bit!(mask.bits(), |lane| {
            // SAFETY: the lane is active.
            unsafe { ptr.wrapping_add(lane).write(elements.get(lane)) };
        });
    }

    /// Scalar loads beat the gather instruction on most CPUs that lack AVX-512.
    pub fn read_strided<T: Element>(ptr: *const T, stride: i64) -> Image {
        macro_rules! set {
            ($set:ident: $($lane:literal)*) => {
                $set($(get(ptr.wrapping_offset(stride.wrapping_mul($lane) as isize), 0)),*)
            };
        }
        // SAFETY: each arm reads the elements of the eight lanes.
        unsafe {
            match const { size_of::<T>() } {
                1 => short_image(set!(_mm_setr_epi8: 0 1 2 3 4 5 6 7 0 0 0 0 0 0 0 0)),
                2 => short_image(set!(_mm_setr_epi16: 0 1 2 3 4 5 6 7)),
                4 => [set!(_mm256_setr_epi32: 0 1 2 3 4 5 6 7), _mm256_setzero_si256()],
                _ => [set!(_mm256_setr_epi64x: 0 1 2 3), set!(_mm256_setr_epi64x: 4 5 6 7)],
            }
        }
    }

    pub fn gather<T: Element>(ptr: *const T, offsets: I64, mask: Mask) -> V<Avx2, T::Compute> {
        let (V([low, high]), zero) = (offsets, _mm256_setzero_si256());
        // SAFETY: each arm reads only the active lanes.
        unsafe {
            match const { size_of::<T>() } {
                4 => {
                    let (zero, mask) = (_mm_setzero_si128(), _mm256_castps_si256(mask.0));
                    let masks = (_mm256_castsi256_si128(mask), _mm256_extracti128_si256::<1>(mask));
                    let low = _mm256_mask_i64gather_epi32::<4>(zero, ptr.cast(), low, masks.0);
                    let high = _mm256_mask_i64gather_epi32::<4>(zero, ptr.cast(), high, masks.1);
                    decode_words::<Avx2, T>(V(_mm256_setr_m128i(low, high)))
                }
                8 => {
                    let V(masks) = widen(mask);
                    decode::<T>([
                        _mm256_mask_i64gather_epi64::<8>(zero, ptr.cast(), low, masks[0]),
                        _mm256_mask_i64gather_epi64::<8>(zero, ptr.cast(), high, masks[1]),
                    ])
                }
                _ => gather_by_lane(ptr, offsets, mask),
            }
        }
    }
}
