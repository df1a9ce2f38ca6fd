//! The gradient of a stretched input is summed after the kernel. In a half type its terms are kept
//! in `f32` until then, so that it is rounded once.

use super::on_host;
use crate::ir::{
    Branch, Buffer, BufferId, Builder, DType, Extent, Func, Prim, Query, Role, Stmt, Store, Ty,
    Value, rewrite_stmts,
};
use crate::plan::Step;

pub fn keep_terms_wide(func: &mut Func, steps: &mut Vec<Step>) {
    let mut flags = Vec::new();
    for gradient in func.buffer_ids() {
        let Buffer { role: Role::Gradient(param), ty, .. } = func[gradient] else { continue };
        let is_broadcast = func.signature.tensors().any(|(at, tensor)| {
            at == param && tensor.shape.iter().any(|extent| matches!(extent, Extent::Broadcast(_)))
        });
        // A product stores such a gradient summed, in the input's own shape.
        let is_summed = func[gradient].shape.iter().any(|it| matches!(it, Extent::Broadcast(_)));
        if !is_broadcast
            || is_summed
            || func.is_list(gradient)
            || !matches!(ty, Ty::Param(_) | Ty::Fixed(DType::F16 | DType::BF16))
        {
            continue;
        }
        let is_wide = on_host(func, &mut flags, |host| {
            let bytes = host.query(Query::ElementBytes(ty));
            let tests = [host.with(Prim::Eq, bytes, 2), host.query(Query::Stretched(param))];
            host.prim(Prim::And, tests)
        });
        let terms = func.new_buffer(Buffer {
            name: format!("{}_terms", func[gradient].name),
            role: Role::Terms(param),
            ..func[gradient].clone()
        });
        redirect(func, steps, gradient, terms, is_wide);
    }
    steps.splice(0..0, flags);
}

fn redirect(
    func: &mut Func,
    steps: &mut [Step],
    gradient: BufferId,
    terms: BufferId,
    is_wide: Value,
) {
    for step in steps {
        match step {
            &mut Step::Host(Stmt::Alloc { buffer, zeroed }) if buffer == gradient => {
                let arms = [terms, gradient]
                    .map(|buffer| vec![Step::Host(Stmt::Alloc { buffer, zeroed })]);
                *step = Step::If { condition: is_wide, arms };
            }
            Step::Nest(nest) => {
                let mut builder = Builder::new(func);
                rewrite_stmts(
                    &mut builder,
                    std::mem::take(&mut nest.body),
                    &mut |builder, stmt| match stmt {
                        Stmt::Store(store) if store.buffer == gradient => {
                            let arms = [terms, gradient]
                                .map(|buffer| vec![Stmt::Store(Store { buffer, ..store.clone() })]);
                            builder.push(Stmt::If(Branch {
                                condition: is_wide,
                                arms,
                                merges: Vec::new(),
                            }));
                        }
                        other => builder.push(other),
                    },
                );
                nest.body = builder.take();
            }
            _ => step
                .blocks_mut()
                .iter_mut()
                .for_each(|inner| redirect(func, inner, gradient, terms, is_wide)),
        }
    }
}
