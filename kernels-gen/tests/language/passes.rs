//! What the passes make of an op. Review a changed snapshot with `cargo insta review`.

use opsmith_gen::check::check_source;
use opsmith_gen::ir::{Role, Stmt};
use opsmith_gen::plan::{Plan, Step};
use opsmith_gen::{Compiled, compile};

fn compiled(source: &str) -> Compiled {
    compile(check_source(source).unwrap()).unwrap()
}

/// The CPU kernels that a call launches at most.
fn launches(plan: &Plan) -> usize {
    fn most(steps: &[Step]) -> usize {
        let of = |step: &Step| match step {
            Step::Cpu(_) => 1,
            Step::Adopt { .. } => 0,
            _ => step.blocks().iter().map(|inner| most(inner)).max().unwrap_or(0),
        };
        steps.iter().map(of).sum()
    }
    most(&plan.steps)
}

/// The rank of each buffer that the forward keeps for the backward.
fn saved_ranks(op: &Compiled) -> Vec<usize> {
    let (mut ranks, mut seen) = (Vec::new(), std::collections::HashSet::new());
    op.forward.walk(|step| {
        // Each variant of a nest allocates for itself.
        if let Step::Host(Stmt::Alloc { buffer, .. }) = step
            && seen.insert(*buffer)
        {
            let buffer = &op.forward.func[*buffer];
            ranks.extend(matches!(buffer.role, Role::Saved(_)).then_some(buffer.shape.len()));
        }
    });
    ranks
}

fn checks_in_kernels(plan: &Plan) -> bool {
    let mut found = false;
    plan.walk(|step| {
        if let Step::Cpu(launch) = step {
            found |= launch.kernel.prologue.iter().chain(&launch.kernel.body).any(Stmt::has_check);
        }
    });
    found
}

const LAYER_NORM: &str = "
#[op]
fn layer_norm<T: Float>(x: Tensor<T, [B], D>, weight: Tensor<T, D>, bias: Tensor<T, D>, eps: T) -> Tensor<T, [B], D> {
    tensor(|b: B| {
        let centre = mean(|d: D| x[[b, d]]);
        let scale = (mean(|d: D| (x[[b, d]] - centre).powi(2)) + eps).rsqrt();
        tensor(|d: D| (x[[b, d]] - centre) * scale * weight[d] + bias[d])
    })
}";

#[test]
fn a_norm_is_one_pass_forward_and_two_backward() {
    let op = compiled(LAYER_NORM);
    insta::assert_snapshot!("layer_norm_ir", op.ir_text);
    insta::assert_snapshot!("layer_norm_plan", op.plan_text);
    assert_eq!(launches(&op.forward), 1);
}

#[test]
fn the_gradient_of_one_element_joins_the_dense_loop() {
    let op = compiled(
        "#[op]
        fn loss<T: Float>(x: Tensor<T, N, C>, target: Tensor<i64, N>) -> Tensor<T, N> {
            tensor(|n: N| sum(|c: C| x[[n, c]].exp()).ln() - x[[n, target[n]]])
        }",
    );
    insta::assert_snapshot!("one_element_ir", op.ir_text);
    assert!(!op.ir_text.contains("+=") && !checks_in_kernels(op.backward.as_ref().unwrap()));
}

#[test]
fn an_overwriting_scatter_elects_a_winner_for_each_row() {
    let op = compiled(
        "#[op]
        fn put<T: Float>(x: Tensor<T, N, C>, index: Tensor<i64, M>, rows: Tensor<T, M, C>) -> Tensor<T, N, C> {
            scatter(x, |m: M, c: C| ([index[m], c], rows[[m, c]]))
        }",
    );
    insta::assert_snapshot!("scatter_ir", op.ir_text);
    assert_eq!(saved_ranks(&op), [1]);
}

#[test]
fn steps_and_callees_fuse_into_one_kernel() {
    let op = compiled(&format!(
        "{LAYER_NORM}
        #[op]
        fn block<T: Float>(x: Tensor<T, N, D>, skip: Tensor<T, N, D>, w: Tensor<T, D>, b: Tensor<T, D>) -> Tensor<T, N, D> {{
            let joined = tensor(|n: N, d: D| x[[n, d]] + skip[[n, d]]);
            let normal = layer_norm(joined, w, b, 1e-5);
            tensor(|n: N, d: D| normal[[n, d]].tanh())
        }}"
    ));
    assert_eq!((launches(&op.forward), saved_ranks(&op)), (1, vec![1, 1]), "{}", op.ir_text);
}

#[test]
fn steps_over_the_same_rows_become_one_kernel() {
    let op = compiled(
        "#[op]
        fn softmax<T: Float>(x: Tensor<T, N, D>) -> (Tensor<T, N, D>, Tensor<T, N, D>) {
            let peak = tensor(|n: N| stop_grad(max(|d: D| x[[n, d]])));
            let powers = tensor(|n: N, d: D| (x[[n, d]] - peak[n]).exp());
            let total = tensor(|n: N| sum(|d: D| powers[[n, d]]));
            (tensor(|n: N, d: D| powers[[n, d]] / total[n]), tensor(|n: N, d: D| x[[n, d]] - peak[n]))
        }",
    );
    let kernels = (launches(&op.forward), launches(op.backward.as_ref().unwrap()));
    assert_eq!((kernels, saved_ranks(&op)), ((1, 1), vec![1, 1]), "{}", op.ir_text);
}

