//! The values that this side makes, and their reference counts.

use std::ffi::{c_int, c_void};
use std::mem::{ManuallyDrop, offset_of};
use std::ops::Deref;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering, fence};

use super::layout::*;
use crate::cuda::CallersContext;
use crate::rank::MAX_RANK;
use crate::tensor::DynTensor;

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
