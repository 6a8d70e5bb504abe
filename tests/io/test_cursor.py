"""Reading parts of row groups: any range, bounded memory, from any thread or process."""

import gc
import os
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.io.reading import collect, read, write
from torch_ragged.io import index, sizes
from torch_ragged.io.memory import TableSource
from torch_ragged.io.parquet import ParquetSource
from torch_ragged.table import nbytes

ROWS = {
    "id": list(range(300)),
    "items": [[row] * (row % 4) for row in range(300)],
    "name": [f"n{row}" for row in range(300)],
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write(tmp_path_factory.mktemp("cursor") / "k=a/a.parquet", ROWS, data_page_size=64)


@given(st.integers(0, 300), st.integers(0, 300), st.integers(1, 400), st.booleans())
def test_any_range_of_rows(path, start, stop, chunk_rows, filtered):
    kept = [row for row in range(300) if row % 7 in (2, 3) or row > 250 or not filtered]
    source = ParquetSource(path.parent.parent, filter=pc.field("id").isin(kept))
    start, stop = sorted([start % (len(kept) + 1), stop % (len(kept) + 1)])
    columns = list(source.schema)
    rows = collect(source.read(0, columns, start, stop, chunk_rows), source.schema, columns)
    assert rows.pop("k") == ["a"] * (stop - start)
    assert rows == {name: [ROWS[name][row] for row in kept[start:stop]] for name in ROWS}


def test_chunks_have_the_asked_size_after_one_step_of_skipping(path):
    tables = ParquetSource(path).read(0, ["items"], 105, 130, 10)
    assert [len(table) for table in tables] == [0, 10, 10, 5]


@pytest.mark.parametrize("kind", ["numbers", "text"])
def test_a_large_group_is_read_in_little_memory(tmp_path, kind):
    if kind == "numbers":
        column = pa.ListArray.from_arrays(np.arange(1001) * 8000, np.zeros(8_000_000, np.int64))
    else:  # too long for statistics, and tiny in the footer thanks to the dictionary
        column = pa.DictionaryArray.from_arrays(np.zeros(8000, np.int32), ["x" * 8000])
    source = ParquetSource(write(tmp_path / "a.parquet", {"c": column}, store_schema=False))
    before, peak, total = pa.total_allocated_bytes(), 0, 0
    for table in source.read(0, ["c"], 0, len(column), 10**9):
        peak = max(peak, pa.total_allocated_bytes() - before)
        total += nbytes(table.columns["c"])
    assert total >= 64_000_000 and peak < 40_000_000


def test_estimates_are_near_the_decoded_size(path):
    source = ParquetSource(path)
    for name in ROWS:
        (table,) = source.read(0, [name], 0, 300, 300)
        assert 0.7 < source.groups([name]).nbytes[0] / nbytes(table.columns[name]) < 2
    assert source.groups(list(ROWS)).cursor_bytes > source.groups(["id"]).cursor_bytes
    assert ParquetSource(path, "items").groups(["items"]).nbytes == source.groups(["items"]).nbytes


@pytest.mark.parametrize("statistics", [True, False])
@pytest.mark.parametrize("kind", ["even", "late", "listed"])
def test_estimates_see_through_a_dictionary(tmp_path, kind, statistics):
    for number, length in enumerate([5, 5, 5000, 5, 5]):
        codes = np.arange(1000) // 500 * 2 if kind == "late" else np.arange(1000) % 3
        text = pa.DictionaryArray.from_arrays(codes, ["a", "m" * length, "z" * length])
        column = pa.ListArray.from_arrays(np.arange(101) * 10, text) if kind == "listed" else text
        options = {"store_schema": False, "write_statistics": statistics}
        write(tmp_path / f"{number}.parquet", {"c": column}, **options)
    source = ParquetSource(tmp_path)
    groups = source.groups(["c"])
    for group, rows in enumerate(groups.rows):
        real = sum(nbytes(t.columns["c"]) for t in source.read(group, ["c"], 0, rows, rows))
        assert 0.9 < groups.nbytes[group] / real < 2


def test_a_sample_does_not_depend_on_where_chunks_end(monkeypatch):
    monkeypatch.setattr(sizes, "_SAMPLE_BYTES", 1000)
    text = TableSource({"c": ["x" * row for row in range(100)]}).resident(["c"]).columns["c"]
    for step in 1, 7, 100:
        chunks = (text[at : at + step] for at in range(0, 100, step))
        assert sizes.mean_row_bytes(chunks) == 8 + 37 / 2  # the first 38 rows


def test_many_threads_share_a_source_whose_footers_do_not_all_fit(tmp_path, monkeypatch):
    monkeypatch.setattr(index, "_FOOTER_CACHE_BYTES", 1000)
    for number in range(20):
        write(tmp_path / f"{number:02}.parquet", {"id": [number] * 4}, row_group_size=2)
    source = ParquetSource(tmp_path)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: read(source)["id"], range(8)))
    assert results == [sorted(list(range(20)) * 4)] * 8


@pytest.mark.skipif(sys.platform != "linux", reason="counts descriptors in /proc")
def test_no_file_or_thread_is_left_open(path):
    gc.collect()
    files, threads = len(os.listdir("/proc/self/fd")), threading.active_count()
    cursor = ParquetSource(path).read(0, ["id"], 0, 300, 10)
    next(cursor)
    assert len(os.listdir("/proc/self/fd")) == files + 1
    cursor.close()
    assert (len(os.listdir("/proc/self/fd")), threading.active_count()) == (files, threads)


def test_a_pickle_is_small_and_works(tmp_path):
    for number in range(100):
        write(tmp_path / f"k={number % 2}/{number}.parquet", ROWS)
    source = ParquetSource(tmp_path, filter=pc.field("id") == 7)
    assert read(source)["items"] == [[7, 7, 7]] * 100
    pickled = pickle.dumps(source)
    assert len(pickled) < 100 * (len(str(tmp_path)) + 300)
    assert read(pickle.loads(pickled)) == read(source)
