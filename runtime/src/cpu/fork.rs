//! Global state that starts afresh in a forked child.

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering};

/// How many forks lie between the first process and this one.
static GENERATION: AtomicUsize = AtomicUsize::new(0);

/// A lazily made global of which each process has its own.
///
/// A child inherits its parent's memory but only one thread, so locks may be held for ever and
/// workers are gone. It therefore abandons the parent's value without touching it.
pub(super) struct PerProcess<T> {
    current: AtomicPtr<(usize, T)>,
    shares: PhantomData<T>,
}

impl<T: Send + Sync> PerProcess<T> {
    pub(super) const fn new() -> Self {
        Self { current: AtomicPtr::new(ptr::null_mut()), shares: PhantomData }
    }

    /// This process's value. Racing first calls may each run `make`; one result is kept.
    pub(super) fn get(&'static self, make: fn() -> T) -> &'static T {
        loop {
            let current = self.current.load(Ordering::Acquire);
            // SAFETY: the pointer is null or comes from a box that is never freed.
            match unsafe { current.as_ref() } {
                Some((born, value)) if *born == GENERATION.load(Ordering::Relaxed) => return value,
                _ => self.replace(current, make),
            }
        }
    }

    #[cold]
    fn replace(&self, stale: *mut (usize, T), make: fn() -> T) {
        count_forks();
        let fresh = Box::into_raw(Box::new((GENERATION.load(Ordering::Relaxed), make())));
        if self.current.compare_exchange(stale, fresh, Ordering::AcqRel, Ordering::Acquire).is_err()
        {
            // SAFETY: the box was made above and never published.
            drop(unsafe { Box::from_raw(fresh) });
        }
    }
}

/// Unlike `Once`, this cannot be left locked by a fork. Registering twice is harmless.
fn count_forks() {
    static REGISTERED: AtomicBool = AtomicBool::new(false);
    if REGISTERED.load(Ordering::Acquire) {
        return;
    }
    #[cfg(unix)]
    {
        extern "C" fn in_child() {
            GENERATION.fetch_add(1, Ordering::Relaxed);
        }
        // SAFETY: the handler only touches an atomic, which is allowed straight after a fork.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
    REGISTERED.store(true, Ordering::Release);
}
