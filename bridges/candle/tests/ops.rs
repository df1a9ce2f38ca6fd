//! Ops on real candle tensors, against candle's own ops and gradients.

use candle_core::{DType, Device, Result, Tensor, Var};
use opsmith::prelude::op;
use opsmith_candle::Call;

const CPU: &Device = &Device::Cpu;

/// More inputs than a custom node of candle takes, and outputs of three kinds.
#[op]
fn blend(
    a: Tensor<f64, N, D>,
    b: Tensor<f64, N, D>,
    scale: Tensor<f64, D>,
    #[no_grad] floor: Tensor<f64, D>,
    shift: Option<Tensor<f64, N>>,
    gain: f64,
) -> (Tensor<f64, N, D>, Tensor<f64, N>, Tensor<i64, N>) {
    tensor(|n: N| {
        let offset = if let Some(shift) = shift { shift[n] } else { 0.0 };
        let mixed = tensor(|d: D| gain * a[[n, d]] * b[[n, d]] + floor[d] + offset);
        (mixed, sum(|d: D| a[[n, d]] * scale[d]), argmax(|d: D| a[[n, d]]))
    })
}

#[op]
fn rows(x: Tensor<f64, N, D>, index: Tensor<i64, M>) -> Tensor<f64, M, D> {
    tensor(|m: M, d: D| x[[index[m], d]])
}

#[op]
fn keep(x: Tensor<f64, N>, mask: Tensor<bool, N>) -> (Tensor<f64, K>, Tensor<bool, N>) {
    let kept: Tensor<i64, K> = filter(|n: N| mask[n]);
    (tensor(|k: K| x[kept[k]]), tensor(|n: N| !mask[n]))
}

#[op]
fn total<T: Float>(xs: &[Tensor<T, N>; L]) -> Tensor<T, N> {
    tensor(|n: N| sum(|l: L| xs[l][n] * (l as i64 + 1) as T))
}

#[op]
fn descend(weight: &mut Tensor<f64, N>, gradient: Tensor<f64, N>, rate: f64) -> Tensor<f64> {
    weight = tensor(|n: N| weight[n] - rate * gradient[n]);
    sum(|n: N| gradient[n])
}

fn variable(shape: &[usize], phase: f64) -> Result<Var> {
    let values = (0..shape.iter().product()).map(|at: usize| (phase + 1.7 * at as f64).sin());
    Var::from_vec(values.collect(), shape, CPU)
}

fn flat(tensor: &Tensor) -> Vec<f64> {
    tensor.to_dtype(DType::F64).and_then(|it| it.flatten_all()?.to_vec1()).unwrap()
}

#[track_caller]
fn assert_close(got: &Tensor, want: &Tensor) {
    assert_eq!(got.dims(), want.dims());
    assert!(flat(got).iter().zip(flat(want)).all(|(a, b)| (a - b).abs() < 1e-12), "{got}\n{want}");
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &str) {
    let message = result.err().expect("the call was not refused").to_string();
    assert!(message.contains(words), "{message}");
}

fn select(x: &Tensor, index: &Tensor) -> Result<Tensor> {
    let [y] = Call::new(rows::dynamic()).input("x", x).input("index", index).run()?;
    Ok(y)
}

#[test]
fn five_inputs_and_three_outputs_match_candle() -> Result<()> {
    let [a, b] = [variable(&[3, 4], 0.0)?, variable(&[4, 5], 1.0)?];
    let [scale, floor, shift] = [variable(&[4], 2.0)?, variable(&[4], 3.0)?, variable(&[3], 4.0)?];
    // Neither a leaf nor contiguous, and at an offset.
    let view = b.sqr()?.t()?.narrow(0, 1, 3)?;
    let call = Call::new(blend::dynamic()).input("a", &a).input("b", &view).input("scale", &scale);
    let call = call.input("floor", &floor).input("shift", &shift).attribute("gain", 0.5);
    let [mixed, projected, best] = call.run()?;

    let want_mixed = (a.mul(&view)? * 0.5)?.broadcast_add(&floor.detach())?;
    let want_mixed = want_mixed.broadcast_add(&shift.unsqueeze(1)?)?;
    let want_projected = a.broadcast_mul(&scale)?.sum(1)?;
    assert_close(&mixed, &want_mixed);
    assert_close(&projected, &want_projected);
    assert_eq!((best.dtype(), flat(&best)), (DType::I64, flat(&a.argmax(1)?)));

    // Each backward crosses the same call, and reaches other outputs of it.
    let losses: [fn(&Tensor, &Tensor) -> Result<Tensor>; 3] = [
        |mixed, projected| mixed.t()?.sqr()?.sum_all()? + (projected * projected)?.sum_all()?,
        |_, projected| projected.exp()?.sum_all(),
        |mixed, _| mixed.sin()?.sum_all(),
    ];
    for loss in losses {
        let got = loss(&mixed, &projected)?.backward()?;
        let want = loss(&want_mixed, &want_projected)?.backward()?;
        for input in [&a, &b, &scale, &shift] {
            assert_close(got.get(input).unwrap(), want.get(input).unwrap_or(&input.zeros_like()?));
        }
        assert!(got.get(&floor).is_none());
    }
    Ok(())
}

