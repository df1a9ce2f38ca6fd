//! The procedural macros of opsmith.
//!
//! This crate is internal to opsmith, and has no stable API. Use the macros through `opsmith`.

use opsmith_gen::expand;
use proc_macro::TokenStream;

/// Makes a function in the op language into a tensor op.
///
/// It expands to a typed function that is recorded for backward, and to a module of the same name
/// with `forward`, `backward`, `infer` and `OP`. The gradient, the CPU code and the CUDA source are
/// all derived from the body. `#[op(backward = other_op)]` replaces the derived gradient.
#[proc_macro_attribute]
pub fn op(options: TokenStream, item: TokenStream) -> TokenStream {
    expand::op(options.into(), item.into()).into()
}

/// Makes a function in the op language callable from the bodies of ops, where it is inlined.
///
/// A helper takes and returns scalars, arrays, tuples and tensors. Host code cannot call it.
/// `#[op::helper(derivative = slope)]` replaces the derivative of a scalar helper by another helper,
/// which takes the same arguments and returns the partial derivatives.
#[proc_macro_attribute]
pub fn helper(options: TokenStream, item: TokenStream) -> TokenStream {
    expand::helper(options.into(), item.into()).into()
}

/// Gives a struct the method `call`, which runs an op with the struct's fields as its scalars.
///
/// `#[op(forward = ..)]` follows the derive. Its value is the path of an op, whose scalar parameters
/// take the fields of the same names, or a closure in the op language that reads `self.field`.
/// `#[op(default = ..)]` on any field also derives `Default`.
#[proc_macro_derive(Op, attributes(op))]
pub fn derive_op(item: TokenStream) -> TokenStream {
    expand::derive(item.into()).into()
}

/// Exports ops from a shared library, which `opsmith bundle` makes into a kernel bundle.
///
/// ```text
/// opsmith::bundle!(my_op, opsmith::ops::nms);
/// ```
///
/// | item | exports |
/// |---|---|
/// | `path::to::op` | that op, for every element type that it allows |
/// | `op<f32 \| f16, _>` | that op, with these types for its first type parameter and any for its second |
/// | `opsmith::ops::*` | every op of the library that is not named as well |
/// | `types = [f32, i64]` | nothing, but narrows each type parameter that has no list of its own |
///
/// A crate may use it once.
#[proc_macro]
pub fn bundle(ops: TokenStream) -> TokenStream {
    expand::bundle(ops.into()).into()
}

/// Carries on with an expansion that had to ask for the definitions of its callees.
#[doc(hidden)]
#[proc_macro]
pub fn resume(tokens: TokenStream) -> TokenStream {
    expand::resume(tokens.into()).into()
}
