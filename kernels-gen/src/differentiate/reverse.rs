//! The reverse sweep. Each block is replayed, and then its statements are taken back, last first:
//! a load becomes an addition, a store a load, and a value used in a loop a sum over it.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::activity::Activity;
use super::loops::Loops;
use super::record::Positions;
use super::rules::{passes_gradient, plain_factors, pull, pull_product, zero_with};
use super::save::Saves;
use super::unused::Hazards;
use crate::ir::{
    Block, Branch, Buffer, BufferId, Builder, Custom, Expr, Fold, Func, Intrinsic, IntrinsicKind,
    Loop, Monoid, Prim, Renaming, Role, Stmt, Value, Write, for_each_stmt, for_each_stmt_mut,
    retain_stmts, rewrite_stmts, routes,
};

/// The gradient so far of each forward value.
pub type Gradients = BTreeMap<Value, Value>;

/// Replaces the body of `func`, a copy of the forward, by the backward.
pub fn derive(
    func: &mut Func,
    activity: &Activity,
    saves: &Saves,
    positions: Positions,
) -> syn::Result<()> {
    let hazards = Hazards::of(func);
    let forward = std::mem::take(&mut func.body);
    let mut stretched = HashMap::new();
    for_each_stmt(&forward, &mut |stmt| {
        if let Stmt::Let(value, Expr::Stretch { position, .. }) = stmt {
            stretched.insert(*value, *position);
        }
    });
    for buffer in forward.iter().filter_map(Stmt::allocated) {
        if func[buffer].role == Role::Local {
            func[buffer].role = Role::Saved(0);
        }
    }
    let inputs: Vec<_> =
        func.buffer_ids().filter(|&buffer| matches!(func[buffer].role, Role::Input(_))).collect();
    let stored = costly_stored_values(func, &forward);
    let mut sweep = Sweep {
        activity,
        hazards,
        saves,
        stored,
        stretched,
        replayed: Renaming::default(),
        gradients: HashMap::new(),
        loops: Loops::new(positions),
    };
    let mut builder = Builder::new(func);
    let (body, _) = builder.nested(|builder| sweep.block(builder, &forward, Gradients::new()));

    let sums: Vec<_> =
        inputs.iter().filter_map(|input| Some((*input, *sweep.gradients.get(input)?))).collect();
    sums.iter().for_each(|&(_, sum)| builder.alloc(sum, true));
    builder.block.extend(body);
    for (input, sum) in sums {
        let (Role::Input(param), true) =
            (builder.func[input].role, activity.buffers.contains(&input))
        else {
            continue;
        };
        let gradient = builder
            .func
            .new_buffer(Buffer { role: Role::Gradient(param), ..builder.func[sum].clone() });
        builder.alloc(gradient, false);
        builder.copy(sum, gradient, Write::Once);
    }
    func.body = builder.take();
    sweep.loops.outcome()
}

/// The values that are quicker to load from a row's own buffer than to compute again, with where.
fn costly_stored_values(func: &Func, forward: &[Stmt]) -> HashMap<Value, (BufferId, Vec<Value>)> {
    let stores = routes(forward, |stmt| matches!(stmt, Stmt::Store(_)));
    let states = crate::ir::states(forward);
    let places = stores.iter().filter_map(|route| {
        let store = route.store().filter(|store| func[store.buffer].role == Role::Local)?;
        let is_costly = route.blocks[route.depth()].iter().any(|stmt| match stmt {
            Stmt::Let(value, Expr::Prim(prim, _)) if *value == store.value => {
                prim.cost() > Prim::Div.cost()
            }
            _ => false,
        });
        let writers = stores.iter().filter(|other| other.end().written() == Some(store.buffer));
        let is_final =
            writers.count() == 1 && store.write == Write::Once && !states.contains(&store.buffer);
        let is_plain = store.index.iter().all(|&at| route.loops().any(|each| each.var == at));
        (is_costly && is_final && is_plain)
            .then(|| (store.value, (store.buffer, store.index.clone())))
    });
    places.collect()
}

