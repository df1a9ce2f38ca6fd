//! Which kernels the CPU's scheduler makes. The differential tests hold them to their meaning.

use opsmith_gen::check::check_source;
use opsmith_gen::ir::{Role, Stmt, Write, for_each_stmt};
use opsmith_gen::plan::{Plan, Step};
use opsmith_gen::schedule::cpu::Kernel;
use opsmith_gen::{Compiled, compile, emit};

fn compiled(source: &str) -> Compiled {
    compile(check_source(&format!("#[op] {source}")).unwrap()).unwrap()
}

fn kernels(plan: &Plan) -> Vec<&Kernel> {
    let mut kernels = Vec::new();
    plan.walk(|step| {
        if let Step::Cpu(launch) = step {
            kernels.push(&launch.kernel);
        }
    });
    kernels
}

fn has_note(plan: &Plan, note: &str) -> bool {
    kernels(plan).iter().any(|kernel| kernel.notes.contains(&note))
}

fn rust(op: &Compiled) -> String {
    emit::implementation(op).to_string()
}

/// The roles of the buffers whose memory another may take over.
fn adopted(plan: &Plan) -> Vec<Role> {
    let mut roles = Vec::new();
    plan.walk(|step| {
        if let Step::Adopt { from, .. } = step {
            roles.push(plan.func[*from].role);
        }
    });
    roles
}

fn accumulates(plan: &Plan) -> bool {
    let mut found = false;
    for kernel in kernels(plan) {
        for_each_stmt(&kernel.body, &mut |stmt| {
            found |= matches!(stmt, Stmt::Store(store) if store.write == Write::Add);
        });
    }
    found
}

fn pointwise(formula: &str) -> Compiled {
    compiled(&format!("fn f(x: Tensor<f32, N>) -> Tensor<f32, N> {{ tensor(|n: N| {formula}) }}"))
}

#[test]
fn only_a_long_formula_runs_in_stages() {
    assert!(has_note(&pointwise("x[n].softplus().tanh()").forward, "in stages"));
    assert!(!has_note(&pointwise("x[n] * x[n].tanh()").forward, "in stages"));
}

#[test]
fn a_logarithm_takes_its_short_form_only_of_a_known_fraction() {
    let is_short = |formula| rust(&pointwise(formula)).contains("ln_1p_of_fraction");
    assert!(is_short("(-x[n].abs()).exp().ln_1p()"));
    assert!(!is_short("(-x[n]).exp().ln_1p()"));
}

#[test]
fn a_gradient_that_is_the_seed_shares_it_and_broadcast_inputs_are_read_by_the_piece() {
    let op = compiled(
        "fn f(a: Tensor<f32, Broadcast<[G]>>, b: Tensor<f32, Broadcast<[G]>>) -> Tensor<f32, [G]> {
            tensor(|g: G| a[g] - b[g])
        }",
    );
    assert_eq!(adopted(op.backward.as_ref().unwrap()), [Role::Seed(0)]);
    assert_eq!(rust(&op).matches("stretched_run").count(), 2);
}

#[test]
fn a_sort_reads_its_input_in_place_and_its_backward_only_stores() {
    let op = compiled(
        "fn f(x: Tensor<f32, N, D>) -> Tensor<f32, N, D> {
            tensor(|n: N| {
                let order = argsort(|d: D| x[[n, d]]);
                tensor(|d: D| x[[n, order[d]]])
            })
        }",
    );
    assert!(adopted(&op.forward).contains(&Role::Input(0)));
    assert!(!accumulates(op.backward.as_ref().unwrap()));
}

#[test]
fn the_orders_of_several_rows_may_meet_in_one_gradient() {
    let op = compiled(
        "fn f(x: Tensor<f32, D>, keys: Tensor<i64, N, D>) -> Tensor<f32, N, D> {
            tensor(|n: N| {
                let order = argsort(|d: D| keys[[n, d]]);
                tensor(|d: D| x[order[d]])
            })
        }",
    );
    assert!(accumulates(op.backward.as_ref().unwrap()));
}

#[test]
fn a_sum_down_few_columns_is_cut_into_chunks() {
    let op = compiled(
        "fn f(x: Tensor<f32, N, C>) -> Tensor<f32, C> { tensor(|c: C| sum(|n: N| x[[n, c]])) }",
    );
    assert!(has_note(&op.forward, "columns cut into chunks"));
}

#[test]
fn only_an_op_that_is_blind_to_its_other_axes_may_have_them_reordered() {
    let reduces = |term: &str| {
        let source = format!(
            "fn f(x: Tensor<f32, [A], D, [B]>, axis: Axis<D>) -> Tensor<f32, [A], [B]> {{
                tensor(|a: A, b: B| {term})
            }}"
        );
        compiled(&source).map.map(|map| map.reduces)
    };
    assert_eq!(reduces("max(|d: D| x[[a, d, b]] * d as f32)"), Some(true));
    for term in [
        "sum(|d: D| x[[a, d, b]]) + b as f32",
        "sum(|d: D| x[[a, d, b]]) / B as f32",
        "sum(|d: D| x[[a, d, b]]) * A::RANK as f32",
        "sum(|d: D, other: B| x[[a, d, other]])",
        "sum(|d: D| x[[a, d, B::at(|_| 0)]])",
    ] {
        assert_eq!(reduces(term), None, "{term}");
    }
}

#[test]
fn a_tile_of_columns_fetches_later_rows_but_not_those_that_it_streams() {
    let op = compiled(
        "fn f(x: Tensor<f32, S, C>) -> Tensor<f32, S, C> {
            let states = tensor(|c: C| scan(0.0, |h, s: S| h * 0.5 + x[[s, c]]));
            tensor(|s: S, c: C| states[[c, s]])
        }",
    );
    let fetched = |plan: &Plan| -> Vec<_> {
        let fetches = kernels(plan).into_iter().flat_map(|kernel| &kernel.fetches);
        fetches.map(|fetch| plan.func[fetch.buffer].role).collect()
    };
    assert_eq!(fetched(&op.forward), [Role::Input(0), Role::Output(0)]);
    assert_eq!(fetched(op.backward.as_ref().unwrap()), [Role::Seed(0), Role::Gradient(0)]);

    let code = rust(&op);
    assert!(code.contains("{ prefetch_far (element (element (out ,"), "{code}");
    assert!(code.contains("; prefetch_far (element (element (x ,"), "{code}");
}

/// The most scratch buffers of products that are alive at once.
fn most_scratch(plan: &Plan) -> usize {
    let (mut alive, mut most) = (std::collections::BTreeSet::new(), 0);
    plan.walk(|step| {
        match step {
            &Step::Host(Stmt::Alloc { buffer, .. })
                if ["sums", "factor"].contains(&&*plan.func[buffer].name) =>
            {
                alive.insert(buffer);
            }
            Step::Free(buffer) => _ = alive.remove(buffer),
            _ => {}
        }
        most = most.max(alive.len());
    });
    most
}

#[test]
fn a_computed_side_and_its_gradient_are_not_held_at_once() {
    let op = compiled(
        "fn f(x: Tensor<f32, B, N, C>, shift: Tensor<f32, B, N, K>, w: Tensor<f32, O, C, K>)
            -> Tensor<f32, B, O, N> {
            tensor(|b: B, o: O, n: N| {
                sum(|c: C, k: K| w[[o, c, k]] * (x[[b, n, c]] + shift[[b, n, k]]).sin())
            })
        }",
    );
    assert_eq!(most_scratch(op.backward.as_ref().unwrap()), 1);
}
