"""Whatever happens to a cache on disk, it never yields wrong data."""

import errno
import multiprocessing
import os
import resource
import shutil
import signal
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.local import LocalFileSystem

import torch_ragged as tr
from tests.cache.data import bits
from torch_ragged.io import cache_files
from torch_ragged.io.cache_files import Draft
from torch_ragged.io.parquet import ParquetSource

ROWS = [[1, 2], [], [3]]
FORK = multiprocessing.get_context("fork")


@pytest.fixture
def data(tmp_path):
    pq.write_table(pa.table({"items": ROWS, "other": [[7], [8], [9]]}), tmp_path / "a.parquet")
    return tmp_path / "a.parquet"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


def items(data, folder, column="items", **options):
    (batch,) = tr.read_parquet(data, column, **options).cache(dir=folder).ragged_batch(10)
    return batch.ragged(column).tolist()


def names_in(folder):
    return sorted(path.suffix or path.name for path in folder.glob("_torch_ragged-*/*"))


def rewrite(path, **changes):
    table = pa.ipc.open_file(path.read_bytes()).read_all()
    lists = {
        n: pa.array([changes.get(n, table[n][0].as_py())], table[n].type)
        for n in table.schema.names
    }
    save(path, pa.record_batch(lists, metadata=table.schema.metadata))


def save(path, batch):
    path.unlink(missing_ok=True)
    with pa.ipc.new_file(path, batch.schema) as writer:
        writer.write_batch(batch)


def test_a_later_run_decodes_nothing_not_even_for_lengths(files, folder, decoded):
    def run():
        pipe = tr.read_parquet(files).cache(dir=folder).shuffle().ragged_batch(8, by="items")
        return len(pipe), bits(pipe)

    first = run()
    decoded.clear()
    assert run() == first
    assert not decoded


def test_a_source_that_changes_gets_a_cache_of_its_own(data, folder):
    assert items(data, folder) == ROWS
    for rows in ([[1, 2], [], [3]], [[2, 1], [], [3]], [[3, 1], [], [2]]):  # footers are alike
        pq.write_table(pa.table({"items": rows}), data, compression="none")
        assert items(data, folder) == rows


def test_even_if_its_size_footer_and_time_stay_the_same(data, folder):
    """Archives and container images give all their files one time."""
    identities = []
    for place, path in enumerate((data, data, data.with_stem("b"))):
        row = [0] * 50_000
        row[10_000 + place] = 1
        pq.write_table(pa.table({"items": [row]}), path, compression="none", use_dictionary=False)
        os.utime(path, (0, 0))
        identities.append(ParquetSource(path).identity())
        assert items(path, folder) == [row]
    assert identities == identities[:1] * 3


def test_an_array_that_is_written_to_spoils_no_later_run(folder):
    def cached(array):
        return tr.from_table({"x": array}).cache(dir=folder).ragged_batch(3)

    pipe = cached(array := np.arange(3))
    array *= 2
    assert next(iter(pipe))["x"].tolist() == [0, 2, 4]
    assert next(iter(cached(np.arange(3))))["x"].tolist() == [0, 1, 2]


def test_other_file_systems_hit_the_cache_unless_they_hide_changes(data, folder, decoded):
    class Timeless(LocalFileSystem):
        def info(self, path, **options):
            return {key: super(Timeless, self).info(path)[key] for key in ("name", "size", "type")}

    for _ in range(2):
        assert items(data, folder, filesystem=LocalFileSystem()) == ROWS
    assert len(decoded) == 1
    with pytest.raises(ValueError, match="can't tell when its data changes"):
        items(data, folder, filesystem=Timeless())


def test_the_cache_may_lie_among_the_data(data, folder, decoded):
    for _ in range(2):
        assert items(folder.parent, folder) == ROWS
    assert len(decoded) == 1


def test_options_that_change_values_are_part_of_the_key(data, folder):
    pq.write_table(pa.table({"id": [0, 1], "items": [[None], [5]]}), data)
    for fill in (-1, -2):
        assert items(data, folder, fill_null=fill) == [[fill], [5]]
    for kept, expected in ((0, [[-1]]), (1, [[5]])):
        assert items(data, folder, fill_null=-1, filter=pc.field("id") == kept) == expected


def test_the_stages_inside_a_mix_are_part_of_the_key(data, folder):
    source = tr.read_parquet(data, "items")
    for stop in (1, 2):
        (batch,) = tr.mix([source.slice(stop=stop)], [1]).cache(dir=folder).ragged_batch(10)
        assert batch.ragged("items").tolist() == [row[:stop] for row in ROWS]


