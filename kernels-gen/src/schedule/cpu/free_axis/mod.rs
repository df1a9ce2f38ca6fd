//! Gives the lanes to a *free axis*: one that a nest's computed positions do not depend on, like the
//! channels of an image that is sampled or pooled.
//!
//! Positions and weights are then scalars, and every access is a whole vector. A task takes a tile
//! of that axis. Unless the axis is contiguous, it repacks its part of each buffer to make it so.
//! A tile owns its part of a scatter's target, so the additions are parallel and keep their order.

mod copies;
mod find;
mod packing;
mod sizes;
mod survey;
mod tile;

use std::collections::{BTreeMap, BTreeSet};

pub use survey::Survey;

use self::copies::Copy;
use self::find::FreeAxis;
use self::tile::Tile;
use super::clear::Fill;
use super::{Kernel, block_of, columns, estimate, lanes, launch_with, positions};
use crate::ir::{
    Block, BufferId, Builder, Extent, Func, Loop, Needs, Prim, Renaming, Stmt, Ty, Value, any_stmt,
    for_each_stmt, for_each_stmt_mut, free_values,
};
use crate::plan::{Nest, Step};
use crate::schedule::analysis::{access, owners};
use crate::schedule::on_host;
use crate::schedule::peel::peel;
use crate::simplify::{Stage, number};

/// The steps for a nest that has a free axis. `plain` schedules a nest as if it had none.
pub fn schedule(
    func: &mut Func,
    nest: &Nest,
    plain: fn(&mut Func, &Nest) -> Vec<Step>,
) -> Option<Vec<Step>> {
    // A copy of an input that is updated in place would read what other tasks write.
    let is_in_place = func.signature.outputs.iter().any(|output| output.updates.is_some());
    if is_in_place || nest.body.iter().any(Stmt::has_repeat) {
        return None;
    }
    let draft = Draft::new(func, nest)?;
    if let Some(parts) = draft.apart(nest) {
        let steps = |nest| schedule(func, nest, plain).unwrap_or_else(|| plain(func, nest));
        return Some(parts.iter().flat_map(steps).collect());
    }
    let is_last = nest.grid.last().is_some_and(|last| draft.axis.vars == [last.0]);
    if draft.axis.is_contiguous {
        let takes_columns = is_last
            && !draft.axis.shares_much
            && owners(nest).is_empty()
            && columns::suit(func, nest);
        return if takes_columns { None } else { draft.in_place(func, nest) };
    }
    let mut steps = Vec::new();
    // A sum over a few strided lanes does better with the lanes across its results.
    let is_worth_a_tile = draft.axis.shares_much && !draft.has_folds && !follows_the_grid(nest);
    let (condition, packed) = draft.repacked(func, nest, &mut steps)?;
    let in_place = is_worth_a_tile.then(|| Draft::new(func, nest)?.in_place(func, nest)).flatten();
    let arms = [packed, in_place.unwrap_or_else(|| plain(func, nest))];
    steps.push(Step::If { condition, arms });
    Some(steps)
}

/// Whether a pointwise nest's positions come from its loops alone. They then lie in order along a
/// row, and the plain schedules prepare them ahead, unless a scatter must check them as it goes.
fn follows_the_grid(nest: &Nest) -> bool {
    let mut positions = Needs::default();
    for_each_stmt(&nest.body, &mut |stmt| {
        positions.values.extend(access(stmt).iter().flat_map(|it| it.1))
    });
    let is_checked_scatter = !owners(nest).is_empty() && nest.body.iter().any(Stmt::has_check);
    !is_checked_scatter
        && !nest.body.iter().any(Stmt::has_loop)
        && !any_stmt(&positions.slice(&nest.body), &mut |stmt| stmt.read().is_some())
}

/// A nest whose loops over the free axis have moved inside the plain loops that they held.
struct Draft {
    axis: FreeAxis,
    nest: Nest,
    /// The loops of the grid that stood outside the free one, and own all that is accumulated.
    outer: Vec<Value>,
    /// For each buffer that is accumulated into, the loops that own its elements.
    owners: BTreeMap<BufferId, Vec<Value>>,
    is_in_grid: bool,
    /// Whether the axis can be cut into tiles that do not meet.
    is_tiled: bool,
    has_folds: bool,
}

