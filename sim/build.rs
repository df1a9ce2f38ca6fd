//! Compiles `shim/forward.rs` to a shared library. Cargo builds no `cdylib` of a dependency, so this has to.

use std::env;
use std::error::Error;
use std::path::PathBuf;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=shim/forward.rs");
    println!("cargo::rerun-if-changed=src/driver/calls.rs");
    println!("cargo::rustc-check-cfg=cfg(has_shim)");
    let links_statically =
        env::var("CARGO_CFG_TARGET_FEATURE").is_ok_and(|features| features.contains("crt-static"));
    if env::var("CARGO_CFG_TARGET_OS")? != "linux"
        || env::var("CARGO_CFG_TARGET_ENV")? != "gnu"
        || links_statically
    {
        return Ok(());
    }

    let mut rustc = Command::new(env::var_os("RUSTC").ok_or("cargo did not set RUSTC")?);
    rustc.args([
        "shim/forward.rs",
        "--edition=2024",
        "--crate-type=cdylib",
        "--target",
        &env::var("TARGET")?,
    ]);
    rustc.args(["-Copt-level=2", "-Cpanic=abort", "-Cstrip=symbols"]);
    // The first name that cudarc asks for. The dynamic loader answers with a loaded library that has it as its soname.
    rustc.arg("-Clink-arg=-Wl,-soname,libcuda.so");
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    let output = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo did not set OUT_DIR")?)
        .join("forward.so");
    if !rustc.arg("-o").arg(output).status()?.success() {
        return Err("the simulator's forwarding library did not compile".into());
    }
    println!("cargo::rustc-cfg=has_shim");
    Ok(())
}
