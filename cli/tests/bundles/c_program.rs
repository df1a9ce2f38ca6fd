//! Compiles C programs against a bundle's header, and runs them.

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
