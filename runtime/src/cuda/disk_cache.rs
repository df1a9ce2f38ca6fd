//! Compiled kernels on disk, one file each.
//!
//! An entry is the magic bytes, a format version (u32), a checksum of the rest (u128), the key's
//! length (u64), the key and the image; numbers are little-endian. It is written under a private
//! name and then renamed, so processes need no lock, and anything unexpected reads as a miss.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{env, fs, process};

const MAGIC: &[u8] = b"opsmith\0";
const FORMAT: u32 = 1;

/// 128-bit FNV-1a. Unlike the standard library's hashers, it never changes.
pub(super) fn hash(bytes: &[u8]) -> u128 {
    const BASIS: u128 = 0x6c62272e07bb014262b821756295c58d;
    const PRIME: u128 = (1 << 88) + 0x13b;
    bytes.iter().fold(BASIS, |hash, &byte| (hash ^ u128::from(byte)).wrapping_mul(PRIME))
}

pub(super) struct DiskCache {
    folder: PathBuf,
}

impl DiskCache {
    /// The cache in `OPSMITH_CACHE_DIR`, else in the user's cache folder, if there is one.
    pub(super) fn from_environment() -> Option<Self> {
        locate(|name| env::var_os(name)).map(|folder| Self { folder })
    }

    pub(super) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(super) fn get(&self, key: &str) -> Option<Vec<u8>> {
        decode(&fs::read(self.path(key)).ok()?, key).map(<[u8]>::to_vec)
    }

    pub(super) fn put(&self, key: &str, image: &[u8]) -> io::Result<()> {
        let (mut file, draft) = self.draft()?;
        let written = file.write_all(&encode(key, image));
        drop(file);
        written.and_then(|()| fs::rename(&draft, self.path(key))).inspect_err(|_| {
            let _ = fs::remove_file(&draft);
        })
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
mod tests {
    use super::*;

    fn fresh() -> (tempfile::TempDir, DiskCache) {
        let root = tempfile::tempdir().unwrap();
        let cache = DiskCache { folder: root.path().join("not/yet/made") };
        (root, cache)
    }

    #[test]
    fn entries_come_back_by_key() {
        let (_root, cache) = fresh();
        assert_eq!(cache.get("a"), None);
        cache.put("a", b"first").unwrap();
        cache.put("b", b"second").unwrap();
        cache.check_writable().unwrap();
        assert_eq!(cache.get("a").unwrap(), b"first");
        assert_eq!(cache.get("b").unwrap(), b"second");
        assert_eq!(fs::read_dir(cache.folder()).unwrap().count(), 2);
    }

    #[test]
    fn the_hash_is_fnv_1a() {
        assert_eq!(hash(b"a"), 0xd228cb696f1a8caf78912b704e4a8964);
    }

    #[test]
    fn any_altered_or_missing_byte_is_a_miss() {
        let entry = encode("key", b"image");
        assert_eq!(decode(&entry, "key"), Some(&b"image"[..]));
        for at in 0..entry.len() {
            let mut altered = entry.clone();
            altered[at] ^= 2;
            assert_eq!(decode(&altered, "key"), None, "byte {at} altered");
            assert_eq!(decode(&entry[..at], "key"), None, "cut at {at}");
        }
    }

    #[test]
    fn another_keys_entry_is_a_miss() {
        assert_eq!(decode(&encode("key", b"image"), "kez"), None);
        assert_eq!(decode(&encode("key", b"image"), "ke"), None);
    }

    #[test]
    fn a_corrupt_entry_is_replaced() {
        let (_root, cache) = fresh();
        cache.put("key", b"image").unwrap();
        fs::write(cache.path("key"), b"rubbish").unwrap();
        assert_eq!(cache.get("key"), None);
        cache.put("key", b"image").unwrap();
        assert_eq!(cache.get("key").unwrap(), b"image");
    }

    #[test]
    fn a_failed_write_is_an_error_and_leaves_nothing() {
        let (root, cache) = fresh();
        fs::create_dir_all(cache.path("key")).unwrap();
        assert!(cache.put("key", b"image").is_err());
        assert_eq!(fs::read_dir(cache.folder()).unwrap().count(), 1);

        fs::write(root.path().join("file"), b"").unwrap();
        let blocked = DiskCache { folder: root.path().join("file/cache") };
        assert!(blocked.put("key", b"image").is_err() && blocked.check_writable().is_err());
        assert_eq!(blocked.get("key"), None);
    }

    /// Starts copies of itself, which all rewrite and read one entry.
    #[test]
    fn racing_processes_always_read_a_whole_entry() {
        const SHARED_FOLDER: &str = "OPSMITH_TEST_RACED_CACHE";
        if let Some(folder) = env::var_os(SHARED_FOLDER) {
            let cache = DiskCache { folder: folder.into() };
            for round in 0..40 {
                cache.put("key", &[round; 100_000]).unwrap();
                let image = cache.get("key").expect("the entry is never half written");
                assert_eq!(image, [image[0]; 100_000]);
            }
            return;
        }
        let (_root, cache) = fresh();
        let start = |_| {
            process::Command::new(env::current_exe().unwrap())
                .arg("racing_processes_always_read_a_whole_entry")
                .env(SHARED_FOLDER, cache.folder())
                .stdout(process::Stdio::null())
                .spawn()
                .unwrap()
        };
        for mut child in [(); 3].map(start) {
            assert!(child.wait().unwrap().success());
        }
        assert_eq!(fs::read_dir(cache.folder()).unwrap().count(), 1);
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn the_variable_beats_the_platforms_folder() {
        let all = [("OPSMITH_CACHE_DIR", "/own"), ("XDG_CACHE_HOME", "/xdg"), ("HOME", "/home")];
        let with = |set: &[(&str, &str)]| {
            locate(|name| set.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into()))
        };
        assert_eq!(with(&all), Some("/own".into()));
        assert_eq!(with(&all[1..]), Some("/xdg/opsmith".into()));
        assert_eq!(with(&all[2..]), Some("/home/.cache/opsmith".into()));
        assert_eq!(with(&[("OPSMITH_CACHE_DIR", "")]), None);
    }
}
