//! `mma` and `ldmatrix`, against the formulas for their fragments in NVIDIA's PTX manual.

use half::{bf16, f16};
use opsmith_sim::{counters, reset_counters};

use crate::harness::Code::*;
use crate::harness::{Buffer, Failure, Module, assert_fails, random_words};

/// The row and column of element `i` of a lane's fragment of A. The shape with a `k` of 8 has the first four.
fn in_a(lane: usize, i: usize) -> (usize, usize) {
    let (group, thread) = (lane >> 2, lane % 4);
    let row = if i < 2 || (4..6).contains(&i) { group } else { group + 8 };
    (row, thread * 2 + (i & 1) + if i < 4 { 0 } else { 8 })
}

fn in_b(lane: usize, i: usize) -> (usize, usize) {
    (lane % 4 * 2 + (i & 1) + if i < 2 { 0 } else { 8 }, lane >> 2)
}

fn in_c(lane: usize, i: usize) -> (usize, usize) {
    ((lane >> 2) + if i < 2 { 0 } else { 8 }, lane % 4 * 2 + (i & 1))
}

type Matrix = [[f32; 16]; 16];

fn deal(matrix: &Matrix, count: usize, place: fn(usize, usize) -> (usize, usize)) -> Vec<f32> {
    let places = (0..32 * count).map(|at| place(at / count, at % count));
    places.map(|(row, column)| matrix[row][column]).collect()
}

/// The fragments of `a * b + c`, by one instruction.
fn multiply(k: usize, ty: &str, [a, b, c]: [Matrix; 3]) -> Vec<f32> {
    let factors = if k == 16 { "{%4, %5, %6, %7}, {%8, %9}" } else { "{%4, %5}, {%8}" };
    let module = Module::new(&format!(
        r#"KERNEL multiply(const uint4* all_a, const uint2* all_b, float4* all_c) {{
            const uint4 a = all_a[threadIdx.x];
            const uint2 b = all_b[threadIdx.x];
            float4& c = all_c[threadIdx.x];
            asm("mma.sync.aligned.m16n8k{k}.row.col.f32.{ty}.{ty}.f32 {{%0, %1, %2, %3}}, {factors}, {{%0, %1, %2, %3}};"
                : "+f"(c.x), "+f"(c.y), "+f"(c.z), "+f"(c.w)
                : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
        }}"#
    ));
    let narrow = |values: Vec<f32>| {
        let bits = |&value: &f32| match ty {
            "f16" => f16::from_f32(value).to_bits(),
            _ => bf16::from_f32(value).to_bits(),
        };
        Buffer::from(&values.iter().map(bits).collect::<Vec<_>>())
    };
    let (a, b) = (narrow(deal(&a, 8, in_a)), narrow(deal(&b, 4, in_b)));
    let c = Buffer::from(&deal(&c, 4, in_c));
    module.run("multiply", 1, 32, &[a.address, b.address, c.address]).unwrap();
    c.read()
}

#[test]
fn products_follow_the_manuals_fragments() {
    let mut words = random_words(1);
    let mut matrix =
        || [(); 16].map(|()| [(); 16].map(|()| (words.next().unwrap() % 61) as f32 - 30.0));
    for (k, ty) in [(16, "f16"), (16, "bf16"), (8, "f16"), (8, "bf16")] {
        let [a, b, c] = [(); 3].map(|()| matrix());
        let expected: Matrix = std::array::from_fn(|i| {
            std::array::from_fn(|j| c[i][j] + (0..k).map(|k| a[i][k] * b[k][j]).sum::<f32>())
        });
        assert_eq!(multiply(k, ty, [a, b, c]), deal(&expected, 4, in_c), "{ty}, k = {k}");
    }
}

#[test]
fn sums_round_toward_zero_and_keep_what_is_not_finite() {
    let (mut a, b, mut c) = ([[0.0; 16]; 16], [[1.0; 16]; 16], [[0.0; 16]; 16]);
    (a[0][0], c[0][0]) = (1.5, 16_777_216.0);
    (a[8][3], a[1][15], a[9][2], a[9][9]) = (f32::INFINITY, f32::NAN, 3e38, 3e38);
    let d = multiply(16, "bf16", [a, b, c]);
    assert_eq!(d[..3], [16_777_216.0, 1.5, f32::INFINITY]);
    assert!(d[16].is_nan() && d[18] == f32::INFINITY, "{d:?}");
}

