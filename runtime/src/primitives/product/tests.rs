use super::*;
use crate::simd::SimdLevel;
use crate::tensor::SplitMix;
use crate::{DynTensor, Rank1, Tensor};

/// The devices under test: each level of the CPU, and the simulator if this build has it.
fn devices() -> Vec<Device> {
    let levels = SimdLevel::available().iter().map(|&level| Device::cpu_with(level).unwrap());
    levels.chain(cfg!(feature = "sim").then(|| Device::sim().unwrap())).collect()
}

/// An axis: its size, the first index, and each loop that moves the index, with its step.
type Index = (i64, i64, Vec<(usize, i64)>);

pub(super) fn plain(sizes: &[i64], at: usize) -> Index {
    (sizes[at], 0, vec![(at, 1)])
}

/// A sum over dense tensors that have no memory yet.
pub(super) fn sum_of(sizes: &[i64], operands: [Vec<Index>; 3]) -> Sum {
    let view = |indices: Vec<Index>| {
        let mut stride = 1;
        let axis = |(size, start, moves): Index| {
            let mut steps = PerLoop::from_elem(0, sizes.len());
            moves.into_iter().for_each(|(at, step)| steps[at] += step);
            stride *= size;
            Axis { size, stride: stride / size, start, steps }
        };
        let mut axes: SmallVec<_> = indices.into_iter().rev().map(axis).collect();
        axes.reverse();
        View { address: 0, dtype: DType::F32, axes }
    };
    Sum { sizes: sizes.into(), views: operands.map(view) }
}

pub(super) fn elements(view: &View) -> usize {
    view.axes.iter().map(|axis| axis.size as usize).product()
}

/// The sum as its definition has it, added to `out`.
fn by_definition(sum: &Sum, [a, b, out]: &mut [Vec<f64>; 3]) {
    let mut position = vec![0; sum.sizes.len()];
    for _ in 0..sum.sizes.iter().product() {
        let offsets = sum.views.each_ref().map(|view| {
            view.axes.iter().try_fold(0, |offset, axis| {
                let moved: i64 = axis.steps.iter().zip(&position).map(|(step, at)| step * at).sum();
                let index = axis.start + moved;
                (0..axis.size).contains(&index).then(|| offset + (index * axis.stride) as usize)
            })
        });
        if let [Some(in_a), Some(in_b), Some(in_out)] = offsets {
            out[in_out] += a[in_a] * b[in_b];
        }
        for (at, size) in position.iter_mut().zip(&sum.sizes).rev() {
            *at = (*at + 1) % size;
            if *at != 0 {
                break;
            }
        }
    }
}

fn upload(values: &[f64], dtype: DType, device: &Device) -> DynTensor {
    fn of<T: crate::Element>(values: &[f64], make: fn(f64) -> T, device: &Device) -> DynTensor {
        let values: Vec<_> = values.iter().map(|&value| make(value)).collect();
        Tensor::<T, Rank1>::from_slice(&values, [values.len()], device).unwrap().into()
    }
    match dtype {
        DType::F16 => of(values, crate::f16::from_f64, device),
        DType::BF16 => of(values, crate::bf16::from_f64, device),
        DType::F32 => of(values, |value| value as f32, device),
        _ => of(values, |value| value, device),
    }
}

fn download(tensor: DynTensor) -> Vec<f64> {
    fn of<T: crate::Element>(tensor: DynTensor, widen: fn(T) -> f64) -> Vec<f64> {
        let tensor = tensor.typed::<T, Rank1>().unwrap();
        tensor.to_vec().unwrap().into_iter().map(widen).collect()
    }
    match tensor.dtype() {
        DType::F16 => of(tensor, crate::f16::to_f64),
        DType::BF16 => of(tensor, crate::bf16::to_f64),
        DType::F32 => of::<f32>(tensor, f64::from),
        _ => of(tensor, |value| value),
    }
}

