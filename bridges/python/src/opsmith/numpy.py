"""A bundle's ops on NumPy arrays. They have no gradients here."""

from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import tvm_ffi

from ._calls import LONG_NAMES, as_list, as_returned, map_tensors, type_name
from ._library import Folder, Function, Library, open_library
from ._manifest import OpSpec, Param
from ._ops import Op, Ops

__all__ = ["load"]


def load(path: Folder) -> Ops[Op]:
    """The ops of the bundle in the folder `path`. Loading it again gives the same object.

    Raises `opsmith.BundleError` if the bundle is missing, damaged or too new.
    """
    return _ops_of(open_library(path))


@cache
def _ops_of(library: Library) -> Ops[Op]:
    return Ops(library.manifest.ops, partial(_NumpyOp, library), partial(load, library.folder))


class _NumpyOp(Op):
    """An op on arrays, or on anything that `numpy.asarray` takes."""

    def __init__(self, library: Library, spec: OpSpec, bundle: Ops[Op]) -> None:
        super().__init__(spec, bundle)
        self._library = library

    @cached_property
    def _function(self) -> Function:
        return self._library.function(self._spec.name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        spec = self._spec
        bound = map_tensors(spec, self._bind(args, kwargs), self._share)
        results = self._function(*map(_plain_argument, spec.params, bound))
        return as_returned([np.from_dlpack(it) for it in as_list(results, len(spec.returned))])

    def _share(self, param: Param, given: Any) -> Any:
        array = np.asarray(given)
        where = f"{self._spec.name}: `{param.name}`"
        is_shareable = array.dtype.isnative and array.flags.aligned
        if param.passing == "mutable" and not (
            isinstance(given, np.ndarray) and array.flags.writeable and is_shareable
        ):
            raise ValueError(
                f"{where} is updated in place, so it must be a writeable array that is aligned "
                "and in this machine's byte order"
            )
        if not is_shareable:
            array = array.astype(array.dtype.newbyteorder("="))
        if array.dtype not in _SHAREABLE:
            known = ", ".join(it.name for it in _SHAREABLE)
            raise TypeError(f"{where} is {array.dtype}, but an array must be one of {known}")
        if array.flags.writeable:
            return array
        # By itself `tvm_ffi` asks for the DLPack that came before read-only tensors.
        return tvm_ffi.from_dlpack(array.__dlpack__(max_version=(1, 0)))


_SHAREABLE = [np.dtype(long) for short, long in LONG_NAMES.items() if short != "bf16"]


def _plain_argument(param: Param, argument: Any) -> Any:
    """A scalar, an array of them or a type, from NumPy's form of it to Python's."""
    if param.kind == "tensor" or argument is None:
        return argument
    if param.kind == "type":
        return type_name(argument if isinstance(argument, str) else np.dtype(argument))
    if isinstance(argument, list | tuple):
        return [_plain_argument(param, item) for item in argument]
    return argument.tolist() if isinstance(argument, np.ndarray | np.generic) else argument
