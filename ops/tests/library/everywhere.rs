//! Every op on every device, SIMD level and layout, against `f64` and finite differences.

use opsmith::testing::{Failure, Input, OpCheck, Sample, devices};
use opsmith::{Arguments, DType, ops};

use crate::op;

type Given = Arguments<Input>;

const FLOATS: &[DType] = &[DType::F32, DType::F64];
const HALVES: &[DType] = &[DType::F32, DType::F64, DType::F16, DType::BF16];
const INTEGERS: &[DType] = &[DType::F32, DType::F64, DType::U8, DType::I32, DType::I64];
const BOOLS: &[DType] = &[DType::Bool];

/// A test for each op, of its name, and the list of them all.
macro_rules! checks {
    ($($($name:ident)+: $dtypes:ident, $arguments:expr;)+) => {
        const CHECKED: &[&str] = &[$($(stringify!($name)),+),+];

        $($(#[test]
        fn $name() -> Result<(), Failure> {
            check(stringify!($name)).dtypes($dtypes).run($arguments)
        })+)+
    };
}

fn check(name: &str) -> OpCheck {
    let check = OpCheck::new(op(name));
    // Each has a weight or a target that is held constant; `numerics` and `yolox` have the gradients.
    if ["ciou_loss", "yolox_loss"].contains(&name) {
        check.without_finite_differences()
    } else {
        check
    }
}

checks! {
    abs: INTEGERS, unary;
    exp silu: HALVES, unary;
    neg expm1 sin cos atan tanh erf floor sigmoid softplus relu gelu mish: FLOATS, unary;
    log log1p sqrt rsqrt: FLOATS, |s| Given::new().input("x", positive(s));
    leaky_relu: FLOATS, |s| unary(s).attribute("slope", 0.1);
    clamp: FLOATS, |s| unary(s).attribute("min", -0.5).attribute("max", 0.75);
    cast: INTEGERS, |s| unary(s).attribute("to", "f64");
    dropout: FLOATS, |s| unary(s).attribute("p", 0.25).attribute("seed", 7);
    swiglu: HALVES, |s| alike(s, &["gate", "up"]);

    add: INTEGERS, binary;
    mul: HALVES, binary;
    sub maximum minimum lt le gt ge eq ne: FLOATS, binary;
    div pow atan2: FLOATS, positive_binary;
    logical_and logical_or: BOOLS, binary_masks;
    logical_not: BOOLS, |s| { let shape = s.sizes::<1>(); Given::new().input("x", s.mask(shape)) };
    select: FLOATS, choice;

    sum softmax: HALVES, along_axis;
    max cumsum: INTEGERS, along_axis;
    mean min norm logsumexp log_softmax: FLOATS, along_axis;
    prod: FLOATS, |s| { let shape = s.sizes::<3>(); middle().input("x", s.uniform(shape, 0.9..1.1)) };
    any all: BOOLS, |s| { let shape = s.sizes::<3>(); middle().input("x", s.mask(shape)) };
    var: FLOATS, |s| along_axis(s).attribute("correction", 1);

    layer_norm: HALVES, |s| rows(s, &["weight", "bias"]);
    rms_norm: FLOATS, |s| rows(s, &["weight"]);
    batch_norm: FLOATS, |s| channels(s, &["weight", "bias"]);
    batch_norm_eval: FLOATS, |s| channels(s, &["mean", "var", "weight", "bias"]);
    matmul: HALVES, crate::products::matrices;
    conv2d: HALVES, crate::products::convolution;
    deform_conv2d: FLOATS, crate::products::deformation;
    rope: FLOATS, heads;
    max_pool2d: INTEGERS, crate::sampling::windows;
    avg_pool2d: HALVES, crate::sampling::windows;
    grid_sample: HALVES, crate::sampling::grids;
    group_points: INTEGERS, crate::sampling::groups;
    roi_align: HALVES, crate::sampling::regions;
    multiscale_roi_align: HALVES, crate::sampling::pyramid;
    upsample_nearest2d: FLOATS, |s| crate::sampling::images(s).attribute("scale", "2,3");
    sgd_step: FLOATS, sgd;
    adamw_step: FLOATS, adamw;

    cross_entropy: HALVES, classes;
    bce_with_logits: FLOATS, probabilities;
    sigmoid_focal_loss: FLOATS, |s| probabilities(s).attribute("alpha", 0.25).attribute("gamma", 1.5);
    smooth_l1: FLOATS, |s| alike(s, &["pred", "target"]).attribute("beta", 0.5);
    box_iou: FLOATS, |s| { let [n, m] = s.sizes(); Given::new().input("a", boxes(s, n)).input("b", boxes(s, m)) };
    giou_loss diou_loss ciou_loss: FLOATS, box_pairs;
    yolox_decode: FLOATS, |s| { let [b, c, w] = s.sizes(); Given::new().input("raw", s.normal([b, 5 + c, 3, w])).attribute("stride", 8) };
    simota_assign yolox_loss: FLOATS, crate::yolox::arguments;

    nms: HALVES, crate::points::scored_boxes;
    batched_nms: FLOATS, crate::points::classified_boxes;
    nms_rotated: FLOATS, crate::points::scored_rotated_boxes;
    rotated_iou: FLOATS, crate::points::rotated_sets;
    rotated_iou_loss: FLOATS, crate::points::rotated_pairs;
    voxelize: FLOATS, crate::points::scan;
    voxel_query: FLOATS, crate::points::occupied_grid;
    ball_query: FLOATS, crate::points::balls;
    farthest_point_sample: HALVES, crate::points::clouds;
    linear_scan: HALVES, |s| { let shape = s.sizes::<3>(); Given::new().input("decay", s.uniform(shape, -0.9..0.9)).input("x", s.normal(shape)) };

    concat: INTEGERS, ragged_list;
    stack: FLOATS, |s| { let shape = s.sizes::<2>(); middle().list("xs", [(); 3].map(|()| s.normal(shape))) };
    index_select: FLOATS, |s| indexed(s, Index::Slices, false);
    index_add: HALVES, |s| indexed(s, Index::Slices, true);
    gather: FLOATS, |s| indexed(s, Index::Elements, false);
    scatter scatter_add: FLOATS, |s| indexed(s, Index::Elements, true);
    gather_nd: FLOATS, |s| addressed(s).0;
    index_put: FLOATS, |s| put(s, false);
    slice_assign: FLOATS, strided_slices;
    one_hot: BOOLS, |s| { let [n, c] = s.sizes(); Given::new().input("index", s.indices([n], c)).attribute("classes", c) };
    segment_sum: FLOATS, segments;
    mask_select: FLOATS, |s| { let [n, c] = s.sizes(); Given::new().input("x", s.normal([n, c])).input("mask", s.mask([n])) };
    mask_assign: FLOATS, every_third_row;
    nonzero: BOOLS, |s| { let shape = s.sizes::<3>(); Given::new().input("x", s.mask(shape)) };
    sort: INTEGERS, |s| along_axis(s).attribute("descending", true);
    topk: FLOATS, |s| along_axis(s).attribute("k", 2).attribute("largest", false);
}

