//! The driver calls, and what they refuse.

use cudarc::driver::sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg, result, sys};

use crate::harness::Code::*;
use crate::harness::{Buffer, Module, NO_STREAM, assert_fails, bind, compile};

#[test]
fn the_safe_api_of_cudarc_works() {
    let ptx = compile(
        "KERNEL twice(const int* x, int* out) { out[threadIdx.x] = 2 * x[threadIdx.x]; }",
        &[],
    );
    let context = CudaContext::new(0).unwrap();
    assert_eq!(context.name().unwrap(), "opsmith simulator");
    assert_eq!(context.compute_capability().unwrap(), (9, 0));
    let stream = context.new_stream().unwrap();
    let twice = context.load_module(ptx.into()).unwrap().load_function("twice").unwrap();
    let (x, mut out) =
        (stream.clone_htod(&[1, 2, 3]).unwrap(), stream.alloc_zeros::<i32>(4).unwrap());
    let config = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (3, 1, 1), shared_mem_bytes: 0 };
    // SAFETY: the arguments are those that the kernel declares.
    unsafe { stream.launch_builder(&twice).arg(&x).arg(&mut out).launch(config) }.unwrap();
    stream.record_event(None).unwrap().synchronize().unwrap();
    assert_eq!(stream.clone_dtoh(&stream.clone_dtod(&out).unwrap()).unwrap(), [2, 4, 6, 0]);
}

#[test]
fn launch_shapes_are_checked() {
    let module = Module::new("KERNEL any() {} KERNEL __launch_bounds__(128) bounded() {}");
    let one = (1, 1, 1);
    for (name, grid, block, shared, word) in [
        ("any", (0, 1, 1), one, 0, "grid"),
        ("any", (1 << 31, 1, 1), one, 0, "grid"),
        ("any", (1, 65536, 1), one, 0, "grid"),
        ("any", one, (1, 0, 1), 0, "block"),
        ("any", one, (1025, 1, 1), 0, "block"),
        ("any", one, (1, 1, 65), 0, "block"),
        ("any", one, (32, 33, 1), 0, "1024 threads"),
        ("bounded", one, (129, 1, 1), 0, "128 threads"),
        ("any", one, one, 49153, "dynamic shared memory"),
    ] {
        assert_fails(
            module.launch(name, grid, block, shared, vec![]),
            CUDA_ERROR_INVALID_VALUE,
            &[name, word],
        );
    }
    assert_fails(
        module.launch("any", (1 << 30, 65535, 65535), one, 0, vec![]),
        CUDA_ERROR_NOT_SUPPORTED,
        &["too large"],
    );
    assert_fails(module.function("absent"), CUDA_ERROR_NOT_FOUND, &["`absent`"]);

    let (function, attribute) =
        (module.function("any").unwrap(), CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
    // SAFETY: the function is loaded.
    let allow =
        |bytes| unsafe { result::function::set_function_attribute(function, attribute, bytes) };
    assert_fails(allow(228 << 10), CUDA_ERROR_INVALID_VALUE, &[]);
    allow(100 << 10).unwrap();
    module.launch("any", one, (1024, 1, 1), 100 << 10, vec![]).unwrap();
}

#[test]
fn allocations_and_copies_are_checked() {
    let (x, hole) = (Buffer::<u8>::zeros(16), Buffer::<u8>::uninitialised(1));
    // SAFETY: the simulator checks device addresses, and the host's slices are valid.
    unsafe {
        assert_fails(result::malloc_async(NO_STREAM, 0), CUDA_ERROR_INVALID_VALUE, &["zero bytes"]);
        assert_fails(result::malloc_sync(0), CUDA_ERROR_INVALID_VALUE, &["zero bytes"]);
        for size in [1 << 40, usize::MAX] {
            assert_fails(result::malloc_async(NO_STREAM, size), CUDA_ERROR_OUT_OF_MEMORY, &[]);
        }
        assert_fails(
            result::memcpy_htod_sync(x.address + 1, &[0u8; 16]),
            CUDA_ERROR_INVALID_VALUE,
            &["out of bounds"],
        );
        assert_fails(
            result::memset_d8_sync(x.address, 0, usize::MAX),
            CUDA_ERROR_INVALID_VALUE,
            &["out of bounds"],
        );
        assert_fails(
            result::memcpy_dtod_sync(x.address, x.address + 2, 4),
            CUDA_ERROR_INVALID_VALUE,
            &["overlap"],
        );
        assert_fails(
            result::free_sync(x.address + 4),
            CUDA_ERROR_INVALID_VALUE,
            &["cannot be freed"],
        );
        let stale = Buffer::<u8>::zeros(1).address;
        assert_fails(result::free_sync(stale), CUDA_ERROR_INVALID_VALUE, &["freed"]);

        sys::cuMemsetD32Async(x.address + 4, 0x0403_0201, 1, NO_STREAM).result().unwrap();
        result::memcpy_dtod_sync(x.address + 10, x.address + 5, 2).unwrap();
        assert_eq!(x.read(), [0, 0, 0, 0, 1, 2, 3, 4, 0, 0, 2, 3, 0, 0, 0, 0]);
        result::memcpy_dtod_sync(x.address + 3, hole.address, 1).unwrap();
        assert_fails(x.try_read(), CUDA_ERROR_INVALID_VALUE, &["uninitialised", "offset 3"]);
    }
}

#[test]
fn calls_need_a_current_context_and_live_handles() {
    bind();
    let unbound = || {
        // SAFETY: allocating has no preconditions.
        let outcome = unsafe { result::malloc_sync(4) };
        assert_fails(outcome, CUDA_ERROR_INVALID_CONTEXT, &["no current context"]);
    };
    std::thread::spawn(unbound).join().unwrap();
    assert_fails(result::device::get(1), CUDA_ERROR_INVALID_DEVICE, &["no device 1"]);
    let stream = result::stream::create(result::stream::StreamKind::NonBlocking).unwrap();
    // SAFETY: the simulator checks handles.
    unsafe {
        result::stream::destroy(stream).unwrap();
        assert_fails(
            result::stream::synchronize(stream),
            CUDA_ERROR_INVALID_HANDLE,
            &["not a live stream"],
        );
    }
}

#[test]
fn the_pool_keeps_its_threshold() {
    bind();
    let attribute = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
    let (mut wanted, mut found) = (u64::MAX - 1, 0u64);
    // SAFETY: this attribute is a 64-bit integer.
    unsafe {
        let pool = result::device::get_default_mem_pool(0).unwrap();
        sys::cuMemPoolSetAttribute(pool, attribute, (&raw mut wanted).cast()).result().unwrap();
        sys::cuMemPoolGetAttribute(pool, attribute, (&raw mut found).cast()).result().unwrap();
    }
    assert_eq!(found, wanted);
}
