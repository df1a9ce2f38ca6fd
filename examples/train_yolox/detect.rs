//! From the model's predictions to a list of objects.

use opsmith::prelude::*;
use opsmith::{Result, ops};

use crate::batch::Batch;
use crate::dataset::{Corners, Sample};
use crate::layers::Mode;
use crate::model::Yolox;
use crate::progress_bar;

/// Low, since average precision gains from every guess that is ranked last.
const LEAST_SCORE: f32 = 0.001;
const MOST_OVERLAP: f64 = 0.55;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Detection {
    pub corners: Corners,
    pub class: usize,
    pub score: f32,
}

/// What the model finds in each image, by falling score.
pub fn objects(
    model: &mut Yolox,
    samples: &[Sample],
    batch_size: usize,
) -> Result<Vec<Vec<Detection>>> {
    let (mut found, bar) = (Vec::new(), progress_bar("detecting", samples.len()));
    for samples in samples.chunks(batch_size) {
        let images = Batch::new(samples, &model.device())?.images;
        let pred = no_grad(|| model.forward(&images, Mode::Detect))?;
        for image in 0..samples.len() {
            found.push(in_image(&pred.slice(s![image])?)?);
            bar.inc(1);
        }
    }
    Ok(found)
}

fn in_image(pred: &Tensor<f32, Rank2>) -> Result<Vec<Detection>> {
    let (boxes, scores, classes) = likely(pred, LEAST_SCORE)?;
    let kept = ops::batched_nms(&boxes, &scores, &classes, MOST_OVERLAP)?.to_vec()?;
    let (boxes, scores, classes) = (boxes.to_vec()?, scores.to_vec()?, classes.to_vec()?);
    let detection = |at: usize| Detection {
        corners: boxes.as_chunks().0[at],
        class: classes[at] as usize,
        score: scores[at],
    };
    Ok(kept.into_iter().map(|at| detection(at as usize)).collect())
}

/// The corners, the score and the best class of each prediction that scores at least `least`.
#[op]
fn likely(
    #[no_grad] pred: Tensor<f32, A, P>,
    least: f32,
) -> (Tensor<f32, K, 4>, Tensor<f32, K>, Tensor<i64, K>) {
    dim!(C = P - 5);
    let class = tensor(|a: A| argmax(|c: C| pred[[a, 5 + c]]));
    let score = tensor(|a: A| pred[[a, 4]].sigmoid() * pred[[a, 5 + class[a]]].sigmoid());
    let kept: Tensor<i64, K> = filter(|a: A| score[a] >= least);
    tensor(|k: K| {
        let [x, y, width, height] = pred[[kept[k], 0..4]];
        let corners = [x - width / 2.0, y - height / 2.0, x + width / 2.0, y + height / 2.0];
        (corners, score[kept[k]], class[kept[k]])
    })
}
