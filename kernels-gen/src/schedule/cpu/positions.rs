//! Works out the positions and weights of many steps of a loop first, and then makes their accesses.
//!
//! The first pass may run a vector at a time. In the second every address is known early, so that
//! cache misses overlap and no load waits for a store whose place is still being computed.

use std::collections::HashSet;

use super::each_block;
use crate::ir::{
    Block, Builder, Expr, Extent, Func, Loop, Needs, Prim, Range, Renaming, Stmt, Store, Ty, Value,
    Write, free_values, rewrite_stmts,
};
use crate::schedule::analysis::cost;

/// The steps of one pass.
const STEPS: i64 = 64;
/// Less than this is not worth handing on through memory.
const COSTLY: usize = 16;

/// Splits the loop with the variable `var`, if that pays. Loops over `kept` stay in the second pass.
pub fn first(func: &mut Func, body: &mut Block, var: Value, kept: Option<Range>) -> bool {
    let (mut builder, mut is_split) = (Builder::new(func), false);
    rewrite_stmts(&mut builder, std::mem::take(body), &mut |builder, stmt| {
        let each = stmt.as_loop().filter(|each| each.var == var && each.folds.is_empty());
        match each.and_then(|each| Some((each.range, Passes::of(builder.func, each, kept)?))) {
            Some((range, passes)) => {
                passes.run(builder, var, range);
                is_split = true;
            }
            None => builder.push(stmt),
        }
    });
    *body = builder.take();
    is_split
}

#[derive(Default)]
struct Passes {
    /// Arithmetic on the loop's variable, and loads there, which each pass does for itself.
    repeated: Block,
    early: Block,
    late: Block,
}

impl Passes {
    fn of(func: &Func, each: &Loop, kept: Option<Range>) -> Option<Self> {
        let (mut passes, mut early, mut late) = (Self::default(), HashSet::new(), HashSet::new());
        let mut written = HashSet::new();
        for stmt in &each.body {
            stmt.walk(|stmt| written.extend(stmt.written().or(stmt.allocated())));
        }
        for stmt in &each.body {
            let operands = free_values(std::slice::from_ref(stmt));
            let must_wait = |stmt: &Stmt| {
                stmt.read().is_some_and(|buffer| written.contains(&buffer))
                    || stmt.as_loop().is_some_and(|inner| Some(inner.range) == kept)
            };
            let is_trivial = match stmt {
                Stmt::Let(value, Expr::Prim(Prim::Add | Prim::Sub | Prim::Mul, _)) => {
                    func[*value].ty == Ty::I64
                }
                other => matches!(other, Stmt::Let(_, Expr::Literal(_) | Expr::Load(..))),
            };
            if stmt.has_write()
                || stmt.any(must_wait)
                || operands.iter().any(|it| late.contains(it))
            {
                stmt.results(|value| _ = late.insert(value));
                passes.late.push(stmt.clone());
            } else if is_trivial && !operands.iter().any(|it| early.contains(it)) {
                passes.repeated.push(stmt.clone());
            } else {
                stmt.results(|value| _ = early.insert(value));
                passes.early.push(stmt.clone());
            }
        }
        // A load may rely on a check, and the first bad position must be the first that is met.
        let has_checks = each.body.iter().any(|stmt| stmt.has_check() || stmt.has_repeat());
        let pays = cost(&passes.early) >= COSTLY || passes.early.iter().any(Stmt::has_loop);
        (pays && !has_checks).then_some(passes)
    }

    fn run(self, builder: &mut Builder, var: Value, range: Range) {
        let (wanted, mut handed) = (free_values(&self.late), Vec::new());
        self.early.iter().for_each(|stmt| stmt.results(|value| handed.push(value)));
        let mut columns = Vec::new();
        for value in handed.into_iter().filter(|value| wanted.contains(value)) {
            let info = builder.func[value].clone();
            let name = info.name.as_deref().unwrap_or("position");
            columns.push((value, builder.local(name, info.ty, vec![Extent::Literal(STEPS)])));
        }
        let steps = builder.int(STEPS);
        each_block(builder, range, steps, |builder, range| {
            let (first, _) = builder.ends(range);
            columns.iter().for_each(|&(_, column)| builder.alloc(column, false));
            for (is_early, own) in [(true, self.early), (false, self.late)] {
                let slot = builder.func.new_value(Ty::I64, Some("slot"));
                let handover = columns.iter().map(|&(value, buffer)| match is_early {
                    true => {
                        Stmt::Store(Store { buffer, index: vec![slot], value, write: Write::Once })
                    }
                    false => Stmt::Let(value, Expr::Load(buffer, vec![slot])),
                });
                let mut parts = [handover.collect(), own];
                parts.rotate_left(usize::from(is_early));
                let mut body = Needs::of(free_values(&parts.concat())).slice(&self.repeated);
                body.push(Stmt::Let(slot, Expr::Prim(Prim::Sub, vec![var, first])));
                body.extend(parts.concat());
                let pass = Stmt::For(Loop { var, range, body, folds: Vec::new() });
                // The second pass keeps its names, by which the schedule knows its loops and buffers.
                let pass =
                    if is_early { Renaming::default().stmt(builder.func, &pass) } else { pass };
                builder.push(pass);
            }
        });
    }
}
