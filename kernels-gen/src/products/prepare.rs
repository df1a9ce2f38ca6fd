//! Readies the sums of products for differentiation and for the passes after it.
//!
//! A computed side gets a buffer of its own, as far in as lets the other side's loops share it. Its
//! gradient is then a matrix product too, and is taken back through the computation just once.

use super::form::SHORT;
use super::slice::Earlier;
use super::{Facts, Known, Side, Site, Slice, sites};
use crate::ir::{
    Block, BufferId, Builder, Expr, Extent, Func, Prim, Range, Stmt, Turn, Value, Write, block_at,
    for_each_stmt, rewrite_stmts,
};
use crate::simplify::{Stage, tidy};

/// More sides than this in one nest are left as they are.
const MOST_SIDES: usize = 32;

/// `names_sides` is whether a backward will be derived.
pub fn prepare(func: &mut Func, names_sides: bool) {
    let (known, values) = (Known::of(func), func.values.len());
    for stmt in std::mem::take(&mut func.body) {
        let mut nest = vec![stmt];
        if nest[0].has_loop() && nest[0].any(|stmt| stmt.read().is_some()) {
            for var in short_loops(func, &known, &nest) {
                func.values[var.index()].stays_rolled = true;
            }
            for _ in 0..if names_sides { MOST_SIDES } else { 0 } {
                let next =
                    lift_scales(func, &known, &nest).or_else(|| name_a_side(func, &known, &nest));
                let Some(next) = next else { break };
                nest = next;
            }
        }
        func.body.extend(nest);
    }
    if func.values.len() > values {
        tidy(func, Stage::Differentiable);
    }
}

/// Whether a product reads `buffer` through a window. Were its elements computed there instead, each
/// would be computed for every tap.
pub fn is_read_through_windows(func: &Func, buffer: BufferId) -> bool {
    let known = Known::of(func);
    let readers = func.body.iter().filter(|stmt| stmt.any(|it| it.read() == Some(buffer)));
    readers.map(std::slice::from_ref).any(|nest| {
        let found = sites(func, &Facts::new(&known, nest), nest);
        let sides = found.iter().flat_map(|site| &site.form.sides);
        let mut reads =
            sides.filter_map(|side| side.access.as_ref()).filter(|it| it.buffer == buffer);
        reads.any(|access| access.places.iter().any(|place| place.is_window()))
    })
}

/// Whether a checked op has a product with a loop that is short enough to be unrolled.
pub fn has_short_loops(func: &Func) -> bool {
    let mut func = func.clone();
    tidy(&mut func, Stage::Differentiable);
    let known = Known::of(&func);
    func.body.iter().any(|stmt| !short_loops(&func, &known, std::slice::from_ref(stmt)).is_empty())
}

/// Unrolling these, a filter's literal taps, would leave a sum of many products where there was one.
fn short_loops(func: &Func, known: &Known, nest: &[Stmt]) -> Vec<Value> {
    let facts = Facts::new(known, nest);
    let full = sites(func, &facts, nest).into_iter().filter(|site| site.form.is_full);
    let is_short = |&var: &Value| {
        facts
            .range(var)
            .and_then(|it| facts.literal_length(it))
            .is_some_and(|length| length <= SHORT)
    };
    full.flat_map(|site| site.form.loops).map(|(digit, _)| digit.var()).filter(is_short).collect()
}

/// Applies to a whole sum what scales each term alike. The scale's gradient then needs only that sum,
/// where it would otherwise go over every term again.
fn lift_scales(func: &mut Func, known: &Known, nest: &[Stmt]) -> Option<Block> {
    let uses = |value: Value| {
        let mut count = 0;
        for_each_stmt(nest, &mut |stmt| stmt.operands(|it| count += usize::from(it == value)));
        count
    };
    let found = sites(func, &Facts::new(known, nest), nest);
    let is_liftable =
        |site: &&Site| !site.scales.is_empty() && site.parts.iter().all(|&it| uses(it) == 1);
    let site = found.iter().find(is_liftable)?;
    let result = site.result?;
    let innermost = site.parts.last().copied().unwrap_or(result);

    let mut builder = Builder::new(func);
    rewrite_stmts(&mut builder, nest.to_vec(), &mut |builder, stmt| {
        let Stmt::For(mut each) = stmt else { return builder.push(stmt) };
        let mut unscaled = None;
        for fold in &mut each.folds {
            if fold.result == innermost {
                let factors = site.form.sides.iter().flat_map(|side| side.factors.iter().copied());
                let (product, term) = builder.nested(|builder| builder.combine(Prim::Mul, factors));
                each.body.extend(product);
                fold.term = term.unwrap_or(fold.term);
            }
            if fold.result == result {
                fold.result = builder.func.value_like(result);
                unscaled = Some(fold.result);
            }
        }
        builder.push(Stmt::For(each));
        let Some(mut value) = unscaled else { return };
        // A sum of nothing stays zero, whatever the scale.
        let mut has_terms = builder.truth(true);
        for &(_, range) in &site.levels[site.route.loops().count()..] {
            let (start, end) = builder.ends(range);
            let runs = builder.prim(Prim::Lt, [start, end]);
            has_terms = builder.prim(Prim::And, [has_terms, runs]);
        }
        let ty = builder.func[result].ty;
        let one = builder.number(ty, 1.0);
        for &(prim, scale) in &site.scales {
            let scale = builder.select(has_terms, scale, one);
            value = builder.prim(prim, [value, scale]);
        }
        builder.push(Stmt::Let(result, Expr::Prim(Prim::Cast, vec![value])));
    });
    Some(builder.take())
}

