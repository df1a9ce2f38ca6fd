"""Point clouds and rotated boxes. The plain loops give expected values, and are no speed peers."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from .registry import op

Point = tuple[Tensor, ...]


def corners(box: Tensor) -> list[Point]:
    x, y, w, h, angle = box
    c, s = angle.cos(), angle.sin()
    return [
        (x + c * u * w - s * v * h, y + s * u * w + c * v * h)
        for u, v in ((0.5, 0.5), (-0.5, 0.5), (-0.5, -0.5), (0.5, -0.5))
    ]


def around(polygon: list[Point]) -> Iterator[tuple[Point, Point]]:
    return zip(polygon, polygon[1:] + polygon[:1], strict=True)


def rotated_pair_iou(a: Tensor, b: Tensor) -> Tensor:
    polygon = corners(a)
    for (ex, ey), (fx, fy) in around(corners(b)):
        clipped = []
        for p, q in around(polygon):
            dp, dq = ((fx - ex) * (v[1] - ey) - (fy - ey) * (v[0] - ex) for v in (p, q))
            if dp >= 0:
                clipped.append(p)
            if (dp >= 0) != (dq >= 0):
                clipped.append(
                    tuple(u + dp / (dp - dq) * (v - u) for u, v in zip(p, q, strict=True))
                )
        polygon = clipped
    overlap = sum((p[0] * q[1] - q[0] * p[1] for p, q in around(polygon)), 0 * (a[0] + b[0])) / 2
    areas = a[2] * a[3], b[2] * b[3]
    return overlap / (sum(areas) - overlap) if min(areas) > 0 else 0 * overlap


@op
def rotated_iou(a: Tensor, b: Tensor) -> Tensor:
    pairs = [rotated_pair_iou(p, q) for p in a.detach() for q in b.detach()]
    return a.new_tensor(pairs).reshape(len(a), len(b))


@op
def rotated_iou_loss(pred: Tensor, target: Tensor) -> Tensor:
    return 1 - torch.stack([rotated_pair_iou(p, q) for p, q in zip(pred, target, strict=True)])


@op
def nms_rotated(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    kept: list[int] = []
    for at in scores.argsort(descending=True, stable=True).tolist():
        if all(rotated_pair_iou(boxes[at], boxes[k]) <= iou_threshold for k in kept):
            kept.append(at)
    return torch.tensor(kept, dtype=torch.int64)


@op
def voxelize(
    points: Tensor,
    voxel_size: Sequence[float],
    range: Sequence[float],
    max_points: int,
    max_voxels: int,
) -> tuple[Tensor, ...]:
    size, low, high = (
        torch.tensor(v, dtype=torch.float32) for v in (voxel_size, range[:3], range[3:])
    )
    cells = ((points[:, :3].float() - low) / size).floor()
    inside = ((cells >= 0) & (cells < ((high - low) / size).round())).all(1)
    members: dict[tuple[int, ...], list[int]] = {}
    for at, cell in zip(
        inside.nonzero()[:, 0].tolist(), cells[inside].long().flip(1).tolist(), strict=True
    ):
        if tuple(cell) in members or len(members) < max_voxels:
            members.setdefault(tuple(cell), []).append(at)
    voxels = points.new_zeros(len(members), max_points, points.shape[1])
    for voxel, held in zip(voxels, members.values(), strict=True):
        voxel[: len(held)] = points.detach()[held[:max_points]]
    counts = [min(len(held), max_points) for held in members.values()]
    return (
        voxels,
        torch.tensor(list(members), dtype=torch.int64).reshape(-1, 3),
        torch.tensor(counts, dtype=torch.int64),
    )


def padded(hit_lists: list[list[int]], samples: int, shape: Sequence[int]) -> tuple[Tensor, Tensor]:
    rows = [(hits + (hits[:1] or [0]) * samples)[:samples] for hits in hit_lists]
    counts = [min(len(hits), samples) for hits in hit_lists]
    return (
        torch.tensor(rows, dtype=torch.int64).reshape(*shape, samples),
        torch.tensor(counts, dtype=torch.int64).reshape(shape),
    )


@op
def ball_query(
    centres: Tensor, points: Tensor, radius: float, samples: int
) -> tuple[Tensor, Tensor]:
    near = (centres[:, :, None] - points[:, None]).square().sum(3) < radius**2
    return padded(
        [row.nonzero()[:, 0].tolist() for row in near.flatten(0, 1)], samples, centres.shape[:2]
    )


@op
def voxel_query(
    centres: Tensor,
    points: Tensor,
    coords: Tensor,
    grid: Tensor,
    radius: float,
    samples: int,
    reach: Sequence[int],
) -> tuple[Tensor, Tensor]:
    hit_lists = []
    for centre, (image, *cell) in zip(centres, coords.tolist(), strict=True):
        found = grid[image][
            tuple(slice(max(c - r, 0), max(c + r + 1, 0)) for c, r in zip(cell, reach, strict=True))
        ].flatten()
        found = found[found >= 0]
        hit_lists.append(found[(points[found] - centre).square().sum(1) <= radius**2].tolist())
    return padded(hit_lists, samples, centres.shape[:1])


@op
def farthest_point_sample(points: Tensor, samples: int) -> Tensor:
    clouds = torch.arange(len(points), device=points.device)
    nearest = points.new_full(points.shape[:2], math.inf)
    picks = [torch.zeros_like(clouds)]
    for _ in range(samples - 1):
        nearest = torch.minimum(nearest, (points - points[clouds, picks[-1], None]).square().sum(2))
        nearest[clouds, picks[-1]] = -1
        picks.append(nearest.argmax(1))
    return torch.stack(picks, 1)[:, :samples]


@op
def group_points(features: Tensor, index: Tensor) -> Tensor:
    flat = index.flatten(1)[:, None].expand(-1, features.shape[1], -1)
    return features.gather(2, flat).unflatten(2, index.shape[1:])
