//! A bundle in a Rust program, held to the same ops compiled into that.

use opsmith::{Arguments, DType, Device, DynOp, DynTensor, Error, Gradients, RankDyn, Tensor, f16};
use opsmith_bundle::Bundle;

use super::*;

pub fn load(folder: &Path) -> opsmith::Result<Bundle> {
    // SAFETY: these tests have built it.
    unsafe { Bundle::load(folder) }
}

/// Small numbers of both signs, whose sums are exact in any order.
fn floats(shape: &[usize], device: &Device) -> Tensor<f32, RankDyn> {
    let values = (0..shape.iter().product()).map(|at: usize| (at * 5 % 7) as f32 - 1.5);
    Tensor::from_vec(values.collect(), shape, device).unwrap()
}

fn indices(values: &[i64], shape: &[usize], device: &Device) -> Tensor<i64, RankDyn> {
    Tensor::from_vec(values.to_vec(), shape, device).unwrap()
}

type Stored = (DType, Vec<usize>, Vec<u8>);

/// The outputs, then the gradients of their sum of squares; or the refusal.
fn results(op: DynOp, arguments: &Arguments, device: &Device) -> Result<Vec<Stored>, String> {
    let track =
        |_: &str, it: &DynTensor| Ok::<_, Error>(it.clone().tracked().unwrap_or(it.clone()));
    let arguments = arguments.try_map(track).unwrap();
    let mut results = op.call(arguments.clone(), device).map_err(|error| error.to_string())?;
    let seed = results[0].detach();
    if results[0].is_tracked() && op.op().name() != "descend" {
        let gradients = Gradients::from_seeds(&[(&results[0], &seed)]).unwrap();
        results.extend(arguments.inputs().filter_map(|(_, input)| gradients.get_dyn(input)));
    }
    Ok(results.iter().map(|it| (it.dtype(), it.shape().to_vec(), it.to_bytes().unwrap())).collect())
}

fn agrees_on(device: &Device) {
    // f16, f32 and i32, for each type parameter.
    const TYPES: u128 = 0x2525;
    let bundle = load(&BUNDLE).unwrap();
    let check = |own: DynOp, arguments: Arguments, count: Option<usize>| {
        let expected = results(own, &arguments, device);
        assert_eq!(expected.as_ref().ok().map(Vec::len), count, "{arguments:?}: {expected:?}");
        let found = results(bundle.op(own.op().name()).unwrap(), &arguments, device);
        assert_eq!(found, expected, "{own:?} of {arguments:?}");
    };
    let with = |name, shape: &[usize]| Arguments::new().input(name, floats(shape, device));

    let times = ops::times::narrowed::<TYPES>();
    check(times, with("a", &[3, 1, 5]).input("b", floats(&[1, 4, 5], device)), Some(3));
    check(times, with("a", &[0, 2]).input("b", floats(&[1, 2], device)), Some(3));
    check(
        times,
        with("a", &[2, 3]).input("b", floats(&[3, 2], device).permute(&[1, 0][..]).unwrap()),
        Some(3),
    );
    check(times, with("a", &[2]).input("b", floats(&[3], device)), None);
    let halves = |shape: [usize; 2]| -> Tensor<f16, opsmith::Rank2> {
        Tensor::from_vec(vec![f16::from_f32(1.5); shape[0] * shape[1]], shape, device).unwrap()
    };
    check(times, Arguments::new().input("a", halves([9, 8])).input("b", halves([1, 8])), Some(3));

    let shares = ops::shares::narrowed::<TYPES>();
    check(shares, with("x", &[2, 3, 64]), Some(2));
    check(shares, with("x", &[2, 5]).input("bias", floats(&[5], device)), Some(3));
    check(shares, with("x", &[3, 0]), Some(2));

    let lookup = ops::lookup::narrowed::<TYPES>();
    let rows =
        |values: &[i64]| with("x", &[2, 3, 4]).input("index", indices(values, &[2, 2], device));
    check(lookup, rows(&[1, -1, 1, 2]), Some(2));
    check(lookup, rows(&[0, 0, 1, 1]).attribute("r", 2), Some(2));
    check(lookup, rows(&[0, 0, 1, 3]), None);

    for length in [0, 1, 3000] {
        check(ops::positives::narrowed::<TYPES>(), with("x", &[length]), Some(3));
    }
    let items = [3, 0, 8].map(|length| floats(&[length], device));
    check(ops::chain::narrowed::<TYPES>(), Arguments::new().list("xs", items), Some(4));
    let every_nth = ops::every_nth::narrowed::<TYPES>();
    check(every_nth, with("x", &[7, 4]).attribute("step", "3,2"), Some(2));
    check(every_nth, with("x", &[7, 4]).attribute("step", "0,2"), None);
    check(ops::convert::narrowed::<TYPES>(), with("x", &[5]).attribute("to", "f16"), Some(2));
    check(ops::convert::narrowed::<TYPES>(), with("x", &[5]).attribute("to", "i32"), Some(1));
    let step =
        |rate| with("value", &[6]).input("slope", floats(&[6], device)).attribute("rate", rate);
    check(ops::descend::narrowed::<TYPES>(), step(0.5), Some(1));
    check(ops::descend::narrowed::<TYPES>(), step(-1.0), None);
}

