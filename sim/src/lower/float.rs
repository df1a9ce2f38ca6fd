//! Floating-point instructions. The `.approx` ones are computed to within one unit in the last place.

use super::Lowered;
use super::modifiers::Modifiers;
use super::scope::Lowering;
use crate::float::Format;
use crate::float::Rounding::NearestEven;
use crate::ptx::{Operand, Type};

const FLOATS: &str = "f32 f64 f16 f16x2 bf16 bf16x2";

/// A float type, with what the instruction does to its inputs and result.
#[derive(Clone, Copy)]
pub(super) struct Treatment {
    pub ty: Type,
    pub format: Format,
    pub flushes: bool,
    pub saturates: bool,
    pub relu: bool,
}

impl Treatment {
    pub fn plain(ty: Type) -> Lowered<Treatment> {
        let format = ty.format().ok_or("needs a floating-point type")?;
        Ok(Treatment { ty, format, flushes: false, saturates: false, relu: false })
    }

    /// Takes a type among `names`, and `.ftz` if that type allows it.
    fn take(modifiers: &mut Modifiers, names: &str) -> Lowered<Treatment> {
        let plain = Treatment::plain(modifiers.ty(names)?)?;
        Ok(Treatment { flushes: plain.allows_ftz_and_sat() && modifiers.take("ftz"), ..plain })
    }

    fn allows_ftz_and_sat(self) -> bool {
        matches!(self.format, Format::F32 | Format::F16)
    }

    #[inline]
    pub fn input(self, bits: u64) -> f64 {
        self.format.decode(if self.flushes { self.format.flush(bits) } else { bits })
    }

    #[inline]
    pub fn output(self, bits: u64) -> u64 {
        let format = self.format;
        let bits = if self.flushes { format.flush(bits) } else { bits };
        if !self.saturates && !self.relu {
            return bits;
        }
        match format.decode(bits) {
            value if value.is_nan() && self.relu => format.nan(),
            value if value.is_nan() || value <= 0.0 => 0,
            value if value > 1.0 && self.saturates => format.encode(1.0, NearestEven),
            _ => bits,
        }
    }

    /// Applies `function`, which returns bits, to one value or to both halves of a pair.
    #[inline]
    pub fn apply<const N: usize>(
        self,
        inputs: [u64; N],
        function: impl Fn([f64; N]) -> u64,
    ) -> u64 {
        let part = |shift: u32| self.output(function(inputs.map(|bits| self.input(bits >> shift))));
        if self.ty.bits == self.format.bits() { part(0) } else { part(0) | part(16) << 16 }
    }
}

