//! The counts of launches, waits, sectors, atomics and bank conflicts.

use cudarc::driver::result;
use opsmith_sim::{Counters, counters, reset_counters};

use crate::harness::{Buffer, Module, NO_STREAM};

#[test]
fn sectors_follow_coalescing() {
    let module = Module::new(
        "KERNEL gather(const float* x, float* out, int stride, int shift) {
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            out[i] = x[i * stride + shift];
        }",
    );
    let (x, out) = (Buffer::<f32>::zeros(4096), Buffer::<f32>::uninitialised(256));
    for (stride, shift, sectors) in [(1, 0, 32), (1, 1, 40), (2, 0, 64), (16, 0, 256), (0, 0, 8)] {
        reset_counters();
        module.run("gather", 2, 128, &[x.address, out.address, stride, shift]).unwrap();
        let counted = counters();
        let (x, out) =
            (counted.buffer(x.address).unwrap(), counted.buffer(out.address + 4).unwrap());
        assert_eq!((x.size, x.load_sectors, x.store_sectors), (16384, sectors, 0));
        assert_eq!((out.least_sectors(), out.load_sectors, out.store_sectors), (32, 0, 32));
        assert_eq!(counted.sectors(), sectors + 32);
    }
}

#[test]
fn bank_conflicts_follow_the_stride() {
    let module = Module::new(
        "template <class T> __device__ void poke(int stride) {
            __shared__ T tile[1100];
            *(volatile T*)&tile[threadIdx.x * stride] = 1;
        }
        KERNEL words(int stride) { poke<float>(stride); }
        KERNEL doubles(int stride) { poke<double>(stride); }",
    );
    for (kernel, stride, conflicts) in [
        ("words", 1, 0),
        ("words", 0, 0),
        ("words", 2, 1),
        ("words", 32, 31),
        ("words", 33, 0),
        ("doubles", 1, 0),
        ("doubles", 2, 2),
    ] {
        reset_counters();
        module.run(kernel, 1, 32, &[stride]).unwrap();
        assert_eq!(counters().bank_conflicts, conflicts, "{kernel} at stride {stride}");
    }
}

#[test]
fn launches_waits_and_atomics_are_counted_for_each_thread() {
    let module = Module::new(
        "KERNEL add(int* x) {
            __shared__ int count;
            if (threadIdx.x == 0) count = 0;
            __syncthreads();
            if (atomicAdd(&count, 1) < 5) atomicAdd(x, 1);
        }",
    );
    let x = Buffer::<i32>::zeros(1);
    reset_counters();
    module.run("add", 2, 40, &[x.address]).unwrap();
    module.run("add", 1, 40, &[x.address]).unwrap();
    let counted = counters();
    assert_eq!(
        (counted.launches, counted.host_syncs, counted.atomics, counted.shared_atomics),
        (2, 0, 15, 120)
    );
    assert_eq!(counted.buffers[0].atomics, 15);

    assert_eq!(x.read(), [15]);
    for waits in [1, 2] {
        // SAFETY: the stream is the default one.
        unsafe { result::stream::synchronize(NO_STREAM) }.unwrap();
        assert_eq!(counters().host_syncs, waits);
    }
    assert_eq!(std::thread::spawn(counters).join().unwrap(), Counters::default());
}
