//! The op library of opsmith, written in the op language as a user would write it.
//!
//! An op is generic, so a program compiles only the ops and element types that it calls.
//!
//! Name this library as `opsmith::ops`: the crate `opsmith-ops` is internal, and has no stable API.

// Generated code names the runtime by `::opsmith`.
extern crate opsmith_runtime as opsmith;

mod activation;
mod arithmetic;
mod boxes;
mod embedding;
mod indexing;
mod joining;
mod logic;
mod loss;
mod masking;
mod math;
mod neighbours;
mod normalization;
mod pooling;
mod products;
mod reduction;
mod regions;
mod rotated;
mod sampling;
mod sequence;
mod suppression;
mod training;
mod voxels;
mod yolox;

/// Exports each op, and enters it in the catalog.
macro_rules! library {
    ($($kind:ident: $($op:ident)+,)+) => {
        $(pub use $kind::{$($op),+};)+

        /// Hands the ops' names to another macro, as `bundle!` needs for `ops::*`.
        #[doc(hidden)]
        #[macro_export]
        macro_rules! __ops {
            ($next:path, $list:tt) => { $next! { $list; $($($op)+)+ } };
        }

        /// The description of every op of the library. Reading them compiles no kernel.
        #[doc(hidden)]
        pub const DESCRIPTIONS: &[&opsmith::Op] = &[$($(&$kind::$op::OP),+),+];

        /// Every op of the library, to be called by name.
        ///
        /// The feature `catalog` compiles them all for every element type, which takes minutes.
        #[cfg(feature = "catalog")]
        #[inline(never)]
        pub fn catalog() -> Vec<opsmith::DynOp> {
            vec![$($($kind::$op::dynamic()),+),+]
        }
    };
}

library! {
    math: neg abs exp expm1 log log1p sqrt rsqrt sin cos atan tanh erf floor clamp cast,
    activation: sigmoid softplus relu leaky_relu silu swiglu gelu mish,
    arithmetic: add sub mul div pow maximum minimum atan2,
    logic: lt le gt ge eq ne logical_and logical_or logical_not select,
    reduction: sum mean prod max min any all norm var logsumexp,
    normalization: softmax log_softmax layer_norm rms_norm batch_norm batch_norm_eval,
    products: matmul conv2d deform_conv2d,
    embedding: rope,
    pooling: max_pool2d avg_pool2d upsample_nearest2d,
    sampling: grid_sample group_points,
    regions: roi_align multiscale_roi_align,
    training: dropout sgd_step adamw_step,
    loss: cross_entropy bce_with_logits sigmoid_focal_loss smooth_l1,
    boxes: box_iou giou_loss diou_loss ciou_loss,
    joining: concat stack,
    indexing: index_select index_add gather scatter scatter_add gather_nd index_put slice_assign
        one_hot segment_sum,
    masking: mask_select mask_assign nonzero,
    sequence: cumsum sort topk linear_scan,
    suppression: nms batched_nms nms_rotated,
    rotated: rotated_iou rotated_iou_loss,
    voxels: voxelize voxel_query,
    neighbours: ball_query farthest_point_sample,
    yolox: yolox_decode simota_assign yolox_loss,
}
