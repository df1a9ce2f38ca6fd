//! The head of the YOLOX detector: decoding, label assignment and the loss.
//!
//! A prediction is centre x, centre y, width, height, the objectness logit and a logit for each
//! class. An object's box is its centre and size too.

use opsmith::op;

use crate::loss::{binary_entropy, probabilities};

/// Turns one level's raw output, `[B, 5 + C, H, W]`, into a prediction for each cell, row by row.
///
/// The centre is an offset from the cell's corner and the size a logarithm, both in cells of
/// `stride` pixels. They become pixels, and the logits stay as they are.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// let raw = Tensor::<f32, _>::zeros([1, 5, 1, 2], &Device::cpu())?;
/// let pred = ops::yolox_decode(&raw, 8.0)?;
/// assert_eq!(pred.to_vec()?, [0.0, 0.0, 8.0, 8.0, 0.0, 8.0, 0.0, 8.0, 8.0, 0.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn yolox_decode<T: Float>(raw: Tensor<T, B, P, H, W>, stride: T) -> Tensor<T, B, A, P> {
    require!(P >= 5, "`raw` has {P} channels, but a box and its objectness take 5");
    require!(stride > 0.0, "`stride` is {stride}, but must be above 0");
    let cells = tensor(|b: B, y: H, x: W, p: P| {
        let value = raw[[b, p, y, x]];
        if p < 2 {
            (value + if p == 0 { x as T } else { y as T }) * stride
        } else if p < 4 {
            value.exp() * stride
        } else {
            value
        }
    });
    tensor(|b: B| op::join::<A>(|y: H| cells[[b, y]]))
}

