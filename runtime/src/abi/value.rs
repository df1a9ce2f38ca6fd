//! Reads the values that cross the interface, and makes those that this side owns.

use std::ffi::{CStr, c_int, c_void};
use std::mem::{ManuallyDrop, offset_of};
use std::ops::Deref;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering, fence};

use super::layout::*;
use crate::cuda::CallersContext;
use crate::device::Device;
use crate::element::DType;
use crate::error::{Error, Report, Result};
use crate::rank::MAX_RANK;
use crate::tensor::foreign::Owner;
use crate::tensor::{Dims, DynTensor, Layout};

/// What an [`Any`] holds.
#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Type(DataType),
    Text(&'a str),
    Tensor(&'a DlTensor),
    Array(&'a [Any]),
    Other,
}

/// # Safety
/// Unless `data` is null or `length` is not positive, that many values lie there.
pub(super) unsafe fn slice<'a, T>(data: *const T, length: i64) -> &'a [T] {
    match usize::try_from(length) {
        // SAFETY: the caller vouches for them.
        Ok(length @ 1..) if !data.is_null() => unsafe { std::slice::from_raw_parts(data, length) },
        _ => &[],
    }
}

impl Any {
    pub(super) const NONE: Self = Self::plain(kind::NONE, 0);

    pub(super) const fn plain(kind: i32, int: i64) -> Self {
        Self { kind, small_length: 0, payload: Payload { int } }
    }

    pub(super) fn value(&self) -> Value<'_> {
        let text = |bytes| str::from_utf8(bytes).map_or(Value::Other, Value::Text);
        // SAFETY: the kind says what the payload is, and what that points to outlives the borrow.
        unsafe {
            let pointer = self.payload.pointer;
            let fields = pointer.cast::<Header>().wrapping_add(1);
            match self.kind {
                kind::NONE => Value::None,
                kind::INT => Value::Int(self.payload.int),
                kind::BOOL => Value::Bool(self.payload.int != 0),
                kind::FLOAT => Value::Float(self.payload.float),
                kind::DATA_TYPE => Value::Type(self.payload.data_type),
                kind::SMALL_STRING => {
                    text(&self.payload.bytes[..self.small_length.min(7) as usize])
                }
                _ if pointer.is_null() => Value::Other,
                kind::RAW_STRING => text(CStr::from_ptr(pointer.cast()).to_bytes()),
                kind::STRING => {
                    let Bytes { data, size } = *fields.cast();
                    text(slice(data, size as i64))
                }
                kind::TENSOR_POINTER => Value::Tensor(&*pointer.cast()),
                kind::TENSOR => Value::Tensor(&*fields.cast()),
                kind::ARRAY | kind::LIST => {
                    let Sequence { data, size, .. } = *fields.cast();
                    Value::Array(slice(data, size))
                }
                _ => Value::Other,
            }
        }
    }
}

impl Value<'_> {
    /// As a sentence names it.
    pub(super) fn describe(self) -> String {
        match self {
            Self::None => "none".to_owned(),
            Self::Bool(flag) => flag.to_string(),
            Self::Int(number) => number.to_string(),
            Self::Float(number) => format!("{number:?}"),
            Self::Type(ty) => ty.dtype().map_or_else(|name| name, |dtype| dtype.to_string()),
            Self::Text(text) => format!("`{text}`"),
            Self::Tensor(_) => "a tensor".to_owned(),
            Self::Array(items) => format!("an array of {}", items.len()),
            Self::Other => "of a kind that no op takes".to_owned(),
        }
    }

    pub(super) fn dtype(self) -> Option<DType> {
        match self {
            Self::Type(ty) => ty.dtype().ok(),
            Self::Text(name) => DType::from_name(name),
            _ => None,
        }
    }
}

impl DlTensor {
    pub(super) fn dtype(&self) -> Result<DType> {
        self.data_type.dtype().map_err(|name| {
            let known: Vec<_> = DType::ALL.iter().map(|dtype| dtype.name()).collect();
            let message =
                format!("it holds {name}, but the element types are {}", known.join(", "));
            Error::Type(Report::new(message))
        })
    }

