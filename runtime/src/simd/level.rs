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
    /// 4 lanes, on 64-bit Arm.
    Neon,
}

/// This architecture's levels. Each needs everything that those before it need.
const LEVELS: &[SimdLevel] = if cfg!(target_arch = "aarch64") {
    &[SimdLevel::Portable, SimdLevel::Neon]
} else {
    &[SimdLevel::Portable, SimdLevel::Avx2, SimdLevel::Avx512]
};

impl SimdLevel {
    /// The level that kernels use by default: the widest that this CPU has.
    ///
    /// The environment variable `OPSMITH_SIMD` (`portable`, `avx2`, `avx512` or `neon`) caps it.
    /// The variable is read once, and any other value is reported on standard error and ignored.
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
                return if avx512 { LEVELS } else { &LEVELS[..2] };
            }
        }
        if cfg!(all(target_arch = "aarch64", target_feature = "neon")) {
            LEVELS
        } else {
            &LEVELS[..1]
        }
    }

    /// The lanes of a vector at this level.
    pub(crate) const fn lanes(self) -> usize {
        match self {
            Self::Portable => 1,
            Self::Avx2 => 8,
            Self::Avx512 => 16,
            Self::Neon => 4,
        }
    }

    const fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
            Self::Neon => "neon",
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
        None => {
            let names: Vec<_> = LEVELS.iter().map(|level| level.name()).collect();
            Err(format!("ignoring OPSMITH_SIMD={cap}: expected one of {}", names.join(", ")))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variable_lowers_the_level_but_never_raises_it() {
        assert_eq!(capped(LEVELS, "").ok().as_ref(), LEVELS.last());
        assert_eq!(capped(LEVELS, LEVELS[1].name()), Ok(LEVELS[1]));
        assert_eq!(capped(LEVELS, "Portable"), Ok(SimdLevel::Portable));
        assert_eq!(capped(&LEVELS[..1], LEVELS[1].name()), Ok(SimdLevel::Portable));
        assert!(capped(LEVELS, "sse").unwrap_err().contains("OPSMITH_SIMD=sse"));
        assert!(SimdLevel::available().contains(&SimdLevel::best()));
    }
}
