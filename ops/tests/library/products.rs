//! Matrix products and convolutions.

use opsmith::prelude::*;
use opsmith::testing::{Input, Sample, assert_close, devices};
use opsmith::{Arguments, Result, bf16, ops};

type Given = Arguments<Input>;

pub fn matrices(s: &mut Sample) -> Given {
    let [g, m, k, n] = s.sizes();
    Given::new().input("a", s.normal([g, m, k])).input("b", s.normal([1, k, n]))
}

pub fn convolution(s: &mut Sample) -> Given {
    let [n, k, o, w] = s.sizes();
    Given::new()
        .input("x", s.normal([n, 2 * k, 3, w]))
        .input("weight", s.normal([2 * o, k, 2, 2]))
        .input("bias", s.normal([2 * o]))
        .attribute("stride", "2,1")
        .attribute("padding", "0,1")
        .attribute("dilation", "1,2")
        .attribute("groups", 2)
}

/// The offsets stay clear of whole numbers, where the gradient jumps. They are 32nds, so that f32
/// adds them to a position exactly and samples the same point as f64.
pub fn deformation(s: &mut Sample) -> Given {
    let [n, c, o, w] = s.sizes();
    let offset =
        Input::from_fn([n, 8, 2, w + 1], |at| (at % 3) as f64 - s.number(7.0..26.0).floor() / 32.0);
    Given::new()
        .input("x", s.normal([n, c, 3, w]))
        .input("offset", offset)
        .input("weight", s.normal([o, c, 2, 2]))
        .input("mask", s.uniform([n, 4, 2, w + 1], 0.0..1.0))
        .attribute("stride", "1,1")
        .attribute("padding", "0,1")
        .attribute("dilation", "1,1")
}

/// Small whole numbers, of which every sum here is exact.
fn whole_numbers(shape: [usize; 4], device: &Device) -> Result<Tensor<f32, Rank4>> {
    let values =
        (0..shape.iter().product::<usize>()).map(|at| ((at * at + at / 7) % 5) as f32 - 2.0);
    Ok(Tensor::from_vec(values.collect(), shape, device)?.tracked())
}

/// A result, and the gradients of half its sum of squares.
fn with_gradients(
    y: &Tensor<f32, Rank4>,
    inputs: [&Tensor<f32, Rank4>; 2],
) -> Result<[Vec<f32>; 3]> {
    let gradients = y.backward_with(&y.detach())?;
    Ok([y.to_vec()?, gradients.of(inputs[0])?.to_vec()?, gradients.of(inputs[1])?.to_vec()?])
}

#[test]
fn a_convolution_and_its_gradients_are_their_definition() -> Result<()> {
    let (channels, filters, side, places) = (9, 10, 11, 6);
    for (device, groups) in devices().iter().flat_map(|device| [(device, 1), (device, 2)]) {
        let x = whole_numbers([2, groups * channels, side, side], device)?;
        let weight = whole_numbers([groups * filters, channels, 3, 3], device)?;
        let bias = Tensor::ones([groups * filters], device)?;
        let y = ops::conv2d(&x, &weight, Some(&bias), [2, 2], [1, 1], [1, 1], groups)?;
        let found = with_gradients(&y, [&x, &weight])?;

        let (x, weight) = (x.to_vec()?, weight.to_vec()?);
        let mut expected = [vec![1.0; found[0].len()], vec![0.0; x.len()], vec![0.0; weight.len()]];
        for (at, seed) in found[0].iter().enumerate() {
            let (plane, row, column) = (at / (places * places), at / places % places, at % places);
            for tap in 0..channels * 9 {
                let [h, w] = [(row, tap / 3 % 3), (column, tap % 3)].map(|(at, tap)| 2 * at + tap);
                if (1..=side).contains(&h) && (1..=side).contains(&w) {
                    let in_x =
                        ((plane / filters * channels + tap / 9) * side + h - 1) * side + w - 1;
                    let in_weight = plane % (groups * filters) * channels * 9 + tap;
                    expected[0][at] += x[in_x] * weight[in_weight];
                    expected[1][in_x] += seed * weight[in_weight];
                    expected[2][in_weight] += seed * x[in_x];
                }
            }
        }
        assert!(found == expected, "{groups} groups on {device:?}");
    }
    Ok(())
}

#[test]
fn taps_that_do_not_move_make_a_plain_convolution() -> Result<()> {
    for device in devices() {
        let (x, weight) =
            (whole_numbers([2, 8, 7, 9], &device)?, whole_numbers([9, 8, 3, 3], &device)?);
        let still = Tensor::zeros([2, 18, 7, 9], &device)?;
        let moved = ops::deform_conv2d(&x, &still, &weight, None, [1, 1], [1, 1], [1, 1])?;
        let plain = ops::conv2d(&x, &weight, None, [1, 1], [1, 1], [1, 1], 1)?;
        assert!(with_gradients(&moved, [&x, &weight])? == with_gradients(&plain, [&x, &weight])?);
    }
    Ok(())
}

#[test]
fn a_stretched_factor_gets_the_sum_of_its_gradients() -> Result<()> {
    for device in devices() {
        let (a, b) =
            (whole_numbers([3, 1, 12, 10], &device)?, whole_numbers([1, 9, 10, 11], &device)?);
        let stretched = with_gradients(&ops::matmul(&a, &b)?, [&a, &b])?;
        let whole_a = (&a + &Tensor::zeros([3, 9, 12, 10], &device)?)?;
        let whole_b = (&b + &Tensor::zeros([3, 9, 10, 11], &device)?)?;
        assert!(stretched == with_gradients(&ops::matmul(&whole_a, &whole_b)?, [&a, &b])?);
    }
    Ok(())
}

#[test]
fn half_types_are_rounded_once() -> Result<()> {
    // A sum in bf16 would stop at 256.
    for device in devices() {
        let ones = |shape| Tensor::<bf16, Rank2>::ones(shape, &device);
        assert_close(&ops::matmul(&ones([8, 1024])?, &ones([1024, 8])?)?, &[1024.0; 64], 0.0);
    }
    Ok(())
}

#[test]
fn a_window_that_cannot_slide_is_refused() -> Result<()> {
    let cpu = Device::cpu();
    let zeros = |shape: [usize; 4]| Tensor::<f32, _>::zeros(shape, &cpu);
    let (x, weight) = (zeros([1, 4, 5, 5])?, zeros([3, 2, 3, 3])?);
    let refusal = |stride, padding, dilation, groups| {
        let result =
            ops::conv2d(&x, &weight, None, [stride; 2], [padding; 2], [dilation; 2], groups);
        result.unwrap_err().to_string()
    };
    assert!(refusal(0, 0, 1, 2).contains("`stride`"));
    assert!(refusal(1, 0, 0, 2).contains("`dilation`"));
    assert!(refusal(1, 0, 1, 0).contains("`groups`"));
    assert!(refusal(1, 0, 1, 1).contains("`x` has 4 channels"));
    assert!(refusal(1, 0, 1, 2).contains("the 3 filters"));

    let weight = zeros([3, 4, 3, 3])?;
    let wide = ops::conv2d(&x, &weight, None, [1, 1], [0, 0], [1, 3], 1);
    assert!(wide.unwrap_err().to_string().contains("spans 3 by 7"));
    let offset = zeros([1, 18, 5, 5])?;
    let misfit = ops::deform_conv2d(&x, &offset, &weight, None, [1, 1], [0, 0], [1, 1]);
    assert!(misfit.unwrap_err().to_string().contains("offset"));
    Ok(())
}
