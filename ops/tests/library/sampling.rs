//! Pools, samplers and RoI pooling.

use opsmith::Arguments;
use opsmith::testing::{Input, Sample};

type Given = Arguments<Input>;

pub fn images(s: &mut Sample) -> Given {
    let [c, h, w] = s.sizes();
    Given::new().input("x", s.uniform([2, c, h, w], 0.0..99.0))
}

pub fn windows(s: &mut Sample) -> Given {
    images(s).attribute("kernel", "3,2").attribute("stride", "2,1").attribute("padding", "1,1")
}
