import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import torch_ragged as tr
from tests.tensorflow.support import (
    assert_batches,
    assert_same,
    histories,
    shuffled,
    tf,
    to_dataset,
)

# With a function in the chain, batches take another way into the graph.
both_ways = pytest.mark.parametrize(
    "finish", [lambda pipe: pipe, lambda pipe: pipe.map(dict)], ids=["runs", "mapped"]
)


def shapes():
    lengths = [row % 4 for row in range(40)]
    return tr.from_table(
        {
            "point": pa.array([[row, -row] for row in range(40)], pa.list_(pa.int16(), 2)),
            "vectors": pa.array(
                [[[n, i + 0.5, 1] for i in range(n)] for n in lengths],
                pa.list_(pa.list_(pa.float32(), 3)),
            ),
            "nested": pa.array([[list(range(1, i + n)) for i in range(n)] for n in lengths]),
        }
    ).shuffle()


@both_ways
@pytest.mark.parametrize("lists", ["ragged", "sparse", "flat"])
def test_lists_equal_torch_batches(tmp_path, lists, finish):
    pq.write_table(histories(), tmp_path / "a.parquet", row_group_size=30)
    pipe = finish(tr.read_parquet(tmp_path).shuffle(buffer_bytes=2000).ragged_batch(8))
    assert_batches(to_dataset(pipe, lists), pipe, lists)


@both_ways
def test_padded_and_sparse_columns_equal_torch_batches(finish):
    pipe = finish(
        shuffled()
        .alias(fixed="items", coo="items", csr="small")
        .pad("items", side="left", mask=True, value=-1)
        .pad("fixed", max_len=3, keep="last")
        .sparse("coo", side="left")
        .sparse("csr", layout="csr", max_len=9)
    )
    assert_batches(to_dataset(pipe), pipe, "ragged")


@both_ways
def test_nested_lists_and_vectors_in_every_form(finish):
    pipe = finish(
        shapes()
        .alias(a="nested", b="nested", c="vectors", d="vectors", e="vectors")
        .ragged_batch(3)
        .pad(["a", "c"], side="left", mask=True)
        .sparse(["b", "d"], side="left")
        .sparse("e", layout="csr")
    )
    assert_batches(to_dataset(pipe), pipe, "ragged")


def test_nested_lists_and_vectors_as_sparse_tensors():
    pipe = shapes().ragged_batch(5)
    padded = next(iter(pipe.pad()))
    first = next(iter(to_dataset(pipe, "sparse")))
    for name in ("nested", "vectors"):
        assert_same(tf.sparse.to_dense(first[name]), padded[name])


@both_ways
@pytest.mark.parametrize("lists", ["ragged", "sparse"])
def test_batches_with_no_items(lists, finish):
    table = {"items": pa.array([[], [], [7], None, []], pa.list_(pa.int64()))}
    pipe = tr.from_table(table).alias(a="items", b="items").ragged_batch(2).pad("a").sparse("b")
    assert_batches(to_dataset(finish(pipe), lists), finish(pipe), lists)


@both_ways
def test_dtypes_are_exact(finish):
    columns = {"bool": np.array([True, False, True]), "bfloat16": np.float32([1.5, -3e38, 1e-30])}
    for dtype in ("int8", "int16", "int32", "int64", "uint8", "uint64"):
        columns[dtype] = np.array([np.iinfo(dtype).min, 1, np.iinfo(dtype).max], dtype)
    for dtype in ("float16", "float32", "float64"):
        columns[dtype] = np.array([np.finfo(dtype).tiny, 0.1, np.finfo(dtype).max], dtype)
    lists = {f"{n}s": pa.ListArray.from_arrays([0, 2, 2, 3], v) for n, v in columns.items()}
    pipe = tr.from_table(columns | lists).cast(bfloat16=torch.bfloat16, bfloat16s=torch.bfloat16)
    pipe = finish(pipe.ragged_batch(2))
    assert_batches(to_dataset(pipe), pipe, "ragged")


@both_ways
def test_text_is_bytes_and_null_text_is_empty(finish):
    table = {
        "word": ["é", None, "", "a\0"],
        "raw": [b"\xff\0", b"\0", None, b"z"],
        "words": [["a", None], [], ["ü"], None],
    }
    pipe = finish(tr.from_table(table).alias(padded="words").ragged_batch(3).pad("padded"))
    assert next(iter(to_dataset(pipe)))["word"].numpy().tolist() == ["é".encode(), b"", b""]
    assert_batches(to_dataset(pipe), pipe, "ragged")


def test_kept_batches_are_not_recycled():
    values = np.arange(3_000_000).reshape(-1, 100)
    pipe = tr.from_table({"row": values}).ragged_batch(200)
    kept = [batch["row"] for batch in to_dataset(pipe)]
    assert np.array_equal(np.concatenate(kept), values)


def test_token_batches_and_packs():
    rows = tr.from_table(histories()).select("small").shuffle()
    for pipe in (
        rows.ragged_batch(by="small", max_tokens=24).pad(),
        rows.pack(12, by="small").ragged_batch(4),
    ):
        assert_batches(to_dataset(pipe, "flat"), pipe, "flat")


