//! Matches the names that a user typed to ops and their parameters.

use std::collections::BTreeMap;
use std::str::FromStr;

use opsmith::__private::check_known;
use opsmith::{Arguments, Op, ParamKind};

use crate::Result;

pub const ATTRIBUTE: &str = "A scalar argument, spelled as 0.5, 1e-05, -1, true, 7,7 or f16";

/// `NAME=VALUE` on the command line.
#[derive(Clone)]
pub struct Assignment {
    pub name: String,
    pub value: String,
}

impl FromStr for Assignment {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let (name, value) = text.split_once('=').ok_or("it has no `=` after the name")?;
        Ok(Self { name: name.to_owned(), value: value.to_owned() })
    }
}

/// The number in a name such as `xs.3`, given its stem. It has one spelling: `xs.03` is not it.
pub fn number_after(stem: &str, name: &str) -> Option<usize> {
    let digits = name.strip_prefix(stem)?.strip_prefix('.')?;
    digits.parse().ok().filter(|number: &usize| number.to_string() == digits)
}

/// Gathers named inputs, of which `xs.0` and `xs.1` make the list `xs`, and attributes.
pub fn arguments<Input>(
    op: &Op,
    inputs: Vec<(String, Input)>,
    attributes: &[Assignment],
) -> Result<Arguments<Input>> {
    let params = op.params();
    let (mut tensors, mut scalars, mut lists) = (Vec::new(), Vec::new(), BTreeMap::new());
    for param in &params {
        let name = param.name.as_str();
        match param.kind {
            ParamKind::Tensor { list, .. } => {
                tensors.push(name);
                lists.extend(list.then(|| (name, BTreeMap::new())));
            }
            _ => scalars.push(name),
        }
    }

    let mut arguments = Arguments::new();
    for Assignment { name, value } in attributes {
        check_known(op, "attribute", name, &scalars)?;
        arguments = arguments.attribute(name, value);
    }
    let refusal = |cause: String| Err(format!("{}: {cause}", op.name()).into());
    for (name, input) in inputs {
        if lists.contains_key(name.as_str()) {
            return refusal(format!("`{name}` is a list, whose items are `{name}.0` and so on"));
        }
        match lists.iter_mut().find_map(|(list, items)| Some((number_after(list, &name)?, items))) {
            Some((number, items)) => {
                if items.insert(number, input).is_some() {
                    return refusal(format!("`{name}` is given twice"));
                }
            }
            None => {
                check_known(op, "input", &name, &tensors)?;
                arguments = arguments.input(&name, input);
            }
        }
    }
    for (list, items) in lists {
        if let Some(gap) = (0..items.len().max(1)).find(|number| !items.contains_key(number)) {
            return refusal(format!("the input `{list}.{gap}` is missing"));
        }
        arguments = arguments.list(list, items.into_values());
    }
    Ok(arguments)
}
