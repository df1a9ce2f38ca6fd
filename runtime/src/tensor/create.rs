//! The constructors.

use std::f64::consts::TAU;

use super::{DynTensor, Layout, Storage, Tensor, bytes_of};
use crate::device::Device;
use crate::element::{DType, Element, Float, Num, bf16, f16};
use crate::error::{Error, Report, Result, Site};
use crate::rank::{Rank, Rank0, Rank1, Shape};

impl<T: Element, R: Rank> Tensor<T, R> {
    /// A tensor of `values`, in row-major order.
    ///
    /// # Errors
    /// If their number does not fit the shape, or memory runs out.
    #[track_caller]
    pub fn from_vec(values: Vec<T>, shape: impl Shape<Rank = R>, device: &Device) -> Result<Self> {
        Self::create(&values, shape.as_ref(), device, Site::caller("from_vec"))
    }

    /// A tensor of `values`, in row-major order.
    ///
    /// # Errors
    /// If their number does not fit the shape, or memory runs out.
    #[track_caller]
    pub fn from_slice(values: &[T], shape: impl Shape<Rank = R>, device: &Device) -> Result<Self> {
        Self::create(values, shape.as_ref(), device, Site::caller("from_slice"))
    }

    /// A tensor of `value(position)`, for each row-major position in turn.
    ///
    /// # Errors
    /// If the shape is too large, or memory runs out.
    #[track_caller]
    pub fn from_fn(
        shape: impl Shape<Rank = R>,
        device: &Device,
        value: impl FnMut(usize) -> T,
    ) -> Result<Self> {
        Self::generate(shape.as_ref(), device, Site::caller("from_fn"), value)
    }

    /// A tensor of zeros, or of `false`.
    ///
    /// # Errors
    /// If the shape is too large, or memory runs out.
    #[track_caller]
    pub fn zeros(shape: impl Shape<Rank = R>, device: &Device) -> Result<Self> {
        let zeros = || DynTensor::zeros(T::DTYPE, shape.as_ref(), device);
        Site::caller("zeros").run(zeros).map(Self::wrap)
    }

    /// A tensor of ones, or of `true`.
    ///
    /// # Errors
    /// If the shape is too large, or memory runs out.
    #[track_caller]
    pub fn ones(shape: impl Shape<Rank = R>, device: &Device) -> Result<Self> {
        Self::filled(from_f64(1.0), shape.as_ref(), device, Site::caller("ones"))
    }

    /// A tensor with `value` everywhere.
    ///
    /// # Errors
    /// If the shape is too large, or memory runs out.
    #[track_caller]
    pub fn full(value: T, shape: impl Shape<Rank = R>, device: &Device) -> Result<Self> {
        Self::filled(value, shape.as_ref(), device, Site::caller("full"))
    }

    /// Zeros with this tensor's shape and device.
    ///
    /// # Errors
    /// If memory runs out.
    #[track_caller]
    pub fn zeros_like(&self) -> Result<Self> {
        let zeros = || DynTensor::zeros(T::DTYPE, self.shape(), self.device());
        Site::caller("zeros_like").run(zeros).map(Self::wrap)
    }

    /// Ones with this tensor's shape and device.
    ///
    /// # Errors
    /// If memory runs out.
    #[track_caller]
    pub fn ones_like(&self) -> Result<Self> {
        Self::filled(from_f64(1.0), self.shape(), self.device(), Site::caller("ones_like"))
    }

    fn create(values: &[T], shape: &[usize], device: &Device, site: Site) -> Result<Self> {
        site.run(|| DynTensor::from_elements(bytes_of(values), T::DTYPE, shape, device))
            .map(Self::wrap)
    }

    fn filled(value: T, shape: &[usize], device: &Device, site: Site) -> Result<Self> {
        site.run(|| DynTensor::repeated(bytes_of(&[value]), T::DTYPE, shape, device)?.dense())
            .map(Self::wrap)
    }

    fn generate(
        shape: &[usize],
        device: &Device,
        site: Site,
        mut value: impl FnMut(usize) -> T,
    ) -> Result<Self> {
        let layout = site.run(|| Layout::dense(shape))?;
        let storage = site.run(|| Storage::new(&Device::cpu(), T::DTYPE, layout.count()))?;
        let elements = storage.address() as *mut T;
        for position in 0..layout.count() {
            // SAFETY: the storage is new, on the host, and has room for every position.
            unsafe { elements.add(position).write(value(position)) };
        }
        if device.is_cpu() {
            return Ok(Self::wrap(DynTensor::new(storage, layout, T::DTYPE, device)));
        }
        let host = DynTensor::new(storage, layout, T::DTYPE, &Device::cpu());
        host.moved_to(device, site).map(Self::wrap)
    }
}

