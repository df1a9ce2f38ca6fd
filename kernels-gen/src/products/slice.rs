//! The statements that compute a factor, taken out of their loops and put under others.

use std::collections::{HashMap, HashSet};

use super::Facts;
use super::facts::Vars;
use crate::ir::{
    Block, BufferId, Builder, Expr, Extent, Fault, Func, Needs, Range, Renaming, Stmt, Value,
};

/// A statement that has run by the time that a term is computed.
#[derive(Clone, Copy)]
pub struct Earlier<'a> {
    pub stmt: &'a Stmt,
    /// How many statements enclose it.
    pub depth: usize,
    /// Whether it runs only under a condition that the host does not know.
    pub is_guarded: bool,
}

/// Statements in order, each with the loops that it follows.
#[derive(Clone)]
pub struct Slice(Vec<(Stmt, Vars)>);

impl Slice {
    /// What `values` need of `earlier`. `None` if that would not be safe under other loops.
    pub fn new(func: &Func, facts: &Facts, earlier: &[Earlier], values: &[Value]) -> Option<Self> {
        let all: Vars = values.iter().flat_map(|&value| facts.vars(value)).collect();
        let (mut needs, mut kept) = (Needs::of(values.iter().copied()).with_checks(), Vec::new());
        for &Earlier { stmt, is_guarded, .. } in earlier.iter().rev() {
            let (mut vars, mut is_needed) = (Vars::new(), false);
            stmt.results(|value| is_needed |= needs.values.contains(&value));
            if let Stmt::Check(_) = stmt {
                stmt.operands(|value| vars.extend(facts.vars(value)));
                is_needed = vars.is_subset(&all);
                // An index's check vouches for that index alone, but a `require!` for anything.
                if !is_needed && is_requirement(func, stmt) {
                    return None;
                }
            }
            if !is_needed {
                continue;
            }
            // Of the buffers, only the statement's own come with it.
            needs.buffers.clear();
            for stmt in needs.slice(std::slice::from_ref(stmt)) {
                stmt.walk(|inner| inner.operands(|value| vars.extend(facts.vars(value))));
                stmt.results(|value| vars.extend(facts.vars(value)));
                stmt.walk(|inner| _ = inner.as_loop().map(|each| vars.remove(&each.var)));
                let is_shared = |buffer| !stmt.any(|inner| inner.allocated() == Some(buffer));
                let writes = stmt.any(|inner| inner.written().is_some_and(is_shared));
                if writes || is_guarded && !is_safe(func, facts, &stmt) || !vars.is_subset(&all) {
                    return None;
                }
                kept.push((stmt, std::mem::take(&mut vars)));
            }
        }
        kept.reverse();
        // What follows a `require!` may rely on it, and so stays inside its loops. So does what uses the
        // result of a statement, whose checks may follow more loops than that result does.
        let (mut vouched, mut homes) = (Vars::new(), HashMap::<Value, Vars>::new());
        for (stmt, vars) in &mut kept {
            vars.extend(&vouched);
            stmt.walk(|it| {
                it.operands(|value| vars.extend(homes.get(&value).into_iter().flatten()))
            });
            stmt.results(|value| _ = homes.insert(value, vars.clone()));
            if is_requirement(func, stmt) {
                vouched.clone_from(vars);
            }
        }
        Some(Self(kept))
    }

    fn walk<'a>(&'a self, mut visit: impl FnMut(&'a Stmt)) {
        self.0.iter().for_each(|(stmt, _)| stmt.walk(&mut visit));
    }

    pub fn reads(&self) -> Vec<BufferId> {
        let mut buffers = Vec::new();
        self.walk(|stmt| buffers.extend(stmt.read()));
        buffers
    }

    /// Whether it may run even where the loops that it was taken from are empty.
    pub fn is_safe(&self, func: &Func, facts: &Facts) -> bool {
        self.0.iter().all(|(stmt, _)| is_safe(func, facts, stmt))
    }

    /// Puts `vars`, which are in the order of their loops, in a good order for a buffer of results.
    pub fn order(&self, facts: &Facts, vars: &mut [Value]) {
        let (mut from_data, mut indices) = (HashSet::new(), Vec::new());
        self.walk(|stmt| {
            let mut is_data = stmt.read().is_some();
            stmt.operands(|value| is_data |= from_data.contains(&value));
            stmt.results(|value| from_data.extend(is_data.then_some(value)));
            if let Stmt::Let(_, Expr::Load(_, index)) = stmt {
                indices.push(index);
            }
        });
        let vars_of = |index: &[Value]| -> Vars {
            index.iter().flat_map(|&position| facts.vars(position)).collect()
        };
        let found: Vec<_> = indices.iter().copied().flatten().copied().collect();
        let found: Vec<_> = found.into_iter().filter(|it| from_data.contains(it)).collect();
        if !found.is_empty() {
            // A place that takes work to find serves all the loops that do not move it.
            let moving = vars_of(&found);
            return vars.sort_by_key(|var| !moving.contains(var));
        }
        let Some(largest) = indices.into_iter().max_by_key(|index| vars_of(index).len()) else {
            return;
        };
        // As in the largest tensor that is read, but with a window's taps outside its places.
        let given = vars.to_vec();
        vars.sort_by_key(|&var| {
            let axis =
                largest.iter().rposition(|&position| facts.vars(position).any(|it| it == var))?;
            let sharers = vars_of(&largest[axis..=axis]);
            let is_place = given.iter().find(|it| sharers.contains(it)) == Some(&var);
            Some((is_place && sharers.len() > 1, axis))
        });
    }

    /// Builds loops over `levels`, each statement as far out as it can be, and `finish` innermost.
    /// The slice's other loops must be open already.
    pub fn under(
        &self,
        builder: &mut Builder,
        levels: &[(Value, Extent)],
        finish: &mut dyn FnMut(&mut Builder, &Renaming),
    ) {
        self.open_level(builder, levels, 0, &mut Renaming::default(), finish);
    }

    fn open_level(
        &self,
        builder: &mut Builder,
        levels: &[(Value, Extent)],
        open: usize,
        renaming: &mut Renaming,
        finish: &mut dyn FnMut(&mut Builder, &Renaming),
    ) {
        let level = |vars: &Vars| {
            levels.iter().rposition(|(var, _)| vars.contains(var)).map_or(0, |at| at + 1)
        };
        let here = self.0.iter().filter(|(_, vars)| level(vars) == open);
        let here =
            renaming.block(builder.func, &here.map(|(stmt, _)| stmt.clone()).collect::<Block>());
        builder.block.extend(here);
        let Some(&(var, extent)) = levels.get(open) else { return finish(builder, renaming) };
        builder.each(Range::Over(extent), |builder, position| {
            renaming.values.insert(var, position);
            self.open_level(builder, levels, open + 1, renaming, finish);
        });
    }
}

fn is_requirement(func: &Func, stmt: &Stmt) -> bool {
    let Stmt::Check(check) = stmt else { return false };
    matches!(func.faults[check.fault.index()], Fault::Require { .. })
}

/// Whether a statement can neither fail nor leave a buffer, whatever was tested before it.
fn is_safe(func: &Func, facts: &Facts, stmt: &Stmt) -> bool {
    !stmt.any(|stmt| match stmt {
        Stmt::Let(_, Expr::Load(buffer, index)) => {
            let mut axes = index.iter().zip(&func[*buffer].shape);
            !axes.all(|(&position, &extent)| facts.range(position) == Some(Range::Over(extent)))
        }
        Stmt::Check(_) | Stmt::Let(_, Expr::Lookup(..)) => true,
        _ => false,
    })
}
