use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;

use super::*;

/// A pool that no other test can keep busy.
fn private_pool() -> &'static Pool {
    Box::leak(Box::new(Pool::new()))
}

fn each_task_runs_once(tasks: usize, workers: usize) -> bool {
    let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
    let taken: Vec<_> = (0..workers).map(|_| AtomicBool::new(false)).collect();
    run(tasks, workers, &|task, worker| {
        assert!(!taken[worker].swap(true, SeqCst), "worker {worker} runs two tasks at once");
        runs[task].fetch_add(1, SeqCst);
        taken[worker].store(false, SeqCst);
    });
    runs.iter().all(|count| count.load(SeqCst) == 1)
}

#[test]
fn every_task_runs_once() {
    for workers in [1, 2, 7, 3] {
        for tasks in [0, 1, 2, 5, 64, 1000, 200_001] {
            assert!(each_task_runs_once(tasks, workers), "{tasks} tasks, {workers} workers");
        }
    }
}

#[test]
fn workers_start_on_their_own_shares_even_after_sleeping() {
    let pool = private_pool();
    for workers in [5, 2, 5] {
        let everyone = Barrier::new(workers);
        assert!(pool.try_run(workers, workers, &|task, worker| {
            everyone.wait();
            assert_eq!(task, worker);
        }));
        thread::sleep(std::time::Duration::from_millis(5));
    }
}

#[test]
fn concurrent_and_nested_calls_complete() {
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..200 {
                    run(3, 3, &|_, _| assert!(each_task_runs_once(9, 2)));
                }
            });
        }
    });
}

#[test]
fn a_panic_reaches_the_caller_and_the_pool_survives() {
    let pool = private_pool();
    for culprit in [0, 1] {
        let both = Barrier::new(2);
        let job = |_, worker| {
            both.wait();
            assert!(worker != culprit, "planted");
        };
        let payload = catch_unwind(AssertUnwindSafe(|| pool.try_run(2, 2, &job))).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&"planted"));
    }
    assert!(pool.try_run(4, 2, &|_, _| {}));
}

#[test]
fn the_variable_sets_the_default_unless_it_is_nonsense() {
    assert_eq!(default_count(Some(" 3 ")), 3);
    assert_eq!(default_count(Some("100000")), MAX_THREADS);
    for nonsense in ["0", "-1", "many", ""] {
        assert_eq!(default_count(Some(nonsense)), default_count(None));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_forked_child_gets_a_pool_of_its_own() {
    assert!(each_task_runs_once(100, 2));
    let parents = POOL.get(Pool::new);
    // SAFETY: the child uses only the pools and the system allocator, then exits without unwinding.
    let child = unsafe { libc::fork() };
    assert!(child >= 0);
    if child == 0 {
        let works = !std::ptr::eq(parents, POOL.get(Pool::new))
            && each_task_runs_once(100, 2)
            && crate::cpu::memory::Block::new(1 << 20).is_ok();
        // SAFETY: ends the child without running the test harness's clean-up.
        unsafe { libc::_exit(i32::from(!works)) };
    }
    let mut status = -1;
    // SAFETY: waits for our own child, and `status` is writable.
    unsafe { libc::waitpid(child, &mut status, 0) };
    assert_eq!(status, 0);
}