impl Draft {
    fn new(func: &mut Func, source: &Nest) -> Option<Self> {
        FreeAxis::of(&Survey::new(func, &source.to_block()), source)?;
        // The kernel's own buffers may grow, and other variants of the nest share them.
        let body = Renaming::default().block(func, &source.body);
        let mut nest = Nest { grid: source.grid.clone(), body };
        let block = nest.to_block();
        let survey = Survey::new(func, &block);
        let axis = FreeAxis::of(&survey, &nest)?;

        let is_free = |each: &Loop| axis.vars.contains(&each.var);
        let mut has_folds = false;
        for_each_stmt(&block, &mut |stmt| {
            has_folds |= stmt.as_loop().is_some_and(|each| is_free(each) && !each.folds.is_empty());
        });
        let mut stores = survey.sites.iter().filter(|site| site.route.store().is_some());
        let does_all_work = stores.all(|site| site.route.loops().any(is_free));
        let mut all = nest.clone();
        all.grid.extend(axis.vars.iter().map(|&var| (var, axis.extent)));
        all.grid.dedup();
        let owners = owners(&all);
        let owns = |var: &Value| owners.values().all(|owned| owned.contains(var));
        let is_tiled = axis.vars.len() == 1 && !has_folds && does_all_work && owns(&axis.vars[0]);

        let position = nest.grid.iter().position(|(var, _)| axis.vars.contains(var));
        let before = &nest.grid[..position.unwrap_or(nest.grid.len())];
        let outer = before.iter().map(|&(var, _)| var).filter(owns).collect();
        match position {
            Some(at) => {
                nest.body = Nest { grid: vec![nest.grid.remove(at)], body: nest.body }.to_block()
            }
            None => for_each_stmt_mut(&mut nest.body, &mut |stmt| interchange(stmt, &axis.vars)),
        }
        Some(Self {
            axis,
            nest,
            outer,
            owners,
            is_in_grid: position.is_some(),
            is_tiled,
            has_folds,
        })
    }

    /// If the free axis owns some of the buffers that are added to and not others, a nest for each.
    fn apart(&self, nest: &Nest) -> Option<[Nest; 2]> {
        let is_owned =
            |buffer| self.owners.get(buffer).is_none_or(|it| it.contains(&self.axis.vars[0]));
        let mut written = BTreeSet::new();
        for_each_stmt(&nest.body, &mut |stmt| written.extend(stmt.written()));
        for_each_stmt(&nest.body, &mut |stmt| _ = stmt.allocated().map(|it| written.remove(&it)));
        let (owned, others): (Vec<_>, Vec<_>) =
            written.iter().partition(|buffer| is_owned(*buffer));
        (self.is_in_grid && !owned.is_empty() && !others.is_empty()).then(|| {
            [owned, others].map(|buffers: Vec<BufferId>| {
                let mut needs = Needs::default().with_checks();
                needs.buffers.extend(buffers);
                Nest { grid: nest.grid.clone(), body: needs.slice(&nest.body) }
            })
        })
    }

    /// The variant that works on the buffers themselves.
    fn in_place(self, func: &mut Func, source: &Nest) -> Option<Vec<Step>> {
        let mut steps = Vec::new();
        let none = on_host(func, &mut steps, |host| host.int(0));
        steps.extend(self.launch(func, source, &[], none)?);
        Some(steps)
    }

    /// The variant that works on copies, and the host's condition for it, which `steps` then define.
    fn repacked(
        mut self,
        func: &mut Func,
        source: &Nest,
        steps: &mut Vec<Step>,
    ) -> Option<(Value, Vec<Step>)> {
        let (block, has_checks) =
            (self.nest.to_block(), self.nest.body.iter().any(Stmt::has_check));
        let survey = Survey::new(func, &block);
        let mut packings = packing::choose(&survey, &self.axis.vars, &mut self.outer);
        if has_checks && self.owners.is_empty() {
            // The first bad position is the first that the tasks meet only if the loops keep their order.
            let leading = self.outer.iter().zip(&self.nest.grid).take_while(|(a, b)| **a == b.0);
            self.outer.truncate(leading.count());
            packings = packing::choose(&survey, &self.axis.vars, &mut self.outer);
        }
        packings.iter().find(|packing| packing.rows.is_none())?;
        let (copies, at_once, condition) = on_host(func, steps, |host| {
            let at_once = Copy::steps_at_once(host, &packings);
            let copies: Vec<_> =
                packings.into_iter().map(|it| Copy::new(host, it, at_once)).collect();
            let [outer, _] = self.loops();
            let pays = sizes::repacking_pays(host, &self.axis, &copies, &outer, self.is_tiled);
            (copies, at_once, pays)
        });
        Some((condition, self.launch(func, source, &copies, at_once)?))
    }

    /// The loops of the grid that the threads share, and those that each task runs in order.
    fn loops(&self) -> [Vec<(Value, Extent)>; 2] {
        self.nest.grid.iter().partition(|(var, _)| self.outer.contains(var)).into()
    }

