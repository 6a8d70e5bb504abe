"""`.pad`: lists as dense tensors."""

import functools
import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from numbers import Number
from typing import Any

import numpy as np
import torch

from torch_ragged.batch.columns import MASK
from torch_ragged.io.text import to_objects
from torch_ragged.ops import cpu
from torch_ragged.ops.batches import slot_offsets
from torch_ragged.ops.fill import fill_bits
from torch_ragged.ops.options import Keep, Side, check_padded_size
from torch_ragged.schema import Field
from torch_ragged.table import Lists, Text, kernels_for, take
from torch_ragged.transforms.blocks import Block, Dense
from torch_ragged.transforms.columns import Columns, Names
from torch_ragged.transforms.expression import Formed
from torch_ragged.transforms.forms import Form, RunTooLarge
from torch_ragged.transforms.widths import MaxLen, Widths, by_column, max_lens_by_column

_MOST_IN_A_RUN = 256 << 20  # runs are sized by the batches before them, and these may be far wider
_BOUNDS = 16  # the bytes of an inner list's start and stop


@dataclass(frozen=True, eq=False)
class Padded(Form):
    widths: Widths
    value: Any
    mask: bool
    max_bytes: int

    def __str__(self) -> str:
        return f"padded {self.widths}"

    def keys(self, name: str, field: Field) -> list[str]:
        return [name, name + MASK] if self.mask else [name]

    def places(self, lengths: np.ndarray) -> np.ndarray:
        return self.widths.of(0, lengths)

    def check(self, name: str, field: Field) -> None:
        try:
            self._filler(field) if field.is_text else self._fill(field)
        except ValueError as error:
            raise ValueError(f"Can't pad column {name!r}: {error}.") from None

    def blocks(self, name: str, field: Field, column: Any, cuts: np.ndarray) -> list[Block]:
        left, shapes = self.widths.side == "left", [np.diff(cuts)]
        for level in range(field.depth):
            is_last = level == field.depth - 1
            # The kernel cuts rows as it copies them.
            is_cut_later = is_last and not field.is_text and not self.mask
            column, widths = self.widths.fit(name, level, column, cuts, cut=not is_cut_later)
            item_bytes = field.storage.itemsize * math.prod(field.shape) if is_last else _BOUNDS
            self._check_size(name, np.diff(cuts) * widths.astype(float) * item_bytes)
            slots = self.widths.max_lens[level] or slot_offsets(widths, cuts)
            cuts = slots[cuts] if isinstance(slots, np.ndarray) else cuts * slots
            shapes.append(widths)
            if not is_last:
                column = _inner_lists(column, slots, left)
        padded = [(self._pad(field, column, slots, left), field.dtype)]
        if self.mask:
            padded.append((_mask(column, slots, left), torch.bool))
        return [Dense(data, cuts, dtype, np.stack(shapes, axis=1)) for data, dtype in padded]

    def _pad(self, field: Field, lists: Lists, slots: Any, left: bool) -> Any:
        values, starts, stops = lists.values, lists.starts, lists.stops
        if not isinstance(values, Text):
            options = {"keep_last": self.widths.keep == "last", "fill": self._fill(field)}
            return kernels_for(values).pad(values, starts, stops, slots, left=left, **options)
        places = cpu.positions(starts, stops, slots, left)
        padded = np.empty(len(places), object)
        padded.fill(self._filler(field))
        padded[places >= 0] = to_objects(take(values, places[places >= 0]), field.dtype)
        return padded

    def _fill(self, field: Field) -> bytes:
        bits = _fill_bits if isinstance(self.value, Hashable) else _fill_bits.__wrapped__
        return bits(repr(self.value), self.value, field.dtype)

    def _filler(self, field: Field) -> str | bytes | None:
        """Text pads with text. A number is meant for the other columns."""
        kind: Any = field.dtype
        if isinstance(self.value, Number):
            return kind()
        if not isinstance(self.value, kind | None):
            raise ValueError(f"it holds {kind.__name__}, and the value is {self.value!r}")
        return self.value

    def _check_size(self, name: str, nbytes: np.ndarray) -> None:
        if (total := nbytes.sum()) > min(self.max_bytes, _MOST_IN_A_RUN):
            check_padded_size(int(nbytes.max()), self.max_bytes, name)
            if len(nbytes) > 1 and total > _MOST_IN_A_RUN:
                raise RunTooLarge


def pad(
    columns: Columns,
    names: Names | None,
    side: Side,
    max_len: MaxLen,
    keep: Keep,
    value: Any,
    multiple_of: int,
    mask: bool,
    max_bytes: int,
) -> Columns:
    chosen = columns.lists(names, "pad")
    values = by_column(columns, chosen, value, 0, "value")
    padded = {}
    for name, max_lens in max_lens_by_column(columns, chosen, max_len).items():
        form = Padded(Widths(side, max_lens, keep, multiple_of), values[name], mask, max_bytes)
        padded[name] = Formed(replace(columns[name].field, form=form), (columns[name],))
    return columns | padded


@functools.lru_cache(typed=True)
def _fill_bits(_spelling: str, value: Any, dtype: torch.dtype) -> bytes:
    """The spelling tells -0.0 from 0.0, which are one key to a cache."""
    return fill_bits(value, dtype)


def _inner_lists(outer: Lists, slots: Any, left: bool) -> Lists:
    """The list that goes in each slot, and an empty one where the slot is padding."""
    starts, stops = (
        cpu.pad(bounds, outer.starts, outer.stops, slots, left=left)
        for bounds in (outer.values.starts, outer.values.stops)
    )
    return Lists(outer.values.values, starts, stops)


def _mask(lists: Lists, slots: Any, left: bool) -> np.ndarray:
    lengths = lists.lengths
    ones = np.ones(lengths.max(initial=0), bool)
    return cpu.pad(ones, np.zeros_like(lengths), lengths, slots, left=left)
