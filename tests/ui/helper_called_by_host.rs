use opsmith::prelude::*;

#[op::helper]
fn twice<T: Float>(x: T) -> T {
    x + x
}

fn main() {
    twice(1.0);
}
