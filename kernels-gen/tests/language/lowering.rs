//! What each construct becomes.

use std::rc::Rc;

use opsmith_gen::check::{Callees, check_file, check_op, check_source};
use opsmith_gen::parse::{Callee, Definition, called_paths, path_key};

use crate::TOUR;

#[test]
fn small_ops_lower_plainly() {
    let ops = check_file(TOUR).unwrap();
    let shown = [
        "layer_norm",
        "div",
        "largest",
        "sgd_step",
        "rope",
        "conv1d",
        "concat",
        "scatter_valid",
        "gather_nd",
        "mask_assign",
        "nonzero",
        "topk",
        "scale",
    ];
    for name in shown {
        let op = ops.iter().find(|op| op.signature.name == name).unwrap();
        insta::assert_snapshot!(name, format!("{}\n\n{op}", op.signature.text));
    }
}

#[test]
fn a_type_that_is_held_in_another_has_its_own_limits() {
    for (constant, expected) in [
        ("f16::MAX", 65504.0),
        ("f16::MIN", -65504.0),
        ("f16::EPSILON", 2_f32.powi(-10)),
        ("f16::MIN_POSITIVE", 2_f32.powi(-14)),
        ("bf16::MAX", f32::from_bits(0x7f7f_0000)),
        ("bf16::EPSILON", 0.0078125),
        ("bf16::MIN_POSITIVE", f32::MIN_POSITIVE),
    ] {
        let ir = check_source(&format!("fn f() -> f32 {{ {constant} }}")).unwrap().to_string();
        assert!(ir.contains(&format!("= {:?}\n", f64::from(expected))), "{constant}:\n{ir}");
    }
    assert!(check_source("fn f() -> usize { usize::MIN }").unwrap().to_string().contains("= 0\n"));
}

#[test]
fn a_call_states_each_rank_once() {
    let source = "
        fn outer<const R: usize, const S: usize>(
            a: Tensor<f32, [G; R]>, b: Tensor<f32, [G; R], [H; S], [B]>,
        ) -> Tensor<f32, [H]> {
            tensor(|h: H| sum(|g: G, i: B| a[g] * b[[g, h, i]]))
        }
        fn f(a: Tensor<f32, N>, b: Tensor<f32, N, C, D, E>) -> Tensor<f32, C, D> {
            outer::<1, 2>(a, b)
        }";
    assert_eq!(check_source(source).unwrap().signature.outputs[0].shape.len(), 2);
}

#[test]
fn callees_are_found_in_formulas_and_beside_locals_of_their_name() {
    let item = syn::parse_quote! {
        fn f(x: Tensor<f32, N>) -> Tensor<f32, { pooled(N) }> {
            for step in 0..N {}
            if let Some(hit) = hit(x) { hit() } else { step() }
            while let Some(next) = x.get(0) { let own = || 0; own() }
            next()
        }
    };
    let paths = called_paths(&Definition::parse(&item).unwrap());
    assert!(paths.iter().map(path_key).eq(["pooled", "hit", "step", "next"]));
}

#[test]
fn a_formula_sees_a_parameter_as_it_was_passed() {
    let source = "
        fn f(mut k: usize) -> Tensor<i64, { k }> {
            dim!(K = k);
            k += 1;
            tensor(|_: K| k)
        }";
    assert_eq!(check_source(source).unwrap().signature.axes.len(), 1);
}

#[test]
fn a_callee_may_be_named_like_the_at_of_a_group() {
    let item = |source| syn::parse_str(source).unwrap();
    let definition = Definition::parse(&item("fn at(x: f32) -> f32 { x }")).unwrap();
    let callee = Rc::new(Callee { definition, callees: Callees::default() });
    let callees = Callees([("curve::at".to_owned(), callee)].into());
    check_op(&item("fn f(x: f32) -> f32 { curve::at(x) }"), &callees).unwrap();
}
