//! Finds an axis that a nest's computed positions do not depend on.

use super::survey::{Site, Survey};
use crate::ir::{Expr, Extent, Loop, Range, Stmt, Value, any_stmt};
use crate::plan::Nest;
use crate::schedule::analysis::{Stride, Variation, cost};
use crate::signature::AxisKind;

/// What all lanes share costs at least this where it is worth more than one vector of them.
const COSTLY: usize = 24;

pub struct FreeAxis {
    pub extent: Extent,
    /// The variables of the loops over it.
    pub vars: Vec<Value>,
    /// Whether it is the last axis of the buffers that have computed positions.
    pub is_contiguous: bool,
    /// Whether the positions and weights that the lanes share take long to compute.
    pub shares_much: bool,
    /// For each access at a computed position, the other loops around it.
    pub visits: Vec<Vec<Range>>,
    /// The innermost loops that slide along memory, and would do well as vectors if they were long.
    pub windows: Vec<Extent>,
}

impl FreeAxis {
    pub fn of(survey: &Survey, nest: &Nest) -> Option<Self> {
        let mut found: Option<Self> = None;
        for site in survey.sites.iter().filter(|site| survey.is_computed(site)) {
            let Some((at, each)) = free_loop(survey, site) else { continue };
            let (is_contiguous, innermost) =
                (at + 1 == site.index.len(), site.route.loops().last()?);
            let is_window = slides(survey, nest, site, innermost);
            let is_scattered = innermost.var == each.var
                || Variation::new(survey.block, innermost.var).access_stride(
                    survey.func,
                    site.buffer,
                    site.index,
                ) == Stride::Irregular;
            let shares_much = shared_cost(survey, site, each) >= COSTLY;
            let gains = match is_contiguous {
                true => innermost.var != each.var || shares_much,
                false => is_window || is_scattered,
            };
            if !gains {
                continue;
            }
            let extent = survey.extent(each.var)?;
            let axis = found.get_or_insert_with(|| Self {
                extent,
                vars: Vec::new(),
                is_contiguous: true,
                shares_much: false,
                visits: Vec::new(),
                windows: Vec::new(),
            });
            let others = site.route.loops().filter(|other| other.var != each.var);
            if axis.extent != extent || others.clone().any(|other| axis.vars.contains(&other.var)) {
                continue;
            }
            if !axis.vars.contains(&each.var) {
                match suits_lanes(survey, each, &axis.vars) {
                    true => {}
                    // A later access may have an axis that does.
                    false if axis.vars.is_empty() => {
                        found = None;
                        continue;
                    }
                    false => return None,
                }
                axis.vars.push(each.var);
            }
            axis.is_contiguous &= is_contiguous;
            axis.shares_much |= shares_much;
            axis.visits.push(others.map(|other| other.range).collect());
            axis.windows
                .extend(survey.extent(innermost.var).filter(|_| is_window && !is_contiguous));
        }
        found
    }
}

/// The last loop that runs along an axis of the access and moves no other position of it.
fn free_loop<'a>(survey: &Survey, site: &Site<'a>) -> Option<(usize, &'a Loop)> {
    let first = usize::from(survey.func.is_list(site.buffer));
    (first..site.index.len()).rev().find_map(|at| {
        let each = site.route.loops().find(|each| each.var == site.index[at])?;
        let is_short = match survey.extent(each.var)? {
            Extent::Axis(axis) => survey.func.signature.axis(axis).kind == AxisKind::Rank,
            extent => matches!(extent, Extent::Literal(..4)),
        };
        let variation = Variation::new(survey.block, each.var);
        let moved = site.index.iter().filter(|&&position| variation.varies(position));
        (!is_short && moved.count() == 1).then_some((at, each))
    })
}

/// Whether `inner` runs over a stretch of the last axis whose start another loop moves.
fn slides(survey: &Survey, nest: &Nest, site: &Site, inner: &Loop) -> bool {
    let Some(&last) = site.index.last() else { return false };
    let moves = |each: &Loop| Variation::new(survey.block, each.var).varies(last);
    nest.grid.iter().all(|&(var, _)| var != inner.var)
        && moves(inner)
        && site.route.loops().any(|each| each.var != inner.var && moves(each))
}

/// Whether the lanes of a loop would all pass the same checks, run the same inner loops, and find
/// their elements at even steps. None of the `others` that take the lanes may be inside it.
fn suits_lanes(survey: &Survey, each: &Loop, others: &[Value]) -> bool {
    let variation = Variation::new(survey.block, each.var);
    let is_divergent = any_stmt(&each.body, &mut |stmt| {
        let mut varies = false;
        match stmt {
            Stmt::For(inner) if others.contains(&inner.var) => return true,
            Stmt::Check(_) | Stmt::Let(_, Expr::Lookup(..) | Expr::Stretch { .. }) => {
                stmt.operands(|value| varies |= variation.varies(value));
            }
            _ if stmt.has_loop() || stmt.has_check() => {
                stmt.head_operands(|value| varies |= variation.varies(value));
            }
            _ => {}
        }
        varies
    });
    let is_irregular = |site: &Site| {
        variation.access_stride(survey.func, site.buffer, site.index) == Stride::Irregular
    };
    !is_divergent && !survey.sites.iter().any(is_irregular)
}

/// What the innermost other loop around an access computes for all lanes at once.
fn shared_cost(survey: &Survey, site: &Site, free: &Loop) -> usize {
    let variation = Variation::new(survey.block, free.var);
    let mut total = 0;
    let innermost = site.route.loops().filter(|each| each.var != free.var).last();
    for stmt in &innermost.unwrap_or(free).body {
        stmt.walk(|stmt| match stmt {
            Stmt::Let(value, _) if !variation.varies(*value) => {
                total += cost(std::slice::from_ref(stmt));
            }
            _ => {}
        });
    }
    total
}
