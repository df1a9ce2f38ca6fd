//! A handler for XLA's typed FFI, which turns a custom call into one of the exported functions.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use super::arguments::tensor;
use super::environment::{Environment, Host};
use super::error::{c_string, without_panics};
use super::export::{Exported, Function};
use super::layout::{Any, Bytes, DataType, DlDevice, DlTensor};
use super::library::Library;
use super::owned::Owned;
use super::value::slice;
use crate::element::DType;
use crate::error::{Error, Report, Result};

/// The oldest version of the interface that has all that is used here.
const VERSION: [c_int; 2] = [0, 1];
const METADATA_EXTENSION: c_int = 1;
const STRING_ATTRIBUTE: c_int = 4;
const INVALID_ARGUMENT: c_int = 3;
const RESOURCE_EXHAUSTED: c_int = 8;
const INTERNAL: c_int = 13;

/// `XLA_FFI_Error`, which only XLA can look into.
#[repr(C)]
pub struct XlaError([u8; 0]);

/// Each of XLA's structs starts with its size and a list of extensions.
#[repr(C)]
pub(super) struct Versioned<Fields> {
    size: usize,
    extensions: *mut Extension,
    pub(super) fields: Fields,
}

/// `XLA_FFI_Metadata_Extension`. Any other has only the first three fields.
#[repr(C)]
pub(super) struct Extension {
    size: usize,
    kind: c_int,
    next: *mut Extension,
    pub(super) metadata: *mut Metadata,
}

#[repr(C)]
pub(super) struct Metadata {
    size: usize,
    version: Versioned<[c_int; 2]>,
    pub(super) traits: u32,
}

/// `XLA_FFI_CallFrame`
#[repr(transparent)]
pub struct XlaFrame(Versioned<Frame>);

#[repr(C)]
pub(super) struct Frame {
    api: *const Versioned<Api>,
    context: *mut c_void,
    stage: c_int,
    operands: Versioned<Buffers>,
    results: Versioned<Buffers>,
    pub(super) attributes: Versioned<Attributes>,
}

#[repr(C)]
struct Buffers {
    count: i64,
    kinds: *const c_int,
    buffers: *const *const Versioned<Buffer>,
}

#[repr(C)]
pub(super) struct Buffer {
    dtype: c_int,
    data: *mut c_void,
    rank: i64,
    pub(super) shape: *const i64,
}

#[repr(C)]
pub(super) struct Attributes {
    count: i64,
    kinds: *const c_int,
    names: *const *const Bytes,
    values: *const *const c_void,
}

/// The arguments of a function that asks the context for one value.
#[repr(C)]
struct Query<Answer>(*mut c_void, Answer);

#[repr(C)]
struct NewError(*const c_char, c_int);

type Service<Arguments> = unsafe extern "C" fn(*mut Versioned<Arguments>) -> *mut XlaError;

#[repr(C)]
pub(super) struct Api {
    version: Versioned<[c_int; 2]>,
    internal: *const c_void,
    create_error: Service<NewError>,
    unused: [usize; 3],
    stream: Service<Query<*mut c_void>>,
    more_unused: [usize; 12],
    ordinal: Service<Query<i32>>,
}

impl<Fields> Versioned<Fields> {
    fn new(fields: Fields) -> Self {
        Self { size: size_of::<Self>(), extensions: ptr::null_mut(), fields }
    }
}

fn refusal(message: impl std::fmt::Display) -> Error {
    Error::Argument(Report::new(format!("the custom call is malformed: {message}")))
}

impl Library {
    /// # Safety
    /// XLA is calling, with buffers on a GPU if it is `on_cuda`.
    #[inline(never)]
    pub unsafe fn xla(&self, frame: *mut XlaFrame, on_cuda: bool) -> *mut XlaError {
        // SAFETY: the structs follow XLA's c_api.h, and what the frame points to outlives the call.
        unsafe {
            let extension = (*frame).0.extensions;
            if !extension.is_null() && (*extension).kind == METADATA_EXTENSION {
                let metadata = &mut *(*extension).metadata;
                (metadata.version, metadata.traits) = (Versioned::new(VERSION), 0);
                return ptr::null_mut();
            }
            let frame = &(*frame).0.fields;
            let api = &(*frame.api).fields;
            let (mut stream, mut ordinal) = (
                Versioned::new(Query(frame.context, ptr::null_mut())),
                Versioned::new(Query(frame.context, 0)),
            );
            let mut device = DlDevice::CPU;
            if on_cuda {
                let mut failure = (api.stream)(&mut stream);
                if failure.is_null() {
                    failure = (api.ordinal)(&mut ordinal);
                }
                if !failure.is_null() {
                    return failure;
                }
                device = DlDevice { kind: DlDevice::CUDA, index: ordinal.fields.1 };
            }
            let environment = Environment::on(stream.fields.1, false);
            let Err(error) = without_panics(|| self.execute(frame, &environment, device)) else {
                return ptr::null_mut();
            };
            let code = match error {
                Error::OutOfMemory(_) => RESOURCE_EXHAUSTED,
                Error::Device(_) | Error::Internal(_) => INTERNAL,
                _ => INVALID_ARGUMENT,
            };
            let message = c_string(&error.to_string());
            (api.create_error)(&mut Versioned::new(NewError(message.as_ptr(), code)))
        }
    }

