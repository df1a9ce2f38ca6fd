//! A CPU kernel: a type whose `run` is generic over the SIMD level.

use super::code::{ALLOW, Code, Form, type_param};
use crate::ir::{BufferId, Extent, Func, Stmt, for_each_stmt};
use crate::plan::{Argument, STRETCH_WORDS};
use crate::schedule::cpu::Launch;
use crate::signature::Signature;

/// The op's type parameters, as generated items spell them.
pub struct Generics {
    pub names: String,
    pub bounds: String,
    pub marker: String,
}

impl Generics {
    pub fn of(signature: &Signature) -> Self {
        let names: Vec<_> = (0..signature.type_params.len())
            .map(|position| type_param(signature, position))
            .collect();
        let list =
            |suffix: &str| names.iter().map(|name| format!("{name}{suffix},")).collect::<String>();
        Self {
            names: format!("<{}>", list("")),
            bounds: format!("<{}>", list(": ::opsmith::Element")),
            marker: format!("::core::marker::PhantomData<({})>", list("")),
        }
    }
}

pub fn type_name(launch: &Launch) -> String {
    let name = launch.name.replace('_', "");
    name[..1].to_uppercase() + &name[1..]
}

pub fn print(func: &Func, launch: &Launch) -> String {
    let kernel = &launch.kernel;
    let whole: Vec<_> = kernel.prologue.iter().chain(&kernel.body).cloned().collect();
    let mut code = Code::new(func, false);
    (code.whole, code.vector_loops, code.streams) = (&whole, launch.lanes.clone(), launch.streams);
    (code.fetches, code.runs, code.padded) = (&kernel.fetches, &kernel.runs, &kernel.padded);

    let (name, Generics { names, bounds, marker }) =
        (type_name(launch), Generics::of(&func.signature));
    code.line(format!("#[doc = {:?}]", launch.describe()));
    code.line(format!("struct {name}{names}({marker});\nimpl{bounds} Kernel for {name}{names} {{"));
    if launch.has_long_chains {
        code.line("const HAS_LONG_CHAINS: bool = true;");
    }
    code.line(format!("#[inline(always)]\n{ALLOW}"));
    // SAFETY of what is printed: the arguments are this launch's, and each index is checked or proved.
    code.line("unsafe fn run<S: Simd>(args: *const u64, task: &Task) { unsafe {");
    code.unpack(&launch.arguments);
    code.prepare_divisors(&launch.arguments);
    code.reserve_scratch(&whole);
    code.block(&kernel.prologue);

    let vars: Vec<_> = kernel.grid.iter().map(|&(var, _)| code.declare(var, Form::Plain)).collect();
    let sizes: Vec<_> = kernel.grid.iter().map(|&(_, extent)| code.size(extent)).collect();
    match &vars[..] {
        [] => code.line("{"),
        [var] => code.line(format!("for {var} in task.start..task.end {{")),
        _ => {
            code.line(format!("for [{}] in walk([{}], task) {{", vars.join(", "), sizes.join(", ")))
        }
    }
    code.block(&kernel.body);
    code.line("}\n} }\n}");
    code.text
}

impl Code<'_> {
    fn element_type(&self, buffer: BufferId) -> String {
        let buffer = &self.func[buffer];
        if buffer.role.is_external() {
            self.stored_type(buffer.ty)
        } else {
            self.compute_type(buffer.ty)
        }
    }

    /// Names the words that the host passes. The first is the runtime's own.
    fn unpack(&mut self, arguments: &[Argument]) {
        let (func, mut position) = (self.func, 1);
        for &argument in arguments {
            let word = format!("element(args, {position}).read()");
            let (stem, expression) = match argument {
                Argument::Value(value) => {
                    let form = self.form_of(value);
                    let (name, expression) =
                        (self.declare(value, form), self.from_word(&word, func[value].ty, form));
                    self.line(format!("let {name} = {expression};"));
                    position += 1;
                    continue;
                }
                Argument::Size(Extent::Axis(axis)) => {
                    (format!("size_{}", func.signature.axis(axis).name), format!("{word} as i64"))
                }
                Argument::Size(_) | Argument::BroadcastSize(..) => {
                    ("size".to_owned(), format!("{word} as i64"))
                }
                Argument::Buffer(buffer) => {
                    let items = if func.is_list(buffer) { "*const " } else { "" };
                    (
                        func[buffer].name.clone(),
                        format!("{word} as {items}*mut {}", self.element_type(buffer)),
                    )
                }
                Argument::Table(_) => ("table".to_owned(), format!("{word} as *const i64")),
                Argument::Stretch { param, .. } => (
                    format!("{}_layout", func.signature.params[param].name),
                    format!("element(args, {position})"),
                ),
            };
            let name = self.fresh(&stem);
            self.line(format!("let {name} = {expression};"));
            self.arguments.insert(argument, name);
            position +=
                if matches!(argument, Argument::Stretch { .. }) { STRETCH_WORDS } else { 1 };
        }
    }

    fn reserve_scratch(&mut self, block: &[Stmt]) {
        let mut buffers = Vec::new();
        for_each_stmt(block, &mut |stmt| buffers.extend(stmt.allocated()));
        // On the stack, a scalar that a loop carries becomes a register.
        for buffer in
            buffers.extract_if(.., |&mut it| self.func[it].shape.is_empty()).collect::<Vec<_>>()
        {
            let (name, ty) = (self.fresh(&self.func[buffer].name), self.element_type(buffer));
            self.line(format!("let mut {name} = ::core::mem::MaybeUninit::<{ty}>::uninit();"));
            self.line(format!("let {name} = {name}.as_mut_ptr();"));
            self.arguments.insert(Argument::Buffer(buffer), name);
        }
        if !buffers.is_empty() {
            self.line("let mut scratch = Scratch::of(task);");
        }
        for buffer in buffers {
            let name = self.fresh(&self.func[buffer].name);
            self.line(format!(
                "let {name} = scratch.take::<{}>({});",
                self.element_type(buffer),
                self.length(&self.func[buffer].shape)
            ));
            self.arguments.insert(Argument::Buffer(buffer), name);
        }
    }

    pub(super) fn start_life(&mut self, buffer: BufferId, zeroed: bool) {
        if zeroed {
            let (name, length) =
                (self.argument(Argument::Buffer(buffer)), self.length(&self.func[buffer].shape));
            self.line(format!("{name}.write_bytes(0, {length} as usize);"));
        }
    }
}
