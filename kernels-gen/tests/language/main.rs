//! The front end, from source text to IR or to an error.

mod errors;
mod lowering;
mod mutation;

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
