//! SimOTA against a plain version of it, and the YOLOX loss where it is hard.

use opsmith::prelude::*;
use opsmith::testing::{Input, Sample, assert_close, devices, gradcheck};
use opsmith::{Arguments, DType, Result, defer_checks, ops};

const CLASSES: usize = 3;
const VALUES: usize = 5 + CLASSES;

/// Anchors in rows of 8, and boxes that often overlap.
pub fn arguments(s: &mut Sample) -> Arguments<Input> {
    let [images, anchors, objects] = s.sizes();
    let anchor = |a: usize| [(a % 8 * 8) as f64, (a / 8 * 8) as f64, 8.0];
    let pred = Input::from_fn([images, anchors, VALUES], |at| match at % VALUES {
        axis @ 0..2 => anchor(at / VALUES % anchors)[axis] + s.number(-4.0..4.0),
        2..4 => s.number(16.0..32.0),
        _ => s.number(-3.0..3.0),
    });
    let boxes = Input::from_fn([images, objects, 4], |at| {
        s.number(if at % 4 < 2 { 0.0..20.0 } else { 16.0..32.0 })
    });
    let counts = Input::from_fn([images], |b| objects.saturating_sub(b % 4) as f64);
    Arguments::new()
        .input("pred", pred)
        .input("anchors", Input::from_fn([anchors, 3], |at| anchor(at / 3)[at % 3]))
        .input("gt_boxes", boxes)
        .input("gt_classes", s.indices([images, objects], CLASSES))
        .input("gt_count", counts.with_dtype(DType::I64))
}

/// One image, whose objects are followed by two rows of padding.
#[derive(Clone)]
struct Scene {
    anchors: Vec<[f32; 3]>,
    pred: Vec<[f32; VALUES]>,
    objects: Vec<([f32; 4], i64)>,
    count: i64,
}

type Op<Out> = fn(
    &Tensor<f32, Rank3>,
    &Tensor<f32, Rank2>,
    &Tensor<f32, Rank3>,
    &Tensor<i64, Rank2>,
    &Tensor<i64, Rank1>,
) -> Result<Out>;

impl Scene {
    /// One level of 12 by 12 anchors, so that an object often claims more than are near it.
    fn random(objects: usize, logits: f32, seed: u64) -> Self {
        let numbers = Tensor::<f32, _>::rand([2000], seed, &Device::cpu()).unwrap();
        let mut numbers = numbers.to_vec().unwrap().into_iter();
        let mut between = |low: f32, high: f32| low + (high - low) * numbers.next().unwrap();
        let cells = (0..144).map(|a| [(a % 12 * 8 + 4) as f32, (a / 12 * 8 + 4) as f32, 8.0]);
        let anchors: Vec<_> = cells.collect();
        let predict = |anchor: &[f32; 3]| {
            std::array::from_fn(|at| match at {
                0..2 => anchor[at] + between(-4.0, 4.0),
                2..4 => between(50.0, 70.0),
                _ => between(-logits, logits),
            })
        };
        let pred = anchors.iter().map(predict).collect();
        let object = |g: usize| {
            let [x, y] = [(); 2].map(|()| between(-8.0, 104.0));
            ([x, y, between(50.0, 70.0), between(50.0, 70.0)], (g % CLASSES) as i64)
        };
        Self { anchors, pred, objects: (0..objects).map(object).collect(), count: objects as i64 }
    }

    fn pred(&self, device: &Device) -> Result<Tensor<f32, Rank3>> {
        Tensor::from_slice(self.pred.as_flattened(), [1, self.pred.len(), VALUES], device)
    }

    fn call<Out>(&self, op: Op<Out>, device: &Device) -> Result<Out> {
        let padded = self.objects.iter().copied().chain([([f32::NAN; 4], -7); 2]);
        let (boxes, classes): (Vec<_>, Vec<_>) = padded.unzip();
        op(
            &self.pred(device)?,
            &Tensor::from_slice(self.anchors.as_flattened(), [self.anchors.len(), 3], device)?,
            &Tensor::from_slice(boxes.as_flattened(), [1, boxes.len(), 4], device)?,
            &Tensor::from_slice(&classes, [1, classes.len()], device)?,
            &Tensor::full(self.count, [1], device)?,
        )
    }

