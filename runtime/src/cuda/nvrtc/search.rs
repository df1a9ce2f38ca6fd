//! The places where NVRTC may be installed.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// Looks up an environment variable.
pub(super) type Variables<'a> = &'a dyn Fn(&str) -> Option<OsString>;

const LOADER_NAMES: &[&str] = if cfg!(windows) {
    &["nvrtc64_130_0.dll", "nvrtc64_120_0.dll", "nvrtc64_112_0.dll"]
} else {
    &["libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2", "libnvrtc.so"]
};
const LIBRARY_FOLDERS: &[&str] = &["lib64", "lib", "bin", "bin/x64", "bin/x86_64"];

pub(super) struct Candidates {
    /// Library files and bare names, best first.
    pub(super) paths: Vec<PathBuf>,
    /// What to say if none exists.
    pub(super) reason: String,
}

pub(super) fn candidates(variable: Variables<'_>) -> Candidates {
    // A choice that is wrong is reported, never replaced by some other version.
    if let Some(chosen) = folder(variable, "OPSMITH_NVRTC") {
        let reason = format!("OPSMITH_NVRTC is {}, and it is not there", chosen.display());
        let paths = if chosen.is_file() { vec![chosen] } else { libraries_in(&chosen) };
        return Candidates { paths, reason };
    }
    let toolkits = ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CONDA_PREFIX"].into_iter();
    let toolkits = toolkits.filter_map(|name| folder(variable, name));
    let roots = toolkits.chain(["/usr/local/cuda", "/opt/cuda"].map(PathBuf::from));
    let mut paths: Vec<_> = roots.chain(wheels(variable)).flat_map(libraries_under).collect();
    paths.extend(LOADER_NAMES.iter().map(PathBuf::from));
    let reason = "it is in no CUDA toolkit, Python environment or system library folder".to_owned();
    Candidates { paths, reason }
}

/// The support libraries that NVRTC loads when it first compiles.
pub(super) fn builtins_beside(library: &Path) -> Vec<PathBuf> {
    let is_builtins = |name: &str| {
        name.starts_with("libnvrtc-builtins.so.") || name.starts_with("nvrtc-builtins64_")
    };
    library.parent().map_or_else(Vec::new, |folder| entries(folder, is_builtins))
}

/// The folders that NVIDIA's wheels unpack to, in each Python environment within reach.
fn wheels(variable: Variables<'_>) -> Vec<PathBuf> {
    let list = |name| env::split_paths(&variable(name).unwrap_or_default()).collect::<Vec<_>>();
    let mut prefixes = Vec::new();
    prefixes.extend(folder(variable, "VIRTUAL_ENV"));
    prefixes.extend(folder(variable, "CONDA_PREFIX"));
    prefixes.extend(list("PATH").iter().filter_map(|bin| bin.parent().map(Path::to_owned)));
    prefixes.extend(folder(variable, "HOME").map(|home| home.join(".local")));

    let mut sites = list("PYTHONPATH");
    for prefix in prefixes {
        sites.push(prefix.join("Lib/site-packages"));
        for python in entries(&prefix.join("lib"), |name| name.starts_with("python3")) {
            sites.extend(["site-packages", "dist-packages"].map(|name| python.join(name)));
        }
    }
    // A relative entry would make the working directory a source of code.
    sites.retain(|site| site.is_absolute());
    let is_cuda = |name: &str| name == "cuda_nvrtc" || name.starts_with("cu1");
    sites.iter().flat_map(|site| entries(&site.join("nvidia"), is_cuda)).collect()
}

fn libraries_under(root: PathBuf) -> Vec<PathBuf> {
    LIBRARY_FOLDERS.iter().flat_map(|name| libraries_in(&root.join(name))).collect()
}

fn libraries_in(folder: &Path) -> Vec<PathBuf> {
    entries(folder, |name| {
        name.starts_with("libnvrtc.so") || name.starts_with("nvrtc64_") && name.ends_with("_0.dll")
    })
}

/// A folder's entries whose names are wanted, the highest version first.
fn entries(folder: &Path, wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    let named = all.filter(|entry| entry.file_name().to_str().is_some_and(&wanted));
    let mut paths: Vec<_> = named.map(|entry| entry.path()).collect();
    paths.sort_by(|a, b| b.cmp(a));
    paths
}

fn folder(variable: Variables<'_>, name: &str) -> Option<PathBuf> {
    variable(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
