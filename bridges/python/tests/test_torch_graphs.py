"""Ops under `torch.compile` and `torch.export`."""

import pytest
import torch
from torch.testing import assert_close

import opsmith


class Model(torch.nn.Module):
    """Sizes that are symbolic, computed, broadcast, and decided by the data."""

    def __init__(self, ops):
        super().__init__()
        self.ops = ops
        self.weight = torch.nn.Parameter(torch.linspace(1, 2, 4))

    def forward(self, x):
        ops = self.ops
        rows = ops.layer_norm(x, self.weight, self.weight, eps=1e-5)
        rows = ops.concat([ops.add(rows, self.weight[None]), x], axis=0)
        rows = ops.affine(ops.mask_select(rows, rows[:, 0] > 1), centre=x[0], lambda_=(1, 0))
        squares, positions, _ = ops.above(ops.softmax(rows, -1)[:, 1], limit=0.2)
        return ops.add(squares, ops.cast(positions.double(), to=torch.float32))


def cases(model):
    torch.manual_seed(0)
    for x in (torch.randn(7, 4), torch.randn(12, 4), torch.tensor([[-9.0, 1, 1, 1]] * 3)):
        y = model(x.requires_grad_())
        yield x, y.detach(), torch.autograd.grad(y.sum(), x)[0]


@pytest.fixture(autouse=True)
def forget_graphs():
    torch.compiler.reset()


def test_one_compiled_graph_serves_every_size(bundle):
    # In a namespace of its own, the ops are first named while the compiler traces.
    model = Model(opsmith.torch.load(bundle, namespace="traced_first"))
    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    compiled(torch.randn(5, 4, requires_grad=True)).sum().backward()
    lengths = []
    with torch.compiler.set_stance("fail_on_recompile"):
        for x, want, want_gradient in cases(model):
            got = compiled(x)
            assert_close(got, want)
            assert_close(torch.autograd.grad(got.sum(), x)[0], want_gradient)
            lengths.append(len(got))
    assert 0 in lengths
    assert len(set(lengths)) == 3


def test_updates_and_autocast_are_compiled(bundle):
    ops = opsmith.torch.load(bundle)

    def step(weight, velocity, x):
        with torch.autocast("cpu"):
            gradient = ops.softmax(x @ x, axis=0)
        ops.sgd_step(weight, gradient, velocity, 0.1, 0.9, weight_decay=0.0, nesterov=True)
        return weight.sum()

    got, want = ([torch.ones(3, 3), torch.zeros(3, 3), torch.eye(3)] for _ in range(2))
    assert_close(torch.compile(step, fullgraph=True, backend="aot_eager")(*got), step(*want))
    assert_close(got, want)
    assert got[1].sum() > 0


def test_a_shape_error_is_found_while_tracing(bundle):
    ops = opsmith.torch.load(bundle)
    compiled = torch.compile(lambda x: ops.add(x, x.T), fullgraph=True, backend="eager")
    with pytest.raises(Exception, match=r"add: .*\[3, 2\]"):
        compiled(torch.ones(2, 3))


def test_export_into_a_fresh_process(bundle, run_program, tmp_path):
    model = Model(opsmith.torch.load(bundle))
    rows = {"x": {0: torch.export.Dim("rows", min=2)}}
    exported = torch.export.export(model, (torch.randn(5, 4),), dynamic_shapes=rows)
    assert "torch.ops.opsmith_bridge_ops.mask_select.default" in str(exported)
    torch.export.save(exported, tmp_path / "model.pt2")
    torch.save(list(cases(model)), tmp_path / "cases.pt")
    run_program("exported.py", bundle, tmp_path / "model.pt2", tmp_path / "cases.pt")
