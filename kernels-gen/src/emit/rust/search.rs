//! A search for the greatest or the least in a range that may well fit one vector.

use super::code::{Code, Form};
use crate::ir::{Fold, Loop, Range, Stmt};
use crate::schedule::analysis::{Variation, cost};

/// A body up to this cost is printed once more.
const CHEAP: usize = 8;

impl Code<'_> {
    /// Prints `each` if it is such a search. In one vector, the winner's lane is its position.
    pub fn short_search(&mut self, each: &Loop) -> Option<()> {
        let (&[Fold { result, monoid, term }], Range::Span(start, end)) =
            (&each.folds[..], each.range)
        else {
            return None;
        };
        let is_plain = each.body.iter().all(|stmt| matches!(stmt, Stmt::Let(..)));
        if !monoid.gives_position()
            || !self.vector_loops.contains(&each.var)
            || !is_plain
            || cost(&each.body) > CHEAP
        {
            return None;
        }
        let (start, end, found) = (self.plain(start), self.plain(end), self.fresh("found"));
        self.line(format!(
            "let {found} = if let Some(active) = one_vector::<S>({start}, {end}) {{"
        ));
        let var = self.declare(each.var, Form::Stepping);
        self.line(format!("let {var} = {start};"));
        self.lanes = Some((Variation::new(self.whole, each.var), "active".to_owned()));
        self.block(&each.body);
        self.line(format!("{var} + {monoid:?}::lane_of({}, active)", self.get(term, Form::Lanes)));
        self.lanes = None;
        self.line("} else {");
        self.each(each);
        self.line(format!("{} }};", self.plain(result)));
        self.values.insert(result, (found, Form::Plain));
        Some(())
    }
}
