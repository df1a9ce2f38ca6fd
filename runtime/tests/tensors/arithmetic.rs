use opsmith::{Device, Error, Rank2, Result, Tensor, bf16, f16, find_nan, find_non_finite, s};

use crate::{devices, refusal};

fn matrix<const N: usize>(rows: &[[f64; N]], device: &Device) -> Tensor<f64, Rank2> {
    Tensor::from_slice(rows.as_flattened(), [rows.len(), N], device).unwrap()
}

#[test]
fn operators_broadcast_and_their_gradients_sum() -> Result<()> {
    for device in devices() {
        let a = matrix(&[[1.0], [2.0]], &device).tracked();
        let b = matrix(&[[1.0, 2.0, 4.0]], &device).tracked();
        let y = (((&a * &b)? + (&a / &b)?)? - &a)?;
        assert_eq!(y.to_vec()?, [1.0, 1.5, 3.25, 2.0, 3.0, 6.5]);
        let grads = y.sum_all()?.backward()?;
        assert_eq!(grads.of(&a)?.to_vec()?, [5.75, 5.75]);
        assert_eq!(grads.of(&b)?.to_vec()?, [0.0, 2.25, 2.8125]);
    }
    Ok(())
}

#[test]
fn every_pattern_of_stretched_axes_gets_its_gradient() -> Result<()> {
    let full = [2, 3, 4, 5];
    for device in devices() {
        let seed = Tensor::from_fn(full, &device, |at| (at % 7) as f64)?;
        for pattern in 0..256 {
            let shape =
                |bits: usize| [0, 1, 2, 3].map(|k| if bits >> k & 1 == 1 { full[k] } else { 1 });
            let a = Tensor::from_fn(shape(pattern % 16), &device, |at| at as f64)?.tracked();
            let b = Tensor::from_fn(shape(pattern / 16), &device, |at| at as f64 + 1.0)?.tracked();
            let stretched = (&a * &b)?.broadcast_to(full)?;
            let plain = (a.broadcast_to(full)? * b.broadcast_to(full)?)?;
            assert_eq!(stretched.to_vec()?, plain.to_vec()?, "pattern {pattern}");
            let (found, expected) = (stretched.backward_with(&seed)?, plain.backward_with(&seed)?);
            for input in [&a, &b] {
                assert_eq!(
                    found.of(input)?.to_vec()?,
                    expected.of(input)?.to_vec()?,
                    "pattern {pattern}"
                );
            }
        }
    }
    Ok(())
}

#[test]
fn numbers_stand_on_either_side() -> Result<()> {
    for device in devices() {
        let x = matrix(&[[1.0, 2.0]], &device).tracked();
        let y = (-(((1.0 - (4.0 / &x)?)? * 2)? + 0.5_f32)?)?;
        assert_eq!(y.to_vec()?, [5.5, 1.5]);
        assert_eq!(y.sum(1)?.backward()?.of(&x)?.to_vec()?, [-8.0, -2.0]);

        let counts = Tensor::<u8, _>::arange(3, &device)?;
        assert_eq!((&counts - 1)?.to_vec()?, [255, 0, 1]);
        assert_eq!(refusal(&counts + 300), "add: `number` is 300, which does not fit u8");
        assert_eq!(refusal(6 / &counts), "div: integer division by zero");
    }
    Ok(())
}

#[test]
fn an_empty_result_gives_zero_gradients() -> Result<()> {
    for device in devices() {
        let bias = matrix(&[[1.0, 2.0]], &device).tracked();
        let loss = (matrix::<2>(&[], &device) + &bias)?.sum_all()?;
        assert_eq!(loss.to_scalar()?, 0.0);
        assert_eq!(loss.backward()?.of(&bias)?.to_vec()?, [0.0, 0.0]);
    }
    Ok(())
}

#[test]
fn the_gradient_of_a_broadcast_half_tensor_rounds_once() -> Result<()> {
    let x = Tensor::<bf16, _>::ones([1, 2, 1], &Device::cpu())?.tracked();
    let wide = x.broadcast_to([257, 2, 3])?;
    let gradient = wide.backward_with(&wide.ones_like()?)?.of(&x)?;
    assert_eq!(gradient.to_vec()?, [bf16::from_f32(771.0); 2]);
    Ok(())
}

