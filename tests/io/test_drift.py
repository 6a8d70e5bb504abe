"""Files of one data set whose schemas differ."""

import pyarrow as pa
import pytest

from tests.io.reading import read, types, write
from torch_ragged.io.parquet import ParquetSource


def drifted(folder, *arrays, **options):
    for name, array in zip("abc", arrays, strict=False):
        write(folder / f"{name}.parquet", {"c": array, "id": range(len(array))})
    return ParquetSource(folder, **options)


def ints(values, name):
    return pa.array(values, pa.type_for_alias(name))


@pytest.mark.parametrize(
    ("one", "other", "type_", "rows"),
    [
        (ints([1], "int32"), [2**53 + 1], "int64", [1, 2**53 + 1]),
        (ints([-1], "int8"), ints([255], "uint8"), "int16", [-1, 255]),
        ([-1], ints([2**63 - 1], "uint64"), "int64", [-1, 2**63 - 1]),
        (ints([0.5], "float32"), [0.1], "float64", [0.5, 0.1]),
        ([2**53 + 1], [2.0], "int64", [2**53 + 1, 2]),
        ([[3]], [[2.0, 0.5, 7.0, None]], "list<float64>", [[3], [2, 0.5, 7, None]]),
        (ints([1], "timestamp[ms]"), ints([1], "timestamp[ns]"), "int64 in ns", [10**6, 1]),
        ([[1]], pa.array([[2]], pa.large_list_view(pa.int8())), "list<int64>", [[1], [2]]),
        (pa.array([[1, 2]], pa.list_(pa.int64(), 2)), [[3]], "list<int64>", [[1, 2], [3]]),
        (["a"], pa.array(["b"]).dictionary_encode(), "str", ["a", "b"]),
        (["a"], [b"\xff"], "bytes", [b"a", b"\xff"]),
        ([None], ["a"], "str", [None, "a"]),
        ([None], [[[1]]], "list<list<int64>>", [[], [[1]]]),
        ([[]], [[1]], "list<int64>", [[], [1]]),
        ([None], pa.array([[1]], pa.list_(pa.float32(), 1)), "float32[1]", [[None], [1]]),
        (pa.array([], pa.string()), [1], "int64", [1]),
    ],
)
@pytest.mark.parametrize("swap", [False, True])
def test_types_unify_without_loss(tmp_path, one, other, type_, rows, swap):
    source = drifted(tmp_path, *((other, one) if swap else (one, other)), columns="c")
    assert types(source) == {"c": type_}
    assert read(source) == {"c": rows[::-1] if swap else rows}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ([1], ["1"]),
        ([1], [[1]]),
        ([1], [True]),
        ([1], ints([1], "timestamp[ms]")),
        (ints([1], "date32"), ints([1], "timestamp[ms]")),
        (pa.array([[1]], pa.list_(pa.int8(), 1)), pa.array([[1, 2]], pa.list_(pa.int8(), 2))),
        ([1], [[]]),
    ],
)
def test_types_that_clash_are_refused_only_if_needed(tmp_path, one, other):
    source = drifted(tmp_path, one, other)
    assert read(source, ["id"]) == {"id": [0, 0]}
    with pytest.raises(ValueError, match=r"'c' is .* in .*a\.parquet.* but .* in .*b\.parquet"):
        ParquetSource(tmp_path, "c")


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ([1], [float(2**53)]),
        ([1], ints([2**24], "float32")),
        ([0.5], [2**53 + 1]),
        ([0.5], [2**63 - 1]),
        ([-1], ints([2**63], "uint64")),
        (ints([1], "timestamp[ns]"), ints([2**62], "timestamp[us]")),
    ],
)
def test_a_value_that_would_change_is_refused(tmp_path, one, other):
    with pytest.raises(ValueError, match=r"Column 'c' of .*b\.parquet' holds"):
        read(drifted(tmp_path, one, other))


def test_integers_that_pandas_made_floats_for_their_nulls(tmp_path):
    arrays = [2**53 + 1], [2.0, None, float("nan")]
    assert read(drifted(tmp_path, *arrays, fill_null=-1))["c"] == [2**53 + 1, 2, -1, -1]
    with pytest.raises(ValueError, match=r"b\.parquet.*fill_null"):
        read(drifted(tmp_path, *arrays))


def test_columns_and_fields_may_change_places(tmp_path):
    write(tmp_path / "a.parquet", {"user": [1], "item": [10], "s": [{"x": 1, "y": 2}]})
    write(tmp_path / "b.parquet", {"s": [{"y": 4, "x": 3}], "item": [20], "user": [2]})
    rows = read(ParquetSource(tmp_path))
    assert rows == {"user": [1, 2], "item": [10, 20], "s.x": [1, 3], "s.y": [2, 4]}


def test_a_list_of_structs_may_be_all_empty_in_one_file(tmp_path):
    source = drifted(tmp_path, [[]], [[{"x": 1, "y": "a"}]], columns="c")
    assert read(source) == {"c.x": [[], [1]], "c.y": [[], ["a"]]}


def test_a_missing_column_is_refused_unless_it_has_a_fill(tmp_path):
    write(tmp_path / "a.parquet", {"id": [1], "shop": [5], "price": [0.5], "items": [[1]]})
    write(tmp_path / "b.parquet", {"id": [2]})
    for name in "shop", "price", "items":
        with pytest.raises(ValueError, match=rf"'{name}' is missing from .*b\.parquet"):
            ParquetSource(tmp_path, name)
    assert read(ParquetSource(tmp_path, "shop", fill_null=0)) == {"shop": [5, 0]}
    source = ParquetSource(tmp_path, fill_null={"shop": 9, "price": None, "items": None})
    assert read(source) == {"id": [1, 2], "shop": [5, 9], "price": [0.5, None], "items": [[1], []]}
