//! Appends statements to a block.

use super::{
    Block, Branch, Buffer, BufferId, Expr, Extent, Fold, Func, Literal, Loop, Merge, Monoid, Prim,
    Query, Range, Role, Stmt, Store, Table, Ty, Value, Write,
};

/// A block under construction.
pub struct Builder<'a> {
    pub func: &'a mut Func,
    pub block: Block,
}

impl<'a> Builder<'a> {
    pub fn new(func: &'a mut Func) -> Self {
        Self { func, block: Vec::new() }
    }

    pub fn push(&mut self, stmt: Stmt) {
        self.block.push(stmt);
    }

    /// The statements so far. The builder starts afresh.
    pub fn take(&mut self) -> Block {
        std::mem::take(&mut self.block)
    }

    /// Builds another block, and returns it with what `fill` gave.
    pub fn nested<R>(&mut self, fill: impl FnOnce(&mut Self) -> R) -> (Block, R) {
        let outer = self.take();
        let result = fill(self);
        (std::mem::replace(&mut self.block, outer), result)
    }

    /// Appends what `fill` builds to another block.
    pub fn append_to(&mut self, block: &mut Block, fill: impl FnOnce(&mut Self)) {
        block.extend(self.nested(fill).0);
    }

    pub fn define(&mut self, ty: Ty, expr: Expr) -> Value {
        let value = self.func.new_value(ty, None);
        self.push(Stmt::Let(value, expr));
        value
    }

    pub fn int(&mut self, value: i64) -> Value {
        self.define(Ty::I64, Expr::Literal(Literal::Int(value)))
    }

    pub fn truth(&mut self, value: bool) -> Value {
        self.define(Ty::BOOL, Expr::Literal(Literal::Bool(value)))
    }

    pub fn number(&mut self, ty: Ty, value: f64) -> Value {
        self.define(ty, Expr::Literal(Literal::float(value)))
    }

    pub fn query(&mut self, query: Query) -> Value {
        use Query::{
            Aligned, Deterministic, IsFloat, OnCuda, Present, Saving, Stretched, Wanted, WidePacks,
        };
        let is_flag = matches!(
            query,
            Present(_)
                | Wanted(_)
                | Stretched(_)
                | Saving
                | OnCuda
                | Deterministic
                | WidePacks
                | Aligned(_)
                | IsFloat(_)
        );
        self.define(if is_flag { Ty::BOOL } else { Ty::I64 }, Expr::Query(query))
    }

    /// The size of an extent. That of a broadcast one is its whole group's.
    pub fn size(&mut self, extent: Extent) -> Value {
        match extent {
            Extent::Literal(size) => self.int(size),
            Extent::Axis(axis) | Extent::Broadcast(axis) => self.query(Query::Size(axis)),
            Extent::Value(size) => size,
        }
    }

    /// The first position of a range, and the one after its last.
    pub fn ends(&mut self, range: Range) -> (Value, Value) {
        match range {
            Range::Over(extent) => (self.int(0), self.size(extent)),
            Range::Span(start, end) => (start, end),
        }
    }

    /// The product of the sizes. It saturates, so it serves for estimates of any size.
    pub fn product(&mut self, extents: impl IntoIterator<Item = Extent>) -> Value {
        let sizes: Vec<_> = extents.into_iter().map(|extent| self.size(extent)).collect();
        sizes.into_iter().reduce(|a, b| self.saturating_mul(a, b)).unwrap_or_else(|| self.int(1))
    }

    /// The product of two host values that are not negative, at most `2^56`.
    pub fn saturating_mul(&mut self, a: Value, b: Value) -> Value {
        self.prim(Prim::CappedMul, [a, b])
    }

