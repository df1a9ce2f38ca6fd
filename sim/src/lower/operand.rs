//! Resolves operands to registers, checking their widths, and emits per-lane computations.

use super::Lowered;
use super::scope::{Lowering, SINK, Symbol};
use crate::float::{Format, Rounding};
use crate::limits::WARP_SIZE;
use crate::program::{Mask, Op, Preset, Reg, Row, lanes};
use crate::ptx::{Class, Operand, Space, Type};

/// The bits of a literal used as a `ty`.
pub(super) fn immediate(operand: &Operand, ty: Type) -> Lowered<u64> {
    match (operand, ty.class, ty.bits) {
        (&Operand::Integer(value), Class::Predicate, _) => Ok(u64::from(value != 0)),
        (&Operand::Integer(value), Class::Bits | Class::Signed | Class::Unsigned, _) => Ok(value),
        (&Operand::Single(bits), Class::Bits | Class::Float(Format::F32), 32) => Ok(bits.into()),
        (&Operand::Single(bits), Class::Float(Format::F64), _) => {
            Ok(Format::F32.decode(bits.into()).to_bits())
        }
        (&Operand::Double(bits), Class::Bits | Class::Float(_), 64) => Ok(bits),
        (&Operand::Double(bits), Class::Float(Format::F32), _) => {
            Ok(Format::F32.encode(f64::from_bits(bits), Rounding::NearestEven))
        }
        _ => Err("an operand does not suit the instruction's type".into()),
    }
}

/// The operands as an array, if there are `N`.
pub(super) fn exactly<'o, 'a, const N: usize>(
    operands: &'o [Operand<'a>],
) -> Lowered<&'o [Operand<'a>; N]> {
    operands.try_into().map_err(|_| format!("takes {N} operands, not {}", operands.len()))
}

/// How a register's width must compare with the instruction's type.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fit {
    Exact,
    /// Loads, stores and conversions may use a wider register.
    OrWider,
}

fn check_width(name: &str, declared: Type, wanted: Type, fit: Fit) -> Lowered {
    match declared.bits == wanted.bits || (fit == Fit::OrWider && declared.bits > wanted.bits) {
        true => Ok(()),
        false => {
            Err(format!("`{name}` has {} bits, where {} are needed", declared.bits, wanted.bits))
        }
    }
}

impl<'a> Lowering<'a> {
    pub fn source(&mut self, operand: &Operand<'a>, ty: Type) -> Lowered<Reg> {
        self.fitted_source(operand, ty, Fit::Exact)
    }

    pub fn fitted_source(&mut self, operand: &Operand<'a>, ty: Type, fit: Fit) -> Lowered<Reg> {
        let (name, offset) = match *operand {
            Operand::Name(name) => (name, 0),
            Operand::Offset(name, offset) => (name, offset),
            Operand::Not(name) if ty == Type::PRED => {
                let predicate = self.source(&Operand::Name(name), ty)?;
                return Ok(self.negation(predicate));
            }
            _ => return Ok(self.constant(immediate(operand, ty)?)),
        };
        match self.lookup(name) {
            Some(Symbol::Register(register, declared)) if offset == 0 => {
                check_width(name, declared, ty, fit).map(|()| register)
            }
            None if offset == 0 => {
                self.special(name).ok_or_else(|| format!("`{name}` is not declared"))
            }
            _ => {
                let (_, address) = self.variable(name)?;
                Ok(self.constant(address.wrapping_add(offset)))
            }
        }
    }

    /// The space and address of a variable.
    pub fn variable(&mut self, name: &str) -> Lowered<(Space, u64)> {
        let symbol = match self.lookup(name) {
            Some(Symbol::ModuleShared(variable)) => Some(self.place(variable, Space::Shared)?),
            other => other,
        };
        match symbol {
            Some(Symbol::Variable(space, address)) => Ok((space, address)),
            _ => Err(format!("`{name}` is not a variable")),
        }
    }

