"""Decoding the pieces of a run of windows on a pool, a bounded distance ahead."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from torch_ragged.io.source import Source
from torch_ragged.plan.groups import Groups
from torch_ragged.plan.pieces import Pieces
from torch_ragged.runtime.collecting import Chunks, Collector
from torch_ragged.runtime.crew import Crew, Pool
from torch_ragged.runtime.cursor import CHUNK_BYTES, Cursor, Piece, SmallGroups
from torch_ragged.runtime.stats import Clocks

_AHEAD_PER_THREAD = 12 << 20
_MOST_AHEAD = 128 << 20
_WORTH_A_TASK = 2 << 20
_MOST_PIECES_A_TASK = 32
_SMALL_GROUP = 256 << 10
_BYTES_FOR_A_THREAD = 4 << 10  # tiny column chunks are mostly Python, which threads only slow down


class _Read(NamedTuple):
    """A piece, for all or some of the columns, and the row of the window at which it starts."""

    cursor: Cursor | SmallGroups
    piece: Piece
    row: int
    nbytes: float


class _Task(NamedTuple):
    window: int
    nbytes: float
    collector: Collector
    done: Future[None]


class Reader:
    def __init__(
        self,
        source: Source,
        columns: Sequence[str],
        groups: Groups,
        crew: Crew,
        threads: int,
        clocks: Clocks,
    ) -> None:
        self._source, self._columns, self._crew, self._clocks = source, columns, crew, clocks
        self._groups = groups
        chunk_bytes = int(groups.nbytes.sum()) // max(len(groups.nbytes) * len(columns), 1)
        self._threads = min(threads, 2 + chunk_bytes // _BYTES_FOR_A_THREAD)
        tasks = max(self._threads, source.concurrent_reads)
        self._pool = Pool(crew, "decode", tasks)
        self._ahead_bytes = min(tasks * _AHEAD_PER_THREAD, _MOST_AHEAD)
        self._turns: dict[Cursor | SmallGroups, Future[None]] = {}  # each open cursor's latest task

    def read(
        self, windows: Sequence[Pieces], joined: bool = False
    ) -> Iterator[Callable[[], Chunks]]:
        """For each window, a function that waits for its columns. Call it before going on.

        See `Collector` for `joined`.
        """
        unsubmitted = self._submit(windows, joined)
        tasks: deque[_Task] = deque()
        for number, pieces in enumerate(windows):
            most = self._ahead_bytes
            if not self._source.concurrent_reads:  # where nothing waits, half a window is enough
                most = min(most, max(1, int(pieces.nbytes(self._groups).sum()) // 2))
            ahead = sum(task.nbytes for task in tasks if task.window > number)
            while ahead < most and (task := next(unsubmitted, None)):
                tasks.append(task)
                ahead += task.nbytes if task.window > number else 0
            yield partial(_collect, tasks, number)

    def close(self) -> None:
        """Release the files, once the threads have ended."""
        while self._turns:
            self._turns.popitem()[0].close()

    def _submit(self, windows: Sequence[Pieces], joined: bool) -> Iterator[_Task]:
        cursors = _Cursors(self._source, self._columns, windows, self._groups, self._threads)
        most = 1 if self._source.concurrent_reads else _MOST_PIECES_A_TASK
        for number, pieces in enumerate(windows):
            size = pieces.num_rows, int(pieces.nbytes(self._groups).sum())
            collector = Collector(self._source.schema, self._columns, *size, joined)
            for reads in _bundled(cursors.reads(pieces), most):
                earlier = [turn for read in reads if (turn := self._turns.get(read.cursor))]
                # The task removes a spent cursor, so the entry must be there before it runs.
                turn = Future[None]()
                self._turns.update((read.cursor, turn) for read in reads)
                done = self._pool.submit(self._decode, reads, earlier, collector)
                done.add_done_callback(partial(_pass_on, turn))
                yield _Task(number, sum(read.nbytes for read in reads), collector, done)

    def _decode(self, reads: list[_Read], earlier: list[Future], collector: Collector) -> None:
        for turn in earlier:
            turn.result()
        with self._clocks.decode():
            for cursor, piece, row, _ in reads:
                self._crew.check()
                for table in cursor.fetch(piece, self._crew.check):
                    collector.put(row, table)
                    row += len(table)
                if cursor.is_spent:
                    cursor.close()
                    del self._turns[cursor]


class _Cursors:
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

    def reads(self, pieces: Pieces) -> Iterator[_Read]:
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
                yield _Read(together, (0, part.num_rows), row, int(sizes[first:last].sum()))
            else:
                yield from self._one_by_one(part, row, len(pieces))

    def _one_by_one(self, pieces: Pieces, first_row: int, in_window: int) -> Iterator[_Read]:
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
            yield from (_Read(cursor, piece, row, nbytes / len(cursors)) for cursor in cursors)

    def _column_sets(self, pieces: int, nbytes: int, is_alone: bool) -> list[Sequence[str]]:
        """Sets of columns to decode apart, so that every thread has work."""
        wanted = -(-3 * self._threads // pieces) if self._threads > 1 else 1
        if is_alone and not self._source.concurrent_reads:
            # Each column of each chunk costs some Python, so few columns beat few rows.
            wanted = max(wanted, -(-nbytes // CHUNK_BYTES))
        count = max(1, min(wanted, len(self._columns), nbytes // _WORTH_A_TASK))
        return [self._columns[first::count] for first in range(count)]


def _collect(tasks: deque[_Task], window: int) -> Chunks:
    collector = tasks[0].collector
    while tasks and tasks[0].window == window:
        tasks.popleft().done.result()
    return collector.finish()


def _pass_on(turn: Future[None], _: Future[None]) -> None:
    """However a task ends, also if the pool drops it as it stops, the next must not wait."""
    turn.set_result(None)


def _bundled(reads: Iterator[_Read], most: int) -> Iterator[list[_Read]]:
    """Small reads share a task."""
    bundle: list[_Read] = []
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