impl<'a> Lowering<'a> {
    fn map_floats<const N: usize>(
        &mut self,
        operands: &[Operand<'a>],
        treatment: Treatment,
        function: impl Fn([f64; N]) -> u64 + Send + Sync + 'static,
    ) -> Lowered {
        self.map(operands, treatment.ty, [treatment.ty; N], move |inputs| {
            treatment.apply(inputs, &function)
        })
    }

    /// The common case, in the host's own arithmetic.
    fn map_native<const N: usize>(
        &mut self,
        operands: &[Operand<'a>],
        ty: Type,
        single: impl Fn([f32; N]) -> f32 + Send + Sync + 'static,
        double: impl Fn([f64; N]) -> f64 + Send + Sync + 'static,
    ) -> Lowered {
        if ty.bits == 64 {
            return self.map(operands, ty, [ty; N], move |inputs| {
                double(inputs.map(f64::from_bits)).to_bits()
            });
        }
        self.map(operands, ty, [ty; N], move |inputs| {
            let value = single(inputs.map(|bits| f32::from_bits(bits as u32)));
            if value.is_nan() { Format::F32.nan() } else { value.to_bits().into() }
        })
    }

    pub(super) fn float_arithmetic(
        &mut self,
        opcode: &str,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        if matches!(opcode, "div" | "rcp" | "sqrt") && modifiers.take("approx") {
            return self.approximate(opcode, modifiers, operands);
        }
        let is_basic = matches!(opcode, "add" | "sub" | "mul");
        let mut treatment = Treatment::take(
            modifiers,
            if is_basic || opcode == "fma" { FLOATS } else { "f32 f64" },
        )?;
        let Treatment { ty, format, .. } = treatment;
        let is_half = format.bits() == 16;
        let stated = if is_half {
            modifiers.take("rn").then_some(NearestEven)
        } else {
            modifiers.rounding()
        };
        let mode = match stated {
            Some(mode) => mode,
            None if is_basic => NearestEven,
            None if opcode == "div" && format == Format::F32 && modifiers.take("full") => {
                NearestEven
            }
            None => return Err("needs a rounding modifier".into()),
        };
        let may_saturate =
            treatment.allows_ftz_and_sat() && (is_basic || matches!(opcode, "fma" | "mad"));
        treatment.saturates = may_saturate && modifiers.take("sat");
        treatment.relu =
            is_half && opcode == "fma" && !treatment.saturates && modifiers.take("relu");

        if mode == NearestEven && !is_half && !treatment.flushes && !treatment.saturates {
            return match opcode {
                "add" => self.map_native(operands, ty, |[a, b]| a + b, |[a, b]| a + b),
                "sub" => self.map_native(operands, ty, |[a, b]| a - b, |[a, b]| a - b),
                "mul" => self.map_native(operands, ty, |[a, b]| a * b, |[a, b]| a * b),
                "div" => self.map_native(operands, ty, |[a, b]| a / b, |[a, b]| a / b),
                "rcp" => self.map_native(operands, ty, |[a]| 1.0 / a, |[a]| 1.0 / a),
                "sqrt" => self.map_native(operands, ty, |[a]| a.sqrt(), |[a]| a.sqrt()),
                _ => self.map_native(
                    operands,
                    ty,
                    |[a, b, c]| a.mul_add(b, c),
                    |[a, b, c]| a.mul_add(b, c),
                ),
            };
        }
        match opcode {
            "add" => self.map_floats(operands, treatment, move |[a, b]| format.add(a, b, mode)),
            "sub" => self.map_floats(operands, treatment, move |[a, b]| format.add(a, -b, mode)),
            "mul" => self.map_floats(operands, treatment, move |[a, b]| format.mul(a, b, mode)),
            "div" => self.map_floats(operands, treatment, move |[a, b]| format.div(a, b, mode)),
            "rcp" => self.map_floats(operands, treatment, move |[a]| format.div(1.0, a, mode)),
            "sqrt" => self.map_floats(operands, treatment, move |[a]| format.sqrt(a, mode)),
            _ => self.map_floats(operands, treatment, move |[a, b, c]| format.fma(a, b, c, mode)),
        }
    }

    pub(super) fn approximation(
        &mut self,
        opcode: &str,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        modifiers.require("approx")?;
        self.approximate(opcode, modifiers, operands)
    }

    fn approximate(
        &mut self,
        opcode: &str,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        let mut treatment = Treatment::plain(modifiers.ty(match opcode {
            "rcp" | "rsqrt" => "f32 f64",
            "ex2" | "tanh" => "f32 f16 f16x2 bf16 bf16x2",
            _ => "f32",
        })?)?;
        treatment.flushes = opcode != "tanh" && modifiers.take("ftz");
        let format = treatment.format;
        let function: fn(f64) -> f64 = match opcode {
            "rcp" => f64::recip,
            "sqrt" => f64::sqrt,
            "rsqrt" => |a| a.sqrt().recip(),
            "sin" => f64::sin,
            "cos" => f64::cos,
            "lg2" => f64::log2,
            "ex2" => f64::exp2,
            "tanh" => f64::tanh,
            // This division multiplies by a reciprocal, which is zero for a divisor above 2^126.
            _ => {
                return self.map_floats(operands, treatment, move |[a, b]| {
                    let underflows = b.abs() > f64::from(f32::MIN_POSITIVE).recip();
                    format
                        .encode(if underflows { a * 0f64.copysign(b) } else { a / b }, NearestEven)
                });
            }
        };
        self.map_floats(operands, treatment, move |[a]| format.encode(function(a), NearestEven))
    }

    pub(super) fn float_extreme(
        &mut self,
        opcode: &str,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        let treatment = Treatment::take(modifiers, FLOATS)?;
        let format = treatment.format;
        let keeps_nan = format != Format::F64 && modifiers.take("NaN");
        let by_magnitude = format != Format::F64 && modifiers.take("xorsign");
        if by_magnitude {
            modifiers.require("abs")?;
        }
        let wants_least = opcode == "min";
        self.map_floats(operands, treatment, move |[a, b]| {
            let sign = if by_magnitude && a.is_sign_negative() != b.is_sign_negative() {
                -1.0
            } else {
                1.0
            };
            let (a, b) = if by_magnitude { (a.abs(), b.abs()) } else { (a, b) };
            let chosen = match (a.is_nan(), b.is_nan()) {
                (false, false) if a.total_cmp(&b).is_lt() == wants_least => a,
                (false, false) => b,
                (true, false) if !keeps_nan => b,
                (false, true) if !keeps_nan => a,
                _ => return format.nan(),
            };
            format.encode(sign * chosen, NearestEven)
        })
    }

    pub(super) fn float_sign(
        &mut self,
        opcode: &str,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        if opcode == "copysign" {
            let ty = modifiers.ty("f32 f64")?;
            let sign = 1 << (ty.bits - 1);
            return self.map(operands, ty, [ty; 2], move |[from, to]| from & sign | to & !sign);
        }
        let treatment = Treatment::take(modifiers, FLOATS)?;
        let Treatment { ty, format, .. } = treatment;
        let signs = format.sign_bit() | 1 << (ty.bits - 1);
        match (opcode, treatment.flushes) {
            ("abs", false) => self.map(operands, ty, [ty], move |[a]| a & !signs),
            ("abs", true) => {
                self.map_floats(operands, treatment, move |[a]| format.encode(a.abs(), NearestEven))
            }
            (_, false) => self.map(operands, ty, [ty], move |[a]| a ^ signs),
            (_, true) => {
                self.map_floats(operands, treatment, move |[a]| format.encode(-a, NearestEven))
            }
        }
    }

    pub(super) fn test_class(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        let Treatment { ty, format, .. } = Treatment::plain(modifiers.ty("f32 f64")?)?;
        // Zeros count as normal here.
        let test = modifiers.required_choice::<fn(f64, bool) -> bool>(&[
            ("finite", |value, _| value.is_finite()),
            ("infinite", |value, _| value.is_infinite()),
            ("number", |value, _| !value.is_nan()),
            ("notanumber", |value, _| value.is_nan()),
            ("normal", |value, subnormal| value.is_finite() && !subnormal),
            ("subnormal", |_, subnormal| subnormal),
        ])?;
        self.map(operands, Type::PRED, [ty], move |[bits]| {
            let value = format.decode(bits);
            test(value, value != 0.0 && bits & format.infinity() == 0).into()
        })
    }
}
