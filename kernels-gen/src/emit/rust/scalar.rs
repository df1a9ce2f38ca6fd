//! Scalar expressions, in whichever form their user needs.

use super::code::{Code, Form, missing, type_ref};
use crate::ir::{Expr, Extent, Limit, Literal, Prim, Query, Table, Ty, Value};
use crate::plan::Argument;
use crate::schedule::analysis::Stride;

impl Code<'_> {
    /// An expression for `value` in `form`. A stepping value is asked for as plain for its first lane.
    pub fn get(&self, value: Value, form: Form) -> String {
        let ty = self.func[value].ty;
        if let Some(Expr::Literal(literal)) = self.definitions.get(&value) {
            return self.literal(*literal, ty, form);
        }
        let Some((name, own)) = self.values.get(&value) else { return missing(value) };
        match (own, form) {
            (Form::Plain, Form::One) => format!("{}::new({name})", self.vector_type(Form::One, ty)),
            (Form::Plain, Form::Lanes) => format!("{}.splat::<S>()", self.get(value, Form::One)),
            (Form::One, Form::Lanes) => format!("{name}.splat::<S>()"),
            (Form::Stepping, Form::Lanes) => match &*self.step(value) {
                "1" => format!("V::<S, i64>::iota({name})"),
                step => format!("steps::<S>({name}, {step})"),
            },
            _ => name.clone(),
        }
    }

    pub fn plain(&self, value: Value) -> String {
        self.get(value, Form::Plain)
    }

    /// How much an `i64` that is not irregular grows from lane to lane.
    pub fn step(&self, value: Value) -> String {
        let Some((variation, _)) = &self.lanes else { return "0".to_owned() };
        match (variation.stride(value), variation.definition(value)) {
            (Stride::Literal(step), _) => step.to_string(),
            (Stride::Value(step), _) => self.plain(step),
            (_, Some(Expr::Prim(prim, operands))) => {
                let part = |&operand: &Value| {
                    if *prim == Prim::Mul && !self.varies(operand) {
                        self.plain(operand)
                    } else {
                        self.step(operand)
                    }
                };
                format!(
                    "i64::wrapping_{}({})",
                    prim.name(),
                    operands.iter().map(part).collect::<Vec<_>>().join(", ")
                )
            }
            _ => missing(value),
        }
    }

    fn literal(&self, literal: Literal, ty: Ty, form: Form) -> String {
        let vector = self.vector_type(form, ty);
        let made = match (literal, form) {
            (Literal::Int(number), Form::Plain) if ty == Ty::I64 && number < 0 => {
                return format!("({number}i64)");
            }
            (Literal::Int(number), Form::Plain) if ty == Ty::I64 => return format!("{number}i64"),
            (Literal::Bool(truth), Form::Plain) if ty == Ty::BOOL => return truth.to_string(),
            (Literal::Int(number), _) => format!("{vector}::int({number})"),
            (Literal::Bool(truth), _) => format!("{vector}::truth({truth})"),
            (Literal::Float(bits), _) => format!("{vector}::float({:?})", f64::from_bits(bits)),
            (Literal::Limit(limit), _) => format!("{vector}::{}()", limit_name(limit)),
        };
        if form == Form::Plain { made + ".get()" } else { self.rounded(made, ty) }
    }

    fn rounded(&self, expression: String, ty: Ty) -> String {
        match ty {
            Ty::Param(_) if self.is_host => {
                format!("frame.rounded({}, {expression})", type_ref(ty))
            }
            _ => expression,
        }
    }

    pub fn define(&mut self, value: Value, expr: &Expr) {
        self.definitions.insert(value, expr.clone());
        let steps = |(variation, _): &(crate::schedule::analysis::Variation, _)| {
            variation.varies(value) && variation.stride(value) != Stride::Irregular
        };
        let is_stepping = self.lanes.as_ref().is_some_and(steps);
        let form = if is_stepping { Form::Plain } else { self.form_of(value) };
        let ty = self.func[value].ty;
        let expression = match expr {
            Expr::Literal(_) => return,
            Expr::Prim(prim, operands) => self.rounded(self.prim(*prim, operands, ty, form), ty),
            Expr::Load(buffer, index) => self.load(*buffer, index, form),
            Expr::Query(query) => self.query(*query, ty, form),
            Expr::Lookup(table, position) if self.is_host => {
                format!("frame.lookup({}, {})", table_ref(*table), self.plain(*position))
            }
            Expr::Lookup(table, position) => format!(
                "element({}, {}).read()",
                self.argument(Argument::Table(*table)),
                self.plain(*position)
            ),
            &Expr::Stretch { param, group, position } => {
                format!(
                    "stretched({}, {})",
                    self.argument(Argument::Stretch { param, group }),
                    self.plain(position)
                )
            }
            Expr::Derivative { value, .. } | Expr::Keep { value, .. } => self.get(*value, form),
        };
        let name = self.declare(value, if is_stepping { Form::Stepping } else { form });
        self.line(format!("let {name} = {expression};"));
    }

    fn prim(&self, prim: Prim, operands: &[Value], ty: Ty, form: Form) -> String {
        let plain = || self.prepared_division(prim, operands).or(self.plain_prim(prim, operands));
        if let Some(plain) = (form == Form::Plain).then(plain).flatten() {
            return plain;
        }
        let held = if form == Form::Lanes { Form::Lanes } else { Form::One };
        let parts: Vec<_> = operands.iter().map(|&operand| self.get(operand, held)).collect();
        let counts_up = |value: Value| {
            self.values.get(&value).is_some_and(|(_, form)| *form == Form::Stepping)
                && self.step(value) == "1"
        };
        let made = match (prim, operands) {
            (Prim::Eq, &[a, b]) | (Prim::Eq, &[b, a]) if counts_up(a) && !self.varies(b) => {
                format!("V::<S, i64>::lanes_equal({}, {})", self.plain(a), self.plain(b))
            }
            (Prim::Select, &[test, ..]) if !self.varies(test) => {
                format!("(if {} {{ {} }} else {{ {} }})", self.plain(test), parts[1], parts[2])
            }
            (Prim::Ln1p, &[a]) if self.is_fraction(a) => {
                format!("{}.ln_1p_of_fraction()", parts[0])
            }
            (Prim::Cast, _) => format!("{}.cast::<{}>()", parts[0], self.compute_type(ty)),
            (Prim::Uniform, _) => {
                format!("{}::uniform({})", self.vector_type(held, Ty::F32), parts.join(", "))
            }
            _ => format!("{}.{}({})", parts[0], prim.name(), parts[1..].join(", ")),
        };
        if form == Form::Plain { made + ".get()" } else { made }
    }

    /// The primitives that read best as Rust's own, on plain operands.
    fn plain_prim(&self, prim: Prim, operands: &[Value]) -> Option<String> {
        use Prim::*;
        let ty = self.func[*operands.last()?].ty;
        if !matches!(ty, Ty::I64 | Ty::BOOL) {
            return None;
        }
        let parts: Vec<_> = operands.iter().map(|&operand| self.plain(operand)).collect();
        let sign = match prim {
            Add | Sub | Mul | Neg if ty == Ty::I64 => {
                return Some(format!("i64::wrapping_{}({})", prim.name(), parts.join(", ")));
            }
            Min | Max => return Some(format!("Ord::{}({})", prim.name(), parts.join(", "))),
            Not => return Some(format!("!{}", parts[0])),
            Select => {
                return Some(format!("if {} {{ {} }} else {{ {} }}", parts[0], parts[1], parts[2]));
            }
            Div | Rem | Shl | Shr if ty == Ty::I64 => {
                return Some(format!("int_{}({})", prim.name(), parts.join(", ")));
            }
            _ if prim.is_size_arithmetic() => {
                return Some(format!("{}({})", prim.name(), parts.join(", ")));
            }
            And => "&",
            Or => "|",
            Xor => "^",
            Eq => "==",
            Ne => "!=",
            Lt => "<",
            Le => "<=",
            Gt => ">",
            Ge => ">=",
            _ => return None,
        };
        Some(format!("{} {sign} {}", parts[0], parts[1]))
    }

    fn query(&self, query: Query, ty: Ty, form: Form) -> String {
        match query {
            Query::Size(axis) => self.size(Extent::Axis(axis)),
            Query::Rank(axis) => format!("frame.rank({})", axis.index()),
            Query::Scalar { param, element } => match ty {
                Ty::Param(_) => {
                    self.rounded(format!("V::<One, f64>::new(frame.float({param}, {element}))"), ty)
                }
                _ => self.from_word(&format!("frame.word({param}, {element})"), ty, form),
            },
            Query::Present(param) => format!("frame.present({param})"),
            Query::Wanted(param) => format!("frame.wanted({param})"),
            Query::Stretched(param) => format!("frame.is_stretched({param})"),
            Query::Saving => "frame.saving()".to_owned(),
            Query::BroadcastRun(group) => format!("frame.broadcast_run({})", group.index()),
            Query::BroadcastStep { param, group } => {
                format!("frame.broadcast_step({param}, {})", group.index())
            }
            Query::OnCuda => "frame.on_cuda()".to_owned(),
            Query::WidePacks => "frame.has_wide_packs()".to_owned(),
            Query::Deterministic => "frame.deterministic()".to_owned(),
            Query::Processors => "frame.processors()".to_owned(),
            Query::Aligned(buffer) => format!("frame.aligned({})?", self.slot(buffer)),
            Query::IsFloat(ty) => format!("frame.dtype({}).is_float()", type_ref(ty)),
            Query::ElementBytes(ty) => format!("frame.dtype({}).size() as i64", type_ref(ty)),
        }
    }

    #[expect(
        clippy::wrong_self_convention,
        reason = "it prints the runtime's function of this name"
    )]
    pub fn from_word(&self, word: &str, ty: Ty, form: Form) -> String {
        match (ty, form) {
            (Ty::I64, Form::Plain) => format!("{word} as i64"),
            (Ty::BOOL, Form::Plain) => format!("{word} != 0"),
            _ => format!("from_word::<{}>({word})", self.compute_type(ty)),
        }
    }

    /// A value as a 64-bit word. Of a vector it is the lane called `lane`.
    pub fn to_word(&self, value: Value) -> String {
        match (self.definitions.get(&value), self.form_of(value)) {
            (Some(Expr::Query(Query::Scalar { param, element })), _) => {
                format!("frame.word({param}, {element})")
            }
            (_, Form::Plain) => format!("{} as u64", self.plain(value)),
            (_, Form::Lanes) => format!("to_word({}.lane(lane))", self.get(value, Form::Lanes)),
            _ => format!("to_word({})", self.get(value, Form::One)),
        }
    }
}

fn limit_name(limit: Limit) -> &'static str {
    match limit {
        Limit::Infinity => "infinity",
        Limit::NegInfinity => "neg_infinity",
        Limit::Nan => "nan",
        Limit::Epsilon => "epsilon",
        Limit::Max => "max_value",
        Limit::Min => "min_value",
        Limit::MinPositive => "min_positive",
    }
}

pub fn table_ref(table: Table) -> String {
    let (name, axis) = match table {
        Table::GroupSizes(axis) => ("GroupSizes", axis),
        Table::GroupStrides(axis) => ("GroupStrides", axis),
        Table::ItemSizes(axis) => ("ItemSizes", axis),
        Table::ItemStarts(axis) => ("ItemStarts", axis),
    };
    format!("Table::{name}({})", axis.index())
}
