//! Kernels that were compiled ahead of time: in a bundle's folder, or embedded in the program.
//!
//! An index names, for each source that a launch would compile, the image that holds its kernel.
//! It is found by the hash of that source, so no image is ever taken for another.
//!
//! ```text
//! opsmith kernels 1
//! modes few
//! targets sm_80 compute_80
//! program softmax/f32.usual
//! image SIZE HASH            for each target
//! kernel HASH                for each source
//! checksum HASH              of all before this line
//! ```

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use super::disk_cache::hash;
use super::images::{best, source_hash};
use super::nvrtc::{self, Target};
use super::programs::{Modes, Program};
use crate::error::{Error, Report, Result};

const HEAD: &str = "opsmith kernels ";
const FORMAT: u32 = 1;

/// Each set, or what is wrong with it.
static SETS: Mutex<Vec<Result<&'static Set, String>>> = Mutex::new(Vec::new());
static LACKS_WIDE_PACKS: AtomicBool = AtomicBool::new(false);

struct Set {
    index: Index,
    store: Store,
}

enum Store {
    Folder(PathBuf),
    Embedded(&'static [(&'static str, &'static [u8])]),
}

/// The contents of an index.
pub struct Index {
    modes: Modes,
    targets: Vec<Target>,
    /// Each program's name, and its image for each target.
    programs: Vec<(String, Vec<Fingerprint>)>,
    kernels: HashMap<u128, usize>,
}

/// The size and the hash of an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fingerprint(usize, u128);

impl Fingerprint {
    /// That of these bytes.
    pub fn of(image: &[u8]) -> Self {
        Self(image.len(), hash(image))
    }
}

/// Where a program's image lies, from the index's folder.
pub fn file_name(program: &str, target: Target) -> String {
    let extension = if matches!(target, Target::Cubin(_)) { "cubin" } else { "ptx" };
    format!("{program}.{target}.{extension}")
}

impl Index {
    /// The text of an index, given each program's image for each target.
    pub fn write(
        modes: Modes,
        targets: &[Target],
        programs: &[(&Program, Vec<Fingerprint>)],
    ) -> String {
        let modes = if modes == Modes::All { "all" } else { "few" };
        let targets: String = targets.iter().map(|target| format!(" {target}")).collect();
        let mut text = format!("{HEAD}{FORMAT}\nmodes {modes}\ntargets{targets}\n");
        for (program, images) in programs {
            let _ = writeln!(text, "program {}", program.name);
            for Fingerprint(size, hash) in images {
                let _ = writeln!(text, "image {size} {hash:032x}");
            }
            for hash in &program.kernels {
                let _ = writeln!(text, "kernel {hash:032x}");
            }
        }
        format!("{text}checksum {:032x}\n", hash(text.as_bytes()))
    }

    /// Reads the text of an index. The error completes a sentence about its file.
    fn parse(text: &[u8]) -> Result<Self, String> {
        let text = String::from_utf8_lossy(text);
        let format =
            text.lines().next().and_then(|line| line.strip_prefix(HEAD)?.parse::<u32>().ok());
        if let Some(format) = format.filter(|&format| format > FORMAT) {
            return Err(format!("has format {format}, but this opsmith reads only {FORMAT}"));
        }
        Self::parse_whole(&text).ok_or_else(|| "is truncated or altered".to_owned())
    }

