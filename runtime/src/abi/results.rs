//! Where a call's results go: into the caller's tensors, its allocator's memory, or the pool.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::layout::{Allocator, DataType, DlDevice, DlTensor, ManagedTensor};
use super::owned::Owned;
use crate::call::{Placer, Request, Slot, Tensors};
use crate::element::DType;
use crate::error::{Error, Report, Result};
use crate::tensor::{DynTensor, Layout, Storage};

/// What the allocation of a kernel's own buffer guarantees, and kernels may rely on.
const ALIGNMENT: u64 = 16;

pub(super) enum Results {
    Pooled,
    Allocated(Arc<Framework>),
    Given(Arc<Destinations>),
}

pub(super) struct Framework {
    pub(super) allocator: Allocator,
    pub(super) device: DlDevice,
}

pub(super) struct Destinations(pub(super) Vec<Destination>);

pub(super) struct Destination {
    pub(super) tensor: DynTensor,
    /// The buffer, and the item of it, that may be computed right there.
    pub(super) source: Option<(Slot, usize)>,
}

/// Frees an allocation of the framework's when it is dropped.
struct Allocation(NonNull<ManagedTensor>);

// SAFETY: DLPack lets any thread call a deleter.
unsafe impl Send for Allocation {}
// SAFETY: nothing is done through a shared reference.
unsafe impl Sync for Allocation {}

impl Drop for Allocation {
    fn drop(&mut self) {
        let managed = self.0.as_ptr();
        // SAFETY: this is the tensor's only owner, and the deleter has its place in every version.
        unsafe { (*managed).deleter.inspect(|deleter| deleter(managed)) };
    }
}

impl Allocation {
    /// Where kernels may write, or else what is wrong with the allocation.
    fn address(&self) -> Result<u64, String> {
        let managed = self.0.as_ptr();
        // SAFETY: the allocator has filled it in, and every version starts with its number.
        let [major, minor] = unsafe { (*managed).version };
        if major != ManagedTensor::MAJOR_VERSION {
            return Err(format!("a tensor of DLPack {major}.{minor}, but this library knows 1.x"));
        }
        // SAFETY: the version is that of the struct.
        let ManagedTensor { flags, tensor, .. } = unsafe { &*managed };
        if flags & ManagedTensor::READ_ONLY != 0 {
            return Err("a read-only tensor".to_owned());
        }
        match tensor.address() {
            0 => Err("a tensor with no data".to_owned()),
            address if address.is_multiple_of(ALIGNMENT) => Ok(address),
            address => Err(format!("{address:#x}, not a multiple of {ALIGNMENT}")),
        }
    }
}

unsafe extern "C" fn note_error(cause: *mut c_void, _: *const c_char, message: *const c_char) {
    if !message.is_null() {
        // SAFETY: the context is the string that `allocate` lent, and the message is a C string.
        unsafe { *cause.cast::<String>() = CStr::from_ptr(message).to_string_lossy().into_owned() };
    }
}

impl Framework {
    fn allocate(&self, dtype: DType, count: usize) -> Result<Storage> {
        let (shape, mut made, mut cause) = ([count as i64], ptr::null_mut(), String::new());
        let mut prototype = DlTensor {
            data: ptr::null_mut(),
            device: self.device,
            rank: 1,
            data_type: DataType::of(dtype),
            shape: shape.as_ptr(),
            strides: &1,
            byte_offset: 0,
        };
        let context = (&raw mut cause).cast();
        // SAFETY: these are the arguments that DLPack asks for, and they outlive the call.
        let status = unsafe { (self.allocator)(&mut prototype, &mut made, context, note_error) };
        let Some(made) = NonNull::new(made).filter(|_| status == 0) else {
            let cause = cause.lines().next().unwrap_or("no cause is known");
            return Err(Error::OutOfMemory(Report::new(format!(
                "out of memory: the framework could not allocate {count} elements of {dtype}: {cause}"
            ))));
        };
        let owner = Box::new(Allocation(made));
        let refusal = |gift| Error::Argument(Report::new(format!("the allocator gave {gift}")));
        Storage::foreign(owner.address().map_err(refusal)?, Some(owner), true)
    }
}

impl Placer for Framework {
    /// Scratch on the CPU stays in the pool, whose pages are warm. On a GPU two pools would each
    /// hold memory that the other lacks.
    fn place(&self, request: Request) -> Result<Option<Storage>> {
        let is_theirs = request.may_be_result || self.device.kind == DlDevice::CUDA;
        is_theirs.then(|| self.allocate(request.dtype, request.count)).transpose()
    }
}

impl Placer for Destinations {
    fn place(&self, request: Request) -> Result<Option<Storage>> {
        let found = self.0.iter().find(|it| it.source == Some((request.slot, request.item)));
        let tensor = found.map(|it| &it.tensor).filter(|tensor| {
            (tensor.dtype, tensor.layout.count()) == (request.dtype, request.count)
                && tensor.layout.is_dense()
                && tensor.address().is_multiple_of(ALIGNMENT)
        });
        Ok(tensor.map(|tensor| tensor.storage.clone()))
    }
}

impl Results {
    pub(super) fn placer(&self) -> Option<Arc<dyn Placer>> {
        match self {
            Self::Pooled => None,
            Self::Allocated(framework) => Some(framework.clone()),
            Self::Given(destinations) => Some(destinations.clone()),
        }
    }

    /// Moves what does not lie where it should, and gives the call's value.
    pub(super) fn deliver(&self, results: Tensors) -> Result<Owned> {
        if let Self::Given(destinations) = self {
            return destinations.fill(&results).map(|()| Owned::NONE);
        }
        let mut values = results.into_iter().map(|result| self.own(result).map(Owned::tensor));
        match values.len() {
            0 | 1 => values.next().unwrap_or(Ok(Owned::NONE)),
            _ => Ok(Owned::array(values.collect::<Result<Vec<_>>>()?)),
        }
    }

    /// The result, dense and in memory of its own from the right source.
    fn own(&self, result: DynTensor) -> Result<DynTensor> {
        let is_own = result.storage.is_unique() && result.layout.is_dense();
        let (dtype, count) = (result.dtype, result.layout.count());
        match self {
            Self::Allocated(framework) if count > 0 && !(is_own && result.storage.is_foreign()) => {
                let (storage, layout) =
                    (framework.allocate(dtype, count)?, Layout::dense(result.shape())?);
                let moved = DynTensor::new(storage, layout, dtype, &result.device);
                // SAFETY: the memory is new, and of the result's size.
                unsafe { moved.overwrite(&result) }.map(|()| moved)
            }
            _ if is_own => Ok(result),
            _ => result.copied(),
        }
    }
}

impl Destinations {
    fn fill(&self, results: &[DynTensor]) -> Result<()> {
        let pairs = || self.0.iter().map(|it| &it.tensor).zip(results);
        for (position, (given, result)) in pairs().enumerate() {
            let describe =
                |it: &DynTensor| format!("{} of shape {:?} on {}", it.dtype, it.shape(), it.device);
            if (given.dtype, given.shape(), &given.device)
                != (result.dtype, result.shape(), &result.device)
            {
                return Err(Error::Shape(Report::new(format!(
                    "result {position} is {}, but the tensor given for it is {}",
                    describe(result),
                    describe(given)
                ))));
            }
        }
        // SAFETY: each was given to be written, and its result lies exactly there or in the pool.
        pairs().try_for_each(|(given, result)| unsafe { given.overwrite(result) })
    }
}
