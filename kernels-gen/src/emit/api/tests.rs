use super::ranks::Ranks;
use crate::check::declared_signature;
use crate::parse::Definition;

/// The rank of each input, then of each output, without paths.
fn ranks(signature: &str) -> Vec<String> {
    let item = syn::parse_str(&format!("fn f{signature} {{}}")).unwrap();
    let signature = declared_signature(&Definition::parse(&item).unwrap()).unwrap();
    let ranks = Ranks::new(&signature);
    let inputs = signature.tensors().map(|(_, tensor)| &tensor.shape);
    let shapes = inputs.chain(signature.outputs.iter().map(|output| &output.shape));
    let short = |text: String| {
        text.replace(' ', "").replace("as::opsmith::Rank>", ">").replace("::opsmith::", "")
    };
    shapes.map(|shape| short(ranks.of(&signature, shape).to_string())).collect()
}

#[test]
fn a_rank_that_stays_keeps_its_type() {
    let found = ranks("(x: Tensor<f32, [B], D>, w: Tensor<f32, D, 4>) -> Tensor<f32, D, [B]>");
    assert_eq!(found, ["RankOfX", "Rank2", "RankOfX"]);
}

#[test]
fn offsets_are_net() {
    let found =
        ranks("(x: Tensor<f32, [B], H, W>, y: Tensor<f32, [B], H>) -> Tensor<f32, [B], H, W, W>");
    assert_eq!(found, ["RankOfX", "<RankOfX>::Less", "<RankOfX>::More"]);
}

#[test]
fn a_required_input_settles_a_rank_before_an_optional_one() {
    let found = ranks("(a: Option<Tensor<f32, [B], D>>, b: Tensor<f32, [B]>) -> Tensor<f32, [B]>");
    assert_eq!(found, ["<RankOfB>::More", "RankOfB", "RankOfB"]);
}

#[test]
fn groups_add_and_subtract() {
    let found = ranks("(a: Tensor<f32, [A]>, b: Tensor<f32, N, [B]>) -> Tensor<f32, [A], [B]>");
    assert_eq!(found[2], "<<RankOfB>::Less>::AddedTo<RankOfA>");
    let found = ranks("(x: Tensor<f32, [G; R], [B]>, i: Tensor<i64, M, R>) -> Tensor<f32, M, [B]>");
    assert_eq!(found[2], "<<RankOf<R>>::TakenFrom<RankOfX>>::More");
}

#[test]
fn a_rank_that_a_value_decides_is_dynamic() {
    let found = ranks("(x: Tensor<f32, [A], D, [B]>, axis: Axis<D>) -> Tensor<f32, [A]>");
    assert_eq!(found[1], "RankDyn");
}

#[test]
fn stated_ranks_keep_their_declared_order() {
    let source = "fn f<const R: usize, const S: usize>(x: Tensor<f32, [G; S], [H; R]>) -> f32 {}";
    let definition = Definition::parse(&syn::parse_str(source).unwrap()).unwrap();
    let ranks = Ranks::new(&declared_signature(&definition).unwrap());
    assert!(ranks.stated.iter().map(|(_, name)| name).eq(["R", "S"].iter()));
}
