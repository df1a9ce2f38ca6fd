//! The types of the language, as written. Names in them are resolved by the checker.

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::{GenericArgument, Ident, PathArguments, Result, Type};

use super::{bail, bare_name, spell_type, ungrouped};
use crate::ir::DType;

const MAX_RANK: usize = 8;

/// A type, with its tokens for errors.
#[derive(Clone)]
pub struct TypeForm {
    pub form: Form,
    tokens: TokenStream,
}

#[derive(Clone)]
pub enum Form {
    /// `_`
    Inferred,
    /// An element type, or an axis, which stands for an index on it.
    Named(Ident),
    Array(Box<TypeForm>, Box<syn::Expr>),
    Tuple(Vec<TypeForm>),
    Tensor(TensorForm),
    /// `&mut Tensor<..>`
    Mutable(TensorForm),
    /// `&[Tensor<..>; L]`
    List(TensorForm, Ident),
    Option(Box<TypeForm>),
    /// `Axis<D>`
    Axis(Ident),
}

#[derive(Clone)]
pub struct TensorForm {
    pub element: Box<TypeForm>,
    pub axes: Vec<AxisForm>,
    tokens: TokenStream,
}

#[derive(Clone)]
pub enum AxisForm {
    Named(Ident),
    Literal(i64, syn::LitInt),
    Formula(Box<syn::Expr>),
    Group { name: Ident, rank: Option<Ident> },
    Broadcast(Ident),
    Each(Ident),
}

/// The element type that a name means without being declared.
pub fn builtin_type(name: &Ident) -> Option<DType> {
    if name == "usize" || name == "isize" {
        return Some(DType::I64);
    }
    DType::ALL.into_iter().find(|dtype| name == dtype.name())
}

impl TypeForm {
    pub fn parse(ty: &Type) -> Result<Self> {
        let form = match ungrouped_type(ty) {
            Type::Infer(_) => Form::Inferred,
            Type::Tuple(tuple) => {
                Form::Tuple(tuple.elems.iter().map(Self::parse).collect::<Result<_>>()?)
            }
            Type::Array(array) => {
                Form::Array(Box::new(Self::parse(&array.elem)?), Box::new(array.len.clone()))
            }
            Type::Reference(reference) => reference_form(reference)?,
            Type::Path(path) if path.qself.is_none() => path_form(&path.path)?,
            _ => return Err(unknown_type(ty)),
        };
        Ok(Self { form, tokens: ty.to_token_stream() })
    }

    /// `()`, for a function whose `name` has no result.
    pub fn unit(name: &Ident) -> Self {
        Self { form: Form::Tuple(Vec::new()), tokens: name.to_token_stream() }
    }

    /// The tensor that it is, holds or lists.
    pub fn tensor(&self) -> Option<&TensorForm> {
        match &self.form {
            Form::Tensor(tensor) | Form::Mutable(tensor) | Form::List(tensor, _) => Some(tensor),
            Form::Option(inner) => inner.tensor(),
            _ => None,
        }
    }

    /// The single axes that its tensors name.
    pub fn axis_names(&self) -> Vec<String> {
        if let Form::Tuple(items) = &self.form {
            return items.iter().flat_map(Self::axis_names).collect();
        }
        let name = |axis: &AxisForm| match axis {
            AxisForm::Named(name) => Some(name.to_string()),
            _ => None,
        };
        self.tensor().iter().flat_map(|tensor| &tensor.axes).filter_map(name).collect()
    }

    /// The items of a tuple, or else the type itself.
    pub fn items(&self) -> &[TypeForm] {
        match &self.form {
            Form::Tuple(items) => items,
            _ => std::slice::from_ref(self),
        }
    }
}

fn ungrouped_type(ty: &Type) -> &Type {
    match ty {
        Type::Paren(inner) => ungrouped_type(&inner.elem),
        Type::Group(inner) => ungrouped_type(&inner.elem),
        _ => ty,
    }
}

fn type_name(ty: &Type) -> Option<&Ident> {
    match ungrouped_type(ty) {
        Type::Path(path) if path.qself.is_none() => path.path.get_ident(),
        _ => None,
    }
}