#[test]
fn no_op_is_left_out() {
    for op in ops::catalog().iter().map(|op| op.op()) {
        assert!(CHECKED.contains(&op.name()), "`{}` has no entry in `checks!`", op.name());
        assert!(op.docs().contains("```"), "`{}` has no example", op.name());
    }
}

#[test]
fn the_cuda_kernels_are_among_what_runs() {
    assert!(devices().iter().any(|device| device.is_cuda()));
}

#[test]
fn index_put_accumulating() -> Result<(), Failure> {
    check("index_put").run(|s| put(s, true))
}

#[test]
fn focal_loss_squared() -> Result<(), Failure> {
    check("sigmoid_focal_loss")
        .run(|s| probabilities(s).attribute("alpha", -1).attribute("gamma", 2))
}

fn alike(s: &mut Sample, names: &[&str]) -> Given {
    let shape = s.sizes::<2>();
    names.iter().fold(Given::new(), |given, name| given.input(name, s.normal(shape)))
}

fn unary(s: &mut Sample) -> Given {
    let shape = s.sizes::<1>();
    Given::new().input("x", s.uniform(shape, -9.0..9.0))
}

fn positive(s: &mut Sample) -> Input {
    let shape = s.sizes::<1>();
    s.uniform(shape, 0.1..9.0)
}

/// Each operand stretches along an axis of its own, and they share one.
fn stretched(s: &mut Sample, input: impl Fn(&mut Sample, [usize; 3]) -> Input) -> Given {
    let [n, m, c] = s.sizes();
    Given::new().input("a", input(s, [n, 1, c])).input("b", input(s, [1, m, c]))
}

fn binary(s: &mut Sample) -> Given {
    stretched(s, |s, shape| s.uniform(shape, -9.0..9.0))
}

fn positive_binary(s: &mut Sample) -> Given {
    stretched(s, |s, shape| s.uniform(shape, 0.5..3.0))
}

fn binary_masks(s: &mut Sample) -> Given {
    stretched(s, |s, shape| s.mask(shape))
}

fn choice(s: &mut Sample) -> Given {
    let [n, m] = s.sizes();
    Given::new()
        .input("cond", s.mask([n, 1]))
        .input("a", s.normal([n, m]))
        .input("b", s.normal([1, m]))
}

fn middle() -> Given {
    Given::new().attribute("axis", 1)
}

fn along_axis(s: &mut Sample) -> Given {
    let shape = s.sizes::<3>();
    middle().input("x", s.uniform(shape, -9.0..9.0))
}

fn with_vectors(s: &mut Sample, x: Input, names: &[&str], size: usize) -> Given {
    let given = Given::new().input("x", x).attribute("eps", 0.01);
    names.iter().fold(given, |given, name| given.input(name, s.uniform([size], 0.5..2.0)))
}