/// Matches anchors to objects by SimOTA: for each anchor, its object or -1, and their IoU or 0.
///
/// An anchor is centre x, centre y and stride. Image `b` has the first `gt_count[b]` objects, and
/// the padding behind them may hold anything.
///
/// The candidates are the anchors within 1.5 strides of some object's centre. Each object claims
/// the candidates that cost it least, those near it first, and as many as its ten best IoUs add up
/// to. An anchor with several claims goes to the object for which it costs least.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let anchors = Tensor::from_slice(&[4.0_f32, 4.0, 8.0, 12.0, 4.0, 8.0], [2, 3], &cpu)?;
/// let rows = [[4.0_f32, 4.0, 8.0, 8.0, 0.0, 0.0], [12.0, 4.0, 8.0, 8.0, 0.0, 0.0]];
/// let pred = Tensor::from_slice(rows.as_flattened(), [1, 2, 6], &cpu)?;
/// let boxes = Tensor::from_slice(&[12.0_f32, 4.0, 8.0, 4.0], [1, 1, 4], &cpu)?;
/// let (classes, count) = (Tensor::zeros([1, 1], &cpu)?, Tensor::ones([1], &cpu)?);
/// let (matched, iou) = ops::simota_assign(&pred, &anchors, &boxes, &classes, &count)?;
/// assert_eq!((matched.to_vec()?, iou.to_vec()?), (vec![-1, 0], vec![0.0, 0.5]));
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn simota_assign<T: Float>(
    #[no_grad] pred: Tensor<T, B, A, P>,
    #[no_grad] anchors: Tensor<T, A, 3>,
    #[no_grad] gt_boxes: Tensor<T, B, G, 4>,
    gt_classes: Tensor<i64, B, G>,
    gt_count: Tensor<i64, B>,
) -> (Tensor<i64, B, A>, Tensor<T, B, A>) {
    require!(P >= 5, "`pred` has {P} values an anchor, but a box and its objectness take 5");
    dim!(C = P - 5);
    // The most that one object can claim.
    dim!(K = 10);
    let counts = tensor(|b: B| {
        let given = gt_count[b];
        require!(given >= 0 && given <= G, "`gt_count[{b}]` is {given}, but must be in 0..={G}");
        given
    });
    let classes = tensor(|b: B, g: G| {
        let class = gt_classes[[b, g]];
        let is_known = g >= counts[b] || class >= 0 && class < C;
        require!(is_known, "`gt_classes[{b}, {g}]` is {class}, but must be in 0..{C}");
        class
    });

    let is_candidate =
        tensor(|b: B, a: A| (0..counts[b]).any(|g| is_near(anchors[a], gt_boxes[[b, g]])));
    // The class cost of an object is this with one term changed, so no pair loops over classes.
    let background = tensor(|b: B, a: A| {
        if is_candidate[[b, a]] {
            sum(|c: C| cost_of_absence(pred[[b, a, 5 + c]], pred[[b, a, 4]]))
        } else {
            0.0
        }
    });
    let iou = |b, g, a| centred_iou(pred[[b, a, 0..4]], gt_boxes[[b, g]]);
    let cost = |b, g, a| {
        let (class, object) = (pred[[b, a, 5 + classes[[b, g]]]], pred[[b, a, 4]]);
        let change = cost_of_presence(class, object) - cost_of_absence(class, object);
        let total = background[[b, a]] + change - 3.0 * (iou(b, g, a) + 1e-8).ln();
        near_first(total, is_near(anchors[a], gt_boxes[[b, g]]))
    };

    // The candidates are few. With them in front, the work on each object stops early.
    let order = tensor(|b: B| argsort_desc(|a: A| is_candidate[[b, a]]));
    let candidates = tensor(|b: B| count(|a: A| is_candidate[[b, a]]));
    let claimed = tensor(|b: B, g: G| {
        let open = if g < counts[b] { candidates[b] } else { 0 };
        let (mut overlaps, mut costs) = tensor(|i: A| {
            if i < open {
                (iou(b, g, order[[b, i]]), cost(b, g, order[[b, i]]))
            } else {
                (0.0, 0.0)
            }
        });
        let mut quota = 0.0;
        for _ in 0..open.min(K) {
            let best = (0..open).argmax(|i| overlaps[i]);
            quota += overlaps[best];
            overlaps[best] = T::NEG_INFINITY;
        }
        let mut claimed = tensor(|_: K| -1);
        for k in 0..(quota as i64).max(1).min(open.min(K)) {
            let cheapest = (0..open).argmin(|i| costs[i]);
            claimed[k] = order[[b, cheapest]] as i64;
            costs[cheapest] = T::INFINITY;
        }
        claimed
    });
    let claim =
        |b, g, k, value| (claimed[[b, g, k]] >= 0).then(|| ([b, claimed[[b, g, k]]], value));
    let claims = scatter_add(tensor(|_: B, _: A| 0), |b: B, g: G, k: K| claim(b, g, k, 1));
    let claimant =
        scatter_max(tensor(|_: B, _: A| -1), |b: B, g: G, k: K| claim(b, g, k, g as i64));

    tensor(|b: B, a: A| {
        let owner = if claims[[b, a]] > 1 {
            (0..counts[b]).argmin(|g| cost(b, g, a))
        } else {
            claimant[[b, a]]
        };
        (owner, if owner >= 0 { iou(b, owner, a) } else { 0.0 })
    })
}

