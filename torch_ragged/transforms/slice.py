"""`.slice`: Python slicing of every row, which only moves starts and stops."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from torch_ragged.table import Lists
from torch_ragged.transforms.columns import Columns, Names
from torch_ragged.transforms.expression import Context, Expression


@dataclass(frozen=True, eq=False)
class Sliced(Expression):
    start: int | None
    stop: int | None

    @classmethod
    def of(cls, lists: Expression, start: int | None, stop: int | None) -> "Sliced":
        return cls(lists.field, (lists,), start, stop)

    def compute(self, context: Context, *inputs: Any) -> Lists:
        (lists,) = inputs
        return Lists(lists.values, *sliced(lists.starts, lists.stops, self.start, self.stop))

    def lengths(self, stored: np.ndarray) -> np.ndarray:
        whole = super().lengths(stored)
        starts, stops = sliced(np.zeros_like(whole), whole, self.start, self.stop)
        return stops - starts


def slice_rows(
    columns: Columns, names: Names | None, start: int | None, stop: int | None
) -> Columns:
    return columns | {n: Sliced.of(columns[n], start, stop) for n in columns.lists(names, "slice")}


def sliced(
    starts: np.ndarray, stops: np.ndarray, start: int | None, stop: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """The starts and stops of `row[start:stop]` for each row."""
    far = np.iinfo(starts.dtype).max // 2  # beyond any row, and still safe to add to an index

    def place(index: int) -> np.ndarray:
        if index < 0:
            return np.maximum(stops + max(index, -far), starts)
        return np.minimum(starts + min(index, far), stops)

    first = place(start) if start else starts
    return first, stops if stop is None else np.maximum(place(stop), first)