fn rows(s: &mut Sample, vectors: &[&str]) -> Given {
    let [n, d] = s.sizes();
    let x = s.normal([n, d]);
    with_vectors(s, x, vectors, d)
}

fn channels(s: &mut Sample, vectors: &[&str]) -> Given {
    let [n, c, w] = s.sizes();
    let x = s.normal([n, c, 2, w]);
    with_vectors(s, x, vectors, c)
}

fn heads(s: &mut Sample) -> Given {
    let [b, positions, d] = s.sizes();
    let given = Given::new().input("x", s.normal([b, positions, 2, 2 * d]));
    given.input("cos", s.normal([positions, d])).input("sin", s.normal([positions, d]))
}

fn sgd(s: &mut Sample) -> Given {
    let given = alike(s, &["param", "grad", "velocity"]).attribute("nesterov", true);
    given.attribute("lr", 0.1).attribute("momentum", 0.9).attribute("weight_decay", 0.01)
}

fn adamw(s: &mut Sample) -> Given {
    let shape = s.sizes::<1>();
    Given::new()
        .input("param", s.normal(shape))
        .input("grad", s.normal(shape))
        .input("exp_avg", s.normal(shape))
        .input("exp_avg_sq", s.uniform(shape, 0.1..1.0))
        .attribute("lr", 0.1)
        .attribute("betas", "0.9,0.999")
        .attribute("eps", 1e-8)
        .attribute("weight_decay", 0.01)
        .attribute("step", 3)
}

fn classes(s: &mut Sample) -> Given {
    let [n, c] = s.sizes();
    let given = Given::new().input("logits", s.normal([n, c])).input("target", s.indices([n], c));
    given.attribute("ignore_index", 1)
}

fn probabilities(s: &mut Sample) -> Given {
    let shape = s.sizes::<1>();
    Given::new()
        .input("logits", s.uniform(shape, -9.0..9.0))
        .input("target", s.uniform(shape, 0.0..1.0))
}

/// Some overlap and some do not, and none is inverted.
fn boxes(s: &mut Sample, count: usize) -> Input {
    let mut corners = Vec::new();
    for _ in 0..count {
        let (x, y) = (s.number(0.0..3.0), s.number(0.0..3.0));
        corners.extend([x, y, x + s.number(0.5..3.0), y + s.number(0.5..3.0)]);
    }
    Input::from_fn([count, 4], |position| corners[position])
}

fn box_pairs(s: &mut Sample) -> Given {
    let [n] = s.sizes();
    Given::new().input("pred", boxes(s, n)).input("target", boxes(s, n))
}

fn ragged_list(s: &mut Sample) -> Given {
    let [a, first, last, b] = s.sizes();
    middle().list("xs", [first, 1, last].map(|d| s.uniform([a, d, b], 0.0..99.0)))
}

/// What one index addresses.
enum Index {
    Slices,
    Elements,
}

fn indexed(s: &mut Sample, index: Index, with_source: bool) -> Given {
    let [a, d, m, b] = s.sizes();
    let index = match index {
        Index::Slices => s.indices([m], d),
        Index::Elements => s.indices([a, m, b], d),
    };
    let given = middle().input("x", s.normal([a, d, b])).input("index", index);
    if with_source { given.input("src", s.normal([a, m, b])) } else { given }
}

/// Rows of two coordinates, some negative, and the shape of what they address.
fn addressed(s: &mut Sample) -> (Given, [usize; 2]) {
    let [h, w, c, m] = s.sizes();
    let sizes = [h as f64, w as f64];
    let index = Input::from_fn([m, 2], |at| (s.number(-1.0..1.0) * sizes[at % 2]).floor());
    (Given::new().input("x", s.normal([h, w, c])).input("index", index), [m, c])
}

fn put(s: &mut Sample, accumulate: bool) -> Given {
    let (given, shape) = addressed(s);
    given.input("values", s.normal(shape)).attribute("accumulate", accumulate)
}

fn strided_slices(s: &mut Sample) -> Given {
    let [a, m, b] = s.sizes();
    let given = middle().input("x", s.normal([a, 2 * m + 3, b])).input("src", s.normal([a, m, b]));
    given.attribute("start", 1).attribute("step", 2)
}

fn segments(s: &mut Sample) -> Given {
    let [n, c, count] = s.sizes();
    let offsets = Input::from_fn([count + 1], |at| (at * at * n / (count * count + 1)) as f64);
    Given::new().input("x", s.normal([n, c])).input("offsets", offsets)
}

fn every_third_row(s: &mut Sample) -> Given {
    let [n, c] = s.sizes();
    let mask = Input::from_fn([n], |row| f64::from(row % 3 == 0));
    let given = Given::new().input("x", s.normal([n, c])).input("mask", mask);
    given.input("values", s.normal([n.div_ceil(3), c]))
}
