//! Compiles an op, and holds its plans to what its checked IR gives.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};

use opsmith_gen::check::check_source;
use opsmith_gen::ir::{Extent, Func, Role};
use opsmith_gen::plan::Plan;
use opsmith_gen::signature::{ParamKind, Passing, TensorParam};
use opsmith_gen::{Compiled, compile};

use crate::case::{Case, Floats};
use crate::evaluator::{Machine, Machinery, Run, Scalar, Slot, Stop};
use crate::oracle::{Oracle, Slope, loaded, outputs, same_elements};
use crate::random::Random;

#[derive(Clone, Debug)]
pub struct Failure {
    /// What kind it is. A smaller op shows the same fault if it fails with the same kind.
    pub kind: &'static str,
    pub detail: String,
}

pub const REJECTED: &str = "the op is rejected";
/// Constants that happen to make a divisor zero are the one mistake that a random op may hold.
pub const DIVIDES_BY_ZERO: &str = "this divides by zero";

fn failure(kind: &'static str) -> impl Fn(String) -> Failure {
    move |detail| Failure { kind, detail }
}

/// How often each thing was checked or reached.
pub type Tally = BTreeMap<&'static str, usize>;

/// Compiles the last op of `source`, taking the compiler's advice on inputs that no gradient
/// reaches. Gives the checked IR from before that, and those inputs' names.
pub fn compiled(source: &str) -> Result<(Func, Compiled, Vec<String>), Failure> {
    let func = check_source(source).map_err(|error| failure(REJECTED)(error.to_string()))?;
    let (mut marked, mut names) = (func.clone(), Vec::new());
    loop {
        let message = match compile(marked.clone()) {
            Ok(compiled) => return Ok((func, compiled, names)),
            Err(error) => error.to_string(),
        };
        let lost =
            marked.signature.params.iter_mut().find(|param| {
                message.starts_with(&format!("no gradient can reach `{}`", param.name))
            });
        match lost.map(|param| (&mut param.kind, &param.name)) {
            Some((ParamKind::Tensor(tensor), name)) => {
                tensor.no_grad = true;
                names.push(name.to_string());
            }
            _ if message.contains("has a bug") => {
                return Err(failure("the IR is malformed")(message));
            }
            _ => return Err(failure(REJECTED)(message)),
        }
    }
}

/// Tries the last op of `source` on the cases of these seeds.
pub fn check(source: &str, seeds: std::ops::Range<u64>, tally: &mut Tally) -> Result<(), Failure> {
    let work = || {
        let (func, compiled, _) = compiled(source)?;
        let code = opsmith_gen::emit::implementation(&compiled).to_string();
        if let Some(at) = code.find("compile_error") {
            return Err(failure("the code is incomplete")(code[at..].chars().take(120).collect()));
        }
        let lowered = |plan: &Plan| [plan.clone(), Machinery::with_low_thresholds(plan)];
        let (forward, backward) =
            (lowered(&compiled.forward), compiled.backward.as_ref().map(lowered));
        let is_derived = ["stop_grad", "no_grad", "derivative =", "backward ="];
        let is_derived = !is_derived.iter().any(|word| source.contains(word));
        *tally.entry("ops").or_default() += 1;
        for seed in seeds {
            let (oracle, mut random) =
                (Oracle::new(&func, seed, BTreeMap::new()), Random::new(!seed));
            let variant = random.below(2);
            let backward = backward.as_ref().map(|plans| &plans[variant]);
            let plans = (&forward[variant], backward);
            let mut trial = Trial {
                func: &func,
                compiled: &compiled,
                plans,
                oracle: &oracle,
                is_derived,
                random,
                tally,
            };
            trial.run().map_err(|failure| Failure {
                detail: format!(
                    "{}\ncase {seed}: {}\n{}",
                    failure.detail,
                    oracle.case.describe(&func.signature),
                    compiled.ir_text
                ),
                ..failure
            })?;
        }
        Ok(())
    };
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().cloned();
        let message = message.or(panic.downcast_ref::<&str>().map(|&it| it.to_owned()));
        Err(failure("a panic")(message.unwrap_or_default()))
    })
}