#[test]
fn it_agrees_with_the_ops_built_in_on_the_cpu() {
    agrees_on(&Device::cpu());
}

#[test]
fn it_agrees_with_the_ops_built_in_on_the_simulator() {
    agrees_on(&Device::sim().unwrap());
}

#[test]
fn errors_keep_their_kind() {
    let (bundle, cpu) = (load(&BUNDLE).unwrap(), Device::cpu());
    let arguments = Arguments::new().input("x", floats(&[2, 1], &cpu));
    let lookup = bundle.op("lookup").unwrap();
    let error =
        lookup.call(arguments.input("index", indices(&[5], &[1, 1], &cpu)), &cpu).unwrap_err();
    assert!(matches!(error, Error::Index { index: 5, size: 2, .. }), "{error}");
    assert_eq!((error.report().op(), error.report().argument()), (Some("lookup"), Some("x")));

    let arguments = Arguments::new().input("x", indices(&[5], &[1], &cpu));
    let error = bundle.op("positives").unwrap().call(arguments, &cpu).unwrap_err();
    assert_eq!(error.to_string(), "positives: `x` is i64, but must be f32");
    assert!(bundle.op("negatives").unwrap_err().to_string().ends_with("has no op `negatives`"));
    let error = bundle.op("positive").unwrap_err();
    assert!(matches!(error, Error::Argument(_)), "{error}");
    assert!(error.to_string().ends_with("did you mean `positives`?"), "{error}");
}

#[test]
fn only_tracked_items_get_gradients_and_no_shared_tensor_changes() {
    let (bundle, cpu) = (load(&BUNDLE).unwrap(), Device::cpu());
    let (constant, tracked) = (floats(&[2], &cpu), floats(&[1], &cpu).tracked());
    let arguments = Arguments::new().list("xs", [constant.clone(), tracked.clone()]);
    let chained = bundle.op("chain").unwrap().call(arguments, &cpu).unwrap()[0].typed().unwrap();
    let loss = (&chained * &floats(&[3], &cpu)).unwrap().sum_all().unwrap();
    assert_eq!(loss.backward().unwrap().of(&tracked).unwrap().to_vec().unwrap(), [1.5]);

    let arguments =
        Arguments::new().input("value", constant.clone()).input("slope", constant.clone());
    let new = bundle.op("descend").unwrap().call(arguments.attribute("rate", 1), &cpu).unwrap();
    assert_eq!(
        (new[0].to_bytes().unwrap(), constant.to_vec().unwrap()),
        (vec![0; 8], vec![-1.5, 3.5])
    );
}

#[test]
fn bundles_load_twice_and_side_by_side() {
    let cpu = Device::cpu();
    let bundles = [&BUNDLE, &TWIN, &BUNDLE].map(|folder| load(folder).unwrap());
    let products = bundles.each_ref().map(|bundle| {
        let arguments =
            Arguments::new().input("a", floats(&[1], &cpu)).input("b", floats(&[1], &cpu));
        let outputs = bundle.op("times").unwrap().call(arguments, &cpu).unwrap();
        outputs[0].typed::<f32, RankDyn>().unwrap().to_scalar().unwrap()
    });
    assert_eq!(products, [2.25, -2.25, 2.25]);
    assert!(bundles[0].architectures().eq(["sm_80", "compute_80"]));
}

#[test]
fn a_bundle_that_changed_under_the_process_is_refused() {
    let copy = copy_of(&TWIN);
    assert_eq!(load(copy.path()).unwrap().ops().len(), 1);
    let mut command = opsmith("bundle --cpu-only --out");
    Outcome::of(command.arg(copy.path()).arg(library_in(&BUNDLE))).succeeds();
    let error = load(copy.path()).unwrap_err().to_string();
    assert!(error.contains("has changed since this process loaded it"), "{error}");
}
