//! `cp.async`: copies from global to shared memory that finish when their thread waits for them.

use super::Lowered;
use super::modifiers::Modifiers;
use super::operand::exactly;
use super::scope::{Lowering, Symbol};
use crate::program::{Action, AsyncCopy, Op, Reg, Strength};
use crate::ptx::{Operand, Space, Type};

impl<'a> Lowering<'a> {
    pub(super) fn copy_async(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        modifiers.require("async")?;
        match modifiers.require("ca cg commit_group wait_group wait_all")? {
            "commit_group" => exactly::<0>(operands).map(|_| self.emit(Op::CommitCopies)),
            "wait_all" => exactly::<0>(operands).map(|_| {
                self.emit(Op::CommitCopies);
                self.emit(Op::AwaitCopies(0));
            }),
            "wait_group" => match *operands {
                [Operand::Integer(spared)] => {
                    self.emit(Op::AwaitCopies(spared));
                    Ok(())
                }
                _ => Err("takes one literal number".into()),
            },
            cache => self.start_copy(cache == "ca", modifiers, operands),
        }
    }

    fn start_copy(
        &mut self,
        may_be_narrow: bool,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        modifiers.any_of("L2::64B L2::128B L2::256B");
        let operands = self.without_cache_policy(modifiers, operands)?;
        if !matches!(modifiers.take_rest()[..], ["shared" | "shared::cta", "global"]) {
            return Err("copies only to .shared from .global".into());
        }
        let [to, from, Operand::Integer(size), rest @ ..] = operands else {
            return Err("takes two addresses and a literal size".into());
        };
        let size = match *size {
            size @ (4 | 8) if may_be_narrow => size,
            16 => 16,
            _ => return Err("copies 16 bytes, or with .ca also 4 or 8".into()),
        };
        let source_bytes = match rest {
            [] => self.constant(size),
            [ignored] if self.is_predicate(ignored) => {
                let ignored = self.source(ignored, Type::PRED)?;
                self.temporary_from([ignored], move |[ignored]| size * (!ignored & 1))
            }
            [bytes] => self.source(bytes, Type::B32)?,
            _ => return Err("has too many operands".into()),
        };
        let words: Vec<Reg> = (0..size / 4).map(|_| self.temporary()).collect();
        let mut access = |action, address, space| {
            self.access(action, address, space, Strength::Plain, Type::B32, words.clone())
        };
        let copy = AsyncCopy {
            load: *access(Action::Load, from, Space::Global)?,
            claim: *access(Action::Claim, to, Space::Shared)?,
            store: *access(Action::Store, to, Space::Shared)?,
            source_bytes,
        };
        self.emit(Op::StartCopy(Box::new(copy)));
        Ok(())
    }

    fn is_predicate(&self, operand: &Operand<'a>) -> bool {
        let (Operand::Name(name) | Operand::Not(name)) = operand else { return false };
        matches!(self.lookup(name), Some(Symbol::Register(_, Type::PRED)))
    }
}
