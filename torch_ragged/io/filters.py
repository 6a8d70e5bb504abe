"""`filter=`: which rows of each row group are kept, found once, up front.

Imported only when there is a filter, since pyarrow's dataset layer is slow to load.
"""

import contextlib
import functools
import operator
from collections.abc import Container, Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from pyarrow import acero, fs

from torch_ragged.io.arrays import Converter
from torch_ragged.io.cursor import decode
from torch_ragged.io.files import File
from torch_ragged.io.footers import Layout, statistics
from torch_ragged.io.hive import Partitions
from torch_ragged.io.index import Entry, Index
from torch_ragged.io.leaves import leaves_of
from torch_ragged.io.masks import Mask, without_views
from torch_ragged.schema import Field, Schema

_SCAN_ROWS = 2**18
_WORTH_REASONING_ROWS = 4096  # a smaller file is scanned in less time than its statistics take
_FLAG = leaves_of(pa.field("", pa.bool_()))[0]
_FLAGS = Converter("", _FLAG, _FLAG.field, fill=False)


class Filter:
    """An expression, bound to each file's own types."""

    def __init__(self, expression: Any, index: Index, partitions: Partitions) -> None:
        if not isinstance(expression, pc.Expression):
            raise TypeError(
                "filter must be a pyarrow expression, such as pyarrow.compute.field('label') > 0, "
                f"not {type(expression).__name__}"
            )
        if "FieldPath(" in str(expression):
            raise ValueError("The filter must name its columns: their order may differ by file.")
        self._expression, self._index, self._partitions = expression, index, partitions
        self._types: dict[str, pa.DataType] = {}

    def candidates(self, files: Sequence[File]) -> list[File]:
        """The files that their folder names do not rule out. The others are never opened."""
        keys = self._partitions.types
        if not any(name in str(self._expression) for name in keys):
            return list(files)
        kept = self._not_ruled_out(files, keys, keys) if self._binds(keys) else files
        stored: dict[str, pa.DataType] = {}
        with contextlib.suppress(OSError, ValueError):  # it may be one that is ruled out
            stored = _types_of(self._index.read((kept or files)[0]).layout)
        # A column in the files wins over a key. Its statistics will rule out what they can.
        only_keys = keys.keys() - stored.keys()
        if not self._binds(keys | stored):
            return list(files)
        return self._not_ruled_out(files, keys | stored, only_keys)

    def _not_ruled_out(
        self, files: Sequence[File], types: dict[str, pa.DataType], keys: Container[str]
    ) -> list[File]:
        folders = [file.path.rpartition("/")[0] for file in files]
        samples = dict(zip(folders, files, strict=True))
        known = [self._known_from_path(file, keys) for file in samples.values()]
        possible = dict(zip(samples, self._possible(types, known), strict=True))
        return [file for file, folder in zip(files, folders, strict=True) if possible[folder]]

    def bind(self, layouts: Iterable[Layout]) -> list[str]:
        """Check the expression against the data's columns, and return those that it uses."""
        types: dict[str, pa.DataType] = {}
        for own in [*map(_types_of, layouts), self._partitions.types]:
            types |= {n: t for n, t in own.items() if types.get(n, pa.null()) == pa.null()}
        try:
            result = self._evaluate(pa.schema(types).empty_table())
        except pa.ArrowException as error:
            reason = str(error).split("\n")[0]
            if "No match for FieldRef.Name(" in reason:
                name = reason.partition("Name(")[2].partition(") in ")[0]
                try:
                    Schema(dict.fromkeys(types, Field(bytes))).resolve(name)
                except ValueError as unknown:
                    reason = f"{unknown} Refer to a struct's field as field('parent', 'child')"
            raise ValueError(f"The filter does not fit the data: {reason}.") from None
        if result.type != pa.bool_():
            raise ValueError(f"The filter must be true or false for a row, not {result.type}.")
        # An expression does not list its columns: they are those that it can't do without.
        text = str(self._expression)
        for name in list(types):
            rest = {other: type_ for other, type_ in types.items() if other != name}
            if name not in text or self._binds(rest):
                types = rest
        self._types = types
        return list(types)

    def masks(self, entry: Entry) -> list[Mask]:
        """One for each row group of the file."""
        layout, keys = entry.layout, self._partitions.of(entry.file)
        stored = _types_of(layout, self._types)
        own = {name: type_ for name, type_ in stored.items() if type_ != pa.null()}
        fixed = {n: pa.scalar(keys.get(n)).cast(t) for n, t in self._types.items() if n not in own}
        if not sum(entry.rows):
            return [Mask.uniform(0, True) for _ in entry.rows]
        if any(own[name] != self._types[name] for name in own) and not self._binds(
            self._types | own
        ):
            raise ValueError(
                f"The filter does not fit {entry.file.label}, where its columns are "
                f"{ {name: str(type_) for name, type_ in own.items()} }. Give them one type."
            )
        if not own:
            keep = bool(self._flags({}, fixed, 1)[0])
            return [Mask.uniform(rows, keep) for rows in entry.rows]
        physical = sorted(at for name in own for at in layout.physical_of_whole[name])
        possible = self._possible(self._types | own, self._known_from_statistics(entry, own))
        masks = []
        for group, rows in enumerate(entry.rows):
            if not (rows and possible[group]):
                masks.append(Mask.uniform(rows, False))
                continue
            # No size is known for these columns: a cautious guess, which the cursor corrects.
            batches = decode(self._index, entry, group, physical, range(rows), _SCAN_ROWS, 512)
            with contextlib.closing(batches):
                flags = [
                    self._flags({n: _as(batch[n], t) for n, t in own.items()}, fixed, len(batch))
                    for _, batch in batches
                    if batch is not None
                ]
            masks.append(Mask.of(np.concatenate(flags)))
        return masks

    def _flags(self, columns: dict[str, Any], fixed: dict[str, Any], rows: int) -> np.ndarray:
        columns = columns | {name: pa.repeat(value, rows) for name, value in fixed.items()}
        table = pa.table(columns or {"": pa.nulls(rows)})
        return _FLAGS(self._evaluate(table).combine_chunks(), "the filter")  # type: ignore[return-value]

    def _evaluate(self, table: pa.Table) -> pa.ChunkedArray:
        rows = acero.Declaration("table_source", acero.TableSourceNodeOptions(table))
        plan = acero.Declaration("project", acero.ProjectNodeOptions([self._expression]), [rows])
        return plan.to_table(use_threads=False).column(0)

    def _binds(self, types: dict[str, pa.DataType]) -> bool:
        try:
            ds.InMemoryDataset([], pa.schema(types)).scanner(columns={"": self._expression})
        except pa.ArrowException:
            return False
        return True

    def _possible(self, types: dict[str, Any], known: list[list[pc.Expression]]) -> list[bool]:
        """For each set of facts, whether a row could pass. Arrow reasons; nothing is read."""
        if not any(known):
            return [True] * len(known)
        parts = ds.FileSystemDataset.from_paths(
            [str(at) for at in range(len(known))],
            pa.schema(types),
            ds.ParquetFileFormat(),
            fs.LocalFileSystem(),
            [functools.reduce(operator.and_, facts, pc.scalar(True)) for facts in known],
        )
        try:
            passed = {part.path for part in parts.get_fragments(self._expression)}
        except pa.ArrowException:  # it can't compare these types ahead; the scan still can
            return [True] * len(known)
        return [str(at) in passed for at in range(len(known))]

    def _known_from_path(self, file: File, keys: Container[str]) -> list[pc.Expression]:
        return [
            pc.field(name).is_null() if key is None else pc.field(name) == key
            for name, key in self._partitions.of(file).items()
            if name in keys
        ]

    def _known_from_statistics(
        self, entry: Entry, own: dict[str, pa.DataType]
    ) -> list[list[pc.Expression]]:
        known: list[list[pc.Expression]] = [[] for _ in entry.rows]
        if entry.file.store.is_local and sum(entry.rows) < _WORTH_REASONING_ROWS:
            return known
        footer = self._index.footer(entry.file)
        for name, type_ in own.items():
            for group, facts in compress(enumerate(known), entry.rows):
                found = statistics(footer, group, entry.layout.physical_of_whole[name][0])
                if found is not None and (bounds := _bounds(found, type_)) is not None:
                    column = pc.field(name)
                    limits = [column >= bounds[0], column <= bounds[1]]
                    nullable = found.null_count != 0
                    facts += [limit | column.is_null() if nullable else limit for limit in limits]
        return known


def _as(array: pa.Array, type_: pa.DataType) -> pa.Array:
    return array if array.type == type_ else array.cast(type_)


def _types_of(layout: Layout, names: Iterable[str] | None = None) -> dict[str, pa.DataType]:
    stored = layout.physical_of_whole
    present = stored if names is None else [name for name in names if name in stored]
    schema = layout.schema
    return {
        n: without_views(schema.field(schema.get_all_field_indices(n)[0])).type for n in present
    }


def _bounds(known: Any, type_: pa.DataType) -> tuple[pa.Scalar, pa.Scalar] | None:
    """Floats have none, since their statistics say nothing of NaN."""
    if not known.has_min_max or known.physical_type == "INT96":
        return None
    if pa.types.is_timestamp(type_) or type_ == pa.date32():
        return pa.scalar(known.min_raw, type_), pa.scalar(known.max_raw, type_)
    if pa.types.is_integer(type_) or type_ in (pa.bool_(), pa.string(), pa.large_string()):
        with contextlib.suppress(UnicodeDecodeError):  # writers cut long text anywhere
            return pa.scalar(known.min, type_), pa.scalar(known.max, type_)
    return None
