"""One pass over a source whose rows the plan has dealt out.

    decode pool -> "windows" thread -> "runs" thread -> gather pool -> the consumer

The windows thread is a window ahead of the runs thread, which is a few runs ahead of the consumer.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from torch_ragged.io.source import Source
from torch_ragged.plan.groups import Groups
from torch_ragged.plan.pieces import Pieces
from torch_ragged.plan.planner import Work
from torch_ragged.plan.spans import Visit
from torch_ragged.runtime.backend import Device
from torch_ragged.runtime.builder import Builder
from torch_ragged.runtime.caches import Cache, DeviceCache
from torch_ragged.runtime.collecting import Chunks
from torch_ragged.runtime.crew import Crew, Pool
from torch_ragged.runtime.cutting import cut_runs
from torch_ragged.runtime.reading import Reader
from torch_ragged.runtime.rows import Rows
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
    if isinstance(source, Cache):
        builder.borrow(source.spare)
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
        selection, pieces = visit.select(), visit.window.pieces  # while the window is being decoded
        packed, ids = None if selection.packs is None else selection, None
        if self._resident is not None or self._recipe.is_random:
            ids = take(pieces.row_ids(self._groups), selection.rows)
        if self._resident is not None:
            return Rows(self._resident, ids, ids, packed, is_resident=True).simplified()
        assert collect
        table = self._joined(collect(), pieces.num_rows)
        return Rows(table, selection.rows, ids, packed).simplified()

    def _joined(self, chunks: Chunks, rows: int) -> Table:
        place, names = partial(self._place, chunks), self._recipe.reads
        if rows < _ROWS_WORTH_A_TASK:
            placed = list(map(place, names))
        else:
            placed = list(map(Future.result, [self._pool.submit(place, name) for name in names]))
        return Table(dict(zip(names, placed, strict=True)), rows)

    def _place(self, chunks: Chunks, name: str) -> Any:
        with self._builder.clocks.gather():
            place = concat if name in self._recipe.on_host else self._builder.backend.place
            return place(chunks.pop(name))  # popped, to be freed at once


def _sliced(table: Table, pieces: Pieces, groups: Groups) -> Chunks:
    first = groups.first_row[pieces.group]
    spans = list(map(slice, (first + pieces.start).tolist(), (first + pieces.stop).tolist()))
    return {name: [column[span] for span in spans] for name, column in table.columns.items()}
