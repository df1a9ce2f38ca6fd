//! Every detector, each with a planted fault.

use std::ptr::from_mut;

use crate::harness::Code::*;
use crate::harness::{Buffer, Failure, Module, assert_fails};
use crate::synchronisation::LAST_BLOCK;

/// Runs `body` with `x`, 64 zeros; `fresh`, 64 unwritten ints; the thread `t`; and a `zero` that is not known to be one.
fn plant(blocks: u32, threads: u32, body: &str) -> Result<(), Failure> {
    let module = Module::new(&format!(
        "KERNEL planted(int* x, int* fresh, int zero) {{ int t = threadIdx.x; {body} }}"
    ));
    let (x, fresh) = (Buffer::<i32>::zeros(64), Buffer::<i32>::uninitialised(64));
    module.run("planted", blocks, threads, &[x.address, fresh.address, 0])
}

#[test]
fn out_of_bounds_global() {
    let words = [
        "kernel `planted`",
        "thread (63, 0, 0) of block (0, 0, 0)",
        "out of bounds",
        "offset 256 of",
        "st.global",
    ];
    assert_fails(plant(1, 64, "x[t + 1] = 1;"), CUDA_ERROR_ILLEGAL_ADDRESS, &words);
    assert_fails(
        plant(1, 64, "fresh[t] = x[t - 1];"),
        CUDA_ERROR_ILLEGAL_ADDRESS,
        &["thread (0, 0, 0)", "offset -4 of"],
    );
    assert_fails(
        plant(1, 1, "*(int*)(long long)zero = 1;"),
        CUDA_ERROR_ILLEGAL_ADDRESS,
        &["0x0 is in no buffer"],
    );
}

#[test]
fn a_vector_that_straddles_the_end() {
    let x = Buffer::<f32>::zeros(7);
    let module =
        Module::new("KERNEL tail(float4* x) { x[threadIdx.x] = make_float4(1, 2, 3, 4); }");
    assert_fails(
        module.run("tail", 1, 2, &[x.address]),
        CUDA_ERROR_ILLEGAL_ADDRESS,
        &["thread (1, 0, 0)", "16-byte"],
    );
}

#[test]
fn out_of_bounds_shared_local_and_constant() {
    let shared = "__shared__ int a[32], b[32]; b[t] = t; a[t + 1] = t; __syncthreads(); x[t] = a[t] + b[31 - t];";
    assert_fails(
        plant(1, 32, shared),
        CUDA_ERROR_ILLEGAL_ADDRESS,
        &["thread (31, 0, 0)", "128-byte shared variable"],
    );
    let dynamic = "extern __shared__ int a[]; a[t] = t;";
    assert_fails(
        plant(1, 1, dynamic),
        CUDA_ERROR_ILLEGAL_ADDRESS,
        &["0 bytes of dynamic shared memory"],
    );
    let local = "int a[4] = {}; a[t] = t; x[t] = a[zero];";
    assert_fails(
        plant(1, 5, local),
        CUDA_ERROR_ILLEGAL_ADDRESS,
        &["thread (4, 0, 0)", "local variable"],
    );
    let constant = "static __constant__ int table[4] = {1, 2, 3, 4}; x[t] = table[t];";
    assert_fails(plant(1, 5, constant), CUDA_ERROR_ILLEGAL_ADDRESS, &["thread (4, 0, 0)", "table"]);
}

#[test]
fn misaligned() {
    let global = "*(int4*)(x + 4 * t + t / 2) = make_int4(1, 2, 3, 4);";
    assert_fails(
        plant(1, 3, global),
        CUDA_ERROR_MISALIGNED_ADDRESS,
        &["`planted`", "thread (2, 0, 0)", "offset 36"],
    );
    let shared = "__shared__ int a[8]; *(volatile int*)((char*)a + 2 + zero) = 1;";
    assert_fails(plant(1, 1, shared), CUDA_ERROR_MISALIGNED_ADDRESS, &["shared variable"]);
}

