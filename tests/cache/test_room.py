"""A cache that would not fit in RAM is refused, with the sizes."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import torch_ragged as tr
from torch_ragged.runtime.caches import room

MIB = 1 << 20


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("room") / "a.parquet"
    pq.write_table(pa.table({"id": np.zeros(MIB, np.int64)}), path, row_group_size=MIB // 16)
    return path


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Writes the files in which Linux describes a machine."""
    monkeypatch.setattr(room, "_PROC", tmp_path / "proc")
    monkeypatch.setattr(room, "_CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr("torch_ragged.runtime.scan.ORDERED_WINDOW_BYTES", MIB // 2)

    def describe(total=1000, free=900, group="0::/", files=()):
        meminfo = f"MemTotal: {total << 10} kB\nMemAvailable: {free << 10} kB"
        for name, text in {
            "proc/meminfo": meminfo,
            "proc/self/cgroup": group,
            **dict(files),
        }.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(str(text))

    return describe


def rows(data):
    return sum(batch.num_rows for batch in tr.read_parquet(data).cache().ragged_batch(MIB))


def test_too_little_free_memory_is_refused_before_decoding(data, machine, decoded):
    machine(free=7)
    with pytest.raises(MemoryError, match=r"8\.0 MiB of RAM, and 7\.0 MiB of 1,000\.0 .*dir="):
        rows(data)
    assert not decoded
    machine(free=9)
    assert rows(data) == MIB


def test_every_rank_of_a_machine_counts(data, machine, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "8")
    machine(total=60, free=59)
    with pytest.raises(MemoryError, match=r"each of 8 ranks, 64\.0 MiB in all"):
        rows(data)
    machine(total=70, free=10)  # the other seven have filled theirs
    assert rows(data) == MIB


@pytest.mark.parametrize(
    ("group", "folder", "limit", "usage", "prefix"),
    [
        ("0::/job/step", "job", "memory.max", "memory.current", ""),
        (
            "4:memory:/docker/1",
            "memory",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            "total_",
        ),
    ],
    ids=["cgroup 2", "cgroup 1"],
)
def test_a_container_counts_but_not_its_cached_files(
    data, machine, group, folder, limit, usage, prefix
):
    def describe(cached_files):
        stat = f"{prefix}active_file {cached_files * MIB}\n{prefix}inactive_file {MIB}"
        own = {limit: 100 * MIB, usage: 98 * MIB, "memory.stat": stat, "step/memory.max": "max"}
        machine(group=group, files={f"cgroup/{folder}/{name}": text for name, text in own.items()})

    describe(cached_files=2)
    with pytest.raises(MemoryError, match=r"5\.0 MiB of 100\.0 MiB is free"):
        rows(data)
    describe(cached_files=50)
    assert rows(data) == MIB


def test_memory_that_runs_out_while_filling_is_an_error_too(data, machine, monkeypatch):
    readings = iter([900, 900, 900])
    monkeypatch.setattr(room, "_limits", lambda: [(1000 * MIB, next(readings, 1) * MIB)])
    with pytest.raises(MemoryError, match=r"1\.0 MiB of 1,000\.0 MiB is free"):
        rows(data)
