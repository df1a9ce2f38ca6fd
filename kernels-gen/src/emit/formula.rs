//! Prints how axes get their sizes, as the JSON expressions of a bundle's manifest.

use std::collections::{BTreeMap, HashMap};

use crate::ir::{AxisId, DType, Expr, Extent, Func, Literal, Monoid, Prim, Query, Range, Stmt};
use crate::ir::{Table, Ty, Value};

/// What a reader must ask the library about.
const OPAQUE: &str = r#"["opaque"]"#;
/// An expression repeats the values that the IR shares, so it could grow exponentially.
const LONGEST: usize = 2000;

/// The first size that `func` binds each axis to.
pub fn of_axes(func: &Func) -> BTreeMap<AxisId, String> {
    let mut formulas = Formulas { func, known: HashMap::new() };
    formulas.block(&func.body);
    let mut sizes = BTreeMap::new();
    for stmt in &func.body {
        if let Stmt::Bind { axis, size } = *stmt {
            sizes.entry(axis).or_insert_with(|| formulas.get(size).unwrap_or(OPAQUE).to_owned());
        }
    }
    sizes
}

struct Formulas<'a> {
    func: &'a Func,
    /// Without the values that the manifest cannot spell.
    known: HashMap<Value, String>,
}

fn apply(name: &str, operands: &[&str]) -> String {
    format!(r#"["{name}",{}]"#, operands.join(","))
}

fn of_axis(name: &str, axis: AxisId) -> String {
    apply(name, &[&axis.index().to_string()])
}

fn variable(value: Value) -> String {
    apply("var", &[&value.index().to_string()])
}

fn fold(name: &str, var: Value, [low, high]: [&str; 2], term: &str) -> String {
    apply("fold", &[&format!(r#""{name}""#), &var.index().to_string(), low, high, term])
}

impl Formulas<'_> {
    fn get(&self, value: Value) -> Option<&str> {
        self.known.get(&value).map(String::as_str)
    }

    fn define(&mut self, value: Value, formula: Option<String>) {
        self.known.extend(formula.filter(|text| text.len() <= LONGEST).map(|text| (value, text)));
    }

    fn block(&mut self, block: &[Stmt]) {
        for stmt in block {
            if let Stmt::For(each) = stmt {
                self.define(each.var, Some(variable(each.var)));
            }
            stmt.blocks().iter().for_each(|inner| self.block(inner));
            match stmt {
                Stmt::Let(value, expr) => self.define(*value, self.expr(*value, expr)),
                Stmt::If(branch) => {
                    for merge in &branch.merges {
                        let operands = [branch.condition, merge.from[0], merge.from[1]];
                        self.define(merge.result, self.prim(merge.result, Prim::Select, &operands));
                    }
                }
                Stmt::For(each) => {
                    for it in &each.folds {
                        self.define(it.result, self.fold(each.var, each.range, it.monoid, it.term));
                    }
                }
                _ => {}
            }
        }
    }

    fn fold(&self, var: Value, range: Range, monoid: Monoid, term: Value) -> Option<String> {
        let name = match monoid {
            Monoid::Sum => "add",
            Monoid::Prod => "mul",
            Monoid::Max => "max",
            Monoid::Min => "min",
            _ => return None,
        };
        let (low, high) = match range {
            Range::Over(Extent::Literal(size)) => ("0", size.to_string()),
            Range::Over(Extent::Axis(axis)) => ("0", of_axis("size", axis)),
            Range::Span(low, high) => (self.get(low)?, self.get(high)?.to_owned()),
            _ => return None,
        };
        let term = self.get(term).filter(|_| self.func[term].ty == Ty::I64)?;
        Some(fold(name, var, [low, &high], term))
    }

    fn expr(&self, value: Value, expr: &Expr) -> Option<String> {
        // Floats round and narrow integers wrap, which a reader's numbers would not.
        let ty = self.func[value].ty;
        let is_exact = matches!(ty, Ty::I64 | Ty::BOOL);
        let is_narrow = matches!(ty, Ty::Fixed(DType::I32 | DType::U8));
        Some(match *expr {
            Expr::Query(Query::Scalar { param, element }) if is_exact || is_narrow => {
                apply("scalar", &[&param.to_string(), &element.to_string()])
            }
            _ if !is_exact => return None,
            Expr::Literal(Literal::Int(number)) if ty == Ty::I64 => number.to_string(),
            Expr::Literal(Literal::Bool(flag)) if ty == Ty::BOOL => flag.to_string(),
            Expr::Query(Query::Size(axis)) => of_axis("size", axis),
            Expr::Query(Query::Rank(axis)) => of_axis("rank", axis),
            Expr::Query(Query::Present(param)) => apply("present", &[&param.to_string()]),
            Expr::Lookup(table, position) => lookup(table, self.get(position)?, value),
            Expr::Prim(prim, ref operands) => return self.prim(value, prim, operands),
            _ => return None,
        })
    }

    fn prim(&self, value: Value, prim: Prim, operands: &[Value]) -> Option<String> {
        let texts: Vec<_> = operands.iter().map(|&it| self.get(it)).collect::<Option<_>>()?;
        let (ty, takes_bools) = (self.func[value].ty, self.func[operands[0]].ty == Ty::BOOL);
        let negated = |x: &str| apply("sub", &["0", x]);
        let remainder =
            |quotient: String| apply("sub", &[texts[0], &apply("mul", &[&quotient, texts[1]])]);
        let euclid = || {
            let down = apply("floor_div", &texts);
            if texts[1].parse().is_ok_and(|divisor: i64| divisor > 0) {
                return down;
            }
            let up = negated(&apply("floor_div", &[texts[0], &negated(texts[1])]));
            apply("select", &[&apply("gt", &[texts[1], "0"]), &down, &up])
        };
        // Only a call that is refused has a size that overflows, so tests for one are settled.
        let overflows = texts.contains(&i64::MIN.to_string().as_str());
        Some(match (prim, takes_bools) {
            (Prim::Eq | Prim::Ne, false) if overflows => (prim == Prim::Ne).to_string(),
            (Prim::Select, _) if texts[0] == "true" => texts[1].to_owned(),
            (Prim::Select, _) if texts[0] == "false" => texts[2].to_owned(),
            (Prim::Select | Prim::And | Prim::Or | Prim::Not, true) => apply(prim.name(), &texts),
            (Prim::Cast, _) if takes_bools == (ty == Ty::BOOL) => texts[0].to_owned(),
            (Prim::Cast, true) => apply("select", &[texts[0], "1", "0"]),
            (Prim::Cast, false) => apply("ne", &[texts[0], "0"]),
            (_, true) => return None,
            (Prim::Add | Prim::SizeAdd, _) => apply("add", &texts),
            (Prim::Sub | Prim::SizeSub, _) => apply("sub", &texts),
            (Prim::Mul | Prim::SizeMul, _) => apply("mul", &texts),
            (Prim::SizeDiv, _) => apply("floor_div", &texts),
            (Prim::Div, _) => apply("trunc_div", &texts),
            (Prim::Rem, _) => remainder(apply("trunc_div", &texts)),
            (Prim::DivEuclid, _) => euclid(),
            (Prim::RemEuclid, _) => remainder(euclid()),
            (Prim::Neg, _) => negated(texts[0]),
            (Prim::Abs, _) => apply("max", &[texts[0], &negated(texts[0])]),
            (Prim::Min | Prim::Max | Prim::Eq | Prim::Ne, _)
            | (Prim::Lt | Prim::Le | Prim::Gt | Prim::Ge, _) => apply(prim.name(), &texts),
            _ => return None,
        })
    }
}

/// `spare` names no variable yet.
fn lookup(table: Table, position: &str, spare: Value) -> String {
    let member = |axis: AxisId, at: &str| apply("member", &[&axis.index().to_string(), at]);
    match table {
        Table::GroupSizes(axis) | Table::ItemSizes(axis) => member(axis, position),
        Table::ItemStarts(axis) => {
            fold("add", spare, ["0", position], &member(axis, &variable(spare)))
        }
        Table::GroupStrides(axis) => {
            let (next, rank) = (apply("add", &[position, "1"]), of_axis("rank", axis));
            fold("mul", spare, [&next, &rank], &member(axis, &variable(spare)))
        }
    }
}
