"""Ops in eager PyTorch, against PyTorch's own."""

import pytest
import torch
from torch.autograd import forward_ad, gradcheck
from torch.nn import functional
from torch.testing import assert_close
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import opsmith


@pytest.fixture(scope="module")
def ops(bundle):
    return opsmith.torch.load(bundle)


def leaf(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype).requires_grad_()


def constant(*shape):
    return torch.randn(shape, dtype=torch.float64)


BOXES = torch.tensor([[0.5, 1, 6, 7], [2, 0, 4, 3]], dtype=torch.float64)

# Each op's arguments, given a number of rows.
SAMPLES = {
    "above": lambda n: (leaf(n), -0.1),
    "add": lambda n: (leaf(n, 1, 3), leaf(1, 2, 3)),
    "affine": lambda n: (leaf(3, n).detach().T.requires_grad_(), leaf(3), constant(3), (0.5, 2)),
    "batch_norm": lambda n: (leaf(2, n, 2, 3), leaf(n), leaf(n), 1e-5),
    "cast": lambda n: (leaf(n, 2), torch.float64),
    "concat": lambda n: ([leaf(n, 2), constant(n, 0), leaf(n, 3)], -1),
    "gather_nd": lambda n: (leaf(3, 4, 2), torch.randint(3, (n, 2)), None),
    "head": lambda n: (leaf(n), 0.5),
    "index_select": lambda n: (leaf(2, 3, 2), torch.randint(-3, 3, (n,)), 1),
    "layer_norm": lambda n: (leaf(2, n, 6), leaf(6), constant(6), 1e-5),
    "mask_select": lambda n: (leaf(n, 2), torch.arange(n) % 2 == 0),
    "roi_align": lambda n: (
        *(leaf(2, 2, 4, 4), BOXES[:n], torch.tensor([1, 0])[:n]),
        *((2, 3), 0.5, 2, True),
    ),
    "softmax": lambda n: (leaf(n, 3, 2), 1),
    "stack": lambda n: ([leaf(n, 2), leaf(n, 2)], 1),
    "topk": lambda n: (leaf(n, 4), 2, -1, True),
    "windows": lambda n: (leaf(n), 2),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("name", SAMPLES)
def test_opcheck(ops, name):
    torch.library.opcheck(getattr(ops, name).overload, SAMPLES[name](5))
    quick = ("test_schema", "test_autograd_registration", "test_faketensor")
    torch.library.opcheck(getattr(ops, name).overload, SAMPLES[name](0), test_utils=quick)


def test_opcheck_without_gradients(ops):
    torch.library.opcheck(ops.floor.overload, (leaf(3),))
    torch.library.opcheck(ops.ramp.overload, (4, 2, torch.int64))
    update = (constant(3, 2).T, constant(2, 3), constant(2, 3), 0.1, 0.9, 0.0, False)
    torch.library.opcheck(ops.sgd_step.overload, update)


@pytest.mark.parametrize("rows", [5, 0])
@pytest.mark.parametrize("name", SAMPLES)
def test_gradcheck(ops, name, rows):
    flat, structure = pytree.tree_flatten(SAMPLES[name](rows))

    def call(*flat):
        results = getattr(ops, name)(*pytree.tree_unflatten(flat, structure))
        # The other results are indices, or statistics that carry no gradient.
        return results[0] if isinstance(results, tuple) else results

    assert call(*flat).requires_grad
    assert gradcheck(call, flat)


def test_values_match_pytorch_at_any_strides(ops):
    x, weight, bias = leaf(6, 8), leaf(6), leaf(1)
    for view in (x.T, x[:, 1:7], x[:1, :6].expand(3, 6), x[:0, :6], torch._neg_view(x.T)):
        got = ops.layer_norm(view, weight, bias.expand(6), eps=1e-5)
        want = functional.layer_norm(view, (6,), weight, bias.expand(6))
        seed = constant(6, len(view)).T
        assert_close(got, want)
        assert_close(*(torch.autograd.grad(y, (x, weight, bias), seed) for y in (got, want)))
        with torch.no_grad():
            assert_close(ops.softmax(view, -1), view.softmax(-1))
        with torch.inference_mode():
            assert_close(ops.softmax(view, -1), view.softmax(-1))


def test_a_gradient_of_zeros_may_have_no_memory(ops):
    x = leaf(3)
    ops.softmax(x, 0).sgn().sum().backward()
    assert x.grad.tolist() == [0] * 3


def test_only_what_has_a_gradient_is_tracked(ops):
    x = leaf(2, 3, 2, 2)
    y, mean, variance = ops.batch_norm(x, constant(3), constant(3), 1e-5)
    assert [it.requires_grad for it in (y, mean, variance)] == [True, False, False]
    assert not ops.floor(x).requires_grad
    assert not ops.cast(x, to="i64").requires_grad
    assert not ops.affine(constant(2, 3), centre=leaf(3), lambda_=(1, 1)).requires_grad


def test_a_backward_sees_no_later_change(ops):
    x, index = leaf(4), torch.tensor([1])
    y = ops.softmax(x, 0)
    want = torch.autograd.grad(x.softmax(0)[0], x)
    y[1:] = 7
    assert_close(torch.autograd.grad(y[0], x), want)

    factors = [0, 2]
    y = ops.affine(constant(1, 4), x, constant(4), factors)
    factors[1] = 5
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [2] * 4

    y = ops.index_select(x, index, 0)
    index += 1 << 40
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


def test_derivatives_that_do_not_exist_are_errors(ops):
    x = leaf(4)
    (gradient,) = torch.autograd.grad(ops.softmax(x, 0)[0], x, create_graph=True)
    with pytest.raises(RuntimeError, match="softmax: a gradient cannot be differentiated again"):
        torch.autograd.grad((gradient * x).sum(), x)
    with pytest.raises(RuntimeError, match="functorch"):
        torch.func.grad(lambda it: ops.softmax(it, 0)[0])(x)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        ops.softmax(forward_ad.make_dual(constant(4), constant(4)), 0)


def test_an_update_is_in_place_and_seen_by_autograd(ops):
    weight, velocity = leaf(3), torch.zeros(3, dtype=torch.float64)
    gradient, loss = constant(3), weight.square().sum()
    want = weight.detach() - 0.5 * gradient
    with pytest.raises(RuntimeError, match=r"sgd_step: .* no backward"):
        ops.sgd_step(weight, gradient, velocity, 0.5, 0.9, 0, False)
    with torch.no_grad():
        ops.sgd_step(weight, gradient, velocity, 0.5, 0.9, 0, False)
    assert_close((weight.detach(), velocity), (want, gradient))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_autocast_settles_mixed_types(ops):
    x, weight = leaf(4, 3, dtype=torch.float32), leaf(3, dtype=torch.float32)
    with pytest.raises(TypeError, match="`centre` is f32, but `x` is bf16"):
        ops.affine(x.bfloat16(), None, weight, (1, 1))
    with torch.autocast("cpu"):
        half = x @ torch.eye(3)
        # It is kept, widened to its neighbour's type, or widened as the bundle lacks it.
        assert ops.affine(half, None, half[0], (1, 1)).dtype == torch.bfloat16
        mixed = ops.affine(half, weight, weight.detach(), (1, 1))
        assert_close(ops.softmax(half, 0), half.float().softmax(0))
        assert ops.softmax(x.double(), 0).dtype == torch.float64
    assert_close(mixed, (half.float() - weight).tanh() + weight)
    mixed.sum().backward()
    assert_close(weight.grad, torch.full((3,), 4.0))
    assert x.grad.dtype == torch.float32


def test_errors_have_the_words_of_rust(ops):
    x, index = leaf(21, 2), torch.tensor([37])
    words = "^index_select: index 37 is outside axis 0 of `x`, whose size is 21$"
    for given in (x, x.detach()):
        with pytest.raises(IndexError, match=words):
            ops.index_select(given, index, axis=0)
    with pytest.raises(IndexError, match=words), opsmith.torch.defer_checks():
        ops.index_select(x, index, axis=0)
    with opsmith.torch.defer_checks():
        ops.index_select(x, index - 30, axis=0).sum().backward()
    assert x.grad.sum() == 2
    for device in ("cpu", "meta"):
        with pytest.raises(ValueError, match=r"^concat: xs\[1\] has rank 1, shape \[4\]"):
            ops.concat([torch.ones(171, 4, device=device), torch.ones(4, device=device)], axis=0)
        with pytest.raises(TypeError, match=r"^softmax: `x` is i64"):
            ops.softmax(index.to(device), 0)


def test_tensors_that_have_no_plain_memory_are_refused(ops):
    for x in (torch.eye(2).to_sparse(), torch.ones(2, dtype=torch.complex64), None, [1.0]):
        with pytest.raises((RuntimeError, TypeError, ValueError, BufferError)):
            ops.softmax(x, 0)


def test_whatever_watches_the_dispatcher_sees_the_op(ops):
    x, seen = leaf(3), []

    class Dispatched(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            seen.append(str(operator))
            return operator(*args, **(kwargs or {}))

    y = ops.softmax(x, 0)
    with Dispatched():
        ops.softmax(x.detach(), 0)
        y[0].backward()
    ours = [name.split(".")[1] for name in seen if name.startswith("opsmith")]
    assert ours == ["softmax", "softmax__backward"]
    with torch.profiler.profile() as profile:
        ops.softmax(x, 0)
    assert "opsmith_bridge_ops::softmax" in [event.name for event in profile.events()]


def test_the_dispatcher_and_the_direct_way_agree(ops):
    for name, sample in SAMPLES.items():
        op, args = getattr(ops, name), sample(5)
        inputs = [it for it in pytree.tree_leaves(args) if getattr(it, "requires_grad", False)]
        results = [pytree.tree_leaves(way(*args)) for way in (op, op.overload)]
        gradients = [torch.autograd.grad(it[0].sin().sum(), inputs) for it in results]
        assert_close(*zip(results, gradients, strict=True), rtol=0, atol=0)


def test_checkpointing_and_vmap(ops):
    x = leaf(3, 4)
    y = torch.utils.checkpoint.checkpoint(ops.softmax, x, 1, use_reentrant=False)
    assert_close(*(torch.autograd.grad(it[0, 0], x) for it in (y, x.softmax(1))))
    assert_close(torch.vmap(lambda row: ops.softmax(row, 0))(x.detach()), y)


def test_distributed_training_with_an_empty_rank(bundle, run_program, tmp_path):
    run_program("distributed.py", bundle, tmp_path / "store")


def test_threads_fork_and_data_loader_workers(bundle, run_program):
    run_program("forked.py", bundle)
