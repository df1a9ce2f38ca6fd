//! Takes a sort or a prefix sum out of the loops around it: all rows go to one call of the primitive.

use crate::ir::{
    Block, Branch, Buffer, BufferId, Builder, Expr, Extent, Func, Intrinsic, IntrinsicKind, Loop,
    Needs, Range, Renaming, Route, Stmt, Value, Write, block_at, for_each_stmt_mut, retain_stmts,
    routes,
};
use crate::simplify::HostValues;

pub fn intrinsics(func: &mut Func) -> syn::Result<()> {
    loop {
        let body = func.body.clone();
        let found = routes(&body, |stmt| matches!(stmt, Stmt::Intrinsic(_)));
        let nested = found.iter().find_map(|route| {
            let is_custom = route.enclosing().any(|stmt| matches!(stmt, Stmt::Custom(_)));
            let outer = host_branches(func, route);
            let &Stmt::Intrinsic(intrinsic) = route.end() else { return None };
            (outer < route.depth() && !is_custom)
                .then(|| (&route.turns[..outer], route.from(outer), intrinsic))
        });
        let Some((way_in, route, intrinsic)) = nested else { return Ok(()) };
        let rows = route.loops().map(|each| match each.range {
            Range::Over(extent) => Ok((each.var, extent)),
            Range::Span(..) => Err(syn::Error::new(
                func.signature.name.span(),
                "a sort, `top_k` or `cumsum` cannot stand inside a run-time range; move it out, or loop over an axis",
            )),
        });
        let (vars, extents): (Vec<Value>, Vec<Extent>) = rows.collect::<syn::Result<_>>()?;
        let [input, output] = [intrinsic.input, intrinsic.output].map(|buffer| {
            let shape = extents.iter().chain(&func[buffer].shape).copied().collect();
            func.new_buffer(Buffer { shape, ..func[buffer].clone() })
        });

        // A copy of the loops fills in the keys. Rows that no branch reaches hold zeros.
        let mut needs = Needs::default().with_checks();
        needs.buffers.insert(intrinsic.input);
        let mut slices = route.slice(&mut needs);
        let mut keys = Block::new();
        for depth in (0..route.depth()).rev() {
            let mut body = std::mem::take(&mut slices[depth + 1]);
            body.append(&mut keys);
            let side = route.turns[depth].side;
            keys = match route.at(depth) {
                Stmt::If(branch) => vec![Stmt::If(Branch::one_sided(branch.condition, side, body))],
                Stmt::For(each) => vec![Stmt::For(Loop { body, folds: Vec::new(), ..*each })],
                // The setup of a sequential loop, which runs once. A step holds no primitive.
                _ => body,
            };
        }
        widen(&mut keys, intrinsic.input, input, &vars);
        let kind = match intrinsic.kind {
            IntrinsicKind::PrefixSum { along, reverse } => {
                IntrinsicKind::PrefixSum { along: along + vars.len(), reverse }
            }
            other => other,
        };
        // A `top_k` of more than there is writes nothing, and a branch may pass it by.
        let may_be_skipped = route.is_conditional() && func[input].shape != func[output].shape;
        let mut batched = vec![Stmt::Alloc { buffer: input, zeroed: route.is_conditional() }];
        batched.extend(Renaming::default().block(func, &keys));
        batched.extend([
            Stmt::Alloc { buffer: output, zeroed: may_be_skipped },
            Stmt::Intrinsic(Intrinsic { kind, input, output }),
        ]);

        // The row keeps its own buffer, which a custom backward may name. Fusion removes the copy.
        let mut builder = Builder::new(func);
        let open = vec![None; builder.func[intrinsic.output].shape.len()];
        builder.each_element(intrinsic.output, &open, &mut |builder, index| {
            let element = builder.load(output, [&vars[..], &index].concat());
            builder.store(intrinsic.output, index, element, Write::Once);
        });
        let (copy, at) = (builder.take(), route.turns[route.depth()].at);
        let home = block_at(&mut func.body, way_in);
        let row = block_at(home, route.way_in());
        row.splice(at..=at, copy);
        // A loop that only made keys goes whole, for the copy has made its checks.
        let writes_more = |stmt: &Stmt| stmt.written().is_some_and(|it| it != intrinsic.input);
        row.retain(|stmt| {
            stmt.as_loop().is_none_or(|each| !each.folds.is_empty())
                || !stmt.any(|stmt| stmt.written() == Some(intrinsic.input))
                || stmt.any(writes_more)
        });
        let at = route.turns[0].at;
        home.splice(at..at, batched);
    }
}

/// How many branches at the start of a route the host decides. A primitive stays inside those, so
/// that the side not taken costs nothing.
fn host_branches(func: &Func, route: &Route) -> usize {
    let mut host = HostValues::default();
    let is_the_hosts = |&depth: &usize| {
        let earlier = &route.blocks[depth][..route.turns[depth].at];
        earlier.iter().for_each(|stmt| _ = host.admit(func, stmt));
        matches!(route.at(depth), Stmt::If(branch) if host.contains(branch.condition))
    };
    (0..route.depth()).take_while(is_the_hosts).count()
}

/// Replaces a row's own buffer by its row of `wide`.
fn widen(block: &mut Block, narrow: BufferId, wide: BufferId, row: &[Value]) {
    retain_stmts(block, &mut |stmt| stmt.allocated() != Some(narrow));
    for_each_stmt_mut(block, &mut |stmt| {
        let (buffer, index) = match stmt {
            Stmt::Let(_, Expr::Load(buffer, index)) => (buffer, index),
            Stmt::Store(store) => (&mut store.buffer, &mut store.index),
            _ => return,
        };
        if *buffer == narrow {
            *buffer = wide;
            index.splice(0..0, row.iter().copied());
        }
    });
}
