//! Device memory. An address is never used twice, so a stale pointer is always caught.

use std::alloc::{Layout, alloc_zeroed};
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::error::{Result, Status};
use crate::limits::MEMORY_BYTES;

const FIRST_ADDRESS: u64 = 0x7000_0000_0000;
/// All that the driver promises.
const ALIGNMENT: u64 = 256;
/// The unmapped space after each allocation.
const GAP: u64 = 1 << 24;
/// Older freed allocations are reported as unmapped addresses instead.
const REMEMBERED_FREES: usize = 1 << 16;

/// Locks `mutex`, even if a thread panicked while it held it: one failure must not spread to other tests.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Memory, and for each byte whether it has been written.
#[derive(Default)]
pub(crate) struct Bytes {
    pub data: Vec<u8>,
    /// Whether each byte differs from `started_written`. So both vectors start as zeros, which cost nothing untouched.
    changed: Vec<u8>,
    started_written: bool,
}

impl Bytes {
    pub fn new(size: usize) -> Result<Bytes> {
        Ok(Bytes { data: zeroed(size)?, changed: zeroed(size)?, started_written: false })
    }

    /// Zeros that count as written.
    pub fn zeros(size: usize) -> Result<Bytes> {
        Ok(Bytes { started_written: true, ..Bytes::new(size)? })
    }

    pub fn set_written(&mut self, range: Range<usize>, written: bool) {
        self.changed[range].fill(u8::from(written != self.started_written));
    }

    pub fn forget(&mut self) {
        self.set_written(0..self.data.len(), false);
    }

    pub fn first_unwritten(&self, range: Range<usize>) -> Option<usize> {
        let (flags, unwritten) = (&self.changed[range.clone()], u8::from(self.started_written));
        flags
            .contains(&unwritten)
            .then(|| range.start + flags.iter().take_while(|&&flag| flag != unwritten).count())
    }

    /// Uninitialised bytes stay so.
    pub fn copy_within(&mut self, from: Range<usize>, to: usize) {
        self.data.copy_within(from.clone(), to);
        self.changed.copy_within(from, to);
    }

    pub fn copy_from(&mut self, source: &Bytes, from: Range<usize>, to: usize) {
        self.data[to..][..from.len()].copy_from_slice(&source.data[from.clone()]);
        let flip = u8::from(self.started_written != source.started_written);
        let flags = self.changed[to..].iter_mut().zip(&source.changed[from]);
        flags.for_each(|(to, from)| *to = from ^ flip);
    }

    /// Reads an integer of 1, 2, 4 or 8 bytes, and counts how many of them have been written.
    #[inline]
    pub fn load(&self, offset: usize, size: usize) -> (u64, usize) {
        let changed = (read(&self.changed[offset..], size).wrapping_mul(ONES) >> 56) as usize;
        (
            read(&self.data[offset..], size),
            if self.started_written { size - changed } else { changed },
        )
    }

    #[inline]
    pub fn store(&mut self, offset: usize, size: usize, value: u64) {
        write(&mut self.data[offset..], size, value);
        write(&mut self.changed[offset..], size, ONES * u64::from(!self.started_written));
    }
}

const ONES: u64 = u64::from_le_bytes([1; 8]);

// Copies of a constant size compile to single moves.
#[inline]
fn read(bytes: &[u8], size: usize) -> u64 {
    let mut word = [0; 8];
    match size {
        1 => word[0] = bytes[0],
        2 => word[..2].copy_from_slice(&bytes[..2]),
        4 => word[..4].copy_from_slice(&bytes[..4]),
        _ => word.copy_from_slice(&bytes[..8]),
    }
    u64::from_le_bytes(word)
}

#[inline]
fn write(bytes: &mut [u8], size: usize, value: u64) {
    let word = value.to_le_bytes();
    match size {
        1 => bytes[0] = word[0],
        2 => bytes[..2].copy_from_slice(&word[..2]),
        4 => bytes[..4].copy_from_slice(&word[..4]),
        _ => bytes[..8].copy_from_slice(&word),
    }
}

