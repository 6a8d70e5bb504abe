"""Putting each window's columns together, in the order of the plan."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

import numpy as np

from torch_ragged.io.source import Source
from torch_ragged.plan.groups import Groups
from torch_ragged.plan.pieces import Pieces
from torch_ragged.plan.spans import Selection, Visit
from torch_ragged.runtime.backend import Device
from torch_ragged.runtime.builder import Builder
from torch_ragged.runtime.caches import DeviceCache
from torch_ragged.runtime.collecting import Chunks
from torch_ragged.runtime.crew import Crew, Pool
from torch_ragged.runtime.reading import Reader
from torch_ragged.runtime.rows import Rows
from torch_ragged.table import Table, concat, take

_ROWS_WORTH_A_TASK = 8192


class Windows:
    """`pool` is the one that builds runs."""

    def __init__(self, groups: Groups, builder: Builder, crew: Crew, pool: Pool) -> None:
        self._groups, self._builder, self._crew, self._pool = groups, builder, crew, pool
        self._recipe, self._backend = builder.recipe, builder.backend

    def load(self, source: Source, visits: Sequence[Visit], reader: Reader) -> Iterator[Rows]:
        """Each visit's rows, made on a thread that is one window ahead."""
        reads, pieces = self._recipe.reads, [visit.window.pieces for visit in visits]
        if isinstance(self._backend, Device) and isinstance(source, DeviceCache):
            on_device = source.on_device(reads, self._recipe.on_host, self._backend)
            return self._ahead(partial(self._within, on_device), visits)
        resident, on_host = source.resident(reads), not isinstance(self._backend, Device)
        if resident is not None and on_host:
            return self._ahead(partial(self._within, resident), visits)
        if resident is not None:
            views = (partial(self._sliced, resident, own) for own in pieces)
            return self._ahead(self._end_to_end, visits, views)
        if on_host and any(visit.window.seed is not None for visit in visits):
            # Never simplified: only taking rows gives their starts and stops the kernels' 64 bits.
            joined = reader.read(pieces, joined=True)
            return self._two_at_a_time(self._ahead(self._collected, visits, joined))
        # Rows that stay in order, or go to a GPU, are better kept end to end.
        return self._ahead(self._end_to_end, visits, reader.read(pieces))

    def _ahead(self, make: Callable[..., Rows], *arguments: Iterable[Any]) -> Iterator[Rows]:
        return self._crew.ahead("windows", map(make, *arguments), 1)

    def _two_at_a_time(self, windows: Iterator[Rows]) -> Iterator[Rows]:
        """Taking a window starts the next. If the last one's runs are built, it has that memory."""

        def following() -> Rows | None:
            self._pool.drain()
            return next(windows, None)

        return iter(following, None)

    def _within(self, resident: Table, visit: Visit) -> Rows:
        selection = visit.select()
        ids = take(visit.window.pieces.row_ids(self._groups), selection.rows)
        numbering = np.asarray if self._recipe.is_random else None
        return Rows(resident, ids, numbering, _packed(selection), is_resident=True).simplified()

    def _end_to_end(self, visit: Visit, collect: Callable[[], Chunks]) -> Rows:
        return self._collected(visit, collect).simplified()

    def _collected(self, visit: Visit, collect: Callable[[], Chunks]) -> Rows:
        selection = visit.select()  # while the window is being decoded
        ids_at = partial(visit.window.pieces.row_ids_at, self._groups)
        place, names, rows = partial(self._place, collect()), self._recipe.reads, len(visit.window)
        if rows < _ROWS_WORTH_A_TASK:
            placed = list(map(place, names))
        else:
            placed = list(map(Future.result, [self._pool.submit(place, name) for name in names]))
        table = Table(dict(zip(names, placed, strict=True)), rows)
        numbering = ids_at if self._recipe.is_random else None
        return Rows(table, selection.rows, numbering, _packed(selection))

    def _place(self, chunks: Chunks, name: str) -> Any:
        with self._builder.clocks.gather():
            place = concat if name in self._recipe.on_host else self._backend.place
            return place(chunks.pop(name))  # popped, to be freed at once

    def _sliced(self, table: Table, pieces: Pieces) -> Chunks:
        first = self._groups.first_row[pieces.group]
        spans = list(map(slice, (first + pieces.start).tolist(), (first + pieces.stop).tolist()))
        return {name: [column[span] for span in spans] for name, column in table.columns.items()}


def _packed(selection: Selection) -> Selection | None:
    return None if selection.packs is None else selection
