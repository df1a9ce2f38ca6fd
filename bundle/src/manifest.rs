//! A bundle's manifest, as far as Rust needs it. docs/bundle-format.md specifies it.

#![allow(missing_docs)]

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path};

use serde::{Deserialize, Serialize};

pub const MANIFEST: &str = "manifest.json";
/// The newest that this version reads, and the one that it writes.
pub const FORMAT: u64 = 1;
/// The manifest's checksum covers all before the last of these.
const SEAL: &str = "\"crc32\"";

#[derive(Clone, Debug, Deserialize)]
pub struct Manifest {
    pub name: String,
    /// The processor and the system that the library is for.
    pub target: String,
    pub library: String,
    pub cuda: Vec<String>,
    pub files: BTreeMap<String, FileRecord>,
    pub ops: Vec<OpRecord>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct FileRecord {
    pub size: u64,
    pub crc32: u32,
    pub sha256: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct OpRecord {
    pub name: String,
    pub signature: String,
    pub docs: String,
    pub types: Vec<TypeParamRecord>,
    pub params: Vec<ParamRecord>,
    pub outputs: Vec<OutputRecord>,
    pub backward: bool,
}

#[derive(Clone, Debug, Deserialize)]
pub struct TypeParamRecord {
    pub name: String,
    pub allowed: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged)]
pub enum TypeRecord {
    Param(usize),
    Fixed(String),
}

#[derive(Clone, Debug, Deserialize)]
pub struct ParamRecord {
    pub name: String,
    #[serde(flatten)]
    pub kind: ParamKindRecord,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum ParamKindRecord {
    Tensor {
        r#type: TypeRecord,
        passing: PassingRecord,
        differentiable: bool,
        no_grad: bool,
        read_by_backward: bool,
    },
    Scalar {
        r#type: TypeRecord,
        length: Option<u16>,
    },
    Axis,
    Type,
    Rank,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PassingRecord {
    Plain,
    Optional,
    List,
    Mutable,
}

#[derive(Clone, Debug, Deserialize)]
pub struct OutputRecord {
    pub r#type: TypeRecord,
    pub updates: Option<usize>,
    pub differentiable: bool,
}

/// This process's, as a manifest spells it.
pub fn own_target() -> String {
    format!("{}-{}", std::env::consts::ARCH, std::env::consts::OS)
}

/// Ends a manifest that lacks only its checksum.
pub fn seal(members: &str) -> String {
    format!("{members}{SEAL}: {}\n}}\n", crc32fast::hash(members.as_bytes()))
}

impl Manifest {
    /// The error completes a sentence about the file.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Head {
            format: u64,
        }

        let damaged = |cause: &dyn std::fmt::Display| format!("is truncated or altered: {cause}");
        let Head { format } = serde_json::from_slice(bytes).map_err(|cause| damaged(&cause))?;
        if !(1..=FORMAT).contains(&format) {
            return Err(format!(
                "has format {format}, but this opsmith reads formats up to {FORMAT}; upgrade it, \
                 or build the bundle again"
            ));
        }
        let text = str::from_utf8(bytes).map_err(|cause| damaged(&cause))?;
        if text.rfind(SEAL).is_none_or(|end| seal(&text[..end]) != text) {
            return Err(damaged(&"its checksum does not match"));
        }
        let manifest: Self =
            serde_json::from_str(text).map_err(|cause| format!("is malformed: {cause}"))?;
        let is_inside = |name: &&String| {
            Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
        };
        if let Some(name) = manifest.files.keys().find(|name| !is_inside(name)) {
            return Err(format!("is malformed: `{name}` is not inside the bundle"));
        }
        if !manifest.files.contains_key(&manifest.library) {
            return Err(format!("is malformed: `{}` is not among its files", manifest.library));
        }
        Ok(manifest)
    }
}

impl FileRecord {
    pub fn new(bytes: &[u8], sha256: String) -> Self {
        Self { size: bytes.len() as u64, crc32: crc32fast::hash(bytes), sha256 }
    }

    /// Compares the size and the checksum. A cryptographic hash of a library would take longer than
    /// all else in loading it, and who can alter the file can alter the manifest.
    pub(crate) fn check(&self, path: &Path) -> Result<(), String> {
        let (shown, needed) = (path.display(), self.size);
        let unreadable = |cause: io::Error| format!("cannot read {shown}: {cause}");
        let size = path.metadata().map_err(unreadable)?.len();
        if size != needed {
            return Err(format!(
                "{shown} is truncated or altered: it has {size} bytes, but the manifest says {needed}"
            ));
        }
        let mut file = File::open(path).map_err(unreadable)?.take(size);
        let (mut checksum, mut buffer) = (crc32fast::Hasher::new(), vec![0; 128 << 10]);
        loop {
            match file.read(&mut buffer) {
                Ok(0) if checksum.clone().finalize() == self.crc32 => return Ok(()),
                Ok(0) => {
                    return Err(format!("{shown} is altered: its checksum is not the manifest's"));
                }
                Ok(count) => checksum.update(&buffer[..count]),
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(unreadable(cause)),
            }
        }
    }
}