#[test]
fn a_pointwise_step_joins_a_producer_with_rows_of_its_own() {
    let op = compiled(
        "#[op]
        fn gated<T: Float>(x: Tensor<T, N, C, S>, gain: Tensor<T, N>) -> Tensor<T, N, C, S> {
            let centred = tensor(|c: C| {
                let centre = mean(|n: N, s: S| x[[n, c, s]]);
                tensor(|n: N, s: S| x[[n, c, s]] - centre)
            });
            tensor(|n: N, c: C, s: S| (centred[[c, n, s]] * gain[n].exp()).tanh())
        }",
    );
    assert_eq!((launches(&op.forward), saved_ranks(&op)), (1, vec![1]), "{}", op.ir_text);
}

#[test]
fn a_small_reduction_does_not_end_the_grid_of_a_large_consumer() {
    let op = compiled(
        "#[op]
        fn pairs(x: Tensor<i64, B, N>, y: Tensor<i64, B, M>) -> Tensor<i64, B, N, M> {
            let total = tensor(|b: B| sum(|n: N| x[[b, n]]));
            tensor(|b: B, n: N, m: M| total[b] + x[[b, n]] * y[[b, m]])
        }",
    );
    assert!(op.ir_text.contains("alloc total[B]"), "{}", op.ir_text);
}

#[test]
fn a_reduction_written_inside_an_element_runs_once_a_row() {
    let op = compiled(
        "#[op]
        fn centre<T: Float>(x: Tensor<T, N, D>) -> Tensor<T, N, D> {
            tensor(|n: N, d: D| x[[n, d]] - mean(|e: D| x[[n, e]]))
        }",
    );
    let deepest = op
        .ir_text
        .lines()
        .filter(|line| line.trim_start().starts_with("for "))
        .map(|line| line.find("for"))
        .max();
    assert_eq!(deepest, Some(Some(4)), "{}", op.ir_text);
}

#[test]
fn attention_and_a_nearest_point_keep_nothing_quadratic() {
    let attention = compiled(
        "#[op]
        fn attention<T: Float>(q: Tensor<T, S, E>, k: Tensor<T, S, E>, v: Tensor<T, S, E>) -> Tensor<T, S, E> {
            tensor(|i: S| {
                let scores = tensor(|j: S| sum(|e: E| q[[i, e]] * k[[j, e]]));
                let peak = stop_grad(max(|j: S| scores[j]));
                let weights = tensor(|j: S| (scores[j] - peak).exp());
                let total = sum(|j: S| weights[j]);
                tensor(|e: E| sum(|j: S| weights[j] * v[[j, e]] / total))
            })
        }",
    );
    // Beside each row's peak and total, it keeps the sums before their division, as large as the output.
    assert_eq!(saved_ranks(&attention), [1, 1, 2], "{}", attention.ir_text);
    assert!(!attention.ir_text.contains("[S, S]"), "{}", attention.ir_text);
    let nearest = compiled(
        "#[op]
        fn nearest<T: Float>(a: Tensor<T, N, D>, b: Tensor<T, M, D>) -> Tensor<T, N> {
            tensor(|n: N| min(|m: M| sum(|d: D| (a[[n, d]] - b[[m, d]]).powi(2))))
        }",
    );
    assert_eq!(saved_ranks(&nearest), [1], "{}", nearest.ir_text);
}

#[test]
fn an_index_of_sizes_and_scalars_is_checked_before_any_kernel() {
    let op = compiled(
        "#[op]
        fn every<T: Float>(x: Tensor<T, N>, start: i64, step: i64, count: usize) -> Tensor<T, M> {
            dim!(M = count);
            tensor(|m: M| x[start + m * step])
        }",
    );
    assert!(
        op.plan_text.starts_with("before any work")
            && op.plan_text.contains("checks an index into `x`")
    );
    assert!(!checks_in_kernels(&op.forward));
}

