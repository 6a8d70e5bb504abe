"""`pad` and its inverse, `unpad`. Each is the other's gradient.

Both exist twice over one implementation: as a plain function, and as a torch custom op for autograd
and `torch.compile`. The custom op costs as much as a small batch, so it is used only when needed.
"""

import functools
import math
from typing import Any

import torch
from torch import Tensor
from torch.types import Number

from torch_ragged.ops import dispatch
from torch_ragged.ops import offsets as checked
from torch_ragged.ops.fill import fill_bits
from torch_ragged.ops.interop import accepts_cupy
from torch_ragged.ops.options import (
    MAX_PADDED_BYTES,
    Keep,
    Side,
    check_options,
    check_padded_size,
    row_too_long,
)

# Where offsets on a GPU are checked. Those on the CPU always are, on the spot.
_ON_HOST, _ON_DEVICE, _ALREADY = range(3)


@accepts_cupy
def pad(
    values: Tensor,
    offsets: Tensor,
    *,
    side: Side = "right",
    max_len: int | None = None,
    keep: Keep = None,
    value: Any = 0,
    mask: bool = False,
    max_bytes: int = MAX_PADDED_BYTES,
    non_blocking: bool = False,
) -> Any:
    """Rows `values[offsets[i]:offsets[i + 1]]` as one tensor `[rows, width, ...]`.

        >>> pad(torch.tensor([10, 20, 30]), torch.tensor([0, 2, 3]), side="left")
        tensor([[10, 20],
                [ 0, 30]])

    `side` is where the padding, `value`, goes. The width is `max_len`; without it, the longest row,
    as long as the result stays within `max_bytes`. A row longer than `max_len` is an error unless
    `keep` says which end stays. `mask=True` returns `(padded, mask)`, the mask true at real items.
    Gradients flow to `values`, and are zero for items that were cut.

    On a GPU, checking the offsets waits for the device once. With `max_len` and
    `non_blocking=True`, and while a CUDA graph is captured, nothing waits: bad input then fails a
    device-side assertion, as a bad index into an embedding does.
    """
    check_options(side, keep, max_len)
    checked.check_pair(values, offsets)
    run: Any = _pad
    if _is_traced(values):
        run, value = _pad_op, _as_scalar(value, values.dtype)
    check = _ON_DEVICE if non_blocking else _ON_HOST
    padded = run(values, offsets, side == "left", max_len, keep, value, max_bytes, check)
    if not mask:
        return padded
    depth = torch.arange(padded.shape[1], device=offsets.device)
    return padded, (depth.flip(0) if side == "left" else depth) < offsets.diff()[:, None]


@accepts_cupy
def unpad(
    padded: Tensor,
    offsets: Tensor,
    *,
    side: Side = "right",
    keep: Keep = None,
    total: int | None = None,
    non_blocking: bool = False,
) -> Tensor:
    """The values `[offsets[-1], ...]` that `pad` with the same `side` and `keep` put in `padded`.

    The result always lines up with `offsets`. A row longer than the width of `padded` is an error
    unless `keep` says which end of it is there; the items that were cut come back as zeros.

    `total` is `offsets[-1]`, if you know it. It gives `torch.compile` the shape of the result, and
    is what `non_blocking` (see `pad`) needs to take effect.
    """
    check_options(side, keep, None)
    checked.check_pair(padded, offsets)
    if padded.dim() < 2 or padded.shape[0] != offsets.shape[0] - 1:
        raise ValueError(
            f"padded must be [rows, width, ...] with the {offsets.shape[0] - 1} rows that offsets "
            f"has, but its shape is {list(padded.shape)}"
        )
    run = _unpad_op if _is_traced(padded) else _unpad
    check = _ON_DEVICE if non_blocking else _ON_HOST
    return run(padded, offsets, side == "left", keep, total, check)


def _is_traced(tensor: Tensor) -> bool:
    return (tensor.requires_grad and torch.is_grad_enabled()) or torch.compiler.is_compiling()


def _as_scalar(value: Any, dtype: torch.dtype) -> Any:
    """`value` as a custom op takes it. Its own refusal of a wrong type would be obscure."""
    if torch.compiler.is_compiling():
        return value
    _fill(value, dtype)
    return float(value) if dtype.is_floating_point else 0  # only floats and complex have gradients


