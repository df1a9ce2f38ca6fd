//! Blocks, `let`, patterns and `require!`.

use syn::{Expr, Pat, Result, Stmt};

use super::assign::NO_REFERENCES;
use super::index::MAX_ARRAY;
use super::types::Type;
use super::value::{Binding, Dim, Val};
use super::{At, Checker};
use crate::ir::{self, Fault, Value};
use crate::parse::{AxisForm, BodyMacro, Requirement, TypeForm, bail, bare_name, ungrouped};

impl Checker {
    /// A block. `return` may leave it if it is a function's or a closure's whole body.
    pub(super) fn block(&mut self, block: &syn::Block, is_body: bool) -> Result<Val> {
        let names = self.frame.axes.keys().filter(|name| !self.has_ended(name));
        let outer_axes: Vec<_> = names.cloned().collect();
        let value = self.in_scope(self.scope.clone(), |this| {
            this.declare_items(&block.stmts)?;
            this.statements(&block.stmts, is_body)
        })?;
        self.frame.axes.retain(|name, dim| dim.is_fixed() || outer_axes.contains(name));
        for (name, has_ended) in &mut self.frame.let_axes {
            *has_ended = !outer_axes.contains(name);
        }
        self.frame.let_axes.retain(|name, _| self.frame.axes.contains_key(name));
        Ok(value)
    }

    fn has_ended(&self, axis: &str) -> bool {
        self.frame.let_axes.get(axis) == Some(&true)
    }

    /// Frees the names in the type of a `let` that only a block which has ended gave an axis. Else
    /// the steps of a loop, or two arms, would have to agree on a size that is each one's own.
    fn claim_axes(&mut self, pattern: &Pat) -> Result<()> {
        let Pat::Type(typed) = pattern else { return Ok(()) };
        for name in TypeForm::parse(&typed.ty)?.axis_names() {
            let is_free = self.has_ended(&name) || !self.frame.axes.contains_key(&name);
            if is_free && !self.frame.result_axes.contains(&name) {
                self.frame.axes.remove(&name);
                self.frame.let_axes.insert(name, false);
            }
        }
        Ok(())
    }

