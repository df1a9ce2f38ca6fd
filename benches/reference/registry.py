"""The table of ops by name."""

from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

OPS: dict[str, Callable[..., Any]] = {}


def op(function: Function) -> Function:
    OPS[function.__name__] = function
    return function