pub struct Sweep<'a> {
    pub activity: &'a Activity,
    hazards: Hazards,
    saves: &'a Saves,
    stored: HashMap<Value, (BufferId, Vec<Value>)>,
    /// The position in the whole group, for each position in a broadcast input.
    stretched: HashMap<Value, Value>,
    /// The latest replay of each forward value and buffer.
    pub replayed: Renaming,
    /// The buffer of each forward buffer's gradient, once anything has reached it.
    pub gradients: HashMap<BufferId, BufferId>,
    pub loops: Loops,
}

impl Sweep<'_> {
    /// Takes a block back from the gradients of what it yields, and gives those of outer values.
    pub fn block(
        &mut self,
        builder: &mut Builder,
        block: &[Stmt],
        mut gradients: Gradients,
    ) -> Gradients {
        self.replay(builder, block);
        let (reversed, ()) = builder.nested(|builder| {
            block.iter().rev().for_each(|stmt| self.stmt(builder, stmt, &mut gradients))
        });
        for buffer in block.iter().filter_map(Stmt::allocated) {
            if let Some(sum) =
                self.gradients.remove(&buffer).filter(|&sum| builder.func[sum].role == Role::Local)
            {
                builder.alloc(sum, true);
            }
        }
        builder.block.extend(reversed);
        gradients
    }

    /// Computes the block's values again, or loads them, and changes nothing outside it.
    pub fn replay(&mut self, builder: &mut Builder, block: &[Stmt]) {
        let mut own = HashSet::new();
        for_each_stmt(block, &mut |stmt| {
            own.extend(stmt.allocated().filter(|&buffer| builder.func[buffer].role == Role::Local))
        });
        let mut rewrite = |builder: &mut Builder, mut stmt: Stmt| {
            let mut saved = Vec::new();
            stmt.results(|value| {
                let stored = self.stored.get(&value).filter(|(buffer, _)| !own.contains(buffer));
                let place = self.loops.logged.get(&value).or(self.saves.0.get(&value)).or(stored);
                saved.extend(place.map(|place| (value, place)));
            });
            let is_kept = match &mut stmt {
                Stmt::For(each) => {
                    each.folds.retain(|fold| !self.saves.0.contains_key(&fold.result));
                    true
                }
                Stmt::Repeat(repeat) => repeat.states.iter().all(|state| own.contains(state)),
                Stmt::Let(..) => saved.is_empty(),
                Stmt::Bind { .. } | Stmt::Custom(_) => false,
                other => {
                    other.written().or(other.allocated()).is_none_or(|buffer| own.contains(&buffer))
                }
            };
            builder.block.extend(is_kept.then_some(stmt));
            for (value, (buffer, index)) in saved {
                builder.push(Stmt::Let(value, Expr::Load(*buffer, index.clone())));
            }
        };
        let (copy, ()) =
            builder.nested(|builder| rewrite_stmts(builder, block.to_vec(), &mut rewrite));
        let copy = self.replayed.block(builder.func, &copy);
        builder.block.extend(copy);
    }

    pub fn add(&self, builder: &mut Builder, gradients: &mut Gradients, value: Value, term: Value) {
        if self.activity.has(value) {
            let total = gradients
                .get(&value)
                .map_or(term, |&so_far| builder.prim(Prim::Add, [so_far, term]));
            gradients.insert(value, total);
        }
    }

    /// Where additions to the gradient of `buffer` go.
    fn sum_of(&mut self, func: &mut Func, buffer: BufferId) -> BufferId {
        *self.gradients.entry(buffer).or_insert_with(|| {
            let Buffer { name, ty, shape, .. } = &func[buffer];
            func.new_buffer(Buffer {
                name: format!("d_{name}"),
                ty: *ty,
                shape: shape.iter().map(|extent| extent.unstretched()).collect(),
                role: Role::Local,
            })
        })
    }

    /// The finished gradient of `buffer`, unless none reached it.
    fn gradient_of(&mut self, func: &mut Func, buffer: BufferId) -> Option<BufferId> {
        if let (Role::Output(position), None) = (func[buffer].role, self.gradients.get(&buffer)) {
            let seed = Buffer {
                name: format!("d_{}", func[buffer].name),
                role: Role::Seed(position),
                ..func[buffer].clone()
            };
            self.gradients.insert(buffer, func.new_buffer(seed));
        }
        self.gradients.get(&buffer).copied()
    }

    fn stmt(&mut self, builder: &mut Builder, stmt: &Stmt, gradients: &mut Gradients) {
        match stmt {
            Stmt::Let(value, expr) => {
                if let Some(gradient) = gradients.remove(value) {
                    self.expr(builder, *value, expr, gradient, gradients);
                }
            }
            Stmt::Store(store) if self.loops.open.contains(&store.buffer) => {
                self.overwrite(builder, store, gradients)
            }
            Stmt::Store(store) if self.activity.has(store.value) => {
                if let Some(source) = self.gradient_of(builder.func, store.buffer) {
                    let gradient = builder.load(
                        source,
                        store.index.iter().map(|&position| self.replayed.get(position)).collect(),
                    );
                    self.add(builder, gradients, store.value, gradient);
                }
            }
            Stmt::For(each) => self.each(builder, each, gradients),
            Stmt::Repeat(repeat) => self.repeat(builder, repeat, gradients),
            Stmt::If(branch) => self.branch(builder, branch, gradients),
            Stmt::Intrinsic(intrinsic) => self.intrinsic(builder, intrinsic),
            Stmt::Custom(custom) => self.custom(builder, custom),
            _ => {}
        }
    }

    fn expr(
        &mut self,
        builder: &mut Builder,
        value: Value,
        expr: &Expr,
        gradient: Value,
        gradients: &mut Gradients,
    ) {
        if let (Some(name), None) = (&builder.func[value].name, &builder.func[gradient].name) {
            builder.func.values[gradient.index()].name = Some(format!("d_{name}"));
        }
        match expr {
            Expr::Prim(prim, operands) => {
                let replayed: Vec<_> =
                    operands.iter().map(|&operand| self.replayed.get(operand)).collect();
                for (position, &operand) in operands.iter().enumerate() {
                    if self.activity.has(operand) && passes_gradient(*prim, position) {
                        let result = self.replayed.get(value);
                        let mut term = pull(builder, *prim, &replayed, position, result, gradient);
                        let mut factors = plain_factors(*prim, operands, position).iter();
                        if factors.any(|&factor| self.hazards.meet(value, factor)) {
                            term = zero_with(builder, gradient, term);
                        }
                        self.add(builder, gradients, operand, term);
                    }
                }
            }
            Expr::Load(buffer, index) => {
                let whole = |position: &Value| {
                    self.replayed.get(*self.stretched.get(position).unwrap_or(position))
                };
                let index = index.iter().map(whole).collect();
                let sum = self.sum_of(builder.func, *buffer);
                builder.store(sum, index, gradient, Write::Add);
            }
            Expr::Derivative { slopes, .. } => {
                for &(input, slope) in slopes {
                    let term = builder.prim(Prim::MulOrZero, [gradient, self.replayed.get(slope)]);
                    let term = builder.cast(term, builder.func[input].ty);
                    self.add(builder, gradients, input, term);
                }
            }
            Expr::Keep { value, .. } => self.add(builder, gradients, *value, gradient),
            _ => {}
        }
    }

    fn each(&mut self, builder: &mut Builder, each: &Loop, gradients: &mut Gradients) {
        let seeds: Vec<_> = each
            .folds
            .iter()
            .filter_map(|fold| Some((*fold, gradients.remove(&fold.result)?)))
            .collect();
        let helpers: Vec<_> =
            each.folds.iter().skip(1).map(|fold| self.replayed.get(fold.result)).collect();
        let range = self.replayed.range(each.range);
        if let [(Fold { monoid: Monoid::Max | Monoid::Min, term, .. }, gradient)] = seeds[..] {
            // Only the winner's iteration has a gradient.
            self.replayed.values.insert(each.var, helpers[0]);
            let take_back = |builder: &mut Builder| {
                self.block(builder, &each.body, Gradients::from([(term, gradient)]))
            };
            let (body, mut terms) = builder.nested(take_back);
            if self.hazards.may_lack_winner(each) {
                let (start, end) = builder.ends(range);
                let mut guard = Branch::one_sided(builder.prim(Prim::Gt, [end, start]), 0, body);
                terms.values_mut().for_each(|it| *it = guard.merge_with_zero(builder.func, 0, *it));
                builder.push(Stmt::If(guard));
            } else {
                builder.block.extend(body);
            }
            terms.into_iter().for_each(|(value, term)| self.add(builder, gradients, value, term));
            return;
        }
        let var = builder.func.value_like(each.var);
        self.replayed.values.insert(each.var, var);
        let (body, outer) = builder.nested(|builder| {
            let mut inner = Gradients::new();
            for &(fold, mut gradient) in &seeds {
                if fold.monoid == Monoid::Prod {
                    self.replay(builder, &each.body);
                    gradient = pull_product(
                        builder,
                        self.replayed.get(fold.term),
                        helpers[0],
                        helpers[1],
                        gradient,
                    );
                }
                self.add(builder, &mut inner, fold.term, gradient);
            }
            self.block(builder, &each.body, inner)
        });
        let sum = |(&value, &term): (&Value, &Value)| Fold {
            result: builder.func.new_value(builder.func[value].ty, None),
            monoid: Monoid::Sum,
            term,
        };
        let folds: Vec<_> = outer.iter().map(sum).collect();
        builder.push(Stmt::For(Loop { var, range, body, folds: folds.clone() }));
        for (&value, fold) in outer.keys().zip(folds) {
            self.add(builder, gradients, value, fold.result);
        }
    }

    fn branch(&mut self, builder: &mut Builder, branch: &Branch, gradients: &mut Gradients) {
        let seeds: Vec<_> = branch
            .merges
            .iter()
            .filter_map(|merge| Some((merge.from, gradients.remove(&merge.result)?)))
            .collect();
        let mut reversed = Branch::one_sided(self.replayed.get(branch.condition), 0, Block::new());
        let mut outer = Vec::new();
        for (side, arm) in branch.arms.iter().enumerate() {
            let (body, terms) = builder.nested(|builder| {
                let mut inner = Gradients::new();
                seeds.iter().for_each(|&(from, gradient)| {
                    self.add(builder, &mut inner, from[side], gradient)
                });
                self.block(builder, arm, inner)
            });
            reversed.arms[side].extend(body);
            outer.extend(
                terms.into_iter().map(|(value, term)| {
                    (value, reversed.merge_with_zero(builder.func, side, term))
                }),
            );
        }
        builder.push(Stmt::If(reversed));
        outer.into_iter().for_each(|(value, term)| self.add(builder, gradients, value, term));
    }

    /// The gradient of a running sum is the running sum from the other end.
    fn intrinsic(&mut self, builder: &mut Builder, intrinsic: &Intrinsic) {
        let IntrinsicKind::PrefixSum { along, reverse } = intrinsic.kind else { return };
        let Some(input) = self.gradient_of(builder.func, intrinsic.output) else { return };
        let sum = self.sum_of(builder.func, intrinsic.input);
        let output = builder.func.new_buffer(builder.func[sum].clone());
        builder.alloc(output, false);
        builder.push(Stmt::Intrinsic(Intrinsic {
            kind: IntrinsicKind::PrefixSum { along, reverse: !reverse },
            input,
            output,
        }));
        builder.copy(output, sum, Write::Add);
    }

    fn custom(&mut self, builder: &mut Builder, custom: &Custom) {
        if !custom.outputs.iter().any(|output| self.gradients.contains_key(output)) {
            return;
        }
        let mut backward = custom.backward.clone();
        // It may call an op with a backward of its own, but is not differentiated again.
        retain_stmts(&mut backward, &mut |stmt| !matches!(stmt, Stmt::Custom(_)));
        for_each_stmt_mut(&mut backward, &mut |stmt| {
            stmt.buffers_mut(|buffer| {
                if let Role::GradientOf(primal) = builder.func[*buffer].role {
                    *buffer = self.sum_of(builder.func, primal);
                }
            });
        });
        let backward = self.replayed.block(builder.func, &backward);
        builder.block.extend(backward);
    }
}
