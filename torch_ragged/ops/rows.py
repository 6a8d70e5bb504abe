"""Ops whose result is still ragged: chosen rows, and a sparse tensor.

The size of either result depends on the offsets, so on a GPU both wait for the device.
"""

import torch
from torch import Tensor

from torch_ragged.ops import dispatch, sparse
from torch_ragged.ops import offsets as checked
from torch_ragged.ops.interop import accepts_cupy
from torch_ragged.ops.options import Keep, Side, check_options, row_too_long


@accepts_cupy
def gather_rows(values: Tensor, offsets: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The values and int64 offsets of the given rows, which may repeat and come in any order.

    >>> gather_rows(torch.tensor([10, 20, 30]), torch.tensor([0, 2, 3]), torch.tensor([1, 0]))
    (tensor([30, 10, 20]), tensor([0, 1, 3]))
    """
    checked.check_pair(values, offsets)
    checked.measure(offsets, len(values))
    rows, offsets = _row_numbers(rows, offsets), checked.as_index(offsets)
    starts, stops = offsets[:-1].index_select(0, rows), offsets[1:].index_select(0, rows)
    return _compact(values, starts, stops)


@accepts_cupy
def to_sparse_coo(
    values: Tensor,
    offsets: Tensor,
    *,
    side: Side = "right",
    max_len: int | None = None,
    keep: Keep = None,
) -> Tensor:
    """A coalesced sparse tensor whose `to_dense()` equals `pad` with the same options.

    It shares `values` unless a row is cut. CuPy arrays give `(indices, values, shape)`.
    """
    check_options(side, keep, max_len)
    checked.check_pair(values, offsets)
    offsets = checked.as_index(offsets)
    _, longest = checked.measure(offsets, len(values))
    width = longest if max_len is None else int(max_len)
    if longest > width:
        if keep is None:
            raise row_too_long(longest, width)
        counts = offsets.diff().clamp_(max=width)
        starts = offsets[1:] - counts if keep == "last" else offsets[:-1]
        values, offsets = _compact(values, starts, starts + counts)
    indices = dispatch.coo_indices(
        offsets, width, side == "left", total=len(values), widest=min(longest, width)
    )
    return sparse.coo(indices, values, (len(offsets) - 1, width, *values.shape[1:]))


def _compact(values: Tensor, starts: Tensor, stops: Tensor) -> tuple[Tensor, Tensor]:
    offsets = checked.from_lengths(stops - starts)
    total, longest = checked.measure(offsets)
    # The kernels know no gradients: for values that need one they only say which items to take.
    needs_grad = values.requires_grad and torch.is_grad_enabled()
    source = torch.arange(len(values), device=values.device) if needs_grad else values
    items = dispatch.compact(source, starts, stops, offsets, total=total, widest=longest)
    return values.index_select(0, items) if needs_grad else items, offsets


def _row_numbers(rows: Tensor, offsets: Tensor) -> Tensor:
    checked.check_index("rows", rows)
    if rows.dim() != 1:
        raise ValueError(f"rows must have one dimension, but its shape is {list(rows.shape)}")
    rows, count = rows.to(offsets.device), len(offsets) - 1
    for row in torch.stack(rows.aminmax()).tolist() if len(rows) else ():
        if not 0 <= row < count:
            raise IndexError(f"There is no row {row} among {count} rows, numbered from 0")
    return rows
