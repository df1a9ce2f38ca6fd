//! Gradients against central differences.

use super::Failure;
use super::host::{Placement, Tolerance};
use super::sample::{Input, Sample, Scheme};
use crate::element::DType;
use crate::error::Result;
use crate::rank::Rank;
use crate::tape::{Gradients, no_grad};
use crate::tensor::{DynTensor, Tensor};

/// A kink within the first step spoils that estimate, and rounding spoils the second more.
const STEPS: [f64; 2] = [1e-5, 1e-7];
const TOLERANCE: f64 = 1e-5;
/// Each probe costs two calls, so a longer input is probed at a few positions from end to end.
const MOST_PROBED_WHOLE: usize = 256;
const PROBES: usize = 24;

/// Checks the gradient of `function` at `input` against finite differences.
///
/// The output's gradient is random. Every element of a small input is probed, and some of a large
/// one. To check another argument, call this again with that one as the input.
///
/// # Errors
/// If the two disagree, no gradient reaches `input`, or `function` fails. They do disagree at a
/// kink such as `relu`'s at 0, and where `stop_grad` hides a real dependence.
pub fn gradcheck<R: Rank, Out: Rank>(
    input: &Tensor<f64, R>,
    function: impl Fn(&Tensor<f64, R>) -> Result<Tensor<f64, Out>>,
) -> Result<(), Failure> {
    let call = |input: &DynTensor| Ok(vec![function(&input.typed()?)?.into()]);
    check(input.as_ref(), &call, true).map_err(|failure| failure.within("gradcheck"))
}

/// A random gradient for the output of this number, the same in every run.
pub(super) fn seed_for(number: usize, output: &DynTensor) -> Input {
    let mut sample = Sample::new(Scheme::Odd);
    // Skipping ahead keeps it apart from the inputs, and from other outputs' seeds.
    sample.normal([101 * (number + 1)]);
    sample.uniform(output.shape(), -2.0..2.0)
}

/// Outputs that carry no gradient are left out. Unless one `must_reach` the input, none counts as 0.
pub(super) fn check(
    input: &DynTensor,
    function: &dyn Fn(&DynTensor) -> Result<Vec<DynTensor>>,
    must_reach: bool,
) -> Result<(), Failure> {
    let device = input.device();
    let tracked = input.detach().tracked()?;
    let outputs = function(&tracked)?;
    let mut seeds = Vec::new();
    for (number, output) in outputs.iter().enumerate().filter(|(_, output)| output.is_tracked()) {
        let seed = seed_for(number, output);
        seeds.push((number, seed.place(output.dtype(), Placement::Dense, device)?, seed));
    }
    if seeds.is_empty() {
        let cause = "no gradient reaches the input: the result is not computed from it on the tape";
        return if must_reach { Err(Failure(cause.to_owned())) } else { Ok(()) };
    }
    let roots: Vec<_> = seeds.iter().map(|(number, seed, _)| (&outputs[*number], seed)).collect();
    let gradient = Input::read(&Gradients::from_seeds(&roots)?.of_dyn(&tracked)?)?;

    let point = Input::read(input)?;
    let estimate = |position: usize, step: f64| -> Result<f64> {
        let step = step * point.values[position].abs().max(1.0);
        let nudged = |by: f64| {
            let mut moved = point.clone();
            moved.values[position] += by;
            no_grad(|| function(&moved.place(DType::F64, Placement::Dense, device)?))
        };
        let (above, below) = (nudged(step)?, nudged(-step)?);
        let mut change = 0.0;
        for (number, _, seed) in &seeds {
            let (above, below) = (Input::read(&above[*number])?, Input::read(&below[*number])?);
            let terms = above.values.iter().zip(&below.values).zip(&seed.values);
            let moved = terms.filter(|((above, below), _)| above != below);
            change += moved.map(|((above, below), seed)| (above - below) * seed).sum::<f64>();
        }
        Ok(change / (2.0 * step))
    };
    let absolute = TOLERANCE * gradient.magnitude().max(0.01);
    let tolerance = Tolerance { relative: TOLERANCE, absolute };
    for position in probes(point.values.len()) {
        let derived = gradient.values[position];
        let agrees = |estimate| !derived.is_nan() && tolerance.accepts(derived, estimate);
        let coarse = estimate(position, STEPS[0])?;
        if !agrees(coarse) && !agrees(estimate(position, STEPS[1])?) {
            let at = point.coordinates(position);
            return Err(Failure(format!(
                "the gradient is {derived} at {at:?}, but finite differences give {coarse}"
            )));
        }
    }
    Ok(())
}

fn probes(length: usize) -> Vec<usize> {
    if length <= MOST_PROBED_WHOLE {
        return (0..length).collect();
    }
    (0..PROBES).map(|probe| probe * (length - 1) / (PROBES - 1)).collect()
}
