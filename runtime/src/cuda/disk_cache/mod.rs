//! Compiled kernels on disk, one file each.
//!
//! An entry is the magic bytes, a format version (u32), a checksum of the rest (u128), the key's
//! length (u64), the key and the image; numbers are little-endian. It is written under a private
//! name and then renamed, so processes need no lock, and anything unexpected reads as a miss.
//! When the entries outgrow the limit, those that were used longest ago are removed.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{env, fs, process};

const MAGIC: &[u8] = b"opsmith\0";
const FORMAT: u32 = 1;

const LIMIT_VARIABLE: &str = "OPSMITH_CACHE_MIB";
const DEFAULT_LIMIT: u64 = 1 << 30;
/// Trimming leaves this fraction of the limit free, so that the folder is seldom listed.
const HEADROOM: u64 = 8;
/// A draft of this age was left by a process that died.
const ABANDONED: Duration = Duration::from_secs(3600);

/// 128-bit FNV-1a. Unlike the standard library's hashers, it never changes.
pub(super) fn hash(bytes: &[u8]) -> u128 {
    const BASIS: u128 = 0x6c62272e07bb014262b821756295c58d;
    const PRIME: u128 = (1 << 88) + 0x13b;
    bytes.iter().fold(BASIS, |hash, &byte| (hash ^ u128::from(byte)).wrapping_mul(PRIME))
}

pub(super) struct DiskCache {
    folder: PathBuf,
    limit: u64,
    /// The bytes that this process may add before it has to list the folder again.
    room: AtomicU64,
}

impl DiskCache {
    /// The cache in `OPSMITH_CACHE_DIR`, else in the user's cache folder, if there is one.
    pub(super) fn from_environment() -> Option<&'static Self> {
        static CACHE: OnceLock<Option<DiskCache>> = OnceLock::new();
        let open = |folder| Self::new(folder, limit().unwrap_or(DEFAULT_LIMIT));
        CACHE.get_or_init(|| locate(|name| env::var_os(name)).map(open)).as_ref()
    }

    fn new(folder: PathBuf, limit: u64) -> Self {
        Self { folder, limit, room: AtomicU64::new(0) }
    }

    pub(super) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(super) fn get(&self, key: &str) -> Option<Vec<u8>> {
        let path = self.path(key);
        let image = decode(&fs::read(&path).ok()?, key)?.to_vec();
        // The time of the last change stands for that of the last use. A read-only cache has none.
        let file = fs::File::options().write(true).open(path);
        let _ = file.and_then(|file| file.set_modified(SystemTime::now()));
        Some(image)
    }

    pub(super) fn put(&self, key: &str, image: &[u8]) -> io::Result<()> {
        let entry = encode(key, image);
        let (mut file, draft) = self.draft()?;
        let written = file.write_all(&entry);
        drop(file);
        written.and_then(|()| fs::rename(&draft, self.path(key))).inspect_err(|_| {
            let _ = fs::remove_file(&draft);
        })?;
        let spend = |room: u64| room.checked_sub(entry.len() as u64);
        match self.room.fetch_update(Ordering::Relaxed, Ordering::Relaxed, spend) {
            Ok(_) => Ok(()),
            Err(_) => self.trim(),
        }
    }

    /// Removes the oldest entries and abandoned drafts. Files of any other name are not the cache's.
    fn trim(&self) -> io::Result<()> {
        let mut entries = Vec::new();
        for file in fs::read_dir(&self.folder)?.flatten() {
            // Another process may be trimming too, so any file may have gone.
            let Ok((used, size)) = file.metadata().and_then(|it| Ok((it.modified()?, it.len())))
            else {
                continue;
            };
            let is_hex =
                |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_hexdigit());
            match file.file_name().to_str().and_then(|name| name.split_once('.')) {
                Some((stem, "kernel")) if stem.len() == 32 && is_hex(stem) => {
                    entries.push((used, size, file.path()));
                }
                Some((stem, "draft"))
                    if stem.split('-').map(is_hex).eq([true; 3])
                        && used.elapsed().is_ok_and(|age| age > ABANDONED) =>
                {
                    let _ = fs::remove_file(file.path());
                }
                _ => {}
            }
        }
        entries.sort_unstable_by(|a, b| b.cmp(a));
        let (headroom, mut total) = (self.limit / HEADROOM, 0);
        for (_, size, path) in entries {
            total += size;
            if total > self.limit - headroom {
                let _ = fs::remove_file(path);
            }
        }
        self.room.store(headroom, Ordering::Relaxed);
        Ok(())
    }

    /// Finds out whether entries can be written, and leaves none behind.
    pub(super) fn check_writable(&self) -> io::Result<()> {
        let (file, draft) = self.draft()?;
        drop(file);
        fs::remove_file(draft)
    }

    fn path(&self, key: &str) -> PathBuf {
        self.folder.join(format!("{:032x}.kernel", hash(key.as_bytes())))
    }

    /// A new file of this call's own. Containers that share a folder may share process ids too.
    fn draft(&self) -> io::Result<(fs::File, PathBuf)> {
        static DRAFTS: AtomicU64 = AtomicU64::new(0);
        let serial = DRAFTS.fetch_add(1, Ordering::Relaxed);
        let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
        let path = self.folder.join(format!("{}-{serial}-{time:x}.draft", process::id()));
        fs::create_dir_all(&self.folder)?;
        Ok((fs::File::create_new(&path)?, path))
    }
}

/// The most bytes that the entries may take, or why the environment's choice is ignored.
pub(super) fn limit() -> Result<u64, String> {
    env::var_os(LIMIT_VARIABLE).filter(|text| !text.is_empty()).map_or(Ok(DEFAULT_LIMIT), |text| {
        let mebibytes = text.to_str().and_then(|text| text.trim().parse::<u64>().ok());
        mebibytes.map(|count| count.saturating_mul(1 << 20)).ok_or_else(|| {
            format!("{LIMIT_VARIABLE} is {text:?}, not a whole number, so the limit stays at 1 GiB")
        })
    })
}

fn locate(variable: impl Fn(&str) -> Option<OsString>) -> Option<PathBuf> {
    let folder = |name| variable(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let platform = || {
        if cfg!(windows) {
            folder("LOCALAPPDATA")
        } else if cfg!(target_os = "macos") {
            Some(folder("HOME")?.join("Library/Caches"))
        } else {
            let chosen = folder("XDG_CACHE_HOME").filter(|path| path.is_absolute());
            chosen.or_else(|| Some(folder("HOME")?.join(".cache")))
        }
    };
    folder("OPSMITH_CACHE_DIR").or_else(|| Some(platform()?.join("opsmith")))
}

fn encode(key: &str, image: &[u8]) -> Vec<u8> {
    let body = [&(key.len() as u64).to_le_bytes(), key.as_bytes(), image].concat();
    [MAGIC, &FORMAT.to_le_bytes(), &hash(&body).to_le_bytes(), &body].concat()
}

fn decode<'a>(entry: &'a [u8], key: &str) -> Option<&'a [u8]> {
    let entry = entry.strip_prefix(MAGIC)?.strip_prefix(&FORMAT.to_le_bytes())?;
    let (checksum, body) = entry.split_first_chunk()?;
    let image = body.strip_prefix(&(key.len() as u64).to_le_bytes())?;
    image.strip_prefix(key.as_bytes()).filter(|_| u128::from_le_bytes(*checksum) == hash(body))
}

#[cfg(test)]
mod tests;
