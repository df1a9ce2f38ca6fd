//! Turns the syntax tree into runnable kernels, refusing every instruction and modifier that it does not know.
//!
//! A family of instructions is a file with one function for each opcode, and a line in `Lowering::dispatch`.

mod bits;
mod control;
mod convert;
mod copy;
mod float;
mod integer;
mod matrix;
mod memory;
mod modifiers;
mod operand;
mod order;
mod scope;

use std::collections::HashMap;
use std::sync::Arc;

use self::modifiers::Modifiers;
use self::scope::{Lowering, Symbol};
use crate::error::{Result, invalid_ptx};
use crate::limits::MAX_CONST_BYTES;
use crate::memory::{Allocation, Bytes, Origin};
use crate::program::Kernel;
use crate::ptx::{self, Operand, Space};

/// The outcome of lowering a part of one instruction. The caller adds the line to the message.
type Lowered<T = ()> = std::result::Result<T, String>;

/// A loaded module. Dropping it frees its variables.
pub(crate) struct Module {
    pub kernels: Vec<Arc<Kernel>>,
    pub variables: HashMap<String, Arc<Allocation>>,
}

impl Drop for Module {
    fn drop(&mut self) {
        self.variables.values().for_each(|variable| variable.retire());
    }
}

pub(crate) fn load(source: &str) -> Result<Module> {
    let syntax = ptx::parse(source)?;
    let mut module = Module { kernels: Vec::new(), variables: HashMap::new() };
    let stored = || syntax.variables.iter().filter(|variable| variable.space != Space::Shared);
    let mut const_bytes = 0;
    for variable in stored() {
        let size = variable.size.unwrap_or(0);
        let is_const = variable.space == Space::Const;
        const_bytes += if is_const { size } else { 0 };
        if const_bytes > MAX_CONST_BYTES {
            return Err(invalid_ptx(
                variable.line,
                format!("more than {MAX_CONST_BYTES} bytes of constants"),
            ));
        }
        if module.variables.contains_key(variable.name) {
            return Err(invalid_ptx(
                variable.line,
                format!("`{}` is declared twice", variable.name),
            ));
        }
        let allocation =
            Allocation::new(size, Origin::Variable { name: variable.name.into(), is_const })?;
        module.variables.insert(variable.name.into(), allocation);
    }
    for variable in stored() {
        initialise(variable, &module).map_err(|text| invalid_ptx(variable.line, text))?;
    }

    let source: Arc<str> = source.into();
    for function in &syntax.functions {
        let globals =
            syntax.variables.iter().map(|variable| match module.variables.get(variable.name) {
                Some(allocation) => {
                    (variable.name, Symbol::Variable(variable.space, allocation.address))
                }
                None => (variable.name, Symbol::ModuleShared(variable)),
            });
        // A function that is no entry is lowered only to check it, as it may never be called.
        let kernel =
            Lowering::new(&syntax.functions, globals.collect()).kernel(function, &source)?;
        if function.is_entry {
            module.kernels.push(Arc::new(kernel));
        }
    }
    Ok(module)
}

fn initialise(variable: &ptx::Variable, module: &Module) -> Lowered {
    let allocation = &module.variables[variable.name];
    let width = variable.ty.bytes();
    if variable.initial.len() * width > allocation.size {
        return Err(format!("`{}` has more initial values than elements", variable.name));
    }
    let mut bytes = allocation.bytes();
    *bytes = Bytes::zeros(allocation.size).map_err(|error| error.text)?;
    for (index, value) in variable.initial.iter().enumerate() {
        let address = |name: &str| {
            module.variables.get(name).ok_or_else(|| format!("`{name}` is not a variable"))
        };
        let value = match *value {
            Operand::Name(name) => address(name)?.address,
            Operand::Offset(name, offset) => address(name)?.address.wrapping_add(offset),
            _ => operand::immediate(value, variable.ty)?,
        };
        bytes.store(index * width, width, value);
    }
    Ok(())
}

impl<'a> Lowering<'a> {
    fn dispatch(
        &mut self,
        opcode: &str,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        let is_float = modifiers.names_a_float();
        match opcode {
            "add" | "sub" | "mul" | "fma" | "mad" | "div" | "rcp" | "sqrt" if is_float => {
                self.float_arithmetic(opcode, modifiers, operands)
            }
            "min" | "max" if is_float => self.float_extreme(opcode, modifiers, operands),
            "abs" | "neg" | "copysign" if is_float => self.float_sign(opcode, modifiers, operands),
            "rsqrt" | "sin" | "cos" | "lg2" | "ex2" | "tanh" => {
                self.approximation(opcode, modifiers, operands)
            }
            "testp" => self.test_class(modifiers, operands),
            "add" | "sub" | "addc" | "subc" => self.add(opcode, modifiers, operands),
            "mul" | "mad" | "madc" | "mul24" | "mad24" => {
                self.multiply(opcode, modifiers, operands)
            }
            "div" | "rem" | "min" | "max" => self.integer_binary(opcode, modifiers, operands),
            "abs" | "neg" => self.integer_sign(opcode, modifiers, operands),
            "sad" => self.absolute_difference(modifiers, operands),
            "dp4a" => self.byte_dot_product(modifiers, operands),
            "setp" | "set" => self.compare(opcode, modifiers, operands),
            "selp" | "slct" => self.choose(opcode, modifiers, operands),
            "and" | "or" | "xor" | "not" | "cnot" => self.logic(opcode, modifiers, operands),
            "lop3" => self.truth_table(modifiers, operands),
            "shl" | "shr" => self.shift(opcode, modifiers, operands),
            "shf" => self.funnel_shift(modifiers, operands),
            "popc" | "clz" | "brev" | "bfind" => self.scan_bits(opcode, modifiers, operands),
            "bfe" => self.extract_field(modifiers, operands),
            "bfi" => self.insert_field(modifiers, operands),
            "bmsk" | "szext" => self.bit_range(opcode, modifiers, operands),
            "prmt" => self.permute(modifiers, operands),
            "mov" => self.mov(modifiers, operands),
            "cvt" => self.convert(modifiers, operands),
            "cvta" | "isspacep" => self.convert_address(opcode, modifiers, operands),
            "ld" | "ldu" | "st" => self.load_or_store(opcode, modifiers, operands),
            "atom" | "red" => self.atomic(opcode, modifiers, operands),
            "membar" | "fence" => self.fence(opcode, modifiers, operands),
            "cp" => self.copy_async(modifiers, operands),
            "ldmatrix" => self.load_matrices(modifiers, operands),
            "mma" => self.multiply_matrices(modifiers, operands),
            "prefetch" => self.prefetch(modifiers, operands),
            "bra" | "brx" | "ret" | "exit" | "trap" => self.jump(opcode, modifiers, operands),
            "call" => self.call(modifiers, operands),
            "bar" | "barrier" => self.barrier(modifiers, operands),
            "shfl" => self.shuffle(modifiers, operands),
            "vote" => self.vote(modifiers, operands),
            "match" => self.match_lanes(modifiers, operands),
            "redux" => self.reduce_lanes(modifiers, operands),
            "activemask" => self.active_mask(modifiers, operands),
            "nanosleep" => self.sleep(modifiers, operands),
            _ => Err("unknown instruction".into()),
        }
    }
}
