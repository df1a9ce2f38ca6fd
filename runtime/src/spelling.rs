//! Refusals of a name that was typed, with the nearest one that exists.

use std::fmt::Display;

use crate::call::Op;
use crate::error::{Error, Report, Result};

/// "did you mean ..?", if a known name is a few typing slips away.
pub fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let (slips, nearest) = known.into_iter().map(|known| (slips(name, known), known)).min()?;
    (slips <= name.len().max(nearest.len()).div_ceil(3))
        .then(|| format!("did you mean `{nearest}`?"))
}

/// `known` are the op's names of one kind, which `noun` says.
///
/// # Errors
/// If `name` is not among them.
pub fn check_known(op: &Op, noun: &str, name: &str, known: &[&str]) -> Result<()> {
    if known.contains(&name) {
        return Ok(());
    }
    let hint = suggestion(name, known.iter().copied()).unwrap_or_else(|| match known {
        [] => "the op has none".to_owned(),
        _ => format!("the op has `{}`", known.join("`, `")),
    });
    let report = Report::new(format!("there is no {noun} `{name}`; {hint}")).about(name);
    Err(Error::Argument(report).at(op.site()))
}

/// The refusal of a `name` that is not among a bundle's `ops`.
pub fn unknown_op<'a>(
    bundle: impl Display,
    name: &str,
    ops: impl IntoIterator<Item = &'a str>,
) -> Error {
    let hint = suggestion(name, ops).map(|hint| format!("; {hint}")).unwrap_or_default();
    Error::Argument(Report::new(format!("the bundle {bundle} has no op `{name}`{hint}")))
}

/// How many letters must be added, dropped, changed or swapped with a neighbour. Case does not count.
fn slips(typed: &str, known: &str) -> usize {
    strsim::osa_distance(&typed.to_lowercase(), &known.to_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_slip_counts_once() {
        let typed = ["axis", "AXIS", "axi", "aaxis", "axes", "xais", "axsi", "xasi", ""];
        assert_eq!(typed.map(|typed| slips(typed, "axis")), [0, 0, 1, 1, 1, 1, 1, 2, 4]);
    }

    #[test]
    fn only_a_near_name_is_suggested() {
        let refusal = |name| unknown_op("b", name, ["softmax", "log_softmax"]).to_string();
        assert_eq!(refusal("sofmax"), "the bundle b has no op `sofmax`; did you mean `softmax`?");
        assert_eq!(refusal("nms"), "the bundle b has no op `nms`");
    }
}
