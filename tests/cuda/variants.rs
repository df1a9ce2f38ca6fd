//! Each variant against the CPU, at sizes that reach it on the simulator's 8 multiprocessors.

use opsmith::{Element, Float, Num, Rank1, Result, Tensor, bf16, f16};

use crate::compare::{Run, agrees, agrees_on, results, sim};
use crate::samples::*;

#[test]
fn pointwise_packs_tails_and_unaligned_starts() {
    fn check<T: Float>(length: usize, start: usize) {
        agrees((T::DTYPE, length, start), |run| {
            let [gate, up] = [(); 2].map(|()| run.input::<T, _>([start + length]));
            let out = swiglu(&gate.narrow(0, start, length)?, &up.narrow(0, 0, length)?)?;
            run.root(out);
            Ok(())
        });
    }
    for (length, start) in [(1, 0), (7, 0), (4096, 0), (1027, 0), (1024, 1), (300_001, 0)] {
        check::<f32>(length, start);
    }
    check::<f16>(1027, 0);
    check::<bf16>(1027, 0);
    check::<f64>(1027, 0);
}

#[test]
fn broadcasts() {
    let pairs = [
        ([6, 5, 16], [6, 5, 16]),
        ([6, 5, 16], [1, 1, 16]),
        ([6, 5, 16], [6, 5, 1]),
        ([6, 1, 7], [1, 5, 7]),
        ([3, 5, 7], [1, 1, 1]),
    ];
    for (left, right) in pairs {
        agrees((left, right), |run| {
            let (a, b) = (run.input::<f32, _>(left), run.input(right));
            run.root(product(&a, &b)?);
            Ok(())
        });
    }
}

#[test]
fn shifted_reads_and_boxes() {
    for shape in [[1, 1030], [9, 17], [9, 16]] {
        agrees(shape, |run| {
            let x = run.input::<f32, _>(shape);
            run.root(differences(&x)?);
            Ok(())
        });
    }
    fn boxes<T: Float>(start: usize) {
        agrees((T::DTYPE, start), |run| {
            let boxes = run.input::<T, _>([start + 1200]).narrow(0, start, 1200)?;
            run.root(to_corners(&boxes.reshape([300, 4])?)?);
            Ok(())
        });
    }
    agrees("one gradient of two", |run| {
        let a = run.input::<f32, _>([300, 4]);
        run.root(box_distance(&run.data([300, 4], |at| at as f32 / 99.0), &a)?);
        Ok(())
    });
    boxes::<f32>(0);
    boxes::<f32>(1);
    boxes::<f16>(0);
    boxes::<f64>(0);
}

#[test]
fn transposed_reads() {
    for shape in [[2, 16, 40], [3, 5, 13], [1, 1, 9], [1, 7, 1]] {
        agrees(shape, |run| {
            let x = run.input::<f32, _>(shape);
            run.root(channels_last(&x)?);
            Ok(())
        });
    }
}

fn same_bits(body: impl Fn(&mut Run) -> Result<()>) {
    let [cpu, gpu] = [opsmith::Device::cpu(), sim()].map(|device| {
        results(&device, &body).iter().map(|it| it.to_bytes().unwrap()).collect::<Vec<_>>()
    });
    assert_eq!(cpu, gpu);
}

