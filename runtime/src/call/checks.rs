//! The outcome of checks inside CUDA kernels, which the host learns only by waiting for the device.
//!
//! The launches that have not been settled share a record in the device's memory. The first whose
//! check fails writes it, and those after that one do nothing, since they may rely on the check.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::binding::Binding;
use crate::cuda::GpuBlock;
use crate::device::Device;
use crate::error::{Error, Report, Result};

/// The most values that a message quotes.
const MOST_VALUES: usize = 63;
/// A launch's number, a fault's, and each value in four pieces; see `op::Launch` in the prelude.
const RECORD_WORDS: usize = 2 + 4 * MOST_VALUES;
/// After so many launches with checks the host waits anyway, so that it need not remember them.
const MOST_PENDING: usize = 4096;
/// The first words of a kernel that no failed check can cancel.
pub(crate) const NO_RECORD: [u64; 2] = [0, 0];

thread_local! {
    /// The scope of the innermost [`defer_checks`], or else that of the call that is running.
    static CURRENT: RefCell<Option<Scope>> = const { RefCell::new(None) };
    /// How many calls of [`begin_deferral`] have not been ended.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// The scopes that [`begin_deferral`] has opened, on any thread, and whether there are any.
static OPEN: Mutex<Vec<Scope>> = Mutex::new(Vec::new());
static ANY_OPEN: AtomicBool = AtomicBool::new(false);

/// Launches that stand or fall together.
#[derive(Clone)]
pub(crate) struct Scope {
    state: Arc<Mutex<State>>,
    is_deferred: bool,
}

#[derive(Default)]
struct State {
    records: Vec<Record>,
    /// It stays, because what was computed after it is worthless.
    failure: Option<Error>,
}

struct Record {
    device: Device,
    memory: GpuBlock,
    /// The call of each launch that has checks.
    calls: Vec<Binding>,
}

/// Runs `work` without waiting for the checks in its CUDA kernels.
///
/// A call whose kernels check data, such as the indices of a gather, usually waits for the device
/// to learn the outcome. In here it returns at once, so launches stay asynchronous. A failed check
/// is reported by the next `backward` or copy to the host, or else by this function, with the op
/// and the line of the call that failed.
///
/// After a failure the scope's ops and assignments do nothing, so tensors that they update in place
/// keep their values, and every later `backward` or copy to the host in it fails alike. The tensors
/// that it made from then on hold unspecified values. The scope covers the current thread. On the
/// CPU a check fails at once, as always.
///
/// ```
/// # use opsmith_runtime as opsmith;
/// use opsmith::{Device, Rank1, Tensor};
///
/// let values = opsmith::defer_checks(|| {
///     let x: Tensor<f32, Rank1> = Tensor::from_vec(vec![1.0, 2.0], [2], &Device::best())?;
///     x.to_vec()
/// })?;
/// assert_eq!(values, [1.0, 2.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
///
/// # Errors
/// The first check that failed, or else the error of `work`.
pub fn defer_checks<T, E: From<Error>>(work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    struct Restore(Option<Scope>);

    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.set(self.0.take());
        }
    }

    // An inner scope joins the outer, whose pending checks its kernels may rely on.
    let scope = deferred_scope().unwrap_or_else(|| Scope::new(true));
    let _restore = Restore(CURRENT.replace(Some(scope.clone())));
    let outcome = work();
    scope.settle()?;
    outcome
}

/// Starts what [`defer_checks`] does, for a caller in another language.
pub(crate) fn begin_deferral() {
    if DEPTH.replace(DEPTH.get() + 1) == 0 {
        let scope = Scope::new(true);
        CURRENT.set(Some(scope.clone()));
        change_open(|open| open.push(scope));
    }
}

pub(crate) fn end_deferral() -> Result<()> {
    let (Some(depth), Some(scope)) = (DEPTH.get().checked_sub(1), deferred_scope()) else {
        return Err(Error::Argument(Report::new("this thread is not deferring checks")));
    };
    DEPTH.set(depth);
    let outcome = scope.settle();
    if depth == 0 {
        CURRENT.set(None);
        change_open(|open| open.retain(|other| !Arc::ptr_eq(&other.state, &scope.state)));
    }
    outcome
}

fn change_open(change: impl FnOnce(&mut Vec<Scope>)) {
    let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
    change(&mut open);
    ANY_OPEN.store(!open.is_empty(), Ordering::Release);
}

/// Other frameworks run a backward on threads of their own, and keep no scope for it.
pub(crate) fn settle_all_threads() -> Result<()> {
    if !ANY_OPEN.load(Ordering::Acquire) {
        return Ok(());
    }
    let open = OPEN.lock().unwrap_or_else(PoisonError::into_inner).clone();
    open.iter().try_for_each(Scope::settle)
}

fn current() -> Option<Scope> {
    CURRENT.try_with(|current| current.borrow().clone()).ok().flatten()
}