    fn is_near(&self, g: usize, a: usize) -> bool {
        let (anchor, object) = (self.anchors[a], self.objects[g].0);
        (0..2).all(|axis| (anchor[axis] - object[axis]).abs() < 1.5 * anchor[2])
    }

    fn iou(&self, g: usize, a: usize) -> f64 {
        let (p, t) = (self.pred[a].map(f64::from), self.objects[g].0.map(f64::from));
        let side = |axis: usize| {
            let reach = (p[axis + 2] + t[axis + 2]) / 2.0 - (p[axis] - t[axis]).abs();
            reach.clamp(0.0, p[axis + 2].min(t[axis + 2]))
        };
        side(0) * side(1) / (p[2] * p[3] + t[2] * t[3] - side(0) * side(1))
    }

    fn cost(&self, g: usize, a: usize) -> f64 {
        let chance = |at: usize| 1.0 / (1.0 + f64::from(-self.pred[a][at]).exp());
        let entropy = (0..CLASSES).map(|c| {
            let score = (chance(5 + c) * chance(4)).sqrt();
            -if c as i64 == self.objects[g].1 { score } else { 1.0 - score }.ln()
        });
        let penalty = if self.is_near(g, a) { 0.0 } else { 1e6 };
        entropy.sum::<f64>() - 3.0 * (self.iou(g, a) + 1e-8).ln() + penalty
    }

    /// The assignment as the paper states it.
    fn matches(&self) -> Vec<i64> {
        let (objects, anchors) = (0..self.objects.len(), 0..self.anchors.len());
        let mut candidates: Vec<_> =
            anchors.clone().filter(|&a| objects.clone().any(|g| self.is_near(g, a))).collect();
        let mut claims = vec![Vec::new(); anchors.len()];
        for g in objects.clone() {
            candidates.sort_by(|&a, &b| self.iou(g, b).total_cmp(&self.iou(g, a)));
            let quota = candidates.iter().take(10).map(|&a| self.iou(g, a)).sum::<f64>() as usize;
            candidates.sort_by(|&a, &b| self.cost(g, a).total_cmp(&self.cost(g, b)));
            candidates.iter().take(quota.max(1)).for_each(|&a| claims[a].push(g));
        }
        let owner = |a: usize| match claims[a][..] {
            [] => None,
            [only] => Some(only),
            _ => objects.clone().min_by(|&g, &h| self.cost(g, a).total_cmp(&self.cost(h, a))),
        };
        anchors.map(|a| owner(a).map_or(-1, |g| g as i64)).collect()
    }
}

#[test]
fn the_assignment_is_that_of_the_plain_algorithm_in_f64() -> Result<()> {
    // At logits of 25, `1 - score` is 0 in f32.
    for (seed, (objects, logits)) in
        (0..).zip([(0, 3.0), (1, 3.0), (9, 3.0), (40, 0.1), (40, 25.0)])
    {
        let scene = Scene::random(objects, logits, seed);
        let expected = scene.matches();
        let iou = |(a, &g): (usize, &i64)| usize::try_from(g).map_or(0.0, |g| scene.iou(g, a));
        let ious: Vec<_> = expected.iter().enumerate().map(iou).collect();
        for device in devices() {
            let (matched, iou) = scene.call(ops::simota_assign, &device)?;
            assert_eq!(matched.to_vec()?, expected, "{objects} objects on {device}");
            assert_close(&iou, &ious, 1e-5);
        }
    }
    Ok(())
}

#[test]
fn an_object_with_no_anchor_near_takes_the_cheapest_of_another() -> Result<()> {
    let mut scene = Scene::random(2, 0.01, 5);
    scene.objects = vec![([20.0, 20.0, 8.0, 8.0], 0), ([-200.0, 20.0, 8.0, 8.0], 1)];
    let expected = scene.matches();
    assert!(expected.contains(&1));
    assert_eq!(scene.call(ops::simota_assign, &Device::cpu())?.0.to_vec()?, expected);
    Ok(())
}

