"""Two questions about a column that its footers can't answer, settled by a look at its values."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from torch_ragged.io.arrays import Converter
from torch_ragged.io.cursor import decode
from torch_ragged.io.index import Entry, Index
from torch_ragged.io.leaves import Leaf
from torch_ragged.io.text import to_objects
from torch_ragged.schema import Field
from torch_ragged.table import Lists

_NUMBER_LIST = re.compile(r"\s*\[([-+.,\[\]\s\deE]|null|NaN)*")
_SAMPLE_ROWS = 64


def needs_probe(leaf: Leaf, field: Field) -> bool:
    is_json = leaf.extension == "arrow.json" and not field.depth
    return not field.problem and (is_json or (leaf.kind == "float" and field.is_integer))


def probe(name: str, field: Field, entries: Sequence[Entry], index: Index) -> Field:
    """The field as the values in these files, those that `needs_probe` picked, show it to be."""
    try:
        if field.is_text:
            return _json_text(name, field, entries[0], index)
        # Floats beside integers: whole numbers that pandas saved as floats, or real fractions?
        for entry in entries:
            for values in _innermost(name, entry, index, 2**16):
                if (np.isinf(values) | (np.trunc(values) != values) & ~np.isnan(values)).any():
                    return replace(field, dtype=torch.float64)
    except (OSError, ValueError) as error:
        return replace(field, problem=str(error))
    return field


def _json_text(name: str, field: Field, entry: Entry, index: Index) -> Field:
    for text in _innermost(name, entry, index, _SAMPLE_ROWS):
        sample = [value for value in to_objects(text, str) if value not in (None, "null")]
        if sample and all(map(_NUMBER_LIST.fullmatch, sample)):
            problem = (
                f"Column {name!r} of {entry.file.label} holds lists saved as JSON text, as "
                "fastparquet does. Save them as real lists, with to_parquet(engine='pyarrow')."
            )
            return replace(field, problem=problem)
        if sample:
            break
    return field


def _innermost(name: str, entry: Entry, index: Index, chunk_rows: int) -> Iterator[Any]:
    leaf, physical = entry.layout.leaves[name], list(entry.layout.physical[name])
    convert = Converter(name, leaf, leaf.field, None)
    for group, rows in enumerate(entry.rows):
        for _, batch in decode(index, entry, group, physical, range(rows), chunk_rows, 512):
            column = convert(batch.column(0), entry.file.label)  # type: ignore[union-attr]
            while isinstance(column, Lists):
                column = column.values
            yield column
