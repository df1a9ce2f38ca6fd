//! Runs a long pointwise formula in stages, each a loop of its own over one short piece.
//!
//! A math function is a chain of instructions that each wait for the one before. After several, the
//! CPU cannot look far enough ahead to start on the next vector, and its arithmetic units idle.

use std::collections::{BTreeMap, BTreeSet};

use super::lanes::{is_function, scattered};
use super::{Fetch, Kernel};
use crate::ir::{
    Block, BufferId, Builder, Expr, Extent, Func, Loop, Needs, Prim, Renaming, Stmt, Ty, Value,
    Write, any_stmt, for_each_stmt, free_values,
};
use crate::schedule::analysis::{Stride, Variation, cost};

/// The positions of a piece. What the stages hand on stays in the first cache, and memory is read
/// in bursts short enough to be fetched meanwhile.
pub const PIECE: i64 = 256;
/// The last function shares its stage with the rest of the formula, if that costs at most this.
const SHORT_REST: usize = 16;

/// Where a statement of the formula runs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Home {
    /// In each stage that needs it: it is an index, or a plain load.
    Repeated,
    Stage(usize),
}

/// Cuts the kernel's last loop, which has at most `length` positions, and says whether it did.
pub fn split(func: &mut Func, kernel: &mut Kernel, length: Value) -> bool {
    let Some(Stmt::For(each)) = kernel.body.last().cloned() else { return false };
    let Some((homes, stages)) = find_homes(func, &each) else { return false };
    kernel.body.pop();
    let members = |home: Home| {
        each.body.iter().zip(&homes).filter(move |(_, own)| **own == home).map(|(stmt, _)| stmt)
    };
    let blocks: Vec<Block> =
        (0..stages).map(|stage| members(Home::Stage(stage)).cloned().collect()).collect();

    let mut builder = Builder::new(func);
    let (start, _) = builder.ends(each.range);
    let (mut kept, mut fetched) = (BTreeMap::<Value, BufferId>::new(), BTreeSet::new());
    for (stage, own) in blocks.iter().enumerate() {
        let wanted_later = free_values(&blocks[stage + 1..].concat());
        let mut handed_on = Vec::new();
        own.iter().for_each(|stmt| stmt.results(|value| handed_on.push(value)));
        handed_on.retain(|value| wanted_later.contains(value));
        let columns: Vec<_> =
            handed_on.into_iter().map(|it| (it, column(&mut builder, it, length))).collect();
        let (body, ()) = builder.nested(|builder| {
            let slot = builder.prim(Prim::Sub, [each.var, start]);
            builder.block.extend(members(Home::Repeated).cloned());
            for (&value, &buffer) in &kept {
                builder.push(Stmt::Let(value, Expr::Load(buffer, vec![slot])));
            }
            builder.block.extend(own.iter().cloned());
            for &(value, buffer) in &columns {
                builder.store(buffer, vec![slot], value, Write::Once);
            }
        });
        kept.extend(columns);

        let mut needs = Needs::default();
        for_each_stmt(&body, &mut |stmt| needs.buffers.extend(stmt.written()));
        let stage = Stmt::For(Loop { body: needs.slice(&body), folds: Vec::new(), ..each });
        let stage = Renaming::default().stmt(builder.func, &stage);
        kernel.fetches.extend(next_piece(builder.func, &stage, &mut fetched));
        builder.push(stage);
    }
    kernel.body.append(&mut builder.block);
    kernel.notes.push("in stages");
    true
}