#[test]
fn with_no_match_only_the_objectness_is_trained() -> Result<()> {
    let mut far = Scene::random(1, 0.0, 0);
    far.objects[0].0[0] = 500.0;
    for (scene, device) in
        [Scene::random(0, 0.0, 0), far].iter().zip(devices().iter().rev().cycle())
    {
        let (place, object, class) = scene.call(ops::yolox_loss, device)?;
        assert_eq!((place.to_scalar()?, class.to_scalar()?), (0.0, 0.0));
        assert_close(&object, &[144.0 * 2.0_f64.ln()], 1e-4);
    }
    Ok(())
}

#[test]
fn boxes_that_have_diverged_show_in_the_loss() -> Result<()> {
    let mut scene = Scene::random(3, 3.0, 0);
    scene.pred.iter_mut().for_each(|row| row[2] = f32::NAN);
    assert!(scene.call(ops::yolox_loss, &Device::cpu())?.0.to_scalar()?.is_nan());
    Ok(())
}

#[test]
fn a_bad_count_or_class_is_quoted() {
    let good = Scene::random(3, 3.0, 0);
    let with_class = |class| Scene { objects: vec![([500.0; 4], class)], count: 1, ..good.clone() };
    let faults = [
        (Scene { count: 6, ..good.clone() }, "`gt_count[0]` is 6, but must be in 0..=5"),
        (Scene { count: -1, ..good.clone() }, "`gt_count[0]` is -1"),
        (with_class(3), "`gt_classes[0, 0]` is 3, but must be in 0..3"),
        (with_class(-1), "`gt_classes[0, 0]` is -1"),
    ];
    for device in devices() {
        for (scene, words) in &faults {
            let call = || scene.call(ops::yolox_loss, &device);
            for error in [call().unwrap_err(), defer_checks(call).unwrap_err()] {
                assert!(error.to_string().contains(words), "on {device}: {error}");
            }
        }
    }
}

#[test]
fn the_host_does_not_wait_for_a_loss_whose_checks_are_deferred() -> Result<()> {
    let waits: Op<u64> = |pred, anchors, boxes, classes, count| {
        let pred = pred.clone().tracked();
        defer_checks(|| {
            opsmith_sim::reset_counters();
            ops::yolox_loss(&pred, anchors, boxes, classes, count)?;
            assert!(opsmith_sim::counters().launches > 0);
            Ok(opsmith_sim::counters().host_syncs)
        })
    };
    assert_eq!(Scene::random(9, 3.0, 0).call(waits, &Device::sim()?)?, 0);
    Ok(())
}

#[test]
fn the_gradient_is_the_derivative_with_the_class_target_held() -> Result<()> {
    let check: Op<()> = |pred, anchors, boxes, classes, count| {
        let [pred, boxes] = [pred, boxes].map(|it| ops::cast::<f64, f32, _>(it).unwrap());
        let anchors = ops::cast::<f64, f32, _>(anchors)?;
        let losses = |pred: &_| ops::yolox_loss(pred, &anchors, &boxes, classes, count);
        gradcheck(&pred, |pred| losses(pred).and_then(|(place, object, _)| place + object))
            .unwrap();
        let with_logits = |logits: &Tensor<f64, Rank3>| {
            let mut pred = pred.clone();
            pred.assign(s![.., .., 5..], logits)?;
            Ok(losses(&pred)?.2)
        };
        gradcheck(&pred.slice(s![.., .., 5..])?, with_logits).unwrap();
        Ok(())
    };
    // Few enough values that each is checked.
    let mut scene = Scene::random(2, 3.0, 0);
    scene.anchors.truncate(30);
    scene.pred.truncate(30);
    scene.objects = vec![([20.0, 10.0, 60.0, 55.0], 0), ([50.0, 14.0, 52.0, 66.0], 2)];
    scene.call(check, &Device::cpu())
}

#[test]
fn decoding_needs_a_box_and_a_stride() -> Result<()> {
    let raw = |channels: usize| Tensor::<f32, _>::zeros([1, channels, 2, 2], &Device::cpu());
    assert!(ops::yolox_decode(&raw(4)?, 8.0).unwrap_err().to_string().contains("4 channels"));
    assert!(ops::yolox_decode(&raw(5)?, 0.0).unwrap_err().to_string().contains("`stride` is 0"));
    Ok(())
}
