//! Integer arithmetic, comparison and selection.

use super::Lowered;
use super::modifiers::Modifiers;
use super::operand::exactly;
use super::scope::{CARRY, Lowering, SINK};
use crate::float::Format;
use crate::program::{Reduction, Reg};
use crate::ptx::{Class, Operand, Type};

const INTEGERS: &str = "u16 u32 u64 s16 s32 s64";
const SCALARS: &str = "b16 b32 b64 u16 u32 u64 s16 s32 s64 f32 f64";

// A comparison is the set of outcomes for which it holds.
const LESS: u64 = 1;
const EQUAL: u64 = 2;
const GREATER: u64 = 4;
const UNORDERED: u64 = 8;

/// Those for bits, then for all integers, then for floats alone.
const COMPARISONS: [(&str, u64); 14] = [
    ("eq", EQUAL),
    ("ne", LESS | GREATER),
    ("lt", LESS),
    ("le", LESS | EQUAL),
    ("gt", GREATER),
    ("ge", GREATER | EQUAL),
    ("equ", UNORDERED | EQUAL),
    ("neu", UNORDERED | LESS | GREATER),
    ("ltu", UNORDERED | LESS),
    ("leu", UNORDERED | LESS | EQUAL),
    ("gtu", UNORDERED | GREATER),
    ("geu", UNORDERED | GREATER | EQUAL),
    ("num", LESS | EQUAL | GREATER),
    ("nan", UNORDERED),
];
const UNSIGNED_COMPARISONS: [(&str, u64); 4] =
    [("lo", LESS), ("ls", LESS | EQUAL), ("hi", GREATER), ("hs", GREATER | EQUAL)];

#[inline]
fn holds<T: PartialOrd>(outcomes: u64, a: T, b: T) -> u64 {
    let outcome =
        (u64::from(a < b) * LESS) | (u64::from(a == b) * EQUAL) | (u64::from(a > b) * GREATER);
    u64::from(outcomes & if outcome == 0 { UNORDERED } else { outcome } != 0)
}

impl<'a> Lowering<'a> {
    pub(super) fn add(
        &mut self,
        opcode: &str,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        let (subtracts, carry_in, carry_out) =
            (opcode.starts_with("sub"), opcode.ends_with('c'), modifiers.take("cc"));
        let ty = modifiers.ty(if carry_in || carry_out { "u32 u64 s32 s64" } else { INTEGERS })?;
        let (result, sources) = self.registers(operands, ty, [ty; 2])?;
        if carry_in || carry_out {
            self.carry_chain(result, sources, ty, subtracts, carry_in, carry_out);
        } else if ty.is_signed() && ty.bits == 32 && modifiers.take("sat") {
            let sign = if subtracts { -1 } else { 1 };
            self.compute(result, sources, move |[a, b]| {
                ty.saturate(ty.integer(a) + sign * ty.integer(b))
            });
        } else if subtracts {
            self.compute(result, sources, |[a, b]| a.wrapping_sub(b));
        } else {
            self.compute(result, sources, |[a, b]| a.wrapping_add(b));
        }
        Ok(())
    }

    fn carry_chain(
        &mut self,
        result: Reg,
        [a, b]: [Reg; 2],
        ty: Type,
        subtracts: bool,
        carry_in: bool,
        carry_out: bool,
    ) {
        let exact = move |[a, b, carry]: [u64; 3]| {
            let term = i128::from(ty.truncate(b)) + i128::from(carry & u64::from(carry_in));
            i128::from(ty.truncate(a)) + if subtracts { -term } else { term }
        };
        let sum = self.temporary_from([a, b, CARRY], move |inputs| exact(inputs) as u64);
        if carry_out {
            self.compute(CARRY, [a, b, CARRY], move |inputs| {
                u64::from(exact(inputs) >> ty.bits != 0)
            });
        }
        self.copy(result, sum);
    }

