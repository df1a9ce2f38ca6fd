//! Scatters of floats whose sums do not depend on the order in which threads arrive.
//!
//! Integer atomics commute, so the terms are added in fixed point. One launch finds the greatest
//! exponent among each element's terms, the next adds them up in units far below that, and the last
//! rounds each total once.

use super::facts::Facts;
use super::kernel::{Kernel, Op, Place, Store, for_each_op};
use super::uses::{Uses, reached};
use crate::ir::{
    self, BufferId, Builder, DType, Extent, Func, Needs, Prim, Stmt, Ty, Value, Write,
    rewrite_stmts,
};
use crate::plan::{Nest, Step};
use crate::schedule::on_host;

/// The bits of a term that each of an element's two words takes, which leaves room for 2^32 terms.
const WORD_BITS: i64 = 30;

/// A buffer that threads add floats to at once.
pub struct Target {
    buffer: BufferId,
    /// The host's flag for whether anything is added.
    enabled: Option<Value>,
    exponents: BufferId,
    /// The high word of each sum, then the low.
    words: [BufferId; 2],
}

/// The targets of a kernel's atomic sums of floats. `None` if one cannot have scratch of its shape.
pub fn targets(host: &mut Builder, facts: &Facts, kernel: &Kernel) -> Option<Vec<Target>> {
    let mut buffers = Vec::new();
    for_each_op(&kernel.body, &mut |op| {
        if let Op::Store(Store {
            place: Place::Memory(at), atomic: true, write: Write::Add, ..
        }) = op
            && host.func.signature.may_be_float(host.func[at.buffer].ty)
            && !buffers.contains(&at.buffer)
        {
            buffers.push(at.buffer);
        }
    });
    let uses = Uses::new(facts, &kernel.body);
    // The nest knows nothing of a block's partial sums, only of what they are added to.
    let in_nest = |buffer: BufferId| {
        let partial = kernel.partials.iter().find(|partial| partial.parts == buffer);
        partial.map_or(buffer, |partial| partial.target)
    };
    let is_plain = |func: &Func, buffer: BufferId| {
        !uses.locals.contains_key(&buffer)
            && !func.is_list(buffer)
            && !func[buffer].shape.iter().any(|extent| matches!(extent, Extent::Broadcast(_)))
            && uses.of[&buffer].iter().all(|found| found.write == Some(Write::Add))
    };
    if !buffers.iter().all(|&buffer| is_plain(host.func, buffer)) {
        return None;
    }
    let target = |stored: BufferId| {
        let buffer = in_nest(stored);
        let mut scratch = |role: &str, dtype| {
            let name = format!("{}_{role}", host.func[buffer].name);
            host.local(&name, Ty::Fixed(dtype), host.func[buffer].shape.clone())
        };
        let exponents = scratch("exponents", DType::I32);
        let words = ["high", "low"].map(|role| scratch(role, DType::I64));
        Target { buffer, exponents, words, enabled: reached(host, &uses.of[&stored]) }
    };
    Some(buffers.into_iter().map(target).collect())
}

/// The host's count of the elements that need scratch.
pub fn elements(host: &mut Builder, targets: &[Target]) -> Value {
    let mut total = host.int(0);
    for target in targets {
        let count = host.product(host.func[target.buffer].shape.clone());
        total = host.prim(Prim::Add, [total, count]);
    }
    total
}

/// The steps that run `nest`, where `launch` gives those for each launch.
pub fn steps(
    func: &mut Func,
    nest: &Nest,
    targets: &[Target],
    launch: impl Fn(&mut Func, &Nest) -> Vec<Step>,
) -> Vec<Step> {
    let mut steps = Vec::new();
    for target in targets {
        let alloc = |buffer| Step::Host(Stmt::Alloc { buffer, zeroed: true });
        steps.extend(target.when_enabled(target.scratch().map(alloc).into()));
    }
    if !targets.is_empty() {
        let mut gauge = redirect(func, nest, targets, Target::gauge);
        let mut needs = Needs::default().with_checks();
        needs.buffers.extend(targets.iter().map(|target| target.exponents));
        gauge.body = needs.slice(&gauge.body);
        steps.extend(launch(func, &gauge));
    }
    let add = redirect(func, nest, targets, Target::add);
    steps.extend(launch(func, &add));
    for target in targets {
        let mut last = Vec::new();
        let round = on_host(func, &mut last, |host| target.round(host));
        last.extend(launch(func, &round));
        last.extend(target.scratch().map(Step::Free));
        steps.extend(target.when_enabled(last));
    }
    steps
}

