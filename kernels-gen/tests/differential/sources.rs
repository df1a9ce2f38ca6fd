//! Splits a file of ops, so that each is checked with its callees alone.

use syn::spanned::Spanned;

/// The name and the text of each function.
pub struct Library(Vec<(String, String)>);

impl Library {
    pub fn parse(source: &str) -> Self {
        let file = syn::parse_file(source).unwrap();
        let functions = file.items.iter().filter_map(|item| match item {
            syn::Item::Fn(function) => Some(function),
            _ => None,
        });
        let entry = |it: &syn::ItemFn| {
            (it.sig.ident.to_string(), source[it.span().byte_range()].to_owned())
        };
        Self(functions.map(entry).collect())
    }

    /// `op` after the functions that it needs.
    pub fn link(&self, op: &str) -> String {
        self.0.iter().rev().fold(op.to_owned(), |source, (name, text)| {
            let is_used = [format!("{name}("), format!("{name}::<"), format!("= {name})")]
                .iter()
                .any(|it| source.contains(it));
            if is_used && !source.contains(text) { format!("{text}\n\n{source}") } else { source }
        })
    }

    /// The name and the whole source of each op.
    pub fn ops(&self) -> impl Iterator<Item = (&str, String)> {
        (0..self.0.len())
            .filter(|&at| !self.0[at].1.contains("op::helper"))
            .map(|at| (&*self.0[at].0, Self(self.0[..at].to_vec()).link(&self.0[at].1)))
    }
}
