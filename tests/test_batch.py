import copy
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch.utils._pytree import tree_flatten_with_path, tree_map

from torch_ragged.batch import Batch, Labeled

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CSR tensor support")

DENSE = torch.tensor([[0, 7], [2**60 + 1, 0]])


def lists(name, rows, dtype=torch.int64):
    return {
        f"{name}__values": torch.tensor([x for row in rows for x in row], dtype=dtype),
        f"{name}__offsets": torch.tensor([0, *map(len, rows)]).cumsum(0),
    }


def every_kind():
    return Batch(
        label=torch.tensor([0.5, 1.5], dtype=torch.bfloat16),
        **lists("item_id", [[1], [2, 3, 4]]),
        visits__values=torch.tensor([5, 6, 7], dtype=torch.int8),
        visits__offsets_0=torch.tensor([0, 3, 3]),
        visits__offsets_1=torch.tensor([0, 1, 1, 3]),
        title=np.array(["naïve", None], dtype=object),
        coo=DENSE.to_sparse_coo(),
        csr=DENSE.to_sparse_csr(),
    )


def assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, dict):
        assert list(got) == list(expected)
        got, expected = tuple(got.values()), tuple(expected.values())
    if isinstance(expected, tuple):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, torch.Tensor):
        assert not expected.is_sparse or got.is_coalesced() == expected.is_coalesced()
        assert_close(got, expected, rtol=0, atol=0)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(got, expected, strict=True)
    else:
        assert got == expected


def test_rows_are_counted_from_any_kind_of_column():
    whole = every_kind()
    for name in ["label", "item_id", "visits", "title", "coo", "csr"]:
        assert Batch({k: v for k, v in whole.items() if k.startswith(name)}).num_rows == 2
    assert Batch(scale=torch.tensor(2.0), step=3, label=torch.ones(5)).num_rows == 5
    assert Batch().num_rows == 0
    assert Labeled(whole, None).num_rows == Labeled(Batch(), torch.ones(2)).num_rows == 2


def test_lists_come_out_as_ragged_objects_on_the_same_memory():
    batch = every_kind()
    assert batch.ragged("item_id").tolist() == [[1], [2, 3, 4]]
    assert batch.ragged("item_id").values is batch["item_id__values"]
    assert batch.ragged("visits").tolist() == [[[5], [], [6, 7]], []]
    with pytest.raises(TypeError, match=r"'label' is not an unpadded list.*\.alias"):
        batch.ragged("label")


def test_a_missing_key_says_what_to_use():
    batch = every_kind()
    with pytest.raises(KeyError, match=r"item_id__values.*\.ragged\(.*\.pad\(\)"):
        batch["item_id"]
    with pytest.raises(KeyError, match="Did you mean 'label'"):
        batch["lable"]
    with pytest.raises(KeyError, match="Did you mean 'item_id'"):
        batch.ragged("item_ids")
    assert batch.get("item_id") is None


def test_repr_shows_types_and_shapes():
    batch = Batch(x=torch.ones(2, 3), t=np.array(["a", "b"], dtype=object), s=DENSE.to_sparse())
    assert repr(batch) == "Batch({'x': float32[2, 3], 't': text[2], 's': int64[2, 2] sparse_coo})"
    assert "\x1b" not in repr(Batch({"\x1b[2J": "\x1b[2J"}))


@given(st.lists(st.lists(st.integers(0, 9), max_size=4), min_size=1, max_size=5))
def test_a_batch_cut_to_its_first_tensors_length_is_refused(rows):
    batch = Batch(label=torch.ones(len(rows)), **lists("x", rows))
    with pytest.raises(ValueError, match=r"\.loader\(\).*docs"):
        Batch({key: value[: len(rows)] for key, value in batch.items()})


def test_accelerate_cannot_corrupt_offsets_silently():
    operations = pytest.importorskip("accelerate.utils.operations")
    batch = Batch(label=torch.ones(2), **lists("x", [[1], [2] * 8]))
    with pytest.raises(ValueError, match=r"\.loader\(\)"):
        operations.slice_tensors(batch, slice(0, 2))
    with pytest.raises(ValueError, match=r"\.loader\(\)"):
        operations.concatenate([batch, batch])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lists("other", [[1]]), "'item_id' has 2 rows but 'other' has 1"),
        ({"item_id__offsets": torch.tensor([1, 1, 4])}, "runs from 1 to 4"),
        ({"visits__offsets_1": torch.tensor([0, 1, 3])}, "'visits__offsets_1' holds 2 items"),
        ({"item_id__offsets": torch.tensor([])}, "is empty"),
    ],
)
def test_lists_that_do_not_fit_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        Batch({**every_kind(), **change})


