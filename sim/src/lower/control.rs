//! Branches, barriers and the instructions that a warp's lanes execute together.

use super::Lowered;
use super::modifiers::Modifiers;
use super::operand::exactly;
use super::scope::{Lowering, SINK, Symbol};
use crate::program::{
    BarrierReduction, Collective, CollectiveKind, Op, Reduction, Reg, Shuffle, Vote,
};
use crate::ptx::{Operand, Type};

const B32: Type = Type::B32;

impl<'a> Lowering<'a> {
    pub(super) fn jump(
        &mut self,
        opcode: &str,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        if matches!(opcode, "bra" | "brx" | "ret") {
            modifiers.take("uni");
        }
        let op = match (opcode, operands) {
            ("bra", [Operand::Name(label)]) => Op::Branch(self.label(label)?),
            ("brx", [index, Operand::Name(table)]) => {
                modifiers.require("idx")?;
                let Some(Symbol::BranchTargets(labels)) = self.lookup(table) else {
                    return Err(format!("`{table}` is not a list of branch targets"));
                };
                self.spend(labels.len())?;
                let targets =
                    labels.iter().map(|label| self.label(label)).collect::<Lowered<_>>()?;
                Op::BranchIndexed(self.source(index, B32)?, targets)
            }
            ("ret", []) => self.return_op(),
            ("exit", []) => Op::Exit,
            ("trap", []) => Op::Trap,
            _ => return Err("has the wrong operands".into()),
        };
        self.emit(op);
        Ok(())
    }

    pub(super) fn barrier(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        if modifiers.take("warp") {
            modifiers.require("sync")?;
            let [members] = exactly(operands)?;
            return self.collective(CollectiveKind::Sync, (SINK, SINK), [SINK; 3], members);
        }
        modifiers.take("cta");
        modifiers.take("aligned");
        let reduction = match (modifiers.require("sync red")?, operands) {
            ("sync", [Operand::Integer(0..16)]) => None,
            ("red", [result, Operand::Integer(0..16), predicate]) => {
                let (ty, reduce): (_, fn(u32, u32) -> u64) = match modifiers
                    .require("popc and or")?
                {
                    "popc" => (modifiers.ty("u32")?, |count, _| count.into()),
                    "and" => (modifiers.ty("pred")?, |count, threads| (count == threads).into()),
                    _ => (modifiers.ty("pred")?, |count, _| (count > 0).into()),
                };
                let (predicate, result) =
                    (self.source(predicate, Type::PRED)?, self.destination(result, ty)?);
                Some(BarrierReduction { reduce, predicate, result })
            }
            _ => return Err(
                "only barriers of the whole block, with a literal number below 16, are supported"
                    .into(),
            ),
        };
        self.emit(Op::Barrier(reduction));
        Ok(())
    }

    fn collective(
        &mut self,
        kind: CollectiveKind,
        results: (Reg, Reg),
        inputs: [Reg; 3],
        members: &Operand<'a>,
    ) -> Lowered {
        let members = self.source(members, B32)?;
        self.emit(Op::Collective(Box::new(Collective {
            kind,
            members,
            inputs,
            result: results.0,
            flag: results.1,
        })));
        Ok(())
    }

    /// Lowers the form `result, input, members`.
    fn unary_collective(
        &mut self,
        kind: CollectiveKind,
        operands: &[Operand<'a>],
        result_type: Type,
        ty: Type,
    ) -> Lowered {
        let [result, input, members] = exactly(operands)?;
        let results = match kind {
            CollectiveKind::MatchAll(_) => self.destination_pair(result, result_type)?,
            _ => (self.destination(result, result_type)?, SINK),
        };
        let input = self.source(input, ty)?;
        self.collective(kind, results, [input, SINK, SINK], members)
    }

    pub(super) fn shuffle(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        use Shuffle::{Butterfly, Down, Index, Up};
        modifiers.require("sync")?;
        modifiers.require("b32")?;
        let mode = modifiers.required_choice(&[
            ("up", Up),
            ("down", Down),
            ("bfly", Butterfly),
            ("idx", Index),
        ])?;
        let [result, value, lane, bounds, members] = exactly(operands)?;
        let results = self.destination_pair(result, B32)?;
        let inputs = [self.source(value, B32)?, self.source(lane, B32)?, self.source(bounds, B32)?];
        self.collective(CollectiveKind::Shuffle(mode), results, inputs, members)
    }

    pub(super) fn vote(&mut self, modifiers: &mut Modifiers, operands: &[Operand<'a>]) -> Lowered {
        use Vote::{All, Any, Ballot, Uniform};
        modifiers.require("sync")?;
        let mode = modifiers.required_choice(&[
            ("all", All),
            ("any", Any),
            ("uni", Uniform),
            ("ballot", Ballot),
        ])?;
        let result_type = modifiers.ty(if mode == Ballot { "b32" } else { "pred" })?;
        self.unary_collective(CollectiveKind::Vote(mode), operands, result_type, Type::PRED)
    }

    pub(super) fn match_lanes(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        modifiers.require("sync")?;
        let ty = modifiers.ty("b32 b64")?;
        let kind = modifiers.required_choice(&[
            ("any", CollectiveKind::MatchAny(ty)),
            ("all", CollectiveKind::MatchAll(ty)),
        ])?;
        self.unary_collective(kind, operands, B32, ty)
    }

    pub(super) fn reduce_lanes(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        use Reduction::{Add, And, Max, Min, Or, Xor};
        modifiers.require("sync")?;
        let ty = modifiers.ty("u32 s32 b32")?;
        let reduction = modifiers.required_choice(match ty {
            B32 => &[("and", And), ("or", Or), ("xor", Xor)],
            _ => &[("add", Add), ("min", Min), ("max", Max)],
        })?;
        self.unary_collective(CollectiveKind::Reduce(reduction, ty), operands, ty, ty)
    }

    pub(super) fn active_mask(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        let (result, []) = self.registers(operands, modifiers.ty("b32")?, [])?;
        self.emit(Op::ActiveMask(result));
        Ok(())
    }

    /// A sleep may last no time at all.
    pub(super) fn sleep(&mut self, modifiers: &mut Modifiers, operands: &[Operand<'a>]) -> Lowered {
        let [duration] = exactly(operands)?;
        self.source(duration, modifiers.ty("u32")?).map(drop)
    }
}
