//! The mode that finds the first NaN or infinity.

use std::cell::Cell;

use super::arg::Arg;
use super::binding::Binding;
use crate::element::{DType, Element, bf16, f16};
use crate::error::{Error, Report, Result, Site};
use crate::scope::with;
use crate::tensor::DynTensor;

/// What each result is searched for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Watch {
    Nothing,
    Nan,
    NonFinite,
}

thread_local! {
    static WATCH: Cell<Watch> = const { Cell::new(Watch::Nothing) };
}

/// Runs `work` so that the first op to give a NaN or an infinity, forward or backward, is an error.
///
/// The error names the op, the tensor, the position and the line of the forward call, and says if
/// the value was in an input already. It covers this thread's calls, and their backward wherever
/// that runs. Each result is read back to the host, so this is slow.
pub fn find_non_finite<T>(work: impl FnOnce() -> T) -> T {
    with(&WATCH, Watch::NonFinite, work)
}

/// Like [`find_non_finite`], but lets infinities pass, as a model with attention masks needs.
pub fn find_nan<T>(work: impl FnOnce() -> T) -> T {
    with(&WATCH, Watch::Nan, work)
}

/// Runs a step whose result is searched under another name, or not at all.
pub(crate) fn unwatched<T>(work: impl FnOnce() -> T) -> T {
    with(&WATCH, Watch::Nothing, work)
}

impl Watch {
    #[inline]
    pub(crate) fn current() -> Self {
        WATCH.get()
    }

    #[cold]
    pub(super) fn check_forward(
        self,
        binding: &Binding,
        args: &[Arg<'_>],
        outputs: &[Option<DynTensor>],
    ) -> Result<()> {
        let interface = binding.interface;
        let inputs = interface.tensors().flat_map(|(param, _)| {
            let tensors = args[interface.params[param].argument].tensors().iter().enumerate();
            tensors.map(move |(item, tensor)| (interface.quoted(param, item), tensor))
        });
        let inputs: Vec<_> = inputs.collect();
        for (position, output) in outputs.iter().enumerate() {
            let name = match interface.outputs[position].updates {
                Some(param) => format!("the new value of {}", interface.quoted(param, 0)),
                None => output_name(position, outputs.len()),
            };
            output
                .as_ref()
                .map_or(Ok(()), |output| self.check(&name, output, &inputs, binding.site))?;
        }
        Ok(())
    }

    #[cold]
    pub(super) fn check_backward(
        self,
        binding: &Binding,
        seeds: &[Option<DynTensor>],
        (param, item): (usize, usize),
        gradient: &DynTensor,
    ) -> Result<()> {
        let given = seeds.iter().enumerate().filter_map(|(position, seed)| {
            Some((
                format!("the gradient of {}", output_name(position, seeds.len())),
                seed.as_ref()?,
            ))
        });
        let name =
            format!("in the backward, the gradient of {}", binding.interface.quoted(param, item));
        self.check(&name, gradient, &given.collect::<Vec<_>>(), binding.site)
    }

    /// `sources` are what `tensor` was computed from.
    pub(crate) fn check(
        self,
        name: &str,
        tensor: &DynTensor,
        sources: &[(String, &DynTensor)],
        site: Site,
    ) -> Result<()> {
        let Some(found) = self.search(tensor, site)? else { return Ok(()) };
        let mut message = format!("{name}, shape {:?}, has {found}", tensor.shape());
        for (name, source) in sources {
            // An infinity that was allowed to pass is still the likeliest cause of a NaN.
            if let Some(found) = Self::NonFinite.search(source, site)? {
                message += &format!("; {name} already had {found}");
                break;
            }
        }
        Err(Error::NonFinite(Report::new(message).with_shape(tensor.shape())).at(site))
    }

    /// The first such value in row-major order, in words: "NaN at [1, 2]".
    fn search(self, tensor: &DynTensor, site: Site) -> Result<Option<String>> {
        let found = match tensor.dtype {
            DType::F16 => self.first::<f16>(tensor, site)?,
            DType::BF16 => self.first::<bf16>(tensor, site)?,
            DType::F32 => self.first::<f32>(tensor, site)?,
            DType::F64 => self.first::<f64>(tensor, site)?,
            _ => None,
        };
        Ok(found.map(|(mut rest, value)| {
            let mut position = tensor.shape().to_vec();
            for axis in position.iter_mut().rev() {
                (*axis, rest) = (rest % *axis, rest / *axis);
            }
            format!("{value} at {position:?}")
        }))
    }

    fn first<T: Element + Into<f64>>(
        self,
        tensor: &DynTensor,
        site: Site,
    ) -> Result<Option<(usize, f64)>> {
        let mut values = tensor.to_host::<T>(site)?.into_iter().map(Into::<f64>::into).enumerate();
        Ok(values
            .find(|(_, value)| value.is_nan() || (self == Self::NonFinite && value.is_infinite())))
    }
}

fn output_name(position: usize, outputs: usize) -> String {
    if outputs == 1 { "the output".to_owned() } else { format!("output {position}") }
}
