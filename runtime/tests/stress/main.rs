//! The runtime under load and at its limits, on the CPU.
//!
//! The pool's counts are the whole process's, so the tests take turns.

extern crate opsmith_runtime as opsmith;

mod memory;
mod sizes;
mod threads;

use std::sync::{Mutex, MutexGuard, PoisonError};

fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}
