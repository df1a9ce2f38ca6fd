//! `--bundle`, in a process that finds no NVRTC.

use opsmith::safetensors::Tensors;
use opsmith::{Device, Rank2, Tensor};

use super::*;

struct Folder(TempDir);

impl Folder {
    /// With the arguments of `times`, and a seed, in the file `in`.
    fn new() -> Self {
        let (folder, mut tensors) = (TempDir::new().unwrap(), Tensors::new());
        let column = |values: &[f32]| -> Tensor<f32, Rank2> {
            Tensor::from_vec(values.to_vec(), [values.len(), 1], &Device::cpu()).unwrap()
        };
        tensors.insert("a", column(&[1.0, 2.0, 3.0, 4.0]));
        tensors.insert("b", column(&[5.0]));
        tensors.insert("grad.out.0", column(&[1.0, 1.0, 2.0, 0.0]));
        tensors.save(folder.path().join("in")).unwrap();
        fs::create_dir(folder.path().join("empty")).unwrap();
        Self(folder)
    }

    fn run(&self, line: &str, bundle: &Path) -> Outcome {
        let mut command = opsmith(line);
        command.arg("--bundle").arg(bundle).current_dir(self.0.path());
        Outcome::of(without_nvrtc(&mut command, &self.0.path().join("empty")))
    }
}

const ON_CPU: &str = "run times --in in --out out";
const ON_SIM: &str = "run times --in in --out out --device sim";

#[test]
fn it_lists_shows_and_infers() {
    let says = |line| Folder::new().run(line, &BUNDLE).succeeds();
    let listed = says("ops");
    assert_eq!(listed.lines().count(), 8);
    assert!(listed.contains(ops::every_nth::OP.signature()));
    assert_eq!(says("show shares").trim_end(), ops::shares::OP.plan().trim_end());
    assert_eq!(says("show shares --emit ir").trim_end(), ops::shares::OP.ir().trim_end());
    assert!(says("show shares --emit rust").contains("fn forward_steps"));
    assert!(says("show convert --emit cuda").contains("using Type0 = f16;"));
    assert_eq!(says("infer positives x=9"), "out.0: [<=9]\nout.1: [<=9]\n");
    assert_eq!(says("infer every_nth x=7,4 --attr step=3,2"), "out.0: [3, 2]\n");
    assert_eq!(says("infer chain xs.0=2 xs.1=3"), "out.0: [5]\n");
    Folder::new().run("infer shares x=2,3 bias=4", &BUNDLE).refuses("shares: axis 0 of `bias`");
    Folder::new().run("show share", &BUNDLE).refuses("did you mean `shares`?");
}

#[test]
fn it_runs_with_nothing_compiled() {
    for line in [ON_CPU, ON_SIM] {
        let folder = Folder::new();
        folder.run(line, &BUNDLE).succeeds();
        let results = Tensors::load(folder.0.path().join("out"), &Device::cpu()).unwrap();
        let values = |name| results.get::<f32, Rank2>(name).unwrap().to_vec().unwrap();
        assert_eq!(values("out.0"), [5.0, 10.0, 15.0, 20.0]);
        assert_eq!((values("grad.a"), values("grad.b")), (vec![5.0, 5.0, 10.0, 0.0], vec![9.0]));
        assert!(contents(&folder.0.path().join("empty")).is_empty());
    }
    let counts = Folder::new().run("bench times --in in --json --device sim", &BUNDLE).succeeds();
    assert!(counts.starts_with("{\"forward\": {\"launches\": 1,"), "{counts}");
}

#[test]
fn a_damaged_file_is_named() {
    let (folder, library) = (Folder::new(), library_in(Path::new("")));
    let files = [
        ("manifest.json", ON_CPU),
        (library.to_str().unwrap(), ON_CPU),
        ("cuda/index", ON_SIM),
        ("cuda/times/f32.usual.compute_80.ptx", ON_SIM),
        ("cuda/chain/f32.general.sm_80.cubin", "ops"),
        ("sample.h", "ops"),
    ];
    let copy = copy_of(&BUNDLE);
    for (name, line) in files {
        let path = copy.path().join(name);
        let whole = fs::read(&path).unwrap();
        let mut altered = whole.clone();
        altered[whole.len() / 2] ^= 1;
        for damaged in [&altered[..], &whole[..whole.len() / 2], &[]] {
            fs::write(&path, damaged).unwrap();
            let outcome = folder.run(line, copy.path());
            assert!(outcome.errors.contains("altered"), "{name}: {}", outcome.errors);
            outcome.refuses(name);
        }
        fs::remove_file(&path).unwrap();
        folder.run(line, copy.path()).refuses("cannot read");
        fs::write(&path, whole).unwrap();
    }
    assert!(!folder.0.path().join("out").exists());
    folder.run(ON_SIM, copy.path()).succeeds();

    let manifest = copy.path().join("manifest.json");
    let newer = fs::read_to_string(&manifest).unwrap().replace("\"format\": 1", "\"format\": 2");
    fs::write(manifest, newer).unwrap();
    folder.run(ON_CPU, copy.path()).refuses("has format 2, but this opsmith reads formats up to 1");
}

#[test]
fn a_gpu_that_nothing_fits_is_refused() {
    let (folder, out) = (Folder::new(), TempDir::new().unwrap());
    let mut tensors = Tensors::new();
    let one: Tensor<f32, opsmith::Rank1> =
        Tensor::from_vec(vec![1.0], [1], &Device::cpu()).unwrap();
    ["a", "b"].into_iter().for_each(|name| _ = tensors.insert(name, &one));
    tensors.save(folder.0.path().join("in")).unwrap();
    folder.run(ON_SIM, &TWIN).refuses("was built for the CPU alone: build it with `--arch sm_90`");

    let mut command = opsmith("bundle --arch sm_100 --out");
    Outcome::of(command.arg(out.path()).arg(library_in(&TWIN))).succeeds();
    folder
        .run(ON_SIM, out.path())
        .refuses("holds kernels for sm_100, compute_100, and the simulator");
    folder.run(ON_CPU, out.path()).succeeds();
}
