#!/usr/bin/env python3
"""Looks for cliffs: times each class of op at awkward shapes, beside PyTorch eager alone.

    benches/sweep.py --cli target/release/opsmith [CLASS_OR_POINT...]

Each cell is eager's time over opsmith's. The status is 1 if one is under 0.8.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, rand, randint, randn

from measure import Case, RefusedError, median_seconds, restart_keeping_memory
from reference import OPS
from workloads import Workload, boxes

# Below this a point is behind by more than two timings differ.
CLIFF = 0.8
MILLISECONDS = 60


class Point(NamedTuple):
    rows: int
    columns: int
    dtype: torch.dtype = torch.float32
    is_transposed: bool = False


POINTS = dict(
    small=Point(8, 64),
    odd=Point(1021, 1031),
    tall=Point(350_000, 3),
    narrow=Point(50_000, 21),
    wide=Point(2, 2**19),
    transposed=Point(1024, 1024, is_transposed=True),
    bf16=Point(1024, 1024, torch.bfloat16),
    large=Point(10_240, 4096),
)


class Class(NamedTuple):
    op: str
    # From the rows and the columns. The first is the one that a point may transpose.
    inputs: Callable[[int, int], dict[str, Any]]
    attrs: Mapping[str, object] = {}
    wrt: tuple[str, ...] = ()


def matrix(n: int, c: int) -> dict[str, Tensor]:
    return dict(x=randn(n, c))


def beside(rows: bool, columns: bool) -> Callable[[int, int], dict[str, Tensor]]:
    return lambda n, c: dict(a=randn(n, c), b=randn(n if rows else 1, c if columns else 1))


def normalised(n: int, c: int) -> dict[str, Tensor]:
    return dict(x=randn(n, c), weight=randn(c), bias=randn(c))


def channels(n: int, c: int) -> dict[str, Tensor]:
    return dict(x=randn(max(n // 8, 2), 8, 1, c), weight=randn(8), bias=randn(8))


def added_rows(n: int, c: int) -> dict[str, Tensor]:
    return dict(src=randn(n, c), x=randn(n // 2, c), index=randint(n // 2, (n,)))


X, AB, DOWN, ALONG = ("x",), ("a", "b"), dict(axis=0), dict(axis=1)
CLASSES = {
    "relu": Class("relu", matrix, wrt=X),
    "gelu": Class("gelu", matrix, wrt=X),
    "add": Class("add", beside(True, True), wrt=AB),
    "add-row": Class("add", beside(False, True), wrt=AB),
    "mul-row": Class("mul", beside(False, True), wrt=AB),
    "mul-column": Class("mul", beside(True, False), wrt=AB),
    "sum-down": Class("sum", matrix, DOWN),
    "sum-along": Class("sum", matrix, ALONG),
    "max-down": Class("max", matrix, DOWN),
    "max-along": Class("max", matrix, ALONG, X),
    "softmax-down": Class("softmax", matrix, DOWN, X),
    "softmax-along": Class("softmax", matrix, ALONG, X),
    "layer_norm": Class("layer_norm", normalised, dict(eps=1e-5), ("x", "weight", "bias")),
    "batch_norm": Class("batch_norm", channels, dict(eps=1e-5), ("x", "weight", "bias")),
    "cross_entropy": Class(
        "cross_entropy",
        lambda n, c: dict(logits=randn(n, c), target=randint(c, (n,))),
        dict(ignore_index=-100),
        ("logits",),
    ),
    "box_iou": Class("box_iou", lambda n, c: dict(a=boxes(n), b=boxes(c))),
    "mask_select": Class(
        "mask_select", lambda n, c: dict(x=randn(n, c), mask=torch.arange(n) % 10 == 0), wrt=X
    ),
    "nonzero": Class("nonzero", lambda n, c: dict(x=rand(n, c) > 0.9)),
    "index_select": Class(
        "index_select", lambda n, c: dict(x=randn(n, c), index=randint(n, (n,))), DOWN, X
    ),
    "index_add": Class("index_add", added_rows, DOWN),
    "gather": Class("gather", lambda n, c: dict(x=randn(n, c), index=randint(c, (n, c))), ALONG, X),
    "concat": Class("concat", lambda n, c: dict(xs=[randn(n, c), randn(n, c)]), ALONG),
    "cumsum": Class("cumsum", matrix, ALONG, X),
    "sort": Class("sort", matrix, ALONG | dict(descending=True), X),
    "topk": Class("topk", matrix, ALONG | dict(k=2, largest=True), X),
}


def converted(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, list):
        return [converted(item, dtype) for item in value]
    return value.to(dtype) if value.is_floating_point() else value


def measure(cli: str, kind: Class, point: Point, path: str) -> dict[str, float] | None:
    """None for a point that the class does not have."""
    made = kind.inputs(point.rows, point.columns)
    inputs = {name: converted(value, point.dtype) for name, value in made.items()}
    first = next(iter(inputs))
    if point.is_transposed and isinstance(inputs[first], list):
        return None
    work = Workload("sweep", kind.op, kind.op, CLIFF, lambda: inputs, kind.attrs, kind.wrt)
    case = Case(work, path, column_major=[first] if point.is_transposed else [])
    eager = median_seconds(case.torch_step(OPS[kind.op]), budget=MILLISECONDS / 1000)
    own = case.bench(cli, "--milliseconds", str(MILLISECONDS))["median_s"]
    return dict(eager=eager, opsmith=own, ratio=eager / own)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cli", required=True, help="the opsmith binary, built for release")
    parser.add_argument("--json", type=Path, help="a file for the times, in seconds")
    parser.add_argument("only", nargs="*", metavar="CLASS_OR_POINT")
    options = parser.parse_args()
    if unknown := set(options.only) - CLASSES.keys() - POINTS.keys():
        parser.error(f"no class or point is called {', '.join(unknown)}")
    classes = [name for name in CLASSES if name in options.only] or list(CLASSES)
    points = [name for name in POINTS if name in options.only] or list(POINTS)

    results: dict[str, dict[str, dict[str, float]]] = {name: {} for name in classes}
    cliffs = []
    print(f"{'':16}" + "".join(f"{point:>11}" for point in points))
    with tempfile.TemporaryDirectory() as scratch:
        for name in classes:
            print(f"{name:16}", end="")
            for point in points:
                try:
                    found = measure(options.cli, CLASSES[name], POINTS[point], f"{scratch}/in")
                except RefusedError as refusal:
                    found = None
                    cliffs.append(f"{name} {point}: {refusal}")
                print(f"{found['ratio']:11.2f}" if found else f"{'-':>11}", end="", flush=True)
                results[name] |= {point: found} if found else {}
                if found and found["ratio"] < CLIFF:
                    times = (f"{found[side] * 1e3:.3g} ms" for side in ("opsmith", "eager"))
                    cliffs.append(f"{name} {point}: {' against '.join(times)}")
            print()
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))
    print(f"behind eager: {len(cliffs)}", *cliffs, sep="\n  ")
    return 1 if cliffs else 0


if __name__ == "__main__":
    restart_keeping_memory()
    sys.exit(main())
