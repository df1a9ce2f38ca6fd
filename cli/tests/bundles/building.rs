//! `opsmith bundle`, and kernels that a build script embeds.

use super::*;

/// Bundles a library that is built already, which needs no Cargo.
fn rebundle(bundle: &Path, out: &Path, flags: &str) -> Command {
    let mut command = opsmith(&format!("bundle {flags}"));
    command.arg(library_in(bundle)).arg("--out").arg(out);
    command
}

#[test]
fn the_same_source_gives_the_same_bytes() {
    let scratch = TempDir::new().unwrap();
    let [first, second] = [1, 2].map(|jobs| {
        let out = scratch.path().join(format!("{jobs}/bundle"));
        let mut command = rebundle(&TWIN, &out, &format!("--arch sm_90,sm_80 --jobs {jobs}"));
        let outcome = Outcome::of(command.env("OPSMITH_CACHE_DIR", out.with_file_name("cache")));
        assert!(outcome.errors.contains("[=============================="), "{}", outcome.errors);
        assert!(outcome.succeeds().ends_with("for sm_80, sm_90, compute_80\n"));
        contents(&out)
    });
    assert!(first == second);
    let file = |name: &str| &first.iter().find(|it| it.0 == Path::new(name)).expect(name).1;
    assert!(file("cuda/times/usual.sm_90.cubin").starts_with(b"\x7fELF"));
    assert!(
        str::from_utf8(file("cuda/times/usual.compute_80.ptx")).unwrap().contains(".target sm_80")
    );
    assert!(str::from_utf8(file("cuda/times.cu")).unwrap().contains("__global__"));

    // Also through Cargo, and in the place of another bundle.
    let (expected, again) = (contents(&BUNDLE), scratch.path().join("again"));
    build(&again, "--features twin --cpu-only").succeeds();
    build(&again, "").succeeds();
    assert!(contents(&again) == expected);
}

#[test]
fn without_nvrtc_it_builds_only_for_the_cpu() {
    let (empty, out) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let run =
        |flags| Outcome::of(without_nvrtc(&mut rebundle(&TWIN, out.path(), flags), empty.path()));
    run("").refuses("pip install nvidia-cuda-nvrtc");
    run("").refuses("`--cpu-only` builds for the CPU alone");
    assert!(run("--cpu-only").succeeds().ends_with("1 op, for the CPU alone\n"));
}

#[test]
fn a_failed_build_leaves_the_old_bundle_whole() {
    let parent = TempDir::new().unwrap();
    let out = parent.path().join("bundle");
    Outcome::of(&mut rebundle(&TWIN, &out, "--cpu-only")).succeeds();
    let before = contents(parent.path());
    build(&out, "--features broken").refuses("this build is meant to fail");
    build(&out, "--arch sm_12").refuses("cannot compile for sm_12; it has sm_");
    Outcome::of(opsmith("bundle nowhere --out").arg(&out)).refuses("nowhere is not a crate");
    assert_eq!(build(&out, "--arch ampere").status, Some(2));
    assert!(contents(parent.path()) == before);
    assert_eq!(fs::read_dir(parent.path()).unwrap().count(), 1);

    fs::write(out.join("notes.txt"), "mine").unwrap();
    build(&out, "--cpu-only").refuses("holds `notes.txt`");
    build(&out.join("notes.txt"), "--cpu-only").refuses("cannot write");
    assert_eq!(fs::read(out.join("notes.txt")).unwrap(), b"mine");
}

#[test]
fn a_program_that_embeds_its_kernels_compiles_nothing() {
    let tables = format!(
        "bin = [{{ name = 'embedder', path = '{SOURCES}/embedder.rs' }}]
        dependencies.opsmith-sim.path = '{WORKSPACE}/sim'
        build-dependencies.opsmith = {{ package = 'opsmith-runtime', path = '{WORKSPACE}/runtime' }}
        build-dependencies.opsmith-bundle.path = '{WORKSPACE}/bundle'"
    );
    let (folder, target) = (outside_crate("embedder", &tables), Path::new(SCRATCH).join("target"));
    let mut cargo = Command::new(env!("CARGO"));
    Outcome::of(cargo.current_dir(folder).args(["build", "--target-dir"]).arg(&target)).succeeds();

    let (mut program, empty) =
        (Command::new(target.join("debug/embedder")), TempDir::new().unwrap());
    // The loss is (x0² + x1²) / (x0 + x1), at 1 and 3.
    let output = Outcome::of(without_nvrtc(&mut program, empty.path())).succeeds();
    assert_eq!(output, "[0.25, 0.75] [-0.125, 0.875]\n");
    assert!(contents(empty.path()).is_empty());
    Outcome::of(program.arg("--without-them"))
        .refuses("NVRTC, which compiles CUDA kernels, was not");
}
