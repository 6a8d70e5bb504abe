"""Lightning on two gloo ranks."""

from importlib.util import find_spec

import pytest

from tests.distributed.launch import reports
from tests.loaders.data import EVERY_ROW

pytestmark = [
    pytest.mark.xdist_group("lightning"),
    pytest.mark.skipif(not find_spec("lightning"), reason="needs lightning"),
]

RESUMABLE = ["plain pipe", "plain loader", "plain workers", "pack loader", "max_tokens loader"]


@pytest.fixture(scope="module")
def found(folder):
    return reports("lightning_job", 2, folder)


def rows_in(epoch, ranks, stage="trained"):
    return [row for rank in ranks for e, batch in rank[stage] if e == epoch for row in batch]


@pytest.mark.parametrize("case", [*RESUMABLE, "plain DataLoader"])
def test_training_and_validation_see_each_row_once_an_epoch(found, case):
    ranks = found[case]
    assert [len(rank["trained"]) for rank in ranks] == [2 * ranks[0]["steps"]] * 2
    assert rows_in(0, ranks) != rows_in(1, ranks)
    for stage in "trained", "validated":
        assert sorted(rows_in(0, ranks, stage)) == sorted(rows_in(1, ranks, stage)) == EVERY_ROW


@pytest.mark.parametrize("case", RESUMABLE)
def test_every_kind_of_checkpoint_resumes_exactly(found, case):
    for rank in found[case]:
        assert len(rank["resumed"]) == 5 and "not resumable" not in rank["warnings"]
        for name, (step, trained) in rank["resumed"].items():
            assert trained == rank["trained"][step:], name


@pytest.mark.parametrize("case", [*RESUMABLE, "plain DataLoader"])
def test_a_run_of_max_steps_goes_on_from_an_epochs_end_with_a_whole_epoch(found, case):
    batches = [batch for rank in found[case] for _, batch in rank["by steps"]["trained"]]
    assert sorted(row for batch in batches for row in batch) == EVERY_ROW


def test_a_bare_dataloader_resumes_exactly_between_epochs_and_is_refused_inside_one(found):
    for rank in found["plain DataLoader"]:
        steps, trained = rank["steps"], rank["trained"]
        assert list(rank["resumed"].values()) == [[steps, trained[steps:]]] * 3
        assert ["has no state of the pipe" in error for error in rank["refused"]] == [True] * 3
        assert rank["afresh"] == trained[: steps - 1] + trained[steps:]


def test_a_run_that_max_steps_cut_short_goes_on_with_the_unread_rows(found):
    for batches, whole in zip(found["cut short"], found["plain loader"], strict=True):
        assert batches == [batch for epoch, batch in whole["trained"] if epoch == 0]


def test_the_batch_size_may_change_between_epochs_only(found):
    assert all("another world size or batch size" in error for error in found["resized"])
    assert sorted(rows_in(1, found["resized at the end"])) == EVERY_ROW


def test_epochs_of_one_step_are_still_epochs(found):
    assert rows_in(0, found["one step"]) != rows_in(1, found["one step"])


@pytest.mark.parametrize("loader", ["pipe", "loader", "workers", "DataLoader"])
def test_prediction_sees_each_row_once(found, loader):
    predicted = found[f"predicted {loader}"]
    assert sorted(row for rank in predicted for batch in rank for row in batch) == EVERY_ROW


def test_the_example_resumes(found):
    assert found["example"] == [[7, 2 + 7]] * 2
