//! Calls that keep nothing: what a backward needs goes to the caller as plain tensors.
//!
//! Other frameworks carry only tensors from a forward to its backward, and have tapes of their own.

use std::sync::Arc;

use smallvec::SmallVec;

use super::arg::Arg;
use super::backward::{Record, Wanted};
use super::binding::Binding;
use super::buffers::{Buffer, Buffers, Slot};
use super::forward::Call;
use super::frame::Frame;
use super::infer::Size;
use super::interface::{AxisKind, Extent, Portable, SavedBuffer};
use super::op::{Description, Op};
use super::watch::Watch;
use crate::device::Device;
use crate::element::DType;
use crate::error::{Error, Report, Result};
use crate::tensor::{DynTensor, Storage};

pub(crate) type Tensors = SmallVec<[DynTensor; 2]>;

/// A buffer that a call is about to allocate.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub(crate) slot: Slot,
    /// Which tensor of a list's gradient.
    pub(crate) item: usize,
    pub(crate) dtype: DType,
    pub(crate) count: usize,
    /// False for scratch that no output can adopt.
    pub(crate) may_be_result: bool,
}

/// Finds the memory for buffers, where the caller wants a say in that.
pub(crate) trait Placer: Send + Sync {
    /// Writable room for the request that nothing else uses, or `None` to leave it to the pool.
    fn place(&self, request: Request) -> Result<Option<Storage>>;
}

/// One of the tensors that go from a forward to its backward.
#[derive(Clone, Copy)]
pub(crate) enum Carried {
    Buffer(&'static SavedBuffer),
    /// Shape `[size, 0]`, for an axis that the forward bound once it had seen the data.
    Size(usize),
    /// One byte. A backward that takes it cannot be run without the forward's checks.
    Checked,
}

impl Portable {
    pub(crate) fn carried(&self) -> impl Iterator<Item = Carried> {
        let sizes = self.late_axes.iter().copied().map(Carried::Size);
        let checked = self.checks_data.then_some(Carried::Checked);
        self.saved.iter().map(Carried::Buffer).chain(sizes).chain(checked)
    }
}

impl Carried {
    fn dtype(self, binding: &Binding) -> DType {
        match self {
            Self::Buffer(saved) => binding.dtype(saved.ty).compute(),
            Self::Size(_) | Self::Checked => DType::U8,
        }
    }

    /// As far as the binding tells. An axis that it lacks is unknown, or empty if it `is_final`.
    fn shape(self, binding: &Binding, is_final: bool) -> SmallVec<[Size; 2]> {
        let size = |extent: Extent| match extent {
            Extent::Literal(size) => Some(size),
            Extent::Axis(axis) | Extent::Broadcast(axis) => {
                let is_late = binding.interface.axes[axis].kind == AxisKind::DataDependent;
                binding.axes[axis].size().or((is_final || !is_late).then_some(0))
            }
        };
        let known = |size: Option<usize>| size.map_or(Size::Unknown, Size::Exact);
        match self {
            Self::Buffer(saved) => {
                let length = |extents: &[Extent]| {
                    extents.iter().try_fold(1_usize, |all, &it| Some(all.saturating_mul(size(it)?)))
                };
                [known(saved.shape.and_then(length))].into_iter().collect()
            }
            Self::Size(axis) => [known(size(Extent::Axis(axis))), Size::Exact(0)].into(),
            Self::Checked => [Size::Exact(1)].into_iter().collect(),
        }
    }
}

/// A call with no tape.
pub(crate) struct Stateless<'a> {
    pub(crate) op: &'static Op,
    pub(crate) call: Call<'a>,
    pub(crate) placer: Option<Arc<dyn Placer>>,
}

