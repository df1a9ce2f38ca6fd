//! Prints a kernel as CUDA C++, against the prelude that the runtime puts before it.

mod control;
mod memory;
mod names;
mod scalar;

use std::collections::HashMap;

use proc_macro2::TokenStream;
use quote::quote;

use self::names::Names;
use crate::ir::{Func, Ty, Value};
use crate::plan::{Argument, STRETCH_WORDS};
use crate::schedule::cuda::{Kernel, Launch, MOST_THREADS, use_counts};

/// The most bytes of a kernel's arguments before CUDA 12.1, and since.
const ARGUMENT_BYTES: [usize; 2] = [4096, 32764];
/// The words of the prelude's `op::Launch`, which come first.
const LAUNCH_WORDS: usize = 2;

/// A constant expression of the runtime's `CudaKernel`.
pub fn kernel(func: &Func, launch: &Launch) -> TokenStream {
    let (name, text) = (entry(launch), text(func, launch));
    let checks = launch.kernel.has_checks();
    let packs = launch.kernel.has_packs();
    quote! {
        ::opsmith::__private::CudaKernel {
            name: #name, text: #text, checks: #checks, packs: #packs
        }
    }
}

/// The kernel's source, in which `Type0` and so on are the op's type parameters.
pub fn text(func: &Func, launch: &Launch) -> String {
    let mut writer = Writer {
        func,
        launch,
        kernel: &launch.kernel,
        names: Names::new(func),
        use_counts: use_counts(func, &launch.kernel),
        sweep: None,
        text: String::new(),
        depth: 0,
    };
    writer.program();
    writer.text
}

fn entry(launch: &Launch) -> String {
    names::identifier(&launch.name)
}

struct Writer<'a> {
    func: &'a Func,
    launch: &'a Launch,
    kernel: &'a Kernel,
    names: Names<'a>,
    use_counts: HashMap<Value, usize>,
    /// Where a failed check goes in the team's sweep that is being printed.
    sweep: Option<control::Exit>,
    text: String,
    depth: usize,
}

impl Writer<'_> {
    fn line(&mut self, line: impl AsRef<str>) {
        let line = line.as_ref();
        if !line.is_empty() {
            self.text.extend(std::iter::repeat_n("  ", self.depth));
        }
        self.text.push_str(line);
        self.text.push('\n');
    }

    fn open(&mut self, head: impl AsRef<str>) {
        self.line(format!("{} {{", head.as_ref()));
        self.depth += 1;
    }

    fn close(&mut self) {
        self.depth -= 1;
        self.line("}");
    }

    fn program(&mut self) {
        let entry = entry(self.launch);
        self.line(format!("// {}.", self.launch.describe()));
        self.line(format!("namespace {entry}_ {{"));
        self.constants();
        self.line("");
        let (fields, conversions) = self.arguments();
        self.line("");
        let kind = format!("extern \"C\" __global__ void __launch_bounds__({MOST_THREADS}, 1)");
        self.open(format!("{kind} {entry}(const Arguments arguments)"));
        self.line(format!("const auto [launch, {}] = arguments;", fields.join(", ")));
        self.line("if (launch.is_cancelled()) return;");
        conversions.iter().for_each(|conversion| self.line(conversion));
        self.body();
        self.close();
        self.line("}");
    }

    fn constants(&mut self) {
        for position in 0..self.func.signature.type_params.len() {
            let [stored, computed] =
                [false, true].map(|computed| self.names.ty(Ty::Param(position), computed));
            self.line(format!("using {stored} = Type{position};"));
            self.line(format!("using {computed} = op::Computed<{stored}>;"));
        }
        let types = self.kernel.packed_types(self.func);
        let types: Vec<_> =
            types.iter().map(|&(ty, computed)| self.names.ty(ty, computed)).collect();
        if !types.is_empty() {
            let (types, most) = (types.join(", "), self.kernel.widest_pack());
            self.line(format!("constexpr int WIDTH = op::width<{types}>({most});"));
            if let Some((_, elements)) = self.kernel.held {
                self.line(format!("constexpr int SLOTS = op::slots<{types}>({elements}, WIDTH);"));
            }
        }
    }

    /// Prints the struct of arguments. Returns its fields, and the lines that convert scalars.
    fn arguments(&mut self) -> (Vec<String>, Vec<String>) {
        let geometry = &self.launch.geometry;
        self.names.suggest(geometry.mode, "mode");
        geometry.team_size.inspect(|&size| self.names.suggest(size, "team_size"));
        let (mut fields, mut conversions) = (Vec::new(), Vec::new());
        self.open("struct Arguments");
        self.line("op::Launch launch;");
        for &argument in &self.launch.arguments {
            let mut name = self.names.argument(argument);
            let ty = match argument {
                Argument::Value(value) => match self.func[value].ty {
                    Ty::I64 => "i64".to_owned(),
                    Ty::BOOL => "alignas(8) bool".to_owned(),
                    ty => {
                        let (ty, word) =
                            (self.names.ty(ty, true), self.names.fresh(&format!("{name}_word")));
                        conversions.push(format!("const {ty} {name} = op::scalar<{ty}>({word});"));
                        name = word;
                        "u64".to_owned()
                    }
                },
                Argument::Size(_) | Argument::BroadcastSize(..) => "i64".to_owned(),
                Argument::Buffer(buffer) => self.pointer_type(buffer),
                Argument::Table(_) => "const i64*".to_owned(),
                Argument::Stretch { .. } => "op::Stretch".to_owned(),
            };
            self.line(format!("{ty} {name};"));
            fields.push(name);
        }
        self.depth -= 1;
        self.line("};");
        self.assert_room();
        (fields, conversions)
    }

    /// Says what to do about arguments that may not fit, where the assembler would only count bytes.
    fn assert_room(&mut self) {
        let words = |argument: &Argument| match argument {
            Argument::Stretch { .. } => STRETCH_WORDS,
            _ => 1,
        };
        let bytes = 8 * (LAUNCH_WORDS + self.launch.arguments.iter().map(words).sum::<usize>());
        let [old, new] = ARGUMENT_BYTES;
        let (test, limit) = if bytes > new {
            ("false", format!("CUDA allows {new}"))
        } else if bytes > old {
            let is_new = "__CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1201";
            (is_new, format!("CUDA before 12.1 allows {old}"))
        } else {
            return;
        };
        let (name, each) = (&self.func.signature.name, 8 * STRETCH_WORDS);
        self.line(format!(
            "static_assert({test}, \"a kernel of `{name}` has {bytes} bytes of arguments, but \
             {limit}. Each broadcast group of an input takes {each}, so split the op\");"
        ));
    }
}
