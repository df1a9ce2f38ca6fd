//! Statements: loops, branches and checks.

use super::code::{Code, Form, missing};
use crate::ir::{Branch, Check, Extent, Fold, Loop, Monoid, Range, Repeat, Stmt, Ty, Value};
use crate::schedule::analysis::{Variation, cost};

/// A vector loop up to this cost is printed twice, with and without a mask.
const WORTH_TWO_COPIES: usize = 64;
const WORTH_A_TEST: usize = 8;

impl Code<'_> {
    pub fn block(&mut self, block: &[Stmt]) {
        let rows = self.rows.len();
        for stmt in block {
            match stmt {
                Stmt::Let(value, expr) => self.define(*value, expr),
                Stmt::Store(store) => self.store(store, block),
                Stmt::For(each) if self.lanes.is_none() && self.transpose(each).is_some() => {}
                Stmt::For(each) if self.stretched_run(each).is_some() => {}
                Stmt::For(each) if self.short_search(each).is_some() => {}
                Stmt::For(each) => self.each(each),
                Stmt::Repeat(repeat) => self.repeat(repeat),
                Stmt::If(branch) if self.varies(branch.condition) => self.masked_branch(branch),
                Stmt::If(branch) => self.branch(branch),
                Stmt::Check(check) => self.check(check),
                Stmt::Alloc { buffer, zeroed } if !self.is_host => {
                    self.start_life(*buffer, *zeroed)
                }
                Stmt::Alloc { .. } | Stmt::Bind { .. } | Stmt::Intrinsic(_) => self.host_stmt(stmt),
                Stmt::Custom(_) => self.line(missing("a custom backward") + ";"),
            }
        }
        self.rows.truncate(rows);
    }

    pub fn range(&self, range: Range) -> String {
        match range {
            Range::Over(extent) => format!("0..{}", self.size(extent)),
            Range::Span(start, end) => format!("{}..{}", self.plain(start), self.plain(end)),
        }
    }

    pub(super) fn each(&mut self, each: &Loop) {
        let is_vector = self.vector_loops.contains(&each.var);
        // Inside a vector loop, each lane has a fold of its own.
        let forms = each.folds.iter().map(|fold| is_vector || self.varies(fold.result));
        let forms: Vec<_> =
            forms.map(|lanes| if lanes { Form::Lanes } else { Form::One }).collect();
        let mut accumulators = Vec::new();
        for (fold, &form) in each.folds.iter().zip(&forms) {
            let name = self.fresh(&format!("{:?}", fold.monoid));
            let level = if form == Form::Lanes { "S" } else { "One" };
            let ty = self.compute_type(self.func[fold.term].ty);
            let is_own = !is_vector && form == Form::Lanes;
            self.line(match fold.monoid {
                Monoid::Max | Monoid::Min | Monoid::ArgMax | Monoid::ArgMin if is_own => {
                    let range = self.range(each.range);
                    let first = fold.monoid.gives_position().then(|| format!("({range}).start"));
                    format!(
                        "let mut {name} = Own{:?}::<S, {ty}>::new({});",
                        fold.monoid,
                        first.unwrap_or_default()
                    )
                }
                monoid => format!("let mut {name} = {monoid:?}::<{level}, {ty}>::new();"),
            });
            accumulators.push(name);
        }
        let may_end_early = self.lanes.is_none() && self.may_end_early(each);
        let exit = may_end_early.then(|| self.fresh("settled"));
        exit.iter().for_each(|label| self.line(format!("'{label}: {{")));
        let range = self.range(each.range);
        let var = self.declare(each.var, if is_vector { Form::Stepping } else { Form::Plain });
        if is_vector {
            let copies = if cost(&each.body) <= WORTH_TWO_COPIES { "lanes" } else { "lanes_once" };
            self.lanes = Some((Variation::new(self.whole, each.var), "active".to_owned()));
            let head =
                self.head_length(each).map_or_else(String::new, |head| format!("head = {head}, "));
            self.has_head = !head.is_empty();
            self.line(format!("{copies}!(S, {range}, {head}|{var}, active| {{"));
        } else {
            self.line(format!("for {var} in {range} {{"));
        }
        self.block(&each.body);
        self.fetch_ahead(each);
        for ((fold, name), &form) in each.folds.iter().zip(&accumulators).zip(&forms) {
            let position =
                if fold.monoid.gives_position() { format!("{var}, ") } else { String::new() };
            self.line(format!(
                "{name}.push({}, {position}{});",
                self.get(fold.term, form),
                if is_vector { self.active() } else { "All".to_owned() }
            ));
        }
        if let Some(label) = &exit {
            self.line(format!(
                "if {} {{ break '{label}; }}",
                self.is_settled(each.folds[0], forms[0])
            ));
        }
        self.lanes.take_if(|_| is_vector);
        self.line(if is_vector { "});" } else { "}" });
        exit.iter().for_each(|_| self.line("}"));
        for (fold, accumulator) in each.folds.iter().zip(accumulators) {
            let form = self.form_of(fold.result);
            let name = self.declare(fold.result, form);
            let result = match form {
                Form::Lanes => "lanes()",
                Form::Plain => "across().get()",
                _ => "across()",
            };
            self.line(format!("let {name} = {accumulator}.{result};"));
        }
    }

    fn repeat(&mut self, repeat: &Repeat) {
        self.block(repeat.setup());
        let (range, var) = (self.range(repeat.range), self.declare(repeat.var, Form::Plain));
        let positions = if repeat.backwards { format!("({range}).rev()") } else { range };
        self.line(format!("for {var} in {positions} {{"));
        self.block(repeat.step());
        if let Some(stop) = repeat.stop {
            self.line(format!("if {} {{ break; }}", self.plain(stop)));
        }
        self.line("}");
    }

    /// Whether the loop is an `any` or an `all` that is worth leaving once it is settled.
    fn may_end_early(&self, each: &Loop) -> bool {
        let [Fold { monoid: Monoid::Max | Monoid::Min, term, .. }] = each.folds[..] else {
            return false;
        };
        self.func[term].ty == Ty::BOOL
            && cost(&each.body) >= WORTH_A_TEST
            && !each.body.iter().any(|stmt| stmt.has_write() || stmt.has_check())
    }

    fn is_settled(&self, fold: Fold, form: Form) -> String {
        let term = self.get(fold.term, form);
        let level = if form == Form::Lanes { "S" } else { "One" };
        let negation = if fold.monoid == Monoid::Min { ".not()" } else { "" };
        format!("{term}{negation}.and(Active::<{level}>::mask({})).any()", self.active())
    }

    fn branch(&mut self, branch: &Branch) {
        let forms: Vec<_> = branch.merges.iter().map(|merge| self.form_of(merge.result)).collect();
        let names: Vec<_> = branch
            .merges
            .iter()
            .zip(&forms)
            .map(|(merge, &form)| self.declare(merge.result, form))
            .collect();
        self.line(format!("{}if {} {{", binding(&names), self.plain(branch.condition)));
        for (side, arm) in branch.arms.iter().enumerate() {
            if side == 1 && !(arm.is_empty() && names.is_empty()) {
                self.line("} else {");
            }
            self.block(arm);
            let values: Vec<_> = branch
                .merges
                .iter()
                .zip(&forms)
                .map(|(merge, &form)| self.get(merge.from[side], form))
                .collect();
            self.text += &tuple(&values);
        }
        self.line("};");
    }

    /// Each arm runs under its mask, unless no lane takes it.
    fn masked_branch(&mut self, branch: &Branch) {
        let (condition, active) = (self.get(branch.condition, Form::Lanes), self.active());
        let mut results = Vec::new();
        for (side, arm) in branch.arms.iter().enumerate() {
            let names: Vec<_> = branch.merges.iter().map(|_| self.fresh("arm")).collect();
            let mask = self.fresh("taken");
            self.line(format!(
                "let {mask} = {condition}{}.and(Active::<S>::mask({active}));",
                if side == 0 { "" } else { ".not()" }
            ));
            let is_empty =
                arm.iter().all(|stmt| matches!(stmt, Stmt::Let(_, crate::ir::Expr::Literal(_))));
            self.line(format!(
                "{}{}{{",
                binding(&names),
                if is_empty { String::new() } else { format!("if {mask}.any() ") }
            ));
            self.set_active(&mask);
            self.block(arm);
            self.set_active(&active);
            let values: Vec<_> =
                branch.merges.iter().map(|merge| self.get(merge.from[side], Form::Lanes)).collect();
            let zeros: Vec<_> = values.iter().map(|_| "V::int(0)".to_owned()).collect();
            let otherwise = if is_empty || names.is_empty() {
                String::new()
            } else {
                format!(" else {{ {} }}", tuple(&zeros))
            };
            self.line(format!("{}}}{otherwise};", tuple(&values)));
            results.push(names);
        }
        for (at, merge) in branch.merges.iter().enumerate() {
            let name = self.declare(merge.result, Form::Lanes);
            self.line(format!(
                "let {name} = {condition}.select({}, {});",
                results[0][at], results[1][at]
            ));
        }
    }

    fn set_active(&mut self, mask: &str) {
        if let Some((_, active)) = &mut self.lanes {
            mask.clone_into(active);
        }
    }

    fn check(&mut self, check: &Check) {
        let words: Vec<_> = check.values.iter().map(|&value| self.to_word(value)).collect();
        let fault = format!("{}, &[{}]", check.fault.index(), words.join(", "));
        let is_vector = |value: &Value| self.varies(*value);
        if self.is_host {
            self.line(format!(
                "if !{} {{ return Err(frame.fault({fault})); }}",
                self.plain(check.holds)
            ));
        } else if is_vector(&check.holds) || check.values.iter().any(is_vector) {
            let bad = format!(
                "{}.not().and(Active::<S>::mask({})).bits()",
                self.get(check.holds, Form::Lanes),
                self.active()
            );
            self.line(format!("if let Some(lane) = LanesOf({bad}).next() {{"));
            self.line(format!("return report(args, task, {fault}); }}"));
        } else {
            self.line(format!(
                "if !{} {{ return report(args, task, {fault}); }}",
                self.plain(check.holds)
            ));
        }
    }

    /// The product of a shape's sizes.
    pub fn length(&self, shape: &[Extent]) -> String {
        shape
            .iter()
            .map(|&extent| self.size(extent))
            .reduce(|a, b| format!("at({a}, {b}, 0)"))
            .unwrap_or_else(|| "1".to_owned())
    }
}

fn tuple(parts: &[String]) -> String {
    match parts {
        [] => String::new(),
        [only] => only.clone(),
        _ => format!("({})", parts.join(", ")),
    }
}

fn binding(names: &[String]) -> String {
    if names.is_empty() { String::new() } else { format!("let {} = ", tuple(names)) }
}
