//! The interface on CUDA, as a framework uses it. The simulator is in this process, so the C runs here.

use super::*;

#[test]
fn a_host_lends_its_stream_and_its_allocator_and_defers_checks() {
    extern "C" fn waits() -> u64 {
        opsmith_sim::counters().host_syncs
    }

    let folder = TempDir::new().unwrap();
    let library = folder.path().join("host.so");
    c_program::compile("gpu_host.c", &library, &["-shared", "-fPIC"]);
    opsmith_sim::install().unwrap();
    // SAFETY: `gpu_host.c` defines it so. It ends the process if a check fails.
    unsafe {
        let library = Box::leak(Box::new(libloading::Library::new(library).unwrap()));
        library.get::<unsafe extern "C" fn(extern "C" fn() -> u64)>("play").unwrap()(waits);
    }
}
