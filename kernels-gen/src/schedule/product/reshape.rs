//! Rewrites of a nest that let its products run with less memory.

use super::extract::{replace_fold, without_dead_code};
use crate::ir::{
    Block, Branch, BufferId, Builder, Expr, Extent, Func, Loop, Prim, Range, Renaming, Role, Stmt,
    Value, Write, for_each_stmt, for_each_stmt_mut, rewrite_stmts,
};
use crate::products::{Facts, Known, Site, sites};

/// Makes each loop between two of the host's values start at 0. `host` gets their lengths.
pub fn count_from_zero(host: &mut Builder, known: &Known, work: &[Stmt]) -> Block {
    let mut work = work.to_vec();
    for_each_stmt_mut(&mut work, &mut |stmt| {
        if let Stmt::For(each) = stmt
            && let Range::Span(start, end) = each.range
            && known.host.contains(start)
            && known.host.contains(end)
            && each.folds.iter().all(|fold| !fold.monoid.gives_position())
        {
            let (distance, runs) =
                (host.prim(Prim::Sub, [end, start]), host.prim(Prim::Lt, [start, end]));
            let zero = host.int(0);
            let length = host.select(runs, distance, zero);
            *each = shifted(host.func, each.clone(), start, length);
        }
    });
    work
}

/// The loop over `length` positions from `start`, with a counter that starts at 0.
pub fn shifted(func: &mut Func, mut each: Loop, start: Value, length: Value) -> Loop {
    let counter = func.value_like(each.var);
    each.body.insert(0, Stmt::Let(each.var, Expr::Prim(Prim::Add, vec![start, counter])));
    Loop { var: counter, range: Range::Over(Extent::Value(length)), ..each }
}

/// A host's condition under which a sum is passed on as it is, as when a bias is absent.
pub fn optional_epilogue(func: &Func, known: &Known, work: &[Stmt]) -> Option<Value> {
    let found = sites(func, &Facts::new(known, work), work);
    let is_sum = |value: &Value| found.iter().any(|site| site.result == Some(*value));
    let mut conditions = Vec::new();
    for_each_stmt(work, &mut |stmt| match stmt {
        Stmt::If(branch) if branch.merges.iter().any(|merge| merge.from.iter().any(is_sum)) => {
            conditions.push(branch.condition)
        }
        Stmt::Let(_, Expr::Prim(Prim::Select, it)) if it[1..].iter().any(is_sum) => {
            conditions.push(it[0])
        }
        _ => {}
    });
    conditions.into_iter().find(|&condition| known.host.contains(condition))
}

/// The nest where `condition` takes the arm `side`.
pub fn assuming(func: &mut Func, work: &[Stmt], condition: Value, side: usize) -> Block {
    let (mut builder, mut same) = (Builder::new(func), Renaming::default());
    rewrite_stmts(&mut builder, work.to_vec(), &mut |builder, mut stmt| {
        stmt.operands_mut(|value| *value = same.get(*value));
        match stmt {
            Stmt::If(mut branch) if branch.condition == condition => {
                builder.block.append(&mut branch.arms[side]);
                same.values.extend(branch.merges.iter().map(|it| (it.result, it.from[side])));
            }
            Stmt::Let(value, Expr::Prim(Prim::Select, it)) if it[0] == condition => {
                same.values.insert(value, it[1 + side]);
            }
            other => builder.push(other),
        }
    });
    without_dead_code(&builder.take())
}

/// A fold over the batch with a computed side would need memory for the whole batch. This makes it
/// additions to a new buffer, under a loop over the batch. Returns the buffer, that nest, and the rest.
pub fn batch_outermost(
    func: &mut Func,
    known: &Known,
    work: &[Stmt],
) -> Option<(BufferId, [Block; 2])> {
    let is_result = |role| matches!(role, Role::Output(_) | Role::Seed(_));
    let batch = *func.buffers.iter().find(|buffer| is_result(buffer.role))?.shape.first()?;
    let facts = Facts::new(known, work);
    let site = sites(func, &facts, work).into_iter().next()?;
    let (open, sides) = (site.route.loops().count(), &site.form.sides);
    let is_batch = |&(var, range): &(Value, Range)| {
        range == Range::Over(batch)
            && sides.iter().any(|it| it.access.is_none() && it.vars.contains(&var))
    };
    let outermost = open + site.levels[open..].iter().position(is_batch)?;
    let factors = [&sides[0].factors[..], &sides[1].factors].concat();
    let slice = site.slice(func, &facts, &factors)?;
    let is_written =
        |buffer: &BufferId| work.iter().any(|it| it.any(|it| it.written() == Some(*buffer)));
    if site.result.is_none() || slice.reads().iter().any(is_written) {
        return None;
    }

    let mut levels = super::operands::levels(&site)?;
    let kept = kept_levels(&site, &levels[..open]);
    levels[..=outermost].rotate_right(1);
    levels.retain(|level| {
        kept.contains(level) || !site.route.loops().any(|each| each.var == level.0)
    });
    let (vars, shape): (Vec<_>, Vec<_>) = kept.into_iter().unzip();
    let mut builder = Builder::new(func);
    let sums = builder.local("sums", builder.func[site.term].ty, shape);
    slice.under(&mut builder, &levels, &mut |builder, renaming| {
        let index = vars.iter().map(|&var| renaming.get(var)).collect();
        let term = builder.combine(Prim::Mul, factors.iter().map(|&it| renaming.get(it)));
        builder.store(sums, index, term.unwrap_or(site.term), Write::Add);
    });
    // The conditions go inside the outer loop, which is the one that is cut into chunks.
    let mut additions = builder.take();
    let Some(Stmt::For(mut outer)) = additions.pop() else { return None };
    additions.append(&mut outer.body);
    outer.body = site.conditions.iter().rev().fold(additions, |body, &(condition, holds)| {
        vec![Stmt::If(Branch::one_sided(condition, usize::from(!holds), body))]
    });
    let additions = vec![Stmt::For(outer)];
    if sites(func, &Facts::new(known, &additions), &additions).is_empty() {
        return None;
    }
    Some((sums, [additions, replace_fold(func, work, &site, sums, &vars)?]))
}

/// Those of the loops around a fold that its result follows.
pub fn kept_levels(site: &Site, around: &[(Value, Extent)]) -> Vec<(Value, Extent)> {
    let is_followed = |var: &Value| site.form.sides.iter().any(|side| side.vars.contains(var));
    around.iter().copied().filter(|(var, _)| is_followed(var)).collect()
}
