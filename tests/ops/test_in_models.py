"""Gradients and torch.compile, as between an embedding and attention."""

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import gradcheck, gradgradcheck

from tests.ops.reference import offsets_of
from torch_ragged import ops

CUTS = [{}, {"max_len": 2, "keep": "first"}, {"max_len": 2, "keep": "last"}]


def embedded(lengths, device="cpu"):
    offsets = torch.tensor(offsets_of(lengths), device=device)
    values = torch.linspace(-1, 1, sum(lengths) * 2, dtype=torch.float64, device=device)
    return values.view(-1, 2).requires_grad_(), offsets


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("cut", CUTS, ids=str)
def test_gradients_match_finite_differences(device, side, cut):
    values, offsets = embedded([1, 0, 3], device)

    def pad(values):
        return ops.pad(values, offsets, side=side, value=-1.5, **cut)

    def unpad(padded):
        return ops.unpad(padded, offsets, side=side, keep=cut.get("keep"))

    assert gradcheck(pad, values, fast_mode=True)
    assert gradcheck(unpad, pad(values).detach().requires_grad_(), fast_mode=True)


def test_second_derivatives_and_the_other_ops_have_gradients_too():
    values, offsets = embedded([1, 0, 3])
    assert gradgradcheck(lambda x: ops.unpad(ops.pad(x, offsets) ** 2, offsets), values)
    assert gradcheck(lambda x: ops.gather_rows(x, offsets, torch.tensor([2, 0, 2]))[0], values)
    for cut in CUTS:
        assert gradcheck(lambda x, cut=cut: ops.to_sparse_coo(x, offsets, **cut).to_dense(), values)


@pytest.mark.parametrize("lengths", [[], [0, 0], [2, 1]], ids=str)
def test_a_padded_result_may_be_changed_in_place(device, lengths):
    values, offsets = embedded(lengths, device)
    ops.pad(values, offsets, value=np.float32(2)).mul_(3).sum().backward()
    assert torch.equal(values.grad, torch.full_like(values, 3))


def attend(values, offsets):
    options = {"side": "left", "keep": "last"}
    padded, mask = ops.pad(values, offsets, max_len=4, value=-1.0, mask=True, **options)
    mixed = (padded * mask[..., None]).cumsum(1).sin()
    return ops.unpad(mixed, offsets, total=len(values), **options)


def test_one_compiled_graph_serves_batches_of_any_size(device):
    torch.compiler.reset()
    backend = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(attend, backend=backend, fullgraph=True, dynamic=True)
    for lengths in ([3, 0, 6], [1, 2, 3, 4, 5], [7, 1, 0, 2]):
        values, offsets = embedded(lengths, device)
        results = compiled(values, offsets), attend(values, offsets)
        torch.testing.assert_close(*results)
        torch.testing.assert_close(
            *(torch.autograd.grad(r.square().sum(), values) for r in results)
        )
    assert backend.frame_count == 1
    with pytest.raises(ValueError, match="fall from"):
        compiled(values, offsets[[0, 3, 1, 2, 4]])


def test_sizes_that_depend_on_the_offsets_compile_too():
    def double(values, offsets):
        return ops.unpad(ops.pad(values, offsets) * 2, offsets)

    values, offsets = embedded([3, 0, 2])
    with torch.no_grad():
        result = torch.compile(double, backend="aot_eager", fullgraph=True)(values, offsets)
    assert torch.equal(result, values * 2)
