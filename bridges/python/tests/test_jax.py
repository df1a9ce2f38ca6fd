"""Ops in JAX, against JAX's own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose

import opsmith


@pytest.fixture(scope="module")
def ops(bundle):
    return opsmith.jax.load(bundle)


@pytest.fixture(params=[False, True], ids=["32 bits", "64 bits"])
def width(request):
    with jax.enable_x64(request.param):
        yield


def normal(*shape):
    return jnp.asarray(np.random.default_rng(shape).normal(size=shape))


def assert_close(got, want):
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        assert_allclose(a, b, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("rows", [5, 0])
def test_jit_grad_and_vmap_match_jax(ops, width, rows):
    def ours(x, bias, index):
        y = ops.affine(ops.index_select(x, index, axis=0), bias, bias, lambda_=(0.5, 2))
        y = ops.concat([ops.softmax(y, -1), ops.floor(y), ops.add(y, bias[None])], axis=1)
        values, positions = ops.topk(y, 4, axis=-1, largest=True)
        return (values * values).sum(), positions

    def theirs(x, bias, index):
        y = 0.5 * jnp.tanh(x[index] - jax.lax.stop_gradient(bias)) + 2 * bias
        y = jnp.concatenate([jax.nn.softmax(y, -1), jnp.floor(y), y + bias], axis=1)
        values, positions = jax.lax.top_k(y, 4)
        return (values * values).sum(), positions.astype(index.dtype)

    args = normal(4, 3), normal(3), jnp.arange(rows) % 3 - 1
    want = jax.value_and_grad(theirs, (0, 1), has_aux=True)(*args)
    assert_close(ours(*args), want[0])
    assert_close(jax.value_and_grad(ours, (0, 1), has_aux=True)(*args), want)
    assert_close(jax.jit(jax.value_and_grad(ours, (0, 1), has_aux=True))(*args), want)
    assert_close(jax.grad(jax.jit(ours), 1, has_aux=True)(*args)[0], want[1][1])

    batch = normal(2, 4, 3), *args[1:]
    mapped = (jax.vmap(jax.grad(it, has_aux=True), (0, None, None)) for it in (ours, theirs))
    assert_close(*(jax.jit(it)(*batch) for it in mapped))


def test_gradients_match_finite_differences(ops):
    with jax.enable_x64(True):
        boxes, batch = jnp.array([[0.5, 1, 6, 7]]), jnp.array([1])

        def pooled(x, weight):
            y, _, _ = ops.batch_norm(x, weight, weight, eps=1e-5)
            return ops.roi_align(y, boxes, batch, (2, 3), 0.5, sampling_ratio=2, aligned=True)

        check_grads(jax.jit(pooled), (normal(2, 3, 4, 4), normal(3)), order=1, modes=["rev"])


def test_types_and_updates(ops, width):
    x = normal(3)
    assert_close(ops.cast(x, to=jnp.bfloat16).astype(float), x.astype(jnp.bfloat16).astype(float))
    assert_close(ops.ramp(3, 2, t="i64"), jnp.array([0, 2, 4]))
    step = jax.jit(lambda it: ops.sgd_step(it, x, 0 * x, 0.25, 0.9, 0.0, False))
    assert_close((step(x), x), ((0.75 * normal(3), x), normal(3)))


def test_refusals(ops):
    x = normal(4, 3)
    with pytest.raises(NotImplementedError, match=r"mask_select: the size .* depends on the data"):
        jax.jit(ops.mask_select)(x, x[:, 0] > 0)
    with pytest.raises(TypeError, match="softmax: `axis` is traced"):
        jax.jit(ops.softmax)(x, 0)
    with pytest.raises(ValueError, match=r"^add: .*\[3, 4\]"):
        jax.jit(ops.add)(x, x.T)
    with pytest.raises(jax.errors.JaxRuntimeError, match="index 37 is outside axis 0 of `x`"):
        ops.index_select(x, jnp.array([37]), 0).block_until_ready()
    with pytest.raises(ValueError, match="cannot be differentiated"):
        jax.grad(lambda x: jax.grad(lambda x: ops.softmax(x, 0)[0, 0])(x)[0, 0])(x)


def test_a_bad_index_is_found_where_only_the_gradient_is_used(ops):
    gradient = jax.jit(jax.grad(lambda x, index: ops.index_select(x, index, 0).sum()))
    with pytest.raises(jax.errors.JaxRuntimeError, match="index 1000000 is outside"):
        gradient(normal(4, 3), jnp.array([1_000_000])).block_until_ready()
