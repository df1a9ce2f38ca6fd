"""A bundle's ops on JAX arrays, under `jit`, `grad` and `vmap`, as XLA custom calls."""

import ctypes
import dataclasses
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from . import _calls as calls
from ._library import Folder, Library, open_library
from ._manifest import OpSpec, Param
from ._ops import Op, Ops
from .numpy import _plain_argument

__all__ = ["load"]

#: The word for the next operand of a custom call.
_OPERAND = "*"


def load(path: Folder) -> Ops[Op]:
    """The ops of the bundle in the folder `path`. Loading it again gives the same object.

    Raises `opsmith.BundleError` if the bundle is missing, damaged or too new.
    """
    return _ops_of(open_library(path))


@cache
def _ops_of(library: Library) -> Ops[Op]:
    return Ops(library.manifest.ops, partial(_JaxOp, library), partial(load, library.folder))


@cache
def _target(library: Library) -> str:
    """Registers the library's handlers. The hash keeps bundles, and cached programs, apart."""
    target = f"opsmith_{library.manifest.name}_{library.manifest.sha256[:16]}"
    if target not in _registered:
        handlers = ctypes.CDLL(str(library.manifest.library))
        for platform in ("cpu", "CUDA"):
            handler = jax.ffi.pycapsule(handlers[f"opsmith_xla_{platform.lower()}"])
            jax.ffi.register_ffi_target(target, handler, platform=platform)
        _registered.add(target)
    return target


_registered: set[str] = set()


class _JaxOp(Op):
    """An op on JAX arrays. Its other arguments must be static.

    Arrays cannot change, so an op that updates tensors returns their new values, after its own.
    """

    def __init__(self, library: Library, spec: OpSpec, bundle: Ops[Op]) -> None:
        super().__init__(spec, bundle)
        self._library = library

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        spec = self._spec
        bound = list(map(self._static, spec.params, self._bind(args, kwargs)))
        bound = calls.map_tensors(spec, bound, self._array)
        call = _Call(self._library, spec, bound)
        inputs = [array for _, _, array in calls.tensors(spec, bound)]
        if spec.updated:
            return calls.as_returned(call.plain(*inputs))
        flows = calls.has_gradient(spec, bound)
        inputs = [
            array if flows and param.differentiable else jax.lax.stop_gradient(array)
            for (_, param), array in zip(call.inputs, inputs, strict=True)
        ]
        if not flows:
            return calls.as_returned(call.plain(*inputs))
        differentiated = jax.custom_vjp(call.plain)
        differentiated.defvjp(call.forward, call.backward, symbolic_zeros=True)
        return calls.as_returned(differentiated(*inputs))

    def _static(self, param: Param, argument: Any) -> Any:
        if param.kind in ("tensor", "type"):
            return _plain_argument(param, argument)
        if isinstance(argument, list | tuple):
            return [self._static(param, item) for item in argument]
        if isinstance(argument, jax.core.Tracer):
            raise TypeError(
                f"{self._spec.name}: `{param.name}` is traced, but only tensors can be; "
                "make it a static argument of `jit`"
            )
        if isinstance(argument, jax.Array):
            return argument.tolist()
        return _plain_argument(param, argument)

    def _array(self, _: Param, given: Any) -> jax.Array:
        return jnp.asarray(given)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Wanted:
    """A bit for each parameter whose gradient is asked for. It passes through JAX as structure."""

    bits: int


