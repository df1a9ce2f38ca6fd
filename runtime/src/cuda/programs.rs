//! Lists the CUDA programs that some ops can launch, so that they can be compiled ahead of time.

use std::collections::BTreeSet;

use super::images::source_hash;
use super::kernel::{CudaKernel, CudaMode};
use crate::call::{Description, Op};
use crate::element::DType;
use crate::tensor::{self, copy};

/// The mode that can stand in for any but one with both packs and wide offsets.
const GENERAL: CudaMode = CudaMode { packs: false, wide: true };

/// Which modes of each kernel are compiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Modes {
    /// The usual one, and one general one for all other launches.
    Few,
    /// All four.
    All,
}

/// One translation unit.
#[derive(Clone, Debug)]
pub struct Program {
    /// A relative path without an extension, as `softmax/f32.usual`.
    pub name: String,
    /// Its text.
    pub source: String,
    /// The hash of each source that a launch would compile, and that this one stands for.
    pub kernels: Vec<u128>,
}

/// A growing list of programs.
pub struct Programs {
    modes: Modes,
    programs: Vec<Program>,
    /// The types of the ops' tensors.
    dtypes: Vec<DType>,
    /// The methods of the frame that their host code calls. Each primitive is one.
    methods: BTreeSet<&'static str>,
    known: BTreeSet<u128>,
}

impl Programs {
    /// None so far.
    pub fn new(modes: Modes) -> Self {
        let (programs, dtypes, methods, known) = Default::default();
        Self { modes, programs, dtypes, methods, known }
    }

    /// Adds an op, at each combination of the types given for its type parameters.
    pub fn add(&mut self, op: &Op, types: &[Vec<DType>]) {
        self.add_under(op.name(), op, types, true);
    }

    fn add_under(&mut self, folder: &str, op: &Op, types: &[Vec<DType>], with_backward: bool) {
        let words = || {
            op.rust()
                .split(|it: char| !it.is_alphanumeric() && it != '_')
                .filter(|it| !it.is_empty())
        };
        let calls = words().zip(words().skip(1)).filter(|(receiver, _)| *receiver == "frame");
        self.methods.extend(calls.map(|(_, method)| method));

        let mut combinations = vec![Vec::new()];
        for choices in types {
            let extend = |start: &Vec<DType>| {
                choices.iter().map(|&next| [&start[..], &[next]].concat()).collect::<Vec<_>>()
            };
            combinations = combinations.iter().flat_map(extend).collect();
        }
        let interface = op.interface();
        for dtypes in combinations {
            let tensors = interface.tensors().map(|(_, tensor)| tensor.ty);
            let tensors = tensors.chain(interface.outputs.iter().map(|output| output.ty));
            self.dtypes.extend(tensors.map(|ty| ty.resolve(&dtypes)));
            let with_backward = with_backward && interface.has_gradients_at(&dtypes);
            let kernels = Description::of(op).cuda.iter();
            let kernels = kernels.filter(|it| with_backward || !it.name.starts_with("backward"));
            self.add_kernels(folder, &kernels.copied().collect::<Vec<_>>(), &dtypes);
        }
    }

    /// NVRTC takes as long to start a program as to compile a kernel, so an op's share one.
    fn add_kernels(&mut self, folder: &str, kernels: &[CudaKernel], dtypes: &[DType]) {
        let modes = [
            (CudaMode::USUAL, "usual"),
            (GENERAL, "general"),
            (CudaMode { packs: false, wide: false }, "unpacked"),
            (CudaMode { packs: true, wide: true }, "wide"),
        ];
        for (mode, label) in modes {
            let (mut members, mut hashes) = (Vec::new(), Vec::new());
            for kernel in kernels {
                let asked = kernel.modes().filter(|&it| self.serving(kernel, it) == Some(mode));
                let asked: Vec<_> =
                    asked.map(|it| source_hash(&kernel.source_in(dtypes, it))).collect();
                members.extend((!asked.is_empty()).then_some(*kernel));
                hashes.extend(asked);
            }
            let parts: Vec<_> = dtypes.iter().map(|dtype| dtype.name()).chain([label]).collect();
            let source = CudaKernel::program(&members, dtypes, mode);
            self.push(format!("{folder}/{}", parts.join(".")), source, hashes);
        }
    }

    /// The mode of the program that a launch in `asked` runs.
    fn serving(&self, kernel: &CudaKernel, asked: CudaMode) -> Option<CudaMode> {
        match (self.modes, asked.wide) {
            (_, false) if asked.packs || !kernel.packs => Some(CudaMode::USUAL),
            (Modes::All, _) => Some(asked),
            (Modes::Few, _) => (!asked.packs).then_some(GENERAL),
        }
    }

