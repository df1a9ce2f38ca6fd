//! Gives a thread neighbouring iterations of a sweep, so that one access serves them all.
//!
//! What the iterations share runs once, before them. So do the loads of whole packs, and the stores
//! of whole packs follow them.

use std::collections::HashSet;

use super::facts::Facts;
use super::kernel::{
    Access, At, Kernel, Length, Op, Owner, Packing, Place, Register, RegisterId, Store, Sweep,
    Transfer, for_each_op, for_each_op_mut, has_loop,
};
use crate::ir::{BufferId, Expr, Func, Merge, Prim, Range, Ty, Value, Write};

pub fn pack_sweeps(func: &mut Func, facts: &Facts, kernel: &mut Kernel) {
    if kernel.widest_pack() == 1 {
        return;
    }
    let mut body = std::mem::take(&mut kernel.body);
    for_each_op_mut(&mut body, &mut |op| match op {
        Op::Sweep(sweep) if !sweep.body.is_empty() && !has_loop(&sweep.body) => {
            pack_sweep(func, facts, kernel, sweep)
        }
        _ => {}
    });
    kernel.body = body;
}

fn pack_sweep(func: &mut Func, facts: &Facts, kernel: &mut Kernel, sweep: &mut Sweep) {
    let mut packed = sweep.clone();
    packed.packing = match (sweep.packing, sweep.range) {
        (Packing::Held, _) => Packing::Held,
        (_, Range::Over(_)) if kernel.has_teams() => Packing::Whole,
        _ => Packing::Ragged,
    };
    let body = std::mem::take(&mut packed.body);
    let mut packer = Packer {
        func,
        facts,
        kernel,
        registers: Vec::new(),
        varying: HashSet::from([sweep.var]),
        ordered: ordered_buffers(&body),
        sweep: packed,
        after_check: false,
        stranded: false,
    };
    packer.sweep.body = packer.block(body, Guard { flag: None, is_exact: true });
    let Packer { sweep: packed, registers, stranded, .. } = packer;
    if sweep.packing == Packing::Held || !(stranded || registers.is_empty()) {
        kernel.registers.extend(registers);
        *sweep = packed;
    }
}

/// The buffers that the sweep touches in several ways, so that its accesses must keep their order.
fn ordered_buffers(ops: &[Op]) -> HashSet<BufferId> {
    let mut ways = HashSet::new();
    for_each_op(ops, &mut |op| ways.extend(op.access().map(|(at, write)| (at.buffer, write))));
    let mut seen = HashSet::new();
    ways.into_iter().map(|(buffer, _)| buffer).filter(|&buffer| !seen.insert(buffer)).collect()
}

/// When a statement is reached.
#[derive(Clone, Copy)]
struct Guard {
    /// All the conditions around it that the whole pack shares.
    flag: Option<Value>,
    /// Whether there are no others.
    is_exact: bool,
}

struct Packer<'a> {
    func: &'a mut Func,
    facts: &'a Facts,
    kernel: &'a Kernel,
    sweep: Sweep,
    /// The new ones, numbered after the kernel's.
    registers: Vec<Register>,
    /// The values that stay in the loop over a pack's elements.
    varying: HashSet<Value>,
    ordered: HashSet<BufferId>,
    /// Whether a check stays in that loop, which later accesses may rely on.
    after_check: bool,
    /// Whether an access that runs along the sweep could not be packed. Packs would spread it out.
    stranded: bool,
}

