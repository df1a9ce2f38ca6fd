"""Ops written with opsmith, inside PyTorch, Paddle, JAX and NumPy.

`opsmith bundle` builds a folder from a Rust crate, and each framework's module loads it:

    ops = opsmith.torch.load("dist/detect")  # or opsmith.paddle, opsmith.jax, opsmith.numpy
    kept = ops.nms(boxes, scores, iou_threshold=0.5)

A framework is imported when its module is first named. What a module's `__all__` lists is its
interface, and `Op` and `Ops` are there for annotations: only `load` makes them.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from ._manifest import BundleError
from ._ops import Op, Ops

if TYPE_CHECKING:
    from . import jax as jax
    from . import numpy as numpy
    from . import paddle as paddle
    from . import torch as torch

__version__ = "0.1.0"
__all__ = ["BundleError", "Op", "Ops", "set_num_threads"]


def set_num_threads(count: int) -> None:
    """Sets how many CPU threads ops may use from NumPy, JAX and Paddle. 0 restores the default.

    Calls from PyTorch follow `torch.set_num_threads` instead.
    """
    from ._library import set_num_threads

    set_num_threads(count)


def __getattr__(name: str) -> ModuleType:
    if name in ("jax", "numpy", "paddle", "torch"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