    pub(super) fn multiply(
        &mut self,
        opcode: &str,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        let (adds, is_24_bit, carry_in) =
            (opcode.starts_with("mad"), opcode.ends_with("24"), opcode == "madc");
        let carry_out = adds && !is_24_bit && modifiers.take("cc");
        let part = modifiers.require(if is_24_bit || carry_in || carry_out {
            "lo hi"
        } else {
            "lo hi wide"
        })?;
        let ty = modifiers.ty(match part {
            _ if is_24_bit => "u32 s32",
            "wide" => "u16 u32 s16 s32",
            _ => INTEGERS,
        })?;
        let result_type = if part == "wide" { Type { bits: 2 * ty.bits, ..ty } } else { ty };
        let (result, [a, b, c]) = if adds {
            self.registers(operands, result_type, [ty, ty, result_type])?
        } else {
            let (result, [a, b]) = self.registers(operands, result_type, [ty; 2])?;
            (result, [a, b, self.constant(0)])
        };
        let factor = if is_24_bit { Type { bits: 24, ..ty } } else { ty };
        let shift = if is_24_bit { 16 } else { ty.bits };
        let high = move |a, b| factor.integer(a).wrapping_mul(factor.integer(b)) >> shift;
        if carry_in || carry_out {
            let product = match part {
                "hi" => self.temporary_from([a, b], move |[a, b]| high(a, b) as u64),
                _ => self.temporary_from([a, b], |[a, b]| a.wrapping_mul(b)),
            };
            self.carry_chain(result, [product, c], ty, false, carry_in, carry_out);
        } else if part == "hi" && adds && ty.is_signed() && ty.bits == 32 && modifiers.take("sat") {
            self.compute(result, [a, b, c], move |[a, b, c]| {
                ty.saturate(high(a, b) + ty.integer(c))
            });
        } else if part == "hi" {
            self.compute(result, [a, b, c], move |[a, b, c]| (high(a, b) as u64).wrapping_add(c));
        } else {
            let low = move |[a, b, c]: [u64; 3]| {
                factor.extend(a).wrapping_mul(factor.extend(b)).wrapping_add(c)
            };
            self.compute(result, [a, b, c], low);
        }
        Ok(())
    }

    pub(super) fn integer_binary(
        &mut self,
        opcode: &str,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        let ty = modifiers.ty(INTEGERS)?;
        let wants_remainder = opcode == "rem";
        match opcode {
            "min" | "max" => {
                let reduction = if opcode == "min" { Reduction::Min } else { Reduction::Max };
                let relu = ty.is_signed() && ty.bits == 32 && modifiers.take("relu");
                self.map(operands, ty, [ty; 2], move |[a, b]| match reduction.apply(ty, a, b) {
                    value if relu && (value as i32) < 0 => 0,
                    value => value,
                })
            }
            // Dividing by zero does not trap, and its result is unspecified.
            _ => self.map(operands, ty, [ty; 2], move |[a, b]| {
                match (ty.extend(a), ty.extend(b), wants_remainder) {
                    (_, 0, _) => u64::MAX,
                    (a, b, false) if ty.is_signed() => (a as i64).wrapping_div(b as i64) as u64,
                    (a, b, true) if ty.is_signed() => (a as i64).wrapping_rem(b as i64) as u64,
                    (a, b, false) => a / b,
                    (a, b, true) => a % b,
                }
            }),
        }
    }

    pub(super) fn integer_sign(
        &mut self,
        opcode: &str,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        let ty = modifiers.ty("s16 s32 s64")?;
        match opcode {
            "abs" => self.map(operands, ty, [ty], move |[a]| (ty.extend(a) as i64).unsigned_abs()),
            _ => self.map(operands, ty, [ty], |[a]| a.wrapping_neg()),
        }
    }

    pub(super) fn absolute_difference(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        let ty = modifiers.ty(INTEGERS)?;
        self.map(operands, ty, [ty; 3], move |[a, b, c]| {
            c.wrapping_add(ty.integer(a).abs_diff(ty.integer(b)) as u64)
        })
    }

    pub(super) fn byte_dot_product(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        let left = Type { bits: 8, ..modifiers.ty("u32 s32")? };
        let right = Type { bits: 8, ..modifiers.ty("u32 s32")? };
        self.map(operands, Type::B32, [Type::B32; 3], move |[a, b, c]| {
            let products = [0, 8, 16, 24]
                .map(|shift| left.extend(a >> shift).wrapping_mul(right.extend(b >> shift)));
            products.into_iter().fold(c, u64::wrapping_add)
        })
    }

