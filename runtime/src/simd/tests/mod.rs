//! One test body for every level that this CPU has, checked against scalar Rust.

/// Defines a test for each body, which is generic over `S`.
macro_rules! at_every_level {
    ($(fn $name:ident<S>() $body:block)*) => {$(
        #[test]
        fn $name() {
            fn body<S: Simd>() $body
            for level in $crate::SimdLevel::available() {
                println!("at {level}");
                match level {
                    #[cfg(target_arch = "x86_64")]
                    $crate::SimdLevel::Avx2 => {
                        body::<$crate::simd::avx2::Avx2>();
                        body::<$crate::simd::avx2::Paired>();
                    }
                    #[cfg(target_arch = "x86_64")]
                    $crate::SimdLevel::Avx512 => body::<$crate::simd::avx512::Avx512>(),
                    #[cfg(target_arch = "aarch64")]
                    $crate::SimdLevel::Neon => body::<$crate::simd::neon::Neon>(),
                    _ => body::<$crate::simd::One>(),
                }
            }
        }
    )*};
}

mod accumulate;
mod arithmetic;
mod kernels;
mod math;
mod memory;

use super::{Lane, MAX_LANES, Simd, V};

type Binary<S, C, D> = fn(V<S, C>, V<S, C>) -> V<S, D>;

/// A vector of `values`, repeated as needed.
fn vector<S: Simd, C: Lane>(values: &[C]) -> V<S, C> {
    V::from_array(&std::array::from_fn(|lane| values[lane % values.len()]))
}

fn values<S: Simd, C: Lane>(vector: V<S, C>) -> Vec<C> {
    vector.to_array()[..S::LANES].to_vec()
}

/// Applies `function` to all `inputs`, a vector at a time.
fn apply<S: Simd, C: Lane, D: Lane>(inputs: &[(C, C)], function: Binary<S, C, D>) -> Vec<D> {
    let mut results = Vec::with_capacity(inputs.len());
    for chunk in inputs.chunks(S::LANES) {
        let pairs: [_; MAX_LANES] = std::array::from_fn(|lane| chunk[lane % chunk.len()]);
        let (a, b) = (pairs.map(|pair| pair.0), pairs.map(|pair| pair.1));
        let result = function(V::from_array(&a), V::from_array(&b));
        results.extend_from_slice(&result.to_array()[..chunk.len()]);
    }
    results
}

fn all_pairs<C: Copy>(values: &[C]) -> Vec<(C, C)> {
    values.iter().flat_map(|&a| values.iter().map(move |&b| (a, b))).collect()
}

/// Equality that tells zeros apart and takes all NaNs for one.
fn same<T: std::fmt::Debug + ?Sized>(a: &T, b: &T) -> bool {
    format!("{a:?}") == format!("{b:?}")
}

/// Well-mixed bits, by SplitMix64.
fn noise(index: u64) -> u64 {
    let bits = index.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let bits = (bits ^ bits >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    bits ^ bits >> 31
}

/// A number in `low..high`.
fn between(low: f64, high: f64, index: u64) -> f64 {
    low + (high - low) * (noise(index) >> 11) as f64 / (1u64 << 53) as f64
}

/// Floats at which some operation changes its behaviour, in f32 or in f64.
fn edge_floats() -> Vec<f64> {
    let small = [0.0, 5e-324, 1e-45, 1e-39, 0.1, 0.499_999_97, 0.5f64.next_down(), 0.5, 1.0, 1.5];
    let middle = [2.0, 2.5, 3.0, 7.0, 255.5, 256.0, 8_388_609.0, 2_147_483_647.5, 2_147_483_648.0];
    let large = [4_503_599_627_370_497.0, 1e18, i64::MAX as f64, 3e38, f64::MAX, f64::INFINITY];
    let sizes = small.into_iter().chain(middle).chain(large);
    sizes.flat_map(|size| [size, -size]).chain([f64::NAN]).collect()
}

fn edge_integers() -> Vec<i64> {
    let small = [0, 1, 2, 3, 7, 31, 33, 65, 128, 255, (1 << 24) + 1, (1 << 31) - 1, 1 << 31];
    // The third rounds differently to f32 if it goes through f64.
    let large = [0x1_2345_6789, (1 << 53) + 1, (1 << 60) + (1 << 36) + 1, i64::MAX];
    small.into_iter().chain(large).flat_map(|size| [size, -size]).chain([i64::MIN]).collect()
}
