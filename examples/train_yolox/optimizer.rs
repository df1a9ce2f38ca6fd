//! AdamW, and the rate that it follows.

use std::f64::consts::PI;

use opsmith::prelude::*;
use opsmith::{Result, ops};

const PEAK_RATE: f64 = 0.004;
const WEIGHT_DECAY: f64 = 0.05;
/// The share of all steps during which the rate rises.
const WARM_UP: f64 = 0.1;

/// A tensor that is trained, with the running means of its gradient and of that gradient's square.
pub struct Parameter<R: Rank> {
    pub value: Tensor<f32, R>,
    pub moments: [Tensor<f32, R>; 2],
}

impl<R: Rank> Parameter<R> {
    pub fn new(value: Tensor<f32, R>) -> Result<Self> {
        Ok(Self { moments: [value.zeros_like()?, value.zeros_like()?], value: value.tracked() })
    }
}

pub struct AdamW {
    /// The step under way, from 1.
    pub step: usize,
    steps: usize,
}

impl AdamW {
    pub fn new(steps: usize) -> Self {
        Self { step: 1, steps }
    }

    /// A straight rise to the peak, and half a cosine down to nothing.
    fn rate(&self) -> f64 {
        let progress = self.step as f64 / (self.steps + 1) as f64;
        let fall = ((progress - WARM_UP) / (1.0 - WARM_UP)).max(0.0);
        PEAK_RATE * (progress / WARM_UP).min(1.0) * (1.0 + (PI * fall).cos()) / 2.0
    }

    /// Updates a parameter in place. Filters decay; biases and scales do not.
    pub fn update<R: Rank>(&self, parameter: &mut Parameter<R>, grads: &Gradients) -> Result<()> {
        let Parameter { value, moments: [mean, square] } = parameter;
        let grad = grads.of(value)?;
        let decay = if value.rank() > 1 { WEIGHT_DECAY } else { 0.0 };
        ops::adamw_step(
            value,
            &grad,
            mean,
            square,
            self.rate(),
            [0.9, 0.99],
            1e-8,
            decay,
            self.step,
        )
    }
}