/// Like `vec![0; size]`, whose pages cost nothing until they are touched, but an error instead of an abort.
pub(crate) fn zeroed(size: usize) -> Result<Vec<u8>> {
    let failure = || Status::OutOfMemory.because(format!("the host cannot provide {size} bytes"));
    if size == 0 {
        return Ok(Vec::new());
    }
    let layout = Layout::array::<u8>(size).map_err(|_| failure())?;
    // SAFETY: the layout's size is not zero.
    let pointer = unsafe { alloc_zeroed(layout) };
    if pointer.is_null() {
        return Err(failure());
    }
    // SAFETY: the global allocator just gave these `size` initialised bytes, with the layout of a `Vec<u8>`.
    Ok(unsafe { Vec::from_raw_parts(pointer, size, size) })
}

pub(crate) enum Origin {
    Allocated,
    Variable { name: String, is_const: bool },
}

pub(crate) struct Allocation {
    pub address: u64,
    pub size: usize,
    pub origin: Origin,
    bytes: Mutex<Bytes>,
}

struct Heap {
    live: BTreeMap<u64, Arc<Allocation>>,
    freed: BTreeMap<u64, usize>,
    next_address: u64,
    used: u64,
}

static HEAP: Mutex<Heap> = Mutex::new(Heap {
    live: BTreeMap::new(),
    freed: BTreeMap::new(),
    next_address: FIRST_ADDRESS,
    used: 0,
});

pub(crate) fn used_bytes() -> u64 {
    lock(&HEAP).used
}

impl Allocation {
    pub fn new(size: usize, origin: Origin) -> Result<Arc<Allocation>> {
        let mut heap = lock(&HEAP);
        let free = MEMORY_BYTES - heap.used;
        if size as u64 > free {
            return Err(Status::OutOfMemory
                .because(format!("{size} bytes were asked for, and {free} are free")));
        }
        let address = heap.next_address;
        let allocation =
            Arc::new(Allocation { address, size, origin, bytes: Mutex::new(Bytes::new(size)?) });
        heap.next_address += (size as u64).next_multiple_of(ALIGNMENT) + GAP;
        heap.used += size as u64;
        heap.live.insert(address, allocation.clone());
        Ok(allocation)
    }

    /// The allocation that holds the byte at `address`. Otherwise, words that say what is there.
    pub fn containing(address: u64) -> std::result::Result<Arc<Allocation>, String> {
        let heap = lock(&HEAP);
        let below = heap.live.range(..=address).next_back().map(|(_, allocation)| allocation);
        if let Some(allocation) = below.filter(|allocation| allocation.contains(address)) {
            return Ok(allocation.clone());
        }
        if let Some((start, size)) = heap.freed.range(..=address).next_back()
            && address - start < *size as u64
        {
            return Err(format!(
                "in freed memory: offset {} of what was a {size}-byte buffer at {start:#x}",
                address - start
            ));
        }
        let nearest = heap.live.range(..=address.saturating_add(GAP / 2)).next_back();
        Err(match nearest.filter(|(start, near)| address < **start + near.size as u64 + GAP / 2) {
            Some((start, near)) => {
                format!("out of bounds: offset {} of {near}", address.wrapping_sub(*start) as i64)
            }
            None => format!("out of bounds: address {address:#x} is in no buffer"),
        })
    }

    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.address) < self.size as u64
    }

    pub fn bytes(&self) -> MutexGuard<'_, Bytes> {
        lock(&self.bytes)
    }

    /// Unmaps it. A launch that is using it on another thread keeps the bytes until it ends.
    pub fn retire(&self) {
        let mut heap = lock(&HEAP);
        if heap.live.remove(&self.address).is_some() {
            heap.used -= self.size as u64;
            if heap.freed.len() == REMEMBERED_FREES {
                heap.freed.pop_first();
            }
            heap.freed.insert(self.address, self.size);
        }
    }
}

impl fmt::Display for Allocation {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.origin {
            Origin::Allocated => {
                write!(out, "the {}-byte buffer at {:#x}", self.size, self.address)
            }
            Origin::Variable { name, .. } => {
                write!(out, "the {}-byte variable `{name}`", self.size)
            }
        }
    }
}
