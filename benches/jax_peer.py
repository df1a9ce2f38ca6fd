"""The workloads that JAX has a form of."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import torch
from jax import Array
from torch import Tensor

from workloads import Workload


def box_iou(a: Array, b: Array) -> Array:
    (ax, ay, ar, ab), (bx, by, br, bb) = a.T[:, :, None], b.T[:, None, :]
    width = (jnp.minimum(ar, br) - jnp.maximum(ax, bx)).clip(0)
    overlap = width * (jnp.minimum(ab, bb) - jnp.maximum(ay, by)).clip(0)
    return overlap / ((ar - ax) * (ab - ay) + (br - bx) * (bb - by) - overlap)


def linear_scan(decay: Array, x: Array) -> Array:
    def advance(state: Array, pair: tuple[Array, Array]) -> tuple[Array, Array]:
        state = pair[0] * state + pair[1]
        return state, state

    steps = decay.swapaxes(0, 1), x.swapaxes(0, 1)
    return jax.lax.scan(advance, jnp.zeros_like(x[:, 0]), steps)[1].swapaxes(0, 1)


OPS: dict[str, Callable[..., Any]] = dict(
    swiglu=lambda gate, up: jax.nn.silu(gate) * up,
    silu=lambda x: jax.nn.silu(x),
    gelu=lambda x: jax.nn.gelu(x, approximate=False),
    mul=lambda a, b: a * b,
    sum=lambda x, axis: x.sum(axis),
    softmax=lambda x, axis: jax.nn.softmax(x, axis),
    layer_norm=lambda x, weight, bias, eps: (
        (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + eps) * weight
        + bias
    ),
    box_iou=box_iou,
    index_add=lambda x, index, src, axis: x.at[index].add(src),
    topk=lambda x, k, axis, largest: jax.lax.top_k(x, k),
    linear_scan=linear_scan,
    matmul=lambda a, b: a @ b,
    conv2d=lambda x, weight, stride, padding, dilation, groups: jax.lax.conv(
        x, weight, stride, "SAME"
    ),
)


def from_torch(tensor: Tensor) -> Array:
    tensor = tensor.detach().cpu()
    if tensor.dtype == torch.bfloat16:
        return jnp.asarray(tensor.float().numpy(), jnp.bfloat16)
    return jnp.asarray(tensor.numpy())


def step(work: Workload, inputs: dict[str, Tensor], seeds: list[Tensor]) -> Callable[[], object]:
    """The whole call under one `jit`."""
    function = OPS[work.op]
    live = {name: from_torch(it) for name, it in inputs.items() if name in work.wrt}
    rest = {name: from_torch(it) for name, it in inputs.items() if name not in work.wrt}
    seed = from_torch(seeds[0]) if seeds else None

    def call(live: dict[str, Array], rest: dict[str, Array], seed: Array | None) -> object:
        if not live:
            return function(**rest, **work.attrs)
        out, pull = jax.vjp(lambda live: function(**live, **rest, **work.attrs), live)
        return out, pull(seed)

    compiled = jax.jit(call)
    return lambda: jax.block_until_ready(compiled(live, rest, seed))
