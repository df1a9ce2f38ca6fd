"""Arguments and results, in the ways that the frameworks share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import tvm_ffi

from ._manifest import FLOATS, OpSpec, Param, Type

#: Each element type's name in NumPy, which the other frameworks use too.
LONG_NAMES = {
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "u8": "uint8",
    "i32": "int32",
    "i64": "int64",
    "bool": "bool",
}
SHORT_NAMES = {long: short for short, long in LONG_NAMES.items()}

# Iterating an array asks for its length again at each item.
_array_item = tvm_ffi.get_global_func("ffi.ArrayGetItem")


def type_name(dtype: object) -> str:
    """`f32` for any framework's float32. A type that opsmith lacks keeps its own name."""
    long = str(dtype).rpartition(".")[2].lower()
    return SHORT_NAMES.get(long, long)


def tensors(spec: OpSpec, args: Sequence[Any]) -> Iterator[tuple[int, Param, Any]]:
    """Each tensor among the arguments, after its parameter and that one's position."""
    for position, (param, argument) in enumerate(zip(spec.params, args, strict=True)):
        for tensor in param.items(argument):
            yield position, param, tensor


def map_tensors(
    spec: OpSpec, args: Sequence[Any], change: Callable[[Param, Any], Any]
) -> list[Any]:
    """The arguments, with each tensor replaced, in the order of `tensors`."""
    changed = list(args)
    for position, (param, argument) in enumerate(zip(spec.params, args, strict=True)):
        if param.kind == "tensor" and argument is not None:
            items = [change(param, tensor) for tensor in param.items(argument)]
            changed[position] = items if param.passing == "list" else items[0]
    return changed


def with_tensors(spec: OpSpec, args: Sequence[Any], replacements: Sequence[Any]) -> list[Any]:
    """The arguments, with other tensors in the places of theirs."""
    supply = iter(replacements)
    return map_tensors(spec, args, lambda _param, _tensor: next(supply))


def stand_in(_: Param, tensor: Any) -> list[Any]:
    """A tensor's type and sizes, for a function that does not read it."""
    return [type_name(tensor.dtype), *map(int, tensor.shape)]


def as_list(results: Any, count: int) -> list[Any]:
    """The results of a function of the library, which returns none, one, or an array."""
    if count == 1:
        return [results]
    return [_array_item(results, position) for position in range(count)]


def as_returned(outputs: Sequence[Any]) -> Any:
    return None if not outputs else outputs[0] if len(outputs) == 1 else tuple(outputs)


def bound_types(spec: OpSpec, args: Sequence[Any]) -> dict[Type, str]:
    """The element type of each type parameter that the arguments fix."""
    types: dict[Type, str] = {}
    for param, argument in zip(spec.params, args, strict=True):
        if param.kind == "type" and argument is not None:
            types[param.type] = type_name(argument)
        for tensor in param.items(argument)[:1]:
            types.setdefault(param.type, type_name(tensor.dtype))
    return types


def resolve(type: Type, types: Mapping[Type, str]) -> str:
    return type if isinstance(type, str) else types.get(type, "f32")


def has_gradient(spec: OpSpec, args: Sequence[Any]) -> bool:
    """Whether some output has a gradient, at the types of these arguments."""
    if spec.always_has_gradient or not spec.has_backward:
        return spec.has_backward
    types = bound_types(spec, args)
    return any(it.differentiable and resolve(it.type, types) in FLOATS for it in spec.returned)


def mixed_precision(
    spec: OpSpec, args: Sequence[Any], cast: Callable[[Any, str], Any]
) -> list[Any]:
    """The arguments under autocast: floats that must have one type take the widest among them.

    Kernels compute in f32 whatever they read, so nothing is widened for accuracy. A half type that
    the op lacks becomes f32. As in the frameworks, f64 is left alone, and so is a tensor that is
    updated in place, whose type the others take.
    """
    seen: dict[Type, set[str]] = {}
    fixed: dict[Type, str] = {}
    for _, param, tensor in tensors(spec, args):
        seen.setdefault(param.type, set()).add(type_name(tensor.dtype))
        if param.passing == "mutable":
            fixed[param.type] = type_name(tensor.dtype)

    def convert(param: Param, tensor: Any) -> Any:
        own, allowed = type_name(tensor.dtype), spec.allowed(param.type)
        if param.passing == "mutable" or not seen[param.type] <= {"f16", "bf16", "f32"}:
            return tensor
        if seen[param.type] == {own} and own in allowed:
            return tensor
        common = fixed.get(param.type, "f32")
        return cast(tensor, common) if common != own and common in allowed else tensor

    return map_tensors(spec, args, convert)


def no_backward(spec: OpSpec, remedy: str) -> RuntimeError:
    return RuntimeError(
        f"{spec.name}: the op updates tensors in place and has no backward, but an input requires "
        f"a gradient; call it under {remedy}"
    )
