//! Reads: indexing tensors, lists and arrays, with the checks that their indices need.

use std::rc::Rc;

use syn::Result;

use super::types::Type;
use super::value::{Dim, Optional, Scalar, Slot, Source, Tensor, Val};
use super::{At, Checker};
use crate::ir::{Expr, Extent, Fault, Place, Prim, Role, Value};
use crate::parse::{bail, bare_name, counted, spell_expr, ungrouped};

/// The longest array: each element is a value of its own.
pub const MAX_ARRAY: i64 = 256;

/// What stands for one axis between the brackets.
enum Subscript {
    One(Scalar),
    /// A literal range, which gives an array.
    Several(std::ops::Range<i64>),
    /// `..`
    All,
}

impl Checker {
    /// `base[index]`
    pub(super) fn index_expr(&mut self, expr: &syn::ExprIndex) -> Result<Val> {
        if let Some(Dim::Each(axis)) = bare_name(&expr.expr).and_then(|it| self.defined_axis(it)) {
            let index = self.expr(&expr.index)?;
            let index = self.index_scalar(index, &expr.index)?;
            let length = self.list_length(axis).unwrap_or(Dim::Literal(0));
            let item = self.checked_index(&index, &length, self.place_of(&length), &expr.index)?;
            return Ok(self.size(&Dim::Item(axis, item)).into());
        }
        let name = bare_name(&expr.expr).map(ToString::to_string);
        if let Some(each) = name.and_then(|it| self.frame.item_axes.get(&it)).cloned() {
            return self.item_size(&each, &expr.index);
        }
        let base = self.view(&expr.expr)?;
        let subscripts = self.subscripts(&base, &expr.expr, &expr.index)?;
        self.read(base, &subscripts, 0, &expr.expr)
    }

