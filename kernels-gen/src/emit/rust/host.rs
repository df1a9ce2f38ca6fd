//! The host's side of an op: functions over a `Frame`, compiled once for all element types.

use std::collections::{HashMap, HashSet};

use super::code::{ALLOW, Code, Form, missing, type_ref};
use super::scalar::table_ref;
use crate::ir::{
    BufferId, Expr, Extent, Func, Intrinsic, IntrinsicKind, Range, Role, Stmt, Ty, Value,
};
use crate::plan::{Argument, Plan, Position, Product, STRETCH_WORDS, Step};

fn head(name: &str) -> String {
    format!("#[inline]\n{ALLOW}\npub fn {name}(frame: &mut Frame<'_>) -> ::opsmith::Result<()> {{")
}

/// A function of scalars, checks and sizes alone.
pub fn shapes(name: &str, func: &Func) -> String {
    let mut code = Code::new(func, true);
    code.line(head(name));
    for stmt in &func.body {
        match stmt {
            // An input may have given the axis its true size.
            Stmt::Bind { axis, .. } if name == "bounds" => {
                code.line(format!("if !frame.is_bound({}) {{", axis.index()));
                code.host_stmt(stmt);
                code.line("}");
            }
            _ => code.block(std::slice::from_ref(stmt)),
        }
    }
    code.text + "Ok(())\n}\n"
}

/// `first_cuda` is the position of the plan's first kernel among the op's CUDA kernels.
pub fn steps(name: &str, plan: &Plan, first_cuda: usize) -> String {
    let mut host = Host {
        code: Code::new(&plan.func, true),
        needed: needed_values(plan),
        known: Vec::new(),
        counts: [0, first_cuda],
    };
    host.code.line(head(name));
    host.steps(&plan.steps);
    host.code.text + "Ok(())\n}\n"
}

/// The schedulers work out more than they end up using.
fn needed_values(plan: &Plan) -> HashSet<Value> {
    let (mut pending, mut definitions) = (Vec::new(), HashMap::new());
    let sizes = |extents: &[Extent]| {
        extents
            .iter()
            .filter_map(|extent| if let Extent::Value(size) = extent { Some(*size) } else { None })
            .collect::<Vec<_>>()
    };
    let passed = |arguments: &[Argument]| {
        let values = arguments.iter().filter_map(|argument| match argument {
            Argument::Value(value) | Argument::Size(Extent::Value(value)) => Some(*value),
            _ => None,
        });
        values.collect::<Vec<_>>()
    };
    plan.walk(|step| match step {
        Step::Host(Stmt::Let(value, expr)) => {
            definitions.entry(*value).or_insert_with(Vec::new).push(expr)
        }
        Step::Host(stmt) => stmt.walk(|stmt| {
            stmt.operands(|value| pending.push(value));
            pending.extend(
                stmt.allocated().map_or_else(Vec::new, |buffer| sizes(&plan.func[buffer].shape)),
            );
        }),
        Step::If { condition, .. } | Step::Adopt { condition: Some(condition), .. } => {
            pending.push(*condition)
        }
        Step::Each { length, .. } => pending.extend(sizes(&[*length])),
        Step::Product(product) => {
            pending.extend(product.values());
            pending.extend(product.views.iter().flat_map(|it| sizes(&plan.func[it.buffer].shape)));
        }
        Step::Cpu(launch) => pending.extend(passed(&launch.arguments).into_iter().chain([
            launch.rows,
            launch.work,
            launch.scratch,
        ])),
        Step::Cuda(launch) => pending.extend(passed(&launch.arguments).into_iter().chain([
            launch.blocks,
            launch.threads,
            launch.shared_bytes,
        ])),
        _ => {}
    });
    let mut needed = HashSet::new();
    while let Some(value) = pending.pop() {
        if needed.insert(value) {
            definitions
                .get(&value)
                .into_iter()
                .flatten()
                .for_each(|expr| expr.operands(|operand| pending.push(operand)));
        }
    }
    needed
}

struct Host<'a> {
    code: Code<'a>,
    needed: HashSet<Value>,
    /// What the open scopes have computed, as text, so that it is not computed twice.
    known: Vec<(String, Ty, Value)>,
    /// The next CPU kernel and the next CUDA kernel.
    counts: [usize; 2],
}

