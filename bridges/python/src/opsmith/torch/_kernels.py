"""The kernels that call into a bundle's library, on the CPU and on CUDA alike."""

from typing import Any

import torch

from .. import _calls as calls
from .._library import Function, Library
from .._manifest import OpSpec


class Kernels:
    """One op's functions. Tensors cross by DLPack, with PyTorch's allocator and current stream."""

    def __init__(self, library: Library, spec: OpSpec) -> None:
        self._library, self._spec = library, spec
        self._outputs, self._updated = len(spec.returned), spec.updated
        self._lists = [at for at, param in enumerate(spec.params) if param.passing == "list"]
        self._plain = library.function(spec.name)
        if spec.has_backward:
            self._forward = library.function(f"{spec.name}__forward")
            self._backward = library.function(f"{spec.name}__backward")

    def plain(self, *args: Any) -> Any:
        results = self._call(self._plain, args)
        if type(results) is torch.Tensor and not self._updated:
            return results
        for position in self._updated:
            torch.autograd.graph.increment_version(args[position])
        return calls.as_returned(_as_tensors(results, self._outputs))

    def forward(self, *args: Any) -> Any:
        count = self._outputs + len(self._spec.saved)
        return calls.as_returned(_as_tensors(self._call(self._forward, args), count))

    def backward(self, *args: Any) -> list[torch.Tensor]:
        count = args[-1].bit_count()
        for position in self._lists:
            count += (args[-1] >> position & 1) * (len(args[position]) - 1)
        return _as_tensors(self._call(self._backward, args), count)

    def _call(self, function: Function, args: tuple[Any, ...]) -> Any:
        library = self._library
        threads, is_deterministic = torch.get_num_threads(), _is_deterministic()
        if threads != library.threads or is_deterministic != library.is_deterministic:
            library.configure(threads, is_deterministic)
        return function(*args)


_is_deterministic = torch._C._get_deterministic_algorithms


def _as_tensors(results: Any, count: int) -> list[torch.Tensor]:
    """Results come as PyTorch's own, unless the call had no tensor to tell whose they should be."""
    listed = calls.as_list(results, count)
    if listed and not isinstance(listed[0], torch.Tensor):
        return [torch.from_dlpack(result) for result in listed]
    return listed


def autocast(spec: OpSpec, operators: Any, name: str, key: str, *args: Any) -> Any:
    """The kernel for the dispatch key of one device's autocast."""
    with torch._C._ExcludeDispatchKeyGuard(torch.DispatchKeySet(getattr(torch.DispatchKey, key))):
        return getattr(operators, name).default(*calls.mixed_precision(spec, args, _cast))


def _cast(tensor: torch.Tensor, type: str) -> torch.Tensor:
    return tensor.to(getattr(torch, calls.LONG_NAMES[type]))