#[test]
fn a_list_takes_any_float_type_and_a_tensor_twice() -> Result<()> {
    for dtype in [DType::F16, DType::BF16, DType::F32, DType::F64] {
        let x = Var::from_tensor(&Tensor::new(&[1.0, 2.0], CPU)?.to_dtype(dtype)?)?;
        let ones = Tensor::ones(1, dtype, CPU)?.broadcast_as(2)?;
        let [y] = Call::new(total::dynamic()).list("xs", [&*x, &ones, &*x]).run()?;
        assert_eq!((y.dtype(), flat(&y)), (dtype, vec![6.0, 10.0]));
        assert_eq!(flat(y.backward()?.get(&x).unwrap()), [4.0, 4.0]);
    }
    Ok(())
}

#[test]
fn indices_may_be_u32_and_masks_are_u8() -> Result<()> {
    let x = variable(&[3, 2], 0.0)?;
    let index = Tensor::new(&[2_u32, 0, 2], CPU)?;
    assert_close(&select(&x, &index)?, &x.index_select(&index, 0)?);
    assert_refused(select(&x, &Tensor::new(&[u32::MAX], CPU)?), "index 4294967295 is outside");

    let x = Var::new(&[1.0, 2.0, 3.0], CPU)?;
    for (mask, want) in [([1_u8, 0, 1], &[1.0, 3.0][..]), ([0, 254, 0], &[2.0]), ([0; 3], &[])] {
        let call =
            Call::new(keep::dynamic()).input("x", &x).input("mask", &Tensor::new(&mask, CPU)?);
        let [kept, dropped] = call.run()?;
        assert_eq!(kept.to_vec1::<f64>()?, want);
        assert_eq!(dropped.to_vec1::<u8>()?, mask.map(|flag| u8::from(flag == 0)));
        assert_eq!(
            flat(kept.backward()?.get(&x).unwrap()),
            mask.map(|flag| f64::from(flag.min(1)))
        );
    }
    Ok(())
}

#[test]
fn an_empty_input_is_ordinary() -> Result<()> {
    let x = Var::zeros((0, 4), DType::F64, CPU)?;
    let y = select(&x, &Tensor::zeros(0, DType::I64, CPU)?)?;
    assert_eq!(y.dims(), [0, 4]);
    assert_eq!(y.backward()?.get(&x).unwrap().dims(), [0, 4]);
    Ok(())
}

#[test]
fn inputs_are_not_copied() -> Result<()> {
    const BYTES: usize = 32 << 20;
    let x = Tensor::zeros((BYTES / 32, 4), DType::F64, CPU)?;
    select(&x.narrow(0, 1, BYTES / 32 - 1)?, &Tensor::new(&[5_i64], CPU)?)?;
    assert!(opsmith::memory::usage().peak < BYTES / 2);
    Ok(())
}

#[test]
fn a_variable_is_updated_and_a_backward_across_that_is_refused() -> Result<()> {
    let (weight, gradient) = (Var::new(&[1.0, 2.0], CPU)?, Var::new(&[4.0, 8.0], CPU)?);
    let call = Call::new(descend::dynamic()).input("gradient", &gradient).attribute("rate", 0.25);
    assert_refused(call.clone().input("weight", &weight).run::<1>(), "give it with `update`");
    assert_refused(call.clone().update("weight", &weight).run::<2>(), "returns 1 tensors, but 2");
    assert_eq!(flat(&weight), [1.0, 2.0]);
    let [sum] = call.update("weight", &weight).run()?;
    assert_eq!((flat(&weight), flat(&sum)), (vec![0.0, 0.0], vec![12.0]));
    assert_refused(sum.backward(), "descend");
    Ok(())
}

#[test]
fn a_second_derivative_is_refused() -> Result<()> {
    let x = variable(&[3, 2], 0.0)?;
    let gradients = select(&x, &Tensor::new(&[1_i64], CPU)?)?.sqr()?.backward()?;
    assert_refused(gradients.get(&x).unwrap().backward(), "backward is not supported for rows");
    Ok(())
}

#[test]
fn indices_that_change_before_the_backward_are_refused() -> Result<()> {
    let (x, index) = (variable(&[3, 2], 0.0)?, Var::new(&[1_i64], CPU)?);
    let y = select(&x, &index)?;
    index.set(&Tensor::new(&[1_i64 << 40], CPU)?)?;
    assert_refused(y.backward(), "rows: `index` was changed between the call and its backward");
    assert_refused(y.backward(), "is outside axis 0 of `x`");
    Ok(())
}

#[test]
fn refusals_keep_their_words() -> Result<()> {
    let (x, index) = (variable(&[3, 2], 0.0)?, Tensor::new(&[37_i64], CPU)?);
    assert_refused(select(&x, &index), "rows: index 37 is outside axis 0 of `x`, whose size is 3");
    assert_refused(select(&x.to_dtype(DType::F32)?, &index), "`x` is f32, but must be f64");
    assert_refused(select(&x, &index.to_dtype(DType::I16)?), "`index` is i16, which opsmith lacks");
    assert_refused(Call::new(rows::dynamic()).input("y", &x).run::<1>(), "there is no input `y`");
    Ok(())
}
