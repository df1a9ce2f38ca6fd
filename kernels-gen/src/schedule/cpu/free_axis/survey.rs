//! What the positions of a nest's accesses are made of.

use std::collections::{BTreeSet, HashMap};

use crate::ir::{
    BufferId, Expr, Extent, Func, Literal, Prim, Range, Route, Stmt, Value, for_each_stmt,
    free_values, routes,
};
use crate::schedule::analysis::{access, is_group};

/// One load or store of a buffer that the nest does not allocate.
pub struct Site<'a> {
    pub route: Route<'a>,
    pub buffer: BufferId,
    pub index: &'a [Value],
}

pub struct Survey<'a> {
    pub func: &'a Func,
    pub block: &'a [Stmt],
    pub sites: Vec<Site<'a>>,
    ranges: HashMap<Value, Range>,
    literals: HashMap<Value, i64>,
    sums: HashMap<Value, [Value; 2]>,
    host: BTreeSet<Value>,
}

impl<'a> Survey<'a> {
    /// `block` is a whole nest, with the loops of its grid.
    pub fn new(func: &'a Func, block: &'a [Stmt]) -> Self {
        let (mut ranges, mut literals, mut private) = (HashMap::new(), HashMap::new(), Vec::new());
        let mut sums = HashMap::new();
        for_each_stmt(block, &mut |stmt| match *stmt {
            Stmt::Let(value, Expr::Prim(Prim::Add, ref terms)) => {
                _ = sums.insert(value, [terms[0], terms[1]])
            }
            Stmt::For(ref each) => _ = ranges.insert(each.var, each.range),
            Stmt::Let(value, Expr::Literal(Literal::Int(at))) => _ = literals.insert(value, at),
            _ => private.extend(stmt.allocated()),
        });
        let sites = routes(block, |stmt| access(stmt).is_some()).into_iter().filter_map(|route| {
            let (buffer, index) = access(route.end())?;
            (!private.contains(&buffer)).then_some(Site { route, buffer, index })
        });
        Self {
            func,
            block,
            sites: sites.collect(),
            ranges,
            literals,
            sums,
            host: free_values(block),
        }
    }

    pub fn is_host(&self, value: Value) -> bool {
        self.host.contains(&value)
    }

    pub fn is_zero(&self, position: Value) -> bool {
        self.literals.get(&position) == Some(&0)
    }

    /// The extent of the loop whose variable this is.
    pub fn extent(&self, position: Value) -> Option<Extent> {
        match self.ranges.get(&position)? {
            Range::Over(extent) => Some(*extent),
            Range::Span(..) => None,
        }
    }

    /// If an access's first position runs over a chunk of its axis: the loop, and the chunk's start.
    pub fn chunk(&self, site: &Site) -> Option<(Value, Value)> {
        let &[a, b] = self.sums.get(site.index.first()?)?;
        [(a, b), (b, a)].into_iter().find(|&(var, start)| {
            let whole = (start, self.func[site.buffer].shape[0]);
            let Some(Extent::Value(size)) = self.extent(var) else { return false };
            self.func.chunks.get(&size) == Some(&whole)
        })
    }

    /// Whether some position of an access is neither fixed nor a step along a whole axis.
    pub fn is_computed(&self, site: &Site) -> bool {
        let is_plain = |&position: &Value| {
            self.extent(position).is_some()
                || self.literals.contains_key(&position)
                || self.is_host(position)
        };
        let shape = &self.func[site.buffer].shape;
        let is_broadcast = shape.iter().any(|extent| matches!(extent, Extent::Broadcast(_)));
        let in_chunk = usize::from(self.chunk(site).is_some());
        !is_broadcast && !site.index[in_chunk..].iter().all(is_plain)
    }

    /// The axes that a loop runs over. There are several if it was collapsed.
    fn axes(&self, extent: Extent) -> Vec<Extent> {
        match extent {
            Extent::Value(size) if self.func.joined.contains_key(&size) => {
                self.func.joined[&size].clone()
            }
            _ => vec![extent],
        }
    }

    /// The axes of a buffer that the loop variable at the position `at` runs over from end to end.
    pub fn span(&self, site: &Site, at: usize) -> Option<std::ops::Range<usize>> {
        let (axes, shape) =
            (self.axes(self.extent(site.index[at])?), &self.func[site.buffer].shape);
        let start = (at + 1).checked_sub(axes.len())?;
        // The variant for a trailing group of one element writes `[d, 0]` as `[0, d]`.
        let is_unit_group = at + 1 == shape.len() && is_group(self.func, shape[at]);
        let fits = |start: usize| {
            shape[start..start + axes.len()] == axes
                && site.index[start..at].iter().all(|&position| self.is_zero(position))
        };
        let starts = [Some(start), start.checked_sub(1).filter(|_| is_unit_group)];
        starts.into_iter().flatten().find(|&start| fits(start)).map(|start| start..at + 1)
    }

    /// The loop variables that run over the axes from `start` on, with the end of each one's span,
    /// for as long as they follow each other and pass `test`.
    pub fn walk(
        &self,
        site: &Site,
        mut start: usize,
        test: impl Fn(Value) -> bool,
    ) -> Vec<(Value, usize)> {
        let mut found = Vec::new();
        while let Some(at) = (start..site.index.len()).find(|&at| !self.is_zero(site.index[at]))
            && self.span(site, at) == Some(start..at + 1)
            && test(site.index[at])
        {
            start = at + 1;
            found.push((site.index[at], start));
        }
        found
    }

    /// Whether a collapsed loop runs on past the end of an axis, into the one before it.
    pub fn spills(&self, site: &Site) -> bool {
        (0..site.index.len()).any(|at| {
            self.extent(site.index[at]).is_some_and(|extent| self.axes(extent).len() > 1)
                && self.span(site, at).is_none()
        })
    }

    /// The branches around an access that the host decides, each with the side that is taken.
    pub fn guards(&self, site: &Site) -> Vec<(Value, usize)> {
        let guard = |depth: usize| match site.route.at(depth) {
            Stmt::If(branch) if self.is_host(branch.condition) => {
                Some((branch.condition, site.route.turns[depth].side))
            }
            _ => None,
        };
        (0..site.route.depth()).filter_map(guard).collect()
    }
}
