import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torch_ragged as tr
from tests.pipes.support import column, write

bounds = st.none() | st.integers(-7, 7) | st.sampled_from([-(10**30), 10**30])


@given(st.lists(st.tuples(bounds, bounds), min_size=1, max_size=2))
def test_slicing_is_pythons(slices):
    rows = [list(range(n)) for n in range(8)]
    pipe = tr.from_table({"x": rows})
    for start, stop in slices:
        pipe, rows = pipe.slice(start=start, stop=stop), [row[start:stop] for row in rows]
    assert column(pipe.ragged_batch(3), "x") == rows


def test_a_call_leaves_its_pipe_and_its_arguments_alone():
    source, names = tr.from_table({"a": [1], "b": [[2]]}), ["b"]
    chosen = source.select(names)
    names.append("a")
    assert (list(source.schema), list(chosen.schema)) == (["a", "b"], ["b"])


def test_renaming_may_swap_and_takes_a_structs_fields_along():
    pipe = tr.from_table({"a": [1], "b": [2], "s": [{"x": 3, "y": 4}]})
    (batch,) = pipe.rename({"a": "b", "b": "a"}, s="t").alias(u="t").select("a", "u").ragged_batch()
    assert {key: value.item() for key, value in batch.items()} == {"a": 2, "u.x": 3, "u.y": 4}


def test_columns_that_are_selected_away_are_never_decoded(tmp_path):
    folder = write(tmp_path, pa.table({"good": [1, 2], "with_null": [1, None]}))
    assert column(tr.read_parquet(folder).ragged_batch().select("good"), "good") == [1, 2]
    with pytest.raises(ValueError, match="with_null"):
        list(tr.read_parquet(folder).ragged_batch())


def test_cast_converts_lists_scalars_and_their_padding():
    pipe = tr.from_table({"x": [[1, 300], []], "y": [0.5, float("inf")], "z": [2.9, -2.9]})
    pipe = pipe.ragged_batch().pad(value=-1).cast({"x": torch.bfloat16}, y="float16", z=np.int8)
    (batch,) = pipe
    assert [value.dtype for value in batch.values()] == [torch.bfloat16, torch.float16, torch.int8]
    assert batch["x"].tolist() == [[1, 300], [-1, -1]]
    assert (batch["y"].tolist(), batch["z"].tolist()) == ([0.5, float("inf")], [2, -2])
    assert next(iter(pipe.cast(x=torch.int16)))["x"].tolist() == [[1, 300], [-1, -1]]


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([2**31], torch.int32),
        ([-1], torch.uint8),
        (np.array([2**63], np.uint64), torch.int64),
        ([float("nan")], torch.int64),
        ([2.0**63], torch.int64),
        ([70_000], torch.float16),
        ([1e300], torch.float32),
    ],
)
def test_cast_refuses_overflow(values, dtype):
    with pytest.raises(ValueError, match=r"Column 'x' holds .* overflows"):
        list(tr.from_table({"x": values}).cast(x=dtype))


def test_stack_replaces_its_columns_and_widens_without_loss():
    table = {"a": np.array([1, 2], np.int8), "b": np.array([0.5, 1.5], np.float32), "c": [7, 8]}
    (batch,) = tr.from_table(table).ragged_batch().stack("dense", ["b", "a"])
    assert list(batch) == ["c", "dense"]
    assert (batch["dense"].tolist(), batch["dense"].dtype) == ([[0.5, 1], [1.5, 2]], torch.float32)


def expected_id(value, buckets):
    """The documented hash: FNV-1a for text, then one step of SplitMix64."""
    word = 2**64 - 1
    if isinstance(value, str):
        text, value = value.encode(), 0xCBF29CE484222325
        for byte in text:
            value = (value ^ byte) * 0x100000001B3 & word
    value = (-1 if value is None else value) + 0x9E3779B97F4A7C15 & word
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 & word
    value = (value ^ value >> 27) * 0x94D049BB133111EB & word
    return (value ^ value >> 31) % (buckets - 1) + 1


def test_hashed_ids_follow_the_documented_formula_and_leave_zero_for_padding():
    words, numbers = ["", "a", "héllo", None], [[0, -5], [], [2**31 - 1], [7]]
    table = {"w": words, "ws": [words, [], ["a"], []], "n": pa.array(numbers, pa.list_(pa.int32()))}
    (batch,) = tr.from_table(table).hash(list(table), 1000).ragged_batch()
    assert batch["w"].tolist() == [expected_id(word, 1000) for word in words]
    assert batch["ws__values"].tolist() == [expected_id(word, 1000) for word in [*words, "a"]]
    assert column([batch], "n") == [[expected_id(n, 1000) for n in row] for row in numbers]
    (few,) = tr.from_table({"n": np.arange(200)}).hash("n", 4).ragged_batch()
    assert set(few["n"].tolist()) == {1, 2, 3}


def test_labels_are_split_from_the_features():
    pipe = tr.from_table({"x": [1], "y": [2.0], "ys": [[3]]}).ragged_batch()
    ((features, label),) = pipe.with_labels("y")
    assert (list(features), label.tolist()) == (["x", "ys__values", "ys__offsets"], [2])
    ((features, labels),) = pipe.with_labels(["y", "ys"])
    assert (list(features), labels.ragged("ys").tolist()) == (["x"], [[3]])
    ((features, label),) = pipe.with_labels("ys").pad(mask=True)
    assert (list(features), label.tolist()) == (["x", "y", "ys__mask"], [[3]])
    ((_, label),) = pipe.map(lambda batch: {**batch, "z": batch["x"] * 5}).with_labels("z")
    assert label.tolist() == [5]


def test_stop_iteration_from_a_mapped_function_does_not_end_the_epoch_quietly():
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(tr.from_table({"x": [1]}).ragged_batch().map(lambda _: next(iter(()))))


def test_convert_gives_what_training_saw(tmp_path):
    table = pa.table({"city": ["a", "b"], "x": [[1, 2, 3], [4]], "y": [0.0, 1.0]})
    pipe = tr.read_parquet(write(tmp_path, table)).hash("city", 50).ragged_batch(2)
    pipe = pipe.pad(side="left", max_len=2, keep="last").with_labels("y")
    ((trained, _),) = pipe
    served, label = pipe.shuffle().convert(table.drop_columns("y"))
    assert label is None
    torch.testing.assert_close(served, trained)
    assert pipe.convert(table.to_pylist())[1].tolist() == [0, 1]
    assert pipe.convert(table.slice(0, 0))[0]["x"].shape == (0, 2)


def test_a_pipe_and_its_schema_read_well():
    pipe = tr.from_table({"id": [1], "x": [[1.0]]}).shuffle(seed=3).ragged_batch(8).pad(side="left")
    calls = [".shuffle(seed=3)", ".ragged_batch(8)", ".pad(side='left')"]
    assert repr(pipe).split("\n  ")[1:] == calls
    assert repr(pipe.schema) == "id  int64\nx   list<float64>, padded on the left to the longest"
    assert isinstance(pipe, torch.utils.data.IterDataPipe)


def test_a_struct_is_a_label_after_map_as_it_is_before():
    pipe = tr.from_table({"x": [1], "y": [{"a": 2, "b": [3]}]}).ragged_batch().pad(mask=True)
    for ((features, labels),) in pipe.with_labels("y"), pipe.map(dict).with_labels("y"):
        assert (list(features), list(labels)) == (["x", "y.b__mask"], ["y.a", "y.b"])
