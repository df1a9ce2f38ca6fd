"""An op's way through autograd, with the dispatcher or past it."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .. import _calls as calls
from .._manifest import OpSpec
from ._eager import is_plain
from ._kernels import Kernels


class Operator:
    """Decides whether a call is recorded, and passes it down.

    A call that has come through the dispatcher has a `keyset`, and goes on through it. One without
    goes straight to the kernels.
    """

    def __init__(self, spec: OpSpec, kernels: Kernels, namespace: Any, name: str) -> None:
        self.spec, self.kernels = spec, kernels
        self._namespace, self._name = namespace, name
        self._lists = [at for at, param in enumerate(spec.params) if param.passing == "list"]
        self._layout = Layout(self, [1] * len(spec.params))
        # The class's name is what `grad_fn` and profiles show.
        self._node: Any = type(name, (Recorded,), {})
        # All that `Function.apply` adds to this is for functorch, which takes the dispatcher.
        base: Any = super(torch.autograd.Function, self._node)
        self._apply_directly = base.apply

    def overload(self, suffix: str = "") -> Any:
        return getattr(self._namespace, self._name + suffix).default

    def call(self, args: Sequence[Any]) -> Any:
        """A call from eager Python. The dispatcher would cost more than a small op does."""
        if self._lists and not all(isinstance(args[at], list | tuple) for at in self._lists):
            return self.overload()(*args)
        layout, flat = self._flatten(args) if self._lists else (self._layout, args)
        if not is_plain(flat, layout.tensors):
            return self.overload()(*args)
        if torch.is_grad_enabled() and layout.is_recorded(flat):
            return self._returned(self._apply_directly(layout, None, *flat))
        return self.kernels.plain(*args)

    def autograd_kernel(self, keyset: torch.DispatchKeySet, *args: Any) -> Any:
        layout, flat = self._flatten(args) if self._lists else (self._layout, args)
        if forward_ad._current_level >= 0:
            inputs = [flat[slot] for slot in layout.watched if flat[slot] is not None]
            if any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in inputs):
                raise NotImplementedError(f"{self._name}: the op has no forward-mode derivative")
        if torch.is_grad_enabled() and layout.is_recorded(flat):
            return self._returned(self._node.apply(layout, keyset, *flat))
        return self.redispatch("", keyset, args)

    def redispatch(self, suffix: str, keyset: torch.DispatchKeySet, args: Sequence[Any]) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return self.overload(suffix).redispatch(keyset & torch._C._after_autograd_keyset, *args)

    def _flatten(self, args: Sequence[Any]) -> tuple["Layout", list[Any]]:
        items = [it if at in self._lists else (it,) for at, it in enumerate(args)]
        return Layout(self, map(len, items)), [item for listed in items for item in listed]

    def _returned(self, results: tuple[Tensor, ...]) -> Any:
        """All but the anchor."""
        return results[0] if len(results) == 2 else results[:-1]


class Layout:
    """A call's arguments in a row of slots, with its lists spread out, as autograd needs them."""

    def __init__(self, operator: Operator, lengths: Iterable[int]) -> None:
        self.operator, spec = operator, operator.spec
        self._lengths = list(lengths)
        self._has_lists = any(param.passing == "list" for param in spec.params)
        #: The position of each slot's parameter.
        self.owners = [at for at, length in enumerate(self._lengths) for _ in range(length)]
        params = [spec.params[at] for at in self.owners]
        self.tensors = [slot for slot, param in enumerate(params) if param.kind == "tensor"]
        self.read = [slot for slot in self.tensors if params[slot].read_by_backward]
        self.unread = [slot for slot in self.tensors if not params[slot].read_by_backward]
        self.differentiable = [slot for slot in self.tensors if params[slot].differentiable]
        self.arrays = [at for at, it in enumerate(params) if it.kind == "scalar" and it.length]
        #: The tensors whose gradients must not be lost silently.
        self.watched = self.tensors if spec.updated else self.differentiable
        self.constant_outputs = [at for at, it in enumerate(spec.returned) if not it.differentiable]

    def nest(self, flat: Sequence[Any]) -> Sequence[Any]:
        """One argument for each parameter."""
        if not self._has_lists:
            return flat
        supply, params = iter(flat), self.operator.spec.params
        return [
            [next(supply) for _ in range(length)] if param.passing == "list" else next(supply)
            for param, length in zip(params, self._lengths, strict=True)
        ]

    def is_recorded(self, flat: Sequence[Any]) -> bool:
        for slot in self.watched:
            if flat[slot] is not None and flat[slot].requires_grad:
                spec = self.operator.spec
                if spec.updated:
                    raise calls.no_backward(spec, "`torch.no_grad()`")
                return spec.always_has_gradient or calls.has_gradient(spec, self.nest(flat))
        return False


