//! What a mistake is told, and where.

use std::fmt::Write;

use opsmith_gen::check::check_file;

#[test]
fn each_mistake_is_named_under_its_tokens() {
    let mut report = String::new();
    for source in include_str!("errors.txt").split("\n\n").skip(1) {
        let Err(error) = check_file(source) else { panic!("this was accepted:\n{source}") };
        let (start, end) = (error.span().start(), error.span().end());
        let line = source.lines().nth(start.line - 1).unwrap();
        let underline = " ".repeat(start.column) + &"^".repeat(end.column - start.column);
        writeln!(report, "{line}\n{underline}\n{error}\n").unwrap();
    }
    insta::assert_snapshot!("messages", report);
}
