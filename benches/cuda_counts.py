#!/usr/bin/env python3
"""Counts what each workload asks of a GPU, on the simulator, and prints a Markdown table.

    benches/cuda_counts.py --cli target/release/opsmith [GROUP_OR_WORKLOAD...]

Needs torch, torchvision, safetensors and NVRTC, and no GPU. The workloads are those of bench.py, at
sizes that the simulator runs in seconds. Registers and spills are the assembler's, for the kernels
that the call launched.
"""

import argparse
import ctypes
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from torch import rand, randint, randn

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "scripts"))
from check_cases import attr_flags
from measure import Case
from workloads import USER, WORKLOADS, Workload, boxes, yolox

INPUTS: dict[str, Callable[[], dict[str, Any]]] = {
    "swiglu": lambda: dict(gate=randn(64, 2048), up=randn(64, 2048)),
    "swiglu-bf16": lambda: dict(gate=randn(64, 2048).bfloat16(), up=randn(64, 2048).bfloat16()),
    "silu-1k": lambda: dict(x=randn(1024)),
    "gelu": lambda: dict(x=randn(64, 2048)),
    "mul-broadcast": lambda: dict(a=randn(4, 64, 1024), b=randn(1, 64, 1)),
    "sum-columns": lambda: dict(x=randn(512, 1024)),
    "softmax": lambda: dict(x=randn(256, 1024)),
    "softmax-short": lambda: dict(x=randn(10_000, 21)),
    "layer_norm": lambda: dict(x=randn(256, 1024), weight=randn(1024), bias=randn(1024)),
    "batch_norm": lambda: dict(x=randn(4, 64, 40, 40), weight=randn(64), bias=randn(64)),
    "cross_entropy": lambda: dict(logits=randn(16, 32_000), target=randint(32_000, (16,))),
    "focal_loss": lambda: dict(logits=randn(2000, 80), target=(rand(2000, 80) > 0.99).float()),
    "box_iou": lambda: dict(a=boxes(100), b=boxes(2100)),
    "ciou_loss": lambda: dict(pred=boxes(20_000), target=boxes(20_000)),
    "mask_select": lambda: dict(x=randn(8400, 85), mask=rand(8400) > 0.9),
    "nonzero": lambda: dict(x=rand(32, 8400) > 0.9),
    "index_select": lambda: dict(x=randn(1000, 128), index=randint(1000, (2500,))),
    "index_add": lambda: dict(x=randn(250, 64), index=randint(250, (5000,)), src=randn(5000, 64)),
    "concat": lambda: dict(xs=[randn(2, n, 85) for n in (1600, 400, 100)]),
    "sort": lambda: dict(x=randn(100_000)),
    "topk": lambda: dict(x=randn(16, 8400)),
    "linear_scan": lambda: dict(decay=rand(2, 128, 512), x=randn(2, 128, 512)),
    "matmul": lambda: dict(a=randn(384, 384), b=randn(384, 384)),
    "conv2d": lambda: dict(x=randn(2, 64, 20, 20), weight=randn(64, 64, 3, 3)),
    "max_pool2d": lambda: dict(x=randn(2, 16, 40, 40)),
    "grid_sample": lambda: dict(x=randn(1, 64, 32, 32), grid=rand(1, 32, 32, 2) * 2 - 1),
    "nms": lambda: dict(boxes=boxes(1000), scores=rand(1000)),
    "roi_align": lambda: dict(
        x=randn(1, 32, 50, 76), boxes=boxes(32, 250, 100), batch=randint(1, (32,))
    ),
    "deform_conv2d": lambda: dict(
        x=randn(1, 64, 12, 12),
        offset=randn(1, 18, 12, 12),
        weight=randn(64, 64, 3, 3),
        mask=rand(1, 9, 12, 12),
    ),
    "yolox_loss": lambda: yolox(images=1, objects=10, classes=20),
    "farthest_point_sample": lambda: dict(points=randn(2, 2048, 3)),
    "group_points": lambda: dict(features=randn(1, 32, 2048), index=randint(2048, (1, 256, 16))),
}
ATTRS = {"farthest_point_sample": dict(samples=64)}
COUNTS = ("launches", "waits", "bytes / least", "atomics", "bank conflicts")


