"""Ops in Paddle, against Paddle's own."""

import numpy as np
import paddle
import pytest
from numpy.testing import assert_allclose
from paddle.nn import functional

import opsmith


@pytest.fixture(scope="module")
def ops(bundle):
    return opsmith.paddle.load(bundle)


def leaf(*shape, dtype="float64"):
    values = np.random.default_rng(shape).normal(size=shape)
    return paddle.to_tensor(values, dtype=dtype, stop_gradient=False)


def assert_close(got, want):
    for a, b in zip(got, want, strict=True):
        assert_allclose(a.numpy(), b.numpy(), rtol=1e-6, atol=1e-9, strict=True)


def test_values_and_gradients_match_paddle(ops):
    x, weight, bias, index = leaf(6, 5), leaf(6), leaf(7)[1:].detach(), paddle.to_tensor([4, 0, 4])

    y = ops.layer_norm(ops.index_select(x.T, index, axis=0), weight, bias, eps=1e-5)
    y = ops.concat([ops.softmax(y, -1), bias[None], ops.affine(y, None, weight, (2, 0))], axis=0)
    got = ops.topk(ops.mask_select(y, y[:, 0] > 0), k=2, axis=-1, largest=True)

    y = functional.layer_norm(paddle.index_select(x.T, index), 6, weight, bias)
    y = paddle.concat([functional.softmax(y), bias[None], 2 * paddle.tanh(y - weight.detach())])
    want = paddle.topk(y[y[:, 0] > 0], 2)

    assert_close(got, want)
    assert got[1].stop_gradient
    assert_close(*(paddle.grad(it[0].T.square().sum(), [x, weight]) for it in (got, want)))


def test_an_empty_batch_gives_zero_gradients(ops):
    x, weight = leaf(3, 4), leaf(4)
    rows = ops.mask_select(x, paddle.zeros([3], "bool"))
    y = ops.layer_norm(rows, weight, weight, 1e-5)
    assert y.shape == [0, 4]
    y.sum().backward()
    assert_close((x.grad, weight.grad), (0 * x, 0 * weight))


def test_only_what_has_a_gradient_is_tracked(ops):
    x, weight = leaf(2, 3, 2, 2), leaf(3)
    results = ops.batch_norm(x, weight, weight, 1e-5)
    assert [it.stop_gradient for it in results] == [False, True, True]
    results[0].sum().backward()
    assert_allclose(weight.grad.numpy(), [8, 8, 8])
    assert ops.floor(x).stop_gradient
    assert ops.cast(x, to=paddle.int64).dtype == paddle.int64
    assert ops.ramp(3, 2, t="int64").tolist() == [0, 2, 4]
    with paddle.no_grad():
        assert ops.softmax(x, 0).stop_gradient


def test_a_backward_sees_no_later_change_to_a_list(ops):
    bias, factors = leaf(4), [0, 2]
    y = ops.affine(leaf(1, 4).detach(), bias, leaf(4), factors)
    factors[1] = 5
    assert paddle.grad(y.sum(), bias)[0].tolist() == [2] * 4


def test_a_second_backward_is_an_error_and_no_crash(ops):
    rows, scores = leaf(2, 3), leaf(3)
    for y in (ops.softmax(rows, 0), ops.topk(scores, 2, 0, True)[0]):
        y.sum().backward(retain_graph=True)
        with pytest.raises(Exception, match="through one call twice"):
            y.sum().backward()


def test_an_update_is_in_place(ops):
    weight, velocity = leaf(3), paddle.zeros([3], "float64")
    with pytest.raises(RuntimeError, match="no backward"):
        ops.sgd_step(weight, leaf(3), velocity, 0.25, 0.9, 0, False)
    with paddle.no_grad():
        ops.sgd_step(weight, leaf(3), velocity, 0.25, 0.9, 0, False)
    assert_close((weight, velocity), (0.75 * leaf(3), leaf(3)))


def test_refusals(ops):
    x, index = leaf(21, 2), paddle.to_tensor([37])
    with pytest.raises(IndexError, match="index_select: index 37 is outside axis 0 of `x`"):
        ops.index_select(x, index, axis=0)
    with pytest.raises(TypeError, match=r"`x` is a ndarray, but must be a paddle\.Tensor"):
        ops.softmax(x.numpy(), 0)
    with pytest.raises(Exception, match="softmax: a gradient cannot be differentiated again"):
        paddle.grad(ops.softmax(x, 0)[0, 0], x, create_graph=True)
    index = paddle.to_tensor([1])
    y = ops.index_select(x, index, axis=0)
    index[0] = 1 << 40
    with pytest.raises(Exception, match="changed in place"):
        y.sum().backward()