impl Host<'_> {
    fn steps(&mut self, steps: &[Step]) {
        let known = self.known.len();
        steps.iter().for_each(|step| self.step(step));
        self.known.truncate(known);
    }

    fn step(&mut self, step: &Step) {
        match step {
            Step::Host(Stmt::Let(value, expr)) => self.define(*value, expr),
            Step::Host(stmt) => self.code.block(std::slice::from_ref(stmt)),
            Step::If { condition, arms } => {
                self.code.line(format!("if {} {{", self.code.plain(*condition)));
                self.steps(&arms[0]);
                if !arms[1].is_empty() {
                    self.code.line("} else {");
                    self.steps(&arms[1]);
                }
                self.code.line("}");
            }
            Step::Each { var, length, body } => {
                let head = format!(
                    "for {} in {} {{",
                    self.code.declare(*var, Form::Plain),
                    self.code.range(Range::Over(*length))
                );
                self.nested(&head, body);
            }
            Step::Adopt { from, to, condition, copy } => {
                let unfit = condition.map(|fits| format!("!{} || ", self.code.plain(fits)));
                let [from, to] = [*from, *to].map(|buffer| self.code.slot(buffer));
                let unfit = unfit.unwrap_or_default();
                self.nested(&format!("if {unfit}!frame.adopt({from}, {to})? {{"), copy);
            }
            Step::Product(product) => self.code.product(product),
            Step::Settle => self.code.line("frame.settle()?;"),
            Step::Free(buffer) => {
                self.code.line(format!("frame.free({});", self.code.slot(*buffer)))
            }
            Step::Cpu(launch) => {
                self.words(&launch.arguments, 1);
                let [rows, work, scratch] =
                    [launch.rows, launch.work, launch.scratch].map(|value| self.code.plain(value));
                // SAFETY of what is printed: the words and the sizes come from the kernel's own launch.
                self.code.line(format!(
                    "unsafe {{ frame.launch_cpu({}, {rows}, {work}, {scratch}, words)? }};",
                    self.counts[0]
                ));
                self.counts[0] += 1;
            }
            Step::Cuda(launch) => {
                self.words(&launch.arguments, 0);
                let [blocks, threads, shared] =
                    [launch.blocks, launch.threads, launch.shared_bytes]
                        .map(|value| self.code.plain(value));
                // SAFETY of what is printed: likewise, with the geometry.
                let operands = format!("&CUDA[{}], {blocks}, {threads}, {shared}", self.counts[1]);
                self.code.line(format!("unsafe {{ frame.launch_cuda({operands}, words)? }};"));
                self.counts[1] += 1;
            }
            Step::Nest(_) => self.code.line(missing("a nest") + ";"),
        }
    }

    fn nested(&mut self, head: &str, body: &[Step]) {
        self.code.line(head);
        self.steps(body);
        self.code.line("}");
    }

    fn define(&mut self, value: Value, expr: &Expr) {
        if !self.needed.contains(&value) {
            return;
        }
        let code = &mut self.code;
        let (start, ty) = (code.text.len(), code.func[value].ty);
        code.define(value, expr);
        // An address, and so its alignment, changes when its buffer is allocated.
        let line = code.text[start..]
            .split_once(" = ")
            .filter(|_| !matches!(expr, Expr::Query(crate::ir::Query::Aligned(_))));
        let Some(expression) = line.map(|(_, expression)| expression.to_owned()) else { return };
        match self.known.iter().find(|(known, known_ty, _)| *known == expression && *known_ty == ty)
        {
            Some((.., same)) => {
                code.text.truncate(start);
                code.values.insert(value, code.values[same].clone());
            }
            None => self.known.push((expression, ty, value)),
        }
    }

    /// Lays out a kernel's arguments as `words`, after `spare` words for the runtime.
    fn words(&mut self, arguments: &[Argument], spare: usize) {
        let code = &mut self.code;
        let (mut words, mut layouts) = (vec!["0".to_owned(); spare], Vec::new());
        for &argument in arguments {
            match argument {
                Argument::Value(value) => words.push(code.to_word(value)),
                Argument::Size(extent) => words.push(format!("{} as u64", code.size(extent))),
                Argument::Buffer(buffer) => {
                    words.push(format!("frame.address({})?", code.slot(buffer)))
                }
                Argument::Table(table) => words.push(format!("frame.table({})?", table_ref(table))),
                Argument::BroadcastSize(buffer, axis) => words.push(match code.func[buffer].role {
                    Role::Input(param) => format!(
                        "frame.broadcast_size({param}, {}) as u64",
                        axis - usize::from(code.func.is_list(buffer))
                    ),
                    _ => missing(argument),
                }),
                Argument::Stretch { param, group } => {
                    let start = words.len();
                    words.resize(start + STRETCH_WORDS, "0".to_owned());
                    layouts.push(format!(
                        "words[{start}..{}].copy_from_slice(&frame.stretch({param}, {}));",
                        words.len(),
                        group.index()
                    ));
                }
            }
        }
        code.line(format!("let words: &mut [u64] = &mut [{}];", words.join(", ")));
        layouts.into_iter().for_each(|layout| code.line(layout));
    }
}

