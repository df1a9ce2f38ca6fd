"""Trains on two ranks, each with an empty batch in turn, beside one process with all the data."""

import copy
import datetime
import os
import sys

import torch
import torch.distributed as dist
from torch import nn

import opsmith

RANKS = 2
ROWS = 6


class Model(nn.Module):
    def __init__(self, ops):
        super().__init__()
        self.ops = ops
        self.table = nn.Parameter(torch.randn(5, 8))
        self.weight = nn.Parameter(torch.randn(8))
        self.bias = nn.Parameter(torch.randn(8))

    def forward(self, index):
        rows = self.ops.index_select(self.table, index, axis=0)
        rows = self.ops.layer_norm(rows, self.weight, self.bias, eps=1e-5)
        chosen = self.ops.mask_select(self.ops.softmax(rows, axis=-1), index != 3)
        return chosen.square().sum()


def train(rank, bundle, store):
    timeout = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", f"file://{store}", timeout, RANKS, rank)
    torch.manual_seed(0)
    whole = Model(opsmith.torch.load(bundle))
    shared = nn.parallel.DistributedDataParallel(copy.deepcopy(whole))
    for split in (ROWS, 0, 2):
        index = torch.randint(5, (ROWS,))
        whole(index).backward()
        # The ranks' gradients are averaged.
        (RANKS * shared(index[split:] if rank else index[:split])).backward()
        for got, want in zip(shared.parameters(), whole.parameters(), strict=True):
            assert want.grad.abs().sum() > 0
            torch.testing.assert_close(got.grad, want.grad)
            for parameter in (got, want):
                parameter.data -= 0.1 * parameter.grad
                parameter.grad = None
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.multiprocessing.start_processes(train, tuple(sys.argv[1:]), RANKS, start_method="fork")
