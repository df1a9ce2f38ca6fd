//! Each mistake gives one error, under the offending tokens. `TRYBUILD=overwrite` refreshes them.

#[test]
fn each_mistake_gives_one_error() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
