//! Ops that call helpers and other ops, and `#[derive(Op)]`, as a user's crate would have them.

#![forbid(unsafe_code)]

use opsmith::Result;
use opsmith::prelude::*;

fn vector(values: &[f32]) -> Result<Tensor<f32, Rank1>> {
    Tensor::from_slice(values, [values.len()], &Device::cpu())
}

mod library {
    use opsmith::prelude::*;

    #[op::helper]
    fn bump<T: Float>(x: T) -> T {
        const STEP: f32 = 1.0;
        x + STEP as T
    }

    #[op]
    pub fn scaled<T: Float>(x: Tensor<T, [G]>, factor: T) -> Tensor<T, [G]> {
        tensor(|g: G| bump(x[g]) * factor)
    }

    #[op::helper]
    pub fn identity<T: Float>(x: T) -> T {
        x
    }
}

/// An exported twin of `library::identity`, which must not collide with it.
mod twin {
    #[opsmith::op::helper]
    pub fn identity<T: Float>(x: T) -> T {
        x
    }
}

use library::scaled as renamed;

#[op]
fn caller<T: Float>(x: Tensor<T, N>) -> Tensor<T, N> {
    const STEP: f32 = 100.0;
    let renamed = renamed(x, 2.0);
    tensor(|n: N| bump(library::identity(twin::identity(renamed[n]))) + STEP as T)
}

/// Defined after its caller, with the name of the library's private helper.
#[op::helper]
fn bump<T: Float>(x: T) -> T {
    x + 10.0
}

#[test]
fn each_name_resolves_where_it_was_written() -> Result<()> {
    let x = vector(&[1.0, 2.0])?.tracked();
    let y = caller(&x)?;
    assert_eq!(y.to_vec()?, [114.0, 116.0]);
    assert_eq!(y.backward_with(&y.ones_like()?)?.of(&x)?.to_vec()?, [2.0, 2.0]);
    Ok(())
}

macro_rules! times {
    ($name:ident, $factor:expr) => {
        #[op::helper]
        fn $name<T: Float>(x: T) -> T {
            $crate::library::identity(x) * $factor
        }
    };
}

times!(thrice, 1.0 + 2.0);

#[test]
fn a_macro_may_write_a_callee_and_a_function_may_hold_an_op() -> Result<()> {
    #[op]
    fn local<T: Float>(x: Tensor<T, N>) -> Tensor<T, N> {
        tensor(|n: N| thrice(x[n]))
    }
    assert_eq!(local(&vector(&[2.0])?)?.to_vec()?, [6.0]);
    Ok(())
}

#[derive(Op, Clone, Debug, PartialEq)]
#[op(forward = library::scaled)]
struct Scaled {
    #[op(default = 3.0)]
    factor: f64,
}

#[derive(Op)]
#[op(forward = |x: Tensor<T, N>| -> Tensor<T, N> {
    require!(self.slope >= 0.0, "the slope is {}", self.slope);
    let slope = 0.0;
    tensor(|n: N| if x[n] > slope { bump(x[n]) } else { x[n] * self.slope })
})]
struct Leaky {
    slope: f32,
}

#[derive(Op)]
#[op(forward = for<T: Num> |x: Tensor<T, N>| -> Tensor<T, K> {
    dim!(K = N / self.step);
    tensor(|k: K| x[k * self.step])
})]
struct Strided {
    step: usize,
}

#[test]
fn a_struct_gives_an_op_its_scalars() -> Result<()> {
    let x = vector(&[-2.0, 1.0])?;
    assert_eq!(Scaled::default(), Scaled { factor: 3.0 });
    assert_eq!(Scaled::default().call(&x)?.to_vec()?, [-3.0, 6.0]);
    assert_eq!(Leaky { slope: 0.5 }.call(&x)?.to_vec()?, [-1.0, 11.0]);
    let refusal = Leaky { slope: -1.0 }.call(&x).unwrap_err().to_string();
    assert!(refusal.starts_with("Leaky: the slope is -1"), "{refusal}");
    let whole = Tensor::from_vec(vec![1, 2, 3, 4_i32], [4], &Device::cpu())?;
    assert_eq!(Strided { step: 2 }.call(&whole)?.to_vec()?, [1, 3]);
    Ok(())
}

#[op]
fn every<T: Float>(x: Tensor<T, N>, step: usize) -> Tensor<T, { N / step }> {
    dim!(K = N / step);
    tensor(|k: K| x[k * step])
}

#[op]
fn guarded_total<T: Float>(x: Tensor<T, N>, step: usize, skip: bool) -> Tensor<T> {
    if skip {
        return -1.0;
    }
    let some: Tensor<T, K> = every(x, step);
    sum(|k: K| some[k])
}