    /// Evaluates the `const`s of a block, which all of its statements see.
    pub(super) fn declare_items(&mut self, stmts: &[Stmt]) -> Result<()> {
        for stmt in stmts {
            match stmt {
                Stmt::Item(syn::Item::Const(item)) => {
                    let value = self.expr(&item.expr)?;
                    let what = format!("`{}`", item.ident);
                    let value =
                        self.conform(value, &TypeForm::parse(&item.ty)?, &item.expr, &what)?;
                    self.give_name(&value, &item.ident.to_string().to_lowercase());
                    self.scope.add(item.ident.to_string(), Binding::Constant(value));
                }
                Stmt::Item(syn::Item::Fn(item)) => bail!(
                    item.sig.ident,
                    "a function cannot be declared in an op; make it a closure, or move it out \
                     under `#[op::helper]`"
                ),
                Stmt::Item(item) => bail!(item, "the only items in an op's body are `const`s"),
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) fn statements(&mut self, stmts: &[Stmt], is_body: bool) -> Result<Val> {
        for (position, stmt) in stmts.iter().enumerate() {
            let (rest, skipping) = (&stmts[position + 1..], self.skipping());
            match stmt {
                Stmt::Item(_) => {}
                Stmt::Local(syn::Local {
                    pat,
                    init: Some(syn::LocalInit { expr, diverge: Some((_, exit)), .. }),
                    ..
                }) => {
                    let rest = |this: &mut Self| this.statements(rest, is_body);
                    let exit = |this: &mut Self| this.leave_by(exit, is_body);
                    return self.if_let((pat, expr), pat, &rest, &exit);
                }
                Stmt::Local(local) => {
                    if let never @ Val::Never = self.local_statement(local)? {
                        return Ok(never);
                    }
                }
                Stmt::Macro(call) => drop(self.macro_call(&call.mac)?),
                Stmt::Expr(Expr::Return(exit), _) if is_body => {
                    return exit.expr.as_ref().map_or(Ok(Val::UNIT), |value| self.expr(value));
                }
                Stmt::Expr(Expr::If(exit), _) if is_body && is_early_return(exit) => {
                    return self.early_return(exit, rest);
                }
                Stmt::Expr(expr, None) if rest.is_empty() => return self.expr(expr),
                Stmt::Expr(expr, _) => match self.expr(expr)? {
                    Val::Never => return Ok(Val::Never),
                    Val::Tensor(_) => bail!(
                        stmt,
                        "this tensor is not used; keep it with `let`, or end the block with it \
                         and no `;`"
                    ),
                    _ => {}
                },
            }
            if let Some(skips) =
                self.skipping().filter(|&now| Some(now) != skipping && !rest.is_empty())
            {
                return self.branch(
                    skips,
                    stmt,
                    |_| Ok(Val::Never),
                    |it| it.statements(rest, false),
                );
            }
        }
        Ok(Val::UNIT)
    }

    /// An `if` whose arms all return, and what runs if none does.
    fn early_return(&mut self, exit: &syn::ExprIf, rest: &[Stmt]) -> Result<Val> {
        let then = |this: &mut Self| this.block(&exit.then_branch, true);
        let otherwise = |this: &mut Self| match exit.else_branch.as_ref().map(|it| &*it.1) {
            Some(Expr::If(next)) => this.early_return(next, rest),
            Some(last) => this.leave_by(last, true),
            None => this.statements(rest, true),
        };
        self.conditional(&exit.cond, &exit.if_token, &then, &otherwise)
    }

    /// An `else` that must not come to its end.
    fn leave_by(&mut self, exit: &Expr, is_body: bool) -> Result<Val> {
        match exit {
            Expr::Block(exit) if returns(&exit.block) => self.block(&exit.block, is_body),
            _ => match self.expr(exit)? {
                Val::Never => Ok(Val::Never),
                _ => bail!(exit, "this `else` must end with `return`, `break` or `continue`"),
            },
        }
    }

    fn local_statement(&mut self, local: &syn::Local) -> Result<Val> {
        let init = match &local.init {
            Some(init) => &*init.expr,
            None => bail!(local, "a `let` needs its value at once, as in `let x = if ..`"),
        };
        let value = match (ungrouped(init), self.annotated_axis(&local.pat)) {
            (Expr::Call(call), count @ Some(_))
                if bare_name(&call.func).is_some_and(|name| name == "filter")
                    && call.args.len() == 1 =>
            {
                let closure = self.closure_argument(&call.args[0], "filter")?;
                self.filter(&closure, count, &call.func)?
            }
            _ => self.expr(init)?,
        };
        if let Val::Never = value {
            return Ok(value);
        }
        self.claim_axes(&local.pat)?;
        self.bind(&local.pat, value, init).map(|()| Val::UNIT)
    }

    /// The `K` of `name: Tensor<i64, K>`, if it has a size already.
    fn annotated_axis(&self, pattern: &Pat) -> Option<Dim> {
        let Pat::Type(typed) = pattern else { return None };
        match &TypeForm::parse(&typed.ty).ok()?.tensor()?.axes[..] {
            [AxisForm::Named(name)] if !self.has_ended(&name.to_string()) => {
                self.defined_axis(name)
            }
            _ => None,
        }
    }

    /// Adds the names of a pattern to the scope.
    pub(super) fn bind(&mut self, pattern: &Pat, value: Val, at: At) -> Result<()> {
        match pattern {
            Pat::Wild(_) => Ok(()),
            Pat::Paren(inner) => self.bind(&inner.pat, value, at),
            Pat::Reference(inner) => self.bind(&inner.pat, value, at),
            Pat::Ident(name) if name.subpat.is_none() => self.bind_ident(name, value, at),
            Pat::Type(typed) => {
                let what = format!("`{}`", crate::parse::spell_expr(&typed.pat));
                let value = self.conform(value, &TypeForm::parse(&typed.ty)?, at, &what)?;
                self.bind(&typed.pat, value, at)
            }
            Pat::Tuple(tuple) => match value {
                Val::Tuple(items) => {
                    self.bind_items(tuple.elems.iter().collect(), items, pattern, at)
                }
                other => {
                    bail!(pattern, "this pattern takes a tuple, but the value is {}", other.noun())
                }
            },
            Pat::Slice(slice) => {
                let items = self.as_array(value, at)?;
                self.bind_items(slice.elems.iter().collect(), items, pattern, at)
            }
            _ => bail!(pattern, "a pattern here is a name, `_`, a tuple or an array"),
        }
    }

    pub(super) fn bind_ident(&mut self, name: &syn::PatIdent, value: Val, at: At) -> Result<()> {
        if name.by_ref.is_some() && name.mutability.is_some() {
            bail!(name, "{NO_REFERENCES}");
        }
        self.count_steps(value.weight(), at)?;
        self.bind_name(&name.ident, value, name.mutability.is_some());
        Ok(())
    }

    pub(super) fn bind_name(&mut self, name: &syn::Ident, value: Val, is_mutable: bool) {
        self.give_name(&value, &name.to_string());
        let binding = match is_mutable {
            true => Binding::Variable(self.variables.add_named(
                name.to_string(),
                value,
                self.nesting.positions,
            )),
            false => Binding::Fixed(value),
        };
        self.scope.add(name.to_string(), binding);
    }

    fn bind_items(
        &mut self,
        patterns: Vec<&Pat>,
        items: Vec<Val>,
        whole: At,
        at: At,
    ) -> Result<()> {
        let pairs = paired(patterns, items, whole)?;
        pairs.into_iter().try_for_each(|(pattern, item)| self.bind(pattern, item, at))
    }

    /// The items of an array or of a literal range.
    pub(super) fn sequence(&mut self, value: Val, at: At) -> Result<Vec<Val>> {
        let Val::Range(start, end) = value else { return self.as_array(value, at) };
        let (Some(start), Some(end)) = (self.known(start), self.known(end)) else {
            bail!(
                at,
                "only a literal range gives an array; a run-time range goes in a `for`, or has a \
                 reduction such as `(low..high).sum(..)`"
            );
        };
        if end.saturating_sub(start) > MAX_ARRAY {
            bail!(at, "this range gives an array, so it has at most {MAX_ARRAY} steps");
        }
        Ok((start..end).map(|step| self.i64(step).into()).collect())
    }

    pub(super) fn macro_call(&mut self, call: &syn::Macro) -> Result<Val> {
        match BodyMacro::parse(call)? {
            BodyMacro::Require(requirement) => self.require(&requirement)?,
            BodyMacro::Dim(dims) => {
                dims.iter().try_for_each(|(name, formula)| self.define_dim(name, formula))?;
            }
        }
        Ok(Val::UNIT)
    }

    fn require(&mut self, requirement: &Requirement) -> Result<()> {
        let holds = self.typed(&requirement.test, Type::BOOL, "the test of `require!`")?;
        let mark = self.variables.mark();
        let (block, mut quoted) = self.nested(|this| this.quoted_values(requirement))?;
        if self.variables.rewind(mark).is_empty() && !block.iter().any(ir::Stmt::has_check) {
            self.block_mut().extend(block);
        } else {
            // As in `assert!`, a value of the message is reached only if the test fails.
            let quote = |this: &mut Self| this.quoted_values(requirement);
            quoted = self.branch(holds, &requirement.test, |_| Ok(Val::Never), quote)?;
        }
        let mut message = Message { parts: vec![String::new()], values: Vec::new() };
        let mut values = quoted.into_items().into_iter();
        for part in &requirement.parts {
            message.add(part);
            values.next().inspect(|value| message.quote(value));
        }
        self.check(holds, Fault::Require { parts: message.parts }, message.values);
        Ok(())
    }

    /// The values of a message, as a tuple.
    fn quoted_values(&mut self, requirement: &Requirement) -> Result<Val> {
        let values = requirement.values.iter().map(|expr| {
            let value = self.expr(expr)?;
            self.map_scalars(value, expr, &mut |_, value| Ok(value))
        });
        values.collect::<Result<_>>().map(Val::Tuple)
    }
}

/// Each pattern of a tuple or an array with its item. A `..` passes over those that are left.
pub fn paired<'a, T>(
    mut patterns: Vec<&'a Pat>,
    items: impl IntoIterator<Item = T>,
    whole: At,
) -> Result<Vec<(&'a Pat, T)>> {
    let mut items: Vec<T> = items.into_iter().collect();
    let is_rest = |pattern: &Pat| matches!(pattern, Pat::Rest(_));
    for pattern in &patterns {
        if let Pat::Ident(syn::PatIdent { subpat: Some((_, inner)), .. }) = pattern
            && is_rest(inner)
        {
            bail!(pattern, "`..` takes no name in an op; read those items with a range: `x[3..6]`");
        }
    }
    if let Some(rest) = patterns.iter().position(|pattern| is_rest(pattern)) {
        patterns.remove(rest);
        if let Some(skipped) = items.len().checked_sub(patterns.len()) {
            items.drain(rest..rest + skipped);
        }
    }
    if patterns.len() != items.len() {
        let taken = crate::parse::counted(patterns.len(), "item", "items");
        bail!(whole, "this pattern takes {taken}, but the value has {}", items.len());
    }
    Ok(patterns.into_iter().zip(items).collect())
}

/// Text with a value between each two parts.
struct Message {
    parts: Vec<String>,
    values: Vec<Value>,
}

impl Message {
    fn add(&mut self, text: &str) {
        self.parts.last_mut().into_iter().for_each(|last| *last += text);
    }

