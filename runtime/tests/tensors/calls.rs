//! The items that `#[op]` generates, and how their arguments are bound.

#![forbid(unsafe_code)]
#![warn(clippy::pedantic)]
#![allow(clippy::float_cmp, reason = "every value here is exact")]

use opsmith::op;
use opsmith::{Arguments, DType, Device, Error, Gradients, ParamKind, Result, Size, Tensor};
use opsmith::{Rank1, Rank2, Rank3, Rank4, RankDyn};

use crate::{devices, refusal};

/// Scales and shifts the last axis.
#[op]
fn affine<T: Float>(
    x: Tensor<T, [B], D>,
    weight: Tensor<T, D>,
    bias: Option<Tensor<T, D>>,
    gain: T,
) -> Tensor<T, [B], D> {
    tensor(|b: B, d: D| {
        let scaled = x[[b, d]] * weight[d] * gain;
        if let Some(bias) = bias { scaled + bias[d] } else { scaled }
    })
}

#[op]
fn peak<T: Num>(
    x: Tensor<T, [A], D, [B]>,
    axis: Axis<D>,
) -> (Tensor<T, [A], [B]>, Tensor<i64, [A], [B]>) {
    tensor(|a: A, b: B| (max(|d: D| x[[a, d, b]]), argmax(|d: D| x[[a, d, b]]) as i64))
}

#[op]
fn stack<T: Element>(xs: &[Tensor<T, [A], [B]>; L], axis: Axis<L>) -> Tensor<T, [A], L, [B]> {
    tensor(|a: A, l: L, b: B| xs[l][[a, b]])
}

#[op]
fn embed<T: Float>(index: Tensor<i64, [I]>, table: Tensor<T, N, [R]>) -> Tensor<T, [I], [R]> {
    tensor(|i: I, r: R| table[[index[i], r]])
}

#[op]
fn pick<T: Float>(x: Tensor<T, [G; R], [B]>, index: Tensor<i64, M, R>) -> Tensor<T, M, [B]> {
    tensor(|m: M, b: B| x[[G::at(|r| index[[m, r]]), b]])
}

#[op]
fn positives(x: Tensor<f32, N>) -> Tensor<f32, K> {
    let kept: Tensor<i64, K> = filter(|n: N| x[n] > 0.0);
    tensor(|k: K| x[kept[k]])
}

#[op]
fn ramp<To: Float>(size: [usize; 2]) -> Tensor<To, H, W> {
    dim!(H = size[0]);
    dim!(W = size[1]);
    tensor(|h: H, w: W| (h as i64 * W + w as i64) as To)
}

#[op]
fn descend<T: Float>(weight: &mut Tensor<T, [G]>, gradient: Tensor<T, [G]>, rate: T) {
    require!(rate >= 0.0, "`rate` is {rate}, but must not be negative");
    weight = tensor(|g: G| weight[g] - rate * gradient[g]);
}

#[op]
fn exchange(a: &mut Tensor<f32, N>, b: &mut Tensor<f32, N>) {
    (a, b) = tensor(|n: N| (b[n], a[n]));
}

#[op]
fn tally(total: &mut Tensor<f32, N>, x: Tensor<f32, N>) -> Tensor<f32, N> {
    total = tensor(|n: N| total[n] + x[n]);
    tensor(|n: N| 2.0 * x[n])
}

fn vector(values: &[f32], device: &Device) -> Tensor<f32, Rank1> {
    Tensor::from_slice(values, [values.len()], device).unwrap()
}

#[test]
fn ranks_are_in_the_types() -> Result<()> {
    let cpu = Device::cpu();
    let x: Tensor<f32, Rank3> = Tensor::zeros([2, 3, 4], &cpu)?;
    let index: Tensor<i64, Rank2> = Tensor::zeros([5, 2], &cpu)?;
    let (values, _): (Tensor<f32, Rank2>, Tensor<i64, Rank2>) = peak(&x, -2)?;
    assert_eq!(values.dims(), [2, 4]);
    let stacked: Tensor<f32, Rank4> = stack(&[x.clone(), x.clone()], -1)?;
    assert_eq!(stacked.dims(), [2, 3, 4, 2]);
    let embedded: Tensor<f32, Rank4> = embed(&index, &x)?;
    assert_eq!(embedded.dims(), [5, 2, 3, 4]);
    let picked: Tensor<f32, Rank2> = pick::<_, 2, _>(&x, &index)?;
    assert_eq!(picked.dims(), [5, 4]);
    let erased: Tensor<f32, RankDyn> = embed(&index, &x.into_dyn())?;
    assert_eq!(erased.shape(), [5, 2, 3, 4]);
    Ok(())
}

