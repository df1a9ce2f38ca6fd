"""A bundle's ops as PyTorch operators, with autograd, autocast, `torch.compile` and export."""

from functools import cached_property, partial
from typing import Any

import torch

from .._calls import LONG_NAMES
from .._library import LOCK, Folder, Library, defer_checks, open_library
from .._manifest import BundleError, OpSpec
from .._ops import Op, Ops
from ._autograd import Operator
from ._register import Namespace

__all__ = ["TorchOp", "defer_checks", "load"]

_loaded: dict[str, tuple[Library, Namespace, Ops["TorchOp"]]] = {}
_DTYPES = {short: getattr(torch, long) for short, long in LONG_NAMES.items()}


def load(
    path: Folder, *, namespace: str | None = None, register_all: bool = False
) -> Ops["TorchOp"]:
    """The ops of the bundle in the folder `path`. Loading it again gives the same object.

    They are also `torch.ops.NAMESPACE.OP`, the name that an exported program stores. The namespace
    is `opsmith_` and the bundle's name, with part of its hash if another bundle has taken that.
    An op is registered when Python first names it, unless `register_all` is set, as it must be
    where C++ looks ops up, in AOTInductor or TorchScript.

    Raises `opsmith.BundleError` if the bundle is missing, damaged or too new.
    """
    library = open_library(path)
    with LOCK:
        name = namespace or _free_namespace(library)
        if name not in _loaded:
            if not name.isidentifier() or _has_operators(name):
                raise BundleError(f"`{name}` is not a free namespace of `torch.ops`")
            operators = Namespace(name, library)
            reload = partial(load, library.folder, namespace=namespace)
            ops = Ops(library.manifest.ops, partial(TorchOp, operators), reload)
            _loaded[name] = library, operators, ops
        owner, operators, ops = _loaded[name]
        if owner is not library:
            raise BundleError(f"the namespace `{name}` belongs to the bundle in {owner.folder}")
        for op in ops if register_all else ():
            getattr(operators, op)
        return ops


def _free_namespace(library: Library) -> str:
    name = f"opsmith_{library.manifest.name}".replace("-", "_")
    while name in _loaded and _loaded[name][0] is not library:
        name += f"_{library.manifest.sha256[:8]}"
    return name


def _has_operators(name: str) -> bool:
    # Merely asking `torch.ops` for a namespace makes an empty one.
    return name in vars(torch.ops) and any(
        it.startswith(f"{name}::") for it in torch._C._dispatch_get_all_op_names()
    )


class TorchOp(Op):
    """An op on PyTorch tensors."""

    def __init__(self, operators: Namespace, spec: OpSpec, bundle: Ops["TorchOp"]) -> None:
        super().__init__(spec, bundle)
        self._operators = operators
        self._type_positions = tuple(at for at, it in enumerate(spec.params) if it.kind == "type")

    @property
    def overload(self) -> Any:
        """The registered operator, as `torch.library.opcheck` takes it. It has no defaults."""
        return getattr(self._operators, self.__name__).default

    @cached_property
    def _operator(self) -> Operator:
        return self._operators._operator(self.__name__)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        bound: Any = args
        if kwargs or len(args) != len(self._names) or self._type_positions:
            bound = self._bind(args, kwargs)
            for position in self._type_positions:
                bound[position] = _DTYPES.get(bound[position], bound[position])
        if torch.compiler.is_compiling():
            # The compiler traces this method, but looks a namespace's members up for real.
            return getattr(self._operators, self.__name__).default(*bound)
        return self._operator.call(bound)
