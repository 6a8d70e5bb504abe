"""Real torchrun jobs on gloo: one is killed in mid-epoch, and two resume it."""

import pytest

from tests.distributed.ddp_job import KILLED_AT
from tests.distributed.launch import reports, torchrun
from tests.loaders.data import EVERY_ROW, epoch, ids, shuffled

pytestmark = [pytest.mark.xdist_group("ddp"), pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def two(folder):
    status, output = torchrun("ddp_job", 2, folder, "kill")
    assert status != 0 and "SIGKILL" in output, output
    return reports("ddp_job", 2, folder, "same")


@pytest.fixture(scope="module")
def three(folder, two):
    return reports("ddp_job", 3, folder, "resized")


def test_a_killed_job_ends_with_the_weights_of_an_unbroken_one(two):
    for resumed, unbroken in zip(two["resumed"], two["unbroken"], strict=True):
        assert len(unbroken["batches"]) == 21
        assert resumed["batches"] == unbroken["batches"][KILLED_AT:]
        assert resumed["weights"] == unbroken["weights"]


def test_three_ranks_see_each_remaining_row_once(two, three):
    before = [batch for rank in two["unbroken"] for batch in rank["batches"][7:KILLED_AT]]
    assert [len(rank["batches"]) for rank in three["resumed"]] == [3 + 5] * 3
    rest = [batch for rank in three["resumed"] for batch in rank["batches"][:3]]
    last = [batch for rank in three["resumed"] for batch in rank["batches"][3:]]
    for batches in before + rest, last:
        assert sorted(row for batch in batches for row in batch) == EVERY_ROW


def test_every_loader_takes_the_rank_from_the_process_group(folder, two):
    for rank, passes in enumerate(two["passes"]):
        pipe = shuffled(folder / "data").shard(rank, 2)
        assert [sorted(batches) for batches in passes] == [sorted(ids(pipe)) for _ in range(5)]


def test_an_explicit_rank_wins(folder, two):
    assert two["explicit"] == [epoch(folder / "data", 0)] * 2


def test_the_example_resumes_on_more_ranks(two, three):
    assert two["example"] == [7, 7] and three["example"] == [2 + 5] * 3