struct Trial<'a> {
    func: &'a Func,
    compiled: &'a Compiled,
    plans: (&'a Plan, Option<&'a Plan>),
    oracle: &'a Oracle<'a>,
    /// Whether the gradient is the true derivative, which no annotation replaces.
    is_derived: bool,
    random: Random,
    tally: &'a mut Tally,
}

impl<'a> Trial<'a> {
    fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    fn run(&mut self) -> Result<(), Failure> {
        let (case, signature) = (&self.oracle.case, &self.func.signature);
        match &self.oracle.outcome {
            Err(Stop::Broken(why)) => {
                return Err(failure("the checked IR is unsound")(why.clone()));
            }
            Err(Stop::OutOfFuel) => return Ok(()),
            // Reordering a sum may tip a decision that is this close.
            _ if self.oracle.edges.gap < 1e-9 || self.oracle.edges.largest > 1e6 => return Ok(()),
            Err(_) => self.count("refusals"),
            Ok(_) => self.count("results"),
        }
        self.forward(BTreeSet::new())?;
        if self.oracle.outcome.is_err() || signature.outputs.iter().any(|it| it.updates.is_some()) {
            return Ok(());
        }
        let seeds = self.oracle.seeds(&mut self.random);
        let mut slopes = BTreeMap::new();
        for (param, tensor) in signature.tensors() {
            if !tensor.no_grad
                && case.dtype(tensor.ty).is_float()
                && !case.arguments[param].is_empty()
            {
                slopes.insert(param, self.slopes(param, &seeds));
            }
        }
        let (reached, lost): (Vec<usize>, Vec<usize>) =
            slopes.keys().partition(|param| self.compiled.differentiable_inputs.contains(param));
        let compare = |param: usize, gradient: &[f64], kind| {
            let name = &signature.params[param].name;
            slopes[&param].iter().try_for_each(|slope: &Slope| {
                slope
                    .compare(gradient, 1e-5)
                    .map_err(|why| failure(kind)(format!("`{name}`: {why}")))
            })
        };
        for param in lost {
            compare(param, &vec![0.0; case.arguments[param].concat().len()], "a gradient is lost")?;
        }
        for subset in (1..1_usize << reached.len()).rev() {
            let wanted = reached.iter().enumerate().filter(|(bit, _)| subset >> bit & 1 == 1);
            let machine = self.forward(wanted.map(|(_, &param)| param).collect())?;
            self.count("backwards");
            for (param, gradient) in self.backward(machine, &seeds)? {
                compare(param, &gradient, "a gradient is wrong")?;
            }
        }
        Ok(())
    }

    fn slopes(&mut self, param: usize, seeds: &[Vec<Scalar>]) -> Vec<Slope> {
        let Some(slope) = self.oracle.slope(param, seeds, &mut self.random) else {
            return Vec::new();
        };
        self.count(if slope.is_on_edge { "gradients at a tie" } else { "gradients" });
        let measured =
            self.is_derived.then(|| self.oracle.finite_difference(param, seeds, &slope)).flatten();
        if measured.is_some() {
            self.count("gradients by whole differences");
        }
        measured.into_iter().chain([slope]).collect()
    }

