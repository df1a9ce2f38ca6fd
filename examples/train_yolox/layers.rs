//! The one layer that the model is made of.

use opsmith::prelude::*;
use opsmith::{Result, ops};

use crate::optimizer::{AdamW, Parameter};

const EPS: f64 = 1e-3;
/// How far each batch moves the stored statistics towards its own.
const MOMENTUM: f64 = 0.05;

pub type Features = Tensor<f32, Rank4>;

#[derive(Clone, Copy)]
pub enum Mode {
    /// Normalise by the batch's statistics, and remember them.
    Train,
    /// Normalise by what was remembered.
    Detect,
}

/// A convolution. Batch norm and SiLU follow it, unless it is one of the model's outputs.
pub struct Conv {
    pub name: String,
    pub weight: Parameter<Rank4>,
    /// Added after the norm, if there is one.
    pub bias: Parameter<Rank1>,
    pub norm: Option<Norm>,
    stride: usize,
}

pub struct Norm {
    pub scale: Parameter<Rank1>,
    pub mean: Tensor<f32, Rank1>,
    pub variance: Tensor<f32, Rank1>,
}

impl Conv {
    pub fn forward(&mut self, x: &Features, mode: Mode) -> Result<Features> {
        let (weight, bias) = (&self.weight.value, &self.bias.value);
        let padding = [weight.shape()[2] / 2; 2];
        let convolve = |bias| ops::conv2d(x, weight, bias, [self.stride; 2], padding, [1, 1], 1);
        let Some(Norm { scale, mean, variance }) = &mut self.norm else {
            return convolve(Some(bias));
        };
        let (x, scale) = (convolve(None)?, &scale.value);
        match mode {
            Mode::Detect => ops::silu(&ops::batch_norm_eval(&x, mean, variance, scale, bias, EPS)?),
            Mode::Train => {
                let (y, batch_mean, batch_variance) = norm_silu(&x, scale, bias, EPS)?;
                approach(mean, &batch_mean.detach(), MOMENTUM)?;
                approach(variance, &batch_variance.detach(), MOMENTUM)?;
                Ok(y)
            }
        }
    }

    pub fn update(&mut self, optimizer: &AdamW, grads: &Gradients) -> Result<()> {
        optimizer.update(&mut self.weight, grads)?;
        optimizer.update(&mut self.bias, grads)?;
        self.norm.iter_mut().try_for_each(|norm| optimizer.update(&mut norm.scale, grads))
    }
}

/// Ops that an op calls fuse with it: what passes between these two is never stored.
#[op]
fn norm_silu<T: Float>(
    x: Tensor<T, N, C, H, W>,
    scale: Tensor<T, C>,
    bias: Tensor<T, C>,
    eps: T,
) -> (Tensor<T, N, C, H, W>, Tensor<T, C>, Tensor<T, C>) {
    let (normal, mean, variance) = ops::batch_norm(x, scale, bias, eps);
    (ops::silu(normal), mean, variance)
}

#[op]
fn approach<T: Float>(value: &mut Tensor<T, C>, target: Tensor<T, C>, share: T) {
    value = tensor(|c: C| value[c] + share * (target[c] - value[c]));
}

/// Makes layers with random filters.
pub struct Builder<'a> {
    pub random: &'a mut fastrand::Rng,
    pub device: &'a Device,
}

impl Builder<'_> {
    pub fn conv(
        &mut self,
        name: String,
        [from, to]: [usize; 2],
        kernel: usize,
        stride: usize,
    ) -> Result<Conv> {
        let (zeros, ones) = (Tensor::zeros([to], self.device)?, Tensor::ones([to], self.device)?);
        let weight = self.filters([to, from, kernel, kernel])?;
        let (scale, bias) = (Parameter::new(ones.clone())?, Parameter::new(zeros.clone())?);
        Ok(Conv {
            name,
            weight,
            bias,
            norm: Some(Norm { scale, mean: zeros, variance: ones }),
            stride,
        })
    }

    /// An output of the model, which starts close to `bias` everywhere.
    pub fn output(&mut self, name: String, from: usize, bias: &[f32]) -> Result<Conv> {
        let weight = self.filters([bias.len(), from, 1, 1])?;
        let bias = Parameter::new(Tensor::from_slice(bias, [bias.len()], self.device)?)?;
        Ok(Conv { name, weight, bias, norm: None, stride: 1 })
    }

    fn filters(&mut self, shape: [usize; 4]) -> Result<Parameter<Rank4>> {
        let bound = (shape[1..].iter().product::<usize>() as f32).sqrt().recip();
        let values = (0..shape.iter().product()).map(|_| bound * (2.0 * self.random.f32() - 1.0));
        Parameter::new(Tensor::from_vec(values.collect(), shape, self.device)?)
    }
}
