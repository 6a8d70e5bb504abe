"""What each type becomes, as real writers save it."""

import datetime as dt
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.io.reading import read, types, write
from torch_ragged.io.memory import TableSource
from torch_ragged.io.parquet import ParquetSource


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.parquet"


def decimals(texts, type_):
    return pa.array([None if text is None else Decimal(text) for text in texts], type_)


CASES = [
    (pa.array([65504.0, -0.5], pa.float32()).cast(pa.float16()), "float16", [65504.0, -0.5]),
    (pa.array([255], pa.uint8()), "uint8", [255]),
    (pa.array([65535], pa.uint16()), "int32", [65535]),
    (pa.array([2**32 - 1], pa.uint32()), "int64", [2**32 - 1]),
    (pa.array([2**64 - 1], pa.uint64()), "uint64", [2**64 - 1]),
    (pa.array([2**60 + 1, -1], pa.timestamp("ns", "+02:00")), "int64 in ns", [2**60 + 1, -1]),
    (pa.array([dt.date(1969, 12, 31)]), "int64 in D", [-1]),
    (pa.array([5], pa.time32("ms")), "int64 in ms", [5]),
    (pa.array([5], pa.duration("us")), "int64 in us", [5]),
    (decimals(["-999999999999999999"], pa.decimal128(18, 0)), "int64", [1 - 10**18]),
    (decimals(["-7"], pa.decimal32(5, 0)), "int64", [-7]),
    (decimals(["0.07", "-1.10", None], pa.decimal128(9, 2)), "float64", [0.07, -1.1, None]),
    (decimals(["0.3", "123456.7", None], pa.decimal256(50, 18)), "float64", [0.3, 123456.7, None]),
    (decimals(["12"], pa.decimal128(19, 0)), "float64", [12.0]),
    (pa.array(["é", None, ""]), "str", ["é", None, ""]),
    (pa.array([b"\0\xff", None], pa.binary(2)), "bytes", [b"\0\xff", None]),
    (pa.array(["b", None, "a", "b"]).dictionary_encode(), "str", ["b", None, "a", "b"]),
    (pa.array([30, 10, 30]).dictionary_encode(), "int64", [30, 10, 30]),
    (pa.array([["a", "b"]], pa.list_(pa.string(), 2)), "list<str>", [["a", "b"]]),
    (pa.array([[[1], []]], pa.list_(pa.list_(pa.int8()), 2)), "list<list<int8>>", [[[1], []]]),
    (pa.array([[], None]), "list<float32>", [[], []]),
    (pa.nulls(2), "float32", [None, None]),
    (pa.array([0, 2], pa.int8()).view(pa.bool8()), "bool", [False, True]),
    (pa.array(['{"a": 1}', "[1]"], pa.json_()), "str", ['{"a": 1}', "[1]"]),
]


@pytest.mark.parametrize(
    ("array", "type_", "rows"), CASES, ids=[str(case[0].type) for case in CASES]
)
def test_type_in_a_file_and_in_memory(path, array, type_, rows):
    for source in ParquetSource(write(path, {"c": array})), TableSource({"c": array}):
        assert (types(source), read(source)) == ({"c": type_}, {"c": rows})


def test_int96_is_microseconds_even_far_from_1970(path):
    times = pa.array([253_402_225_200_000_000, -1], pa.timestamp("us"))
    source = ParquetSource(write(path, {"t": times}, use_deprecated_int96_timestamps=True))
    assert types(source) == {"t": "int64 in us"}
    assert read(source) == {"t": [253_402_225_200_000_000, -1]}


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 2, 3, 1), (0, 3, 2, 1)])
def test_tensor_extension_keeps_its_logical_shape(path, axes):
    tensors = np.arange(48, dtype=np.int16).reshape(2, 2, 3, 4).transpose(axes)
    permutation = [axis - 1 for axis in axes[1:]]
    type_ = pa.fixed_shape_tensor(pa.int16(), [2, 3, 4], permutation=permutation)
    storage = pa.FixedSizeListArray.from_arrays(np.arange(48, dtype=np.int16), 24)
    source = ParquetSource(write(path, {"t": pa.ExtensionArray.from_storage(type_, storage)}))
    assert source.schema["t"].shape == tensors.shape[1:]
    assert read(source) == {"t": tensors.tolist()}


@pytest.mark.parametrize(
    ("name", "options", "rows"),
    [
        ("ray.data.arrow_tensor_v2", "[2, 2]", [[1, 2, 3, 4]]),
        (
            "datasets.features.features.Array2DExtensionType",
            '[[2, 2], "int64"]',
            [[[1, 2], [3, 4]]],
        ),
    ],
)
def test_tensors_of_libraries_that_are_not_imported(path, name, options, rows):
    marks = {"ARROW:extension:name": name, "ARROW:extension:metadata": options}
    schema = pa.schema([pa.field("t", pa.array(rows).type, metadata=marks)])
    source = ParquetSource(write(path, pa.table({"t": rows}, schema)))
    assert (types(source), read(source)) == ({"t": "int64[2, 2]"}, {"t": [[[1, 2], [3, 4]]]})