#[test]
fn terms_too_small_for_a_half_type_still_add_up() -> Result<()> {
    for device in devices() {
        let tiny = f16::from_f32(2f32.powi(-13));
        let rows = Tensor::full(tiny, [4096, 3], &device)?;
        let weight = Tensor::<f16, _>::ones([1, 3], &device)?.tracked();
        let gradient = (&rows * &weight)?.backward_with(&rows)?.of(&weight)?;
        assert_eq!(gradient.to_vec()?, [f16::from_f32(2f32.powi(-14)); 3]);
    }
    Ok(())
}

#[test]
fn a_second_backward_through_an_op_names_it() -> Result<()> {
    let x = matrix(&[[3.0]], &Device::cpu()).tracked();
    let loss = (&x * &x)?;
    assert_eq!(loss.backward()?.of(&x)?.to_scalar()?, 6.0);
    assert!(refusal(loss.backward()).contains("an earlier backward has freed what `mul` at"));
    Ok(())
}

#[test]
fn an_assignment_cannot_corrupt_a_saved_value() -> Result<()> {
    let x = matrix(&[[3.0]], &Device::cpu()).tracked();
    let mut factor = matrix(&[[5.0]], &Device::cpu());
    let loss = (&x * &factor)?;
    factor.fill(s![], 0.0)?;
    assert_eq!(loss.backward()?.of(&x)?.to_scalar()?, 5.0);
    Ok(())
}

#[test]
fn a_bad_index_or_mask_leaves_the_tensor_untouched() -> Result<()> {
    for device in devices() {
        let mut x = matrix(&[[1.0], [2.0], [3.0]], &device);
        let values = matrix(&[[8.0], [9.0]], &device);
        let index = Tensor::from_vec(vec![0, 37], [2], &device)?;
        let message = refusal(x.assign_indexed(s![1..], &index, &values));
        assert_eq!(
            message,
            "assign_indexed: index 37 is outside axis 0 of `target`, whose size is 2"
        );
        let mask = Tensor::ones([3], &device)?;
        assert!(
            refusal(x.assign_masked(s![], &mask, &values))
                .contains("[2, 1] does not broadcast to [3, 1]")
        );
        assert!(refusal(x.fill_masked(s![1..], &mask, 0.0)).contains("`mask` has shape [3]"));
        assert_eq!(x.to_vec()?, [1.0, 2.0, 3.0]);

        x.fill_masked(s![], &Tensor::from_vec(vec![true, false, true], [3, 1], &device)?, 0.0)?;
        assert_eq!(x.to_vec()?, [0.0, 2.0, 0.0]);
    }
    Ok(())
}

#[test]
fn the_first_non_finite_value_is_found_forward_and_backward() -> Result<()> {
    for device in devices() {
        let x = matrix(&[[1.0, 2.0], [0.0, 4.0]], &device);
        let message = refusal(find_non_finite(|| 1.0 / &x));
        assert_eq!(message, "div: the output, shape [2, 2], has inf at [1, 0]");
        let infinite = find_nan(|| 1.0 / &x)?;
        let message = refusal(find_nan(|| &infinite * &x));
        assert_eq!(
            message,
            "mul: the output, shape [2, 2], has NaN at [1, 0]; `a` already had inf at [1, 0]"
        );

        let tiny = matrix(&[[1.0, 1e-200]], &device).tracked();
        let (y, line) = (find_non_finite(|| 1.0 / &tiny)?, line!());
        let Err(Error::NonFinite(report)) = y.sum_all()?.backward() else {
            panic!("nothing was found")
        };
        assert_eq!(
            report.message(),
            "in the backward, the gradient of `b`, shape [1, 2], has -inf at [0, 1]"
        );
        assert_eq!((report.op(), report.location().map(|at| at.line())), (Some("div"), Some(line)));
    }
    Ok(())
}