impl Stateless<'_> {
    fn bind(&self, args: &[Arg<'_>]) -> Result<(Binding, Buffers)> {
        let entry = self.call.entry;
        let mut binding = Binding::new(entry.interface, entry.dtypes, self.op.site());
        binding.bind_arguments(args, self.call.ranks)?;
        Ok((binding, Buffers::placed_by(self.placer.clone())))
    }

    /// Every output, the new values of `&mut` parameters included, then what is carried if it `saves`.
    pub(crate) fn forward(&self, args: &[Arg<'_>], saves: bool) -> Result<Tensors> {
        let entry = self.call.entry;
        let (mut binding, mut buffers) = self.bind(args)?;
        let device = self.call.device(&binding, args)?;
        let wanted = Wanted::from_elem(true, if saves { entry.interface.params.len() } else { 0 });
        let frame = Frame::new(&mut binding, device, &mut buffers);
        let mut frame = Frame { args, wanted: &wanted, ..frame };
        (entry.sizes)(&mut frame)?;
        frame.run(entry.forward)?;
        let outputs = (0..entry.interface.outputs.len()).map(|output| frame.take_output(output));
        let mut results: Tensors = outputs.collect::<Result<_>>()?;
        for carried in self.op.carried().filter(|_| saves) {
            let buffer = match carried {
                Carried::Buffer(saved) => buffers.take(Slot::Saved(saved.number)),
                _ => None,
            };
            let held = buffer.as_ref().map_or(0, |buffer| buffer.count);
            let size = |size| if let Size::Exact(size) = size { size } else { held };
            let shape: SmallVec<[_; 2]> =
                carried.shape(&binding, true).into_iter().map(size).collect();
            let dtype = carried.dtype(&binding);
            results.push(match buffer {
                Some(buffer) => buffer.into_tensor(&shape, dtype, device)?,
                // The forward did not get that far, and neither will the backward.
                None => DynTensor::zeros(dtype, &shape, device)?,
            });
        }
        if saves && buffers.holds_saved() {
            return Err(Error::internal("the forward saves a value that its description lacks"));
        }
        Ok(results)
    }

    /// The gradient of each item of each wanted parameter.
    ///
    /// # Safety
    /// The inputs that the backward reads, and `carried`, are those of a forward that succeeded.
    pub(crate) unsafe fn backward(
        &self,
        args: &[Arg<'_>],
        carried: &[DynTensor],
        seeds: &[Option<DynTensor>],
        wanted: &[bool],
        device: &Device,
    ) -> Result<Tensors> {
        let (entry, mut gradients) = (self.call.entry, Tensors::new());
        let (mut binding, mut buffers) = self.bind(args)?;
        let Some(backward) = entry.backward.filter(|_| wanted.contains(&true)) else {
            return Ok(gradients);
        };
        let mut frame = Frame { args, ..Frame::new(&mut binding, device, &mut buffers) };
        (entry.sizes)(&mut frame)?;
        frame.keep_for_backward()?;
        for (spec, tensor) in self.op.carried().zip(carried) {
            match (spec, tensor.shape()) {
                (Carried::Size(axis), &[size, _]) => frame.bind(axis, size as i64)?,
                (Carried::Buffer(saved), _) => {
                    frame.buffers.put(Slot::Saved(saved.number), Buffer::of(tensor)?);
                }
                _ => {}
            }
        }
        for (position, (spec, tensor)) in self.op.carried().zip(carried).enumerate() {
            check_carried(&binding, spec, position, tensor)?;
        }
        binding.check_seeds(seeds.iter().map(Option::as_ref), device)?;
        let (device, wanted, watch) = (device.clone(), Wanted::from_slice(wanted), Watch::Nothing);
        let mut record = Record { backward, binding, device, buffers, wanted, watch, scope: None };
        record.backward(seeds, &mut |_, _, gradient| {
            gradients.push(gradient);
            Ok(())
        })?;
        Ok(gradients)
    }
}

fn check_carried(
    binding: &Binding,
    spec: Carried,
    position: usize,
    tensor: &DynTensor,
) -> Result<()> {
    let (dtype, sizes) = (spec.dtype(binding), spec.shape(binding, true));
    let fits = |(&size, &own): (&Size, &usize)| size == Size::Unknown || size == Size::Exact(own);
    let shape = tensor.shape();
    if (tensor.dtype, shape.len()) == (dtype, sizes.len()) && sizes.iter().zip(shape).all(fits) {
        return Ok(());
    }
    let sizes: Vec<_> = sizes.iter().map(Size::to_string).collect();
    Err(Error::Shape(Report::new(format!(
        "saved value {position} is {} of shape {shape:?}, but the forward gives {dtype} of shape [{}]",
        tensor.dtype,
        sizes.join(", ")
    ))))
}

impl Op {
    /// Whether a gradient flows through it, at some types.
    pub(crate) fn has_backward(&self) -> bool {
        self.interface().tensors().any(|(_, tensor)| tensor.differentiable)
    }

    pub(crate) fn carried(&self) -> impl Iterator<Item = Carried> + use<> {
        let portable = Description::of(self).portable;
        (if self.has_backward() { portable } else { &Portable::NONE }).carried()
    }

    /// The type and the shape of each output, then of each carried tensor.
    pub(crate) fn infer_all(
        &self,
        dtypes: &[DType],
        ranks: &[(usize, usize)],
        args: &[Arg<'_>],
    ) -> Result<Vec<(DType, Vec<Size>)>> {
        let rule = Description::of(self).rule;
        let (exact, shapes) = rule.bind_and_infer(self.site(), dtypes, ranks, args)?;
        let outputs = (rule.interface.outputs.iter().zip(shapes))
            .map(|(output, shape)| (exact.dtype(output.ty), shape.sizes().to_vec()));
        let carried = self.carried().map(|it| (it.dtype(&exact), it.shape(&exact, false).to_vec()));
        Ok(outputs.chain(carried).collect())
    }
}

impl Frame<'_> {
    /// Like [`Buffer::new`], in memory that the caller may choose.
    #[inline]
    pub(super) fn new_buffer(
        &self,
        (slot, item): (Slot, usize),
        dtype: DType,
        count: usize,
        zeroed: bool,
    ) -> Result<Buffer> {
        if let Some(placer) = &self.buffers.placer
            && count > 0
        {
            let could_be = |output: usize| {
                let shape = self.binding.output_shape(output);
                shape.iter().try_fold(1_usize, |all, &size| all.checked_mul(size)) == Some(count)
            };
            let may_be_result = !matches!(slot, Slot::Local(_))
                || self.seeds.is_empty() && (0..self.binding.interface.outputs.len()).any(could_be);
            let request = Request { slot, item, dtype, count, may_be_result };
            if let Some(storage) = placer.place(request)? {
                return Buffer::in_storage(storage, self.device, dtype, count, zeroed);
            }
        }
        Buffer::new(self.device, dtype, count, zeroed)
    }
}
