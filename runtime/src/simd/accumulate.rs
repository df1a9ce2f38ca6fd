//! Reductions.
//!
//! Each accumulator starts with `new`, takes the active lanes of vectors with `push`, and ends
//! with `lanes`, each lane's own result, or `across`, the result over all lanes.

#![allow(missing_docs, clippy::new_without_default)]

use super::{Active, All, First, Lane, One, Simd, V};

/// Combines all lanes of `$value` pairwise with the method `$combine`.
macro_rules! fold_lanes {
    ($value:expr, $combine:ident) => {
        fold_lanes!($value, $combine, 8 4 2 1)
    };
    ($value:expr, $combine:ident, $($distance:literal)*) => {{
        let mut value = $value;
        $(if const { S::LANES > $distance } {
            value = value.$combine(value.exchange($distance));
        })*
        V::<One, _>::new(value.first())
    }};
}

impl<S: Simd, C: Lane> V<S, C> {
    /// The sum of the lanes.
    #[inline(always)]
    pub(crate) fn total(self) -> V<One, C> {
        fold_lanes!(self, add)
    }
}

/// Adds `block` to `total` and returns what rounding lost, for the next block to start from.
/// So only the additions within a block contribute error, however many blocks there are.
#[inline(always)]
fn carry<S: Simd, C: Lane>(total: &mut V<S, C>, block: V<S, C>) -> V<S, C> {
    let before = *total;
    *total = before.add(block);
    let lost = block.sub(total.sub(before));
    lost.is_finite().or_zero(lost)
}

/// A sum that is quick in a tight loop and accurate at any length.
#[derive(Clone, Copy)]
pub struct Sum<S: Simd, C: Lane> {
    /// These take turns, so that an addition does not wait for the one before.
    partial: [V<S, C>; 4],
    total: V<S, C>,
    /// The pushes left in this block.
    room: u32,
}

impl<S: Simd, C: Lane> Sum<S, C> {
    const BLOCK: u32 = 256;

    #[inline(always)]
    pub fn new() -> Self {
        let zero = V::int(0);
        Self { partial: [zero, zero, zero, zero], total: zero, room: Self::BLOCK }
    }

    #[inline(always)]
    pub fn push(&mut self, value: V<S, C>, active: impl Active<S>) {
        let value = active.or_zero(value);
        if const { !C::DTYPE.is_float() } {
            self.total = self.total.add(value);
            return;
        }
        let [a, b, c, d] = self.partial;
        self.partial = [b, c, d, a.add(value)];
        self.room = self.room.wrapping_sub(1);
        if self.room == 0 {
            super::math::rarely();
            let (block, zero) = (self.block(), V::int(0));
            self.partial = [carry(&mut self.total, block), zero, zero, zero];
            self.room = Self::BLOCK;
        }
    }

    #[inline(always)]
    fn block(&self) -> V<S, C> {
        let [a, b, c, d] = self.partial;
        a.add(b).add(c.add(d))
    }

    #[inline(always)]
    pub fn lanes(self) -> V<S, C> {
        self.total.add(self.block())
    }

    #[inline(always)]
    pub fn across(self) -> V<One, C> {
        fold_lanes!(self.lanes(), add)
    }
}

/// A product.
#[derive(Clone, Copy)]
pub struct Prod<S: Simd, C: Lane>(V<S, C>);

impl<S: Simd, C: Lane> Prod<S, C> {
    #[inline(always)]
    pub fn new() -> Self {
        Self(V::int(1))
    }

    #[inline(always)]
    pub fn push(&mut self, value: V<S, C>, active: impl Active<S>) {
        self.0 = self.0.mul(active.keep(value, V::int(1)));
    }

    #[inline(always)]
    pub fn lanes(self) -> V<S, C> {
        self.0
    }

    #[inline(always)]
    pub fn across(self) -> V<One, C> {
        fold_lanes!(self.0, mul)
    }
}

