//! Takes the work on a buffer out of a nest, so that a product can have the whole buffer.

use std::collections::HashSet;

use super::extract::without_dead_code;
use crate::ir::{
    Block, Branch, BufferId, Expr, Func, Loop, Needs, Range, Renaming, Route, Stmt, block_at,
    for_each_stmt, for_each_stmt_mut, retain_stmts, routes,
};

pub struct Hoisted {
    /// The buffer's allocation, if the nest held that.
    pub alloc: Option<Stmt>,
    /// Makes the stores to the buffer that came before the site.
    pub producer: Block,
    pub rest: Block,
}

/// A row's own buffer gives way to one with an axis for each loop around it. `site` is the way to a
/// site in `work`.
pub fn hoist(func: &mut Func, work: &[Stmt], site: &Route, buffer: BufferId) -> Hoisted {
    let (mut work, turns) = (work.to_vec(), &site.turns);
    let allocation = routes(site.blocks[0], |stmt| stmt.allocated() == Some(buffer)).pop();
    let (mut whole, mut alloc) = (buffer, None);
    if let Some(allocation) = &allocation {
        let extents = allocation.loops().filter_map(|each| match each.range {
            Range::Over(extent) => Some(extent),
            Range::Span(..) => None,
        });
        let mut expanded = func[buffer].clone();
        expanded.shape.splice(0..0, extents);
        whole = func.new_buffer(expanded);
        let zeroed = matches!(allocation.end(), Stmt::Alloc { zeroed: true, .. });
        alloc = Some(Stmt::Alloc { buffer: whole, zeroed });
        let vars: Vec<_> = allocation.loops().map(|each| each.var).collect();
        for_each_stmt_mut(&mut work, &mut |stmt| {
            let (own, index) = match stmt {
                Stmt::Let(_, Expr::Load(own, index)) => (own, index),
                Stmt::Store(store) => (&mut store.buffer, &mut store.index),
                _ => return,
            };
            if *own == buffer {
                *own = whole;
                index.splice(0..0, vars.iter().copied());
            }
        });
    }

    // All that runs before the site, under the site's own loops and branches.
    let deepest = allocation.map_or(site.depth(), |allocation| allocation.depth());
    let deepest = (deepest..=site.depth())
        .rfind(|&depth| site.blocks[depth][..turns[depth].at].iter().any(|it| writes(it, buffer)))
        .unwrap_or(0);
    let before = (0..=deepest).rev().fold(Block::new(), |inner, depth| {
        let mut block = block_at(&mut work, &turns[..depth])[..turns[depth].at].to_vec();
        block.extend(match site.at(depth) {
            Stmt::For(each) => Some(Stmt::For(Loop { body: inner, folds: Vec::new(), ..*each })),
            Stmt::If(it) => {
                Some(Stmt::If(Branch::one_sided(it.condition, turns[depth].side, inner)))
            }
            _ => None,
        });
        block
    });
    let producer =
        Needs { buffers: [whole].into(), ..Needs::default() }.with_checks().slice(&before);

    let (mut done, mut own) = (HashSet::new(), HashSet::new());
    for_each_stmt(&producer, &mut |stmt| {
        done.extend(stmt.written());
        own.extend(stmt.allocated());
    });
    let is_moved =
        |stmt: &Stmt| stmt.written().is_some_and(|it| done.contains(&it) && !own.contains(&it));
    for depth in (0..=deepest).rev() {
        let block = block_at(&mut work, &turns[..depth]);
        let later = block.split_off(turns[depth].at);
        retain_stmts(block, &mut |stmt| !is_moved(stmt));
        block.extend(later);
    }
    retain_stmts(&mut work, &mut |stmt| stmt.allocated() != Some(buffer));
    let producer =
        if done.is_empty() { Block::new() } else { Renaming::default().block(func, &producer) };
    Hoisted { alloc, producer, rest: without_dead_code(&work) }
}

pub fn writes(stmt: &Stmt, buffer: BufferId) -> bool {
    stmt.any(|stmt| stmt.written() == Some(buffer))
}