    fn push(&mut self, name: String, source: String, mut kernels: Vec<u128>) {
        kernels.retain(|&hash| self.known.insert(hash));
        if !kernels.is_empty() {
            // Ops of different crates may have one name.
            let twins = self.programs.iter().filter(|it| it.name.starts_with(&name)).count();
            let name = if twins == 0 { name } else { format!("{name}.{twins}") };
            self.programs.push(Program { name, source, kernels });
        }
    }

    /// With all that the runtime launches for a call: copies, primitives and the sums of a backward.
    pub fn for_bundle(self) -> Vec<Program> {
        self.with_runtime(tensor::OPS_OF_A_BACKWARD, false)
    }

    /// With those, and what the operators of tensors and the tape launch, at the ops' types.
    pub fn for_program(self) -> Vec<Program> {
        self.with_runtime(tensor::OPS, true)
    }

    fn with_runtime(mut self, ops: &[&Op], with_backward: bool) -> Vec<Program> {
        // The terms of a half type's gradient are summed in f32.
        let is_used =
            |dtype: &DType| self.dtypes.iter().any(|it| [*it, it.compute()].contains(dtype));
        let used: Vec<_> = DType::ALL.iter().copied().filter(is_used).collect();
        for op in ops {
            let is_needed =
                |dtype: &DType| used.contains(dtype) && (with_backward || dtype.is_float());
            let choices =
                |(_, allowed): (_, &[DType])| allowed.iter().copied().filter(is_needed).collect();
            let types: Vec<_> = op.type_params().map(choices).collect();
            self.add_under(&format!("opsmith.{}", op.name()), op, &types, with_backward);
        }
        for (name, sources) in hand_written(&used) {
            if name != "copy" && !self.methods.contains(name) {
                continue;
            }
            for (number, source) in sources.into_iter().enumerate() {
                let hash = source_hash(&source);
                self.push(format!("opsmith.{name}/{number:02}"), source, vec![hash]);
            }
        }
        self.programs
    }
}

/// Every text that a `.cu` file of the runtime becomes, in a process whose tensors have these types.
fn hand_written(dtypes: &[DType]) -> Vec<(&'static str, Vec<String>)> {
    let mut all = vec![("copy", copy::cuda_sources())];
    all.extend(crate::primitives::cuda_sources(dtypes));
    all
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    /// The text of each of the runtime's files that has this extension.
    fn files(folder: &Path, extension: &str) -> Vec<(String, String)> {
        let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        let read = |path: std::path::PathBuf| match path.extension() {
            None => files(&path, extension),
            Some(own) if own == extension && !path.to_string_lossy().contains("test") => {
                vec![(path.display().to_string(), fs::read_to_string(&path).unwrap())]
            }
            _ => Vec::new(),
        };
        paths.flat_map(read).collect()
    }

    fn sources(extension: &str) -> Vec<(String, String)> {
        files(Path::new("src"), extension)
    }

    #[test]
    fn every_hand_written_kernel_is_listed() {
        let listed: Vec<_> = hand_written(DType::ALL).into_iter().flat_map(|it| it.1).collect();
        assert!(sources("cu").len() >= 4);
        for (path, text) in sources("cu") {
            assert!(
                listed.iter().any(|source| source.contains(&text)),
                "bundles would lack {path}"
            );
        }
    }

    #[test]
    fn every_op_of_the_runtime_is_listed() {
        let count =
            |(_, text): &(_, String)| text.lines().filter(|it| it.starts_with("#[op]")).count();
        assert_eq!(sources("rs").iter().map(count).sum::<usize>(), tensor::OPS.len());
    }

    #[test]
    fn a_primitive_comes_with_the_ops_that_call_it() {
        let folders = |op: &str| {
            let mut programs = Programs::new(Modes::Few);
            let op = tensor::OPS.iter().find(|it| it.name() == op).unwrap();
            programs.add(op, &vec![vec![DType::I32]; op.type_params().len()]);
            let names = programs.for_bundle().into_iter().map(|it| it.name);
            names.map(|name| name.split('/').next().unwrap().to_owned()).collect::<BTreeSet<_>>()
        };
        assert!(folders("neg").iter().eq(["neg", "opsmith.copy"]));
        let with_filter = ["opsmith.compact", "opsmith.copy"];
        assert!(folders("true_positions").is_superset(&with_filter.map(String::from).into()));
    }

    #[test]
    fn every_launch_has_one_program() {
        let op = tensor::OPS_OF_A_BACKWARD[0];
        for modes in [Modes::Few, Modes::All] {
            let mut programs = Programs::new(modes);
            programs.add(op, &[vec![DType::F16]]);
            for kernel in Description::of(op).cuda {
                for mode in kernel.modes() {
                    let hash = source_hash(&kernel.source_in(&[DType::F16], mode));
                    let serving = programs.programs.iter().filter(|it| it.kernels.contains(&hash));
                    let holding = serving.filter(|program| program.source.contains(kernel.text));
                    let is_launched = modes == Modes::All || !(mode.packs && mode.wide);
                    assert_eq!(holding.count(), usize::from(is_launched));
                }
            }
        }
    }
}