/// Whether a name is one of those that host code gives a tensor's rank.
fn is_rank_type(name: &Ident) -> bool {
    name.to_string().strip_prefix("Rank").is_some_and(|it| it == "Dyn" || it.parse::<u8>().is_ok())
}

fn unknown_type(at: &dyn ToTokens) -> syn::Error {
    let message = format!(
        "`{}` is not a type of the op language, which has scalars, arrays, tuples, \
         `Tensor<T, ..>` and `Option`",
        spell_type(at)
    );
    syn::Error::new_spanned(at, message)
}

fn reference_form(reference: &syn::TypeReference) -> Result<Form> {
    if let Type::Slice(slice) = ungrouped_type(&reference.elem) {
        bail!(reference, "a list needs a name for its length: `&[{}; L]`", spell_type(&slice.elem));
    }
    Ok(match (TypeForm::parse(&reference.elem)?.form, reference.mutability) {
        (Form::Tensor(tensor), Some(_)) => Form::Mutable(tensor),
        (_, Some(_)) => bail!(reference, "only a tensor can be `&mut`"),
        (Form::Array(item, length), None) if matches!(item.form, Form::Tensor(_)) => {
            let (Form::Tensor(tensor), Some(name)) = (item.form, bare_name(&length)) else {
                bail!(length, "the length of a list is a name, such as `L`");
            };
            Form::List(tensor, name.clone())
        }
        (form, None) => form,
    })
}

/// The last name of a path, and what follows it in angle brackets.
fn applied(path: &syn::Path) -> Option<(&Ident, Vec<&GenericArgument>)> {
    let last = path.segments.last()?;
    match &last.arguments {
        PathArguments::AngleBracketed(list) => Some((&last.ident, list.args.iter().collect())),
        PathArguments::None => Some((&last.ident, Vec::new())),
        PathArguments::Parenthesized(_) => None,
    }
}

fn path_form(path: &syn::Path) -> Result<Form> {
    let Some((name, arguments)) = applied(path) else { return Err(unknown_type(path)) };
    Ok(match (name.to_string().as_str(), arguments.as_slice()) {
        ("Tensor", [GenericArgument::Type(element), axes @ ..]) => {
            Form::Tensor(TensorForm::parse(element, axes, path)?)
        }
        ("Tensor", _) => bail!(path, "a tensor's element type comes first: `Tensor<T, N, 4>`"),
        ("Option", [GenericArgument::Type(inner)]) => {
            Form::Option(Box::new(TypeForm::parse(inner)?))
        }
        ("Axis", [GenericArgument::Type(axis)]) => match type_name(axis) {
            Some(name) => Form::Axis(name.clone()),
            None => bail!(axis, "`Axis` takes the name of one axis: `Axis<D>`"),
        },
        ("Axis", _) => bail!(path, "`Axis` takes the name of one axis: `Axis<D>`"),
        ("Vec", [GenericArgument::Type(item)]) if TypeForm::parse(item)?.tensor().is_some() => {
            bail!(path, "a list of tensors is written `&[{}; L]`", spell_type(item))
        }
        ("Result", _) => bail!(path, "leave `Result` out: the generated function adds it"),
        (_, []) if path.segments.len() == 1 => Form::Named(name.clone()),
        _ => return Err(unknown_type(path)),
    })
}

impl TensorForm {
    fn parse(element: &Type, axes: &[&GenericArgument], whole: &syn::Path) -> Result<Self> {
        let element = Box::new(TypeForm::parse(element)?);
        if !matches!(element.form, Form::Named(_) | Form::Inferred) {
            bail!(element, "a tensor's element type comes first: `Tensor<T, N, 4>`");
        }
        let axes: Vec<_> = axes.iter().map(|axis| AxisForm::parse(axis)).collect::<Result<_>>()?;
        if let Some(name) = axes.iter().filter_map(AxisForm::name).find(|it| is_rank_type(it)) {
            bail!(
                name,
                "an op's tensor names its axes in place of `{name}`: `Tensor<T, N, C>` has two, and \
                 `Tensor<T, [G]>` any number"
            );
        }
        let rank = axes.iter().filter(|axis| axis.group().is_none()).count();
        if rank > MAX_RANK {
            bail!(whole, "a tensor has at most {MAX_RANK} axes, but this has {rank}");
        }
        Ok(Self { element, axes, tokens: whole.to_token_stream() })
    }
}

