//! Element types. A literal's is left open until it meets another, as in Rust.

use proc_macro2::TokenStream;
use syn::Result;

use super::{At, Checker};
use crate::ir::{DType, Ty, Value};
use crate::parse::{Form, TypeForm, bail, builtin_type, spell_type, suggestion};
use crate::signature::{Bound, ParamKind, ScalarType};

/// A compute type, or the number of one that is still open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Known(Ty),
    Open(usize),
}

impl Type {
    pub const BOOL: Self = Self::Known(Ty::BOOL);
    pub const I64: Self = Self::Known(Ty::I64);
}

/// Where an open type comes from. Where two meet, the later in this list decides.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// A callee's type parameter.
    Parameter,
    /// A literal in a callee, whose `T: Num` may be any numeric type here.
    InlinedInteger,
    InlinedFloat,
    Integer,
    Float,
}

/// What an operation asks of a type.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Anything,
    Number,
    Float,
    Integer,
    IntegerOrBool,
    /// Room for this literal.
    Holds(i64),
}

impl From<Bound> for Need {
    fn from(bound: Bound) -> Self {
        match bound {
            Bound::Float => Self::Float,
            Bound::Num => Self::Number,
            Bound::Element => Self::Anything,
        }
    }
}

#[derive(Default)]
pub struct Types {
    open: Vec<(Origin, Option<Type>)>,
    /// Needs of types that were open, with their tokens and what has the need.
    deferred: Vec<(Type, Need, TokenStream, String)>,
}

impl Types {
    pub fn fresh(&mut self, origin: Origin) -> Type {
        self.open.push((origin, None));
        Type::Open(self.open.len() - 1)
    }

    pub fn resolve(&self, mut ty: Type) -> Type {
        while let Type::Open(number) = ty
            && let Some(next) = self.open[number].1
        {
            ty = next;
        }
        ty
    }

    fn origin(&self, ty: Type) -> Option<Origin> {
        match self.resolve(ty) {
            Type::Open(number) => Some(self.open[number].0),
            Type::Known(_) => None,
        }
    }
}

impl Checker {
    pub(super) fn type_of(&self, value: Value) -> Type {
        self.types.resolve(self.facts[value.index()].ty)
    }

    /// The type that a name means, before half types are widened.
    pub(super) fn element_type(&self, name: &syn::Ident) -> Option<Type> {
        let declared = self.frame.types.get(&name.to_string()).copied();
        declared.or_else(|| Some(Type::Known(Ty::Fixed(builtin_type(name)?))))
    }

    /// The element type that `form` names, before half types are widened.
    pub(super) fn stored_type(&mut self, form: &TypeForm) -> Result<Type> {
        let name = match &form.form {
            Form::Inferred => return Ok(self.types.fresh(Origin::Parameter)),
            Form::Named(name) => name,
            _ => bail!(form, "`{}` is not an element type", spell_type(form)),
        };
        self.element_type(name).ok_or_else(|| {
            let text = name.to_string();
            let hint = suggestion(&text, self.frame.types.keys()).unwrap_or_else(|| {
                if text.starts_with(char::is_uppercase) && !self.frame.axes.contains_key(&text) {
                    format!("; to be generic, declare it: `fn {}<{name}: Float>`", self.frame.name)
                } else {
                    "; those are f16, bf16, f32, f64, u8, i32, i64 and bool".to_owned()
                }
            });
            syn::Error::new_spanned(name, format!("`{name}` is not an element type{hint}"))
        })
    }

    pub(super) fn scalar_type(&mut self, form: &TypeForm) -> Result<Type> {
        Ok(widened(self.stored_type(form)?))
    }

    pub(super) fn literal_type(&mut self, is_float: bool) -> Type {
        self.types.fresh(match (is_float, self.is_inlined()) {
            (false, false) => Origin::Integer,
            (true, false) => Origin::Float,
            (false, true) => Origin::InlinedInteger,
            (true, true) => Origin::InlinedFloat,
        })
    }

