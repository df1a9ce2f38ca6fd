//! The parts of the typed function's signature, for code that wraps it.

use proc_macro2::{Ident, TokenStream};
use quote::quote;

use super::Api;
use super::functions::Takes;
use crate::signature::Signature;

pub struct TypedCall {
    /// The generic parameters, with their bounds.
    pub generics: TokenStream,
    pub generic_names: Vec<Ident>,
    /// A `where` clause, which more predicates may follow.
    pub bounds: TokenStream,
    /// The op's parameters, then the device if it must be told one.
    pub params: Vec<(Ident, TokenStream)>,
    pub result: TokenStream,
}

pub fn typed_call(signature: &Signature) -> TypedCall {
    let api = Api::of_signature(signature);
    let stated = api.ranks.stated.iter().map(|(_, name)| name);
    let generic_names = api.type_names().into_iter().chain(stated).chain(&api.ranks.generic);
    let params = signature.params.iter();
    let params = params.map(|it| (it.name.clone(), api.param_type(&it.kind, Takes::Tensors)));
    let device = api.device_param().map(|name| (name, quote!(&::opsmith::Device)));
    TypedCall {
        generics: api.generics(),
        generic_names: generic_names.cloned().collect(),
        bounds: api.bounds(),
        params: params.chain(device).collect(),
        result: api.returned_type(),
    }
}
