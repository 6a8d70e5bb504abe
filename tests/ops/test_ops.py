"""The public ops give what plain Python gives."""

import math

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.ops import reference
from tests.ops.reference import DTYPES, as_tensors, flat, offsets_of
from torch_ragged import ops

IDS = st.integers(-(2**63), 2**63 - 1)
ROWS = st.lists(st.lists(IDS, max_size=7), max_size=7)
SIDE = st.sampled_from(["left", "right"])
CUT = st.sampled_from([{}, {"max_len": 7}]) | st.fixed_dictionaries(
    {"max_len": st.integers(1, 8), "keep": st.sampled_from(["first", "last"])}
)
quick = settings(max_examples=25)


def test_left_padding_slides_rows_to_the_right_edge_in_order(device):
    padded = ops.pad(*as_tensors([[10, 20], [30], [40, 50, 60]], device), side="left", max_len=5)
    assert padded.tolist() == [[0, 0, 0, 10, 20], [0, 0, 0, 0, 30], [0, 0, 40, 50, 60]]


@quick
@given(ROWS, SIDE, CUT, IDS)
@example([[2**53 + 1, 0], [], [0]], "left", {}, 2**53 + 3)
@example([[], []], "right", {}, 1)
@example([], "left", {"max_len": 3}, 1)
def test_pad_and_its_mask_equal_the_reference(device, rows, side, cut, value):
    padded, mask = ops.pad(*as_tensors(rows, device), side=side, value=value, mask=True, **cut)
    assert padded.tolist() == reference.pad(rows, side, value=value, **cut)
    assert mask.tolist() == reference.pad([[True] * len(row) for row in rows], side, **cut)
    width = cut.get("max_len", max(map(len, rows), default=0))
    assert padded.shape == mask.shape == (len(rows), width)
    assert (padded.dtype, mask.dtype) == (torch.int64, torch.bool)


@quick
@given(ROWS, SIDE, CUT)
def test_unpad_undoes_pad_with_zeros_for_what_was_cut(device, rows, side, cut):
    values, offsets = as_tensors(rows, device)
    padded = ops.pad(values, offsets, side=side, value=-1, **cut)
    last = cut.get("keep") == "last"
    kept = [row[-cut["max_len"] :] if last else row[: cut.get("max_len")] for row in rows]
    expected = [
        reference.pad_row(k, len(row), left=last) for k, row in zip(kept, rows, strict=True)
    ]
    assert ops.unpad(padded, offsets, side=side, keep=cut.get("keep")).tolist() == flat(expected)


@quick
@given(ROWS, SIDE, CUT)
def test_sparse_is_coalesced_and_dense_equals_padded(device, rows, side, cut):
    sparse = ops.to_sparse_coo(*as_tensors(rows, device), side=side, **cut)
    width = sparse.shape[1]
    lengths = [min(len(row), width) for row in rows]
    assert sparse.is_coalesced()
    assert flat(sparse.indices().tolist()) == reference.coo_indices(lengths, width, side == "left")
    assert sparse.to_dense().tolist() == reference.pad(rows, side, **cut)


@quick
@given(ROWS, st.lists(st.integers(0, 99), max_size=9))
def test_gather_rows_repeats_and_reorders(device, rows, picks):
    picks = [pick % len(rows) for pick in picks if rows]
    values, offsets = ops.gather_rows(*as_tensors(rows, device), torch.tensor(picks).long())
    assert values.tolist() == flat(rows[pick] for pick in picks)
    assert offsets.tolist() == offsets_of(len(rows[pick]) for pick in picks)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("trailing", [(), (2, 3)])
def test_every_dtype_keeps_its_bits(device, dtype, trailing):
    size = dtype.itemsize * math.prod(trailing)
    bits = torch.randint(2 if dtype == torch.bool else 256, (5, size), dtype=torch.uint8)
    values = bits.to(device).view(dtype).view(5, *trailing)
    offsets = torch.tensor([0, 2, 2, 5], device=device)
    value = 0 if dtype.is_complex else 1
    fill = torch.full((math.prod(trailing),), value, dtype=dtype).view(torch.uint8).tolist()
    rows = [bits[:2].tolist(), [], bits[2:].tolist()]

    padded = ops.pad(values, offsets, side="left", value=value)
    assert (padded.dtype, padded.shape) == (dtype, (3, 3, *trailing))
    assert padded.view(3, 3, -1).view(torch.uint8).tolist() == reference.pad(
        rows, "left", value=fill
    )
    for result in (
        ops.unpad(padded, offsets, side="left"),
        ops.gather_rows(values, offsets, torch.arange(3))[0],
        ops.to_sparse_coo(values, offsets).values(),
    ):
        assert (result.dtype, result.shape) == (dtype, values.shape)
        assert result.view(5, -1).view(torch.uint8).tolist() == bits.tolist()


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        (torch.uint64, 2**64 - 1), (torch.int64, -(2**63)), (torch.int8, -128), (torch.int32, 3.0),
        (torch.int16, np.int64(-2)), (torch.bool, True), (torch.float64, 0.1),
        (torch.float32, -0.0), (torch.float16, -math.inf), (torch.bfloat16, math.nan),
        (torch.bfloat16, -1.5),
    ],
    ids=str,
)  # fmt: skip
def test_the_padding_value_arrives_exactly(device, dtype, value):
    values, offsets = as_tensors([[]], device, dtype)
    ops.pad(values, offsets, max_len=1, value=0.0)  # equal to -0.0, so a cache could confuse them
    (row,) = ops.pad(values, offsets, max_len=3, value=value).tolist()
    assert list(map(repr, row)) == [repr(type(row[0])(value))] * 3


def test_strided_tensors_and_int32_offsets_are_read_by_value(device):
    values = torch.arange(12, device=device).view(2, 6).T[::2]
    for dtype in (torch.int32, torch.int64):
        offsets = torch.tensor([0, 9, 1, 9, 3], dtype=dtype, device=device)[::2]
        padded = ops.pad(values, offsets)
        assert padded.tolist() == [[[0, 6], [0, 0]], [[2, 8], [4, 10]]]
        assert torch.equal(ops.unpad(padded.mT.contiguous().mT, offsets), values)
        assert torch.equal(ops.to_sparse_coo(values, offsets).to_dense(), padded)


def test_expanded_and_conjugated_values_are_read_by_value(device):
    offsets = torch.tensor([0, 1, 3], device=device)
    assert ops.pad(torch.tensor(7, device=device).expand(3), offsets).tolist() == [[7, 0], [7, 7]]
    conjugated = torch.tensor([1j, 2j, 3j], device=device).conj()
    assert ops.pad(conjugated, offsets).tolist() == [[-1j, 0], [-2j, -3j]]
    assert ops.pad(conjugated.imag, offsets).tolist() == [[-1, 0], [-2, -3]]


def test_results_share_no_memory_with_the_input(device):
    values, offsets = as_tensors([[1, 2], [3, 4]], device)
    padded = ops.pad(values, offsets)
    ops.unpad(padded, offsets).zero_()
    assert padded.tolist() == [[1, 2], [3, 4]]
    padded.zero_()
    assert values.tolist() == [1, 2, 3, 4]
