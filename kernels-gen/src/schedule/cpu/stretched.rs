//! Gives a pointwise loop its piece of each broadcast input as one run of elements.
//!
//! However short the stretched axes are, the loop then takes whole vectors. The copy is printed as
//! one call, which copies nothing where the piece lies in the input as it is.

use crate::ir::{
    BufferId, Builder, Expr, Extent, Loop, Needs, Prim, Renaming, Stmt, Value, Write,
    for_each_stmt, for_each_stmt_mut,
};
use crate::schedule::analysis::{Stride, Variation};
use crate::schedule::broadcast;

/// The call writes whole vectors, so a copy needs this many elements to spare.
const SLACK: i64 = 16;

/// The host's length for the copy of a piece.
pub fn room(host: &mut Builder, piece: Value) -> Value {
    host.with(Prim::Add, piece, SLACK)
}

/// Builds the copies for `each`, makes it load from them, and returns them.
pub fn copy_inputs(builder: &mut Builder, each: &mut Loop, room: Value) -> Vec<BufferId> {
    let (start, _) = builder.ends(each.range);
    let (variation, mut copies) = (Variation::new(&each.body, each.var), Vec::new());
    for_each_stmt(&each.body, &mut |stmt| {
        let Stmt::Let(_, Expr::Load(input, index)) = stmt else { return };
        let &[place] = &index[..] else { return };
        let Some(stretch @ &Expr::Stretch { position, .. }) = variation.definition(place) else {
            return;
        };
        if variation.stride(position) != Stride::Literal(1)
            || !broadcast::is_plain(builder.func, *input)
            || copies.iter().any(|&(known, at, _)| (known, at) == (*input, place))
        {
            return;
        }
        let indexing = Needs::of([position]).slice(&each.body);
        if !indexing.iter().all(|stmt| matches!(stmt, Stmt::Let(..)) && stmt.read().is_none()) {
            return;
        }
        let (name, ty) = (format!("{}_run", builder.func[*input].name), builder.func[*input].ty);
        let copy = builder.local(&name, ty, vec![Extent::Value(room)]);
        builder.alloc(copy, false);
        let (body, ()) = builder.nested(|builder| {
            builder.block.extend(indexing);
            builder.push(Stmt::Let(place, stretch.clone()));
            let element = builder.load(*input, vec![place]);
            let slot = builder.prim(Prim::Sub, [each.var, start]);
            builder.store(copy, vec![slot], element, Write::Once);
        });
        let fill = Stmt::For(Loop { body, folds: Vec::new(), ..*each });
        let fill = Renaming::default().stmt(builder.func, &fill);
        builder.push(fill);
        copies.push((*input, place, copy));
    });
    if copies.is_empty() {
        return Vec::new();
    }

    let (mut body, slot) = builder.nested(|builder| builder.prim(Prim::Sub, [each.var, start]));
    body.append(&mut each.body);
    for_each_stmt_mut(&mut body, &mut |stmt| {
        if let Stmt::Let(_, Expr::Load(buffer, index)) = stmt
            && let Some(&(.., copy)) =
                copies.iter().find(|&&(input, place, _)| input == *buffer && *index == [place])
        {
            (*buffer, *index) = (copy, vec![slot]);
        }
    });
    let mut needs = Needs::default().with_checks();
    for_each_stmt(&body, &mut |stmt| needs.buffers.extend(stmt.written()));
    each.body = needs.slice(&body);
    copies.into_iter().map(|(.., copy)| copy).collect()
}