    /// Makes two types one, if they can be.
    pub(super) fn unify(&mut self, left: Type, right: Type) -> bool {
        let (number, other) = match (self.types.resolve(left), self.types.resolve(right)) {
            (left, right) if left == right => return true,
            (Type::Known(_), Type::Known(_)) => return false,
            (Type::Open(number), Type::Known(ty)) | (Type::Known(ty), Type::Open(number)) => {
                if !self.admits(self.types.open[number].0, ty) {
                    return false;
                }
                (number, Type::Known(ty))
            }
            (Type::Open(left), Type::Open(right)) => {
                let origins = (self.types.open[left].0, self.types.open[right].0);
                match origins {
                    (Origin::Integer, Origin::Float) | (Origin::Float, Origin::Integer) => {
                        return false;
                    }
                    _ if origins.0 < origins.1 => (left, Type::Open(right)),
                    _ => (right, Type::Open(left)),
                }
            }
        };
        self.types.open[number].1 = Some(other);
        true
    }

    fn admits(&self, origin: Origin, ty: Ty) -> bool {
        let is_number = self.meets(ty, Need::Number);
        match origin {
            Origin::Parameter => true,
            Origin::InlinedInteger | Origin::InlinedFloat => is_number,
            Origin::Integer => is_number && !self.meets(ty, Need::Float),
            Origin::Float => is_number && !self.meets(ty, Need::Integer),
        }
    }

    fn meets(&self, ty: Ty, need: Need) -> bool {
        let signature = &self.func.signature;
        let is_integer = matches!(ty, Ty::Fixed(DType::U8 | DType::I32 | DType::I64));
        match (need, ty) {
            (Need::Number, Ty::Param(at)) => signature.type_params[at].bound != Bound::Element,
            (Need::Number, _) => ty != Ty::BOOL,
            (Need::Float, _) => signature.is_float(ty),
            (Need::Integer, _) => is_integer,
            (Need::IntegerOrBool, _) => is_integer || ty == Ty::BOOL,
            (Need::Holds(value), Ty::Fixed(DType::U8)) => u8::try_from(value).is_ok(),
            (Need::Holds(value), Ty::Fixed(DType::I32)) => i32::try_from(value).is_ok(),
            (Need::Holds(_) | Need::Anything, _) => true,
        }
    }

    /// Whether `ty` is settled and meets `need` in every call.
    pub(super) fn surely(&self, ty: Type, need: Need) -> bool {
        matches!(self.types.resolve(ty), Type::Known(ty) if self.meets(ty, need))
    }

    /// Refuses `ty` unless it meets the need of `what`, now or when it is settled.
    pub(super) fn need(&mut self, ty: Type, need: Need, at: At, what: &str) -> Result<()> {
        let known = match self.types.resolve(ty) {
            Type::Known(known) if self.meets(known, need) => return Ok(()),
            Type::Known(known) => known,
            Type::Open(_) => {
                self.types.deferred.push((ty, need, at.to_token_stream(), what.to_owned()));
                return Ok(());
            }
        };
        let name = self.type_name(known);
        let (wanted, bound) = match need {
            Need::Holds(value) => bail!(at, "{value} does not fit in `{name}`"),
            Need::Float => ("a float", Some("Float")),
            Need::Number | Need::Anything => ("a number", Some("Num")),
            Need::Integer => ("an integer", None),
            Need::IntegerOrBool => ("an integer or a `bool`", None),
        };
        if let (Ty::Param(_), Some(bound)) = (known, bound) {
            bail!(
                at,
                "{what} needs {wanted}, which `{name}` may not be; declare `{name}: {bound}`"
            );
        }
        let target = self.type_name(if bound.is_some() { self.default_float() } else { Ty::I64 });
        bail!(at, "{what} needs {wanted}, but this is `{name}`; convert it with `as {target}`")
    }

    /// Refuses `what`, of type `found`, unless it can have type `expected`.
    pub(super) fn expect(&mut self, expected: Type, found: Type, at: At, what: &str) -> Result<()> {
        if self.unify(expected, found) {
            return Ok(());
        }
        let fix = self.conversion(expected, found);
        let (expected, found) = (self.describe_type(expected), self.describe_type(found));
        bail!(at, "{what} must be {expected}, but this is {found}; {fix}")
    }

