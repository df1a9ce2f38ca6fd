//! The constructs that move data: filters, sorts, running sums and scatters.

use syn::Result;

use super::types::{Need, Type};
use super::value::{Closure, Dim, Tensor, Val};
use super::{At, Checker};
use crate::ir::{Fault, Intrinsic, IntrinsicKind, Prim, Stmt, Write};
use crate::parse::{AxisForm, bail, counted, ungrouped};
use crate::signature::AxisKind;

impl Checker {
    /// The one axis of a closure, and a local tensor with its value at each position.
    fn keys(&mut self, closure: &Closure, name: &str, scalars: bool) -> Result<(Dim, Tensor)> {
        let at = &closure.syntax;
        let [dim] = &self.closure_axes(closure)?[..] else {
            bail!(
                at.inputs,
                "`{name}` takes one axis; for several, name their product with `dim!`"
            );
        };
        let flat = match dim {
            Dim::Product(_) => {
                let size = self.size(dim);
                self.sized_axis(size, self.dim_name(dim).replace(", ", " * "), at)?
            }
            single => single.clone(),
        };
        let keys = self.build(&[flat], at, &mut |this, index| {
            let key = this.at_indices(closure, std::slice::from_ref(dim), index)?;
            if scalars {
                return this.as_scalar(key, closure.result_expr()).map(Val::Scalar);
            }
            this.layout(&key, closure.result_expr()).map(|_| key)
        })?;
        self.give_name(&keys, &format!("{name}_input"));
        Ok((dim.clone(), self.as_tensor(keys, at)?))
    }

    fn intrinsic(&mut self, kind: IntrinsicKind, input: &Tensor, output: &Tensor) {
        if let Some((input, output)) = input.buffer().zip(output.buffer()) {
            self.push(Stmt::Intrinsic(Intrinsic { kind, input, output }));
        }
    }

    /// Gives a result over the flat positions of `dim` that axis again.
    fn unflatten(&mut self, flat: Tensor, dim: &Dim, at: At) -> Result<Val> {
        let flat = Val::Tensor(flat);
        if !matches!(dim, Dim::Product(_)) {
            return Ok(flat);
        }
        self.build(std::slice::from_ref(dim), at, &mut |this, index| {
            this.element(&flat, index[0], at)
        })
    }

    /// `filter(|n: N| test)`. `count` is the axis that its `let` gives it, if that has a size.
    pub(super) fn filter(&mut self, closure: &Closure, count: Option<Dim>, at: At) -> Result<Val> {
        let nesting = self.nesting;
        if !self.open.is_empty() || nesting.positions + nesting.loops + nesting.branches > 0 {
            bail!(
                at,
                "`filter` cannot be inside a closure, a loop or an `if`, nor after a `return`, \
                 since it sizes an axis for the whole op; move it out, or use `count` or a masked \
                 `sum` here"
            );
        }
        let (dim, mask) = self.keys(closure, "filter", true)?;
        self.expect(Type::BOOL, mask.ty, closure.result_expr(), "the test of `filter`")?;
        let count = match count {
            Some(Dim::Axis(axis)) if !self.is_group(&Dim::Axis(axis)) => axis,
            _ => {
                let name = format!("filter({})", self.dim_name(&dim));
                let axis = self.new_axis(name, AxisKind::DataDependent);
                self.sizes.unnamed.insert(axis);
                axis
            }
        };
        let kept = self.local(vec![Dim::Axis(count)], Type::I64, at)?;
        self.intrinsic(IntrinsicKind::Compact { count }, &mask, &kept);
        Ok(Val::Tensor(Tensor { carries: Some(dim), ..kept }))
    }

    /// `argsort`, `argsort_desc`, and with a `length`, `top_k` and `bottom_k`.
    pub(super) fn order(
        &mut self,
        name: &str,
        length: Option<&AxisForm>,
        closure: &Closure,
    ) -> Result<Val> {
        let at = &closure.syntax;
        let length =
            length.map(|form| Ok::<_, syn::Error>((self.axis_of_form(form)?, form))).transpose()?;
        if let (Some((length, form)), [dim]) = (&length, &self.closure_axes(closure)?[..]) {
            self.check_length(name, length, dim, form)?;
        }
        let (dim, keys) = self.keys(closure, name, true)?;
        let shape = length.as_ref().map_or(keys.shape.clone(), |(length, _)| vec![length.clone()]);
        let order = self.allocate(shape, Type::I64, false, at)?;
        let descending = matches!(name, "argsort_desc" | "top_k");
        match self.nesting.steps {
            0 => self.intrinsic(IntrinsicKind::Order { descending }, &keys, &order),
            _ => self.ranks(&keys, &order, descending, at)?,
        }
        let order = Tensor { carries: Some(dim.clone()), ..order };
        if length.is_some() { Ok(Val::Tensor(order)) } else { self.unflatten(order, &dim, at) }
    }

