//! Checks that a function is well formed. A failure is a bug in the pass that made it.

use std::collections::HashSet;

use super::{BufferId, Expr, Func, Prim, Printer, Range, Role, Stmt, Ty, Value};

/// Checks scopes, single definitions, ranks and types.
pub fn verify(func: &Func) -> Result<(), String> {
    let mut verifier = Verifier {
        func,
        visible: vec![false; func.values.len()],
        defined: HashSet::new(),
        alive: Vec::new(),
    };
    verifier.block(&func.body, &[]).map_err(|fault| format!("{fault}\nin\n{func}"))
}

struct Verifier<'a> {
    func: &'a Func,
    visible: Vec<bool>,
    defined: HashSet<Value>,
    alive: Vec<BufferId>,
}

fn ensure(holds: bool, fault: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(fault.to_owned()) }
}

impl Verifier<'_> {
    /// Checks `block`, at whose end `yielded` must be visible.
    fn block(&mut self, block: &[Stmt], yielded: &[Value]) -> Result<(), String> {
        let alive = self.alive.len();
        let mut own = Vec::new();
        for stmt in block {
            self.stmt(stmt).map_err(|fault| match fault.contains('\n') {
                true => fault,
                false => format!(
                    "{fault}:\n{}",
                    Printer::new(self.func).block(std::slice::from_ref(stmt), 1)
                ),
            })?;
            let first = own.len();
            stmt.results(|value| own.push(value));
            own[first..].iter().try_for_each(|&value| self.define(value))?;
        }
        yielded.iter().try_for_each(|&value| self.type_of(value).map(drop))?;
        own.iter().for_each(|value| self.visible[value.index()] = false);
        self.alive.truncate(alive);
        Ok(())
    }

    fn define(&mut self, value: Value) -> Result<(), String> {
        self.visible[value.index()] = true;
        ensure(self.defined.insert(value), "a value is defined twice")
    }

    fn type_of(&self, value: Value) -> Result<Ty, String> {
        ensure(self.visible[value.index()], "a value is used outside its scope")?;
        Ok(self.func[value].ty)
    }

    fn expect(&self, value: Value, ty: Ty) -> Result<(), String> {
        ensure(self.type_of(value)? == ty.compute(), "an operand has the wrong type")
    }

    fn buffer(&self, buffer: BufferId) -> Result<(), String> {
        let given = matches!(
            self.func[buffer].role,
            Role::Input(_) | Role::Seed(_) | Role::Saved(_) | Role::GradientOf(_)
        );
        ensure(given || self.alive.contains(&buffer), "a buffer is used outside its life")
    }

    fn access(&self, buffer: BufferId, index: &[Value], ty: Ty) -> Result<(), String> {
        self.buffer(buffer)?;
        ensure(index.len() == self.func[buffer].shape.len(), "an index has the wrong rank")?;
        ensure(self.func[buffer].ty.compute() == ty, "an element has the wrong type")?;
        index.iter().try_for_each(|&position| self.expect(position, Ty::I64))
    }

    fn stmt(&mut self, stmt: &Stmt) -> Result<(), String> {
        let func = self.func;
        self.alive.extend(stmt.allocated());
        match stmt {
            Stmt::Let(value, expr) => self.expr(expr, func[*value].ty),
            Stmt::Alloc { .. } => Ok(()),
            Stmt::Store(store) => {
                self.access(store.buffer, &store.index, self.type_of(store.value)?)
            }
            Stmt::For(each) => {
                if let Range::Span(start, end) = each.range {
                    self.expect(start, Ty::I64)?;
                    self.expect(end, Ty::I64)?;
                }
                self.define(each.var)?;
                self.block(
                    &each.body,
                    &each.folds.iter().map(|fold| fold.term).collect::<Vec<_>>(),
                )?;
                self.visible[each.var.index()] = false;
                each.folds.iter().try_for_each(|fold| {
                    let ty =
                        if fold.monoid.gives_position() { Ty::I64 } else { func[fold.term].ty };
                    ensure(func[fold.result].ty == ty, "a fold has the wrong type")
                })
            }
            Stmt::Repeat(repeat) => {
                if let Range::Span(start, end) = repeat.range {
                    self.expect(start, Ty::I64)?;
                    self.expect(end, Ty::I64)?;
                }
                repeat.states.iter().try_for_each(|&state| self.buffer(state))?;
                self.block(repeat.setup(), &[])?;
                self.define(repeat.var)?;
                self.block(repeat.step(), repeat.stop.as_slice())?;
                self.visible[repeat.var.index()] = false;
                let is_test = repeat.stop.is_none_or(|stop| func[stop].ty == Ty::BOOL);
                ensure(is_test, "a loop's test has the wrong type")
            }
            Stmt::If(branch) => {
                self.expect(branch.condition, Ty::BOOL)?;
                for (side, arm) in branch.arms.iter().enumerate() {
                    self.block(
                        arm,
                        &branch.merges.iter().map(|merge| merge.from[side]).collect::<Vec<_>>(),
                    )?;
                }
                let agree = |merge: &super::Merge| {
                    merge.from.iter().all(|&from| func[from].ty == func[merge.result].ty)
                };
                ensure(branch.merges.iter().all(agree), "a merge has the wrong type")
            }
            Stmt::Check(check) => {
                self.expect(check.holds, Ty::BOOL)?;
                check.values.iter().try_for_each(|&value| self.type_of(value).map(drop))
            }
            Stmt::Bind { size, .. } => self.expect(*size, Ty::I64),
            Stmt::Intrinsic(intrinsic) => {
                self.buffer(intrinsic.input).and(self.buffer(intrinsic.output))
            }
            Stmt::Custom(custom) => self.block(&custom.backward, &[]),
        }
    }

    fn expr(&self, expr: &Expr, ty: Ty) -> Result<(), String> {
        match expr {
            Expr::Literal(_) | Expr::Query(_) => Ok(()),
            Expr::Load(buffer, index) => self.access(*buffer, index, ty),
            Expr::Lookup(_, position) | Expr::Stretch { position, .. } => {
                self.expect(*position, Ty::I64)
            }
            Expr::Keep { value, .. } => self.expect(*value, ty),
            Expr::Derivative { value, slopes } => {
                self.expect(*value, ty)?;
                slopes
                    .iter()
                    .try_for_each(|&(input, slope)| self.type_of(input).and(self.expect(slope, ty)))
            }
            Expr::Prim(prim, operands) => {
                ensure(
                    operands.len() == prim.arity(),
                    "a primitive has the wrong number of operands",
                )?;
                let first = self.type_of(operands[0])?;
                let (operand_ty, same, result_ty) = match prim {
                    Prim::Cast => (first, &operands[..], ty),
                    Prim::Uniform => (Ty::I64, &operands[..], Ty::F32),
                    Prim::Select => {
                        self.expect(operands[0], Ty::BOOL)?;
                        (ty, &operands[1..], ty)
                    }
                    _ if prim.gives_bool() => (first, &operands[..], Ty::BOOL),
                    _ => (ty, &operands[..], ty),
                };
                ensure(ty == result_ty, "a primitive's result has the wrong type")?;
                same.iter().try_for_each(|&operand| self.expect(operand, operand_ty))
            }
        }
    }
}
