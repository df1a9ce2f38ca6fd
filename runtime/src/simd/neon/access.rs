//! Between four stored elements and a vector of their compute type.

use std::arch::aarch64::*;
use std::arch::asm;

use super::{F32, Neon};
use crate::simd::V;
use crate::simd::memory::{decode_words, encode_words};
use crate::simd::register::reinterpret;
use crate::{DType, Element};

neon! {
    pub fn decode<T: Element>(elements: [T; 4]) -> V<Neon, T::Compute> {
        let widened = |halves| decode_words::<Neon, T>(V(vreinterpretq_s32_u32(vmovl_u16(halves))));
        // SAFETY: each arm takes the elements as a register of their size.
        unsafe {
            match T::DTYPE {
                DType::F16 => from_halves(reinterpret(elements)).cast(),
                DType::BF16 => widened(reinterpret(elements)),
                DType::U8 | DType::Bool => {
                    let bytes = vreinterpret_u8_u32(vdup_n_u32(reinterpret(elements)));
                    widened(vget_low_u16(vmovl_u8(bytes)))
                }
                _ => reinterpret(elements),
            }
        }
    }

    pub fn encode<T: Element>(value: V<Neon, T::Compute>) -> [T; 4] {
        let narrowed = || vmovn_u32(vreinterpretq_u32_s32(encode_words::<Neon, T>(value).0));
        // SAFETY: each arm gives a register of the elements' size, and a `bool` is 0 or 1.
        unsafe {
            match T::DTYPE {
                DType::F16 => reinterpret(to_halves(value.cast())),
                DType::BF16 => reinterpret(narrowed()),
                DType::U8 | DType::Bool => {
                    let bytes = vmovn_u16(vcombine_u16(narrowed(), narrowed()));
                    reinterpret(vget_lane_u32::<0>(vreinterpret_u32_u8(bytes)))
                }
                _ => reinterpret(value),
            }
        }
    }

    // The intrinsics for these two are newer than the oldest Rust that the crate supports.
    fn from_halves(halves: uint16x4_t) -> F32 {
        let floats: float32x4_t;
        // SAFETY: the instruction is part of NEON, and only writes its register.
        unsafe {
            asm!("fcvtl {:v}.4s, {:v}.4h", lateout(vreg) floats, in(vreg) halves, options(pure, nomem, nostack));
        }
        V(floats)
    }

    fn to_halves(floats: F32) -> uint16x4_t {
        let halves: uint16x4_t;
        // SAFETY: as above.
        unsafe {
            asm!("fcvtn {:v}.4h, {:v}.4s", lateout(vreg) halves, in(vreg) floats.0, options(pure, nomem, nostack));
        }
        halves
    }
}
