//! Named tensors in the safetensors format, which PyTorch, JAX, Paddle and candle read too.
//!
//! ```
//! # use opsmith_runtime as opsmith;
//! use opsmith::safetensors::Tensors;
//! use opsmith::{Device, Rank2, Tensor};
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("model.safetensors");
//! let cpu = Device::cpu();
//! let weight = Tensor::<f32, _>::randn([4, 3], 0, &cpu)?;
//! let mut model = Tensors::new();
//! model.insert("head.weight", &weight);
//! model.save(&path)?;
//!
//! let loaded: Tensor<f32, Rank2> = Tensors::load(&path, &cpu)?.get("head.weight")?;
//! assert_eq!(loaded.to_vec()?, weight.to_vec()?);
//! # Ok::<(), opsmith::Error>(())
//! ```

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::{fs, io};

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensorError, SafeTensors};

use crate::device::Device;
use crate::element::{DType, Element};
use crate::error::{Error, Report, Result, Site, file_error};
use crate::rank::Rank;
use crate::spelling::suggestion;
use crate::tensor::{DynTensor, Tensor};

const _: () = assert!(cfg!(target_endian = "little"), "safetensors files are little-endian");

/// The header keeps the metadata under this key, beside the tensors' names.
const METADATA_KEY: &str = "__metadata__";
/// How many names the message for a missing one lists.
const NAMES_SHOWN: usize = 8;

/// What a safetensors file holds: tensors by name, and metadata as text.
///
/// The tensors share their storage with those that were inserted, and are off the tape.
#[derive(Clone, Debug, Default)]
pub struct Tensors {
    tensors: BTreeMap<String, DynTensor>,
    metadata: BTreeMap<String, String>,
}

impl Tensors {
    /// No tensors.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a tensor of any type, layout and device, and returns the one that had this name.
    pub fn insert(
        &mut self,
        name: impl Into<String>,
        tensor: impl AsRef<DynTensor>,
    ) -> Option<DynTensor> {
        self.tensors.insert(name.into(), tensor.as_ref().detach())
    }

    /// The tensor of this name.
    ///
    /// # Errors
    /// If there is none, its element type is not `T`, or its rank is not `R`.
    #[track_caller]
    pub fn get<T: Element, R: Rank>(&self, name: &str) -> Result<Tensor<T, R>> {
        Site::caller("Tensors::get").run(|| {
            let tensor = self.get_dyn(name).ok_or_else(|| self.missing(name))?;
            let checked = tensor.check_type(T::DTYPE, R::RANK);
            checked.map_err(|error| error.within(format_args!("cannot take `{name}`")))?;
            Ok(Tensor::wrap(tensor.clone()))
        })
    }

    /// The tensor of this name, whatever its type.
    pub fn get_dyn(&self, name: &str) -> Option<&DynTensor> {
        self.tensors.get(name)
    }

    /// Each tensor, in the order of the names.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &DynTensor)> {
        self.tensors.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    /// Stores a text beside the tensors, and returns the one that had this key.
    pub fn insert_metadata(
        &mut self,
        key: impl Into<String>,
        text: impl Into<String>,
    ) -> Option<String> {
        self.metadata.insert(key.into(), text.into())
    }

    /// The text under this key.
    pub fn get_metadata(&self, key: &str) -> Option<&str> {
        self.metadata.get(key).map(String::as_str)
    }

    /// Each key and its text, in the order of the keys.
    pub fn metadata(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.metadata.iter().map(|(key, text)| (key.as_str(), text.as_str()))
    }

    /// Reads a file onto `device`.
    ///
    /// # Errors
    /// If it cannot be read, is cut short or malformed, or holds a type that no tensor can.
    #[track_caller]
    pub fn load(path: impl AsRef<Path>, device: &Device) -> Result<Self> {
        let path = path.as_ref();
        Site::caller("Tensors::load").run(|| {
            let shown = path.display().to_string();
            let unreadable = |cause| file_error(format!("cannot read {shown}: {cause}"));
            Self::parse(&fs::read(path).map_err(unreadable)?, &shown, device)
        })
    }

    /// Like [`load`](Self::load), from a file's contents.
    ///
    /// # Errors
    /// If they are cut short or malformed, or hold a type that no tensor can.
    #[track_caller]
    pub fn from_bytes(bytes: &[u8], device: &Device) -> Result<Self> {
        Site::caller("Tensors::from_bytes").run(|| Self::parse(bytes, "the data", device))
    }

