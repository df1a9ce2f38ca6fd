//! Correctly rounded arithmetic in every format and rounding mode of PTX.
//!
//! Operands are `f64`, which holds every value of every format exactly. A result is worked out in 128-bit integers and
//! rounded once, into the bits of its format.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rounding {
    NearestEven,
    NearestAway,
    TowardZero,
    Down,
    Up,
}

impl Rounding {
    pub fn to_integer(self, value: f64) -> f64 {
        match self {
            Rounding::NearestEven => value.round_ties_even(),
            Rounding::NearestAway => value.round(),
            Rounding::TowardZero => value.trunc(),
            Rounding::Down => value.floor(),
            Rounding::Up => value.ceil(),
        }
    }
}

/// A binary floating-point format, by the widths of its fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Format {
    exponent_bits: u8,
    fraction_bits: u8,
}

/// `±mantissa × 2^exponent`. A set lowest bit, far below the bits that are kept, stands for any that were lost.
#[derive(Clone, Copy)]
struct Exact {
    negative: bool,
    mantissa: u128,
    exponent: i32,
}

impl Exact {
    fn of_finite(value: f64) -> Exact {
        let field = (value.to_bits() >> 52 & 0x7ff) as i32;
        let mantissa = value.to_bits() & ((1 << 52) - 1) | u64::from(field != 0) << 52;
        Exact {
            negative: value.is_sign_negative(),
            mantissa: mantissa.into(),
            exponent: field.max(1) - 1075,
        }
    }

    /// The same value with its leading bit at position `top`, which must not be below where it is.
    fn raised_to(self, top: u32) -> Exact {
        let shift = top - self.mantissa.ilog2();
        Exact { mantissa: self.mantissa << shift, exponent: self.exponent - shift as i32, ..self }
    }

    fn plus(self, other: Exact, mode: Rounding) -> Exact {
        let sum = match (self.mantissa, other.mantissa) {
            (0, _) => other,
            (_, 0) => self,
            _ => {
                let (a, b) = (self.raised_to(125), other.raised_to(125));
                let (large, small) = if (a.exponent, a.mantissa) >= (b.exponent, b.mantissa) {
                    (a, b)
                } else {
                    (b, a)
                };
                let shift = (large.exponent - small.exponent).min(127) as u32;
                let aligned =
                    small.mantissa >> shift | u128::from(small.mantissa.trailing_zeros() < shift);
                let same_sign = a.negative == b.negative;
                Exact {
                    mantissa: if same_sign {
                        large.mantissa + aligned
                    } else {
                        large.mantissa - aligned
                    },
                    ..large
                }
            }
        };
        let cancelled = sum.mantissa == 0 && self.negative != other.negative;
        Exact { negative: if cancelled { mode == Rounding::Down } else { sum.negative }, ..sum }
    }
}

impl Format {
    pub const F16: Format = Format { exponent_bits: 5, fraction_bits: 10 };
    pub const BF16: Format = Format { exponent_bits: 8, fraction_bits: 7 };
    pub const TF32: Format = Format { exponent_bits: 8, fraction_bits: 10 };
    pub const F32: Format = Format { exponent_bits: 8, fraction_bits: 23 };
    pub const F64: Format = Format { exponent_bits: 11, fraction_bits: 52 };

    pub fn bits(self) -> u32 {
        u32::from(1 + self.exponent_bits + self.fraction_bits)
    }

    pub fn sign_bit(self) -> u64 {
        1 << (self.bits() - 1)
    }

    pub fn infinity(self) -> u64 {
        ((1 << self.exponent_bits) - 1) << self.fraction_bits
    }

    /// The canonical NaN.
    pub fn nan(self) -> u64 {
        self.sign_bit() - 1
    }

    /// Whether every value of `other` is a value of this format.
    pub fn contains(self, other: Format) -> bool {
        self.exponent_bits >= other.exponent_bits && self.fraction_bits >= other.fraction_bits
    }

    /// Replaces a subnormal by the zero of its sign.
    #[inline]
    pub fn flush(self, bits: u64) -> u64 {
        if bits & self.infinity() == 0 { bits & self.sign_bit() } else { bits }
    }

    /// The value of the low bits of a register.
    #[inline]
    pub fn decode(self, bits: u64) -> f64 {
        match self {
            Format::F64 => f64::from_bits(bits),
            Format::F16 => {
                let moved = (bits & 0x8000) << 48 | (bits & 0x7fff) << 42;
                match bits & 0x7c00 == 0x7c00 {
                    true => f64::from_bits(moved | Format::F64.infinity()),
                    // Multiplying by 2^1008 corrects the bias, and normalises a subnormal.
                    false => f64::from_bits(moved) * f64::from_bits((1023 + 1008) << 52),
                }
            }
            _ => f32::from_bits((bits as u32) << (32 - self.bits())).into(),
        }
    }

    #[inline]
    pub fn encode(self, value: f64, mode: Rounding) -> u64 {
        match self {
            Format::F64 => value.to_bits(),
            _ if value.is_nan() => self.nan(),
            Format::F32 if mode == Rounding::NearestEven => (value as f32).to_bits().into(),
            _ if value.is_infinite() => {
                self.infinity() | if value < 0.0 { self.sign_bit() } else { 0 }
            }
            _ => self.round(Exact::of_finite(value), mode),
        }
    }

    pub fn encode_integer(self, value: i128, mode: Rounding) -> u64 {
        self.round(Exact { negative: value < 0, mantissa: value.unsigned_abs(), exponent: 0 }, mode)
    }

