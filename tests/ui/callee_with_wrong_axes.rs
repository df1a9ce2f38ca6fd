use opsmith::prelude::*;

#[op::helper]
fn area<T: Float>([x1, y1, x2, y2]: [T; 4]) -> T {
    (x2 - x1) * (y2 - y1)
}

#[op]
fn areas<T: Float>(boxes: Tensor<T, N, 5>) -> Tensor<T, N> {
    tensor(|n: N| area(boxes[n]))
}

fn main() {}
