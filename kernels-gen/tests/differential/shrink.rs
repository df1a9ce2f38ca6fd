//! Cuts a failing op down, on its text. The checker throws out the cuts that make no sense.

use std::ops::Range;

use syn::spanned::Spanned;
use syn::visit::{self, Visit};

/// The shortest source found that `fails`.
pub fn shrink(source: &str, mut fails: impl FnMut(&str) -> bool) -> String {
    let mut source = source.to_owned();
    loop {
        let (length, mut skipped) = (source.len(), 0);
        while let Some(at) = edits(&source).iter().skip(skipped).position(|(range, text)| {
            let mut candidate = source.clone();
            candidate.replace_range(range.clone(), text);
            fails(&candidate)
        }) {
            skipped += at;
            let (range, text) = edits(&source).swap_remove(skipped);
            source.replace_range(range, &text);
        }
        if source.len() == length {
            return source;
        }
    }
}

/// Replacements that make the text shorter, outermost first.
fn edits(source: &str) -> Vec<(Range<usize>, String)> {
    let mut finder = Finder { source, edits: Vec::new() };
    for item in syn::parse_file(source).iter().flat_map(|file| file.items.iter().rev()) {
        finder.edits.push((item.span().byte_range(), String::new()));
        if source[item.span().byte_range().end..].trim().is_empty() {
            finder.visit_item(item);
        }
    }
    finder.edits.retain(|(range, text)| text.len() < range.len());
    finder.edits
}

struct Finder<'a> {
    source: &'a str,
    edits: Vec<(Range<usize>, String)>,
}

impl Visit<'_> for Finder<'_> {
    fn visit_signature(&mut self, signature: &syn::Signature) {
        let params = signature.inputs.pairs().map(|pair| (pair.span().byte_range(), String::new()));
        self.edits.extend(params);
    }

    fn visit_stmt(&mut self, stmt: &syn::Stmt) {
        self.edits.push((stmt.span().byte_range(), String::new()));
        visit::visit_stmt(self, stmt);
    }

    fn visit_expr(&mut self, expr: &syn::Expr) {
        let mut parts = Parts { depth: 0, ranges: Vec::new() };
        visit::visit_expr(&mut parts, expr);
        let parts = parts.ranges.into_iter().map(|range| &self.source[range]);
        let texts = ["0.5", "0", "true"].into_iter().chain(parts);
        self.edits.extend(texts.map(|text| (expr.span().byte_range(), text.to_owned())));
        visit::visit_expr(self, expr);
    }
}

/// Collects the expressions a few levels down.
struct Parts {
    depth: usize,
    ranges: Vec<Range<usize>>,
}

impl Visit<'_> for Parts {
    fn visit_expr(&mut self, expr: &syn::Expr) {
        if !matches!(expr, syn::Expr::Closure(_) | syn::Expr::Lit(_)) {
            self.ranges.push(expr.span().byte_range());
        }
        if self.depth < 2 {
            self.depth += 1;
            visit::visit_expr(self, expr);
            self.depth -= 1;
        }
    }
}
