"""Streams of Arrow batches and of dict rows."""

import itertools

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from torch.utils.data.datapipes.iter import IterableWrapper

from tests.io.reading import read_stream, types
from torch_ragged.io.streams import ArrowStream, RowStream

ROWS = {"id": [0, 1, 2], "items": [[0], [1], [2]]}
QUERY = "select range as id, [range] as items from range(3)"


@pytest.mark.parametrize(
    "factory",
    [
        lambda: pa.table(ROWS).to_reader(2),
        lambda: pa.table(ROWS),
        lambda: pd.DataFrame(ROWS),
        lambda: duckdb.connect().sql(QUERY),
        lambda: duckdb.connect().sql(QUERY).to_arrow_reader(2),
        lambda: pl.DataFrame(ROWS).iter_slices(2),
        lambda: ({"id": np.array([n]), "items": [np.array([n])]} for n in range(3)),
    ],
)
def test_any_engines_batches_on_every_pass(factory):
    stream = ArrowStream(factory)
    assert read_stream(stream) == read_stream(stream) == ROWS


def test_later_batches_take_the_first_ones_types():
    batches = [
        {"n": pa.array([], pa.string())},
        {"n": np.array([1], np.int32)},
        pd.DataFrame({"n": [2, None]}),
        {"n": [None]},
    ]
    stream = ArrowStream(lambda: batches, fill_null=-1)
    assert types(stream.open()) == {"n": "int32"}
    assert read_stream(stream) == {"n": [1, 2, -1, -1]}


@pytest.mark.parametrize(
    ("later", "words"),
    [
        ({"n": [2**40]}, "'n' of batch 1 of the stream holds"),
        ({"n": ["a"]}, "'n' of batch 1 of the stream is str, but it must be int32"),
        ({"n": [1], "m": [1]}, "'m' first appears in batch 1"),
    ],
)
def test_a_later_batch_that_does_not_fit_is_refused(later, words):
    with pytest.raises(ValueError, match=words):
        read_stream(ArrowStream(lambda: [{"n": np.array([1], np.int32)}, later]))


def test_an_empty_stream():
    for stream in ArrowStream(list), RowStream([]):
        opened = stream.open()
        assert (len(opened.schema), list(opened.read([]))) == (0, [])


def test_what_is_not_a_stream_is_refused():
    with pytest.raises(TypeError, match="takes a function"):
        ArrowStream(pa.table(ROWS).to_reader())
    with pytest.raises(TypeError, match="must return"):
        ArrowStream(lambda: None).open()
    with pytest.raises(TypeError, match=r"must be a dict.*not a tuple"):
        RowStream([(1, 2)]).open()


def test_closing_a_pass_closes_an_endless_generator():
    closed = []

    def batches():
        try:
            yield from itertools.repeat(ROWS)
        finally:
            closed.append(True)

    generator = batches()
    opened = ArrowStream(lambda: generator).open()
    next(opened.read(["id"]))
    opened.close()
    assert closed


def test_an_error_of_the_producer_arrives_as_it_is():
    def rows():
        yield from [{"n": 1}] * 2000
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        read_stream(RowStream(rows()))


def test_rows_keep_dtypes_and_big_integers():
    row = {
        "big": 2**63 + 1,
        "ids": [2**53 + 1],
        "name": "é",
        "byte": np.uint8(200),
        "label": torch.tensor(1.5, dtype=torch.float16),
        "flag": np.array(True),
        "tokens": torch.tensor([1, 2], dtype=torch.int16),
        "brain": torch.tensor([2.0**100], dtype=torch.bfloat16),
        "vectors": np.ones((1, 2), np.float32),
        "meta": {"a": (1, 2)},
    }
    stream = RowStream(IterableWrapper([row] * 300))
    assert list(types(stream.open()).values()) == [
        *("uint64", "list<int64>", "str", "uint8", "float16", "bool", "list<int16>"),
        *("list<bfloat16>", "list<float32[2]>", "list<int64>"),
    ]
    values = [2**63 + 1, [2**53 + 1], "é", 200, 1.5, True, [1, 2], [2.0**100], [[1, 1]], [1, 2]]
    assert list(read_stream(stream).values()) == [[value] * 300 for value in values]


@pytest.mark.parametrize("empty", [[], None, np.array([]), torch.tensor([])], ids=repr)
def test_early_empty_lists_do_not_decide_the_dtype(empty):
    stream = RowStream([{"items": empty}] * 3000 + [{"items": np.array([7], np.int16)}])
    assert types(stream.open()) == {"items": "list<int16>"}
    assert read_stream(stream) == {"items": [[]] * 3000 + [[7]]}


def test_rows_of_mixed_kinds_keep_their_values():
    rows = [
        {"a": np.array([1], np.int8), "b": np.int8(1), "c": [[1], [2, 3]], "d": 1},
        {"a": [2**53 + 1], "b": np.uint64(2**60 + 1), "c": np.array([[4, 5]]), "d": 0.5},
        {"a": torch.tensor([300]), "b": torch.tensor(-1), "c": torch.ones(1, 1).int(), "d": 2},
    ]
    assert read_stream(RowStream(rows)) == {
        "a": [[1], [2**53 + 1], [300]],
        "b": [1, 2**60 + 1, -1],
        "c": [[[1], [2, 3]], [[4, 5]], [[1]]],
        "d": [1, 0.5, 2],
    }


def test_rows_read_ahead_may_turn_from_integers_to_floats():
    stream = RowStream([{"x": 1, "items": []}] * 300 + [{"x": 0.5, "items": [1]}] * 2000)
    assert read_stream(stream)["x"] == [1] * 300 + [0.5] * 2000
    stream = RowStream([{"x": 1, "items": []}] * 256 + [{"x": 0.5, "items": [1]}])
    assert types(stream.open()) == {"x": "float64", "items": "list<int64>"}


def test_a_generator_may_reuse_its_dict():
    row = {}
    rows = (row.update(n=n) or row for n in range(3))
    assert read_stream(RowStream(rows)) == {"n": [0, 1, 2]}


@pytest.mark.parametrize("before", [1, 2000])
def test_a_row_without_a_needed_column_is_refused(before):
    stream = RowStream([{"n": 1, "x": 0.5}] * before + [{"n": 1}])
    assert read_stream(stream, ["n"]) == {"n": [1] * (before + 1)}
    with pytest.raises(ValueError, match="'x' is missing from some"):
        read_stream(stream)
