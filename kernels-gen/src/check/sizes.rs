//! Computed axes: `dim!` and `{ formula }`. The host computes each at the top level.

use std::collections::{HashMap, HashSet};

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Ident, Result};

use super::types::Type;
use super::value::Dim;
use super::{At, Checker};
use crate::ir::{
    AxisId, Expr, Extent, Fault, Fold, Literal, Monoid, Prim, Query, Range, Stmt, Ty, Value,
    any_stmt, for_each_stmt, free_values,
};
use crate::parse::{bail, spell_expr};
use crate::signature::AxisKind;

const MAX_FORMULA_DEPTH: usize = 200;
/// Far enough below `i64::MAX` that rounding cannot hide an overflow.
const MAX_FOLDED_SIZE: f64 = (1_i64 << 62) as f64;

#[derive(Default)]
pub struct Sizes {
    /// Whether a formula is being evaluated, in which `/` floors.
    pub in_formula: bool,
    /// The axes whose size a formula gives or checks.
    pub computed: HashSet<AxisId>,
    /// The axes that `filter`, `op::join` or a callee made, and the author has not named.
    pub unnamed: HashSet<AxisId>,
    /// The axis that each hoisted size belongs to, so that equal formulas share one.
    axes: HashMap<Value, Dim>,
    hoisted: HashMap<Value, Hoisted>,
    shared: HashMap<(Ty, Expr), Value>,
}

/// A value at the top level. Equal formulas give the same one.
#[derive(Clone, Copy)]
pub struct Hoisted {
    pub value: Value,
    needs_data: bool,
}

impl Checker {
    /// `dim!(name = formula)`
    pub(super) fn define_dim(&mut self, name: &Ident, formula: &syn::Expr) -> Result<()> {
        let (now, start) = (self.nesting, self.frame.start);
        if (now.positions, now.loops, now.branches)
            != (start.positions, start.loops, start.branches)
        {
            bail!(
                name,
                "`dim!` cannot be inside a closure, a loop or an `if`, nor after a `return`; move \
                 it before"
            );
        }
        let text = spell_expr(formula);
        let size = self.formula(formula)?;
        self.frame.optional_axes.remove(&name.to_string());
        if self.frame.axes.contains_key(&name.to_string()) {
            let dim = self.axis_named(name)?;
            return self.constrain(&dim, size, &text, formula);
        }
        let hoisted = self.hoist(size, formula)?;
        let dim = match (self.known(hoisted.value), self.sizes.axes.get(&hoisted.value)) {
            (Some(..=0), _) if !self.is_inlined() => {
                bail!(formula, "a literal axis has a size of at least 1");
            }
            (Some(size @ 1..), _) => Dim::Literal(size),
            (_, Some(dim)) if self.is_inlined() || !self.is_named(dim) => dim.clone(),
            _ => self.new_computed_axis(hoisted, name.to_string(), &text),
        };
        if let (Dim::Axis(axis), false) = (&dim, self.is_inlined()) {
            // An axis that only had its formula for a name takes this one.
            self.sizes.unnamed.insert(*axis);
        }
        self.name_axis(name, dim)?;
        self.compute_formulas(false)
    }

    /// The axis `{ formula }`.
    pub(super) fn formula_axis(&mut self, formula: &syn::Expr) -> Result<Dim> {
        let size = self.formula(formula)?;
        let first_new = self.func.signature.axes.len();
        let dim = self.sized_axis(size, spell_expr(formula), formula)?;
        if let Dim::Axis(axis) = dim
            && axis.index() >= first_new
            && !self.is_inlined()
        {
            // The author said what size to expect, so another named axis is a mistake.
            self.sizes.unnamed.remove(&axis);
        }
        Ok(dim)
    }