#[test]
fn an_if_guards_the_sizes_of_a_callee() -> Result<()> {
    let x = vector(&[1.0, 2.0, 4.0, 8.0])?;
    assert_eq!(guarded_total(&x, 2, false)?.to_scalar()?, 5.0);
    assert_eq!(guarded_total(&x, 0, true)?.to_scalar()?, -1.0);
    let refusal = guarded_total(&x, 0, false).unwrap_err().to_string();
    assert!(refusal.contains("N / step"), "{refusal}");
    Ok(())
}

#[op]
fn scalar_code(x: Tensor<f64, N>, at: Tensor<i64, N>) -> Tensor<f64, N, 7> {
    tensor(|n: N| {
        let v = x[n];
        let mut pair = [1.0, 2.0];
        let earlier = move || pair[0];
        if v > 0.0 {
            pair[at[n]] += 10.0;
        }
        let inverses = [v.asinh(), (v.abs() + 1.0).acosh(), (v / 4.0).atanh()];
        let whole = (at[n] * 14 - 7).div_ceil(2) as f64;
        [pair[0], pair[1], earlier(), inverses[0], inverses[1], inverses[2], whole + v.powi(-2)]
    })
}

#[test]
fn scalar_code_means_what_it_does_in_rust() -> Result<()> {
    let device = Device::cpu();
    let x = Tensor::from_vec(vec![0.5, -2.0, 3.0], [3], &device)?;
    let at = Tensor::from_vec(vec![0, 1, 1], [3], &device)?;
    let row = |v: f64, [first, second, whole]: [f64; 3]| {
        let inverses = [v.asinh(), (v.abs() + 1.0).acosh(), (v / 4.0).atanh()];
        [first, second, 1.0, inverses[0], inverses[1], inverses[2], whole + v.powi(-2)]
    };
    let expected =
        [row(0.5, [11.0, 2.0, -3.0]), row(-2.0, [1.0, 2.0, 4.0]), row(3.0, [1.0, 12.0, 4.0])];
    let found = scalar_code(&x, &at)?.to_vec()?;
    assert_eq!(found.len(), 21);
    for (found, expected) in found.iter().zip(expected.as_flattened()) {
        assert!((found - expected).abs() < 1e-12, "{found} is not {expected}");
    }
    Ok(())
}

#[op]
fn library_calls<T: Float>(x: Tensor<T, N, C>, weight: Tensor<T, C>) -> Tensor<T, N, C> {
    opsmith::ops::softmax(opsmith::ops::rms_norm(opsmith::ops::silu(x), weight, 1e-6), -1)
}

#[test]
fn inlined_ops_of_another_crate_match_separate_calls() -> Result<()> {
    use opsmith::ops::{rms_norm, silu, softmax};
    let x = Tensor::<f32, _>::randn([3, 5], 1, &Device::cpu())?.tracked();
    let (weight, seed) =
        (Tensor::randn([5], 2, x.device())?, Tensor::randn([3, 5], 3, x.device())?);
    let with_gradient = |y: Tensor<f32, Rank2>| -> Result<Vec<f32>> {
        Ok([y.to_vec()?, y.backward_with(&seed)?.of(&x)?.to_vec()?].concat())
    };
    let fused = with_gradient(library_calls(&x, &weight)?)?;
    let separate = with_gradient(softmax(&rms_norm(&silu(&x)?, &weight, 1e-6)?, -1)?)?;
    assert_eq!(fused.len(), 30);
    for (fused, separate) in fused.iter().zip(separate) {
        assert!((fused - separate).abs() < 1e-5, "{fused} is not {separate}");
    }
    Ok(())
}

#[op::helper(derivative = straight_through)]
fn rounded<T: Float>(x: T) -> T {
    x.round()
}

#[op::helper]
fn straight_through<T: Float>(_x: T) -> T {
    1.0
}

#[op(backward = reversed_backward)]
fn reversed<T: Float>(x: Tensor<T, [G]>, strength: T) -> Tensor<T, [G]> {
    x
}

#[op]
fn reversed_backward<T: Float>(
    #[no_grad] x: Tensor<T, [G]>,
    #[no_grad] y: Tensor<T, [G]>,
    dy: Tensor<T, [G]>,
    strength: T,
) -> Tensor<T, [G]> {
    tensor(|g: G| -strength * dy[g])
}

#[op]
fn adversary<T: Float>(x: Tensor<T, N>) -> Tensor<T> {
    let y = reversed(tensor(|n: N| rounded(x[n])), 0.5);
    sum(|n: N| y[n] * y[n])
}

#[test]
fn custom_gradients_hold_when_inlined() -> Result<()> {
    let x = vector(&[0.9, -3.2])?.tracked();
    let loss = adversary(&x)?;
    assert_eq!(loss.to_scalar()?, 10.0);
    assert_eq!(loss.backward()?.of(&x)?.to_vec()?, [-1.0, 3.0]);
    let y = reversed(&x, 2.0)?;
    assert_eq!(y.backward_with(&y.ones_like()?)?.of(&x)?.to_vec()?, [-2.0, -2.0]);
    Ok(())
}