def test_pandas_file(path):
    frame = pd.DataFrame(
        {"items": [[1], None, []], "price": [0.5, np.nan, 2], "size": pd.Categorical(list("sls"))},
        index=[7, 3, 5],
    )
    frame["span"] = pd.interval_range(0, 3)
    frame.to_parquet(path)
    assert read(ParquetSource(path)) == {
        "items": [[1], [], []],
        "price": [0.5, None, 2],
        "size": ["s", "l", "s"],
        "span.left": [0, 1, 2],
        "span.right": [1, 2, 3],
    }
    assert read(ParquetSource(path, "span.right")) == {"span.right": [1, 2, 3]}
    assert read(ParquetSource(path, "__index_level_0__")) == {"__index_level_0__": [7, 3, 5]}


def test_polars_file(path):
    rows = {"grid": [[[1, 2]], [[3, 4]]], "level": ["hi", "lo"], "tags": [["a", None], []]}
    schema = {"grid": pl.Array(pl.Int16, (1, 2)), "level": pl.Enum(["lo", "hi"]), "tags": None}
    pl.DataFrame(rows, schema).write_parquet(path)
    source = ParquetSource(path)
    assert types(source) == {"grid": "int16[1, 2]", "level": "str", "tags": "list<str>"}
    assert read(source) == rows


def test_duckdb_file(path):
    duckdb.sql(
        "select [{'item': 1, 'dwell': 0.5}] as events, map {'a': [2]} as m, "
        "'00000000-0000-0000-0000-000000000001'::uuid as id"
    ).write_parquet(str(path))
    assert read(ParquetSource(path)) == {
        "events.item": [[1]],
        "events.dwell": [[0.5]],
        "m.key": [["a"]],
        "m.value": [[[2]]],
        "id": [bytes(15) + b"\1"],
    }
    assert read(ParquetSource(path, "m.value")) == {"m.value": [[[2]]]}


def test_number_lists_saved_as_json_are_refused_only_if_needed(path):
    write(path, {"id": [1, 2], "basket": pa.array([None, "[1, 2.5]"], pa.json_())})
    assert read(ParquetSource(path), ["id"]) == {"id": [1, 2]}
    with pytest.raises(ValueError, match=r"'basket' of .*a\.parquet.*JSON text"):
        ParquetSource(path, "basket")


def test_columns_come_in_the_asked_order_and_a_struct_means_its_fields(path):
    write(path, {"a": [1], "s": [{"x": 2, "y": 3}], "b": [None], "nulls": pa.nulls(1, pa.int8())})
    rows = read(ParquetSource(path, ["s", "a"]))
    assert list(rows.items()) == [("s.x", [2]), ("s.y", [3]), ("a", [1])]
    with pytest.raises(ValueError, match=r"no column 'nuls'\. Did you mean 'nulls'"):
        ParquetSource(path, ["a", "nuls"])


def test_a_name_that_two_columns_share_is_refused(path):
    source = ParquetSource(write(path, {"s.x": [1], "s": [{"x": 2, "y": 3}]}))
    assert read(source, ["s.y"]) == {"s.y": [3]}
    with pytest.raises(ValueError, match=r"two columns called 's\.x'"):
        read(source)


@pytest.mark.parametrize(
    "rows", [[1, None], [True, None], [[1, None]], [dt.date.min, None], [{"x": 1}, None]]
)
def test_null_integers_need_a_fill(path, rows):
    with pytest.raises(ValueError, match=r"Column 'c.*a\.parquet.*fill_null"):
        read(ParquetSource(write(path, {"c": rows})))


def test_one_fill_is_for_integers_and_a_dict_is_for_any_column(path):
    write(path, {"i": [2**53 + 1, None], "f": [0.5, None], "t": ["a", None], "l": [[None], [1]]})
    assert read(ParquetSource(path, fill_null=-1)) == {
        "i": [2**53 + 1, -1],
        "f": [0.5, None],
        "t": ["a", None],
        "l": [[-1], [1]],
    }
    assert read(ParquetSource(path, fill_null={"i": 7, "f": 0, "t": "?", "l": 2})) == {
        "i": [2**53 + 1, 7],
        "f": [0.5, 0],
        "t": ["a", "?"],
        "l": [[2], [1]],
    }


def test_bad_fills_are_refused(path):
    write(path, {"small": pa.array([1, None], pa.uint8())})
    with pytest.raises(ValueError, match="'small' is uint8, which can't hold the fill_null value"):
        ParquetSource(path, fill_null={"small": -1})
    with pytest.raises(ValueError, match=r"can't hold the fill_null value 0\.5"):
        read(ParquetSource(path, fill_null=0.5))
    with pytest.raises(ValueError, match="Did you mean 'small'"):
        ParquetSource(path, fill_null={"smal": 1})
    with pytest.raises(TypeError, match="fill_null must be a number or a dict"):
        ParquetSource(path, fill_null="zero")


def test_text_that_is_not_utf8_is_refused(path):
    write(path, {"t": pa.array([b"caf\xe9"]).view(pa.string())})
    with pytest.raises(ValueError, match=r"'t' of .*a\.parquet.* not valid UTF-8"):
        read(ParquetSource(path))
