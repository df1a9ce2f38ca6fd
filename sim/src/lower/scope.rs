//! Names, registers and labels of the kernel being lowered, and the inlining of calls.

use std::collections::HashMap;
use std::sync::Arc;

use super::modifiers::Modifiers;
use super::{Lowered, order};
use crate::error::{Result, invalid_ptx};
use crate::limits::{DEFAULT_SHARED_BYTES, MAX_BLOCK_THREADS, MAX_LOCAL_BYTES, MAX_PARAM_BYTES};
use crate::program::{Instruction, Kernel, Op, Preset, Reg, Slot, VARIABLE_STRIDE, packed_size};
use crate::ptx::{self, Function, Operand, Space, Statement, Type, Variable};

// These keep the time, memory and stack that a load takes bounded, whatever the text.
const MAX_REGISTERS: usize = 1 << 18;
const MAX_WORK: usize = 1 << 22;
const MAX_DEPTH: usize = 96;

/// Takes the results that nobody wants.
pub(super) const SINK: Reg = 0;
/// The carry flag of `add.cc` and its kin.
pub(super) const CARRY: Reg = 1;

#[derive(Clone)]
pub(super) enum Symbol<'a> {
    Register(Reg, Type),
    /// A variable, with its address in its own space.
    Variable(Space, u64),
    /// A shared variable of the module, which takes room only in the kernels that use it.
    ModuleShared(&'a Variable<'a>),
    Label(usize),
    BranchTargets(&'a [&'a str]),
}

#[derive(Default)]
struct Scope<'a> {
    symbols: HashMap<&'a str, Symbol<'a>>,
    families: HashMap<&'a str, (Vec<Reg>, Type)>,
    owned: Vec<Reg>,
}

/// A function whose body is being lowered.
struct Frame<'a> {
    name: &'a str,
    first_scope: usize,
    end_label: usize,
}

#[derive(Default)]
pub(super) struct Lowering<'a> {
    functions: &'a [Function<'a>],
    globals: HashMap<&'a str, Symbol<'a>>,
    scopes: Vec<Scope<'a>>,
    frames: Vec<Frame<'a>>,
    /// Branches hold indices into `labels` until the whole kernel is lowered.
    code: Vec<Instruction>,
    labels: Vec<usize>,
    register_count: usize,
    free_registers: Vec<Reg>,
    temporaries: Vec<Reg>,
    presets: HashMap<Preset, Reg>,
    /// Addresses by declaration, so that all the calls of a function share its variables.
    placed: HashMap<*const Variable<'a>, u64>,
    pub params: Vec<Slot>,
    shared: Vec<Slot>,
    locals: Vec<Slot>,
    guard: Option<Reg>,
    line: u32,
    mnemonic: &'a str,
    work: usize,
}

