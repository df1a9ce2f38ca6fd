//! Where tensors live and ops run.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use crate::cpu::memory;
use crate::cuda::{Driver, Gpu};
use crate::error::{Error, Report, Result, Site};
use crate::simd::SimdLevel;

/// The CPU, or a GPU and a stream on it, with the settings that ops run under.
///
/// Two devices are equal if they hold the same memory, whatever their settings. An op's tensors
/// must be on equal devices; it runs, and leaves its outputs, under the settings of the first.
#[derive(Clone)]
pub struct Device {
    cuda: Option<Arc<Cuda>>,
    simd: Option<SimdLevel>,
    deterministic: bool,
}

struct Cuda {
    driver: Driver,
    index: usize,
    gpu: Arc<Gpu>,
}

impl Device {
    /// The CPU, with the widest SIMD that it has.
    pub const fn cpu() -> Self {
        Self { cuda: None, simd: None, deterministic: false }
    }

    /// The CPU, held to one SIMD level.
    ///
    /// # Errors
    /// If this processor lacks that level.
    #[track_caller]
    pub fn cpu_with(level: SimdLevel) -> Result<Self> {
        if !SimdLevel::available().contains(&level) {
            let report = Report::new(format!("this processor does not have {level}"));
            return Err(Error::Device(report).at(Site::caller("Device::cpu_with")));
        }
        Ok(Self { simd: Some(level), ..Self::cpu() })
    }

    /// The GPU of this number.
    ///
    /// # Errors
    /// If there is no driver or no such GPU. The message says what is missing.
    #[track_caller]
    pub fn cuda(index: usize) -> Result<Self> {
        Site::caller("Device::cuda").run(|| Self::open(Driver::Real, index))
    }

    /// A simulated GPU, which runs the CUDA kernels on the CPU, slowly and with checks.
    ///
    /// # Errors
    /// Without the `sim` feature, or if this process already uses a real GPU.
    #[track_caller]
    pub fn sim() -> Result<Self> {
        Site::caller("Device::sim").run(|| Self::open(Driver::Sim, 0))
    }

    /// The first GPU if there is one, and otherwise the CPU.
    pub fn best() -> Self {
        Self::open(Driver::Real, 0).unwrap_or_else(|_| Self::cpu())
    }

    /// Each GPU is opened once, so that all its tensors share a stream and need no events.
    fn open(driver: Driver, index: usize) -> Result<Self> {
        static OPEN: Mutex<Vec<Arc<Cuda>>> = Mutex::new(Vec::new());
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        let cuda = match open.iter().find(|cuda| (cuda.driver, cuda.index) == (driver, index)) {
            Some(cuda) => Arc::clone(cuda),
            None => {
                let cuda = Arc::new(Cuda { driver, index, gpu: Gpu::open(driver, index)? });
                open.push(Arc::clone(&cuda));
                cuda
            }
        };
        Ok(Self { cuda: Some(cuda), ..Self::cpu() })
    }

    /// A GPU whose work is queued on another library's stream. Each stream is a device of its own.
    ///
    /// # Safety
    /// As for [`Gpu::borrow`].
    pub(crate) unsafe fn on_stream(
        driver: Driver,
        index: usize,
        stream: *mut std::ffi::c_void,
    ) -> Result<Self> {
        static BORROWED: Mutex<Vec<Arc<Cuda>>> = Mutex::new(Vec::new());
        let mut borrowed = BORROWED.lock().unwrap_or_else(PoisonError::into_inner);
        let cuda = match borrowed.iter().find(|it| (it.index, it.gpu.stream()) == (index, stream)) {
            Some(cuda) => Arc::clone(cuda),
            None => {
                // SAFETY: the caller vouches for the stream.
                let gpu = unsafe { Gpu::borrow(driver, index, stream) }?;
                borrowed.push(Arc::new(Cuda { driver, index, gpu }));
                Arc::clone(&borrowed[borrowed.len() - 1])
            }
        };
        Ok(Self { cuda: Some(cuda), ..Self::cpu() })
    }

    pub(crate) fn cuda_index(&self) -> Option<usize> {
        self.cuda.as_ref().map(|cuda| cuda.index)
    }

    /// This device, set to sum in a fixed order, so that a call always gives the same bits.
    ///
    /// The CPU does so anyway. On a GPU it replaces atomics by slower code.
    #[must_use]
    pub fn deterministic(&self) -> Self {
        Self { deterministic: true, ..self.clone() }
    }

    /// Whether a call always gives the same bits.
    pub fn is_deterministic(&self) -> bool {
        self.deterministic || self.is_cpu()
    }

    /// Whether this is the CPU.
    #[inline]
    pub fn is_cpu(&self) -> bool {
        self.cuda.is_none()
    }

    /// Whether this runs CUDA kernels, on a GPU or on the simulator.
    #[inline]
    pub fn is_cuda(&self) -> bool {
        self.cuda.is_some()
    }

    /// Waits until all work queued on this device is done.
    ///
    /// # Errors
    /// If the driver reports a failure.
    #[track_caller]
    pub fn synchronize(&self) -> Result<()> {
        Site::caller("synchronize").run(|| Ok(self.gpu().map_or(Ok(()), Gpu::synchronize)?))
    }

    /// Returns the memory that is kept for reuse to the system.
    ///
    /// # Errors
    /// If the driver reports a failure.
    #[track_caller]
    pub fn empty_cache(&self) -> Result<()> {
        match self.gpu() {
            Some(gpu) => Site::caller("empty_cache").run(|| Ok(gpu.empty_cache()?)),
            None => {
                memory::empty_cache();
                Ok(())
            }
        }
    }

    #[inline]
    pub(crate) fn gpu(&self) -> Option<&Gpu> {
        self.cuda.as_ref().map(|cuda| &*cuda.gpu)
    }

    /// The level for CPU kernels. The processor has it.
    #[inline]
    pub(crate) fn level(&self) -> SimdLevel {
        self.simd.unwrap_or_else(SimdLevel::best)
    }
}

impl PartialEq for Device {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.cuda.as_ref().map(Arc::as_ptr) == other.cuda.as_ref().map(Arc::as_ptr)
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.cuda.as_deref() {
            None => f.write_str("cpu"),
            Some(Cuda { driver: Driver::Sim, .. }) => f.write_str("sim"),
            Some(Cuda { index, .. }) => write!(f, "cuda:{index}"),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")?;
        if let Some(level) = self.simd {
            write!(f, " ({level})")?;
        }
        if self.deterministic { f.write_str(" (deterministic)") } else { Ok(()) }
    }
}
