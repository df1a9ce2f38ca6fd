"""Tells the calls in which PyTorch's dispatcher would only find the kernel."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch._C import (
    _dispatch_tls_local_include_set,
    _is_any_autocast_enabled,
    _is_torch_function_mode_enabled,
)
from torch._C._autograd import _profiler_enabled
from torch.autograd import forward_ad

_BACKEND_SELECT = torch.DispatchKeySet(torch.DispatchKey.BackendSelect)
_VIEWS = torch.DispatchKeySet(torch.DispatchKey.ADInplaceOrView)
#: The keys that a thread adds to every call, in inference mode and out of it. Each dispatch mode,
#: tracer and functorch transform adds another.
_USUAL_KEYS = (_BACKEND_SELECT.raw_repr(), (_BACKEND_SELECT | _VIEWS).raw_repr())
_USUAL_TYPES = (torch.Tensor, torch.nn.Parameter)


def is_plain(args: Sequence[Any], tensors: Iterable[int]) -> bool:
    """Whether nothing transforms or watches this thread's calls, or the tensors at these places."""
    for position in tensors:
        tensor = args[position]
        if tensor is not None and (
            type(tensor) not in _USUAL_TYPES
            or not (tensor.is_cpu or tensor.is_cuda)
            # Its memory holds the values with the other sign.
            or tensor.is_neg()
        ):
            return False
    return (
        _dispatch_tls_local_include_set().raw_repr() in _USUAL_KEYS
        and forward_ad._current_level < 0
        and not _is_any_autocast_enabled()
        and not _is_torch_function_mode_enabled()
        and not _profiler_enabled()
    )
