//! Puts the ranks of an op's tensors into types.
//!
//! A rank is a number of single axes plus the ranks of some groups. The function is generic over
//! the rank of each input that earlier ones do not settle, because an input's rank is what the
//! compiler can infer at a call. Every other rank is a sum and difference of those.

use std::collections::BTreeMap;

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::ext::IdentExt;

use crate::ir::{AxisId, Extent};
use crate::signature::{AxisKind, Passing, Signature};

const MAX_RANK: usize = 8;
/// How often a known rank may count in another, in order of preference.
const FACTORS: [i32; 4] = [0, 1, -1, 2];
/// The search for factors is exponential in the number of known ranks.
const MOST_TERMS: usize = 7;

pub(super) struct Ranks {
    /// The `R` of each `[G; R]`: a const parameter.
    pub(super) stated: Vec<(AxisId, syn::Ident)>,
    /// The type parameters that stand for inputs' ranks.
    pub(super) generic: Vec<syn::Ident>,
    known: Vec<Term>,
}

/// How many single axes a shape has, and how often each group. A stated rank stands for its groups.
#[derive(Default)]
struct Sum {
    singles: usize,
    groups: BTreeMap<AxisId, i32>,
}

struct Term {
    ty: TokenStream,
    sum: Sum,
}

impl Ranks {
    pub(super) fn new(signature: &Signature) -> Self {
        let mut ranks = Self { stated: Vec::new(), generic: Vec::new(), known: Vec::new() };
        for (position, axis) in signature.axes.iter().enumerate() {
            if axis.kind == AxisKind::Rank && is_in_interface(signature, AxisId(position)) {
                let name = format_ident!("{}", axis.name);
                let sum = Sum { singles: 0, groups: [(AxisId(position), 1)].into() };
                ranks.known.push(Term { ty: quote!(::opsmith::RankOf<#name>), sum });
                ranks.stated.push((AxisId(position), name));
            }
        }
        // An argument that may be `None` cannot be relied on to settle a type.
        let mut inputs: Vec<_> = signature.tensors().collect();
        inputs.sort_by_key(|(_, tensor)| tensor.passing == Passing::Optional);
        for (position, tensor) in inputs {
            let sum = Sum::of(signature, &tensor.shape);
            if ranks.factors(&sum).is_none() {
                let name = ranks.fresh_name(signature, &signature.params[position].name);
                ranks.known.push(Term { ty: quote!(#name), sum });
                ranks.generic.push(name);
            }
        }
        ranks
    }

    /// The rank of a shape, or `RankDyn` if only values tell it.
    pub(super) fn of(&self, signature: &Signature, shape: &[Extent]) -> TokenStream {
        let sum = Sum::of(signature, shape);
        // An input's own parameter comes first, even where the search would stop short of it.
        let is_own =
            |term: &&Term| (term.sum.singles, &term.sum.groups) == (sum.singles, &sum.groups);
        if let Some(term) = self.known.iter().find(is_own) {
            return term.ty.clone();
        }
        let Some(factors) = self.factors(&sum) else { return quote!(::opsmith::RankDyn) };
        let terms = |sign: i32| {
            let counted = self.known.iter().zip(&factors);
            counted.flat_map(move |(term, factor)| (0..factor * sign).map(move |_| term))
        };
        let (added, taken): (Vec<_>, Vec<_>) = (terms(1).collect(), terms(-1).collect());
        match (&added[..], &taken[..]) {
            ([], _) if sum.singles > MAX_RANK => quote!(::opsmith::RankDyn),
            ([], _) => {
                let name = format_ident!("Rank{}", sum.singles);
                quote!(::opsmith::#name)
            }
            ([only], []) => shifted(only.ty.clone(), only.sum.singles, sum.singles),
            // With single axes taken off first and put on last, no step leaves the typed ranks
            // unless the groups alone do.
            ([first, others @ ..], _) => {
                let groups_of = |term: &Term| shifted(term.ty.clone(), term.sum.singles, 0);
                let steps = (others.iter().map(|term| (groups_of(term), quote!(AddedTo))))
                    .chain(taken.iter().map(|term| (groups_of(term), quote!(TakenFrom))));
                let groups = steps.fold(
                    groups_of(first),
                    |so_far, (term, step)| quote!(<#term as ::opsmith::Rank>::#step<#so_far>),
                );
                shifted(groups, 0, sum.singles)
            }
        }
    }

    /// The simplest multiples of the known ranks whose groups add up to those of `sum`.
    fn factors(&self, sum: &Sum) -> Option<Vec<i32>> {
        let terms = &self.known[..self.known.len().min(MOST_TERMS)];
        let candidates = (0..FACTORS.len().pow(terms.len() as u32)).map(|number| {
            let digit = |place| FACTORS[number / FACTORS.len().pow(place) % FACTORS.len()];
            (0..terms.len() as u32).map(digit).collect::<Vec<_>>()
        });
        let fits = |factors: &Vec<i32>| {
            let mut left = sum.groups.clone();
            for (term, factor) in terms.iter().zip(factors) {
                for (&group, count) in &term.sum.groups {
                    *left.entry(group).or_default() -= factor * count;
                }
            }
            left.values().all(|&count| count == 0)
        };
        candidates.filter(fits).min_by_key(|factors| factors.iter().map(|it| it.abs()).sum::<i32>())
    }

    /// `RankOfBoxes`, for the parameter `boxes`.
    fn fresh_name(&self, signature: &Signature, param: &syn::Ident) -> syn::Ident {
        let mut name = "RankOf".to_owned();
        for word in param.unraw().to_string().split('_') {
            let mut letters = word.chars();
            name.extend(letters.next().into_iter().flat_map(char::to_uppercase).chain(letters));
        }
        let types = signature.type_params.iter().map(|param| &param.name);
        let taken: Vec<_> =
            types.chain(&self.generic).chain(self.stated.iter().map(|(_, it)| it)).collect();
        while taken.iter().any(|taken| *taken == &name) {
            name.push('_');
        }
        format_ident!("{name}")
    }
}

impl Sum {
    fn of(signature: &Signature, shape: &[Extent]) -> Self {
        let mut sum = Self::default();
        for &extent in shape {
            match group_of(signature, extent) {
                Some((group, rank)) => *sum.groups.entry(rank.unwrap_or(group)).or_default() += 1,
                None => sum.singles += 1,
            }
        }
        sum
    }
}

/// The group that an extent stands for, with its stated rank.
pub(super) fn group_of(signature: &Signature, extent: Extent) -> Option<(AxisId, Option<AxisId>)> {
    let (Extent::Axis(axis) | Extent::Broadcast(axis)) = extent else { return None };
    let AxisKind::Group { rank } = signature.axis(axis).kind else { return None };
    Some((axis, rank))
}

/// Whether a rank is that of a group in the op's own signature, and not only in a callee's.
fn is_in_interface(signature: &Signature, rank: AxisId) -> bool {
    let inputs = signature.tensors().flat_map(|(_, tensor)| &tensor.shape);
    let mut extents = inputs.chain(signature.outputs.iter().flat_map(|output| &output.shape));
    extents.any(|&extent| group_of(signature, extent).is_some_and(|(_, own)| own == Some(rank)))
}

/// Changes the number of single axes by the net amount, so that a rank that stays keeps its type.
fn shifted(ty: TokenStream, from: usize, to: usize) -> TokenStream {
    let step = if to > from { quote!(More) } else { quote!(Less) };
    (0..from.abs_diff(to)).fold(ty, |ty, _| quote!(<#ty as ::opsmith::Rank>::#step))
}
