"""A chain for every form and stage, over the columns of `tests.cache.data`."""

import pytest
import torch

import torch_ragged as tr

NUMBERS = ["items", "clicks", "keys", "small", "points"]


def shuffled(pipe, *columns):
    return pipe.select(columns).shuffle(3)


CHAINS = {
    "flat, in order": lambda p: p.ragged_batch(50),
    "flat": lambda p: p.shuffle().ragged_batch(50),
    "padded": lambda p: shuffled(p, *NUMBERS).ragged_batch(50).pad(value=1, multiple_of=4),
    "cut and masked": lambda p: (
        shuffled(p, "items", "dwell")
        .ragged_batch(50)
        .pad(side="left", max_len=3, keep="last", value={"dwell": float("nan")}, mask=True)
    ),
    "nested and text, padded": lambda p: (
        shuffled(p, "baskets", "words").ragged_batch(50).pad(side="left", mask=True)
    ),
    "coo": lambda p: shuffled(p, "dwell", "points", "baskets").ragged_batch(50).sparse(side="left"),
    "csr": lambda p: (
        shuffled(p, "items").ragged_batch(50).sparse(layout="csr", max_len=4, keep="first")
    ),
    "no items": lambda p: (
        shuffled(p, "items").slice(stop=0).alias(a="items", b="items").ragged_batch(50)
        .pad("a").sparse("b")
    ),
    "sliced and aliased": lambda p: (
        shuffled(p, "items", "baskets").alias(last="items").slice("last", start=-2).ragged_batch(50)
    ),
    "computed": lambda p: (
        shuffled(p, "id", "score", "half", "name", "words", "dwell", "items")
        .cast(dwell=torch.bfloat16, id=torch.int32)
        .hash(["name", "words"], 99)
        .stack("dense", ["score", "half"])
        .ragged_batch(50)
        .pad("dwell", value=-1.5)
    ),
    "packed": lambda p: (
        shuffled(p, "id", "name", "items").pack(5, by="items", overflow="split").ragged_batch(40)
    ),
    "by length": lambda p: shuffled(p, "items").ragged_batch(by="items", max_tokens=150).pad(),
    "next item": lambda p: (
        shuffled(p, "items", "dwell").next_item("items").ragged_batch(50).with_labels("target")
    ),
    "negatives": lambda p: (
        shuffled(p, "id", "items", "dwell").sample_negatives("items", 200).ragged_batch(50).pad()
    ),
    "across windows": lambda p: (
        p.select("huge", "flag", "vector", "keys", "baskets", "name")
        .shuffle(buffer_bytes=4000)
        .shard(1, 2)
        .ragged_batch(25)
        .pad("keys")
    ),
    "a mix": lambda p: tr.mix([p.select("items"), p.select("items").slice(stop=1)], [2, 1])
    .shuffle()
    .ragged_batch(100),
}  # fmt: skip

WAYS = {
    "uploaded": lambda pipe: pipe.to("cuda"),
    "uploaded from RAM": lambda pipe: pipe.cache().to("cuda"),
    "kept": lambda pipe: pipe.cache("cuda"),
}
every_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
every_chain = pytest.mark.parametrize("chain", CHAINS.values(), ids=CHAINS)
