//! Traits that the public types have only through their private fields, and must keep.

use opsmith::testing::{Failure, OpCheck};
use opsmith::{
    Arguments, Device, DynCall, DynOp, DynTensor, Error, Gradients, Op, Rank2, Saved, Slice, Tensor,
};

const fn crosses_threads<T: Send + Sync + 'static>() {}

const _: () = {
    crosses_threads::<(Tensor<f32, Rank2>, DynTensor, Device, Slice)>();
    crosses_threads::<(Gradients, Saved<()>)>();
    crosses_threads::<(Op, DynOp, DynCall, Arguments)>();
    crosses_threads::<(Error, Failure, OpCheck)>();
    #[cfg(feature = "safetensors")]
    crosses_threads::<opsmith::safetensors::Tensors>();
};