#[test]
fn an_index_that_no_call_can_fail_is_not_checked() {
    let is_checked = |guard: &str, read: &str| {
        let op = compiled(&format!(
            "#[op]
            fn f(x: Tensor<f32, P>, mask: Tensor<bool, N>, shift: i64) -> Tensor<f32, N> {{
                require!({guard}, \"too short\");
                dim!(C = (P - 1) / 2);
                dim!(D = P - 2);
                tensor(|n: N| if mask[n] {{ {read} }} else {{ 0.0 }})
            }}"
        ));
        op.plan_text.contains("an index into")
    };
    assert!(!is_checked("P > 4", "x[4] + x[P - 5] + sum(|d: D| x[d + 2] * x[P - 3 - d])"));
    assert!(!is_checked("N <= P", "x[n as i64] + (shift.max(0)..shift.min(P)).sum(|i| x[i])"));
    assert!(!is_checked("P - 1 >= 0", "x[(n as i64 + shift).clamp(0, P - 1)]"));
    assert!(is_checked("P - 1 >= -1", "x[(n as i64 + shift).clamp(0, P - 1)]"));
    assert!(is_checked("P >= 4", "x[4]") && is_checked("P > 4 || N > 0", "x[4]"));
    assert!(is_checked("P > 4", "sum(|d: D| x[d + 3])") && is_checked("P > 4", "x[P - 6]"));
    assert!(is_checked("N <= P + 1", "x[n as i64]") && is_checked("P > 4", "x[shift.min(3)]"));
    assert!(is_checked("P > 4", "sum(|c: C| x[c * 4611686018427387904])"));
}

#[test]
fn skipped_updates_keep_their_rows_apart_and_integers_elect_no_winner() {
    let op = compiled(
        "#[op]
        fn last(x: Tensor<f32, B, N>, index: Tensor<i64, B, M>) -> Tensor<f32, B, N> {
            let update = |b, m| (index[[b, m]] >= 0).then(|| ([b, index[[b, m]]], m as i64));
            let last = scatter_max(tensor(|_: B, _: N| -1), |b: B, m: M| update(b, m));
            tensor(|b: B, n: N| x[[b, n]] * last[[b, n]] as f32)
        }",
    );
    assert!(
        !op.plan_text.contains("one thread") && !op.ir_text.contains("winner"),
        "{}",
        op.ir_text
    );
}

#[test]
fn no_loop_runs_only_to_repeat_a_check() {
    let op = compiled(
        "#[op]
        fn f(x: Tensor<f32, N, M>, #[no_grad] at: Tensor<f32, M>) -> Tensor<f32, N, 2> {
            tensor(|n: N| {
                let best = top_k::<2>(|m: M| x[[n, (at[m] * 3.0) as i64]]);
                [0, 1].map(|k| x[[n, best[k]]])
            })
        }",
    );
    assert_eq!(op.ir_text.matches("else Index").count(), 1, "{}", op.ir_text);
}

#[test]
fn a_guarded_reduction_leaves_its_neighbour_the_lanes() {
    let op = compiled(
        "#[op]
        fn loss(x: Tensor<f32, N>, y: Tensor<f32, N, C>, rare: Tensor<bool, N>) -> Tensor<f32> {
            sum(|n: N| x[n].exp()) + sum(|n: N| if rare[n] { sum(|c: C| y[[n, c]]) } else { 0.0 })
        }",
    );
    let forward = op.ir_text.split("backward:").next().unwrap();
    assert_eq!(forward.matches(" in N {").count(), 2, "{forward}");
}

#[test]
fn an_op_that_unrolls_too_far_is_refused() {
    let source = "#[op]
        fn huge(x: Tensor<i64, N>) -> Tensor<i64, N> {
            tensor(|n: N| {
                let mut state = x[n];
                for _ in [0; 100] {
                    for step in (0..100).map(|step| step) {
                        state = (state * state) ^ (state + step);
                    }
                }
                state
            })
        }";
    let error = compile(check_source(source).unwrap()).err().unwrap().to_string();
    assert!(error.contains("the limit is 20000"), "{error}");
}

#[test]
fn the_same_source_gives_the_same_code() {
    let print = || opsmith_gen::emit::implementation(&compiled(LAYER_NORM)).to_string();
    assert_eq!(print(), print());
}

#[test]
fn a_scan_over_channels_becomes_a_scan_for_each() {
    let op = compiled(
        "#[op]
        fn smooth<T: Float>(decay: Tensor<T, S, C>, x: Tensor<T, S, C>) -> Tensor<T, S, C> {
            scan(tensor(|_: C| 0.0), |h, s: S| tensor(|c: C| decay[[s, c]] * h[c] + x[[s, c]]))
        }",
    );
    insta::assert_snapshot!("scan_ir", op.ir_text);
    assert!(op.plan_text.contains("lanes across a tile") && saved_ranks(&op).is_empty());
    assert_eq!((launches(&op.forward), launches(op.backward.as_ref().unwrap())), (1, 1));
}

#[test]
fn the_backward_of_a_table_logs_its_loads_and_not_the_table() {
    let op = compiled(
        "#[op]
        fn paths<T: Float>(cost: Tensor<T, N, M>) -> Tensor<T, N, M> {
            let mut table = cost;
            for i in 1..N {
                for j in 1..M {
                    table[[i, j]] *= table[[i - 1, j]] * table[[i, j - 1]];
                }
            }
            table
        }",
    );
    let backward = &op.backward.as_ref().unwrap();
    let mut ranks = Vec::new();
    backward.walk(|step| {
        if let Step::Host(Stmt::Alloc { buffer, .. }) = step {
            ranks.push(backward.func[*buffer].shape.len());
        }
    });
    assert_eq!(ranks.into_iter().max(), Some(2));
}
