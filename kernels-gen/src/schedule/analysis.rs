//! What the schedulers ask about loops and accesses.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::ir::{
    BufferId, Expr, Extent, Fault, Func, Literal, Prim, Stmt, Store, Value, Write, any_stmt,
    for_each_stmt, free_values,
};
use crate::plan::Nest;
use crate::signature::AxisKind;

/// How far something moves when a loop's variable grows by one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stride {
    /// By this many; 0 if it does not depend on the variable.
    Literal(i64),
    /// By this value, which is the same in every iteration.
    Value(Value),
    /// By some other amount that is the same in every iteration.
    Even,
    Irregular,
}

/// The definitions in a block, and which of its values change with one loop variable.
pub struct Variation<'a> {
    var: Value,
    definitions: HashMap<Value, &'a Expr>,
    varying: HashSet<Value>,
}

impl<'a> Variation<'a> {
    /// `block` holds the loop's body, and may hold more, such as the literals that it uses.
    pub fn new(block: &'a [Stmt], var: Value) -> Self {
        let mut variation =
            Self { var, definitions: HashMap::new(), varying: HashSet::from([var]) };
        variation.spread(block, &mut HashSet::new(), false);
        variation
    }

    fn spread(&mut self, block: &'a [Stmt], buffers: &mut HashSet<BufferId>, controlled: bool) {
        for stmt in block {
            let mut varies = false;
            stmt.head_operands(|value| varies |= self.varies(value));
            self.varying.extend(stmt.counter().filter(|_| varies).map(|(var, _)| var));
            stmt.blocks()
                .iter()
                .for_each(|inner| self.spread(inner, buffers, controlled || varies));
            match stmt {
                Stmt::For(each) => {
                    let folds = each
                        .folds
                        .iter()
                        .filter(|fold| each.var != self.var && (varies || self.varies(fold.term)));
                    let results: Vec<_> = folds.map(|fold| fold.result).collect();
                    self.varying.extend(results);
                }
                Stmt::If(branch) => {
                    let merges = branch
                        .merges
                        .iter()
                        .filter(|merge| varies || merge.from.iter().any(|&from| self.varies(from)));
                    let results: Vec<_> = merges.map(|merge| merge.result).collect();
                    self.varying.extend(results);
                }
                Stmt::Let(value, expr) => {
                    self.definitions.insert(*value, expr);
                    expr.operands(|operand| varies |= self.varies(operand));
                    if varies || stmt.read().is_some_and(|buffer| buffers.contains(&buffer)) {
                        self.varying.insert(*value);
                    }
                }
                // What is indexed by the variable is not private to an iteration.
                Stmt::Store(store)
                    if !store.index.iter().any(|&position| self.varies(position)) =>
                {
                    buffers
                        .extend((controlled || self.varies(store.value)).then_some(store.buffer));
                }
                _ => {}
            }
        }
    }

    pub fn varies(&self, value: Value) -> bool {
        self.varying.contains(&value)
    }

    pub fn definition(&self, value: Value) -> Option<&'a Expr> {
        self.definitions.get(&value).copied()
    }

    pub fn literal(&self, value: Value) -> Option<i64> {
        match self.definition(value)? {
            Expr::Literal(Literal::Int(literal)) => Some(*literal),
            _ => None,
        }
    }

    /// The stride of an `i64`.
    pub fn stride(&self, value: Value) -> Stride {
        if !self.varies(value) {
            return Stride::Literal(0);
        }
        if value == self.var {
            return Stride::Literal(1);
        }
        let Some(Expr::Prim(prim, operands)) = self.definition(value) else {
            return Stride::Irregular;
        };
        match (prim, &operands[..]) {
            (Prim::Add, &[a, b]) => self.stride(a).plus(self.stride(b)),
            (Prim::Sub, &[a, b]) => self.stride(a).plus(self.stride(b).times(Stride::Literal(-1))),
            (Prim::Neg, &[a]) => self.stride(a).times(Stride::Literal(-1)),
            (Prim::Mul, &[a, b]) if self.varies(a) != self.varies(b) => {
                let (moving, factor) = if self.varies(a) { (a, b) } else { (b, a) };
                self.stride(moving)
                    .times(self.literal(factor).map_or(Stride::Value(factor), Stride::Literal))
            }
            _ => Stride::Irregular,
        }
    }

    /// The stride of an access, in elements.
    pub fn access_stride(&self, func: &Func, buffer: BufferId, index: &[Value]) -> Stride {
        if func.is_list(buffer) && self.varies(index[0]) {
            return Stride::Irregular;
        }
        index.iter().zip(&func[buffer].shape).fold(
            Stride::Literal(0),
            |outer, (&position, extent)| {
                let size = if let Extent::Literal(size) = *extent {
                    Stride::Literal(size)
                } else {
                    Stride::Even
                };
                outer.times(size).plus(self.stride(position))
            },
        )
    }
}

