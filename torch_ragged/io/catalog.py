"""The columns of a set of Parquet files, and how each file's arrays become them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from torch_ragged.io.arrays import Converter
from torch_ragged.io.footers import Layout
from torch_ragged.io.hive import Key, Partitions, constant
from torch_ragged.io.index import Entry, Index
from torch_ragged.io.leaves import Leaf, find, is_pandas_index, leaves_of, null_leaf
from torch_ragged.io.nulls import check_fills, fill_for, may_be_absent
from torch_ragged.io.probes import needs_probe, probe
from torch_ragged.io.unify import absence, unify
from torch_ragged.schema import Field, Schema
from torch_ragged.table import Table


@dataclass(frozen=True)
class Reading:
    converters: list[tuple[Converter, str | None]]  # each with its Arrow column, if it has one
    physical: list[int]

    def table(
        self, batch: pa.RecordBatch | None, keys: dict[str, Key], rows: int, where: str
    ) -> Table:
        """A column that the batch does not hold is a folder key, or else all null."""
        arrays = {} if batch is None else dict(zip(batch.schema.names, batch.columns, strict=True))
        columns = {}
        for convert, stored in self.converters:
            if (array := arrays.get(stored)) is None:
                array = constant(keys.get(convert.name) if rows else None, rows)
            columns[convert.name] = convert(array, where)
        return Table(columns, rows)


class Catalog:
    """`schema` has the columns that were asked for, or else all that a user would expect."""

    def __init__(
        self,
        entries: Sequence[Entry],
        asked: Sequence[str] | None,
        fill_null: Any,
        partitions: Partitions,
        index: Index,
    ) -> None:
        self._fill_null, self._partitions = fill_null, partitions
        self._readings: dict[tuple[Any, ...], Reading] = {}
        # Writers guess the types of a file with no rows, so it has no say.
        entries = [entry for entry in entries if sum(entry.rows)] or entries
        samples: dict[tuple[Layout, tuple[str, ...]], str] = {}
        for entry in entries:
            if (kind := (entry.layout, tuple(partitions.of(entry.file)))) not in samples:
                samples[kind] = entry.file.label
        self._samples = samples
        self.layouts = list(dict.fromkeys(layout for layout, _ in samples))

        whole = unify([(file, self._leaves(*kind)) for kind, file in samples.items()], fill_null)
        names = self._listed(whole) if asked is None else whole.resolve(asked)
        self.schema = Schema({n: self._probed(n, whole[n], entries, index) for n in names})
        check_fills(fill_null, whole | self.schema)
        if asked is not None:
            self.schema.check_readable(names)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_readings": {}}

    def reading(self, layout: Layout, keys: Iterable[str], columns: Sequence[str]) -> Reading:
        """How to read `columns` from files that have this layout and these folder keys."""
        kind = (layout, tuple(keys), tuple(columns))
        if (reading := self._readings.get(kind)) is None:
            leaves, reading = self._leaves(layout, keys), Reading([], [])
            for name in columns:
                leaf, field = find(leaves, name) or null_leaf(name), self.schema[name]
                convert = Converter(name, leaf, field, fill_for(self._fill_null, name, field))
                physical = layout.physical.get(leaf.name, ())
                reading.converters.append((convert, leaf.path[0] if physical else None))
                reading.physical.extend(physical)
            reading.physical[:] = sorted(set(reading.physical))
            self._readings[kind] = reading
        return reading

    def check_present(self, names: Iterable[str]) -> None:
        """Refuse Arrow columns, asked for or not, that some file lacks."""
        for name in names:
            if not may_be_absent(self._fill_null, name, self.schema.get(name, Field(bytes))):
                for (layout, keys), file in self._samples.items():
                    if name not in layout.physical_of_whole and name not in keys:
                        raise ValueError(absence(name, file))

    def _leaves(self, layout: Layout, keys: Iterable[str]) -> dict[str, Leaf]:
        """A column in the file wins over a folder key of the same name."""
        types = self._partitions.types
        extra = {k: leaves_of(pa.field(k, types[k]))[0] for k in keys if k not in layout.leaves}
        return layout.leaves | extra

    def _listed(self, whole: Schema) -> tuple[str, ...]:
        unlisted = self._partitions.types.keys() - self._partitions.below_root
        unlisted -= {name for layout in self.layouts for name in layout.leaves}
        return tuple(name for name in whole if name not in unlisted and not is_pandas_index(name))

    def _probed(self, name: str, field: Field, entries: Sequence[Entry], index: Index) -> Field:
        held = (layout for layout in self.layouts if name in layout.leaves)
        unsure = {layout for layout in held if needs_probe(layout.leaves[name], field)}
        if not unsure:
            return field
        return probe(name, field, [entry for entry in entries if entry.layout in unsure], index)
