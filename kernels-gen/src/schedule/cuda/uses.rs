//! A survey of where a kernel touches each buffer.

use std::collections::BTreeMap;

use super::facts::Facts;
use super::kernel::{Access, Op, has_loop};
use crate::ir::{BufferId, Builder, Extent, Prim, Range, Value, Write};

/// One load or store.
#[derive(Clone)]
pub struct Use {
    pub access: Access,
    pub write: Option<Write>,
    pub sweep: Option<Site>,
    /// The host's flags that it stands under, with the value that each must have.
    pub flags: Vec<(Value, bool)>,
}

/// The sweep that a use stands in.
#[derive(Clone, PartialEq)]
pub struct Site {
    pub id: Value,
    pub vars: Vec<Value>,
    /// Its extent, if it is one loop with none inside, which can be unrolled.
    pub row: Option<Extent>,
    /// Whether it stands in a loop.
    pub repeats: bool,
}

#[derive(Default)]
pub struct Uses {
    pub of: BTreeMap<BufferId, Vec<Use>>,
    /// The buffers that the kernel allocates, and whether it does so inside a sweep.
    pub locals: BTreeMap<BufferId, bool>,
    /// How many loops the survey is in.
    depth: usize,
}

impl Uses {
    pub fn new(facts: &Facts, ops: &[Op]) -> Self {
        let mut uses = Self::default();
        uses.survey(facts, ops, None, &[]);
        uses
    }

    fn survey(&mut self, facts: &Facts, ops: &[Op], sweep: Option<&Site>, flags: &[(Value, bool)]) {
        for op in ops {
            if let Some((access, write)) = op.access() {
                let (sweep, flags) = (sweep.cloned(), flags.to_vec());
                let found = Use { access: access.clone(), write, sweep, flags };
                self.of.entry(access.buffer).or_default().push(found);
            }
            match op {
                Op::Alloc { buffer, .. } => _ = self.locals.insert(*buffer, sweep.is_some()),
                Op::If { condition, arms, .. } => {
                    for (arm, taken) in arms.iter().zip([true, false]) {
                        let flag = facts.is_host(*condition).then_some((*condition, taken));
                        self.survey(facts, arm, sweep, &[flags, flag.as_slice()].concat());
                    }
                }
                Op::For { body, .. } => {
                    self.depth += 1;
                    self.survey(facts, body, sweep, flags);
                    self.depth -= 1;
                }
                Op::Sweep(inner) => {
                    let is_plain = inner.outer.is_empty() && !has_loop(&inner.body);
                    let row = match inner.range {
                        Range::Over(extent) if is_plain => Some(extent),
                        _ => None,
                    };
                    let (vars, repeats) = (inner.vars().collect(), self.depth > 0);
                    let site = Site { id: inner.first, vars, row, repeats };
                    for block in op.blocks() {
                        self.survey(facts, block, Some(&site), flags);
                    }
                }
                _ => {}
            }
        }
    }
}

impl Use {
    /// The axis that its sweep runs over, whole and as one loop.
    pub fn row_axis(&self) -> Option<usize> {
        let site = self.sweep.as_ref()?;
        let along = (site.vars[0], site.row?);
        self.access.index.iter().rposition(|&at| at == along)
    }

    /// The extent of that axis.
    pub fn row(&self) -> Option<Extent> {
        Some(self.access.index[self.row_axis()?].1)
    }
}

/// The host's flag for whether any of `uses` may be reached, or `None` if one always may.
pub fn reached<'a>(host: &mut Builder, uses: impl IntoIterator<Item = &'a Use>) -> Option<Value> {
    let mut paths: Vec<_> = uses.into_iter().map(|found| &found.flags).collect();
    paths.sort();
    paths.dedup();
    let mut any = Vec::new();
    for path in paths {
        let mut all = Vec::new();
        for &(flag, taken) in path {
            all.push(if taken { flag } else { host.prim(Prim::Not, [flag]) });
        }
        any.push(host.combine(Prim::And, all)?);
    }
    host.combine(Prim::Or, any)
}

/// The number of elements of a shape that is all literals.
pub fn literal_count(shape: impl IntoIterator<Item = Extent>) -> Option<i64> {
    shape.into_iter().try_fold(1_i64, |count, extent| match extent {
        Extent::Literal(size) => count.checked_mul(size),
        _ => None,
    })
}
