//! Packs a factor's indices in all its windows into one word, so that a kernel tests them at once.
//!
//! A field holds its index plus a power of two, and so its top bit says whether the index is
//! negative. No field ever borrows from the next, which makes the word linear in the loops.

use crate::primitives::product::{Loop, MOST_WINDOWS, Move, Product};

/// The first field is a window of size 1, which a kernel leaves by taking 1 from it, up to twice,
/// for a position past the end of a loop.
const FIRST_FIELD: Field = Field { start: 0, size: 1, sign: 2 };

struct Field {
    start: i128,
    size: i128,
    /// The number of its top bit.
    sign: u32,
}

/// `Factor` in `common.cuh` says how the words are used.
#[derive(Default)]
pub(super) struct Packing {
    pub(super) start: u64,
    pub(super) signs: u64,
    pub(super) limits: u64,
    /// What an index of 1 adds to the word, for each window. 0 if the window needs no test.
    units: [u64; MOST_WINDOWS],
    bits: u32,
}

impl Packing {
    /// For one factor of `product`. `None` if its indices range too far for 64 bits.
    pub(super) fn new(product: &Product, factor: usize) -> Option<Self> {
        let mut packing = Self::default();
        packing.push(FIRST_FIELD)?;
        for (number, window) in product.operands[factor].windows.iter().enumerate() {
            let (start, size) = (i128::from(window.start), i128::from(window.size));
            let (mut low, mut high) = (start, start);
            for each in product.loops() {
                let reach = reach(each, factor, number);
                (low, high) = (low + reach.min(0), high + reach.max(0));
            }
            if high < 0 || low >= size || size == 0 {
                let mut never = Self::default();
                never.push(Field { start: -1, ..FIRST_FIELD })?;
                return Some(never);
            }
            if low < 0 || high >= size {
                let (base, sign) = (low.max(0), (high - low).ilog2() + 1);
                let field = Field { start: start - base, size: size.min(high + 1) - base, sign };
                packing.units[number] = packing.push(field)?;
            }
        }
        Some(packing)
    }

    /// Gives the field's unit.
    fn push(&mut self, Field { start, size, sign }: Field) -> Option<u64> {
        let first = self.bits;
        self.bits = Some(first + sign + 1).filter(|&bits| bits <= u64::BITS)?;
        let bias = 1_i128 << sign;
        self.start = self.start.wrapping_add(((start + bias) << first) as u64);
        self.limits = self.limits.wrapping_add(((size - 1 + 2 * bias) << first) as u64);
        self.signs |= (bias << first) as u64;
        Some(1 << first)
    }

    /// What a move adds to the word.
    pub(super) fn step(&self, by: &Move) -> u64 {
        let fields = by.steps.iter().zip(self.units);
        fields.fold(0, |word, (&step, unit)| word.wrapping_add(unit.wrapping_mul(step as u64)))
    }

    /// Whether a move changes any index that is tested.
    pub(super) fn feels(&self, by: &Move) -> bool {
        by.steps.iter().zip(self.units).any(|(&step, unit)| step != 0 && unit != 0)
    }
}

/// How far a whole loop moves the index in one window.
pub(super) fn reach(each: &Loop, factor: usize, window: usize) -> i128 {
    i128::from(each.moves[factor].steps[window]) * (each.size as i128 - 1)
}
