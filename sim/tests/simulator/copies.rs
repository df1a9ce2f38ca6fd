//! `cp.async`: what it copies, and each way of not waiting for it.

use crate::harness::Code::*;
use crate::harness::{Buffer, Failure, Module, assert_fails};

/// Runs 64 threads `t` on `x`, which holds 1, 2, .. 255, and a shared `tile`. Each leaves the `uint4` in `got`.
fn run(body: &str) -> Result<Vec<u8>, Failure> {
    let module = Module::new(&format!(
        r#"template <int SIZE = 16> __device__ void copy(void* to, const void* from, int bytes = SIZE) {{
            asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
                :: "r"(unsigned(__cvta_generic_to_shared(to))), "l"(from), "n"(SIZE), "r"(bytes) : "memory");
        }}
        #define DO(what) asm volatile("cp.async." what ";" ::: "memory");
        KERNEL run(const char* x, uint4* out) {{
            __shared__ uint4 tile[128];
            const int t = threadIdx.x;
            uint4 got;
            {body}
            out[t] = got;
        }}"#
    ));
    let (x, out) = (Buffer::from(&Vec::from_iter(1..=255_u8)), Buffer::uninitialised(1024));
    module.run("run", 1, 64, &[x.address, out.address])?;
    out.try_read()
}

fn expected(byte: impl Fn(usize, usize) -> usize) -> Vec<u8> {
    (0..1024).map(|at| byte(at / 16, at % 16) as u8).collect()
}

#[test]
fn a_short_source_is_filled_up_with_zeros_and_not_read_further() {
    let got = run(r#"copy(tile + t, x + 240, t % 16); DO("wait_all") got = tile[t];"#);
    assert_eq!(got.unwrap(), expected(|t, at| if at < t % 16 { 241 + at } else { 0 }));
    let past_the_end = run(r#"copy(tile + t, x + 240); DO("wait_all") got = tile[t];"#);
    assert_fails(past_the_end, CUDA_ERROR_ILLEGAL_ADDRESS, &["cp.async", "255-byte buffer"]);
}

#[test]
fn narrow_copies_and_an_ignored_source() {
    let got = run(r#"copy<8>(tile + t, x); copy<4>(&tile[t].z, x + 8);
        asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; cp.async.ca.shared.global [%0], [%1], 4, p; }"
            :: "r"(unsigned(__cvta_generic_to_shared(&tile[t].w))), "l"(x + 12), "r"(t % 2) : "memory");
        DO("wait_all") got = tile[t];"#);
    assert_eq!(got.unwrap(), expected(|t, at| if at < 12 || t % 2 == 0 { 1 + at } else { 0 }));
}

#[test]
fn a_wait_finishes_all_but_the_latest_groups() {
    let two_groups = r#"copy(tile + t, x + t % 8 * 16); DO("commit_group")
        tile[64 + t] = uint4{}; copy(tile + 64 + t, x); DO("commit_group")"#;
    let got =
        run(&format!(r#"{two_groups} DO("wait_group 1") __syncthreads(); got = tile[63 - t];"#));
    assert_eq!(got.unwrap(), expected(|t, at| 1 + (63 - t) % 8 * 16 + at));
    for early in
        [r#"DO("wait_group 1") got = tile[64 + t];"#, r#"DO("wait_group 2") got = tile[t];"#]
    {
        let outcome = run(&format!("{two_groups} {early}"));
        assert_fails(outcome, CUDA_ERROR_LAUNCH_FAILED, &["uninitialised", "ld.shared"]);
    }
    let uncommitted = run(r#"copy(tile + t, x); DO("wait_group 0") got = tile[t];"#);
    assert_fails(uncommitted, CUDA_ERROR_LAUNCH_FAILED, &["uninitialised"]);
}

#[test]
fn other_threads_need_a_barrier_after_the_wait_and_before_the_start() {
    let late = run(r#"copy(tile + t, x); __syncthreads(); DO("wait_all") got = tile[t ^ 1];"#);
    assert_fails(late, CUDA_ERROR_LAUNCH_FAILED, &["race"]);
    let early = run(r#"tile[t] = uint4{1, 2, 3, 4}; __syncthreads(); got = tile[t ^ 1];
        copy(tile + t, x); __syncthreads(); DO("wait_all")"#);
    assert_fails(early, CUDA_ERROR_LAUNCH_FAILED, &["asynchronous copy", "race"]);
}

#[test]
fn sizes_and_alignment_are_checked() {
    let start = |copy: &str| run(&format!(r#"{copy}; DO("wait_all") got = tile[t];"#));
    assert_fails(start("copy(tile + t, x + 8, 3)"), CUDA_ERROR_MISALIGNED_ADDRESS, &["source"]);
    assert_fails(start("copy(&tile[t].y, x)"), CUDA_ERROR_MISALIGNED_ADDRESS, &["shared"]);
    assert_fails(start("copy(tile + t, x, t)"), CUDA_ERROR_ILLEGAL_INSTRUCTION, &["more than 16"]);
}
