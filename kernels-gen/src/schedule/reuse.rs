//! Finds buffers that can take over the memory of another: the end of a plain copy, and the new
//! value of a `&mut` parameter.

use super::analysis::access;
use crate::ir::{Block, BufferId, Expr, Func, Needs, Role, Stmt, Write, any_stmt, for_each_stmt};
use crate::plan::Nest;

#[derive(Default)]
pub struct Takeovers {
    /// From which buffer to which.
    pub pairs: Vec<(BufferId, BufferId)>,
    /// Whether the nest is a copy, and has nothing left to do after its takeover.
    pub is_copy: bool,
    /// Checks that must pass first, so that a refused call leaves the parameter as it was.
    pub checks_first: Option<Block>,
}

/// `waiting` are the buffers not yet allocated. `scalars` and `later` run, or run again, after the nest.
pub fn find(
    func: &Func,
    nest: &Nest,
    waiting: &[BufferId],
    scalars: &[Stmt],
    later: &[Stmt],
) -> Takeovers {
    let is_read_again = |buffer| {
        [scalars, later]
            .iter()
            .any(|block| any_stmt(block, &mut |stmt| stmt.read() == Some(buffer)))
    };
    let updated = |output: usize| func.signature.outputs[output].updates.map(Role::Input);
    let is_updated = |buffer: BufferId| {
        (0..func.signature.outputs.len()).any(|output| updated(output) == Some(func[buffer].role))
    };

    let copy = plain_copy(func, nest).filter(|&(from, to)| {
        let is_expendable = func[from].role == Role::Local || is_updated(from);
        is_expendable && !func.is_list(to) && !matches!(func[to].role, Role::Saved(_))
    });
    let in_place = waiting.iter().filter_map(|&to| {
        let Role::Output(output) = func[to].role else { return None };
        let from = func.buffer_ids().find(|&from| Some(func[from].role) == updated(output))?;
        let is_written_again = any_stmt(later, &mut |stmt| stmt.written() == Some(to));
        (updates_each_element(nest, from, to) && !is_written_again).then_some((from, to))
    });
    let mut pairs: Vec<_> = copy.map_or_else(|| in_place.collect(), |pair| vec![pair]);
    pairs.retain(|&(from, to)| waiting.contains(&to) && !is_read_again(from));

    let mut checks_first = None;
    if pairs.iter().any(|&(from, _)| is_updated(from)) {
        let mut needs = Needs::default().with_checks();
        let checks = needs.slice(later);
        let binds_axis = |stmt: &Stmt| matches!(stmt, Stmt::Bind { .. } | Stmt::Intrinsic(_));
        let is_unwritten = |buffer: &BufferId| {
            waiting.contains(buffer)
                || any_stmt(&nest.body, &mut |stmt| stmt.written() == Some(*buffer))
        };
        if nest.body.iter().any(Stmt::has_check)
            || later.iter().any(binds_axis)
            || needs.buffers.iter().any(is_unwritten)
        {
            return Takeovers::default();
        }
        checks_first = Some(checks);
    }
    Takeovers { is_copy: copy.is_some() && !pairs.is_empty(), pairs, checks_first }
}

/// The two ends, if all that the nest does is to copy one buffer whole.
fn plain_copy(func: &Func, nest: &Nest) -> Option<(BufferId, BufferId)> {
    let mut work = nest.body.iter().filter(|stmt| !matches!(stmt, Stmt::Let(_, Expr::Literal(_))));
    let (Stmt::Let(element, Expr::Load(from, index)), Stmt::Store(store)) =
        (work.next()?, work.next()?)
    else {
        return None;
    };
    let is_same = store.value == *element
        && store.index == *index
        && store.write == Write::Once
        && work.next().is_none();
    let is_whole =
        nest.grid.iter().copied().eq(index.iter().copied().zip(func[*from].shape.iter().copied()));
    (is_same && is_whole && func[*from].shape == func[store.buffer].shape)
        .then_some((*from, store.buffer))
}

/// Whether each element of `from` is read only by the position that then stores it in `to`.
fn updates_each_element(nest: &Nest, from: BufferId, to: BufferId) -> bool {
    let (mut indices, mut is_stored, mut is_safe) = (Vec::new(), false, true);
    for_each_stmt(&nest.body, &mut |stmt| {
        if let Some((buffer, index)) =
            access(stmt).filter(|&(buffer, _)| buffer == from || buffer == to)
        {
            is_safe &= !is_stored && nest.grid.iter().all(|(var, _)| index.contains(var));
            is_stored = buffer == to;
            indices.push(index);
        }
    });
    is_safe && is_stored && indices.windows(2).all(|pair| pair[0] == pair[1])
}