def cached_programs(folder: Path) -> Iterator[tuple[list[bytes], bytes]]:
    """The options and the source of each entry in a kernel cache of format 1."""
    for path in folder.glob("*.kernel"):
        entry = path.read_bytes()
        if not entry.startswith(b"opsmith\0\1\0\0\0"):
            sys.exit(f"{path} has a format that this script does not know")
        key = entry[36:][: int.from_bytes(entry[28:36], "little")]
        _, options, source = key.split(b"\n", 2)
        yield options.split(), source


class Assembler:
    """The NVRTC that the command uses."""

    def __init__(self, cli: str) -> None:
        report = subprocess.run([cli, "doctor"], capture_output=True, text=True).stdout
        found = re.search(r"^NVRTC +(\d+)\.(\d+), at (.*)", report, re.MULTILINE)
        if not found:
            sys.exit(f"this needs NVRTC:\n{report}")
        for builtins in Path(found[3]).parent.glob("libnvrtc-builtins.so.*"):
            ctypes.CDLL(str(builtins))
        self.nvrtc = ctypes.CDLL(found[3])
        caches = (int(found[1]), int(found[2])) >= (12, 9)
        self.options = [b"--ptxas-options=-v", *([b"--no-cache"] if caches else [])]

    def report(self, options: list[bytes], source: bytes) -> str:
        options = [option.replace(b"=compute_", b"=sm_") for option in options] + self.options
        program, size = ctypes.c_void_p(), ctypes.c_size_t()
        self.nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"kernel.cu", 0, None, None)
        array = (ctypes.c_char_p * len(options))(*options)
        status = self.nvrtc.nvrtcCompileProgram(program, len(options), array)
        self.nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
        log = ctypes.create_string_buffer(size.value)
        self.nvrtc.nvrtcGetProgramLog(program, log)
        self.nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
        if status != 0:
            sys.exit(log.value.decode())
        return log.value.decode()

    def cells(self, cache: Path) -> list[str]:
        log = "".join(self.report(*program) for program in cached_programs(cache))
        registers = max(map(int, re.findall(r"(\d+) registers", log)))
        return [str(registers), str(sum(map(int, re.findall(r"(\d+) bytes spill stores", log))))]


def count(cli: str, work: Workload, path: Path, environment: dict[str, str]) -> list[str]:
    attrs = ATTRS.get(work.name, work.attrs)
    Case(work._replace(inputs=INPUTS[work.name], attrs=attrs), str(path))
    command = [cli, "bench", work.op, "--in", str(path), "--device", "sim", "--json"]
    command += attr_flags(attrs) + (["--wrt", ",".join(work.wrt)] if work.wrt else [])
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode != 0:
        sys.exit(f"{work.name}: {done.stderr.strip()}")
    directions = [
        (
            f"{counts['launches']}",
            f"{counts['host_syncs']}",
            f"{counts['requested_bytes'] / counts['least_bytes']:.2f}",
            f"{counts['atomics']:,}",
            f"{counts['bank_conflicts']:,}",
        )
        for counts in json.loads(done.stdout).values()
    ]
    return [" / ".join(cells) for cells in zip(*directions, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cli", required=True, help="the opsmith binary")
    parser.add_argument("--quick", action="store_true", help="leave out registers and spills")
    parser.add_argument("only", nargs="*", metavar="GROUP_OR_WORKLOAD")
    options = parser.parse_args()
    only = set(options.only)
    if unknown := only - {name for work in WORKLOADS for name in (work.group, work.name)}:
        parser.error(f"no workload or group is called {', '.join(unknown)}")

    assembler = None if options.quick else Assembler(options.cli)
    heads = ["workload", *COUNTS, *(["registers", "spilled bytes"] if assembler else [])]
    print("|", " | ".join(heads), "|\n|---|" + "--:|" * (len(heads) - 1))
    for work in WORKLOADS:
        if work.group == USER or (only and not {work.group, work.name} & only):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            # An empty cache ends up with just the kernels of this call.
            environment = dict(OPSMITH_CACHE_DIR=scratch) if assembler else {}
            cells = count(options.cli, work, Path(scratch, "in.safetensors"), environment)
            cells += assembler.cells(Path(scratch)) if assembler else []
        print("|", " | ".join([work.name, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