impl Stride {
    fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Self::Irregular, _) | (_, Self::Irregular) => Self::Irregular,
            (Self::Literal(0), other) | (other, Self::Literal(0)) => other,
            (Self::Literal(a), Self::Literal(b)) => Self::Literal(a.wrapping_add(b)),
            _ => Self::Even,
        }
    }

    fn times(self, other: Self) -> Self {
        match (self, other) {
            (Self::Irregular, _) | (_, Self::Irregular) => Self::Irregular,
            (Self::Literal(0), _) | (_, Self::Literal(0)) => Self::Literal(0),
            (Self::Literal(1), other) | (other, Self::Literal(1)) => other,
            (Self::Literal(a), Self::Literal(b)) => Self::Literal(a.wrapping_mul(b)),
            _ => Self::Even,
        }
    }
}

/// The buffer and the index of a load or a store.
pub fn access(stmt: &Stmt) -> Option<(BufferId, &[Value])> {
    match stmt {
        Stmt::Let(_, Expr::Load(buffer, index)) => Some((*buffer, index)),
        Stmt::Store(store) => Some((store.buffer, &store.index)),
        _ => None,
    }
}

pub fn as_store(stmt: &Stmt) -> Option<&Store> {
    match stmt {
        Stmt::Store(store) => Some(store),
        _ => None,
    }
}

/// Whether it is a store that may bypass the cache.
pub fn is_streamable(func: &Func, stmt: &Stmt) -> bool {
    as_store(stmt).is_some_and(|it| it.write == Write::Once && func.may_stream(it.buffer))
}

pub fn is_index_check(func: &Func, stmt: &Stmt) -> bool {
    let Stmt::Check(check) = stmt else { return false };
    matches!(func.faults[check.fault.index()], Fault::Index(_))
}

pub fn is_group(func: &Func, extent: Extent) -> bool {
    let Extent::Axis(axis) = extent else { return false };
    matches!(func.signature.axis(axis).kind, AxisKind::Group { .. })
}

/// For each outside buffer that the nest accumulates into, the grid variables that own it: two
/// positions that differ in one of them never store to the same element.
pub fn owners(nest: &Nest) -> BTreeMap<BufferId, Vec<Value>> {
    let mut private = HashSet::new();
    let mut indices: BTreeMap<BufferId, Vec<&[Value]>> = BTreeMap::new();
    for_each_stmt(&nest.body, &mut |stmt| match stmt {
        Stmt::Alloc { buffer, .. } => _ = private.insert(*buffer),
        Stmt::Store(store) if store.write != Write::Once && !private.contains(&store.buffer) => {
            indices.entry(store.buffer).or_default().push(&store.index);
        }
        _ => {}
    });
    // A chunk's positions are those of its loop, shifted by one of the host's values.
    let from_host = free_values(&nest.to_block());
    let is_shifted = |position: Value, var: Value| {
        any_stmt(&nest.body, &mut |stmt| match stmt {
            Stmt::Let(own, Expr::Prim(Prim::Add, terms)) if *own == position => {
                terms.contains(&var) && terms.iter().any(|it| from_host.contains(it))
            }
            _ => false,
        })
    };
    let owns = |var: Value, all: &[&[Value]]| {
        let is_common = |&at: &usize| all.iter().all(|index| index[at] == all[0][at]);
        (0..all[0].len())
            .filter(is_common)
            .any(|at| all[0][at] == var || is_shifted(all[0][at], var))
    };
    let grid = nest.grid.iter().map(|&(var, _)| var);
    indices
        .iter()
        .map(|(&buffer, all)| (buffer, grid.clone().filter(|&var| owns(var, all)).collect()))
        .collect()
}

/// About how many instructions a block's statements take, with each loop's body counted once.
pub fn cost(block: &[Stmt]) -> usize {
    let mut total = 0;
    for_each_stmt(block, &mut |stmt| {
        total += match stmt {
            Stmt::Let(_, Expr::Prim(prim, _)) => prim.cost(),
            Stmt::Let(_, Expr::Load(..)) | Stmt::Store(_) | Stmt::Check(_) => 2,
            Stmt::Let(_, Expr::Stretch { .. }) => 4,
            _ => 0,
        }
    });
    total
}
