//! Runs the binary as a user would.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use tempfile::TempDir;

/// A tensor as a file holds it.
#[derive(Clone, Debug, PartialEq)]
struct Stored(Dtype, Vec<usize>, Vec<u8>);

fn floats(shape: &[usize], values: &[f32]) -> Stored {
    Stored(Dtype::F32, shape.to_vec(), values.iter().flat_map(|it| it.to_le_bytes()).collect())
}

fn vector(values: &[f32]) -> Stored {
    floats(&[values.len()], values)
}

fn indices(values: &[i64]) -> Stored {
    Stored(Dtype::I64, vec![values.len()], values.iter().flat_map(|it| it.to_le_bytes()).collect())
}

/// A folder to run in, with the input file `in`.
struct Folder(TempDir);

impl Folder {
    fn with(tensors: &[(&str, Stored)]) -> Self {
        let folder = Self(TempDir::new().unwrap());
        let views = tensors.iter().map(|(name, Stored(dtype, shape, data))| {
            (name, TensorView::new(*dtype, shape.clone(), data).unwrap())
        });
        folder.write("in", &safetensors::serialize(views, None).unwrap());
        folder
    }

    fn write(&self, name: &str, bytes: &[u8]) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    fn files(&self) -> usize {
        fs::read_dir(self.0.path()).unwrap().count()
    }

    /// The exit status, standard output and standard error.
    fn opsmith(&self, line: &str) -> (Option<i32>, String, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_opsmith"));
        let done = command.args(line.split(' ')).current_dir(self.0.path()).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        (done.status.code(), text(done.stdout), text(done.stderr))
    }

    #[track_caller]
    fn says(&self, line: &str) -> String {
        let (status, output, errors) = self.opsmith(line);
        assert_eq!((status, errors.as_str()), (Some(0), ""), "opsmith {line}");
        output
    }

    #[track_caller]
    fn run(&self, op_and_flags: &str) -> BTreeMap<String, Stored> {
        self.says(&format!("run {op_and_flags} --in in --out out"));
        let bytes = self.read("out");
        let stored =
            |view: TensorView| Stored(view.dtype(), view.shape().to_vec(), view.data().to_vec());
        let tensors = SafeTensors::deserialize(&bytes).unwrap().tensors().into_iter();
        tensors.map(|(name, view)| (name, stored(view))).collect()
    }

    /// Asserts status 1, a message with these words, and no new file.
    #[track_caller]
    fn refuses(&self, line: &str, words: &str) {
        let files = self.files();
        let (status, output, errors) = self.opsmith(line);
        assert_eq!((status, output.as_str()), (Some(1), ""), "opsmith {line}: {errors}");
        assert!(errors.contains(words), "`{words}` is not in: {errors}");
        assert_eq!(self.files(), files);
    }
}

fn named<const N: usize>(tensors: [(&str, Stored); N]) -> BTreeMap<String, Stored> {
    tensors.into_iter().map(|(name, tensor)| (name.to_owned(), tensor)).collect()
}

fn product() -> Folder {
    let seed = ("grad.out.0", vector(&[1.0, 10.0]));
    Folder::with(&[("a", vector(&[1.0, 2.0])), ("b", vector(&[3.0])), seed])
}

#[test]
fn ops_lists_signatures() {
    let listing = Folder::with(&[]).says("ops");
    let line = listing.lines().find(|line| line.contains("box_iou")).unwrap();
    assert!(line.contains("a: Tensor<T, N, 4>"), "{line}");
}

#[test]
fn show_prints_each_form() {
    let folder = Folder::with(&[]);
    assert!(folder.says("show softmax --emit ir").contains("exp"));
    assert!(folder.says("show softmax --emit plan").contains("kernel"));
    let rust = folder.says("show softmax --emit rust");
    assert!(rust.contains("fn forward_steps") && rust.lines().count() > 50);
    let cuda = folder.says("show softmax --emit cuda");
    assert!(cuda.contains("__global__"));
    assert_ne!(cuda, folder.says("show softmax --emit cuda --dtype bf16"));
    folder.refuses("show softmax --emit cuda --dtype i64", "i64");
}