    /// Writes the whole file, or leaves `path` as it was. A file that is replaced keeps its permissions.
    ///
    /// # Errors
    /// If the file cannot be written, a tensor is named `__metadata__`, or a device fails.
    #[track_caller]
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let (path, site) = (path.as_ref(), Site::caller("Tensors::save"));
        let on_host = self.on_host(site)?;
        self.replace(path, on_host).map_err(|cause| {
            let cause = match cause {
                SafeTensorError::IoError(cause) => cause.to_string(),
                other => other.to_string(),
            };
            file_error(format!("cannot write {}: {cause}", path.display())).at(site)
        })
    }

    /// What [`save`](Self::save) would write.
    ///
    /// # Errors
    /// If a tensor is named `__metadata__`, or a device fails.
    #[track_caller]
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let site = Site::caller("Tensors::to_bytes");
        safetensors::serialize(self.on_host(site)?, self.header_metadata())
            .map_err(|cause| file_error(cause.to_string()).at(site))
    }

    fn parse(bytes: &[u8], source: &str, device: &Device) -> Result<Self> {
        let malformed = |cause| {
            let size = bytes.len();
            file_error(format!(
                "{source}, of {size} bytes, is not a whole safetensors file: {cause}"
            ))
        };
        let (_, header) = SafeTensors::read_metadata(bytes).map_err(malformed)?;
        let metadata = header.metadata().clone().into_iter().flatten().collect();
        let mut tensors = BTreeMap::new();
        for (name, view) in SafeTensors::deserialize(bytes).map_err(malformed)?.tensors() {
            let tensor = read(&view, device)
                .map_err(|error| error.within(format_args!("cannot load `{name}` from {source}")));
            tensors.insert(name, tensor?);
        }
        Ok(Self { tensors, metadata })
    }

    fn on_host(&self, site: Site) -> Result<Vec<(&str, Dense)>> {
        if self.tensors.contains_key(METADATA_KEY) {
            let message = format!("the format keeps the name `{METADATA_KEY}` for itself");
            return Err(Error::Argument(Report::new(message).about(METADATA_KEY)).at(site));
        }
        self.iter().map(|(name, tensor)| Ok((name, Dense::of(tensor, site)?))).collect()
    }

    fn header_metadata(&self) -> Option<HashMap<String, String>> {
        (!self.metadata.is_empty()).then(|| self.metadata.clone().into_iter().collect())
    }

    fn replace(&self, path: &Path, tensors: Vec<(&str, Dense)>) -> Result<(), SafeTensorError> {
        let old = fs::metadata(path).ok();
        // A rename would put a file in the place of a device or a pipe.
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            return Ok(fs::write(path, safetensors::serialize(tensors, self.header_metadata())?)?);
        }
        // A rename asks only for the folder's permissions.
        let permissions = old.map(|old| old.permissions());
        if permissions.as_ref().is_some_and(fs::Permissions::readonly) {
            return Err(io::Error::other("the file is read-only").into());
        }
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        // Unlike a plain temporary file, this one gets the permissions that any new file would.
        let create = |draft: &Path| fs::File::create_new(draft);
        let draft = tempfile::Builder::new().make_in(path.parent().unwrap_or(&path), create)?;
        permissions.map_or(Ok(()), |kept| draft.as_file().set_permissions(kept))?;
        safetensors::serialize_to_file(tensors, self.header_metadata(), draft.path())?;
        // After a power cut, the name must not lead to data that never reached the disk.
        draft.as_file().sync_data()?;
        draft.persist(&path).map_err(|failed| failed.error)?;
        Ok(())
    }

    #[cold]
    fn missing(&self, name: &str) -> Error {
        let shown = self.tensors.keys().take(NAMES_SHOWN).map(|name| format!("`{name}`"));
        let known = match (shown.collect::<Vec<_>>().join(", "), self.tensors.len()) {
            (_, 0) => "none".to_owned(),
            (shown, ..=NAMES_SHOWN) => shown,
            (shown, count) => format!("{shown} and {} more", count - NAMES_SHOWN),
        };
        let hint = suggestion(name, self.tensors.keys().map(String::as_str));
        let hint = hint.unwrap_or_else(|| format!("there are {known}"));
        let message = format!("there is no tensor `{name}`; {hint}");
        Error::Argument(Report::new(message).about(name))
    }
}

/// Of equal names, the last stays.
impl<Name: Into<String>, Item: AsRef<DynTensor>> FromIterator<(Name, Item)> for Tensors {
    fn from_iter<Pairs: IntoIterator<Item = (Name, Item)>>(pairs: Pairs) -> Self {
        let detached = |(name, tensor): (Name, Item)| (name.into(), tensor.as_ref().detach());
        Self { tensors: pairs.into_iter().map(detached).collect(), ..Self::default() }
    }
}

/// A tensor on the host with no gaps, so that a file is written straight from its storage.
struct Dense(DynTensor);

impl Dense {
    fn of(tensor: &DynTensor, site: Site) -> Result<Self> {
        if tensor.device.is_cpu() {
            return site.run(|| tensor.dense()).map(Self);
        }
        tensor.moved_to(&Device::cpu(), site).map(Self)
    }
}

impl safetensors::View for Dense {
    fn dtype(&self) -> Dtype {
        stored_as(self.0.dtype)
    }

    fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    fn data(&self) -> Cow<'_, [u8]> {
        self.0.host_bytes().into()
    }

    fn data_len(&self) -> usize {
        self.0.host_bytes().len()
    }
}

fn read(view: &TensorView<'_>, device: &Device) -> Result<DynTensor> {
    let Some(&dtype) = DType::ALL.iter().find(|&&dtype| stored_as(dtype) == view.dtype()) else {
        let known: Vec<_> = DType::ALL.iter().map(|&dtype| stored_as(dtype).to_string()).collect();
        let (found, known) = (view.dtype(), known.join(", "));
        let message = format!("its type is {found}, but must be one of {known}");
        return Err(Error::Type(Report::new(message)));
    };
    DynTensor::from_bytes(view.data(), dtype, view.shape(), device)
}

fn stored_as(dtype: DType) -> Dtype {
    match dtype {
        DType::F16 => Dtype::F16,
        DType::BF16 => Dtype::BF16,
        DType::F32 => Dtype::F32,
        DType::F64 => Dtype::F64,
        DType::U8 => Dtype::U8,
        DType::I32 => Dtype::I32,
        DType::I64 => Dtype::I64,
        DType::Bool => Dtype::BOOL,
    }
}
