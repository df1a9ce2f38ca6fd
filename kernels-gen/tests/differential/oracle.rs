//! What an op must give for a case, worked out from its checked IR alone.

use std::collections::BTreeMap;

use opsmith_gen::ir::{AxisId, Fault, Func, Role};

use crate::case::{Case, Floats};
use crate::evaluator::{Edges, Elements, Machine, Run, Scalar, Slot, Stop};
use crate::random::Random;

/// The statements that one run of the checked IR may take.
const FUEL: usize = 60_000;

pub struct Oracle<'a> {
    func: &'a Func,
    fuel: usize,
    pub case: Case,
    pub outcome: Result<Vec<Vec<Scalar>>, Stop>,
    pub edges: Edges,
    /// Whether the call may be refused or not: no output has an element that needs what failed.
    pub is_refusal_optional: bool,
}

/// A random direction for one parameter, and how fast the seeded outputs change along it.
pub struct Slope {
    direction: Vec<f64>,
    rate: f64,
    /// Whether the op bends or jumps right here, where only the language's rules give a gradient.
    pub is_on_edge: bool,
}

impl<'a> Oracle<'a> {
    /// Draws a case, whose computed axes agree with their formulas if a few tries get there.
    /// The axes in `required` start with those sizes.
    pub fn new(func: &'a Func, seed: u64, mut required: BTreeMap<AxisId, i64>) -> Self {
        let fuel = if required.is_empty() { FUEL } else { 20 * FUEL };
        let mut tries = 0;
        loop {
            let case = Case::new(&func.signature, seed, &required);
            let mut machine = loaded(func, &case, &case.arguments);
            machine.fuel = fuel;
            let outcome = machine.run_checked(func).and_then(|()| outputs(func, &machine));
            tries += 1;
            if let Err(Stop::Mismatch(axis, size @ 0..10_000)) = outcome
                && tries < 6
            {
                required.insert(axis, size);
                continue;
            }
            let is_empty = func.signature.outputs.iter().all(|output| {
                output.shape.iter().any(|&extent| matches!(machine.size(extent), Ok(0) | Err(_)))
            });
            let is_refusal_optional = is_empty
                && matches!(outcome, Err(Stop::Refused(ref fault)) if !matches!(fault, Fault::Require { .. }));
            let edges = machine.edges;
            return Self { func, fuel, case, outcome, edges, is_refusal_optional };
        }
    }

    /// Whether the op as written, with its floats rounded to `f32`, misses its own exact outputs.
    #[allow(dead_code, reason = "only compiled ops run in `f32`")]
    pub fn is_ill_conditioned(&self, tolerance: f64) -> bool {
        let Ok(exact) = &self.outcome else { return false };
        let mut machine = loaded(self.func, &self.case, &self.case.arguments);
        (machine.fuel, machine.is_single) = (self.fuel, true);
        let rounded = machine.run_checked(self.func).and_then(|()| outputs(self.func, &machine));
        rounded.is_ok_and(|rounded| {
            rounded.iter().zip(exact).any(|(a, b)| same_elements(a, b, tolerance).is_err())
        })
    }

    /// A random incoming gradient for each output. That of an integer is empty.
    pub fn seeds(&self, random: &mut Random) -> Vec<Vec<Scalar>> {
        let mut seeds = |output: &Vec<Scalar>| {
            let floats = output.iter().filter(|scalar| matches!(scalar, Scalar::Float(..)));
            floats.map(|_| Scalar::Float(random.between(-1.0, 1.0), None)).collect()
        };
        self.outcome.iter().flatten().map(&mut seeds).collect()
    }

    /// `None` if the op has no derivative here, or the case is too large.
    pub fn slope(&self, param: usize, seeds: &[Vec<Scalar>], random: &mut Random) -> Option<Slope> {
        if self.case.floats == Floats::Wild {
            return None;
        }
        let count = self.case.arguments[param].iter().map(Vec::len).sum();
        let direction: Vec<_> = (0..count).map(|_| random.between(-1.0, 1.0)).collect();
        let (outputs, edges) =
            self.moved(param, &direction, |at, by| Scalar::Float(at, Some(by)))?;
        let rate = weighted(&outputs, seeds, |scalar| scalar.tangent().unwrap_or(0.0));
        let is_finite = rate.is_finite() && weighted(&outputs, seeds, Scalar::float).is_finite();
        is_finite.then_some(Slope { direction, rate, is_on_edge: edges.has_tie })
    }

