"""Parquet files as a source of rows."""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from torch_ragged.io.arrays import Converter
from torch_ragged.io.cursor import decode
from torch_ragged.io.files import as_places, discover
from torch_ragged.io.footers import Layout
from torch_ragged.io.hive import Partitions, constant
from torch_ragged.io.index import Entry, Index, in_parallel
from torch_ragged.io.leaves import Leaf, find, is_pandas_index, leaves_of
from torch_ragged.io.masks import Mask
from torch_ragged.io.nulls import check_fill_type, check_fills, fill_for, may_be_absent
from torch_ragged.io.probes import needs_probe, probe
from torch_ragged.io.source import Source
from torch_ragged.io.stores import without_secrets
from torch_ragged.io.unify import absence, unify
from torch_ragged.plan.groups import Groups
from torch_ragged.schema import Field, Schema
from torch_ragged.table import Table

_REMOTE_READS = 16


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
        if threads is not None and (type(threads) is not int or threads < 1):
            raise ValueError(f"threads must be a positive integer or None, not {threads!r}")
        self.fill_null, self.threads = fill_null, threads
        asked, places = _as_names(columns), as_places(source)
        self._call = _call(places)
        files = discover(places, filesystem)
        self.concurrent_reads = 0 if all(file.store.is_local for file in files) else _REMOTE_READS
        self._index, self._partitions = Index(asked), Partitions(files)
        self._converters: dict[Any, Converter] = {}

        chooser, candidates = None, files
        if filter is not None:
            from torch_ragged.io.filters import Filter

            chooser = Filter(filter, self._index, self._partitions)
            candidates = chooser.candidates(files)
        workers = 2 * self.concurrent_reads or threads or min(os.cpu_count() or 1, 4)
        # If no file is left, the first still gives the schema.
        opened = candidates or files[:1]
        self._entries: list[Entry] = list(
            in_parallel(self._index.read, opened, workers, "Reading footers", "file")
        )
        # Writers guess the types of a file with no rows, so it has no say.
        typed = [entry for entry in self._entries if sum(entry.rows)] or self._entries
        self.schema = self._schema(typed, asked)

        counts = [len(entry.rows) for entry in self._entries]
        self._entry_of = np.repeat(np.arange(len(counts)), counts)
        self._first_group = np.cumsum([0, *counts])
        self._stored_rows = np.array([n for e in self._entries for n in e.rows], np.int64)
        self._sizes = self._gather_sizes()
        self._rows, self._masks = self._stored_rows, None
        if chooser is not None:
            self._check_present(chooser.bind(dict.fromkeys(e.layout for e in typed)), typed)
            scans = in_parallel(chooser.masks, self._entries, workers, "Filtering rows", "file")
            self._masks = [mask for masks in scans for mask in masks]
            self._rows = np.array([mask.kept for mask in self._masks], np.int64)

    def __repr__(self) -> str:
        return self._call

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_converters": {}}

    def groups(self, columns: Sequence[str]) -> Groups:
        places = [self._places[name] for name in columns]
        nbytes, cursor_bytes = self._sizes[:, places].astype(np.int64).sum(axis=1).T
        share = self._rows / np.maximum(self._stored_rows, 1)
        return Groups(self._rows, np.ceil(nbytes * share).astype(np.int64), cursor_bytes.copy())

    def read(
        self, group: int, columns: Sequence[str], start: int, stop: int, chunk_rows: int
    ) -> Iterator[Table]:
        if start >= stop:
            return
        number = self._entry_of[group]
        entry = self._entries[number]
        layout, where, keys = entry.layout, entry.file.label, self._partitions.of(entry.file)
        converters = [self._converter(layout, name, name in keys) for name in columns]
        physical = sorted({at for c in converters for at in layout.physical.get(c.leaf.name, ())})

        def table(arrays: dict[str, pa.Array], rows: int) -> Table:
            converted = {}
            for convert in converters:
                stored = convert.leaf.name in layout.physical
                array = (
                    arrays[convert.leaf.path[0]]
                    if stored
                    else constant(keys.get(convert.name), rows)
                )
                converted[convert.name] = convert(array, where)
            return Table(converted, rows)

        if not physical:
            for at in range(start, stop, chunk_rows):
                yield table({}, min(chunk_rows, stop - at))
            return
        mask = Mask(0) if self._masks is None else self._masks[group]
        stored_rows = int(self._stored_rows[group])
        nbytes = self._sizes[group, [self._places[name] for name in columns], 0].sum()
        batches = decode(
            self._index,
            entry,
            int(group - self._first_group[number]),
            physical,
            mask.span(start, stop),
            -(-chunk_rows * stored_rows // int(self._rows[group])),
            nbytes / stored_rows,
        )
        with contextlib.closing(batches):  # type: ignore[type-var]
            for first_row, batch in batches:
                if batch is None:
                    yield table(_EMPTY, 0)
                    continue
                batch = mask.apply(batch, first_row)
                yield table(dict(zip(batch.schema.names, batch.columns, strict=True)), len(batch))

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
        facts += [(entry.stamp, self._partitions.of(entry.file)) for entry in self._entries]
        return _digest(repr(fact).encode() for fact in facts)

    def _schema(self, entries: Sequence[Entry], asked: list[str] | None) -> Schema:
        kinds: dict[Any, Entry] = {}
        for entry in entries:
            kinds.setdefault((entry.layout, *self._partitions.of(entry.file)), entry)
        parts = [
            (entry.file.label, layout.leaves | self._key_leaves(layout, keys))
            for (layout, *keys), entry in kinds.items()
        ]
        whole = unify(parts, self.fill_null)
        layouts = {layout for layout, *_ in kinds}
        unlisted = self._partitions.types.keys() - self._partitions.below_root
        unlisted -= {name for layout in layouts for name in layout.leaves}
        names = [name for name in whole if name not in unlisted and not is_pandas_index(name)]
        fields = {name: whole[name] for name in (names if asked is None else whole.resolve(asked))}
        for name, field in fields.items():
            unsure = {k for k in layouts if name in k.leaves and needs_probe(k.leaves[name], field)}
            if unsure:
                files = [entry for entry in entries if entry.layout in unsure]
                fields[name] = probe(name, field, files, self._index)
        schema = Schema(fields)
        check_fills(self.fill_null, whole | fields)
        if asked is not None:
            schema.check_readable(schema)
        self._places = {name: at for at, name in enumerate(schema)}
        return schema

    def _key_leaves(self, layout: Layout, keys: Iterable[str]) -> dict[str, Leaf]:
        """A column in the file wins over a folder key of the same name."""
        types = self._partitions.types
        return {k: leaves_of(pa.field(k, types[k]))[0] for k in keys if k not in layout.leaves}

    def _converter(self, layout: Layout, name: str, is_key: bool) -> Converter:
        if (converter := self._converters.get((layout, name, is_key))) is None:
            field = self.schema[name]
            leaf = find(layout.leaves, name) or self._key_leaves(layout, [name] * is_key).get(name)
            leaf = leaf or leaves_of(pa.field(name, pa.null()))[0]
            converter = Converter(name, leaf, field, fill_for(self.fill_null, name, field))
            self._converters[layout, name, is_key] = converter
        return converter

    def _gather_sizes(self) -> np.ndarray:
        """[row group, column, 2], moved out of the entries."""
        sizes = np.zeros((len(self._stored_rows), len(self.schema), 2), np.float32)
        sizes[:, :, 0] = 8 * self._stored_rows[:, None]  # for columns that a file does not store
        by_layout: dict[Layout, list[int]] = {}
        for number, entry in enumerate(self._entries):
            by_layout.setdefault(entry.layout, []).append(number)
        for layout, numbers in by_layout.items():
            places = np.array([self._places.get(n, -1) for n in self._index.wanted(layout)], int)
            groups = np.flatnonzero(np.isin(self._entry_of, numbers))
            packed = b"".join(self._entries[number].sizes for number in numbers)
            own = np.frombuffer(packed, np.float32).reshape(len(groups), len(places), 2)
            sizes[np.ix_(groups, places[places >= 0])] = own[:, places >= 0]
        for entry in self._entries:
            entry.sizes = b""
        return sizes

    def _check_present(self, names: Sequence[str], entries: Sequence[Entry]) -> None:
        for entry in entries:
            for name in names:
                present = name in entry.layout.physical_of_whole
                if not (present or name in self._partitions.of(entry.file)) and not may_be_absent(
                    self.fill_null, name, self.schema.get(name, Field(bytes))
                ):
                    raise ValueError(absence(name, entry.file.label))


class _Empty(dict[str, pa.Array]):
    def __missing__(self, name: str) -> pa.Array:
        return pa.nulls(0)


_EMPTY = _Empty()


def _as_names(columns: Any) -> list[str] | None:
    if columns is None:
        return None
    names = [columns] if isinstance(columns, str) else list(columns)
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError(f"columns must be one or more names, or None for all, not {columns!r}")
    return sorted(names) if isinstance(columns, set | frozenset) else names


def _call(places: list[str]) -> str:
    first = repr(without_secrets(places[0]))
    more = f"[{first}, and {len(places) - 1} more]"
    return f"read_parquet({more if len(places) > 1 else first})"


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(len(part).to_bytes(8, "little") + part)
    return digest.hexdigest()[:24]
