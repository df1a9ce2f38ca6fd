//! What NVRTC and the assembler make of the kernels.

use std::path::{Path, PathBuf};
use std::process::Command;

use opsmith::__private::nvrtc::{self, Compiled, Target};
use opsmith::__private::{CudaKernel, CudaMode, Description, images};
use opsmith::{DType, Op, ops};

use crate::samples::*;

/// All of an op's kernels as one program, with `dtype` for each type parameter that allows it.
fn program(op: &Op, dtype: DType, mode: CudaMode) -> String {
    let choose =
        |(_, allowed): (_, &[DType])| if allowed.contains(&dtype) { dtype } else { allowed[0] };
    let dtypes: Vec<_> = op.type_params().map(choose).collect();
    CudaKernel::program(Description::of(op).cuda, &dtypes, mode)
}

fn compile(op: &Op, source: &str, architecture: u32) -> Compiled {
    let compiled = nvrtc::compile(source, Target::Cubin(architecture))
        .unwrap_or_else(|error| panic!("{}: {error}", op.name()));
    assert_eq!(compiled.kernels.len(), Description::of(op).cuda.len());
    compiled
}

/// The names of the kernels that spill. The answer is kept on disk, by all that decides it.
fn spills(op: &Op, dtype: DType, mode: CudaMode, architecture: u32) -> String {
    let source = program(op, dtype, mode);
    let (version, options) =
        (nvrtc::find().unwrap().version(), Target::Cubin(architecture).options());
    let key = images::source_hash(&format!("{version:?} {options:?} {source}"));
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("spills");
    let path = folder.join(format!("{key:x}"));
    std::fs::read_to_string(&path).unwrap_or_else(|_| {
        let kernels = compile(op, &source, architecture).kernels.into_iter();
        let spilling = kernels.filter(|kernel| kernel.spill_store_bytes > 0);
        let names: String = spilling.map(|kernel| kernel.name + " ").collect();
        std::fs::create_dir_all(&folder).unwrap();
        let file = tempfile::NamedTempFile::new_in(&folder).unwrap();
        std::fs::write(&file, &names).unwrap();
        file.persist(&path).unwrap();
        names
    })
}

#[test]
fn the_library_compiles_for_sm_90_and_no_f32_kernel_spills() {
    for op in ops::DESCRIPTIONS {
        assert_eq!(spills(op, DType::F32, CudaMode::USUAL, 90), "", "{}", op.name());
    }
}

#[test]
fn the_library_compiles_for_sm_80_and_no_bf16_kernel_spills() {
    for op in ops::DESCRIPTIONS {
        assert_eq!(spills(op, DType::BF16, CudaMode::USUAL, 80), "", "{}", op.name());
    }
}

#[test]
fn rows_in_registers_spill_in_no_mode() {
    for (packs, wide) in [(true, true), (false, false), (false, true)] {
        for op in [&ops::softmax::OP, &ops::layer_norm::OP] {
            let mode = CudaMode { packs, wide };
            assert_eq!(spills(op, DType::F32, mode, 90), "", "{} in {mode:?}", op.name());
        }
    }
}

#[test]
fn every_type_compiles_back_to_sm_75() {
    use DType::*;
    for dtype in [F16, BF16, F64, U8, I32, I64, Bool] {
        for op in [&pick_rows::OP, &raise::OP] {
            assert_eq!(spills(op, dtype, CudaMode::USUAL, 75), "");
        }
    }
}

fn sass(cubin: &[u8]) -> String {
    let folder = std::env::var_os("OPSMITH_CUDA_TOOLS").map(PathBuf::from).unwrap_or_default();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, cubin).unwrap();
    let output = Command::new(folder.join("nvdisasm")).arg(file.path()).output();
    let output = output.expect("nvdisasm should be in OPSMITH_CUDA_TOOLS or on the path");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn machine_code_moves_128_bits_at_once() {
    let cases = [
        (&ops::swiglu::OP, DType::F32),
        (&ops::swiglu::OP, DType::BF16),
        (&to_corners::OP, DType::F32),
    ];
    for (op, dtype) in cases {
        let sass = sass(&compile(op, &program(op, dtype, CudaMode::USUAL), 90).image);
        let kernels: Vec<_> = sass.split("\n.text.").skip(1).collect();
        assert_eq!(kernels.len(), Description::of(op).cuda.len());
        for kernel in kernels {
            let is_wide = kernel.contains("LDG.E.128") && kernel.contains("STG.E.128");
            assert!(is_wide, "{} at {dtype}:\n{kernel}", op.name());
        }
    }
}

#[test]
fn kernels_read_well() {
    let text = |op: &Op, words: &str| {
        let kernels = Description::of(op).cuda.iter();
        let is_wanted = |text: &&str| text.contains(words) && !text.contains("exponents");
        kernels.map(|kernel| kernel.text).find(is_wanted).unwrap()
    };
    insta::assert_snapshot!("swiglu", text(&swiglu::OP, "forward"));
    insta::assert_snapshot!("layer_norm", text(&layer_norm::OP, "rows in registers"));
    insta::assert_snapshot!("add_rows", text(&add_rows::OP, "atomics"));
}