    pub(super) fn shape(&self) -> Result<Dims> {
        // SAFETY: a tensor has a size for each axis.
        let sizes = unsafe { slice(self.shape, self.rank.into()) };
        let shape: Option<Dims> = sizes.iter().map(|&size| size.try_into().ok()).collect();
        shape.filter(|shape| Ok(shape.len()) == self.rank.try_into()).ok_or_else(|| {
            Error::Shape(Report::new(format!("no tensor has rank {}, shape {sizes:?}", self.rank)))
        })
    }

    /// # Safety
    /// As for [`DynTensor::over`].
    pub(super) unsafe fn share(
        &self,
        device: &Device,
        owner: Option<Owner>,
        is_writable: bool,
    ) -> Result<DynTensor> {
        let (dtype, shape) = (self.dtype()?, self.shape()?);
        // SAFETY: a tensor has a stride for each axis, or a null pointer.
        let layout = match unsafe { slice(self.strides, self.rank.into()) } {
            [] => Layout::dense(&shape)?,
            strides => {
                let strides: smallvec::SmallVec<[_; MAX_RANK]> =
                    strides.iter().map(|&stride| stride as isize).collect();
                Layout::strided(&shape, &strides)?
            }
        };
        let address = (self.data as u64).wrapping_add(self.byte_offset);
        // SAFETY: the caller vouches for the memory.
        unsafe { DynTensor::over(address, dtype, layout, device, owner, is_writable) }
    }
}

/// A value with one reference to its object, if it has one.
#[repr(transparent)]
pub(super) struct Owned(pub(super) Any);

// SAFETY: references are counted atomically, and no object that is held here changes.
unsafe impl Send for Owned {}
// SAFETY: as above.
unsafe impl Sync for Owned {}

/// An object of this side's making, so that neither side needs TVM-FFI's library.
#[repr(C)]
struct Object<Fields> {
    /// `TVMFFIObjectAllocHeader`. Null says that the deleter frees the memory itself.
    delete_space: usize,
    header: Header,
    fields: ManuallyDrop<Fields>,
}

#[repr(C)]
struct TensorFields {
    described: DlTensor,
    shape: [i64; MAX_RANK],
    strides: [i64; MAX_RANK],
    tensor: Option<DynTensor>,
}

impl Drop for TensorFields {
    fn drop(&mut self) {
        // Freeing on a GPU makes its context current.
        let is_cuda = self.described.device.kind == DlDevice::CUDA;
        let _context = is_cuda.then(CallersContext::save);
        self.tensor = None;
    }
}

#[repr(C)]
struct TextFields(Bytes, String);

#[repr(C)]
struct ArrayFields(Sequence);

impl Drop for ArrayFields {
    fn drop(&mut self) {
        let Sequence { data, size, capacity, .. } = self.0;
        // SAFETY: these are the parts of a vector, of which `size` items are left.
        drop(unsafe {
            Vec::from_raw_parts(data.cast::<Owned>(), size as usize, capacity as usize)
        });
    }
}

unsafe extern "C" fn delete<Fields>(header: *mut Header, flags: c_int) {
    // SAFETY: the header lies in a boxed object, and each flag comes once, `FREE` not first.
    unsafe {
        let object = header.byte_sub(offset_of!(Object<Fields>, header)).cast::<Object<Fields>>();
        if flags & DESTROY != 0 {
            ManuallyDrop::drop(&mut (*object).fields);
        }
        if flags & FREE != 0 {
            drop(Box::from_raw(object));
        }
    }
}

const ONE_STRONG: u64 = 1;
const ONE_WEAK: u64 = 1 << 32;

impl Owned {
    pub(super) const NONE: Self = Self(Any::NONE);

    pub(super) fn int(number: i64) -> Self {
        Self(Any::plain(kind::INT, number))
    }

    pub(super) fn bool(flag: bool) -> Self {
        Self(Any::plain(kind::BOOL, flag.into()))
    }

    pub(super) fn float(number: f64) -> Self {
        Self(Any::plain(kind::FLOAT, number.to_bits() as i64))
    }

    /// # Safety
    /// The tensor outlives the value.
    pub(super) unsafe fn borrowing(tensor: &DlTensor) -> Self {
        Self::pointing(kind::TENSOR_POINTER, ptr::from_ref(tensor).cast_mut().cast())
    }

    fn pointing(kind: i32, pointer: *mut c_void) -> Self {
        let mut any = Any::plain(kind, 0);
        any.payload.pointer = pointer;
        Self(any)
    }

