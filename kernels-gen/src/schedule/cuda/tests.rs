//! What a kernel must be like to be safe on any GPU, whatever the sizes.

use super::{Kernel, Op, Place, Store, for_each_op};
use crate::check::check_source;
use crate::ir::{Expr, Query, Stmt, Write};
use crate::plan::{Plan, Step};
use crate::{Compiled, compile};

fn compiled(source: &str) -> Compiled {
    compile(check_source(&format!("#[op] {source}")).unwrap()).unwrap()
}

fn kernels(steps: &[Step]) -> Vec<&Kernel> {
    let mut kernels = Vec::new();
    for step in steps {
        step.walk(&mut |step| {
            if let Step::Cuda(launch) = step {
                kernels.push(&launch.kernel);
            }
        });
    }
    assert!(!kernels.is_empty());
    kernels
}

/// Whether each kernel with `what` has teams that go their own ways, and there is one.
fn is_free_with(plan: &Plan, what: fn(&Op) -> bool) -> bool {
    let mut kernels = kernels(&plan.steps);
    kernels.retain(|kernel| kernel.has_teams() && kernel.body.iter().any(what));
    !kernels.is_empty() && kernels.iter().all(|kernel| !kernel.lockstep)
}

#[test]
fn a_fold_that_all_rows_share_may_still_part_their_teams() {
    let op = compiled(
        "fn f(x: Tensor<f32, N, D>, #[no_grad] w: Tensor<f32, K>) -> Tensor<f32, N> {
            tensor(|n: N| {
                let gate = sum(|k: K| w.get([k + 1]).unwrap_or(0.0));
                (if gate > 0.0 { sum(|d: D| x[[n, d]]) } else { 0.0 }) + sum(|d: D| x[[n, d]].exp())
            })
        }",
    );
    assert!(is_free_with(&op.forward, |op| matches!(op, Op::If { .. })));
}

#[test]
fn a_team_without_a_row_never_reads_at_its_fold_of_nothing() {
    let op = compiled(
        "fn f(x: Tensor<f32, N, M>, picks: Tensor<i64, N, D>) -> Tensor<f32, N> {
            tensor(|n: N| x[[n, op::recompute(min(|d: D| picks[[n, d]]))]].exp())
        }",
    );
    assert!(is_free_with(op.backward.as_ref().unwrap(), |op| matches!(op, Op::Load { .. })));
}

#[test]
fn a_team_without_a_row_never_reads_what_is_updated_in_place() {
    let op = compiled(
        "fn f(peak: &mut Tensor<f32, N>, x: Tensor<f32, N, D>) {
            *peak = tensor(|n: N| 0.5 * peak[n] + max(|d: D| x[[n, d]]));
        }",
    );
    assert!(is_free_with(&op.forward, |op| matches!(op, Op::Load { .. })));
}

#[test]
fn a_read_at_the_winner_keeps_teams_in_step() {
    let op = compiled(
        "fn f(#[no_grad] x: Tensor<f32, D, C>, y: Tensor<i64, D, C>) -> Tensor<i64, C> {
            tensor(|c: C| y[[argmax(|d: D| x[[d, c]]), c]])
        }",
    );
    assert!(kernels(&op.forward.steps).last().unwrap().lockstep);
}

#[test]
fn atomics_into_partial_sums_also_go_to_fixed_point() {
    let op = compiled(
        "fn f(x: Tensor<f32, N, D>, scale: Tensor<f32, G>, size: usize) -> Tensor<f32, N, D> {
            tensor(|n: N| {
                let norm = sum(|d: D| x[[n, d]].powi(2)).rsqrt();
                tensor(|d: D| x[[n, d]] * norm * scale[d / size])
            })
        }",
    );
    let plan = op.backward.as_ref().unwrap();
    let (mut is_asked, mut words) = (false, 0);
    plan.walk(|step| {
        is_asked |= matches!(step, Step::Host(Stmt::Let(_, Expr::Query(Query::Deterministic))));
    });
    for kernel in kernels(&plan.steps) {
        for_each_op(&kernel.body, &mut |op| {
            if let Op::Store(Store { place: Place::Memory(at), write: Write::Add, .. }) = op {
                words += usize::from(plan.func[at.buffer].name.contains("_high"));
            }
        });
    }
    assert!(is_asked && words > 0, "{}", op.plan_text);
}

#[test]
fn no_pack_of_an_optional_input_is_loaded_without_its_test() {
    let op = compiled(
        "fn f(x: Tensor<f32, N>, bias: Option<Tensor<f32, N>>) -> Tensor<f32, N> {
            tensor(|n: N| {
                if bias.is_some() && x[n] > 0.0 { bias.map_or(0.0, |b| b[n]) } else { 1.0 + x[n] }
            })
        }",
    );
    let mut guards = Vec::new();
    for kernel in kernels(&op.forward.steps) {
        for_each_op(&kernel.body, &mut |step| match step {
            Op::Transfer(it) if op.forward.func[it.access.buffer].name == "bias" => {
                guards.push(it.guard)
            }
            _ => {}
        });
    }
    assert!(matches!(guards[..], [Some(_)]), "{guards:?}");
}

#[test]
fn rows_that_overlap_are_added_to_atomically() {
    let op = compiled(
        "fn f(x: Tensor<f32, H, W>, size: usize) -> Tensor<f32, P> {
            dim!(K = size);
            dim!(P = H - size + 1);
            tensor(|p: P| sum(|k: K, w: W| x[[p + k, w]].powi(2)))
        }",
    );
    assert!(kernels(&op.backward.unwrap().steps).into_iter().any(Kernel::has_atomics));
}

#[test]
fn arguments_that_older_toolkits_refuse_are_explained() {
    let text_with = |count: usize| {
        let each = |spell: fn(usize) -> String| (0..count).map(spell).collect::<Vec<_>>();
        let params = each(|at| format!("#[no_grad] x{at}: Tensor<f32, Broadcast<[G]>>")).join(",");
        let total = each(|at| format!("x{at}[g]")).join("+");
        let op =
            compiled(&format!("fn f({params}) -> Tensor<f32, [G]> {{ tensor(|g: G| {total}) }}"));
        let mut text = String::new();
        op.forward.walk(|step| {
            if let Step::Cuda(launch) = step {
                text += &crate::emit::cuda::text(&op.forward.func, launch);
            }
        });
        text
    };
    assert!(!text_with(20).contains("static_assert"));
    assert!(text_with(30).contains("bytes of arguments, but CUDA before 12.1 allows 4096"));
}
