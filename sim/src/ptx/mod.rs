//! PTX as written: text in, syntax tree out. What an instruction means is for `lower`.

mod lex;
mod parse;

pub(crate) use parse::parse;

use crate::float::Format;

/// How the bits of a value are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Bits,
    Unsigned,
    Signed,
    /// One float, or a packed pair if the type is twice as wide as the format.
    Float(Format),
    Predicate,
}

/// A fundamental type such as `.s32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Type {
    pub class: Class,
    pub bits: u32,
}

impl Type {
    pub const PRED: Type = Type { class: Class::Predicate, bits: 1 };
    pub const B32: Type = Type::untyped(32);

    pub const fn untyped(bits: u32) -> Type {
        Type { class: Class::Bits, bits }
    }

    pub fn from_name(name: &str) -> Option<Type> {
        let (class, bits) = match name {
            "pred" => (Class::Predicate, 1),
            "f16" => (Class::Float(Format::F16), 16),
            "f16x2" => (Class::Float(Format::F16), 32),
            "bf16" => (Class::Float(Format::BF16), 16),
            "bf16x2" => (Class::Float(Format::BF16), 32),
            "f32" => (Class::Float(Format::F32), 32),
            "f64" => (Class::Float(Format::F64), 64),
            "b8" | "b16" | "b32" | "b64" => (Class::Bits, name[1..].parse().ok()?),
            "u8" | "u16" | "u32" | "u64" => (Class::Unsigned, name[1..].parse().ok()?),
            "s8" | "s16" | "s32" | "s64" => (Class::Signed, name[1..].parse().ok()?),
            _ => return None,
        };
        Some(Type { class, bits })
    }

    pub fn bytes(self) -> usize {
        self.bits.div_ceil(8) as usize
    }

    pub fn is_signed(self) -> bool {
        self.class == Class::Signed
    }

    pub fn format(self) -> Option<Format> {
        match self.class {
            Class::Float(format) => Some(format),
            _ => None,
        }
    }

    /// Keeps this type's bits of a register.
    #[inline]
    pub fn truncate(self, value: u64) -> u64 {
        value & (u64::MAX >> (64 - self.bits))
    }

    /// Widens this type's bits of a register to 64, by its signedness.
    #[inline]
    pub fn extend(self, value: u64) -> u64 {
        let spare = 64 - self.bits;
        if self.is_signed() {
            ((value << spare) as i64 >> spare) as u64
        } else {
            self.truncate(value)
        }
    }

    /// The integer that a register holds.
    #[inline]
    pub fn integer(self, value: u64) -> i128 {
        if self.is_signed() {
            i128::from(self.extend(value) as i64)
        } else {
            i128::from(self.truncate(value))
        }
    }

    /// A key whose unsigned order is this integer type's order.
    #[inline]
    pub fn sort_key(self, value: u64) -> u64 {
        (value << (64 - self.bits)) ^ (u64::from(self.is_signed()) << 63)
    }

    /// The nearest value of this integer type.
    pub fn saturate(self, value: i128) -> u64 {
        let least = if self.is_signed() { -(1i128 << (self.bits - 1)) } else { 0 };
        value.clamp(least, least + (1i128 << self.bits) - 1) as u64
    }
}

/// A state space. `Generic` is what an access has when it names none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Space {
    Generic,
    Global,
    Const,
    Shared,
    Local,
    Param,
}

pub(crate) struct Module<'a> {
    pub variables: Vec<Variable<'a>>,
    pub functions: Vec<Function<'a>>,
}

pub(crate) struct Variable<'a> {
    pub name: &'a str,
    pub space: Space,
    pub ty: Type,
    pub align: usize,
    /// In bytes; `None` for an external array of unstated length.
    pub size: Option<usize>,
    pub initial: Vec<Operand<'a>>,
    pub line: u32,
}

pub(crate) struct Function<'a> {
    pub name: &'a str,
    pub is_entry: bool,
    pub returns: Vec<Variable<'a>>,
    pub params: Vec<Variable<'a>>,
    pub max_threads: Option<u64>,
    pub required_block: Option<[u32; 3]>,
    pub body: Vec<Statement<'a>>,
    pub line: u32,
}

pub(crate) enum Statement<'a> {
    /// One register, or with a count the family `name0`, `name1`...
    Registers {
        ty: Type,
        name: &'a str,
        count: Option<u32>,
    },
    Variable(Variable<'a>),
    Label(&'a str),
    BranchTargets(&'a str, Vec<&'a str>),
    Block(Vec<Statement<'a>>),
    Instruction(Instruction<'a>),
}

pub(crate) struct Instruction<'a> {
    pub guard: Option<Operand<'a>>,
    /// The opcode with its modifiers, such as `ld.global.f32`.
    pub mnemonic: &'a str,
    pub operands: Vec<Operand<'a>>,
    pub line: u32,
}

#[derive(Clone, Debug)]
pub(crate) enum Operand<'a> {
    Name(&'a str),
    /// `name+4`
    Offset(&'a str, u64),
    /// `!name`
    Not(&'a str),
    Integer(u64),
    Single(u32),
    Double(u64),
    /// `[name+4]` or `[4]`
    Address(Option<&'a str>, u64),
    /// `{a, b}`
    Vector(Vec<Operand<'a>>),
    /// `a|p`
    Pair(&'a str, &'a str),
    /// `(a, b)`
    List(Vec<Operand<'a>>),
}
