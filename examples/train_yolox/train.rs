//! The training loop.

use std::fmt::Write;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use opsmith::{defer_checks, ops};

use crate::batch::{Batch, flipped};
use crate::dataset::Sample;
use crate::layers::Mode;
use crate::model::{Yolox, anchors};
use crate::optimizer::AdamW;
use crate::progress_bar;

pub const LOSS_NAMES: [&str; 3] = ["box", "objectness", "class"];
pub type Losses = [f32; 3];

/// Learns from one batch, and returns the losses from before that.
pub fn step(model: &mut Yolox, optimizer: &mut AdamW, batch: &Batch) -> opsmith::Result<Losses> {
    // A GPU's checks on data are read once, when the backward starts, and not after each op.
    defer_checks(|| {
        let pred = model.forward(&batch.images, Mode::Train)?;
        let anchors = anchors(&batch.images)?;
        let (place, object, class) =
            ops::yolox_loss(&pred, &anchors, &batch.boxes, &batch.classes, &batch.counts)?;
        let grads = ((&place + &object)? + &class)?.backward()?;
        model.layers().try_for_each(|layer| layer.update(optimizer, &grads))?;
        optimizer.step += 1;
        Ok([place.to_scalar()?, object.to_scalar()?, class.to_scalar()?])
    })
}

/// Returns the losses of every step.
pub fn fit(
    model: &mut Yolox,
    samples: &[Sample],
    epochs: usize,
    batch_size: usize,
    random: &mut fastrand::Rng,
) -> Result<Vec<Losses>> {
    // A short last batch would have noisy statistics. It holds other images in each epoch.
    let batch_size = batch_size.min(samples.len());
    let steps = samples.len() / batch_size;
    let (mut optimizer, bar) =
        (AdamW::new(epochs * steps), progress_bar("training", epochs * steps));
    let (mut order, mut history, start) = (Vec::from_iter(samples), Vec::new(), Instant::now());
    for epoch in 1..=epochs {
        random.shuffle(&mut order);
        for chosen in order.chunks_exact(batch_size) {
            let chosen: Vec<_> = chosen.iter().map(|sample| flipped(sample, random)).collect();
            let batch = Batch::new(&chosen, &model.device())?;
            let losses = step(model, &mut optimizer, &batch)?;
            let total: f32 = losses.iter().sum();
            ensure!(total.is_finite(), "training diverged in epoch {epoch}: the loss is {total}");
            history.push(losses);
            bar.set_message(format!("loss {total:.3}"));
            bar.inc(1);
        }
        let mut line = format!("epoch {epoch}/{epochs}");
        for (name, loss) in LOSS_NAMES.iter().zip(mean(&history[history.len() - steps..])) {
            write!(line, "  {name} {loss:.3}")?;
        }
        bar.suspend(|| println!("{line}  {:.0} s", start.elapsed().as_secs_f64()));
    }
    Ok(history)
}

pub fn mean(steps: &[Losses]) -> Losses {
    std::array::from_fn(|at| {
        steps.iter().map(|losses| losses[at]).sum::<f32>() / steps.len() as f32
    })
}

pub fn save_losses(history: &[Losses], path: &Path) -> Result<()> {
    let mut text = format!("step,{}\n", LOSS_NAMES.join(","));
    for (step, [place, object, class]) in (1..).zip(history) {
        writeln!(text, "{step},{place},{object},{class}")?;
    }
    std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

#[cfg(test)]
mod tests {
    use opsmith::prelude::*;

    use super::*;
    use crate::model::Widths;
    use crate::{detect, score, shapes};

    const TINY: Widths = Widths { backbone: [4, 4, 6, 6, 8], pyramid: 6 };

    fn new_model(widths: &Widths, seed: u64, device: &Device) -> Result<Yolox> {
        let classes = shapes::CLASSES.map(String::from);
        Ok(Yolox::new(widths, &classes, &mut fastrand::Rng::with_seed(seed), device)?)
    }

    /// Images with these numbers of objects.
    fn samples(counts: &[usize]) -> Vec<Sample> {
        let mut random = fastrand::Rng::with_seed(3);
        counts.iter().map(|&count| shapes::sample(64, count, &mut random)).collect()
    }

    #[test]
    fn a_step_on_the_simulator_matches_the_cpu() -> Result<()> {
        // Adam's first step is the sign of the gradient, so its first moment is compared too.
        let run = |device: &Device| -> Result<Vec<(String, Vec<f32>)>> {
            let mut model = new_model(&TINY, 0, device)?;
            let batch = Batch::new(&samples(&[3, 0, 1]), device)?;
            let losses = step(&mut model, &mut AdamW::new(100), &batch)?;
            let mut results = vec![("the losses".to_owned(), losses.to_vec())];
            for (name, tensor) in model.tensors().iter().filter(|(name, _)| !name.ends_with("bias"))
            {
                results.push((name.to_owned(), tensor.typed::<f32, RankDyn>()?.to_vec()?));
            }
            for layer in model.layers() {
                let name = |part| format!("the gradient of {}.{part}", layer.name);
                results.push((name("weight"), layer.weight.moments[0].to_vec()?));
                results.push((name("bias"), layer.bias.moments[0].to_vec()?));
            }
            Ok(results)
        };
        let norm = |values: &[f32]| values.iter().map(|it| it * it).sum::<f32>().sqrt();
        let (cpu, sim) = (run(&Device::cpu())?, run(&Device::sim()?)?);
        assert!(cpu[0].1.iter().all(|&loss| loss > 0.1), "{:?}", cpu[0]);
        for ((name, cpu), (_, sim)) in cpu.iter().zip(&sim) {
            let errors: Vec<_> = cpu.iter().zip(sim).map(|(a, b)| a - b).collect();
            assert!(norm(&errors) <= 1e-3 * norm(cpu) + 1e-8, "{name}: {cpu:?} and {sim:?}");
        }
        Ok(())
    }

    #[test]
    fn it_learns_a_few_images_and_saved_weights_detect_the_same() -> Result<()> {
        let (cpu, samples) = (Device::cpu(), samples(&[2, 0, 1, 2]));
        let widths = Widths { backbone: [8, 12, 16, 16, 16], pyramid: 16 };
        let (mut model, mut optimizer) = (new_model(&widths, 0, &cpu)?, AdamW::new(300));
        let batch = Batch::new(&samples, &cpu)?;
        for _ in 0..300 {
            step(&mut model, &mut optimizer, &batch)?;
        }
        let found = detect::objects(&mut model, &samples, 3)?;
        let precisions =
            (0..3).filter_map(|class| score::average_precision(&samples, &found, class));
        assert!(precisions.reduce(f64::min) > Some(0.9), "{found:?}");

        let file = tempfile::NamedTempFile::new()?;
        model.save(file.path())?;
        let mut loaded = new_model(&widths, 1, &cpu)?;
        loaded.load(file.path())?;
        assert_eq!(detect::objects(&mut loaded, &samples, 3)?, found);
        let refusal = new_model(&TINY, 0, &cpu)?.load(file.path()).unwrap_err();
        assert!(format!("{refusal:#}").contains("`stem.weight` has the shape [8, 3, 3, 3]"));
        Ok(())
    }

    #[test]
    fn a_batch_with_no_object_is_ordinary() -> Result<()> {
        let cpu = Device::cpu();
        let (mut model, batch) = (new_model(&TINY, 0, &cpu)?, Batch::new(&samples(&[0, 0]), &cpu)?);
        let [place, object, class] = step(&mut model, &mut AdamW::new(1), &batch)?;
        assert!(place == 0.0 && class == 0.0 && object > 0.0);
        Ok(())
    }
}