impl<'a> Lowering<'a> {
    pub fn new(functions: &'a [Function<'a>], globals: HashMap<&'a str, Symbol<'a>>) -> Self {
        let dynamic =
            Slot { name: "dynamic shared memory".into(), offset: 0, size: 0, is_argument: false };
        Lowering {
            functions,
            globals,
            register_count: CARRY + 1,
            shared: vec![dynamic],
            ..Default::default()
        }
    }

    pub fn kernel(mut self, function: &'a Function<'a>, source: &Arc<str>) -> Result<Kernel> {
        (self.line, self.mnemonic) = (function.line, function.name);
        self.outermost(function)
            .map_err(|text| invalid_ptx(self.line, format!("`{}`: {text}", self.mnemonic)))?;
        for instruction in &mut self.code {
            match &mut instruction.op {
                Op::Branch(target) => *target = self.labels[*target],
                Op::BranchIndexed(_, targets) => {
                    targets.iter_mut().for_each(|target| *target = self.labels[*target])
                }
                _ => {}
            }
        }
        Ok(Kernel {
            name: function.name.into(),
            source: source.clone(),
            ranks: order::ranks(&self.code),
            code: self.code,
            register_count: self.register_count,
            presets: self
                .presets
                .into_iter()
                .map(|(preset, register)| (register, preset))
                .collect(),
            params: self.params,
            shared: self.shared,
            locals: self.locals,
            max_threads: function.max_threads.unwrap_or(MAX_BLOCK_THREADS).min(MAX_BLOCK_THREADS),
            required_block: function.required_block,
        })
    }

    fn outermost(&mut self, function: &'a Function<'a>) -> Lowered {
        if self.functions.iter().filter(|other| other.name == function.name).count() > 1 {
            return Err("this function is defined twice".into());
        }
        let space = if function.is_entry { Space::Param } else { Space::Local };
        let formals = function.returns.iter().chain(&function.params);
        let arguments = formals.map(|formal| self.place(formal, space)).collect::<Lowered<_>>()?;
        self.inline(function, arguments)?;
        self.emit(Op::Exit);
        Ok(())
    }

    /// Lowers `function` here, with its results and then its parameters bound to `arguments`.
    fn inline(&mut self, function: &'a Function<'a>, arguments: Vec<Symbol<'a>>) -> Lowered {
        if self.frames.iter().any(|frame| frame.name == function.name) {
            return Err(format!(
                "`{}` is recursive, which the simulator does not support",
                function.name
            ));
        }
        let end_label = self.new_label();
        let names = function.returns.iter().chain(&function.params).map(|formal| formal.name);
        self.frames.push(Frame { name: function.name, first_scope: self.scopes.len(), end_label });
        self.block(
            &function.body,
            Scope { symbols: names.zip(arguments).collect(), ..Scope::default() },
        )?;
        self.frames.pop();
        self.labels[end_label] = self.code.len();
        Ok(())
    }

    pub fn call(&mut self, modifiers: &mut Modifiers, operands: &[Operand<'a>]) -> Lowered {
        use Operand::{List, Name};
        modifiers.take("uni");
        modifiers.finish()?;
        let (results, name, inputs): (&[Operand], _, &[Operand]) = match operands {
            [List(results), Name(name), List(inputs)] => (results, name, inputs),
            [List(results), Name(name)] => (results, name, &[]),
            [Name(name), List(inputs)] => (&[], name, inputs),
            [Name(name)] => (&[], name, &[]),
            _ => return Err("only direct calls are supported".into()),
        };
        let function =
            self.functions.iter().find(|function| function.name == *name && !function.is_entry);
        let function =
            function.ok_or_else(|| format!("`{name}` is not a function defined in this module"))?;
        if (results.len(), inputs.len()) != (function.returns.len(), function.params.len()) {
            return Err(format!("the arguments do not match the declaration of `{name}`"));
        }
        let argument = |operand: &Operand<'a>| match operand {
            Name(name) => self
                .lookup(name)
                .filter(|symbol| matches!(symbol, Symbol::Variable(Space::Local, _))),
            _ => None,
        };
        let arguments = results.iter().chain(inputs).map(argument).collect::<Option<_>>();
        let arguments = arguments.ok_or("arguments must be .param variables")?;

        let after = self.new_label();
        if let Some(guard) = self.guard.take() {
            self.guard = Some(self.negation(guard));
            self.emit(Op::Branch(after));
        }
        self.inline(function, arguments)?;
        self.labels[after] = self.code.len();
        Ok(())
    }

    /// What `ret` does here.
    pub fn return_op(&self) -> Op {
        match &self.frames[..] {
            [_, .., callee] => Op::Branch(callee.end_label),
            _ => Op::Exit,
        }
    }

    fn block(&mut self, statements: &'a [Statement<'a>], mut scope: Scope<'a>) -> Lowered {
        if self.scopes.len() == MAX_DEPTH {
            return Err("calls are nested too deeply".into());
        }
        self.spend(statements.len())?;
        // Declaring first lets branches go forward, and keeps inner scopes from reusing a register of this one.
        for statement in statements {
            self.declare(statement, &mut scope)?;
        }
        self.scopes.push(scope);
        for statement in statements {
            match statement {
                Statement::Label(name) => {
                    let label = self.label(name)?;
                    self.labels[label] = self.code.len();
                }
                Statement::Block(inner) => self.block(inner, Scope::default())?,
                Statement::Instruction(instruction) => self.instruction(instruction)?,
                _ => {}
            }
        }
        self.free_registers.extend(self.scopes.pop().into_iter().flat_map(|scope| scope.owned));
        Ok(())
    }

    fn declare(&mut self, statement: &'a Statement<'a>, scope: &mut Scope<'a>) -> Lowered {
        let (name, symbol) = match statement {
            Statement::Registers { ty, name, count } => {
                let length = count.unwrap_or(1) as usize;
                if length.saturating_sub(self.free_registers.len()) + self.register_count
                    > MAX_REGISTERS
                {
                    return Err(format!("more than {MAX_REGISTERS} registers"));
                }
                self.spend(length)?;
                let registers: Vec<Reg> = (0..length).map(|_| self.allocate()).collect();
                scope.owned.extend(&registers);
                if count.is_some() {
                    let earlier = scope.families.insert(name, (registers, *ty));
                    return earlier.map_or(Ok(()), |_| Err(format!("`{name}` is declared twice")));
                }
                (*name, Symbol::Register(registers[0], *ty))
            }
            Statement::Variable(variable) => {
                let space =
                    if variable.space == Space::Shared { Space::Shared } else { Space::Local };
                (variable.name, self.place(variable, space)?)
            }
            Statement::Label(name) => (*name, Symbol::Label(self.new_label())),
            Statement::BranchTargets(name, labels) => (*name, Symbol::BranchTargets(labels)),
            Statement::Block(_) | Statement::Instruction(_) => return Ok(()),
        };
        scope
            .symbols
            .insert(name, symbol)
            .map_or(Ok(()), |_| Err(format!("`{name}` is declared twice")))
    }

    /// Gives `variable` room in `space`.
    pub fn place(&mut self, variable: &'a Variable<'a>, space: Space) -> Lowered<Symbol<'a>> {
        let Some(size) = variable.size else {
            return Ok(Symbol::Variable(Space::Shared, VARIABLE_STRIDE));
        };
        if let Some(&address) = self.placed.get(&std::ptr::from_ref(variable)) {
            return Ok(Symbol::Variable(space, address));
        }
        let (slots, limit, what) = match space {
            Space::Shared => (&mut self.shared, DEFAULT_SHARED_BYTES, "static shared memory"),
            Space::Param => (&mut self.params, MAX_PARAM_BYTES, "parameters"),
            _ => (&mut self.locals, MAX_LOCAL_BYTES, "local memory"),
        };
        let offset = packed_size(slots).next_multiple_of(variable.align);
        if offset + size > limit {
            return Err(format!("`{}` makes more than {limit} bytes of {what}", variable.name));
        }
        slots.push(Slot {
            name: variable.name.into(),
            offset,
            size,
            is_argument: variable.space == Space::Param,
        });
        let address = slots.len() as u64 * VARIABLE_STRIDE;
        if space == Space::Shared && address > u32::MAX.into() {
            return Err("more shared variables than the simulator supports".into());
        }
        self.placed.insert(variable, address);
        Ok(Symbol::Variable(space, address))
    }

    fn instruction(&mut self, instruction: &'a ptx::Instruction<'a>) -> Lowered {
        (self.line, self.mnemonic, self.guard) = (instruction.line, instruction.mnemonic, None);
        self.spend(instruction.operands.len())?;
        let (opcode, mut modifiers) = Modifiers::split(instruction.mnemonic);
        if let Some(guard) = &instruction.guard {
            let mut predicate = self.source(guard, Type::PRED)?;
            if opcode == "setp" {
                // It may overwrite its own guard between its two results.
                predicate = self.temporary_from([predicate], |[value]| value);
            }
            self.guard = Some(predicate);
        }
        self.dispatch(opcode, &mut modifiers, &instruction.operands)?;
        self.guard = None;
        self.free_registers.append(&mut self.temporaries);
        modifiers.finish()
    }

    pub fn spend(&mut self, work: usize) -> Lowered {
        self.work += work;
        if self.work > MAX_WORK {
            Err("the kernel is too large once its calls are inlined".into())
        } else {
            Ok(())
        }
    }

    pub fn lookup(&self, name: &str) -> Option<Symbol<'a>> {
        let stem = name.trim_end_matches(|last: char| last.is_ascii_digit());
        let number = name[stem.len()..].parse::<usize>().ok();
        let in_scope = |scope: &Scope<'a>| {
            scope.symbols.get(name).cloned().or_else(|| {
                let (registers, ty) = scope.families.get(stem)?;
                Some(Symbol::Register(*registers.get(number?)?, *ty))
            })
        };
        let visible = &self.scopes[self.frames.last()?.first_scope..];
        visible.iter().rev().find_map(in_scope).or_else(|| self.globals.get(name).cloned())
    }

    pub fn label(&self, name: &str) -> Lowered<usize> {
        match self.lookup(name) {
            Some(Symbol::Label(label)) => Ok(label),
            _ => Err(format!("`{name}` is not a label")),
        }
    }

    fn new_label(&mut self) -> usize {
        self.labels.push(0);
        self.labels.len() - 1
    }

    fn allocate(&mut self) -> Reg {
        self.free_registers.pop().unwrap_or_else(|| {
            self.register_count += 1;
            self.register_count - 1
        })
    }

    /// A register that lasts to the end of the current instruction.
    pub fn temporary(&mut self) -> Reg {
        let register = self.allocate();
        self.temporaries.push(register);
        register
    }

    pub fn preset(&mut self, preset: Preset) -> Reg {
        *self.presets.entry(preset).or_insert_with(|| {
            self.register_count += 1;
            self.register_count - 1
        })
    }

    /// Emits `op` for the lanes that the instruction's guard enables and where `condition` holds too.
    pub fn emit_where(&mut self, mut condition: Reg, op: Op) {
        if let Some(guard) = self.guard.take() {
            condition = self.temporary_from([guard, condition], |[guard, also]| guard & also);
            self.guard = Some(guard);
        }
        self.code.push(Instruction { op, guard: Some(condition), line: self.line });
    }

    pub fn emit(&mut self, op: Op) {
        self.code.push(Instruction { op, guard: self.guard, line: self.line });
    }
}
