//! A call of any number of inputs and outputs, as nodes of candle's graph.
//!
//! A custom node has one output and at most three inputs, so a call becomes several:
//!
//! ```text
//! input -> Entry -+                 +-> Exit -> output
//!                 +-> cat -> Hub ---+
//! input -> Entry -+                 +-> Exit -> output
//! ```
//!
//! The tensors between them have one number for each input or output. In a backward, a node leaves
//! a gradient in the cloakroom and sends back its ticket, and candle's sums gather the tickets.
//! So the hub learns which outputs this very backward has reached, and no gradient is packed.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use candle_core::{CpuStorage, CustomOp1, Device, Layout, Result, Shape, Tensor, bail};

use crate::memory::Values;
use crate::pass::{Invocation, Recording};

/// The ticket for no gradient.
const NONE: f64 = 0.0;

/// The outputs of a call, behind those of its inputs that candle tracks.
pub(crate) fn attach(
    invocation: Invocation,
    recording: Recording,
    outputs: Vec<Values>,
) -> Result<Vec<Tensor>> {
    let count = outputs.len();
    let has_gradient: Vec<_> = (0..count).map(|output| recording.has_gradient(output)).collect();
    if !has_gradient.contains(&true) {
        return Ok(outputs.into_iter().map(Values::into_tensor).collect());
    }
    let (recording, cloakroom) = (Mutex::new(Some(recording)), Mutex::default());
    let call = Arc::new(Shared { invocation, outputs: count, recording, cloakroom });
    let entries = call.invocation.tracked().map(|input| input.apply_op1(Entry(call.clone())));
    let hub =
        Tensor::cat(&entries.collect::<Result<Vec<_>>>()?, 0)?.apply_op1(Hub(call.clone()))?;
    let exit = |(output, values): (usize, Values)| match has_gradient[output] {
        true => hub.apply_op1(Exit { call: call.clone(), output, values: Parcel::new(values) }),
        false => Ok(values.into_tensor()),
    };
    outputs.into_iter().enumerate().map(exit).collect()
}

/// `values` as a tensor through which a backward to `source` is an error.
pub(crate) fn dead_end(
    op: &'static str,
    source: Option<&Tensor>,
    values: Values,
) -> Result<Tensor> {
    match source {
        Some(source) => source.apply_op1(DeadEnd { op, values: Parcel::new(values) }),
        None => Ok(values.into_tensor()),
    }
}

struct Shared {
    invocation: Invocation,
    outputs: usize,
    recording: Mutex<Option<Recording>>,
    cloakroom: Mutex<Cloakroom>,
}

#[derive(Default)]
struct Cloakroom {
    issued: u64,
    gradients: HashMap<u64, Tensor>,
}

impl Shared {
    fn leave(&self, gradient: Tensor) -> f64 {
        let mut cloakroom = locked(&self.cloakroom);
        cloakroom.issued += 1;
        let ticket = cloakroom.issued;
        cloakroom.gradients.insert(ticket, gradient);
        ticket as f64
    }

    fn claim(&self, ticket: f64) -> Option<Tensor> {
        locked(&self.cloakroom).gradients.remove(&(ticket as u64))
    }
}

struct Entry(Arc<Shared>);

impl CustomOp1 for Entry {
    fn name(&self) -> &'static str {
        self.0.invocation.name()
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        Ok(blank(1))
    }

    fn bwd(&self, input: &Tensor, _: &Tensor, ticket: &Tensor) -> Result<Option<Tensor>> {
        // Candle panics if an input that it tracks gets no gradient at all.
        let gradient = self.0.claim(ticket.squeeze(0)?.to_scalar()?);
        gradient.map_or_else(|| input.zeros_like(), Ok).map(Some)
    }
}

struct Hub(Arc<Shared>);

impl CustomOp1 for Hub {
    fn name(&self) -> &'static str {
        self.0.invocation.name()
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        Ok(blank(self.0.outputs))
    }

    fn bwd(&self, _: &Tensor, _: &Tensor, tickets: &Tensor) -> Result<Option<Tensor>> {
        let call = &*self.0;
        let tickets = tickets.to_vec1()?.into_iter().enumerate();
        let seeds: Vec<_> =
            tickets.filter_map(|(output, ticket)| Some((output, call.claim(ticket)?))).collect();
        let recording = locked(&call.recording).take();
        let gradients = call.invocation.backward(recording, &seeds)?;
        let mut tickets = Vec::new();
        for (input, gradient) in call.invocation.tracked().zip(gradients) {
            // A gradient depends on the inputs, and a second derivative must not come out as zero.
            let gradient = gradient.map(|values| dead_end(self.name(), Some(input), values));
            tickets.push(gradient.transpose()?.map_or(NONE, |gradient| call.leave(gradient)));
        }
        Tensor::new(tickets, &Device::Cpu).map(Some)
    }
}

struct Exit {
    call: Arc<Shared>,
    output: usize,
    values: Parcel,
}

impl CustomOp1 for Exit {
    fn name(&self) -> &'static str {
        self.call.invocation.name()
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        self.values.take()
    }

    fn bwd(&self, _: &Tensor, _: &Tensor, seed: &Tensor) -> Result<Option<Tensor>> {
        let mut tickets = vec![NONE; self.call.outputs];
        tickets[self.output] = self.call.leave(seed.detach());
        Tensor::new(tickets, &Device::Cpu).map(Some)
    }
}

/// It keeps the trait's own `bwd`, which says that there is none.
struct DeadEnd {
    op: &'static str,
    values: Parcel,
}

impl CustomOp1 for DeadEnd {
    fn name(&self) -> &'static str {
        self.op
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        self.values.take()
    }
}

/// What a node hands over as its result, having computed nothing.
struct Parcel(Mutex<Option<Values>>);

impl Parcel {
    fn new(values: Values) -> Self {
        Self(Mutex::new(Some(values)))
    }

    fn take(&self) -> Result<(CpuStorage, Shape)> {
        let Some(values) = locked(&self.0).take() else { bail!("a node ran twice") };
        Ok((values.storage, values.shape))
    }
}

fn blank(tickets: usize) -> (CpuStorage, Shape) {
    (CpuStorage::F64(vec![NONE; tickets]), tickets.into())
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
