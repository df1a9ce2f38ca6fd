//! Tensors, the tape and calls, as a user meets them.

extern crate opsmith_runtime as opsmith;

mod allocation;
mod arithmetic;
#[cfg(feature = "ndarray")]
mod arrays;
mod calls;
#[cfg(feature = "sim")]
mod deferred;
#[cfg(feature = "safetensors")]
mod files;
mod gradients;
mod model;
mod promises;
mod views;

use opsmith::{Device, Result};

/// The CPU, and the simulator if this build has it.
fn devices() -> impl Iterator<Item = Device> {
    [Device::cpu()].into_iter().chain(cfg!(feature = "sim").then(|| Device::sim().unwrap()))
}

/// The message of an error, which must name the line of the caller of this function, without that line.
#[track_caller]
fn refusal<T>(result: Result<T>) -> String {
    let caller = std::panic::Location::caller();
    let message = result.err().expect("the call was not refused").to_string();
    let place = format!(" ({}:{})", caller.file(), caller.line());
    message.strip_suffix(&place).unwrap_or_else(|| panic!("`{message}` lacks{place}")).to_owned()
}
