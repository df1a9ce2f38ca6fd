#!/usr/bin/env python3
"""Times a training step of examples/train_yolox beside the same model in PyTorch, in turns.

    cargo build --release --example train_yolox
    benches/train_step.py [--memory-steps 1000] [FLAGS OF THE EXAMPLE, such as --data DIR]

Both start from the same weights and take the same batches, so their first losses must agree. A step
is the forward, the loss, the backward and AdamW. Needs torch, torchvision and safetensors, and
Linux for the memory. The status is 1 if the losses differ, opsmith is slower, or its memory grows.
"""

import argparse
import itertools
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor

from measure import KEEP_MEMORY
from reference import OPS

# As in the example.
STRIDES = (8, 16, 32)
NORM = dict(momentum=0.05, eps=1e-3)
PEAK_RATE, WARM_UP, WEIGHT_DECAY = 0.004, 0.1, 0.05

# Each batch is seen once before any is timed.
UNTIMED_STEPS = 8
# After a few updates, rounding decides some match, and the two runs part.
COMPARED_STEPS = 3
MOST_GROWTH = 1.02


class Step(NamedTuple):
    seconds: float
    losses: list[float]
    resident_bytes: int = 0


class Yolox:
    """The example's model, over the tensors that it saved."""

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self.tensors = tensors

    def conv(self, name: str, x: Tensor, stride: int = 1) -> Tensor:
        weight, bias = self.tensors[f"{name}.weight"], self.tensors[f"{name}.bias"]
        if f"{name}.scale" not in self.tensors:
            return F.conv2d(x, weight, bias)
        mean, variance, scale = (
            self.tensors[f"{name}.{it}"] for it in ("mean", "variance", "scale")
        )
        x = F.conv2d(x, weight, None, stride, weight.shape[2] // 2)
        return F.silu(F.batch_norm(x, mean, variance, scale, bias, True, **NORM), inplace=True)

    def __call__(self, images: Tensor) -> Tensor:
        maps = [self.conv("stem", images, 2)]
        for stage in (f"stages.{at}" for at in range(4)):
            x = self.conv(f"{stage}.down", maps[-1], 2)
            maps.append(x + self.conv(f"{stage}.expand", self.conv(f"{stage}.squeeze", x)))
        coarser, predictions = None, []
        for at in reversed(range(3)):
            level, x = f"levels.{at}", maps[at + 2]
            if coarser is not None:
                x = torch.cat([x, F.interpolate(coarser, scale_factor=2)], 1)
            coarser = self.conv(f"{level}.smooth", self.conv(f"{level}.merge", x))
            raw = [
                self.conv(f"{level}.{branch}.1", self.conv(f"{level}.{branch}.0", coarser))
                for branch in ("boxes", "classes")
            ]
            predictions.append(OPS["yolox_decode"](torch.cat(raw, 1), STRIDES[at]))
        return torch.cat(predictions[::-1], 1)


def rate(step: int, steps: int) -> float:
    progress = step / (steps + 1)
    fall = max((progress - WARM_UP) / (1 - WARM_UP), 0)
    return PEAK_RATE * min(progress / WARM_UP, 1) * (1 + math.cos(math.pi * fall)) / 2


def torch_steps(start: Path, steps: int, device: str, channels_last: bool) -> Iterator[Step]:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    tensors = {
        name: it.clone(memory_format=layout) if it.dim() == 4 else it.clone()
        for name, it in load_file(start, device).items()
    }
    parts = ("images", "anchors", "boxes", "classes", "counts")
    count = sum(name.endswith(".images") for name in tensors)
    batches = [[tensors[f"batches.{at}.{part}"] for part in parts] for at in range(count)]
    trained = [
        it.requires_grad_()
        for name, it in tensors.items()
        if name.endswith((".weight", ".bias", ".scale"))
    ]
    groups = [
        dict(params=[it for it in trained if it.dim() > 1], weight_decay=WEIGHT_DECAY),
        dict(params=[it for it in trained if it.dim() == 1], weight_decay=0.0),
    ]
    model, optimizer = Yolox(tensors), torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
    for step, (images, *targets) in zip(range(1, steps + 1), itertools.cycle(batches)):
        began = time.perf_counter()
        losses = OPS["yolox_loss"](model(images), *targets)
        optimizer.zero_grad()
        (losses[0] + losses[1] + losses[2]).backward()
        for group in optimizer.param_groups:
            group["lr"] = rate(step, steps)
        optimizer.step()
        values = [loss.item() for loss in losses]
        yield Step(time.perf_counter() - began, values)


def resident_bytes(pid: int) -> int:
    """0 once the process has ended."""
    statm = Path(f"/proc/{pid}/statm")
    return int(statm.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") if statm.exists() else 0


def opsmith_steps(command: list[str], steps: int) -> Iterator[Step]:
    env = {name: value for name, value in os.environ.items() if name not in KEEP_MEMORY}
    command = [*command, "--bench", str(steps)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as process:
        for line in process.stdout or ():
            seconds, *losses = map(float, line.split())
            yield Step(seconds, losses, resident_bytes(process.pid))
    if process.returncode != 0:
        sys.exit(f"{command[0]} failed with status {process.returncode}")


def compare(command: list[str], start: Path, options: argparse.Namespace) -> list[str]:
    """Prints the times, and returns what fell short."""
    steps, faults = UNTIMED_STEPS + options.steps, []
    times: dict[str, list[float]] = {"opsmith": [], "PyTorch": [], "PyTorch, channels last": []}
    for _ in range(options.rounds):
        runs = [list(opsmith_steps(command, steps))]
        runs += [list(torch_steps(start, steps, options.device, last)) for last in (False, True)]
        for (name, medians), run in zip(times.items(), runs, strict=True):
            medians.append(statistics.median(step.seconds for step in run[UNTIMED_STEPS:]))
            ours, own = ([step.losses for step in it[:COMPARED_STEPS]] for it in (runs[0], run))
            if not torch.allclose(torch.tensor(ours), torch.tensor(own), rtol=0.01):
                faults.append(f"the first losses are {ours}, but those of {name} are {own}")
    for name, medians in times.items():
        print(f"{name:24}{1000 * statistics.median(medians):8.1f} ms")
    ratio = statistics.median(min(peers) / own for own, *peers in zip(*times.values(), strict=True))
    print(f"opsmith is {ratio:.2f} times as fast as the faster of the two")
    return faults + ["opsmith is slower"] * (ratio < 1)


def watch_memory(command: list[str], steps: int) -> list[str]:
    """Prints the most memory in each tenth of a run, and returns what fell short."""
    sizes = [step.resident_bytes for step in opsmith_steps(command, steps)]
    peaks = [max(sizes[steps * at // 10 : steps * (at + 1) // 10]) for at in range(10)]
    print(f"resident MiB over {steps} steps:", *(f"{peak / 2**20:.1f}" for peak in peaks))
    if peaks[0] == 0:
        return ["there is no /proc to read the memory from"]
    return ["its memory grows"] * (max(peaks) > MOST_GROWTH * peaks[0])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    built = Path(__file__).resolve().parent.parent / "target/release/examples/train_yolox"
    parser.add_argument("--example", type=Path, default=built, help="the built example")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--rounds", type=int, default=3, help="0 leaves the timing out")
    parser.add_argument("--steps", type=int, default=24, help="timed steps in each round")
    parser.add_argument("--memory-steps", type=int, default=1000, help="0 leaves the memory out")
    options, flags = parser.parse_known_args()
    if not options.example.is_file():
        parser.error(f"there is no {options.example}; cargo build --release --example train_yolox")
    if options.steps < 1 or 0 < options.memory_steps < 10 * UNTIMED_STEPS:
        parser.error(f"the least are --steps 1 and --memory-steps {10 * UNTIMED_STEPS}")
    if not KEEP_MEMORY.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | KEEP_MEMORY)

    faults = []
    with tempfile.TemporaryDirectory() as out:
        command = [str(options.example.resolve()), "--device", options.device, "--out", out, *flags]
        if options.rounds > 0:
            faults += compare(command, Path(out, "start.safetensors"), options)
        if options.memory_steps > 0:
            faults += watch_memory(command, options.memory_steps)
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