    /// Any primitive but a cast.
    pub fn prim<const N: usize>(&mut self, prim: Prim, operands: [Value; N]) -> Value {
        let ty = match prim {
            Prim::Uniform => Ty::F32,
            _ if prim.gives_bool() => Ty::BOOL,
            _ => self.func[operands[N - 1]].ty,
        };
        self.define(ty, Expr::Prim(prim, operands.to_vec()))
    }

    /// A binary primitive whose second operand is a whole number.
    pub fn with(&mut self, prim: Prim, first: Value, second: i64) -> Value {
        let second = self.define(self.func[first].ty, Expr::Literal(Literal::Int(second)));
        self.prim(prim, [first, second])
    }

    pub fn cast(&mut self, value: Value, ty: Ty) -> Value {
        self.define(ty, Expr::Prim(Prim::Cast, vec![value]))
    }

    pub fn select(&mut self, condition: Value, yes: Value, no: Value) -> Value {
        self.prim(Prim::Select, [condition, yes, no])
    }

    /// `a * b + c`, of integers.
    pub fn scale_add(&mut self, a: Value, b: Value, c: Value) -> Value {
        let product = self.prim(Prim::Mul, [a, b]);
        self.prim(Prim::Add, [product, c])
    }

    /// `a / b` rounded up, for positive `b`.
    pub fn div_ceil(&mut self, a: Value, b: Value) -> Value {
        let padding = self.with(Prim::Sub, b, 1);
        let padded = self.prim(Prim::Add, [a, padding]);
        self.prim(Prim::Div, [padded, b])
    }

    /// Combines values with a binary primitive, or gives `None` for no values.
    pub fn combine(
        &mut self,
        prim: Prim,
        values: impl IntoIterator<Item = Value>,
    ) -> Option<Value> {
        values.into_iter().reduce(|a, b| self.prim(prim, [a, b]))
    }

    pub fn load(&mut self, buffer: BufferId, index: Vec<Value>) -> Value {
        self.define(self.func[buffer].ty, Expr::Load(buffer, index))
    }

    pub fn store(&mut self, buffer: BufferId, index: Vec<Value>, value: Value, write: Write) {
        self.push(Stmt::Store(Store { buffer, index, value, write }));
    }

    /// A new local buffer, not yet allocated.
    pub fn local(&mut self, name: &str, ty: Ty, shape: Vec<Extent>) -> BufferId {
        self.func.new_buffer(Buffer { name: name.to_owned(), ty, shape, role: Role::Local })
    }

    pub fn alloc(&mut self, buffer: BufferId, zeroed: bool) {
        self.push(Stmt::Alloc { buffer, zeroed });
    }

    /// A new loop variable, named after its axis.
    pub fn loop_var(&mut self, range: Range) -> Value {
        let name = match range {
            Range::Over(Extent::Axis(axis)) => index_name(&self.func.signature.axis(axis).name),
            _ => None,
        };
        self.func.new_value(Ty::I64, Some(name.as_deref().unwrap_or("i")))
    }

    pub fn each(&mut self, range: Range, fill: impl FnOnce(&mut Self, Value)) {
        let var = self.loop_var(range);
        let (body, ()) = self.nested(|inner| fill(inner, var));
        self.push(Stmt::For(Loop { var, range, body, folds: Vec::new() }));
    }

    /// Folds what `term` gives over a range.
    pub fn fold(
        &mut self,
        monoid: Monoid,
        range: Range,
        term: impl FnOnce(&mut Self, Value) -> Value,
    ) -> Value {
        let var = self.loop_var(range);
        let (body, term) = self.nested(|inner| term(inner, var));
        let result = self
            .func
            .new_value(if monoid.gives_position() { Ty::I64 } else { self.func[term].ty }, None);
        self.push(Stmt::For(Loop { var, range, body, folds: vec![Fold { result, monoid, term }] }));
        result
    }

