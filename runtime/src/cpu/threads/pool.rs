//! A pool whose workers spin briefly after a job, then sleep.
//!
//! Workers enter a job through a gate. The caller opens it, works until every task is claimed,
//! closes it, and waits only for those inside. A worker that is asleep or late is never waited for.

use std::any::Any;
use std::cell::UnsafeCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};
use std::{hint, mem};

use super::MAX_THREADS;

/// How long an idle worker stays awake: enough to span the gap between two ops of one step.
const STAY_AWAKE: Duration = Duration::from_micros(500);
/// Spins between offers of the core to another thread, which may be the one being waited for.
const SPINS_PER_YIELD: usize = 512;
/// The gate's low half counts the workers inside. Its high half counts turns: odd ones are open.
const TURN: u64 = 1 << 32;
/// Tasks are claimed in at most this many batches, so that a share's bounds fit one word.
const MAX_BATCHES: usize = 1 << 16;

type Task<'a> = dyn Fn(usize, usize) + Sync + 'a;

#[derive(Clone, Copy)]
struct Job {
    task: *const Task<'static>,
    tasks: usize,
    batch: usize,
    workers: usize,
}

/// Keeps a value off its neighbours' cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

/// A range of batches. Its owner takes from the front and thieves from the back, so that a task
/// tends to run on the same core in every call.
#[derive(Default)]
struct Share(AtomicU64);

impl Share {
    fn assign(&self, start: usize, end: usize) {
        self.0.store((end as u64) << 32 | start as u64, Relaxed);
    }

    fn claim(&self, own: bool) -> Option<usize> {
        let bounds = |word: u64| (word as u32, (word >> 32) as u32);
        let shrink = |word| {
            let (start, end) = bounds(word);
            (start < end).then(|| if own { word + 1 } else { word - (1 << 32) })
        };
        let (start, end) = bounds(self.0.fetch_update(Relaxed, Relaxed, shrink).ok()?);
        Some(if own { start } else { end - 1 } as usize)
    }
}

#[derive(Default)]
struct Worker {
    share: Padded<Share>,
    asleep: AtomicBool,
    thread: OnceLock<Thread>,
}

pub(super) struct Pool {
    /// The gate and the job behind it share a line, so that a worker fetches both at once.
    entrance: Padded<(AtomicU64, UnsafeCell<Option<Job>>)>,
    /// Held by the one caller whose job is running.
    busy: Padded<AtomicBool>,
    /// Workers that have a thread, counting the caller as worker 0.
    started: AtomicUsize,
    workers: Box<[Worker]>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    panicked: AtomicBool,
}

// SAFETY: the job is written only by the holder of `busy` while the gate is closed and empty, and
// read only from inside the open gate. The closure it points to is `Sync`.
unsafe impl Sync for Pool {}
// SAFETY: as above; nothing in the pool belongs to one thread.
unsafe impl Send for Pool {}

impl Pool {
    pub(super) fn new() -> Self {
        Self {
            entrance: Padded::default(),
            busy: Padded::default(),
            started: AtomicUsize::new(1),
            workers: (0..MAX_THREADS).map(|_| Worker::default()).collect(),
            panic: Mutex::new(None),
            panicked: AtomicBool::new(false),
        }
    }

    /// Runs all the tasks, or none and returns false if the pool is busy.
    pub(super) fn try_run(&'static self, tasks: usize, workers: usize, task: &Task<'_>) -> bool {
        if self.busy.0.swap(true, Acquire) {
            return false;
        }
        let workers = self.start_workers(workers);
        let batch = tasks.div_ceil(MAX_BATCHES);
        let batches = tasks.div_ceil(batch);
        for (id, worker) in self.workers[..workers].iter().enumerate() {
            worker.share.0.assign(batches * id / workers, batches * (id + 1) / workers);
        }
        // SAFETY: only the lifetime changes, and the pointer is last used before this call returns.
        let task = unsafe { mem::transmute::<*const Task<'_>, *const Task<'static>>(task) };
        let job = Job { task, tasks, batch, workers };
        let (gate, slot) = &self.entrance.0;
        // SAFETY: we hold `busy`, and the last caller left the gate closed and empty.
        unsafe { *slot.get() = Some(job) };

        gate.fetch_add(TURN, SeqCst);
        self.work(0, job);
        gate.fetch_add(TURN, SeqCst);
        while !spin_until(|| gate.load(Acquire).is_multiple_of(TURN)) {
            thread::yield_now();
        }

        let payload = self.take_panic();
        self.busy.0.store(false, Release);
        if let Some(payload) = payload {
            panic::resume_unwind(payload);
        }
        true
    }

