//! Shape inference: a call's checks and output shapes, with no data and no device.

use std::fmt;

use super::arg::Arg;
use super::binding::Binding;
use super::buffers::Buffers;
use super::frame::Frame;
use super::interface::{AxisKind, Extent, ShapeRule};
use crate::device::Device;
use crate::element::DType;
use crate::error::{Result, Site};
use crate::tensor::{Dims, check_shape};

/// The size of one axis of an output, as far as shapes and scalars tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Size {
    /// It is known.
    Exact(usize),
    /// It depends on the data, and is no more than this.
    AtMost(usize),
    /// It depends on the data, and no bound is known.
    Unknown,
}

/// An output's shape, as far as shapes and scalars tell. It prints as `[<=112, 4]`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct InferredShape(pub(super) Vec<Size>);

impl InferredShape {
    /// The size of each axis.
    pub fn sizes(&self) -> &[Size] {
        &self.0
    }

    /// The shape, unless some size depends on the data.
    pub fn exact(&self) -> Option<Vec<usize>> {
        self.0
            .iter()
            .map(|size| if let Size::Exact(size) = *size { Some(size) } else { None })
            .collect()
    }
}

impl ShapeRule {
    /// The shapes of the first `N` outputs. Every type parameter is taken to be `f32`.
    ///
    /// # Errors
    /// If a call with these shapes and scalars would be refused before any work.
    #[track_caller]
    pub fn infer<const N: usize>(
        &self,
        ranks: &[(usize, usize)],
        args: &[Arg<'_>],
    ) -> Result<[InferredShape; N]> {
        let dtypes = vec![DType::F32; self.interface.type_params.len()];
        let mut shapes = self.infer_at(Site::caller(self.interface.name), &dtypes, ranks, args)?;
        Ok(std::array::from_fn(|_| shapes.remove(0)))
    }

    pub(super) fn infer_at(
        &self,
        site: Site,
        dtypes: &[DType],
        ranks: &[(usize, usize)],
        args: &[Arg<'_>],
    ) -> Result<Vec<InferredShape>> {
        Ok(self.bind_and_infer(site, dtypes, ranks, args)?.1)
    }

    /// Also gives the binding, with no size that the data decides.
    pub(super) fn bind_and_infer(
        &self,
        site: Site,
        dtypes: &[DType],
        ranks: &[(usize, usize)],
        args: &[Arg<'_>],
    ) -> Result<(Binding, Vec<InferredShape>)> {
        site.run(|| {
            let mut binding = Binding::new(self.interface, dtypes, site);
            binding.bind_arguments(args, ranks)?;
            let (device, mut buffers) = (Device::cpu(), Buffers::default());
            (self.sizes)(&mut Frame::new(&mut binding, &device, &mut buffers))?;
            let exact = binding.clone();
            // The call may well succeed though a bound overflows. Its axis is then just unknown.
            let _ = (self.bounds)(&mut Frame::new(&mut binding, &device, &mut buffers));
            let shapes =
                self.interface.outputs.iter().map(|output| shape(output.shape, &exact, &binding));
            let shapes = shapes.collect::<Result<_>>()?;
            Ok((exact, shapes))
        })
    }
}

fn shape(extents: &[Extent], exact: &Binding, bounded: &Binding) -> Result<InferredShape> {
    let (mut sizes, mut least) = (Vec::new(), Dims::new());
    for &extent in extents {
        let known = least.len();
        exact.expand(extent, 0, &mut least);
        match extent {
            Extent::Axis(axis)
                if exact.interface.axes[axis].kind == AxisKind::DataDependent
                    && exact.axes[axis].size().is_none() =>
            {
                sizes.push(bounded.axes[axis].size().map_or(Size::Unknown, Size::AtMost));
            }
            _ => sizes.extend(least[known..].iter().map(|&size| Size::Exact(size))),
        }
    }
    check_shape(&least)?;
    Ok(InferredShape(sizes))
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(size) => write!(f, "{size}"),
            Self::AtMost(size) => write!(f, "<={size}"),
            Self::Unknown => f.write_str("?"),
        }
    }
}

impl fmt::Display for InferredShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}]", self.0.iter().map(Size::to_string).collect::<Vec<_>>().join(", "))
    }
}

impl fmt::Debug for InferredShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<const N: usize> PartialEq<[usize; N]> for InferredShape {
    fn eq(&self, shape: &[usize; N]) -> bool {
        self.0 == shape.map(Size::Exact)
    }
}