    fn quote(&mut self, value: &Val) {
        let (open, items, close) = match value {
            Val::Array(items) => ("[", items, "]"),
            Val::Tuple(items) => ("(", items, ")"),
            Val::Scalar(scalar) => {
                self.values.push(scalar.value);
                return self.parts.push(String::new());
            }
            _ => return,
        };
        for (position, item) in items.iter().enumerate() {
            self.add(if position == 0 { open } else { ", " });
            self.quote(item);
        }
        self.add(close);
    }
}

fn is_early_return(exit: &syn::ExprIf) -> bool {
    returns(&exit.then_branch)
        && exit.else_branch.as_ref().is_none_or(|(_, otherwise)| match &**otherwise {
            Expr::If(next) => is_early_return(next),
            last => matches!(last, Expr::Block(last) if returns(&last.block)),
        })
}

fn returns(block: &syn::Block) -> bool {
    matches!(block.stmts.last(), Some(Stmt::Expr(Expr::Return(_), _)))
}

/// How many statements lead up to the last `require!` that comes before any tensor is built.
pub fn leading_requirements(stmts: &[Stmt]) -> usize {
    let is_require =
        |stmt: &Stmt| matches!(stmt, Stmt::Macro(it) if it.mac.path.is_ident("require"));
    let is_plain = |stmt: &Stmt| {
        let mut finder = ClosureFinder(false);
        syn::visit::visit_stmt(&mut finder, stmt);
        let goes_on = match stmt {
            Stmt::Local(local) => local.init.iter().all(|init| init.diverge.is_none()),
            other => matches!(other, Stmt::Item(_)),
        };
        goes_on && !finder.0
    };
    let run = stmts.iter().take_while(|stmt| is_require(stmt) || is_plain(stmt)).count();
    stmts[..run].iter().rposition(is_require).map_or(0, |last| last + 1)
}

struct ClosureFinder(bool);

impl syn::visit::Visit<'_> for ClosureFinder {
    fn visit_expr_closure(&mut self, _: &syn::ExprClosure) {
        self.0 = true;
    }
}