pub(super) fn computed(
    mut sum: Sum,
    values: &[Vec<f64>; 3],
    (dtypes, outcome): ([DType; 3], Outcome),
    (device, threads): (&Device, usize),
) -> Vec<f64> {
    let tensors = [A, B, OUT].map(|at| upload(&values[at], dtypes[at], device));
    for (view, tensor) in sum.views.iter_mut().zip(&tensors) {
        (view.address, view.dtype) = (tensor.address(), tensor.dtype());
    }
    // SAFETY: each tensor is new, and has its view's elements.
    unsafe { product(device, &sum, outcome, threads) }.unwrap();
    let [_, _, out] = tensors;
    download(out)
}

fn assert_exact(sum: &Sum, dtypes: [DType; 3], outcome: Outcome) {
    assert_exact_on(&devices(), sum, dtypes, outcome);
}

/// Small whole numbers make every sum exact, so that the only rounding is the last.
pub(super) fn assert_exact_on(devices: &[Device], sum: &Sum, dtypes: [DType; 3], outcome: Outcome) {
    let mut random = SplitMix::new(elements(&sum.views[A]) as u64);
    let mut small = |_| (random.uniform(53) * 7.0).floor() - 3.0;
    let given = sum.views.each_ref().map(|view| (0..elements(view)).map(&mut small).collect());
    let mut expected: [Vec<f64>; 3] = given.clone();
    if outcome != Outcome::Add {
        expected[OUT].fill(0.0);
    }
    by_definition(sum, &mut expected);
    let expected = download(upload(&expected[OUT], dtypes[OUT], &Device::cpu()));
    for device in devices {
        let found = computed(sum.clone(), &given, (dtypes, outcome), (device, 3));
        assert!(found == expected, "{device:?}, {dtypes:?}, {outcome:?}: {sum:?}");
    }
}

/// `[g, m, n, k]`, with each operand's last two axes in either order.
pub(super) fn matrices(sizes: [i64; 4], transposed: [bool; 3]) -> Sum {
    let operand = |which: usize, [row, column]: [usize; 2]| {
        let order = if transposed[which] { [0, column, row] } else { [0, row, column] };
        order.map(|at| plain(&sizes, at)).to_vec()
    };
    sum_of(&sizes, [operand(A, [1, 3]), operand(B, [3, 2]), operand(OUT, [1, 2])])
}

/// A square convolution and its two gradients. `channels` and `filters` are those of one group.
pub(super) fn convolutions(
    [images, groups, channels, filters]: [i64; 4],
    [side, taps, stride, padding, dilation]: [i64; 5],
) -> [Sum; 3] {
    let places = (side + 2 * padding - dilation * (taps - 1) - 1) / stride + 1;
    let sizes = [images, groups, filters, places, places, channels, taps, taps];
    let plain = |loops: &[usize]| loops.iter().map(|&at| plain(&sizes, at)).collect::<Vec<_>>();
    let window =
        |place: usize, tap: usize| (side, -padding, vec![(place, stride), (tap, dilation)]);
    let x = [plain(&[0, 1, 5]), vec![window(3, 6), window(4, 7)]].concat();
    let (weight, y) = (plain(&[1, 2, 5, 6, 7]), plain(&[0, 1, 2, 3, 4]));
    [[&weight, &x, &y], [&y, &weight, &x], [&y, &x, &weight]]
        .map(|operands| sum_of(&sizes, operands.map(Clone::clone)))
}

#[test]
fn matrices_of_every_layout_and_awkward_size() {
    let shapes = [
        [1, 1, 1, 1],
        [2, 1, 150, 70],
        [1, 75, 1, 2100],
        [300, 3, 2, 5],
        [1, 8, 64, 33],
        [1, 17, 47, 300],
        [1, 5, 9, 5000],
        [1, 400, 23, 9],
        [1, 11, 2100, 3],
    ];
    for sizes in shapes {
        for bits in 0..8 {
            let sum = matrices(sizes, [1, 2, 4].map(|bit| bits & bit != 0));
            let dtype = [DType::F32, DType::F32, DType::BF16, DType::F64][bits % 4];
            assert_exact(&sum, [DType::F32; 3], [Outcome::Replace, Outcome::Add][bits % 3 % 2]);
            assert_exact(&sum, [dtype, dtype, dtype], Outcome::Replace);
        }
    }
}