    fn parse_whole(text: &str) -> Option<Self> {
        let number = |digits| u128::from_str_radix(digits, 16).ok();
        let (body, checksum) = text.strip_suffix('\n')?.rsplit_once("checksum ")?;
        let mut lines = body.lines().skip(1);
        let modes = if lines.next()? == "modes all" { Modes::All } else { Modes::Few };
        let targets =
            lines.next()?.split(' ').skip(1).map(|it| it.parse().ok()).collect::<Option<_>>()?;
        let mut index = Self { modes, targets, programs: Vec::new(), kernels: HashMap::new() };
        for line in lines {
            match line.split_once(' ')? {
                ("program", name) => index.programs.push((name.to_owned(), Vec::new())),
                ("image", rest) => {
                    let (size, hash) = rest.split_once(' ')?;
                    index
                        .programs
                        .last_mut()?
                        .1
                        .push(Fingerprint(size.parse().ok()?, number(hash)?));
                }
                ("kernel", hash) => {
                    index.kernels.insert(number(hash)?, index.programs.len().checked_sub(1)?);
                }
                _ => return None,
            }
        }
        let is_whole = index.programs.iter().all(|(_, images)| images.len() == index.targets.len());
        (is_whole && checksum == format!("{:032x}", hash(body.as_bytes()))).then_some(index)
    }
}

impl Set {
    fn open(folder: &Path) -> Result<Self, String> {
        let path = folder.join("index");
        let index = Index::parse(&read(&path)?).map_err(|it| format!("{} {it}", path.display()))?;
        Ok(Self { index, store: Store::Folder(folder.to_owned()) })
    }
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    std::fs::read(path).map_err(|cause| format!("cannot read {}: {cause}", path.display()))
}

/// One image of a set.
#[derive(Clone, Copy)]
pub(super) struct Image {
    set: &'static Set,
    program: usize,
    target: usize,
}

impl Image {
    pub(super) fn fingerprint(self) -> Fingerprint {
        self.set.index.programs[self.program].1[self.target]
    }

    pub(super) fn read(self) -> Result<Cow<'static, [u8]>, String> {
        self.set.read(self.program, self.target)
    }
}

impl Set {
    fn read(&self, program: usize, target: usize) -> Result<Cow<'static, [u8]>, String> {
        let (name, fingerprints) = &self.index.programs[program];
        let mut name = PathBuf::from(file_name(name, self.index.targets[target]));
        let bytes = match &self.store {
            Store::Folder(folder) => {
                name = folder.join(name);
                Cow::Owned(read(&name)?)
            }
            Store::Embedded(files) => {
                let found = files.iter().find(|(own, _)| Path::new(own) == name);
                Cow::Borrowed(found.map_or(&[][..], |(_, bytes)| bytes))
            }
        };
        if Fingerprint::of(&bytes) == fingerprints[target] {
            return Ok(bytes);
        }
        Err(format!("{} is truncated or altered: build it again", name.display()))
    }
}

fn register(set: Result<Set, String>) {
    if set.as_ref().is_ok_and(|set| set.index.modes == Modes::Few) {
        LACKS_WIDE_PACKS.store(true, Ordering::Relaxed);
    }
    let set = set.map(|set| &*Box::leak(Box::new(set)));
    SETS.lock().unwrap_or_else(PoisonError::into_inner).push(set);
}

/// Whether a launch may ask for both 128-bit accesses and 64-bit offsets.
pub(crate) fn has_wide_packs() -> bool {
    !LACKS_WIDE_PACKS.load(Ordering::Relaxed)
}

/// Offers the kernels that a build script compiled. Offering them again changes nothing.
///
/// # Safety
/// The index and the files are what `opsmith_bundle::Kernels` wrote.
///
/// # Errors
/// If the index is damaged or too new.
pub unsafe fn embed(
    index: &'static str,
    files: &'static [(&'static str, &'static [u8])],
) -> Result<()> {
    let is_it = |set: &&Set| matches!(set.store, Store::Embedded(own) if std::ptr::eq(own, files));
    if !SETS.lock().unwrap_or_else(PoisonError::into_inner).iter().flatten().any(is_it) {
        let damaged = |it| Error::File(Report::new(format!("the index of embedded kernels {it}")));
        let index = Index::parse(index.as_bytes()).map_err(damaged)?;
        register(Ok(Set { index, store: Store::Embedded(files) }));
    }
    Ok(())
}

/// Reads every image that the index in `folder` names.
///
/// # Errors
/// If one, or the index, is missing or damaged.
pub fn verify(folder: &Path) -> Result<()> {
    let check = |set: Set| {
        let targets = 0..set.index.targets.len();
        let mut programs = 0..set.index.programs.len();
        programs.try_for_each(|at| targets.clone().try_for_each(|it| set.read(at, it).map(drop)))
    };
    Set::open(folder).and_then(check).map_err(|message| Error::File(Report::new(message)))
}