    /// # Safety
    /// As for [`Self::xla`].
    unsafe fn execute(
        &self,
        frame: &Frame,
        environment: &Environment,
        device: DlDevice,
    ) -> Result<()> {
        // SAFETY: the frame is XLA's. The tensors outlive the values that borrow them, and XLA
        // gave the results to be written.
        unsafe {
            let attributes = &frame.attributes.fields;
            let name = attributes.text("function")?;
            let (name, function) = match name.rsplit_once("__") {
                Some((name, "forward")) => (name, Function::Forward),
                Some((name, "backward")) => (name, Function::Backward),
                _ => (name, Function::Plain),
            };
            let (export, op) = self.find(name)?;
            let operands = frame.operands.fields.tensors(device)?;
            let results = frame.results.fields.tensors(device)?;
            let mut words = attributes.text("arguments")?.split_ascii_whitespace();
            let mut values = spelled(&mut words, &mut operands.iter(), 0)?;

            let mut host = Host::new(Some(environment))?;
            let updated = || op.interface().outputs.iter().filter_map(|output| output.updates);
            let returned = results.len().checked_sub(updated().count());
            let (returned, renewed) =
                results.split_at(returned.ok_or_else(|| refusal("it has too few results"))?);
            for (param, new) in updated().zip(renewed) {
                let old =
                    values.get_mut(param).ok_or_else(|| refusal("it has too few arguments"))?;
                let (new, name) = (Owned::borrowing(new), || op.interface().item_name(param, 0));
                let from = tensor(&mut host, old.value(), false, &name)?;
                let to = tensor(&mut host, new.value(), true, &name)?;
                if (to.dtype, to.shape()) != (from.dtype, from.shape()) {
                    return Err(refusal(format_args!("the result for `{}` is unlike it", name())));
                }
                to.overwrite(&from)?;
                *old = new;
            }
            values.extend(returned.iter().map(|result| Owned::borrowing(result)));
            let values = slice(values.as_ptr().cast::<Any>(), values.len() as i64);
            Exported(export, function).run(&mut host, values).map(drop)
        }
    }
}

/// The values that `words` spell, up to the end of an array or of all.
///
/// # Safety
/// The operands outlive the values.
pub(super) unsafe fn spelled(
    words: &mut dyn Iterator<Item = &str>,
    operands: &mut dyn Iterator<Item = &DlTensor>,
    depth: usize,
) -> Result<Vec<Owned>> {
    /// A list of stand-ins.
    const DEEPEST: usize = 2;
    let mut values = Vec::new();
    loop {
        values.push(match (words.next(), depth) {
            (None, 0) | (Some("]"), 1..) => return Ok(values),
            (None | Some("]"), _) | (Some("["), DEEPEST) => {
                return Err(refusal("the brackets of `arguments` do not match"));
            }
            // SAFETY: the caller vouches for the operands.
            (Some("["), _) => Owned::array(unsafe { spelled(words, operands, depth + 1) }?),
            (Some("*"), _) => {
                let operand = operands.next().ok_or_else(|| refusal("it has too few operands"))?;
                // SAFETY: as above.
                unsafe { Owned::borrowing(operand) }
            }
            (Some("none"), _) => Owned::NONE,
            (Some(word), _) => (word.parse().map(Owned::bool).ok())
                .or_else(|| word.parse().map(Owned::int).ok())
                .or_else(|| word.parse().map(Owned::float).ok())
                .unwrap_or_else(|| Owned::text(word)),
        });
    }
}

impl Attributes {
    /// # Safety
    /// They are XLA's.
    unsafe fn text(&self, name: &str) -> Result<&str> {
        // SAFETY: each array has `count` entries, and the value of a string is a span of bytes.
        unsafe {
            let bytes = |span: *const Bytes| slice((*span).data, (*span).size as i64);
            let mut all = (slice(self.names, self.count).iter())
                .zip(slice(self.kinds, self.count))
                .zip(slice(self.values, self.count));
            let found = all.find(|&((&own, &kind), _)| {
                kind == STRING_ATTRIBUTE && bytes(own) == name.as_bytes()
            });
            let text = found.and_then(|(_, value)| str::from_utf8(bytes(value.cast())).ok());
            text.ok_or_else(|| refusal(format_args!("it has no string `{name}`")))
        }
    }
}

impl Buffers {
    /// # Safety
    /// They are XLA's.
    unsafe fn tensors(&self, device: DlDevice) -> Result<Vec<DlTensor>> {
        let describe = |&buffer: &*const Versioned<Buffer>| {
            // SAFETY: every operand and result is a buffer.
            let Buffer { dtype, data, rank, shape } = unsafe { &*buffer }.fields;
            let dtype = match dtype {
                1 => DType::Bool,
                4 => DType::I32,
                5 => DType::I64,
                6 => DType::U8,
                10 => DType::F16,
                11 => DType::F32,
                12 => DType::F64,
                16 => DType::BF16,
                _ => return Err(refusal(format_args!("no op takes XLA's element type {dtype}"))),
            };
            let (rank, data_type, strides) = (rank as i32, DataType::of(dtype), ptr::null());
            Ok(DlTensor { data, device, rank, data_type, shape, strides, byte_offset: 0 })
        };
        // SAFETY: the array has `count` entries.
        unsafe { slice(self.buffers, self.count) }.iter().map(describe).collect()
    }
}
