"""Tables in memory, as a source and converted to another source's schema."""

import datetime as dt
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

from tests.io.reading import collect, read, types
from torch_ragged.io.memory import TableSource, column_names, conform
from torch_ragged.schema import Field, Schema

ROWS = {"id": [2**53 + 1, 2], "items": [[1, 2], []], "name": ["é", None], "x": [0.5, None]}


@pytest.mark.parametrize("make", [dict, pa.table, pa.record_batch, pd.DataFrame, pl.DataFrame])
def test_every_library_gives_the_same_rows_and_identity(make):
    source = TableSource(make(ROWS))
    assert types(source) == {"id": "int64", "items": "list<int64>", "name": "str", "x": "float64"}
    assert read(source) == read(pickle.loads(pickle.dumps(source))) == ROWS
    assert source.identity() == TableSource(ROWS).identity()


def test_hugging_face_selections_are_honoured():
    datasets = pytest.importorskip("datasets")
    data = datasets.Dataset.from_dict({"id": [1, None, 3], "items": [[1], [], [3, 3]]})
    assert read(TableSource(data.select([2, 0]))) == {"id": [3, 1], "items": [[3, 3], [1]]}
    with pytest.raises(TypeError, match="splits"):
        TableSource(datasets.DatasetDict(train=data))


def test_arrays_and_tensors_keep_their_dtypes():
    source = TableSource(
        {
            "grid": np.arange(8, dtype=np.int16).reshape(2, 2, 2).transpose(0, 2, 1),
            "half": torch.tensor([[0.5], [2.0**100]], dtype=torch.bfloat16, requires_grad=True),
            "ragged": [torch.ones(1, 2), torch.ones(0, 2)],
            "big": [2**64 - 1, 0],
            "name": np.array(["a", "bc"]),
            "time": np.array([1, 2], "datetime64[ms]"),
        }
    )
    assert types(source) == {
        "grid": "int16[2, 2]",
        "half": "bfloat16[1]",
        "ragged": "list<float32[2]>",
        "big": "uint64",
        "name": "str",
        "time": "int64 in ms",
    }
    assert read(source) == {
        "grid": [[[0, 2], [1, 3]], [[4, 6], [5, 7]]],
        "half": [[0.5], [2.0**100]],
        "ragged": [[[1, 1]], []],
        "big": [2**64 - 1, 0],
        "name": ["a", "bc"],
        "time": [1, 2],
    }


def test_a_masked_array_has_nulls():
    masked = np.ma.array([1, 2], mask=[False, True])
    assert read(TableSource({"n": masked}, fill_null=-1)) == {"n": [1, -1]}


def test_pandas_keeps_a_named_index_and_its_missing_values():
    frame = pd.DataFrame({"n": pd.array([1, None], "Int8"), 0: [[1], np.nan]}, index=[5, 3])
    assert read(TableSource(frame, fill_null=0)) == {"n": [1, 0], "0": [[1], []]}
    assert read(TableSource(frame.rename_axis("user")), ["user"]) == {"user": [5, 3]}


def test_a_null_list_hides_the_items_under_it():
    lists = pa.ListArray.from_arrays([0, 1, 3], [1, None, 3], mask=pa.array([False, True]))
    assert read(TableSource({"c": lists})) == {"c": [[1], []]}


def test_columns_are_views_of_the_data():
    numbers = np.arange(10)
    table = pa.table({"c": pa.ListArray.from_arrays([0, 4, 10], numbers)})
    assert np.shares_memory(TableSource(table).resident(["c"]).columns["c"].values, numbers)


def test_groups_and_identity_ignore_chunking_and_notice_one_value():
    rows = {"items": [[row] * (row % 3) for row in range(5000)], "name": ["a", None] * 2500}
    whole = TableSource(pa.table(rows))
    chunked = TableSource(pa.Table.from_batches(pa.table(rows).to_batches(777)))
    one, other = whole.groups(list(rows)), chunked.groups(list(rows))
    assert len(one.rows) > 1
    assert (one.rows.tolist(), one.nbytes.tolist()) == (other.rows.tolist(), other.nbytes.tolist())
    assert read(chunked, chunk_rows=300) == rows
    assert whole.identity() == chunked.identity()
    rows["items"][4001][0] += 1
    assert TableSource(rows).identity() != whole.identity()


@pytest.mark.parametrize("values", [[object(), object()], [1, "a"], [[1], 2], [2**64, 1]])
def test_an_unreadable_column_harms_no_other(values):
    source = TableSource({"id": [1, 2], "odd": values})
    assert read(source, ["id"]) == {"id": [1, 2]}
    with pytest.raises(ValueError, match="Column 'odd' of the table can't be read"):
        read(source)


@pytest.mark.parametrize(
    ("data", "error", "words"),
    [
        ({"a": [1], "b": [1, 2]}, ValueError, "'a' has 1, 'b' has 2"),
        ({"a": 1}, TypeError, "a value for each row"),
        (np.zeros(3), TypeError, "not ndarray"),
        (pl.LazyFrame(ROWS), TypeError, "Collect"),
    ],
)
def test_what_is_not_a_table_is_refused(data, error, words):
    with pytest.raises(error, match=words):
        TableSource(data)


SCHEMA = Schema(
    {
        "id": Field(torch.int32),
        "dwell": Field(torch.float32, 1),
        "vector": Field(torch.float16, 0, (2,)),
        "events.item": Field(torch.int64, 1),
        "time": Field(torch.int64, unit="ms"),
        "name": Field(str),
    }
)


def conformed(data, columns, fill_null=None):
    return collect([conform(data, SCHEMA, columns, fill_null)], SCHEMA, columns)


def test_conform_gives_the_schemas_types():
    time = dt.datetime(1970, 1, 1, 0, 0, 1)
    row = {"id": None, "dwell": [0.1, 2], "vector": [1, 2], "events": [], "time": time}
    assert conformed([row | {"name": None, "extra": object()}], list(SCHEMA), 7) == {
        "id": [7],
        "dwell": [[float(np.float32(0.1)), 2]],
        "vector": [[1, 2]],
        "events.item": [[]],
        "time": [1000],
        "name": [None],
    }
    flat = {"events.item": np.array([[1, 2]], np.uint8), "id": np.array([3.0])}
    assert conformed(flat, list(flat)) == {"events.item": [[1, 2]], "id": [3]}
    served = conformed(pd.DataFrame({"dwell": [[0.1], np.nan]}), ["dwell"])
    assert served == {"dwell": [[float(np.float32(0.1))], []]}
    assert conformed([], ["id", "dwell"]) == {"id": [], "dwell": []}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("id", [2**31]),
        ("id", [0.5]),
        ("id", ["1"]),
        ("id", [[1]]),
        ("id", [None]),
        ("dwell", [0.5]),
        ("dwell", [[2**24 + 1]]),
        ("dwell", [[1e300]]),
        ("dwell", np.array([[0.1]])),
        ("vector", [[1, 2, 3]]),
        ("time", [dt.datetime(1970, 1, 1, 0, 0, 0, 1)]),
        ("name", [b"\xff"]),
    ],
)
def test_conform_refuses_any_loss(name, values):
    with pytest.raises(ValueError, match=f"Column '{name}' of the table"):
        conformed({name: values}, [name])


def test_absent_columns_can_be_told_and_are_refused():
    rows = [{"id": 1, "events": [{"item": 1}]}]
    assert column_names(rows) == ["id", "events.item"]
    with pytest.raises(ValueError, match="'name' is missing from the table"):
        conformed(rows, ["id", "name"])