    /// `settle` gets the fields where they will stay.
    fn object<Fields>(kind: i32, fields: Fields, settle: fn(&mut Fields)) -> Self {
        let references = AtomicU64::new(ONE_STRONG + ONE_WEAK);
        let header = Header { references, kind, padding: 0, deleter: Some(delete::<Fields>) };
        let fields = ManuallyDrop::new(fields);
        let object = Box::into_raw(Box::new(Object { delete_space: 0, header, fields }));
        // SAFETY: the object has just been made.
        unsafe {
            settle(&mut (*object).fields);
            Self::pointing(kind, (&raw mut (*object).header).cast())
        }
    }

    pub(super) fn text(text: impl Into<String>) -> Self {
        // Readers may take it for a C string.
        let text = text.into() + "\0";
        let bytes = Bytes { data: text.as_ptr(), size: text.len() - 1 };
        Self::object(kind::STRING, TextFields(bytes, text), |_| ())
    }

    pub(super) fn array(items: impl IntoIterator<Item = Self>) -> Self {
        let mut items = ManuallyDrop::new(Vec::from_iter(items));
        let (size, capacity) = (items.len() as i64, items.capacity() as i64);
        let data = items.as_mut_ptr().cast();
        let fields = ArrayFields(Sequence { data, size, capacity, data_deleter: None });
        Self::object(kind::ARRAY, fields, |_| ())
    }

    pub(super) fn tensor(tensor: DynTensor) -> Self {
        let (mut shape, mut strides) = ([0; MAX_RANK], [0; MAX_RANK]);
        for (axis, (size, stride)) in tensor.layout.axes().enumerate() {
            (shape[axis], strides[axis]) = (size as i64, stride as i64);
        }
        let address = if tensor.layout.count() == 0 { 0 } else { tensor.address() };
        let described = DlTensor {
            data: address as *mut c_void,
            device: DlDevice::of(&tensor.device),
            rank: tensor.shape().len() as i32,
            data_type: DataType::of(tensor.dtype),
            shape: ptr::null(),
            strides: ptr::null(),
            byte_offset: 0,
        };
        let fields = TensorFields { described, shape, strides, tensor: Some(tensor) };
        Self::object(kind::TENSOR, fields, |fields| {
            fields.described.shape = fields.shape.as_ptr();
            fields.described.strides = fields.strides.as_ptr();
        })
    }

    /// Another reference.
    pub(super) fn retain(any: &Any) -> Self {
        if any.kind >= kind::OBJECT {
            // SAFETY: an object starts with its header.
            let header = unsafe { &*any.payload.pointer.cast::<Header>() };
            header.references.fetch_add(ONE_STRONG, Ordering::Relaxed);
        }
        Self(Any { ..*any })
    }

    /// Hands the reference to the other side.
    pub(super) fn into_any(self) -> Any {
        Any { ..ManuallyDrop::new(self).0 }
    }
}

impl DlDevice {
    pub(super) fn of(device: &Device) -> Self {
        let on_gpu = |index| Self { kind: Self::CUDA, index: index as i32 };
        device.cuda_index().map_or(Self::CPU, on_gpu)
    }
}

impl Deref for Owned {
    type Target = Any;

    fn deref(&self) -> &Any {
        &self.0
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        if self.kind < kind::OBJECT {
            return;
        }
        // SAFETY: this owns a strong reference, and counts down as TVM-FFI does.
        unsafe {
            let header = self.payload.pointer.cast::<Header>();
            let deleter = (*header).deleter;
            let delete = |flags| {
                fence(Ordering::Acquire);
                deleter.inspect(|deleter| deleter(header, flags));
            };
            let before = (*header).references.fetch_sub(ONE_STRONG, Ordering::Release);
            if before == ONE_STRONG + ONE_WEAK {
                delete(DESTROY | FREE);
            } else if before % ONE_WEAK == ONE_STRONG {
                delete(DESTROY);
                if (*header).references.fetch_sub(ONE_WEAK, Ordering::Release) == ONE_WEAK {
                    delete(FREE);
                }
            }
        }
    }
}

/// Gives up the reference in a result, and leaves none in its place.
///
/// # Safety
/// `value` is null, or a result that has not been released.
pub unsafe fn release(value: *mut Any) {
    // SAFETY: the caller vouches for it.
    if let Some(value) = unsafe { value.as_mut() } {
        drop(Owned(std::mem::replace(value, Any::NONE)));
    }
}
