//! A plain, slow evaluator of the IR and of CPU plans. It stops at whatever generated code must
//! never do: leave a buffer, read what was not written, or let two threads meet in one element.

mod intrinsics;
mod memory;
mod plan;
mod product;
mod queries;
mod scalar;

use std::collections::HashMap;

use opsmith_gen::ir::{
    AxisId, DType, Expr, Fault, Fold, Func, Limit, Literal, Loop, Monoid, Prim, Range, Repeat,
    Stmt, Ty, Value,
};

pub use memory::{Elements, Slot};
pub use plan::Machinery;
pub use scalar::Scalar;

use crate::case::{Case, Size};

/// Why a run ended early.
#[derive(Clone, Debug)]
pub enum Stop {
    Refused(Fault),
    /// An axis that an input gave must have this size.
    Mismatch(AxisId, i64),
    /// The code is wrong.
    Broken(String),
    /// The case is too large to be worth the time.
    OutOfFuel,
}

pub type Run<T = ()> = Result<T, Stop>;

fn broken<T>(what: impl Into<String>) -> Run<T> {
    Err(Stop::Broken(what.into()))
}

/// How near a run came to a point where the result jumps or bends.
#[derive(Clone, Copy, Debug)]
pub struct Edges {
    /// The least distance that is not zero.
    pub gap: f64,
    /// Whether something with a tangent was right on one.
    pub has_tie: bool,
    /// The magnitude of the largest finite float.
    pub largest: f64,
}

/// One call: its sizes and its memory, which outlive a direction.
#[derive(Clone)]
pub struct Machine<'a> {
    func: &'a Func,
    case: &'a Case,
    pub machinery: Machinery,
    pub axes: Vec<Option<Size>>,
    pub edges: Edges,
    /// The statements that may still run.
    pub fuel: usize,
    /// Whether each float is rounded to `f32` as it is made.
    pub is_single: bool,
    /// Whether this is checked IR, in which each index lies on its own axis.
    is_checked_ir: bool,
    has_tangents: bool,
    values: Vec<Option<Scalar>>,
    /// Each definition in an open scope, with what it hides.
    trail: Vec<(Value, Option<Scalar>)>,
    slots: HashMap<Slot, usize>,
    heap: Vec<memory::Storage>,
    /// The number of the grid position that is running, and of the first of its launch.
    task: Option<(u32, u32)>,
    tasks: u32,
}

impl<'a> Machine<'a> {
    /// Nothing is in memory yet.
    pub fn new(func: &'a Func, case: &'a Case) -> Self {
        Self {
            func,
            case,
            machinery: Machinery::default(),
            axes: case.axes.clone(),
            edges: Edges { gap: f64::INFINITY, has_tie: false, largest: 0.0 },
            fuel: usize::MAX,
            is_single: false,
            is_checked_ir: false,
            has_tangents: false,
            values: Vec::new(),
            trail: Vec::new(),
            slots: HashMap::new(),
            heap: Vec::new(),
            task: None,
            tasks: 0,
        }
    }

    /// Runs an op as the checker left it.
    pub fn run_checked(&mut self, func: &'a Func) -> Run {
        self.is_checked_ir = true;
        self.run(func)
    }

    pub fn run(&mut self, func: &'a Func) -> Run {
        self.enter(func);
        self.block(&func.body)
    }

    fn enter(&mut self, func: &'a Func) {
        (self.func, self.values, self.trail) = (func, vec![None; func.values.len()], Vec::new());
    }

    fn dtype(&self, ty: Ty) -> DType {
        self.case.dtype(ty)
    }

    fn get(&self, value: Value) -> Run<Scalar> {
        self.values[value.index()].map_or_else(|| broken(format!("{value:?} is not in scope")), Ok)
    }

    fn int(&self, value: Value) -> Run<i64> {
        self.get(value).map(Scalar::int)
    }

    fn rounded(&self, scalar: Scalar) -> Scalar {
        match scalar {
            // The limits of `f64` stand for those of any float.
            Scalar::Float(value, tangent) if self.is_single && (value as f32).is_normal() => {
                Scalar::Float((value as f32).into(), tangent)
            }
            other => other,
        }
    }