def test_offsets_on_a_device_are_checked_by_shape_alone():
    batch = Batch(label=torch.ones(2), **lists("x", [[1], [2, 3]])).to("meta")
    assert Batch(batch).num_rows == 2  # reading a meta tensor would raise
    with pytest.raises(ValueError, match="'x' has 1 rows but 'label' has 2"):
        Batch({key: value[:2] for key, value in batch.items()})


def test_entries_of_ones_own_may_have_any_shape():
    extras = {"step": 3, "scale": torch.tensor(2.0), "table": torch.ones(7, 3), 0: ["a"]}
    for batch in [every_kind(), Batch(lists("x", [[1], [2, 3, 4]])), Batch(y=torch.ones(2))]:
        assert Batch({**batch, **extras}).num_rows == (batch | extras).num_rows == 2


def test_tree_map_reaches_every_entry_and_keeps_the_class():
    pair = Labeled(Batch(lists("x", [[1], [2, 3]])), torch.ones(2))
    cut = tree_map(lambda tensor: tensor[:1], pair)
    expected = Batch.of({"x__values": torch.tensor([1]), "x__offsets": torch.tensor([0])})
    assert_same(cut, Labeled(expected, torch.ones(1)))
    assert [path[0].key for path, _ in tree_flatten_with_path(pair.features)[0]] == list(expected)


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_copies_keep_class_and_content(duplicate):
    for original in [every_kind(), Labeled(every_kind(), None)]:
        assert duplicate(original) is not original
        assert_same(duplicate(original), original)


def test_torch_load_takes_batches_with_its_safe_default(tmp_path):
    pair = Labeled(every_kind(), Batch(tags=np.array([["a", "b"], ["c", ""]], dtype=object)))
    torch.save(pair, tmp_path / "batch.pt")
    assert_same(torch.load(tmp_path / "batch.pt", weights_only=True), pair)


def test_to_moves_tensors_wherever_they_are_and_leaves_text():
    batch = Batch(x=torch.ones(2), title=np.array(["a", "b"], object), own={"y": [torch.ones(1)]})
    features, labels = Labeled(batch, torch.ones(2)).to("meta", non_blocking=True)
    assert type(features) is Batch
    assert features["x"].is_meta and features["own"]["y"][0].is_meta and labels.is_meta
    assert features["title"] is batch["title"]
    assert batch["x"].is_cpu
    with pytest.raises(TypeError, match=r"\.cast\(\)"):
        batch.to(torch.float16)


def test_to_numpy_gives_plain_arrays():
    batch = every_kind()
    arrays = batch.to_numpy()
    assert type(arrays) is dict
    assert np.shares_memory(arrays["item_id__values"], batch["item_id__values"].numpy())
    assert_same(arrays["label"], np.float32([0.5, 1.5]))
    assert arrays["title"] is batch["title"]
    for name in ["coo", "csr"]:
        indices, values, shape = arrays[name]
        assert (indices.tolist(), values.tolist()) == ([[0, 1], [1, 0]], [7, 2**60 + 1])
        assert shape == (2, 2)


def test_to_cupy_asks_for_a_gpu():
    with pytest.raises(ValueError, match=r'\.to\("cuda"\)'):
        every_kind().to_cupy()


@pytest.mark.gpu
def test_a_pinned_batch_goes_to_the_gpu_on_a_side_stream_and_back():
    pair = Labeled(every_kind(), torch.ones(2))
    pinned, stream = pair.pin_memory(), torch.cuda.Stream()
    assert pinned.labels.is_pinned() and pinned.features["item_id__values"].is_pinned()
    with torch.cuda.stream(stream):
        moved = pinned.to("cuda", non_blocking=True)
    torch.cuda.current_stream().wait_stream(stream)
    moved.record_stream(torch.cuda.current_stream())
    assert moved.features["csr"].is_cuda
    assert_same(moved.to("cpu"), pair)


@pytest.mark.gpu
def test_to_cupy_shares_gpu_memory():
    pytest.importorskip("cupy")
    batch = Batch(x=DENSE, coo=DENSE.to_sparse_coo()).to("cuda")
    arrays = batch.to_cupy()
    assert arrays["x"].data.ptr == batch["x"].data_ptr()
    assert arrays["coo"].values.tolist() == [7, 2**60 + 1]