    /// Returns how many of the `wanted` workers exist: the system may refuse a thread.
    fn start_workers(&'static self, wanted: usize) -> usize {
        for id in self.started.load(Relaxed)..wanted {
            let builder = thread::Builder::new().name(format!("opsmith-{id}"));
            let Ok(handle) = builder.spawn(move || self.serve(id)) else { return id };
            self.workers[id].thread.get_or_init(|| handle.thread().clone());
            self.started.store(id + 1, Relaxed);
        }
        wanted
    }

    /// A worker thread's whole life.
    fn serve(&self, id: usize) {
        let (gate, slot) = &self.entrance.0;
        let is_open = |turn: u64| turn % 2 == 1;
        let mut last_turn = 0;
        let mut idle_since = Instant::now();
        loop {
            let has_news = || {
                let turn = gate.load(SeqCst) / TURN;
                is_open(turn) && turn != last_turn
            };
            // Checked on every round, so that jobs meant for fewer workers keep nobody else awake.
            if idle_since.elapsed() >= STAY_AWAKE {
                self.sleep(id, has_news);
                idle_since = Instant::now();
            }
            if !spin_until(has_news) {
                thread::yield_now();
                continue;
            }
            last_turn = gate.fetch_add(1, SeqCst) / TURN;
            // SAFETY: the job does not change while anyone who found the gate open is inside.
            let job = if is_open(last_turn) { unsafe { *slot.get() } } else { None };
            let job = job.filter(|job| id < job.workers);
            if let Some(job) = job {
                self.work(id, job);
            }
            gate.fetch_sub(1, Release);
            if job.is_some() {
                idle_since = Instant::now();
            }
        }
    }

    /// The flag is raised before the last look at the gate, and wakers read it after the gate has
    /// opened, so one of the two always sees the other.
    fn sleep(&self, id: usize, has_news: impl Fn() -> bool) {
        let asleep = &self.workers[id].asleep;
        asleep.store(true, SeqCst);
        if !has_news() {
            thread::park();
        }
        asleep.store(false, SeqCst);
    }

    /// Runs this worker's share, then what is left of the others'.
    fn work(&self, id: usize, job: Job) {
        // Waking is a system call, so it spreads as a binary tree and costs the caller only one.
        for child in self.workers[..job.workers].iter().take(2 * id + 2).skip((2 * id).max(1)) {
            if child.asleep.load(SeqCst)
                && let Some(thread) = child.thread.get()
                && child.asleep.swap(false, SeqCst)
            {
                thread.unpark();
            }
        }
        // SAFETY: the caller of `try_run` keeps the closure alive until everyone has left.
        let task = unsafe { &*job.task };
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            for owner in (id..job.workers).chain(0..id) {
                while let Some(batch) = self.workers[owner].share.0.claim(owner == id) {
                    (batch * job.batch..job.tasks).take(job.batch).for_each(|at| task(at, id));
                }
            }
        }));
        if let Err(payload) = outcome {
            self.panic.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(payload);
            self.panicked.store(true, Relaxed);
        }
    }

    fn take_panic(&self) -> Option<Box<dyn Any + Send>> {
        if !self.panicked.load(Relaxed) {
            return None;
        }
        self.panicked.store(false, Relaxed);
        self.panic.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

/// Spins for some microseconds at most, and returns whether `done` came true.
fn spin_until(done: impl Fn() -> bool) -> bool {
    for _ in 0..SPINS_PER_YIELD {
        if done() {
            return true;
        }
        hint::spin_loop();
    }
    false
}