    fn define(&mut self, value: Value, scalar: Scalar) {
        let scalar = self.rounded(scalar);
        self.trail.push((value, self.values[value.index()].replace(scalar)));
    }

    fn scope<R>(&mut self, inside: impl FnOnce(&mut Self) -> Run<R>) -> Run<R> {
        let mark = self.trail.len();
        let result = inside(self);
        for (value, hidden) in self.trail.drain(mark..).rev() {
            self.values[value.index()] = hidden;
        }
        result
    }

    fn block(&mut self, block: &[Stmt]) -> Run {
        block.iter().try_for_each(|stmt| self.stmt(stmt))
    }

    fn stmt(&mut self, stmt: &Stmt) -> Run {
        self.fuel = self.fuel.checked_sub(1).ok_or(Stop::OutOfFuel)?;
        match stmt {
            Stmt::Let(value, expr) => {
                let scalar = self.expr(expr, self.dtype(self.func[*value].ty))?;
                self.define(*value, scalar);
            }
            Stmt::Alloc { buffer, zeroed } => self.allocate(*buffer, *zeroed)?,
            Stmt::Store(store) => self.store(store)?,
            Stmt::For(each) => self.each(each)?,
            Stmt::Repeat(repeat) => self.repeat(repeat)?,
            Stmt::If(branch) => {
                let side = usize::from(!self.get(branch.condition)?.truth());
                let merged: Vec<_> = self.scope(|this| {
                    this.block(&branch.arms[side])?;
                    branch.merges.iter().map(|merge| this.get(merge.from[side])).collect()
                })?;
                for (merge, scalar) in branch.merges.iter().zip(merged) {
                    self.define(merge.result, scalar);
                }
            }
            Stmt::Check(check) => {
                check.values.iter().try_for_each(|&value| self.get(value).map(drop))?;
                if !self.get(check.holds)?.truth() {
                    return Err(Stop::Refused(self.func.faults[check.fault.index()].clone()));
                }
            }
            Stmt::Bind { axis, size } => self.bind(*axis, self.int(*size)?)?,
            Stmt::Intrinsic(intrinsic) => self.intrinsic(intrinsic)?,
            Stmt::Custom(custom) if self.is_checked_ir => self.custom(custom)?,
            Stmt::Custom(_) => return broken("a custom backward is left in a plan"),
        }
        Ok(())
    }

    fn expr(&mut self, expr: &Expr, dtype: DType) -> Run<Scalar> {
        match *expr {
            Expr::Literal(literal) => Ok(Scalar::literal(literal, dtype)),
            Expr::Prim(prim, ref values) => {
                let mut operands = [Scalar::Int(0); 3];
                for (operand, &value) in operands.iter_mut().zip(values) {
                    *operand = self.get(value)?;
                }
                self.note_edges(prim, operands[0], operands[1], dtype);
                Ok(scalar::apply(prim, &operands[..values.len()], dtype))
            }
            Expr::Load(buffer, ref index) => self.load(buffer, index),
            Expr::Query(query) => Ok(self.query(query)?.cast(dtype)),
            Expr::Lookup(table, position) => self.lookup(table, self.int(position)?),
            Expr::Stretch { param, group, position } => {
                Ok(Scalar::Int(self.case.stretch(param, group, self.int(position)?)))
            }
            Expr::Keep { value, .. } => self.get(value),
            Expr::Derivative { value, ref slopes } => {
                let term = |&(input, slope)| Ok((self.get(input)?, self.get(slope)?.float()));
                let tangent = scalar::chain(slopes.iter().map(term).collect::<Run<Vec<_>>>()?);
                Ok(match self.get(value)? {
                    Scalar::Float(value, _) => Scalar::Float(value, tangent),
                    other => other,
                })
            }
        }
    }

    fn positions(&self, range: Range) -> Run<std::ops::Range<i64>> {
        Ok(match range {
            Range::Over(extent) => 0..self.size(extent)?,
            Range::Span(start, end) => self.int(start)?..self.int(end)?,
        })
    }

