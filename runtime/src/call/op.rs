//! An op's description, for tools.

use std::fmt;

use super::arguments::{Arguments, Parsed};
use super::infer::InferredShape;
use super::interface::{self, AxisKind, Interface, Passing, Portable, ShapeRule, TypeRef};
use crate::abi::{Remote, Text};
use crate::cuda::CudaKernel;
use crate::element::DType;
use crate::error::{Error, Report, Result, Site};

/// What `#[op]` knows about an op, as its `OP`. Reading it compiles no kernel.
pub struct Op {
    description: Description,
    /// Present if its code lies in a loaded bundle.
    remote: Option<&'static Remote>,
}

/// The contents of an [`Op`].
#[allow(missing_docs)]
pub struct Description {
    pub rule: &'static ShapeRule,
    pub docs: &'static str,
    pub signature: &'static str,
    pub ir: &'static str,
    pub plan: &'static str,
    pub rust: &'static str,
    pub cuda: &'static [CudaKernel],
    pub portable: &'static Portable,
}

impl Description {
    /// Hides the fields.
    pub const fn into_op(self) -> Op {
        Op { description: self, remote: None }
    }

    /// The fields of an op.
    pub const fn of(op: &Op) -> &Self {
        &op.description
    }
}

/// One named argument of a call by name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Param {
    /// Its name. That of a type or a rank parameter is in lower case.
    pub name: String,
    /// What it takes.
    pub kind: ParamKind,
}

/// What a [`Param`] takes. All but tensors are attributes, given as text.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ParamKind {
    /// A tensor, or several.
    #[non_exhaustive]
    Tensor {
        /// The element types that it accepts.
        dtypes: Vec<DType>,
        /// Whether it may be left out.
        optional: bool,
        /// Whether it is a list.
        list: bool,
        /// Whether the op updates it in place.
        mutable: bool,
        /// Whether it has a gradient, if it and an output are floats.
        differentiable: bool,
    },
    /// A number or a `bool`, as `0.5` or `true`; or an array of them, as `7,7`.
    #[non_exhaustive]
    Scalar {
        /// Its type in the signature.
        type_name: &'static str,
        /// The length, if it is an array.
        length: Option<usize>,
    },
    /// The number of an axis. A negative one counts from the end.
    #[non_exhaustive]
    Axis,
    /// An element type that no required input fixes, as `f16`.
    #[non_exhaustive]
    Type,
    /// The rank of a group. It may be left out if the shapes tell it.
    #[non_exhaustive]
    Rank,
}

/// The source of one CUDA kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CudaSource {
    /// The name of its `__global__` function.
    pub name: String,
    /// A whole translation unit, which needs no header.
    pub text: String,
}

impl Op {
    pub(crate) fn remote(description: Description, remote: &'static Remote) -> Self {
        Self { description, remote: Some(remote) }
    }

