//! Compiles, launches and copies, in as few words as a test can say it.

use std::ffi::{CString, c_void};
use std::marker::PhantomData;
use std::path::PathBuf;
use std::sync::Once;

use cudarc::driver::{DriverError, result, sys};
use cudarc::nvrtc::{CompileOptions, compile_ptx_with_opts};
pub use sys::CUresult as Code;

/// A driver error with the simulator's account of it.
#[derive(Debug)]
pub struct Failure {
    pub code: Code,
    pub text: String,
}

impl From<DriverError> for Failure {
    fn from(error: DriverError) -> Failure {
        Failure { code: error.0, text: opsmith_sim::last_error().unwrap() }
    }
}

#[track_caller]
pub fn assert_fails<T>(outcome: Result<T, impl Into<Failure>>, code: Code, words: &[&str]) {
    let failure = outcome.err().expect("this should fail").into();
    assert_eq!(failure.code, code, "{}", failure.text);
    for word in words {
        assert!(failure.text.contains(word), "no {word:?} in: {}", failure.text);
    }
}

/// Makes the simulator's context current on this thread.
pub fn bind() {
    opsmith_sim::install().unwrap();
    result::init().unwrap();
    // SAFETY: device 0 exists, and its context is never released.
    unsafe { result::ctx::set_current(result::primary_ctx::retain(0).unwrap()).unwrap() };
}

/// cudarc looks for NVRTC by name, and so finds one that was loaded by its path.
fn preload_nvrtc() {
    let Some(folder) = std::env::var_os("OPSMITH_NVRTC").map(PathBuf::from) else { return };
    for prefix in ["libnvrtc-builtins.so", "libnvrtc.so"] {
        let mut paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
        let path =
            paths.find(|path| path.file_name().unwrap().to_string_lossy().starts_with(prefix));
        // SAFETY: NVRTC's initialisers have no preconditions.
        std::mem::forget(
            unsafe { libloading::Library::new(path.expect("OPSMITH_NVRTC holds no NVRTC")) }
                .unwrap(),
        );
    }
}

/// The PTX of `source`, in which `KERNEL` starts an entry point.
pub fn compile(source: &str, options: &[&str]) -> String {
    static PRELOAD: Once = Once::new();
    bind();
    PRELOAD.call_once(preload_nvrtc);
    let mut options: Vec<String> = options.iter().map(|option| option.to_string()).collect();
    if !options.iter().any(|option| option.starts_with("-arch")) {
        options.push("-arch=compute_90".into());
    }
    let source = format!("#define KERNEL extern \"C\" __global__ void\n{source}");
    compile_ptx_with_opts(source, CompileOptions { options, ..Default::default() })
        .unwrap()
        .to_src()
}

pub struct Module(pub sys::CUmodule);

impl Module {
    pub fn new(source: &str) -> Module {
        Module::load(&compile(source, &[])).unwrap()
    }

    pub fn load(ptx: &str) -> Result<Module, Failure> {
        bind();
        let image = CString::new(ptx).unwrap();
        // SAFETY: the image is a C string.
        Ok(Module(unsafe { result::module::load_data(image.as_ptr().cast()) }?))
    }

    pub fn function(&self, name: &str) -> Result<sys::CUfunction, Failure> {
        // SAFETY: the module is loaded.
        Ok(unsafe { result::module::get_function(self.0, CString::new(name).unwrap()) }?)
    }

    /// Each argument takes a word, of which a narrower parameter reads the start.
    pub fn run(
        &self,
        name: &str,
        blocks: u32,
        threads: u32,
        arguments: &[u64],
    ) -> Result<(), Failure> {
        let pointers: Vec<_> =
            arguments.iter().map(|word| std::ptr::from_ref(word).cast_mut().cast()).collect();
        self.launch(name, (blocks, 1, 1), (threads, 1, 1), 0, pointers)
    }

    pub fn launch(
        &self,
        name: &str,
        grid: (u32, u32, u32),
        block: (u32, u32, u32),
        shared: u32,
        mut arguments: Vec<*mut c_void>,
    ) -> Result<(), Failure> {
        // SAFETY: each test passes the arguments that its kernel declares.
        Ok(unsafe {
            result::launch_kernel(
                self.function(name)?,
                grid,
                block,
                shared,
                NO_STREAM,
                &mut arguments,
            )
        }?)
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the module is loaded, and not used again.
        unsafe { result::module::unload(self.0) }.unwrap();
    }
}

pub const NO_STREAM: sys::CUstream = std::ptr::null_mut();

pub struct Buffer<T> {
    pub address: u64,
    length: usize,
    element: PhantomData<T>,
}

impl<T: Copy + Default> Buffer<T> {
    pub fn uninitialised(length: usize) -> Self {
        bind();
        // SAFETY: the stream is the default one.
        let address = unsafe { result::malloc_async(NO_STREAM, length * size_of::<T>()) }.unwrap();
        Buffer { address, length, element: PhantomData }
    }

    pub fn from(values: &[T]) -> Self {
        let buffer = Buffer::uninitialised(values.len());
        // SAFETY: the buffer has the slice's size.
        unsafe { result::memcpy_htod_async(buffer.address, values, NO_STREAM) }.unwrap();
        buffer
    }

    pub fn zeros(length: usize) -> Self {
        Buffer::from(&vec![T::default(); length])
    }

    pub fn try_read(&self) -> Result<Vec<T>, Failure> {
        let mut values = vec![T::default(); self.length];
        // SAFETY: the vector has the buffer's size.
        unsafe { result::memcpy_dtoh_async(&mut values, self.address, NO_STREAM) }?;
        Ok(values)
    }

    pub fn read(&self) -> Vec<T> {
        self.try_read().unwrap()
    }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        // SAFETY: the buffer is not used again.
        unsafe { result::free_async(self.address, NO_STREAM) }.unwrap();
    }
}

/// A fixed sequence of well-mixed words.
pub fn random_words(mut state: u64) -> impl Iterator<Item = u64> {
    std::iter::repeat_with(move || {
        state =
            state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        state ^ state >> 32
    })
}