@both_ways
@pytest.mark.parametrize("drop_last", [False, True])
def test_the_signature_keeps_what_is_static(drop_last, finish):
    pipe = (
        shapes()
        .alias(padded="vectors", sparse="nested")
        .ragged_batch(3, drop_last=drop_last)
        .pad("padded", max_len=5, mask=True)
        .sparse("sparse", max_len=(4, None))
    )
    rows = 3 if drop_last else None
    assert to_dataset(finish(pipe)).element_spec == {
        "point": tf.TensorSpec([rows, 2], tf.int16),
        "vectors": tf.RaggedTensorSpec([rows, None, 3], tf.float32, 1),
        "nested": tf.RaggedTensorSpec([rows, None, None], tf.int64, 2),
        "padded": tf.TensorSpec([rows, 5, 3], tf.float32),
        "padded__mask": tf.TensorSpec([rows, 5], tf.bool),
        "sparse": tf.SparseTensorSpec([rows, 4, None], tf.int64),
    }


@pytest.mark.parametrize("before", [lambda pipe: pipe, lambda pipe: pipe.map(dict)])
def test_labels_are_a_tensor_or_a_dict(before):
    batch = next(iter(shuffled()))
    x, y = next(iter(to_dataset(before(shuffled()).with_labels("label"))))
    assert list(x) == ["id", "items", "small"]
    assert_same(x["items"], batch.ragged("items"))
    assert_same(y, batch["label"])

    x, y = next(iter(to_dataset(before(shuffled()).with_labels("items"))))
    assert_same(y, batch.ragged("items"))
    assert_same(x["small"], batch.ragged("small"))

    x, y = next(iter(to_dataset(before(shuffled()).with_labels(["small", "id"]))))
    assert list(y) == ["small", "id"]
    assert_same(y["id"], batch["id"])


def test_a_function_may_return_tuples_arrays_numbers_and_ragged():
    def weighted(pair):
        x, y = pair
        features = {"twice": x["id"] * 2, "items": x.ragged("items"), "count": len(y), "tag": "é"}
        return features, y, np.ones(len(y), np.float32)

    batch = next(iter(shuffled()))
    x, y, weights = next(iter(to_dataset(shuffled().with_labels("label").map(weighted))))
    assert_same(x["twice"], batch["id"] * 2)
    assert_same(x["items"], batch.ragged("items"))
    assert_same(y, batch["label"])
    assert_same(weights, torch.ones(8))
    assert (x["count"].numpy(), x["tag"].numpy()) == (8, "é".encode())


def test_a_loop_gets_what_tensorflows_own_iterator_gives():
    def narrow(batch):
        short = tr.Ragged(batch["vectors__values"], batch["vectors__offsets"].int())
        return {**batch, "short": short}

    pipe = shapes().alias(sparse="nested").ragged_batch(40).sparse("sparse").map(narrow)
    dataset = to_dataset(pipe)
    found = []
    for take in (lambda: next(iter(dataset)), tf.function(lambda: next(iter(dataset)))):
        pipe.set_epoch(0)
        batch = take()
        assert batch["short"].row_splits.dtype == tf.int32
        parts = tf.nest.flatten(batch, expand_composites=True)
        found.append([(part.dtype, part.numpy().tolist()) for part in parts])
    assert found[0] == found[1]


def test_a_function_may_reuse_its_buffer():
    buffer = torch.empty(8, dtype=torch.int64)
    pipe = tr.from_table({"id": np.arange(32)}).ragged_batch(8).map(lambda b: buffer.copy_(b["id"]))
    assert np.concatenate(list(to_dataset(pipe))).tolist() == list(range(32))


@pytest.mark.parametrize(
    ("later", "message"),
    [
        ({"id": torch.tensor([2**40])}, r"changed id from int32\[None\] .* to int64\[1\]"),
        ({"other": torch.tensor([1])}, r"changed the keys of the batch from \['id'\]"),
    ],
)
def test_a_function_that_changes_its_output_is_refused(later, message):
    pipe = tr.from_table({"id": np.int32([0, 1])}).ragged_batch(1)
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        list(to_dataset(pipe.map(lambda batch: later if batch["id"] else batch)))


def test_a_stream_that_changes_its_types_is_refused():
    values = [np.int32([1])]
    dataset = to_dataset(tr.from_batches(lambda: [pa.table({"id": values[0]})]).ragged_batch())
    assert dataset.cardinality() == tf.data.UNKNOWN_CARDINALITY
    assert_same(next(iter(dataset))["id"], torch.tensor([1], dtype=torch.int32))
    values[0] = np.int64([2**40])
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"'id' was int32 .* is int64"):
        list(dataset)


def test_what_cannot_be_a_dataset_is_refused_at_once():
    with pytest.raises(ValueError, match=r"add \.ragged_batch"):
        to_dataset(tr.from_table(histories()))
    with pytest.raises(ValueError, match="lists"):
        to_dataset(shuffled(), "dense")
    with pytest.raises(TypeError, match="not a DataLoader"):
        to_dataset(torch.utils.data.DataLoader(shuffled()))
    with pytest.raises(TypeError, match="gave a set as odd"):
        to_dataset(shuffled().map(lambda batch: {"odd": {1}}))
