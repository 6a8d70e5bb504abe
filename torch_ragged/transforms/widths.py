"""What `.pad` and `.sparse` share: how wide each batch is, and which items fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from torch_ragged.ops.batches import longest_rows
from torch_ragged.ops.options import Keep, Side, check_options, row_too_long
from torch_ragged.table import Lists
from torch_ragged.transforms.columns import Columns
from torch_ragged.transforms.slice import sliced

Levels = int | Sequence[int | None] | None
MaxLen = Levels | Mapping[str, Levels]


@dataclass(frozen=True)
class Widths:
    side: Side
    max_lens: tuple[int | None, ...]  # one for each level of lists, outermost first
    keep: Keep
    multiple_of: int = 1

    def of(self, level: int, longest: np.ndarray) -> np.ndarray:
        """The widths of batches with these longest rows."""
        if max_len := self.max_lens[level]:
            return np.full_like(longest, max_len)
        return longest + -longest % self.multiple_of if self.multiple_of > 1 else longest

    def fit(
        self, name: str, level: int, lists: Lists, cuts: np.ndarray, cut: bool = True
    ) -> tuple[Lists, np.ndarray]:
        """The rows, cut to fit unless the caller will do that, and the width of each batch."""
        max_len = self.max_lens[level]
        if max_len is None:
            return lists, self.of(level, longest_rows(lists.starts, lists.stops, cuts))
        if self.keep and cut:
            ends = (-max_len, None) if self.keep == "last" else (None, max_len)
            lists = Lists(lists.values, *sliced(lists.starts, lists.stops, *ends))
        elif not self.keep and (length := int(lists.lengths.max(initial=0))) > max_len:
            raise row_too_long(length, max_len, name)
        return lists, np.full(len(cuts) - 1, max_len)

    def __str__(self) -> str:
        widths = " × ".join(str(width or "the longest") for width in self.max_lens)
        return f"on the {self.side} to {widths}"


def check_widths(side: Any, max_len: Any, keep: Any, multiple_of: int = 1) -> None:
    """The checks that need no schema."""
    check_options(side, keep, None)
    for levels in max_len.values() if isinstance(max_len, Mapping) else [max_len]:
        for width in _as_levels(levels):
            check_options(side, keep, width)
            if width and width % multiple_of:
                raise ValueError(
                    f"max_len={width} is the width of every batch, and it is no multiple of "
                    f"{multiple_of}. Change one, or use .slice() to cut rows and no max_len."
                )


def max_lens_by_column(
    columns: Columns, names: Sequence[str], max_len: MaxLen
) -> dict[str, tuple[int | None, ...]]:
    """One entry for each level of each column. Levels without a number take their longest."""
    deepest = max((columns[name].field.depth for name in names), default=0)
    max_lens = {}
    for name, given in by_column(columns, names, max_len, None, "max_len").items():
        levels, depth = _as_levels(given), columns[name].field.depth
        if len(levels) > (depth if isinstance(max_len, Mapping) else deepest):
            raise ValueError(
                f"max_len={given!r} has an entry for each of {len(levels)} levels, but column "
                f"{name!r} is {columns[name].field}."
            )
        max_lens[name] = (*(w and int(w) for w in levels), *[None] * depth)[:depth]
    return max_lens


def by_column(
    columns: Columns, names: Sequence[str], option: Any, default: Any, what: str
) -> dict[str, Any]:
    """An option that is one value for all columns, or a dict by column."""
    if not isinstance(option, Mapping):
        return dict.fromkeys(names, option)
    given = {name: value for key, value in option.items() for name in columns.schema.resolve(key)}
    if strays := [name for name in given if name not in names]:
        raise ValueError(f"{what} names {strays[0]!r}, which is not among the lists {list(names)}.")
    return {name: given.get(name, default) for name in names}


def _as_levels(max_len: Any) -> Sequence[Any]:
    return max_len if isinstance(max_len, tuple | list) else [max_len]
