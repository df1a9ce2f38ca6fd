//! Ranks instructions so that diverged lanes meet again as early as they can.
//!
//! The compiler's layout will not do, as it moves cold blocks past their join. The order here is topological with each
//! loop contiguous, so a path that runs only while it ranks lowest waits at every join and loop exit.

use crate::program::{Instruction, Op};

/// Loops nested deeper keep the order in which they were found, which bounds the work.
const MAX_LOOP_DEPTH: u32 = 16;

pub(super) fn ranks(code: &[Instruction]) -> Vec<u32> {
    let successors: Vec<Vec<usize>> = (0..code.len()).map(|pc| successors(&code[pc], pc)).collect();
    let mut predecessors = vec![Vec::new(); code.len()];
    for (pc, targets) in successors.iter().enumerate() {
        targets.iter().for_each(|&target| predecessors[target].push(pc));
    }
    let mut unplaced = vec![false; code.len()];
    let mut ranks = vec![0; code.len()];
    let mut next_rank = 0..;
    // Each entry is a strongly connected component in reverse postorder, so its first instruction is a loop's header.
    let mut pending = components(&reverse_postorder(&successors), &predecessors, &mut unplaced, 0);
    while let Some((component, depth)) = pending.pop() {
        let (head, body) =
            component.split_at(if depth < MAX_LOOP_DEPTH { 1 } else { component.len() });
        head.iter().zip(&mut next_rank).for_each(|(&pc, rank)| ranks[pc] = rank);
        pending.extend(components(body, &predecessors, &mut unplaced, depth + 1));
    }
    ranks
}

fn successors(instruction: &Instruction, pc: usize) -> Vec<usize> {
    let mut targets = match &instruction.op {
        Op::Branch(target) => vec![*target],
        Op::BranchIndexed(_, targets) => targets.clone(),
        Op::Exit | Op::Trap => Vec::new(),
        _ => return vec![pc + 1],
    };
    targets.extend(instruction.guard.map(|_| pc + 1));
    targets
}

fn reverse_postorder(successors: &[Vec<usize>]) -> Vec<usize> {
    let mut seen = vec![false; successors.len()];
    let mut order = Vec::new();
    let mut stack = vec![(0, successors[0].iter())];
    seen[0] = true;
    while let Some((pc, remaining)) = stack.last_mut() {
        if let Some(&next) = remaining.find(|&&next| !seen[next]) {
            seen[next] = true;
            stack.push((next, successors[next].iter()));
        } else {
            order.push(*pc);
            stack.pop();
        }
    }
    order.reverse();
    order
}

/// Kosaraju's second pass over `nodes`, which are in reverse postorder. The last component returned comes first.
fn components(
    nodes: &[usize],
    predecessors: &[Vec<usize>],
    unplaced: &mut [bool],
    depth: u32,
) -> Vec<(Vec<usize>, u32)> {
    nodes.iter().for_each(|&pc| unplaced[pc] = true);
    let mut component_of = std::collections::HashMap::new();
    let mut found: Vec<(Vec<usize>, u32)> = Vec::new();
    for &node in nodes {
        if unplaced[node] {
            let mut stack = vec![node];
            while let Some(pc) = stack.pop() {
                if std::mem::take(&mut unplaced[pc]) {
                    component_of.insert(pc, found.len());
                    stack.extend(&predecessors[pc]);
                }
            }
            found.push((Vec::new(), depth));
        }
        found[component_of[&node]].0.push(node);
    }
    found.reverse();
    found
}