/// Shared element `i` holds `i`. Lane `l` gives the address of element `starts[l]`, and gets four registers.
fn load(form: &str, threads: u32, starts: [u32; 32], between: &str) -> Result<Vec<u16>, Failure> {
    let registers =
        ["{%0}", "{%0, %1}", "", "{%0, %1, %2, %3}"][usize::from(form.as_bytes()[1] - b'1')];
    let module = Module::new(&format!(
        r#"KERNEL load(const unsigned* starts, uint4* out) {{
            __shared__ __align__(16) unsigned short tile[2048];
            for (int i = threadIdx.x; i < 2048; i += blockDim.x) tile[i] = i;
            {between}
            uint4 r = {{}};
            asm volatile("ldmatrix.sync.aligned.m8n8.{form}.shared.b16 {registers}, [%4];"
                : "+r"(r.x), "+r"(r.y), "+r"(r.z), "+r"(r.w)
                : "r"(unsigned(__cvta_generic_to_shared(tile + starts[threadIdx.x]))) : "memory");
            out[threadIdx.x] = r;
        }}"#
    ));
    let (starts, out) = (Buffer::from(&starts), Buffer::<u16>::uninitialised(256));
    module.run("load", 1, threads, &[starts.address, out.address])?;
    out.try_read()
}

const SYNC: &str = "__syncwarp();";

#[test]
fn each_group_of_four_lanes_gets_a_row_or_a_column() {
    for (form, count) in [("x1", 1), ("x2", 2), ("x4", 4), ("x2.trans", 2), ("x4.trans", 4)] {
        // The addresses of lanes that give no row are not looked at.
        let starts =
            std::array::from_fn(
                |lane| if lane < 8 * count { lane as u32 * 37 % 256 * 8 } else { 99_999 },
            );
        let expected = (0..256).map(|at| {
            let (lane, matrix, half) = (at / 8, at % 8 / 2, at % 2);
            let (group, within) = (lane / 4, lane % 4 * 2 + half);
            let (row, column) =
                if form.ends_with("trans") { (within, group) } else { (group, within) };
            if matrix < count { starts[8 * matrix + row] as u16 + column as u16 } else { 0 }
        });
        assert_eq!(load(form, 32, starts, SYNC).unwrap(), expected.collect::<Vec<_>>(), "{form}");
    }
}

#[test]
fn the_rows_of_one_matrix_conflict_if_they_share_banks() {
    for (pitch, conflicts) in [(8, 0), (40, 0), (32, 4 * 3), (64, 4 * 7)] {
        reset_counters();
        load("x4", 32, std::array::from_fn(|lane| lane as u32 * pitch), SYNC).unwrap();
        assert_eq!(counters().bank_conflicts, conflicts, "a pitch of {pitch}");
    }
}

#[test]
fn a_matrix_load_is_checked_like_any_other() {
    let rows = |first: u32| std::array::from_fn(|lane| first + 8 * lane as u32);
    assert_fails(load("x4", 32, rows(4), SYNC), CUDA_ERROR_MISALIGNED_ADDRESS, &["16-byte"]);
    assert_fails(load("x4", 32, rows(1800), SYNC), CUDA_ERROR_ILLEGAL_ADDRESS, &["(31, 0, 0)"]);
    assert_fails(load("x4", 32, rows(0), ""), CUDA_ERROR_LAUNCH_FAILED, &["race"]);
}

#[test]
fn the_whole_warp_must_take_part() {
    let rows = std::array::from_fn(|lane| 8 * lane as u32);
    let words = ["divergent warp", "ldmatrix"];
    assert_fails(load("x1", 31, rows, SYNC), CUDA_ERROR_LAUNCH_FAILED, &words);
    let leave = "__syncwarp(); if (threadIdx.x == 20) return;";
    assert_fails(load("x1", 32, rows, leave), CUDA_ERROR_LAUNCH_FAILED, &words);
}
