//! Groups of axes: their ranks, their members, and positions in them.

use std::rc::Rc;

use syn::Result;

use super::reduce::Walk;
use super::types::Type;
use super::value::{Dim, Scalar, Source, Tensor, Val};
use super::{At, Checker};
use crate::ir::{Expr, Monoid, Prim, Query, Table, Value};
use crate::signature::AxisKind;

impl Checker {
    /// How many axes a group has.
    pub(super) fn rank(&mut self, group: &Dim) -> Value {
        let mut rank = None;
        for leaf in Dim::leaves(std::slice::from_ref(group)) {
            let more = match leaf {
                Dim::Axis(axis) if self.is_group(&leaf) => {
                    self.emit(Type::I64, Expr::Query(Query::Rank(axis)))
                }
                _ => self.i64(1),
            };
            rank = Some(rank.map_or(more, |rank| self.prim(Prim::Add, [rank, more])));
        }
        rank.unwrap_or_else(|| self.i64(0))
    }

    /// The axis that has a position for each member of a group.
    pub(super) fn rank_axis(&mut self, group: &Dim, at: At) -> Result<Dim> {
        let leaves = Dim::leaves(std::slice::from_ref(group));
        if let [Dim::Axis(axis)] = leaves[..]
            && let AxisKind::Group { rank: Some(rank) } = self.axis_kind(axis)
        {
            return Ok(Dim::Axis(rank));
        }
        if !leaves.iter().any(|leaf| self.is_group(leaf)) {
            return Ok(Dim::Literal(leaves.len() as i64));
        }
        let rank = self.rank(group);
        self.sized_axis(rank, format!("{}::RANK", self.dim_name(group)), at)
    }

    pub(super) fn member_size(&mut self, group: &Dim, member: Value) -> Value {
        self.of_member(&Dim::leaves(std::slice::from_ref(group)), member, false)
    }

    fn member_stride(&mut self, group: &Dim, member: Value) -> Value {
        self.of_member(&Dim::leaves(std::slice::from_ref(group)), member, true)
    }

    /// The size or the stride of one member, among all that `leaves` have.
    fn of_member(&mut self, leaves: &[Dim], member: Value, stride: bool) -> Value {
        let Some((first, rest)) = leaves.split_first() else { return self.i64(1) };
        let in_first = |this: &mut Self| {
            let own = match *first {
                Dim::Axis(axis) if this.is_group(first) => {
                    let table = if stride { Table::GroupStrides } else { Table::GroupSizes };
                    this.emit(Type::I64, Expr::Lookup(table(axis), member))
                }
                _ if stride => this.i64(1),
                _ => this.size(first),
            };
            if !stride || rest.is_empty() {
                return own;
            }
            let behind = this.size(&Dim::group(rest));
            this.prim(Prim::Mul, [own, behind])
        };
        if rest.is_empty() {
            return in_first(self);
        }
        let count = self.rank(first);
        let is_in_first = self.prim(Prim::Lt, [member, count]);
        self.choose(is_in_first, in_first, |this| {
            let member = this.prim(Prim::Sub, [member, count]);
            this.of_member(rest, member, stride)
        })
    }

    /// `G::SIZES`
    pub(super) fn group_sizes(&mut self, group: &Dim, at: At) -> Result<Val> {
        let shape = vec![self.rank_axis(group, at)?];
        Ok(Val::Tensor(Tensor::new(Source::Sizes(group.clone()), shape, Type::I64)))
    }

    /// `g.coords()`
    pub(super) fn group_coords(&mut self, group: &Dim, position: Value, at: At) -> Result<Val> {
        let shape = vec![self.rank_axis(group, at)?];
        Ok(Val::Tensor(Tensor::new(Source::Coords(group.clone(), position), shape, Type::I64)))
    }

    /// `g.coords()[member]`
    pub(super) fn coordinate(&mut self, group: &Dim, position: Value, member: Value) -> Scalar {
        let stride = self.member_stride(group, member);
        let size = self.member_size(group, member);
        let steps = self.prim(Prim::Div, [position, stride]);
        let value = self.prim(Prim::Rem, [steps, size]);
        Scalar { value, carries: Some(Dim::Member(Rc::new(group.clone()), member)) }
    }

    /// `G::at(|r| coordinate)`, or `G::at(coordinates)`.
    pub(super) fn group_position(&mut self, group: &Dim, argument: &syn::Expr) -> Result<Val> {
        let coordinates = self.expr(argument)?;
        let members = self.rank_axis(group, argument)?;
        if !matches!(coordinates, Val::Closure(_)) {
            let (shape, _) = self.layout(&coordinates, argument)?;
            self.same_shape(std::slice::from_ref(&members), &shape, argument, "the coordinates")?;
        }
        let walks = Walk::over(self, std::slice::from_ref(&members));
        let position = self.fold(&walks, Monoid::Sum, argument, &mut |this, index| {
            let member = Val::index(index[0], &members);
            let coordinate = match &coordinates {
                Val::Closure(closure) => this.at_position(closure, vec![member])?,
                listed => this.element(listed, index[0], argument)?,
            };
            let coordinate = this.index_scalar(coordinate, argument)?;
            let dim = Dim::Member(Rc::new(group.clone()), index[0]);
            if coordinate.carries.as_ref() != Some(&dim) {
                this.check_index(coordinate.value, &dim, this.place_of(&dim));
            }
            let stride = this.member_stride(group, index[0]);
            Ok(this.prim(Prim::Mul, [coordinate.value, stride]).into())
        })?;
        Ok(Val::index(self.as_scalar(position, argument)?.value, group))
    }

    /// The index on each leaf of `dim` that a position in it stands for.
    pub(super) fn split(&mut self, dim: &Dim, position: Value) -> Vec<Value> {
        if !matches!(dim, Dim::Product(_)) {
            return vec![position];
        }
        let leaves = Dim::leaves(std::slice::from_ref(dim));
        if let Some((product, parts)) = &self.facts[position.index()].parts
            && Dim::leaves(std::slice::from_ref(product)) == leaves
        {
            return parts.clone();
        }
        let mut parts = vec![position; leaves.len()];
        for leaf in (1..leaves.len()).rev() {
            let (rest, size) = (parts[leaf], self.size(&leaves[leaf]));
            parts[leaf] = self.prim(Prim::Rem, [rest, size]);
            parts[leaf - 1] = self.prim(Prim::Div, [rest, size]);
        }
        parts
    }

    /// The position in each of `dims`, from an index on each of their leaves.
    pub(super) fn assemble(&mut self, dims: &[Dim], mut indices: &[Value]) -> Vec<Value> {
        let mut positions = Vec::new();
        for dim in dims {
            let leaves = Dim::leaves(std::slice::from_ref(dim));
            let parts;
            (parts, indices) = indices.split_at(leaves.len());
            let mut position = parts.first().copied().unwrap_or_else(|| self.i64(0));
            for (leaf, &part) in leaves.iter().zip(parts).skip(1) {
                let size = self.size(leaf);
                let start = self.prim(Prim::Mul, [position, size]);
                position = self.prim(Prim::Add, [start, part]);
            }
            if parts.len() > 1 {
                self.facts[position.index()].parts = Some((dim.clone(), parts.to_vec()));
            }
            positions.push(position);
        }
        positions
    }
}
