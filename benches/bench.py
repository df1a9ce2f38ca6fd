#!/usr/bin/env python3
"""Times `opsmith bench` beside PyTorch eager, torch.compile and JAX on the same inputs, in turns.

    benches/bench.py --cli target/release/opsmith [--device cuda] [GROUP_OR_WORKLOAD...]

Needs torch, torchvision and safetensors, and uses jax where it is installed. A workload with
gradients times forward plus backward. The ratio is the fastest peer's time over opsmith's, the
median of the rounds. The status is 1 if a result is wrong or a ratio is under its bar.
"""

import argparse
import importlib.util
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "scripts"))
from check_cases import attr_flags
from reference import OPS
from workloads import WORKLOADS, Workload

# Left alone, glibc returns large blocks to the kernel, and the peers mostly time page faults.
KEEP_MEMORY = dict(
    MALLOC_MMAP_MAX_="0",
    MALLOC_TRIM_THRESHOLD_=str(2**34),
    MALLOC_TOP_PAD_=str(2**28),
    MALLOC_ARENA_MAX="1",
)
COLUMNS = ("eager", "compile", "jax", "opsmith")

Inputs = dict[str, Any]
Step = Callable[[], object]


def as_tuple(outputs: Any) -> tuple[Tensor, ...]:
    return outputs if isinstance(outputs, tuple) else (outputs,)


def differentiable(outputs: Any) -> list[Tensor]:
    return [output for output in as_tuple(outputs) if output.requires_grad]


def torch_step(
    function: Callable[..., Any], work: Workload, inputs: Inputs, seeds: list[Tensor]
) -> Step:
    leaves = [inputs[name] for name in work.wrt]

    def step() -> None:
        outputs = function(**inputs, **work.attrs)
        if leaves:
            torch.autograd.grad(differentiable(outputs), leaves, seeds)

    return step


def peers_of(work: Workload, inputs: Inputs, seeds: list[Tensor]) -> dict[str, Step]:
    peers = dict(eager=torch_step(OPS[work.op], work, inputs, seeds))
    if work.compiles:
        torch.compiler.reset()
        compiled = torch.compile(OPS[work.op], dynamic=False)
        peers["compile"] = torch_step(compiled, work, inputs, seeds)
    if importlib.util.find_spec("jax"):
        import jax_peer

        if work.op in jax_peer.OPS:
            peers["jax"] = jax_peer.step(work, inputs, seeds)
    return peers


def median_seconds(step: Step, device: str, budget: float = 0.4) -> float:
    times: list[float] = []
    end = time.perf_counter() + budget
    while len(times) < 4 or time.perf_counter() < end:
        start = time.perf_counter()
        step()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def call(
    options: argparse.Namespace, work: Workload, path: str, *verb_and_flags: str
) -> str | None:
    """The command's standard output, or None if it failed."""
    command = [options.cli, *verb_and_flags, work.op, "--in", path, "--device", options.device]
    command += attr_flags(work.attrs) + (["--wrt", ",".join(work.wrt)] if work.wrt else [])
    plain = {name: value for name, value in os.environ.items() if name not in KEEP_MEMORY}
    done = subprocess.run(command, capture_output=True, text=True, env=plain)
    if done.returncode != 0:
        print(f"{work.name}: {done.stderr.strip()[:200]}", file=sys.stderr)
        return None
    return done.stdout


def agrees(got: Tensor, want: Tensor) -> bool:
    """A coarse check that the timed call does the work."""
    if not want.is_floating_point():
        as_many = abs(got.numel() - want.numel()) <= want.numel() / 100
        return bool(as_many and torch.isin(got, want).float().mean() > 0.95)
    got, want = got.double(), want.double()
    return bool(got.shape == want.shape and (got - want).norm() <= 0.02 * want.norm())


def wrong_results(
    options: argparse.Namespace, work: Workload, path: str, inputs: Inputs, seeds: list[Tensor]
) -> list[str]:
    outputs = OPS[work.op](**inputs, **work.attrs)
    want = {f"out.{number}": output for number, output in enumerate(as_tuple(outputs))}
    if work.wrt:
        leaves = [inputs[name] for name in work.wrt]
        grads = torch.autograd.grad(differentiable(outputs), leaves, seeds)
        want |= {f"grad.{name}": grad for name, grad in zip(work.wrt, grads, strict=True)}
    ran = call(options, work, path, "run", "--out", f"{path}.out") is not None
    got = load_file(f"{path}.out") if ran else {}
    wrong = [
        name for name in want if name not in got or not agrees(got[name], want[name].detach().cpu())
    ]
    return wrong + sorted(got.keys() - want.keys())


