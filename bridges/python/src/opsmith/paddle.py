"""A bundle's ops on Paddle tensors, with gradients, in dynamic graph mode."""

from collections.abc import Sequence
from functools import cache, cached_property, partial
from typing import Any

import paddle

from . import _calls as calls
from ._library import Folder, Function, Library, defer_checks, open_library
from ._manifest import OpSpec, Param
from ._ops import Op, Ops

__all__ = ["defer_checks", "load"]


def load(path: Folder) -> Ops[Op]:
    """The ops of the bundle in the folder `path`. Loading it again gives the same object.

    Raises `opsmith.BundleError` if the bundle is missing, damaged or too new.
    """
    return _ops_of(open_library(path))


@cache
def _ops_of(library: Library) -> Ops[Op]:
    return Ops(library.manifest.ops, partial(_PaddleOp, library), partial(load, library.folder))


class _PaddleOp(Op):
    """An op on Paddle tensors."""

    def __init__(self, library: Library, spec: OpSpec, bundle: Ops[Op]) -> None:
        super().__init__(spec, bundle)
        self._library = library

    @cached_property
    def _plain(self) -> Function:
        return self._library.function(self._spec.name)

    @cached_property
    def _forward(self) -> Function:
        return self._library.function(f"{self._spec.name}__forward")

    @cached_property
    def _backward(self) -> Function:
        return self._library.function(f"{self._spec.name}__backward")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        spec = self._spec
        bound = [
            calls.type_name(argument) if param.kind == "type" and argument is not None else argument
            for param, argument in zip(spec.params, self._bind(args, kwargs), strict=True)
        ]
        bound = calls.map_tensors(spec, bound, self._checked)
        if paddle.amp.is_autocast_enabled():
            bound = calls.mixed_precision(spec, bound, _cast)
        inputs = list(calls.tensors(spec, bound))
        tracked = [param for _, param, tensor in inputs if not tensor.stop_gradient]
        if tracked and paddle.is_grad_enabled():
            if spec.updated:
                raise calls.no_backward(spec, "`paddle.no_grad()`")
            if any(param.differentiable for param in tracked) and calls.has_gradient(spec, bound):
                # Paddle wants a gradient for each tensor that it is shown and tracks.
                shown = [it if param.differentiable else it.detach() for _, param, it in inputs]
                return calls.as_returned(_Call(self, bound).record(shown))
        outputs = _as_tensors(self._plain(*bound), len(spec.returned))
        for position in spec.updated:
            bound[position]._bump_inplace_version()
        return calls.as_returned(outputs)

    def _checked(self, param: Param, tensor: Any) -> Any:
        if not isinstance(tensor, paddle.Tensor):
            hint = "" if paddle.in_dynamic_mode() else "; static graphs are not supported"
            raise TypeError(
                f"{self._spec.name}: `{param.name}` is a {type(tensor).__name__}, but must be a "
                f"paddle.Tensor{hint}"
            )
        return tensor


class _Call:
    """What a backward needs beside tensors. Paddle does not look inside it."""

    def __init__(self, op: _PaddleOp, args: Sequence[Any]) -> None:
        self.op = op
        # The caller may change its lists before the backward.
        kept = [tuple(it) if isinstance(it, list) else it for it in args]
        self.stand_ins = calls.map_tensors(op._spec, kept, calls.stand_in)
        self.inputs = [
            (position, param, param.differentiable and not tensor.stop_gradient)
            for position, param, tensor in calls.tensors(op._spec, args)
        ]
        self.wanted = sum({1 << position for position, _, is_wanted in self.inputs if is_wanted})
        self.is_spent = False

    def record(self, inputs: Sequence[Any]) -> Any:
        outputs = _Differentiated.apply(self, *inputs)
        for output in outputs:
            if not output.stop_gradient:
                output.register_hook(self._refuse_if_spent)
        return outputs

    def _refuse_if_spent(self, _: Any) -> None:
        """Paddle crashes in a `PyLayer` that a backward has crossed, but runs hooks before that."""
        if self.is_spent:
            raise RuntimeError(
                f"{self.op._spec.name}: Paddle cannot run a backward through one call twice, even "
                "with `retain_graph`; add the losses up, or call the op again"
            )


class _Differentiated(paddle.autograd.PyLayer):
    @staticmethod
    def forward(context: Any, call: _Call, *inputs: Any) -> Any:
        spec = call.op._spec
        results = call.op._forward(*calls.with_tensors(spec, call.stand_ins, inputs))
        results = _as_tensors(results, len(spec.returned) + len(spec.saved))
        outputs, saved = results[: len(spec.returned)], results[len(spec.returned) :]
        pairs = zip(call.inputs, inputs, strict=True)
        read = [tensor for (_, param, _), tensor in pairs if param.read_by_backward]
        context.call = call
        context.versions = [tensor.inplace_version for tensor in read]
        context.save_for_backward(*read, *saved)
        context.set_materialize_grads(False)
        context.has_seed = [
            result.differentiable and output.is_floating_point()
            for result, output in zip(spec.returned, outputs, strict=True)
        ]
        pairs = zip(outputs, context.has_seed, strict=True)
        context.mark_non_differentiable(*(output for output, has_seed in pairs if not has_seed))
        return tuple(outputs)

    @staticmethod
    def backward(context: Any, *seeds: Any) -> Any:
        call: _Call = context.call
        spec = call.op._spec
        if paddle.is_grad_enabled():
            raise RuntimeError(f"{spec.name}: a gradient cannot be differentiated again")
        kept = list(context.saved_tensor() or ())
        read, saved = kept[: len(context.versions)], kept[len(context.versions) :]
        # The backward does not check indices again, and Paddle does not watch what a layer saves.
        if [tensor.inplace_version for tensor in read] != context.versions:
            raise RuntimeError(f"{spec.name}: an input was changed in place before the backward")
        supply = iter(read)
        args = calls.map_tensors(
            spec, call.stand_ins, lambda param, it: next(supply) if param.read_by_backward else it
        )
        given = [it if has else None for it, has in zip(seeds, context.has_seed, strict=True)]
        is_computed = [call.wanted >> position & 1 for position, _, _ in call.inputs]
        results = call.op._backward(*args, *saved, *given, call.wanted)
        computed = iter(_as_tensors(results, sum(is_computed)))
        gradients = [next(computed) if it else None for it in is_computed]
        pairs = zip(gradients, call.inputs, strict=True)
        call.is_spent = True
        return tuple(gradient if is_wanted else None for gradient, (_, _, is_wanted) in pairs)


def _as_tensors(results: Any, count: int) -> list[Any]:
    """Results come as Paddle's own, unless the call had no tensor to tell whose they should be."""
    listed = calls.as_list(results, count)
    return [it if isinstance(it, paddle.Tensor) else paddle.from_dlpack(it) for it in listed]


def _cast(tensor: Any, type: str) -> Any:
    return tensor.astype(calls.LONG_NAMES[type])
