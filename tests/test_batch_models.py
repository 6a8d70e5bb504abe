"""Batches as models take them: EmbeddingBag, nested tensors, TorchRec and transformers."""

import pytest
import torch
from torch.testing import assert_close

import torch_ragged as tr
from tests.test_batch import lists
from torch_ragged.batch import Batch

ITEMS = [[3, 1], [], [4, 4, 2]]
DWELL = [[0.5, 2.0], [], [1.0, 3.0, 0.25]]
DOCUMENTS = [[5, 6, 7], [8, 9], [1], [4, 3, 2, 1]]


@pytest.fixture
def clicks():
    return Batch(
        user=torch.tensor([2, 0, 1], dtype=torch.int32),
        **lists("item", ITEMS),
        **lists("dwell", DWELL, torch.float64),
        **lists("shifted", [[1.0], [2.0], [3.0] * 3], torch.float32),
        padded=torch.ones(3, 2, dtype=torch.int64),
    )


@pytest.fixture
def torchrec():
    return pytest.importorskip("torchrec")


def summed(table, rows):
    return torch.stack([table[row].sum(0) for row in rows])


def test_offsets_suit_embedding_bags_and_nested_tensors(clicks):
    bag = torch.nn.EmbeddingBag(5, 4, mode="sum", include_last_offset=True)
    values, offsets = clicks["item__values"], clicks["item__offsets"]
    assert_close(bag(values, offsets), summed(bag.weight, ITEMS))
    nested = torch.nested.nested_tensor_from_jagged(values, offsets)
    assert [row.tolist() for row in nested.unbind()] == ITEMS


def test_a_kjt_feeds_an_embedding_bag_collection(torchrec, clicks):
    table = torchrec.EmbeddingBagConfig(
        name="ids", embedding_dim=4, num_embeddings=5, feature_names=["item", "user"]
    )
    model = torchrec.EmbeddingBagCollection(tables=[table])
    pooled = model(clicks.to_kjt(["user", "item"]))
    weight = model.embedding_bags["ids"].weight
    assert_close(pooled["item"], summed(weight, ITEMS))
    assert_close(pooled["user"], weight[[2, 0, 1]])


def test_a_kjt_knows_its_lengths_without_reading_a_tensor(torchrec, clicks):
    kjt = clicks.to("meta").to_kjt(["item", "user"], weights={"item": "dwell"})
    assert kjt.length_per_key_or_none() == [5, 3]
    assert kjt.offset_per_key_or_none() == [0, 5, 8]
    assert kjt.stride() == 3


@pytest.mark.parametrize("weights", [{"item": "dwell"}, [None, "dwell"]])
def test_ids_without_weights_weigh_one(torchrec, clicks, weights):
    kjt = clicks.to_kjt(["user", "item"], weights)
    assert kjt["user"].weights().tolist() == [1, 1, 1]
    assert [row.tolist() for row in kjt["item"].to_dense_weights()] == DWELL


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["padded"], r"'padded' holds int64\[3, 2\].*\.pad"),
        (["dwell"], "'dwell' holds torch.float64"),
        (["item", "shifted"], "'shifted' can't weigh 'item'"),
        (["item", {"user": "dwell"}], r"weights are given for \['user'\]"),
        ([["item", "user"], "dwell"], "for each of"),
        ([["item", "item"]], "different columns"),
    ],
)
def test_to_kjt_refuses_what_is_not_ids_and_their_weights(torchrec, clicks, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        clicks.to_kjt(*arguments)


def unpacked():
    return Batch(lists("input_ids", [[], *DOCUMENTS[:2], [], *DOCUMENTS[2:], []], torch.uint8))


def packed():
    return Batch(
        **lists("input_ids", [[5, 6, 7, 8, 9], [1, 4, 3, 2, 1]]),
        **lists("position_ids", [[0, 1, 2, 0, 1], [0, 0, 1, 2, 3]]),
        **lists("segment_ids", [[1, 1, 1, 2, 2], [1, 2, 2, 2, 2]]),
    )


@pytest.mark.parametrize("make", [unpacked, packed])
def test_padding_free_marks_each_document(make):
    batch = make()
    flat = batch.padding_free()
    assert_close(flat["input_ids"], torch.tensor([[5, 6, 7, 8, 9, 1, 4, 3, 2, 1]]))
    assert_close(flat["position_ids"], torch.tensor([[0, 1, 2, 0, 1, 0, 0, 1, 2, 3]]))
    assert_close(flat["labels"], torch.tensor([[-100, 6, 7, -100, 9, -100, -100, 3, 2, 1]]))
    for side in "qk":
        assert_close(flat[f"cu_seq_lens_{side}"], torch.tensor([0, 3, 5, 6, 10]).int())
        assert type(flat[f"max_length_{side}"]) is int and flat[f"max_length_{side}"] == 4
    assert torch.equal(batch["input_ids__values"], make()["input_ids__values"])


def test_padding_free_finds_the_documents_that_a_pipe_packed():
    pipe = tr.from_table({"input_ids": DOCUMENTS}).pack(5, by="input_ids").ragged_batch(2)
    (flat,) = pipe.map(Batch.padding_free)
    documents = flat["input_ids"][0].split(flat["cu_seq_lens_q"].diff().tolist())
    assert sorted(document.tolist() for document in documents) == sorted(DOCUMENTS)


def test_padding_free_takes_aligned_labels_only():
    batch = Batch(
        **lists("text", [[1, 2, 3], [4, 5]]),
        **lists("answer", [[-100, -100, 3], [4, 5]]),
        **lists("other", [[1, 2], [3, 4, 5]]),
    )
    assert batch.padding_free("text", "answer")["labels"].tolist() == [[-100, -100, 3, -100, 5]]
    with pytest.raises(ValueError, match="'other' must have one item for each of 'text'"):
        batch.padding_free("text", "other")
    with pytest.raises(TypeError, match=r"not an unpadded list.*\.pad"):
        Batch(input_ids=torch.ones(2, 3, dtype=torch.int64)).padding_free()


def test_padding_free_of_empty_rows_is_empty():
    flat = Batch(lists("input_ids", [[], []])).padding_free()
    assert flat["input_ids"].shape == (1, 0)
    assert (flat["cu_seq_lens_q"].tolist(), flat["max_length_q"]) == ([0], 0)


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_a_transformer_has_the_same_loss_as_on_separate_documents(attention):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=10,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        initializer_range=0.5,  # large, so that attending across documents would show
    )
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    documents = [torch.tensor([document]) for document in DOCUMENTS if len(document) > 1]
    losses = [model(ids, labels=ids).loss * (ids.numel() - 1) for ids in documents]
    expected = sum(losses) / sum(ids.numel() - 1 for ids in documents)
    for batch in [unpacked(), packed()]:
        assert_close(model(**batch.padding_free()).loss, expected)
