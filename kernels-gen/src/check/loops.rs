//! `for`, `while`, `loop`, `break` and `continue`.

use std::collections::BTreeMap;

use syn::visit::Visit;
use syn::{Expr, ExprMethodCall, Result};

use super::index::MAX_ARRAY;
use super::states::Setup;
use super::types::Type;
use super::value::{Dim, Val};
use super::{At, Checker};
use crate::ir::{Fault, Prim, Range, Repeat, Steps, Stmt, Value};
use crate::parse::{bail, spell_expr, ungrouped};

/// A literal range of up to this many steps is unrolled, and a longer one within the budget of values.
const SHORT_RANGE: i64 = 8;
const UNROLLED_VALUES: usize = 1024;
/// How many `Option`s that start as `None` a value may pass through, one in each step.
const LONGEST_CHAIN: usize = 32;

/// The hidden variables of the innermost loop.
#[derive(Clone, Copy)]
pub struct Exits {
    /// Whether a `break` was reached.
    stopped: usize,
    /// Whether that or a `continue` was, in this step.
    skipping: usize,
}

/// The code of one step, given its position.
pub type Step<'a> = &'a mut dyn FnMut(&mut Checker, Value) -> Result<()>;

/// The items `first`, `first ± stride` and so on.
struct Progression {
    first: Value,
    /// `None` is 1.
    stride: Option<Value>,
    falls: bool,
    count: Value,
}

impl Checker {
    pub(super) fn for_loop(&mut self, each: &syn::ExprForLoop) -> Result<Val> {
        refuse_misplaced_exits(&each.body, each.label.as_ref())?;
        let (mut base, mut adapters) = (ungrouped(&each.expr), Vec::new());
        while let Expr::MethodCall(call) = base
            && (call.method == "rev" || call.method == "step_by")
        {
            adapters.insert(0, call);
            base = ungrouped(&call.receiver);
        }
        let mut items = self.expr(base)?;
        if let Val::Range(start, end) = items {
            return self.over_range(each, (start, end), &adapters).map(|()| Val::UNIT);
        }
        if let Val::Tensor(tensor) | Val::List(tensor) = &items
            && let Some(dim) = tensor.shape.first().filter(|dim| !matches!(dim, Dim::Literal(_)))
        {
            let (size, items) = (self.dim_name(dim), spell_expr(base));
            bail!(
                base,
                "`for` takes a range or an array; write `for i in 0..{size}`, and read `{items}[i]`"
            );
        }
        if let Val::Scalar(_) = items {
            bail!(base, "`for` takes a range or an array; write `0..{}`", spell_expr(base));
        }
        for call in adapters {
            let sequence = self.as_array(items, &call.receiver)?;
            items = self.sequence_method(sequence, call, &call.args.iter().collect::<Vec<_>>())?;
        }
        let items = self.as_array(items, &each.expr)?;
        self.unroll(each, items).map(|_| Val::UNIT)
    }

    fn over_range(
        &mut self,
        each: &syn::ExprForLoop,
        (start, end): (Value, Value),
        adapters: &[&ExprMethodCall],
    ) -> Result<()> {
        let (count, zero) = (self.range_length(start, end), self.i64(0));
        let mut items = Progression { first: start, stride: None, falls: false, count };
        adapters.iter().try_for_each(|call| self.adapt(&mut items, call))?;
        let (start, end) = if adapters.is_empty() { (start, end) } else { (zero, items.count) };
        let run = |this: &mut Self| {
            let (range, steps) = this.counted(start, end, &each.expr)?;
            this.sequential(range, steps, &[], &each.for_token, &mut |this, var| {
                let item = if adapters.is_empty() { var } else { this.item(&items, var) };
                this.loop_body(each, item.into())
            })
        };
        let is_literal = self.known(items.first).is_some();
        let Some(count @ ..=MAX_ARRAY) = self.known(items.count).filter(|_| is_literal) else {
            return run(self);
        };
        let listed: Vec<Val> = (0..count)
            .map(|step| {
                let step = self.i64(step);
                self.item(&items, step).into()
            })
            .collect();
        // Only unrolling gives the body a constant, so it remains if the body needs one.
        if count > 1 && self.is_better_rolled(each, &listed)? && self.attempt(run) {
            return Ok(());
        }
        self.unroll(each, listed).map(drop)
    }

