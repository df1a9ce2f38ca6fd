//! The steps that `benches/train_step.py` times beside PyTorch's.

use std::path::Path;
use std::time::Instant;

use anyhow::Result;

use crate::batch::Batch;
use crate::dataset::Sample;
use crate::model::{Yolox, anchors};
use crate::optimizer::AdamW;
use crate::train;

const BATCHES: usize = 8;

/// Goes round the first few batches, and prints each step's seconds and losses. Those batches and
/// the first weights go to `start.safetensors`, so that a peer can take the very same steps.
pub fn run(
    model: &mut Yolox,
    samples: &[Sample],
    batch_size: usize,
    steps: usize,
    out: &Path,
) -> Result<()> {
    let batches =
        samples.chunks(batch_size).take(BATCHES).map(|it| Batch::new(it, &model.device()));
    let batches = batches.collect::<Result<Vec<_>, _>>()?;
    let mut start = model.tensors();
    for (at, batch) in batches.iter().enumerate() {
        start.insert(format!("batches.{at}.images"), &batch.images);
        start.insert(format!("batches.{at}.anchors"), &anchors(&batch.images)?);
        start.insert(format!("batches.{at}.boxes"), &batch.boxes);
        start.insert(format!("batches.{at}.classes"), &batch.classes);
        start.insert(format!("batches.{at}.counts"), &batch.counts);
    }
    start.save(out.join("start.safetensors"))?;
    drop(start);

    let mut optimizer = AdamW::new(steps);
    for batch in batches.iter().cycle().take(steps) {
        let began = Instant::now();
        let [place, object, class] = train::step(model, &mut optimizer, batch)?;
        println!("{} {place} {object} {class}", began.elapsed().as_secs_f64());
    }
    Ok(())
}
