"""One list column as an object: flat values, and the offsets that cut them into rows."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from torch_ragged import ops
from torch_ragged.ops import offsets as checked
from torch_ragged.ops import sparse
from torch_ragged.ops.options import MAX_PADDED_BYTES, Keep, Side, check_padded_size

MaxLen = int | Sequence[int | None] | None

_SHOWN = 4  # rows, and items of a row, that a repr prints


@dataclass(frozen=True, eq=False, repr=False)
class Ragged:
    """Row `i` is `values[offsets[i]:offsets[i + 1]]`, and `offsets` runs from 0 to `len(values)`.

    `values` is a tensor `[items, ...]`, a NumPy object array of text, or, for lists of lists,
    another `Ragged`.

        >>> Ragged(torch.tensor([10, 20, 30]), torch.tensor([0, 2, 3])).to_padded(side="left")
        tensor([[10, 20],
                [ 0, 30]])
    """

    values: Any
    offsets: torch.Tensor

    def __post_init__(self) -> None:
        is_text = isinstance(self.values, np.ndarray) and self.values.dtype == object
        if not is_text and not isinstance(self.values, torch.Tensor | Ragged):
            raise TypeError(
                "values must be a tensor, a NumPy object array of text or a Ragged, "
                f"not {type(self.values).__name__}"
            )
        checked.check_form(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __repr__(self) -> str:
        leaves = self._levels[-1].values
        if isinstance(leaves, np.ndarray):
            item, device = "text", ""
        else:
            item = str(leaves.dtype).removeprefix("torch.") + str(list(leaves.shape[1:]) or "")
            device = "" if leaves.is_cpu else f", device='{leaves.device}'"
        kind = "list<" * len(self._levels) + item + ">" * len(self._levels)
        return f"Ragged({_preview(self, 0, len(self))}, rows={len(self)}, type={kind}{device})"

    @property
    def lengths(self) -> torch.Tensor:
        return self.offsets.diff()

    def tolist(self) -> list[list[Any]]:
        checked.measure(self.offsets, len(self.values))
        items = self.values.tolist()
        return [items[start:stop] for start, stop in itertools.pairwise(self.offsets.tolist())]

    def to_padded(
        self,
        *,
        side: Side = "right",
        max_len: MaxLen = None,
        keep: Keep = None,
        value: Any = 0,
        mask: bool = False,
        max_bytes: int = MAX_PADDED_BYTES,
    ) -> Any:
        """A dense tensor, as from `ops.pad`; with `mask=True`, `(padded, mask)`.

        Lists of lists gain a dimension per level, and take a `max_len` per level, outermost first.
        """
        self._refuse_text("a padded tensor")
        width, *inner_widths = self._per_level(max_len)
        options: dict[str, Any] = {"side": side, "keep": keep, "max_bytes": max_bytes}
        if not inner_widths:
            return ops.pad(
                self.values, self.offsets, max_len=width, value=value, mask=mask, **options
            )
        outer, kept = self._split(side, width, keep)
        padded = kept.to_padded(max_len=inner_widths, value=value, mask=mask, **options)
        inner = padded[0] if mask else padded
        if None in inner_widths:
            check_padded_size(outer.numel() * inner[:1].nbytes, max_bytes)
        offsets = checked.from_lengths(self.lengths.clamp(max=outer.shape[1]))
        result = ops.pad(inner, offsets, max_len=width, value=value, **options)
        return (result, ops.pad(padded[1], offsets, max_len=width, **options)) if mask else result

    def to_sparse_coo(
        self, *, side: Side = "right", max_len: MaxLen = None, keep: Keep = None
    ) -> torch.Tensor:
        """A coalesced sparse tensor whose `to_dense()` equals `to_padded` with the same options."""
        self._refuse_text("a sparse tensor")
        width, *inner_widths = self._per_level(max_len)
        if not inner_widths:
            return ops.to_sparse_coo(self.values, self.offsets, side=side, max_len=width, keep=keep)
        outer, kept = self._split(side, width, keep)
        inner = kept.to_sparse_coo(side=side, max_len=inner_widths, keep=keep)
        indices = torch.cat([outer.indices()[:, inner.indices()[0]], inner.indices()[1:]])
        return sparse.coo(indices, inner.values(), (*outer.shape, *inner.shape[1:]))

    def to_nested(self) -> torch.Tensor:
        """A torch nested tensor of jagged layout that shares `values`."""
        self._refuse_text("a nested tensor")
        if isinstance(self.values, Ragged):
            raise TypeError(
                "A nested tensor has one ragged dimension, and these are lists of lists. "
                "Use to_padded(), or values.to_nested() for the inner lists."
            )
        _, longest = checked.measure(self.offsets, len(self.values))
        return torch.nested.nested_tensor_from_jagged(self.values, self.offsets, max_seqlen=longest)

    @property
    def _levels(self) -> list["Ragged"]:
        return [self, *(self.values._levels if isinstance(self.values, Ragged) else [])]

    def _refuse_text(self, result: str) -> None:
        if isinstance(self._levels[-1].values, np.ndarray):
            raise TypeError(
                f"Text can't become {result}. Use tolist(), or turn it into ids with .hash()."
            )

    def _per_level(self, max_len: MaxLen) -> list[Any]:
        depth = len(self._levels)
        if max_len is None:
            return [None] * depth
        widths = list(max_len) if isinstance(max_len, Sequence) else [max_len]
        if len(widths) != depth:
            raise ValueError(
                f"max_len needs one entry per list level, {depth} here, outermost first "
                f"(None means the longest); got {max_len!r}"
            )
        return widths

    def _item_numbers(self) -> torch.Tensor:
        return torch.arange(len(self.values), device=self.offsets.device)

    def _split(self, side: Side, width: int | None, keep: Keep) -> tuple[torch.Tensor, "Ragged"]:
        """Where the inner lists that stay go, as a sparse tensor, and those lists.

        A list that is cut off must neither widen the result nor be refused as too long.
        """
        places = ops.to_sparse_coo(
            self._item_numbers(), self.offsets, side=side, max_len=width, keep=keep
        )
        kept = places.values()
        return places, self.values if len(kept) == len(self.values) else self.values._take(kept)

    def _take(self, rows: torch.Tensor) -> "Ragged":
        if not isinstance(self.values, Ragged):
            return Ragged(*ops.gather_rows(self.values, self.offsets, rows))
        items, offsets = ops.gather_rows(self._item_numbers(), self.offsets, rows)
        return Ragged(self.values._take(items), offsets)


def _preview(values: Any, start: int, stop: int) -> str:
    """The first few of `values[start:stop]`, without reading the rest."""
    end = min(stop, start + _SHOWN)
    if isinstance(values, Ragged):
        bounds = itertools.pairwise(values.offsets[start : end + 1].tolist())
        shown = [_preview(values.values, *row) for row in bounds]
    elif values.ndim > 1:
        shown = [_preview(item, 0, len(item)) for item in values[start:end]]
    else:
        shown = [
            f"{x:.6g}" if isinstance(x, float) else repr(x) for x in values[start:end].tolist()
        ]
    return "[" + ", ".join(shown + ["..."] * (end < stop)) + "]"
