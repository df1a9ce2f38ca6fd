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

/// Points that half types hold exactly, none of them on a pixel's centre, and some outside.
pub fn grids(s: &mut Sample) -> Given {
    let [c, q] = s.sizes();
    let grid = Input::from_fn([2, 3, q, 2], |_| (s.number(-40.0..40.0).floor() + 0.5) / 32.0);
    let given = Given::new().input("x", s.normal([2, c, 4, 8])).input("grid", grid);
    given.attribute("align_corners", false)
}

pub fn groups(s: &mut Sample) -> Given {
    let [c, n, m] = s.sizes();
    let given = Given::new().input("features", s.uniform([2, c, n], 0.0..99.0));
    given.input("index", s.indices([2, m, 3], n))
}

/// Boxes of two images, with whole corners and a width and height of up to `longest`.
fn boxes(s: &mut Sample, count: usize, longest: f64) -> Given {
    let mut corners = Vec::new();
    for _ in 0..count {
        let [x, y, width, height] =
            [-3.0, -3.0, 0.0, 0.0].map(|low| s.number(low..longest).floor());
        corners.extend([x, y, x + width, y + height]);
    }
    let given = Given::new().input("boxes", Input::from_fn([count, 4], |at| corners[at]));
    given.input("batch", s.indices([count], 2)).attribute("output_size", "2,4")
}

pub fn regions(s: &mut Sample) -> Given {
    let [c, k] = s.sizes();
    let given = boxes(s, k, 14.0).input("x", s.normal([2, c, 5, 7]));
    given.attribute("spatial_scale", 0.5).attribute("sampling_ratio", 0).attribute("aligned", true)
}

pub fn pyramid(s: &mut Sample) -> Given {
    let [c, k] = s.sizes();
    let given = boxes(s, k, 125.0).list("features", [9, 5, 2].map(|h| s.normal([2, c, h, h + 1])));
    given.attribute("first_level", 1).attribute("sampling_ratio", 2).attribute("aligned", false)
}
