//! The loop that copies a piece of a broadcast input to a kernel's own buffer becomes one call.

use super::code::{Code, Form};
use crate::ir::{Expr, Loop, Needs, Stmt};
use crate::plan::Argument;
use crate::schedule::analysis::Variation;

impl Code<'_> {
    /// Prints `each` if it is such a copy. From there on, the buffer's name may point into the input.
    pub fn stretched_run(&mut self, each: &Loop) -> Option<()> {
        let Stmt::Store(store) = each.body.last()? else { return None };
        if !self.runs.contains(&store.buffer) {
            return None;
        }
        let variation = Variation::new(&each.body, each.var);
        let Expr::Load(input, index) = variation.definition(store.value)? else { return None };
        let &Expr::Stretch { param, group, position } = variation.definition(index[0])? else {
            return None;
        };

        let range = self.range(each.range);
        let [input, run] = [*input, store.buffer].map(|it| self.argument(Argument::Buffer(it)));
        let var = self.declare(each.var, Form::Plain);
        self.line(format!("let {run} = {{ let {var} = ({range}).start;"));
        self.block(&Needs::of([position]).slice(&each.body));
        let layout = self.argument(Argument::Stretch { param, group });
        let (position, count) = (self.plain(position), format!("({range}).end - {var}"));
        self.line(format!(
            "stretched_run({input}, {layout}, {position}, {count}, {run}.cast()) }};"
        ));
        Some(())
    }
}
