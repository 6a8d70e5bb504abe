"""What a saved state and a disk cache know the data by."""

import base64
import os
import shutil

import pyarrow.compute as pc
import pytest

from tests.io.reading import write
from torch_ragged.io.memory import TableSource
from torch_ragged.io.parquet import ParquetSource

ROWS = {"items": [[1, 2], [], [3], [4, 5, 6]], "name": ["x" * 40] * 3 + [None]}
# Those rows, in groups of 3 and 1, with a dictionary and without statistics.
FILE = """
UEFSMRUEFTAVLkwVBhUAEgAAGAQBAAkBPAIAAAAAAAAAAwAAAAAAAAAVBhUSFRJcFQgVAhUGFRAVBhUEEhwAAAADAgPfAAID
JAAVBBVYFRRMFQIVABIAACwQKAAAAHiaAQAVBhUKFQpcFQYVABUGFRAVBBUAEhwAAAAGAQEGABUEFTAVLkwVBhUAEgAAGAQE
AAkBPAUAAAAAAAAABgAAAAAAAAAVBhUQFRBcFQYVABUCFRAVBBUEEhwAAAADBgYDAgMkABUEFQAVAkwVABUAEgAAABUGFQYV
BlwVAhUCFQIVEBUEFQASHAAAAAIAABUEGVw1ABgGc2NoZW1hFQQANQIYBWl0ZW1zFQIVBkw8AAAANQQYBGxpc3QVAgAVBCUC
GAdlbGVtZW50ABUMJQIYBG5hbWUlAEwcAAAAFggZLBksJgAcFQQZNQAGEBk4BWl0ZW1zBGxpc3QHZWxlbWVudBUCFggWjgEW
jAEmUiYIKSwVBBUAFQIAFQAVEBUCADwpJgYCGUYAAgAGAAAAJgAcFQwZNQAGEBkYBG5hbWUVAhYGFq4BFmomxAEmlAEpLBUE
FQAVAgAVABUQFQIAPBbwARkGGSYABgAAABa8AhYGJggW9gEAGSwmABwVBBk1AAYQGTgFaXRlbXMEbGlzdAdlbGVtZW50FQIW
BhaMARaKASbIAib+ASksFQQVABUCABUAFRAVAgA8KSYCBBlGAAAABgAAACYAHBUMGTUABhAZGARuYW1lFQIWAhZSFlQmpgMm
iAMpLBUEFQAVAgAVABUQFQIAPBYAGQYZJgIAAAAAFt4BFgIm/gEW3gEAKCBwYXJxdWV0LWNwcC1hcnJvdyB2ZXJzaW9uIDI3
LjAuMBksHAAAHAAAAKcBAABQQVIx
"""


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / "one/k=1/a.parquet", {"id": [1, 2, 3, 4], "x": [0.5] * 4})
    write(tmp_path / "one/k=2/b.parquet", {"id": [5, 6, 7, 8], "x": [0.5] * 4})
    return tmp_path / "one"


def test_a_copy_or_fewer_columns_are_the_same_data(folder):
    copy = shutil.copytree(folder, folder.parent / "run=2/two", copy_function=shutil.copy)
    (copy / "k=1/a.parquet").rename(copy / "k=1/renamed.parquet")
    assert ParquetSource(copy, "x").identity() == ParquetSource(folder).identity()


def test_other_rows_order_keys_or_filter_are_other_data(folder):
    seen = [ParquetSource(folder).identity()]
    seen.append(ParquetSource([folder / "k=2", folder / "k=1"]).identity())
    for keep in pc.field("id") != 2, pc.field("id") != 3, pc.field("k") == 1, pc.field("k") == 2:
        seen.append(ParquetSource(folder, filter=keep).identity())
    write(folder / "k=1/a.parquet", {"id": [1, 3, 2, 4], "x": [0.5] * 4})
    seen.append(ParquetSource(folder).identity())
    (folder / "k=2").rename(folder / "k=3")
    seen.append(ParquetSource(folder).identity())
    assert len(set(map(str, seen))) == len(seen)


def test_the_version_also_follows_fills_and_rewrites(folder):
    first = ParquetSource(folder).version()
    assert ParquetSource(folder).version() == first
    others = [
        ParquetSource(folder, fill_null=0).version(),
        ParquetSource(folder, fill_null={"id": 0}).version(),
        ParquetSource(folder, filter=pc.field("id") > 1).version(),
    ]
    os.utime(folder / "k=1/a.parquet", (0, 0))
    assert len({first, *others, ParquetSource(folder).version()}) == 5


def marks(source):
    groups = source.groups(list(source.schema))
    sizes = [part.tolist() for part in (groups.rows, groups.nbytes, groups.cursor_bytes)]
    return source.identity(), *sizes


def test_what_saved_states_rest_on_never_changes(tmp_path):
    path = tmp_path / "k=1/a.parquet"
    path.parent.mkdir()
    path.write_bytes(base64.b64decode(FILE))
    assert marks(ParquetSource(tmp_path)) == (
        {"files": "ca9be911652ce0042cbb4d65", "filter": "none"},
        [3, 1],
        [224, 89],
        [33004, 32934],
    )
    assert marks(ParquetSource(tmp_path, filter=pc.list_value_length(pc.field("items")) > 1)) == (
        {"files": "ca9be911652ce0042cbb4d65", "filter": "97f6fae152045ceba827b92e"},
        [1, 1],
        [75, 89],
        [33004, 32934],
    )
    assert marks(TableSource(ROWS)) == ({"table": "b6506beed10acc4ae8a603d0"}, [4], [232], [1024])
