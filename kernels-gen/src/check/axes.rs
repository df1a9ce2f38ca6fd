//! Axes: their names, their sizes, and when two are the same.

use syn::{Ident, Result};

use super::types::Type;
use super::value::{Binding, Dim, Val};
use super::{At, Checker};
use crate::ir::{AxisId, Expr, Extent, Fault, Place, Prim, Query, Stmt, Table, Value};
use crate::parse::{AxisForm, bail, suggestion};
use crate::signature::{Axis, AxisKind, Passing};

impl Checker {
    pub(super) fn new_axis(&mut self, name: String, kind: AxisKind) -> AxisId {
        self.func.signature.axes.push(Axis { name, kind });
        AxisId(self.func.signature.axes.len() - 1)
    }

    pub(super) fn axis_kind(&self, axis: AxisId) -> AxisKind {
        self.func.signature.axis(axis).kind
    }

    pub(super) fn defined_axis(&self, name: &Ident) -> Option<Dim> {
        self.frame.axes.get(&name.to_string()).cloned()
    }

    /// The axis that a name means: one of the function's, or a constant size.
    pub(super) fn axis_named(&self, name: &Ident) -> Result<Dim> {
        let text = name.to_string();
        let absent = self.absent_axis(name)?;
        match (self.defined_axis(name).or(absent), self.scope.get(&text)) {
            (Some(Dim::Each(_)), _) => bail!(
                name,
                "`{name}` has a size for each item of its list; write `{name}[l]` for one, and \
                 `(0..{name}[l]).sum(|i| ..)` to loop over it"
            ),
            (Some(dim), _) => Ok(dim),
            (
                None,
                Some(Binding::Fixed(Val::Scalar(size)) | Binding::Constant(Val::Scalar(size))),
            ) => match self.known(size.value) {
                Some(size @ 1..) => Ok(Dim::Literal(size)),
                _ => {
                    bail!(name, "`{name}` is a number, not an axis; make one: `dim!(K = {name});`")
                }
            },
            _ => Err(self.undefined_axis(name)),
        }
    }

    pub(super) fn undefined_axis(&self, name: &Ident) -> syn::Error {
        let hint = suggestion(&name.to_string(), self.frame.axes.keys()).unwrap_or_else(|| {
            let mut unnamed = self.sizes.unnamed.iter();
            if unnamed.any(|axis| self.axis_kind(*axis) == AxisKind::DataDependent) {
                return format!(
                    "; name it where it is made: `let kept: Tensor<i64, {name}> = filter(..);`"
                );
            }
            format!("; give it to an input, or compute it in the body with `dim!({name} = ..);`")
        });
        syn::Error::new_spanned(name, format!("nothing defines the axis `{name}`{hint}"))
    }

    /// The one axis in the `::<K>` of a call, if there is one.
    pub(super) fn axis_argument(path: &syn::Path) -> Result<Option<AxisForm>> {
        match path.segments.last().map(|last| &last.arguments) {
            Some(syn::PathArguments::AngleBracketed(list)) if list.args.len() == 1 => {
                AxisForm::parse(&list.args[0]).map(Some)
            }
            Some(syn::PathArguments::None) | None => Ok(None),
            Some(other) => bail!(other, "this takes one axis, as in `::<K>`"),
        }
    }

    /// The axis that `form` means, where it cannot introduce a name.
    pub(super) fn axis_of_form(&mut self, form: &AxisForm) -> Result<Dim> {
        match form {
            AxisForm::Literal(size, _) => Ok(Dim::Literal(*size)),
            AxisForm::Formula(formula) => self.formula_axis(formula),
            AxisForm::Named(name) | AxisForm::Group { name, .. } => self.axis_named(name),
            AxisForm::Broadcast(_) => bail!(form, "only a parameter can be `Broadcast`"),
            AxisForm::Each(_) => bail!(form, "`Each` stands only in a list: `&[Tensor<T, ..>; L]`"),
        }
    }

