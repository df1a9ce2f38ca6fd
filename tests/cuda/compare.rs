//! Runs one body on the CPU and on the simulator, and compares outputs and gradients.

use opsmith::{DType, Device, DynTensor, Element, Float, Gradients, Rank, Result, Shape, Tensor};
use opsmith::{bf16, f16};

pub fn sim() -> Device {
    Device::sim().unwrap()
}

/// Makes a body's inputs, and collects its outputs.
pub struct Run {
    pub device: Device,
    inputs: Vec<DynTensor>,
    outputs: Vec<DynTensor>,
    seeds: Vec<(DynTensor, DynTensor)>,
}

impl Run {
    /// Random values whose gradient is compared.
    pub fn input<T: Float, S: Shape>(&mut self, shape: S) -> Tensor<T, S::Rank> {
        let x = Tensor::randn(shape, self.inputs.len() as u64, &self.device).unwrap().tracked();
        self.inputs.push(x.clone().into());
        x
    }

    pub fn data<T: Element, S: Shape>(
        &self,
        shape: S,
        value: impl Fn(usize) -> T,
    ) -> Tensor<T, S::Rank> {
        let values = (0..shape.as_ref().iter().product()).map(value).collect();
        Tensor::from_vec(values, shape, &self.device).unwrap()
    }

    /// Scattered positions below `end`, with repeats.
    pub fn indices<S: Shape>(&self, shape: S, end: usize) -> Tensor<i64, S::Rank> {
        self.data(shape, |at| ((at * at + 7 * at) % end) as i64)
    }

    pub fn output<T: Element, R: Rank>(&mut self, output: Tensor<T, R>) {
        self.outputs.push(output.into());
    }

    /// An output that the backward starts from, with a random seed.
    pub fn root<T: Float, R: Rank>(&mut self, output: Tensor<T, R>) {
        let seed = Tensor::<T, _>::randn(output.shape(), 99, &self.device).unwrap();
        self.seeds.push((output.clone().into(), seed.into()));
        self.output(output);
    }
}

/// The outputs of `body` on `device`, then the gradients of its inputs.
pub fn results(device: &Device, body: &dyn Fn(&mut Run) -> Result<()>) -> Vec<DynTensor> {
    let (inputs, outputs, seeds) = Default::default();
    let mut run = Run { device: device.clone(), inputs, outputs, seeds };
    body(&mut run).unwrap();
    if !run.seeds.is_empty() {
        let roots: Vec<_> = run.seeds.iter().map(|(root, seed)| (root, seed)).collect();
        let gradients = Gradients::from_seeds(&roots).unwrap();
        run.outputs.extend(run.inputs.iter().map(|input| gradients.of_dyn(input).unwrap()));
    }
    run.outputs
}

fn floats(tensor: &DynTensor) -> Option<(Vec<f64>, f64)> {
    fn read<T: Float + Into<f64>>(tensor: &DynTensor) -> Vec<f64> {
        let values = tensor.typed::<T, opsmith::RankDyn>().unwrap().to_vec().unwrap();
        values.into_iter().map(Into::into).collect()
    }
    match tensor.dtype() {
        DType::F16 => Some((read::<f16>(tensor), 2e-3)),
        DType::BF16 => Some((read::<bf16>(tensor), 2e-2)),
        DType::F32 => Some((read::<f32>(tensor), 2e-5)),
        DType::F64 => Some((read::<f64>(tensor), 1e-12)),
        _ => None,
    }
}

/// Floats may differ by a few roundings, at their own size or the tensor's mean one.
#[track_caller]
pub fn agrees_on(device: &Device, what: &str, body: &dyn Fn(&mut Run) -> Result<()>) {
    let (expected, actual) = (results(&Device::cpu(), body), results(device, body));
    assert!(!expected.is_empty());
    for (position, (expected, actual)) in expected.iter().zip(&actual).enumerate() {
        assert_eq!(expected.shape(), actual.shape());
        let (Some((expected, tolerance)), Some((actual, _))) = (floats(expected), floats(actual))
        else {
            let same = expected.to_bytes().unwrap() == actual.to_bytes().unwrap();
            assert!(same, "{what}: result {position} differs");
            continue;
        };
        let sizes = expected.iter().filter(|value| value.is_finite()).map(|value| value.abs());
        let typical = sizes.sum::<f64>() / expected.len() as f64;
        for (at, (&cpu, &gpu)) in expected.iter().zip(&actual).enumerate() {
            let is_close =
                (cpu - gpu).abs() <= tolerance * (cpu.abs() + typical) && cpu.is_finite();
            assert!(
                is_close || cpu == gpu || (cpu.is_nan() && gpu.is_nan()),
                "{what}: result {position} has {gpu} at {at}, but {cpu} on the CPU"
            );
        }
    }
}

#[track_caller]
pub fn agrees(what: impl std::fmt::Debug, body: impl Fn(&mut Run) -> Result<()>) {
    agrees_on(&sim(), &format!("{what:?}"), &body);
}
