//! Turns a manifest's op into what the runtime matches named arguments against.

use opsmith_runtime::__private::interface::*;
use opsmith_runtime::DType;

use crate::manifest::{OpRecord, ParamKindRecord, PassingRecord, TypeRecord};

fn leaked(text: &str) -> &'static str {
    text.to_owned().leak()
}

fn dtype(name: &str) -> Result<DType, String> {
    DType::from_name(name).ok_or_else(|| format!("`{name}` is no element type of this opsmith"))
}

fn type_ref(op: &OpRecord, ty: &TypeRecord) -> Result<TypeRef, String> {
    match *ty {
        TypeRecord::Fixed(ref name) => dtype(name).map(TypeRef::Fixed),
        TypeRecord::Param(position) if position < op.types.len() => Ok(TypeRef::Param(position)),
        TypeRecord::Param(position) => Err(format!("it has no type parameter {position}")),
    }
}

/// Shapes are left out, since only the bundle's library looks at them. It lives for ever, as that does.
///
/// # Errors
/// If a position or a name in `op` means nothing.
pub fn interface(op: &OpRecord) -> Result<&'static Interface, String> {
    let mut type_params = Vec::new();
    for param in &op.types {
        let allowed: Vec<_> = param.allowed.iter().map(|it| dtype(it)).collect::<Result<_, _>>()?;
        if allowed.is_empty() {
            return Err(format!("`{}` allows no type", param.name));
        }
        type_params.push(TypeParam { name: leaked(&param.name), allowed: allowed.leak() });
    }

    let (mut params, mut axes, mut argument) = (Vec::new(), Vec::new(), 0);
    for param in &op.params {
        let (name, mut arguments) = (leaked(&param.name), 1);
        let kind = match param.kind {
            ParamKindRecord::Tensor {
                ref r#type,
                passing,
                differentiable,
                no_grad,
                read_by_backward,
            } => {
                let passing = match passing {
                    PassingRecord::Plain => Passing::Plain,
                    PassingRecord::Optional => Passing::Optional,
                    PassingRecord::List => Passing::List(0),
                    PassingRecord::Mutable => Passing::Mutable,
                };
                let (ty, shape) = (type_ref(op, r#type)?, &[]);
                ParamKind::Tensor(TensorParam {
                    ty,
                    shape,
                    passing,
                    differentiable,
                    no_grad,
                    read_by_backward,
                })
            }
            ParamKindRecord::Scalar { ref r#type, length } => {
                let is_usize = matches!(r#type, TypeRecord::Fixed(name) if name == "usize");
                let ty = (!is_usize).then(|| type_ref(op, r#type)).transpose()?;
                arguments = length.map_or(1, usize::from);
                ParamKind::Scalar { ty, length: length.map(usize::from) }
            }
            ParamKindRecord::Axis => {
                ParamKind::Axis(AxisChoice { shape: &[], position: 0, reference: 0, more: 0 })
            }
            // The runtime knows for itself which types a call must state.
            ParamKindRecord::Type => continue,
            ParamKindRecord::Rank => {
                axes.push(Axis { name, kind: AxisKind::Rank });
                continue;
            }
        };
        params.push(Param { name, argument, kind });
        argument += arguments;
    }

    let mut outputs = Vec::new();
    for output in &op.outputs {
        let passing = |param: usize| Some(params.get(param)?.tensor()?.passing);
        if output.updates.is_some_and(|param| passing(param) != Some(Passing::Mutable)) {
            return Err("an output updates a parameter that is not mutable".to_owned());
        }
        let (ty, updates) = (type_ref(op, &output.r#type)?, output.updates);
        outputs.push(Output { ty, shape: &[], updates, differentiable: output.differentiable });
    }
    Ok(Box::leak(Box::new(Interface {
        name: leaked(&op.name),
        type_params: type_params.leak(),
        axes: axes.leak(),
        params: params.leak(),
        outputs: outputs.leak(),
        faults: &[],
        map: None,
    })))
}
