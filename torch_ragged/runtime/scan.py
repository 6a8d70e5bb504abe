"""Reading a whole source once, in order: to learn row lengths, or to fill a cache."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from torch_ragged.io.source import Source
from torch_ragged.plan.pieces import Pieces
from torch_ragged.plan.windows import ORDERED_WINDOW_BYTES, ordered_windows
from torch_ragged.progress import progress_bar
from torch_ragged.runtime.collecting import Chunks
from torch_ragged.runtime.crew import Crew
from torch_ragged.runtime.reading import Reader
from torch_ragged.runtime.stats import Clocks
from torch_ragged.world import default_threads

MAX_SCANNED_ROWS = 2_000_000_000


@contextlib.contextmanager
def scan(source: Source, columns: Sequence[str], description: str) -> Iterator[Iterator[Chunks]]:
    """The columns in parts, a few tens of MB at a time, decoded on threads under a progress bar."""
    groups = source.groups(columns)
    pieces = Pieces.whole(groups, np.arange(len(groups.rows)))
    windows = list(ordered_windows(pieces, groups, ORDERED_WINDOW_BYTES))
    crew = Crew(contextlib.nullcontext)
    reader = Reader(source, columns, groups, crew, source.threads or default_threads(), Clocks())

    def counted() -> Iterator[Chunks]:
        for window, collect in zip(windows, reader.read(windows), strict=True):
            yield collect()
            bar.update(window.num_rows)

    try:
        with progress_bar(description, groups.num_rows, "rows") as bar:
            yield counted()
    finally:
        if crew.close():
            reader.close()


def scan_lengths(source: Source, column: str) -> np.ndarray:
    """The length of every row of a list column, as int32."""
    if (stored := source.stored_lengths(column)) is not None:
        return stored
    rows = source.groups([column]).num_rows
    if rows > MAX_SCANNED_ROWS:
        raise ValueError(
            f"by=, max_tokens= and .pack() hold 4 bytes for each row, up to {MAX_SCANNED_ROWS:,} "
            f"rows, and there are {rows:,}. Train on part of the files at a time, or use "
            "plain batches."
        )
    lengths, done = np.empty(rows, np.int32), 0
    with scan(source, [column], f"Measuring {column!r}") as windows:
        for chunks in windows:
            for lists in chunks[column]:
                lengths[done : done + len(lists)] = lists.lengths
                done += len(lists)
    return lengths
