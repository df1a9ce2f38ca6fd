//! Puts the simulator where a program that loads the CUDA driver at run time will find it.

use std::sync::OnceLock;

/// Makes `dlopen("libcuda.so")` give the simulator for the rest of the process. Later calls do nothing more.
///
/// Call it before the first driver call, because cudarc keeps the library that it finds first.
///
/// # Errors
///
/// Says why the simulator is unavailable: the system is not Linux with glibc, or NVIDIA's driver is loaded already.
#[doc(hidden)]
pub fn install() -> Result<(), String> {
    static OUTCOME: OnceLock<Result<(), String>> = OnceLock::new();
    OUTCOME
        .get_or_init(|| {
            load_shim().map_err(|cause| format!("the simulator is unavailable: {cause}"))
        })
        .clone()
}

#[cfg(not(has_shim))]
fn load_shim() -> Result<(), String> {
    Err("it needs a dynamically linked program on Linux with glibc".into())
}

#[cfg(has_shim)]
fn load_shim() -> Result<(), String> {
    use std::fs::File;
    use std::io::{Error, Write};
    use std::os::fd::FromRawFd;

    use libloading::os::unix::Library;

    use crate::driver::{TABLE, Table};

    const SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/forward.so"));

    // A file in memory needs no writable, executable folder, and leaves nothing behind.
    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::memfd_create(c"opsmith-sim".as_ptr(), libc::MFD_CLOEXEC) };
    if descriptor < 0 {
        return Err(format!("memfd_create failed: {}", Error::last_os_error()));
    }
    // SAFETY: the descriptor is open and has no other owner.
    let mut file = unsafe { File::from_raw_fd(descriptor) };
    file.write_all(SHIM)
        .map_err(|error| format!("its library could not be written to memory: {error}"))?;
    let unloadable = |error: libloading::Error| match std::error::Error::source(&error) {
        Some(cause) => format!("its library could not be loaded: {cause}"),
        None => format!("its library could not be loaded: {error}"),
    };
    // SAFETY: the library is `shim/forward.rs`, which has no initialisers and defines this function with this type.
    unsafe {
        let library = Library::new(format!("/proc/self/fd/{descriptor}")).map_err(unloadable)?;
        library.get::<extern "C" fn(&'static Table)>("opsmith_sim_connect").map_err(unloadable)?(
            &TABLE,
        );
        // The loader remembers the path, so the descriptor's number must not come to name another library.
        std::mem::forget((library, file));
    }
    // SAFETY: with RTLD_NOLOAD nothing is loaded, and the symbol is only looked up.
    let is_found = unsafe {
        let found = Library::open(Some("libcuda.so"), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        found.is_ok_and(|library| library.get::<*const ()>("opsmith_sim_connect").is_ok())
    };
    if is_found { Ok(()) } else { Err("this process has already loaded another libcuda.so".into()) }
}
