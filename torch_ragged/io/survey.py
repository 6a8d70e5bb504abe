"""Counting the nulls and the list lengths of Parquet files, from a sample if they are large."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torch_ragged.io.arrays import Converter
from torch_ragged.io.cursor import decode
from torch_ragged.io.footers import statistics
from torch_ragged.io.hive import constant
from torch_ragged.io.index import Entry, in_parallel
from torch_ragged.io.parquet import ParquetSource
from torch_ragged.table import Lists, Text

# The decoded size of a sample, a few seconds' work. Data of up to twice that is read whole.
_LOCAL_BYTES = 1 << 30
_REMOTE_BYTES = 256 << 20
_FEWEST_PLACES, _MOST_PLACES = 32, 1024
_MOST_CHUNKS = 50_000  # row groups × columns: each costs some Python, however small it is
_CHUNK_ROWS = 1 << 16
_FIRST_ROW_BYTES = 8192  # what a cursor assumes until it has seen some rows


@dataclass(frozen=True)
class Visit:
    """The first `rows` rows of a row group, each of which stands for `weight` rows of the data."""

    group: int
    rows: int
    weight: float = 1


@dataclass
class Tally:
    """One column. `lengths` says how often each length occurs, by level of lists from outside."""

    lengths: list[Counter[int]]
    null_values: int = 0
    null_lists: int = 0
    problem: str | None = None

    def add(self, other: "Tally") -> None:
        for own, more in zip(self.lengths, other.lengths, strict=True):
            own.update(more)
        self.null_values += other.null_values
        self.null_lists += other.null_lists
        self.problem = self.problem or other.problem


@dataclass
class Survey:
    files: int
    file_bytes: int
    group_rows: np.ndarray
    visits: list[Visit]
    tallies: dict[str, Tally] = field(default_factory=dict)

    @property
    def rows(self) -> int:
        return int(self.group_rows.sum())

    @property
    def rows_read(self) -> int:
        return sum(visit.rows for visit in self.visits)

    @property
    def is_sample(self) -> bool:
        return self.rows_read < self.rows


class Surveyor(ParquetSource):
    def survey(self, threads: int, everything: bool = False) -> Survey:
        names = [name for name, found in self.schema.items() if not found.problem]
        groups = self._footer_groups(names)
        budget = _REMOTE_BYTES if self.concurrent_reads else _LOCAL_BYTES
        share = 1.0 if everything else budget / max(int(groups.nbytes.sum()), 1)
        places = min(_MOST_PLACES, max(_FEWEST_PLACES, _MOST_CHUNKS // max(len(names), 1)))
        visits = _visits(groups.rows, share, len(groups.rows) if everything else places)

        sizes = [entry.stamp[0] for entry in self._entries]
        survey = Survey(len(sizes), sum(sizes), groups.rows, visits)
        survey.tallies = {name: self._empty(name) for name in self.schema}
        threads = self.concurrent_reads or threads
        for tallies in in_parallel(
            lambda visit: self._tally(visit, names), visits, threads, "Reading", "row group"
        ):
            for name, tally in tallies.items():
                survey.tallies[name].add(tally)
        if survey.is_sample:
            scalars = [name for name in names if not self.schema[name].depth]
            known: Counter[str] = Counter()
            for nulls in in_parallel(
                lambda e: self._known_nulls(e, scalars), self._entries, threads, "Nulls", "file"
            ):
                known.update(nulls)
            for name, count in known.items():
                survey.tallies[name].null_values = max(survey.tallies[name].null_values, count)
        return survey

    def _empty(self, name: str) -> Tally:
        found = self.schema[name]
        return Tally([Counter() for _ in range(found.depth)], problem=found.problem)

    def _tally(self, visit: Visit, names: Sequence[str]) -> dict[str, Tally]:
        tallies = {name: self._empty(name) for name in names}
        try:
            self._count(visit, tallies)
        except (OSError, ValueError) as error:
            if len(names) > 1:  # find out which columns are to blame
                return {name: self._tally(visit, [name])[name] for name in names}
            tallies[names[0]].problem = str(error)
        return tallies

    def _count(self, visit: Visit, tallies: dict[str, Tally]) -> None:
        entry, group = self._locate(visit.group)
        keys, where = self._partitions.of(entry.file), entry.file.label
        reading = self._catalog.reading(entry.layout, keys, list(tallies))
        stored = []
        for convert, column in reading.converters:
            count = _Counter(convert, tallies[convert.name], visit.weight)
            if column is None:
                count.add(constant(keys.get(convert.name), visit.rows), where)
            else:
                stored.append((count, column))
        if not stored:
            return
        rows = range(visit.rows)
        batches = decode(
            self._index, entry, group, reading.physical, rows, _CHUNK_ROWS, _FIRST_ROW_BYTES
        )
        with contextlib.closing(batches):
            for _, batch in batches:
                for count, column in stored:
                    count.add(batch.column(column), where)  # type: ignore[union-attr]

    def _known_nulls(self, entry: Entry, scalars: Sequence[str]) -> Counter[str]:
        """What folder names and the footer tell. For lists, a footer counts empty ones as null."""
        keys, nulls = self._partitions.of(entry.file), Counter[str]()
        footer = self._index.footer(entry.file)
        groups = [group for group, rows in enumerate(entry.rows) if rows]
        for name in scalars:
            leaf, physical = entry.layout.leaves.get(name), entry.layout.physical.get(name, ())
            if leaf is None or leaf.kind == "null":
                nulls[name] = sum(entry.rows) if leaf or keys.get(name) is None else 0
            elif len(physical) == 1:
                known = (statistics(footer, group, physical[0]) for group in groups)
                nulls[name] = sum(found.null_count or 0 for found in known if found is not None)
        return nulls


def _visits(rows: np.ndarray, share: float, most_places: int) -> list[Visit]:
    """About `share` of the rows, from a random place in each of many equal stretches of the data.

    Parquet can only be read from the start of a row group, so a place stands for its group.
    """
    groups, total = np.flatnonzero(rows).tolist(), int(rows.sum())
    if not groups or (share >= 0.5 and len(groups) <= most_places):
        return [Visit(group, int(rows[group])) for group in groups]
    places = min(max(int(share * len(groups)), _FEWEST_PLACES), most_places)
    stretch = total / places
    picks = (np.arange(places) + np.random.default_rng(0).random(places)) * stretch
    hits = Counter(np.searchsorted(np.cumsum(rows), picks, side="right").tolist())
    visits = []
    for group, count in hits.items():
        taken = min(int(rows[group]), max(1, int(count * stretch * share)))
        visits.append(Visit(group, taken, count * stretch / taken))
    return visits


class _Counter(Converter):
    """Converts a column as a pipe would, so that it fails where a pipe would, and counts."""

    def __init__(self, plain: Converter, tally: Tally, weight: float) -> None:
        super().__init__(plain.name, plain.leaf, plain.field, None if plain.field.is_text else 0)
        self._tally, self._weight = tally, weight

    def add(self, array: pa.Array, where: str) -> None:
        column = self(array, where)
        for level in self._tally.lengths:
            assert isinstance(column, Lists)
            lengths, counts = np.unique(column.lengths, return_counts=True)
            level.update(dict(zip(lengths.tolist(), (counts * self._weight).tolist(), strict=True)))
            column = column.values

    def _column(
        self, array: pa.Array, path: tuple[str, ...], depth: int, shape: tuple[int, ...]
    ) -> Any:
        if depth and not pa.types.is_struct(getattr(array.type, "storage_type", array.type)):
            self._tally.null_lists += array.null_count
        return super()._column(array, path, depth, shape)

    def _numbers(self, array: pa.Array) -> np.ndarray:
        nulls = array.null_count
        if self.field.is_integer and pa.types.is_floating(array.type):  # pandas marks them as NaN
            nulls = pc.is_null(array, nan_is_null=True).true_count
        self._tally.null_values += nulls
        return super()._numbers(array)

    def _text(self, array: pa.Array) -> Text:
        self._tally.null_values += array.null_count
        return super()._text(array)
