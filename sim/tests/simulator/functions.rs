//! CUDA's mathematical functions against Rust's, which exercises most of the instruction set.

use crate::harness::{Buffer, Module, compile, random_words};

/// An expression in `a` and `b`, its reference, and its error bound in units in the last place.
type Case = (&'static str, fn(f64, f64) -> f64, f64);

const CASES: &[Case] = &[
    ("exp(a)", |a, _| a.exp(), 2.0),
    ("exp2(a)", |a, _| a.exp2(), 2.0),
    ("expm1(a)", |a, _| a.exp_m1(), 2.0),
    ("log(a)", |a, _| a.ln(), 2.0),
    ("log1p(a)", |a, _| a.ln_1p(), 2.0),
    ("log2(a)", |a, _| a.log2(), 2.0),
    ("log10(a)", |a, _| a.log10(), 2.0),
    ("pow(a, b)", f64::powf, 4.0),
    ("sin(a)", |a, _| a.sin(), 2.0),
    ("cos(a)", |a, _| a.cos(), 2.0),
    ("tan(a)", |a, _| a.tan(), 4.0),
    ("asin(a)", |a, _| a.asin(), 2.0),
    ("acos(a)", |a, _| a.acos(), 2.0),
    ("atan(a)", |a, _| a.atan(), 2.0),
    ("atan2(a, b)", f64::atan2, 3.0),
    ("sinh(a)", |a, _| a.sinh(), 3.0),
    ("cosh(a)", |a, _| a.cosh(), 2.0),
    ("tanh(a)", |a, _| a.tanh(), 2.0),
    ("erf(a)", |a, _| libm::erf(a), 2.0),
    ("erfc(a)", |a, _| libm::erfc(a), 5.0),
    ("tgamma(a)", |a, _| libm::tgamma(a), 10.0),
    ("lgamma(fabs(a) + 4)", |a, _| libm::lgamma(a.abs() + 4.0), 8.0),
    ("rsqrt(a)", |a, _| a.sqrt().recip(), 2.0),
    ("cbrt(a)", |a, _| a.cbrt(), 2.0),
    ("hypot(a, b)", f64::hypot, 3.0),
    ("sqrt(a)", |a, _| a.sqrt(), 0.0),
    ("a / b", |a, b| a / b, 0.0),
    ("fmod(a, b)", |a, b| a % b, 0.0),
    ("remainder(a, b)", libm::remainder, 0.0),
    ("floor(a)", |a, _| a.floor(), 0.0),
    ("ceil(a)", |a, _| a.ceil(), 0.0),
    ("trunc(a)", |a, _| a.trunc(), 0.0),
    ("round(a)", |a, _| a.round(), 0.0),
    ("rint(a)", |a, _| a.round_ties_even(), 0.0),
    ("fmin(a, b)", f64::min, 0.0),
    ("fmax(a, b)", f64::max, 0.0),
    ("copysign(a, b)", f64::copysign, 0.0),
    ("ldexp(a, -70)", |a, _| libm::ldexp(a, -70), 0.0),
    (
        "isnan(a) + 2 * isinf(b)",
        |a, b| f64::from(u8::from(a.is_nan()) + 2 * u8::from(b.is_infinite())),
        0.0,
    ),
];

/// Special values in every pairing, then ordinary magnitudes, then all magnitudes.
fn inputs(any_bits: impl Fn(u64) -> f64) -> Vec<[f64; 2]> {
    let special = [
        0.0,
        -0.0,
        1.0,
        -1.0,
        0.5,
        2.5,
        -3.0,
        88.0,
        -100.0,
        1e-40,
        1e30,
        f64::INFINITY,
        -f64::INFINITY,
        f64::NAN,
    ];
    let mut pairs: Vec<_> = special.iter().flat_map(|&a| special.map(|b| [a, b])).collect();
    let ordinary = |word: u64| f64::from(word as i32) / f64::from(1u32 << (24 + (word >> 61)));
    for (index, (a, b)) in random_words(1).zip(random_words(2)).take(1000).enumerate() {
        pairs.push(if index % 2 == 0 { [a, b].map(ordinary) } else { [a, b].map(&any_bits) });
    }
    pairs
}

fn check<T: Copy + Default + Into<f64>>(
    name: &str,
    options: &[&str],
    narrow: fn(f64) -> T,
    next_up: fn(T) -> T,
) {
    let body: String =
        CASES.iter().map(|(expression, ..)| format!("*out++ = {expression};\n")).collect();
    let source = format!(
        "KERNEL all(const {name}* in, {name}* out, int n) {{
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i >= n) return;
            {name} a = in[2 * i], b = in[2 * i + 1];
            out += i * {};
            {body}
        }}",
        CASES.len()
    );
    let any_bits = |word| {
        if name == "float" { f32::from_bits(word as u32).into() } else { f64::from_bits(word) }
    };
    let inputs: Vec<[T; 2]> = inputs(any_bits).into_iter().map(|pair| pair.map(narrow)).collect();
    let (input, output) =
        (Buffer::from(&inputs), Buffer::<T>::uninitialised(inputs.len() * CASES.len()));
    let count = inputs.len() as u32;
    let module = Module::load(&compile(&source, options)).unwrap();
    module
        .run("all", count.div_ceil(96), 96, &[input.address, output.address, count.into()])
        .unwrap();

    for (pair, results) in inputs.iter().zip(output.read().chunks(CASES.len())) {
        let [a, b] = pair.map(Into::into);
        for (&(expression, reference, ulps), &found) in CASES.iter().zip(results) {
            let (found, expected): (f64, f64) = (found.into(), narrow(reference(a, b)).into());
            let ulp = next_up(narrow(expected.abs())).into() - expected.abs();
            let agrees = found == expected
                || (found.is_nan() && expected.is_nan())
                || (found - expected).abs() <= ulps * ulp;
            assert!(
                agrees,
                "{name} {expression} at a = {a:e}, b = {b:e}: {found:e}, not {expected:e}"
            );
        }
    }
}

#[test]
fn single_precision() {
    check("float", &["-arch=compute_90", "-lineinfo"], |value| value as f32, f32::next_up);
}

#[test]
fn double_precision() {
    check("double", &["-arch=compute_80"], |value| value, f64::next_up);
}

#[test]
fn fast_math_is_within_its_documented_error() {
    let source = "KERNEL fast(float* x) {
        float a = x[threadIdx.x];
        x[threadIdx.x] = expf(a) + logf(a) + sinf(a) * cosf(a) + sqrtf(a) / a + tanhf(a) + rsqrtf(a) + powf(a, 1.5f);
    }";
    let values: Vec<f32> = (1..=64).map(|step| step as f32 / 20.0).collect();
    let buffer = Buffer::from(&values);
    Module::load(&compile(source, &["--use_fast_math"]))
        .unwrap()
        .run("fast", 1, 64, &[buffer.address])
        .unwrap();
    for (a, found) in values.into_iter().zip(buffer.read()) {
        let expected =
            a.exp() + a.ln() + a.sin() * a.cos() + 2.0 / a.sqrt() + a.tanh() + a.powf(1.5);
        assert!((found - expected).abs() < 1e-5 * expected.abs(), "{a}: {found}, not {expected}");
    }
}
