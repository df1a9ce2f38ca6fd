#!/usr/bin/env python3
"""Times what a bundle costs in PyTorch: its load and first call, and a small call.

    benches/bridge.py [--rounds 9] BUNDLE

The bundle must hold `softmax` for f32. Needs torch and apache-tvm-ffi. The status is 1 if the load
and the first call take 50 ms, or a small call costs more than an empty `torch.library.custom_op`.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "bridges/python/src"))

START_BAR_MS = 50
CALLS = 2000


def start(bundle: Path) -> dict[str, float]:
    """Each step's milliseconds, in a process that has imported PyTorch and made one tensor."""
    x = torch.ones(4, 8)
    marks = [time.perf_counter()]
    import tvm_ffi  # noqa: F401

    marks.append(time.perf_counter())
    import opsmith.torch

    marks.append(time.perf_counter())
    ops = opsmith.torch.load(bundle)
    marks.append(time.perf_counter())
    ops.softmax(x, axis=-1)
    marks.append(time.perf_counter())
    steps = ("import tvm_ffi", "import opsmith.torch", "load", "first call")
    times = {step: 1e3 * (marks[at + 1] - marks[at]) for at, step in enumerate(steps)}
    return {**times, "load and first call": times["load"] + times["first call"]}


def empty_custom_op() -> Any:
    """The least that an operator with a result can do: it allocates that, in both directions."""

    def empty(x: torch.Tensor, axis: int) -> torch.Tensor:
        return torch.empty_like(x)

    operator = torch.library.custom_op("bench::empty", empty, mutates_args=())
    operator.register_autograd(lambda _, seed: (operator(seed, -1), None))
    return operator


def small_calls(bundle: Path, rounds: int) -> dict[str, list[tuple[float, float]]]:
    """The microseconds of the bundle's softmax and of the empty operator, in each round."""
    import opsmith.torch

    x, tracked = torch.randn(4, 8), torch.randn(4, 8, requires_grad=True)
    ways: dict[str, Callable[[Any], Any]] = {
        "by position": lambda op: op(x, -1),
        "by name": lambda op: op(x, axis=-1),
        "recorded": lambda op: op(tracked, -1),
        "recorded, and backward": lambda op: torch.autograd.grad(op(tracked, -1), tracked, x),
    }

    def cost(way: Callable[[Any], Any], op: Any) -> float:
        way(op)
        return 1e6 * timeit.timeit(lambda: way(op), number=CALLS) / CALLS

    ours, empty = opsmith.torch.load(bundle).softmax, empty_custom_op()
    return {
        name: [(cost(way, ours), cost(way, empty)) for _ in range(rounds)]
        for name, way in ways.items()
    }


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--start-only", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.start_only:
        print(json.dumps(start(options.bundle)))
        return 0

    command = [sys.executable, __file__, "--start-only", options.bundle]
    starts = [json.loads(subprocess.check_output(command)) for _ in range(options.rounds)]
    medians = {step: statistics.median(it[step] for it in starts) for step in starts[0]}
    for step, milliseconds in medians.items():
        print(f"{step:24}{milliseconds:8.1f} ms")

    print(f"\n{'softmax of [4, 8]':24}{'opsmith':>11}{'custom_op':>11}{'ratio':>7}")
    ratios = {}
    for way, pairs in small_calls(options.bundle, options.rounds).items():
        ours, empty = map(statistics.median, zip(*pairs, strict=True))
        ratios[way] = statistics.median(a / b for a, b in pairs)
        print(f"{way:24}{ours:8.1f} us{empty:8.1f} us{ratios[way]:7.2f}")
    return int(medians["load and first call"] >= START_BAR_MS or max(ratios.values()) > 1)


if __name__ == "__main__":
    sys.exit(main())