#[test]
fn casts_and_integers_mean_what_they_do_in_rust() {
    fn cast<T: Element, U: Element>(values: &[T]) {
        same_bits(|run| {
            let out: Tensor<U, Rank1> = convert(&run.data([values.len()], |at| values[at]))?;
            run.output(out);
            Ok(())
        });
    }
    let tie = 1.0 + 1.0 / 256.0;
    let floats = [0.0, -0.5, tie, 255.9, 256.0, -3e9, 65520.0, 1e30, 1e-7, f32::INFINITY];
    cast::<f32, f16>(&floats);
    cast::<f32, bf16>(&floats);
    let floats = [&floats[..], &[f32::NAN]].concat();
    cast::<f32, u8>(&floats);
    cast::<f32, i32>(&floats);
    cast::<f32, i64>(&floats);
    cast::<f32, bool>(&floats);
    cast::<f64, i32>(&floats.iter().map(|&value| value.into()).collect::<Vec<_>>());
    cast::<i64, u8>(&[-1, 256, 257, i64::MIN]);

    fn wraps<T: Num>(left: &[T], right: &[T]) {
        same_bits(|run| {
            let shape = [left.len() * right.len()];
            let a = run.data(shape, |at| left[at % left.len()]);
            let b = run.data(shape, |at| right[at / left.len()]);
            run.output(arithmetic(&a, &b)?);
            Ok(())
        });
    }
    wraps(&[0, 7, -7, i32::MAX, i32::MIN + 1], &[1, -1, 3, -3, i32::MAX, i32::MIN]);
    wraps(&[0, 7, -7, i64::MAX, i64::MIN + 1], &[1, -1, 3, -3, i64::MAX, i64::MIN]);
    wraps::<u8>(&[0, 7, 200, 255], &[1, 3, 255]);
    wraps::<f32>(&[7.5, -7.5, 0.1], &[2.0, -2.0, 0.3]);
}

#[test]
fn random_numbers_are_the_cpus() {
    same_bits(|run| {
        run.output(noise(&run.data([100], |at| (at as i64 - 50) << (at % 56)), -12_345_678_901)?);
        Ok(())
    });
}

/// Rows for part of a warp, a warp and a block, streamed and split; then columns likewise.
const REDUCTIONS: [[usize; 3]; 14] = [
    [3, 1, 1],
    [700, 8, 1],
    [70, 21, 1],
    [300, 128, 1],
    [37, 1000, 1],
    [5, 1001, 1],
    [9, 9001, 1],
    [2, 70_000, 1],
    [1, 70_001, 1],
    [2, 5, 5000],
    [3, 70, 50],
    [50, 40, 3],
    [1, 1100, 600],
    [1, 20_000, 5],
];

#[test]
fn sums_in_every_layout() {
    for shape in REDUCTIONS.into_iter().chain([[3, 0, 1], [3, 0, 5]]) {
        agrees(shape, |run| {
            run.output(total(&run.data(shape, |at| (at % 1000) as f32), 1)?);
            run.output(total(&run.data(shape, |at| at as u8), 1)?);
            Ok(())
        });
    }
}

#[test]
fn the_first_winner_or_nan_is_chosen_in_every_layout() {
    for shape in REDUCTIONS {
        agrees(shape, |run| {
            let ties = |at: usize| (at * at % 13) as f32;
            let nans = |at: usize| if at % 701 == 700 { f32::NAN } else { ties(at) };
            for value in [&ties as &dyn Fn(usize) -> f32, &nans, &|_| f32::NEG_INFINITY] {
                let (value, position) = greatest(&run.data(shape, value), 1)?;
                run.output(value);
                run.output(position);
            }
            Ok(())
        });
    }
}

#[test]
fn softmax_in_every_layout() {
    fn check<T: Float>(shape: [usize; 3]) {
        agrees((T::DTYPE, shape), |run| {
            let x = run.input::<T, _>(shape);
            run.root(softmax(&x, 1)?);
            Ok(())
        });
    }
    REDUCTIONS.into_iter().for_each(check::<f32>);
    check::<bf16>([9, 1000, 1]);
    check::<f64>([3, 8192, 1]);
}

#[test]
fn long_sums_lose_little() {
    for shape in [[1, 1 << 20, 1], [1, 1 << 14, 40]] {
        let sums = total(&Tensor::full(0.1_f32, shape, &sim()).unwrap(), 1).unwrap();
        let exact = f64::from(0.1_f32) * shape[1] as f64;
        for sum in sums.to_vec().unwrap() {
            assert!((f64::from(sum) / exact - 1.0).abs() < 1e-6, "{sum} for {shape:?}");
        }
    }
}