/// The box, objectness and class losses of YOLOX, over the matches of [`simota_assign()`].
///
/// The box loss is `5 * (1 - IoU²)`. The other two are binary cross entropies: of every anchor's
/// objectness, and of a matched anchor's classes, with the IoU as the target of the right one. Each
/// is summed over the batch, and divided by the number of matches or by 1 if there is none.
///
/// No size depends on the data, so inside `defer_checks` the host never waits for the device.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let anchors = Tensor::from_slice(&[4.0_f32, 4.0, 8.0, 12.0, 4.0, 8.0], [2, 3], &cpu)?;
/// let rows = [[4.0_f32, 4.0, 8.0, 8.0, 0.0, 0.0], [12.0, 4.0, 8.0, 8.0, 0.0, 0.0]];
/// let pred = Tensor::from_slice(rows.as_flattened(), [1, 2, 6], &cpu)?;
/// let boxes = Tensor::from_slice(&[12.0_f32, 4.0, 8.0, 4.0], [1, 1, 4], &cpu)?;
/// let (classes, count) = (Tensor::zeros([1, 1], &cpu)?, Tensor::ones([1], &cpu)?);
/// let (place, object, class) = ops::yolox_loss(&pred, &anchors, &boxes, &classes, &count)?;
/// assert_close(&place, &[3.75], 1e-4);
/// assert_close(&object, &[1.3863], 1e-4);
/// assert_close(&class, &[0.6931], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn yolox_loss<T: Float>(
    pred: Tensor<T, B, A, P>,
    #[no_grad] anchors: Tensor<T, A, 3>,
    #[no_grad] gt_boxes: Tensor<T, B, G, 4>,
    gt_classes: Tensor<i64, B, G>,
    gt_count: Tensor<i64, B>,
) -> (Tensor<T>, Tensor<T>, Tensor<T>) {
    let (matched, iou) = simota_assign(pred, anchors, gt_boxes, gt_classes, gt_count);
    dim!(C = P - 5);
    let matches = count(|b: B, a: A| matched[[b, a]] >= 0).max(1) as T;
    let object_loss = sum(|b: B, a: A| {
        binary_entropy(pred[[b, a, 4]], if matched[[b, a]] >= 0 { 1.0 } else { 0.0 })
    });
    let (box_loss, class_loss) = sum(|b: B, a: A| {
        let g = matched[[b, a]];
        if g >= 0 {
            let target = |c| if c == gt_classes[[b, g]] { iou[[b, a]] } else { 0.0 };
            (
                1.0 - centred_iou(pred[[b, a, 0..4]], gt_boxes[[b, g]]).powi(2),
                sum(|c: C| binary_entropy(pred[[b, a, 5 + c]], target(c))),
            )
        } else {
            (0.0, 0.0)
        }
    });
    (5.0 * box_loss / matches, object_loss / matches, class_loss / matches)
}

#[op::helper]
fn centred_iou<T: Float>(a: [T; 4], b: [T; 4]) -> T {
    let [width, height] = [0, 1].map(|axis| {
        let low = (a[axis] - 0.5 * a[axis + 2]).max(b[axis] - 0.5 * b[axis + 2]);
        let high = (a[axis] + 0.5 * a[axis + 2]).min(b[axis] + 0.5 * b[axis + 2]);
        (high - low).max(0.0)
    });
    width * height / (a[2] * a[3] + b[2] * b[3] - width * height + 1e-16)
}

#[op::helper]
fn is_near<T: Float>([x, y, stride]: [T; 3], object: [T; 4]) -> bool {
    (x - object[0]).abs().max((y - object[1]).abs()) < 1.5 * stride
}

/// `-ln(score)`, up to 100. The score is the geometric mean of the two logits' probabilities.
#[op::helper]
fn cost_of_presence<T: Float>(class: T, object: T) -> T {
    (0.5 * ((-class).softplus() + (-object).softplus())).min(100.0)
}

/// `-ln(1 - score)`, up to 100, and with no subtraction from a score near 1.
#[op::helper]
fn cost_of_absence<T: Float>(class: T, object: T) -> T {
    let ((class, not_class), (object, not_object)) = (probabilities(class), probabilities(object));
    ((1.0 + (class * object).sqrt()) / (not_class + class * not_object)).ln().min(100.0)
}

/// A finite key that orders anchors by nearness and then by cost, with NaN last. YOLOX adds 1e6 to
/// the cost of those that are not near, which leaves an `f32` one decimal to tell them apart by.
#[op::helper]
fn near_first<T: Float>(cost: T, is_near: bool) -> T {
    if cost.is_nan() {
        T::MAX
    } else if is_near {
        -(1.0 + cost).recip()
    } else {
        cost
    }
}
