"""Ranks and threads from the environment, with no process group."""

import pytest

import torch_ragged as tr
from tests.loaders.data import rows
from torch_ragged.world import default_threads


def test_torchruns_variables_are_read_when_a_pass_starts(monkeypatch):
    pipe = tr.from_table({"id": list(range(12))}).shard().ragged_batch(2)
    assert len(pipe) == 6
    monkeypatch.setenv("WORLD_SIZE", "3")
    with pytest.raises(RuntimeError, match="RANK is not set"):
        list(pipe)
    monkeypatch.setenv("RANK", "1")
    assert len(pipe) == 2 and rows(pipe) == [4, 5, 6, 7]
    monkeypatch.setenv("RANK", "3")
    with pytest.raises(RuntimeError, match="RANK is 3"):
        list(pipe)


def test_empty_variables_count_as_unset(monkeypatch):
    for name in "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE":
        monkeypatch.setenv(name, "")
    pipe = tr.from_table({"id": [0, 1], "items": [[1, 2], [3]]}).shard()
    assert rows(pipe.ragged_batch(2, by="items")) == [0, 1]  # measured under a progress bar


def test_local_ranks_share_the_cores(monkeypatch):
    monkeypatch.setattr("torch_ragged.world._usable_cores", lambda: 16)
    for ranks, threads in (1, 16), (4, 4), (32, 1):
        monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
        assert default_threads() == threads
