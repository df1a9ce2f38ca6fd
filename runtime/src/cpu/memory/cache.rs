//! Free regions by size class. The most recently freed comes out first, as it may still be in cache.

use std::collections::VecDeque;

use super::class::Class;
use super::region::Region;

const LOCAL_CLASSES: usize = Class::of(64 << 10).unwrap().index() + 1;
const LOCAL_LIMIT: usize = 1 << 20;

/// One thread's small regions, reached without a lock.
pub(super) struct LocalCache {
    free: [Vec<Region>; LOCAL_CLASSES],
    bytes: usize,
}

impl LocalCache {
    pub(super) const fn new() -> Self {
        Self { free: [const { Vec::new() }; LOCAL_CLASSES], bytes: 0 }
    }

    pub(super) fn take(&mut self, class: Class) -> Option<Region> {
        let region = self.free.get_mut(class.index())?.pop()?;
        self.bytes -= class.bytes();
        Some(region)
    }

    /// Takes the region out of `slot` if it is small and there is room.
    pub(super) fn offer(&mut self, slot: &mut Option<Region>) {
        let Some(class) = slot.as_ref().map(Region::class) else { return };
        if let Some(free) = self.free.get_mut(class.index())
            && self.bytes + class.bytes() <= LOCAL_LIMIT
        {
            self.bytes += class.bytes();
            free.extend(slot.take());
        }
    }
}

/// Regions of any size, each with the time at which it was freed.
#[derive(Default)]
pub(super) struct SharedCache {
    free: Vec<VecDeque<(u64, Region)>>,
    bytes: usize,
    clock: u64,
}

impl SharedCache {
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// A large request settles for the next class up, so that sizes which vary a little from step
    /// to step share their blocks.
    pub(super) fn take(&mut self, class: Class) -> Option<Region> {
        let choices = if class.index() < LOCAL_CLASSES { 1 } else { 2 };
        let mut fitting = self.free.iter_mut().skip(class.index()).take(choices);
        let (_, region) = fitting.find_map(VecDeque::pop_back)?;
        self.bytes -= region.class().bytes();
        Some(region)
    }

    pub(super) fn put(&mut self, region: Region) {
        let class = region.class();
        if self.free.len() <= class.index() {
            self.free.resize_with(class.index() + 1, VecDeque::new);
        }
        self.clock += 1;
        self.bytes += class.bytes();
        self.free[class.index()].push_back((self.clock, region));
    }

    /// Removes the region that has waited longest, if more than `limit` bytes are cached.
    pub(super) fn evict_above(&mut self, limit: usize) -> Option<Region> {
        if self.bytes <= limit {
            return None;
        }
        let freed_at = |free: &VecDeque<(u64, Region)>| free.front().map_or(u64::MAX, |f| f.0);
        let (_, region) = self.free.iter_mut().min_by_key(|free| freed_at(free))?.pop_front()?;
        self.bytes -= region.class().bytes();
        Some(region)
    }
}
