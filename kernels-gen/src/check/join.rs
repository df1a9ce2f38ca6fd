//! `op::join`, which lays pieces end to end along their first axis.

use syn::Result;

use super::types::Type;
use super::value::{Closure, Dim, Tensor, Val};
use super::{At, Checker};
use crate::ir::{Expr, Prim, Stmt, Table, Value, Write, any_stmt, for_each_stmt_mut};
use crate::parse::{AxisForm, bail};

impl Checker {
    pub(super) fn join(&mut self, axis: Option<&AxisForm>, pieces: &syn::Expr) -> Result<Val> {
        let mut joined = match self.expr(pieces)? {
            Val::Closure(closure) => self.join_each(&closure)?,
            Val::Tuple(items) | Val::Array(items) if !items.is_empty() => {
                self.join_listed(&items, pieces)?
            }
            other => bail!(
                pieces,
                "`op::join` takes a tuple of tensors, `op::join((low, high))`, or a closure, \
                 `op::join(|l: L| xs[l])`; this is {}",
                other.noun()
            ),
        };
        if let Some(buffer) = joined.buffer() {
            self.buffers[buffer.index()].is_joined = true;
        }
        if let Some(form) = axis {
            let found = joined.shape[0].clone();
            joined.shape[0] = self.axis_or_new_name(form, &found)?;
            if !self.match_axes(&joined.shape[0], &found, form)? {
                bail!(form, "the joined axis is `{}`, not this one", self.dim_name(&found));
            }
        }
        Ok(Val::Tensor(joined))
    }

    /// The first axis of a piece, its other axes and its type.
    fn piece_layout(&mut self, piece: &Val, at: At) -> Result<(Dim, Vec<Dim>, Type)> {
        let (mut shape, ty) = self.layout(piece, at)?;
        if shape.first().is_none_or(|first| self.is_group(first)) {
            bail!(
                at,
                "a piece is joined along its first axis, which must be a single one, but this has {}",
                self.describe_shape(&shape)
            );
        }
        Ok((shape.remove(0), shape, ty))
    }

    fn join_listed(&mut self, pieces: &[Val], at: At) -> Result<Tensor> {
        let (_, rest, ty) = self.piece_layout(&pieces[0], at)?;
        let (mut names, mut starts) = (Vec::new(), Vec::new());
        let mut total = None;
        for piece in pieces {
            let (first, other_rest, other_ty) = self.piece_layout(piece, at)?;
            self.same_shape(&rest, &other_rest, at, "behind its first axis, each piece")?;
            self.same_type(ty, other_ty, at, "`op::join`")?;
            names.push(self.dim_name(&first));
            starts.push(total);
            let size = self.size(&first);
            total = Some(total.map_or(size, |total| self.prim(Prim::SizeAdd, [total, size])));
        }
        let total = total.unwrap_or_else(|| self.i64(0));
        let axis = self.sized_axis(total, names.join(" + "), at)?;
        let target = self.allocate([vec![axis], rest].concat(), ty, false, at)?;
        for (piece, start) in pieces.iter().zip(starts) {
            self.place_piece(&target, piece, start, at)?;
        }
        Ok(target)
    }

    fn join_each(&mut self, closure: &Closure) -> Result<Tensor> {
        let at = closure.result_expr();
        let dims = self.closure_axes(closure)?;
        if let Some(length) = self.written_out_length(&dims) {
            let pieces = (0..length).map(|item| {
                let item = self.i64(item);
                self.at_indices(closure, &dims, &[item])
            });
            let pieces: Vec<_> = pieces.collect::<Result<_>>()?;
            return self.join_listed(&pieces, at);
        }
        let outer = Dim::group(&dims);
        let (mut target, mut allocation) = (None, Vec::new());
        let (nest, ()) = self.nested(|this| {
            this.for_each(&dims, false, &mut |this, index| {
                let piece = this.at_indices(closure, &dims, index)?;
                let (first, rest, ty) = this.piece_layout(&piece, at)?;
                let leaves: Vec<_> =
                    dims.iter().zip(index).flat_map(|(dim, &it)| this.split(dim, it)).collect();
                let position = this.assemble(std::slice::from_ref(&outer), &leaves)[0];
                let (axis, start) = this.joined_axis(&outer, position, &first, at)?;
                let shape = [vec![axis], rest].concat();
                let joined =
                    this.append_to(&mut allocation, |it| it.allocate(shape, ty, false, at))?;
                this.place_piece(target.insert(joined), &piece, Some(start), at)
            })
        })?;
        self.block_mut().extend(allocation.into_iter().chain(nest));
        target.ok_or_else(|| syn::Error::new_spanned(at, "there is nothing to join"))
    }

    /// The axis of all pieces together, and where the piece at `position` starts on it.
    fn joined_axis(
        &mut self,
        outer: &Dim,
        position: Value,
        first: &Dim,
        at: At,
    ) -> Result<(Dim, Value)> {
        let (total, name, start) = match *first {
            Dim::Item(each, item)
                if item == position && self.list_length(each).as_ref() == Some(outer) =>
            {
                (
                    self.size(&Dim::Each(each)),
                    format!("sum({})", self.dim_name(first)),
                    self.emit(Type::I64, Expr::Lookup(Table::ItemStarts(each), item)),
                )
            }
            _ if first.is_fixed() => {
                let (count, size) = (self.size(outer), self.size(first));
                (
                    self.prim(Prim::SizeMul, [count, size]),
                    format!("{} * {}", self.dim_name(outer), self.dim_name(first)),
                    self.prim(Prim::Mul, [position, size]),
                )
            }
            _ => bail!(at, "the items of a list are joined in order: `op::join(|l: L| xs[l])`"),
        };
        Ok((self.sized_axis(total, name, at)?, start))
    }

    fn place_piece(
        &mut self,
        target: &Tensor,
        piece: &Val,
        start: Option<Value>,
        at: At,
    ) -> Result<()> {
        let (first, ..) = self.piece_layout(piece, at)?;
        self.for_each(&[first], true, &mut |this, index| {
            let value = this.element(piece, index[0], at)?;
            let position = start.map_or(index[0], |start| this.prim(Prim::Add, [start, index[0]]));
            let row = this.select(target, 0, position);
            this.write_unchecked(&row, &value, Write::Once, at)
        })
    }

    /// Makes a join that this block has just filled store into `target` instead, if it can.
    pub(super) fn join_in_place(&mut self, value: &Val, target: &Tensor) -> bool {
        let Val::Tensor(joined) = value else { return false };
        let (Some(own), Some(outer)) = (joined.whole(), target.buffer()) else { return false };
        let is_same = joined.shape == target.shape && self.unify(joined.ty, target.ty);
        if !is_same || !self.buffers[own.index()].is_joined {
            return false;
        }
        let block = self.block_mut();
        let allocation = block.iter().position(|stmt| stmt.allocated() == Some(own));
        let is_used =
            any_stmt(block, &mut |it| it.read() == Some(own) || matches!(it, Stmt::Custom(_)));
        let Some(allocation) = allocation.filter(|_| !is_used) else { return false };
        // The stores will use the enclosing indices, so those must be defined before them.
        let leading = target.index();
        let mut is_late = false;
        block[allocation..].iter().for_each(|it| it.results(|it| is_late |= leading.contains(&it)));
        if is_late {
            return false;
        }
        block.remove(allocation);
        for_each_stmt_mut(block, &mut |stmt| {
            if let Stmt::Store(store) = stmt
                && store.buffer == own
            {
                store.buffer = outer;
                store.index.splice(0..0, leading.iter().copied());
            }
        });
        true
    }
}