    /// One step of a fold, on pairs of a term and its position. The positions must rise.
    pub fn fold_step(
        &mut self,
        monoid: Monoid,
        (so_far, found): (Value, Value),
        (term, at): (Value, Value),
    ) -> (Value, Value) {
        let prim = match monoid {
            Monoid::Sum => Prim::Add,
            Monoid::Prod => Prim::Mul,
            Monoid::Max => Prim::Max,
            Monoid::Min => Prim::Min,
            Monoid::ArgMax => Prim::Ge,
            Monoid::ArgMin => Prim::Le,
        };
        let combined = self.prim(prim, [so_far, term]);
        if !monoid.gives_position() {
            return (combined, found);
        }
        let is_nan = self.prim(Prim::IsNan, [so_far]);
        let stands = self.prim(Prim::Or, [combined, is_nan]);
        (self.select(stands, so_far, term), self.select(stands, found, at))
    }

    /// Loops over the axes of `buffer` that `fixed` leaves open, and gives `fill` the whole index.
    pub fn each_element(
        &mut self,
        buffer: BufferId,
        fixed: &[Option<Value>],
        fill: &mut dyn FnMut(&mut Self, Vec<Value>),
    ) {
        let Some(axis) = fixed.iter().position(Option::is_none) else {
            return fill(self, fixed.iter().flatten().copied().collect());
        };
        let range = match (self.func[buffer].shape[axis], fixed[0]) {
            (extent @ Extent::Axis(each), Some(item)) if self.func.is_ragged(extent) => {
                Range::Span(
                    self.int(0),
                    self.define(Ty::I64, Expr::Lookup(Table::ItemSizes(each), item)),
                )
            }
            (extent, _) => Range::Over(extent),
        };
        self.each(range, |inner, var| {
            let mut fixed = fixed.to_vec();
            fixed[axis] = Some(var);
            inner.each_element(buffer, &fixed, fill);
        });
    }

    /// Stores each element of `from` in `to`, which has its shape.
    pub fn copy(&mut self, from: BufferId, to: BufferId, write: Write) {
        self.each_element(from, &vec![None; self.func[from].shape.len()], &mut |inner, index| {
            let element = inner.load(from, index.clone());
            inner.store(to, index, element, write);
        });
    }

    pub fn when(&mut self, condition: Value, fill: impl FnOnce(&mut Self)) {
        let (body, ()) = self.nested(fill);
        self.push(Stmt::If(Branch::one_sided(condition, 0, body)));
    }

    /// What `value` gives if the arm `side` of `condition` is taken, and otherwise zero.
    pub fn or_zero(
        &mut self,
        condition: Value,
        side: usize,
        value: impl FnOnce(&mut Self) -> Value,
    ) -> Value {
        let (body, value) = self.nested(value);
        let mut branch = Branch::one_sided(condition, side, body);
        let result = branch.merge_with_zero(self.func, side, value);
        self.push(Stmt::If(branch));
        result
    }
}

impl Branch {
    /// Runs `body` as the arm `side`, and nothing as the other.
    pub fn one_sided(condition: Value, side: usize, body: Block) -> Self {
        let mut arms = [Vec::new(), Vec::new()];
        arms[side] = body;
        Self { condition, arms, merges: Vec::new() }
    }

    /// Makes `value` of the arm `side` visible after the branch, as zero if the other arm runs.
    pub fn merge_with_zero(&mut self, func: &mut Func, side: usize, value: Value) -> Value {
        let (zero, result) = (func.new_value(func[value].ty, None), func.value_like(value));
        self.arms[1 - side].push(Stmt::Let(zero, Expr::Literal(Literal::Int(0))));
        let mut from = [zero; 2];
        from[side] = value;
        self.merges.push(Merge { result, from });
        result
    }
}

/// `n` for the axis `N`. An axis that is named by its size or its formula gives none.
pub fn index_name(axis: &str) -> Option<String> {
    let is_word = axis.starts_with(char::is_alphabetic) && axis.chars().all(char::is_alphanumeric);
    is_word.then(|| axis.to_lowercase())
}
