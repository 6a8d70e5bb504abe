import numpy as np
import pyarrow as pa
import pytest
import torch

import torch_ragged as tr

TABLE = {
    "user": [1, 2],
    "score": [0.5, 1.5],
    "name": ["a", "b"],
    "item_id": pa.array([[1, 2, 3], [4]], pa.list_(pa.int8())),
    "tags": [["x"], []],
}

SENSELESS = {
    r"no column 'item_ids'. Did you mean 'item_id'": lambda p: p.select("item_ids"),
    r'side must be "left" or "right"': lambda p: p.ragged_batch().pad(side="center"),
    r"keep must be": lambda p: p.ragged_batch().sparse(keep="both"),
    r"max_len must be a positive": lambda p: p.ragged_batch().pad(max_len={"item_id": 0}),
    r"each of 2 levels": lambda p: p.ragged_batch().pad(max_len=(5, 5)),
    r"no multiple of 8": lambda p: p.ragged_batch().pad(max_len=50, multiple_of=8),
    r"value names 'user'": lambda p: p.ragged_batch().pad(value={"user": 1}),
    r"'item_id': int8 can't hold the value 300": lambda p: p.ragged_batch().pad(value=300),
    r"uint8 can't hold the value -1": lambda p: (
        p.ragged_batch().pad(value=-1).cast(item_id="uint8")
    ),
    r"both be 'item_id__values'": lambda p: p.rename(user="item_id__values"),
    r"both be 'tags__mask'": lambda p: p.alias(tags__mask="user").ragged_batch().pad(mask=True),
    r"already a column 'user'": lambda p: p.rename(score="user"),
    r"put .ragged_batch\(\) before": lambda p: p.pad(),
    r"already has .ragged_batch": lambda p: p.ragged_batch().ragged_batch(),
    r"already has .shuffle": lambda p: p.shuffle().shuffle(1),
    r"already padded.*Put .slice": lambda p: p.ragged_batch().pad().slice(start=-1),
    r"works on lists, but column 'user'": lambda p: p.slice("user", stop=1),
    r"batch_size must be at least 1": lambda p: p.ragged_batch(0),
    r"batch_size must be an integer": lambda p: p.ragged_batch(2.0),
    r"needs by=": lambda p: p.ragged_batch(max_tokens=9),
    r"both rank and world_size": lambda p: p.shard(1),
    r"rank must be from 0": lambda p: p.shard(2, 2),
    r"'name' is text.*hash": lambda p: p.cast(name=torch.int64),
    r"Can't cast to": lambda p: p.cast(user=torch.complex64),
    r"text or integers, but column 'score'": lambda p: p.hash("score", 9),
    r"can't be sparse": lambda p: p.ragged_batch().sparse("tags"),
    r"Stacking would change values": lambda p: p.stack("s", ["user", "score"]),
    r"after .map": lambda p: p.ragged_batch().map(dict).pad(),
    r"no column 'score'": lambda p: p.ragged_batch().with_labels("score").select("user"),
    r"put it before .ragged_batch": lambda p: p.ragged_batch().pack(9, by="item_id"),
    r"hold 500 items": lambda p: p.sample_negatives("item_id", 500),
    r"before .pack": lambda p: p.pack(9, by="item_id").sample_negatives("item_id", 9),
    r"joins histories": lambda p: p.pack(9, by="item_id").sample_negatives("position_ids", 9),
    r"cut before mix": lambda p: tr.mix([p, p.slice(stop=1)], [1, 1]).sample_negatives(
        "item_id", 9
    ),
    r"a list of pipes": lambda p: tr.mix(p, [1]),
    r"holds str, and the value is b'x'": lambda p: p.ragged_batch().pad("tags", value=b"x"),
    r"can't hold the value \[1\]": lambda p: p.ragged_batch().pad("item_id", value=[1]),
    r"cast\(\) takes a dict": lambda p: p.cast("int32"),
    r"alias\(\) needs column names": lambda p: p.alias(new=["user"]),
    r"must be a string, not None": lambda p: p.hash(None, 9),
    r"buckets must be at most": lambda p: p.hash("user", 2**64),
    r"with_labels\(\) needs at least one": lambda p: p.ragged_batch().with_labels([]),
    r"unequal steps": lambda p: p.shard(0, 2).map(dict).ragged_batch(),
    r"must be rows": lambda p: tr.mix([p, p.ragged_batch()], [1, 1]),
    r"'score' is float64 in pipe 0 .* absent": lambda p: tr.mix(
        [p.select("score"), p.select("user").rename(user="u")], [1, 1]
    ),
    r"weights must be positive": lambda p: tr.mix([p, p], [1, 0]),
    r"differ in .shuffle": lambda p: tr.mix([p, p.shuffle()], [1, 1]),
}


@pytest.mark.parametrize("message", SENSELESS)
def test_a_chain_that_makes_no_sense_fails_when_it_is_built(message):
    with pytest.raises((ValueError, TypeError), match=message):
        SENSELESS[message](tr.from_table(TABLE))


@pytest.mark.parametrize("form", ["pad", "sparse"])
def test_a_row_longer_than_max_len_names_the_column_the_length_and_the_remedy(form):
    pipe = getattr(tr.from_table(TABLE).ragged_batch(), form)("item_id", max_len=2)
    with pytest.raises(ValueError, match=r"'item_id' has 3 items, more than max_len=2.*keep="):
        list(pipe)


def test_a_clash_of_keys_in_the_data_can_be_renamed_away():
    pipe = tr.from_table({"x": [[1]], "x__values": [2]}).ragged_batch()
    with pytest.raises(ValueError, match="both be 'x__values'"):
        len(pipe)
    assert next(iter(pipe.rename(x__values="y")))["y"].tolist() == [2]


def test_too_few_rows_for_equal_steps_names_both_remedies():
    with pytest.raises(ValueError, match=r"drop_last.*even=False"):
        len(tr.from_table({"x": np.arange(2)}).shard(0, 3).ragged_batch(4))
