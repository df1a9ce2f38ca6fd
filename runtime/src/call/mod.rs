//! The runtime's side of a call to an op.
//!
//! The macro prints an [`interface`] as constant data, and host code over a [`Frame`]. All else
//! about a call happens here, in code that is compiled once and is not generic.

mod arg;
mod arguments;
mod backward;
mod bind;
mod binding;
mod buffers;
pub(crate) mod checks;
mod dynamic;
mod fault;
mod forward;
mod frame;
mod infer;
pub mod interface;
mod intrinsics;
mod launch_cpu;
mod launch_cuda;
mod mismatch;
mod op;
mod product;
mod rearrange;
mod scalars;
mod stateless;
mod types;
mod watch;

pub use arg::{Arg, take, take_optional};
pub use arguments::Arguments;
pub(crate) use arguments::Parsed;
pub use backward::{InputGradients, Saved, backward};
pub(crate) use backward::{Record, check_seed};
pub use buffers::Slot;
pub use checks::defer_checks;
pub use dynamic::{DynCall, DynOp, dynamic};
pub use forward::Call;
pub(crate) use forward::{apply, apply_in_place};
pub use frame::{Frame, Table};
pub use infer::{InferredShape, Size};
pub use op::{CudaSource, Description, Op, Param, ParamKind};
pub use product::Position;
pub(crate) use scalars::{Need, Scalar, ScalarKind, Scalars};
pub(crate) use stateless::{Carried, Placer, Request, Stateless, Tensors};
pub(crate) use types::{Types, one_of};
pub(crate) use watch::{Watch, unwatched};
pub use watch::{find_nan, find_non_finite};