    pub(crate) fn in_bundle(&self) -> Option<&'static Remote> {
        self.remote
    }

    pub(crate) fn interface(&self) -> &'static Interface {
        self.description.rule.interface
    }

    /// Its name.
    pub fn name(&self) -> &'static str {
        self.interface().name
    }

    /// Its author's doc comment.
    pub fn docs(&self) -> &'static str {
        self.description.docs
    }

    /// Its signature on one line, as the author spelled it.
    pub fn signature(&self) -> &'static str {
        self.description.signature
    }

    /// Each type parameter's name, and the types that it allows.
    pub fn type_params(&self) -> impl ExactSizeIterator<Item = (&'static str, &'static [DType])> {
        self.interface().type_params.iter().map(|param| (param.name, param.allowed))
    }

    /// What a call by name takes: the parameters in their order, then types and ranks.
    pub fn params(&self) -> Vec<Param> {
        let interface = self.interface();
        let named = |name: &str, kind| Param { name: name.to_lowercase(), kind };
        let own = (interface.params.iter())
            .map(|param| Param { name: param.name.to_owned(), kind: self.kind(&param.kind) });
        let types =
            self.open_types().map(|at| named(interface.type_params[at].name, ParamKind::Type));
        let ranks = self.rank_axes().map(|axis| named(interface.axes[axis].name, ParamKind::Rank));
        own.chain(types).chain(ranks).collect()
    }

    /// The type parameters that a call may have to state.
    pub(crate) fn open_types(&self) -> impl Iterator<Item = usize> {
        (0..self.interface().type_params.len()).filter(|&at| !self.is_fixed_by_inputs(at))
    }

    /// The axes that are the ranks of groups.
    pub(crate) fn rank_axes(&self) -> impl Iterator<Item = usize> {
        let axes = self.interface().axes;
        (0..axes.len()).filter(|&axis| axes[axis].kind == AxisKind::Rank)
    }

    fn is_fixed_by_inputs(&self, type_param: usize) -> bool {
        let mut tensors = self.interface().tensors();
        tensors
            .any(|(_, it)| it.ty == TypeRef::Param(type_param) && it.passing != Passing::Optional)
    }

    fn kind(&self, kind: &interface::ParamKind) -> ParamKind {
        let types = self.interface().type_params;
        match *kind {
            interface::ParamKind::Tensor(ref tensor) => ParamKind::Tensor {
                dtypes: match tensor.ty {
                    TypeRef::Fixed(dtype) => vec![dtype],
                    TypeRef::Param(position) => types[position].allowed.to_vec(),
                },
                optional: tensor.passing == Passing::Optional,
                list: matches!(tensor.passing, Passing::List(_)),
                mutable: tensor.passing == Passing::Mutable,
                differentiable: tensor.differentiable,
            },
            interface::ParamKind::Scalar { ty, length } => {
                let type_name = match ty {
                    None => "usize",
                    Some(TypeRef::Fixed(dtype)) => dtype.name(),
                    Some(TypeRef::Param(position)) => types[position].name,
                };
                ParamKind::Scalar { type_name, length }
            }
            interface::ParamKind::Axis(_) => ParamKind::Axis,
        }
    }

    /// How many tensors a call by name gives: those returned, then one for each `&mut` parameter.
    pub fn outputs(&self) -> usize {
        self.interface().outputs.len()
    }

    /// The shape of each of those, from the shapes of the inputs.
    ///
    /// # Errors
    /// If a call with these shapes and attributes would be refused before any work.
    pub fn infer(&self, arguments: &Arguments<Vec<usize>>) -> Result<Vec<InferredShape>> {
        let site = self.site();
        let parsed = site.run(|| Parsed::new(self, arguments.clone(), |_| None))?;
        if let Some(remote) = self.remote {
            let shapes = site.run(|| remote.infer(self, &parsed))?;
            return Ok(shapes.into_iter().map(InferredShape).collect());
        }
        let shapes: Vec<Vec<&[usize]>> =
            parsed.inputs.iter().map(|items| items.iter().map(Vec::as_slice).collect()).collect();
        let args = parsed.scalars.args(shapes.iter().map(|shapes| super::Arg::Shapes(shapes)));
        self.description.rule.infer_at(site, &parsed.dtypes, &parsed.ranks, &args)
    }

    /// Both directions in the compiler's intermediate form, for `opsmith show`.
    #[doc(hidden)]
    pub fn ir(&self) -> &'static str {
        self.remote.map_or(self.description.ir, |remote| remote.text(Text::Ir))
    }

    /// The kernels, saved values and checks, in words that any version may change.
    pub fn plan(&self) -> &'static str {
        self.remote.map_or(self.description.plan, |remote| remote.text(Text::Plan))
    }

    /// The generated host code and CPU kernels, as unformatted Rust, for `opsmith show`.
    #[doc(hidden)]
    pub fn rust(&self) -> &'static str {
        self.remote.map_or(self.description.rust, |remote| remote.text(Text::Rust))
    }

    /// Each CUDA kernel, for one type for each type parameter.
    ///
    /// They are for reading and compiling: their number, names and parameters may change.
    ///
    /// # Errors
    /// If the op does not allow those types.
    pub fn cuda_sources(&self, dtypes: &[DType]) -> Result<Vec<CudaSource>> {
        let allows = |((_, allowed), dtype): ((_, &[DType]), _)| allowed.contains(dtype);
        if dtypes.len() != self.type_params().len() || !self.type_params().zip(dtypes).all(allows) {
            let given: Vec<_> = dtypes.iter().map(|dtype| dtype.name()).collect();
            let message =
                format!("the types [{}] do not fit `{}`", given.join(", "), self.signature());
            return Err(Error::Type(Report::new(message)).at(self.site()));
        }
        if let Some(remote) = self.remote {
            return self.site().run(|| remote.cuda_sources(dtypes));
        }
        let source = |kernel: &CudaKernel| CudaSource {
            name: kernel.name.to_owned(),
            text: kernel.source(dtypes),
        };
        Ok(self.description.cuda.iter().map(source).collect())
    }

    /// A call by name comes from a file or another language, where a line of Rust means nothing.
    pub(crate) fn site(&self) -> Site {
        Site { op: self.name(), location: None }
    }
}

impl fmt::Debug for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Op({})", self.signature())
    }
}