/// Each function gets a stage with what it needs. Gives the number of stages, if there are several.
fn find_homes(func: &Func, each: &Loop) -> Option<(Vec<Home>, usize)> {
    let body = &each.body;
    // A check in a later stage could find an earlier position.
    let is_unfit = &mut |stmt: &Stmt| matches!(stmt, Stmt::Check(_) | Stmt::Alloc { .. });
    if any_stmt(body, is_unfit) {
        return None;
    }
    let variation = Variation::new(body, each.var);
    let (mut homes, mut computed) = (Vec::new(), BTreeSet::new());
    for stmt in body {
        let mut is_repeated = match stmt {
            Stmt::Let(_, Expr::Literal(_)) => true,
            Stmt::Let(_, Expr::Load(..)) => {
                scattered(func, &variation, std::slice::from_ref(stmt)) == 0
            }
            Stmt::Let(value, _) => {
                func[*value].ty == Ty::I64 && variation.stride(*value) != Stride::Irregular
            }
            _ => false,
        };
        stmt.operands(|value| is_repeated &= !computed.contains(&value));
        stmt.results(|value| computed.extend((!is_repeated).then_some(value)));
        homes.push(is_repeated.then_some(Home::Repeated));
    }

    let mut last = 0;
    for root in (0..body.len()).filter(|&at| is_function(&body[at])) {
        for at in homeless_sources(body, &homes, root) {
            if body[at].has_write() {
                return None;
            }
            homes[at] = Some(Home::Stage(last));
        }
        last += 1;
    }
    let cost_of = |members: &[usize]| members.iter().map(|&at| cost(&body[at..=at])).sum::<usize>();
    let rest: Vec<_> = (0..body.len()).filter(|&at| homes[at].is_none()).collect();
    let last_function = last.checked_sub(1)?;
    if cost_of(&rest) <= SHORT_REST {
        last = last_function;
    }
    // A division is slow too, so one that needs next to nothing goes beside the last function.
    let divides =
        |&at: &usize| matches!(body[at], Stmt::Let(_, Expr::Prim(Prim::Div | Prim::Recip, _)));
    for division in rest.into_iter().filter(divides) {
        let sources = homeless_sources(body, &homes, division);
        if cost_of(&sources) <= Prim::Div.cost() + 1 {
            sources.into_iter().for_each(|at| homes[at] = Some(Home::Stage(last_function)));
        }
    }
    let homes = homes.into_iter().map(|home| home.unwrap_or(Home::Stage(last)));
    (last > 0).then(|| (homes.collect(), last + 1))
}

/// The statement at `root` and those that it needs, as far as they have no home yet.
fn homeless_sources(body: &[Stmt], homes: &[Option<Home>], root: usize) -> Vec<usize> {
    let (mut wanted, mut sources) = (BTreeSet::new(), Vec::new());
    for at in (0..=root).rev().filter(|&at| homes[at].is_none()) {
        let mut is_wanted = at == root;
        body[at].results(|value| is_wanted |= wanted.contains(&value));
        if is_wanted {
            sources.push(at);
            wanted.extend(free_values(&body[at..=at]));
        }
    }
    sources
}

/// A buffer that holds `value` for each position of the piece.
fn column(builder: &mut Builder, value: Value, length: Value) -> BufferId {
    let name = builder.func[value].name.clone().unwrap_or_else(|| "stage".to_owned());
    let buffer = builder.local(&name, builder.func[value].ty, vec![Extent::Value(length)]);
    builder.alloc(buffer, false);
    buffer
}

/// The first stage that reads an input asks for its next piece.
fn next_piece(func: &Func, stage: &Stmt, fetched: &mut BTreeSet<BufferId>) -> Vec<Fetch> {
    let Some(each) = stage.as_loop() else { return Vec::new() };
    let variation = Variation::new(&each.body, each.var);
    let fetch = |stmt: &Stmt| {
        let Stmt::Let(_, Expr::Load(buffer, index)) = stmt else { return None };
        let is_stream = func[*buffer].role.is_external()
            && variation.access_stride(func, *buffer, index) == Stride::Literal(1);
        (is_stream && fetched.insert(*buffer)).then(|| Fetch {
            during: each.var,
            buffer: *buffer,
            index: index.clone(),
            ahead: None,
        })
    };
    each.body.iter().filter_map(fetch).collect()
}