#[test]
fn uninitialised() {
    for body in [
        "if (t != 9) fresh[t] = 1; __syncthreads(); x[t] = fresh[t + zero];",
        "((char*)fresh)[4 * t] = 1; __syncthreads(); if (t == 9) x[t] = fresh[t + zero];",
        "if (t == 9) atomicAdd(fresh, 1);",
        "__shared__ int a[32]; if (t != 9) a[t] = 1; __syncthreads(); x[t] = a[t + zero];",
        "int a[16]; a[t + zero] = 1; x[t] = a[t == 9 ? zero : t];",
    ] {
        assert_fails(
            plant(1, 16, body),
            CUDA_ERROR_LAUNCH_FAILED,
            &["`planted`", "thread (9, 0, 0)", "uninitialised"],
        );
    }
}

#[test]
fn shared_memory_does_not_outlive_its_block() {
    let body =
        "__shared__ int a[2]; if (atomicAdd(x, 1) == 0) a[zero] = 1; else x[1] = a[2 * zero];";
    assert_fails(plant(2, 1, body), CUDA_ERROR_LAUNCH_FAILED, &["uninitialised"]);
}

#[test]
fn an_output_with_a_hole_cannot_be_read() {
    let out = Buffer::<i32>::uninitialised(8);
    Module::new("KERNEL most(int* out) { out[threadIdx.x] = 1; }")
        .run("most", 1, 7, &[out.address])
        .unwrap();
    assert_fails(out.try_read(), CUDA_ERROR_INVALID_VALUE, &["uninitialised", "offset 28"]);
}

#[test]
fn freed() {
    let stale = Buffer::<i32>::zeros(8).address;
    let _successor = Buffer::<i32>::zeros(8);
    let outcome = Module::new("KERNEL late(int* x) { x[2] = 1; }").run("late", 1, 1, &[stale]);
    assert_fails(
        outcome,
        CUDA_ERROR_ILLEGAL_ADDRESS,
        &["`late`", "thread (0, 0, 0)", "freed", "offset 8"],
    );
}

#[test]
fn shared_races() {
    for body in [
        "a[t] = t; x[t] = a[t ^ 32];",
        "a[t] = t; x[t] = a[t ^ 1];",
        "a[t] = t; __syncwarp(); x[t] = a[t ^ 32];",
        "a[t] = t; __syncwarp(t & 16 ? 0xffff0000 : 0xffff); x[t] = a[t ^ 16];",
        "x[t] = a[zero]; __syncwarp(); if (t == 40) a[0] = 1;",
        "a[zero] = t; __syncthreads(); x[t] = a[t];",
    ] {
        let module = Module::new(&format!(
            "KERNEL racy(int* x, int zero) {{
                __shared__ int a[64];
                int t = threadIdx.x;
                a[t + zero] = 0;
                __syncthreads();
                {body}
                __syncthreads();
                x[t] += a[63 - t];
            }}"
        ));
        for seed in 0..4 {
            opsmith_sim::set_seed(seed);
            let outcome = module.run("racy", 1, 64, &[Buffer::<i32>::zeros(64).address, 0]);
            assert_fails(
                outcome,
                CUDA_ERROR_LAUNCH_FAILED,
                &["`racy`, thread", "shared memory race", "by thread"],
            );
        }
    }
}

#[test]
fn global_races() {
    for body in [
        "x[t] = blockIdx.x;",
        "if (t == 0) x[0] += 1;",
        "fresh[blockIdx.x * 2 + t] = x[0]; __syncthreads(); if (blockIdx.x == 3 && t == 0) x[zero] = 1;",
        "atomicAdd(x, 1); if (blockIdx.x == 1 && t == 0) fresh[0] = x[zero];",
        "atomicAdd_block(x, 1);",
        "if (t == 0 && atomicAdd(x + 1, 1) == 0) x[0] = 0; __syncthreads(); atomicAdd(x, 1);",
        "if (t == 0 && blockIdx.x == 0) x[1] = 1; if (t == 0 && blockIdx.x == 1) ((char*)x)[7] = 1;",
    ] {
        for seed in 0..3 {
            opsmith_sim::set_seed(seed);
            assert_fails(
                plant(4, 2, body),
                CUDA_ERROR_LAUNCH_FAILED,
                &["`planted`, thread", "global memory race"],
            );
        }
    }
}