/// If this code is part of a bundle's library, makes that bundle the only source of kernels.
pub(crate) fn use_those_beside_library() {
    let folder = own_path().and_then(|path| Some(path.parent()?.to_owned()));
    if let Some(folder) = folder.filter(|folder| folder.join("manifest.json").exists()) {
        register(Set::open(&folder.join("cuda")));
    }
}

#[cfg(unix)]
fn own_path() -> Option<PathBuf> {
    use std::os::unix::ffi::OsStrExt;
    // SAFETY: zeros are a valid `Dl_info`, and on success it holds a C string that the loader keeps.
    let name = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let is_found = libc::dladdr((&raw const SETS).cast(), &mut info) != 0;
        (is_found && !info.dli_fname.is_null()).then(|| std::ffi::CStr::from_ptr(info.dli_fname))?
    };
    std::fs::canonicalize(std::ffi::OsStr::from_bytes(name.to_bytes())).ok()
}

#[cfg(not(unix))]
fn own_path() -> Option<PathBuf> {
    None
}

/// The image that holds `source`'s kernel for this device, or `None` to compile it.
pub(super) fn find(source: &str, capability: u32, cubins: bool) -> Result<Option<Image>, String> {
    let sets = SETS.lock().unwrap_or_else(PoisonError::into_inner).clone();
    let (mut key, mut refusal) = (None, None);
    for set in sets {
        let set = set?;
        let Index { targets, kernels, .. } = &set.index;
        let program = kernels.get(key.get_or_insert_with(|| source_hash(source))).copied();
        let target = best(targets.iter().copied(), capability, cubins);
        let target = targets.iter().position(|&own| Some(own) == target);
        if let (Some(program), Some(target)) = (program, target) {
            return Ok(Some(Image { set, program, target }));
        }
        let held = targets.iter().map(Target::to_string).collect::<Vec<_>>().join(", ");
        let device = if cubins { "this GPU" } else { "the simulator, which runs only PTX," };
        let misfit = format!("kernels for {held}, and {device} is sm_{capability}");
        // A program may compile what it lacks. A bundle promises not to.
        refusal = refusal.or(match &set.store {
            Store::Embedded(_) if program.is_none() || nvrtc::find().is_ok() => None,
            Store::Embedded(_) => {
                Some(format!("this program embeds {misfit}; NVRTC was not found"))
            }
            Store::Folder(folder) => {
                let problem = match target {
                    None if targets.is_empty() => "was built for the CPU alone".to_owned(),
                    None => format!("holds {misfit}"),
                    Some(_) => "lacks a kernel of its library".to_owned(),
                };
                let bundle = folder.parent().unwrap_or(folder).display();
                Some(format!(
                    "the bundle {bundle} {problem}: build it with `--arch sm_{capability}`"
                ))
            }
        });
    }
    refusal.map_or(Ok(None), Err)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn example() -> String {
        let program = Program { name: "a/f32".into(), source: String::new(), kernels: vec![7, 8] };
        let images = vec![Fingerprint::of(b"cubin"), Fingerprint::of(b"ptx")];
        Index::write(Modes::Few, &[Target::Cubin(80), Target::Ptx(80)], &[(&program, images)])
    }

    #[test]
    fn an_index_reads_back() {
        let index = Index::parse(example().as_bytes()).unwrap();
        assert_eq!(index.targets, [Target::Cubin(80), Target::Ptx(80)]);
        assert_eq!(index.programs[index.kernels[&8]].1[1], Fingerprint::of(b"ptx"));
    }

    #[test]
    fn any_altered_or_missing_byte_is_refused() {
        let text = example().into_bytes();
        for at in 0..text.len() {
            let mut altered = text.clone();
            altered[at] ^= 1;
            assert!(Index::parse(&altered).is_err() && Index::parse(&text[..at]).is_err(), "{at}");
        }
        let newer = example().replace("kernels 1", "kernels 2");
        assert!(Index::parse(newer.as_bytes()).err().unwrap().contains("has format 2"));
    }
}