    /// Gives `dim` the author's name for it.
    pub(super) fn name_axis(&mut self, name: &Ident, dim: Dim) -> Result<()> {
        if self.element_type(name).is_some() {
            bail!(name, "`{name}` is an element type, so it cannot name an axis");
        }
        if let Dim::Axis(axis) = dim
            && self.sizes.unnamed.contains(&axis)
        {
            self.func.signature.axes[axis.index()].name = name.to_string();
            if !self.is_inlined() {
                self.sizes.unnamed.remove(&axis);
            }
        }
        self.frame.axes.insert(name.to_string(), dim);
        Ok(())
    }

    pub(super) fn is_group(&self, dim: &Dim) -> bool {
        match dim {
            Dim::Axis(axis) => matches!(self.axis_kind(*axis), AxisKind::Group { .. }),
            other => matches!(other, Dim::Product(_)),
        }
    }

    /// Whether a construct made the axis, and the op's author has given it no name.
    pub(super) fn is_unnamed(&self, dim: &Dim) -> bool {
        matches!(dim, Dim::Axis(axis) if self.sizes.unnamed.contains(axis))
    }

    pub(super) fn is_computed(&self, dim: &Dim) -> bool {
        match dim {
            Dim::Axis(axis) => self.sizes.computed.contains(axis),
            other => matches!(other, Dim::Literal(_) | Dim::Member(..)),
        }
    }

    /// Whether the current function has a name for the axis.
    pub(super) fn is_named(&self, dim: &Dim) -> bool {
        match dim {
            Dim::Axis(_) => self.frame.axes.values().any(|named| named == dim),
            other => matches!(other, Dim::Item(..)),
        }
    }

    pub(super) fn dim_name(&self, dim: &Dim) -> String {
        match dim {
            Dim::Literal(size) => size.to_string(),
            Dim::Axis(axis) | Dim::Each(axis) | Dim::Item(axis, _) => {
                self.func.signature.axis(*axis).name.clone()
            }
            Dim::Product(members) => self.shape_name(members),
            Dim::Member(group, _) => format!("{}::SIZES[..]", self.dim_name(group)),
        }
    }

    /// Axes as a type lists them: `[B], D`.
    pub(super) fn shape_name(&self, shape: &[Dim]) -> String {
        let name = |dim: &Dim| match dim {
            Dim::Axis(_) if self.is_group(dim) => format!("[{}]", self.dim_name(dim)),
            _ => self.dim_name(dim),
        };
        shape.iter().map(name).collect::<Vec<_>>().join(", ")
    }

    /// "2 axes (`N, 4`)"
    pub(super) fn describe_shape(&self, shape: &[Dim]) -> String {
        match shape.len() {
            0 => "no axes".to_owned(),
            1 => format!("1 axis (`{}`)", self.shape_name(shape)),
            rank => format!("{rank} axes (`{}`)", self.shape_name(shape)),
        }
    }

    /// The length of the list that has an `Each` axis.
    pub(super) fn list_length(&self, each: AxisId) -> Option<Dim> {
        let AxisKind::Each { list } = self.axis_kind(each) else { return None };
        let Passing::List(length) = self.func.signature.tensor(list)?.passing else { return None };
        Some(Dim::Axis(length))
    }

    /// The size of an axis. That of an `Each` axis is its total over the list.
    pub(super) fn size(&mut self, dim: &Dim) -> Value {
        let expr = match dim {
            Dim::Literal(size) => Expr::Literal(crate::ir::Literal::Int(*size)),
            Dim::Axis(axis) => Expr::Query(Query::Size(*axis)),
            Dim::Item(axis, item) => Expr::Lookup(Table::ItemSizes(*axis), *item),
            Dim::Each(axis) => {
                let length = self.list_length(*axis).unwrap_or(Dim::Literal(0));
                Expr::Lookup(Table::ItemStarts(*axis), self.size(&length))
            }
            Dim::Member(group, member) => {
                let size = self.member_size(group, *member);
                self.facts[size.index()].size_of = Some(dim.clone());
                return size;
            }
            Dim::Product(members) => match members.split_last() {
                None => Expr::Literal(crate::ir::Literal::Int(1)),
                Some((last, rest)) => {
                    Expr::Prim(Prim::Mul, vec![self.size(&Dim::group(rest)), self.size(last)])
                }
            },
        };
        let size = self.emit(Type::I64, expr);
        self.facts[size.index()].size_of = Some(dim.clone());
        size
    }

