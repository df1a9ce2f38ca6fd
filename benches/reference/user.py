"""The ops of `benches/user_ops`, as they are written in PyTorch."""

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
