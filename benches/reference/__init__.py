"""Ops in PyTorch: the source of expected values, and the peer that opsmith is timed against.

Each function takes the argument names of opsmith's op, and calls PyTorch's or torchvision's own op
where there is one.
"""

from . import basic, detection, points, user
from .registry import OPS

__all__ = ["OPS", "basic", "detection", "points", "user"]
