//! PTX written by hand: what NVRTC seldom emits, and what must be refused.

use crate::harness::Code::*;
use crate::harness::{Buffer, Failure, Module, assert_fails};

const HEADER: &str = ".version 8.0\n.target sm_80\n.address_size 64\n";

/// A kernel `k` that runs `body` with the thread in `%r0`, and then stores `%r1` in its word of the output.
fn load(body: &str) -> Result<Module, Failure> {
    Module::load(&format!(
        "{HEADER}.entry k(.param .u64 out) {{
            .reg .b32 %r<4>; .reg .b64 %rd<2>; .reg .f32 %f<2>; .reg .pred %p<2>; mov.u32 %r0, %tid.x;
            {body}
            ld.param.u64 %rd0, [out];
            mad.wide.u32 %rd0, %r0, 4, %rd0;
            st.u32 [%rd0], %r1;
        }}"
    ))
}

fn run(threads: u32, body: &str) -> Result<Vec<u32>, Failure> {
    let out = Buffer::<u32>::uninitialised(threads as usize);
    load(body)?.run("k", 1, threads, &[out.address])?;
    out.try_read()
}

#[test]
fn indexed_branches() {
    let body = "table: .branchtargets a, b, a; brx.idx %r0, table; a: mov.u32 %r1, 10; bra end; b: mov.u32 %r1, 20; end:";
    assert_eq!(run(3, body).unwrap(), [10, 20, 10]);
    assert_fails(run(4, body), CUDA_ERROR_ILLEGAL_INSTRUCTION, &["thread (3, 0, 0)"]);
}

#[test]
fn rare_forms() {
    for (body, expected) in [
        (
            "setp.eq.u32 %p0, %r0, 0; setp.ne.or.u32 %p0|%p1, %r0, 7, !%p0; selp.u32 %r1, 1, 2, %p1;",
            [2, 1],
        ),
        ("set.lt.u32.f32 %r1, -1.5e-3, 0f00000000;", [u32::MAX; 2]),
        ("neg.s32 %r2, %r0; slct.u32.s32 %r1, 010, 0b11, %r2;", [8, 3]),
        ("mov.u32 %r1, %lanemask_le;", [1, 3]),
        ("prmt.b32.b4e %r1, 0x03020100, 0x07060504, %r0;", [0x0506_0700, 0x0607_0001]),
        ("prmt.b32 %r1, 0x80, 0, 0x9980;", [0xff80; 2]),
        ("bfind.s32 %r1, -9;", [3; 2]),
        ("bmsk.clamp.b32 %r1, %r0, 3;", [7, 14]),
        ("szext.wrap.s32 %r1, 6, 3;", [-2i32 as u32; 2]),
        ("dp4a.s32.u32 %r1, 0xff02, 0x0305, %r0;", [7, 8]),
        ("shr.s32 %r1, -8, 200;", [u32::MAX; 2]),
        ("cvt.rna.tf32.f32 %r1, 0f3F801000;", [0x3f80_2000; 2]),
        ("cvt.rn.satfinite.relu.f16x2.f32 %r1, 1e9, -1.0;", [0x7bff_0000; 2]),
        ("add.rm.f32 %r1, 1.0, -1.0;", [1 << 31; 2]),
        ("mul.ftz.f32 %r1, 0f00800000, 0.5;", [0; 2]),
        ("testp.subnormal.f32 %p0, %r0; selp.u32 %r1, 1, 0, %p0;", [0, 1]),
        ("mov.u32 %r1, 1; { .reg .b32 %r1; mov.u32 %r1, 2; }", [1; 2]),
    ] {
        assert_eq!(run(2, body).unwrap(), expected, "{body}");
    }
}

#[test]
fn what_is_not_understood_is_refused() {
    for (body, words) in [
        ("frobnicate.u32 %r1, %r0;", "unknown instruction"),
        ("add.fast.u32 %r1, %r0, 1;", "`.fast`"),
        ("add.rn.u32 %r1, %r0, 1;", "`.rn`"),
        ("add.rn.rz.f32 %f1, %f0, %f0;", "`.rz`"),
        ("add.ftz.f64 %rd1, %rd0, %rd0;", "`.ftz`"),
        ("add.u8 %r1, %r0, 1;", "needs one of"),
        ("ld.shared.nc.u32 %r1, [%r0];", "`.nc`"),
        ("fma.f32 %f1, %f0, %f0, %f0;", "rounding"),
        ("cvt.s32.f32 %r1, %f0;", "rounding"),
        ("add.u32 %r1, %r0;", "takes 3 operands"),
        ("add.u32 %r1, %rd0, 1;", "64 bits"),
        ("add.u32 %r4, %r0, 1;", "`%r4`"),
        ("mov.u32 %tid.x, 1;", "not a declared register"),
        ("bra nowhere;", "not a label"),
        ("shfl.down.b32 %r1, %r0, 1, 31;", ".sync"),
        ("st.param.u32 [out], 1;", "read-only"),
        ("call vprintf;", "not a function"),
    ] {
        assert_fails(load(body), CUDA_ERROR_INVALID_PTX, &["PTX line 6", words]);
    }
    assert_fails(
        load(".shared .b8 big[49153];"),
        CUDA_ERROR_INVALID_PTX,
        &["static shared memory"],
    );
    assert_fails(Module::load(&HEADER.replace("80", "100")), CUDA_ERROR_INVALID_PTX, &["sm_100"]);
    assert_fails(Module::load("\x7fELF"), CUDA_ERROR_NO_BINARY_FOR_GPU, &["PTX"]);
}

#[test]
fn text_that_would_take_unbounded_work_is_refused() {
    assert_fails(load(&"{".repeat(100_000)), CUDA_ERROR_INVALID_PTX, &["nested"]);
    assert_fails(load(".reg .b32 %x<4000000000>;"), CUDA_ERROR_INVALID_PTX, &["registers"]);
    assert_fails(
        Module::load(&format!("{HEADER}.func f() {{ call f; }}")),
        CUDA_ERROR_INVALID_PTX,
        &["recursive"],
    );
    let doubling: String =
        (0..40).map(|i| format!(".func f{i}() {{ call f{0}; call f{0}; }}\n", i + 1)).collect();
    assert_fails(
        Module::load(&format!("{HEADER}{doubling}.func f40() {{}}")),
        CUDA_ERROR_INVALID_PTX,
        &["too large"],
    );
}
