//! A kernel bundle of the whole op library and one op of its own.
//!
//! ```sh
//! opsmith bundle examples/bundle --out dist/example
//! opsmith ops --bundle dist/example
//! ```

use opsmith::prelude::*;

/// Bounds each element smoothly to `-cap..cap`.
#[op]
pub fn soft_cap<T: Float>(x: Tensor<T, [G]>, cap: T) -> Tensor<T, [G]> {
    require!(cap > 0.0, "`cap` is {cap}, but must be positive");
    tensor(|g: G| cap * (x[g] / cap).tanh())
}

opsmith::bundle!(soft_cap, opsmith::ops::*);
