use opsmith::ops;
use opsmith::prelude::*;

fn append(boxes: Tensor<f32, Rank2>, row: Tensor<f32, Rank1>) {
    let _ = ops::concat(&[boxes, row], 0);
}

fn main() {}
