//! Printing a tensor's values.

use std::fmt;

use super::DynTensor;
use super::slice::Entry;
use crate::element::{DType, Element, bf16, f16};
use crate::error::Site;

/// A tensor with more elements shows only the ends of each long axis.
const SHOWN_IN_FULL: usize = 1000;
const EDGE: usize = 3;

/// Nested brackets, a row to a line. A precision, as in `{:.3}`, applies to each element.
impl fmt::Display for DynTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.layout.count() {
            0 => write!(f, "[] of shape {:?}", self.shape()),
            count => write_nested(f, &self.detach(), 0, count > SHOWN_IN_FULL),
        }
    }
}

fn write_nested(
    f: &mut fmt::Formatter<'_>,
    tensor: &DynTensor,
    depth: usize,
    elide: bool,
) -> fmt::Result {
    let Some(&size) = tensor.shape().first() else { return write_element(f, tensor) };
    let separator = match tensor.shape().len() {
        1 => ", ".to_owned(),
        _ => format!(",\n{}", " ".repeat(depth + 1)),
    };
    let hidden = if elide && size > 2 * EDGE { EDGE..size - EDGE } else { size..size };
    f.write_str("[")?;
    for position in (0..hidden.start).chain(hidden.end..size) {
        if position == hidden.end {
            write!(f, "{separator}...")?;
        }
        if position > 0 {
            f.write_str(&separator)?;
        }
        let layout = tensor.layout.sliced(&[Entry::At(position as i64)]).map_err(|_| fmt::Error)?;
        write_nested(f, &tensor.view(layout), depth + 1, elide)?;
    }
    f.write_str("]")
}

fn write_element(f: &mut fmt::Formatter<'_>, scalar: &DynTensor) -> fmt::Result {
    fn write<T: Element>(f: &mut fmt::Formatter<'_>, scalar: &DynTensor) -> fmt::Result {
        match scalar.to_host::<T>(Site { op: "fmt", location: None }) {
            Ok(values) => fmt::Debug::fmt(&values[0], f),
            Err(error) => write!(f, "<{}>", error.report().message()),
        }
    }
    match scalar.dtype {
        DType::F16 => write::<f16>(f, scalar),
        DType::BF16 => write::<bf16>(f, scalar),
        DType::F32 => write::<f32>(f, scalar),
        DType::F64 => write::<f64>(f, scalar),
        DType::U8 => write::<u8>(f, scalar),
        DType::I32 => write::<i32>(f, scalar),
        DType::I64 => write::<i64>(f, scalar),
        DType::Bool => write::<bool>(f, scalar),
    }
}