impl Code<'_> {
    pub(super) fn slot(&self, buffer: BufferId) -> String {
        match self.func[buffer].role {
            Role::Local => format!("Slot::Local({})", buffer.index()),
            Role::GradientOf(_) => missing(buffer),
            role => format!("Slot::{role:?}"),
        }
    }

    pub(super) fn host_stmt(&mut self, stmt: &Stmt) {
        let line = match *stmt {
            Stmt::Alloc { buffer, zeroed } => {
                let size = |(axis, &extent)| match (extent, self.func[buffer].role) {
                    (Extent::Broadcast(_), Role::Gradient(param)) => {
                        format!("frame.broadcast_size({param}, {axis})")
                    }
                    _ => self.size(extent),
                };
                let sizes: Vec<_> = self.func[buffer].shape.iter().enumerate().map(size).collect();
                format!(
                    "frame.alloc({}, {}, &[{}], {zeroed})?;",
                    self.slot(buffer),
                    type_ref(self.func[buffer].ty),
                    sizes.join(", ")
                )
            }
            Stmt::Bind { axis, size } => {
                format!("frame.bind({}, {})?;", axis.index(), self.plain(size))
            }
            Stmt::Intrinsic(intrinsic) => self.intrinsic(intrinsic),
            _ => missing("a statement") + ";",
        };
        self.line(line);
    }

    fn product(&mut self, product: &Product) {
        let position = |(position, &extent): (&Position, &Extent)| match position {
            Position::Linear { start, steps } => {
                let steps =
                    steps.iter().map(|&(along, step)| format!("({along}, {})", self.plain(step)));
                let (size, steps) = (self.size(extent), steps.collect::<Vec<_>>().join(", "));
                format!("Position::Linear({size}, {}, &[{steps}])", self.plain(*start))
            }
            Position::Stretched { param, group, along } => {
                format!(
                    "Position::Stretched {{ param: {param}, group: {}, along: {along} }}",
                    group.index()
                )
            }
        };
        let operands = product.views.each_ref().map(|view| {
            let index = view.index.iter().zip(&self.func[view.buffer].shape).map(position);
            format!("({}, &[{}])", self.slot(view.buffer), index.collect::<Vec<_>>().join(", "))
        });
        let sizes: Vec<_> = product.sizes.iter().map(|&size| self.plain(size)).collect();
        self.line("{ use ::opsmith::__private::{Outcome, Position};");
        let (sizes, operands, outcome) = (sizes.join(", "), operands.join(", "), product.outcome);
        self.line(format!("frame.product(&[{sizes}], [{operands}], Outcome::{outcome:?})?; }}"));
    }

    fn intrinsic(&self, Intrinsic { kind, input, output }: Intrinsic) -> String {
        let (slots, shape) =
            (format!("{}, {}", self.slot(input), self.slot(output)), &self.func[input].shape);
        let last = shape.len().saturating_sub(1);
        match kind {
            IntrinsicKind::Order { descending } => {
                let [rows, length, kept] =
                    [&shape[..last], &shape[last..], &self.func[output].shape[last..]]
                        .map(|part| self.length(part));
                format!("frame.order({slots}, {rows}, {length}, {kept}, {descending})?;")
            }
            IntrinsicKind::PrefixSum { along, reverse } => {
                let [outer, length, inner] =
                    [&shape[..along], &shape[along..=along], &shape[along + 1..]]
                        .map(|part| self.length(part));
                format!("frame.prefix_sum({slots}, {outer}, {length}, {inner}, {reverse})?;")
            }
            IntrinsicKind::Compact { count } => {
                format!("frame.compact({slots}, {}, {})?;", self.length(shape), count.index())
            }
        }
    }
}
