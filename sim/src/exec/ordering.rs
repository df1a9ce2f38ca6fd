//! Which earlier accesses happen before a thread's present.
//!
//! One clock serves the launch and ticks at each synchronisation. Barriers, the common case, then cost one comparison.
//! Fences and atomics are only logged; the log is searched when barriers do not order two conflicting accesses.

use std::collections::HashMap;

use crate::limits::WARP_SIZE;
use crate::program::{Mask, Scope, Strength, lanes};

const LANES: u32 = WARP_SIZE as u32;

/// Who made an access, when and how. Time zero means that there was none.
#[derive(Clone, Copy, Default)]
pub(super) struct Stamp {
    pub thread: u32,
    time_and_strength: u32,
}

impl Stamp {
    const MAX_TIME: u32 = u32::MAX >> 2;

    #[inline]
    pub fn time(self) -> u32 {
        self.time_and_strength >> 2
    }

    #[inline]
    pub fn strength(self) -> Strength {
        [Strength::Plain, Strength::ReadOnly, Strength::Block, Strength::Device]
            [self.time_and_strength as usize & 3]
    }
}

/// A moment of a thread, with what barriers had shown it by then.
#[derive(Clone, Copy)]
struct Moment {
    thread: u32,
    time: u32,
    block_barrier: u32,
    warp_barrier: u32,
}

impl Moment {
    /// Whether barriers or program order put an event of the same block before this moment.
    fn follows(&self, thread: u32, time: u32) -> bool {
        (thread == self.thread && time < self.time) || self.follows_by_barrier(thread, time)
    }

    fn follows_by_barrier(&self, thread: u32, time: u32) -> bool {
        time < self.block_barrier
            || (thread / LANES == self.thread / LANES && time < self.warp_barrier)
    }
}

/// An atomic or volatile access to a flag. A write may release, and a read acquires every release before it.
#[derive(Clone, Copy)]
struct Signal {
    flag: Flag,
    at: Moment,
}

/// A generic address, and for shared memory the block.
pub(super) type Flag = (u64, Option<u32>);

#[derive(Default)]
struct BlockLog {
    fences: HashMap<u32, Vec<(Moment, Scope)>>,
    releases: HashMap<Flag, Vec<Moment>>,
    acquires: Vec<Signal>,
    first_fence: Option<u32>,
}

impl BlockLog {
    /// Whether a fence precedes `at`, in its own thread or across a barrier.
    fn has_something_to_release(&self, at: Moment) -> bool {
        self.first_fence.is_some_and(|time| time < at.block_barrier.max(at.warp_barrier))
            || self.fences.contains_key(&at.thread)
    }
}

#[derive(Default)]
struct WarpClocks {
    /// The last barrier of all live lanes.
    whole: u32,
    /// After barriers of some lanes: `[a][b]` is the time before which lane `a` has seen lane `b`'s accesses.
    partial: Option<Box<[[u32; WARP_SIZE]; WARP_SIZE]>>,
}

#[derive(Default)]
pub(super) struct Ordering {
    threads_per_block: u32,
    clock: u32,
    /// The first thread of the running block. Lower numbers belong to finished blocks.
    first_thread: u32,
    block_barrier: u32,
    warps: Vec<WarpClocks>,
    /// By block, for those that have fenced or acquired.
    logs: HashMap<u32, BlockLog>,
    /// The blocks that have released each flag, and when the last did.
    releasers: HashMap<Flag, (Vec<u32>, u32)>,
    /// When each thread of the running block last acquired each flag, so that a spin is logged once.
    last_acquired: HashMap<(u32, Flag), u32>,
}

impl Ordering {
    pub fn new(threads_per_block: u32) -> Ordering {
        Ordering { threads_per_block, clock: 1, ..Ordering::default() }
    }

    pub fn begin_block(&mut self, first_thread: u32) {
        (self.first_thread, self.block_barrier) = (first_thread, 0);
        self.warps.clear();
        self.warps.resize_with((self.threads_per_block / LANES) as usize, WarpClocks::default);
        self.last_acquired.clear();
    }