    fn adapt(&mut self, items: &mut Progression, call: &ExprMethodCall) -> Result<()> {
        let (zero, one) = (self.i64(0), self.i64(1));
        let last = self.prim(Prim::Sub, [items.count, one]);
        match (call.method == "rev", &call.args.iter().collect::<Vec<_>>()[..]) {
            (true, []) => (items.first, items.falls) = (self.item(items, last), !items.falls),
            (false, [step]) => {
                let stride = self.typed(step, Type::I64, "a step")?;
                if self.known(stride).is_some_and(|stride| stride < 1) {
                    bail!(step, "a step is at least 1");
                }
                let holds = self.prim(Prim::Gt, [stride, zero]);
                let parts = vec!["a step is at least 1, but this is ".to_owned(), String::new()];
                self.check(holds, Fault::Require { parts }, vec![stride]);
                let whole = self.prim(Prim::DivEuclid, [last, stride]);
                items.count = self.prim(Prim::Add, [whole, one]);
                items.stride =
                    Some(items.stride.map_or(stride, |it| self.prim(Prim::Mul, [it, stride])));
            }
            _ => bail!(call.method, "`{}` has the wrong number of arguments", call.method),
        }
        Ok(())
    }

    fn item(&mut self, items: &Progression, step: Value) -> Value {
        let distance = items.stride.map_or(step, |stride| self.prim(Prim::Mul, [step, stride]));
        self.prim(if items.falls { Prim::Sub } else { Prim::Add }, [items.first, distance])
    }

    /// Whether the copies would be large, would run on after a `break`, or would each copy a tensor
    /// to write an element of it.
    fn is_better_rolled(&mut self, each: &syn::ExprForLoop, items: &[Val]) -> Result<bool> {
        let (mark, steps) = (self.variables.mark(), self.steps);
        let (values, writes) = (self.facts.len(), self.element_writes);
        let (_, may_stop) = self.nested(|this| this.unroll(each, vec![items[0].clone()]))?;
        self.variables.rewind(mark);
        self.steps = steps;
        let is_large = (self.facts.len() - values) * items.len() > UNROLLED_VALUES;
        Ok(self.element_writes > writes
            || (is_large || may_stop) && items.len() as i64 > SHORT_RANGE)
    }

    /// Runs `inner`, and takes it back if it fails.
    fn attempt(&mut self, inner: impl FnOnce(&mut Self) -> Result<()>) -> bool {
        let (mark, nesting, steps) = (self.variables.mark(), self.nesting, self.steps);
        let Ok((block, ())) = self.nested(inner) else {
            self.variables.rewind(mark);
            (self.nesting, self.steps) = (nesting, steps);
            return false;
        };
        self.block_mut().extend(block);
        true
    }

    /// Says whether it met a `break`.
    fn unroll(&mut self, each: &syn::ExprForLoop, items: Vec<Val>) -> Result<bool> {
        self.with_exits(|this, exits| {
            let never = this.flag(exits.stopped);
            for item in items {
                let (stopped, no) = (this.flag(exits.stopped), this.bool(false));
                this.variables.set(exits.skipping, no.into());
                let step = |this: &mut Self| this.loop_body(each, item).map(|()| Val::UNIT);
                match stopped == never {
                    true => step(this)?,
                    false => this.branch(stopped, &each.for_token, |_| Ok(Val::UNIT), step)?,
                };
            }
            Ok(this.flag(exits.stopped) != never)
        })
    }

    fn loop_body(&mut self, each: &syn::ExprForLoop, item: Val) -> Result<()> {
        self.in_scope(self.scope.clone(), |this| {
            this.bind(&each.pat, item, &each.expr)?;
            this.statements_only(&each.body).map(drop)
        })
    }

    fn statements_only(&mut self, body: &syn::Block) -> Result<Val> {
        match self.block(body, false)? {
            value if value.is_unit() || matches!(value, Val::Never) => Ok(Val::UNIT),
            _ => bail!(
                body.stmts.last(),
                "a loop gives no value; `tensor(..)`, `sum(..)` and `scan(..)` do"
            ),
        }
    }

