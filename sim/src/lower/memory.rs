//! Loads, stores, atomics and fences.

use super::Lowered;
use super::float::Treatment;
use super::modifiers::Modifiers;
use super::operand::{Fit, exactly};
use super::scope::{Lowering, SINK, Symbol};
use crate::float::{Format, Rounding};
use crate::program::{
    Access, Action, Op, Preset, Reduction, Reg, Scope, Strength, Update, VARIABLE_STRIDE, window,
};
use crate::ptx::{Operand, Space, Type};

const STORABLE: &str = "b8 b16 b32 b64 u8 u16 u32 u64 s8 s16 s32 s64 f32 f64";
const EVICTION_HINTS: &str =
    "L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last L1::no_allocate";

impl Modifiers<'_> {
    pub fn space(&mut self) -> Option<Space> {
        self.choice(&[
            ("global", Space::Global),
            ("const", Space::Const),
            ("shared", Space::Shared),
            ("shared::cta", Space::Shared),
            ("local", Space::Local),
            ("param", Space::Param),
            ("param::entry", Space::Param),
            ("param::func", Space::Param),
        ])
    }

    /// Without clusters in the launch, a cluster is one block.
    fn scope(&mut self) -> Option<Scope> {
        self.choice(&[
            ("cta", Scope::Block),
            ("cluster", Scope::Block),
            ("gpu", Scope::Device),
            ("sys", Scope::Device),
        ])
    }
}

fn strength_within(scope: Scope) -> Strength {
    if scope == Scope::Block { Strength::Block } else { Strength::Device }
}

impl<'a> Lowering<'a> {
    pub(super) fn load_or_store(
        &mut self,
        opcode: &str,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        let is_store = opcode == "st";
        let space = modifiers.space().unwrap_or(Space::Generic);
        let element = modifiers.ty(STORABLE)?;
        let count = modifiers.choice(&[("v2", 2), ("v4", 4)]).unwrap_or(1);
        if count * element.bytes() > 16 {
            return Err("an access is at most 128 bits wide".into());
        }
        let strength = match modifiers.any_of(if is_store {
            "weak volatile relaxed release"
        } else {
            "weak volatile relaxed acquire"
        }) {
            Some("volatile") => Strength::Device,
            Some("weak") | None => {
                modifiers.any_of(if is_store { "wb cg cs wt" } else { "ca cg cs lu cv" });
                let read_only = opcode == "ldu"
                    || (!is_store && space == Space::Global && modifiers.take("nc"));
                if read_only { Strength::ReadOnly } else { Strength::Plain }
            }
            Some(ordering) => {
                let scope = modifiers.scope().ok_or("needs a scope")?;
                if ordering == "release" {
                    self.emit(Op::Fence(scope));
                }
                strength_within(scope)
            }
        };
        modifiers.any_of(EVICTION_HINTS);
        if !is_store {
            modifiers.any_of("L2::64B L2::128B L2::256B");
        }

        let [first, second] = exactly(self.without_cache_policy(modifiers, operands)?)?;
        let (address, data) = if is_store { (first, second) } else { (second, first) };
        let data = match data {
            Operand::Vector(elements) => elements,
            scalar => std::slice::from_ref(scalar),
        };
        if data.len() != count {
            return Err(format!("moves {count} values, not {}", data.len()));
        }
        let resolve = if is_store { Self::fitted_source } else { Self::fitted_destination };
        let values = data
            .iter()
            .map(|value| resolve(self, value, element, Fit::OrWider))
            .collect::<Lowered<Vec<_>>>()?;
        if !is_store && space == Space::Param && self.load_known_param(address, element, &values) {
            return Ok(());
        }
        let action = if is_store { Action::Store } else { Action::Load };
        let access = self.access(action, address, space, strength, element, values)?;
        if is_store && matches!(access.space, Space::Const | Space::Param) {
            return Err("this space is read-only".into());
        }
        self.emit(Op::Access(access));
        Ok(())
    }

