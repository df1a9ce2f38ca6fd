//! A bundle is written beside its place, and takes that only when it is whole.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::{self, Path, PathBuf};
use std::{fs, io};

use opsmith_bundle::__private::MANIFEST;
use tempfile::TempDir;

use super::unwritable;
use crate::Result;

pub struct Draft {
    /// Holds the new bundle and, after the exchange, the old. It is removed when dropped.
    scratch: TempDir,
    folder: PathBuf,
    place: PathBuf,
}

impl Draft {
    pub fn for_bundle(out: &Path) -> Result<Self> {
        // A link to the folder stays a link.
        let place = out.canonicalize().or_else(|_| path::absolute(out))?;
        check_replaceable(&place)?;
        let begin = || {
            let parent = place.parent().unwrap_or(&place);
            fs::create_dir_all(parent)?;
            let scratch = tempfile::Builder::new().prefix(".opsmith-").tempdir_in(parent)?;
            // Unlike a temporary folder, this one gets the permissions that any new folder would.
            let folder = scratch.path().join("new");
            fs::create_dir(&folder).map(|()| (scratch, folder))
        };
        let (scratch, folder) = begin().map_err(|cause| unwritable(out, &cause))?;
        Ok(Self { scratch, folder, place })
    }

    pub fn path(&self) -> &Path {
        &self.folder
    }

    pub fn publish(self) -> Result<()> {
        check_replaceable(&self.place)?;
        let outcome = if !self.place.exists() {
            fs::rename(&self.folder, &self.place)
        } else {
            exchange(&self.folder, &self.place).or_else(|_| self.replace_in_two_steps())
        };
        Ok(outcome.map_err(|cause| unwritable(&self.place, &cause))?)
    }

    fn replace_in_two_steps(&self) -> io::Result<()> {
        let old = self.scratch.path().join("old");
        fs::rename(&self.place, &old)?;
        fs::rename(&self.folder, &self.place).inspect_err(|_| {
            let _ = fs::rename(&old, &self.place);
        })
    }
}

/// Replacing a folder deletes all in it, so it must hold nothing but a bundle.
fn check_replaceable(place: &Path) -> Result<()> {
    let shown = place.display();
    let entries = match fs::read_dir(place) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(()),
        entries => entries.map_err(|cause| unwritable(place, &cause))?,
    };
    let mut names = Vec::new();
    for entry in entries {
        names.push(entry?.file_name().display().to_string());
    }
    names.sort();
    // The manifest may be damaged, which is a reason to build again.
    let is_bundle = names.iter().any(|name| name == MANIFEST) && place.join("cuda/index").exists();
    let library = |name: &str| format!("{DLL_PREFIX}{name}{DLL_SUFFIX}");
    let own =
        names.iter().filter_map(|it| it.strip_suffix(".h")).find(|it| names.contains(&library(it)));
    let is_own = |name: &&String| {
        let parts = own.map(|own| [library(own), format!("{own}.h")]);
        is_bundle
            && ([MANIFEST, "cuda"].contains(&name.as_str())
                || parts.is_some_and(|it| it.contains(name)))
    };
    match names.iter().find(|name| !is_own(name)) {
        None => Ok(()),
        Some(name) => Err(format!(
            "{shown} holds `{name}`, which is not part of a whole bundle and would be lost; move it, \
             or choose another folder"
        )
        .into()),
    }
}

/// Swaps two folders in one step, so that a reader always finds a whole bundle.
#[cfg(any(target_os = "linux", target_os = "macos"))]
fn exchange(a: &Path, b: &Path) -> io::Result<()> {
    use rustix::fs::{CWD, RenameFlags, renameat_with};
    Ok(renameat_with(CWD, a, CWD, b, RenameFlags::EXCHANGE)?)
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn exchange(_: &Path, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
