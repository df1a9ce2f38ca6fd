//! The structs of DLPack 1 and of TVM-FFI 0.1, as their C headers lay them out.

use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::AtomicU64;

use crate::device::Device;
use crate::element::DType;

/// `TVMFFITypeIndex`
pub(super) mod kind {
    pub const NONE: i32 = 0;
    pub const INT: i32 = 1;
    pub const BOOL: i32 = 2;
    pub const FLOAT: i32 = 3;
    pub const DATA_TYPE: i32 = 5;
    pub const TENSOR_POINTER: i32 = 7;
    pub const RAW_STRING: i32 = 8;
    pub const SMALL_STRING: i32 = 11;
    /// This and all above it count references.
    pub const OBJECT: i32 = 64;
    pub const STRING: i32 = 65;
    pub const TENSOR: i32 = 70;
    pub const ARRAY: i32 = 71;
    pub const LIST: i32 = 75;
}

/// `TVMFFIAny`. Whatever it points to is valid for as long as it is borrowed.
#[repr(C)]
pub struct Any {
    pub(super) kind: i32,
    pub(super) small_length: u32,
    pub(super) payload: Payload,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(super) union Payload {
    pub(super) int: i64,
    pub(super) float: f64,
    pub(super) pointer: *mut c_void,
    pub(super) data_type: DataType,
    pub(super) bytes: [u8; 8],
}

/// `TVMFFIObject`, which an object's own fields follow.
#[repr(C)]
pub(super) struct Header {
    /// Strong references in the low half. In the high half the weak, and one for all the strong.
    pub(super) references: AtomicU64,
    pub(super) kind: i32,
    pub(super) padding: u32,
    pub(super) deleter: Option<unsafe extern "C" fn(*mut Header, c_int)>,
}

/// The flags of a deleter: to destroy the fields, and to free the memory.
pub(super) const DESTROY: c_int = 1;
pub(super) const FREE: c_int = 2;

/// `TVMFFIByteArray`
#[repr(C)]
pub(super) struct Bytes {
    pub(super) data: *const u8,
    pub(super) size: usize,
}

/// `TVMFFISeqCell`
#[repr(C)]
pub(super) struct Sequence {
    pub(super) data: *mut Any,
    pub(super) size: i64,
    pub(super) capacity: i64,
    pub(super) data_deleter: Option<unsafe extern "C" fn(*mut c_void)>,
}

/// `DLDevice`
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct DlDevice {
    pub(super) kind: i32,
    pub(super) index: i32,
}

impl DlDevice {
    pub(super) const CPU: Self = Self { kind: 1, index: 0 };
    pub(super) const CUDA: i32 = 2;
    /// Page-locked memory of the host.
    pub(super) const CUDA_HOST: i32 = 3;
    pub(super) const CUDA_MANAGED: i32 = 13;

    pub(super) fn of(device: &Device) -> Self {
        let on_gpu = |index| Self { kind: Self::CUDA, index: index as i32 };
        device.cuda_index().map_or(Self::CPU, on_gpu)
    }
}

/// `DLDataType`
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct DataType {
    pub(super) code: u8,
    pub(super) bits: u8,
    pub(super) lanes: u16,
}

impl DataType {
    pub(super) fn of(dtype: DType) -> Self {
        let code = match dtype {
            DType::I32 | DType::I64 => 0,
            DType::U8 => 1,
            DType::F16 | DType::F32 | DType::F64 => 2,
            DType::BF16 => 4,
            DType::Bool => 6,
        };
        Self { code, bits: 8 * dtype.size() as u8, lanes: 1 }
    }

    /// The element type, or else its name.
    pub(super) fn dtype(self) -> Result<DType, String> {
        DType::ALL.iter().copied().find(|&dtype| Self::of(dtype) == self).ok_or_else(|| {
            let Self { code, bits, lanes } = self;
            match (code, lanes) {
                (0, 1) => format!("i{bits}"),
                (1, 1) => format!("u{bits}"),
                (5, 1) => format!("complex{bits}"),
                _ => format!("DLPack's type {code}, of {lanes} by {bits} bits"),
            }
        })
    }
}

/// `DLTensor`
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct DlTensor {
    pub(super) data: *mut c_void,
    pub(super) device: DlDevice,
    pub(super) rank: i32,
    pub(super) data_type: DataType,
    pub(super) shape: *const i64,
    /// Before DLPack 1.2, null for a dense tensor.
    pub(super) strides: *const i64,
    pub(super) byte_offset: u64,
}

/// `DLManagedTensorVersioned`. In another major version, all after the deleter may differ.
#[repr(C)]
pub(super) struct ManagedTensor {
    pub(super) version: [u32; 2],
    pub(super) context: *mut c_void,
    pub(super) deleter: Option<unsafe extern "C" fn(*mut ManagedTensor)>,
    pub(super) flags: u64,
    pub(super) tensor: DlTensor,
}

impl ManagedTensor {
    pub(super) const MAJOR_VERSION: u32 = 1;
    /// One of the flags.
    pub(super) const READ_ONLY: u64 = 1;
}

pub(super) type SetError = unsafe extern "C" fn(*mut c_void, *const c_char, *const c_char);

/// `DLPackManagedTensorAllocator`
pub(super) type Allocator =
    unsafe extern "C" fn(*mut DlTensor, *mut *mut ManagedTensor, *mut c_void, SetError) -> c_int;