impl<T: Element> Tensor<T, Rank0> {
    /// A tensor of rank 0.
    ///
    /// # Errors
    /// If memory runs out.
    #[track_caller]
    pub fn scalar(value: T, device: &Device) -> Result<Self> {
        Self::create(&[value], &[], device, Site::caller("scalar"))
    }
}

impl<T: Num> Tensor<T, Rank1> {
    /// The numbers `0, 1, .., count - 1`.
    ///
    /// # Errors
    /// If `T` is an integer type that cannot hold them all, or memory runs out.
    #[track_caller]
    pub fn arange(count: usize, device: &Device) -> Result<Self> {
        let site = Site::caller("arange");
        let last = count.saturating_sub(1);
        if !T::DTYPE.holds(last as i64) {
            let report = Report::new(format!("{last} does not fit {}", T::DTYPE)).about("count");
            return Err(Error::Argument(report).at(site));
        }
        Self::generate(&[count], device, site, |position| from_f64(position as f64))
    }
}

impl<T: Float, R: Rank> Tensor<T, R> {
    /// Random numbers, uniform in `0..1`. A seed gives the same ones on every device.
    ///
    /// # Errors
    /// If the shape is too large, or memory runs out.
    #[track_caller]
    pub fn rand(shape: impl Shape<Rank = R>, seed: u64, device: &Device) -> Result<Self> {
        // With no more bits than `T` has, no number rounds up to 1.
        let bits = match T::DTYPE {
            DType::BF16 => bf16::MANTISSA_DIGITS,
            DType::F16 => f16::MANTISSA_DIGITS,
            DType::F32 => f32::MANTISSA_DIGITS,
            _ => f64::MANTISSA_DIGITS,
        };
        let mut random = SplitMix::new(seed);
        let value = |_| from_f64(random.uniform(bits));
        Self::generate(shape.as_ref(), device, Site::caller("rand"), value)
    }

    /// Random numbers from the standard normal distribution. A seed gives the same ones on every device.
    ///
    /// # Errors
    /// If the shape is too large, or memory runs out.
    #[track_caller]
    pub fn randn(shape: impl Shape<Rank = R>, seed: u64, device: &Device) -> Result<Self> {
        let mut random = SplitMix::new(seed);
        Self::generate(shape.as_ref(), device, Site::caller("randn"), |_| from_f64(random.normal()))
    }
}

impl DType {
    /// Whether an integer is in this type's range, if that is narrower than `i64`'s.
    pub(crate) fn holds(self, value: i64) -> bool {
        match self {
            Self::U8 => u8::try_from(value).is_ok(),
            Self::I32 => i32::try_from(value).is_ok(),
            _ => true,
        }
    }
}

/// Rust's `as`, for any element type.
#[inline]
pub(crate) fn from_f64<T: Element>(value: f64) -> T {
    // SAFETY: in each arm, `T` is the type that its `DTYPE` names.
    unsafe {
        use std::mem::transmute_copy;
        match T::DTYPE {
            DType::F16 => transmute_copy(&f16::from_f64(value)),
            DType::BF16 => transmute_copy(&bf16::from_f64(value)),
            DType::F32 => transmute_copy(&(value as f32)),
            DType::F64 => transmute_copy(&value),
            DType::U8 => transmute_copy(&(value as u8)),
            DType::I32 => transmute_copy(&(value as i32)),
            DType::I64 => transmute_copy(&(value as i64)),
            DType::Bool => transmute_copy(&(value != 0.0)),
        }
    }
}

/// The SplitMix64 generator.
#[derive(Debug)]
pub(crate) struct SplitMix(u64);

impl SplitMix {
    /// The seed is mixed first, so that no two nearby seeds give shifted copies of one sequence.
    pub(crate) fn new(seed: u64) -> Self {
        Self(Self(seed).next())
    }

    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub(crate) fn uniform(&mut self, bits: u32) -> f64 {
        (self.next() >> (64 - bits)) as f64 / (1_u64 << bits) as f64
    }

    /// By the Box-Muller transform.
    pub(crate) fn normal(&mut self) -> f64 {
        let radius = (-2.0 * (1.0 - self.uniform(f64::MANTISSA_DIGITS)).ln()).sqrt();
        radius * (TAU * self.uniform(f64::MANTISSA_DIGITS)).cos()
    }
}
