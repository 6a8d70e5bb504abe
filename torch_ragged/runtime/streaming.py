"""One pass over a stream, on the consumer's thread: other engines prefetch by themselves."""

from collections.abc import Generator, Iterator
from functools import partial

import numpy as np

from torch_ragged.plan.cuts import Batching, Cuts
from torch_ragged.plan.layout import Shuffle
from torch_ragged.plan.random import derive_seed, permutation
from torch_ragged.runtime.builder import Builder
from torch_ragged.runtime.cutting import cut_runs
from torch_ragged.runtime.rows import Rows
from torch_ragged.runtime.run import Run
from torch_ragged.runtime.stats import Clocks
from torch_ragged.table import Table, concat_tables, nbytes

_ENDLESS = 1 << 62


def stream_runs(
    windows: Iterator[Rows], batching: Batching, builder: Builder
) -> Generator[Run, None, None]:
    assert batching.batch_size
    cuts = Cuts.of([batching.batch_size], _ENDLESS // batching.batch_size)
    try:
        for parts, bounds in cut_runs(windows, cuts, builder):
            if bounds[1] == batching.batch_size or not batching.drop_last:
                with builder.in_use():
                    started = builder.start(parts, bounds)
                yield from builder.finish(*started)
    finally:
        builder.close()


def stream_windows(
    tables: Iterator[Table],
    shuffle: Shuffle | None,
    epoch: int,
    rank: int,
    world: int,
    clocks: Clocks,
) -> Iterator[Rows]:
    """A rank has every `world`-th row of the stream, so all ranks need the same stream."""
    first = 0
    for table in _buffered(tables, shuffle.buffer_bytes if shuffle else 0, clocks):
        rows = np.arange((rank - first) % world, len(table), world)
        if shuffle:
            rows = rows[
                permutation(len(rows), derive_seed(shuffle.seed, "stream", epoch, first, rank))
            ]
        yield Rows(table, rows, partial(np.add, first)).simplified()
        first += len(table)


def _buffered(tables: Iterator[Table], buffer_bytes: int, clocks: Clocks) -> Iterator[Table]:
    while True:
        held, size = [], 0
        with clocks.decode():
            for table in filter(len, tables):
                held.append(table)
                size += sum(map(nbytes, table.columns.values()))
                if size >= buffer_bytes:
                    break
        if not held:
            return
        held = [concat_tables(held)]
        yield held.pop()
