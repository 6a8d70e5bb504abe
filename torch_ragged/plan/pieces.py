"""Ranges of rows within row groups, the unit of reading."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from torch_ragged.plan.counts import numbered, running_total
from torch_ragged.plan.groups import Groups

_ORDER_BYTES = 8  # what a row's place in the order takes, however small the row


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
        return running_total(self.stop - self.start)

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

    def split(self, parts: int | np.ndarray) -> "Pieces":
        """Each piece as `parts` equal ones in a row. Some may be empty.

        Pieces take turns in where their odd rows go, so that no part gets them all.
        """
        counts = np.broadcast_to(parts, len(self))
        piece, part = numbered(counts)
        start, rows, of = self.start[piece], (self.stop - self.start)[piece], counts[piece]
        before = rows * part + self.offsets[piece] % of
        starts, stops = start + before // of, start + (before + rows) // of
        return Pieces(self.group[piece], starts, stops, self.cursor[piece])

    def nbytes(self, groups: Groups) -> np.ndarray:
        rows = self.stop - self.start
        nbytes = np.ceil(rows / groups.rows[self.group] * groups.nbytes[self.group])
        return np.maximum(nbytes.astype(np.int64), rows * _ORDER_BYTES)

    def row_ids(self, groups: Groups) -> np.ndarray:
        """The number that each row has in the whole source."""
        steps = np.ones(self.num_rows, np.int64)  # the only array: it may be as large as a window
        steps[self.offsets[:-1]] += np.diff(self._shifts(groups), prepend=1)
        return steps.cumsum(out=steps)

    def row_ids_at(self, groups: Groups, rows: np.ndarray) -> np.ndarray:
        """`row_ids(groups)[rows]`, in no more memory than those take."""
        return rows + self._shifts(groups)[self.offsets.searchsorted(rows, "right") - 1]

    def _shifts(self, groups: Groups) -> np.ndarray:
        return groups.first_row[self.group] + self.start - self.offsets[:-1]

    def _arrays(self) -> tuple[np.ndarray, ...]:
        return self.group, self.start, self.stop, self.cursor
