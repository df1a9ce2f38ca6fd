//! Rewrites the constructs that later steps do not know into ones that they do.

mod batch;
mod elect;
mod empty;
mod record;

use crate::ir::Func;

pub use batch::intrinsics as batch_intrinsics;
pub use empty::{excuse_empty_outputs, skips_empty_outputs};

/// After this, only the host's branches enclose an intrinsic, and only additions meet in one element.
pub fn lower(func: &mut Func, has_backward: bool) -> syn::Result<()> {
    batch::intrinsics(func)?;
    record::inexact_updates(func);
    elect::winners(func, has_backward);
    Ok(())
}