macro_rules! extremes {
    ($(#[$doc:meta])* $Extreme:ident, $(#[$arg_doc:meta])* $Arg:ident,
        $worst:ident, $better:ident, $no_better:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub struct $Extreme<S: Simd, C: Lane> {
            /// These take turns, and ignore NaN.
            best: (V<S, C>, V<S, C>),
            saw_nan: V<S, bool>,
        }

        impl<S: Simd, C: Lane> $Extreme<S, C> {
            #[inline(always)]
            pub fn new() -> Self {
                Self { best: (V::$worst(), V::$worst()), saw_nan: V::truth(false) }
            }

            #[inline(always)]
            pub fn push(&mut self, value: V<S, C>, active: impl Active<S>) {
                let value = active.keep(value, V::$worst());
                self.best = (self.best.1, value.$better(self.best.0));
                self.saw_nan = self.saw_nan.or(value.is_nan());
            }

            #[inline(always)]
            pub fn lanes(self) -> V<S, C> {
                self.saw_nan.select(V::nan(), self.best.0.$better(self.best.1))
            }

            #[inline(always)]
            pub fn across(self) -> V<One, C> {
                let best = fold_lanes!(self.best.0.$better(self.best.1), $better);
                V::new(self.saw_nan.any()).select(V::nan(), best)
            }
        }

        $(#[$arg_doc])*
        ///
        /// Positions must rise from push to push. With nothing pushed, the position is 0.
        #[derive(Clone, Copy)]
        pub struct $Arg<S: Simd, C: Lane> {
            best: V<S, C>,
            position: V<S, i64>,
            /// The lanes that have had no value yet.
            empty: V<S, bool>,
        }

        impl<S: Simd, C: Lane> $Arg<S, C> {
            #[inline(always)]
            pub fn new() -> Self {
                Self { best: V::$worst(), position: V::int(0), empty: V::truth(true) }
            }

            #[inline(always)]
            pub fn push(&mut self, value: V<S, C>, position: i64, active: impl Active<S>) {
                let loses = value.$no_better(self.best).or(self.best.is_nan());
                let wins = active.or_zero(loses.not().or(self.empty));
                self.best = wins.select(value, self.best);
                self.position = wins.select(V::int(position), self.position);
                self.empty = self.empty.and(active.mask().not());
            }

            /// The lane that wins among the first few of one vector.
            #[inline(always)]
            pub fn lane_of(value: V<S, C>, active: First) -> i64 {
                let value = Active::<S>::keep(active, value, V::$worst());
                let mut winners = value.is_nan().bits();
                if winners == 0 {
                    winners = value.eq(fold_lanes!(value, $better).splat()).bits();
                }
                winners.trailing_zeros().into()
            }

            /// The position that each lane's winner was pushed with.
            #[inline(always)]
            pub fn lanes(self) -> V<S, i64> {
                self.position
            }

            /// The lowest `position + lane` of a winner.
            #[inline(always)]
            pub fn across(self) -> V<One, i64> {
                let mut winners = self.best.is_nan();
                if !winners.any() {
                    let best = fold_lanes!(self.best, $better);
                    winners = self.best.eq(best.splat()).and(self.empty.not());
                }
                let positions = winners.select(self.position.add(V::iota(0)), V::max_value());
                V::new(winners.any()).or_zero(fold_lanes!(positions, lesser))
            }
        }
    };
}

extremes! {
    /// The greatest value, or NaN if there was one. Of masks, whether any is true.
    Max,
    /// The position of the first NaN, or else of the first greatest value.
    ArgMax, neg_infinity, greater, le
}

extremes! {
    /// The least value, or NaN if there was one. Of masks, whether all are true.
    Min,
    /// The position of the first NaN, or else of the first least value.
    ArgMin, infinity, lesser, ge
}

macro_rules! own_extremes {
    ($Extreme:ident, $Arg:ident, $worst:ident, $better:ident, $no_better:ident) => {
        /// The extreme of each lane by itself, in the fewest registers: such loops are short.
        #[derive(Clone, Copy)]
        pub struct $Extreme<S: Simd, C: Lane>(V<S, C>);

        impl<S: Simd, C: Lane> $Extreme<S, C> {
            #[inline(always)]
            pub fn new() -> Self {
                Self(V::$worst())
            }

            #[inline(always)]
            pub fn push(&mut self, value: V<S, C>, _: All) {
                self.0 = self.0.$better(value);
            }

            #[inline(always)]
            pub fn lanes(self) -> V<S, C> {
                self.0
            }
        }

        /// Likewise the position of each lane's first NaN, or else of its first extreme.
        #[derive(Clone, Copy)]
        pub struct $Arg<S: Simd, C: Lane> {
            best: V<S, C>,
            position: V<S, i64>,
        }

        impl<S: Simd, C: Lane> $Arg<S, C> {
            /// `first` is the position of the first push.
            #[inline(always)]
            pub fn new(first: i64) -> Self {
                Self { best: V::$worst(), position: V::int(first) }
            }

            #[inline(always)]
            pub fn push(&mut self, value: V<S, C>, position: i64, _: All) {
                let stands = value.$no_better(self.best).or(self.best.is_nan());
                self.position = stands.select(self.position, V::int(position));
                self.best = self.best.$better(value);
            }

            #[inline(always)]
            pub fn lanes(self) -> V<S, i64> {
                self.position
            }
        }
    };
}

own_extremes!(OwnMax, OwnArgMax, neg_infinity, max, le);
own_extremes!(OwnMin, OwnArgMin, infinity, min, ge);
