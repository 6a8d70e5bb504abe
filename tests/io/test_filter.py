"""`filter=` keeps exactly the rows that pyarrow would, and reads no more than it must."""

import datetime as dt
from unittest import mock

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow.compute import field

from tests.io.reading import read, write
from torch_ragged.io import filters
from torch_ragged.io.parquet import ParquetSource

TABLE = pa.table(
    {
        "id": range(12),
        "n": pa.array([1, 1, 1, 2, None, 2, None, None, None, 3, 5, 4], pa.int8()),
        "big": pa.array([1, 2, 2**63 + 1] * 4, pa.uint64()),
        "x": [3.0, float("nan"), 3.0, 1.0, 2.0, None] * 2,
        "name": ["a", "a", None, "b", "é", "c"] * 2,
        "time": pa.array(range(0, 12_000, 1000), pa.timestamp("ms")),
        "items": [[1] * (row % 3) for row in range(12)],
        "s": [{"a": row} for row in range(12)],
        "k": [1] * 6 + [2] * 3 + [None] * 3,
    }
)
numbers = st.integers(0, 5)
columns = st.sampled_from([field("n"), field("x"), field("k"), field("id"), field("s", "a")])
tests = st.one_of(
    st.builds(lambda c, n: c == n, columns, numbers),
    st.builds(lambda c, n: c != n, columns, numbers),
    st.builds(lambda c, n: c < n, columns, numbers),
    st.builds(lambda c, n: c >= n + 0.5, columns, numbers),
    st.builds(lambda c, n: c.isin([n, 1]), columns, numbers),
    st.builds(lambda c, n: c.isin([n, None]), columns, numbers),
    columns.map(lambda c: c.is_null()),
    columns.map(lambda c: c.is_valid()),
    st.sampled_from(
        [
            field("name") > "b",
            field("name") == "a",
            field("big") > pa.scalar(2**63, pa.uint64()),
            field("time") >= dt.datetime(1970, 1, 1, 0, 0, 5),
            pc.list_value_length(field("items")) > 0,
            pc.scalar(True),
        ]
    ),
)
expressions = st.recursive(
    tests,
    lambda inner: st.one_of(
        inner.map(lambda e: ~e),
        st.builds(lambda a, b: a & b, inner, inner),
        st.builds(lambda a, b: a | b, inner, inner),
    ),
    max_leaves=3,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("filter")
    pq.write_to_dataset(TABLE, folder, ["k"], row_group_size=3, use_threads=False)
    return folder


@settings(max_examples=120)
@given(expressions)
def test_rows_equal_pyarrows_own_filter(folder, expression):
    with mock.patch.object(filters, "_WORTH_REASONING_ROWS", 0):
        rows = read(ParquetSource(folder, ["id", "items"], filter=expression))
    assert rows == TABLE.filter(expression).select(["id", "items"]).to_pydict()


def test_filtered_nulls_need_no_fill(folder):
    source = ParquetSource(folder, ["n", "k"], filter=field("n").is_valid() & (field("k") == 1))
    assert read(source) == {"n": [1, 1, 1, 2, 2], "k": [1] * 5}


@pytest.mark.parametrize("keep", [field("k") == 1, (field("k") < 2) & (field("id") >= 0)])
def test_files_of_other_partitions_are_never_opened(tmp_path, keep):
    write(tmp_path / "k=1/a.parquet", {"id": [1]})
    write(tmp_path / "k=2/a.parquet", {"id": [2]}).write_text("not Parquet")
    assert read(ParquetSource(tmp_path, filter=keep)) == {"id": [1], "k": [1]}


@pytest.mark.parametrize(
    "keep",
    [field("id") > 5, field("name") >= "n6", field("day") > dt.date(1970, 1, 6)],
    ids=["integer", "text", "date"],
)
def test_only_the_filters_columns_of_possible_groups_are_scanned(tmp_path, keep, monkeypatch):
    monkeypatch.setattr(filters, "_WORTH_REASONING_ROWS", 0)
    data = {
        "id": range(10),
        "name": [f"n{row}" for row in range(10)],
        "day": pa.array(range(10), pa.date32()),
        "other": range(10),
    }
    path = write(tmp_path / "a.parquet", data, row_group_size=5)
    footer, stored = pq.read_metadata(path), bytearray(path.read_bytes())
    for group, column in (0, 0), (0, 1), (0, 2), (1, 3):
        start = footer.row_group(group).column(column).dictionary_page_offset
        stored[start : start + 20] = b"\xff" * 20
    path.write_bytes(stored)
    assert read(ParquetSource(path, "id", filter=keep)) == {"id": [6, 7, 8, 9]}


@pytest.mark.parametrize("root", ["", "day=1"])
def test_a_key_that_the_files_also_store_rules_out_no_file(tmp_path, root):
    write(tmp_path / "day=1/a.parquet", {"day": [1.0]})
    write(tmp_path / "day=1/b.parquet", {"day": [1.5]})
    assert read(ParquetSource(tmp_path / root, filter=field("day") > 1)) == {"day": [1.5]}


def test_text_views_in_the_filter_and_in_the_rows(tmp_path):
    data = {
        "name": pa.array(list("abc"), pa.string_view()),
        "tags": pa.array([["x"], [], ["y"]], pa.list_(pa.string_view())),
    }
    source = ParquetSource(write(tmp_path / "a.parquet", data), filter=field("name") != "b")
    assert read(source) == {"name": ["a", "c"], "tags": [["x"], ["y"]]}


def test_a_filter_across_drifting_files(tmp_path):
    write(tmp_path / "a.parquet", {"id": [0], "n": [None]})
    write(tmp_path / "b.parquet", {"id": [1, 2], "n": pa.array([1, 9], pa.int8())})
    write(tmp_path / "c.parquet", {"n": [2**40, 0], "id": [3, 4]})
    assert read(ParquetSource(tmp_path, "id", filter=field("n") > 5)) == {"id": [2, 3]}
    assert read(ParquetSource(tmp_path, "id", filter=field("n").is_null())) == {"id": [0]}
    write(tmp_path / "d.parquet", {"id": [5]})
    with pytest.raises(ValueError, match=r"'n' is missing from .*d\.parquet"):
        ParquetSource(tmp_path, "id", filter=field("n") > 5)
    write(tmp_path / "d.parquet", {"id": [5], "n": ["text"]})
    with pytest.raises(ValueError, match=r"does not fit .*d\.parquet"):
        ParquetSource(tmp_path, "id", filter=field("n") > 5)


@pytest.mark.parametrize(
    ("keep", "error", "words"),
    [
        (field("nmae") == "a", ValueError, "no column 'nmae'. Did you mean 'name'"),
        (field("s.a") == 1, ValueError, r"field\('parent', 'child'\)"),
        (field("name") > 1, ValueError, "does not fit the data"),
        (field(0) == 1, ValueError, "must name its columns"),
        (field("id") + 1, ValueError, "true or false"),
        ([("id", ">", 1)], TypeError, "pyarrow expression"),
    ],
)
def test_a_bad_filter_is_refused(folder, keep, error, words):
    with pytest.raises(error, match=words):
        ParquetSource(folder, filter=keep)