    fn subscripts<'a>(
        &mut self,
        base: &Val,
        base_expr: At,
        index: &'a syn::Expr,
    ) -> Result<Vec<(Subscript, &'a syn::Expr)>> {
        let shape = match base {
            Val::Tensor(tensor) | Val::List(tensor) => tensor.shape.clone(),
            Val::Array(items) => vec![Dim::Literal(items.len() as i64)],
            Val::Option(_) => bail!(
                base_expr,
                "`{0}` may be absent; open it with `if let Some({0}) = {0}`",
                spell_expr(base_expr)
            ),
            Val::Tuple(_) => bail!(base_expr, "a tuple is read with `.0` and `.1`, or with `let`"),
            other => bail!(base_expr, "this is {}, which cannot be indexed", other.noun()),
        };
        let mut subscripts = Vec::new();
        let written: Vec<_> = match ungrouped(index) {
            syn::Expr::Array(list) => list.elems.iter().collect(),
            syn::Expr::Tuple(_) => bail!(index, "several indices go in an array: `x[[i, j]]`"),
            _ => vec![index],
        };
        for expr in written {
            if let syn::Expr::Range(range) = ungrouped(expr) {
                subscripts.push((self.range_subscript(range, shape.get(subscripts.len()))?, expr));
                continue;
            }
            let value = self.expr(expr)?;
            for index in self.indices(value, expr)? {
                subscripts.push((Subscript::One(index), expr));
            }
        }
        if subscripts.len() > shape.len() && !matches!(base, Val::Array(_)) {
            bail!(
                index,
                "`{}` has {}, but this gives {}",
                spell_expr(base_expr),
                self.describe_shape(&shape),
                counted(subscripts.len(), "index", "indices")
            );
        }
        Ok(subscripts)
    }

    /// One index, or an array of them.
    pub(super) fn indices(&mut self, value: Val, at: At) -> Result<Vec<Scalar>> {
        match value {
            Val::Array(items) => items.into_iter().map(|it| self.index_scalar(it, at)).collect(),
            single => Ok(vec![self.index_scalar(single, at)?]),
        }
    }

    pub(super) fn index_scalar(&mut self, value: Val, at: At) -> Result<Scalar> {
        let index = self.as_scalar(value, at)?;
        self.expect(Type::I64, self.type_of(index.value), at, "an index")?;
        Ok(index)
    }

    fn range_subscript(&mut self, range: &syn::ExprRange, dim: Option<&Dim>) -> Result<Subscript> {
        let mut bound = |expr: &syn::Expr| {
            let value = self.typed(expr, Type::I64, "the end of a range")?;
            self.known(value).ok_or_else(|| {
                let message = "a range in a read needs literal ends, since it gives an array; for \
                               a run-time slice, write `tensor(|k: K| x[start + k])`";
                syn::Error::new_spanned(expr, message)
            })
        };
        let start = range.start.as_deref().map(&mut bound).transpose()?;
        let end = match (range.end.as_deref().map(&mut bound).transpose()?, dim) {
            (Some(end), _) if matches!(range.limits, syn::RangeLimits::Closed(_)) => {
                end.saturating_add(1)
            }
            (Some(end), _) => end,
            (None, _) if start.is_none() => return Ok(Subscript::All),
            (None, Some(Dim::Literal(size))) => *size,
            (None, _) => bail!(range, "this axis has no literal size, so the range needs an end"),
        };
        let start = start.unwrap_or(0);
        if start < 0 || !(1..=MAX_ARRAY).contains(&end.saturating_sub(start)) {
            bail!(range, "a range in a read takes 1 to {MAX_ARRAY} positions, from 0 upwards");
        }
        if let Some(Dim::Literal(size)) = dim.filter(|_| !self.is_inlined())
            && end > *size
        {
            bail!(range, "the range {start}..{end} is outside this axis, whose size is {size}");
        }
        Ok(Subscript::Several(start..end))
    }

    /// Applies subscripts to the axes of `base` from `position` on.
    fn read(
        &mut self,
        base: Val,
        subscripts: &[(Subscript, &syn::Expr)],
        position: usize,
        base_expr: At,
    ) -> Result<Val> {
        let Some(((subscript, at), rest)) = subscripts.split_first() else {
            return Ok(self.loaded(base));
        };
        match (subscript, &base) {
            (Subscript::One(index), _) => {
                let inner = self.step(&base, position, index, base_expr, at)?;
                self.read(inner, rest, position, base_expr)
            }
            (Subscript::All, Val::Tensor(_)) => self.read(base, rest, position + 1, base_expr),
            (Subscript::All, _) if rest.is_empty() => Ok(base),
            (Subscript::Several(range), _) if position == 0 => {
                let mut items = Vec::new();
                for index in range.clone() {
                    let index = Scalar { value: self.i64(index), carries: None };
                    let inner = self.step(&base, position, &index, base_expr, at)?;
                    items.push(self.read(inner, rest, position, base_expr)?);
                }
                self.count_steps(items.len(), at)?;
                Ok(Val::Array(items))
            }
            _ => bail!(at, "this range cannot be read here; build it with `tensor(..)`"),
        }
    }

    /// Checks and applies one index.
    pub(super) fn step(
        &mut self,
        base: &Val,
        position: usize,
        index: &Scalar,
        base_expr: At,
        at: &syn::Expr,
    ) -> Result<Val> {
        match base {
            Val::Tensor(tensor) | Val::List(tensor) => {
                let dim = &tensor.shape[position];
                let index = self.checked_index(index, dim, self.place_in(tensor, position), at)?;
                Ok(Val::Tensor(self.select(tensor, position, index)))
            }
            Val::Array(items) => {
                let index = self.array_index(items.len(), index, base_expr, at)?;
                self.element(base, index, at)
            }
            other => bail!(at, "there is one index too many: this indexes {}", other.noun()),
        }
    }

    pub(super) fn array_index(
        &mut self,
        length: usize,
        index: &Scalar,
        array: At,
        at: &syn::Expr,
    ) -> Result<Value> {
        // An array has no named axis to be mistaken about.
        let dim = Dim::Literal(length as i64);
        let index = Scalar { carries: index.carries.clone().filter(|it| *it == dim), ..*index };
        let place = Place::Described(format!("the array `{}`", spell_expr(array)));
        self.checked_index(&index, &dim, place, at)
    }

    /// Refuses an index that cannot be meant for `dim`, and checks one that may fall outside.
    pub(super) fn checked_index(
        &mut self,
        index: &Scalar,
        dim: &Dim,
        place: Place,
        at: &syn::Expr,
    ) -> Result<Value> {
        if self.is_surely_inside(index, dim) {
            return Ok(index.value);
        }
        if !self.is_inlined() {
            self.refuse_wrong_index(index, dim, at)?;
        }
        self.check_index(index.value, dim, place);
        Ok(index.value)
    }

    fn is_surely_inside(&self, index: &Scalar, dim: &Dim) -> bool {
        index.carries.as_ref() == Some(dim)
            || matches!((self.known(index.value), dim), (Some(at), Dim::Literal(size))
                if (0..*size).contains(&at))
    }

    fn refuse_wrong_index(&self, index: &Scalar, dim: &Dim, at: &syn::Expr) -> Result<()> {
        let name = self.dim_name(dim);
        if let Some(own) = &index.carries
            && self.is_named(own)
            && (self.is_named(dim) || matches!(dim, Dim::Literal(_)))
            && !(self.is_computed(own) && self.is_computed(dim))
        {
            let (index, own) = (spell_expr(at), self.dim_name(own));
            bail!(
                at,
                "`{index}` is an index on the axis `{own}`, but the axis here is `{name}`; if that \
                 is meant, write `{index} as i64`, and the read is checked"
            );
        }
        // An index that unrolling made constant may be guarded by an `if`.
        match (self.known(index.value).filter(|_| Self::is_literal_expr(at)), dim) {
            (Some(index @ ..0), _) => bail!(
                at,
                "index {index} is negative; to count from the end, write `wrap({index}, {name})`"
            ),
            (Some(index), Dim::Literal(size)) => {
                bail!(at, "index {index} is outside this axis, whose size is {size}")
            }
            _ => Ok(()),
        }
    }

    fn is_inside(&mut self, index: Value, start: Value, size: Value) -> Value {
        let tests = [self.prim(Prim::Ge, [index, start]), self.prim(Prim::Lt, [index, size])];
        self.prim(Prim::And, tests)
    }

    pub(super) fn check_index(&mut self, index: Value, dim: &Dim, place: Place) {
        let (zero, size) = (self.i64(0), self.size(dim));
        let holds = self.is_inside(index, zero, size);
        self.check(holds, Fault::Index(place), quoted(index, size, Some(dim)));
    }

    /// `wrap(index, size)`
    pub(super) fn wrap(&mut self, index: &syn::Expr, size_expr: &syn::Expr) -> Result<Val> {
        let index = self.typed(index, Type::I64, "an index")?;
        let size = self.typed(size_expr, Type::I64, "a size")?;
        let dim = self.facts[size.index()].size_of.clone();
        let dim = dim.or_else(|| self.known(size).filter(|size| *size > 0).map(Dim::Literal));
        let place = match &dim {
            Some(dim) if !matches!(dim, Dim::Literal(_)) => self.place_of(dim),
            _ => Place::Described(format!("the axis `{}`", spell_expr(size_expr))),
        };
        let start = self.prim(Prim::Neg, [size]);
        let holds = self.is_inside(index, start, size);
        self.check(holds, Fault::Index(place), quoted(index, size, dim.as_ref()));
        let zero = self.i64(0);
        let is_negative = self.prim(Prim::Lt, [index, zero]);
        let from_end = self.prim(Prim::Add, [index, size]);
        let value = self.prim(Prim::Select, [is_negative, from_end, index]);
        Ok(Val::Scalar(Scalar { value, carries: dim }))
    }

    /// `base.get(index)`
    pub(super) fn get(&mut self, mut base: Val, base_expr: At, index: &syn::Expr) -> Result<Val> {
        let mut inside = None;
        for (subscript, at) in self.subscripts(&base, base_expr, index)? {
            let Subscript::One(mut index) = subscript else { bail!(at, "`get` takes no ranges") };
            let dim = match &base {
                Val::Tensor(tensor) if !tensor.shape.is_empty() => tensor.shape[0].clone(),
                Val::Array(items) => Dim::Literal(items.len() as i64),
                other => bail!(at, "`get` reads a tensor or an array, not {}", other.noun()),
            };
            if !self.is_surely_inside(&index, &dim) {
                let (zero, size) = (self.i64(0), self.size(&dim));
                let test = self.is_inside(index.value, zero, size);
                inside = Some(inside.map_or(test, |all| self.prim(Prim::And, [all, test])));
                // An item's sizes are looked up even where the item is absent.
                if matches!(&base, Val::Tensor(list) if list.has_each_axis()) {
                    index.value = self.prim(Prim::Select, [test, index.value, zero]);
                }
            }
            base = match &base {
                Val::Tensor(tensor) => Val::Tensor(self.select(tensor, 0, index.value)),
                array => self.element(array, index.value, at)?,
            };
        }
        Ok(Val::Option(match inside {
            Some(inside) => Optional::Maybe(inside, Box::new(base)),
            None => Optional::Some(Box::new(base)),
        }))
    }

    /// What a tensor or an array has at a position of its first axis. Nothing is checked.
    pub(super) fn element(&mut self, base: &Val, index: Value, at: At) -> Result<Val> {
        let items = match base {
            Val::Tensor(tensor) if !tensor.shape.is_empty() => {
                let inner = Val::Tensor(self.select(tensor, 0, index));
                return Ok(self.loaded(inner));
            }
            Val::Array(items) => items,
            other => bail!(at, "this is {}, which cannot be indexed", other.noun()),
        };
        if let Some(known) = self.known(index) {
            return Ok(usize::try_from(known)
                .ok()
                .and_then(|it| items.get(it))
                .unwrap_or(&items[0])
                .clone());
        }
        if !self.frame.item_axes.is_empty() {
            Self::refuse_differing_items(items, at)?;
        }
        let mut chosen = items[0].clone();
        for (position, item) in items.iter().enumerate().skip(1) {
            let position = self.i64(position as i64);
            let is_here = self.prim(Prim::Eq, [index, position]);
            chosen = self.select_val(is_here, item.clone(), chosen, at)?;
        }
        Ok(chosen)
    }

    /// The view that is left when the axis at `position` has an index.
    pub(super) fn select(&mut self, tensor: &Tensor, position: usize, index: Value) -> Tensor {
        let mut view = tensor.clone();
        let dim = view.shape.remove(position);
        for (slot, part) in tensor.slots_of(position).into_iter().zip(self.split(&dim, index)) {
            let is_stretched = view.slots[slot] == Slot::Stretched;
            view.slots[slot] = Slot::At(if is_stretched { self.i64(0) } else { part });
        }
        for dim in &mut view.shape {
            if let Dim::Each(axis) = *dim {
                *dim = Dim::Item(axis, index);
            }
        }
        view
    }

    /// Reads a tensor that has no axes left.
    pub(super) fn loaded(&mut self, value: Val) -> Val {
        match value {
            Val::Tensor(tensor) if tensor.shape.is_empty() => Val::Scalar(self.load(&tensor)),
            other => other,
        }
    }

    fn load(&mut self, tensor: &Tensor) -> Scalar {
        let mut index = tensor.index();
        let buffer = match &tensor.source {
            Source::Buffer(buffer) => *buffer,
            Source::Coords(group, position) => return self.coordinate(group, *position, index[0]),
            Source::Sizes(group) => {
                let value = self.size(&Dim::Member(Rc::new(group.clone()), index[0]));
                return Scalar { value, carries: None };
            }
        };
        for (slot, position) in index.iter_mut().enumerate() {
            if let (Extent::Broadcast(group), Role::Input(param)) =
                (self.func[buffer].shape[slot], self.func[buffer].role)
            {
                *position =
                    self.emit(Type::I64, Expr::Stretch { param, group, position: *position });
            }
        }
        let mut value = self.emit(tensor.ty, Expr::Load(buffer, index));
        if tensor.no_grad {
            value = self.emit(tensor.ty, Expr::Derivative { value, slopes: Vec::new() });
        }
        if let Some(save) = tensor.save {
            value = self.emit(tensor.ty, Expr::Keep { value, save });
        }
        Scalar { value, carries: tensor.carries.clone() }
    }

    /// How a run-time message names the axis at `position` of a view.
    pub(super) fn place_in(&self, tensor: &Tensor, position: usize) -> Place {
        let (Some(buffer), &[slot]) = (tensor.buffer(), &tensor.slots_of(position)[..]) else {
            return self.place_of(&tensor.shape[position]);
        };
        let name = &self.func[buffer].name;
        match self.func[buffer].role {
            Role::Input(param) => {
                let own = self.func.signature.tensor(param);
                let list_axes = own.map_or(0, |own| tensor.slots.len() - own.shape.len());
                match slot.checked_sub(list_axes) {
                    Some(position) => Place::Param { param, position },
                    None => Place::Described(format!("the list `{name}`")),
                }
            }
            _ if self.buffers[buffer.index()].is_nameless => self.place_of(&tensor.shape[position]),
            _ => Place::Described(format!("axis {slot} of `{name}`")),
        }
    }
}

/// What a [`Fault::Index`] quotes.
fn quoted(index: Value, size: Value, dim: Option<&Dim>) -> Vec<Value> {
    match dim {
        Some(Dim::Member(group, member)) if matches!(**group, Dim::Axis(_)) => {
            vec![index, size, *member]
        }
        _ => vec![index, size],
    }
}
