#!/usr/bin/env python3
"""Times `opsmith bench` beside PyTorch eager, torch.compile, JAX and candle on the same inputs.

    benches/bench.py --cli target/release/opsmith [--device cuda] [GROUP_OR_WORKLOAD...]

Needs torch, torchvision and safetensors, and uses jax where it is installed; `benches/run` fetches
and builds it all. A workload with gradients times forward plus backward. The ratio is the fastest
peer's time over opsmith's, the median of the rounds. On the CPU, `floor` is the least time that the
machine allows, and `memory` is opsmith's peak over eager's. The status is 1 if a result is wrong or
a ratio is under its bar.
"""

import argparse
import functools
import importlib.util
import json
import statistics
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from floor import floor_seconds
from measure import Case, RefusedError, median_seconds, peak_bytes, restart_keeping_memory
from reference import OPS
from workloads import USER, WORKLOADS, Workload

TIMES = ("eager", "compile", "jax", "candle", "opsmith", "floor")

Timer = Callable[[], float]


def peers_of(
    options: argparse.Namespace, case: Case, expected: dict[str, Tensor]
) -> dict[str, Timer]:
    work = case.work
    steps = dict(eager=case.torch_step(OPS[work.op]))
    if work.compiles:
        torch.compiler.reset()
        steps["compile"] = case.torch_step(torch.compile(OPS[work.op], dynamic=False))
    if importlib.util.find_spec("jax"):
        import jax_peer

        if work.op in jax_peer.OPS:
            steps["jax"] = jax_peer.step(work, case.inputs, case.seeds)
    timers: dict[str, Timer] = {
        name: functools.partial(median_seconds, step, case.device) for name, step in steps.items()
    }
    if options.candle and case.device == "cpu" and work.op in candle_ops(options.candle):
        try:
            case.check([options.candle, "run"], {"out.0": expected["out.0"]})
        except RefusedError as refusal:
            print(f"{work.name:25}without candle: {refusal}", flush=True)
            return timers
        timers["candle"] = lambda: float(case.call([options.candle, "bench"], keep_memory=True))
    return timers


@functools.cache
def candle_ops(program: str) -> list[str]:
    return subprocess.check_output([program, "ops"], text=True).split()


def measure(options: argparse.Namespace, work: Workload, path: str) -> dict[str, float]:
    case = Case(work, path, options.device)
    expected = case.expected()
    flags = ["--bundle", options.bundle] if work.group == USER else []
    case.check([options.cli, "run", "--device", case.device, *flags], expected)
    peers, rounds = peers_of(options, case, expected), []
    for _ in range(options.rounds):
        times = {name: timer() for name, timer in peers.items()}
        own = case.bench(options.cli, *flags)
        ratio = min(times.values()) / own["median_s"]
        rounds.append(times | dict(opsmith=own["median_s"], ratio=ratio))
    row = {name: statistics.median(times[name] for times in rounds) for name in rounds[0]}
    if case.device != "cpu":
        return row | dict(bar=1.0)
    row |= dict(bar=work.bar, floor=floor_seconds(case, expected))
    if work.group == USER:
        # A bundle has a pool of its own, which the command cannot weigh.
        return row
    own_bytes, eager_bytes = own["peak_bytes"], peak_bytes(case.torch_step(OPS[work.op]))
    return row | dict(bytes=own_bytes, eager_bytes=eager_bytes, memory=own_bytes / eager_bytes)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cli", required=True, help="the opsmith binary, built for release")
    parser.add_argument("--bundle", help=f"the bundle of benches/user_ops, for the group `{USER}`")
    parser.add_argument("--candle", help="the binary of benches/candle, built for release")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path, help="a file for the results, in seconds and bytes")
    parser.add_argument("only", nargs="*", metavar="GROUP_OR_WORKLOAD")
    options = parser.parse_args()
    known = {name for work in WORKLOADS for name in (work.group, work.name)}
    if unknown := set(options.only) - known:
        parser.error(f"no workload or group is called {', '.join(unknown)}")
    if options.rounds < 1:
        parser.error("--rounds is at least 1")
    only = set(options.only)
    options.workloads = [it for it in WORKLOADS if not only or {it.group, it.name} & only]
    if not options.bundle:
        if only and any(work.group == USER for work in options.workloads):
            parser.error(f"the group `{USER}` needs --bundle")
        options.workloads = [work for work in options.workloads if work.group != USER]
    return options


def main() -> int:
    options = parse_options()
    warnings.simplefilter("ignore")
    results, short = {}, []
    figures = ("ratio", "bar", "memory")
    print(f"{'ms':25}" + "".join(f"{head:>9}" for head in TIMES + figures))
    with tempfile.TemporaryDirectory() as scratch:
        for work in options.workloads:
            try:
                row = results[work.name] = measure(options, work, f"{scratch}/in.safetensors")
            except RefusedError as refusal:
                print(f"{work.name:25}failed: {refusal}", flush=True)
                short.append(work.name)
                continue
            cells = [f"{row[name] * 1e3:.4g}" if name in row else "-" for name in TIMES]
            cells += [f"{row[name]:.2f}" if name in row else "-" for name in figures]
            print(f"{work.name:25}" + "".join(f"{cell:>9}" for cell in cells), flush=True)
            if row["ratio"] < row["bar"]:
                short.append(work.name)
    if options.json:
        about = {it.name: dict(group=it.group, size=it.size) for it in options.workloads}
        described = {name: about[name] | row for name, row in results.items()}
        options.json.write_text(json.dumps(described, indent=1))
    if results:
        mean = statistics.geometric_mean(row["ratio"] for row in results.values())
        print(f"geometric mean: {mean:.2f} times the fastest peer")
    print(f"failed or under their bar: {len(short)} of {len(options.workloads)}", *short)
    return 1 if short else 0


if __name__ == "__main__":
    restart_keeping_memory()
    sys.exit(main())
