"""One workload's inputs, and how opsmith and PyTorch are timed and weighed on them."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "scripts"))
from check_cases import attr_flags
from reference import OPS
from workloads import Workload

# Left alone, glibc returns large blocks to the kernel, and the peers mostly time page faults.
KEEP_MEMORY = dict(
    MALLOC_MMAP_MAX_="0",
    MALLOC_TRIM_THRESHOLD_=str(2**34),
    MALLOC_TOP_PAD_=str(2**28),
    MALLOC_ARENA_MAX="1",
)

Step = Callable[[], object]


class RefusedError(Exception):
    """A command failed. The message is what it said."""


def restart_keeping_memory() -> None:
    """glibc reads its settings only at the start of a process. This also quiets the profiler."""
    if "MALLOC_TOP_PAD_" not in os.environ:
        settings = os.environ | KEEP_MEMORY | dict(KINETO_LOG_LEVEL="6")
        os.execve(sys.executable, [sys.executable, *sys.argv], settings)


def median_seconds(step: Step, device: str = "cpu", budget: float = 0.4) -> float:
    times: list[float] = []
    end = time.perf_counter() + budget
    while len(times) < 4 or time.perf_counter() < end:
        start = time.perf_counter()
        step()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def peak_bytes(step: Step) -> int:
    """The most that PyTorch's tensors on the CPU grow by during a step."""
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        step()
    events = [it for it in profile.profiler.kineto_results.events() if it.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak


def as_tuple(outputs: Any) -> tuple[Tensor, ...]:
    return outputs if isinstance(outputs, tuple) else (outputs,)


def differentiable(outputs: Any) -> list[Tensor]:
    return [output for output in as_tuple(outputs) if output.requires_grad]


def agrees(got: Tensor, want: Tensor) -> bool:
    """A coarse check that the timed call does the work."""
    if not want.is_floating_point():
        as_many = abs(got.numel() - want.numel()) <= want.numel() / 100
        return bool(as_many and torch.isin(got, want).float().mean() > 0.95)
    got, want = got.double(), want.double()
    return bool(got.shape == want.shape and (got - want).norm() <= 0.02 * want.norm())


def place(value: Any, device: str) -> Any:
    if isinstance(value, list):
        return [place(item, device) for item in value]
    return value.to(device).contiguous()


class Case:
    """A workload with its inputs and seeds, which are also in the file at `path`."""

    def __init__(
        self, work: Workload, path: str, device: str = "cpu", column_major: Sequence[str] = ()
    ) -> None:
        torch.manual_seed(0)
        self.work, self.path, self.device, self.column_major = work, path, device, column_major
        self.inputs = {name: place(value, device) for name, value in work.inputs().items()}
        for name in column_major:
            self.inputs[name] = self.inputs[name].mT.contiguous().mT
        self.leaves = [self.inputs[name].requires_grad_() for name in work.wrt]
        outputs = differentiable(OPS[work.op](**self.inputs, **work.attrs))
        self.seeds = [torch.randn(output.shape).to(output) for output in outputs]
        save_file({name: it.detach().cpu().contiguous() for name, it in self.given().items()}, path)

    def given(self) -> dict[str, Tensor]:
        """The inputs and seeds, as the file names them."""
        named = {f"grad.out.{number}": seed for number, seed in enumerate(self.seeds)}
        for name, value in self.inputs.items():
            if isinstance(value, list):
                named |= {f"{name}.{number}": item for number, item in enumerate(value)}
            else:
                named[name] = value
        return named

    def expected(self) -> dict[str, Tensor]:
        """PyTorch's outputs and gradients, as `opsmith run` names them."""
        outputs = OPS[self.work.op](**self.inputs, **self.work.attrs)
        named = {f"out.{number}": output for number, output in enumerate(as_tuple(outputs))}
        if self.leaves:
            grads = torch.autograd.grad(differentiable(outputs), self.leaves, self.seeds)
            named |= {f"grad.{name}": it for name, it in zip(self.work.wrt, grads, strict=True)}
        return {name: tensor.detach().cpu() for name, tensor in named.items()}

    def torch_step(self, function: Callable[..., Any]) -> Step:
        def step() -> None:
            outputs = function(**self.inputs, **self.work.attrs)
            if self.leaves:
                torch.autograd.grad(differentiable(outputs), self.leaves, self.seeds)

        return step

    def call(self, command: Sequence[str], keep_memory: bool = False) -> str:
        """Runs a command that takes the flags of `opsmith run`, and gives its standard output."""
        line = [*command, self.work.op, "--in", self.path, *attr_flags(self.work.attrs)]
        for flag, names in (("--wrt", self.work.wrt), ("--column-major", self.column_major)):
            line += [flag, ",".join(names)] if names else []
        settings = {
            name: it for name, it in os.environ.items() if keep_memory or name not in KEEP_MEMORY
        }
        done = subprocess.run(line, capture_output=True, text=True, env=settings)
        if done.returncode != 0:
            raise RefusedError(done.stderr.strip()[:200] or f"status {done.returncode}")
        return done.stdout

    def bench(self, cli: str, *flags: str) -> dict[str, Any]:
        """What `opsmith bench` finds."""
        return dict(
            json.loads(self.call([cli, "bench", "--json", "--device", self.device, *flags]))
        )

    def check(self, command: Sequence[str], expected: dict[str, Tensor]) -> None:
        """Runs a command that writes what `opsmith run` does, and refuses a wrong result."""
        self.call([*command, "--out", f"{self.path}.out"])
        got = load_file(f"{self.path}.out")
        wrong = [it for it in expected if it not in got or not agrees(got[it], expected[it])]
        if wrong := wrong + sorted(got.keys() - expected.keys()):
            raise RefusedError(f"wrong, missing or unasked for: {' '.join(wrong)}")
