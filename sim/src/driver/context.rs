//! The primary context, and each thread's stack of current contexts.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::device;
use super::handles::PRIMARY_CONTEXT;
use crate::error::{Result, Status};

static RETAINS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// With one context, a stack is just its depth.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

pub(super) fn retain(device: i32) -> Result<usize> {
    device::check(device)?;
    RETAINS.fetch_add(1, Ordering::AcqRel);
    Ok(PRIMARY_CONTEXT)
}

pub(super) fn release(device: i32) -> Result<()> {
    device::check(device)?;
    let released =
        RETAINS.fetch_update(Ordering::AcqRel, Ordering::Acquire, |count| count.checked_sub(1));
    released
        .map(drop)
        .map_err(|_| Status::InvalidContext.because("the primary context is not retained"))
}

pub(super) fn current() -> Result<usize> {
    device::check(0).map(|()| if DEPTH.get() > 0 { PRIMARY_CONTEXT } else { 0 })
}

pub(super) fn set_current(context: usize) -> Result<()> {
    device::check(0)?;
    if context == 0 {
        DEPTH.set(DEPTH.get().saturating_sub(1));
        return Ok(());
    }
    check(context).map(|()| DEPTH.set(DEPTH.get().max(1)))
}

pub(super) fn push(context: usize) -> Result<()> {
    check(context).map(|()| DEPTH.set(DEPTH.get() + 1))
}

pub(super) fn pop() -> Result<usize> {
    require()?;
    DEPTH.set(DEPTH.get() - 1);
    Ok(PRIMARY_CONTEXT)
}

/// Fails unless the calling thread has a current context.
pub(super) fn require() -> Result<()> {
    match current()? {
        0 => Err(Status::InvalidContext.because("this thread has no current context")),
        context => check(context),
    }
}

fn check(context: usize) -> Result<()> {
    match context == PRIMARY_CONTEXT && RETAINS.load(Ordering::Acquire) > 0 {
        true => Ok(()),
        false => Err(Status::InvalidContext.because(format!("{context:#x} is not a live context"))),
    }
}
