"""Sources read back as plain Python values."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from torch_ragged.io.exact import widen_bfloat16
from torch_ragged.io.text import to_objects
from torch_ragged.table import Lists, Text


def write(path, data, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(data), path, **options)
    return path


def plain(column, field, depth=None):
    """A column's rows, with None for NaN, after checking that it has the field's form."""
    depth = field.depth if depth is None else depth
    if depth:
        assert isinstance(column, Lists)
        assert column.starts.dtype == column.stops.dtype == np.int64
        items = plain(column.values, field, depth - 1)
        return [items[a:b] for a, b in zip(column.starts, column.stops, strict=True)]
    if field.is_text:
        assert isinstance(column, Text)
        return to_objects(column, field.dtype).tolist()
    assert (column.dtype, column.shape[1:]) == (field.storage, field.shape)
    assert column.flags.c_contiguous and column.dtype.type is field.storage.type
    return no_nan((widen_bfloat16(column) if field.dtype == torch.bfloat16 else column).tolist())


def no_nan(value):
    if isinstance(value, list):
        return [no_nan(item) for item in value]
    return None if isinstance(value, float) and math.isnan(value) else value


def collect(tables, schema, columns):
    rows = {name: [] for name in columns}
    for table in tables:
        assert list(table.columns) == list(columns)
        for name in columns:
            assert len(table.columns[name]) == len(table)
            rows[name] += plain(table.columns[name], schema[name])
    return rows


def read(source, columns=None, chunk_rows=1000):
    columns = list(source.schema) if columns is None else columns
    source.schema.check_readable(columns)
    groups = source.groups(columns)
    tables = [
        table
        for group, rows in enumerate(groups.rows.tolist())
        for table in source.read(group, columns, 0, rows, chunk_rows)
    ]
    assert sum(map(len, tables)) == groups.num_rows
    return collect(tables, source.schema, columns)


def read_stream(stream, columns=None):
    opened = stream.open()
    columns = list(opened.schema) if columns is None else columns
    opened.schema.check_readable(columns)
    return collect(opened.read(columns), opened.schema, columns)


def types(source):
    return {name: str(field) for name, field in source.schema.items()}
