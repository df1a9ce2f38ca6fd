//! Settles an op's type parameters at run time, from the arguments of a call.

use super::arguments::{missing, misspelt};
use super::interface::{Interface, Passing, TypeRef};
use crate::element::DType;
use crate::error::{Error, Report, Result};

/// Each type parameter's type so far, with the argument that gave it.
pub(crate) struct Types {
    interface: &'static Interface,
    fixed: Vec<Option<(DType, String)>>,
}

impl Types {
    pub(crate) fn new(interface: &'static Interface) -> Self {
        Self { interface, fixed: vec![None; interface.type_params.len()] }
    }

    pub(crate) fn are_fixed(&self) -> impl Iterator<Item = bool> {
        self.fixed.iter().map(Option::is_some)
    }

    pub(crate) fn fix_by_attribute(
        &mut self,
        position: usize,
        name: String,
        text: &str,
    ) -> Result<()> {
        let allowed = self.interface.type_params[position].allowed;
        let dtype = allowed.iter().find(|dtype| dtype.name() == text);
        let dtype = dtype.ok_or_else(|| misspelt(&name, text, &one_of(allowed)))?;
        self.fixed[position] = Some((*dtype, name));
        Ok(())
    }

    pub(crate) fn fix(&mut self, ty: TypeRef, dtype: DType, name: String) -> Result<()> {
        let rule = match ty {
            TypeRef::Fixed(needed) if needed == dtype => return Ok(()),
            TypeRef::Fixed(needed) => format!("must be {needed}"),
            TypeRef::Param(position) => {
                let param = &self.interface.type_params[position];
                match self.fixed[position].get_or_insert_with(|| (dtype, name.clone())) {
                    (other, giver) if *other != dtype => {
                        format!("`{giver}` is {other}, and both are `{}`", param.name)
                    }
                    _ if param.allowed.contains(&dtype) => return Ok(()),
                    _ => format!("must be {}", one_of(param.allowed)),
                }
            }
        };
        Err(Error::Type(Report::new(format!("`{name}` is {dtype}, but {rule}")).about(name)))
    }

    /// A parameter that nothing fixes is `f32`, unless the call `has_data` and an output needs it.
    pub(crate) fn settle(self, has_data: bool) -> Result<Vec<DType>> {
        let interface = self.interface;
        let settle = |(position, fixed): (usize, Option<(DType, String)>)| {
            let ty = TypeRef::Param(position);
            let is_needed = has_data
                && interface.outputs.iter().any(|output| output.ty == ty)
                && interface
                    .tensors()
                    .all(|(_, it)| it.ty != ty || it.passing == Passing::Optional);
            match fixed {
                Some((dtype, _)) => Ok(dtype),
                None if is_needed => {
                    let param = &interface.type_params[position];
                    Err(missing(&param.name.to_lowercase(), &one_of(param.allowed)))
                }
                // An op of a bundle may lack `f32`.
                None => match interface.type_params[position].allowed {
                    allowed @ &[first, ..] if !allowed.contains(&DType::F32) => Ok(first),
                    _ => Ok(DType::F32),
                },
            }
        };
        self.fixed.into_iter().enumerate().map(settle).collect()
    }
}

/// "one of f32, f64", or just "f32".
pub(crate) fn one_of(dtypes: &[DType]) -> String {
    let names: Vec<_> = dtypes.iter().map(|dtype| dtype.name()).collect();
    format!("{}{}", if names.len() > 1 { "one of " } else { "" }, names.join(", "))
}
