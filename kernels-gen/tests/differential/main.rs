//! Holds every pass to the meaning of the checked IR, on written and on random ops.
//!
//! `OPSMITH_FUZZ_SEEDS=0..5000` chooses the random ops, and `OPSMITH_FUZZ_FILE` names a file of ops
//! to try beside the written ones.

mod case;
mod compare;
mod evaluator;
mod generate;
mod oracle;
mod random;
mod shrink;
mod sources;

use compare::{DIVIDES_BY_ZERO, Failure, REJECTED, Tally, check};
use sources::Library;

/// How many cases a written op gets, and how many a random one.
const CASES: [u64; 2] = [32, 8];
/// How many failures of one kind are shrunk and shown.
const MOST_SHOWN: usize = 4;

fn check_written(source: &str) {
    let mut failures = Vec::new();
    for (name, source) in Library::parse(source).ops() {
        let mut tally = Tally::new();
        match check(&source, 0..CASES[0], &mut tally) {
            Err(Failure { kind, detail }) => failures.push(format!("{name}: {kind}: {detail}")),
            Ok(()) if !tally.contains_key("results") => failures.push(format!("{name} never ran")),
            Ok(()) => {}
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

#[test]
fn the_tour_keeps_its_meaning() {
    check_written(include_str!("../language/tour.txt"));
}

#[test]
fn everyday_ops_keep_their_meaning() {
    check_written(include_str!("corpus.rs"));
}

#[test]
fn loops_keep_their_meaning() {
    check_written(include_str!("loops.rs"));
}

/// Each of these ops reaches the primitive, and so do both of its gradients.
#[test]
fn sums_of_products_keep_their_meaning() {
    check_written(include_str!("products.rs"));
    for (name, source) in Library::parse(include_str!("products.rs")).ops() {
        let plan = compare::compiled(&source).unwrap().1.plan_text;
        let (forward, backward) = plan.split_once("backward:").unwrap();
        let counts = [forward, backward].map(|plan| plan.matches("matrix product").count());
        assert!(counts[0] >= 1 && counts[1] >= 2, "{name}:\n{plan}");
    }
}

#[test]
fn special_schedules_keep_their_meaning() {
    let (source, mut tally) = (include_str!("schedules.rs"), Tally::new());
    for (name, source) in Library::parse(source).ops() {
        if let Err(Failure { kind, detail }) = check(&source, 0..2 * CASES[0], &mut tally) {
            panic!("{name}: {kind}: {detail}");
        }
    }
    for schedule in [
        "columns prepared for a block of rows",
        "short rows, transposed",
        "lanes across windows",
        "partial sums for each block of rows",
        "threads share the destination",
    ] {
        assert!(tally.contains_key(schedule), "no case reached \"{schedule}\"");
    }
}

#[test]
fn samplers_keep_their_meaning() {
    check_written(include_str!("samplers.rs"));
}

#[test]
fn ops_that_once_failed_keep_their_meaning() {
    check_written(include_str!("regressions.rs"));
    if let Ok(path) = std::env::var("OPSMITH_FUZZ_FILE") {
        check_written(&std::fs::read_to_string(path).unwrap());
    }
}

#[test]
fn random_ops_keep_their_meaning() {
    check_random(generate::op, "0..120");
}

#[test]
fn random_samplers_keep_their_meaning() {
    let tally = check_random(generate::samplers::op, "0..40");
    for schedule in [
        "lanes across a free axis",
        "lanes across a free axis, repacked",
        "positions shared by a tile of a free axis",
        "lanes across windows",
        "positions first",
    ] {
        assert!(tally.contains_key(schedule), "no case reached \"{schedule}\"");
    }
}

#[test]
fn random_movers_keep_their_meaning() {
    check_random(generate::movers::op, "0..40");
}

fn check_random(op: fn(u64) -> String, usual_seeds: &str) -> Tally {
    let seeds = std::env::var("OPSMITH_FUZZ_SEEDS").unwrap_or_else(|_| usual_seeds.to_owned());
    let (start, end) = seeds.split_once("..").expect("a range, such as 0..5000");
    let (mut tally, mut failures) = (Tally::new(), Tally::new());
    let library = Library::parse(generate::CALLEES);
    for seed in start.parse::<u64>().unwrap()..end.parse().unwrap() {
        let (source, cases) = (library.link(&op(seed)), seed * 8..seed * 8 + CASES[1]);
        if std::env::var_os("OPSMITH_FUZZ_PRINT").is_some() {
            println!("seed {seed}:\n{source}");
        }
        let Err(failure) = check(&source, cases.clone(), &mut tally) else { continue };
        if failure.detail == DIVIDES_BY_ZERO {
            continue;
        }
        let count = failures.entry(failure.kind).or_default();
        *count += 1;
        if *count <= MOST_SHOWN {
            let attempt = |source: &str| check(source, cases.clone(), &mut Tally::new()).err();
            let is_same = |it: Failure| {
                it.kind == failure.kind && (it.kind != REJECTED || it.detail == failure.detail)
            };
            let source = shrink::shrink(&source, |source| attempt(source).is_some_and(is_same));
            let Failure { kind, detail } = attempt(&source).unwrap_or(failure);
            println!("seed {seed}: {kind}: {detail}\n{}\n", source.trim());
        }
    }
    println!("{tally:#?}");
    assert!(failures.is_empty(), "{failures:#?}");
    tally
}
