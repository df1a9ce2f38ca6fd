//! Ranks as types.

use std::fmt;

/// The most axes that a tensor can have.
///
/// It stays 8 in every compatible version, since types depend on it: one axis more than [`Rank8`]
/// is [`RankDyn`], and a call that would give such a tensor is an [`Error::Shape`](crate::Error::Shape).
pub const MAX_RANK: usize = 8;

/// How many axes a tensor has: [`Rank0`] to [`Rank8`], or [`RankDyn`].
///
/// Arithmetic that leaves `0..=8`, or that involves `RankDyn`, gives `RankDyn`. This trait is sealed.
pub trait Rank: sealed::Sealed + Copy + fmt::Debug + Send + Sync + 'static {
    /// The number of axes, if the type says it.
    const RANK: Option<usize>;
    /// One axis fewer.
    type Less: Rank;
    /// One axis more.
    type More: Rank;
    /// `Other` with this many axes more.
    type AddedTo<Other: Rank>: Rank;
    /// `Other` with this many axes fewer.
    type TakenFrom<Other: Rank>: Rank;
    /// The sizes: an array, or a `Vec` for `RankDyn`.
    type Dims: Shape<Rank = Self>;

    #[doc(hidden)]
    fn dims(shape: &[usize]) -> Self::Dims;
}

/// The sizes of a tensor. An array gives its length as the rank, and a slice or `Vec` [`RankDyn`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a shape",
    note = "a shape is an array of up to 8 `usize`s, a `&[usize]` or a `Vec<usize>`"
)]
pub trait Shape: AsRef<[usize]> + sealed::Sealed {
    /// The rank of a tensor of this shape.
    type Rank: Rank;
}

/// The rank whose number is `N`: `RankOf<2>` is [`Rank2`].
pub type RankOf<const N: usize> = <[usize; N] as Shape>::Rank;

/// A rank that is known only at run time, as in files and bridges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RankDyn {}

impl Rank for RankDyn {
    const RANK: Option<usize> = None;
    type Less = Self;
    type More = Self;
    type AddedTo<Other: Rank> = Self;
    type TakenFrom<Other: Rank> = Self;
    type Dims = Vec<usize>;

    fn dims(shape: &[usize]) -> Vec<usize> {
        shape.to_vec()
    }
}

impl Shape for Vec<usize> {
    type Rank = RankDyn;
}

impl Shape for &[usize] {
    type Rank = RankDyn;
}

mod sealed {
    pub trait Sealed {}

    impl Sealed for super::RankDyn {}
    impl Sealed for Vec<usize> {}
    impl Sealed for &[usize] {}
    impl<const N: usize> Sealed for [usize; N] {}
}

macro_rules! rank {
    ($name:ident = $number:literal, $less:ident, $more:ident) => {
        rank!($name = $number, $less, $more, Other:
            <$less as Rank>::AddedTo<Other::More>, <$less as Rank>::TakenFrom<Other::Less>);
    };
    ($name:ident = $number:literal, $less:ident, $more:ident, $other:ident: $sum:ty, $difference:ty) => {
        #[doc = concat!("Rank ", $number, ".")]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {}

        impl sealed::Sealed for $name {}

        impl Rank for $name {
            const RANK: Option<usize> = Some($number);
            type Less = $less;
            type More = $more;
            type AddedTo<$other: Rank> = $sum;
            type TakenFrom<$other: Rank> = $difference;
            type Dims = [usize; $number];

            fn dims(shape: &[usize]) -> Self::Dims {
                std::array::from_fn(|axis| shape[axis])
            }
        }

        impl Shape for [usize; $number] {
            type Rank = $name;
        }
    };
}

rank!(Rank0 = 0, RankDyn, Rank1, Other: Other, Other);
rank!(Rank1 = 1, Rank0, Rank2);
rank!(Rank2 = 2, Rank1, Rank3);
rank!(Rank3 = 3, Rank2, Rank4);
rank!(Rank4 = 4, Rank3, Rank5);
rank!(Rank5 = 5, Rank4, Rank6);
rank!(Rank6 = 6, Rank5, Rank7);
rank!(Rank7 = 7, Rank6, Rank8);
rank!(Rank8 = 8, Rank7, RankDyn);
