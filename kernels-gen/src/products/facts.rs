//! What defines each value of a nest, and which loops it follows.

use std::collections::{BTreeSet, HashMap};

use crate::ir::{
    BufferId, Expr, Extent, Func, Literal, Prim, Query, Range, Stmt, Value, for_each_stmt,
};
use crate::simplify::HostValues;

/// Loop variables.
pub type Vars = BTreeSet<Value>;

/// What is known of the values that a nest takes from outside.
#[derive(Clone, Default)]
pub struct Known {
    pub host: HostValues,
    constants: HashMap<Value, Expr>,
}

impl Known {
    /// No value is the host's yet.
    pub fn new(body: &[Stmt]) -> Self {
        let mut known = Self::default();
        for_each_stmt(body, &mut |stmt| {
            if let Stmt::Let(value, expr @ (Expr::Literal(_) | Expr::Query(_))) = stmt {
                known.constants.insert(*value, expr.clone());
            }
        });
        known
    }

    /// With the host's values of the top level.
    pub fn of(func: &Func) -> Self {
        let mut known = Self::new(&func.body);
        func.body.iter().for_each(|stmt| _ = known.host.admit(func, stmt));
        known
    }
}

pub struct Facts<'a> {
    known: &'a Known,
    makers: HashMap<Value, &'a Stmt>,
    ranges: HashMap<Value, Range>,
    vars: HashMap<Value, Vars>,
    /// The loops around each buffer's allocation, on all of which its elements may depend.
    scopes: HashMap<BufferId, Vars>,
}

impl<'a> Facts<'a> {
    pub fn new(known: &'a Known, block: &'a [Stmt]) -> Self {
        let (makers, ranges, vars, scopes) = Default::default();
        let mut facts = Self { known, makers, ranges, vars, scopes };
        facts.follow(block, &mut Vec::new());
        facts
    }

    fn follow(&mut self, block: &'a [Stmt], open: &mut Vec<Value>) {
        for stmt in block {
            let mut head = Vars::new();
            stmt.head_operands(|value| head.extend(self.vars(value)));
            let depth = open.len();
            if let Stmt::For(each) = stmt {
                self.ranges.insert(each.var, each.range);
                self.vars.insert(each.var, head.iter().copied().chain([each.var]).collect());
                open.push(each.var);
            }
            stmt.blocks().iter().for_each(|inner| self.follow(inner, open));
            open.truncate(depth);
            if let Some(buffer) = stmt.allocated() {
                self.scopes.insert(buffer, open.iter().copied().collect());
            }
            let sources: Vec<(Value, Vec<Value>)> = match stmt {
                Stmt::For(each) => each.folds.iter().map(|it| (it.result, vec![it.term])).collect(),
                Stmt::If(it) => it.merges.iter().map(|it| (it.result, it.from.to_vec())).collect(),
                Stmt::Let(value, expr) => {
                    head.extend(
                        stmt.read().and_then(|it| self.scopes.get(&it)).into_iter().flatten(),
                    );
                    let mut operands = Vec::new();
                    expr.operands(|operand| operands.push(operand));
                    vec![(*value, operands)]
                }
                _ => Vec::new(),
            };
            for (result, sources) in sources {
                let all =
                    sources.iter().flat_map(|&value| self.vars(value)).chain(head.iter().copied());
                let vars = all.filter(|var| open.contains(var)).collect();
                self.vars.insert(result, vars);
                self.makers.insert(result, stmt);
            }
        }
    }

    /// The loops with which a value may change.
    pub fn vars(&self, value: Value) -> impl Iterator<Item = Value> + use<'_> {
        self.vars.get(&value).into_iter().flatten().copied()
    }

    /// The statement of the nest that defines a value.
    pub fn maker(&self, value: Value) -> Option<&'a Stmt> {
        self.makers.get(&value).copied()
    }

    pub fn range(&self, var: Value) -> Option<Range> {
        self.ranges.get(&var).copied()
    }

    pub fn is_host(&self, value: Value) -> bool {
        self.known.host.contains(value)
    }

    /// Whether the host knows how long a range is.
    pub fn is_counted(&self, range: Range) -> bool {
        match range {
            Range::Over(_) => true,
            Range::Span(start, end) => self.is_host(start) && self.is_host(end),
        }
    }

    /// The length of a range, if it is a literal.
    pub fn literal_length(&self, range: Range) -> Option<i64> {
        match range {
            Range::Over(Extent::Literal(size)) => Some(size),
            Range::Over(_) => None,
            Range::Span(start, end) => self.integer(end)?.checked_sub(self.integer(start)?),
        }
    }

    pub fn definition(&self, value: Value) -> Option<&Expr> {
        match self.maker(value) {
            Some(Stmt::Let(_, expr)) => Some(expr),
            _ => self.known.constants.get(&value),
        }
    }

    /// The primitive that the nest applies to get a value, and its operands.
    pub fn operation(&self, value: Value) -> Option<(Prim, &'a [Value])> {
        match self.maker(value)? {
            Stmt::Let(_, Expr::Prim(prim, operands)) => Some((*prim, operands)),
            _ => None,
        }
    }

    pub fn integer(&self, value: Value) -> Option<i64> {
        match self.definition(value)? {
            Expr::Literal(Literal::Int(integer)) => Some(*integer),
            _ => None,
        }
    }

    pub fn is_zero(&self, value: Value) -> bool {
        matches!(self.definition(value), Some(Expr::Literal(Literal::Int(0) | Literal::Float(0))))
    }

    pub fn is_size(&self, value: Value, extent: Extent) -> bool {
        match extent {
            Extent::Literal(size) => self.integer(value) == Some(size),
            Extent::Axis(axis) => self.definition(value) == Some(&Expr::Query(Query::Size(axis))),
            Extent::Value(size) => value == size,
            Extent::Broadcast(_) => false,
        }
    }

    /// If `value` is another value where a condition holds and zero elsewhere: the condition, the
    /// other value, and the statements that run only for it.
    pub fn or_zero(&self, value: Value) -> Option<(Value, Value, &'a [Stmt])> {
        let (condition, [yes, no], arm) = match self.maker(value)? {
            Stmt::If(branch) => {
                let merge = branch.merges.iter().find(|merge| merge.result == value)?;
                (branch.condition, merge.from, &branch.arms[0][..])
            }
            Stmt::Let(_, Expr::Prim(Prim::Select, it)) => (it[0], [it[1], it[2]], &[][..]),
            _ => return None,
        };
        self.is_zero(no).then_some((condition, yes, arm))
    }

    /// The tests that all hold just when `condition` does.
    pub fn conjuncts(&self, condition: Value) -> BTreeSet<Value> {
        let (mut pending, mut seen, mut tests) = (vec![condition], Vars::new(), BTreeSet::new());
        while let Some(value) = pending.pop() {
            match self.operation(value) {
                Some((Prim::And, parts)) if seen.insert(value) => pending.extend(parts),
                Some((Prim::And, _)) => {}
                _ => _ = tests.insert(value),
            }
        }
        tests
    }
}
