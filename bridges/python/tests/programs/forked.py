"""Calls ops in children of a process whose pool of threads is already running."""

import contextlib
import os
import sys
import time
from pathlib import Path

import numpy as np
import torch

import opsmith


def has_workers(count):
    """Tells the bundle's threads by name, since PyTorch's come and go. Each names itself, soon."""
    for _ in range(1000):
        with contextlib.suppress(OSError):
            names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
            if sum(name.startswith("opsmith-") for name in names) == count:
                return True
        time.sleep(0.01)
    return False


class Rows(torch.utils.data.Dataset):
    def __init__(self, ops, rows):
        self.softmax, self.rows = ops.softmax, rows

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, item):
        result = self.softmax(self.rows[item], axis=-1)
        # PyTorch gives a worker one thread, and the bundle follows.
        assert has_workers(0)
        return result


if __name__ == "__main__":
    ops = opsmith.torch.load(sys.argv[1])
    rows = torch.randn(4, 512, 1024)
    torch.set_num_threads(1)
    want = ops.softmax(rows, axis=-1)
    assert has_workers(0)
    torch.set_num_threads(3)
    same = ops.softmax(rows, axis=-1)
    assert has_workers(2)
    assert np.array_equal(same, want)

    if (child := os.fork()) == 0:
        is_right = np.array_equal(ops.softmax(rows, axis=-1), want) and has_workers(2)
        os._exit(0 if is_right else 1)
    assert os.waitpid(child, 0)[1] == 0

    for start, workers in (("fork", 2), ("spawn", 1)):
        loader = torch.utils.data.DataLoader(
            Rows(ops, rows), batch_size=None, num_workers=workers, multiprocessing_context=start
        )
        assert torch.equal(torch.stack(list(loader)), want)
