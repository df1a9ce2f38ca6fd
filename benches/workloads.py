"""The calls that are timed, and the ratio that each should reach."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, rand, randint, randn


class Workload(NamedTuple):
    group: str
    name: str
    op: str
    # The fastest peer's time over opsmith's, on the CPU.
    bar: float
    inputs: Callable[[], dict[str, Any]]
    attrs: Mapping[str, object] = {}
    wrt: tuple[str, ...] = ()
    # False for Python loops or one opaque call, where torch.compile has nothing to gain.
    compiles: bool = True
    # The multiplications and additions of its matrix products, for the floor.
    flops: float = 0
    # The share of an input that the call need not read, for the floor.
    unread: Mapping[str, float] = {}

    @property
    def size(self) -> str:
        """The largest input's shape, and whether the forward is timed alone."""
        values = self.inputs().values()
        tensors = [it for value in values for it in (value if isinstance(value, list) else [value])]
        shape = " x ".join(f"{size:,}" for size in max(tensors, key=Tensor.numel).shape)
        return shape if self.wrt else f"{shape}, forward"


def boxes(n: int, extent: float = 600.0, side: float = 200.0) -> Tensor:
    low = rand(n, 2) * extent
    return torch.cat([low, low + 8 + rand(n, 2) * side], 1)