impl Packer<'_> {
    /// Returns what stays in the loop over a pack's elements.
    fn block(&mut self, ops: Vec<Op>, guard: Guard) -> Vec<Op> {
        ops.into_iter().filter_map(|op| self.op(op, guard)).collect()
    }

    fn op(&mut self, mut op: Op, guard: Guard) -> Option<Op> {
        let is_reached = guard.is_exact && !self.after_check;
        match &mut op {
            Op::Let(value, expr) => {
                let mut stays =
                    matches!(expr, Expr::Lookup(..)) && !(is_reached && guard.flag.is_none());
                expr.operands(|operand| stays |= self.varies(operand));
                if !stays {
                    return self.hoist(op);
                }
                self.varying.insert(*value);
            }
            Op::Load { value, place, guard: flag } => {
                if let Place::Memory(access) = place {
                    let may_move = (is_reached || self.is_inside(access)) && self.may_move(access);
                    if may_move && !access.index.iter().any(|at| self.varies(at.0)) {
                        *flag = guard.flag;
                        return self.hoist(op);
                    }
                    self.pack(place, None, may_move, guard);
                }
                self.varying.insert(*value);
            }
            Op::Store(Store { place, write, atomic, .. }) => {
                if let Place::Memory(access) = place {
                    // An element that a branch skips adds the zero that its register starts with.
                    let is_whole =
                        guard.is_exact || (*write == Write::Add && self.is_inside(access));
                    let may_move = is_whole && !*atomic && self.may_move(access);
                    if self.pack(place, Some(*write), may_move, guard) {
                        *write = Write::Once;
                    }
                }
            }
            Op::Check(check) => {
                let varies = check.values.iter().chain([&check.holds]).any(|&at| self.varies(at));
                if is_reached && !varies {
                    return self.hoist(match guard.flag {
                        Some(condition) => {
                            Op::If { condition, arms: [vec![op], Vec::new()], merges: Vec::new() }
                        }
                        None => op,
                    });
                }
                self.after_check = true;
            }
            Op::If { condition, arms, merges } => {
                for (arm, taken) in arms.iter_mut().zip([true, false]) {
                    if !arm.is_empty() {
                        let inner = self.narrow(guard, *condition, taken);
                        *arm = self.block(std::mem::take(arm), inner);
                    }
                }
                merges.retain(|merge| self.keeps_merge(*condition, merge));
                if merges.is_empty() && arms.iter().all(Vec::is_empty) {
                    return None;
                }
            }
            _ => {}
        }
        Some(op)
    }

    fn varies(&self, value: Value) -> bool {
        self.varying.contains(&value)
    }

    fn hoist(&mut self, op: Op) -> Option<Op> {
        self.sweep.before.push(op);
        None
    }

    fn define(&mut self, ty: Ty, prim: Prim, operands: Vec<Value>) -> Value {
        let value = self.func.new_value(ty, None);
        self.hoist(Op::Let(value, Expr::Prim(prim, operands)));
        value
    }

    fn narrow(&mut self, guard: Guard, condition: Value, taken: bool) -> Guard {
        if self.varies(condition) {
            return Guard { is_exact: false, ..guard };
        }
        let mut flag = condition;
        if !taken {
            flag = self.define(Ty::BOOL, Prim::Not, vec![flag]);
        }
        if let Some(outer) = guard.flag {
            flag = self.define(Ty::BOOL, Prim::And, vec![outer, flag]);
        }
        Guard { flag: Some(flag), ..guard }
    }

    fn keeps_merge(&mut self, condition: Value, merge: &Merge) -> bool {
        let operands = vec![condition, merge.from[0], merge.from[1]];
        let stays = operands.iter().any(|&value| self.varies(value));
        if stays {
            self.varying.insert(merge.result);
        } else {
            self.hoist(Op::Let(merge.result, Expr::Prim(Prim::Select, operands)));
        }
        stays
    }

    fn is_inside(&self, access: &Access) -> bool {
        access.index.iter().all(|&(position, extent)| {
            Some(position) == self.kernel.block || self.facts.is_inside(position, extent)
        })
    }

    fn may_move(&self, access: &Access) -> bool {
        let is_private = self.kernel.scratch.get(&access.buffer) == Some(&Owner::Thread);
        !is_private && !self.ordered.contains(&access.buffer)
    }

    /// Serves `place` from a register that moves as a whole, if it runs along the sweep.
    fn pack(
        &mut self,
        place: &mut Place,
        write: Option<Write>,
        may_move: bool,
        guard: Guard,
    ) -> bool {
        let Place::Memory(access) = place else { return false };
        let Some((&(last, extent), leading)) = access.index.split_last() else { return false };
        let is_item = leading.is_empty() && self.func.is_list(access.buffer);
        let step = self.step(last).filter(|step| step.is_none() || write.is_none());
        let is_line = may_move && !is_item && !leading.iter().any(|at| self.varies(at.0));
        let Some(step) = step.filter(|_| is_line) else {
            let var = self.sweep.var;
            // The rows of boxes make packs of their own, which are best left side by side.
            let moving = access.index.iter().rfind(|at| self.facts.literal(at.0).is_none());
            self.stranded |= moving.is_some_and(|at| self.facts.follows(at.0, var));
            return false;
        };
        let aligned = self.sweep.packing != Packing::Ragged
            && (last, Range::Over(extent)) == (self.sweep.var, self.sweep.range)
            && !self.func.is_list(access.buffer);
        let index = [leading, &[(self.at_first(last), extent)]].concat();
        let access = Access { buffer: access.buffer, index };

        let register = RegisterId(self.kernel.registers.len() + self.registers.len());
        self.registers.push(Register { buffer: access.buffer, length: Length::Pack });
        self.hoist(Op::Declare(register));
        let transfer = Transfer { register, access, write, step, aligned, guard: guard.flag };
        let side = if write.is_some() { &mut self.sweep.after } else { &mut self.sweep.before };
        side.push(Op::Transfer(transfer));
        *place = Place::Register(register, At::Current);
        true
    }

    /// The distance between the positions of neighbouring elements, as in [`Transfer::step`].
    fn step(&self, position: Value) -> Option<Option<Value>> {
        if position == self.sweep.var {
            return Some(None);
        }
        let Expr::Prim(prim, operands) = self.facts.definition(position)? else { return None };
        let (moving, fixed) = match operands[..] {
            [a, b] if self.varies(a) && !self.varies(b) => (a, b),
            [a, b] if self.varies(b) && !self.varies(a) && *prim != Prim::Sub => (b, a),
            _ => return None,
        };
        match (prim, self.step(moving)?) {
            (Prim::Add | Prim::Sub, step) => Some(step),
            (Prim::Mul, None) if self.facts.literal(fixed).is_none() => Some(Some(fixed)),
            _ => None,
        }
    }

    /// A position that has a step, at the pack's first element.
    fn at_first(&mut self, position: Value) -> Value {
        match self.facts.definition(position) {
            _ if position == self.sweep.var => self.sweep.first,
            Some(Expr::Prim(prim, operands)) if self.varies(position) => {
                let operands = operands.iter().map(|&operand| self.at_first(operand)).collect();
                self.define(Ty::I64, *prim, operands)
            }
            _ => position,
        }
    }
}
