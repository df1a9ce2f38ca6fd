//! Cuts a range into blocks of neighbouring positions.
//!
//! The ends of a run-time range are the op's own integers, such as `i64::MAX..i64::MIN` for "none".
//! So a block is found by its distance from the start, which cannot overflow.

use crate::ir::{Builder, Prim, Range, Value};

/// No loop gets this far, and a length can still be rounded up.
const LONGEST: i64 = 10_i64.pow(18);

/// The block number `at` of `0..size`.
pub fn block_of(builder: &mut Builder, at: Value, length: Value, size: Value) -> Range {
    let start = builder.prim(Prim::Mul, [at, length]);
    let end = builder.prim(Prim::Add, [start, length]);
    Range::Span(start, builder.prim(Prim::Min, [end, size]))
}

/// How many positions a range has.
pub fn count_positions(builder: &mut Builder, range: Range) -> Value {
    let (start, end) = match range {
        Range::Over(extent) => return builder.size(extent),
        Range::Span(start, end) => (start, end),
    };
    let limit = builder.with(Prim::Min, start, i64::MAX - LONGEST);
    let limit = builder.with(Prim::Add, limit, LONGEST);
    let end = builder.prim(Prim::Min, [end, limit]);
    let end = builder.prim(Prim::Max, [end, start]);
    builder.prim(Prim::Sub, [end, start])
}

/// The block number `at` of a range with `size` positions. It is empty if it lies past them.
pub fn block_in(
    builder: &mut Builder,
    range: Range,
    at: Value,
    length: Value,
    size: Value,
) -> Range {
    let block = block_of(builder, at, length, size);
    let Range::Span(start, _) = range else { return block };
    let (first, after) = builder.ends(block);
    let first = builder.prim(Prim::Min, [first, after]);
    let [first, after] = [first, after].map(|it| builder.prim(Prim::Add, [start, it]));
    Range::Span(first, after)
}

/// Loops over the blocks of a range, and gives `fill` the range of each.
pub fn each_block(
    builder: &mut Builder,
    range: Range,
    length: Value,
    fill: impl FnOnce(&mut Builder, Range),
) {
    let (size, zero) = (count_positions(builder, range), builder.int(0));
    let count = builder.div_ceil(size, length);
    builder.each(Range::Span(zero, count), |builder, at| {
        let block = block_in(builder, range, at, length, size);
        fill(builder, block);
    });
}