#[test]
fn weight_gradients_from_partial_sums() {
    fn check<T: Float>(shape: [usize; 2]) {
        agrees((T::DTYPE, shape), |run| {
            let x = run.input::<T, _>(shape);
            let (weight, bias) = (run.input([shape[1]]), run.input([shape[1]]));
            run.root(layer_norm(&x, &weight, &bias, 1e-5)?);
            Ok(())
        });
    }
    for shape in [[1, 8], [2100, 24], [100, 768], [33, 101], [20, 8200], [3, 9001], [1, 70_000]] {
        check::<f32>(shape);
    }
    check::<f16>([50, 256]);
    agrees("only the bias", |run| {
        let (x, weight) = (run.data([40, 64], |at| (at as f32).sin()), run.data([64], |_| 1.0));
        let bias = run.input([64]);
        run.root(layer_norm(&x, &weight, &bias, 1e-5)?);
        Ok(())
    });
    for shape in [[3, 24, 50], [2, 600, 40]] {
        agrees(shape, |run| {
            let x = run.input::<f64, _>(shape);
            let (weight, gain) = (run.input([shape[1]]), run.input([]));
            run.root(channel_norm(&x, &weight, &gain)?);
            Ok(())
        });
    }
}

#[test]
fn nested_loops_and_shared_locals() {
    for shape in [[4, 6, 8, 8], [5, 3, 7, 7], [40, 9, 1, 1], [8, 1, 100, 100]] {
        agrees(shape, |run| {
            let x = run.input::<f32, _>(shape);
            run.root(centre_channels(&x)?);
            Ok(())
        });
    }
    for [n, m, d] in [[20, 12, 16], [3, 70, 9], [2, 4000, 3]] {
        agrees([n, m, d], |run| {
            let (q, k) = (run.input::<f64, _>([n, d]), run.input([m, d]));
            run.root(attend(&q, &k)?);
            Ok(())
        });
    }
}

#[test]
fn sixty_four_bit_offsets() {
    for shape in [[20, 64], [5, 101], [2, 20_000]] {
        agrees(shape, |run| {
            run.output(rarely_long(&run.data(shape, |at| (at as f32).sin()), 1 << 33)?);
            Ok(())
        });
    }
}

#[test]
fn gathers_and_scatters_with_atomics_and_in_order() {
    for device in [sim(), sim().deterministic()] {
        for columns in [1, 7, 64, 1024] {
            agrees_on(&device, &format!("{columns} columns"), &|run| {
                let (x, rows) = (run.input::<f32, _>([20, columns]), run.input([150, columns]));
                let index = run.indices([150], 20);
                run.root(pick_rows(&add_rows(&x, &index, &rows)?, &index)?);
                let bytes = run.data([150, columns], |at| at as u8);
                run.output(add_rows(&run.data([20, columns], |_| 1), &index, &bytes)?);
                Ok(())
            });
        }
        for shape in [[40, 5], [3, 700], [1, 40_000]] {
            agrees_on(&device, &format!("bags of {shape:?}"), &|run| {
                let x = run.input::<f64, _>([30]);
                run.root(bag(&x, &run.indices(shape, 30))?);
                Ok(())
            });
        }
    }
    agrees("maxima", |run| {
        let to = run.data([500], |at| if at == 77 { f32::NAN } else { (at as f32).sin() });
        let index = run.indices([500], 31);
        run.output(raise(&run.data([31], |_| -0.5), &index, &to)?);
        run.output(raise(&run.data([31], |_| -5), &index, &run.data([500], |at| at as i64 - 400))?);
        Ok(())
    });
}