def anchors_of(stride: int) -> Tensor:
    cells = torch.arange(640 // stride)
    centres = (torch.cartesian_prod(cells, cells).flip(1) + 0.5) * stride
    return torch.cat([centres, torch.full((len(centres), 1), stride)], 1)


def yolox(images: int = 8, objects: int = 30, classes: int = 80) -> dict[str, Tensor]:
    anchors = torch.cat([anchors_of(stride) for stride in (8, 16, 32)])
    centre = anchors[:, :2] + randn(images, 8400, 2) * 4
    size = anchors[:, 2:] * 4 * (randn(centre.shape) / 3).exp()
    return dict(
        pred=torch.cat([centre, size, randn(images, 8400, 1 + classes) - 3], 2),
        anchors=anchors,
        gt_boxes=torch.cat(
            [rand(images, objects, 2) * 640, 16 + rand(images, objects, 2) * 150], 2
        ),
        gt_classes=randint(classes, (images, objects)),
        gt_count=randint(1, objects + 1, (images,)),
    )


# The group of ops that the library lacks, from `benches/user_ops`.
USER = "user"
CONV = dict(stride=[1, 1], padding=[1, 1], dilation=[1, 1])
ROI = dict(output_size=[7, 7], spatial_scale=0.125, sampling_ratio=2, aligned=True)
WORKLOADS = [
    Workload(
        "core",
        "swiglu",
        "swiglu",
        1.1,
        lambda: dict(gate=randn(2048, 2048), up=randn(2048, 2048)),
        wrt=("gate", "up"),
    ),
    Workload(
        "core",
        "swiglu-bf16",
        "swiglu",
        1.2,
        lambda: dict(gate=randn(2048, 2048).bfloat16(), up=randn(2048, 2048).bfloat16()),
        wrt=("gate", "up"),
    ),
    Workload("core", "silu-1k", "silu", 3, lambda: dict(x=randn(1024)), wrt=("x",)),
    Workload("core", "gelu", "gelu", 1.2, lambda: dict(x=randn(2048, 2048)), wrt=("x",)),
    Workload(
        "core",
        "mul-broadcast",
        "mul",
        1.2,
        lambda: dict(a=randn(16, 64, 4096), b=randn(1, 64, 1)),
        wrt=("a", "b"),
    ),
    Workload("core", "sum-columns", "sum", 1.0, lambda: dict(x=randn(4096, 1024)), dict(axis=0)),
    Workload(
        "core", "softmax", "softmax", 1.4, lambda: dict(x=randn(4096, 1024)), dict(axis=1), ("x",)
    ),
    Workload(
        "core",
        "softmax-short",
        "softmax",
        2,
        lambda: dict(x=randn(100_000, 21)),
        dict(axis=1),
        ("x",),
    ),
    Workload(
        "core",
        "layer_norm",
        "layer_norm",
        1.3,
        lambda: dict(x=randn(4096, 1024), weight=randn(1024), bias=randn(1024)),
        dict(eps=1e-5),
        ("x", "weight", "bias"),
    ),
    Workload(
        "core",
        "batch_norm",
        "batch_norm",
        1.2,
        lambda: dict(x=randn(8, 64, 80, 80), weight=randn(64), bias=randn(64)),
        dict(eps=1e-5),
        ("x", "weight", "bias"),
    ),
    Workload(
        "core",
        "cross_entropy",
        "cross_entropy",
        1.4,
        lambda: dict(logits=randn(256, 32_000), target=randint(32_000, (256,))),
        dict(ignore_index=-100),
        ("logits",),
    ),
    Workload(
        "core",
        "focal_loss",
        "sigmoid_focal_loss",
        5,
        lambda: dict(logits=randn(50_000, 80), target=(rand(50_000, 80) > 0.99).float()),
        dict(alpha=0.25, gamma=2.0),
        ("logits",),
    ),
    Workload("core", "box_iou", "box_iou", 1.5, lambda: dict(a=boxes(2000), b=boxes(8400))),
    Workload(
        "core",
        "ciou_loss",
        "ciou_loss",
        10,
        lambda: dict(pred=boxes(200_000), target=boxes(200_000)),
        wrt=("pred",),
    ),
    Workload(
        "index",
        "mask_select",
        "mask_select",
        2,
        lambda: dict(x=randn(134_400, 85), mask=rand(134_400) > 0.9),
        wrt=("x",),
        unread=dict(x=0.9),
    ),
    Workload(
        "index", "nonzero", "nonzero", 3, lambda: dict(x=rand(512, 8400) > 0.9), compiles=False
    ),
    Workload(
        "index",
        "index_select",
        "index_select",
        2,
        lambda: dict(x=randn(20_000, 128), index=randint(20_000, (50_000,))),
        dict(axis=0),
        ("x",),
    ),
    Workload(
        "index",
        "index_add",
        "index_add",
        1.2,
        lambda: dict(
            x=randn(10_000, 64), index=randint(10_000, (200_000,)), src=randn(200_000, 64)
        ),
        dict(axis=0),
    ),
    Workload(
        "index",
        "concat",
        "concat",
        0.95,
        lambda: dict(xs=[randn(16, n, 85) for n in (6400, 1600, 400)]),
        dict(axis=1),
    ),
    Workload(
        "index",
        "sort",
        "sort",
        5,
        lambda: dict(x=randn(1_000_000)),
        dict(axis=0, descending=True),
        compiles=False,
    ),
    Workload(
        "index",
        "topk",
        "topk",
        2,
        lambda: dict(x=randn(256, 8400)),
        dict(k=10, axis=1, largest=True),
        compiles=False,
    ),
    Workload(
        "index",
        "linear_scan",
        "linear_scan",
        3,
        lambda: dict(decay=rand(4, 1024, 512), x=randn(4, 1024, 512)),
        wrt=("decay", "x"),
        compiles=False,
    ),
    Workload(
        "dense",
        "matmul",
        "matmul",
        0.9,
        lambda: dict(a=randn(1024, 1024), b=randn(1024, 1024)),
        flops=2 * 1024**3,
    ),
    Workload(
        "dense",
        "conv2d",
        "conv2d",
        0.8,
        lambda: dict(x=randn(8, 64, 40, 40), weight=randn(64, 64, 3, 3)),
        CONV | dict(groups=1),
        ("x", "weight"),
        flops=3 * 2 * (8 * 40 * 40) * (64 * 64 * 3 * 3),
    ),
    Workload(
        "dense",
        "max_pool2d",
        "max_pool2d",
        5,
        lambda: dict(x=randn(8, 128, 40, 40)),
        dict(kernel=[5, 5], stride=[1, 1], padding=[2, 2]),
        ("x",),
    ),
    Workload(
        "dense",
        "grid_sample",
        "grid_sample",
        1.5,
        lambda: dict(x=randn(4, 64, 64, 64), grid=rand(4, 64, 64, 2) * 2 - 1),
        dict(align_corners=False),
        ("x", "grid"),
    ),
    Workload(
        "detect",
        "nms",
        "nms",
        10,
        lambda: dict(boxes=boxes(10_000), scores=rand(10_000)),
        dict(iou_threshold=0.5),
        compiles=False,
    ),
    Workload(
        "detect",
        "roi_align",
        "roi_align",
        10,
        lambda: dict(x=randn(2, 256, 100, 152), boxes=boxes(512), batch=randint(2, (512,))),
        ROI,
        ("x",),
        False,
    ),
    Workload(
        "detect",
        "deform_conv2d",
        "deform_conv2d",
        5,
        lambda: dict(
            x=randn(2, 64, 40, 40),
            offset=randn(2, 18, 40, 40),
            weight=randn(64, 64, 3, 3),
            mask=rand(2, 9, 40, 40),
        ),
        CONV,
        ("x", "offset", "weight", "mask"),
        False,
        flops=3 * 2 * (2 * 40 * 40) * (64 * 64 * 3 * 3),
    ),
    Workload(
        "detect",
        "yolox_loss",
        "yolox_loss",
        4,
        yolox,
        wrt=("pred",),
        compiles=False,
        unread=dict(pred=0.9),
    ),
    Workload(
        "points",
        "farthest_point_sample",
        "farthest_point_sample",
        10,
        lambda: dict(points=randn(2, 16_384, 3)),
        dict(samples=1024),
        compiles=False,
    ),
    Workload(
        "points",
        "group_points",
        "group_points",
        2,
        lambda: dict(features=randn(2, 64, 16_384), index=randint(16_384, (2, 2048, 16))),
        wrt=("features",),
    ),
    Workload(
        USER,
        "distribution_focal_loss",
        "distribution_focal_loss",
        1,
        lambda: dict(logits=randn(50_000, 4, 16), target=rand(50_000, 4) * 15),
        wrt=("logits",),
    ),
    Workload(
        USER,
        "residual_rms_norm",
        "residual_rms_norm",
        1,
        lambda: dict(x=randn(4096, 1024), residual=randn(4096, 1024), weight=randn(1024)),
        dict(eps=1e-6),
        ("x", "residual", "weight"),
    ),
    Workload(
        USER,
        "deformable_attention",
        "deformable_attention",
        1,
        lambda: dict(
            value=randn(2, 5440, 8, 32),
            shapes=torch.tensor([[64, 64], [32, 32], [16, 16], [8, 8]]),
            starts=torch.tensor([0, 4096, 5120, 5376]),
            locations=rand(2, 1000, 8, 4, 4, 2),
            weights=rand(2, 1000, 8, 4, 4),
        ),
        wrt=("value", "locations", "weights"),
    ),
]