    pub(super) fn without_cache_policy<'o>(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &'o [Operand<'a>],
    ) -> Lowered<&'o [Operand<'a>]> {
        match operands {
            [rest @ .., policy] if modifiers.take("L2::cache_hint") => {
                self.source(policy, Type::untyped(64)).map(|_| rest)
            }
            _ => Ok(operands),
        }
    }

    /// A valid load from a fixed place in the kernel's parameters is the same for all threads, and is done once.
    fn load_known_param(&mut self, address: &Operand<'a>, element: Type, results: &[Reg]) -> bool {
        let Operand::Address(Some(name), offset) = *address else { return false };
        let Some(Symbol::Variable(Space::Param, base)) = self.lookup(name) else { return false };
        let index = (base / VARIABLE_STRIDE - 1) as usize;
        let (offset, size, slot) = (offset as usize, element.bytes(), &self.params[index]);
        let total = size * results.len();
        if offset.saturating_add(total) > slot.size || (slot.offset + offset) % total != 0 {
            return false;
        }
        for (position, &result) in results.iter().enumerate() {
            let value =
                self.preset(Preset::Param { index, offset: offset + position * size, size });
            self.compute(result, [value], move |[value]| element.extend(value));
        }
        true
    }

    pub(super) fn access(
        &mut self,
        action: Action,
        address: &Operand<'a>,
        mut space: Space,
        strength: Strength,
        element: Type,
        values: Vec<Reg>,
    ) -> Lowered<Box<Access>> {
        let Operand::Address(name, offset) = *address else {
            return Err("needs an address in brackets".into());
        };
        let (base, base_type) = match name.map(|name| (name, self.lookup(name))) {
            None => (self.constant(0), Type::untyped(64)),
            Some((_, Some(Symbol::Register(register, ty)))) if ty.bits >= 32 => {
                (register, Type::untyped(ty.bits))
            }
            Some((name, _)) => {
                let (home, mut address) = self.variable(name)?;
                match (space, home) {
                    (Space::Generic, _) => address += window(home),
                    // The arguments of calls live in local memory.
                    (Space::Param, Space::Local) => space = home,
                    _ if space == home => {}
                    _ => return Err(format!("`{name}` is in another state space")),
                }
                (self.constant(address), Type::untyped(64))
            }
        };
        Ok(Box::new(Access { action, space, strength, base, base_type, offset, element, values }))
    }

    pub(super) fn atomic(
        &mut self,
        opcode: &str,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        let returns = opcode == "atom";
        let space = modifiers.space().unwrap_or(Space::Generic);
        if !matches!(space, Space::Generic | Space::Global | Space::Shared) {
            return Err("atomics work on global and shared memory only".into());
        }
        let scope = modifiers.scope().unwrap_or(Scope::Device);
        let ordering = modifiers.any_of(if returns {
            "relaxed acquire release acq_rel"
        } else {
            "relaxed release"
        });
        if matches!(ordering, Some("release" | "acq_rel")) {
            self.emit(Op::Fence(scope));
        }
        let operation = modifiers.require(match returns {
            true => "add min max inc dec and or xor exch cas",
            false => "add min max inc dec and or xor",
        })?;
        let (ty, update) = atomic_update(operation, space, modifiers)?;

        let (result, address, inputs) = match self.without_cache_policy(modifiers, operands)? {
            [result, address, inputs @ ..] if returns => {
                (self.destination(result, ty)?, address, inputs)
            }
            [address, inputs @ ..] if !returns => (SINK, address, inputs),
            _ => return Err("has too few operands".into()),
        };
        let operands = match inputs {
            [expected, new] if operation == "cas" => {
                [self.source(expected, ty)?, self.source(new, ty)?]
            }
            [value] if operation != "cas" => [self.source(value, ty)?, SINK],
            _ => return Err("has the wrong number of operands".into()),
        };
        let action = Action::Atomic { update, operands };
        let access =
            self.access(action, address, space, strength_within(scope), ty, vec![result])?;
        self.emit(Op::Access(access));
        Ok(())
    }

    pub(super) fn fence(
        &mut self,
        opcode: &str,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        exactly::<0>(operands)?;
        let (scope, releases) = if opcode == "membar" {
            (
                modifiers.required_choice(&[
                    ("cta", Scope::Block),
                    ("gl", Scope::Device),
                    ("sys", Scope::Device),
                ])?,
                true,
            )
        } else {
            let releases = modifiers.any_of("sc acq_rel acquire release") != Some("acquire");
            (modifiers.scope().ok_or("needs a scope")?, releases)
        };
        if releases {
            self.emit(Op::Fence(scope));
        }
        Ok(())
    }

    /// A prefetch has no effect that a program can see, whatever its address.
    pub(super) fn prefetch(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &[Operand<'a>],
    ) -> Lowered {
        let space = modifiers
            .choice(&[("global", Space::Global), ("local", Space::Local)])
            .unwrap_or(Space::Generic);
        modifiers.require("L1 L2 L2::evict_last L2::evict_normal")?;
        let [address] = exactly(operands)?;
        self.access(Action::Load, address, space, Strength::Plain, Type::B32, Vec::new()).map(drop)
    }
}

fn atomic_update(
    operation: &str,
    space: Space,
    modifiers: &mut Modifiers,
) -> Lowered<(Type, Update)> {
    let ty = modifiers.ty(match operation {
        "add" => "u32 s32 u64 f32 f64 f16 f16x2 bf16 bf16x2",
        "min" | "max" => "u32 s32 u64 s64",
        "inc" | "dec" => "u32",
        "cas" => "b16 b32 b64",
        _ => "b32 b64",
    })?;
    let reduce = |reduction: Reduction| -> Update {
        Box::new(move |old, value, _| reduction.apply(ty, old, value))
    };
    let update: Update = match (operation, ty.format()) {
        (_, Some(format)) => {
            if format.bits() == 16 {
                modifiers.require("noftz")?;
            }
            // Global memory's adder flushes single-precision subnormals; shared memory's does not.
            let treatment = Treatment {
                flushes: format == Format::F32 && space != Space::Shared,
                ..Treatment::plain(ty)?
            };
            // An f64 sum has enough spare bits for a second rounding to a narrower format to be harmless.
            Box::new(move |old, value, _| {
                treatment.apply([old, value], |[a, b]| format.encode(a + b, Rounding::NearestEven))
            })
        }
        ("add", _) => reduce(Reduction::Add),
        ("min", _) => reduce(Reduction::Min),
        ("max", _) => reduce(Reduction::Max),
        ("and", _) => reduce(Reduction::And),
        ("or", _) => reduce(Reduction::Or),
        ("xor", _) => reduce(Reduction::Xor),
        ("inc", _) => {
            Box::new(move |old, limit, _| if old >= ty.truncate(limit) { 0 } else { old + 1 })
        }
        ("dec", _) => Box::new(
            move |old, limit, _| if old == 0 || old > ty.truncate(limit) { limit } else { old - 1 },
        ),
        ("exch", _) => Box::new(|_, value, _| value),
        _ => {
            Box::new(move |old, expected, new| if old == ty.truncate(expected) { new } else { old })
        }
    };
    Ok((ty, update))
}
