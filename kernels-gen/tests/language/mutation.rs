//! Any tokens give an error or well-formed IR, and never a panic.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use opsmith_gen::check::{Callees, check, declared_signature};
use opsmith_gen::expand;
use opsmith_gen::ir::verify;
use opsmith_gen::parse::{Callee, Definition, Kind, called_paths};
use proc_macro2::{Group, TokenStream, TokenTree};
use quote::{ToTokens, quote};

use crate::TOUR;

const MUTANTS_OF_EACH: usize = 400;

struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % limit
    }
}

/// Every token, each group before those inside it.
fn all_tokens(tokens: TokenStream) -> Vec<TokenTree> {
    let with_inner = |token: TokenTree| match &token {
        TokenTree::Group(group) => [vec![token.clone()], all_tokens(group.stream())].concat(),
        _ => vec![token],
    };
    tokens.into_iter().flat_map(with_inner).collect()
}

/// Puts `replacement` where the token with the number `target` is.
fn replace(tokens: TokenStream, target: &mut isize, replacement: &[TokenTree]) -> TokenStream {
    let each = |token: TokenTree| {
        *target -= 1;
        match token {
            _ if *target == -1 => replacement.to_vec(),
            TokenTree::Group(group) => {
                let inner = replace(group.stream(), target, replacement);
                vec![Group::new(group.delimiter(), inner).into()]
            }
            token => vec![token],
        }
    };
    tokens.into_iter().flat_map(each).collect()
}

/// Drops a token, adds one, or, since that parses most often, swaps one for another of its kind.
fn mutate(tokens: TokenStream, pool: &[TokenTree], random: &mut Random) -> TokenStream {
    let own = all_tokens(tokens.clone());
    let target = random.below(own.len());
    let source = if random.below(3) == 0 { pool } else { &own };
    let kind = std::mem::discriminant(&own[target]);
    let alike: Vec<_> = source.iter().filter(|it| std::mem::discriminant(*it) == kind).collect();
    let other = source[random.below(source.len())].clone();
    let replacement = match random.below(8) {
        0 => Vec::new(),
        1 => vec![own[target].clone(), other],
        2 | 3 => vec![other],
        _ => vec![alike[random.below(alike.len())].clone()],
    };
    replace(tokens, &mut (target as isize), &replacement)
}

/// Whether the tokens are accepted.
fn try_out(tokens: TokenStream, callees: &Callees) -> bool {
    let Ok(definition) = syn::parse2(tokens).and_then(|item| Definition::parse(&item)) else {
        return false;
    };
    called_paths(&definition);
    let signature = declared_signature(&definition);
    let Ok(func) = check(&definition, callees) else { return false };
    verify(&func).unwrap();
    assert!(signature.is_ok() || definition.kind == Kind::Helper);
    true
}

#[test]
fn mutants_are_refused_or_well_formed() {
    let pool = all_tokens(TOUR.parse().unwrap());
    let (mut random, mut callees, mut accepted) = (Random(1), Callees::default(), 0);
    for item in syn::parse_file(TOUR).unwrap().items {
        let syn::Item::Fn(item) = item else { continue };
        for _ in 0..MUTANTS_OF_EACH {
            let mutant = mutate(item.to_token_stream(), &pool, &mut random);
            let outcome = catch_unwind(AssertUnwindSafe(|| try_out(mutant.clone(), &callees)));
            accepted += usize::from(outcome.unwrap_or_else(|_| panic!("on this: {mutant}")));
        }
        let definition = Definition::parse(&item).unwrap();
        let callee = Callee { definition, callees: callees.clone() };
        callees.0.insert(item.sig.ident.to_string(), Rc::new(callee));
    }
    assert!(accepted > 400, "only {accepted} mutants reached the verifier");
}

#[test]
fn the_macros_give_one_error_for_tokens_that_are_no_op() {
    let nested = (0..100).fold(quote!(x), |inner, _| quote!((#inner)));
    let terms = std::iter::repeat_n(quote!(x), 5000);
    let inputs = [
        quote!(),
        quote!(fn),
        quote!(
            enum E {}
        ),
        quote!(
            struct S(f64);
        ),
        quote!(
            fn f(self) {}
        ),
        quote!(
            async fn f() {}
        ),
        quote!(fn f(x: f32) -> f32 { #nested }),
        quote!(fn f(x: f32) -> f32 { #(#terms)+* }),
    ];
    for input in inputs {
        let expansions = [
            expand::op(quote!(), input.clone()),
            expand::helper(quote!(), input.clone()),
            expand::op(quote!(backward), input.clone()),
            expand::derive(input.clone()),
            expand::resume(input.clone()),
        ];
        for text in expansions.map(|tokens| tokens.to_string()) {
            assert_eq!(text.matches("compile_error").count(), 1, "{input}\n{text}");
            assert!(!text.contains("a bug in opsmith"), "{input}\n{text}");
        }
    }
}
