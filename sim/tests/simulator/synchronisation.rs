//! Threads that cooperate correctly get the right results, and no report.

use crate::harness::{Buffer, Module};

#[test]
fn warp_collectives_and_barrier_reductions() {
    /// An expression in the thread `t` and its lane `l`, and its reference.
    type Case = (&'static str, fn(u32, u32) -> u32);
    let cases: &[Case] = &[
        ("__shfl_xor_sync(~0u, t, 5)", |t, _| t ^ 5),
        ("__shfl_down_sync(~0u, t, 3, 8)", |t, l| if l % 8 < 5 { t + 3 } else { t }),
        ("__shfl_up_sync(~0u, t, 2, 16)", |t, l| if l % 16 >= 2 { t - 2 } else { t }),
        ("__shfl_sync(~0u, t, 6, 4)", |t, _| t / 4 * 4 + 2),
        ("__shfl_sync(~0u, (unsigned long long)t << 32, 31) >> 32", |t, _| t | 31),
        ("__ballot_sync(~0u, l % 4 == 0)", |_, _| 0x1111_1111),
        (
            "__all_sync(~0u, t < 40) + 2 * __any_sync(~0u, t == 40)",
            |t, _| if t < 32 { 1 } else { 2 },
        ),
        ("__match_any_sync(~0u, l / 8)", |_, l| 0xff << (l / 8 * 8)),
        ("__match_all_sync(~0u, t > 40, &same) & same", |t, _| u32::from(t < 32)),
        (
            "__reduce_add_sync(l < 16 ? 0xffff : 0xffff0000, l)",
            |_, l| if l < 16 { 120 } else { 376 },
        ),
        ("__reduce_min_sync(~0u, 3 - (int)l)", |_, _| -28i32 as u32),
        ("l % 2 ? __activemask() : 0", |_, l| l % 2 * 0xaaaa_aaaa),
        ("__syncthreads_count(t % 3 == 0)", |_, _| 22),
        ("__syncthreads_and(t < 63) + 2 * __syncthreads_or(t == 63)", |_, _| 2),
    ];
    let body: String =
        cases.iter().map(|(expression, _)| format!("*out = {expression}; out += 64;\n")).collect();
    let source = format!(
        "KERNEL all(unsigned* out) {{ unsigned t = threadIdx.x, l = t % 32; int same; out += t; {body} }}"
    );
    let out = Buffer::<u32>::uninitialised(64 * cases.len());
    Module::new(&source).run("all", 1, 64, &[out.address]).unwrap();
    for ((expression, reference), found) in cases.iter().zip(out.read().chunks(64)) {
        assert_eq!(
            found,
            (0..64).map(|t| reference(t, t % 32)).collect::<Vec<_>>(),
            "{expression}"
        );
    }
}

#[test]
fn lanes_meet_again_after_loops_and_cold_paths() {
    let module = Module::new(
        "KERNEL meet(float* x, unsigned* masks) {
            float value = x[threadIdx.x];
            for (int i = 0; i < threadIdx.x; i++) { value = sinf(value * 1e9f); if (value > 0.9f) break; }
            x[threadIdx.x] = value;
            masks[threadIdx.x] = __activemask();
        }",
    );
    let (x, masks) = (Buffer::from(&[1e-9f32, 3.0].repeat(16)), Buffer::<u32>::uninitialised(32));
    module.run("meet", 1, 32, &[x.address, masks.address]).unwrap();
    assert_eq!(masks.read(), [u32::MAX; 32]);
}

#[test]
fn syncwarp_orders_the_lanes_that_it_names() {
    let module = Module::new(
        "KERNEL swap(int* x, unsigned mask) {
            __shared__ int shared[32];
            shared[threadIdx.x] = threadIdx.x;
            __syncwarp(mask == ~0u || threadIdx.x < 16 ? mask : ~mask);
            x[threadIdx.x] = shared[threadIdx.x ^ 1];
        }",
    );
    for mask in [0xffff, 0xffff_ffff] {
        let x = Buffer::<i32>::uninitialised(32);
        module.run("swap", 1, 32, &[x.address, mask]).unwrap();
        assert_eq!(x.read(), (0..32).map(|t| t ^ 1).collect::<Vec<_>>());
    }
}

#[test]
fn neighbouring_bytes_do_not_race() {
    let module = Module::new(
        "KERNEL mixed(unsigned char* x) {
            if (blockIdx.x == 0) ((uint4*)x)[threadIdx.x] = make_uint4(0, 0, 0, 0);
            else x[512 + threadIdx.x * 2 + blockIdx.x - 1] = blockIdx.x;
        }",
    );
    let x = Buffer::<u8>::uninitialised(576);
    module.run("mixed", 3, 32, &[x.address]).unwrap();
    assert_eq!(x.read(), [[0].repeat(512), [1, 2].repeat(32)].concat());
}

