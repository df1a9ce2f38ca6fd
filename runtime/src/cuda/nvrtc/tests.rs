use std::fs;

use super::*;

const SOURCE: &str = r#"
extern "C" __global__ void divide(float* x) { x[0] = sqrtf(x[1]) / x[2]; }
extern "C" __global__ void reverse(float* x) {
    __shared__ float tile[64];
    tile[threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    x[threadIdx.x] = tile[63 - threadIdx.x];
}"#;

fn only(name: &'static str, value: &Path) -> impl Fn(&str) -> Option<std::ffi::OsString> {
    move |asked| (asked == name).then(|| value.into())
}

#[test]
fn a_cubin_comes_with_a_report_for_each_kernel() {
    let compiled = compile(SOURCE, Target::Cubin(80)).unwrap();
    assert!(compiled.image.starts_with(b"\x7fELF"));
    assert_eq!(compiled.kernels.len(), 2, "{}", compiled.log);
    for kernel in &compiled.kernels {
        assert!(kernel.registers > 0 && kernel.spill_store_bytes == 0);
        assert_eq!(kernel.shared_bytes, if kernel.name == "reverse" { 256 } else { 0 });
    }
}

#[test]
fn spills_are_reported() {
    let source = r#"
    extern "C" __global__ __launch_bounds__(1024, 2) void crowded(volatile float* x) {
        float held[64];
        _Pragma("unroll") for (int i = 0; i < 64; i++) held[i] = x[i];
        _Pragma("unroll") for (int i = 0; i < 64; i++) x[i] = held[63 - i];
    }"#;
    let kernel = &compile(source, Target::Cubin(90)).unwrap().kernels[0];
    assert!(kernel.spill_store_bytes > 0 && kernel.spill_load_bytes > 0 && kernel.stack_bytes > 0);
}

#[test]
fn ptx_rounds_as_ieee_says() {
    let ptx = String::from_utf8(compile(SOURCE, Target::Ptx(90)).unwrap().image).unwrap();
    assert!(ptx.contains("div.rn.f32") && ptx.contains("sqrt.rn.f32"), "{ptx}");
    assert!(!ptx.contains(".ftz") && !ptx.contains('\0'));
}

#[test]
fn faults_are_errors_with_the_compilers_words() {
    let message = |source, target| compile(source, target).unwrap_err().to_string();
    assert!(message("__device__ int x = undeclared;", Target::Ptx(90)).contains("undeclared"));
    assert!(message("\0", Target::Ptx(90)).contains("zero byte"));
    assert!(message(SOURCE, Target::Cubin(7)).contains("sm_7"));
}

#[test]
fn a_wrong_variable_is_reported_with_the_remedy() {
    let folder = tempfile::tempdir().unwrap();
    let message =
        || Nvrtc::search(&only("OPSMITH_NVRTC", folder.path()), None).unwrap_err().to_string();
    assert!(message().contains("is not there") && message().contains("pip install"));
    fs::write(folder.path().join("libnvrtc.so.13"), "rubbish").unwrap();
    assert!(message().contains("libnvrtc.so.13 could not be loaded"));
}

#[test]
fn a_compiler_that_is_too_new_for_the_driver_is_passed_over() {
    let own = find().unwrap();
    // One that the system's loader found has no path to choose it by.
    let variable =
        |name: &str| (name == "OPSMITH_NVRTC" && own.path().is_file()).then(|| own.path().into());
    let major = own.version().0;
    assert_eq!(Nvrtc::search(&variable, Some(major + 1)).unwrap().version().0, major);
    let message = Nvrtc::search(&variable, Some(10)).unwrap_err().to_string();
    assert!(message.contains("but the driver for CUDA 10"), "{message}");
}

#[test]
fn toolkits_and_wheels_are_searched() {
    for (variable, file) in [
        ("CUDA_HOME", "lib64/libnvrtc.so.12"),
        ("VIRTUAL_ENV", "lib/python3.12/site-packages/nvidia/cu13/lib/libnvrtc.so.13"),
        ("HOME", ".local/lib/python3.9/site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12"),
    ] {
        let root = tempfile::tempdir().unwrap();
        let file = root.path().join(file);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, "").unwrap();
        assert!(search::candidates(&only(variable, root.path())).paths.contains(&file));
    }
}