    pub(super) fn compare(
        &mut self,
        opcode: &str,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        let result_type =
            if opcode == "set" { modifiers.ty("u32 s32 f32 f16 bf16")? } else { Type::PRED };
        let ty = modifiers.ty(&format!(
            "{SCALARS} f16 bf16{}",
            if opcode == "set" { "" } else { " f16x2 bf16x2" }
        ))?;
        let outcomes = match ty.class {
            Class::Bits => modifiers.required_choice(&COMPARISONS[..2]),
            Class::Signed => modifiers.required_choice(&COMPARISONS[..6]),
            Class::Unsigned => {
                modifiers.required_choice(&[&COMPARISONS[..6], &UNSIGNED_COMPARISONS].concat())
            }
            _ => modifiers.required_choice(&COMPARISONS),
        }?;
        let flushes =
            matches!(ty.format(), Some(Format::F32 | Format::F16)) && modifiers.take("ftz");
        let combiner = modifiers.choice(&[
            ("and", Reduction::And),
            ("or", Reduction::Or),
            ("xor", Reduction::Xor),
        ]);
        let (result, a, b, other) = if combiner.is_some() {
            let [result, a, b, other] = exactly(operands)?;
            (result, a, b, self.source(other, Type::PRED)?)
        } else {
            let [result, a, b] = exactly(operands)?;
            (result, a, b, SINK)
        };
        let (first, second) = self.destination_pair(result, result_type)?;
        let sources = [self.source(a, ty)?, self.source(b, ty)?];
        if opcode == "setp" && combiner.is_none() && second == SINK {
            self.emit_comparison(first, sources, ty, outcomes, flushes);
            return Ok(());
        }

        // The second result is the upper pair's for packed types, and otherwise the opposite of the first.
        let truths = [self.temporary(), self.temporary()];
        self.emit_comparison(truths[0], sources, ty, outcomes, flushes);
        if ty.format().is_some_and(|format| format.bits() < ty.bits) {
            let upper = sources.map(|source| self.temporary_from([source], |[pair]| pair >> 16));
            self.emit_comparison(truths[1], upper, ty, outcomes, flushes);
        } else {
            self.compute(truths[1], [truths[0]], |[truth]| !truth);
        }
        let yes = result_type
            .format()
            .map_or(u64::MAX, |format| format.encode(1.0, crate::float::Rounding::Up));
        let other = self.temporary_from([other], |[value]| value);
        for (result, truth) in [first, second].into_iter().zip(truths) {
            self.compute(result, [truth, other], move |[truth, other]| {
                yes * (combiner.map_or(truth, |combiner| combiner.apply(Type::PRED, truth, other))
                    & 1)
            });
        }
        Ok(())
    }

    fn emit_comparison(
        &mut self,
        result: Reg,
        sources: [Reg; 2],
        ty: Type,
        outcomes: u64,
        flushes: bool,
    ) {
        match ty.format() {
            None => self.compute(result, sources, move |[a, b]| {
                holds(outcomes, ty.sort_key(a), ty.sort_key(b))
            }),
            Some(Format::F32) if !flushes => self.compute(result, sources, move |[a, b]| {
                holds(outcomes, f32::from_bits(a as u32), f32::from_bits(b as u32))
            }),
            Some(format) => self.compute(result, sources, move |inputs| {
                let [a, b] = inputs
                    .map(|bits| format.decode(if flushes { format.flush(bits) } else { bits }));
                holds(outcomes, a, b)
            }),
        }
    }

    pub(super) fn choose(
        &mut self,
        opcode: &str,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        let ty = modifiers.ty(SCALARS)?;
        if opcode == "selp" {
            return self.map(operands, ty, [ty, ty, Type::PRED], |[a, b, choice]| {
                if choice & 1 == 1 { a } else { b }
            });
        }
        let selector = modifiers.ty("s32 f32")?;
        let flushes = !selector.is_signed() && modifiers.take("ftz");
        let (result, [a, b, choice]) = self.registers(operands, ty, [ty, ty, selector])?;
        let (truth, zero) = (self.temporary(), self.constant(0));
        self.emit_comparison(truth, [choice, zero], selector, GREATER | EQUAL, flushes);
        self.compute(result, [a, b, truth], |[a, b, truth]| if truth == 1 { a } else { b });
        Ok(())
    }
}
