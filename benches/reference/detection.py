"""Ops of 2D detectors."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
import torchvision.ops as tv
from torch import Tensor

from .registry import OPS, op


@op
def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    return tv.nms(boxes, scores, iou_threshold)


@op
def batched_nms(boxes: Tensor, scores: Tensor, classes: Tensor, iou_threshold: float) -> Tensor:
    kept = torch.zeros_like(scores, dtype=torch.bool)
    for members in ((classes == c).nonzero()[:, 0] for c in classes.unique()):
        kept[members[tv.nms(boxes[members], scores[members], iou_threshold)]] = True
    kept = kept.nonzero()[:, 0]
    return kept[scores[kept].argsort(descending=True, stable=True)]


@op
def roi_align(
    x: Tensor,
    boxes: Tensor,
    batch: Tensor,
    output_size: Sequence[int],
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    rois = torch.cat([batch[:, None].to(boxes.dtype), boxes.detach()], 1)
    return tv.roi_align(x, rois, output_size, spatial_scale, sampling_ratio, aligned)


@op
def multiscale_roi_align(
    features: Sequence[Tensor],
    boxes: Tensor,
    batch: Tensor,
    output_size: Sequence[int],
    first_level: int,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    side = tv.box_area(boxes.detach()).sqrt()
    level = (
        (4 + torch.log2(side / 224) + 1e-6)
        .floor()
        .clamp(first_level, first_level + len(features) - 1)
    )
    out = features[0].new_zeros(len(boxes), features[0].shape[1], *output_size)
    for at, x in enumerate(features, first_level):
        here = (level == at).nonzero()[:, 0]
        out[here] = roi_align(
            x, boxes[here], batch[here], output_size, 0.5**at, sampling_ratio, aligned
        )
    return out


@op
def yolox_decode(raw: Tensor, stride: float) -> Tensor:
    height, width = raw.shape[2:]
    cell = torch.arange(height * width, device=raw.device)
    grid = torch.stack([cell % width, cell // width], 1)
    raw = raw.flatten(2).transpose(1, 2)
    return torch.cat(
        [(raw[..., :2] + grid) * stride, raw[..., 2:4].exp() * stride, raw[..., 4:]], 2
    )


def centred_iou(a: Tensor, b: Tensor) -> Tensor:
    low = torch.maximum(a[..., :2] - a[..., 2:] / 2, b[..., :2] - b[..., 2:] / 2)
    high = torch.minimum(a[..., :2] + a[..., 2:] / 2, b[..., :2] + b[..., 2:] / 2)
    overlap = (high - low).clamp(min=0).prod(-1)
    return overlap / (a[..., 2] * a[..., 3] + b[..., 2] * b[..., 3] - overlap + 1e-16)


@op
def simota_assign(
    pred: Tensor, anchors: Tensor, gt_boxes: Tensor, gt_classes: Tensor, gt_count: Tensor
) -> tuple[Tensor, Tensor]:
    pred, anchors, gt_boxes = pred.detach(), anchors.detach(), gt_boxes.detach()
    matched = torch.full(pred.shape[:2], -1, device=pred.device)
    matched_iou = pred.new_zeros(pred.shape[:2])
    for image, count in enumerate(gt_count.tolist()):
        boxes, classes = gt_boxes[image, :count], gt_classes[image, :count]
        near = ((anchors[:, :2] - boxes[:, None, :2]).abs() < 1.5 * anchors[:, 2:]).all(2)
        candidates = near.any(0).nonzero()[:, 0]
        if len(candidates) == 0:
            continue
        chosen = pred[image, candidates]
        iou = centred_iou(boxes[:, None], chosen[:, :4])
        score = (chosen[:, 5:].sigmoid() * chosen[:, 4:5].sigmoid()).sqrt()
        hit, miss = -score.log().clamp(min=-100), -(-score).log1p().clamp(min=-100)
        cost = (
            miss.sum(1)
            + (hit - miss).T[classes]
            - 3 * (iou + 1e-8).log()
            + 1e6 * ~near[:, candidates]
        )
        few = min(10, len(candidates))
        quota = iou.topk(few).values.sum(1).long().clamp(min=1)
        taken = torch.zeros_like(cost, dtype=torch.bool).scatter(
            1,
            cost.topk(few, largest=False).indices,
            torch.arange(few, device=pred.device) < quota[:, None],
        )
        claims = taken.sum(0)
        owner = torch.where(claims > 1, cost.argmin(0), taken.byte().argmax(0))
        won = (claims > 0).nonzero()[:, 0]
        matched[image, candidates[won]] = owner[won]
        matched_iou[image, candidates[won]] = iou[owner[won], won]
    return matched, matched_iou


@op
def yolox_loss(
    pred: Tensor, anchors: Tensor, gt_boxes: Tensor, gt_classes: Tensor, gt_count: Tensor
) -> tuple[Tensor, ...]:
    matched, iou = simota_assign(pred, anchors, gt_boxes, gt_classes, gt_count)
    image, anchor = (matched >= 0).nonzero().T
    chosen, owner = pred[image, anchor], matched[image, anchor]
    wanted = OPS["one_hot"](gt_classes[image, owner], pred.shape[2] - 5) * iou[image, anchor, None]
    losses = (
        5 * (1 - centred_iou(chosen[:, :4], gt_boxes[image, owner].detach()) ** 2).sum(),
        F.binary_cross_entropy_with_logits(
            pred[..., 4], (matched >= 0).to(pred.dtype), reduction="sum"
        ),
        F.binary_cross_entropy_with_logits(chosen[:, 5:], wanted, reduction="sum"),
    )
    return tuple(loss / max(len(chosen), 1) for loss in losses)