    fn forward(&mut self, wanted: BTreeSet<usize>) -> Result<Machine<'a>, Failure> {
        let (oracle, case) = (self.oracle, &self.oracle.case);
        let mut machine = loaded(self.func, case, &case.arguments);
        let (threads, adopts) = (self.random.pick(&[1, 3, 8]), !self.random.one_in(3));
        let has_halves = self.random.one_in(3);
        machine.machinery =
            Machinery { wanted, threads, adopts, has_halves, notes: BTreeSet::new() };
        let outcome = machine
            .run(&self.compiled.sizes)
            .and_then(|()| machine.run_plan(self.plans.0))
            .and_then(|()| outputs(self.func, &machine));
        machine.machinery.notes.iter().for_each(|note| self.count(note));
        // Infinities of both signs meet in an order that is the scheduler's to choose.
        let is_exact = case.floats != Floats::Wild || oracle.edges.largest < 1e3;
        match (outcome, &oracle.outcome) {
            (Err(Stop::Broken(why)), _) => Err(failure("the forward is unsound")(why)),
            (Ok(found), Ok(expected)) => found
                .iter()
                .zip(expected)
                .filter(|_| is_exact)
                .try_for_each(|(found, expected)| same_elements(found, expected, 1e-8))
                .map_err(failure("an output is wrong")),
            (Err(stop), Ok(_)) => Err(failure("a good call is refused")(format!("{stop:?}"))),
            (Ok(_), Err(_)) if oracle.is_refusal_optional => Ok(()),
            (Ok(_), Err(stop)) => Err(failure("a bad call is let through")(format!("{stop:?}"))),
            (Err(_), Err(_)) => self.func.signature.tensors().try_for_each(|(param, tensor)| {
                if tensor.passing != Passing::Mutable {
                    return Ok(());
                }
                let kept = machine.elements(Slot::Of(Role::Input(param))).unwrap_or_default();
                same_elements(&kept.concat(), &case.arguments[param][0], 0.0)
                    .map_err(failure("a refused call changes its argument"))
            }),
        }?;
        Ok(machine)
    }

    /// The wanted gradients, in their inputs' own shapes.
    fn backward(
        &mut self,
        mut machine: Machine<'a>,
        seeds: &[Vec<Scalar>],
    ) -> Result<Vec<(usize, Vec<f64>)>, Failure> {
        let compiled = self.compiled;
        machine.retain(|slot| match slot {
            Slot::Of(Role::Input(param)) => compiled.inputs_read_by_backward.contains(&param),
            _ => matches!(slot, Slot::Of(Role::Saved(_))),
        });
        for &output in &compiled.differentiable_outputs {
            let zeros =
                self.oracle.outcome.iter().flat_map(|it| &it[output]).map(|_| Scalar::Int(0));
            let seed =
                if seeds[output].is_empty() { zeros.collect() } else { seeds[output].clone() };
            machine.put(Slot::Of(Role::Seed(output)), &[seed]);
        }
        let has_work = self.oracle.outcome.iter().flatten().any(|output| !output.is_empty());
        let mut run = || {
            self.plans.1.filter(|_| has_work).map_or(Ok(()), |plan| machine.run_plan(plan))?;
            let wanted = compiled.signature.tensors();
            let wanted = wanted.filter(|(param, _)| machine.machinery.wanted.contains(param));
            wanted
                .map(|(param, it)| Ok((param, gradient(&machine, &self.oracle.case, param, it)?)))
                .collect::<Run<_>>()
        };
        let gradients = run().map_err(|stop| failure("the backward stops")(format!("{stop:?}")));
        machine.machinery.notes.iter().for_each(|note| self.count(note));
        gradients
    }
}

/// Sums a gradient over what its input is broadcast along, as the runtime does.
fn gradient(machine: &Machine, case: &Case, param: usize, tensor: &TensorParam) -> Run<Vec<f64>> {
    let slots = [Role::Gradient(param), Role::Terms(param)].map(Slot::Of);
    let Some(slot) = slots.into_iter().find(|&slot| machine.has(slot)) else {
        return Ok(vec![0.0; case.arguments[param].concat().len()]);
    };
    let mut summed = Vec::new();
    for (item, full) in machine.elements(slot)?.into_iter().enumerate() {
        let own: Vec<_> = tensor.shape.iter().map(|&it| case.size(param, it, item)).collect();
        // A matrix product has summed over all that is stretched.
        if full.len() as i64 == own.iter().product() {
            summed.extend(full.into_iter().map(Scalar::float));
            continue;
        }
        let whole = |(&extent, &own)| match extent {
            Extent::Broadcast(_) => machine.size(extent),
            _ => Ok(own),
        };
        let whole = tensor.shape.iter().zip(&own).map(whole).collect::<Run<Vec<_>>>()?;
        // A kernel may have summed over the last members of the group already.
        let run = whole.iter().product::<i64>() / (full.len() as i64).max(1);
        let mut totals = vec![0.0; own.iter().product::<i64>() as usize];
        for (position, term) in (0..).zip(full) {
            let (mut rest, mut stride, mut offset) = (position * run, 1, 0);
            for ((&extent, own), whole) in tensor.shape.iter().zip(&own).zip(&whole).rev() {
                offset += stride
                    * match extent {
                        Extent::Broadcast(group) => case.stretch(param, group, rest % whole),
                        _ => rest % whole,
                    };
                (rest, stride) = (rest / whole, stride * own);
            }
            totals[offset as usize] += term.float();
        }
        summed.extend(totals);
    }
    Ok(summed)
}
