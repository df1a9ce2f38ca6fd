//! What a deferred check that has failed must leave as it was.

use opsmith::{Device, Rank2, Result, Tensor, defer_checks, no_grad, op, s};

type Matrix = Tensor<f32, Rank2>;

const SIDE: usize = 32;

#[op]
fn pick_rows(x: Tensor<f32, N, D>, index: Tensor<i64, M>) -> Tensor<f32, M, D> {
    tensor(|m: M, d: D| x[[index[m], d]])
}

#[op]
fn add_product(total: &mut Tensor<f32, N, M>, a: Tensor<f32, N, K>, b: Tensor<f32, K, M>) {
    total = scatter_add(total, |n: N, m: M, k: K| ([n, m], a[[n, k]] * b[[k, m]]));
}

#[op]
fn set_product(total: &mut Tensor<f32, N, M>, a: Tensor<f32, N, K>, b: Tensor<f32, K, M>) {
    total = tensor(|n: N, m: M| sum(|k: K| a[[n, k]] * b[[k, m]]));
}

#[track_caller]
fn assert_changes_no_parameter(update: impl Fn(&mut Matrix, &Matrix) -> Result<()>) {
    let sim = Device::sim().unwrap();
    let ones = || Matrix::ones([SIDE, SIDE], &sim).unwrap();
    let (mut weight, bad) = (ones().tracked(), Tensor::full(-7, [SIDE], &sim).unwrap());
    let outcome = defer_checks(|| {
        pick_rows(&ones(), &bad)?;
        no_grad(|| update(&mut weight, &Matrix::full(2.0, [SIDE, SIDE], &sim)?))
    });
    assert_eq!(outcome.unwrap_err().report().op(), Some("pick_rows"));
    assert!(weight.to_vec().unwrap() == [1.0; SIDE * SIDE]);
}

#[test]
fn a_matrix_product_adds_to_no_parameter() {
    assert_changes_no_parameter(|weight, twos| add_product(weight, twos, twos));
}

#[test]
fn a_matrix_product_replaces_no_parameter() {
    assert_changes_no_parameter(|weight, twos| set_product(weight, twos, twos));
}

#[test]
fn an_assignment_changes_no_parameter() {
    assert_changes_no_parameter(|weight, twos| weight.assign(s![], twos));
}