#[test]
fn convolutions_and_their_gradients() {
    let shapes = [
        ([2, 1, 16, 16], [9, 3, 1, 1, 1]),
        ([2, 1, 3, 8], [38, 3, 2, 1, 1]),
        ([3, 1, 32, 7], [8, 1, 1, 0, 1]),
        ([2, 6, 1, 1], [50, 3, 1, 1, 1]),
        ([1, 2, 5, 3], [11, 2, 3, 4, 2]),
        ([1, 1, 2, 17], [12, 4, 4, 0, 1]),
        ([2, 1, 33, 2], [7, 3, 1, 0, 2]),
        ([1, 1, 4, 4], [3, 3, 1000, 1000, 500]),
    ];
    for (counts, window) in shapes {
        for sum in convolutions(counts, window) {
            assert_exact(&sum, [DType::F32; 3], Outcome::Fill);
            assert_exact(&sum, [DType::F16, DType::F16, DType::F32], Outcome::Add);
            assert_exact(&sum, [DType::F64; 3], Outcome::Fill);
        }
    }
}

#[test]
fn sums_with_any_linear_indices() {
    let mut random = SplitMix::new(7);
    let mut pick = |choices: &[i64]| choices[(random.uniform(53) * choices.len() as f64) as usize];
    for _ in 0..600 {
        let sizes: Vec<_> = (0..pick(&[2, 3, 4])).map(|_| pick(&[1, 2, 3, 5, 9, 17])).collect();
        let loops: Vec<_> = (0..sizes.len() as i64).collect();
        let operands = [(); 3].map(|()| {
            let rank = pick(&[1, 2, 2, 3]);
            let index = |_| match pick(&[0, 0, 1, 2, 2, 3]) {
                0 => plain(&sizes, pick(&loops) as usize),
                terms => {
                    let (size, start) = (pick(&[1, 4, 11, 20]), pick(&[-3, -1, 0, 0, 2, 9]));
                    let term = |_| (pick(&loops) as usize, pick(&[-2, -1, 1, 1, 1, 2, 3]));
                    (size, start, (0..terms).map(term).collect())
                }
            };
            (0..rank).map(index).collect()
        });
        let factors = [(); 2].map(|()| [DType::F32, DType::BF16][pick(&[0, 0, 1]) as usize]);
        let outcome = [Outcome::Add, Outcome::Fill][pick(&[0, 1]) as usize];
        assert_exact(&sum_of(&sizes, operands), [factors[0], factors[1], DType::F32], outcome);
    }
}

#[test]
fn the_bits_do_not_depend_on_the_threads() {
    let convolutions = convolutions([4, 1, 24, 20], [20, 3, 1, 1, 1]);
    let matrices = [[1, 100, 130, 700], [1, 3, 200, 3000]].map(|sizes| matrices(sizes, [false; 3]));
    for sum in convolutions.into_iter().chain(matrices) {
        let mut random = SplitMix::new(1);
        let mut normal = |view| (0..elements(view)).map(|_| random.normal()).collect();
        let values = sum.views.each_ref().map(&mut normal);
        let on = |threads| {
            computed(
                sum.clone(),
                &values,
                ([DType::F32; 3], Outcome::Add),
                (&Device::cpu(), threads),
            )
        };
        assert!([2, 3, 16].into_iter().all(|threads| on(threads) == on(1)), "{sum:?}");
    }
}

#[test]
fn an_index_that_overflows_is_refused() {
    let sizes = [4, 4];
    let far = (4, 0, vec![(1, i64::MAX / 2)]);
    let sum = sum_of(&sizes, [vec![far], vec![plain(&sizes, 1)], vec![plain(&sizes, 0)]]);
    // SAFETY: it is refused before any element is touched.
    let outcome = unsafe { product(&Device::cpu(), &sum, Outcome::Add, 1) };
    assert_eq!(outcome, Err(PrimitiveError::IndexOverflow));
}
