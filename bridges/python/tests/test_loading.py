"""Loading, whole and damaged bundles, and the wheel."""

import copy
import inspect
import json
import os
import pickle
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

import opsmith

PACKAGE = Path(__file__).resolve().parent.parent
ROOT = PACKAGE.parent.parent


@pytest.fixture
def twin(bundle, tmp_path):
    return shutil.copytree(bundle, tmp_path / "twin")


def rewrite_manifest(folder, change):
    """Changes the manifest as another build would, with a checksum that fits."""
    members = json.loads((folder / "manifest.json").read_text())
    del members["crc32"]
    change(members)
    text = json.dumps(members)[:-1] + ", "
    (folder / "manifest.json").write_text(f'{text}"crc32": {zlib.crc32(text.encode())}}}')


def flip_a_byte(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


@pytest.mark.parametrize("name", ["manifest.json", "libbridge_ops.so"])
@pytest.mark.parametrize("damage", [flip_a_byte, lambda data: data[:-9], lambda _: b"", None])
def test_a_damaged_file_is_named(twin, name, damage):
    if damage:
        (twin / name).write_bytes(damage((twin / name).read_bytes()))
    else:
        (twin / name).unlink()
    with pytest.raises(opsmith.BundleError, match=r"altered|cannot read") as refusal:
        opsmith.numpy.load(twin)
    assert name in str(refusal.value)


@pytest.mark.parametrize("text", [b"[]", b'{"name": "app"}', b"\x89PNG", b"[" * 100_000], ids=len)
def test_a_manifest_of_another_kind_is_refused(tmp_path, text):
    (tmp_path / "manifest.json").write_bytes(text)
    with pytest.raises(opsmith.BundleError, match="truncated or altered"):
        opsmith.numpy.load(tmp_path)


@pytest.mark.parametrize(
    ("members", "words"),
    [({"format": 99}, "format 99.*upgrade"), ({"target": "mips-plan9"}, "built for mips-plan9")],
)
def test_a_bundle_for_another_reader_is_refused(twin, members, words):
    rewrite_manifest(twin, lambda manifest: manifest.update(members))
    with pytest.raises(opsmith.BundleError, match=words):
        opsmith.numpy.load(twin)


def test_a_bundle_that_was_rebuilt_is_not_mistaken_for_the_old(twin):
    opsmith.numpy.load(twin)
    rewrite_manifest(twin, lambda it: it["files"][it["library"]].update(sha256="0" * 64))
    with pytest.raises(opsmith.BundleError, match="rebuilt after this process loaded it"):
        opsmith.numpy.load(twin)


def test_loading_twice_and_side_by_side(bundle, twin):
    first = opsmith.torch.load(bundle)
    assert opsmith.torch.load(os.path.relpath(bundle)) is first
    second, third = opsmith.torch.load(twin), opsmith.torch.load(twin, namespace="my_twin")
    spaces = [ops.softmax.overload.namespace for ops in (first, second, third)]
    assert (spaces[0], spaces[2], len(set(spaces))) == ("opsmith_bridge_ops", "my_twin", 3)
    x = torch.randn(3, 4)
    for ops in (first, second, third):
        torch.testing.assert_close(ops.softmax(x, 0), x.softmax(0))
    for taken in ("my_twin", "aten", "no name"):
        with pytest.raises(opsmith.BundleError, match=taken):
            opsmith.torch.load(bundle, namespace=taken)


def test_every_op_can_be_registered_for_callers_in_cpp(bundle):
    ops = opsmith.torch.load(bundle, namespace="eagerly", register_all=True)
    assert {f"eagerly::{name}" for name in ops} <= set(torch._C._dispatch_get_all_op_names())


def test_a_refusal_reaches_a_host_that_loads_tvm_ffi_privately(bundle, run_program):
    run_program("local_ffi.py", bundle)


def test_ops_describe_themselves(bundle):
    ops = opsmith.numpy.load(bundle)
    assert "softmax" in list(ops)
    assert "softmax" in dir(ops)
    assert str(inspect.signature(ops.affine)) == "(x, bias=None, centre, lambda_)"
    assert "an array of scalars" in inspect.getdoc(ops.affine)
    assert pickle.loads(pickle.dumps(ops.softmax)) is ops.softmax
    assert copy.deepcopy(ops) is ops
    with pytest.raises(AttributeError, match="no op `softmin`"):
        ops.softmin(np.ones(1), 0)


def test_the_wheel_runs_the_readme_in_a_fresh_environment(bundle, tmp_path):
    def pip(*args):
        subprocess.run([sys.executable, "-m", "pip", "--quiet", *args], check=True)

    pip("wheel", "--no-index", "--no-deps", "--no-build-isolation", "-w", tmp_path, PACKAGE)
    (wheel,) = tmp_path.glob("*.whl")
    version = re.search(r'^version = "(.*)"', (ROOT / "Cargo.toml").read_text(), re.M)[1]
    assert wheel.name == f"opsmith-{version}-py3-none-any.whl"
    names = zipfile.ZipFile(wheel).namelist()
    assert "opsmith/py.typed" in names
    assert f"opsmith-{version}.dist-info/licenses/LICENSE-APACHE" in names

    venv.create(tmp_path / "fresh")
    python = tmp_path / "fresh/bin/python"
    # PyTorch is gigabytes, so the environment borrows its dependencies and gets only the wheel.
    (packages,) = tmp_path.glob("fresh/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip("--python", python, "install", "--no-index", wheel)

    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    shutil.copytree(bundle, tmp_path / re.search(r'load\("(.*?)"\)', example)[1])
    proof = f"\nassert opsmith.__file__.startswith({str(packages)!r})"
    subprocess.run([python, "-I", "-c", example + proof], cwd=tmp_path, check=True)
