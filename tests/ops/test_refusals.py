"""Bad input gets an error that names the cause, before any kernel runs."""

import math
import subprocess
import sys

import pytest
import torch

from tests.ops.reference import as_tensors
from torch_ragged import ops
from torch_ragged.ops import offsets as checked

OPS = {
    "pad": ops.pad,
    "pad to max_len": lambda values, offsets: ops.pad(values, offsets, max_len=2, keep="last"),
    "pad with a gradient": lambda values, offsets: ops.pad(values.requires_grad_(), offsets),
    "unpad": lambda values, offsets: ops.unpad(
        values.expand(len(offsets) - 1, 3), offsets, total=3
    ),
    "sparse": ops.to_sparse_coo,
    "gather": lambda values, offsets: ops.gather_rows(values, offsets, torch.tensor([0])),
}
MALFORMED = [
    ([1, 2, 3], "start at 1"),
    ([-1, 2, 3], "start at -1"),
    ([0, 2, 1, 3], "fall from 2 to 1 at row 1"),
    ([0, 99, 3], "fall from 99 to 3 at row 1"),
    ([0, 2**63 - 1, -2, 3], "fall from 9223372036854775807 to -2"),
    ([0, 1, 4], "end at 4 and there are 3 values"),
    ([0, 1, 2], "end at 2 and there are 3 values"),
]


@pytest.mark.parametrize("op", OPS.values(), ids=OPS)
def test_malformed_offsets_are_refused(device, op):
    for offsets, cause in MALFORMED:
        with pytest.raises(ValueError, match=cause):
            op(torch.ones(3, device=device), torch.tensor(offsets, device=device))


def test_the_check_that_does_not_wait_refuses_the_same_offsets():
    # On the CPU, where a failed assertion leaves the process usable.
    checked.assert_on_device(torch.tensor([0, 0, 3]), 3, 3)
    checked.assert_on_device(torch.tensor([0]), 0, 3)
    for offsets in [*(offsets for offsets, _ in MALFORMED), [0, 0, 3]]:
        with pytest.raises(RuntimeError, match="rising from 0"):
            checked.assert_on_device(torch.tensor(offsets), 3, 2)


VALUES, OFFSETS = as_tensors([[1], [2, 3, 4]])


@pytest.mark.parametrize(
    ("values", "offsets", "error", "cause"),
    [
        (VALUES.numpy(), OFFSETS, TypeError, "values must be a tensor.*not ndarray"),
        (VALUES, [0, 4], TypeError, "offsets must be a tensor, not list"),
        (VALUES, OFFSETS.float(), TypeError, "int64 or int32, not torch.float32"),
        (VALUES, OFFSETS[:0], ValueError, r"shape is \[0\]"),
        (VALUES, OFFSETS[None], ValueError, r"shape is \[1, 3\]"),
        (VALUES[0], OFFSETS, ValueError, "at least one dimension"),
        (VALUES.to_sparse(), OFFSETS, ValueError, "dense"),
        (VALUES.to("meta"), OFFSETS, ValueError, "values are on meta but offsets on cpu"),
    ],
)
def test_arguments_of_the_wrong_form_are_refused(values, offsets, error, cause):
    for op in (ops.pad, ops.unpad, ops.to_sparse_coo):
        with pytest.raises(error, match=cause):
            op(values, offsets)


@pytest.mark.parametrize("op", [ops.pad, ops.to_sparse_coo])
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"side": "pre"}, 'side must be "left" or "right"'),
        ({"keep": "left"}, 'keep must be "first" or "last"'),
        ({"max_len": 0}, "positive integer"),
        ({"max_len": 4.0}, "positive integer"),
        ({"max_len": True}, "positive integer"),
        ({"max_len": 2}, '3 items, more than max_len=2.*keep="last"'),
    ],
)
def test_bad_options_are_refused(op, options, cause):
    with pytest.raises(ValueError, match=cause):
        op(VALUES, OFFSETS, **options)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        (torch.uint8, -1), (torch.int8, 128), (torch.int64, 2**63), (torch.int32, 0.5),
        (torch.int64, math.nan), (torch.bool, 2), (torch.float16, 1e6), (torch.float32, 2**24 + 1),
        (torch.float64, 10**400), (torch.float32, "0"), (torch.float32, None),
    ],
    ids=lambda x: str(x)[:20],
)  # fmt: skip
def test_a_value_that_the_dtype_cannot_hold_is_refused(dtype, value):
    values = VALUES.to(dtype)
    for needs_grad in {False, dtype.is_floating_point}:
        with pytest.raises(ValueError, match="can't hold the value"):
            ops.pad(values.requires_grad_(needs_grad), OFFSETS, value=value)


def test_a_device_with_no_kernels_is_refused():
    with pytest.raises(ValueError, match="run on cpu and cuda, not meta"):
        ops.pad(VALUES.to("meta"), OFFSETS.to("meta"))


def test_one_freak_row_cannot_take_all_memory():
    offsets = torch.tensor([0] * 100_000 + [100_000])
    with pytest.raises(ValueError, match=r"80,000,000,000 bytes.*max_len"):
        ops.pad(torch.arange(100_000), offsets)
    with pytest.raises(ValueError, match="48 bytes, over the limit of 47"):
        ops.pad(VALUES, OFFSETS, max_bytes=47)
    assert ops.pad(VALUES, OFFSETS, max_bytes=48).nbytes == 48


def test_unpad_refuses_a_tensor_that_does_not_match_the_offsets():
    with pytest.raises(ValueError, match=r"the 2 rows.*\[3, 3\]"):
        ops.unpad(torch.ones(3, 3), OFFSETS)
    with pytest.raises(ValueError, match="3 items, more than"):
        ops.unpad(torch.ones(2, 2), OFFSETS)


@pytest.mark.parametrize("row", [-1, 2])
def test_gather_rows_refuses_a_row_that_is_not_there(row):
    with pytest.raises(IndexError, match=f"no row {row} among 2 rows"):
        ops.gather_rows(VALUES, OFFSETS, torch.tensor([0, row]))


def test_a_cpu_tensor_cannot_become_a_cupy_array():
    with pytest.raises(ValueError, match=r'\.to\("cuda"\)'):
        ops.interop.to_cupy(VALUES)


def test_missing_packages_are_named_and_only_needed_on_a_gpu():
    script = """
import sys, torch
sys.modules.update(triton=None, cupy=None)
from torch_ragged import ops
print(ops.pad(torch.tensor([7]), torch.tensor([0, 1])).tolist())
for load in (ops.dispatch._gpu, ops.interop._cupy):
    try:
        load()
    except ImportError as error:
        print(error)
"""
    lines = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert lines[0] == "[[7]]"
    assert "pip install triton" in lines[1]
    assert "pip install cupy-cuda13x" in lines[2]
