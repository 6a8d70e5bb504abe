"""Which files are read, in which order, and what their folders add."""

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.io.reading import read, types, write
from torch_ragged.io.parquet import ParquetSource


def ids(source, **options):
    return read(ParquetSource(source, "id", **options))["id"]


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "my data"
    names = ["a.parquet", "b/000000_0", "b/c/x.parquet", "d[1].parquet"]
    for number, name in reversed(list(enumerate(names))):
        write(folder / name, {"id": [number]})
    for hidden in "_temporary/0/a.parquet", ".a.parquet", "_metadata":
        write(folder / hidden, {"id": [-1]})
    for sidecar in "_SUCCESS", "README.md", "dataset_info.json", "a.parquet.crc":
        (folder / sidecar).write_text("{}")
    return folder


def test_a_folder_is_read_in_sorted_order_without_its_sidecars(folder):
    assert ids(folder) == ids(f"{folder}/") == ids(f"file://{folder}") == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("pattern", "rows"),
    [
        ("*.parquet", [0, 3]),
        ("**/*.parquet", [0, 2, 3]),
        ("*", [0, 1, 2, 3]),
        ("**", [0, 1, 2, 3]),
        ("?/*/x.*", [2]),
        ("[ab]*", [0, 1, 2]),
        ("d[1].parquet", [3]),
        ("_temporary", [-1]),
        ("_temp*/*/*.parquet", [-1]),
    ],
)
def test_globs(folder, pattern, rows):
    assert ids(folder / pattern) == rows


def test_a_list_keeps_its_order(folder):
    assert ids([folder / "b", str(folder / "a.parquet")]) == [1, 2, 0]


def test_relative_paths_survive_a_change_of_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)
    source = ParquetSource("*.parquet")
    monkeypatch.chdir(folder.parent)
    assert read(source) == {"id": [0, 3]}
    assert repr(source) == "read_parquet('*.parquet')"


def test_links_are_followed_and_a_broken_one_is_an_error(tmp_path):
    target = write(tmp_path / "blob", {"id": [1]})
    (tmp_path / "links").mkdir()
    (tmp_path / "links/a.parquet").symlink_to(target)
    assert ids(tmp_path / "links") == [1]
    (tmp_path / "links/b.parquet").symlink_to(tmp_path / "gone")
    with pytest.raises(FileNotFoundError, match=r"b\.parquet"):
        ids(tmp_path / "links")


def test_no_data_is_an_error(tmp_path):
    (tmp_path / "_SUCCESS").touch()
    with pytest.raises(FileNotFoundError, match=r"no file or folder .*trian"):
        ParquetSource(tmp_path / "trian")
    for place in tmp_path, tmp_path / "*.parquet":
        with pytest.raises(FileNotFoundError, match="no Parquet files"):
            ParquetSource(place)
    with pytest.raises(ValueError, match="no path"):
        ParquetSource([])
    with pytest.raises(TypeError, match="from_table"):
        ParquetSource(pd.DataFrame({"id": [1]}))


def test_a_delta_table_with_replaced_files_is_refused(folder):
    (folder / "_delta_log").mkdir()
    (folder / "_delta_log/0.json").write_text('{"add":{"path":"a.parquet"}}\n')
    assert ids(folder) == [0, 1, 2, 3]
    (folder / "_delta_log/1.json").write_text('{"commitInfo":{}}\n{"remove":{"path":"a.parquet"}}')
    with pytest.raises(ValueError, match="stale rows"):
        ids(folder)


def test_files_and_groups_with_no_rows(tmp_path):
    schema = pa.schema({"id": pa.int8()})
    pq.ParquetWriter(tmp_path / "a.parquet", schema).close()
    write(tmp_path / "b.parquet", schema.empty_table())
    empty = ParquetSource(tmp_path)
    assert (types(empty), read(empty)) == ({"id": "int8"}, {"id": []})
    write(tmp_path / "c.parquet", {"id": [1, 2]})
    assert ids(tmp_path) == [1, 2]


ROWS = {"id": [0, 1, 2], "month": [1, 12, 12], "city": ["São Paulo/SP", "7", None]}
WRITERS = {
    "pyarrow": lambda t, to: pq.write_to_dataset(t, to, ["month", "city"]),
    "polars": lambda t, to: pl.from_arrow(t).write_parquet(to, partition_by=["month", "city"]),
    "duckdb": lambda t, to: duckdb.from_arrow(t).write_parquet(to, partition_by=["month", "city"]),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_hive_keys_are_columns(tmp_path, writer):
    WRITERS[writer](pa.table(ROWS), str(tmp_path / "out"))
    for place in tmp_path / "out", tmp_path / "out/*/*/*", list(tmp_path.glob("out/*/*/*")):
        source = ParquetSource(place)
        assert types(source) == {"id": "int64", "month": "int64", "city": "str"}
        assert sorted(zip(*read(source).values(), strict=True)) == list(
            zip(*ROWS.values(), strict=True)
        )


def test_keys_alone_or_no_columns_need_no_file(tmp_path):
    path = write(tmp_path / "day=07/a.parquet", {"id": [1, 2, 3]})
    source = ParquetSource(tmp_path)
    path.unlink()
    assert read(source, ["day"], chunk_rows=2) == {"day": [7, 7, 7]}
    assert [len(table) for table in source.read(0, [], 0, 3, 2)] == [2, 1]


def test_keys_above_the_given_folder_are_read_only_by_name(tmp_path):
    folder = write(tmp_path / "run=3/data/a.parquet", {"id": [1]}).parent
    assert read(ParquetSource(folder)) == {"id": [1]}
    assert read(ParquetSource(folder, ["run", "id"])) == {"run": [3], "id": [1]}


def test_a_null_integer_key_needs_a_fill(tmp_path):
    write(tmp_path / "k=1/a.parquet", {"id": [1]})
    write(tmp_path / "k=__HIVE_DEFAULT_PARTITION__/a.parquet", {"id": [2]})
    assert read(ParquetSource(tmp_path, fill_null=-1)) == {"id": [1, 2], "k": [1, -1]}
    with pytest.raises(ValueError, match=r"'k' of .*fill_null"):
        read(ParquetSource(tmp_path))
