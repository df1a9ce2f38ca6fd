//! Builds bundles from crates outside the workspace, and uses them as each kind of host would.

mod building;
mod c_program;
mod command;
mod gpu_host;
#[path = "../../src/bundle/header.rs"]
mod header;
mod loading;
#[allow(dead_code)]
mod ops;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use tempfile::TempDir;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/bundles");
const WORKSPACE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
/// It lasts from run to run, and with it what Cargo has built.
const SCRATCH: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/bundles");

/// Makes a workspace of one crate. The runtime stands for the facade, which spares it the library.
fn outside_crate(name: &str, tables: &str) -> PathBuf {
    let folder = Path::new(SCRATCH).join(name);
    let manifest = format!(
        "package = {{ name = '{name}', edition = '2024', build = BUILD }}
        workspace = {{}}
        profile.dev = {{ debug = false, incremental = false }}
        dependencies.opsmith = {{ package = 'opsmith-runtime', path = '{WORKSPACE}/runtime' }}
        {tables}"
    );
    let script = Path::new(SOURCES).join(format!("{name}_build.rs"));
    let script = if script.exists() { format!("'{}'", script.display()) } else { "false".into() };
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("Cargo.toml"), manifest.replace("BUILD", &script)).unwrap();
    fs::copy(Path::new(WORKSPACE).join("Cargo.lock"), folder.join("Cargo.lock")).unwrap();
    folder
}

static CRATE: LazyLock<PathBuf> = LazyLock::new(|| {
    let features = "features = { twin = [], broken = [] }";
    outside_crate("sample", &format!("lib.path = '{SOURCES}/library.rs'\n{features}"))
});

/// For sm_80, with every op of `ops.rs`.
static BUNDLE: LazyLock<PathBuf> = LazyLock::new(|| built("bundle", ""));
/// For the CPU alone, with another op named `times`.
static TWIN: LazyLock<PathBuf> = LazyLock::new(|| built("twin", "--cpu-only --features twin"));

fn built(name: &str, flags: &str) -> PathBuf {
    let folder = Path::new(SCRATCH).join("dist").join(name);
    build(&folder, flags).succeeds();
    folder
}

fn build(out: &Path, flags: &str) -> Outcome {
    // Cargo puts each build's library at the same path.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let mut command = opsmith(&format!("bundle --profile dev {flags}"));
    command.arg(&*CRATE).arg("--target-dir").arg(Path::new(SCRATCH).join("target"));
    Outcome::of(command.arg("--out").arg(out))
}

fn opsmith(line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_opsmith"));
    command.args(line.split_whitespace());
    command
}

/// Leaves a process no way to compile a kernel, and none compiled. `empty` is an empty folder.
fn without_nvrtc<'a>(command: &'a mut Command, empty: &Path) -> &'a mut Command {
    command.env("OPSMITH_NVRTC", empty).env("OPSMITH_CACHE_DIR", empty)
}

struct Outcome {
    status: Option<i32>,
    output: String,
    errors: String,
}

impl Outcome {
    fn of(command: &mut Command) -> Self {
        let done = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: done.status.code(), output: text(done.stdout), errors: text(done.stderr) }
    }

    #[track_caller]
    fn succeeds(self) -> String {
        assert_eq!(self.status, Some(0), "{}{}", self.output, self.errors);
        self.output
    }

    #[track_caller]
    fn refuses(self, words: &str) {
        assert_eq!(self.status, Some(1), "{}{}", self.output, self.errors);
        assert!(self.errors.contains(words), "`{words}` is not in: {}", self.errors);
    }
}

/// Each file under a folder, by its path from there, with its bytes.
fn contents(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = PathBuf::from(entry.file_name());
        match entry.path().is_dir() {
            true => {
                files.extend(contents(&entry.path()).into_iter().map(|it| (name.join(it.0), it.1)))
            }
            false => files.push((name, fs::read(entry.path()).unwrap())),
        }
    }
    files.sort();
    files
}

fn copy_of(bundle: &Path) -> TempDir {
    let copy = TempDir::new().unwrap();
    for (name, bytes) in contents(bundle) {
        fs::create_dir_all(copy.path().join(&name).parent().unwrap()).unwrap();
        fs::write(copy.path().join(name), bytes).unwrap();
    }
    copy
}

fn library_in(bundle: &Path) -> PathBuf {
    use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
    bundle.join(format!("{DLL_PREFIX}sample{DLL_SUFFIX}"))
}
