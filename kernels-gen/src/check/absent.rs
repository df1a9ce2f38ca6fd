//! The axes that only optional parameters of a callee have. A call makes them empty if those are
//! absent, and so must inlining, where an absent argument may still be a view with a size.

use std::collections::{BTreeMap, BTreeSet};

use syn::{Ident, Result};

use super::value::{Dim, Optional, Val};
use super::{At, Checker};
use crate::ir::{Expr, Extent, Query, Value};
use crate::parse::{Definition, Form, bail};
use crate::signature::Passing;

pub enum OptionalAxis {
    /// Each argument that has it is `None`. It is this empty axis, unless the body gives it a size.
    Absent(Dim),
    /// The caller's axis stands for it only where one of these holds.
    Guarded(Vec<Value>),
}

impl Checker {
    pub(super) fn find_optional_axes(
        &mut self,
        callee: &Definition,
        arguments: &[Val],
        at: At,
    ) -> Result<()> {
        let (mut tests, mut given) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
        given.extend(callee.ranks().into_iter().map(ToString::to_string));
        for (param, argument) in callee.params.iter().zip(arguments) {
            if let Form::List(_, length) = &param.ty.form {
                given.insert(length.to_string());
            }
            for name in param.ty.axis_names() {
                match argument {
                    Val::Option(Optional::None) => _ = tests.entry(name).or_default(),
                    Val::Option(Optional::Maybe(test, _)) => {
                        tests.entry(name).or_default().push(*test);
                    }
                    _ => _ = given.insert(name),
                }
            }
        }
        for (name, tests) in tests.into_iter().filter(|(name, _)| !given.contains(name)) {
            let axis = match self.frame.axes.get(&name) {
                Some(dim) if self.is_empty_unless(dim, &tests) => continue,
                Some(_) => OptionalAxis::Guarded(tests),
                None => {
                    let zero = self.i64(0);
                    OptionalAxis::Absent(self.sized_axis(zero, name.clone(), at)?)
                }
            };
            self.frame.optional_axes.insert(name, axis);
        }
        Ok(())
    }

    /// Whether `tests` ask for all the inputs of the op that have an axis.
    fn is_empty_unless(&self, dim: &Dim, tests: &[Value]) -> bool {
        let Dim::Axis(axis) = *dim else { return false };
        let is_tested = |param| {
            let present = Some(Expr::Query(Query::Present(param)));
            tests.iter().any(|test| self.facts[test.index()].formula == present)
        };
        let mut owners = self
            .func
            .signature
            .tensors()
            .filter(|(_, it)| {
                it.shape.contains(&Extent::Axis(axis)) || it.passing == Passing::List(axis)
            })
            .peekable();
        !self.is_computed(dim) && owners.peek().is_some() && owners.all(|(it, _)| is_tested(it))
    }

    /// The empty axis that a name means. Refuses one that may or may not be empty here.
    pub(super) fn absent_axis(&self, name: &Ident) -> Result<Option<Dim>> {
        match self.frame.optional_axes.get(&name.to_string()) {
            Some(OptionalAxis::Absent(dim)) => Ok(Some(dim.clone())),
            Some(OptionalAxis::Guarded(tests))
                if !tests.iter().any(|test| self.conditions.contains(test)) =>
            {
                bail!(
                    name,
                    "it uses the axis `{name}` also where the input that has it is absent; call it \
                     with `Some(..)` in one arm of an `if`, and with `None` in the other"
                )
            }
            _ => Ok(None),
        }
    }
}