    /// An axis of this size, which is new unless an equal formula has one.
    pub(super) fn sized_axis(&mut self, size: Value, formula: String, at: At) -> Result<Dim> {
        if let Some(dim) = &self.facts[size.index()].size_of
            && matches!(dim, Dim::Axis(_) | Dim::Item(..))
            && !self.is_group(dim)
        {
            return Ok(dim.clone());
        }
        let hoisted = self.hoist(size, at)?;
        Ok(match (self.known(hoisted.value), self.sizes.axes.get(&hoisted.value)) {
            (Some(size @ 1..), _) => Dim::Literal(size),
            (_, Some(dim)) => dim.clone(),
            _ => self.new_computed_axis(hoisted, formula.clone(), &formula),
        })
    }

    fn new_computed_axis(&mut self, size: Hoisted, name: String, formula: &str) -> Dim {
        let kind = if size.needs_data { AxisKind::DataDependent } else { AxisKind::Single };
        let axis = self.new_axis(name, kind);
        let size = if self.nesting.branches == 0 {
            self.at_top_level(|this| this.check_formula(size.value, formula));
            self.sizes.axes.entry(size.value).or_insert(Dim::Axis(axis));
            size.value
        } else {
            // The `if` guards the check. Where it is not reached, a bad size makes an empty axis.
            self.check_formula(size.value, formula);
            self.at_top_level(|this| {
                let zero = this.i64(0);
                this.prim(Prim::Max, [size.value, zero])
            })
        };
        self.top.push(Stmt::Bind { axis, size });
        self.sizes.computed.insert(axis);
        self.sizes.unnamed.insert(axis);
        Dim::Axis(axis)
    }

    /// Checks an axis that has a size already against a formula.
    fn constrain(&mut self, dim: &Dim, size: Value, formula: &str, at: At) -> Result<()> {
        let hoisted = self.hoist(size, at)?;
        self.check_formula(hoisted.value, formula);
        self.check_size(dim, hoisted.value, formula, at)?;
        if let Dim::Axis(axis) = *dim
            && !self.is_group(dim)
            && self.nesting.branches == 0
        {
            if !self.is_inlined() {
                self.sizes.computed.insert(axis);
            }
            self.sizes.axes.entry(hoisted.value).or_insert_with(|| dim.clone());
        }
        Ok(())
    }

    fn check_formula(&mut self, size: Value, formula: &str) {
        let zero = self.i64(0);
        let holds = self.prim(Prim::Ge, [size, zero]);
        self.check(holds, Fault::Size { formula: formula.to_owned() }, vec![size]);
    }

    fn formula(&mut self, formula: &syn::Expr) -> Result<Value> {
        let outer = std::mem::replace(&mut self.sizes.in_formula, true);
        let size = self.typed(formula, Type::I64, "a size");
        self.sizes.in_formula = outer;
        size
    }

    /// Computes the signature's formulas: all of them, or those whose axes are defined by now.
    pub(super) fn compute_formulas(&mut self, all: bool) -> Result<()> {
        for (formula, dim) in std::mem::take(&mut self.frame.formulas) {
            if !all && self.names_undefined_axis(formula.to_token_stream()) {
                self.frame.formulas.push((formula, dim));
                continue;
            }
            self.in_scope(self.frame.parameters.clone(), |this| match &dim {
                Some(dim) => {
                    let size = this.formula(&formula)?;
                    this.constrain(dim, size, &spell_expr(&formula), &formula)
                }
                None => this.formula_axis(&formula).map(drop),
            })?;
        }
        Ok(())
    }

    fn names_undefined_axis(&self, tokens: TokenStream) -> bool {
        let mut in_path = false;
        tokens.into_iter().any(|token| {
            let is_colon = matches!(&token, TokenTree::Punct(punct) if punct.as_char() == ':');
            match (std::mem::replace(&mut in_path, is_colon), token) {
                (false, TokenTree::Ident(name)) => {
                    let text = name.to_string();
                    text.starts_with(char::is_uppercase)
                        && !self.frame.axes.contains_key(&text)
                        && !self.frame.types.contains_key(&text)
                }
                (_, TokenTree::Group(group)) => self.names_undefined_axis(group.stream()),
                _ => false,
            }
        })
    }

