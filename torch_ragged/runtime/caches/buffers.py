"""A column as a few flat arrays that can be appended to, and back.

They are `offsets_0`, `offsets_1`, ... for each level of lists, outermost first, and `values`.
Text is one more level, over bytes, and has `nulls`. Bools are stored as bytes.
"""

import math
from collections import Counter
from collections.abc import Generator, Mapping, Sequence
from typing import Any

import numpy as np

from torch_ragged.io.source import Source
from torch_ragged.ops import cpu
from torch_ragged.runtime.scan import scan
from torch_ragged.schema import Field
from torch_ragged.table import Lists, Text

Buffers = Mapping[str, np.ndarray]
Additions = dict[tuple[str, str], list[np.ndarray]]  # by column and buffer

_BYTE, _INDEX = np.dtype(np.uint8), np.dtype(np.int64)


def buffer_dtypes(field: Field) -> dict[str, np.dtype]:
    dtypes = {f"offsets_{level}": _INDEX for level in range(field.depth + field.is_text)}
    if field.is_text:
        return {**dtypes, "values": _BYTE, "nulls": _BYTE}
    return {**dtypes, "values": _BYTE if field.storage.kind == "b" else field.storage}


def split(column: Any) -> dict[str, np.ndarray]:
    buffers: dict[str, np.ndarray] = {}
    nulls = {}
    while isinstance(column, Lists | Text):
        if isinstance(column, Text):
            flags = np.zeros(len(column), bool) if column.nulls is None else column.nulls
            column, nulls = column.data, {"nulls": flags.view(_BYTE)}
        column, buffers[f"offsets_{len(buffers)}"] = column.flatten()
    values = column.ravel()
    return {**buffers, "values": values.view(_BYTE) if values.dtype == bool else values, **nulls}


def assemble(field: Field, rows: int, buffers: Buffers) -> Any:
    """The column, as views. Kernels check no bounds, so any misfit is a ValueError here."""
    if {name: buffer.dtype for name, buffer in buffers.items()} != buffer_dtypes(field):
        raise ValueError(f"the buffers are not those of {field}")
    levels = [buffers[f"offsets_{level}"] for level in range(field.depth + field.is_text)]
    for offsets in levels:
        if len(offsets) != rows + 1:
            raise ValueError("the offsets are not one for each row")
        first, rows, longest = cpu.summarize(offsets)
        if first != 0 or longest < 0:
            raise ValueError("the offsets do not rise from 0")
    column: Any = buffers["values"]
    if len(column) != rows * math.prod(field.shape):
        raise ValueError("the values do not fit the offsets")
    if field.is_text:
        data = Lists.from_offsets(column, levels.pop())
        nulls = buffers["nulls"].view(bool).reshape(len(data))
        column = Text(data, nulls if nulls.any() else None)
    else:
        column = column.view(field.storage).reshape(rows, *field.shape)
    for offsets in reversed(levels):
        column = Lists.from_offsets(column, offsets)
    return column


def decode(source: Source, columns: Sequence[str]) -> Generator[Additions, None, None]:
    """What to append to each buffer, a few tens of MB at a time. The first step names them all."""
    yield {
        (name, buffer): [np.zeros(int(buffer.startswith("offsets")), dtype)]
        for name in columns
        for buffer, dtype in buffer_dtypes(source.schema[name]).items()
    }
    items: Counter[tuple[str, str]] = Counter()
    source.prepare(columns)
    with scan(source, columns, "Caching") as windows:
        for chunks in windows:
            additions: Additions = {}
            for name, parts in chunks.items():
                for buffers in map(split, parts):
                    for buffer, array in buffers.items():
                        if buffer.startswith("offsets"):
                            before = items[name, buffer]
                            items[name, buffer] += int(array[-1])
                            array = array[1:] + before
                        additions.setdefault((name, buffer), []).append(array)
            yield additions
