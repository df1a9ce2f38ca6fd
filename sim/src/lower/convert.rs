//! Moves, and conversions between types and between address spaces.

use super::Lowered;
use super::float::Treatment;
use super::modifiers::Modifiers;
use super::operand::{Fit, exactly};
use super::scope::Lowering;
use crate::float::{Format, Rounding};
use crate::program::{Reg, space_of, window};
use crate::ptx::{Operand, Space, Type};

const CONVERTIBLE: &str = "u8 u16 u32 u64 s8 s16 s32 s64 f16 bf16 f32 f64";

impl<'a> Lowering<'a> {
    pub(super) fn mov(&mut self, modifiers: &mut Modifiers, operands: &[Operand<'a>]) -> Lowered {
        let ty = modifiers.ty("pred b16 b32 b64 u16 u32 u64 s16 s32 s64 f32 f64")?;
        let part_type = |count: usize| match count {
            1 | 2 | 4 if ty == Type::untyped(ty.bits) && ty.bytes() >= count => {
                Ok(Type::untyped(ty.bits / count as u32))
            }
            _ => Err(format!("cannot be split into {count} parts")),
        };
        match exactly(operands)? {
            [Operand::Vector(parts), whole] => {
                let (part, whole) = (part_type(parts.len())?, self.source(whole, ty)?);
                for (index, operand) in parts.iter().enumerate() {
                    let result = self.destination(operand, part)?;
                    self.compute(result, [whole], move |[value]| {
                        value >> (index as u32 * part.bits)
                    });
                }
            }
            [whole, Operand::Vector(parts)] => {
                let part = part_type(parts.len())?;
                let mut sources = [self.constant(0); 4];
                for (source, operand) in sources.iter_mut().zip(parts) {
                    *source = self.source(operand, part)?;
                }
                let result = self.destination(whole, ty)?;
                self.compute(result, sources, move |parts| {
                    parts.iter().rev().fold(0, |whole: u64, &value| {
                        whole.unbounded_shl(part.bits) | part.truncate(value)
                    })
                });
            }
            _ => self.map(operands, ty, [ty], |[value]| value)?,
        }
        Ok(())
    }

    pub(super) fn convert(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        if modifiers.take("tf32") {
            return self.convert_to_tf32(modifiers, operands);
        }
        let to = modifiers.ty(&format!("{CONVERTIBLE} f16x2 bf16x2"))?;
        let from = modifiers.ty(CONVERTIBLE)?;
        if to.format().is_some_and(|format| format.bits() < to.bits) {
            let (result, inputs) = self.registers(operands, to, [from; 2])?;
            if from.format() != Some(Format::F32) {
                return Err("a pair is made from two .f32".into());
            }
            let narrow = float_to_float(modifiers, Type { bits: 16, ..to }, from)?;
            self.compute(result, inputs, move |[upper, lower]| narrow(upper) << 16 | narrow(lower));
            return Ok(());
        }
        let [result, input] = exactly(operands)?;
        let result = self.fitted_destination(result, to, Fit::OrWider)?;
        let input = [self.fitted_source(input, from, Fit::OrWider)?];
        match (to.format(), from.format()) {
            (None, None) if modifiers.take("sat") => {
                self.compute(result, input, move |[a]| to.saturate(from.integer(a)))
            }
            (None, None) => self.compute(result, input, move |[a]| to.extend(from.extend(a))),
            (None, Some(_)) => self.float_to_integer(modifiers, result, input, to, from)?,
            (Some(format), None) => {
                let mode = modifiers.rounding().ok_or("needs a rounding modifier")?;
                let output = treatment(
                    to,
                    format == Format::F32 && modifiers.take("ftz"),
                    modifiers.take("sat"),
                )?;
                self.compute(result, input, move |[a]| {
                    output.output(format.encode_integer(from.integer(a), mode))
                });
            }
            (Some(_), Some(_)) => {
                let convert = float_to_float(modifiers, to, from)?;
                self.compute(result, input, move |[a]| convert(a));
            }
        }
        Ok(())
    }

    fn float_to_integer(
        &mut self,
        modifiers: &mut Modifiers,
        result: Reg,
        input: [Reg; 1],
        to: Type,
        from: Type,
    ) -> Lowered {
        let mode = modifiers.integer_rounding().ok_or("needs an integer rounding modifier")?;
        let source =
            treatment(from, from.format() == Some(Format::F32) && modifiers.take("ftz"), false)?;
        // These conversions saturate with or without the modifier.
        modifiers.take("sat");
        let from_nan =
            if from.bits == 64 || to.bits == 64 { to.extend(1 << (to.bits - 1)) } else { 0 };
        self.compute(result, input, move |[a]| match source.input(a) {
            value if value.is_nan() => from_nan,
            value => to.saturate(mode.to_integer(value) as i128),
        });
        Ok(())
    }

    fn convert_to_tf32(&mut self, modifiers: &mut Modifiers, operands: &[Operand<'a>]) -> Lowered {
        use Rounding::{NearestAway, NearestEven, TowardZero};
        let mode = modifiers.required_choice(&[
            ("rna", NearestAway),
            ("rn", NearestEven),
            ("rz", TowardZero),
        ])?;
        let from = modifiers.ty("f32")?;
        let spare = Format::F32.bits() - Format::TF32.bits();
        self.map(operands, Type::B32, [from], move |[a]| {
            Format::TF32.encode(Format::F32.decode(a), mode) << spare
        })
    }

    pub(super) fn convert_address(
        &mut self,
        opcode: &str,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        let space = modifiers.space().ok_or("needs a state space")?;
        let (address, base) = (Type::untyped(64), window(space));
        if opcode == "isspacep" {
            if space == Space::Const {
                return Err(
                    "the simulator does not tell constant addresses from global ones".into()
                );
            }
            return self.map(operands, Type::PRED, [address], move |[generic]| {
                u64::from(space_of(generic) == space)
            });
        }
        modifiers.require("u64")?;
        let change = if modifiers.take("to") { base.wrapping_neg() } else { base };
        self.map(operands, address, [address], move |[from]| from.wrapping_add(change))
    }
}

/// In a conversion `.ftz` affects only the sides that are `.f32`.
fn treatment(ty: Type, flushes: bool, saturates: bool) -> Lowered<Treatment> {
    let plain = Treatment::plain(ty)?;
    Ok(Treatment { flushes: flushes && plain.format == Format::F32, saturates, ..plain })
}

fn float_to_float(
    modifiers: &mut Modifiers,
    to: Type,
    from: Type,
) -> Lowered<impl Fn(u64) -> u64 + use<>> {
    let flushes =
        [to, from].iter().any(|ty| ty.format() == Some(Format::F32)) && modifiers.take("ftz");
    let input = treatment(from, flushes, false)?;
    let mut output = treatment(to, flushes, modifiers.take("sat"))?;
    let format = output.format;
    let single_to_half = input.format == Format::F32 && to.bits == 16;
    output.relu = single_to_half && modifiers.take("relu");
    let stays_finite = single_to_half && modifiers.take("satfinite");
    let to_integer = if to == from { modifiers.integer_rounding() } else { None };
    let mode = if to.bits == from.bits && to != from {
        modifiers.rounding().unwrap_or(Rounding::NearestEven)
    } else if format.contains(input.format) {
        Rounding::NearestEven
    } else {
        modifiers.rounding().ok_or("needs a rounding modifier")?
    };
    Ok(move |bits| {
        let value = input.input(bits);
        let bits =
            format.encode(to_integer.map_or(value, |rounding| rounding.to_integer(value)), mode);
        let overflowed = stays_finite && bits & !format.sign_bit() == format.infinity();
        output.output(bits - u64::from(overflowed))
    })
}
