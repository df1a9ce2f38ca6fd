//! The order in which a large transpose visits its plane.

/// A block's side, which is a cache line of 4-byte elements.
pub const BLOCK: i64 = 16;
/// How far the blocks go along the longer side before the next of the shorter side take their turn.
const STRETCH: i64 = 8 * BLOCK;
/// How many blocks ahead memory is fetched. The hardware cannot follow so many rows.
const AHEAD: usize = 4;

/// The first row and column of each block. `fetch` gets each a few steps earlier.
#[inline(always)]
pub fn blocks(
    rows: i64,
    columns: i64,
    fetch: impl Fn((i64, i64)),
) -> impl Iterator<Item = (i64, i64)> {
    let mut fetched = Blocks::new(rows, columns);
    fetched.by_ref().take(AHEAD).for_each(&fetch);
    Blocks::new(rows, columns).inspect(move |_| fetched.next().into_iter().for_each(&fetch))
}

struct Blocks {
    is_wide: bool,
    long: i64,
    short: i64,
    stretch: i64,
    along: i64,
    across: i64,
}

impl Blocks {
    #[inline(always)]
    fn new(rows: i64, columns: i64) -> Self {
        let (long, short) = (rows.max(columns), rows.min(columns));
        Self { is_wide: columns > rows, long, short, stretch: 0, along: 0, across: 0 }
    }
}

impl Iterator for Blocks {
    type Item = (i64, i64);

    #[inline(always)]
    fn next(&mut self) -> Option<(i64, i64)> {
        let (along, across) = (self.along, self.across);
        if along >= self.long {
            return None;
        }
        self.along += BLOCK;
        if self.along >= self.long.min(self.stretch + STRETCH) {
            self.across += BLOCK;
            if self.across >= self.short {
                (self.stretch, self.across) = (self.stretch + STRETCH, 0);
            }
            self.along = self.stretch;
        }
        Some(if self.is_wide { (across, along) } else { (along, across) })
    }
}
