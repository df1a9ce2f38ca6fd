//! The header of an op or a helper.

use syn::punctuated::Punctuated;
use syn::visit::Visit;
use syn::{Attribute, FnArg, GenericParam, Ident, ItemFn, Pat, Result, Token, TypeParamBound};

use super::{AxisForm, Form, TypeForm, bail, builtin_type, spell_type};
use crate::signature::{Bound, TypeParam};

const MAX_PARAMS: usize = 64;
const MAX_RESULTS: usize = 64;
const MAX_TYPE_PARAMS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Op,
    Helper,
}

/// A function under `#[op]` or `#[op::helper]`.
pub struct Definition {
    /// The function, without that attribute.
    pub item: ItemFn,
    pub kind: Kind,
    /// An op's `backward`, or a helper's `derivative`.
    pub gradient: Option<syn::Path>,
    pub type_params: Vec<TypeParam>,
    /// The `const R: usize` parameters.
    pub const_params: Vec<Ident>,
    pub params: Vec<Parameter>,
    pub result: TypeForm,
    pub non_empty: Vec<Ident>,
    /// Whether it comes from `#[derive(Op)]`, so that `self.name` means the parameter `name`.
    pub has_self: bool,
}

pub struct Parameter {
    /// The name, or a made-up one where a helper has a pattern.
    pub name: Ident,
    pub pattern: Pat,
    pub ty: TypeForm,
    pub no_grad: bool,
}

impl Kind {
    /// What an attribute marks a function as.
    pub fn of(attribute: &Attribute) -> Option<Self> {
        let mut names = attribute.path().segments.iter().rev().map(|segment| &segment.ident);
        match (names.next(), names.next()) {
            (Some(last), _) if last == "op" => Some(Self::Op),
            (Some(last), Some(module)) if last == "helper" && module == "op" => Some(Self::Helper),
            _ => None,
        }
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Op => "an op",
            Self::Helper => "a helper",
        }
    }
}

impl Definition {
    /// Reads `item`, which is an op unless one of its attributes is `#[op::helper]`.
    pub fn parse(item: &ItemFn) -> Result<Self> {
        let mut item = item.clone();
        let mut markers = item.attrs.iter().filter_map(|each| Some((Kind::of(each)?, each)));
        let (kind, gradient) = match markers.next() {
            Some((kind, attribute)) => (kind, gradient_option(kind, attribute)?),
            None => (Kind::Op, None),
        };
        if let Some((_, second)) = markers.next() {
            bail!(second, "this function is {} already", kind.noun());
        }
        item.attrs.retain(|attribute| Kind::of(attribute).is_none());
        refuse_qualifiers(&item.sig, kind)?;
        refuse_conditional_code(&item.block)?;

        if let Some(extra) = item.sig.inputs.iter().nth(MAX_PARAMS) {
            bail!(
                extra,
                "{} has at most {MAX_PARAMS} parameters; use a list or an array",
                kind.noun()
            );
        }
        if let Some(extra) = item.sig.generics.type_params().nth(MAX_TYPE_PARAMS) {
            bail!(extra, "{} has at most {MAX_TYPE_PARAMS} type parameters", kind.noun());
        }
        let mut params: Vec<Parameter> = Vec::new();
        for (position, input) in item.sig.inputs.iter().enumerate() {
            let param = Parameter::parse(input, position, kind)?;
            if params.iter().any(|earlier| earlier.name == param.name) {
                bail!(param.name, "there are two parameters named `{}`", param.name);
            }
            params.push(param);
        }
        let result = match &item.sig.output {
            syn::ReturnType::Default => TypeForm::unit(&item.sig.ident),
            syn::ReturnType::Type(_, ty) => TypeForm::parse(ty)?,
        };
        if let Some(extra) = result.items().get(MAX_RESULTS) {
            bail!(
                extra,
                "{} has at most {MAX_RESULTS} results; use an axis or an array",
                kind.noun()
            );
        }
        let (type_params, const_params, non_empty) = Default::default();
        let generics = item.sig.generics.clone();
        let mut definition = Self {
            item,
            kind,
            gradient,
            type_params,
            const_params,
            params,
            result,
            non_empty,
            has_self: false,
        };
        definition.read_generics(&generics)?;
        Ok(definition)
    }

