//! Describes a library's ops in JSON, for its manifest.

use std::fmt::Display;

use super::library::{Export, Library};
use crate::call::interface::{AxisKind, Extent, ParamKind, Passing, TypeRef};
use crate::call::{Carried, Description, Op};

fn text(text: &str) -> String {
    let escaped = text.chars().map(|character| match character {
        '"' | '\\' => format!("\\{character}"),
        '\n' => "\\n".to_owned(),
        '\0'..' ' => format!("\\u{:04x}", u32::from(character)),
        _ => character.to_string(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

fn array(items: impl IntoIterator<Item = String>) -> String {
    format!("[{}]", Vec::from_iter(items).join(","))
}

fn nullable(value: Option<impl Display>) -> String {
    value.map_or_else(|| "null".to_owned(), |value| value.to_string())
}

/// An object, of values that print as JSON.
macro_rules! object {
    ($($name:literal: $value:expr),* $(,)?) => {
        format!("{{{}}}", [$(format!("\"{}\":{}", $name, $value)),*].join(","))
    };
}

fn ty(ty: TypeRef) -> String {
    match ty {
        TypeRef::Fixed(dtype) => text(dtype.name()),
        TypeRef::Param(position) => position.to_string(),
    }
}

fn extents(extents: &[Extent]) -> String {
    array(extents.iter().map(|extent| match extent {
        Extent::Literal(size) => size.to_string(),
        Extent::Axis(axis) => format!(r#"["axis",{axis}]"#),
        Extent::Broadcast(axis) => format!(r#"["broadcast",{axis}]"#),
    }))
}

impl Library {
    /// Its name, its version of opsmith and its ops.
    pub(super) fn contents(&self) -> String {
        let ops = self.held().map(|(export, op)| describe(export, op));
        object!("name": text(self.name), "opsmith": text(env!("CARGO_PKG_VERSION")), "ops": array(ops))
    }
}

fn describe(export: &Export, op: &Op) -> String {
    let interface = op.interface();
    let types = interface.type_params.iter().enumerate().map(|(position, param)| {
        let held = export.held(op, position).map(|dtype| text(dtype.name()));
        object!("name": text(param.name), "allowed": array(held))
    });
    let outputs = interface.outputs.iter().map(|output| {
        object! {
            "type": ty(output.ty),
            "shape": extents(output.shape),
            "updates": nullable(output.updates),
            "differentiable": output.differentiable,
        }
    });
    object! {
        "name": text(op.name()),
        "signature": text(op.signature()),
        "docs": text(op.docs()),
        "types": array(types),
        "axes": axes(op),
        "params": params(op),
        "outputs": array(outputs),
        "backward": op.has_backward(),
        "saved": array(op.carried().map(|carried| saved(op, carried))),
    }
}

fn axes(op: &Op) -> String {
    let portable = Description::of(op).portable;
    array(op.interface().axes.iter().enumerate().map(|(position, axis)| {
        let (kind, rank) = match axis.kind {
            AxisKind::Single => ("single", None),
            AxisKind::Group { rank } => ("group", rank),
            AxisKind::Rank => ("rank", None),
            AxisKind::Each => ("each", None),
            AxisKind::DataDependent => ("data", None),
        };
        let formula = |formulas: &[(usize, &str)]| {
            nullable(formulas.iter().find(|(own, _)| *own == position).map(|(_, formula)| formula))
        };
        object! {
            "name": text(axis.name),
            "kind": text(kind),
            "rank": nullable(rank),
            "size": formula(portable.sizes),
            "bound": formula(portable.bounds),
        }
    }))
}

fn params(op: &Op) -> String {
    let interface = op.interface();
    let own = interface.params.iter().map(|param| match &param.kind {
        ParamKind::Tensor(tensor) => {
            let (passing, length) = match tensor.passing {
                Passing::Plain => ("plain", None),
                Passing::Optional => ("optional", None),
                Passing::List(length) => ("list", Some(length)),
                Passing::Mutable => ("mutable", None),
            };
            object! {
                "name": text(param.name),
                "kind": text("tensor"),
                "type": ty(tensor.ty),
                "shape": extents(tensor.shape),
                "passing": text(passing),
                "length": nullable(length),
                "differentiable": tensor.differentiable,
                "no_grad": tensor.no_grad,
                "read_by_backward": tensor.read_by_backward,
            }
        }
        ParamKind::Scalar { ty: own, length } => object! {
            "name": text(param.name),
            "kind": text("scalar"),
            "type": own.map_or_else(|| text("usize"), ty),
            "length": nullable(*length),
        },
        ParamKind::Axis(choice) => object! {
            "name": text(param.name),
            "kind": text("axis"),
            "shape": extents(choice.shape),
            "position": choice.position,
            "reference": choice.reference,
            "more": choice.more,
        },
    });
    let types = op.open_types().map(|position| {
        let name = interface.type_params[position].name.to_lowercase();
        object!("name": text(&name), "kind": text("type"), "type": position)
    });
    let ranks = op.rank_axes().map(|axis| {
        let name = interface.axes[axis].name.to_lowercase();
        object!("name": text(&name), "kind": text("rank"), "axis": axis)
    });
    array(own.chain(types).chain(ranks))
}

fn saved(op: &Op, carried: Carried) -> String {
    let size = |extent: &Extent| match extent {
        Extent::Literal(size) => size.to_string(),
        Extent::Axis(axis) | Extent::Broadcast(axis) => format!(r#"["size",{axis}]"#),
    };
    let product = |extents: &[Extent]| {
        let product =
            extents.iter().map(size).reduce(|all, next| format!(r#"["mul",{all},{next}]"#));
        product.unwrap_or_else(|| "1".to_owned())
    };
    let (name, ty, shape) = match carried {
        Carried::Buffer(buffer) => {
            (buffer.name, ty(buffer.ty), buffer.shape.map_or(r#"["data"]"#.to_owned(), product))
        }
        Carried::Size(axis) => {
            (op.interface().axes[axis].name, text("u8"), size(&Extent::Axis(axis)) + ",0")
        }
        Carried::Checked => ("checked", text("u8"), "1".to_owned()),
    };
    object!("name": text(name), "type": ty, "shape": format!("[{shape}]"))
}
