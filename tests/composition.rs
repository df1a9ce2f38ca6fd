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
            x * $factor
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