    fn check_length(&mut self, name: &str, length: &Dim, dim: &Dim, at: At) -> Result<()> {
        if self.is_group(length) {
            bail!(at, "`{name}` gives one axis, but this is a group");
        }
        if let (Dim::Literal(length), Dim::Literal(size), false) = (length, dim, self.is_inlined())
            && length > size
        {
            bail!(at, "`{name}` cannot take {length} from an axis of size {size}");
        }
        let sizes = [self.size(length), self.size(dim)];
        let holds = self.prim(Prim::Le, sizes);
        let parts = vec![
            "k is ".to_owned(),
            format!(", but the axis `{}` has size ", self.dim_name(dim)),
            String::new(),
        ];
        self.check(holds, Fault::Require { parts }, sizes.to_vec());
        Ok(())
    }

    /// `cumsum(|n: N| value)`
    pub(super) fn cumsum(&mut self, closure: &Closure) -> Result<Val> {
        let at = &closure.syntax;
        let (dim, terms) = self.keys(closure, "cumsum", false)?;
        self.need(terms.ty, Need::Number, closure.result_expr(), "`cumsum`")?;
        let sums = self.allocate(terms.shape.clone(), terms.ty, false, at)?;
        match self.nesting.steps {
            0 => {
                self.intrinsic(IntrinsicKind::PrefixSum { along: 0, reverse: false }, &terms, &sums)
            }
            _ => self.running_sums(&terms, &sums, at)?,
        }
        self.unflatten(sums, &dim, at)
    }

    /// `scatter(base, |m: M| ([index[m]], value))`, and the others.
    pub(super) fn scatter(
        &mut self,
        name: &str,
        base_expr: &syn::Expr,
        updates: &syn::Expr,
    ) -> Result<Val> {
        let base = self.expr(base_expr)?;
        let base = self.as_tensor(base, base_expr)?;
        let closure = self.closure_argument(updates, name)?;
        let write = match name {
            "scatter_add" => Write::Add,
            "scatter_max" => Write::Max,
            "scatter_min" => Write::Min,
            _ => Write::Last,
        };
        if write == Write::Add {
            self.need(base.ty, Need::Number, base_expr, "`scatter_add`")?;
        }
        let target = Tensor { carries: None, ..self.copy(&Val::Tensor(base.clone()), base_expr)? };
        let dims = self.closure_axes(&closure)?;
        let at = closure.result_expr();
        self.for_each(&dims, false, &mut |this, index| {
            let apply = |this: &mut Self, update| {
                this.update(&base, &target, update, write, at).map(|()| Val::UNIT)
            };
            match this.at_indices(&closure, &dims, index)? {
                Val::Option(update) => this.open_option(update, at, apply, |_| Ok(Val::UNIT)),
                update => apply(this, update),
            }
            .map(drop)
        })?;
        Ok(Val::Tensor(target))
    }

    /// Stores one update. A bad index is blamed on `base`, which the caller knows.
    fn update(
        &mut self,
        base: &Tensor,
        target: &Tensor,
        update: Val,
        write: Write,
        at: &syn::Expr,
    ) -> Result<()> {
        let noun = update.noun();
        let Ok([index, value]) = <[Val; 2]>::try_from(update.into_items()) else {
            bail!(
                at,
                "an update is a pair, `([i, j], value)`, or an `Option` of one; this is {noun}"
            );
        };
        let (index_at, value_at) = match ungrouped(at) {
            syn::Expr::Tuple(pair) if pair.elems.len() == 2 => (&pair.elems[0], &pair.elems[1]),
            _ => (at, at),
        };
        let indices = self.indices(index, index_at)?;
        if indices.len() > base.shape.len() {
            bail!(
                index_at,
                "the tensor has {}, but this gives {}",
                self.describe_shape(&base.shape),
                counted(indices.len(), "index", "indices")
            );
        }
        let mut checked = Vec::new();
        for (position, index) in indices.iter().enumerate() {
            let at = match ungrouped(index_at) {
                syn::Expr::Array(list) if list.elems.len() == indices.len() => {
                    &list.elems[position]
                }
                _ => index_at,
            };
            let place = self.place_in(base, position);
            checked.push(self.checked_index(index, &base.shape[position], place, at)?);
        }
        let rest = self.select_all(target, &checked);
        self.write(&rest, &value, write, value_at)
    }
}