def save(path: str, inputs: Inputs, seeds: list[Tensor]) -> None:
    named = {f"grad.out.{number}": seed for number, seed in enumerate(seeds)}
    for name, value in inputs.items():
        if isinstance(value, list):
            named |= {f"{name}.{number}": item for number, item in enumerate(value)}
        else:
            named[name] = value
    save_file({name: tensor.detach().cpu() for name, tensor in named.items()}, path)


def place(value: Any, device: str) -> Any:
    if isinstance(value, list):
        return [place(item, device) for item in value]
    return value.to(device).contiguous()


def measure(options: argparse.Namespace, work: Workload, path: str) -> dict[str, float]:
    torch.manual_seed(0)
    inputs = {name: place(value, options.device) for name, value in work.inputs().items()}
    for name in work.wrt:
        inputs[name].requires_grad_()
    outputs = differentiable(OPS[work.op](**inputs, **work.attrs))
    seeds = [torch.randn(output.shape).to(output) for output in outputs]
    del outputs
    peers = peers_of(work, inputs, seeds)
    save(path, inputs, seeds)
    if wrong := wrong_results(options, work, path, inputs, seeds):
        print(f"{work.name}: wrong, missing or unasked for: {' '.join(wrong)}", file=sys.stderr)
    rounds = []
    for _ in range(options.rounds):
        times = {name: median_seconds(step, options.device) for name, step in peers.items()}
        said = None if wrong else call(options, work, path, "bench", "--json")
        own = json.loads(said)["median_s"] if said else math.inf
        rounds.append(times | dict(opsmith=own, ratio=min(times.values()) / own))
    return {name: statistics.median(times[name] for times in rounds) for name in rounds[0]}


def has_op(cli: str, op: str) -> bool:
    return subprocess.run([cli, "show", op], capture_output=True).returncode == 0


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cli", required=True, help="the opsmith binary, built for release")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path, help="a file for the times, in seconds")
    parser.add_argument("only", nargs="*", metavar="GROUP_OR_WORKLOAD")
    options = parser.parse_args()
    known = {name for work in WORKLOADS for name in (work.group, work.name)}
    if unknown := set(options.only) - known:
        parser.error(f"no workload or group is called {', '.join(unknown)}")
    if options.rounds < 1:
        parser.error("--rounds is at least 1")
    return options


def main() -> int:
    options = parse_options()
    warnings.simplefilter("ignore")
    only = set(options.only)
    chosen = [work for work in WORKLOADS if not only or {work.group, work.name} & only]
    results, short = {}, []
    print(f"{'ms':24}" + "".join(f"{head:>10}" for head in (*COLUMNS, "ratio", "bar")))
    with tempfile.TemporaryDirectory() as scratch:
        for work in chosen:
            if work.name not in only and not has_op(options.cli, work.op):
                print(f"{work.name:24}skipped: the library has no `{work.op}`")
                continue
            row = results[work.name] = measure(options, work, f"{scratch}/in.safetensors")
            bar = work.bar if options.device == "cpu" else 1.0
            cells = [f"{row[column] * 1e3:.4g}" if column in row else "-" for column in COLUMNS]
            cells += [f"{row['ratio']:.2f}", f"{bar:g}"]
            print(f"{work.name:24}" + "".join(f"{cell:>10}" for cell in cells), flush=True)
            if row["ratio"] < bar:
                short.append(work.name)
    if not results:
        return 1
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))
    mean = math.prod(row["ratio"] for row in results.values()) ** (1 / len(results))
    print(f"geometric mean: {mean:.2f} times the fastest peer")
    print(f"under their bar: {len(short)} of {len(results)}", *short)
    return 1 if short else 0


if __name__ == "__main__":
    if "MALLOC_TOP_PAD_" not in os.environ:
        # glibc reads these only at the start of a process.
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | KEEP_MEMORY)
    sys.exit(main())
