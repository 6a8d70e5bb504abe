"""Dividing a window's pieces into reads, and those into tasks of a worthwhile size."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from torch_ragged.io.source import Source
from torch_ragged.plan.groups import Groups
from torch_ragged.plan.pieces import Pieces
from torch_ragged.runtime.cursor import CHUNK_BYTES, Cursor, Piece, SmallGroups

_WORTH_A_TASK = 2 << 20
_MOST_PIECES_A_TASK = 32
_SMALL_GROUP = 256 << 10


class Read(NamedTuple):
    """A piece, for all or some of the columns, and the row of the window at which it starts."""

    cursor: Cursor | SmallGroups
    piece: Piece
    row: int
    nbytes: float


class Cursors:
    """Opens a cursor at a group's first piece, and finds it again for the others."""

    def __init__(
        self,
        source: Source,
        columns: Sequence[str],
        windows: Sequence[Pieces],
        groups: Groups,
        threads: int,
    ) -> None:
        self._source, self._columns, self._groups, self._threads = source, columns, groups, threads
        self._open: dict[tuple[int, int], list[Cursor]] = {}
        self._unserved: dict[tuple[int, int], set[Piece]] = defaultdict(set)
        if windows:
            every = Pieces.concat(windows)
            is_part = every.stop - every.start < groups.rows[every.group]
            for key, piece in _each(every[np.flatnonzero(is_part)]):
                self._unserved[key].add(piece)

    def tasks(self, pieces: Pieces) -> Iterator[list[Read]]:
        """A window's reads, in order. Remote ones each wait in a task of their own."""
        most = 1 if self._source.concurrent_reads else _MOST_PIECES_A_TASK
        return _bundled(self._reads(pieces), most)

    def _reads(self, pieces: Pieces) -> Iterator[Read]:
        sizes = pieces.nbytes(self._groups)
        is_whole = pieces.stop - pieces.start == self._groups.rows[pieces.group]
        is_small = is_whole & (sizes < _SMALL_GROUP) & (not self._source.concurrent_reads)
        # Small groups go together, up to a task's worth.
        shares = np.maximum(sizes, _WORTH_A_TASK // _MOST_PIECES_A_TASK)
        tasks = np.where(is_small, np.cumsum(shares) // _WORTH_A_TASK, -1)
        for first, last in pairwise([0, *(np.flatnonzero(np.diff(tasks)) + 1), len(pieces)]):
            part, row = pieces[first:last], int(pieces.offsets[first])
            if is_small[first] and len(part) > 1:
                together = SmallGroups(self._source, part, self._columns)
                yield Read(together, (0, part.num_rows), row, int(sizes[first:last].sum()))
            else:
                yield from self._one_by_one(part, row, len(pieces))

    def _one_by_one(self, pieces: Pieces, first_row: int, in_window: int) -> Iterator[Read]:
        rows = (first_row + pieces.offsets[:-1]).tolist()
        sizes = pieces.nbytes(self._groups).tolist()
        for (key, piece), row, nbytes in zip(_each(pieces), rows, sizes, strict=True):
            planned = self._unserved[key] if piece in self._unserved.get(key, ()) else {piece}
            cursors = self._open.pop(key, None) if planned is self._unserved.get(key) else None
            if not cursors:
                sets = self._column_sets(in_window, nbytes, len(planned) == 1)
                row_bytes = nbytes / (piece[1] - piece[0]) / len(sets)
                cursors = [Cursor(self._source, key[1], s, planned, row_bytes) for s in sets]
            planned.remove(piece)
            if planned:
                self._open[key] = cursors
            yield from (Read(cursor, piece, row, nbytes / len(cursors)) for cursor in cursors)

    def _column_sets(self, pieces: int, nbytes: int, is_alone: bool) -> list[Sequence[str]]:
        """Sets of columns to decode apart, so that every thread has work."""
        wanted = -(-3 * self._threads // pieces) if self._threads > 1 else 1
        if is_alone and not self._source.concurrent_reads:
            # Each column of each chunk costs some Python, so few columns beat few rows.
            wanted = max(wanted, -(-nbytes // CHUNK_BYTES))
        count = max(1, min(wanted, len(self._columns), nbytes // _WORTH_A_TASK))
        return [self._columns[first::count] for first in range(count)]


def _bundled(reads: Iterator[Read], most: int) -> Iterator[list[Read]]:
    """Small reads share a task."""
    bundle: list[Read] = []
    nbytes = 0.0
    for read in reads:
        bundle.append(read)
        nbytes += read.nbytes
        if (
            nbytes >= _WORTH_A_TASK / 2
            or len(bundle) == most
            or isinstance(read.cursor, SmallGroups)
        ):
            yield bundle
            bundle, nbytes = [], 0
    if bundle:
        yield bundle


def _each(pieces: Pieces) -> Iterator[tuple[tuple[int, int], Piece]]:
    """Each piece's (cursor, group), and its rows."""
    keys = zip(pieces.cursor.tolist(), pieces.group.tolist(), strict=True)
    return zip(keys, zip(pieces.start.tolist(), pieces.stop.tolist(), strict=True), strict=True)
