//! Defines a loss, fits boxes to targets with its derived gradient, and shows two edge cases.
//!
//!     cargo run --release --example quickstart

use opsmith::prelude::*;
use opsmith::{Result, ops};

/// How far each box is from its target: `1 - IoU`, plus a pull on the corners for boxes that miss.
#[op]
fn box_loss<T: Float>(
    boxes: Tensor<T, N, 4>,
    #[no_grad] targets: Tensor<T, N, 4>,
    pull: T,
) -> Tensor<T, N> {
    tensor(|n: N| {
        let [x1, y1, x2, y2] = boxes[n];
        let [left, top, right, bottom] = targets[n];
        let width = (x2.min(right) - x1.max(left)).max(0.0);
        let height = (y2.min(bottom) - y1.max(top)).max(0.0);
        let overlap = width * height;
        let union = (x2 - x1) * (y2 - y1) + (right - left) * (bottom - top) - overlap;
        let distance = (0..4).sum(|i| (boxes[[n, i]] - targets[[n, i]]).powi(2));
        1.0 - overlap / union + pull * distance
    })
}

fn main() -> Result<()> {
    let device = Device::best();
    println!("on {device}");

    let corners = [1.0_f32, 1.0, 4.0, 3.0, 5.0, 2.0, 7.0, 8.0, 0.5, 6.0, 3.0, 9.0];
    let targets = Tensor::from_slice(&corners, [3, 4], &device)?;
    let start = Tensor::from_slice(&[3.0, 3.0, 5.0, 5.0], [1, 4], &device)?;
    let mut boxes = start.broadcast_to([3, 4])?.tracked();
    let mut velocity = boxes.zeros_like()?;

    for step in 0..=200 {
        let loss = box_loss(&boxes, &targets, 0.05)?.sum_all()?;
        if step % 40 == 0 {
            println!("step {step:3}: loss {:.4}", loss.to_scalar()?);
        }
        let gradient = loss.backward()?.of(&boxes)?;
        let rate = 0.5 * 0.97_f64.powi(step);
        ops::sgd_step(&mut boxes, &gradient, &mut velocity, rate, 0.5, 0.0, false)?;
    }
    println!("fitted boxes:\n{boxes:.2}");

    // An image with no objects is ordinary, forward and backward.
    let none = Tensor::<f32, _>::zeros([0, 4], &device)?.tracked();
    let loss = box_loss(&none, &none, 0.05)?.sum_all()?;
    let gradient = loss.backward()?.of(&none)?;
    println!("no boxes: loss {}, gradient of shape {:?}", loss.to_scalar()?, gradient.shape());

    // A wrong size is refused before any work. A wrong rank would not have compiled.
    if let Err(error) = box_loss(&boxes, &targets.slice(s![..2])?, 0.05) {
        println!("a target too few: {error}");
    }
    Ok(())
}