#[test]
fn infer_gives_shapes_bounds_and_errors() {
    let folder = Folder::with(&[]);
    assert_eq!(folder.says("infer box_iou a=112,4 b=9,4"), "out.0: [112, 9]\n");
    assert_eq!(folder.says("infer max x=5 --attr axis=-1"), "out.0: []\nout.1: []\n");
    assert_eq!(folder.says("infer silu x="), "out.0: []\n");
    assert_eq!(folder.says("infer mask_select x=112,4 mask=112"), "out.0: [<=112, 4]\n");
    assert_eq!(folder.says("infer concat xs.1=1,4 xs.0=2,4 --attr axis=0"), "out.0: [3, 4]\n");
    folder.refuses("infer box_iou a=112,4 b=4", "rank 1, shape [4]");
    folder.refuses("infer silu x=2,-3", "the shape of `x` is `2,-3`");
    folder.refuses("infer concat xs.0=2 xs.2=2 --attr axis=0", "`xs.1` is missing");
    folder.refuses("infer concat xs=2 --attr axis=0", "`xs` is a list");
}

#[test]
fn run_writes_outputs_and_the_gradients_asked_for() {
    let (out, a, b) = (vector(&[3.0, 6.0]), vector(&[3.0, 30.0]), vector(&[21.0]));
    let all = named([("out.0", out.clone()), ("grad.a", a), ("grad.b", b.clone())]);
    assert_eq!(product().run("mul"), all);
    assert_eq!(product().run("mul --device sim"), all);
    assert_eq!(product().run("mul --wrt b"), named([("out.0", out), ("grad.b", b)]));
}

#[test]
fn run_without_a_seed_is_only_the_forward() {
    let folder = Folder::with(&[("x", vector(&[1.0, 5.0, 2.0]))]);
    let top = named([("out.0", vector(&[5.0, 2.0])), ("out.1", indices(&[1, 2]))]);
    assert_eq!(folder.run("topk --attr k=2 --attr axis=-1 --attr largest=true"), top);
    assert_eq!(folder.run("cast --attr to=i64"), named([("out.0", indices(&[1, 5, 2]))]));
    folder.refuses("run neg --in in --out other --wrt x", "no `grad.out.N`");
}

#[test]
fn a_list_is_ordered_by_number() {
    let names: Vec<_> = (0..12_u8).map(|item| (format!("xs.{item}"), f32::from(item))).collect();
    let values: Vec<_> = names.iter().map(|(_, value)| *value).collect();
    let items = names.iter().map(|(name, value)| (name.as_str(), vector(&[*value])));
    let folder = Folder::with(&items.chain([("grad.out.0", vector(&values))]).collect::<Vec<_>>());
    let expected = named([("out.0", vector(&values)), ("grad.xs.10", vector(&[10.0]))]);
    assert_eq!(folder.run("concat --attr axis=0 --wrt xs.10"), expected);
    assert_eq!(folder.run("concat --attr axis=0 --wrt xs").len(), 13);
}

#[test]
fn an_absent_seed_counts_as_zero() {
    let (x, one) = (floats(&[2, 1, 1, 1], &[1.0, 3.0]), vector(&[1.0]));
    let tensors = [("x", x), ("weight", one.clone()), ("bias", one.clone()), ("grad.out.1", one)];
    let results = Folder::with(&tensors).run("batch_norm --attr eps=1e-05");
    assert_eq!(results["out.1"], vector(&[2.0]));
    assert_eq!(results["grad.x"], floats(&[2, 1, 1, 1], &[0.0; 2]));
}

#[test]
fn a_seed_must_fit_its_output() {
    let refuses = |name, seed, words| {
        let folder = Folder::with(&[("x", floats(&[1, 2], &[1.0, 2.0])), (name, seed)]);
        folder.refuses("run max --attr axis=1 --in in --out out", words);
    };
    refuses("grad.out.0", vector(&[1.0, 1.0]), "`grad.out.0` is f32 of shape [2]");
    refuses("grad.out.1", indices(&[1]), "which has no gradient");
    refuses("grad.out.2", vector(&[1.0]), "no `out.2`");
}

#[test]
fn a_misspelt_name_gets_the_nearest() {
    let folder = Folder::with(&[("gate", vector(&[1.0])), ("upp", vector(&[1.0]))]);
    folder.refuses("show sofmax", "did you mean `softmax`?");
    folder.refuses("show transformer", "`opsmith ops` lists them");
    folder.refuses("infer softmax x=3 --attr axsi=0", "did you mean `axis`?");
    folder.refuses("run swiglu --in in --out out", "did you mean `up`?");
    product().refuses("run mul --in in --out out --wrt weight", "the op has `a`, `b`");
}

