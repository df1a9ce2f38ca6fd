//! C++ names for the author's names.

use std::collections::{HashMap, HashSet};

use crate::ir::{AxisId, Extent, Func, Table, Ty, Value};
use crate::plan::Argument;

/// The words of C++, CUDA and the prelude, and those that the emitter uses itself.
const RESERVED: &str = "alignas alignof and and_eq asm auto bitand bitor bool break case catch \
    char char8_t char16_t char32_t class compl concept const consteval constexpr constinit \
    const_cast continue co_await co_return co_yield decltype default delete do double dynamic_cast \
    else enum explicit export extern false float for friend goto if inline int long mutable \
    namespace new noexcept not not_eq nullptr operator or or_eq private protected public register \
    reinterpret_cast requires return short signed sizeof static static_assert static_cast struct \
    switch template this thread_local throw true try typedef typeid typename typeof union unsigned \
    using virtual void volatile wchar_t while xor xor_eq main linux unix assert offsetof NULL NAN \
    INFINITY threadIdx blockIdx blockDim gridDim warpSize f16 bf16 f32 f64 u8 i32 i64 u32 u64 \
    Index Arguments WIDTH SLOTS PACKS op arguments launch team arena position slot j done";

/// `wanted`, made a C++ identifier that no header or macro claims.
pub fn identifier(wanted: &str) -> String {
    let words = wanted.trim_start_matches("r#").split(|c: char| !c.is_ascii_alphanumeric());
    let name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_");
    let is_claimed = ["cuda", "CU", "NV", "Type"].iter().any(|prefix| name.starts_with(prefix));
    if name.starts_with(char::is_alphabetic) && !is_claimed { name } else { format!("v{name}") }
}

pub struct Names<'a> {
    func: &'a Func,
    taken: HashSet<String>,
    /// A name, or for a value that is printed where it is used, an expression.
    known: HashMap<Argument, String>,
    /// The stored and the compute type of each type parameter.
    types: Vec<[String; 2]>,
    registers: HashMap<usize, String>,
    unnamed: usize,
}

impl<'a> Names<'a> {
    pub fn new(func: &'a Func) -> Self {
        let taken = RESERVED.split_whitespace().map(str::to_owned).collect();
        let (known, types, registers) = Default::default();
        let mut names = Self { func, taken, known, types, registers, unnamed: 0 };
        for param in &func.signature.type_params {
            let computed = names.fresh(&param.name.to_string());
            let stored = names.fresh(&format!("Stored{computed}"));
            names.types.push([stored, computed]);
        }
        names
    }

    pub fn fresh(&mut self, wanted: &str) -> String {
        let stem = identifier(wanted);
        let (mut name, mut copy) = (stem.clone(), 1);
        while !self.taken.insert(name.clone()) {
            copy += 1;
            name = format!("{stem}_{copy}");
        }
        name
    }

    pub fn ty(&self, ty: Ty, computed: bool) -> String {
        match if computed { ty.compute() } else { ty } {
            Ty::Fixed(dtype) => dtype.name().to_owned(),
            Ty::Param(position) => self.types[position][usize::from(computed)].clone(),
        }
    }

    pub fn type_of(&self, value: Value) -> String {
        self.ty(self.func[value].ty, true)
    }

    pub fn suggest(&mut self, value: Value, wanted: &str) {
        if !self.known.contains_key(&Argument::Value(value)) {
            let name = self.fresh(wanted);
            self.replace(value, name);
        }
    }

    /// Prints `text` wherever `value` is used.
    pub fn replace(&mut self, value: Value, text: String) {
        self.known.insert(Argument::Value(value), text);
    }

    pub fn value(&mut self, value: Value) -> String {
        self.argument(Argument::Value(value))
    }

    pub fn extent(&mut self, extent: Extent) -> String {
        match extent {
            Extent::Literal(size) => size.to_string(),
            Extent::Value(size) => self.value(size),
            Extent::Axis(axis) | Extent::Broadcast(axis) => {
                self.argument(Argument::Size(Extent::Axis(axis)))
            }
        }
    }

    pub fn register(&mut self, number: usize, wanted: &str) -> String {
        if !self.registers.contains_key(&number) {
            let name = self.fresh(wanted);
            self.registers.insert(number, name);
        }
        self.registers[&number].clone()
    }

    pub fn argument(&mut self, argument: Argument) -> String {
        if let Some(name) = self.known.get(&argument) {
            return name.clone();
        }
        let func = self.func;
        let axis = |axis: AxisId| &func.signature.axis(axis).name;
        let wanted = match argument {
            Argument::Value(value) => func[value].name.clone().unwrap_or_else(|| {
                self.unnamed += 1;
                format!("t{}", self.unnamed)
            }),
            Argument::Size(Extent::Axis(named)) => axis(named).clone(),
            Argument::Size(_) => "size".to_owned(),
            Argument::BroadcastSize(buffer, _) => format!("{}_size", func[buffer].name),
            Argument::Buffer(buffer) => func[buffer].name.clone(),
            Argument::Table(Table::GroupSizes(named) | Table::ItemSizes(named)) => {
                format!("{}_sizes", axis(named))
            }
            Argument::Table(Table::GroupStrides(named)) => format!("{}_strides", axis(named)),
            Argument::Table(Table::ItemStarts(named)) => format!("{}_starts", axis(named)),
            Argument::Stretch { param, .. } => {
                format!("{}_stretch", func.signature.params[param].name)
            }
        };
        let name = self.fresh(&wanted);
        self.known.insert(argument, name.clone());
        name
    }
}
