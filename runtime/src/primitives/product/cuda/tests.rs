//! What is the GPU's own. The product's other tests run on the simulator too.

use super::*;
use crate::cuda::nvrtc::{self, Target};

const FLOATS: [DType; 4] = [DType::F16, DType::BF16, DType::F32, DType::F64];

#[test]
fn reciprocals_divide_exactly() {
    for size in (2..300).chain([65_535, 65_537, (1 << 29) + 1, (1 << 30) - 1]) {
        let (reciprocal, shift) = argument::reciprocal(size);
        assert!(reciprocal <= u32::MAX.into());
        let last = i32::MAX as u64 / size * size;
        for n in [0, size - 1, size, last - 1, last, i32::MAX as u64] {
            assert_eq!((n * reciprocal) >> (32 + shift), n / size, "{n} / {size}");
        }
    }
}

#[test]
fn no_kernel_spills() {
    let mut architectures = [75, 80, 90].into_iter().cycle();
    for (number, source) in sources(&FLOATS).iter().enumerate() {
        let target = Target::Cubin(architectures.next().unwrap());
        let compiled = nvrtc::compile(source, target).unwrap();
        assert_eq!(compiled.kernels[0].stack_bytes, 0, "{number}: {}", compiled.log);
    }
}

#[cfg(feature = "sim")]
mod simulated {
    use std::process::Command;

    use opsmith_sim::Counters;

    use super::*;
    use crate::Device;
    use crate::primitives::product::tests::*;
    use crate::primitives::product::{Outcome, Sum};
    use crate::tensor::SplitMix;

    fn counted(sum: &Sum, dtypes: [DType; 3], outcome: Outcome) -> Counters {
        opsmith_sim::reset_counters();
        assert_exact_on(&[Device::sim().unwrap()], sum, dtypes, outcome);
        let counters = opsmith_sim::counters();
        assert_eq!((counters.atomics, counters.bank_conflicts), (0, 0), "{dtypes:?}: {sum:?}");
        counters
    }

    #[test]
    fn each_tile_reads_its_factors_once_in_every_layout() {
        for dtype in FLOATS {
            for [a, b] in [[false, false], [false, true], [true, false], [true, true]] {
                // One small tile of many steps, and eight large ones.
                for sizes in [[1, 48, 48, 112], [8, 80, 112, 48]] {
                    if dtype == DType::F64 && sizes[0] > 1 {
                        continue;
                    }
                    let sum = matrices(sizes, [a, b, false]);
                    let counters = counted(&sum, [dtype; 3], Outcome::Replace);
                    assert_eq!(counters.launches, 1);
                    let is_once =
                        |it: &opsmith_sim::BufferCounters| it.sectors() == it.least_sectors();
                    assert!(
                        counters.buffers.iter().all(is_once),
                        "{dtype}, {sizes:?}: {counters:?}"
                    );
                }
            }
        }
    }

    #[test]
    fn odd_sizes_mixed_types_and_windows_have_no_bank_conflicts() {
        use DType::{BF16, F16, F32, F64};
        for dtypes in [[F16; 3], [BF16, BF16, F32], [F16, BF16, BF16], [F32, F16, F16], [F64; 3]] {
            counted(&matrices([2, 70, 37, 101], [false; 3]), dtypes, Outcome::Add);
            for sum in convolutions([2, 1, 8, 16], [8, 3, 1, 1, 1]) {
                counted(&sum, dtypes, Outcome::Fill);
            }
        }
        counted(&matrices([8, 67, 101, 33], [true; 3]), [F16; 3], Outcome::Add);
        // More rows of tiles than make a band.
        counted(&matrices([1, 1220, 200, 2], [false; 3]), [F32; 3], Outcome::Replace);
    }

    #[test]
    fn a_long_sum_is_split_and_gives_the_same_bits_in_any_order_of_blocks() {
        let sum = matrices([2, 9, 20, 3000], [false; 3]);
        assert_eq!(counted(&sum, [DType::BF16; 3], Outcome::Add).launches, 2);
        let mut random = SplitMix::new(1);
        let mut normal = |view| (0..elements(view)).map(|_| random.normal()).collect();
        let values = sum.views.each_ref().map(&mut normal);
        let [first, second] = [1, 2].map(|seed| {
            opsmith_sim::set_seed(seed);
            let how = ([DType::F32; 3], Outcome::Replace);
            computed(sum.clone(), &values, how, (&Device::sim().unwrap(), 1))
        });
        assert_eq!(first, second);
    }

    #[test]
    fn what_does_not_fit_one_launch_is_cut_in_pieces() {
        let far = 1 << 40;
        for sum in convolutions([2, 1, 3, 4], [3, 3, far, far, 1]) {
            counted(&sum, [DType::F32; 3], Outcome::Fill);
        }
        // No two of these loops can be joined.
        let sizes = [2; 14];
        let axes = |loops: &[usize]| loops.iter().map(|&at| plain(&sizes, at)).collect();
        let a = axes(&[0, 10, 1, 11, 2, 12, 3, 13, 4]);
        let b = axes(&[5, 10, 6, 11, 7, 12, 8, 13, 9]);
        let sum = sum_of(&sizes, [a, b, axes(&[0, 5, 1, 6, 2, 7, 3, 8, 4, 9])]);
        assert_eq!(counted(&sum, [DType::F32; 3], Outcome::Replace).launches, 4);
    }

    /// That chip has no asynchronous copies, no tensor cores for bf16, and room for two stages.
    #[test]
    fn the_same_holds_on_sm_75() {
        let output = Command::new(std::env::current_exe().unwrap())
            .arg("odd_sizes_mixed_types_and_windows")
            .arg("each_tile_reads_its_factors_once")
            .env("OPSMITH_SIM_ARCH", "sm_75")
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && said.contains("2 passed"), "{said}");
    }
}
