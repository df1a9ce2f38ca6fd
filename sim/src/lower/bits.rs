//! Logic, shifts and bit fields.

use super::Lowered;
use super::modifiers::Modifiers;
use super::scope::Lowering;
use crate::ptx::{Operand, Type};

const B32: Type = Type::B32;

/// A word whose lowest `count` bits are set.
fn low_bits(count: u64) -> u64 {
    if count >= 64 { u64::MAX } else { (1 << count) - 1 }
}

impl<'a> Lowering<'a> {
    pub(super) fn logic(
        &mut self,
        opcode: &str,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        let ty = modifiers.ty(if opcode == "cnot" { "b16 b32 b64" } else { "pred b16 b32 b64" })?;
        match opcode {
            "and" => self.map(operands, ty, [ty; 2], |[a, b]| a & b),
            "or" => self.map(operands, ty, [ty; 2], |[a, b]| a | b),
            "xor" => self.map(operands, ty, [ty; 2], |[a, b]| a ^ b),
            "not" => self.map(operands, ty, [ty], |[a]| !a),
            _ => self.map(operands, ty, [ty], move |[a]| u64::from(ty.truncate(a) == 0)),
        }
    }

    pub(super) fn truth_table(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        modifiers.require("b32")?;
        self.map(operands, B32, [B32; 4], |[a, b, c, table]| {
            let literal = |value: u64, wanted: u64| if wanted != 0 { value } else { !value };
            let true_rows = (0..8).filter(|row| table >> row & 1 == 1);
            true_rows.fold(0, |sum, row| {
                sum | literal(a, row & 4) & literal(b, row & 2) & literal(c, row & 1)
            })
        })
    }

    pub(super) fn shift(
        &mut self,
        opcode: &str,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        let ty = modifiers.ty(if opcode == "shl" {
            "b16 b32 b64"
        } else {
            "b16 b32 b64 u16 u32 u64 s16 s32 s64"
        })?;
        if opcode == "shl" {
            self.map(operands, ty, [ty, B32], |[a, count]| a.unbounded_shl(count as u32))
        } else if ty.is_signed() {
            self.map(operands, ty, [ty, B32], move |[a, count]| {
                (ty.extend(a) as i64).unbounded_shr(count as u32) as u64
            })
        } else {
            self.map(operands, ty, [ty, B32], move |[a, count]| {
                ty.truncate(a).unbounded_shr(count as u32)
            })
        }
    }

    pub(super) fn funnel_shift(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        let left = modifiers.require("l r")? == "l";
        let clamps = modifiers.require("clamp wrap")? == "clamp";
        modifiers.require("b32")?;
        self.map(operands, B32, [B32; 3], move |[low, high, count]| {
            let count = if clamps { B32.truncate(count).min(32) } else { count & 31 };
            let both = high << 32 | B32.truncate(low);
            if left { both << count >> 32 } else { both >> count }
        })
    }

    pub(super) fn scan_bits(
        &mut self,
        opcode: &str,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        let ty = modifiers.ty(if opcode == "bfind" { "u32 u64 s32 s64" } else { "b32 b64" })?;
        let spare = 64 - ty.bits;
        match opcode {
            "popc" => self.map(operands, B32, [ty], move |[a]| ty.truncate(a).count_ones().into()),
            "clz" => self.map(operands, B32, [ty], move |[a]| {
                (ty.truncate(a).leading_zeros() - spare).into()
            }),
            "brev" => self.map(operands, ty, [ty], move |[a]| a.reverse_bits() >> spare),
            _ => {
                let as_shift = modifiers.take("shiftamt");
                self.map(operands, B32, [ty], move |[a]| {
                    let significant = if ty.integer(a) < 0 { !ty.extend(a) } else { ty.extend(a) };
                    let place = |top| u64::from(if as_shift { ty.bits - 1 - top } else { top });
                    significant.checked_ilog2().map_or(u64::MAX, place)
                })
            }
        }
    }

    pub(super) fn extract_field(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        let ty = modifiers.ty("u32 u64 s32 s64")?;
        self.map(operands, ty, [ty, B32, B32], move |[a, start, length]| {
            let shifted = ty.integer(a).unbounded_shr(start as u32 & 0xff) as u64;
            match length as u32 & 0xff {
                0 => 0,
                length => Type { bits: length.min(64), ..ty }.extend(shifted),
            }
        })
    }

    pub(super) fn insert_field(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        let ty = modifiers.ty("b32 b64")?;
        self.map(operands, ty, [ty, ty, B32, B32], |[field, base, start, length]| {
            let start = start as u32 & 0xff;
            let mask = low_bits(length & 0xff).unbounded_shl(start);
            base & !mask | field.unbounded_shl(start) & mask
        })
    }

    pub(super) fn bit_range(
        &mut self,
        opcode: &str,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        let clamps = modifiers.require("clamp wrap")? == "clamp";
        let limit = move |count: u64| if clamps { B32.truncate(count).min(32) } else { count & 31 };
        if opcode == "bmsk" {
            modifiers.require("b32")?;
            return self.map(operands, B32, [B32; 2], move |[start, length]| {
                low_bits(limit(length)) << limit(start)
            });
        }
        let ty = modifiers.ty("u32 s32")?;
        self.map(operands, ty, [ty, B32], move |[a, length]| match limit(length) as u32 {
            0 => 0,
            bits => Type { bits, ..ty }.extend(a),
        })
    }

    pub(super) fn permute(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        modifiers.require("b32")?;
        // Each named mode picks one of four ordinary selectors.
        let selectors: Option<[u64; 4]> = modifiers.choice(&[
            ("f4e", [0x3210, 0x4321, 0x5432, 0x6543]),
            ("b4e", [0x5670, 0x6701, 0x7012, 0x0123]),
            ("rc8", [0x0000, 0x1111, 0x2222, 0x3333]),
            ("ecl", [0x3210, 0x3211, 0x3222, 0x3333]),
            ("ecr", [0x0000, 0x1110, 0x2210, 0x3210]),
            ("rc16", [0x1010, 0x3232, 0x1010, 0x3232]),
        ]);
        self.map(operands, B32, [B32; 3], move |[low, high, control]| {
            let selector = selectors.map_or(control, |selectors| selectors[control as usize % 4]);
            let bytes = (high << 32 | B32.truncate(low)).to_le_bytes();
            let pick = |nibble: u64| match bytes[nibble as usize % 8] {
                byte if nibble & 8 != 0 => (byte as i8 >> 7) as u8,
                byte => byte,
            };
            u32::from_le_bytes([0, 4, 8, 12].map(|shift| pick(selector >> shift))).into()
        })
    }
}
