//! Average precision at an IoU of 0.5, as Pascal VOC has measured it since 2010.

use std::collections::HashSet;

use crate::dataset::{Sample, iou};
use crate::detect::Detection;

const LEAST_IOU: f32 = 0.5;

/// The area under the precision-recall curve of one class, or `None` if there is nothing to find.
pub fn average_precision(
    samples: &[Sample],
    found: &[Vec<Detection>],
    class: usize,
) -> Option<f64> {
    let objects = samples.iter().flat_map(|sample| &sample.objects);
    let wanted = objects.filter(|it| it.class == class && !it.is_difficult).count();
    let mut guesses: Vec<_> = (found.iter().enumerate())
        .flat_map(|(image, all)| {
            all.iter().filter(|it| it.class == class).map(move |it| (image, it))
        })
        .collect();
    guesses.sort_by(|a, b| b.1.score.total_cmp(&a.1.score));

    // The precision at each hit. A second guess at one object is a miss.
    let (mut taken, mut misses, mut precisions) = (HashSet::new(), 0, Vec::new());
    for (image, guess) in guesses {
        let objects = &samples[image].objects;
        let overlap = |at: usize| iou(objects[at].corners, guess.corners);
        let nearest = (0..objects.len())
            .filter(|&at| objects[at].class == class && overlap(at) >= LEAST_IOU)
            .max_by(|&a, &b| overlap(a).total_cmp(&overlap(b)));
        match nearest {
            Some(at) if objects[at].is_difficult => {}
            Some(at) if taken.insert((image, at)) => {
                precisions.push(taken.len() as f64 / (taken.len() + misses) as f64)
            }
            _ => misses += 1,
        }
    }
    // Each hit counts with the best precision at its recall or any higher one.
    let (mut best, mut area) = (0.0_f64, 0.0);
    for precision in precisions.into_iter().rev() {
        best = best.max(precision);
        area += best;
    }
    (wanted > 0).then(|| area / wanted as f64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dataset::Object;

    #[test]
    fn a_curve_worked_out_by_hand() {
        let at = |left: f32| [left, 0.0, left + 10.0, 10.0];
        let objects = [(0.0, false), (20.0, false), (40.0, false), (60.0, false), (80.0, true)]
            .map(|(left, is_difficult)| Object { corners: at(left), class: 0, is_difficult });
        let samples = [objects.to_vec(), Vec::new()]
            .map(|objects| Sample { image: Default::default(), objects });
        let guess = |left, class, score| Detection { corners: at(left), class, score };
        // A hit, one on the empty image, a repeat, a difficult one, two hits, and two that are off.
        let first = [(1.0, 0, 0.9), (0.0, 0, 0.7), (80.0, 0, 0.6), (23.0, 0, 0.5), (40.0, 0, 0.4)]
            .into_iter()
            .chain([(64.0, 0, 0.3), (60.0, 1, 0.2)]);
        let found = [first.map(|it| guess(it.0, it.1, it.2)).collect(), vec![guess(0.0, 0, 0.8)]];
        let precision = average_precision(&samples, &found, 0).unwrap();
        assert!((precision - (1.0 + 0.6 + 0.6) / 4.0).abs() < 1e-12, "{precision}");
        assert_eq!(average_precision(&samples, &found, 1), None);
        assert_eq!(average_precision(&samples, &[], 0), Some(0.0));
    }
}