#[test]
fn a_bad_attribute_is_a_refusal_and_a_bad_flag_is_not() {
    let folder = Folder::with(&[("x", vector(&[1.0]))]);
    folder.refuses("run softmax --in in --out out --attr axis=last", "`axis` is `last`");
    folder.refuses("run softmax --in in --out out", "`axis` is missing");
    for flags in ["--attr axis", "--device tpu", "--axis 0"] {
        assert_eq!(folder.opsmith(&format!("run softmax --in in --out out {flags}")).0, Some(2));
    }
}

#[test]
fn a_damaged_file_is_refused() {
    let folder = Folder::with(&[("x", vector(&[1.0, 2.0]))]);
    let whole = folder.read("in");
    for length in [0, 5, 20, whole.len() - 1] {
        folder.write("in", &whole[..length]);
        folder.refuses("run neg --in in --out out", "is not a whole safetensors file");
    }
    folder.write("in", b"x,y\n1,2\n3,4\n");
    folder.refuses("run neg --in in --out out", "is not a whole safetensors file");
    folder.refuses("run neg --in absent --out out", "cannot read absent");
    let refuses = |x, words| Folder::with(&[("x", x)]).refuses("run exp --in in --out out", words);
    refuses(Stored(Dtype::U16, vec![1], vec![0; 2]), "U16");
    refuses(Stored(Dtype::BOOL, vec![1], vec![7]), "a bool is the byte 0 or 1");
    refuses(floats(&[1; 9], &[1.0]), "`x`");
    refuses(indices(&[1]), "`x` is i64");
}

#[test]
fn a_failure_leaves_the_output_as_it_was() {
    let folder = Folder::with(&[("x", vector(&[1.0])), ("index", indices(&[41]))]);
    folder.write("out", b"earlier");
    folder.refuses("run index_select --attr axis=0 --in in --out out", "41");
    assert_eq!(folder.read("out"), b"earlier");
    product().refuses("run mul --in in --out absent/out", "cannot write absent/out");
    product().refuses("run mul --in in --out .", "cannot write .");
}

#[test]
fn bench_reports_a_median() {
    let report = product().says("bench mul --in in --json");
    let median = report.strip_prefix("{\"median_s\": ").and_then(|rest| rest.split(',').next());
    assert!(median.unwrap().parse::<f64>().unwrap() > 0.0, "{report}");
}

#[test]
fn bench_reports_the_memory_that_a_call_holds() {
    let folder = Folder::with(&[("x", vector(&[1.0; 1 << 16]))]);
    let report = folder.says("bench neg --in in --milliseconds 1 --json");
    let peak = report.split_once("\"peak_bytes\": ").unwrap().1.trim_end_matches("}\n");
    assert!((1 << 18..5 << 16).contains(&peak.parse::<usize>().unwrap()), "{report}");
}

#[test]
fn a_column_major_input_keeps_its_values() {
    let folder = Folder::with(&[("x", floats(&[2, 3], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]))]);
    let sums = named([("out.0", vector(&[6.0, 15.0]))]);
    assert_eq!(folder.run("sum --attr axis=1 --column-major x"), sums);
    folder.refuses("bench neg --in in --column-major y", "there is no input `y`");
    product().refuses("bench mul --in in --column-major a", "`a` has rank 1");
}

#[test]
fn bench_on_the_simulator_counts_instead() {
    let x = vector(&[1.0; 4096]);
    let folder = Folder::with(&[("x", x.clone()), ("grad.out.0", x)]);
    let report = folder.says("bench neg --in in --device sim --json");
    let counts = "{\"launches\": 1, \"host_syncs\": 0, \"atomics\": 0, \"bank_conflicts\": 0, \
                  \"sectors\": 1024, \"requested_bytes\": 32768, \"least_bytes\": 32768}";
    assert_eq!(report, format!("{{\"forward\": {counts}, \"backward\": {counts}}}\n"));
    assert!(folder.says("bench neg --in in --device sim").contains("least bytes"));
}

#[test]
fn doctor_covers_each_part() {
    let report = Folder::with(&[]).says("doctor");
    for part in ["SIMD", "threads", "driver", "NVRTC", "cache", "simulator"] {
        assert!(report.lines().any(|line| line.starts_with(part)), "{report}");
    }
}
