//! What the host knows about a call.

use opsmith_gen::ir::{AxisId, Extent, Query, Table};

use super::{Machine, Run, Scalar, Stop, broken};
use crate::case::Size;

impl Machine<'_> {
    pub fn size(&self, extent: Extent) -> Run<i64> {
        let axis = match extent {
            Extent::Literal(size) => return Ok(size),
            Extent::Value(size) => return self.int(size),
            Extent::Axis(axis) | Extent::Broadcast(axis) => axis,
        };
        let signature = &self.func.signature;
        match &self.axes[axis.index()] {
            Some(size) => Ok(size.total),
            // Only an absent input has it.
            None if signature.tensors().any(|(_, it)| it.shape.contains(&extent)) => Ok(0),
            None => broken(format!("`{}` is used before it is bound", signature.axis(axis).name)),
        }
    }

    pub(super) fn members(&self, axis: AxisId) -> &[i64] {
        self.axes[axis.index()].as_ref().map_or(&[], |size| &size.members)
    }

    pub(super) fn bind(&mut self, axis: AxisId, total: i64) -> Run {
        let bound = self.axes[axis.index()].get_or_insert(Size { total, members: Vec::new() });
        if bound.total == total && total >= 0 { Ok(()) } else { Err(Stop::Mismatch(axis, total)) }
    }

    pub(super) fn query(&self, query: Query) -> Run<Scalar> {
        if self.task.is_some() && !matches!(query, Query::Size(_)) {
            return broken(format!("a kernel asks for {query:?}"));
        }
        let case = self.case;
        Ok(Scalar::Int(match query {
            Query::Size(axis) => self.size(Extent::Axis(axis))?,
            Query::Rank(axis) => self.members(axis).len() as i64,
            Query::Scalar { param, element } => return Ok(case.arguments[param][0][element]),
            Query::Present(param) => (!case.arguments[param].is_empty()).into(),
            Query::Wanted(param) => self.machinery.wanted.contains(&param).into(),
            Query::Saving => (!self.machinery.wanted.is_empty()).into(),
            Query::Stretched(param) => {
                let mut own = case.stretched.iter().filter(|((it, _), _)| *it == param);
                own.any(|(&(_, group), own)| own != self.members(group)).into()
            }
            Query::BroadcastRun(group) => {
                self.members(group).iter().rev().take(case.broadcast_tail(group)).product()
            }
            Query::BroadcastStep { param, group } => {
                let own = case.stretched.get(&(param, group)).into_iter().flatten().rev();
                let pairs = own.zip(self.members(group).iter().rev());
                pairs.take(case.broadcast_tail(group)).all(|(own, full)| own == full).into()
            }
            Query::OnCuda | Query::Deterministic | Query::WidePacks | Query::Aligned(_) => 0,
            Query::IsFloat(ty) => self.dtype(ty).is_float().into(),
            Query::Processors => self.machinery.threads,
            Query::ElementBytes(_) => {
                if self.machinery.has_halves {
                    2
                } else {
                    8
                }
            }
        }))
    }

    pub(super) fn lookup(&self, table: Table, position: i64) -> Run<Scalar> {
        let at = position as usize;
        let entry = match table {
            Table::GroupSizes(axis) | Table::ItemSizes(axis) => self.members(axis).get(at).copied(),
            Table::GroupStrides(axis) => {
                self.members(axis).get(at.wrapping_add(1)..).map(|rest| rest.iter().product())
            }
            Table::ItemStarts(axis) => self.members(axis).get(..at).map(|it| it.iter().sum()),
        };
        match entry {
            None if self.task.is_some() => broken(format!("an access leaves {table:?}")),
            _ => Ok(Scalar::Int(entry.unwrap_or(0))),
        }
    }
}
