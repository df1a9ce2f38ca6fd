//! Lists what a kernel needs from the host.

use std::collections::{BTreeSet, HashMap};

use super::kernel::{Access, At, Geometry, Kernel, Op, Place, for_each_op};
use crate::ir::{BufferId, Expr, Extent, Fold, Func, Monoid, Query, Range, Table, Value};
use crate::plan::Argument;

/// The mode comes first, where the runtime looks for it.
pub fn arguments(func: &Func, kernel: &Kernel, geometry: &Geometry) -> Vec<Argument> {
    let mut needs = Needs::of(func, kernel);
    needs.values(geometry.team_size);
    for partial in &kernel.partials {
        needs.all.insert(Argument::Buffer(partial.parts));
        needs.values(partial.enabled);
        partial.shape.iter().for_each(|&extent| needs.extent(extent));
    }
    if let Some(arena) = &geometry.arena {
        needs.all.insert(Argument::Buffer(arena.overflow));
        needs.values(arena.slices.values().flat_map(|&(start, bytes)| [start, bytes]));
        needs.values([arena.stride]);
    }
    [Argument::Value(geometry.mode)].into_iter().chain(&needs.all - &needs.own).collect()
}

/// How often the kernel's body uses each value.
pub fn use_counts(func: &Func, kernel: &Kernel) -> HashMap<Value, usize> {
    Needs::of(func, kernel).counts
}

struct Needs<'a> {
    func: &'a Func,
    all: BTreeSet<Argument>,
    /// What the kernel makes itself.
    own: BTreeSet<Argument>,
    counts: HashMap<Value, usize>,
}

impl<'a> Needs<'a> {
    fn of(func: &'a Func, kernel: &Kernel) -> Self {
        let (all, own, counts) = Default::default();
        let mut needs = Self { func, all, own, counts };
        needs.axes(&kernel.grid);
        needs.define(kernel.grid.iter().map(|&(var, _)| var).chain(kernel.block));
        kernel.fault_order.iter().for_each(|order| needs.axes(order));
        for_each_op(&kernel.body, &mut |op| needs.op(op));
        needs
    }

    fn values(&mut self, values: impl IntoIterator<Item = Value>) {
        for value in values {
            self.all.insert(Argument::Value(value));
            *self.counts.entry(value).or_default() += 1;
        }
    }

    fn define(&mut self, values: impl IntoIterator<Item = Value>) {
        self.own.extend(values.into_iter().map(Argument::Value));
    }

    fn extent(&mut self, extent: Extent) {
        self.all.extend(match extent {
            Extent::Literal(_) => None,
            Extent::Value(size) => Some(Argument::Value(size)),
            Extent::Axis(axis) if self.func.is_ragged(extent) => {
                Some(Argument::Table(Table::ItemSizes(axis)))
            }
            Extent::Axis(axis) | Extent::Broadcast(axis) => {
                Some(Argument::Size(Extent::Axis(axis)))
            }
        });
    }

    fn axes(&mut self, axes: &[(Value, Extent)]) {
        for &(position, extent) in axes {
            self.values([position]);
            self.extent(extent);
        }
    }

    fn range(&mut self, range: Range) {
        match range {
            Range::Over(extent) => self.extent(extent),
            Range::Span(start, end) => self.values([start, end]),
        }
    }

    fn access(&mut self, Access { buffer, index }: &Access) {
        self.all.insert(Argument::Buffer(*buffer));
        self.values(index.iter().map(|&(position, _)| position));
        for &(_, extent) in index.iter().skip(1) {
            match broadcast_size(self.func, *buffer, extent) {
                Some(size) => _ = self.all.insert(size),
                None => self.extent(extent),
            }
        }
    }

    fn place(&mut self, place: &Place) {
        match place {
            Place::Memory(access) => self.access(access),
            Place::Register(_, At::Index(index)) => self.axes(index),
            Place::Register(_, At::Current) => {}
        }
    }

    fn folds(&mut self, folds: &[Fold], var: Value) {
        for fold in folds {
            self.define([fold.result]);
            self.values([fold.term]);
            self.values(matches!(fold.monoid, Monoid::ArgMax | Monoid::ArgMin).then_some(var));
        }
    }

    fn op(&mut self, op: &Op) {
        match op {
            Op::Let(value, expr) => {
                self.define([*value]);
                expr.operands(|operand| self.values([operand]));
                self.all.extend(match *expr {
                    Expr::Query(Query::Size(axis)) => Some(Argument::Size(Extent::Axis(axis))),
                    Expr::Lookup(table, _) => Some(Argument::Table(table)),
                    Expr::Stretch { param, group, .. } => Some(Argument::Stretch { param, group }),
                    _ => None,
                });
            }
            Op::Load { value, place, guard } => {
                self.define([*value]);
                self.place(place);
                self.values(*guard);
            }
            Op::Store(store) => {
                self.place(&store.place);
                self.values([store.value]);
            }
            Op::Alloc { buffer, .. } => _ = self.own.insert(Argument::Buffer(*buffer)),
            Op::Transfer(transfer) => {
                self.access(&transfer.access);
                self.values(transfer.step.into_iter().chain(transfer.guard));
            }
            Op::Check(check) => self.values(check.values.iter().copied().chain([check.holds])),
            Op::If { condition, merges, .. } => {
                self.define(merges.iter().map(|merge| merge.result));
                self.values(merges.iter().flat_map(|merge| merge.from).chain([*condition]));
            }
            Op::For { var, range, folds, stop, .. } => {
                self.define([*var]);
                self.values(*stop);
                self.folds(folds, *var);
                self.range(*range);
            }
            Op::Sweep(sweep) => {
                self.define(sweep.vars().chain([sweep.first]));
                self.folds(&sweep.folds, sweep.var);
                self.axes(&sweep.around());
                self.range(sweep.range);
            }
            Op::Declare(_) | Op::Sync => {}
        }
    }
}

/// The argument with the size of `extent` in `buffer`, if that is a broadcast group.
pub fn broadcast_size(func: &Func, buffer: BufferId, extent: Extent) -> Option<Argument> {
    let position = func[buffer].shape.iter().position(|&other| other == extent)?;
    matches!(extent, Extent::Broadcast(_)).then_some(Argument::BroadcastSize(buffer, position))
}
