//! Loads a bundle.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::{fmt, fs};

use opsmith_runtime::__private::interface::Interface;
use opsmith_runtime::__private::{file_error, precompiled, unknown_op};
use opsmith_runtime::{DynOp, Result};

use crate::interface::interface;
use crate::library::connect;
use crate::manifest::{MANIFEST, Manifest, own_target};

/// The ops of a folder that `opsmith bundle` made.
///
/// They are called by name, on the CPU or a GPU, and are recorded on the tape like any others.
/// Nothing is compiled. The library stays loaded until the process ends.
///
/// ```no_run
/// # use opsmith_runtime as opsmith;
/// use opsmith::{Arguments, Device, Rank2, Tensor};
///
/// // SAFETY: we built this bundle ourselves.
/// let bundle = unsafe { opsmith_bundle::Bundle::load("dist/detect") }?;
/// let device = Device::best();
/// let x: Tensor<f32, Rank2> = Tensor::from_vec(vec![1.0, 2.0], [1, 2], &device)?;
/// let arguments = Arguments::new().input("x", x).attribute("axis", -1);
/// let outputs = bundle.op("softmax")?.call(arguments, &device)?;
/// let y: Tensor<f32, Rank2> = outputs[0].typed()?;
/// # Ok::<(), opsmith::Error>(())
/// ```
#[derive(Clone)]
pub struct Bundle {
    folder: PathBuf,
    manifest: Arc<Manifest>,
    ops: &'static [DynOp],
}

impl Bundle {
    /// Checks the manifest and the library, and opens that. Loading a bundle again is harmless.
    ///
    /// A CUDA kernel's file is checked when the kernel is first launched.
    ///
    /// # Safety
    /// This runs the bundle's machine code. The checks find damage, not malice, so the bundle must
    /// be one that you trust.
    ///
    /// # Errors
    /// If the folder is no bundle, is damaged, has a newer format, is for another system, or has
    /// been built again since this process first loaded it.
    pub unsafe fn load(folder: impl AsRef<Path>) -> Result<Self> {
        /// The hash and the ops of the library at each path.
        static LOADED: Mutex<BTreeMap<PathBuf, (String, &[DynOp])>> = Mutex::new(BTreeMap::new());

        let given = folder.as_ref();
        let (folder, manifest) = read_manifest(given).map_err(file_error)?;
        let (path, record) = (folder.join(&manifest.library), &manifest.files[&manifest.library]);
        record.check(&path).map_err(file_error)?;

        let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
        let ops = match loaded.get(&path) {
            Some(&(ref hash, ops)) if *hash == record.sha256 => ops,
            Some(_) => {
                return Err(file_error(format!(
                    "{} has changed since this process loaded it, and a library cannot be replaced: \
                     restart the program, or load the new bundle from another folder",
                    path.display()
                )));
            }
            None => {
                // A library that is opened stays, so whatever can be refused without it is first.
                let interfaces = interfaces(&manifest, given)?;
                // SAFETY: the caller trusts the library.
                let library = unsafe { connect(&path) }?;
                let ops = manifest.ops.iter().zip(interfaces).map(|(op, interface)| {
                    library.op(interface, op.signature.clone().leak(), op.docs.clone().leak())
                });
                let ops: &[DynOp] = ops.collect::<Result<Vec<_>>>()?.leak();
                loaded.entry(path).or_insert((record.sha256.clone(), ops)).1
            }
        };
        Ok(Self { folder, manifest: Arc::new(manifest), ops })
    }

    /// The name of the crate that it was built from.
    pub fn name(&self) -> &str {
        &self.manifest.name
    }

    /// What it holds CUDA kernels for, as `sm_80` or `compute_80`. Nothing, if it is for the CPU alone.
    pub fn architectures(&self) -> impl ExactSizeIterator<Item = &str> {
        self.manifest.cuda.iter().map(String::as_str)
    }

    /// All its ops.
    pub fn ops(&self) -> &[DynOp] {
        self.ops
    }

    /// The op of this name.
    ///
    /// # Errors
    /// If it has none. The message suggests the nearest name.
    pub fn op(&self, name: &str) -> Result<DynOp> {
        let found = self.ops.iter().find(|op| op.op().name() == name).copied();
        let names = self.ops.iter().map(|op| op.op().name());
        found.ok_or_else(|| unknown_op(self.folder.display(), name, names))
    }

    /// Reads every file, also those that loading does not need.
    ///
    /// # Errors
    /// If one is missing, truncated or altered.
    pub fn verify(&self) -> Result<()> {
        let mut files = self.manifest.files.iter();
        files.try_for_each(|(name, it)| it.check(&self.folder.join(name))).map_err(file_error)?;
        precompiled::verify(&self.folder.join("cuda"))
    }
}

/// With the folder's absolute path, by which the library finds its kernels.
fn read_manifest(folder: &Path) -> Result<(PathBuf, Manifest), String> {
    let path = folder.join(MANIFEST);
    let (shown, read) = (path.display(), || Ok((folder.canonicalize()?, fs::read(&path)?)));
    let (absolute, bytes) = read().map_err(|cause: std::io::Error| {
        format!("{} is not a bundle: cannot read {shown}: {cause}", folder.display())
    })?;
    let manifest = Manifest::parse(&bytes).map_err(|problem| format!("{shown} {problem}"))?;
    if manifest.target != own_target() {
        let (folder, target) = (folder.display(), &manifest.target);
        return Err(format!("the bundle {folder} is for {target}, but this is {}", own_target()));
    }
    Ok((absolute, manifest))
}

fn interfaces(manifest: &Manifest, folder: &Path) -> Result<Vec<&'static Interface>> {
    let interfaces = manifest.ops.iter().map(|op| {
        interface(op).map_err(|problem| {
            let path = folder.join(MANIFEST);
            file_error(format!("{} is malformed: in `{}`, {problem}", path.display(), op.name))
        })
    });
    interfaces.collect()
}

impl fmt::Debug for Bundle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Bundle({}, {} ops, {})", self.name(), self.ops.len(), self.folder.display())
    }
}