    pub fn name(&self) -> &Ident {
        &self.item.sig.ident
    }

    /// The signature on one line.
    pub fn text(&self) -> String {
        let text = spell_type(&self.item.sig);
        text.strip_prefix("fn ").unwrap_or(&text).to_owned()
    }

    /// The name of each input's `[G; R]`, with that of its rank.
    pub fn ranked_groups(&self) -> impl Iterator<Item = (&Ident, &Ident)> {
        let tensors = self.params.iter().filter_map(|param| param.ty.tensor());
        tensors.flat_map(|tensor| &tensor.axes).filter_map(|axis| match axis {
            AxisForm::Group { name, rank: Some(rank) } => Some((name, rank)),
            _ => None,
        })
    }

    /// The ranks in the order in which a call states them: as declared, and then as first used.
    pub fn ranks(&self) -> Vec<&Ident> {
        let mut ranks: Vec<_> = self.const_params.iter().collect();
        for (_, rank) in self.ranked_groups() {
            if !ranks.contains(&rank) {
                ranks.push(rank);
            }
        }
        ranks
    }

    /// Whether `ty`, or the tensor that it holds, has floats in some call.
    pub fn may_be_float(&self, ty: &TypeForm) -> bool {
        match (&ty.form, ty.tensor()) {
            (_, Some(tensor)) => self.may_be_float(&tensor.element),
            (Form::Named(name), _) => match builtin_type(name) {
                Some(dtype) => dtype.is_float(),
                None => self.type_params.iter().any(|param| param.name == *name),
            },
            (Form::Array(item, _) | Form::Option(item), _) => self.may_be_float(item),
            (Form::Tuple(items), _) => items.iter().any(|item| self.may_be_float(item)),
            _ => false,
        }
    }

    fn read_generics(&mut self, generics: &syn::Generics) -> Result<()> {
        let mut bounds: Vec<(&Ident, Vec<&TypeParamBound>)> = Vec::new();
        for param in &generics.params {
            match param {
                GenericParam::Type(param) => {
                    let name = &param.ident;
                    if builtin_type(name).is_some() || bounds.iter().any(|(it, _)| *it == name) {
                        bail!(name, "`{name}` is a type already");
                    }
                    bounds.push((name, param.bounds.iter().collect()));
                }
                GenericParam::Const(param) => self.const_params.push(param.ident.clone()),
                GenericParam::Lifetime(param) => bail!(param, "the op language has no lifetimes"),
            }
        }
        for predicate in generics.where_clause.iter().flat_map(|clause| &clause.predicates) {
            let expected = "a `where` clause says `N: NonEmpty` of an axis, or bounds a type";
            let syn::WherePredicate::Type(predicate) = predicate else {
                bail!(predicate, "{expected}");
            };
            let Form::Named(name) = TypeForm::parse(&predicate.bounded_ty)?.form else {
                bail!(predicate, "{expected}");
            };
            match bounds.iter_mut().find(|(param, _)| **param == name) {
                Some((_, known)) => known.extend(&predicate.bounds),
                None if predicate.bounds.iter().all(|it| bound_name(it) == "NonEmpty") => {
                    self.non_empty.push(name);
                }
                None => bail!(predicate, "{expected}"),
            }
        }
        for (name, bounds) in bounds {
            self.type_params.push(TypeParam { name: name.clone(), bound: bound(name, &bounds)? });
        }
        Ok(())
    }
}

fn bound_name(bound: &TypeParamBound) -> String {
    match bound {
        TypeParamBound::Trait(bound) => {
            bound.path.segments.last().map(|last| last.ident.to_string()).unwrap_or_default()
        }
        _ => String::new(),
    }
}

