use super::*;
use crate::primitives::testing::{Array, assert_fits_registers, devices, random};

fn check(gpu: Option<&Gpu>, flags: &[u8]) {
    let expected: Vec<_> =
        (0..).zip(flags).filter(|(_, flag)| **flag != 0).map(|(at, _)| at).collect();
    let mut mask = Array::input(gpu, flags);
    // SAFETY: the mask has this length.
    let counted = unsafe { count(gpu, mask.address(), flags.len()) }.unwrap();
    assert_eq!(counted.total(), expected.len());
    // One element more than is needed shows whether anything is written past the end.
    let mut out = Array::input(gpu, &vec![-1_i64; counted.total() + 1]);
    // SAFETY: there is room for the total.
    unsafe { counted.write(out.address()) }.unwrap();
    assert!(out.into_vec() == [expected, vec![-1]].concat(), "{} flags on {gpu:?}", flags.len());
}

#[test]
fn every_length_and_density_compacts() {
    for gpu in devices() {
        for n in [0, 1, 31, 63, 64, 65, 1024, 1025, 16_384, 40_001] {
            for percent in [0, 1, 10, 60, 100] {
                check(gpu.as_deref(), &random(n, |word| u8::from(word % 100 < percent)));
            }
        }
    }
}

#[test]
fn any_byte_but_zero_is_true() {
    for gpu in devices() {
        for n in [63, 1000] {
            check(
                gpu.as_deref(),
                &random(n, |word| [0, 1, 2, 0x7f, 0x80, 0xff][word as usize % 6]),
            );
        }
    }
}

#[test]
fn a_long_mask_with_empty_stretches_compacts() {
    let mut flags = random(1_100_000, |word| u8::from(word % 10 == 0));
    flags[20_000..1_000_000].fill(0);
    for gpu in devices() {
        check(gpu.as_deref(), &flags);
    }
}

#[test]
fn the_kernels_fit_in_registers() {
    assert_fits_registers(cuda::KERNELS, 2);
}
