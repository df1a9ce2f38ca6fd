//! `docs/ops.md` is made from the library's source. `INSTA_UPDATE=always` rewrites it.

use opsmith_gen::parse::Definition;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const HEAD: &str = "# The op reference

The ops of `opsmith::ops`, by their signatures in [the op language](language.md). `cargo doc --open` shows the Rust
functions, each with an example. A test makes this page from `ops/src/`.
";

fn source(module: &str) -> syn::File {
    syn::parse_file(&std::fs::read_to_string(format!("{ROOT}/ops/src/{module}.rs")).unwrap())
        .unwrap()
}

/// The doc comment up to its example, without rustdoc's links.
fn prose(attributes: &[syn::Attribute]) -> String {
    let line = |attribute: &syn::Attribute| match &attribute.meta.require_name_value().ok()?.value {
        syn::Expr::Lit(syn::ExprLit { lit: syn::Lit::Str(text), .. }) => {
            Some(text.value().trim().to_owned())
        }
        _ => None,
    };
    let lines: Vec<_> = attributes.iter().filter_map(line).take_while(|it| it != "```").collect();
    lines.join("\n").trim().replace("[`", "`").replace("()`]", "`").replace("`]", "`")
}

fn page() -> String {
    let root = std::fs::read_to_string(format!("{ROOT}/ops/src/lib.rs")).unwrap();
    let (_, list) = root.rsplit_once("library! {").unwrap();
    let mut page = HEAD.to_owned();
    for (module, names) in list.split(',').filter_map(|entry| entry.split_once(':')) {
        let (module, file) = (module.trim(), source(module.trim()));
        page += &format!(
            "\n## {}{}\n\n{}\n",
            module[..1].to_uppercase(),
            &module[1..],
            prose(&file.attrs)
        );
        for name in names.split_whitespace() {
            let item = file.items.iter().find_map(|item| match item {
                syn::Item::Fn(item) if item.sig.ident == name => Some(item),
                _ => None,
            });
            let (item, docs) = item.map(|item| (item, prose(&item.attrs))).unwrap();
            let signature = Definition::parse(item).unwrap().text();
            page += &format!("\n### {name}\n\n`{signature}`\n\n{docs}\n");
        }
    }
    page
}

#[test]
fn the_op_reference_is_current() {
    let (path, page) = (format!("{ROOT}/docs/ops.md"), page());
    if std::env::var("INSTA_UPDATE").is_ok_and(|mode| mode == "always") {
        std::fs::write(&path, &page).unwrap();
    }
    let is_current = std::fs::read_to_string(path).is_ok_and(|written| written == page);
    assert!(is_current, "docs/ops.md is out of date; run this test with INSTA_UPDATE=always");
}