DAMAGE = {
    "empty": lambda path: os.truncate(path, 0),
    "cut short": lambda path: os.truncate(path, path.stat().st_size - 9),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "a hole": lambda path: path.write_bytes(path.read_bytes()[:420] + path.read_bytes()[460:]),
    "offsets past the end": lambda path: rewrite(path, offsets_0=[0, 2, 2, 10**9]),
    "offsets that fall": lambda path: rewrite(path, offsets_0=[0, 10**9, 2, 3]),
    "offsets below zero": lambda path: rewrite(path, offsets_0=[-5, 2, 2, 3]),
    "a row short": lambda path: rewrite(path, offsets_0=[0, 2, 3]),
    "a value short": lambda path: rewrite(path, values=[1, 2]),
    "a wrong value": lambda path: rewrite(path, values=[1, 2, 4]),
    "an item in the wrong row": lambda path: rewrite(path, offsets_0=[0, 1, 2, 3]),
    "a null": lambda path: rewrite(path, values=[1, None, 3]),
    "another table": lambda path: save(path, pa.record_batch({"values": [1, 2, 3]})),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_file_is_written_again(data, folder, damage):
    items(data, folder)
    (path,) = folder.rglob("*.arrow")
    sound = pa.ipc.open_file(path.read_bytes()).read_all()
    damage(path)
    assert items(data, folder) == ROWS
    assert pa.ipc.open_file(path.read_bytes()).read_all() == sound


def test_a_file_is_read_through_only_if_touched_and_kept_if_sound(
    data, folder, decoded, monkeypatch
):
    items(data, folder)
    decoded.clear()
    summed, checksum = [], cache_files.checksum
    monkeypatch.setattr(cache_files, "checksum", lambda b: summed.append(b) or checksum(b))
    assert items(data, folder) == ROWS
    assert not summed
    next(folder.rglob("*.arrow")).touch()
    assert items(data, folder) == ROWS
    assert summed and not decoded


def test_the_file_of_another_column_is_not_taken_for_this_one(data, folder):
    items(data, folder)
    (path,) = folder.rglob("*.arrow")
    items(data, folder, "other")
    (other,) = set(folder.rglob("*.arrow")) - {path}
    other.replace(path)
    assert items(data, folder) == ROWS


def test_a_killed_writer_leaves_no_lock_and_its_draft_is_cleared(data, folder):
    def die_before_the_rename():
        os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)
        items(data, folder)

    (writer := FORK.Process(target=die_before_the_rename)).start()
    writer.join()
    assert writer.exitcode == -signal.SIGKILL
    (draft,) = folder.rglob(".torch_ragged-draft-*")
    theirs = [place / "notes.txt" for place in (folder, draft.parent)]
    for path in theirs:
        path.write_text("mine")
    assert items(data, folder) == ROWS
    assert names_in(folder) == [".arrow", ".txt", "lock"]
    assert [path.read_text() for path in theirs] == ["mine", "mine"]


def test_of_several_ranks_one_writes_and_the_others_wait(data, folder, monkeypatch):
    arrived, writes, publish = FORK.Semaphore(0), FORK.Value("i", 0), Draft.publish

    def publish_once_all_want_to(*arguments):
        with writes.get_lock():
            writes.value += 1
        assert all(arrived.acquire(timeout=60) for _ in ranks)
        publish(*arguments)

    def rank():
        mkdir = Path.mkdir  # a writer's last step before it takes the lock
        Path.mkdir = lambda *args, **options: (mkdir(*args, **options), arrived.release())
        assert items(data, folder) == ROWS

    folder.mkdir()
    monkeypatch.setattr(Draft, "publish", publish_once_all_want_to)
    ranks = [FORK.Process(target=rank) for _ in range(3)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    assert [process.exitcode for process in ranks] == [0, 0, 0]
    assert writes.value == 1


@pytest.mark.parametrize("limit", [16, 200], ids=["while decoding", "while finishing"])
def test_a_disk_that_fills_up_is_an_error_and_leaves_nothing(data, folder, limit):
    items(data, folder.with_name("so that kernels are compiled"))
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
    try:
        with pytest.raises(OSError) as raised:
            items(data, folder)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    raised.match("pass another dir=")
    assert names_in(folder) == ["lock"]
    assert items(data, folder) == ROWS


def test_too_little_disk_is_refused_before_decoding(data, folder, decoded, monkeypatch):
    usage = shutil.disk_usage(data)._replace(free=10)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(OSError, match=r"needs about .* was free") as raised:
        items(data, folder)
    assert raised.value.errno == errno.ENOSPC
    assert not decoded


def test_a_finished_cache_is_only_read(data, folder):
    items(data, folder)
    next(folder.rglob("lock")).unlink()
    assert items(data, folder) == ROWS
    assert names_in(folder) == [".arrow"]


def test_a_relative_folder_is_fixed_when_the_pipe_is_built(data, folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    pipe = tr.read_parquet(data, "items").cache(dir="cache")
    (folder.parent / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    list(pipe)
    assert names_in(folder) == [".arrow", "lock"]


def test_format_1_is_read_as_the_manual_states_it(folder):
    """The file holds other text than the table, which shows that it is the one being read."""
    place = folder / "_torch_ragged-1-e008aad69a3d5e0ba8c5a1c81ad5c18c"
    buffers = {
        "offsets_0": np.array([0, 1, 3]),
        "offsets_1": np.array([0, 2, 2, 3]),
        "values": np.frombuffer(b"xyz", np.uint8),
        "nulls": np.array([0, 1, 0], np.uint8),
    }
    lists = {n: pa.LargeListArray.from_arrays([0, len(b)], b) for n, b in buffers.items()}
    marks = {"cache": place.name, "column": '["words", "str", 1, [], null]'}
    marks["crc32"] = f"{zlib.crc32(b''.join(buffers.values())):08x}"
    place.mkdir(parents=True)
    save(place / "8bc1aacd02da8435c8c1ea2222d675a3.arrow", pa.record_batch(lists, metadata=marks))
    (batch,) = tr.from_table({"words": [["a"], ["b"]]}).cache(dir=folder).ragged_batch(2)
    assert batch.ragged("words").tolist() == [["xy"], [None, "z"]]
