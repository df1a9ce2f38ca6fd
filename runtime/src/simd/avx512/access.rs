//! Moving sixteen elements between memory and registers.
//!
//! # Safety
//!
//! The functions here require AVX-512, and that the active elements at `ptr` are valid.

use std::arch::x86_64::*;

use super::wide::split;
use super::{Avx512, F32, I32, I64, Mask, pick};
use crate::simd::V;
use crate::simd::memory::unaligned::{get, put};
use crate::simd::memory::{decode_words, encode_words, gather_by_lane, multiples};
use crate::simd::register::reinterpret;
use crate::{DType, Element};

/// Sixteen elements as they lie in memory, in the first 16, 32, 64 or 128 bytes.
type Image = [__m512i; 2];

#[inline]
#[target_feature(enable = "avx512f")]
fn one_register(bytes: __m512i) -> Image {
    [bytes, _mm512_setzero_si512()]
}

/// The first 16 and the first 32 bytes.
#[inline]
#[target_feature(enable = "avx512f")]
fn beginnings(image: Image) -> (__m128i, __m256i) {
    (_mm512_castsi512_si128(image[0]), _mm512_castsi512_si256(image[0]))
}

avx512! {
    pub fn decode<T: Element>(image: Image) -> V<Avx512, T::Compute> {
        let (bytes, pairs) = beginnings(image);
        match T::DTYPE {
            // SAFETY: 64-bit types are held as they are stored.
            DType::F64 | DType::I64 => unsafe { reinterpret(image) },
            DType::F32 | DType::I32 => decode_words::<Avx512, T>(V(image[0])),
            DType::F16 => F32::cast(V(_mm512_cvtph_ps(pairs))),
            DType::BF16 => decode_words::<Avx512, T>(V(_mm512_cvtepu16_epi32(pairs))),
            DType::U8 | DType::Bool => decode_words::<Avx512, T>(V(_mm512_cvtepu8_epi32(bytes))),
        }
    }

    pub fn encode<T: Element>(value: V<Avx512, T::Compute>) -> Image {
        one_register(match T::DTYPE {
            // SAFETY: 64-bit types are held as they are stored.
            DType::F64 | DType::I64 => return unsafe { reinterpret(value) },
            DType::F32 | DType::I32 => encode_words::<Avx512, T>(value).0,
            DType::F16 => {
                let pairs = _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(value.cast::<f32>().0);
                _mm512_zextsi256_si512(pairs)
            }
            DType::BF16 => {
                _mm512_zextsi256_si512(_mm512_cvtepi32_epi16(encode_words::<Avx512, T>(value).0))
            }
            DType::U8 | DType::Bool => {
                _mm512_zextsi128_si512(_mm512_cvtepi32_epi8(encode_words::<Avx512, T>(value).0))
            }
        })
    }

    pub fn read<T: Element>(ptr: *const T) -> Image {
        // SAFETY: each arm reads sixteen elements.
        unsafe {
            match const { size_of::<T>() } {
                1 => one_register(_mm512_zextsi128_si512(get(ptr, 0))),
                2 => one_register(_mm512_zextsi256_si512(get(ptr, 0))),
                4 => one_register(get(ptr, 0)),
                _ => [get(ptr, 0), get(ptr, 64)],
            }
        }
    }

    pub fn read_masked<T: Element>(ptr: *const T, mask: Mask) -> Image {
        // SAFETY: the instructions read only the active lanes.
        unsafe {
            match const { size_of::<T>() } {
                1 => one_register(_mm512_zextsi128_si512(_mm_maskz_loadu_epi8(mask.0, ptr.cast()))),
                2 => {
                    let pairs = _mm256_maskz_loadu_epi16(mask.0, ptr.cast());
                    one_register(_mm512_zextsi256_si512(pairs))
                }
                4 => one_register(_mm512_maskz_loadu_epi32(mask.0, ptr.cast())),
                _ => [
                    _mm512_maskz_loadu_epi64(split(mask)[0], ptr.cast()),
                    _mm512_maskz_loadu_epi64(split(mask)[1], ptr.wrapping_add(8).cast()),
                ],
            }
        }
    }

    pub fn write<T: Element>(ptr: *mut T, image: Image) {
        let (bytes, pairs) = beginnings(image);
        // SAFETY: each arm writes sixteen elements.
        unsafe {
            match const { size_of::<T>() } {
                1 => put(ptr, 0, bytes),
                2 => put(ptr, 0, pairs),
                4 => put(ptr, 0, image[0]),
                _ => {
                    put(ptr, 0, image[0]);
                    put(ptr, 64, image[1]);
                }
            }
        }
    }

    pub fn write_masked<T: Element>(ptr: *mut T, image: Image, mask: Mask) {
        let (bytes, pairs) = beginnings(image);
        // SAFETY: the instructions write only the active lanes.
        unsafe {
            match const { size_of::<T>() } {
                1 => _mm_mask_storeu_epi8(ptr.cast(), mask.0, bytes),
                2 => _mm256_mask_storeu_epi16(ptr.cast(), mask.0, pairs),
                4 => _mm512_mask_storeu_epi32(ptr.cast(), mask.0, image[0]),
                _ => {
                    _mm512_mask_storeu_epi64(ptr.cast(), split(mask)[0], image[0]);
                    _mm512_mask_storeu_epi64(ptr.wrapping_add(8).cast(), split(mask)[1], image[1]);
                }
            }
        }
    }

    pub fn stream<T: Element>(ptr: *mut T, image: Image) {
        let (bytes, pairs) = beginnings(image);
        // SAFETY: each arm writes sixteen elements, at the alignment that it needs.
        unsafe {
            match const { size_of::<T>() } {
                1 if ptr.addr() & 15 == 0 => _mm_stream_si128(ptr.cast(), bytes),
                2 if ptr.addr() & 31 == 0 => _mm256_stream_si256(ptr.cast(), pairs),
                4 if ptr.addr() & 63 == 0 => _mm512_stream_si512(ptr.cast(), image[0]),
                8 if ptr.addr() & 63 == 0 => {
                    _mm512_stream_si512(ptr.cast(), image[0]);
                    _mm512_stream_si512(ptr.wrapping_add(8).cast(), image[1]);
                }
                _ => write(ptr, image),
            }
        }
    }

    /// Near lanes are picked out of whole vectors. For the rest, scalar loads beat the gather instruction.
    pub fn load_strided<T: Element>(ptr: *const T, stride: i64) -> V<Avx512, T::Compute> {
        macro_rules! set {
            ($set:ident: $($lane:literal)*) => {
                $set($(get(ptr.wrapping_offset(stride.wrapping_mul($lane) as isize), 0)),*)
            };
        }
        // SAFETY: each arm reads from the first lane's element to the last's, at most.
        unsafe {
            match const { size_of::<T>() } {
                2 => {
                    let pairs = set!(_mm256_setr_epi16: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
                    decode::<T>(one_register(_mm512_zextsi256_si512(pairs)))
                }
                4 if (2..=4).contains(&stride) => {
                    let reached = _bzhi_u64(u64::MAX, 15 * stride as u32 + 1);
                    macro_rules! parts {
                        ($($part:literal)*) => {[$(V(_mm512_maskz_loadu_ps(
                            (reached >> (16 * $part)) as u16,
                            ptr.wrapping_add(16 * $part).cast(),
                        ))),*]};
                    }
                    let words = pick(parts!(0 1 2 3), 4, I32::lane_numbers().mul(V::int(stride)));
                    decode::<T>(one_register(words.to_bits().0))
                }
                4 => {
                    let words = set!(_mm512_setr_epi32: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
                    decode::<T>(one_register(words))
                }
                _ => gather(ptr, multiples(stride), V::truth(true)),
            }
        }
    }

    pub fn gather<T: Element>(ptr: *const T, offsets: I64, mask: Mask) -> V<Avx512, T::Compute> {
        let (V([low, high]), masks) = (offsets, split(mask));
        // SAFETY: each arm reads only the active lanes.
        unsafe {
            match const { size_of::<T>() } {
                4 => {
                    let zero = _mm256_setzero_si256();
                    let low = _mm512_mask_i64gather_epi32::<4>(zero, masks[0], low, ptr.cast());
                    let high = _mm512_mask_i64gather_epi32::<4>(zero, masks[1], high, ptr.cast());
                    let words = _mm512_inserti64x4::<1>(_mm512_castsi256_si512(low), high);
                    decode::<T>(one_register(words))
                }
                8 => {
                    let zero = _mm512_setzero_si512();
                    decode::<T>([
                        _mm512_mask_i64gather_epi64::<8>(zero, masks[0], low, ptr.cast()),
                        _mm512_mask_i64gather_epi64::<8>(zero, masks[1], high, ptr.cast()),
                    ])
                }
                _ => gather_by_lane(ptr, offsets, mask),
            }
        }
    }
}
