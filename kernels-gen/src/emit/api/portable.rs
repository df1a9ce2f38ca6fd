//! Prints what another framework must know to carry a call from its forward to its backward.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::TokenStream;
use quote::quote;

use super::interface::{extents, type_ref};
use super::{option, private};
use crate::compile::Compiled;
use crate::emit::formula;
use crate::ir::{AxisId, Extent, Intrinsic, IntrinsicKind, Role, Stmt};
use crate::plan::Step;
use crate::signature::Passing;

/// A constant expression of the runtime's `Portable`.
pub(super) fn print(compiled: &Compiled) -> TokenStream {
    let (mut counted, mut late) = (BTreeSet::new(), BTreeSet::new());
    compiled.forward.walk(|step| match *step {
        Step::Host(Stmt::Intrinsic(Intrinsic {
            kind: IntrinsicKind::Compact { count }, ..
        })) => {
            counted.insert(count);
            late.insert(count);
        }
        Step::Host(Stmt::Bind { axis, .. }) => _ = late.insert(axis),
        _ => {}
    });

    let mut sizes = formula::of_axes(&compiled.sizes);
    let mut bounds = BTreeMap::new();
    for (axis, formula) in formula::of_axes(&compiled.bounds) {
        let formulas = if counted.contains(&axis) { &mut bounds } else { &mut sizes };
        formulas.entry(axis).or_insert(formula);
    }
    let [sizes, bounds] = [sizes, bounds].map(|formulas| {
        let pairs = formulas.iter().map(|(AxisId(axis), formula)| quote!((#axis, #formula)));
        quote!(&[#(#pairs),*])
    });

    let is_given = |axis: &AxisId| {
        let mut tensors = compiled.signature.tensors().map(|(_, tensor)| tensor);
        tensors.any(|it| it.passing == Passing::Plain && it.shape.contains(&Extent::Axis(*axis)))
    };
    let late = late.iter().filter(|axis| !is_given(axis)).map(|axis| axis.index());
    let buffers = compiled.saved.iter().map(|&buffer| &compiled.forward.func[buffer]);
    let saved = buffers.filter_map(|buffer| {
        let Role::Saved(number) = buffer.role else { return None };
        let is_known = |extent: &Extent| !matches!(extent, Extent::Value(_));
        let shape = option(buffer.shape.iter().all(is_known).then(|| extents(&buffer.shape)));
        let (name, ty) = (&buffer.name, type_ref(buffer.ty));
        Some(quote!(SavedBuffer { name: #name, number: #number, ty: #ty, shape: #shape }))
    });
    let (private, checks_data) = (private(), compiled.checks_data);
    quote! {{
        use #private::interface::*;
        &Portable {
            sizes: #sizes,
            bounds: #bounds,
            saved: &[#(#saved),*],
            late_axes: &[#(#late),*],
            checks_data: #checks_data,
        }
    }}
}

/// That of an op with an error.
pub(super) fn none() -> TokenStream {
    let private = private();
    quote!(&#private::interface::Portable::NONE)
}
