//! Compiles C programs against a bundle's header, and runs them.

use serde_json::json;

use super::*;

/// Compiles `NAME.c`, with warnings as errors, and links it to the bundle.
pub fn compile(name: &str, made: &Path, flags: &[&str]) {
    let mut compiler = Command::new("cc");
    compiler.args(["-std=c11", "-pedantic", "-Wall", "-Wextra", "-Werror"]).args(flags);
    compiler.arg(Path::new(SOURCES).join(name)).arg("-I").arg(&*BUNDLE).arg("-o").arg(made);
    compiler
        .arg("-L")
        .arg(&*BUNDLE)
        .arg(format!("-Wl,-rpath,{}", BUNDLE.display()))
        .arg("-lsample");
    Outcome::of(&mut compiler).succeeds();
}

#[test]
fn a_c_program_calls_ops_through_the_header() {
    let folder = TempDir::new().unwrap();
    // With TVM-FFI's headers, the program also holds the generated structs to theirs.
    let theirs = std::env::var("OPSMITH_FFI_INCLUDE").ok();
    let with_theirs = theirs.as_ref().map(|folder| vec!["-DWITH_TVM_FFI", "-isystem", folder]);
    for flags in [Vec::new()].into_iter().chain(with_theirs) {
        let program = folder.path().join("program");
        compile("program.c", &program, &flags);
        assert_eq!(Outcome::of(&mut Command::new(program)).succeeds(), "all is well\n");
    }
}

#[test]
fn no_name_of_a_parameter_spoils_the_header() {
    let scalar =
        |name, length| json!({ "name": name, "kind": "scalar", "type": "i64", "length": length });
    let list = json!({
        "name": "boxes", "kind": "tensor", "type": "f32", "passing": "list",
        "differentiable": false, "no_grad": false, "read_by_backward": false,
    });
    let names = "boxes_count size_items int int_ result struct noexcept linux".split(' ');
    let mut params = vec![list, scalar("size", Some(2))];
    params.extend(names.map(|name| scalar(name, None)));
    let op = json!({
        "name": "crowded", "signature": "", "docs": "", "types": [], "params": params,
        "outputs": [], "backward": false,
    });
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("sample.h");
    fs::write(&path, header::print("sample", &[serde_json::from_value(op).unwrap()])).unwrap();
    for language in ["c", "c++"] {
        let flags = ["-fsyntax-only", "-Wall", "-Wextra", "-Werror", "-x", language];
        let mut compiler = Command::new("cc");
        Outcome::of(compiler.args(flags).arg("/dev/null").arg("-include").arg(&path)).succeeds();
    }
}