    fn repeat(&mut self, repeat: &Repeat) -> Run {
        self.scope(|this| this.block(repeat.setup()))?;
        let mut positions = self.positions(repeat.range)?;
        while let Some(at) = if repeat.backwards { positions.next_back() } else { positions.next() }
        {
            self.fuel = self.fuel.checked_sub(1).ok_or(Stop::OutOfFuel)?;
            let is_last = self.scope(|this| {
                this.define(repeat.var, Scalar::Int(at));
                this.block(repeat.step())?;
                repeat.stop.map_or(Ok(false), |stop| this.get(stop).map(Scalar::truth))
            })?;
            if is_last {
                break;
            }
        }
        Ok(())
    }

    fn each(&mut self, each: &Loop) -> Run {
        let positions = self.positions(each.range)?;
        // For each fold, the total or the best term so far, and where that was.
        let mut states: Vec<Option<(Scalar, i64)>> = vec![None; each.folds.len()];
        for position in positions {
            self.fuel = self.fuel.checked_sub(1).ok_or(Stop::OutOfFuel)?;
            self.scope(|this| {
                this.define(each.var, Scalar::Int(position));
                this.block(&each.body)?;
                for (fold, state) in each.folds.iter().zip(&mut states) {
                    let next = (this.get(fold.term)?, position);
                    *state = Some(state.map_or(next, |so_far| this.fold(fold, so_far, next)));
                }
                Ok(())
            })?;
        }
        for (fold, state) in each.folds.iter().zip(states) {
            let of_nothing = match fold.monoid {
                Monoid::Sum | Monoid::ArgMax | Monoid::ArgMin => Literal::Int(0),
                Monoid::Prod => Literal::Int(1),
                Monoid::Max => Literal::Limit(Limit::NegInfinity),
                Monoid::Min => Literal::Limit(Limit::Infinity),
            };
            let result = match state {
                Some((_, position)) if fold.monoid.gives_position() => Scalar::Int(position),
                Some((total, _)) => total,
                None => Scalar::literal(of_nothing, self.dtype(self.func[fold.result].ty)),
            };
            self.define(fold.result, result);
        }
        Ok(())
    }

    fn fold(&mut self, fold: &Fold, so_far: (Scalar, i64), next: (Scalar, i64)) -> (Scalar, i64) {
        let dtype = self.dtype(self.func[fold.term].ty);
        let total = |prim| self.rounded(scalar::apply(prim, &[so_far.0, next.0], dtype));
        match fold.monoid {
            Monoid::Sum => (total(Prim::Add), 0),
            Monoid::Prod => (total(Prim::Mul), 0),
            monoid => {
                self.note_comparison(so_far.0, next.0);
                let greatest = matches!(monoid, Monoid::Max | Monoid::ArgMax);
                if next.0.beats(so_far.0, greatest) { next } else { so_far }
            }
        }
    }

    fn note_edges(&mut self, prim: Prim, a: Scalar, b: Scalar, dtype: DType) {
        use Prim::*;
        let Scalar::Float(value, _) = a else { return };
        if value.is_finite() {
            self.edges.largest = self.edges.largest.max(value.abs());
        }
        let (a, edge) = match prim {
            Eq | Ne | Lt | Le | Gt | Ge | Min | Max => return self.note_comparison(a, b),
            Abs | Signum | Sqrt | Ln | Recip | Atan2 => (a, 0.0),
            Copysign | Div => (b, 0.0),
            Floor | Ceil | Trunc => (a, value.round()),
            Cast if !dtype.is_float() => (a, value.round()),
            Round | RoundTiesEven => (a, value.floor() + 0.5),
            Rem | RemEuclid | DivEuclid => (a, (value / b.float()).round() * b.float()),
            _ => return,
        };
        self.note_comparison(a, Scalar::Float(edge, None));
    }

    fn note_comparison(&mut self, a: Scalar, b: Scalar) {
        let (Scalar::Float(x, _), Scalar::Float(y, _)) = (a, b) else { return };
        if x == y {
            // Two that are flat here may still part company.
            self.edges.has_tie |= a.tangent() != b.tangent() || a.tangent() == Some(0.0);
        } else {
            self.edges.gap = self.edges.gap.min((x - y).abs() / x.abs().max(1.0));
        }
    }
}
