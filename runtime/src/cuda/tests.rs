use super::*;

#[test]
fn a_device_that_does_not_exist_is_an_error() {
    let message = Gpu::open(Driver::Real, 1000).unwrap_err().to_string();
    assert!(message.contains("driver"), "{message}");
}

#[test]
fn the_doctor_finds_the_compiler_and_explains_a_missing_gpu() {
    let report = doctor::report();
    assert!(report.nvrtc.unwrap().architectures().contains(&80));
    match report.devices {
        Ok(devices) => assert!(!devices.is_empty()),
        Err(advice) => assert!(advice.contains("driver"), "{advice}"),
    }
}

#[test]
fn no_two_programs_of_one_text_share_a_key() {
    let kernel = CudaKernel { name: "forward_0", text: "", checks: false, packs: true };
    let all = crate::DType::ALL;
    let pairs = all.iter().flat_map(|&first| all.iter().map(move |&second| vec![first, second]));
    let mut keys = std::collections::HashSet::new();
    for dtypes in pairs.chain(all.iter().map(|&dtype| vec![dtype])).chain([Vec::new()]) {
        assert!(kernel.modes().all(|mode| keys.insert(kernel.key(&dtypes, mode))), "{dtypes:?}");
    }
}

#[cfg(feature = "sim")]
mod simulated {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::thread;

    use super::*;
    use crate::cuda::modules::Function;

    static FILL: &str = r#"
    struct Fill { unsigned char* out; unsigned long long first; };
    extern "C" __global__ void count_up(Fill args) { args.out[threadIdx.x] = args.first + threadIdx.x; }
    extern "C" __global__ void count_down(Fill args) { args.out[threadIdx.x] = args.first - threadIdx.x; }
    "#;

    fn open() -> Arc<Gpu> {
        Gpu::open(Driver::Sim, 0).unwrap()
    }

    fn kernel(gpu: &Gpu, entry: &str) -> Result<Function, CudaError> {
        gpu.function(SourceKey::new(FILL, 0), || FILL.to_owned(), entry)
    }

    fn read<const N: usize>(gpu: &Gpu, block: &GpuBlock) -> [u8; N] {
        let mut bytes = [0; N];
        // SAFETY: the tests' blocks hold at least `N` bytes.
        unsafe { gpu.download(bytes.as_mut_ptr(), block.address(), N) }.unwrap();
        bytes
    }

    #[test]
    fn the_device_describes_itself() {
        let gpu = open();
        assert!(!gpu.name().is_empty() && gpu.capability() >= 80 && gpu.multiprocessors() > 0);
        let missing = Gpu::open(Driver::Sim, 1000).unwrap_err();
        assert!(matches!(missing, CudaError::NoSuchDevice { index: 1000, .. }), "{missing}");
    }

    #[test]
    fn fills_and_copies_happen_in_order() {
        let gpu = open();
        let (first, second) = (gpu.alloc(4).unwrap(), gpu.alloc(4).unwrap());
        // SAFETY: every range is within its block.
        unsafe {
            gpu.memset(first.address(), 9, 4).unwrap();
            gpu.upload(first.address() + 1, &[1, 2]).unwrap();
            gpu.copy(second.address(), first.address(), 4).unwrap();
        }
        drop(first);
        assert_eq!(read(&gpu, &second), [9, 1, 2, 9]);
    }

    #[test]
    fn empty_work_never_reaches_the_driver() {
        let gpu = open();
        let empty = gpu.alloc(0).unwrap().address();
        // SAFETY: no byte is touched and no thread runs.
        unsafe {
            gpu.memset(empty, 0, 0).unwrap();
            gpu.upload(empty, &[]).unwrap();
            gpu.copy(empty, empty, 0).unwrap();
            gpu.download(std::ptr::null_mut(), empty, 0).unwrap();
            gpu.launch(kernel(&gpu, "count_up").unwrap(), [1, 0, 1], [1; 3], 0, &[0, 0]).unwrap();
        }
        assert_eq!(gpu.synchronize(), Ok(()));
    }

    #[test]
    fn running_out_of_memory_leaves_the_device_usable() {
        let gpu = open();
        for bytes in [usize::MAX, usize::MAX / 4] {
            assert_eq!(gpu.alloc(bytes).unwrap_err(), CudaError::OutOfMemory { bytes });
        }
        assert_ne!(gpu.alloc(16).unwrap().address(), 0);
        assert_eq!(gpu.empty_cache(), Ok(()));
    }

    #[test]
    fn any_thread_may_launch_and_a_source_is_built_once() {
        let (gpu, builds) = (open(), AtomicUsize::new(0));
        let launch = |entry, expected: [u8; 3]| {
            let source = || {
                builds.fetch_add(1, Ordering::Relaxed);
                FILL.to_owned()
            };
            let function = gpu.function(SourceKey::new(FILL, 1), source, entry).unwrap();
            let block = gpu.alloc(3).unwrap();
            // SAFETY: three threads write a byte each.
            unsafe { gpu.launch(function, [1; 3], [3, 1, 1], 0, &[block.address(), 5]) }.unwrap();
            assert_eq!(read(&gpu, &block), expected);
        };
        thread::scope(|scope| {
            scope.spawn(|| launch("count_up", [5, 6, 7]));
            scope.spawn(|| launch("count_down", [5, 4, 3]));
        });
        assert_eq!(builds.into_inner(), 1);
    }

    #[test]
    fn a_kernel_gets_more_than_the_default_shared_memory() {
        static FAR_END: &str = r#"
        struct Far { unsigned char* out; unsigned long long last; };
        extern __shared__ volatile unsigned char room[];
        extern "C" __global__ void far_end(Far args) { room[args.last] = 7; *args.out = room[args.last]; }
        "#;
        let gpu = open();
        let function = gpu.function(SourceKey::new(FAR_END, 0), || FAR_END.to_owned(), "far_end");
        for bytes in [60_000, 50_000, 70_000] {
            let block = gpu.alloc(1).unwrap();
            let words = [block.address(), u64::from(bytes - 1)];
            // SAFETY: the kernel touches its last shared byte and the block's only one.
            unsafe { gpu.launch(function.clone().unwrap(), [1; 3], [1; 3], bytes, &words) }
                .unwrap();
            assert_eq!(read(&gpu, &block), [7]);
        }
    }

    #[test]
    fn a_block_outlives_its_gpu_and_is_freed_on_a_new_thread() {
        let block = open().alloc(4).unwrap();
        let (gpu, address) = (open(), block.address());
        // SAFETY: the simulator checks every address, and touches none that is not allocated.
        let fill = || unsafe { gpu.memset(address, 0, 4) }.and_then(|()| gpu.synchronize());
        assert_eq!(fill(), Ok(()));
        thread::spawn(|| drop(block)).join().unwrap();
        assert!(fill().is_err());
    }

    #[test]
    fn faults_name_the_kernel() {
        let gpu = open();
        assert!(kernel(&gpu, "absent").unwrap_err().to_string().contains("`absent`"));
        let broken = gpu.function(SourceKey::new(FILL, 2), || "rubbish".to_owned(), "count_up");
        assert!(matches!(broken, Err(CudaError::Nvrtc(_))));

        let function = kernel(&gpu, "count_up").unwrap();
        // SAFETY: the driver refuses a block this large, so nothing runs.
        let refusal = unsafe { gpu.launch(function, [1; 3], [2048, 1, 1], 0, &[0, 0]) };
        assert!(refusal.unwrap_err().to_string().contains("`count_up` on [1, 1, 1] blocks"));
    }
}