def _pad(
    values: Tensor, offsets: Tensor, left: bool, max_len: int | None, keep: str | None,
    value: Number, max_bytes: int, check: int,
) -> Tensor:  # fmt: skip
    fill, offsets = _fill(value, values.dtype), checked.as_index(offsets)
    if max_len is None:
        _, width = checked.measure(offsets, values.shape[0])
        item_bytes = values.element_size() * math.prod(values.shape[1:])
        check_padded_size((len(offsets) - 1) * width * item_bytes, max_bytes)
    else:
        width = int(max_len)
        _check(offsets, values.shape[0], width, keep, check)
    return dispatch.to_padded(
        values, offsets, width, left=left, keep_last=keep == "last", fill=fill
    )


def _unpad(
    padded: Tensor, offsets: Tensor, left: bool, keep: str | None, total: int | None, check: int
) -> Tensor:
    (rows, width), offsets = padded.shape[:2], checked.as_index(offsets)
    total, longest = _check(offsets, total, width, keep, check)
    counts = offsets.diff().clamp_(max=width)
    starts = torch.arange(rows, device=offsets.device) * width
    if left:
        starts += width - counts
    return dispatch.to_slots(
        padded.flatten(0, 1), starts, starts + counts, offsets,
        left=keep == "last", total=total, widest=longest if keep else width,
    )  # fmt: skip


def _check(
    offsets: Tensor, items: int | None, width: int, keep: str | None, check: int
) -> tuple[int, int | None]:
    """Refuse bad offsets and rows that don't fit. Returns the items and longest row, if read."""
    if offsets.is_cuda and items is not None:
        if check == _ALREADY:
            return items, None
        if check == _ON_DEVICE or torch.cuda.is_current_stream_capturing():
            checked.assert_on_device(offsets, items, items if keep else width)
            return items, None
    items, longest = checked.measure(offsets, items)
    if longest > width and keep is None:
        raise row_too_long(longest, width)
    return items, longest


def _fill(value: Any, dtype: torch.dtype) -> bytes:
    if type(value) is int and value == 0:
        return b"\0"
    if dtype.is_complex:
        raise ValueError(f"Complex values can only be padded with 0, not {value!r}")
    # 0.0 and -0.0 are one key to a cache, but not the same bits.
    is_key = isinstance(value, int | float) and value != 0
    return _cached_fill(value, dtype) if is_key else fill_bits(value, dtype)


_cached_fill = functools.lru_cache(typed=True)(fill_bits)
_pad_op = torch.library.custom_op("torch_ragged::pad", _pad, mutates_args=())
_unpad_op = torch.library.custom_op("torch_ragged::unpad", _unpad, mutates_args=())


@_pad_op.register_fake
def _padded_like(values: Tensor, offsets: Tensor, _: bool, max_len: int | None, *rest: Any) -> Any:
    return values.new_empty((offsets.shape[0] - 1, _size(max_len), *values.shape[1:]))


@_unpad_op.register_fake
def _unpadded_like(padded: Tensor, *rest: Any) -> Any:
    *_, total, _check = rest
    return padded.new_empty((_size(total), *padded.shape[2:]))


def _size(known: int | None) -> Any:
    return torch.library.get_ctx().new_dynamic_size() if known is None else known


def _remember_pad(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    values, offsets, ctx.left, _, ctx.keep, *_ = inputs
    ctx.total = values.shape[0]
    ctx.save_for_backward(offsets)


def _pad_backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    (offsets,) = ctx.saved_tensors
    return _unpad_op(grad, offsets, ctx.left, ctx.keep, ctx.total, _ALREADY), *[None] * 7


def _remember_unpad(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    padded, offsets, ctx.left, ctx.keep, *_ = inputs
    ctx.width = padded.shape[1]
    ctx.save_for_backward(offsets)


def _unpad_backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    (offsets,) = ctx.saved_tensors
    return _pad_op(grad, offsets, ctx.left, ctx.width, ctx.keep, 0, 0, _ALREADY), *[None] * 5


_pad_op.register_autograd(_pad_backward, setup_context=_remember_pad)
_unpad_op.register_autograd(_unpad_backward, setup_context=_remember_unpad)