    pub fn add(self, a: f64, b: f64, mode: Rounding) -> u64 {
        self.fma(a, 1.0, b, mode)
    }

    pub fn mul(self, a: f64, b: f64, mode: Rounding) -> u64 {
        // Adding this zero changes no product, not even a zero of either sign.
        self.fma(a, b, if mode == Rounding::Down { 0.0 } else { -0.0 }, mode)
    }

    pub fn fma(self, a: f64, b: f64, c: f64, mode: Rounding) -> u64 {
        if !(a.is_finite() && b.is_finite() && c.is_finite()) {
            return self.encode(a.mul_add(b, c), mode);
        }
        let [a, b, c] = [a, b, c].map(Exact::of_finite);
        let negative = a.negative != b.negative;
        let product = Exact {
            negative,
            mantissa: a.mantissa * b.mantissa,
            exponent: a.exponent + b.exponent,
        };
        self.round(product.plus(c, mode), mode)
    }

    pub fn div(self, a: f64, b: f64, mode: Rounding) -> u64 {
        if !a.is_finite() || !b.is_finite() || a == 0.0 || b == 0.0 {
            return self.encode(a / b, mode);
        }
        let (a, b) = (Exact::of_finite(a).raised_to(125), Exact::of_finite(b));
        let mantissa = (a.mantissa / b.mantissa) | u128::from(a.mantissa % b.mantissa != 0);
        self.round(
            Exact {
                negative: a.negative != b.negative,
                mantissa,
                exponent: a.exponent - b.exponent,
            },
            mode,
        )
    }

    pub fn sqrt(self, a: f64, mode: Rounding) -> u64 {
        if !a.is_finite() || a <= 0.0 {
            return self.encode(a.sqrt(), mode);
        }
        let a = Exact::of_finite(a).raised_to(124);
        let a = if a.exponent % 2 == 0 { a } else { a.raised_to(125) };
        let root = a.mantissa.isqrt();
        let mantissa = root | u128::from(root * root != a.mantissa);
        self.round(Exact { negative: false, mantissa, exponent: a.exponent / 2 }, mode)
    }

    fn round(self, value: Exact, mode: Rounding) -> u64 {
        let sign = if value.negative { self.sign_bit() } else { 0 };
        if value.mantissa == 0 {
            return sign;
        }
        let Exact { negative, mantissa, exponent } = value.raised_to(126);
        let bias = (1 << (self.exponent_bits - 1)) - 1;
        let leading = (exponent + 126).max(1 - bias);
        let dropped = leading - i32::from(self.fraction_bits) - exponent;
        let (kept, rest, half) = match dropped {
            ..128 => (mantissa >> dropped, mantissa & ((1 << dropped) - 1), 1 << (dropped - 1)),
            _ => (0, 1, 2),
        };
        let truncates = mode == Rounding::TowardZero
            || mode == if negative { Rounding::Up } else { Rounding::Down };
        let away = match mode {
            Rounding::NearestEven => rest > half || (rest == half && kept & 1 == 1),
            Rounding::NearestAway => rest >= half,
            _ => rest != 0 && !truncates,
        };
        // The leading bit of `kept`, and a carry out of it, add to the exponent field.
        let magnitude =
            (((leading + bias - 1) as u128) << self.fraction_bits) + kept + u128::from(away);
        sign | magnitude.min((self.infinity() - u64::from(truncates)).into()) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::Rounding::{Down, NearestEven, TowardZero, Up};
    use super::*;
    use crate::random::Random;

    #[test]
    fn rounding_to_nearest_agrees_with_the_host() {
        let mut random = Random::new(1);
        let same = |bits: u64, host: f64| {
            bits == host.to_bits() || (host.is_nan() && f64::from_bits(bits).is_nan())
        };
        for round in 0..100_000 {
            let [a, b, c] = [(); 3].map(|()| f64::from_bits(random.next() >> (round % 3 * 6)));
            let c = if round % 2 == 0 { -(a * b) } else { c };
            assert!(
                same(Format::F64.fma(a, b, c, NearestEven), a.mul_add(b, c)),
                "{a:e} {b:e} {c:e}"
            );
            assert!(same(Format::F64.add(a, c, NearestEven), a + c), "{a:e} {c:e}");
            assert!(same(Format::F64.mul(a, b, NearestEven), a * b), "{a:e} {b:e}");
            assert!(same(Format::F64.div(a, b, NearestEven), a / b), "{a:e} {b:e}");
            assert!(same(Format::F64.sqrt(a, NearestEven), a.sqrt()), "{a:e}");
        }
    }

    #[test]
    fn directed_roundings_enclose_the_exact_product() {
        let mut random = Random::new(2);
        for _ in 0..100_000 {
            let [a, b] = [(); 2].map(|()| Format::F32.decode(random.next()));
            if (a * b).is_finite() {
                let [down, up, zero] = [Down, Up, TowardZero]
                    .map(|mode| f32::from_bits(Format::F32.mul(a, b, mode) as u32));
                assert!(f64::from(down) <= a * b && a * b <= f64::from(up), "{a:e} {b:e}");
                assert!(up == down || up == down.next_up(), "{a:e} {b:e}");
                assert_eq!(zero, if a * b < 0.0 { up } else { down });
            }
        }
    }

    #[test]
    fn every_half_survives_a_round_trip() {
        for format in [Format::F16, Format::BF16] {
            for bits in 0..=0xffff {
                let expected = if bits & 0x7fff > format.infinity() { format.nan() } else { bits };
                assert_eq!(format.encode(format.decode(bits), Up), expected);
            }
        }
    }
}
