"""One pass over a source whose rows the plan has dealt out.

    decode pool -> "windows" thread -> "runs" thread -> gather pool -> the consumer

The windows thread is a window ahead of the runs thread, which is a few runs ahead of the consumer.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

import numpy as np

from torch_ragged.io.source import Source
from torch_ragged.plan.groups import Groups
from torch_ragged.plan.pieces import Pieces
from torch_ragged.plan.planner import Work
from torch_ragged.plan.spans import Visit
from torch_ragged.runtime.backend import Device
from torch_ragged.runtime.builder import Builder
from torch_ragged.runtime.caches import DeviceCache
from torch_ragged.runtime.collecting import Chunks
from torch_ragged.runtime.crew import Crew, Pool
from torch_ragged.runtime.cutting import cut_runs
from torch_ragged.runtime.reading import Reader
from torch_ragged.runtime.rows import Rows, in_order
from torch_ragged.runtime.run import Run
from torch_ragged.table import Table, concat, take
from torch_ragged.world import default_threads

_ROWS_WORTH_A_TASK = 8192


def execute(
    source: Source, groups: Groups, work: Work, builder: Builder
) -> Generator[Run, None, None]:
    threads = source.threads or min(default_threads(), builder.most_threads)
    crew = Crew(builder.in_use)
    reader = Reader(source, builder.recipe.reads, groups, crew, threads, builder.clocks)
    builder.expect(int(groups.nbytes.sum()), groups.num_rows)
    gather = Pool(crew, "gather", threads)
    try:
        windows = _Windows(source, groups, builder, gather).load(work.visits, reader)
        orders = cut_runs(crew.ahead("windows", windows, 1), work.cuts, builder)
        started = map(lambda order: gather.submit(builder.start, *order), orders)  # noqa: C417
        futures = crew.ahead("runs", started, min(threads + 1, builder.most_runs_ahead))
        for built in map(Future.result, futures):  # a failed one in a local would make a cycle
            yield from builder.finish(*built)
    finally:
        if crew.close():
            reader.close()
        builder.close()


class _Windows:
    """Puts each window's columns together, in the order of the plan."""

    def __init__(self, source: Source, groups: Groups, builder: Builder, pool: Pool) -> None:
        self._groups, self._builder, self._pool = groups, builder, pool
        self._recipe = builder.recipe
        reads, backend = self._recipe.reads, builder.backend
        self._resident: Table | None = None  # all rows, where the kernels can read them
        self._to_upload: Table | None = None  # all rows, on the host
        if not isinstance(backend, Device):
            self._resident = source.resident(reads)
        elif isinstance(source, DeviceCache):
            self._resident = source.on_device(reads, self._recipe.on_host, backend)
        else:
            self._to_upload = source.resident(reads)

    def load(self, visits: Sequence[Visit], reader: Reader) -> Iterator[Rows]:
        pieces = [visit.window.pieces for visit in visits]
        pending: Iterable[Callable[[], Chunks] | None]
        if self._resident is not None:
            pending = [None] * len(visits)
        elif (table := self._to_upload) is not None:
            pending = (partial(_sliced, table, own, self._groups) for own in pieces)
        else:
            # Rows that stay in order, or go to a GPU, are better kept end to end.
            is_shuffled = any(visit.window.seed is not None for visit in visits)
            on_host = not isinstance(self._builder.backend, Device)
            pending = reader.read(pieces, joined=is_shuffled and on_host)
        return map(self._assemble, visits, pending)

    def _assemble(self, visit: Visit, collect: Callable[[], Chunks] | None) -> Rows:
        selection, ids = visit.select(), None  # while the window is being decoded
        rows = selection.rows
        if self._resident is not None or self._recipe.is_random:
            ids = take(visit.window.pieces.row_ids(self._groups), rows)
            rows = rows if self._resident is None else ids
        arrange = partial(self._arrange, collect() if collect else {}, _as_slice(rows))
        names = self._recipe.reads
        if len(rows) < _ROWS_WORTH_A_TASK:
            arranged = list(map(arrange, names))
        else:
            arranged = list(map(Future.result, [self._pool.submit(arrange, n) for n in names]))
        columns = dict(zip(names, arranged, strict=True))
        table = Table(columns, len(rows), ids if self._recipe.is_random else None)
        return Rows(table, None if selection.packs is None else selection)

    def _arrange(self, chunks: Chunks, order: np.ndarray | slice, name: str) -> Any:
        with self._builder.clocks.gather():
            if self._resident is not None:
                return in_order(self._resident.columns[name], order)
            place = concat if name in self._recipe.on_host else self._builder.backend.place
            return in_order(place(chunks.pop(name)), order)  # popped, to be freed at once


def _sliced(table: Table, pieces: Pieces, groups: Groups) -> Chunks:
    first = groups.first_row[pieces.group]
    spans = list(map(slice, (first + pieces.start).tolist(), (first + pieces.stop).tolist()))
    return {name: [column[span] for span in spans] for name, column in table.columns.items()}


def _as_slice(rows: np.ndarray) -> np.ndarray | slice:
    """Rows that are already in order need not be moved."""
    first, last = int(rows[0]), int(rows[-1])
    if last - first == len(rows) - 1 and (np.diff(rows) == 1).all():
        return slice(first, last + 1)
    return rows
