//! Every op of the library can be called from another op.

use std::rc::Rc;

use opsmith_gen::check::{Callees, check_op};
use opsmith_gen::ir::verify;
use opsmith_gen::parse::{Callee, Definition, Kind, called_paths};

const CALLS: &str = include_str!("library_calls.txt");

/// The library's ops, as `ops::name`.
fn library() -> Callees {
    let mut waiting = Vec::new();
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../ops/src")).unwrap() {
        let text = std::fs::read_to_string(file.unwrap().path()).unwrap();
        for item in syn::parse_file(&text).unwrap().items {
            let syn::Item::Fn(item) = item else { continue };
            waiting.push(Definition::parse(&item).unwrap());
        }
    }
    let (mut known, mut ops) = (Callees::default(), Callees::default());
    while !waiting.is_empty() {
        let is_ready = |it: &Definition| called_paths(it).iter().all(|it| known.get(it).is_some());
        let definition = waiting.remove(waiting.iter().position(is_ready).unwrap());
        let (name, kind) = (definition.name().to_string(), definition.kind);
        let callee = Rc::new(Callee { definition, callees: known.clone() });
        if kind == Kind::Op {
            ops.0.insert(format!("ops::{name}"), callee.clone());
        }
        known.0.insert(name, callee);
    }
    ops
}

#[test]
fn every_op_of_the_library_can_be_inlined() {
    let library = library();
    for path in library.0.keys() {
        assert!(CALLS.contains(&format!("{path}(")), "`library_calls.txt` never calls `{path}`");
    }
    for source in CALLS.lines().skip(1) {
        let op = check_op(&syn::parse_str(source).unwrap(), &library)
            .unwrap_or_else(|error| panic!("{source}\n{error}"));
        verify(&op).unwrap_or_else(|fault| panic!("{source}\n{fault}"));
        opsmith_gen::compile(op).unwrap_or_else(|error| panic!("{source}\n{error}"));
    }
}
