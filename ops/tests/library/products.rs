//! Matrix products and convolutions.

use opsmith::Arguments;
use opsmith::testing::{Input, Sample};

type Given = Arguments<Input>;

pub fn matrices(s: &mut Sample) -> Given {
    let [g, m, k, n] = s.sizes();
    Given::new().input("a", s.normal([g, m, k])).input("b", s.normal([1, k, n]))
}

pub fn convolution(s: &mut Sample) -> Given {
    let [n, k, o, w] = s.sizes();
    Given::new()
        .input("x", s.normal([n, 2 * k, 3, w]))
        .input("weight", s.normal([2 * o, k, 2, 2]))
        .input("bias", s.normal([2 * o]))
        .attribute("stride", "2,1")
        .attribute("padding", "0,1")
        .attribute("dilation", "1,2")
        .attribute("groups", 2)
}