    /// Whether the clock has run out, so that races can no longer be told.
    pub fn is_exhausted(&self) -> bool {
        self.clock == Stamp::MAX_TIME
    }

    fn tick(&mut self) -> u32 {
        self.clock = (self.clock + 1).min(Stamp::MAX_TIME);
        self.clock
    }

    #[inline]
    pub fn stamp(&self, thread: u32, strength: Strength) -> Stamp {
        Stamp { thread, time_and_strength: self.clock << 2 | strength as u32 }
    }

    pub fn block_of(&self, thread: u32) -> u32 {
        thread / self.threads_per_block
    }

    fn warp_index(&self, thread: u32) -> usize {
        ((thread - self.first_thread) / LANES) as usize
    }

    fn now(&self, thread: u32) -> Moment {
        let warp_barrier = self.warps[self.warp_index(thread)].whole;
        Moment { thread, time: self.clock, block_barrier: self.block_barrier, warp_barrier }
    }

    pub fn block_barrier(&mut self) {
        self.block_barrier = self.tick();
    }

    pub fn warp_barrier(&mut self, first_thread: u32, group: Mask, live: Mask) {
        let (time, index) = (self.tick(), self.warp_index(first_thread));
        let clocks = &mut self.warps[index];
        if group == live {
            clocks.whole = time;
            return;
        }
        let seen = clocks.partial.get_or_insert_default();
        let joined = std::array::from_fn(|other| match group >> other & 1 {
            1 => time,
            _ => lanes(group).map(|lane| seen[lane][other]).max().unwrap_or(0),
        });
        lanes(group).for_each(|lane| seen[lane] = joined);
    }

    pub fn fence(&mut self, first_thread: u32, mask: Mask, scope: Scope) {
        self.tick();
        let (moment, block) = (self.now(first_thread), self.block_of(first_thread));
        let BlockLog { fences, first_fence, .. } = self.logs.entry(block).or_default();
        first_fence.get_or_insert(moment.time);
        for thread in lanes(mask).map(|lane| first_thread + lane as u32) {
            fences.entry(thread).or_default().push((Moment { thread, ..moment }, scope));
        }
    }

    /// Notes an atomic or volatile access to `flag`, which has just been stamped.
    pub fn signal(&mut self, thread: u32, flag: Flag, reads: bool, writes: bool) {
        if self.logs.is_empty() {
            return;
        }
        let (at, block) = (self.now(thread), self.block_of(thread));
        if reads && let Some((_, latest)) = self.releasers.get(&flag) {
            let earlier = self.last_acquired.insert((thread, flag), at.time);
            if earlier.is_none_or(|earlier| earlier <= *latest) {
                self.logs.entry(block).or_default().acquires.push(Signal { flag, at });
            }
        }
        if writes
            && let Some(log) =
                self.logs.get_mut(&block).filter(|log| log.has_something_to_release(at))
        {
            log.releases.entry(flag).or_default().push(at);
            let (blocks, latest) = self.releasers.entry(flag).or_default();
            if blocks.last() != Some(&block) {
                blocks.push(block);
            }
            *latest = at.time;
            self.tick();
        }
    }

    /// How hard it is for `thread` to be ordered after `earlier`: 0 if it is, then 1 within a warp, 2 within a block
    /// and 3 across blocks. Only program order and block barriers are considered.
    #[inline]
    pub fn distance(&self, earlier: Stamp, thread: u32) -> u8 {
        if earlier.time() == 0 || earlier.thread == thread {
            0
        } else if earlier.thread < self.first_thread {
            3
        } else if earlier.time() < self.block_barrier {
            0
        } else if earlier.thread / LANES == thread / LANES {
            1
        } else {
            2
        }
    }

