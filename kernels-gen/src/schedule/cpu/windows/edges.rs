//! The tests by which a sliding window notices the edges of an axis, and where they all go one way.

use std::collections::HashMap;

use crate::ir::{
    Block, Builder, Expr, Extent, Func, Literal, Monoid, Prim, Range, Stmt, Ty, Value,
    for_each_stmt, free_values, rewrite_stmts,
};
use crate::plan::Nest;

/// How far from each end the host looks for the interior.
const WIDEST_BORDER: i64 = 32;
/// A shorter interior is left to the code for the borders.
const SHORTEST_INTERIOR: i64 = 6;
/// With a longer step from one window to the next, lanes along a window do better.
const LONGEST_STEP: i64 = 4;
/// The most combinations of the inner loops' ends at which a position is worked out.
const MOST_CORNERS: usize = 16;

/// What an integer is a linear function of. Each kind includes the ones before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Host,
    InnerLoops,
    Sliding,
}

/// In the interior `sliding` passes `test` against `bound`, so that a value is `there`.
struct Edge {
    sliding: Value,
    test: Prim,
    bound: Value,
    there: Expr,
}

pub struct Edges {
    var: Value,
    /// With the count of its corners.
    kinds: HashMap<Value, (Kind, usize)>,
    definitions: HashMap<Value, Expr>,
    ranges: HashMap<Value, Range>,
    edges: Vec<(Value, Edge)>,
    /// The inner loops whose range slides, with the host's value for their length in the interior.
    windows: Vec<(Value, Value)>,
}

impl Edges {
    /// The windows slide with `var`, the last loop of the grid.
    pub fn of(func: &mut Func, nest: &Nest, var: Value) -> Self {
        let host = free_values(&nest.to_block()).into_iter().filter(|&it| func[it].ty == Ty::I64);
        let mut this = Self {
            var,
            kinds: host
                .map(|it| (it, (Kind::Host, 1)))
                .chain([(var, (Kind::Sliding, 1))])
                .collect(),
            definitions: HashMap::new(),
            ranges: HashMap::new(),
            edges: Vec::new(),
            windows: Vec::new(),
        };
        for_each_stmt(&nest.body, &mut |stmt| match stmt {
            Stmt::Let(value, expr) => {
                this.definitions.insert(*value, expr.clone());
                let kind = this.classify(func, *value, expr).filter(|kind| kind.1 <= MOST_CORNERS);
                this.kinds.extend(kind.map(|kind| (*value, kind)));
            }
            Stmt::For(each) => {
                this.ranges.insert(each.var, each.range);
                let ends = match each.range {
                    Range::Over(_) => [Some((Kind::Host, 1)); 2],
                    Range::Span(start, end) => [start, end].map(|it| this.kinds.get(&it).copied()),
                };
                if ends == [Some((Kind::Host, 1)); 2] {
                    this.kinds.insert(each.var, (Kind::InnerLoops, 2));
                } else if ends == [Some((Kind::Sliding, 1)); 2] {
                    this.kinds.insert(each.var, (Kind::Sliding, 2));
                    this.windows.push((each.var, func.new_value(Ty::I64, Some("window"))));
                }
            }
            _ => {}
        });
        this
    }

    pub fn slides(&self, value: Value) -> bool {
        matches!(self.kinds.get(&value), Some((Kind::Sliding, _)))
    }

    /// Whether a position slides, and is either kept from an edge or runs along a window.
    pub fn is_window(&self, position: Value) -> bool {
        position != self.var
            && self.slides(position)
            && (!self.edges.is_empty() || self.kinds[&position].1 > 1)
    }

    fn classify(&mut self, func: &Func, value: Value, expr: &Expr) -> Option<(Kind, usize)> {
        let (prim, a, b) = match expr {
            Expr::Literal(Literal::Int(_)) if func[value].ty == Ty::I64 => {
                return Some((Kind::Host, 1));
            }
            Expr::Prim(prim, operands) if operands.len() == 2 => (*prim, operands[0], operands[1]),
            _ => return None,
        };
        let (first, second) = (*self.kinds.get(&a)?, *self.kinds.get(&b)?);
        if matches!(prim, Prim::Add | Prim::Sub)
            || prim == Prim::Mul && first.0.min(second.0) == Kind::Host
        {
            return Some((first.0.max(second.0), first.1 * second.1));
        }
        let (sliding, bound) = match (first.0, second.0) {
            (Kind::Sliding, Kind::Host) => (a, b),
            (Kind::Host, Kind::Sliding) => (b, a),
            _ => return None,
        };
        let (test, there) = match prim {
            Prim::Max => (Prim::Ge, Expr::Prim(Prim::Cast, vec![sliding])),
            Prim::Min => (Prim::Le, Expr::Prim(Prim::Cast, vec![sliding])),
            Prim::Lt | Prim::Le | Prim::Gt | Prim::Ge => {
                // The interior lies above a bound such as 0, and below any other.
                let is_low =
                    matches!(self.definitions.get(&bound), Some(Expr::Literal(Literal::Int(..=1))));
                let asks_above = matches!(prim, Prim::Gt | Prim::Ge) == (sliding == a);
                let holds = asks_above == is_low;
                let is_strict = matches!(prim, Prim::Lt | Prim::Gt) == holds;
                let test = [[Prim::Le, Prim::Lt], [Prim::Ge, Prim::Gt]][usize::from(is_low)]
                    [usize::from(is_strict)];
                (test, Expr::Literal(Literal::Bool(holds)))
            }
            _ => return None,
        };
        self.edges.push((value, Edge { sliding, test, bound, there }));
        matches!(prim, Prim::Max | Prim::Min).then(|| self.kinds[&sliding])
    }