#[test]
fn atomics() {
    let module = Module::new(
        r#"KERNEL all(int* i, float* f, double* d, unsigned long long* u, unsigned* halves) {
            __shared__ int count;
            int t = blockIdx.x * blockDim.x + threadIdx.x;
            if (threadIdx.x == 0) count = 0;
            __syncthreads();
            atomicAdd_block(&count, 1);
            __syncthreads();
            if (threadIdx.x == 0) atomicAdd_system(i, count);
            atomicMin(i + 1, 5 - t); atomicMax(i + 2, t); atomicOr(i + 3, 1 << t % 9); atomicExch(i + 4, 7);
            atomicInc((unsigned*)i + 5, 99); atomicDec((unsigned*)i + 6, 99);
            for (int old = 0, seen; (seen = atomicCAS(i + 7, old, old + 2)) != old;) old = seen;
            atomicAdd(f, 0.5f); atomicAdd(d, 0.25); atomicAdd(u, 1ull << 32);
            asm volatile("red.release.gpu.add.noftz.f16x2 [%0], %1;" :: "l"(halves), "r"(0x3c004000) : "memory");
        }"#,
    );
    let (i, f, d) = (Buffer::<i32>::zeros(8), Buffer::<f32>::zeros(1), Buffer::<f64>::zeros(1));
    let (u, halves) = (Buffer::<u64>::zeros(1), Buffer::<half::f16>::zeros(2));
    module
        .run("all", 4, 64, &[i.address, f.address, d.address, u.address, halves.address])
        .unwrap();
    assert_eq!(i.read(), [256, -250, 255, 511, 7, 56, 44, 512]);
    assert_eq!((f.read()[0], d.read()[0], u.read()[0]), (128.0, 64.0, 256 << 32));
    assert_eq!(halves.read(), [512.0, 256.0].map(half::f16::from_f32));
}

/// `BEFORE` and `AFTER` stand on either side of the barrier that precedes the ticket.
pub const LAST_BLOCK: &str = "
    KERNEL sum(int* partial, unsigned* done, int* total) {
        __shared__ bool last;
        partial[blockIdx.x * blockDim.x + threadIdx.x] = blockIdx.x;
        BEFORE;
        __syncthreads();
        if (threadIdx.x == 0) { AFTER; last = atomicAdd(done, 1) == gridDim.x - 1; }
        __syncthreads();
        if (!last) return;
        int sum = 0;
        for (int b = 0; b < gridDim.x; b++) sum += partial[b * blockDim.x + blockDim.x - 1 - threadIdx.x];
        total[threadIdx.x] = sum;
        if (threadIdx.x == 1) *done = 0;
    }";

#[test]
fn the_last_block_may_read_what_the_others_fenced() {
    for (before, after) in [("__threadfence()", ""), ("", "__threadfence()")] {
        let module = Module::new(&LAST_BLOCK.replace("BEFORE", before).replace("AFTER", after));
        let (partial, done, total) =
            (Buffer::<i32>::uninitialised(640), Buffer::<u32>::zeros(1), Buffer::<i32>::zeros(64));
        module.run("sum", 10, 64, &[partial.address, done.address, total.address]).unwrap();
        assert_eq!(total.read(), [45; 64]);
    }
}

#[test]
fn ordering_passes_along_a_chain_of_flags() {
    let module = Module::new(
        "KERNEL chain(int* values, volatile int* ready, int* tickets) {
            int me = atomicAdd(tickets, 1), sum = 1;
            if (me > 0) while (!ready[me - 1]);
            __threadfence();
            for (int i = 0; i < me; i++) sum += values[i];
            values[me] = sum;
            __threadfence();
            ready[me] = 1;
        }",
    );
    let (values, ready, tickets) =
        (Buffer::<i32>::uninitialised(8), Buffer::<i32>::zeros(8), Buffer::<i32>::zeros(1));
    module.run("chain", 8, 1, &[values.address, ready.address, tickets.address]).unwrap();
    assert_eq!(values.read(), [1, 2, 4, 8, 16, 32, 64, 128]);
}

#[test]
fn lanes_of_one_warp_can_share_a_spin_lock() {
    let module = Module::new(
        "KERNEL locked(int* lock, int* count) {
            while (atomicCAS(lock, 0, 1));
            __threadfence();
            ++*count;
            __threadfence();
            atomicExch(lock, 0);
        }",
    );
    let (lock, count) = (Buffer::<i32>::zeros(1), Buffer::<i32>::zeros(1));
    module.run("locked", 2, 36, &[lock.address, count.address]).unwrap();
    assert_eq!(count.read(), [72]);
}

#[test]
fn the_seed_decides_the_order_of_blocks_and_warps() {
    let module = Module::new(
        "KERNEL order(int* next, int* out) {
            if (threadIdx.x % 32 == 0) out[atomicAdd(next, 1)] = blockIdx.x * 8 + threadIdx.x / 32;
        }",
    );
    let order = |seed| {
        let (next, out) = (Buffer::<i32>::zeros(1), Buffer::<i32>::uninitialised(64));
        opsmith_sim::set_seed(seed);
        module.run("order", 8, 256, &[next.address, out.address]).unwrap();
        out.read()
    };
    assert_eq!(order(1), order(1));
    assert_ne!(order(1), order(2));
    assert!(!order(1).is_sorted_by_key(|warp| warp / 8));
    assert!(!order(1)[..8].is_sorted());
}