impl AxisForm {
    pub fn parse(argument: &GenericArgument) -> Result<Self> {
        let form = match argument {
            GenericArgument::Const(expr) => Self::constant(expr)?,
            GenericArgument::Type(ty) => Self::named(ty),
            _ => None,
        };
        form.ok_or_else(|| {
            let message = "an axis is a name (`N`), a size (`4`), a formula (`{ 2 * N }`), a group \
                           (`[G]`, `[G; R]`, `Broadcast<[G]>`) or, in a list, `Each<H>`";
            syn::Error::new_spanned(argument, message)
        })
    }

    fn constant(expr: &syn::Expr) -> Result<Option<Self>> {
        Ok(match ungrouped(expr) {
            syn::Expr::Lit(syn::ExprLit { lit: syn::Lit::Int(literal), .. }) => {
                match literal.base10_parse::<i32>() {
                    Ok(size @ 1..) => Some(Self::Literal(size.into(), literal.clone())),
                    Ok(0) => bail!(
                        literal,
                        "an axis of size 0 would make every such tensor empty; give the axis a \
                         name instead, which accepts any size, 0 included"
                    ),
                    _ => bail!(literal, "a literal axis has a size from 1 to {}", i32::MAX),
                }
            }
            syn::Expr::Block(block) => match block.block.stmts.as_slice() {
                [syn::Stmt::Expr(literal @ syn::Expr::Lit(_), None)] => Self::constant(literal)?,
                [syn::Stmt::Expr(formula, None)] => Some(Self::Formula(Box::new(formula.clone()))),
                _ => None,
            },
            _ => None,
        })
    }

    fn named(ty: &Type) -> Option<Self> {
        match ungrouped_type(ty) {
            Type::Infer(it) => Some(Self::Named(Ident::new("_", it.underscore_token.span))),
            Type::Slice(group) => {
                Some(Self::Group { name: type_name(&group.elem)?.clone(), rank: None })
            }
            Type::Array(group) => Some(Self::Group {
                name: type_name(&group.elem)?.clone(),
                rank: Some(bare_name(&group.len)?.clone()),
            }),
            Type::Path(path) if path.qself.is_none() && path.path.segments.len() == 1 => {
                let (name, arguments) = applied(&path.path)?;
                let inner = match arguments.as_slice() {
                    [] => return Some(Self::Named(name.clone())),
                    [GenericArgument::Type(inner)] => Self::named(inner)?,
                    _ => return None,
                };
                match inner {
                    Self::Named(axis) if name == "Each" => Some(Self::Each(axis)),
                    Self::Group { name: group, rank: None } if name == "Broadcast" => {
                        Some(Self::Broadcast(group))
                    }
                    _ => None,
                }
            }
            _ => None,
        }
    }

    pub fn name(&self) -> Option<&Ident> {
        match self {
            Self::Named(name) | Self::Each(name) => Some(name),
            _ => self.group(),
        }
    }

    /// The name of the group that it is, broadcast or not.
    pub fn group(&self) -> Option<&Ident> {
        match self {
            Self::Group { name, .. } | Self::Broadcast(name) => Some(name),
            _ => None,
        }
    }
}

impl ToTokens for TypeForm {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        self.tokens.to_tokens(tokens);
    }
}

impl ToTokens for TensorForm {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        self.tokens.to_tokens(tokens);
    }
}

impl ToTokens for AxisForm {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        match self {
            Self::Literal(_, literal) => literal.to_tokens(tokens),
            Self::Formula(formula) => formula.to_tokens(tokens),
            _ => self.name().to_tokens(tokens),
        }
    }
}
