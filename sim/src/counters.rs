//! What the calling thread has asked of the device. Each thread has its own, so parallel tests do not mix.

use std::cell::RefCell;

/// Totals for one host thread since its last [`reset_counters`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Kernels launched.
    pub launches: u64,
    /// Times that the host waited for the device. A copy to the host and a synchronisation right after it are one wait.
    pub host_syncs: u64,
    /// Atomic operations on global memory, one for each thread that performs one.
    pub atomics: u64,
    /// Atomic operations on shared memory, one for each thread that performs one.
    pub shared_atomics: u64,
    /// Extra passes that shared-memory accesses needed because lanes asked one bank for different words.
    pub bank_conflicts: u64,
    /// Every buffer that a kernel touched, in order of address, which is the order of allocation.
    pub buffers: Vec<BufferCounters>,
}

/// The traffic of one buffer. A warp's access requests each 32-byte sector that its lanes touch once; no cache is
/// modelled.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BufferCounters {
    /// The device address of its first byte.
    pub address: u64,
    /// Its size in bytes.
    pub size: u64,
    /// Sectors requested by loads.
    pub load_sectors: u64,
    /// Sectors requested by stores and atomics.
    pub store_sectors: u64,
    /// Atomic operations, one for each thread that performs one.
    pub atomics: u64,
}

/// The size of a sector, the unit in which global memory is requested.
pub const SECTOR_BYTES: u64 = 32;

impl BufferCounters {
    /// Sectors requested by all accesses.
    pub fn sectors(&self) -> u64 {
        self.load_sectors + self.store_sectors
    }

    /// The sectors that one perfect pass over the whole buffer requests.
    pub fn least_sectors(&self) -> u64 {
        self.size.div_ceil(SECTOR_BYTES)
    }
}

impl Counters {
    /// Sectors requested from all buffers.
    pub fn sectors(&self) -> u64 {
        self.buffers.iter().map(BufferCounters::sectors).sum()
    }

    /// The traffic of the buffer that holds `address`, if a kernel touched it.
    pub fn buffer(&self, address: u64) -> Option<&BufferCounters> {
        self.buffers.iter().find(|buffer| address.wrapping_sub(buffer.address) < buffer.size)
    }
}

#[derive(Default)]
struct Tally {
    counters: Counters,
    /// Whether the last thing done was a blocking copy, which leaves nothing to wait for.
    copy_waited: bool,
}

thread_local! {
    static TALLY: RefCell<Tally> = RefCell::default();
}

/// The calling thread's counters.
pub fn counters() -> Counters {
    TALLY.with_borrow(|tally| tally.counters.clone())
}

/// Sets the calling thread's counters to zero.
pub fn reset_counters() {
    TALLY.take();
}

/// The driver is also called from destructors of thread-locals, when there is nobody left to read the counts.
fn update(change: impl FnOnce(&mut Tally)) {
    let _ = TALLY.try_with(|tally| change(&mut tally.borrow_mut()));
}

pub(crate) fn count_launch(launch: Counters) {
    update(|Tally { counters, copy_waited }| {
        *copy_waited = false;
        counters.launches += 1;
        counters.shared_atomics += launch.shared_atomics;
        counters.bank_conflicts += launch.bank_conflicts;
        for buffer in launch.buffers {
            counters.atomics += buffer.atomics;
            match counters.buffers.binary_search_by_key(&buffer.address, |known| known.address) {
                Ok(index) => {
                    let known = &mut counters.buffers[index];
                    known.load_sectors += buffer.load_sectors;
                    known.store_sectors += buffer.store_sectors;
                    known.atomics += buffer.atomics;
                }
                Err(index) => counters.buffers.insert(index, buffer),
            }
        }
    });
}

pub(crate) fn count_blocking_copy() {
    update(|tally| {
        tally.counters.host_syncs += 1;
        tally.copy_waited = true;
    });
}

pub(crate) fn count_synchronisation() {
    update(|tally| tally.counters.host_syncs += u64::from(!std::mem::take(&mut tally.copy_waited)));
}
