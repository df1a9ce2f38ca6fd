//! The ways in which CUDA C++ addresses memory and transfers control.

use std::ptr::from_mut;

use crate::harness::{Buffer, Module, compile};

#[test]
fn structs_tables_local_arrays_and_calls_at_every_optimisation_level() {
    #[repr(C)]
    struct Layout {
        tag: i8,
        strides: [i64; 8],
        out: u64,
    }
    let source = "
        struct Layout { signed char tag; long long strides[8]; long long* out; };
        __constant__ short small[4] = {1, -2, 3};
        __device__ int large[3] = {100, 200, 300};
        __device__ int* second = large + 1;
        __device__ __noinline__ Layout bump(Layout layout, const int* by, int k) { layout.strides[k] += *by; return layout; }
        __device__ __noinline__ long long pick(const Layout& layout, int k) { return layout.strides[k]; }
        __device__ __noinline__ long long pick_copy(const Layout layout, int k) { return layout.strides[k]; }
        KERNEL mix(Layout copied, const __grid_constant__ Layout fixed) {
            __shared__ int shared[8];
            int t = threadIdx.x, local[8];
            for (int i = 0; i < 8; i++) local[(i + t) % 8] = i;
            shared[t] = 1000;
            const int* by = t % 3 == 0 ? shared + t : t % 3 == 1 ? local + 7 - t : large + 2;
            fixed.out[t] = pick_copy(bump(copied, by, t), t) + pick(fixed, 7 - t) + small[t % 4] + *second + copied.tag;
        }";
    for options in [&[][..], &["-G"]] {
        let out = Buffer::<i64>::uninitialised(8);
        let mut layout =
            Layout { tag: -5, strides: [1, 2, 4, 8, 16, 32, 64, 1 << 40], out: out.address };
        let module = Module::load(&compile(source, options)).unwrap();
        module
            .launch("mix", (1, 1, 1), (8, 1, 1), 0, vec![from_mut(&mut layout).cast(); 2])
            .unwrap();
        let expected = |t: usize| {
            let by = [1000, (15 - 2 * t as i64) % 8, 300][t % 3];
            layout.strides[t] + by + layout.strides[7 - t] + [1, -2, 3, 0][t % 4] + 200 - 5
        };
        assert_eq!(out.read(), (0..8).map(expected).collect::<Vec<_>>(), "{options:?}");
    }
}

#[test]
fn three_dimensional_launches_with_dynamic_shared_memory() {
    let module = Module::new(
        "KERNEL reverse(int* out) {
            extern __shared__ int dynamic[];
            __shared__ char before[3];
            int size = blockDim.x * blockDim.y * blockDim.z;
            int t = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
            int b = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
            dynamic[t] = b * size + t;
            if (t < 3) before[t] = t;
            __syncthreads();
            out[b * size + t] = dynamic[size - 1 - t] + before[t % 3] - t % 3;
        }",
    );
    let out = Buffer::<i32>::uninitialised(24 * 105);
    module
        .launch("reverse", (2, 3, 4), (7, 5, 3), 420, vec![from_mut(&mut { out.address }).cast()])
        .unwrap();
    assert_eq!(
        out.read(),
        (0..24 * 105).map(|i| i / 105 * 105 + 104 - i % 105).collect::<Vec<_>>()
    );
}

#[test]
fn vectors_and_cache_hints() {
    let module = Module::new(
        "KERNEL widen(const char4* __restrict__ bytes, const double2* pairs, float4* out) {
            char4 b = bytes[threadIdx.x];
            double2 p = __ldcs(pairs + threadIdx.x);
            __stcg(out + threadIdx.x, make_float4(b.x, b.w, p.x, p.y));
        }",
    );
    let (bytes, pairs) =
        (Buffer::from(&[-1i8, 0, 0, 2, 3, 0, 0, -4]), Buffer::from(&[0.5, 1.5, 2.5, 3.5f64]));
    let out = Buffer::<f32>::uninitialised(8);
    module.run("widen", 1, 2, &[bytes.address, pairs.address, out.address]).unwrap();
    assert_eq!(out.read(), [-1.0, 2.0, 0.5, 1.5, 3.0, -4.0, 2.5, 3.5]);
}

#[test]
fn a_million_elements() {
    const COUNT: usize = 1 << 20;
    let module = Module::new(
        "KERNEL swiglu(const float* __restrict__ a, const float* __restrict__ b, float* out) {
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            out[i] = a[i] / (1 + expf(-a[i])) * b[i];
        }",
    );
    let values: Vec<f32> = (0..COUNT).map(|i| (i % 1999) as f32 / 100.0 - 10.0).collect();
    let (a, b, out) =
        (Buffer::from(&values), Buffer::from(&values), Buffer::<f32>::uninitialised(COUNT));
    module.run("swiglu", COUNT as u32 / 256, 256, &[a.address, b.address, out.address]).unwrap();
    for (x, found) in values.into_iter().zip(out.read()) {
        let expected = x / (1.0 + (-x).exp()) * x;
        assert!((found - expected).abs() <= 1e-6 * expected, "{x}: {found}, not {expected}");
    }
}
