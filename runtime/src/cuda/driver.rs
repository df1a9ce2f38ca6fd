//! Finds the library behind cudarc's driver calls: NVIDIA's, or the simulator.
//!
//! cudarc binds to one library for the life of the process and panics if it is missing or lacks a symbol, so nothing
//! may call it before [`load`] has succeeded.

use std::ffi::{c_int, c_uint};
use std::sync::{Mutex, PoisonError};

use libloading::Library;

pub(super) use sim::fault_text;

/// What answers the driver calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Driver {
    /// NVIDIA's driver, and so a GPU.
    Real,
    /// The PTX interpreter of `opsmith-sim`.
    Sim,
}

/// The versioned name, because the bare `libcuda.so` may be a toolkit's link-time stub.
const REAL_LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

/// The newest calls that the runtime makes. A driver that has these has all the others.
const NEWEST_SYMBOLS: [&str; 4] = [
    "cuMemAllocFromPoolAsync",
    "cuMemFreeAsync",
    "cuDeviceGetDefaultMemPool",
    "cuMemPoolSetAttribute",
];

const ERROR_STUB_LIBRARY: c_int = 34;
const ERROR_NO_DEVICE: c_int = 100;

const SIMULATOR_IN_USE: &str = "this process already uses the simulator, and NVIDIA's driver \
    cannot share a process with it: run the GPU work in a process of its own";
const GPU_IN_USE: &str = "this process already uses NVIDIA's driver, and the simulator cannot \
    share a process with it: run the simulated work in a process of its own";

static LOADED: Mutex<Option<Driver>> = Mutex::new(None);

impl Driver {
    /// The one that a pointer or a stream from another library in this process belongs to.
    pub(crate) fn of_process() -> Self {
        loaded().unwrap_or_else(|| if is_simulated() { Self::Sim } else { Self::Real })
    }
}

pub(crate) fn loaded() -> Option<Driver> {
    *LOADED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether the simulator is installed, perhaps by another copy of this crate, as a bundle's host is.
fn is_simulated() -> bool {
    #[cfg(target_os = "linux")]
    // SAFETY: with RTLD_NOLOAD nothing is loaded, and the symbol is only looked up.
    unsafe {
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD;
        let found = libloading::os::unix::Library::open(Some("libcuda.so"), flags);
        found.is_ok_and(|library| library.get::<*const ()>("opsmith_sim_connect").is_ok())
    }
    #[cfg(not(target_os = "linux"))]
    false
}

/// Loads and initialises `driver`, after which cudarc's driver calls work. The error says what is missing.
pub(crate) fn load(driver: Driver) -> Result<(), String> {
    let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
    match (*loaded, driver) {
        (Some(Driver::Real), Driver::Real) | (Some(Driver::Sim), Driver::Sim) => return Ok(()),
        (Some(Driver::Real), Driver::Sim) => return Err(GPU_IN_USE.into()),
        (Some(Driver::Sim), Driver::Real) => {
            // A missing driver is the more useful thing to hear, and does not depend on the order of the calls.
            open_real()?;
            return Err(SIMULATOR_IN_USE.into());
        }
        (None, Driver::Real) => load_real()?,
        (None, Driver::Sim) => sim::load()?,
    }
    *loaded = Some(driver);
    Ok(())
}

/// The major version of CUDA that NVIDIA's driver is for, if that is in use.
pub(super) fn cuda_generation() -> Option<u32> {
    loaded().filter(|&driver| driver == Driver::Real)?;
    let mut version = 0;
    // SAFETY: the driver is loaded, and `version` is writable.
    unsafe { cudarc::driver::sys::cuDriverGetVersion(&mut version) }.result().ok()?;
    u32::try_from(version / 1000).ok()
}

fn open_real() -> Result<Library, String> {
    // SAFETY: NVIDIA's driver has no initialiser with preconditions.
    unsafe { Library::new(REAL_LIBRARY) }.map_err(|_| {
        format!(
            "no NVIDIA driver: {REAL_LIBRARY} could not be loaded. Install the driver from your \
             distribution or nvidia.com; in a container, pass the GPU through \
             (`docker run --gpus all`)"
        )
    })
}

fn load_real() -> Result<(), String> {
    let library = open_real()?;
    for name in NEWEST_SYMBOLS {
        // SAFETY: the symbol is only looked up, never used.
        if unsafe { library.get::<*const ()>(name) }.is_err() {
            return Err(format!(
                "the NVIDIA driver is too old: it lacks {name}. Install one for CUDA 11.2 or later"
            ));
        }
    }
    // SAFETY: this is the documented signature of `cuInit`.
    let init = unsafe { library.get::<unsafe extern "C" fn(c_uint) -> c_int>("cuInit") }
        .map_err(|_| format!("{REAL_LIBRARY} is not an NVIDIA driver: it lacks cuInit"))?;
    // SAFETY: `cuInit` may be called at any time, with zero flags.
    let mut status = unsafe { init(0) };
    // The driver may have started threads, so it is never unloaded.
    std::mem::forget(library);
    if status == 0 {
        // cudarc tries the bare name first, and may find a stub though the driver is there.
        status = cudarc::driver::result::init().map_or_else(|error| error.0 as c_int, |()| 0);
    }
    match status {
        0 if sim::answers_calls() => Err(SIMULATOR_IN_USE.into()),
        0 => Ok(()),
        ERROR_NO_DEVICE => {
            Err("the NVIDIA driver sees no GPU: check `nvidia-smi` and CUDA_VISIBLE_DEVICES".into())
        }
        ERROR_STUB_LIBRARY => {
            Err("libcuda is the toolkit's stub: take `stubs` off the library path".into())
        }
        _ => Err(format!(
            "the NVIDIA driver failed to start (cuInit gave error {status}): check `nvidia-smi`"
        )),
    }
}

#[cfg(feature = "sim")]
mod sim {
    use cudarc::driver::result;

    pub(super) fn load() -> Result<(), String> {
        if !super::is_simulated() {
            opsmith_sim::install()?;
        }
        if answers_calls() { Ok(()) } else { Err(super::GPU_IN_USE.into()) }
    }

    /// Whether cudarc is bound to the simulator. Other code in the process may have decided that, either way.
    pub(super) fn answers_calls() -> bool {
        let name =
            result::init().and_then(|()| result::device::get(0)).and_then(result::device::get_name);
        name.is_ok_and(|name| name == opsmith_sim::DEVICE_NAME)
    }

    /// The simulator's account of the calling thread's last driver error.
    pub(crate) fn fault_text() -> Option<String> {
        opsmith_sim::last_error()
    }
}

#[cfg(not(feature = "sim"))]
mod sim {
    pub(super) fn load() -> Result<(), String> {
        if super::is_simulated() {
            return Ok(());
        }
        Err("this build has no simulator: enable the cargo feature `sim` of opsmith".into())
    }

    pub(super) fn answers_calls() -> bool {
        false
    }

    pub(crate) fn fault_text() -> Option<String> {
        None
    }
}

#[cfg(all(test, feature = "sim", target_os = "linux", target_env = "gnu"))]
mod tests {
    use super::*;

    #[test]
    fn the_simulator_is_never_taken_for_a_gpu() {
        match load(Driver::Sim) {
            Ok(()) => assert!(sim::answers_calls() && load(Driver::Real).is_err()),
            // On a machine with a GPU, another test may have got there first.
            Err(_) => assert!(load(Driver::Real).is_ok() && !sim::answers_calls()),
        }
    }
}
