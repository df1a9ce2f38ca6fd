//! The part of an op that needs no data: its shape rule.

use crate::ir::{Builder, Func, Intrinsic, IntrinsicKind, Needs, Prim, Stmt};
use crate::simplify::{HostValues, bind_early};

/// Takes the early checks and sizes out of `func`, and returns them as a function of their own.
/// The second function binds each data-dependent axis to its upper bound.
pub fn split_off(func: &mut Func) -> (Func, Func) {
    let early = bind_early(func);
    let late = func.body.split_off(early);
    let keep_effects =
        |block: &[Stmt]| Needs { checks: true, whole: true, ..Needs::default() }.slice(block);
    let sizes = Func { body: keep_effects(&func.body), ..func.clone() };
    let mut needs = Needs::default();
    needs.add_uses(&late);
    let scalars = needs.slice(&func.body);

    let mut bounds = func.clone();
    let (mut builder, mut host) = (Builder::new(&mut bounds), HostValues::default());
    for stmt in scalars.iter().chain(&late) {
        match *stmt {
            Stmt::Intrinsic(Intrinsic {
                kind: IntrinsicKind::Compact { count }, input, ..
            }) => {
                let size = builder.product(func[input].shape.clone());
                builder.push(Stmt::Bind { axis: count, size });
            }
            Stmt::Bind { axis, size } => {
                let size = builder.with(Prim::Max, size, 0);
                builder.push(Stmt::Bind { axis, size });
            }
            _ if !stmt.has_check() && host.admit(func, stmt) => builder.push(stmt.clone()),
            _ => {}
        }
    }
    bounds.body = keep_effects(&builder.take());
    func.body = scalars.into_iter().chain(late).collect();
    (sizes, bounds)
}
