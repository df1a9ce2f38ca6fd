//! The IR as text, for `opsmith show` and for snapshots.

use std::collections::HashMap;
use std::fmt;

use super::{
    Branch, BufferId, Expr, Extent, Func, IntrinsicKind, Literal, Loop, Query, Range, Repeat, Stmt,
    Table, Ty, Value, Write,
};

/// Prints parts of one function. Names are numbered in order of appearance, so the text does not
/// depend on how many values the passes made and dropped.
pub struct Printer<'a> {
    func: &'a Func,
    values: HashMap<Value, String>,
    buffers: HashMap<BufferId, String>,
    /// How many values and buffers have each name.
    taken: HashMap<String, usize>,
    unnamed: usize,
    text: String,
}

impl fmt::Display for Func {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Printer::new(self).block(&self.body, 0))
    }
}

impl<'a> Printer<'a> {
    pub fn new(func: &'a Func) -> Self {
        let (values, buffers, taken) = Default::default();
        Self { func, values, buffers, taken, unnamed: 0, text: String::new() }
    }

    /// The lines of `block`, indented `depth` times.
    pub fn block(&mut self, block: &[Stmt], depth: usize) -> String {
        self.stmts(block, depth);
        std::mem::take(&mut self.text)
    }

    pub fn value(&mut self, value: Value) -> String {
        if !self.values.contains_key(&value) {
            let name = match &self.func[value].name {
                Some(name) => self.unique(name),
                None => {
                    self.unnamed += 1;
                    format!("%{}", self.unnamed)
                }
            };
            self.values.insert(value, name);
        }
        self.values[&value].clone()
    }

    pub fn buffer(&mut self, buffer: BufferId) -> String {
        if !self.buffers.contains_key(&buffer) {
            let name = self.unique(&self.func[buffer].name);
            self.buffers.insert(buffer, name);
        }
        self.buffers[&buffer].clone()
    }

    pub fn extent(&mut self, extent: Extent) -> String {
        match extent {
            Extent::Literal(size) => size.to_string(),
            Extent::Axis(axis) => self.func.signature.axis(axis).name.clone(),
            Extent::Broadcast(axis) => {
                format!("Broadcast<{}>", self.func.signature.axis(axis).name)
            }
            Extent::Value(size) => self.value(size),
        }
    }

    /// A buffer with its shape, as in `x[B, D]`.
    pub fn shaped(&mut self, buffer: BufferId) -> String {
        let shape: Vec<_> =
            self.func[buffer].shape.iter().map(|&extent| self.extent(extent)).collect();
        format!("{}[{}]", self.buffer(buffer), shape.join(", "))
    }

    pub fn range(&mut self, range: Range) -> String {
        match range {
            Range::Over(extent) => self.extent(extent),
            Range::Span(start, end) => format!("{}..{}", self.value(start), self.value(end)),
        }
    }

    fn unique(&mut self, wanted: &str) -> String {
        let uses = self.taken.entry(wanted.to_owned()).or_default();
        *uses += 1;
        if *uses == 1 { wanted.to_owned() } else { format!("{wanted}.{uses}") }
    }

    fn ty(&self, ty: Ty) -> String {
        match ty {
            Ty::Fixed(dtype) => dtype.name().to_owned(),
            Ty::Param(position) => self.func.signature.type_params[position].name.to_string(),
        }
    }

    fn list(&mut self, values: &[Value]) -> String {
        values.iter().map(|&value| self.value(value)).collect::<Vec<_>>().join(", ")
    }

    fn line(&mut self, depth: usize, line: &str) {
        self.text += &"  ".repeat(depth);
        self.text += line;
        self.text.push('\n');
    }

    fn stmts(&mut self, block: &[Stmt], depth: usize) {
        for stmt in block {
            let line = self.stmt(stmt, depth);
            self.line(depth, &line);
        }
    }

    /// Prints all of a statement but its last line, and returns that.
    fn stmt(&mut self, stmt: &Stmt, depth: usize) -> String {
        match stmt {
            Stmt::Let(value, expr) => {
                format!(
                    "{}: {} = {}",
                    self.value(*value),
                    self.ty(self.func[*value].ty),
                    self.expr(expr)
                )
            }
            Stmt::Alloc { buffer, zeroed } => {
                let verb = if *zeroed { "zeros" } else { "alloc" };
                format!("{verb} {}: {}", self.shaped(*buffer), self.ty(self.func[*buffer].ty))
            }
            Stmt::Store(store) => {
                let sign = match store.write {
                    Write::Once => "=",
                    Write::Add => "+=",
                    Write::Max => "max=",
                    Write::Min => "min=",
                    Write::Last => "last=",
                };
                format!(
                    "{}[{}] {sign} {}",
                    self.buffer(store.buffer),
                    self.list(&store.index),
                    self.value(store.value)
                )
            }
            Stmt::For(each) => self.each(each, depth),
            Stmt::Repeat(repeat) => self.repeat(repeat, depth),
            Stmt::If(branch) => self.branch(branch, depth),
            Stmt::Check(check) => {
                let fault = &self.func.faults[check.fault.index()];
                format!(
                    "check {} else {fault:?} ({})",
                    self.value(check.holds),
                    self.list(&check.values)
                )
            }
            Stmt::Bind { axis, size } => {
                format!("bind {} = {}", self.extent(Extent::Axis(*axis)), self.value(*size))
            }
            Stmt::Intrinsic(intrinsic) => {
                let name = match intrinsic.kind {
                    IntrinsicKind::Order { descending: false } => "order".to_owned(),
                    IntrinsicKind::Order { descending: true } => "order_descending".to_owned(),
                    IntrinsicKind::PrefixSum { along, reverse: false } => {
                        format!("prefix_sum<{along}>")
                    }
                    IntrinsicKind::PrefixSum { along, reverse: true } => {
                        format!("suffix_sum<{along}>")
                    }
                    IntrinsicKind::Compact { .. } => "compact".to_owned(),
                };
                format!(
                    "{} = {name}({})",
                    self.shaped(intrinsic.output),
                    self.buffer(intrinsic.input)
                )
            }
            Stmt::Custom(custom) => {
                self.line(depth, "backward {");
                self.stmts(&custom.backward, depth + 1);
                "}".to_owned()
            }
        }
    }