    /// `body` as it runs in the interior, where each window has the same length.
    pub fn in_interior(&self, builder: &mut Builder, body: Block) -> Block {
        let mut rewrite = |builder: &mut Builder, mut stmt: Stmt| {
            let mut after = Vec::new();
            match &mut stmt {
                Stmt::Let(value, expr) => {
                    if let Some((_, edge)) = self.edges.iter().find(|edge| edge.0 == *value) {
                        *expr = edge.there.clone();
                    }
                }
                Stmt::For(each) => {
                    if let Some(&(position, length)) =
                        self.windows.iter().find(|it| it.0 == each.var)
                    {
                        let shifted = |start, step| Expr::Prim(Prim::Add, vec![start, step]);
                        let (start, _) = builder.ends(each.range);
                        (each.var, each.range) =
                            (builder.func.value_like(position), Range::Over(Extent::Value(length)));
                        each.body.insert(0, Stmt::Let(position, shifted(start, each.var)));
                        for fold in
                            each.folds.iter_mut().filter(|fold| fold.monoid.gives_position())
                        {
                            let step = builder.func.value_like(fold.result);
                            after.push(Stmt::Let(
                                std::mem::replace(&mut fold.result, step),
                                shifted(start, step),
                            ));
                        }
                    }
                }
                _ => {}
            }
            builder.push(stmt);
            builder.block.append(&mut after);
        };
        builder.nested(|builder| rewrite_stmts(builder, body, &mut rewrite)).0
    }

    /// The host's ends of the interior of `0..size`. It is empty if `positions` take long steps.
    pub fn interior(&self, host: &mut Builder, size: Value, positions: &[Value]) -> [Value; 2] {
        let (zero, one) = (host.int(0), host.int(1));
        let (half, last) = (host.with(Prim::Div, size, 2), host.prim(Prim::Sub, [size, one]));
        let reach = Range::Span(zero, host.with(Prim::Min, half, WIDEST_BORDER));
        let [start, behind] = [false, true].map(|is_from_end| {
            host.fold(Monoid::Sum, reach, |host, step| {
                let at = if is_from_end { host.prim(Prim::Sub, [last, step]) } else { step };
                let is_inside = self.is_inside(host, at);
                host.select(is_inside, zero, one)
            })
        });
        let (end, before_end) =
            (host.prim(Prim::Sub, [size, behind]), host.prim(Prim::Sub, [last, behind]));
        let length = host.prim(Prim::Sub, [end, start]);
        // What is linear, and passes a test at both ends without overflow, passes it between them.
        let mut tests = vec![
            self.is_inside(host, start),
            self.is_inside(host, before_end),
            host.with(Prim::Ge, length, SHORTEST_INTERIOR),
        ];
        for &position in positions {
            let ends = [one, zero].map(|at| self.corners(host, position, at)[0]);
            let step = host.prim(Prim::Sub, ends);
            tests.extend([
                host.with(Prim::Le, step, LONGEST_STEP),
                host.with(Prim::Ge, step, -LONGEST_STEP),
            ]);
        }
        for &(var, length) in &self.windows {
            let (first, after) = host.ends(self.ranges[&var]);
            let lengths = [start, before_end].map(|at| {
                let ends = [after, first].map(|end| self.corners(host, end, at)[0]);
                host.prim(Prim::SizeSub, ends)
            });
            tests.extend([host.prim(Prim::Eq, lengths), host.with(Prim::Gt, lengths[0], 0)]);
            host.push(Stmt::Let(length, Expr::Prim(Prim::Max, vec![lengths[0], zero])));
        }
        let fits = host.combine(Prim::And, tests).unwrap_or_else(|| host.truth(true));
        [start, end].map(|end| host.select(fits, end, size))
    }

    fn is_inside(&self, host: &mut Builder, at: Value) -> Value {
        let mut tests = Vec::new();
        for (_, edge) in &self.edges {
            let bound = self.corners(host, edge.bound, at)[0];
            tests.push(host.with(Prim::Ne, bound, i64::MIN));
            for corner in self.corners(host, edge.sliding, at) {
                tests.extend([
                    host.prim(edge.test, [corner, bound]),
                    host.with(Prim::Ne, corner, i64::MIN),
                ]);
            }
        }
        host.combine(Prim::And, tests).unwrap_or_else(|| host.truth(true))
    }

    /// What a value is in the interior, at the position `at` and at the ends of the inner loops.
    /// An overflow gives `i64::MIN`.
    fn corners(&self, host: &mut Builder, value: Value, at: Value) -> Vec<Value> {
        if let Some((_, edge)) = self.edges.iter().find(|edge| edge.0 == value) {
            return self.corners(host, edge.sliding, at);
        }
        if let Some(&range) = self.ranges.get(&value) {
            let (start, end) = host.ends(range);
            let [start, end] = [start, end].map(|end| self.corners(host, end, at)[0]);
            return vec![start, host.with(Prim::SizeSub, end, 1)];
        }
        match self.definitions.get(&value) {
            Some(Expr::Prim(prim, operands)) => {
                let [a, b] = [0, 1].map(|side| self.corners(host, operands[side], at));
                let checked = match prim {
                    Prim::Add => Prim::SizeAdd,
                    Prim::Sub => Prim::SizeSub,
                    _ => Prim::SizeMul,
                };
                let pairs = a.iter().flat_map(|&a| b.iter().map(move |&b| [a, b]));
                pairs.map(|pair| host.prim(checked, pair)).collect()
            }
            Some(literal) => vec![host.define(Ty::I64, literal.clone())],
            None => vec![if value == self.var { at } else { value }],
        }
    }
}
