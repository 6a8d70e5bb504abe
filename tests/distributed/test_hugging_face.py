"""Accelerate and the Hugging Face Trainer on two gloo ranks."""

from importlib.util import find_spec

import pytest
from torch.utils.data import DataLoader

from tests.distributed.launch import reports
from tests.loaders.data import EVERY_ROW, ROWS, shuffled

pytestmark = [
    pytest.mark.xdist_group("hugging_face"),
    pytest.mark.skipif(
        not (find_spec("accelerate") and find_spec("transformers")),
        reason="needs accelerate and transformers",
    ),
]


@pytest.fixture(scope="module")
def found(folder):
    return reports("hugging_face_job", 2, folder)


def rows_of(ranks):
    return sorted(row for batches in ranks for batch in batches for row in batch)


def test_prepare_leaves_a_pipe_alone(found):
    assert rows_of(found["pipe"]) == EVERY_ROW


def test_accelerate_may_deal_out_plain_rows_itself(found):
    rows = rows_of(found["rows"])
    assert set(rows) == set(EVERY_ROW) and len(rows) == ROWS + 1  # it evens out the last step


def test_every_prepared_loader_is_refused_on_every_rank(found):
    for errors in found["prepared"]:
        assert len(errors) == 37
        for name, error in errors.items():
            # Without a batch size, Accelerate's own sharding fails before it reaches the pipe.
            fails_alone = name.startswith("False") and name.endswith("unbatched")
            assert ("NoneType" if fails_alone else "Prepare only the model") in error, name


def test_a_prepared_loader_is_refused_in_a_single_process_too(found, folder):
    from accelerate import Accelerator

    for pipe in shuffled(folder / "data"), shuffled(folder / "data").pad():
        for loader in DataLoader(pipe), pipe.loader():
            with pytest.raises(TypeError, match="Prepare only the model"):
                list(Accelerator(cpu=True).prepare(loader))


def test_the_trainer_sees_each_row_once_an_epoch(found):
    first, second = ([rank["batches"][n : n + 7] for rank in found["whole"]] for n in (0, 7))
    assert rows_of(first) == rows_of(second) == EVERY_ROW and first != second


@pytest.mark.parametrize(("update", "batches"), [("1", 2), ("4", 7), ("6", 11)])
def test_the_trainer_resumes_exactly(found, update, batches):
    for whole, resumed in zip(found["whole"], found["resumed"], strict=True):
        assert resumed[update] == {**whole, "batches": whole["batches"][batches:]}


def test_the_trainer_takes_a_loader_too(found):
    assert found["from a loader"] == [resumed["6"] for resumed in found["resumed"]]


def test_evaluation_weighs_rows_alike_and_predictions_keep_their_order(found):
    assert found["evaluated"] == pytest.approx([sum(EVERY_ROW) / ROWS] * 2)
    assert found["predicted"] == [[[2 * row for row in EVERY_ROW], EVERY_ROW]] * 2


@pytest.mark.parametrize(
    ("case", "remedy"),
    [
        ("resized", "ignore_data_skip=True"),
        ("no state", "no pipe_state.json"),
        ("unsharded", "Add .shard()"),
        ("uneven", "without even=False"),
    ],
)
def test_the_mixin_refuses_what_would_lose_rows_or_hang(found, case, remedy):
    assert all(remedy in error for error in found[case])


def test_a_resized_run_can_begin_its_epoch_afresh(found):
    assert rows_of(rank["batches"] for rank in found["resized afresh"]) == EVERY_ROW


def test_a_trainer_without_the_mixin_is_told_of_it(found):
    assert all("PipeTrainerMixin" in error for rank in found["no mixin"] for error in rank)


def test_the_examples_resume(found):
    assert found["accelerate_loop.py"] == [[7, 2 + 7]] * 2
    assert found["hf_trainer.py"] == [[7, 7]] * 2
