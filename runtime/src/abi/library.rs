//! The ops that a library holds, and at which element types.

use super::export::{Exported, Function};
use crate::call::{Description, DynOp, Op};
use crate::element::DType;
use crate::error::Result;
use crate::spelling::unknown_op;

/// All that `bundle!` lists.
pub struct Library {
    /// The crate's name.
    pub name: &'static str,
    /// Its ops.
    pub ops: &'static [Export],
}

/// One op of a library.
pub struct Export {
    /// Gives it, compiled for the types in the mask.
    pub op: fn() -> DynOp,
    /// A byte for each type parameter, with a bit for each of [`DType::ALL`].
    pub mask: u128,
}

const fn type_bits(op: &Op, position: usize) -> u8 {
    let mut allowed = Description::of(op).rule.interface.type_params[position].allowed;
    let mut bits = 0;
    while let [dtype, rest @ ..] = allowed {
        (bits, allowed) = (bits | 1 << *dtype as u8, rest);
    }
    bits
}

const fn mask_bits(mask: u128, position: usize) -> u8 {
    mask.to_le_bytes()[if position < 15 { position } else { 15 }]
}

/// How many type parameters an op has.
pub const fn type_params(op: &Op) -> usize {
    Description::of(op).rule.interface.type_params.len()
}

/// Whether a type parameter, if the op has it, allows all of these types.
pub const fn allows(op: &Op, position: usize, bits: u8) -> bool {
    position >= type_params(op) || bits & !type_bits(op, position) == 0
}

/// Whether a mask leaves some type for each type parameter.
pub const fn is_held(op: &Op, mask: u128) -> bool {
    let mut position = 0;
    while position < type_params(op) && type_bits(op, position) & mask_bits(mask, position) != 0 {
        position += 1;
    }
    position == type_params(op)
}

impl Library {
    /// A function of the op at this position.
    pub fn function(&self, op: usize, function: Function) -> Exported {
        Exported(&self.ops[op], function)
    }

    /// The ops that the masks leave.
    pub(super) fn held(&self) -> impl Iterator<Item = (&'static Export, &'static Op)> {
        let ops = self.ops.iter().map(|export| (export, (export.op)().op()));
        ops.filter(|(export, op)| is_held(op, export.mask))
    }

    pub(super) fn find(&self, name: &str) -> Result<(&'static Export, &'static Op)> {
        let found = self.held().find(|(_, op)| op.name() == name);
        found.ok_or_else(|| unknown_op(self.name, name, self.held().map(|(_, op)| op.name())))
    }
}

impl Export {
    /// The types that the library holds for a type parameter.
    pub(super) fn held(&self, op: &Op, position: usize) -> impl Iterator<Item = DType> + use<> {
        let bits = mask_bits(self.mask, position);
        let allowed = op.interface().type_params[position].allowed.iter().copied();
        allowed.filter(move |&dtype| bits >> dtype as u8 & 1 == 1)
    }
}