    /// Computes a size at the top level, with arithmetic that cannot wrap.
    pub(super) fn hoist(&mut self, size: Value, at: At) -> Result<Hoisted> {
        self.at_top_level(|this| this.hoist_value(size, 0, at))
    }

    fn hoist_value(&mut self, value: Value, depth: usize, at: At) -> Result<Hoisted> {
        if let Some(hoisted) = self.sizes.hoisted.get(&value) {
            return Ok(*hoisted);
        }
        if depth > MAX_FORMULA_DEPTH {
            bail!(at, "this size takes more than {MAX_FORMULA_DEPTH} steps to compute");
        }
        let original = match self.facts[value.index()].formula.clone() {
            Some(Expr::Derivative { value, .. } | Expr::Keep { value, .. }) => {
                return self.hoist_value(value, depth + 1, at);
            }
            Some(Expr::Load(..)) => bail!(
                at,
                "a size cannot depend on the elements of a tensor; only `filter` makes an axis \
                 from data"
            ),
            None => return self.hoist_fold(value, depth, at),
            Some(expr) => expr,
        };
        let mut needs_data = matches!(original, Expr::Query(Query::Size(axis))
            if self.axis_kind(axis) == AxisKind::DataDependent);
        let mut operands = Vec::new();
        original.operands(|operand| operands.push(operand));
        for operand in &mut operands {
            let hoisted = self.hoist_value(*operand, depth + 1, at)?;
            needs_data |= hoisted.needs_data;
            *operand = hoisted.value;
        }
        let mut expr = original.clone();
        let mut replacements = operands.iter();
        expr.operands_mut(|operand| *operand = replacements.next().copied().unwrap_or(*operand));

        let ty = self.settled(self.type_of(value));
        let is_size = ty == Ty::I64;
        if let (Expr::Prim(prim, _), true) = (&mut expr, is_size) {
            *prim = checked(*prim);
        }
        let reusable =
            (self.facts[value.index()].is_top_level && expr == original).then_some(value);
        let mut result = self.share(ty, expr.clone(), reusable);
        if is_size && matches!(expr, Expr::Prim(prim, _) if hides_overflow(prim)) {
            result = self.pass_overflow_on(result, &operands);
        }
        let hoisted = Hoisted { value: result, needs_data };
        self.sizes.hoisted.extend([(value, hoisted), (result, hoisted)]);
        Ok(hoisted)
    }