    /// The extents of a buffer with these axes.
    pub(super) fn extents(&self, shape: &[Dim], at: At) -> Result<Vec<Extent>> {
        let extent = |dim: &Dim| match dim {
            Dim::Literal(size) => Ok(Extent::Literal(*size)),
            Dim::Axis(axis) | Dim::Each(axis) => Ok(Extent::Axis(*axis)),
            _ => bail!(
                at,
                "a tensor cannot be built over `{}`, whose size varies; reduce over it, or lay \
                 the items end to end with `op::join`",
                self.dim_name(dim)
            ),
        };
        Dim::leaves(shape).iter().map(extent).collect()
    }

    /// How a run-time message names an axis: by the first parameter that has it.
    pub(super) fn place_of(&self, dim: &Dim) -> Place {
        let signature = &self.func.signature;
        let described = Place::Described(format!("the axis `{}`", self.dim_name(dim)));
        let axis = match dim {
            Dim::Axis(axis) | Dim::Item(axis, _) => *axis,
            Dim::Member(group, _) if matches!(**group, Dim::Axis(_)) => {
                return self.place_of(group);
            }
            _ => return described,
        };
        let in_param = |(param, tensor): (usize, &crate::signature::TensorParam)| {
            if tensor.passing == Passing::List(axis) {
                let name = &signature.params[param].name;
                return Some(Place::Described(format!("the list `{name}`")));
            }
            let position = tensor.shape.iter().position(|extent| *extent == Extent::Axis(axis))?;
            Some(Place::Param { param, position })
        };
        let (optional, given): (Vec<_>, Vec<_>) =
            signature.tensors().partition(|(_, tensor)| tensor.passing == Passing::Optional);
        given.into_iter().chain(optional).find_map(in_param).unwrap_or(described)
    }

    /// Refuses the call if an axis is empty.
    pub(super) fn check_not_empty(&mut self, dim: &Dim, lacks: Option<&str>) {
        for leaf in Dim::leaves(std::slice::from_ref(dim)) {
            if !matches!(leaf, Dim::Literal(1..)) {
                let operands = [self.size(&leaf), self.i64(0)];
                let holds = self.prim(Prim::Gt, operands);
                let (place, lacks) = (Some(self.place_of(&leaf)), lacks.map(str::to_owned));
                self.check(holds, Fault::Empty { place, lacks }, Vec::new());
            }
        }
    }

    /// Whether `found` may stand for `expected`. Computed axes may, and the call checks them.
    pub(super) fn match_axes(&mut self, expected: &Dim, found: &Dim, at: At) -> Result<bool> {
        if expected == found {
            return Ok(true);
        }
        let is_single = |dim: &Dim| !self.is_group(dim) && !matches!(dim, Dim::Each(_));
        let may_agree = match (expected, found) {
            (Dim::Literal(_), Dim::Literal(_)) => false,
            _ if !is_single(expected) || !is_single(found) => false,
            _ if self.is_computed(expected) && self.is_computed(found) => true,
            _ => self.is_inlined() || self.is_unnamed(expected) || self.is_unnamed(found),
        };
        if may_agree {
            let size = self.size(found);
            self.check_size(expected, size, &self.dim_name(found), at)?;
        }
        Ok(may_agree)
    }

    /// Refuses the call unless an axis has the size that `formula` describes.
    pub(super) fn check_size(
        &mut self,
        dim: &Dim,
        size: Value,
        formula: &str,
        at: At,
    ) -> Result<()> {
        if let Dim::Axis(axis) = *dim
            && !self.is_group(dim)
            && self.nesting.branches == 0
            && let Ok(hoisted) = self.hoist(size, at)
        {
            self.top.push(Stmt::Bind { axis, size: hoisted.value });
            return Ok(());
        }
        let actual = self.size(dim);
        if let (Some(actual), Some(size), 0) =
            (self.known(actual), self.known(size), self.nesting.branches)
            && actual != size
        {
            bail!(at, "`{formula}` is {size}, but the axis has size {actual}");
        }
        let holds = self.prim(Prim::Eq, [actual, size]);
        let parts = vec![
            format!("the axis `{}` has size ", self.dim_name(dim)),
            format!(", but `{formula}` is "),
            String::new(),
        ];
        self.check(holds, Fault::Require { parts }, vec![actual, size]);
        Ok(())
    }
}