    fn launch(
        self,
        func: &mut Func,
        source: &Nest,
        copies: &[Copy],
        at_once: Value,
    ) -> Option<Vec<Step>> {
        let ([mut grid, serial], mut steps) = (self.loops(), Vec::new());
        // Too few tiles leave threads idle, unless another loop can be cut into shares.
        let shared = serial.first().copied().filter(|(var, _)| {
            self.owners.values().all(|owned| owned.contains(var))
                && copies.iter().all(|it| it.packing.rows.is_some() || !it.packing.is_written)
        });
        let (division, size, share_sizes) = on_host(func, &mut steps, |host| {
            let work = estimate::work(host, &source.to_block());
            let division = sizes::divide(host, &self.axis, copies, &grid, (self.is_tiled, work));
            let share_sizes = shared.map(|(_, extent)| {
                let size = host.size(extent);
                (host.prim(Prim::PartCount, [size, division.shares]), size)
            });
            (division, host.size(self.axis.extent), share_sizes)
        });

        let mut builder = Builder::new(func);
        let innermost = serial.last().map(|&(var, _)| var);
        let body = Nest { grid: serial, body: self.nest.body.clone() }.to_block();
        let host = free_values(&self.nest.to_block());
        let share = shared.zip(share_sizes).map(|((var, _), (length, size))| {
            let share = builder.func.new_value(Ty::I64, Some("share"));
            grid.push((share, Extent::Value(division.shares)));
            (var, block_of(&mut builder, share, length, size))
        });
        let number_of_tile = builder.func.new_value(Ty::I64, Some("tile"));
        let range = block_of(&mut builder, number_of_tile, division.width, size);
        let (start, end) = builder.ends(range);
        let tile = Tile { start, end, width: division.width };
        grid.push((number_of_tile, Extent::Value(division.tiles)));
        let mut body = self.body(&mut builder, body, &tile, copies, &host)?;
        // Only now: what a loop over a whole axis loads was free to move out of the inner loops.
        for_each_stmt_mut(&mut body, &mut |stmt| match (stmt, share) {
            (Stmt::For(each), Some((var, range))) if each.var == var => each.range = range,
            _ => {}
        });
        let mut body = copies::around(&mut builder, body, copies, &tile, at_once);
        let is_split = innermost
            .is_some_and(|var| positions::first(builder.func, &mut body, var, Some(tile.range())));
        builder.block.extend(body);

        let note = match (copies.is_empty(), self.axis.is_contiguous) {
            (false, _) => "lanes across a free axis, repacked",
            (true, true) => "lanes across a free axis",
            (true, false) => "positions shared by a tile of a free axis",
        };
        let notes = [note].into_iter().chain(is_split.then_some("positions first")).collect();
        let kernel = Kernel { grid, body: builder.take(), notes, ..Kernel::default() };
        let is_vector = self.axis.is_contiguous || !copies.is_empty();
        let fills = copies.iter().filter(|it| it.packing.is_written && it.packing.rows.is_none());
        let fills = fills.filter(|it| it.packing.chunk_start.is_none());
        let fills = fills.map(|it| Fill::by_copy(it.packing.buffer, it.packing.guards.clone()));
        steps.extend(launch_with(func, kernel, source, |launch| {
            if is_vector {
                lanes::give_to(launch, tile.range());
                // Two vectors at once halve the scalar work beside them.
                launch.has_long_chains = !self.has_folds;
            }
            launch.fills = fills.collect();
        }));
        Some(steps)
    }

    /// What a task does with its tile.
    fn body(
        &self,
        builder: &mut Builder,
        mut body: Block,
        tile: &Tile,
        copies: &[Copy],
        host: &BTreeSet<Value>,
    ) -> Option<Block> {
        for_each_stmt_mut(&mut body, &mut |stmt| match stmt {
            Stmt::For(each) if self.axis.vars.contains(&each.var) => each.range = tile.range(),
            _ => {}
        });
        for copy in copies {
            body = copy.redirect(builder, body, tile);
        }
        body = number(builder.func, body, Stage::Scheduled);
        if !self.is_in_grid && copies.is_empty() {
            body = tile.rewrite(builder, body, |builder, each| tile.unless_empty(builder, each));
        }
        let mut moved = Some(());
        body = tile.rewrite(builder, body, |builder, each| {
            moved = moved.and(tile.move_inwards(builder, each, self.axis.shares_much));
        });
        moved.map(|()| {
            tile.rewrite(builder, body, |builder, each| tile::finish(builder, each, host))
        })
    }
}

/// Moves a loop with one of `vars` inside the plain loops that hold all its work.
fn interchange(stmt: &mut Stmt, vars: &[Value]) {
    let Stmt::For(each) = stmt else { return };
    if vars.contains(&each.var) && each.folds.is_empty() {
        let mut inner = Nest { grid: Vec::new(), body: std::mem::take(&mut each.body) };
        peel(&mut inner);
        inner.body = vec![Stmt::For(Loop { body: inner.body, folds: Vec::new(), ..*each })];
        *stmt = inner.to_block().remove(0);
    }
}
