//! Reads the values that cross the interface.

use std::ffi::CStr;

use super::layout::*;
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

    /// That of the first element, or 0 if there is no data.
    pub(super) fn address(&self) -> u64 {
        if self.data.is_null() { 0 } else { (self.data as u64).wrapping_add(self.byte_offset) }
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
        // SAFETY: the caller vouches for the memory.
        unsafe { DynTensor::over(self.address(), dtype, layout, device, owner, is_writable) }
    }
}