    fn special(&mut self, name: &str) -> Option<Reg> {
        if let Some(relation) = name.strip_prefix("%lanemask_") {
            let mask: fn(u64) -> u64 = match relation {
                "eq" => |bit| bit,
                "lt" => |bit| bit - 1,
                "le" => |bit| 2 * bit - 1,
                "ge" => |bit| !(bit - 1),
                "gt" => |bit| !(2 * bit - 1),
                _ => return None,
            };
            let lane = self.preset(Preset::Lane);
            return Some(self.temporary_from([lane], move |[lane]| mask(1 << lane)));
        }
        let preset = match name.split_once('.') {
            Some((vector, axis)) => {
                let axis = ["x", "y", "z"].iter().position(|name| *name == axis)?;
                match vector {
                    "%tid" => Preset::ThreadIndex(axis),
                    "%ntid" => Preset::BlockSize(axis),
                    "%ctaid" => Preset::BlockIndex(axis),
                    "%nctaid" => Preset::GridSize(axis),
                    _ => return None,
                }
            }
            None => match name {
                "%laneid" => Preset::Lane,
                "%warpid" => Preset::Warp,
                "%dynamic_smem_size" => Preset::DynamicSharedSize,
                "WARP_SZ" => Preset::Constant(WARP_SIZE as u64),
                _ => return None,
            },
        };
        Some(self.preset(preset))
    }

    pub fn destination(&mut self, operand: &Operand<'a>, ty: Type) -> Lowered<Reg> {
        self.fitted_destination(operand, ty, Fit::Exact)
    }

    pub fn fitted_destination(
        &mut self,
        operand: &Operand<'a>,
        ty: Type,
        fit: Fit,
    ) -> Lowered<Reg> {
        let Operand::Name(name) = *operand else {
            return Err("a result must go to a register".into());
        };
        match self.lookup(name) {
            Some(Symbol::Register(register, declared)) => {
                check_width(name, declared, ty, fit).map(|()| register)
            }
            None if name == "_" => Ok(SINK),
            _ => Err(format!("`{name}` is not a declared register")),
        }
    }

    /// The registers of `d|p`, or of a lone `d`.
    pub fn destination_pair(&mut self, operand: &Operand<'a>, ty: Type) -> Lowered<(Reg, Reg)> {
        match *operand {
            Operand::Pair(value, flag) => Ok((
                self.destination(&Operand::Name(value), ty)?,
                self.destination(&Operand::Name(flag), Type::PRED)?,
            )),
            _ => Ok((self.destination(operand, ty)?, SINK)),
        }
    }

    /// The registers of the usual form: a result, then `N` inputs.
    pub fn registers<const N: usize>(
        &mut self,
        operands: &[Operand<'a>],
        result: Type,
        inputs: [Type; N],
    ) -> Lowered<(Reg, [Reg; N])> {
        if operands.len() != N + 1 {
            return Err(format!("takes {} operands, not {}", N + 1, operands.len()));
        }
        let mut sources = [SINK; N];
        for (index, ty) in inputs.into_iter().enumerate() {
            sources[index] = self.source(&operands[index + 1], ty)?;
        }
        Ok((self.destination(&operands[0], result)?, sources))
    }

    /// Lowers an instruction of the usual form that applies `function` in each lane.
    pub fn map<const N: usize>(
        &mut self,
        operands: &[Operand<'a>],
        result: Type,
        inputs: [Type; N],
        function: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
    ) -> Lowered {
        let (result, sources) = self.registers(operands, result, inputs)?;
        self.compute(result, sources, function);
        Ok(())
    }

    /// Each `function` gets a loop over the lanes of its own, which the compiler can vectorise.
    pub fn compute<const N: usize>(
        &mut self,
        result: Reg,
        sources: [Reg; N],
        function: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
    ) {
        self.emit(Op::Compute(Box::new(move |rows: &mut [Row], mask| {
            if mask == Mask::MAX {
                let inputs: [&Row; N] = std::array::from_fn(|index| &rows[sources[index]]);
                let mut values = [0; WARP_SIZE];
                for (lane, value) in values.iter_mut().enumerate() {
                    *value = function(std::array::from_fn(|index| inputs[index][lane]));
                }
                rows[result] = values;
            } else {
                for lane in lanes(mask) {
                    rows[result][lane] =
                        function(std::array::from_fn(|index| rows[sources[index]][lane]));
                }
            }
        })));
    }

    pub fn temporary_from<const N: usize>(
        &mut self,
        sources: [Reg; N],
        function: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
    ) -> Reg {
        let result = self.temporary();
        self.compute(result, sources, function);
        result
    }

    pub fn copy(&mut self, result: Reg, source: Reg) {
        self.compute(result, [source], |[value]| value);
    }

    pub fn negation(&mut self, predicate: Reg) -> Reg {
        self.temporary_from([predicate], |[value]| !value)
    }

    pub fn constant(&mut self, value: u64) -> Reg {
        self.preset(Preset::Constant(value))
    }
}