class Recorded(torch.autograd.Function):
    """An op's node. Its last output is an anchor, by which the backward finds the node again."""

    @staticmethod
    def forward(context: Any, layout: Layout, keyset: Any, *flat: Any) -> tuple[Tensor, ...]:
        operator = layout.operator
        if keyset is None:
            results = operator.kernels.forward(*layout.nest(flat))
        else:
            results = operator.redispatch("__forward", keyset, layout.nest(flat))
        results = results if isinstance(results, tuple) else (results,)
        count = len(operator.spec.returned)
        outputs, saved = results[:count], results[count:]
        if saved and saved[0].is_floating_point():
            anchor = saved[0]
        else:
            anchor = outputs[0].new_empty(0, dtype=torch.float32)

        # Autograd holds the tensors that the backward reads, so that it can watch them.
        context.save_for_backward(anchor, *[flat[slot] for slot in layout.read], *saved)
        rest = list(flat)
        for slot in layout.arrays:
            # The caller may change its list before the backward.
            rest[slot] = tuple(rest[slot])
        for slot in layout.read:
            rest[slot] = None
        for slot in layout.unread:
            if (tensor := rest[slot]) is not None:
                rest[slot] = tensor.shape, tensor.dtype, tensor.device
        context.call = layout, rest
        context.set_materialize_grads(False)
        if layout.constant_outputs:
            context.mark_non_differentiable(*[outputs[at] for at in layout.constant_outputs])
        return *outputs, anchor

    @staticmethod
    def backward(context: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        (layout, rest), (anchor, *kept), seeds = context.call, context.saved_tensors, seeds[:-1]
        operator, flat, wanted = layout.operator, list(rest), 0
        for slot, tensor in zip(layout.read, kept, strict=False):
            flat[slot] = tensor
        for slot in layout.unread:
            if flat[slot] is not None:
                flat[slot] = _stand_in(*flat[slot])
        is_needed = context.needs_input_grad[2:]
        for slot in layout.differentiable:
            wanted |= is_needed[slot] << layout.owners[slot]

        args = *layout.nest(flat), *kept[len(layout.read) :], *seeds, wanted
        given = *kept, *seeds, anchor
        is_direct = not torch.compiler.is_compiling() and is_plain(given, range(len(given)))
        # The gradient of `sgn`, for one, is zeros with no memory, which the dispatcher fills in.
        if is_direct and not any(seed is not None and seed._is_zerotensor() for seed in seeds):
            computed = operator.kernels.backward(*args)
        else:
            with torch._C._AutoDispatchBelowAutograd():
                computed = operator.overload("__backward")(*args)
        if torch.is_grad_enabled():
            computed = Final.apply(operator.spec.name, computed, anchor, *seeds)

        gradients: list[Tensor | None] = [None] * len(flat)
        supply = iter(computed)
        for slot in layout.differentiable:
            if wanted >> layout.owners[slot] & 1:
                gradients[slot] = next(supply)
        return None, None, *gradients


def _stand_in(shape: torch.Size, dtype: torch.dtype, device: torch.device) -> Tensor:
    """An input of which the backward needs only the sizes."""
    return torch.empty((), dtype=dtype, device=device).expand(shape)


class Final(torch.autograd.Function):
    """Under `create_graph`, makes a second derivative an error where it would be silently zero."""

    @staticmethod
    def forward(context: Any, name: str, gradients: list[Tensor], *_: Any) -> tuple[Tensor, ...]:
        context.op_name = name
        return tuple(gradients)

    @staticmethod
    def backward(context: Any, *_: Tensor) -> Any:
        raise RuntimeError(f"{context.op_name}: a gradient cannot be differentiated again")
