//! Choosing an instruction set at run time.

use std::sync::OnceLock;
use std::{env, fmt};

/// An instruction set that CPU kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SimdLevel {
    /// Scalar code, which runs on any target.
    Portable,
    /// 8 lanes, with AVX2, FMA, F16C, BMI1 and BMI2.
    Avx2,
    /// 16 lanes, with those and AVX-512 F, VL, DQ and BW.
    Avx512,
}

/// Each level needs everything that those before it need.
const LEVELS: [SimdLevel; 3] = [SimdLevel::Portable, SimdLevel::Avx2, SimdLevel::Avx512];

impl SimdLevel {
    /// The level that kernels use by default: the widest that this CPU has.
    ///
    /// The environment variable `OPSMITH_SIMD` (`portable`, `avx2` or `avx512`) caps it. The
    /// variable is read once, and any other value is reported on standard error and ignored.
    pub fn best() -> Self {
        static BEST: OnceLock<SimdLevel> = OnceLock::new();
        *BEST.get_or_init(|| {
            let available = Self::available();
            let cap = env::var_os("OPSMITH_SIMD").unwrap_or_default();
            capped(available, &cap.to_string_lossy()).unwrap_or_else(|message| {
                eprintln!("opsmith: {message}");
                available[available.len() - 1]
            })
        })
    }

    /// The levels that this CPU can run, narrowest first, whatever `OPSMITH_SIMD` says.
    pub fn available() -> &'static [Self] {
        #[cfg(target_arch = "x86_64")]
        {
            macro_rules! has {
                ($($feature:tt)*) => { $(is_x86_feature_detected!($feature))&&* };
            }
            if has!("avx2" "fma" "f16c" "bmi1" "bmi2") {
                let avx512 = has!("avx512f" "avx512vl" "avx512dq" "avx512bw");
                return if avx512 { &LEVELS } else { &LEVELS[..2] };
            }
        }
        &LEVELS[..1]
    }

    /// The lanes of a vector at this level.
    pub const fn lanes(self) -> usize {
        match self {
            Self::Portable => 1,
            Self::Avx2 => 8,
            Self::Avx512 => 16,
        }
    }

    const fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
        }
    }
}

impl fmt::Display for SimdLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The widest of `available` that is no wider than the level named `cap`, if that is not empty.
fn capped(available: &[SimdLevel], cap: &str) -> Result<SimdLevel, String> {
    let widest = available.len() - 1;
    match LEVELS.iter().position(|level| level.name().eq_ignore_ascii_case(cap)) {
        Some(limit) => Ok(available[widest.min(limit)]),
        None if cap.is_empty() => Ok(available[widest]),
        None => Err(format!("ignoring OPSMITH_SIMD={cap}: expected portable, avx2 or avx512")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variable_lowers_the_level_but_never_raises_it() {
        assert_eq!(capped(&LEVELS, ""), Ok(SimdLevel::Avx512));
        assert_eq!(capped(&LEVELS, "avx2"), Ok(SimdLevel::Avx2));
        assert_eq!(capped(&LEVELS, "Portable"), Ok(SimdLevel::Portable));
        assert_eq!(capped(&LEVELS[..2], "avx512"), Ok(SimdLevel::Avx2));
        assert!(capped(&LEVELS, "sse").unwrap_err().contains("OPSMITH_SIMD=sse"));
        assert!(SimdLevel::available().contains(&SimdLevel::best()));
    }
}
