"""Defines a bundle's ops in PyTorch's dispatcher.

`OP` is what programs call and export. Its autograd kernel calls `OP__forward`, which also returns
what `OP__backward` needs. Those are operators too, so that graph compilers see only tensors.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from .._library import LOCK, Library
from .._manifest import FLOATS, OpSpec, Param, python_name
from ._autograd import Operator
from ._fake import Fakes
from ._kernels import Kernels, autocast

# A kernel takes any strides, so a compiler need not copy to keep those of the eager run.
TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.flexible_layout)
AUTOCAST_KEYS = ("AutocastCPU", "AutocastCUDA")


class Namespace(torch._ops._OpNamespace):
    """`torch.ops.NAME`, which defines each op when it is first asked for.

    Defining a hundred ops would take longer than all the rest of loading.
    """

    # PyTorch derives each operator's import path from this, and writes it into graphs.
    __module__ = torch._ops._OpNamespace.__module__

    def __init__(self, name: str, library: Library) -> None:
        super().__init__(name)
        self._library = library
        self._operators: dict[str, Operator] = {}
        self._undefined = {python_name(spec.name): spec for spec in library.manifest.ops}
        self._definitions = torch.library.Library(name, "FRAGMENT")
        setattr(torch.ops, name, self)

    def __getattr__(self, op_name: str) -> Any:
        with LOCK:
            stem = op_name.removesuffix("__forward").removesuffix("__backward")
            if spec := self._undefined.pop(stem, None):
                self._define_op(stem, spec)
            return super().__getattr__(op_name)

    def _operator(self, name: str) -> Operator:
        getattr(self, name)
        return self._operators[name]

    def _define_op(self, name: str, spec: OpSpec) -> None:
        kernels, fakes = Kernels(self._library, spec), Fakes(self._library, spec)
        params = [
            f"{_schema_type(spec, position, param)} {own}"
            for position, (own, param) in enumerate(zip(spec.names, spec.params, strict=True))
        ]
        outputs = len(spec.returned)
        self._define(name, params, _tensors(outputs), kernels.plain, fakes.plain)
        if spec.has_backward:
            returns = _tensors(outputs + len(spec.saved))
            self._define(f"{name}__forward", params, returns, kernels.forward, fakes.forward)
            params += [f"Tensor saved__{number}" for number in range(len(spec.saved))]
            params += [f"Tensor? seed__{number}" for number in range(outputs)]
            params += ["int wanted__"]
            self._define(f"{name}__backward", params, "Tensor[]", kernels.backward, fakes.backward)
        operator = self._operators[name] = Operator(spec, kernels, self, name)
        self._definitions.impl(name, operator.autograd_kernel, "Autograd", with_keyset=True)
        for key in AUTOCAST_KEYS:
            self._definitions.impl(name, partial(autocast, spec, self, name, key), key)

    def _define(
        self,
        name: str,
        params: Sequence[str],
        returns: str,
        kernel: Callable[..., Any],
        fake: Callable[..., Any],
    ) -> None:
        definitions: Any = self._definitions
        definitions.define(f"{name}({', '.join(params)}) -> {returns}", tags=TAGS)
        definitions.impl(name, kernel, "CompositeExplicitAutograd")
        # `torch.library.register_fake` does the same, after a search of every imported module for
        # its caller's file, which alone takes longer than loading a bundle may.
        entry = torch._library.simple_registry.singleton.find(f"{self.name}::{name}")
        entry.fake_impl.register(fake, str(self._library.folder), lib=definitions)


def _schema_type(spec: OpSpec, position: int, param: Param) -> str:
    if param.kind == "tensor":
        passings = {"optional": "Tensor?", "list": "Tensor[]", "mutable": f"Tensor(a{position}!)"}
        return passings.get(param.passing, "Tensor")
    if param.kind != "scalar":
        return {"axis": "int", "type": "ScalarType?", "rank": "int?"}[param.kind]
    kinds = {
        "float" if name in FLOATS else "bool" if name == "bool" else "SymInt"
        for name in spec.allowed(param.type)
    }
    element = kinds.pop() if len(kinds) == 1 else "Scalar"
    return element if param.length is None else f"{element}[]"


def _tensors(count: int) -> str:
    return "Tensor" if count == 1 else f"({', '.join(['Tensor'] * count)})"
