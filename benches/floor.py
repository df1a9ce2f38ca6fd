"""The least time that a workload could take on this machine."""

import ctypes
import functools
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from measure import Case, median_seconds

BUDGET = 0.1


def copy_seconds(moved: int) -> float:
    """The time to read half of these bytes and write the other half, by the quickest way of two.

    It is measured at the workload's own size, since the caches hold a small one.
    """
    length = max(moved // 2, 1)
    source, target = (torch.ones(length, dtype=torch.uint8) for _ in range(2))
    threads = torch.get_num_threads()
    share = -(-length // threads)

    def move(start: int) -> None:
        count = min(share, length - start)
        ctypes.memmove(target.data_ptr() + start, source.data_ptr() + start, count)

    with ThreadPoolExecutor(threads) as pool:
        steps = (
            lambda: target.copy_(source),
            lambda: list(pool.map(move, range(0, length, share))),
        )
        return min(median_seconds(step, budget=BUDGET) for step in steps)


@functools.cache
def peak_flops() -> float:
    """The rate of a large matrix product, which is as near to the peak as a program gets."""
    side = 1536
    a, b, out = (torch.randn(side, side) for _ in range(3))
    return 2 * side**3 / median_seconds(lambda: torch.mm(a, b, out=out))


def total_bytes(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


def floor_seconds(case: Case, results: dict[str, Tensor]) -> float:
    """One pass over the inputs, seeds, outputs and gradients, or the products at the peak rate."""
    work = case.work
    unread = sum(total_bytes([case.inputs[name]]) * share for name, share in work.unread.items())
    moved = total_bytes(case.given().values()) + total_bytes(results.values()) - int(unread)
    return max(copy_seconds(moved), work.flops / peak_flops() if work.flops else 0.0)
