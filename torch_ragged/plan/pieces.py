"""Ranges of rows within row groups, the unit of reading."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from torch_ragged.plan.groups import Groups


@dataclass(frozen=True, eq=False)
class Pieces:
    """Piece `i` is rows `start[i]:stop[i]` of `group[i]`, and is never empty.

    Pieces with the same `cursor` are parts of one reading of their group.
    """

    group: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    cursor: np.ndarray

    @classmethod
    def whole(cls, groups: Groups, ids: np.ndarray) -> "Pieces":
        return cls(ids, np.zeros_like(ids), groups.rows[ids], np.arange(len(ids))).nonempty()

    @classmethod
    def concat(cls, parts: Sequence["Pieces"]) -> "Pieces":
        return cls(*map(np.concatenate, zip(*(part._arrays() for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.group)

    def __getitem__(self, which: slice | np.ndarray) -> "Pieces":
        return Pieces(*(array[which] for array in self._arrays()))

    @cached_property
    def offsets(self) -> np.ndarray:
        """Where each piece starts once they lie end to end, and where the last one stops."""
        return np.concatenate([[0], np.cumsum(self.stop - self.start)])

    @property
    def num_rows(self) -> int:
        return int(self.offsets[-1])

    def nonempty(self) -> "Pieces":
        return self[self.stop > self.start]

    def with_own_cursors(self, first: int = 0) -> "Pieces":
        return Pieces(self.group, self.start, self.stop, first + np.arange(len(self)))

    def rows(self, start: int, stop: int) -> "Pieces":
        """Rows `start:stop` of the pieces laid end to end."""
        first = int(np.searchsorted(self.offsets, start, "right")) - 1
        last = max(first, int(np.searchsorted(self.offsets, stop, "left")))
        part, at = self[first:last], self.offsets[first:last]
        starts = part.start + np.maximum(start - at, 0)
        stops = np.minimum(part.stop, part.start + stop - at)
        return Pieces(part.group, starts, stops, part.cursor).nonempty()

    def split(self, parts: int) -> "Pieces":
        """Each piece as `parts` equal ones in a row. Some may be empty."""
        bounds = (
            self.start[:, None] + (self.stop - self.start)[:, None] * np.arange(parts + 1) // parts
        )
        starts, stops = bounds[:, :-1].ravel(), bounds[:, 1:].ravel()
        return Pieces(self.group.repeat(parts), starts, stops, self.cursor.repeat(parts))

    def nbytes(self, groups: Groups) -> np.ndarray:
        share = (self.stop - self.start) / groups.rows[self.group]
        return np.ceil(share * groups.nbytes[self.group]).astype(np.int64)

    def row_ids(self, groups: Groups) -> np.ndarray:
        """The number that each row has in the whole source."""
        shifts = groups.first_row[self.group] + self.start - self.offsets[:-1]
        return shifts.repeat(self.stop - self.start) + np.arange(self.num_rows)

    def _arrays(self) -> tuple[np.ndarray, ...]:
        return self.group, self.start, self.stop, self.cursor
