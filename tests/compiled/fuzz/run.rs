//! Runs the ops that `write.rs` printed, for `scripts/fuzz-compiled`, and gives each a line.
//!
//! It skips as many as its argument says, so that it can go on after an op that crashed it.

#![allow(warnings)]

#[path = "../../../kernels-gen/tests/differential/case.rs"]
mod case;
#[path = "../../../kernels-gen/tests/differential/evaluator/mod.rs"]
mod evaluator;
#[path = "../../../kernels-gen/tests/differential/oracle.rs"]
mod oracle;
#[path = "../../../kernels-gen/tests/differential/random.rs"]
mod random;
#[path = "../runner.rs"]
mod runner;
#[path = "../../../kernels-gen/tests/differential/sources.rs"]
mod sources;

use std::io::Write;

use opsmith::{DType, DynOp, op};

const CASES: u64 = 4;

/// The seed, the compiled op, its float type and its source.
type RandomOp = (u64, fn() -> DynOp, DType, &'static str);

include!(concat!(env!("CARGO_MANIFEST_DIR"), "/ops.rs"));

fn main() {
    let skipped = std::env::args().nth(1).unwrap().parse().unwrap();
    let devices = runner::devices();
    for &(seed, op, float, source) in &OPS[skipped..] {
        print!("seed {seed}: ");
        std::io::stdout().flush().unwrap();
        let (calls, failure) =
            runner::check_op(source, &op(), float, &devices, seed * CASES..(seed + 1) * CASES);
        println!("{calls} calls{}", if failure.is_some() { ", FAILED" } else { "" });
        if let Some(failure) = failure {
            eprintln!("seed {seed}, in {float}: {failure}\n{source}");
        }
    }
}