#[test]
fn a_read_only_load_races_with_any_write() {
    for body in ["x[t] = 1; __syncthreads(); fresh[t] = __ldg(x + t);", "x[t] = __ldg(x + t) + 1;"]
    {
        assert_fails(
            plant(1, 32, body),
            CUDA_ERROR_LAUNCH_FAILED,
            &["race", "read-only (.nc) load"],
        );
    }
}

#[test]
fn the_last_block_races_without_a_device_fence() {
    for (before, after) in
        [("", ""), ("__threadfence_block()", ""), ("if (threadIdx.x == 0) __threadfence()", "")]
    {
        let module = Module::new(&LAST_BLOCK.replace("BEFORE", before).replace("AFTER", after));
        let (partial, done, total) =
            (Buffer::<i32>::zeros(256), Buffer::<u32>::zeros(1), Buffer::<i32>::zeros(64));
        let outcome = module.run("sum", 4, 64, &[partial.address, done.address, total.address]);
        assert_fails(outcome, CUDA_ERROR_LAUNCH_FAILED, &["global memory race"]);
    }
}

#[test]
fn divergent_barriers() {
    let exited = [
        "`planted`",
        "thread (0, 0, 0)",
        "divergent barrier",
        "thread (40, 0, 0) of block (0, 0, 0) has exited",
    ];
    assert_fails(plant(1, 64, "if (t < 40) __syncthreads();"), CUDA_ERROR_LAUNCH_FAILED, &exited);
    let apart =
        "if (t < 16) { x[t] = 1; __syncthreads(); } else { x[t] = __syncthreads_count(t); }";
    assert_fails(
        plant(1, 32, apart),
        CUDA_ERROR_LAUNCH_FAILED,
        &["divergent barrier", "waits at another"],
    );
}

#[test]
fn divergent_warps() {
    let stranded = "if (t < 16) x[t] = __shfl_sync(~0u, t, 0); __syncthreads();";
    assert_fails(
        plant(1, 32, stranded),
        CUDA_ERROR_LAUNCH_FAILED,
        &["thread (0, 0, 0)", "divergent warp"],
    );
    let outsider = "x[t] = __ballot_sync(0xffff, t);";
    assert_fails(
        plant(1, 32, outsider),
        CUDA_ERROR_ILLEGAL_INSTRUCTION,
        &["thread (16, 0, 0)", "leaves out"],
    );
}

#[test]
fn a_shuffle_from_an_absent_lane_gives_nan() {
    let x = Buffer::from(&[1.0f32; 3]);
    let module = Module::new(
        "KERNEL down(float* x) { x[threadIdx.x] = __shfl_down_sync(~0u, x[threadIdx.x], 1); }",
    );
    module
        .launch("down", (1, 1, 1), (3, 1, 1), 0, vec![from_mut(&mut { x.address }).cast()])
        .unwrap();
    assert_eq!(x.read().into_iter().map(f32::is_nan).collect::<Vec<_>>(), [false, false, true]);
}

#[test]
fn traps_and_hangs() {
    assert_fails(
        plant(1, 8, "if (t == 5) __trap();"),
        CUDA_ERROR_LAUNCH_FAILED,
        &["thread (5, 0, 0)", "trapped"],
    );
    opsmith_sim::set_step_limit(10_000);
    assert_fails(
        plant(1, 8, "while (!*(volatile int*)x);"),
        CUDA_ERROR_LAUNCH_TIMEOUT,
        &["`planted`", "hung"],
    );
}

#[test]
fn a_fault_spoils_neither_later_calls_nor_other_threads() {
    assert_fails(plant(1, 1, "x[64] = 1;"), CUDA_ERROR_ILLEGAL_ADDRESS, &[]);
    plant(1, 1, "x[63] = 1;").unwrap();
    assert_eq!(std::thread::spawn(opsmith_sim::last_error).join().unwrap(), None);
}
