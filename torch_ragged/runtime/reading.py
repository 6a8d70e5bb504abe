"""Decoding the pieces of a run of windows on a pool, a bounded distance ahead."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

from torch_ragged.io.source import Source
from torch_ragged.plan.groups import Groups
from torch_ragged.plan.pieces import Pieces
from torch_ragged.runtime.collecting import Chunks, Collector
from torch_ragged.runtime.crew import Crew, Pool
from torch_ragged.runtime.cursor import Cursor, SmallGroups
from torch_ragged.runtime.reads import Cursors, Read
from torch_ragged.runtime.stats import Clocks

_AHEAD_PER_THREAD = 12 << 20
_MOST_AHEAD = 128 << 20
_BYTES_FOR_A_THREAD = 4 << 10  # tiny column chunks are mostly Python, which threads only slow down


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
            tasks[0].collector.open()
            yield partial(_collect, tasks, number)

    def close(self) -> None:
        """Release the files, once the threads have ended."""
        while self._turns:
            self._turns.popitem()[0].close()

    def _submit(self, windows: Sequence[Pieces], joined: bool) -> Iterator[_Task]:
        cursors = Cursors(self._source, self._columns, windows, self._groups, self._threads)
        for number, pieces in enumerate(windows):
            size = pieces.num_rows, int(pieces.nbytes(self._groups).sum())
            collector = Collector(self._source.schema, self._columns, *size, joined)
            for reads in cursors.tasks(pieces):
                earlier = [turn for read in reads if (turn := self._turns.get(read.cursor))]
                # The task removes a spent cursor, so the entry must be there before it runs.
                turn = Future[None]()
                self._turns.update((read.cursor, turn) for read in reads)
                done = self._pool.submit(self._decode, reads, earlier, collector)
                done.add_done_callback(partial(_pass_on, turn))
                yield _Task(number, sum(read.nbytes for read in reads), collector, done)

    def _decode(self, reads: list[Read], earlier: list[Future], collector: Collector) -> None:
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


def _collect(tasks: deque[_Task], window: int) -> Chunks:
    collector = tasks[0].collector
    while tasks and tasks[0].window == window:
        tasks.popleft().done.result()
    return collector.finish()


def _pass_on(turn: Future[None], _: Future[None]) -> None:
    """However a task ends, also if the pool drops it as it stops, the next must not wait."""
    turn.set_result(None)