fn name_a_side(func: &mut Func, known: &Known, nest: &[Stmt]) -> Option<Block> {
    let facts = Facts::new(known, nest);
    let found = sites(func, &facts, nest);
    let mut sides = found.iter().flat_map(|site| [(site, 0), (site, 1)]);
    let (site, which, home) = sides.find_map(|(site, which)| {
        Some((site, which, Home::of(func, &facts, site, &site.form.sides[which])?))
    })?;
    let (side, other) = (&site.form.sides[which], &site.form.sides[1 - which]);

    let mut builder = Builder::new(func);
    let (vars, shape): (Vec<_>, Vec<_>) = home.levels.iter().copied().unzip();
    let buffer = builder.local("factor", builder.func[site.term].ty, shape);
    builder.alloc(buffer, false);
    let fill = |builder: &mut Builder| {
        home.slice.under(builder, &home.levels, &mut |builder, renaming| {
            let factors = side.factors.iter().map(|&factor| renaming.get(factor));
            let index = vars.iter().map(|&var| renaming.get(var)).collect();
            let value = builder.combine(Prim::Mul, factors).unwrap_or(site.term);
            builder.store(buffer, index, value, Write::Once);
        })
    };
    let tests: Vec<_> = home
        .left
        .iter()
        .map(|&range| {
            let (start, end) = builder.ends(range);
            builder.prim(Prim::Lt, [start, end])
        })
        .collect();
    let is_used = builder.combine(Prim::And, tests);
    match is_used {
        Some(is_used) => builder.when(is_used, fill),
        None => fill(&mut builder),
    }
    // A load that ignores the innermost loop gets hoisted, and then runs even if that is empty.
    let is_hoisted = site.levels.last().is_some_and(|(var, _)| !vars.contains(var));
    if let Some(is_used) = is_used.filter(|_| is_hoisted) {
        let is_unused = builder.prim(Prim::Not, [is_used]);
        builder.when(is_unused, |builder| {
            let zero = builder.number(builder.func[buffer].ty, 0.0);
            builder.each_element(buffer, &vec![None; vars.len()], &mut |builder, index| {
                builder.store(buffer, index, zero, Write::Once)
            });
        });
    }
    let filling = builder.take();

    rewrite_stmts(&mut builder, nest.to_vec(), &mut |builder, stmt| match stmt {
        Stmt::Let(term, _) if term == site.term => {
            let mut value = builder.load(buffer, vars.clone());
            let others = other.factors.iter().map(|&factor| (Prim::Mul, factor));
            for (prim, operand) in others.chain(site.scales.iter().copied()) {
                value = builder.prim(prim, [value, operand]);
            }
            // The last statement that was built takes the term's name.
            if let Some(Stmt::Let(_, expr @ Expr::Prim(..))) = builder.block.pop() {
                builder.push(Stmt::Let(term, expr));
            }
        }
        other => builder.push(other),
    });
    let mut named = builder.take();
    let (last, way_in) = home.turns.split_last()?;
    block_at(&mut named, way_in).splice(last.at..last.at, filling);
    Some(named)
}

/// Where a computed side's buffer is filled: before the first loop that the side does not follow.
struct Home {
    turns: Vec<Turn>,
    /// The side's loops from there on, in the buffer's order.
    levels: Vec<(Value, Extent)>,
    slice: Slice,
    /// The loops that must not be empty, since the slice's reads were vouched for only inside them.
    left: Vec<Range>,
}

impl Home {
    fn of(func: &Func, facts: &Facts, site: &Site, side: &Side) -> Option<Self> {
        let route = &site.route;
        let is_shared = |depth: &usize| {
            route.at(*depth).as_loop().is_some_and(|each| !side.vars.contains(&each.var))
        };
        let depth = (0..route.depth()).find(is_shared).filter(|_| side.access.is_none())?;
        if route.from(depth).is_conditional() {
            return None;
        }
        let inside: Vec<Earlier> =
            site.earlier.iter().filter(|it| it.depth > depth).copied().collect();
        let slice = Slice::new(func, facts, &inside, &side.factors)?;
        let open = route.enclosing().take(depth).filter(|stmt| stmt.as_loop().is_some()).count();
        let inner = &site.levels[open..];
        let mut vars: Vec<_> =
            inner.iter().map(|&(var, _)| var).filter(|var| side.vars.contains(var)).collect();
        slice.order(facts, &mut vars);
        let level = |var: Value| match facts.range(var)? {
            Range::Over(extent) => Some((var, extent)),
            Range::Span(..) => None,
        };
        let is_safe = slice.is_safe(func, facts);
        Some(Self {
            turns: route.turns[..=depth].to_vec(),
            levels: vars.into_iter().map(level).collect::<Option<_>>()?,
            slice,
            left: inner.iter().filter(|_| !is_safe).map(|&(_, range)| range).collect(),
        })
    }
}