fn bound(name: &Ident, bounds: &[&TypeParamBound]) -> Result<Bound> {
    let expected = format!("`{name}` needs exactly one of the bounds `Float`, `Num` and `Element`");
    match bounds {
        [only] => match bound_name(only).as_str() {
            "Float" => Ok(Bound::Float),
            "Num" => Ok(Bound::Num),
            "Element" => Ok(Bound::Element),
            _ => bail!(only, "{expected}"),
        },
        [] => bail!(name, "{expected}; an axis is not declared here, just used"),
        [_, second, ..] => bail!(second, "{expected}"),
    }
}

fn gradient_option(kind: Kind, attribute: &Attribute) -> Result<Option<syn::Path>> {
    if matches!(attribute.meta, syn::Meta::Path(_)) {
        return Ok(None);
    }
    let (key, usage) = match kind {
        Kind::Op => ("backward", "`#[op]` has one option: `#[op(backward = other_op)]`"),
        Kind::Helper => (
            "derivative",
            "`#[op::helper]` has one option: `#[op::helper(derivative = other_helper)]`",
        ),
    };
    let options =
        attribute.parse_args_with(Punctuated::<syn::Meta, Token![,]>::parse_terminated)?;
    let mut path = None;
    for option in &options {
        let value = match option {
            syn::Meta::NameValue(pair) if pair.path.is_ident(key) && path.is_none() => &pair.value,
            _ => bail!(option, "{usage}"),
        };
        let syn::Expr::Path(value) = super::ungrouped(value) else { bail!(value, "{usage}") };
        path = Some(value.path.clone());
    }
    Ok(path)
}

fn refuse_qualifiers(signature: &syn::Signature, kind: Kind) -> Result<()> {
    let syn::Signature { constness, asyncness, unsafety, abi, variadic, .. } = signature;
    let qualifiers = quote::quote!(#constness #asyncness #unsafety #abi #variadic);
    if !qualifiers.is_empty() {
        bail!(qualifiers, "{} is a plain `fn`; remove `{qualifiers}`", kind.noun());
    }
    Ok(())
}

/// rustc leaves a `#[cfg]` inside an item to the macro, which cannot evaluate it.
fn refuse_conditional_code(body: &syn::Block) -> Result<()> {
    struct Finder<'a>(Option<&'a Attribute>);
    impl<'a> Visit<'a> for Finder<'a> {
        fn visit_attribute(&mut self, attribute: &'a Attribute) {
            self.0 = self.0.or(attribute.path().is_ident("cfg").then_some(attribute));
        }
    }
    let mut finder = Finder(None);
    finder.visit_block(body);
    match finder.0 {
        Some(cfg) => bail!(cfg, "`#[cfg]` has no effect in a body; put it on a whole op or helper"),
        None => Ok(()),
    }
}

impl Parameter {
    fn parse(input: &FnArg, position: usize, kind: Kind) -> Result<Self> {
        let FnArg::Typed(typed) = input else {
            bail!(input, "{} takes no `self`; `#[derive(Op)]` gives a struct an op", kind.noun());
        };
        let name = match &*typed.pat {
            Pat::Ident(binding) => binding.ident.clone(),
            _ if kind == Kind::Helper => quote::format_ident!("argument{}", position + 1),
            other => bail!(other, "an op's parameter needs a name; take it apart with `let`"),
        };
        let ty = TypeForm::parse(&typed.ty)?;
        let mut no_grad = false;
        for attribute in &typed.attrs {
            if !matches!(&attribute.meta, syn::Meta::Path(path) if path.is_ident("no_grad")) {
                bail!(attribute, "the only attribute of a parameter is `#[no_grad]`");
            }
            if kind == Kind::Op && ty.tensor().is_none() {
                bail!(attribute, "`#[no_grad]` is for tensors; `{name}` has no gradient anyway");
            }
            no_grad = true;
        }
        Ok(Self { name, pattern: (*typed.pat).clone(), ty, no_grad })
    }
}
