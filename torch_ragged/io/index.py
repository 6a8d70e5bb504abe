"""What is kept of the footers: each file's layout and stamp, and each row group's sizes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from torch_ragged.io.files import File
from torch_ragged.io.footers import Layout, naming, open_reader, read_footer, statistics
from torch_ragged.io.leaves import is_within
from torch_ragged.io.sizes import READER_BYTES
from torch_ragged.io.stores import Stamp
from torch_ragged.progress import progress_bar
from torch_ragged.schema import Field

_FOOTER_CACHE_BYTES = 12 * 2**20  # as stored; parsed, footers take several times that
_PAGE_BYTES = 5 * 2**19  # a page, packed and unpacked, and a dictionary
_ALLOCATED_PER_BYTE = 1.5  # as measured in resident memory
_ONE_PAGE_WRITERS = ("DuckDB", "fastparquet")  # their page is often a whole column chunk


@dataclass(slots=True)
class Entry:
    """One file of the index."""

    file: File
    layout: Layout
    stamp: Stamp
    digest: bytes
    rows: tuple[int, ...]  # in each row group
    # Packed float32 [row group, wanted leaf, 2]: bytes once decoded, and bytes of an open cursor.
    sizes: bytes


class Index:
    """Reads footers, and keeps as many of them parsed as a small budget allows."""

    def __init__(self, columns: Sequence[str] | None) -> None:
        self._columns = columns
        self._layouts: dict[bytes, Layout] = {}
        self._wanted: dict[Layout, list[str]] = {}
        self._footers: dict[File, pq.FileMetaData] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_layouts": {}, "_footers": {}}

    def read(self, file: File) -> Entry:
        with naming(file):
            handle, stamp = file.store.open(file.path)
            with handle:
                reader, digest = read_footer(file, handle, stamp[0])
            footer, schema = reader.metadata, reader.schema_arrow.remove_metadata()
            key = schema.serialize().to_pybytes()
            layout = self._layouts.get(key) or self._layouts.setdefault(key, Layout(schema))
            groups = range(footer.num_row_groups)
            rows = tuple(footer.row_group(group).num_rows for group in groups)
            page = np.inf if footer.created_by.startswith(_ONE_PAGE_WRITERS) else _PAGE_BYTES
            leaves = [
                (layout.leaves[n].field, layout.physical[n][0]) for n in self._wanted_of(layout)
            ]
            sizes = [size for group in groups for size in _sizes(footer, group, leaves, page)]
        self._remember(file, footer)
        return Entry(file, layout, stamp, digest, rows, np.array(sizes, np.float32).tobytes())

    def take_sizes(self, entries: Sequence[Entry], places: Mapping[str, int]) -> np.ndarray:
        """All entries' sizes as one array, [row group, place of a column, 2]."""
        rows = np.array([rows for entry in entries for rows in entry.rows], np.int64)
        sizes = np.zeros((len(rows), len(places), 2), np.float32)
        sizes[:, :, 0] = 8 * rows[:, None]  # for columns that a file does not store
        by_layout: dict[Layout, tuple[list[int], list[bytes]]] = {}
        first = 0
        for entry in entries:
            groups, packed = by_layout.setdefault(entry.layout, ([], []))
            groups += range(first, first := first + len(entry.rows))
            packed.append(entry.sizes)
            entry.sizes = b""
        for layout, (groups, packed) in by_layout.items():
            at = np.array([places.get(name, -1) for name in self._wanted_of(layout)], np.int64)
            own = np.frombuffer(b"".join(packed), np.float32).reshape(len(groups), len(at), 2)
            sizes[np.ix_(np.array(groups, np.int64), at[at >= 0])] = own[:, at >= 0]
        return sizes

    def _wanted_of(self, layout: Layout) -> list[str]:
        """The leaves that entries of this layout have sizes for."""
        if layout not in self._wanted:
            asked = set(layout.leaves if self._columns is None else self._columns)
            structs = asked - layout.leaves.keys()
            self._wanted[layout] = [
                name
                for name in layout.leaves
                if name in asked or any(is_within(name, struct) for struct in structs)
            ]
        return self._wanted[layout]

    def footer(self, file: File, handle: pa.NativeFile | None = None) -> pq.FileMetaData:
        """Read again if it has not been kept, through `handle` if the file is open already."""
        if (footer := self._footers.get(file)) is None:
            if handle is None:
                with naming(file), file.store.open(file.path)[0] as opened:
                    return self.footer(file, opened)
            footer = open_reader(handle).metadata
            self._remember(file, footer)
        return footer

    def _remember(self, file: File, footer: pq.FileMetaData) -> None:
        """Takes no lock, which a fork could leave held; each dict operation here is atomic."""
        if len(self._footers) * footer.serialized_size > _FOOTER_CACHE_BYTES:
            kept = list(self._footers)
            for old in kept[: len(kept) // 8 + 1]:
                self._footers.pop(old, None)
        self._footers[file] = footer


def _sizes(
    footer: pq.FileMetaData, group: int, leaves: Sequence[tuple[Field, int]], page: float
) -> Iterator[tuple[float, float]]:
    """Saved states depend on these estimates: see `Groups`."""
    stored = footer.row_group(group)
    if (rows := stored.num_rows) < 1:
        yield from [(0, READER_BYTES)] * len(leaves)
        return
    for field, column in leaves:
        chunk = stored.column(column)
        items, unpacked = chunk.num_values, chunk.total_uncompressed_size
        if field.is_text:
            # A dictionary hides how long text is, but the smallest and largest value are a hint.
            is_bytes = chunk.physical_type == "BYTE_ARRAY"
            known, length = statistics(footer, group, column) if is_bytes else None, 8
            if known is not None and known.has_min_max:
                length = (len(known.min_raw) + len(known.max_raw)) // 2
            decoded = max(unpacked, items * length) + 8 * items
        else:
            decoded = items * field.dtype.itemsize  # type: ignore[union-attr]
        cursor = _ALLOCATED_PER_BYTE * min(unpacked, page) + READER_BYTES
        yield decoded + 8 * rows * field.depth, cursor


def in_parallel(
    work: Callable[[Any], Any], items: Sequence[Any], threads: int, description: str, unit: str
) -> Iterator[Any]:
    """`map(work, items)` on threads that end with it, under a progress bar."""
    if len(items) == 1:
        yield work(items[0])
        return
    step = max(1, min(64, len(items) // (8 * threads)))
    batches = [items[at : at + step] for at in range(0, len(items), step)]
    with progress_bar(description, len(items), unit) as bar:
        pool = ThreadPoolExecutor(threads, "torch_ragged")
        try:
            for results in pool.map(lambda batch: [work(item) for item in batch], batches):
                bar.update(len(results))
                yield from results
        finally:
            pool.shutdown(cancel_futures=True)
