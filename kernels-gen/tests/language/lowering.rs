//! What each construct becomes.

use opsmith_gen::check::check_file;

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
