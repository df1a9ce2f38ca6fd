"""The ops of `benches/user_ops`, as they are written in PyTorch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .registry import op


@op
def distribution_focal_loss(logits: Tensor, target: Tensor) -> Tensor:
    place = target.clamp(0, logits.shape[-1] - 1.01)
    low = place.long()
    share = place - low
    logs = logits.log_softmax(-1)
    left, right = (logs.gather(-1, bins[..., None])[..., 0] for bins in (low, low + 1))
    return -(left * (1 - share) + right * share).mean(-1)


@op
def residual_rms_norm(
    x: Tensor, residual: Tensor, weight: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    joined = x + residual
    return F.rms_norm(joined, joined.shape[-1:], weight, eps), joined


@op
def deformable_attention(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    # Each head of each image is one image of `grid_sample`.
    images = value.permute(0, 2, 3, 1).flatten(0, 1)
    grids = (2 * locations - 1).transpose(1, 2).flatten(0, 1)
    samples = []
    for level, (start, (height, width)) in enumerate(
        zip(starts.tolist(), shapes.tolist(), strict=True)
    ):
        image = images[..., start : start + height * width].unflatten(2, (height, width))
        samples.append(F.grid_sample(image, grids[:, :, level], align_corners=False))
    shares = weights.transpose(1, 2).flatten(0, 1)[:, None]
    heads = (torch.stack(samples, 3) * shares).sum((3, 4))
    return heads.reshape(len(value), -1, *heads.shape[1:]).permute(0, 3, 1, 2)
