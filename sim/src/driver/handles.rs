//! Opaque handles. None is ever reused, so a stale one or one of the wrong kind is refused.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::error::{Error, Result, Status};
use crate::memory::lock;

// Lower values are the driver's names for the default streams.
pub(super) const PRIMARY_CONTEXT: usize = 0x100;
pub(super) const DEFAULT_POOL: usize = 0x200;
static NEXT: AtomicUsize = AtomicUsize::new(0x1000);

pub(super) struct Handles<T> {
    kind: &'static str,
    objects: Mutex<BTreeMap<usize, T>>,
}

impl<T> Handles<T> {
    pub const fn new(kind: &'static str) -> Self {
        Handles { kind, objects: Mutex::new(BTreeMap::new()) }
    }

    pub fn insert(&self, object: T) -> usize {
        let handle = NEXT.fetch_add(16, Ordering::Relaxed);
        lock(&self.objects).insert(handle, object);
        handle
    }

    pub fn with<R>(&self, handle: usize, action: impl FnOnce(&mut T) -> R) -> Result<R> {
        lock(&self.objects).get_mut(&handle).map(action).ok_or_else(|| self.unknown(handle))
    }

    pub fn remove(&self, handle: usize) -> Result<T> {
        lock(&self.objects).remove(&handle).ok_or_else(|| self.unknown(handle))
    }

    fn unknown(&self, handle: usize) -> Error {
        Status::InvalidHandle.because(format!("{handle:#x} is not a live {}", self.kind))
    }
}
