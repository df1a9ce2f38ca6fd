"""Ops on NumPy arrays, and the handling of arguments that every framework shares."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opsmith


@pytest.fixture(scope="module")
def ops(bundle):
    return opsmith.numpy.load(bundle)


def test_any_array_is_read(ops):
    x = np.random.default_rng(0).normal(size=(4, 6))
    unaligned = np.frombuffer(b"\0" + x.tobytes(), offset=1).reshape(4, 6)
    odd_steps = np.zeros((4, 6), dtype="f8,u1")["f0"]
    views = [x, x.T, x[::-1, ::2], x[:0], np.broadcast_to(x[0], (3, 6)), x.astype(">f8")]
    for view in [*views, unaligned, odd_steps, x.tolist()]:
        got = ops.softmax(view, axis=-1)
        assert_allclose(got, np.exp(view) / np.exp(view).sum(-1, keepdims=True), strict=True)
        assert got.flags.writeable


def test_each_kind_of_argument_and_result(ops):
    x = np.array([[3.0, -1.0, 2.0]], np.float32)
    values, indices = ops.topk(x, np.int64(2), -1, largest=np.True_)
    assert (values.tolist(), indices.tolist()) == ([[3, 2]], [[0, 2]])
    assert_array_equal(ops.concat((x, x[:0], x + 1), axis=0), np.vstack([x, x + 1]), strict=True)
    assert ops.mask_select(x[0], x[0] > 5).shape == (0,)
    assert_allclose(ops.affine(x, centre=x[0], lambda_=(1, 2)), 0 * x)
    assert_allclose(ops.affine(x, x[0], x[0], np.array([1, 2])), 2 * x)
    assert ops.gather_nd(x, [[0, 2]]).tolist() == [2]
    for to in (np.int64, "int64", "i64"):
        assert_array_equal(ops.cast(x, to=to), x.astype(np.int64), strict=True)
    assert_array_equal(ops.ramp(3, 2, t=np.int64), np.array([0, 2, 4]), strict=True)


def test_an_update_lands_in_the_callers_memory(ops):
    whole, velocity = np.ones((2, 4)), np.zeros((2, 2))
    settings = dict(lr=0.5, momentum=0.9, weight_decay=0, nesterov=False)
    assert ops.sgd_step(whole[:, ::2], np.ones((2, 2)), velocity, **settings) is None
    assert (whole.tolist(), velocity.sum()) == ([[0.5, 1, 0.5, 1]] * 2, 4)
    for unfit in (np.broadcast_to(1.0, (2, 2)), [[1.0, 1.0]] * 2, np.ones((2, 2), ">f8")):
        with pytest.raises(ValueError, match="`param` is updated in place"):
            ops.sgd_step(unfit, np.ones((2, 2)), velocity, **settings)


@pytest.mark.parametrize(
    ("args", "kwargs", "kind", "words"),
    [
        ((), {}, TypeError, "softmax: the argument `axis` is missing; the op takes x, axis"),
        ((), {"dim": 0}, TypeError, "there is no parameter `dim`"),
        ((), {"axsi": 0}, TypeError, "no parameter `axsi`; did you mean `axis`"),
        ((0,), {"axis": 0}, TypeError, "`axis` is given twice"),
        ((0, 1), {}, TypeError, "3 arguments were given"),
        ((0.5,), {}, (TypeError, ValueError), "`axis`"),
        ((2,), {}, ValueError, "softmax: .*`axis`"),
    ],
)
def test_a_wrong_argument_is_named(ops, args, kwargs, kind, words):
    with pytest.raises(kind, match=words):
        ops.softmax(np.ones((2, 3)), *args, **kwargs)


def test_a_wrong_type_is_named(ops):
    for dtype in ("complex64", "int16", "O", "U3", "int64"):
        with pytest.raises(TypeError, match=r"softmax: .*`x`"):
            ops.softmax(np.ones(2, dtype), 0)
    with pytest.raises(TypeError, match="is f16, but in this bundle it must be one of f32, f64"):
        ops.softmax(np.ones(2, "float16"), 0)


def test_results_do_not_depend_on_the_threads(ops):
    x, results = np.random.default_rng(0).normal(size=(300, 1000)), []
    for count in (1, 3, 0):
        opsmith.set_num_threads(count)
        results.append(ops.softmax(x, 0).tobytes())
    assert len(set(results)) == 1
    with pytest.raises(ValueError, match="negative"):
        opsmith.set_num_threads(-1)