/// `nest` with what `replace` builds in place of each store to a target.
fn redirect(
    func: &mut Func,
    nest: &Nest,
    targets: &[Target],
    replace: fn(&Target, &mut Builder, ir::Store),
) -> Nest {
    let mut builder = Builder::new(func);
    rewrite_stmts(&mut builder, nest.body.clone(), &mut |builder, stmt| match (
        targets.iter().find(|target| stmt.written() == Some(target.buffer)),
        stmt,
    ) {
        (Some(target), Stmt::Store(store)) => replace(target, builder, store),
        (_, other) => builder.push(other),
    });
    Nest { grid: nest.grid.clone(), body: builder.take() }
}

impl Target {
    fn scratch(&self) -> [BufferId; 3] {
        [self.exponents, self.words[0], self.words[1]]
    }

    fn when_enabled(&self, steps: Vec<Step>) -> Vec<Step> {
        match self.enabled {
            Some(flag) => vec![Step::when(flag, steps)],
            None => steps,
        }
    }

    /// Notes one more than the exponent, as the next launch may round a term differently.
    fn gauge(&self, body: &mut Builder, store: ir::Store) {
        let exponent = exponent(body, store.value);
        let counts = body.with(Prim::Gt, exponent, 0);
        body.when(counts, |arm| {
            let bound = arm.with(Prim::Add, exponent, 1);
            arm.store(self.exponents, store.index, bound, Write::Max);
        });
    }

    /// Infinities, NaN and integers give the same sum in any order, and go straight to the target.
    fn add(&self, body: &mut Builder, store: ir::Store) {
        let (ty, exponent) = (body.func[store.value].ty, exponent(body, store.value));
        let bound = body.load(self.exponents, store.index.clone());
        let tests = [body.with(Prim::Gt, exponent, 0), body.prim(Prim::Le, [exponent, bound])];
        let fits = body.prim(Prim::And, tests);
        body.when(fits, |arm| {
            let unit = unit(arm, bound);
            let (mut rest, mut shift) = (store.value, arm.prim(Prim::Neg, [unit]));
            for (number, buffer) in self.words.into_iter().enumerate() {
                let scaled = arm.prim(Prim::Scale, [shift, rest]);
                let word = arm.cast(scaled, Ty::I64);
                let counts = arm.with(Prim::Ne, word, 0);
                arm.when(counts, |arm| arm.store(buffer, store.index.clone(), word, Write::Add));
                if number == 0 {
                    let taken = arm.cast(word, ty);
                    (rest, shift) = (arm.prim(Prim::Sub, [scaled, taken]), small(arm, WORD_BITS));
                }
            }
        });
        let tests = [body.prim(Prim::Not, [fits]), body.with(Prim::Ne, store.value, 0)];
        let is_left = body.prim(Prim::And, tests);
        body.when(is_left, |arm| arm.push(Stmt::Store(store)));
    }

    /// The nest that adds each total to its element.
    fn round(&self, host: &mut Builder) -> Nest {
        let (ty, shape) = (host.func[self.buffer].ty, host.func[self.buffer].shape.clone());
        let count = host.product(shape.iter().copied());
        let element = host.func.new_value(Ty::I64, Some("element"));
        let (body, ()) = host.nested(|body| {
            // An index of zeros and then the element has the element's offset, whatever the shape.
            let mut index = vec![body.int(0); shape.len()];
            index.last_mut().into_iter().for_each(|last| *last = element);
            let bound = body.load(self.exponents, index.clone());
            let is_reached = body.with(Prim::Gt, bound, 0);
            body.when(is_reached, |arm| {
                let [high, low] = self.words.map(|buffer| {
                    let word = arm.load(buffer, index.clone());
                    arm.cast(word, Ty::F64)
                });
                let (down, unit) = (small(arm, -WORD_BITS), unit(arm, bound));
                let low = arm.prim(Prim::Scale, [down, low]);
                let total = arm.prim(Prim::Add, [high, low]);
                let total = arm.prim(Prim::Scale, [unit, total]);
                let total = arm.cast(total, ty);
                arm.store(self.buffer, index, total, Write::Add);
            });
        });
        Nest { grid: vec![(element, Extent::Value(count))], body }
    }
}

fn exponent(body: &mut Builder, term: Value) -> Value {
    body.define(Ty::Fixed(DType::I32), ir::Expr::Prim(Prim::Exponent, vec![term]))
}

/// The power of two that the high word counts in, so that each term is below `2^WORD_BITS` of it.
fn unit(body: &mut Builder, bound: Value) -> Value {
    body.with(Prim::Sub, bound, Prim::EXPONENT_BIAS + WORD_BITS)
}

fn small(body: &mut Builder, number: i64) -> Value {
    body.define(Ty::Fixed(DType::I32), ir::Expr::Literal(ir::Literal::Int(number)))
}
