//! A plan in words, for `opsmith show --emit plan`.

use crate::ir::{BufferId, Expr, Fault, Func, Place, Printer, Query, Role, Stmt, Value};
use crate::plan::{Argument, Outcome, Plan, Step};

pub fn describe(sizes: &Func, forward: &Plan, backward: Option<&Plan>) -> String {
    let mut text = String::new();
    let mut checks = Vec::new();
    crate::ir::for_each_stmt(&sizes.body, &mut |stmt| checks.extend(check(sizes, stmt)));
    checks.dedup();
    checks.iter().for_each(|check| text += &format!("before any work: {check}\n"));
    for (name, plan) in [("forward", Some(forward)), ("backward", backward)] {
        let Some(plan) = plan else { continue };
        text += &format!("{name}:\n");
        let mut definitions = std::collections::HashMap::new();
        plan.walk(|step| {
            if let Step::Host(Stmt::Let(value, expr)) = step {
                definitions.insert(*value, expr);
            }
        });
        Describer {
            func: &plan.func,
            printer: Printer::new(&plan.func),
            definitions,
            text: &mut text,
        }
        .steps(&plan.steps, 1);
    }
    text
}

fn check(func: &Func, stmt: &Stmt) -> Option<String> {
    let Stmt::Check(check) = stmt else { return None };
    let place = |place: &Place| match place {
        Place::Param { param, .. } => format!("`{}`", func.signature.params[*param].name),
        Place::Described(words) => words.clone(),
    };
    Some(match &func.faults[check.fault.index()] {
        Fault::Index(at) => format!("checks an index into {}", place(at)),
        Fault::Empty { place: at, .. } => format!(
            "checks that {} is not empty",
            at.as_ref().map_or("a range".to_owned(), |at| format!("an axis of {}", place(at)))
        ),
        Fault::Require { parts } => format!("checks \"{}\"", parts.join("..")),
        Fault::DivisionByZero => "checks a divisor".to_owned(),
        Fault::Size { formula } => format!("checks the size {formula}"),
    })
}

struct Describer<'a> {
    func: &'a Func,
    printer: Printer<'a>,
    definitions: std::collections::HashMap<Value, &'a Expr>,
    text: &'a mut String,
}

impl Describer<'_> {
    fn line(&mut self, depth: usize, line: &str) {
        *self.text += &format!("{}{line}\n", "  ".repeat(depth));
    }

    fn steps(&mut self, steps: &[Step], depth: usize) {
        for step in steps {
            match step {
                Step::Host(stmt) => self.host(stmt, depth),
                Step::If { condition, arms } => self.choice(*condition, arms, depth),
                Step::Product(product) => {
                    let [a, b, out] =
                        product.views.each_ref().map(|it| self.printer.buffer(it.buffer));
                    let verb = if product.outcome == Outcome::Add { "added to" } else { "into" };
                    self.line(depth, &format!("matrix product of {a} and {b}, {verb} {out}"));
                }
                Step::Each { length, body, .. } => {
                    let is_list = matches!(length, crate::ir::Extent::Axis(_));
                    self.line(
                        depth,
                        if is_list { "for each item of the list:" } else { "for each chunk:" },
                    );
                    self.steps(body, depth + 1);
                }
                Step::Adopt { from, to, copy, .. } => {
                    let line = format!(
                        "{} takes over the memory of {} if it can, or else:",
                        self.printer.buffer(*to),
                        self.printer.buffer(*from)
                    );
                    self.line(depth, &line);
                    self.steps(copy, depth + 1);
                }
                Step::Cpu(launch) => {
                    self.kernel(&launch.name, &launch.describe(), &launch.arguments, depth);
                    let kernel = launch.kernel.prologue.iter().chain(&launch.kernel.body);
                    kernel.for_each(|stmt| {
                        stmt.walk(|stmt| {
                            check(self.func, stmt)
                                .iter()
                                .for_each(|check| self.line(depth + 1, check))
                        })
                    });
                }
                Step::Cuda(launch) => {
                    self.kernel(&launch.name, &launch.describe(), &launch.arguments, depth)
                }
                Step::Nest(_) | Step::Settle | Step::Free(_) => {}
            }
        }
    }

    fn host(&mut self, stmt: &Stmt, depth: usize) {
        let line = match *stmt {
            Stmt::Alloc { buffer, zeroed } => match self.func[buffer].role {
                Role::Saved(_) => format!("saves {} for the backward", self.shaped(buffer)),
                Role::Local | Role::Terms(_) if zeroed => format!("zeroes {}", self.shaped(buffer)),
                Role::Local => format!("keeps {}", self.shaped(buffer)),
                _ => return,
            },
            Stmt::Intrinsic(_) => {
                self.printer.block(std::slice::from_ref(stmt), 0).trim_end().to_owned()
            }
            _ => return check(self.func, stmt).iter().for_each(|check| self.line(depth, check)),
        };
        self.line(depth, &line);
    }

    fn shaped(&mut self, buffer: BufferId) -> String {
        let is_named = self.func[buffer]
            .shape
            .iter()
            .all(|extent| !matches!(extent, crate::ir::Extent::Value(_)));
        if is_named { self.printer.shaped(buffer) } else { self.printer.buffer(buffer) }
    }

    fn kernel(&mut self, name: &str, words: &str, arguments: &[Argument], depth: usize) {
        let buffers = arguments.iter().filter_map(|argument| {
            if let Argument::Buffer(buffer) = argument { Some(*buffer) } else { None }
        });
        let buffers: Vec<_> = buffers.map(|buffer| self.printer.buffer(buffer)).collect();
        self.line(depth, &format!("kernel {name}({}): {words}", buffers.join(", ")));
    }

    fn choice(&mut self, condition: Value, arms: &[Vec<Step>; 2], depth: usize) {
        let launches = |arm: &Vec<Step>| {
            let mut found = false;
            arm.iter().for_each(|step| {
                step.walk(&mut |step| {
                    found |= matches!(step, Step::Cpu(_) | Step::Cuda(_) | Step::Product(_))
                })
            });
            found
        };
        let heads = match self.definitions.get(&condition) {
            Some(Expr::Query(Query::OnCuda)) => ["on CUDA:", "on the CPU:"],
            _ if arms.iter().all(launches) => ["by the sizes, either:", "or:"],
            _ => return arms.iter().for_each(|arm| self.steps(arm, depth)),
        };
        for (head, arm) in heads.into_iter().zip(arms) {
            let before = self.text.len();
            self.line(depth, head);
            let headed = self.text.len();
            self.steps(arm, depth + 1);
            if self.text.len() == headed {
                self.text.truncate(before);
            }
        }
    }
}