#[test]
fn a_shape_error_names_the_op_the_argument_both_sizes_and_the_line() -> Result<()> {
    assert_eq!(
        refusal(affine::infer(&[2, 42], &[20], None, 1.0)),
        "affine: axis 0 of `weight`, shape [20], has size 20, but axis 1 of `x`, shape [2, 42], \
         has size 42, and both are `D`"
    );
    assert_eq!(
        refusal(stack::infer(&[&[171, 4], &[4]], 0)),
        "stack: xs[1] has rank 1, shape [4], but xs[0] has rank 2, shape [171, 4]"
    );
    assert_eq!(
        refusal(peak::infer(&[2, 0, 3], -2)),
        "peak: axis 1 of `x`, shape [2, 0, 3], is empty, so it has no maximum"
    );
    assert!(refusal(peak::infer(&[2, 3], 7)).contains("`axis` is 7, but must be in -2..2"));
    assert!(refusal(affine::infer(&[], &[1], None, 1.0)).contains("needs rank 1 or more"));
    assert!(refusal(stack::infer(&[], 0)).contains("`xs` is empty"));
    assert!(refusal(pick::infer::<2>(&[5, 6], &[9, 1])).contains("has size 1, but `R` is 2"));
    assert!(refusal(ramp::infer([1 << 40, 1 << 40])).contains("too large"));
    assert!(refusal(ramp::<f32>([1 << 40, 1 << 40], &Device::cpu())).contains("too large"));
    assert!(refusal(ramp::infer([usize::MAX, 1])).contains("does not fit i64"));

    let (x, weight) = (vector(&[1.0], &Device::cpu()), Tensor::zeros([2], &Device::cpu())?);
    let Err(Error::Shape(report)) = affine(&x, &weight, None, 1.0) else { panic!("not refused") };
    assert_eq!((report.op(), report.argument()), (Some("affine"), Some("weight")));
    assert!(report.shapes().eq([[2], [1]]));
    Ok(())
}

#[test]
fn a_bad_index_names_the_callers_axis() -> Result<()> {
    for device in devices() {
        let x = Tensor::<f32, _>::zeros([4, 21, 3], &device)?;
        let index = Tensor::from_vec(vec![0, 37], [1, 2], &device)?;
        let message = refusal(pick::<_, 2, _>(&x, &index));
        assert_eq!(message, "pick: index 37 is outside axis 1 of `x`, whose size is 21");
        if device.is_cuda() {
            let message = refusal(pick::<_, 2, _>(&x, &index.to_device(&Device::cpu())?));
            assert_eq!(message, "pick: `index` is on cpu, but `x` is on sim");
        }
    }
    Ok(())
}

#[test]
fn a_data_dependent_size_is_inferred_as_a_bound() -> Result<()> {
    let shape = positives::infer(&[112])?;
    assert_eq!((shape.sizes(), shape.exact()), (&[Size::AtMost(112)][..], None));
    for device in devices() {
        let x = vector(&[1.0, -2.0, 3.0], &device).tracked();
        let kept = positives(&x)?;
        assert_eq!(kept.to_vec()?, [1.0, 3.0]);
        assert_eq!(kept.backward_with(&kept)?.of(&x)?.to_vec()?, [1.0, 0.0, 3.0]);
    }
    Ok(())
}

#[test]
fn forward_and_backward_run_without_the_tape() -> Result<()> {
    for device in devices() {
        let (x, weight) = (vector(&[1.0, 2.0], &device).tracked(), vector(&[3.0, 4.0], &device));
        let (y, saved) = affine::forward(&x, &weight, None, 2.0)?;
        assert!(!y.is_tracked());
        let (d_x, d_weight, d_bias) =
            affine::backward(&saved, &y.ones_like()?, [false, true, true])?;
        assert!(d_x.is_none() && d_bias.is_none());
        assert_eq!(d_weight.unwrap().to_vec()?, [2.0, 4.0]);
        let short = vector(&[1.0], &device);
        assert!(
            refusal(affine::backward(&saved, &short, [true; 3])).contains("seed has shape [1]")
        );
    }
    Ok(())
}

#[test]
fn each_tracked_item_of_a_list_gets_its_gradient() -> Result<()> {
    for device in devices() {
        let (first, last) = (vector(&[1.0], &device).tracked(), vector(&[3.0], &device).tracked());
        let all = stack(&[first.clone(), vector(&[2.0], &device), last.clone(), first.clone()], 0)?;
        let grads = all.backward_with(&all)?;
        assert_eq!((grads.of(&first)?.to_scalar()?, grads.of(&last)?.to_scalar()?), (2.0, 3.0));
    }
    Ok(())
}

