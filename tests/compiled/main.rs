//! Compiled ops against the compiler's plain evaluator, at each SIMD level and on the simulator.

// The evaluator and the ops are the compiler's own tests', which use more of them than this does.
#![allow(dead_code, unused_imports)]

#[path = "../../kernels-gen/tests/differential/case.rs"]
mod case;
#[path = "../../kernels-gen/tests/differential/evaluator/mod.rs"]
mod evaluator;
#[path = "../../kernels-gen/tests/differential/oracle.rs"]
mod oracle;
#[path = "../../kernels-gen/tests/differential/random.rs"]
mod random;
mod runner;
#[path = "../../kernels-gen/tests/differential/sources.rs"]
mod sources;

/// A module with the ops of a file, and a test of them all.
macro_rules! ops {
    ($module:ident, $file:literal: $($name:ident),* $(,)?) => {
        mod $module {
            use opsmith::prelude::*;

            include!($file);

            #[test]
            fn every_device_agrees_with_the_evaluator() {
                let ops = [$($name::dynamic()),*];
                let (cases, failures) = crate::runner::check(include_str!($file), &ops, 0..12);
                assert!(failures.is_empty(), "{}", failures.join("\n\n"));
                assert!(cases > 6 * ops.len(), "only {cases} cases were fit to compare");
            }
        }
    };
}

ops! {
    everyday, "../../kernels-gen/tests/differential/corpus.rs":
    attention, group_norm, batch_norm, max_pool, adaptive_average, convolve, bilinear, distances,
    chamfer, focal_loss, divergence, distribution_loss, embedding_bag, residual_rms_norm,
    clipped_adam, update_cache, route_to_experts, edge_softmax, composite, gated_power,
    centred_and_gated,
}

ops! {
    once_failed, "../../kernels-gen/tests/differential/regressions.rs":
    sum_in_a_data_branch, copy_into_rows, halve_backward, halve, custom_backward_between_sums,
    custom_backward_in_a_fused_row, guarded_top_k, optional_beside_a_list, unused_logarithm,
    unselected_root, first_of_a_broadcast, unused_constant, greatest_of_products,
    scatter_in_a_data_branch, saved_in_one_arm, scatter_at_an_inexact_index,
    extreme_outside_an_empty_loop, list_in_an_empty_range, scatter_onto_a_scan,
    loop_of_an_unwanted_gradient, prefix_sums_that_start_a_loop, scatters_into_two_small_gradients,
    weight_of_an_empty_range, extreme_outside_an_empty_sum,
    extreme_outside_a_fused_loop, doubled_index,
    state_that_is_only_written, rows_that_threads_would_share,
    side_over_an_empty_axis,
    row_in_an_option,
    read_in_a_message,
    shrink_backward, shrink,
    cast_through_any_number,
    item_beyond_a_list,
    range_far_below_its_start, end_that_wraps,
    size_behind_a_guard, member_behind_a_guard,
    least_of_the_kept, row_read_in_an_arm, side_of_an_empty_sum,
    scale_backward, scaled_by, scalar_of_a_custom_backward,
    every_kth, one_name_for_several_axes,
    chain_of_options, shifts_of_mixed_types, equal_rows, exits_of_a_let_and_a_chain,
    mean_with_memory, axis_of_an_absent_argument,
    sum_of_an_unwanted_gradient, guard_used_by_one_arm, side_with_a_checked_branch,
    check_beside_an_unwanted_gradient, old_value_as_a_result, private_store_behind_a_test,
}

ops! {
    sequential, "../../kernels-gen/tests/differential/loops.rs":
    moving_average, gated_channels, recurrent_layer, march_rays, ragged_returns, iterate_by_data,
    diffuse_by_data, sinkhorn, soft_warping, substitute, insertion_sort, relax_segments,
    clip_polygon, scale_by_search, search_in_each_step, first_rise, suppress, primitives_in_steps,
    swap_and_rotate, write_outside_a_loop, histogram, newton_root, state_of_one_gradient, sorted_in_each_step, solve_kepler,
}

ops! {
    samplers, "../../kernels-gen/tests/differential/samplers.rs":
    deformable_attention, pool_on_a_level, clipped_maximum, smooth, crowded_histogram,
}

ops! {
    scheduled, "../../kernels-gen/tests/differential/schedules.rs":
    resize_rows, overlaps, binned_loss, correlate, gated_taps, gated_halves, add_rows, ranked,
    lagged_rows, sum_of_none, sum_of_last, sample_if_given, picks_in_front, grow_or_reset,
    narrow_integers,
}
