"""Fake kernels: results with the right types and shapes and no data, for tracing."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _calls as calls
from .._library import Library
from .._manifest import Expression, OpSpec
from ._shapes import Binding, DataDependent, Size, Undecided


class Fakes:
    """The fake kernel of each of an op's three operators."""

    def __init__(self, library: Library, spec: OpSpec) -> None:
        self._library, self._spec = library, spec

    def plain(self, *args: Any) -> Any:
        return calls.as_returned(_Trace(self._library, self._spec, args).outputs())

    def forward(self, *args: Any) -> Any:
        trace = _Trace(self._library, self._spec, args)
        return calls.as_returned(trace.outputs() + trace.saved())

    def backward(self, *args: Any) -> list[Tensor]:
        inputs = calls.tensors(self._spec, args[: len(self._spec.params)])
        return [it.new_empty(it.shape) for position, _, it in inputs if args[-1] >> position & 1]


class _Trace:
    """The results of one call."""

    def __init__(self, library: Library, spec: OpSpec, args: Sequence[Any]) -> None:
        # This takes a second to import, which a program that never traces should not wait for.
        from torch.fx.experimental import symbolic_shapes

        self._symbolic = symbolic_shapes
        self._spec, self._args = spec, args
        self._infer = library.function(f"{spec.name}__infer")
        # Sizes that are being traced have examples, on which the op's own checks can run at once.
        self._inferred(self._example)
        self._binding = Binding(spec, args)
        self._types = calls.bound_types(spec, args)
        devices = [tensor.device for _, _, tensor in calls.tensors(spec, args)]
        self._device = devices[0] if devices else torch.device("cpu")
        for device in devices:
            if device != self._device:
                raise RuntimeError(f"{spec.name}: tensors are on {self._device} and on {device}")

    def outputs(self) -> list[Tensor]:
        outputs = []
        for number, output in enumerate(self._spec.returned):
            shape: list[Size] = []
            for extent in output.shape:
                if isinstance(extent, int):
                    shape.append(extent)
                elif self._spec.axes[extent[1]].kind == "group":
                    shape += self._binding.members.get(extent[1], [])
                else:
                    shape.append(self._size(["size", extent[1]], number, len(shape)))
            outputs.append(self._empty(shape, calls.resolve(output.type, self._types)))
        return outputs

    def saved(self) -> list[Tensor]:
        saved = []
        for number, result in enumerate(self._spec.saved, len(self._spec.outputs)):
            shape = [self._size(it, number, axis) for axis, it in enumerate(result.shape)]
            type = calls.resolve(result.type, self._types)
            saved.append(self._empty(shape, "f32" if type in ("f16", "bf16") else type))
        return saved

    def _empty(self, shape: Sequence[Size], type: str) -> Tensor:
        return torch.empty(shape, dtype=getattr(torch, calls.LONG_NAMES[type]), device=self._device)

    def _size(self, expression: Expression, result: int, position: int) -> Any:
        """One size of a result. An axis that the data decides is one symbol wherever it occurs."""
        try:
            return self._binding.evaluate(expression, {})
        except (DataDependent, self._symbolic.GuardOnDataDependentSymNode):
            size = None
        except Undecided:
            # The library knows it, at the price of fixing every size of this graph.
            inferred = self._inferred(self._fixed)
            size = inferred[result][1 + position] if inferred else None
        axis = expression[1] if expression[0] == "size" else None
        if not isinstance(size, int):
            size = self._new_size(None if axis is None else self._spec.axes[axis].bound)
        if axis is not None:
            self._binding.sizes[axis] = size
        return size

    def _new_size(self, bound: Expression) -> Size:
        try:
            most = None if bound is None else self._binding.evaluate(bound, {})
        except (Undecided, self._symbolic.GuardOnDataDependentSymNode):
            most = None
        if isinstance(most, int) and most == 0:
            return 0
        size = torch.library.get_ctx().new_dynamic_size(max=most if isinstance(most, int) else None)
        if isinstance(most, torch.SymInt):
            torch._check(size <= most)
        return size

    def _example(self, number: Any) -> Any:
        if not isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool):
            return number
        if not self._symbolic.has_guarding_hint(number):
            raise Undecided
        return self._symbolic.guarding_hint_or_throw(number.node)

    def _fixed(self, number: Any) -> Any:
        example = self._example(number)
        return example if example is number else self._symbolic.guard_scalar(number)

    def _inferred(self, concrete: Callable[[Any], Any]) -> Any:
        """What the library makes of the shapes, unless some size is known only at run time."""

        def plain(argument: Any) -> Any:
            if isinstance(argument, Tensor):
                return [calls.type_name(argument.dtype), *map(concrete, argument.shape)]
            return list(map(plain, argument)) if isinstance(argument, list) else concrete(argument)

        try:
            return self._infer(*map(plain, self._args))
        except Undecided:
            return None