    /// A `while`, or without a condition a `loop`.
    pub(super) fn endless_loop(
        &mut self,
        (keyword, label): (proc_macro2::Span, Option<&syn::Label>),
        condition: Option<&Expr>,
        body: &syn::Block,
    ) -> Result<Val> {
        refuse_misplaced_exits(body, label)?;
        condition.map_or(Ok(()), refuse_exits)?;
        let range = Range::Span(self.i64(0), self.i64(i64::MAX));
        let at = syn::token::While(keyword);
        self.sequential(range, Steps::Endless(keyword), &[], &at, &mut |this, _| {
            let step = |this: &mut Self| this.statements_only(body);
            match condition {
                Some(test) => this.conditional(test, &at, &step, &|this| this.exit(true, &at)),
                None => step(this),
            }
            .map(drop)
        })?;
        Ok(Val::UNIT)
    }

    /// `break` if it `stops`, and otherwise `continue`.
    pub(super) fn exit(&mut self, stops: bool, at: At) -> Result<Val> {
        let Some(exits) = self.exits else { bail!(at, "this is not inside a loop") };
        let yes = self.bool(true);
        self.variables.set(exits.skipping, yes.into());
        if stops {
            self.variables.set(exits.stopped, yes.into());
        }
        Ok(Val::Never)
    }

    /// Whether the rest of this step is passed over, inside a loop.
    pub(super) fn skipping(&self) -> Option<Value> {
        self.exits.map(|exits| self.flag(exits.skipping))
    }

    fn flag(&self, variable: usize) -> Value {
        match self.variables.get(variable) {
            Val::Scalar(flag) => flag.value,
            _ => unreachable!("an exit's variable holds a bool"),
        }
    }

    fn with_exits<R>(&mut self, inner: impl FnOnce(&mut Self, Exits) -> R) -> R {
        let no = self.bool(false);
        let [stopped, skipping] =
            [(); 2].map(|()| self.variables.add(no.into(), self.nesting.positions));
        let outer = self.exits.replace(Exits { stopped, skipping });
        let result =
            self.within(|it| &mut it.loops, |this| inner(this, Exits { stopped, skipping }));
        self.exits = outer;
        result
    }

    /// A loop whose steps run in order. Which variables it carries shows only once its step is
    /// evaluated, so that is done again until it assigns no other. Some may be `known`.
    pub(super) fn sequential(
        &mut self,
        range: Range,
        steps: Steps,
        known: &[usize],
        at: At,
        step: Step,
    ) -> Result<()> {
        let mut carried: BTreeMap<_, _> =
            known.iter().map(|&it| (it, self.variables.get(it).clone())).collect();
        let mut chain = 0;
        loop {
            let (mark, work) = (self.variables.mark(), self.steps);
            let (block, outgrown) =
                self.nested(|this| this.carrying(&carried, (range, steps), at, step))?;
            let assigned = self.variables.rewind(mark);
            chain += usize::from(!outgrown.is_empty());
            if chain > LONGEST_CHAIN {
                bail!(
                    at,
                    "an `Option` that this loop changes needs a value to start from, such as \
                     `false.then_some(0.0)`"
                );
            }
            if assigned.len() == carried.len() && outgrown.is_empty() {
                assigned
                    .into_iter()
                    .for_each(|(variable, last)| self.variables.set(variable, last));
                self.block_mut().extend(block);
                return Ok(());
            }
            self.steps = work;
            carried.extend(outgrown);
            assigned
                .into_iter()
                .for_each(|(variable, later)| _ = carried.entry(variable).or_insert(later));
        }
    }

