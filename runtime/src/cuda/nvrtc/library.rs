//! NVRTC's C interface.
//!
//! cudarc's bindings pick a library by name and panic on a missing symbol. These use exactly the
//! file that was found, and look up every symbol first.

use std::error::Error;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::{mem, ptr};

use super::Target;

type Status = c_int;
type Program = *mut c_void;
type Text = *const c_char;
type Texts = *const Text;

/// The two calls that fetch one product of a compilation.
struct Output {
    size: unsafe extern "C" fn(Program, *mut usize) -> Status,
    read: unsafe extern "C" fn(Program, *mut u8) -> Status,
}

pub(super) struct Library {
    version: unsafe extern "C" fn(*mut c_int, *mut c_int) -> Status,
    count_architectures: unsafe extern "C" fn(*mut c_int) -> Status,
    list_architectures: unsafe extern "C" fn(*mut c_int) -> Status,
    describe: unsafe extern "C" fn(Status) -> Text,
    create: unsafe extern "C" fn(*mut Program, Text, Text, c_int, Texts, Texts) -> Status,
    compile: unsafe extern "C" fn(Program, c_int, Texts) -> Status,
    destroy: unsafe extern "C" fn(*mut Program) -> Status,
    log: Output,
    ptx: Output,
    cubin: Output,
}

impl Library {
    /// NVRTC opens its `builtins` by bare name, which outside the loader's path works only if they
    /// are already loaded. Nothing is ever unloaded.
    pub(super) fn open(path: &Path, builtins: &[PathBuf]) -> Result<Self, String> {
        // SAFETY: loading runs NVIDIA's initialisers, and the field types follow nvrtc.h.
        unsafe {
            let library = libloading::Library::new(path).map_err(explain)?;
            let functions = Self {
                version: symbol(&library, "nvrtcVersion")?,
                count_architectures: symbol(&library, "nvrtcGetNumSupportedArchs")?,
                list_architectures: symbol(&library, "nvrtcGetSupportedArchs")?,
                describe: symbol(&library, "nvrtcGetErrorString")?,
                create: symbol(&library, "nvrtcCreateProgram")?,
                compile: symbol(&library, "nvrtcCompileProgram")?,
                destroy: symbol(&library, "nvrtcDestroyProgram")?,
                log: Output::named(&library, "nvrtcGetProgramLog")?,
                ptx: Output::named(&library, "nvrtcGetPTX")?,
                cubin: Output::named(&library, "nvrtcGetCUBIN")?,
            };
            mem::forget(library);
            builtins.iter().flat_map(|path| libloading::Library::new(path)).for_each(mem::forget);
            Ok(functions)
        }
    }

    pub(super) fn version(&self) -> Result<(u32, u32), String> {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: both are writable.
        self.check(unsafe { (self.version)(&mut major, &mut minor) })?;
        Ok((major.cast_unsigned(), minor.cast_unsigned()))
    }

    pub(super) fn architectures(&self) -> Result<Vec<u32>, String> {
        let mut count = 0;
        // SAFETY: the count is writable.
        self.check(unsafe { (self.count_architectures)(&mut count) })?;
        let mut architectures = vec![0; count.try_into().unwrap_or(0)];
        // SAFETY: there is room for as many as NVRTC has just counted.
        self.check(unsafe { (self.list_architectures)(architectures.as_mut_ptr()) })?;
        Ok(architectures.into_iter().map(c_int::cast_unsigned).collect())
    }

    /// The image, the PTX and the log, or the reason and the log.
    pub(super) fn compile(
        &self,
        source: &str,
        target: Target,
    ) -> Result<([Vec<u8>; 2], String), String> {
        let source = CString::new(source).map_err(|_| "the source contains a zero byte")?;
        let (mut program, name, none) = (ptr::null_mut(), c"kernel.cu", ptr::null());
        // SAFETY: the strings are terminated, and the program is destroyed once, after its last use.
        unsafe {
            self.check((self.create)(&mut program, source.as_ptr(), name.as_ptr(), 0, none, none))?;
            let outcome = self.build(program, target);
            (self.destroy)(&mut program);
            outcome
        }
    }

    /// # Safety
    /// `program` is live.
    unsafe fn build(
        &self,
        program: Program,
        target: Target,
    ) -> Result<([Vec<u8>; 2], String), String> {
        let mut options: Vec<CString> =
            target.options().into_iter().flat_map(CString::new).collect();
        // Left to cache, NVRTC starts the driver if there is one, and a hit comes with no report.
        if self.version()? >= (12, 9) {
            options.push(c"--no-cache".into());
        }
        let options: Vec<Text> = options.iter().map(|option| option.as_ptr()).collect();
        // SAFETY: the program is live, and the options outlive the call.
        unsafe {
            let status = (self.compile)(program, options.len() as c_int, options.as_ptr());
            let log = without_terminator(self.fetch(program, &self.log)?);
            let log = String::from_utf8_lossy(&log).trim_end().to_owned();
            self.check(status).map_err(|reason| format!("{reason}\n{log}"))?;
            let ptx = without_terminator(self.fetch(program, &self.ptx)?);
            let image = match target {
                Target::Cubin(_) => self.fetch(program, &self.cubin)?,
                Target::Ptx(_) => ptx.clone(),
            };
            Ok(([image, ptx], log))
        }
    }

    /// # Safety
    /// `program` is live.
    unsafe fn fetch(&self, program: Program, output: &Output) -> Result<Vec<u8>, String> {
        let mut size = 0;
        // SAFETY: the program is live, and the buffer has the size that NVRTC asks for.
        unsafe {
            self.check((output.size)(program, &mut size))?;
            let mut bytes = vec![0; size];
            if size > 0 {
                self.check((output.read)(program, bytes.as_mut_ptr()))?;
            }
            Ok(bytes)
        }
    }

    fn check(&self, status: Status) -> Result<(), String> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: NVRTC returns a static string for every status, known or not.
        Err(unsafe { CStr::from_ptr((self.describe)(status)) }.to_string_lossy().into_owned())
    }
}

impl Output {
    /// # Safety
    /// `name` is one of NVRTC's getters that has a `Size` twin.
    unsafe fn named(library: &libloading::Library, name: &str) -> Result<Self, String> {
        // SAFETY: all such pairs have these signatures.
        unsafe {
            Ok(Self {
                size: symbol(library, &format!("{name}Size"))?,
                read: symbol(library, name)?,
            })
        }
    }
}

/// # Safety
/// `T` is the symbol's type.
unsafe fn symbol<T: Copy>(library: &libloading::Library, name: &str) -> Result<T, String> {
    // SAFETY: the caller vouches for the type.
    unsafe { library.get(name) }.map(|symbol| *symbol).map_err(explain)
}

/// The loader's own words are in the error's source.
fn explain(error: libloading::Error) -> String {
    error.source().map_or_else(|| error.to_string(), ToString::to_string)
}

fn without_terminator(mut text: Vec<u8>) -> Vec<u8> {
    text.pop_if(|last| *last == 0);
    text
}