    /// Whether `earlier` and the present access `current` may touch the same bytes though one of them writes.
    #[inline]
    pub fn allows(&self, earlier: Stamp, current: Stamp) -> bool {
        match (earlier.strength(), current.strength()) {
            _ if earlier.time() == 0 => true,
            (Strength::ReadOnly, _) | (_, Strength::ReadOnly) => false,
            (Strength::Device, Strength::Device) => true,
            (Strength::Block | Strength::Device, Strength::Block | Strength::Device)
                if earlier.thread >= self.first_thread =>
            {
                true
            }
            _ => {
                self.is_seen(earlier.thread, earlier.time(), current.thread)
                    || self.is_acquired(earlier, current.thread)
            }
        }
    }

    /// Whether barriers or program order put an event before the present of `observer`.
    #[inline]
    fn is_seen(&self, thread: u32, time: u32, observer: u32) -> bool {
        if thread == observer || thread < self.first_thread {
            return thread == observer;
        }
        let clocks = &self.warps[self.warp_index(observer)];
        let partial = clocks
            .partial
            .as_ref()
            .map_or(0, |seen| seen[(observer % LANES) as usize][(thread % LANES) as usize]);
        time < self.block_barrier
            || (thread / LANES == observer / LANES && time < clocks.whole.max(partial))
    }

    /// Whether a chain of releases and acquires leads from `earlier` to the present of `observer`.
    fn is_acquired(&self, earlier: Stamp, observer: u32) -> bool {
        let Some(log) = self.logs.get(&self.block_of(observer)) else { return false };
        let seen = || {
            log.acquires
                .iter()
                .rev()
                .filter(|acquire| self.is_seen(acquire.at.thread, acquire.at.time, observer))
        };
        let carries_earlier = |acquire: &Signal| {
            self.carries(acquire, earlier.thread, earlier.time()) || self.observed(acquire, earlier)
        };
        if seen().any(carries_earlier) {
            return true;
        }
        let mut pending: Vec<&Signal> = seen().collect();
        let mut searched: HashMap<Flag, u32> = HashMap::new();
        while let Some(acquire) = pending.pop() {
            let searched_until = searched.entry(acquire.flag).or_default();
            if *searched_until >= acquire.at.time {
                continue;
            }
            *searched_until = acquire.at.time;
            if carries_earlier(acquire) {
                return true;
            }
            for block in &self.releasers[&acquire.flag].0 {
                let inherited =
                    |other: &&Signal| self.carries(acquire, other.at.thread, other.at.time);
                pending.extend(self.logs[block].acquires.iter().filter(inherited));
            }
        }
        false
    }

    /// Whether `earlier` is itself a release that `acquire` read, after which the flag may be reset by a plain store.
    fn observed(&self, acquire: &Signal, earlier: Stamp) -> bool {
        let log = self.logs.get(&self.block_of(earlier.thread));
        let mut releases =
            log.and_then(|log| log.releases.get(&acquire.flag)).into_iter().flatten();
        earlier.strength() != Strength::Plain
            && earlier.time() < acquire.at.time
            && releases
                .any(|release| (release.thread, release.time) == (earlier.thread, earlier.time()))
    }

    /// Whether `acquire` read a release, made by the block of `thread`, that publishes that thread's event at `time`.
    fn carries(&self, acquire: &Signal, thread: u32, time: u32) -> bool {
        let block = self.block_of(thread);
        let Some(log) = self.logs.get(&block) else { return false };
        let same_block = block == self.block_of(acquire.at.thread);
        let fences_of = |thread: u32| {
            let all = log.fences.get(&thread).into_iter().flatten();
            all.filter(move |(_, scope)| same_block || *scope == Scope::Device)
                .map(|(fence, _)| fence)
        };
        let releases = log.releases.get(&acquire.flag).into_iter().flatten();
        releases.rev().filter(|release| release.time < acquire.at.time).any(|release| {
            // The releasing thread fenced after it saw the event, or the event's thread fenced before a barrier.
            fences_of(release.thread)
                .any(|fence| fence.time <= release.time && fence.follows(thread, time))
                || fences_of(thread).any(|fence| {
                    time < fence.time && release.follows_by_barrier(thread, fence.time)
                })
        })
    }
}
