//! Prints the host code and the CPU kernels of an op, as Rust.
//!
//! The code is built as text, which is far quicker inside a macro than building tokens one by one.

mod code;
mod control;
mod divisors;
mod host;
mod kernel;
mod memory;
mod ranges;
mod runs;
mod scalar;
mod search;
mod transpose;

use proc_macro2::TokenStream;
use quote::quote;

use crate::Compiled;
use crate::ir::{Expr, Prim, Stmt, any_stmt};
use crate::plan::{Plan, Step};
use crate::schedule::cpu;

/// The items of an op's private module.
pub fn implementation(compiled: &Compiled) -> TokenStream {
    let plans: Vec<&Plan> = [&compiled.forward].into_iter().chain(&compiled.backward).collect();
    let mut cuda = Vec::new();
    let mut text =
        String::from("use ::opsmith::__private::{Frame, Slot, Table, TypeRef, simd::*};\n");
    text += &host::shapes("sizes", &compiled.sizes);
    text += &host::shapes("bounds", &compiled.bounds);
    let mut tables = [Vec::new(), Vec::new()];
    for ((plan, name), table) in
        plans.iter().zip(["forward_steps", "backward_steps"]).zip(&mut tables)
    {
        text += &host::steps(name, plan, cuda.len());
        plan.walk(|step| match step {
            Step::Cpu(launch) => {
                text += &kernel::print(&plan.func, launch);
                table.push(&**launch);
            }
            Step::Cuda(launch) => cuda.push(super::cuda::kernel(&plan.func, launch)),
            _ => {}
        });
    }
    if compiled.backward.is_none() {
        text += "pub fn backward_steps(_: &mut Frame<'_>) -> ::opsmith::Result<()> { Ok(()) }\n";
    }
    text += &kernel_tables(compiled, &tables);
    let malformed = "opsmith printed malformed code; please report this op";
    let items = text.parse().unwrap_or_else(|_| quote!(::core::compile_error!(#malformed);));
    quote! {
        #items
        pub const CUDA: &[::opsmith::__private::CudaKernel] = &[#(#cuda),*];
    }
}

/// Without a vector level's instructions, rounding a float is a call.
fn rounds(launch: &cpu::Launch) -> bool {
    use Prim::{Ceil, Floor, Round, RoundTiesEven, Trunc};
    any_stmt(&launch.kernel.body, &mut |stmt| {
        matches!(stmt, Stmt::Let(_, Expr::Prim(Floor | Ceil | Round | RoundTiesEven | Trunc, _)))
    })
}

fn kernel_tables(compiled: &Compiled, tables: &[Vec<&cpu::Launch>; 2]) -> String {
    let generics = kernel::Generics::of(&compiled.signature);
    let mut text = format!(
        "pub struct Kernels{}({});\nimpl{} Kernels{0} {{\n",
        generics.names, generics.marker, generics.bounds
    );
    for (name, launches) in ["FORWARD", "BACKWARD"].into_iter().zip(tables) {
        text += &format!("pub const {name}: &'static [CpuKernel] = &[\n");
        for launch in launches {
            let levels = if launch.lanes.is_empty() && !rounds(launch) { "portable" } else { "of" };
            text += &format!(
                "CpuKernel::{levels}::<{}{}>(),\n",
                kernel::type_name(launch),
                generics.names
            );
        }
        text += "];\n";
    }
    text + "}\n"
}