    /// The same slope, by finite differences of the whole op, where it is smooth enough for them.
    pub fn finite_difference(
        &self,
        param: usize,
        seeds: &[Vec<Scalar>],
        slope: &Slope,
    ) -> Option<Slope> {
        let rate = |step: f64| {
            let [after, before] = [step, -step].map(|step| {
                let moved = |at, by| Scalar::Float(at + step * by, None);
                Some(weighted(&self.moved(param, &slope.direction, moved)?.0, seeds, Scalar::float))
            });
            Some((after? - before?) / (2.0 * step))
        };
        if slope.is_on_edge || self.edges.gap < 1e-4 || self.edges.largest > 1e3 {
            return None;
        }
        let (near, far) = (rate(1e-6)?, rate(3e-6)?);
        ((near - far).abs() < 1e-6 * (1.0 + near.abs())).then(|| Slope {
            direction: slope.direction.clone(),
            rate: near,
            is_on_edge: false,
        })
    }

    fn moved(
        &self,
        param: usize,
        direction: &[f64],
        scalar: impl Fn(f64, f64) -> Scalar,
    ) -> Option<(Vec<Vec<Scalar>>, Edges)> {
        let mut arguments = self.case.arguments.clone();
        for (element, &by) in arguments[param].iter_mut().flatten().zip(direction) {
            *element = scalar(element.float(), by);
        }
        let mut machine = loaded(self.func, &self.case, &arguments);
        machine.fuel = 4 * self.fuel;
        machine.run_checked(self.func).ok()?;
        Some((outputs(self.func, &machine).ok()?, machine.edges))
    }
}

impl Slope {
    pub fn compare(&self, gradient: &[f64], tolerance: f64) -> Result<(), String> {
        let terms = gradient.iter().zip(&self.direction).map(|(a, b)| a * b);
        let (rate, scale) = (terms.clone().sum::<f64>(), terms.map(f64::abs).sum::<f64>());
        if gradient.len() == self.direction.len()
            && (rate - self.rate).abs() <= tolerance * (1.0 + scale)
            && scale.is_finite()
        {
            return Ok(());
        }
        Err(format!("its slope is {rate}, not {}: {gradient:.4?}", self.rate))
    }
}

fn weighted(outputs: &[Vec<Scalar>], seeds: &[Vec<Scalar>], part: fn(Scalar) -> f64) -> f64 {
    let pairs = outputs.iter().zip(seeds).flat_map(|(output, seeds)| output.iter().zip(seeds));
    pairs.map(|(&output, seed)| part(output) * seed.float()).sum()
}

/// A machine with the tensors among `arguments` in its memory.
pub fn loaded<'a>(func: &'a Func, case: &'a Case, arguments: &[Elements]) -> Machine<'a> {
    let mut machine = Machine::new(func, case);
    for (param, _) in func.signature.tensors().filter(|&(param, _)| !arguments[param].is_empty()) {
        machine.put(Slot::Of(Role::Input(param)), &arguments[param]);
    }
    machine
}

pub fn outputs(func: &Func, machine: &Machine) -> Run<Vec<Vec<Scalar>>> {
    let output = |(at, output): (usize, &opsmith_gen::signature::Output)| {
        let slot = Slot::Of(Role::Output(at));
        let count: i64 = output.shape.iter().map(|&it| machine.size(it)).product::<Run<_>>()?;
        let scalars = if count > 0 { machine.elements(slot)?.concat() } else { Vec::new() };
        if scalars.len() as i64 != count {
            return Err(Stop::Broken(format!("output {at} has the wrong size")));
        }
        Ok(scalars)
    };
    func.signature.outputs.iter().enumerate().map(output).collect()
}

/// Compares elements, floats within `tolerance` of the expected one's magnitude plus one.
pub fn same_elements(found: &[Scalar], expected: &[Scalar], tolerance: f64) -> Result<(), String> {
    let differs = |(_, (found, expected)): &(usize, (&Scalar, &Scalar))| match (found, expected) {
        (Scalar::Float(a, _), Scalar::Float(b, _)) if b.is_finite() => {
            a.is_nan() || (a - b).abs() > tolerance * (1.0 + b.abs())
        }
        (Scalar::Float(a, _), Scalar::Float(b, _)) => a != b && !(a.is_nan() && b.is_nan()),
        _ => found != expected,
    };
    if found.len() != expected.len() {
        return Err(format!("it has {} elements, not {}", found.len(), expected.len()));
    }
    match found.iter().zip(expected).enumerate().find(differs) {
        Some((at, (found, expected))) => {
            Err(format!("element {at} is {found:?}, not {expected:?}"))
        }
        None => Ok(()),
    }
}
