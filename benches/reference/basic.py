"""Pointwise ops, reductions, losses, indexing and dense layers."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
import torchvision.ops as tv
from torch import Tensor

from .registry import OPS, op


def wrap(index: Tensor, size: int) -> Tensor:
    return torch.where(index < 0, index + size, index)


# Pointwise

UNARY = "neg abs exp expm1 log log1p sqrt rsqrt sin cos atan tanh erf floor sigmoid relu"
BINARY = "add sub mul div pow maximum minimum atan2 lt le gt ge eq ne logical_and logical_or"


def unary(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x: function(x)


def binary(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda a, b: function(a, b)


OPS.update({name: unary(getattr(torch, name)) for name in [*UNARY.split(), "logical_not"]})
OPS.update({name: unary(getattr(F, name)) for name in ["silu", "gelu", "mish"]})
OPS.update({name: binary(getattr(torch, name)) for name in BINARY.split()})

DTYPES = dict(
    f16=torch.float16,
    bf16=torch.bfloat16,
    f32=torch.float32,
    f64=torch.float64,
    u8=torch.uint8,
    i32=torch.int32,
    i64=torch.int64,
    bool=torch.bool,
)

OPS.update(
    softplus=lambda x: F.softplus(x, threshold=60),
    leaky_relu=lambda x, slope: F.leaky_relu(x, slope),
    clamp=lambda x, min, max: x.clamp(min, max),
    cast=lambda x, to: x.to(DTYPES[to]),
    select=lambda cond, a, b: torch.where(cond, a, b),
    swiglu=lambda gate, up: F.silu(gate) * up,
)

# Reductions, normalisation, losses

OPS.update(
    sum=lambda x, axis: x.sum(axis),
    mean=lambda x, axis: x.mean(axis),
    prod=lambda x, axis: x.prod(axis),
    max=lambda x, axis: tuple(x.max(axis)),
    min=lambda x, axis: tuple(x.min(axis)),
    any=lambda x, axis: x.any(axis),
    all=lambda x, axis: x.all(axis),
    var=lambda x, axis, correction: x.var(axis, correction=correction),
    norm=lambda x, axis: torch.linalg.vector_norm(x, dim=axis),
    logsumexp=lambda x, axis: x.logsumexp(axis),
    softmax=lambda x, axis: x.softmax(axis),
    log_softmax=lambda x, axis: x.log_softmax(axis),
    layer_norm=lambda x, weight, bias, eps: F.layer_norm(x, x.shape[-1:], weight, bias, eps),
    rms_norm=lambda x, weight, eps: F.rms_norm(x, x.shape[-1:], weight, eps),
    cross_entropy=lambda logits, target, ignore_index: F.cross_entropy(
        logits, target, ignore_index=ignore_index, reduction="none"
    ),
    bce_with_logits=lambda logits, target: F.binary_cross_entropy_with_logits(
        logits, target, reduction="none"
    ),
    sigmoid_focal_loss=lambda logits, target, alpha, gamma: tv.sigmoid_focal_loss(
        logits, target, alpha, gamma
    ),
    smooth_l1=lambda pred, target, beta: F.smooth_l1_loss(
        pred, target, beta=beta, reduction="none"
    ),
    box_iou=lambda a, b: tv.box_iou(a, b),
    giou_loss=lambda pred, target: tv.generalized_box_iou_loss(pred, target),
    diou_loss=lambda pred, target: tv.distance_box_iou_loss(pred, target),
    ciou_loss=lambda pred, target: tv.complete_box_iou_loss(pred, target),
)


@op
def batch_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> tuple[Tensor, ...]:
    y, mean, rstd = torch.native_batch_norm(x, weight, bias, None, None, True, 0.0, eps)
    return y, mean.detach(), rstd.detach() ** -2 - eps


@op
def batch_norm_eval(
    x: Tensor, mean: Tensor, var: Tensor, weight: Tensor, bias: Tensor, eps: float
) -> Tensor:
    return F.batch_norm(x, mean.detach(), var.detach(), weight, bias, False, 0.0, eps)


@op
def rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    low, high = x.chunk(2, -1)
    cos, sin = cos[:, None], sin[:, None]
    return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)


# Indexing

OPS.update(
    concat=lambda xs, axis: torch.cat(xs, axis),
    stack=lambda xs, axis: torch.stack(xs, axis),
    index_select=lambda x, index, axis: x.index_select(axis, wrap(index, x.shape[axis])),
    gather=lambda x, index, axis: x.gather(axis, wrap(index, x.shape[axis])),
    gather_nd=lambda x, index: x[tuple(index.T)],
    # Duplicate indices are undefined in PyTorch; the cases that have them state their values.
    scatter=lambda x, index, src, axis: x.scatter(axis, wrap(index, x.shape[axis]), src),
    scatter_add=lambda x, index, src, axis: x.scatter_add(axis, wrap(index, x.shape[axis]), src),
    index_add=lambda x, index, src, axis: x.index_add(axis, wrap(index, x.shape[axis]), src),
    index_put=lambda x, index, values, accumulate: x.index_put(tuple(index.T), values, accumulate),
    mask_select=lambda x, mask: x[mask],
    mask_assign=lambda x, mask, values: x.index_put((mask,), values),
    nonzero=lambda x: x.nonzero(),
    cumsum=lambda x, axis: x.cumsum(axis),
    sort=lambda x, axis, descending: tuple(x.sort(dim=axis, descending=descending, stable=True)),
    topk=lambda x, k, axis, largest: tuple(x.topk(k, axis, largest)),
    one_hot=lambda index, classes: (
        wrap(index, classes)[..., None] == torch.arange(classes, device=index.device)
    ),
)


@op
def slice_assign(x: Tensor, src: Tensor, axis: int, start: int, step: int) -> Tensor:
    return x.slice_scatter(src, axis, start, start + step * src.shape[axis], step)


@op
def segment_sum(x: Tensor, offsets: Tensor) -> Tensor:
    segment = torch.repeat_interleave(offsets.diff())
    return x.new_zeros(len(offsets) - 1, x.shape[1]).index_add(
        0, segment, x[offsets[0] : offsets[-1]]
    )


@op
def linear_scan(decay: Tensor, x: Tensor) -> Tensor:
    state, states = torch.zeros_like(x[:, 0]), []
    for a, b in zip(decay.unbind(1), x.unbind(1), strict=True):
        state = a * state + b
        states.append(state)
    return torch.stack(states, 1)


# Dense

OPS.update(
    matmul=lambda a, b: a @ b,
    max_pool2d=lambda x, kernel, stride, padding: F.max_pool2d(x, kernel, stride, padding),
    avg_pool2d=lambda x, kernel, stride, padding: F.avg_pool2d(x, kernel, stride, padding),
    upsample_nearest2d=lambda x, scale: F.interpolate(x, scale_factor=tuple(map(float, scale))),
    grid_sample=lambda x, grid, align_corners: F.grid_sample(x, grid, align_corners=align_corners),
)


@op
def conv2d(
    x: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    bias: Tensor | None = None,
) -> Tensor:
    return F.conv2d(x, weight, bias, stride, padding, dilation, groups)


@op
def deform_conv2d(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    mask: Tensor | None = None,
) -> Tensor:
    return tv.deform_conv2d(x, offset, weight, None, stride, padding, dilation, mask)
