"""Decoding the pieces of a run of windows on a pool, a bounded distance ahead."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np

from torch_ragged.io.source import Source
from torch_ragged.plan.groups import Groups
from torch_ragged.plan.pieces import Pieces
from torch_ragged.runtime.collecting import Chunks, Collector
from torch_ragged.runtime.crew import Crew, Pool
from torch_ragged.runtime.cursor import Cursor, Piece
from torch_ragged.runtime.stats import Clocks

_AHEAD_PER_THREAD = 12 << 20
_MOST_AHEAD = 128 << 20
_WORTH_A_TASK = 2 << 20


class _Task(NamedTuple):
    window: int
    nbytes: float
    collector: Collector
    done: Future[None]


class Reader:
    def __init__(
        self, source: Source, columns: Sequence[str], crew: Crew, threads: int, clocks: Clocks
    ) -> None:
        self._source, self._columns, self._crew, self._clocks = source, columns, crew, clocks
        self._threads = threads
        tasks = max(threads, source.concurrent_reads)
        self._pool = Pool(crew, "decode", tasks)
        self._ahead_bytes = min(tasks * _AHEAD_PER_THREAD, _MOST_AHEAD)
        self._cursors: set[Cursor] = set()

    def read(
        self, windows: Sequence[Pieces], groups: Groups, joined: bool = False
    ) -> Iterator[Chunks]:
        """Each window's columns. See `Collector` for `joined`."""
        unsubmitted = self._submit(windows, groups, joined)
        tasks: deque[_Task] = deque()
        for number in range(len(windows)):
            ahead = sum(task.nbytes for task in tasks if task.window > number)
            while ahead < self._ahead_bytes and (task := next(unsubmitted, None)):
                tasks.append(task)
                ahead += task.nbytes if task.window > number else 0
            yield self._collect(tasks, number)

    def close(self) -> None:
        """Release the files, once the threads have ended."""
        while self._cursors:
            self._cursors.pop().close()

    def _collect(self, tasks: deque[_Task], window: int) -> Chunks:
        collector = tasks[0].collector
        while tasks and tasks[0].window == window:
            tasks.popleft().done.result()
        return collector.finish()

    def _submit(self, windows: Sequence[Pieces], groups: Groups, joined: bool) -> Iterator[_Task]:
        """Each step submits one piece, for all or some of the columns."""
        partial = _partial_pieces(windows, groups)
        open_cursors: dict[tuple[int, int], list[_Turns]] = {}
        for number, pieces in enumerate(windows):
            size = pieces.num_rows, int(pieces.nbytes(groups).sum())
            collector = Collector(self._source.schema, self._columns, *size, joined)
            for row, (key, piece) in zip(pieces.offsets.tolist(), _each(pieces), strict=False):
                group = key[1]
                row_bytes = groups.nbytes[group] / groups.rows[group]
                nbytes = (piece[1] - piece[0]) * row_bytes
                planned = partial.get(key, ())
                shared = piece in planned
                if not (cursors := open_cursors.pop(key, None) if shared else None):
                    parts = self._parts(len(pieces), nbytes)
                    cursors = [
                        self._open(
                            group, part, parts, list(planned) if shared else [piece], row_bytes
                        )
                        for part in range(parts)
                    ]
                if shared:
                    partial[key].remove(piece)
                    if planned:
                        open_cursors[key] = cursors
                for turns in cursors:
                    turn, done = turns.next()
                    task = self._pool.submit(self._fetch, turns.cursor, piece, turn, collector, row)
                    task.add_done_callback(done)  # also if the pool drops the task as it stops
                    yield _Task(number, nbytes / len(cursors), collector, task)

    def _parts(self, pieces: int, nbytes: float) -> int:
        """Into how many sets of columns to split a piece, so that every thread has work."""
        wanted = -(-3 * self._threads // pieces) if self._threads > 1 else 1
        return max(1, min(wanted, len(self._columns), int(nbytes // _WORTH_A_TASK)))

    def _open(
        self, group: int, part: int, parts: int, pieces: Sequence[Piece], row_bytes: float
    ) -> "_Turns":
        cursor = Cursor(self._source, group, self._columns[part::parts], pieces, row_bytes / parts)
        self._cursors.add(cursor)
        return _Turns(cursor)

    def _fetch(
        self, cursor: Cursor, piece: Piece, turn: Future, collector: Collector, row: int
    ) -> None:
        turn.result()
        self._crew.check()
        with self._clocks.decode():
            for table in cursor.fetch(piece, self._crew.check):
                collector.put(row, table)
                row += len(table)
        if cursor.is_spent:
            cursor.close()
            self._cursors.discard(cursor)


class _Turns:
    """Lets a cursor's tasks run one after another."""

    def __init__(self, cursor: Cursor) -> None:
        self.cursor = cursor
        self._last: Future[None] = Future()
        self._last.set_result(None)

    def next(self) -> tuple[Future[None], Callable[[object], None]]:
        """What the next task waits for, and what to call once it has ended."""
        turn, done = self._last, Future[None]()
        self._last = done
        return turn, lambda _: done.set_result(None)


def _each(pieces: Pieces) -> Iterator[tuple[tuple[int, int], Piece]]:
    keys = zip(pieces.cursor.tolist(), pieces.group.tolist(), strict=True)
    return zip(keys, zip(pieces.start.tolist(), pieces.stop.tolist(), strict=True), strict=True)


def _partial_pieces(windows: Sequence[Pieces], groups: Groups) -> dict[tuple[int, int], set[Piece]]:
    """The pieces that each (cursor, group) is to serve, where they are not the whole group."""
    planned: dict[tuple[int, int], set[Piece]] = defaultdict(set)
    if windows:
        every = Pieces.concat(windows)
        is_part = every.stop - every.start < groups.rows[every.group]
        for key, piece in _each(every[np.flatnonzero(is_part)]):
            planned[key].add(piece)
    return planned
