//! Many threads on the same tensors.

use std::sync::{Barrier, mpsc};
use std::thread;

use opsmith::{Device, Error, Rank2, Result, Tensor, memory, op, s};

use crate::alone;

const THREADS: usize = 8;

#[op]
fn score(x: Tensor<f32, N, D>, weight: Tensor<f32, D>) -> Tensor<f32, N> {
    tensor(|n: N| sum(|d: D| (x[[n, d]] * weight[d]).tanh()))
}

/// Large enough that a call asks the pool's workers for help.
fn shared_input() -> Result<Tensor<f32, Rank2>> {
    Tensor::randn([256, 129], 1, &Device::cpu())
}

#[test]
fn calls_on_shared_tensors_give_the_bits_of_one_thread() -> Result<()> {
    let _turn = alone();
    let (x, weight) = (shared_input()?, Tensor::randn([129], 2, &Device::cpu())?.tracked());
    let step = || {
        let scores = score(&x, &weight)?;
        Ok::<_, Error>((scores.to_vec()?, scores.sum_all()?.backward()?.of(&weight)?.to_vec()?))
    };
    let (expected, start) = (step()?, Barrier::new(THREADS));
    thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| {
                start.wait();
                (0..40).for_each(|_| assert!(step().unwrap() == expected));
            });
        }
    });
    Ok(())
}

#[test]
fn an_assignment_on_one_thread_never_shows_on_another() -> Result<()> {
    let _turn = alone();
    let x = shared_input()?;
    let before = x.to_vec()?;
    thread::scope(|scope| {
        for number in 0..THREADS {
            let mut own = x.clone();
            scope.spawn(move || {
                own.fill(s![.., 0], number as f32).unwrap();
                assert_eq!(own.slice(s![.., 0]).unwrap().to_vec().unwrap(), [number as f32; 256]);
            });
        }
    });
    assert_eq!(x.to_vec()?, before);
    Ok(())
}

#[test]
fn of_two_backwards_that_race_through_one_op_exactly_one_succeeds() -> Result<()> {
    let _turn = alone();
    let x = Tensor::full(3.0_f32, [1], &Device::cpu())?.tracked();
    for _ in 0..200 {
        let (loss, start) = ((&x * &x)?, Barrier::new(2));
        let backward = || {
            start.wait();
            loss.backward()?.of(&x)?.to_scalar()
        };
        let outcomes = thread::scope(|scope| {
            [scope.spawn(backward), scope.spawn(backward)].map(|it| it.join())
        });
        match outcomes.map(Result::unwrap) {
            [Ok(slope), Err(Error::Gradient(_))] | [Err(Error::Gradient(_)), Ok(slope)] => {
                assert_eq!(slope, 6.0);
            }
            other => panic!("{other:?}"),
        }
    }
    Ok(())
}

#[test]
fn tensors_and_their_tapes_may_end_on_other_threads() -> Result<()> {
    let _turn = alone();
    let x = shared_input()?.tracked();
    let held = memory::usage().in_use;
    let (sender, receiver) = mpsc::sync_channel(4);
    thread::scope(|scope| {
        for _ in 0..THREADS {
            let (sender, x) = (sender.clone(), &x);
            scope.spawn(move || {
                for rows in 1..=64 {
                    let part = x.narrow(0, 0, rows).unwrap();
                    sender.send((&part * &part).unwrap().sum_all().unwrap()).unwrap();
                }
            });
        }
        drop(sender);
        // Half of the tapes are dropped unused, and some outlive the threads that made them.
        for loss in receiver.into_iter().step_by(2) {
            assert_eq!(loss.backward().unwrap().of(&x).unwrap().shape(), x.shape());
        }
    });
    assert_eq!(memory::usage().in_use, held);
    Ok(())
}

/// Waits until the pool's threads sleep, and gives how often they have gone to sleep in all.
#[cfg(target_os = "linux")]
fn sleeps() -> u64 {
    let field = |status: &str, name: &str| {
        status.split_once(name).unwrap().1.split_whitespace().next().unwrap().to_owned()
    };
    for _ in 0..3000 {
        thread::sleep(std::time::Duration::from_millis(10));
        let tasks = std::fs::read_dir("/proc/self/task").unwrap();
        let workers: Vec<_> = tasks
            .filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("status")).ok())
            .filter(|status| field(status, "Name:").starts_with("opsmith-"))
            .collect();
        if !workers.is_empty() && workers.iter().all(|status| field(status, "State:") == "S") {
            let count =
                |status: &String| field(status, "\nvoluntary_ctxt_switches:").parse::<u64>();
            return workers.iter().map(count).map(Result::unwrap).sum();
        }
    }
    panic!("the workers never slept");
}

#[cfg(target_os = "linux")]
#[test]
fn idle_workers_sleep_and_small_calls_wake_none() -> Result<()> {
    let _turn = alone();
    let cpu = Device::cpu();
    opsmith::set_num_threads(4);
    score(&shared_input()?, &Tensor::ones([129], &cpu)?)?;
    let before = sleeps();
    let (x, weight) = (Tensor::ones([8, 64], &cpu)?.tracked(), Tensor::ones([64], &cpu)?);
    for _ in 0..1000 {
        score(&x, &weight)?.sum_all()?.backward()?;
    }
    opsmith::set_num_threads(0);
    assert_eq!(sleeps(), before);
    Ok(())
}
