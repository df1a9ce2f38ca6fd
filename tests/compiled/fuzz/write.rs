//! Prints the random ops of the seeds `FIRST..LAST` as Rust, for `scripts/fuzz-compiled`.

#![allow(dead_code, unused_imports)]

#[path = "../../../kernels-gen/tests/differential/case.rs"]
mod case;
#[path = "../../../kernels-gen/tests/differential/compare.rs"]
mod compare;
#[path = "../../../kernels-gen/tests/differential/evaluator/mod.rs"]
mod evaluator;
#[path = "../../../kernels-gen/tests/differential/generate/mod.rs"]
mod generate;
#[path = "../../../kernels-gen/tests/differential/oracle.rs"]
mod oracle;
#[path = "../../../kernels-gen/tests/differential/random.rs"]
mod random;
#[path = "../../../kernels-gen/tests/differential/sources.rs"]
mod sources;

use opsmith_gen::ir::DType;
use sources::Library;

fn main() {
    let seed = |at| std::env::args().nth(at).unwrap().parse::<u64>().unwrap();
    let library = Library::parse(generate::CALLEES);
    let (mut ops, mut table) = (String::new(), String::new());
    for seed in seed(1)..seed(2) {
        let mut op = match seed % 5 {
            1 => generate::samplers::op(seed),
            3 => generate::movers::op(seed),
            _ => generate::op(seed),
        };
        let (func, _, without_gradient) = match compare::compiled(&library.link(&op)) {
            Err(failure) if failure.detail == compare::DIVIDES_BY_ZERO => continue,
            Err(failure) => panic!("{}: {}\n{op}", failure.kind, failure.detail),
            Ok(compiled) => compiled,
        };
        for name in without_gradient {
            for before in ["(", ", "] {
                let [plain, marked] = ["", "#[no_grad] "].map(|it| format!("{before}{it}{name}: "));
                op = op.replacen(&plain, &marked, 1);
            }
        }
        // Each op is compiled for one type. The generators take their own turns from the seed.
        let float = random::Random::new(!seed).pick(&[DType::F32, DType::F64]);
        let (name, mask, source) = (&func.signature.name, 1 << float as usize, library.link(&op));
        table += &format!("({seed}, {name}::narrowed::<{mask}>, DType::{float:?}, {source:?}),\n");
        ops += &op;
    }
    println!("{}\nconst OPS: &[RandomOp] = &[\n{table}];", library.link(&ops));
}