    /// `carried` has for each variable a value that some step gives it. Returns a better one for
    /// those that turn out to hold a `Some` where that has `None`; the loop is then of no use.
    fn carrying(
        &mut self,
        carried: &BTreeMap<usize, Val>,
        (range, mut steps): (Range, Steps),
        at: At,
        step: Step,
    ) -> Result<Vec<(usize, Val)>> {
        let (mut setup, mut homes, mut outgrown) = (Setup::default(), Vec::new(), Vec::new());
        for (&variable, later) in carried {
            let start = self.variables.get(variable).clone();
            let first = setup.states.len();
            homes.push((variable, self.settle(start, later, &mut setup, at)?));
            for &state in &setup.states[first..] {
                let name = self.variables.name(variable);
                self.buffers[state.index()].is_nameless = name.is_none() || self.is_inlined();
                self.func[state].name = name.unwrap_or_else(|| "state".to_owned());
            }
        }
        let fetch_all = |this: &mut Self| {
            for (variable, home) in &homes {
                let value = this.fetch(home);
                this.variables.set(*variable, value);
            }
        };
        let (var, outer) = (self.new_value(Type::I64), self.open_states.len());
        self.facts[var.index()].range = Some(range);
        self.open_states.extend(&setup.states);
        self.nesting.steps += 1;
        let evaluated = self.nested(|this| {
            fetch_all(this);
            let stop = this.with_exits(|this, exits| {
                let never = this.flag(exits.stopped);
                step(this, var)?;
                Ok::<_, syn::Error>(Some(this.flag(exits.stopped)).filter(|&stop| stop != never))
            })?;
            for (variable, home) in &homes {
                let value = this.variables.get(*variable).clone();
                if home.has_room_for(&value) {
                    this.leave(home, value, at)?;
                } else {
                    outgrown.push((*variable, value));
                }
            }
            Ok(stop)
        });
        self.nesting.steps -= 1;
        self.open_states.truncate(outer);
        let (block, stop) = evaluated?;
        if stop.is_some() && self.is_only_a_limit(range, steps) {
            steps = Steps::Unknown;
        }
        let (states, blocks) = (setup.states, [setup.block, block]);
        self.push(Stmt::Repeat(Repeat {
            var,
            range,
            backwards: false,
            steps,
            states,
            blocks,
            stop,
        }));
        fetch_all(self);
        Ok(outgrown)
    }
}

/// The rest of a statement would still run after an exit in the middle of it.
fn refuse_misplaced_exits(body: &syn::Block, label: Option<&syn::Label>) -> Result<()> {
    fn statement(expr: &Expr) -> Result<()> {
        match ungrouped(expr) {
            Expr::Break(syn::ExprBreak { label: None, expr: None, .. })
            | Expr::Continue(syn::ExprContinue { label: None, .. }) => Ok(()),
            Expr::Block(inner) => refuse_misplaced_exits(&inner.block, None),
            Expr::If(branch) => {
                refuse_exits(&branch.cond)?;
                refuse_misplaced_exits(&branch.then_branch, None)?;
                branch.else_branch.iter().try_for_each(|(_, otherwise)| statement(otherwise))
            }
            Expr::Match(choice) => {
                refuse_exits(&choice.expr)?;
                choice.arms.iter().try_for_each(|arm| {
                    arm.guard.iter().try_for_each(|(_, guard)| refuse_exits(guard))?;
                    statement(&arm.body)
                })
            }
            other => refuse_exits(other),
        }
    }
    if let Some(label) = label {
        bail!(
            label,
            "a loop has no label in an op; set a `bool`, and `break` the outer loop on it"
        );
    }
    body.stmts.iter().try_for_each(|stmt| match stmt {
        syn::Stmt::Expr(expr, _) => statement(expr),
        syn::Stmt::Local(local) => local.init.iter().try_for_each(|init| match &init.diverge {
            Some((_, exit)) => refuse_exits(&init.expr).and_then(|()| statement(exit)),
            None => statement(&init.expr),
        }),
        _ => Ok(()),
    })
}

fn refuse_exits(expr: &Expr) -> Result<()> {
    struct Finder<'a>(Option<&'a Expr>);
    impl<'a> Visit<'a> for Finder<'a> {
        fn visit_expr(&mut self, expr: &'a Expr) {
            match expr {
                Expr::Break(_) | Expr::Continue(_) => _ = self.0.get_or_insert(expr),
                Expr::ForLoop(each) => self.visit_expr(&each.expr),
                Expr::While(_) | Expr::Loop(_) => {}
                _ => syn::visit::visit_expr(self, expr),
            }
        }
    }
    let mut finder = Finder(None);
    finder.visit_expr(expr);
    match finder.0 {
        Some(exit) => bail!(
            exit,
            "`break` and `continue` take no label and no value, and stand as statements of their \
             loop or of an `if` or a `match` in it, outside any closure"
        ),
        None => Ok(()),
    }
}