    fn each(&mut self, each: &Loop, depth: usize) -> String {
        let head = format!("for {} in {} {{", self.value(each.var), self.range(each.range));
        self.line(depth, &head);
        self.stmts(&each.body, depth + 1);
        let mut tail = "}".to_owned();
        for fold in &each.folds {
            let monoid = format!("{:?}", fold.monoid).to_lowercase();
            tail += &format!(" {} = {monoid}({});", self.value(fold.result), self.value(fold.term));
        }
        tail
    }

    fn repeat(&mut self, repeat: &Repeat, depth: usize) -> String {
        let states: Vec<_> = repeat.states.iter().map(|&state| self.buffer(state)).collect();
        self.line(depth, &format!("set up [{}] {{", states.join(", ")));
        self.stmts(repeat.setup(), depth + 1);
        let (var, range) = (self.value(repeat.var), self.range(repeat.range));
        let order = if repeat.backwards { " backwards" } else { "" };
        self.line(depth, &format!("}} repeat {var} in {range}{order} {{"));
        self.stmts(repeat.step(), depth + 1);
        repeat.stop.map_or("}".to_owned(), |stop| format!("}} until {}", self.value(stop)))
    }

    fn branch(&mut self, branch: &Branch, depth: usize) -> String {
        let head = format!("if {} {{", self.value(branch.condition));
        self.line(depth, &head);
        self.stmts(&branch.arms[0], depth + 1);
        if !branch.arms[1].is_empty() {
            self.line(depth, "} else {");
            self.stmts(&branch.arms[1], depth + 1);
        }
        let mut tail = "}".to_owned();
        for merge in &branch.merges {
            tail += &format!(" {} = merge({});", self.value(merge.result), self.list(&merge.from));
        }
        tail
    }

    fn expr(&mut self, expr: &Expr) -> String {
        let signature = &self.func.signature;
        match expr {
            Expr::Literal(Literal::Float(bits)) => format!("{:?}", f64::from_bits(*bits)),
            Expr::Literal(Literal::Int(value)) => value.to_string(),
            Expr::Literal(Literal::Bool(value)) => value.to_string(),
            Expr::Literal(Literal::Limit(limit)) => format!("{limit:?}"),
            Expr::Prim(prim, operands) => format!("{}({})", prim.name(), self.list(operands)),
            Expr::Load(buffer, index) => format!("{}[{}]", self.buffer(*buffer), self.list(index)),
            Expr::Query(query) => self.query(*query),
            Expr::Lookup(table, position) => {
                let (name, axis) = match *table {
                    Table::GroupSizes(axis) | Table::ItemSizes(axis) => ("sizes", axis),
                    Table::GroupStrides(axis) => ("strides", axis),
                    Table::ItemStarts(axis) => ("starts", axis),
                };
                format!("{name}<{}>[{}]", signature.axis(axis).name, self.value(*position))
            }
            Expr::Stretch { param, position, .. } => {
                format!("stretch<{}>({})", signature.params[*param].name, self.value(*position))
            }
            Expr::Derivative { value, slopes } if slopes.is_empty() => {
                format!("stop_grad({})", self.value(*value))
            }
            Expr::Derivative { value, slopes } => {
                let slopes: Vec<_> =
                    slopes.iter().map(|&(input, slope)| self.list(&[input, slope])).collect();
                format!("derivative({}; {})", self.value(*value), slopes.join("; "))
            }
            Expr::Keep { value, save } => {
                format!("{}({})", if *save { "save" } else { "recompute" }, self.value(*value))
            }
        }
    }

    fn query(&mut self, query: Query) -> String {
        let signature = &self.func.signature;
        let param = |position: usize| &signature.params[position].name;
        match query {
            Query::Size(axis) => format!("size<{}>", signature.axis(axis).name),
            Query::Rank(axis) => format!("rank<{}>", signature.axis(axis).name),
            Query::Scalar { param: position, element } => {
                format!("scalar<{}, {element}>", param(position))
            }
            Query::Present(position) => format!("present<{}>", param(position)),
            Query::Wanted(position) => format!("wanted<{}>", param(position)),
            Query::Stretched(position) => format!("stretched<{}>", param(position)),
            Query::BroadcastRun(axis) => format!("run<{}>", signature.axis(axis).name),
            Query::BroadcastStep { param: position, .. } => format!("step<{}>", param(position)),
            Query::Aligned(buffer) => format!("aligned<{}>", self.buffer(buffer)),
            Query::ElementBytes(ty) => format!("bytes<{}>", self.ty(ty)),
            Query::IsFloat(ty) => format!("is_float<{}>", self.ty(ty)),
            Query::Saving => "saving".to_owned(),
            Query::OnCuda => "on_cuda".to_owned(),
            Query::WidePacks => "wide_packs".to_owned(),
            Query::Deterministic => "deterministic".to_owned(),
            Query::Processors => "processors".to_owned(),
        }
    }
}