#[test]
fn a_deterministic_device_gives_the_same_bits_in_any_order_of_warps() {
    // Few columns are summed in fixed point, and many in order.
    for [rows, columns] in [[2000, 1], [2000, 8], [40, 1030]] {
        let bits = |device: &opsmith::Device, seed| {
            opsmith_sim::set_seed(seed);
            let outputs = results(device, &|run| {
                let (x, terms) = (run.input::<f32, _>([5, columns]), run.input([rows, columns]));
                run.output(add_rows(&x, &run.indices([rows], 5), &terms)?);
                Ok(())
            });
            outputs[0].to_bytes().unwrap()
        };
        assert_ne!(bits(&sim(), 1), bits(&sim(), 2), "atomics should show the order");
        assert_eq!(bits(&sim().deterministic(), 1), bits(&sim().deterministic(), 2));
    }
}

#[test]
fn sums_in_fixed_point_are_rounded_once_at_any_scale() {
    fn check<T: Float + Into<f64>>(sums: &[(&[T], f64)]) {
        let device = sim().deterministic();
        let terms: Vec<T> = sums.iter().flat_map(|(terms, _)| terms.iter().copied()).collect();
        let index = (0..).zip(sums).flat_map(|(at, (terms, _))| terms.iter().map(move |_| at));
        let index = Tensor::from_vec(index.collect(), [terms.len()], &device).unwrap();
        let terms = Tensor::from_slice(&terms, [terms.len(), 1], &device).unwrap();
        let out = add_rows(&Tensor::zeros([sums.len(), 1], &device).unwrap(), &index, &terms);
        for (found, &(_, sum)) in out.unwrap().to_vec().unwrap().into_iter().zip(sums) {
            let found: f64 = found.into();
            assert!(found == sum || (found.is_nan() && sum.is_nan()), "{found} for {sum}");
        }
    }
    const INFINITY: f32 = f32::INFINITY;
    let (least, most) = (f32::from_bits(1), f32::MAX);
    check::<f32>(&[
        (&[], 0.0),
        (&[1.0, 2.0, -3.0, 0.0], 0.0),
        (&[1e10, 0.375, -1e10], 0.375),
        (&[0.1; 4096], f64::from(0.1_f32 * 4096.0)),
        (&[least, least, 4.0 * least], f64::from(6.0 * least)),
        (&[most, most, -most], most.into()),
        (&[most, most], f64::INFINITY),
        (&[1.0, -INFINITY], f64::NEG_INFINITY),
        (&[INFINITY, 1.0, -INFINITY], f64::NAN),
        (&[f32::NAN, 1.0], f64::NAN),
    ]);
    check::<f64>(&[
        (&[1.0, f64::EPSILON / 4.0, -1.0], f64::EPSILON / 4.0),
        (&[0.1; 4096], 0.1 * 4096.0),
        (&[5e-324, 5e-324], 1e-323),
        (&[f64::MAX, f64::MAX, -f64::MAX], f64::MAX),
    ]);
}

#[test]
fn run_time_ranges_lists_and_updates_in_place() {
    for columns in [1, 40] {
        agrees(columns, |run| {
            let x = run.input::<f32, _>([300, columns]);
            let ends = run.data([4, 2], |at| [0, 5, 5, 5, 9, 300, 200, 100][at]);
            run.root(segments(&x, &ends)?);
            Ok(())
        });
    }
    for (shape, length) in [([3, 3000], 5), ([2, 60], 5), ([1, 200], 70)] {
        agrees((shape, length), |run| {
            let x = run.input::<f32, _>(shape);
            run.root(window_peaks(&x, length)?);
            Ok(())
        });
    }
    agrees("list", |run| {
        let xs = [64, 0, 3, 301].map(|width| run.input::<f32, _>([5, width]));
        run.root(item_sums(&xs)?);
        Ok(())
    });
    for shape in [[50, 12], [3, 1000], [2, 20_000]] {
        agrees(shape, |run| {
            let mut x = run.data(shape, |at| (at as f32).cos());
            step(&mut x, &run.data(shape, |at| (at as f32).sin()), 1e9)?;
            run.output(x);
            Ok(())
        });
    }
}
