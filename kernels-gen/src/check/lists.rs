//! The lists that a caller passes to an inlined op: written out, or with axes that do not vary.

use syn::{Expr, Result};

use super::value::{Dim, Val};
use super::{At, Checker};
use crate::parse::{bail, ungrouped};

/// What a callee's `Each<H>` means, where its caller has no such axis.
#[derive(Clone)]
pub struct ItemAxes {
    pub length: Dim,
    /// The axis of each item, or one for them all.
    pub axes: Vec<Dim>,
}

impl Checker {
    /// The argument for a list. Unlike those of an array, its items may differ in their axes.
    pub(super) fn list_argument(&mut self, argument: &Expr) -> Result<Val> {
        match ungrouped(argument) {
            Expr::Reference(reference) => self.list_argument(&reference.expr),
            Expr::Array(array) => {
                Self::array_length(array.elems.len() as i64, array)?;
                array.elems.iter().map(|it| self.expr(it)).collect::<Result<_>>().map(Val::Array)
            }
            _ => self.expr(argument),
        }
    }

    /// `H[item]`
    pub(super) fn item_size(&mut self, each: &ItemAxes, item: &Expr) -> Result<Val> {
        let index = self.expr(item)?;
        let index = self.index_scalar(index, item)?;
        let index = self.checked_index(&index, &each.length, self.place_of(&each.length), item)?;
        let sizes = each.axes.iter().map(|axis| self.size(axis).into()).collect();
        self.element(&Val::Array(sizes), index, item)
    }

    /// The length of a list that was written out with differing axes, if `dims` is just that.
    pub(super) fn written_out_length(&self, dims: &[Dim]) -> Option<i64> {
        let mut lists = self.frame.item_axes.values();
        match *dims {
            [Dim::Literal(length)] if lists.any(|it| it.length == dims[0]) => Some(length),
            _ => None,
        }
    }

    /// Refuses to choose at run time among tensors that differ in their axes.
    pub(super) fn refuse_differing_items(items: &[Val], at: At) -> Result<()> {
        let differ =
            |pair: &[Val]| matches!(pair, [Val::Tensor(a), Val::Tensor(b)] if a.shape != b.shape);
        if items.windows(2).any(differ) {
            bail!(
                at,
                "the items of this list differ in their axes, so none can be picked at run time; \
                 make the list a parameter"
            );
        }
        Ok(())
    }
}