    /// Refuses the operands of `what` unless they can have one type.
    pub(super) fn same_type(&mut self, left: Type, right: Type, at: At, what: &str) -> Result<()> {
        if self.unify(left, right) {
            return Ok(());
        }
        let rank = |ty: Type| match self.types.resolve(ty) {
            Type::Known(known) => {
                (1, self.meets(known, Need::Float), matches!(known, Ty::Param(_)))
            }
            Type::Open(_) => (0, self.types.origin(ty) == Some(Origin::Float), false),
        };
        let (kept, changed) = if rank(left) >= rank(right) { (left, right) } else { (right, left) };
        let fix = self.conversion(kept, changed);
        bail!(
            at,
            "{what} mixes {} and {}; {fix}",
            self.describe_type(left),
            self.describe_type(right)
        )
    }

    /// How to get from one type to the other.
    fn conversion(&self, to: Type, from: Type) -> String {
        let target = self.settled(to);
        match self.types.origin(from) {
            _ if target == Ty::BOOL => "compare it with `!=`, `<` or the like".to_owned(),
            Some(Origin::Integer) if self.meets(target, Need::Float) => {
                "write the literal with a point, as in `2.0`".to_owned()
            }
            Some(_) => format!("convert the literal with `as {}`", self.type_name(target)),
            None => format!(
                "convert the {} with `as {}`",
                self.describe_type(from),
                self.type_name(target)
            ),
        }
    }

    fn type_name(&self, ty: Ty) -> String {
        match ty {
            Ty::Fixed(dtype) => dtype.name().to_owned(),
            Ty::Param(position) => self.func.signature.type_params[position].name.to_string(),
        }
    }

    fn describe_type(&self, ty: Type) -> String {
        match self.types.origin(ty) {
            Some(Origin::Integer | Origin::InlinedInteger) => "an integer".to_owned(),
            Some(_) => "a float".to_owned(),
            None => format!("`{}`", self.type_name(self.settled(ty))),
        }
    }

    /// The op's first float type.
    fn default_float(&self) -> Ty {
        let signature = &self.func.signature;
        let of_params = signature.params.iter().filter_map(|param| match &param.kind {
            ParamKind::Tensor(tensor) => Some(tensor.ty),
            ParamKind::Scalar { ty: ScalarType::Element(ty), .. } => Some(*ty),
            _ => None,
        });
        let mut types = of_params.chain((0..signature.type_params.len()).map(Ty::Param));
        types.find(|&ty| signature.is_float(ty)).map_or(Ty::F32, Ty::compute)
    }

    /// What `ty` is, or will be if it meets no other.
    pub(super) fn settled(&self, ty: Type) -> Ty {
        match (self.types.resolve(ty), self.types.origin(ty)) {
            (Type::Known(ty), _) => ty,
            (_, Some(Origin::Integer | Origin::InlinedInteger)) => Ty::I64,
            _ => self.default_float(),
        }
    }

    /// The number of deferred needs, to give to [`Self::blame_call`].
    pub(super) fn deferred_needs(&self) -> usize {
        self.types.deferred.len()
    }

    /// Moves the needs from `first` on to a call, since a callee's tokens are not in view.
    pub(super) fn blame_call(&mut self, first: usize, call: At) {
        self.types.deferred[first..].iter_mut().for_each(|need| need.2 = call.to_token_stream());
    }

    /// Gives every value and buffer its final type.
    pub(super) fn settle_types(&mut self) -> Result<()> {
        for (ty, need, tokens, what) in std::mem::take(&mut self.types.deferred) {
            self.need(Type::Known(self.settled(ty)), need, &tokens, &what)?;
        }
        for number in 0..self.facts.len() {
            self.func.values[number].ty = self.settled(self.facts[number].ty);
        }
        for number in 0..self.buffers.len() {
            self.func.buffers[number].ty = self.settled(self.buffers[number].ty);
        }
        Ok(())
    }
}

/// The type that a value of type `ty` is held in.
pub fn widened(ty: Type) -> Type {
    match ty {
        Type::Known(ty) => Type::Known(ty.compute()),
        open => open,
    }
}
