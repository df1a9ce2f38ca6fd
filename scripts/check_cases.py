#!/usr/bin/env python3
"""Runs conformance cases through the `opsmith` command, and compares what it writes. Needs numpy.

    scripts/check_cases.py --cli target/release/opsmith [--device sim] FOLDER_OR_FILE...

A case is one safetensors file. Tensors named `want.*` are the expected results, and all others are
the input of `opsmith run`. Its metadata holds `op` and `attrs` (JSON), and optionally `error`
(JSON: words that the refusal must contain), `rtol` and `atol`.
"""

import argparse
import json
import math
import re
import shlex
import shutil
import struct
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

NUMPY = dict(F64="<f8", F32="<f4", F16="<f2", BF16="<u2", I64="<i8", I32="<i4", U8="u1", BOOL="?")
RTOL = dict(F64=1e-10, F32=3e-5, F16=2e-3, BF16=1.6e-2)
WANT = "want."
TIMEOUT_S = 120


class Stored(NamedTuple):
    """A tensor as a file holds it."""

    dtype: str
    shape: list[int]
    data: bytes

    def values(self) -> NDArray[Any]:
        flat = np.frombuffer(self.data, NUMPY[self.dtype])
        return (flat.astype("<u4") << 16).view("<f4") if self.dtype == "BF16" else flat


Tensors = dict[str, Stored]
Metadata = dict[str, str]


def read(path: Path) -> tuple[Tensors, Metadata]:
    raw = path.read_bytes()
    start = 8 + struct.unpack("<Q", raw[:8])[0]
    header, body = json.loads(raw[8:start]), raw[start:]
    metadata = header.pop("__metadata__", None) or {}
    tensors = {
        name: Stored(entry["dtype"], entry["shape"], body[slice(*entry["data_offsets"])])
        for name, entry in header.items()
    }
    return tensors, metadata


def write(path: Path, tensors: Tensors) -> None:
    header, body = {}, b""
    # The widest types come first, so that every tensor is aligned.
    for name in sorted(tensors, key=lambda name: -np.dtype(NUMPY[tensors[name].dtype]).itemsize):
        dtype, shape, data = tensors[name]
        header[name] = dict(
            dtype=dtype, shape=shape, data_offsets=[len(body), len(body) + len(data)]
        )
        body += data
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(struct.pack("<Q", len(text)) + text + body)


def attr_flags(attrs: Mapping[str, object]) -> list[str]:
    def spell(value: object) -> str:
        if isinstance(value, list | tuple):
            return ",".join(map(spell, value))
        return value if isinstance(value, str) else json.dumps(value)

    return [word for name, value in attrs.items() for word in ("--attr", f"{name}={spell(value)}")]


def difference(got: Stored, want: Stored, metadata: Metadata) -> str | None:
    """How `got` differs from `want`, if it does.

    A float may be off by rtol * |want| + atol. The default atol is rtol times the root mean square
    of the finite expected values, or rtol itself if all are 0.
    """
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"is {got.dtype}{got.shape}, want {want.dtype}{want.shape}"
    a, b = got.values(), want.values()
    right = a == b
    if want.dtype in RTOL:
        a, b = a.astype(float), b.astype(float)
        finite = np.isfinite(b)
        rtol = float(metadata.get("rtol", RTOL[want.dtype]))
        typical = math.sqrt(np.square(b[finite]).sum() / max(finite.sum(), 1)) or 1
        atol = float(metadata.get("atol", rtol * typical))
        with np.errstate(invalid="ignore"):
            right |= np.isnan(a) & np.isnan(b)
            right |= finite & (abs(a - b) <= rtol * abs(b) + atol)
    if right.all():
        return None
    at = int(np.argmin(right))
    position = [int(i) for i in np.unravel_index(at, want.shape)]
    return f"{position} is {a[at]}, want {b[at]} ({(~right).sum()} of {right.size} differ)"


def compare(got: Tensors, case: Tensors, metadata: Metadata) -> str | None:
    wanted = {name.removeprefix(WANT): it for name, it in case.items() if name.startswith(WANT)}
    for name, want in wanted.items():
        if fault := difference(got[name], want, metadata) if name in got else "is missing":
            return f"{name} {fault}"
    return None


def mentions(message: str, word: str) -> bool:
    if word.lstrip("-").isdigit():
        return bool(re.search(rf"(?<![\w-]){word}(?!\d)", message))
    return bool(re.search(rf"\b{word}", message)) if word.isidentifier() else word in message


def check(path: Path, options: argparse.Namespace) -> str | None:
    """What is wrong with the command's answer to the case at `path`, if anything."""
    case, metadata = read(path)
    with tempfile.TemporaryDirectory() as scratch:
        given, written = Path(scratch, "in.safetensors"), Path(scratch, "out.safetensors")
        write(given, {name: it for name, it in case.items() if not name.startswith(WANT)})
        command = [*options.under, options.cli, "run", metadata["op"], "--device", options.device]
        command += ["--in", given, "--out", written, *attr_flags(json.loads(metadata["attrs"]))]
        command += ["--bundle", options.bundle] if options.bundle else []
        try:
            done = subprocess.run(
                command, capture_output=True, text=True, errors="replace", timeout=TIMEOUT_S
            )
        except subprocess.TimeoutExpired:
            return f"no answer in {TIMEOUT_S} s"
        said = " ".join(done.stderr.replace(scratch, "").split())
        # A sanitizer reports on standard output.
        outcome = " ".join(f"exit status {done.returncode}: {said} {done.stdout}".split())[:400]
        if "error" in metadata:
            if done.returncode != 1 or written.exists():
                return f"want exit status 1 and no file, got {outcome}"
            absent = [word for word in json.loads(metadata["error"]) if not mentions(said, word)]
            return f"the message lacks {absent}: {said[:300]}" if absent else None
        if done.returncode != 0 or not written.exists():
            return outcome
        try:
            return compare(read(written)[0], case, metadata)
        except (ValueError, KeyError, struct.error) as error:
            return f"the output file is unreadable: {error}"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cli", required=True, help="the opsmith binary")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda", "sim"])
    parser.add_argument("--bundle", type=Path, help="takes the ops from this bundle")
    parser.add_argument("--jobs", type=int, default=2, help="how many cases run at once")
    parser.add_argument("--under", type=shlex.split, default=[], help="a command that runs it")
    parser.add_argument("--skip", action="append", default=[], help="a glob of cases to leave out")
    parser.add_argument("cases", nargs="+", type=Path)
    options = parser.parse_args()
    for program in [options.cli, *options.under[:1]]:
        if not shutil.which(program):
            parser.error(f"there is no program {program}")
    for given in options.cases:
        if not given.exists():
            parser.error(f"there is no case or folder {given}")
    return options


def main() -> int:
    options = parse_options()
    found = [
        path
        for given in options.cases
        for path in (sorted(given.rglob("*.safetensors")) if given.is_dir() else [given])
    ]
    paths = [path for path in found if not any(map(path.match, options.skip))]
    failed = 0
    with ThreadPoolExecutor(max(options.jobs, 1)) as pool:
        faults = pool.map(lambda path: check(path, options), paths)
        for path, fault in zip(paths, faults, strict=True):
            if fault:
                failed += 1
                print(f"{path.parent.name}/{path.stem}: {fault}", flush=True)
    print(
        f"cases: {len(paths) - failed} passed, {failed} failed, {len(found) - len(paths)} skipped"
    )
    return 1 if failed or not paths else 0


if __name__ == "__main__":
    sys.exit(main())
