//! Calls by name, at any element type and rank.

use std::fmt;

use smallvec::SmallVec;

use super::arguments::{Arguments, Parsed};
use super::forward::Call;
use super::interface::Entry;
use super::op::Op;
use crate::device::Device;
use crate::element::DType;
use crate::error::{Error, Result};
use crate::tensor::DynTensor;

/// An op that takes its arguments by name, at every element type and rank that it allows.
///
/// `name::dynamic()` gives one, and compiles the op for all those types.
#[derive(Clone, Copy)]
pub struct DynOp {
    op: &'static Op,
    entry: fn(&[DType]) -> Option<&'static Entry>,
}

/// Joins a description to the function that finds its entry for some element types.
pub const fn dynamic(op: &'static Op, entry: fn(&[DType]) -> Option<&'static Entry>) -> DynOp {
    DynOp { op, entry }
}

impl DynOp {
    /// Its description, which also infers shapes.
    pub fn op(&self) -> &'static Op {
        self.op
    }

    /// Runs it and records it on the tape. See [`DynCall::run`] for what comes back.
    ///
    /// It runs where its inputs are, and on `device` if it has none.
    ///
    /// # Errors
    /// If an argument is missing, unknown or misspelt, or the op refuses the call.
    pub fn call(&self, arguments: Arguments, device: &Device) -> Result<Vec<DynTensor>> {
        self.prepare(arguments, device)?.run()
    }

    /// Matches names and reads attributes once, for a call that is to run many times.
    ///
    /// # Errors
    /// If an argument is missing, unknown, misspelt or of a wrong element type.
    pub fn prepare(&self, arguments: Arguments, device: &Device) -> Result<DynCall> {
        self.op.site().run(|| {
            let parsed = Parsed::new(self.op, arguments, |tensor| Some(tensor.dtype))?;
            let entry = self.entry(&parsed.dtypes)?;
            Ok(DynCall { op: self.op, entry, parsed, device: device.clone() })
        })
    }

    pub(crate) fn entry(&self, dtypes: &[DType]) -> Result<&'static Entry> {
        let entry = (self.entry)(dtypes).or_else(|| Some(self.op.in_bundle()?.entry(dtypes)));
        entry.ok_or_else(|| Error::internal("an allowed type has no kernel"))
    }
}

/// An op with its arguments, ready to run.
pub struct DynCall {
    op: &'static Op,
    entry: &'static Entry,
    parsed: Parsed<DynTensor>,
    device: Device,
}

impl DynCall {
    /// Does what the typed function does, and gives the returned tensors, then the new value of
    /// each `&mut` parameter. The next run starts from those values.
    ///
    /// # Errors
    /// If the op refuses the call.
    pub fn run(&mut self) -> Result<Vec<DynTensor>> {
        if let Some(remote) = self.op.in_bundle() {
            let outputs = remote.run(self.op, self.entry, &mut self.parsed, &self.device);
            return outputs.map_err(|error| error.or_at(self.op.site()));
        }
        let interface = self.entry.interface;
        let ranks = &self.parsed.ranks.clone();
        let mut args = self.parsed.args(interface);
        let mut outputs: SmallVec<[_; 2]> = interface.outputs.iter().map(|_| None).collect();
        let call = Call { entry: self.entry, ranks, device: Some(&self.device) };
        call.run_at(self.op.site(), &mut args, &mut outputs)?;
        let outputs = outputs.iter_mut().zip(interface.outputs).filter_map(|(output, spec)| {
            let updated =
                |param: usize| args[interface.params[param].argument].tensors().first().cloned();
            spec.updates.map_or_else(|| output.take(), updated)
        });
        Ok(outputs.collect())
    }
}

impl fmt::Debug for DynOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DynOp({})", self.op.signature())
    }
}

impl fmt::Debug for DynCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DynCall({}, {:?})", self.op.name(), self.parsed.inputs)
    }
}
