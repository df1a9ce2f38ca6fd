use opsmith::{Device, Rank1, Tensor, no_grad, s};

use crate::{devices, refusal};

fn vector(values: &[f32]) -> Tensor<f32, Rank1> {
    Tensor::from_slice(values, [values.len()], &Device::cpu()).unwrap()
}

#[test]
fn a_missing_gradient_is_an_error_that_says_why() {
    let x = vector(&[1.0, 2.0]).tracked();
    let detour = vector(&x.to_vec().unwrap());
    let grads = detour.slice(s![0]).unwrap().backward().unwrap();
    assert!(refusal(grads.of(&x)).contains("never reached the loss"));
    assert!(grads.get(&x).is_none());
    assert!(refusal(grads.of(&detour)).contains("is not tracked"));

    let part = x.slice(s![1..]).unwrap();
    assert!(refusal(part.backward().unwrap().of(&part)).contains("the result of `slice`"));
    assert!(refusal(x.backward()).contains("2 elements"));
    assert!(refusal(x.backward_with(&vector(&[1.0]))).contains("the seed has shape [1]"));
}

#[test]
fn tracking_an_intermediate_does_not_cut_the_path() {
    let x = vector(&[1.0, 2.0]).tracked();
    let part = x.slice(s![1..]).unwrap().tracked();
    let grads = part.backward().unwrap();
    assert_eq!(grads.of(&part).unwrap().to_vec().unwrap(), [1.0]);
    assert_eq!(grads.of(&x).unwrap().to_vec().unwrap(), [0.0, 1.0]);
}

#[test]
fn a_gradient_cannot_be_differentiated() {
    let x = vector(&[1.0]).tracked();
    let gradient = x.backward().unwrap().of(&x).unwrap();
    assert!(refusal(gradient.slice(s![0]).unwrap().backward()).contains("from a gradient"));
    assert!(refusal(gradient.clone().tracked().backward()).contains("from a gradient"));
    assert!(gradient.detach().tracked().backward().is_ok());
}

#[test]
fn without_recording_a_parameter_stays_itself_and_other_tensors_stay_right() {
    let mut x = vector(&[1.0, 2.0]).tracked();
    let before = x.clone();
    no_grad(|| x.fill(s![0], 5.0)).unwrap();
    assert!(!no_grad(|| x.slice(s![..1])).unwrap().is_tracked());

    let mut y = x.slice(s![..]).unwrap();
    no_grad(|| y.fill(s![1], 0.0)).unwrap();
    let grads = y.backward_with(&vector(&[3.0, 4.0])).unwrap();
    assert_eq!(grads.of(&before).unwrap().to_vec().unwrap(), [3.0, 0.0]);
}

#[test]
fn without_recording_a_view_that_changes_nothing_is_untracked_too() {
    let x = vector(&[1.0, 2.0]).tracked();
    let views = || [x.contiguous(), x.broadcast_to([2]), x.to_device(&Device::cpu())];
    let are_tracked = || views().map(|view| view.unwrap().is_tracked());
    assert_eq!((are_tracked(), no_grad(are_tracked)), ([true; 3], [false; 3]));
}

#[test]
fn the_gradient_follows_a_tensor_across_devices() {
    for device in devices() {
        let x = vector(&[1.0, 2.0]).tracked();
        let moved = x.to_device(&device).unwrap().into_dyn();
        let gradient = moved.slice(s![1]).unwrap().backward().unwrap().of(&x).unwrap();
        assert!(gradient.device().is_cpu());
        assert_eq!(gradient.to_vec().unwrap(), [0.0, 1.0]);
    }
}

#[test]
fn a_tape_of_a_million_nodes_runs_and_drops_on_a_small_stack() {
    let chain = || {
        let x = vector(&[1.0]).tracked();
        let end = (0..1_000_000).fold(x.clone(), |link, _| link.reshape([1]).unwrap());
        end.backward().unwrap().of(&x).unwrap().to_scalar().unwrap()
    };
    let thread = std::thread::Builder::new().stack_size(256 << 10).spawn(chain).unwrap();
    assert_eq!(thread.join().unwrap(), 1.0);
}
