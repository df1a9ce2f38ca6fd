//! The compiler, from source text to IR, to a plan or to an error.

mod errors;
mod library;
mod limits;
mod lowering;
mod mutation;
mod passes;
mod reference;
mod schedules;

use opsmith_gen::check::check_file;
use opsmith_gen::ir::verify;

const TOUR: &str = include_str!("tour.txt");

#[test]
fn every_construct_gives_well_formed_ir() {
    let ops =
        check_file(TOUR).unwrap_or_else(|error| panic!("{:?}: {error}", error.span().start()));
    assert_eq!(ops.len(), TOUR.matches("\nfn ").count() - TOUR.matches("#[op::helper").count());
    for op in &ops {
        verify(op).unwrap_or_else(|fault| panic!("{}: {fault}", op.signature.name));
    }
}

#[test]
fn every_construct_gets_through_the_passes() {
    let compile = |op| opsmith_gen::compile(op).map(|op| opsmith_gen::emit::implementation(&op));
    let mut failures = Vec::new();
    for op in check_file(TOUR).unwrap() {
        let name = op.signature.name.clone();
        match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| compile(op))) {
            Ok(Ok(_)) => {}
            Ok(Err(error)) => failures.push(format!("{name}: {error}")),
            Err(_) => failures.push(format!("{name}: a pass panicked")),
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn the_ops_in_the_manual_are_accepted() {
    let blocks = include_str!("../../../docs/language.md").split("```");
    let source: String = blocks.filter_map(|block| block.strip_prefix("rust")).collect();
    assert_eq!(check_file(&source).unwrap().len(), source.matches("#[op]\n").count());
}
