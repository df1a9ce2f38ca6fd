//! Checks that fail inside kernels, at once and deferred.

use opsmith::{Device, Error, Rank1, Rank2, Result, Tensor, defer_checks};

use crate::compare::sim;
use crate::samples::*;

fn ones(device: &Device) -> Tensor<f32, Rank2> {
    Tensor::ones([10, 8], device).unwrap()
}

/// Good positions, but for every third from `first_bad` on, each of which is another bad one.
fn indices(count: usize, first_bad: usize, device: &Device) -> Tensor<i64, Rank1> {
    let is_bad = |at: usize| at >= first_bad && (at - first_bad).is_multiple_of(3);
    let values = (0..count).map(|at| if is_bad(at) { (1 << 40) - at as i64 } else { 3 });
    Tensor::from_vec(values.collect(), [count], device).unwrap()
}

#[track_caller]
fn refuses_as_the_cpu(call: impl Fn(&Device) -> Result<()>) {
    let expected = call(&Device::cpu()).unwrap_err().to_string();
    for (seed, device) in [(1, sim()), (2, sim()), (3, sim().deterministic())] {
        opsmith_sim::set_seed(seed);
        assert_eq!(call(&device).unwrap_err().to_string(), expected);
    }
    let next = pick_rows(&ones(&sim()), &indices(2, 2, &sim())).unwrap();
    assert_eq!(next.to_vec().unwrap(), [1.0; 16]);
}

#[test]
fn the_first_bad_position_is_reported_and_the_next_call_works() {
    refuses_as_the_cpu(|device| pick_rows(&ones(device), &indices(3000, 777, device)).map(drop));
    refuses_as_the_cpu(|device| {
        let rows = Tensor::ones([3000, 8], device)?;
        add_rows(&ones(device), &indices(3000, 777, device), &rows).map(drop)
    });
}

#[test]
fn a_failure_in_a_shared_loop_breaks_no_barrier() {
    for shape in [[600, 5], [100, 30], [3, 1000], [1, 60_000]] {
        refuses_as_the_cpu(|device| {
            let index = indices(shape[0] * shape[1], 1777, device).reshape(shape)?;
            bag(&Tensor::<f32, _>::ones([10], device)?, &index).map(drop)
        });
    }
}

#[test]
fn nothing_reads_what_a_failed_kernel_left_out() {
    let call = |device: &Device| {
        sorted_picks(&Tensor::ones([10], device)?, &indices(500, 40, device)).map(drop)
    };
    refuses_as_the_cpu(call);
    refuses_as_the_cpu(|device| defer_checks(|| call(device)));
    refuses_as_the_cpu(|device| {
        defer_checks(|| {
            let picked = pick_rows(&ones(device), &indices(500, 40, device))?;
            total(&picked.transpose(0, 1)?.contiguous()?, 0).map(drop)
        })
    });
}

#[test]
fn a_requirement_quotes_its_float_and_leaves_the_tensor_alone() {
    refuses_as_the_cpu(|device| {
        let values: Vec<_> = (0..80).map(|at| (at / 8) as f32 * 0.25).collect();
        let mut x = Tensor::from_slice(&values, [10, 8], device)?;
        let outcome = step(&mut x, &ones(device), 9.5);
        assert_eq!(x.to_vec()?, values);
        outcome
    });
}

#[test]
fn deferred_checks_wait_once() {
    let (x, good) = (ones(&sim()), indices(10, 10, &sim()));
    opsmith_sim::reset_counters();
    pick_rows(&pick_rows(&x, &good).unwrap(), &good).unwrap();
    assert_eq!(opsmith_sim::counters().host_syncs, 2);

    opsmith_sim::reset_counters();
    let out = defer_checks(|| {
        let out = (0..5).try_fold(x.clone(), |x, _| pick_rows(&x, &good));
        assert_eq!(opsmith_sim::counters().host_syncs, 0);
        out
    });
    assert_eq!(opsmith_sim::counters().host_syncs, 1);
    assert_eq!(out.unwrap().to_vec().unwrap(), [1.0; 80]);
}

#[test]
fn a_deferred_failure_keeps_its_op_and_line_wherever_it_surfaces() {
    type Later = fn(&Tensor<f32, Rank2>) -> Result<()>;
    let laters: [Option<Later>; 3] =
        [None, Some(|out| out.to_vec().map(drop)), Some(|out| out.backward_with(out).map(drop))];
    for later in laters {
        let (x, mut weights) = (ones(&sim()).tracked(), ones(&sim()));
        let (good, bad) = (indices(10, 10, &sim()), indices(10, 4, &sim()));
        let mut line = 0;
        let outcome = defer_checks(|| {
            let first = pick_rows(&x, &good)?;
            let second;
            (second, line) = (add_rows(&first, &bad, &first)?, line!());
            let out = pick_rows(&second, &bad)?;
            descend(&mut weights, &out.detach())?;
            if let Some(later) = later {
                assert_eq!(later(&out).unwrap_err().report().op(), Some("add_rows"));
            }
            Ok::<_, Error>(())
        });
        let error = outcome.unwrap_err();
        assert!(matches!(error, Error::Index { index, size: 10, .. } if index == (1 << 40) - 4));
        assert_eq!(error.report().op(), Some("add_rows"));
        assert_eq!(error.report().location().unwrap().line(), line);
        assert_eq!(weights.to_vec().unwrap(), [1.0; 80]);
    }
}

#[test]
fn a_shared_tensor_keeps_its_values_after_a_deferred_failure() {
    let mut weights = ones(&sim());
    let other_owner = weights.clone();
    let outcome =
        defer_checks(|| descend(&mut weights, &pick_rows(&other_owner, &indices(10, 4, &sim()))?));
    assert_eq!(outcome.unwrap_err().report().op(), Some("pick_rows"));
    assert_eq!(weights.to_vec().unwrap(), [1.0; 80]);
}

#[test]
fn a_backward_never_trusts_a_forward_that_failed_in_a_scope() {
    let x = ones(&sim()).tracked();
    let mut escaped = None;
    let outcome =
        defer_checks(|| pick_rows(&x, &indices(10, 4, &sim())).map(|out| escaped = Some(out)));
    let later = escaped.unwrap().backward_with(&ones(&sim())).unwrap_err();
    assert_eq!(later.to_string(), outcome.unwrap_err().to_string());
}
