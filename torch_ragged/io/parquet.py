"""Parquet files as a source of rows."""

import contextlib
import hashlib
import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from torch_ragged.io.catalog import Catalog
from torch_ragged.io.cursor import decode, decode_together
from torch_ragged.io.files import as_places, discover
from torch_ragged.io.hive import Partitions
from torch_ragged.io.index import Entry, Index, in_parallel
from torch_ragged.io.masks import Mask
from torch_ragged.io.nulls import check_fill_type
from torch_ragged.io.sizes import kinds_and_samples, mean_row_bytes
from torch_ragged.io.source import Source
from torch_ragged.io.stores import without_secrets
from torch_ragged.plan.groups import Groups
from torch_ragged.table import Table

_REMOTE_READS = 16
# A dictionary can hide very long text, so a cursor's first chunk assumes rows this large.
_TEXT_ROW_BYTES = 8192
_SAMPLE_CHUNK_ROWS = 8192


class ParquetSource(Source):
    """Reads every footer, and applies the filter, when it is made."""

    def __init__(
        self,
        source: Any,
        columns: str | Iterable[str] | None = None,
        *,
        filter: Any = None,
        fill_null: Any = None,
        filesystem: Any = None,
        threads: int | None = None,
    ) -> None:
        check_fill_type(fill_null)
        self.fill_null, self.threads = fill_null, threads
        asked, places = _as_names(columns), as_places(source)
        self._call = _call(places)
        files = discover(places, filesystem)
        self.concurrent_reads = 0 if all(file.store.is_local for file in files) else _REMOTE_READS
        self._index, self._partitions = Index(asked), Partitions(files)

        chooser, candidates = None, files
        if filter is not None:
            from torch_ragged.io.filters import Filter

            chooser = Filter(filter, self._index, self._partitions)
            candidates = chooser.candidates(files)
        workers = self._workers = (
            2 * self.concurrent_reads or threads or min(os.cpu_count() or 1, 4)
        )
        # If no file is left, the first still gives the schema.
        opened = candidates or files[:1]
        self._entries: list[Entry] = list(
            in_parallel(self._index.read, opened, workers, "Reading footers", "file")
        )
        self._catalog = Catalog(self._entries, asked, fill_null, self._partitions, self._index)
        self.schema = self._catalog.schema
        self._places = {name: at for at, name in enumerate(self.schema)}

        counts = [len(entry.rows) for entry in self._entries]
        self._entry_of = np.repeat(np.arange(len(counts)), counts)
        self._first_group = np.cumsum([0, *counts])
        self._stored_rows = np.array([n for e in self._entries for n in e.rows], np.int64)
        self._sizes = self._index.take_sizes(self._entries, self._places)
        self._hidden: dict[str, np.ndarray] = {}
        self._rows, self._masks = self._stored_rows, None
        if chooser is not None:
            self._catalog.check_present(chooser.bind(self._catalog.layouts))
            scans = in_parallel(chooser.masks, self._entries, workers, "Filtering rows", "file")
            self._masks = [mask for masks in scans for mask in masks]
            self._rows = np.array([mask.kept for mask in self._masks], np.int64)

    def __repr__(self) -> str:
        return self._call

    def groups(self, columns: Sequence[str]) -> Groups:
        stated = self._footer_groups(columns)
        text = [name for name in columns if self.schema[name].is_text]
        if unsampled := [name for name in text if name not in self._hidden]:
            self._hidden |= self._hidden_bytes(unsampled)
        return replace(stated, nbytes=sum((self._hidden[name] for name in text), stated.nbytes))

    def _hidden_bytes(self, columns: Sequence[str]) -> dict[str, np.ndarray]:
        """By how much each group's text outgrows what the footers show, as a dictionary can."""
        stated = {name: self._footer_groups([name]) for name in columns}
        kinds = [(name, *kind) for name in columns for kind in kinds_and_samples(stated[name])]

        def growth(sample: tuple[str, int]) -> float:
            name, group = sample
            own = stated[name]
            rows, longest = int(own.rows[group]), int(own.cursor_bytes[group])
            tables = self.read(group, [name], 0, rows, _SAMPLE_CHUNK_ROWS, longest)
            with contextlib.closing(tables):
                mean = mean_row_bytes(table.columns[name] for table in tables)
            return mean * rows / max(int(own.nbytes[group]), 1)

        samples = [(name, group) for name, _, picked in kinds for group in picked]
        found = in_parallel(growth, samples, self._workers, "Sampling text", "sample")
        growths = dict(zip(samples, found, strict=True))
        hidden = {name: np.zeros_like(self._rows) for name in columns}
        for name, members, picked in kinds:
            excess = max(1, *(growths[name, group] for group in picked)) - 1
            hidden[name][members] = stated[name].nbytes[members] * excess
        return hidden

    def _footer_groups(self, columns: Sequence[str]) -> Groups:
        places = [self._places[name] for name in columns]
        nbytes, cursor_bytes = self._sizes[:, places].astype(np.int64).sum(axis=1).T
        share = self._rows / np.maximum(self._stored_rows, 1)
        return Groups(self._rows, np.ceil(nbytes * share).astype(np.int64), cursor_bytes.copy())

    def read(
        self,
        group: int,
        columns: Sequence[str],
        start: int,
        stop: int,
        chunk_rows: int,
        text_row_bytes: int = _TEXT_ROW_BYTES,
    ) -> Generator[Table, None, None]:
        if start >= stop:
            return
        entry, group_in_file = self._locate(group)
        keys, where = self._partitions.of(entry.file), entry.file.label
        reading = self._catalog.reading(entry.layout, keys, columns)
        if not reading.physical:
            for at in range(start, stop, chunk_rows):
                yield reading.table(None, keys, min(chunk_rows, stop - at), where)
            return

        mask = Mask(0) if self._masks is None else self._masks[group]
        stored_rows = int(self._stored_rows[group])
        nbytes = sum(self._sizes[group, [self._places[name] for name in columns], 0].tolist())
        has_text = any(at and convert.leaf.kind == "text" for convert, at in reading.converters)
        batches = decode(
            self._index,
            entry,
            group_in_file,
            reading.physical,
            mask.span(start, stop),
            -(-chunk_rows * stored_rows // int(self._rows[group])),
            max(nbytes / stored_rows, text_row_bytes if has_text else 0),
        )
        with contextlib.closing(batches):
            for first_row, batch in batches:
                kept = None if batch is None else mask.apply(batch, first_row)
                yield reading.table(kept, keys, 0 if kept is None else len(kept), where)

    def read_small(
        self, groups: Sequence[int], rows: Sequence[int], columns: Sequence[str]
    ) -> Iterator[Table]:
        """Converting many groups at once saves most of the Python that each would cost."""
        places = list(map(self._locate, groups))
        first = places[0][0]
        keys = self._partitions.of(first.file)
        reading = self._catalog.reading(first.layout, keys, columns)
        alike = all(
            entry.layout is first.layout and self._partitions.of(entry.file) == keys
            for entry, _ in places
        )
        if alike and reading.physical and self._masks is None and not self.concurrent_reads:
            # Whatever fails here fails again below, with the name of the file and the column.
            with contextlib.suppress(OSError, ValueError, pa.ArrowException):
                batch = decode_together(self._index, places, reading.physical)
                return iter([reading.table(batch, keys, len(batch), "")])
        return super().read_small(groups, rows, columns)

    def _locate(self, group: int) -> tuple[Entry, int]:
        """A row group's file, and its number within that."""
        number = self._entry_of[group]
        return self._entries[number], int(group - self._first_group[number])

    def identity(self) -> dict[str, str]:
        files = _digest(
            part for e in self._entries for part in (e.digest, repr(e.file.keys()).encode())
        )
        if self._masks is None:
            return {"files": files, "filter": "none"}
        kept = _digest(part for mask in self._masks for part in (b"%d" % mask.kept, mask.bits))
        return {"files": files, "filter": kept}

    def version(self) -> str:
        """Differs whenever the decoded values might: the key of a cache on disk."""
        fills = self.fill_null
        facts = [self.identity(), sorted(fills.items()) if hasattr(fills, "items") else fills]
        for entry in self._entries:
            file = entry.file
            if entry.stamp[1] == str(None):  # its file system gives neither a tag nor a time
                return super().version()
            # Archives and `cp -p` set a file's mtime, but nothing can set its ctime.
            changed = os.stat(file.path).st_ctime_ns if file.store.is_local else None
            facts.append((file.label, changed, entry.stamp, self._partitions.of(file)))
        return _digest(repr(fact).encode() for fact in facts)


def _as_names(columns: Any) -> list[str] | None:
    if columns is None:
        return None
    names = [columns] if isinstance(columns, str) else list(columns)
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError(f"columns must be one or more names, or None for all, not {columns!r}")
    return names


def _call(places: list[str]) -> str:
    first = repr(without_secrets(places[0]))
    more = f"[{first}, and {len(places) - 1} more]"
    return f"read_parquet({more if len(places) > 1 else first})"


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(len(part).to_bytes(8, "little") + part)
    return digest.hexdigest()[:24]