/// The scope whose checks may still fail after the current call has returned.
pub(super) fn deferred_scope() -> Option<Scope> {
    current().filter(|scope| scope.is_deferred)
}

/// Hands `launch` the words that a kernel on `device` starts with. One that has checks gives its `call`.
pub(crate) fn enlist(
    device: &Device,
    call: Option<&Binding>,
    launch: impl FnOnce([u64; 2]) -> Result<()>,
) -> Result<()> {
    let scope = match (current(), call) {
        (Some(scope), _) => scope,
        (None, None) => return launch(NO_RECORD),
        (None, Some(_)) => {
            let scope = Scope::new(false);
            CURRENT.set(Some(scope.clone()));
            scope
        }
    };
    // Until the kernel is queued, no other thread may read the record and free it.
    let mut state = scope.lock();
    launch(state.enlist(device, call).map_err(|error| scope.attribute(error))?)
}

/// Waits for this thread's pending checks, if it has any.
pub(crate) fn settle() -> Result<()> {
    let Some(scope) = current() else { return Ok(()) };
    if !scope.is_deferred {
        CURRENT.set(None);
    }
    scope.settle()
}

pub(super) fn settle_unless_deferred() -> Result<()> {
    if deferred_scope().is_some() { Ok(()) } else { settle() }
}

impl Scope {
    fn new(is_deferred: bool) -> Self {
        Self { state: Arc::default(), is_deferred }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn settle(&self) -> Result<()> {
        self.lock().settle().map_err(|error| self.attribute(error))
    }

    /// A deferred failure surfaces in other calls, and must not pass for theirs.
    fn attribute(&self, error: Error) -> Error {
        if self.is_deferred { error.pinned() } else { error }
    }

    /// Kernels in the current scope see its failure for themselves.
    pub(super) fn settle_unless_current(&self) -> Result<()> {
        let is_current = current().is_some_and(|scope| Arc::ptr_eq(&scope.state, &self.state));
        if is_current { Ok(()) } else { self.settle() }
    }
}

impl State {
    fn enlist(&mut self, device: &Device, call: Option<&Binding>) -> Result<[u64; 2]> {
        if self.failure.is_some() || self.records.iter().any(|it| it.calls.len() >= MOST_PENDING) {
            self.settle()?;
        }
        let position = match self.records.iter().position(|record| record.device == *device) {
            Some(position) => position,
            None if call.is_none() => return Ok(NO_RECORD),
            None => {
                self.records.push(Record::new(device)?);
                self.records.len() - 1
            }
        };
        let record = &mut self.records[position];
        let words = [record.memory.address(), record.calls.len() as u64];
        record.calls.extend(call.cloned());
        Ok(words)
    }

    fn settle(&mut self) -> Result<()> {
        for record in self.records.drain(..) {
            if self.failure.is_none() {
                self.failure = record.read().err();
            }
        }
        self.failure.clone().map_or(Ok(()), Err)
    }
}

impl Record {
    fn new(device: &Device) -> Result<Self> {
        let gpu = device.gpu().ok_or_else(|| Error::internal("the CPU has no record of checks"))?;
        let memory = gpu.alloc(8 * RECORD_WORDS)?;
        // SAFETY: the block has that many bytes.
        unsafe { gpu.memset(memory.address(), u8::MAX, 8 * RECORD_WORDS) }?;
        Ok(Self { device: device.clone(), memory, calls: Vec::new() })
    }

    fn read(&self) -> Result<()> {
        let Some(gpu) = self.device.gpu() else { return Ok(()) };
        let mut words = [0_u64; RECORD_WORDS];
        // SAFETY: both sides have that many bytes.
        unsafe {
            gpu.download(words.as_mut_ptr().cast(), self.memory.address(), 8 * RECORD_WORDS)
        }?;
        let [launch, fault, pieces @ ..] = words;
        let Some(call) = usize::try_from(launch).ok().and_then(|launch| self.calls.get(launch))
        else {
            return Ok(());
        };
        // The pieces of the first bad position have its rank above their 16 bits.
        let own = pieces.chunks(4).take_while(|pieces| pieces[0] >> 16 == fault >> 16);
        let join =
            |pieces: &[u64]| pieces.iter().rfold(0, |value, piece| value << 16 | piece & 0xffff);
        Err(call.fault(usize::from(fault as u16), &own.map(join).collect::<Vec<_>>()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A framework's backward would, through [`settle_all_threads`].
    #[test]
    fn no_other_thread_can_settle_a_scope_during_a_launch() {
        let mut is_locked = false;
        let launch = |_| {
            is_locked = deferred_scope().unwrap().state.try_lock().is_err();
            Ok(())
        };
        defer_checks(|| enlist(&Device::cpu(), None, launch)).unwrap();
        assert!(is_locked);
    }
}