#[test]
fn a_parameter_that_is_updated_in_place_stays_itself() -> Result<()> {
    for device in devices() {
        let mut weight = vector(&[8.0], &device).tracked();
        let start = weight.clone();
        for _ in 0..3 {
            let gradient = (&weight * &weight)?.backward()?.of(&start)?;
            descend(&mut weight, &gradient, 0.25)?;
        }
        assert_eq!((weight.to_scalar()?, start.to_scalar()?), (1.0, 8.0));
        let message = refusal(descend(&mut weight, &start, -0.1));
        assert_eq!(message, "descend: `rate` is -0.1, but must not be negative");

        let huge = vector(&[f32::MAX], &device);
        let message = refusal(opsmith::find_non_finite(|| descend(&mut weight, &huge, 2.0)));
        assert_eq!(message, "descend: the new value of `weight`, shape [1], has -inf at [0]");
        assert_eq!(weight.to_scalar()?, 1.0);

        let mut derived = (&weight * 2.0)?;
        descend(&mut derived, &start.detach(), 1.0)?;
        assert!(refusal(derived.backward()).contains("through `descend`"));
    }
    Ok(())
}

#[test]
fn a_path_through_an_update_in_place_is_never_silently_cut() -> Result<()> {
    let x = vector(&[1.0], &Device::cpu()).tracked();
    let (mut first, mut second, mut other) = (x.zeros_like()?, x.zeros_like()?, x.zeros_like()?);
    let once = tally(&mut first, &x)?;
    let twice = tally(&mut second, &once)?;
    exchange(&mut (&x * 3.0)?, &mut other)?;
    for (name, branch) in
        [("tally", once.tracked()), ("tally", twice), ("tally", second), ("exchange", other)]
    {
        assert!(refusal((branch + &x)?.backward()).contains(&format!("through `{name}`")));
    }

    // The state of an optimiser stays a constant beside its parameter and a gradient.
    let (mut weight, mut state) = (x.clone(), x.zeros_like()?);
    exchange(&mut weight, &mut state)?;
    let doubled = tally(&mut state, &x.backward()?.of(&x)?)?;
    assert_eq!((&state * &weight)?.backward()?.of(&weight)?.to_vec()?, [2.0]);
    assert!(refusal(doubled.backward()).contains("from a gradient"));
    Ok(())
}

#[test]
fn a_call_by_name_reads_attributes_and_records() -> Result<()> {
    let cpu = Device::cpu();
    let arguments = Arguments::new().attribute("size", "2, 3").attribute("to", "f16");
    let outputs = ramp::dynamic().call(arguments, &cpu)?;
    assert_eq!((outputs[0].dtype(), outputs[0].shape()), (DType::F16, &[2, 3][..]));

    let (x, weight) = (vector(&[1.0, 2.0], &cpu).tracked(), vector(&[3.0, 4.0], &cpu));
    let inputs = Arguments::new().input("x", x.clone()).input("weight", weight.clone());
    let outputs = affine::dynamic().call(inputs.clone().attribute("gain", "5e-1"), &cpu)?;
    let grads = Gradients::from_seeds(&[(&outputs[0], weight.as_ref())])?;
    assert_eq!(grads.of(&x)?.to_vec()?, [4.5, 8.0]);

    let refusal = |arguments| affine::dynamic().call(arguments, &cpu).unwrap_err().to_string();
    assert_eq!(refusal(inputs.clone()), "affine: the attribute `gain` is missing; it is a number");
    assert!(refusal(inputs.clone().attribute("gain", "1,2")).contains("must be a number"));
    assert_eq!(
        refusal(inputs.clone().attribute("gian", 1)),
        "affine: there is no attribute `gian`; did you mean `gain`?"
    );
    assert!(refusal(inputs.clone().attribute("scale", 1)).ends_with("the op has `gain`"));
    assert!(refusal(inputs.clone().input("bais", x.clone())).ends_with("did you mean `bias`?"));
    assert!(refusal(Arguments::new().input("x", x)).contains("the input `weight` is missing"));
    let wide = Tensor::<f64, _>::zeros([2], &cpu)?;
    assert!(refusal(inputs.input("bias", wide)).contains("`bias` is f64, but `x` is f32"));

    let shapes = Arguments::new().input("x", [5, 6, 7]).input("index", [9, 2]);
    assert_eq!(pick::OP.infer(&shapes)?, [[9, 7]]);
    Ok(())
}

#[test]
fn the_description_tells_what_the_op_takes() -> Result<()> {
    assert_eq!(
        (affine::OP.name(), affine::OP.docs()),
        ("affine", "Scales and shifts the last axis.")
    );
    assert!(affine::OP.signature().contains("weight: Tensor<T, D>"));
    assert!(matches!(affine::OP.params()[2].kind, ParamKind::Tensor { optional: true, .. }));
    assert!(ramp::OP.params().iter().map(|param| &param.name).eq(["size", "to"]));
    let kernels = affine::OP.cuda_sources(&[DType::BF16])?;
    assert!(!kernels.is_empty() && kernels.iter().all(|kernel| kernel.text.contains(&kernel.name)));
    assert!(matches!(affine::OP.cuda_sources(&[DType::I64]), Err(Error::Type(_))));
    Ok(())
}
