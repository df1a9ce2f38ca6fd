"""Evaluates an op's shape rule on sizes that may be symbolic, adding no guard that it can avoid.

The rule holds for calls that the op accepts, so nothing here checks that sizes agree.
"""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import torch

from .._manifest import Expression, OpSpec, Param

Size: TypeAlias = int | torch.SymInt


class Undecided(Exception):
    """The rule does not give this size."""


class DataDependent(Undecided):
    """It is known only once the op has run."""


def _trunc_div(x: Any, y: Any) -> Any:
    return x // y if bool(x >= 0) == bool(y > 0) else -(-x // y)


OPERATIONS: Mapping[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in "add sub mul eq ne lt le gt ge".split()},  # noqa: SIM905
    "min": torch.sym_min,
    "max": torch.sym_max,
    "floor_div": operator.floordiv,
    "trunc_div": _trunc_div,
    "and": operator.and_,
    "or": operator.or_,
    "not": torch.sym_not,
}
EMPTY_FOLDS = {"add": 0, "mul": 1, "min": 2**63 - 1, "max": -(2**63)}


class Binding:
    """The axes of one call."""

    def __init__(self, spec: OpSpec, args: Sequence[Any]) -> None:
        self.spec, self.args = spec, args
        self.sizes: dict[int, Size] = {}
        #: The sizes of each group, and of each `each` axis in every item.
        self.members: dict[int, list[Size]] = {}
        self.ranks: dict[int, int] = {}
        self._stretched: dict[int, list[Sequence[Size]]] = {}
        waiting = []
        for param, argument in zip(spec.params, args, strict=True):
            if param.kind == "rank" and argument is not None:
                self.sizes[param.axis] = argument
            if param.passing == "list" and param.length is not None:
                self.sizes[param.length] = len(argument)
            if param.kind == "axis" or param.items(argument):
                waiting.append((param, argument))
        waiting.sort(key=lambda pair: pair[0].kind != "axis")
        # One argument can give a rank that another needs, in either order.
        while waiting:
            still = [pair for pair in waiting if not self._bind(*pair)]
            if len(still) == len(waiting):
                raise self._misfit(still[0][0])
            waiting = still
        for group, shapes in self._stretched.items():
            if group not in self.members:
                self.members[group] = [_broadcast(sizes) for sizes in zip(*shapes, strict=True)]

    def _bind(self, param: Param, argument: Any) -> bool:
        if param.kind == "axis":
            reference = self.spec.params[param.reference].items(self.args[param.reference])
            rank = reference[0].dim() + param.more if reference else 0
            if not -rank <= argument < rank:
                raise self._misfit(param)
            before = argument % rank
            left = self._share_rank(param, param.shape[: param.position], before)
            right = self._share_rank(param, param.shape[param.position + 1 :], rank - 1 - before)
            return left and right
        for item, tensor in enumerate(param.items(argument)):
            if not self._share_rank(param, param.shape, tensor.dim()):
                return False
            self._bind_sizes(param.shape, list(tensor.shape), item)
        return True

    def _share_rank(self, param: Param, extents: Sequence[Expression], rank: int) -> bool:
        """Gives the one group that has no rank yet what the other extents leave of `rank`."""
        ranks = [self._rank(extent) for extent in extents]
        unknown = [extent[1] for extent, own in zip(extents, ranks, strict=True) if own is None]
        if len(set(unknown)) > 1:
            return False
        left = rank - sum(filter(None, ranks))
        if left < 0 or (left % len(unknown) if unknown else left):
            raise self._misfit(param)
        for group in unknown[:1]:
            self.ranks[group] = left // len(unknown)
            if (stated := self.spec.axes[group].rank) is not None:
                self.sizes[stated] = self.ranks[group]
        return True

    def _rank(self, extent: Expression) -> int | None:
        if isinstance(extent, int) or self.spec.axes[extent[1]].kind != "group":
            return 1
        stated = self.spec.axes[extent[1]].rank
        if extent[1] not in self.ranks and stated is not None and stated in self.sizes:
            self.ranks[extent[1]] = int(self.sizes[stated])
        return self.ranks.get(extent[1])

    def _bind_sizes(self, extents: Sequence[Expression], shape: list[Size], item: int) -> None:
        for extent in extents:
            rank = self._rank(extent)
            sizes, shape = shape[:rank], shape[rank:]
            if isinstance(extent, int):
                continue
            how, axis = extent
            if how == "broadcast":
                self._stretched.setdefault(axis, []).append(sizes)
            elif self.spec.axes[axis].kind == "group":
                self.members.setdefault(axis, sizes)
            elif self.spec.axes[axis].kind != "each":
                self.sizes.setdefault(axis, sizes[0])
            elif len(self.members.setdefault(axis, [])) == item:
                self.members[axis] += sizes

    def _misfit(self, param: Param) -> ValueError:
        return ValueError(f"{self.spec.name}: `{param.name}` does not fit `{self.spec.signature}`")

    def size(self, axis: int) -> Any:
        kind, _, formula, _ = self.spec.axes[axis]
        if axis in self.sizes:
            return self.sizes[axis]
        if kind in ("group", "each"):
            members: list[Any] = self.members.get(axis, [])
            return math.prod(members) if kind == "group" else sum(members)
        if formula is not None:
            return self.evaluate(formula, {})
        if kind == "data":
            raise DataDependent
        return 0

    def evaluate(self, expression: Expression, variables: Mapping[int, int]) -> Any:
        def value(operand: Expression) -> Any:
            return self.evaluate(operand, variables)

        match expression:
            case int():
                return expression
            case ["size", axis]:
                return self.size(axis)
            case ["rank", axis]:
                return len(self.members.get(axis, ()))
            case ["member", axis, position]:
                members, position = self.members.get(axis, []), int(value(position))
                return members[position] if 0 <= position < len(members) else 0
            case ["scalar", param, element]:
                is_array = self.spec.params[param].length is not None
                return self.args[param][element] if is_array else self.args[param]
            case ["present", param]:
                return self.args[param] is not None
            case ["select", condition, then, otherwise]:
                return value(then if value(condition) else otherwise)
            case ["var", variable]:
                return variables[variable]
            case ["fold", name, variable, low, high, term]:
                turns = range(value(low), value(high))
                terms = [self.evaluate(term, {**variables, variable: turn}) for turn in turns]
                return functools.reduce(OPERATIONS[name], terms) if terms else EMPTY_FOLDS[name]
            case ["data"]:
                raise DataDependent
            case [name, *operands] if name in OPERATIONS:
                return OPERATIONS[name](*map(value, operands))
        raise Undecided


def _broadcast(sizes: Sequence[Size]) -> Size:
    """As in PyTorch's own ops, a size that is not known to be 1 is taken not to stretch."""
    from torch.fx.experimental.symbolic_shapes import guard_or_false

    full, *others = [size for size in sizes if not guard_or_false(size == 1)] or [1]
    for other in others:
        torch._check(other == full)
    return full
