//! One function's text, and what its values are called.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::ir::{BufferId, DType, Expr, Extent, Func, Ty, Value};
use crate::plan::Argument;
use crate::schedule::analysis::Variation;
use crate::schedule::cpu::Fetch;
use crate::signature::Signature;

/// The lints that generated functions would trip.
pub const ALLOW: &str =
    "#[allow(unused_variables, unused_parens, unused_braces, unused_comparisons)]";

/// Words that generated code uses itself.
const RESERVED: &[&str] = &[
    "active",
    "args",
    "at",
    "element",
    "frame",
    "from_word",
    "report",
    "scratch",
    "steps",
    "stretched",
    "stretched_run",
    "task",
    "to_word",
    "walk",
    "words",
    "size_add",
    "size_sub",
    "size_mul",
    "size_div",
    "capped_mul",
    "part_count",
    "power_of_two",
    "int_div",
    "int_rem",
    "int_shl",
    "int_shr",
    "stream_fence",
    "prefetch",
    "lane",
    "transpose",
    "parts",
    "one_vector",
    "unaligned",
    "old",
];

/// How a value is held.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// A Rust `i64` or `bool`.
    Plain,
    /// A `V<One, _>`.
    One,
    /// A `V<S, _>`.
    Lanes,
    /// The `i64` of the first lane. The others follow at an even step.
    Stepping,
}

pub struct Code<'a> {
    pub func: &'a Func,
    pub text: String,
    pub is_host: bool,
    pub values: HashMap<Value, (String, Form)>,
    pub definitions: HashMap<Value, Expr>,
    /// The names of a kernel's arguments, and of its own buffers.
    pub arguments: HashMap<Argument, String>,
    /// The kernel's statements and its vector loops.
    pub whole: &'a [crate::ir::Stmt],
    pub vector_loops: BTreeSet<Value>,
    /// Inside a vector loop, what differs between lanes, and the name of the lanes that are active.
    pub lanes: Option<(Variation<'a>, String)>,
    /// Short rows that are already in registers.
    pub rows: Vec<(BufferId, Vec<Value>, String)>,
    pub streams: Option<Value>,
    pub fetches: &'a [Fetch],
    /// The kernel's own buffers that stand for a piece of a broadcast input.
    pub runs: &'a [BufferId],
    pub padded: &'a [BufferId],
    /// Whether the open vector loop may start with part of a vector.
    pub has_head: bool,
    /// The names of the divisors that were prepared, by what they divide by.
    pub divisors: HashMap<Argument, String>,
    taken: HashSet<String>,
}

impl<'a> Code<'a> {
    pub fn new(func: &'a Func, is_host: bool) -> Self {
        Self {
            func,
            text: String::new(),
            is_host,
            values: HashMap::new(),
            definitions: HashMap::new(),
            arguments: HashMap::new(),
            whole: &[],
            vector_loops: BTreeSet::new(),
            lanes: None,
            rows: Vec::new(),
            streams: None,
            fetches: &[],
            runs: &[],
            padded: &[],
            has_head: false,
            divisors: HashMap::new(),
            taken: RESERVED.iter().map(|&word| word.to_owned()).collect(),
        }
    }

    pub fn line(&mut self, line: impl AsRef<str>) {
        self.text += line.as_ref();
        self.text.push('\n');
    }

    /// An identifier that is like `wanted` and that nothing else has.
    pub fn fresh(&mut self, wanted: &str) -> String {
        let word: String = wanted
            .trim_start_matches("r#")
            .chars()
            .map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' })
            .collect();
        let word = word.trim_matches('_');
        let stem = if word.starts_with(|c: char| c.is_ascii_alphabetic()) {
            word.to_owned()
        } else {
            format!("v{word}")
        };
        let is_taken = self.taken.contains(&stem) || stem == "v" || is_keyword(&stem);
        let name =
            if is_taken { format!("{stem}_{}", self.taken.len() - RESERVED.len()) } else { stem };
        if self.taken.insert(name.clone()) { name } else { self.fresh(&name) }
    }

    /// Names a value that is about to be defined.
    pub fn declare(&mut self, value: Value, form: Form) -> String {
        let func = self.func;
        let name = self.fresh(func[value].name.as_deref().unwrap_or("v"));
        self.values.insert(value, (name.clone(), form));
        name
    }

    pub fn varies(&self, value: Value) -> bool {
        self.lanes.as_ref().is_some_and(|(variation, _)| variation.varies(value))
    }

    /// The form of a value that does not step.
    pub fn form_of(&self, value: Value) -> Form {
        match self.func[value].ty {
            _ if self.varies(value) => Form::Lanes,
            Ty::I64 | Ty::BOOL => Form::Plain,
            _ => Form::One,
        }
    }

    pub fn active(&self) -> String {
        self.lanes.as_ref().map_or_else(|| "All".to_owned(), |(_, active)| active.clone())
    }

    pub fn stored_type(&self, ty: Ty) -> String {
        match ty {
            Ty::Fixed(dtype @ (DType::F16 | DType::BF16)) => format!("::opsmith::{}", dtype.name()),
            Ty::Fixed(dtype) => dtype.name().to_owned(),
            Ty::Param(position) => type_param(&self.func.signature, position),
        }
    }

    /// The host computes with generic floats in `f64`, and rounds as the call's type would.
    pub fn compute_type(&self, ty: Ty) -> String {
        match ty.compute() {
            Ty::Param(_) if self.is_host => "f64".to_owned(),
            Ty::Param(_) => format!("{}::Compute", self.stored_type(ty)),
            fixed => self.stored_type(fixed),
        }
    }

    pub fn vector_type(&self, form: Form, ty: Ty) -> String {
        format!("V::<{}, {}>", if form == Form::Lanes { "S" } else { "One" }, self.compute_type(ty))
    }

    pub fn size(&self, extent: Extent) -> String {
        match extent {
            Extent::Literal(size) => format!("{size}i64"),
            Extent::Value(size) if self.is_host => self.get(size, Form::Plain),
            Extent::Axis(axis) | Extent::Broadcast(axis) if self.is_host => {
                format!("frame.size({})", axis.index())
            }
            _ => self.argument(Argument::Size(extent)),
        }
    }

    pub fn argument(&self, argument: Argument) -> String {
        self.arguments.get(&argument).cloned().unwrap_or_else(|| missing(argument))
    }
}

/// Stands for what a pass failed to provide, so that the bug shows as a compile error.
pub fn missing(what: impl std::fmt::Debug) -> String {
    format!(
        "::core::compile_error!(\"opsmith lost track of {}; please report this op\")",
        format!("{what:?}").escape_default()
    )
}

/// The author's name for a type parameter, unless generated code has a type of that name.
pub fn type_param(signature: &Signature, position: usize) -> String {
    let name = signature.type_params[position].name.to_string();
    if name.len() == 1 && !matches!(&*name, "S" | "V") { name } else { format!("Type{position}") }
}

pub fn type_ref(ty: Ty) -> String {
    match ty {
        Ty::Fixed(dtype) => format!("TypeRef::Fixed(::opsmith::DType::{dtype:?})"),
        Ty::Param(position) => format!("TypeRef::Param({position})"),
    }
}

fn is_keyword(word: &str) -> bool {
    const KEYWORDS: &str = "abstract as async await become box break const continue crate do dyn \
        else enum extern false final fn for gen if impl in let loop macro match mod move mut \
        override priv pub ref return self static struct super trait true try type typeof unsafe \
        unsized use virtual where while yield";
    KEYWORDS.split(' ').any(|keyword| keyword == word)
}