    /// A reduction of sizes, such as the longest item of a list. The host runs its loop.
    fn hoist_fold(&mut self, value: Value, depth: usize, at: At) -> Result<Hoisted> {
        let is_scalar = |stmt: &Stmt| match stmt {
            Stmt::Let(_, expr) => !matches!(expr, Expr::Load(..)),
            other => matches!(other, Stmt::Check(_) | Stmt::If(_)),
        };
        let found = self.top.iter().enumerate().find_map(|(position, stmt)| {
            let each = stmt.as_loop().filter(|it| !any_stmt(&it.body, &mut |it| !is_scalar(it)))?;
            let fold = each.folds.iter().find(|fold| fold.result == value)?;
            Some((position, each.clone(), fold.monoid, fold.term))
        });
        let Some((position, mut each, monoid, term)) = found else {
            if self.is_inlined() && self.frame.start.branches > 0 {
                bail!(at, "it sizes an axis by a reduction, so call it before the `if`");
            }
            bail!(
                at,
                "a size cannot depend on an index or on a tensor's elements, only on other sizes, \
                 scalar parameters and one reduction of those"
            );
        };
        let mut needs_data = matches!(each.range, Range::Over(Extent::Axis(axis))
            if self.axis_kind(axis) == AxisKind::DataDependent);
        for_each_stmt(&each.body, &mut |stmt| {
            needs_data |= matches!(stmt, Stmt::Let(_, Expr::Query(Query::Size(axis)))
                if self.axis_kind(*axis) == AxisKind::DataDependent);
        });
        for operand in free_values(&self.top[position..=position]) {
            needs_data |= self.hoist_value(operand, depth + 1, at)?.needs_data;
        }
        if needs_data {
            bail!(at, "a reduction in a size cannot use an axis that only the data settles");
        }
        if self.settled(self.type_of(value)) != Ty::I64 || monoid.gives_position() {
            return Ok(Hoisted { value, needs_data });
        }

        // A fold wraps, so a second one, in floats, tells whether it or a term overflowed.
        let float = Type::Known(Ty::F64);
        let term = self.append_to(&mut each.body, |this| {
            let term = this.cast(term, float);
            this.prim(Prim::Abs, [term])
        });
        let magnitude = self.new_value(float);
        let monoid = if monoid == Monoid::Min { Monoid::Max } else { monoid };
        each.folds.push(Fold { result: magnitude, monoid, term });
        self.top[position] = Stmt::For(each);
        let (limit, overflow) = (self.float(float, MAX_FOLDED_SIZE), self.i64(i64::MIN));
        let overflows = self.prim(Prim::Gt, [magnitude, limit]);
        let hoisted =
            Hoisted { value: self.prim(Prim::Select, [overflows, overflow, value]), needs_data };
        self.sizes.hoisted.extend([(value, hoisted), (hoisted.value, hoisted)]);
        Ok(hoisted)
    }

    /// The one top-level value of `expr`, which is `existing` if this is its first use.
    fn share(&mut self, ty: Ty, expr: Expr, existing: Option<Value>) -> Value {
        let mut key = expr.clone();
        if let Expr::Prim(Prim::SizeAdd, terms) = &expr
            && terms[0] == terms[1]
        {
            // Two halves joined have the axis `{ 2 * D }`.
            let two = self.share(ty, Expr::Literal(Literal::Int(2)), None);
            key = Expr::Prim(Prim::SizeMul, vec![two, terms[0]]);
        }
        if let Expr::Prim(Prim::SizeAdd | Prim::SizeMul, operands) = &mut key {
            operands.sort();
        }
        if let Some(shared) = self.sizes.shared.get(&(ty, key.clone())) {
            return *shared;
        }
        let value = match existing {
            Some(value) if self.unify(self.type_of(value), Type::Known(ty)) => value,
            _ => self.emit(Type::Known(ty), expr),
        };
        self.sizes.shared.insert((ty, key), value);
        value
    }

    /// `result`, unless one of the operands overflowed.
    fn pass_overflow_on(&mut self, mut result: Value, operands: &[Value]) -> Value {
        for &operand in operands {
            let formula = &self.facts[operand.index()].formula;
            if matches!(formula, Some(Expr::Prim(..))) && self.known(operand).is_none() {
                let overflow = self.share(Ty::I64, Expr::Literal(Literal::Int(i64::MIN)), None);
                let test =
                    self.share(Ty::BOOL, Expr::Prim(Prim::Eq, vec![operand, overflow]), None);
                let choice = Expr::Prim(Prim::Select, vec![test, overflow, result]);
                result = self.share(Ty::I64, choice, None);
            }
        }
        result
    }
}

/// The form of an `i64` operation that reports overflow.
pub fn checked(prim: Prim) -> Prim {
    match prim {
        Prim::Add => Prim::SizeAdd,
        Prim::Sub => Prim::SizeSub,
        Prim::Mul => Prim::SizeMul,
        other => other,
    }
}

fn hides_overflow(prim: Prim) -> bool {
    !prim.is_size_arithmetic() && !matches!(prim, Prim::Select | Prim::Cast | Prim::Min)
}