class _Call:
    """One call, with all but its arrays' values settled.

    Unless `jax_enable_x64` is set, JAX has no i64. Then int32 stands for it, and is widened and
    narrowed around each custom call.
    """

    def __init__(self, library: Library, spec: OpSpec, args: Sequence[Any]) -> None:
        self.spec, self.target = spec, _target(library)
        self.inputs = [(position, param) for position, param, _ in calls.tensors(spec, args)]
        self.stand_ins = calls.map_tensors(spec, args, self._stand_in)
        self.types = [it for _, _, it in calls.tensors(spec, self.stand_ins)]
        inferred = library.function(f"{spec.name}__infer")(*self.stand_ins)
        results = [list(result) for result in inferred]
        self.outputs, self.saved = results[: len(spec.outputs)], results[len(spec.outputs) :]
        self._require_static(self.outputs, "an output")

    def _stand_in(self, param: Param, array: jax.Array) -> list[Any]:
        name, *sizes = calls.stand_in(param, array)
        allowed = self.spec.allowed(param.type)
        is_narrowed = name == "i32" and "i32" not in allowed and "i64" in allowed
        return ["i64" if is_narrowed else name, *sizes]

    def _require_static(self, results: Sequence[Sequence[Any]], what: str) -> None:
        if not all(isinstance(size, int) for _, *sizes in results for size in sizes):
            raise NotImplementedError(
                f"{self.spec.name}: the size of {what} depends on the data, and JAX needs every "
                "size before it runs; call the op through `opsmith.numpy`, outside `jit`"
            )

    def plain(self, *inputs: jax.Array) -> tuple[jax.Array, ...]:
        operands = list(zip(inputs, self.types, strict=True))
        return self._run(self.spec.name, self._words(lambda _: True), operands, self.outputs)

    def forward(self, *primals: Any) -> tuple[tuple[jax.Array, ...], Any]:
        self._require_static(self.saved, "a value that the gradient needs")
        pairs = list(zip(self.inputs, primals, strict=True))
        wanted = _Wanted(sum({1 << at for (at, _), primal in pairs if primal.perturbed}))
        operands = [(it.value, type) for it, type in zip(primals, self.types, strict=True)]
        function, words = f"{self.spec.name}__forward", self._words(lambda _: True)
        results = self._run(function, words, operands, self.outputs, self.saved)
        outputs, saved = results[: len(self.outputs)], results[len(self.outputs) :]
        read = [primal.value for (_, param), primal in pairs if param.read_by_backward]
        return outputs, (wanted, read, saved)

    def backward(self, residuals: Any, seeds: Sequence[Any]) -> tuple[jax.Array | None, ...]:
        wanted, read, saved = residuals
        inputs = list(zip(self.inputs, self.types, strict=True))
        read_types = [type for (_, param), type in inputs if param.read_by_backward]
        operands = [*zip(read, read_types, strict=True), *zip(saved, self.saved, strict=True)]
        words = self._words(lambda param: param.read_by_backward) + [_OPERAND] * len(saved)
        for seed, result, type in zip(seeds, self.spec.outputs, self.outputs, strict=True):
            is_given = not isinstance(seed, SymbolicZero) and seed.dtype != jax.dtypes.float0
            words.append(_OPERAND if is_given and result.differentiable else None)
            if words[-1]:
                operands.append((seed, type))
        is_computed = [wanted.bits >> position & 1 for position, _ in self.inputs]
        results = [type for type, it in zip(self.types, is_computed, strict=True) if it]
        function = f"{self.spec.name}__backward"
        computed = iter(self._run(function, [*words, wanted.bits], operands, results))
        return tuple(next(computed) if it else None for it in is_computed)

    def _words(self, is_operand: Any) -> list[Any]:
        return calls.map_tensors(
            self.spec, self.stand_ins, lambda param, it: _OPERAND if is_operand(param) else it
        )

    def _run(
        self,
        function: str,
        words: Sequence[Any],
        operands: Sequence[tuple[jax.Array, Sequence[Any]]],
        results: Sequence[Sequence[Any]],
        saved: Sequence[Sequence[Any]] = (),
    ) -> tuple[jax.Array, ...]:
        """Each operand comes with the stand-in that says how the op must see it."""
        shapes = [jax.ShapeDtypeStruct(sizes, _dtype(name)) for name, *sizes in [*results, *saved]]
        with jax.enable_x64(True):
            arrays = [
                _widened(array, _dtype(name), len(sizes)) for array, (name, *sizes) in operands
            ]
            call = jax.ffi.ffi_call(self.target, shapes, vmap_method="sequential")
            done = call(*arrays, function=function, arguments=" ".join(map(_spell, words)))
        if jax.config.jax_enable_x64:
            return tuple(done)
        narrowed = [jax.dtypes.canonicalize_dtype(array.dtype) for array in done[: len(results)]]
        with jax.enable_x64(True):
            outputs = [array.astype(dtype) for array, dtype in zip(done, narrowed, strict=False)]
            return (*outputs, *map(_halved, done[len(results) :]))


def _dtype(name: str) -> Any:
    return jnp.dtype(calls.LONG_NAMES[name])


def _halved(saved: jax.Array) -> jax.Array:
    """A saved value keeps all its bits, as pairs of 32."""
    return jax.lax.bitcast_convert_type(saved, jnp.uint32) if saved.dtype.itemsize == 8 else saved


def _widened(array: jax.Array, dtype: Any, rank: int) -> jax.Array:
    return jax.lax.bitcast_convert_type(array, dtype) if array.ndim > rank else array.astype(dtype)


def _spell(word: Any) -> str:
    if isinstance(word, list):
        return " ".join(["[", *map(_spell, word), "]"])
    return str(word).lower()
