"""Random chains of every stage, over ranks and resumed, against plain Python."""

import copy
import pickle

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import torch_ragged as tr
from tests.pipes.support import column, histories, padded, write

ITEMS = histories(90, longest=7)["items"].to_pylist()
KINDS = {
    "items": (pa.int64(), lambda x: x),
    "huge": (pa.uint64(), lambda x: 2**63 + x),
    "flags": (pa.bool_(), lambda x: x % 2 == 0),
    "words": (pa.string(), lambda x: "é" * (x % 3)),
    "vectors": (pa.list_(pa.int32(), 2), lambda x: [x, -x]),
    "nested": (pa.list_(pa.int64()), lambda x: [x] * (x % 3)),
}
ROWS = [
    {"id": i, "name": f"n{i}", **{name: list(map(f, items)) for name, (_, f) in KINDS.items()}}
    for i, items in enumerate(ITEMS)
]
TYPES = {"id": pa.int64(), "name": pa.string(), **{n: pa.list_(t) for n, (t, _) in KINDS.items()}}
TABLE = pa.Table.from_pylist(ROWS, pa.schema(TYPES))


def each_list(row, function):
    return {name: function(v) if isinstance(v, list) else v for name, v in row.items()}


STAGES = {  # what a stage is to a pipe, and to a row
    "last": (lambda p: p.slice(start=np.int8(-5)), lambda r: each_list(r, lambda v: v[-5:])),
    "rest": (lambda p: p.slice(start=1, stop=2**63), lambda r: each_list(r, lambda v: v[1:])),
    "cast": (lambda p: p.cast(items="int32", id="int16"), lambda r: r),
    "alias": (lambda p: p.alias(again="items"), lambda r: r | {"again": r["items"]}),
    "next_item": (
        lambda p: p.next_item("items"),
        lambda r: each_list(r, lambda v: v[:-1]) | {"target": r["items"][1:]},
    ),
    "hash": (
        lambda p: p.alias(bucket="words").hash("bucket", 2),
        lambda r: r | {"bucket": [1] * len(r["words"])},
    ),
    "negatives": (
        lambda p: p.sample_negatives("huge", 1, name="one"),
        lambda r: r | {"one": [1] * len(r["huge"])},
    ),
}
GROUPINGS = {
    "size": lambda p: p.ragged_batch(np.int64(7)),
    "by": lambda p: p.ragged_batch(7, by="items"),
    "max_tokens": lambda p: p.ragged_batch(by="nested", max_tokens=np.int32(24)),
    "pack": lambda p: p.pack(9, by="items").ragged_batch(3),
    "split": lambda p: p.pack(np.uint8(3), by="words", overflow="split").ragged_batch(5),
}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("chains"), TABLE, [20, 0, 70], row_group_size=40)
    first = tr.read_parquet(folder / "part-000.parquet").rename(id="key").rename(key="id")
    mixed = tr.mix([first, tr.from_table(TABLE.slice(20))], [2, 7])
    return [tr.read_parquet(folder), tr.from_table(TABLE), mixed, mixed.cache()]


def rows_of(batches, names):
    rows = zip(*(column(batches, name) for name in names), strict=True)
    return [dict(zip(names, row, strict=True)) for row in rows]


def unpacked(packs, names):
    """The rows again, each from its parts."""
    parts = []
    for pack in packs:
        for number, key in enumerate(pack["id"]):
            own = [at for at, segment in enumerate(pack["segment_ids"]) if segment == number + 1]
            assert [pack["position_ids"][at] for at in own] == list(range(len(own)))
            lists = {n: [pack[n][at] for at in own] for n in names if n not in ("id", "name")}
            parts.append({"id": key, "name": pack["name"][number], **lists})
    rows = {}
    for part in sorted(parts, key=lambda part: part["items"]):
        row = rows.setdefault(part["id"], each_list(part, lambda _: []))
        row.update({name: row[name] + v for name, v in part.items() if isinstance(v, list)})
    return list(rows.values())


@pytest.mark.parametrize("grouping", GROUPINGS)
@settings(max_examples=6)
@given(data=st.data(), world=st.integers(1, 3), buffer=st.sampled_from([0, 4000, 10**9]))
def test_any_chain_gives_each_row_once_in_equal_steps_and_resumes(
    sources, grouping, data, world, buffer
):
    pipe, expected = sources[data.draw(st.integers(0, 3))], ROWS
    stages = data.draw(st.permutations(list(STAGES)))[data.draw(st.integers(0, 4)) :]
    early = len(stages) if grouping in ("pack", "split") else data.draw(st.integers(0, 3))
    for at in range(len(stages) + 1):
        pipe = GROUPINGS[grouping](pipe) if at == early else pipe
        for on_pipe, on_row in map(STAGES.get, stages[at : at + 1]):
            pipe, expected = on_pipe(pipe), list(map(on_row, expected))
    pipe = pipe.shuffle(buffer_bytes=buffer) if buffer else pipe
    pipe = pipe.alias(wide="items").pad("wide", side="left")
    names = [name for name in pipe.schema if name != "wide"]

    rows, steps = [], len(pipe.shard(0, world))
    stop = data.draw(st.integers(0, steps - 1))
    for rank in range(world):
        before, after = copy.deepcopy(pipe.shard(rank, world)), pipe.shard(rank, world)
        running = iter(before)
        batches = [next(running) for _ in range(stop)]
        after = pickle.loads(pickle.dumps(after))
        after.load_state_dict(before.state_dict())
        rest = list(after)
        assert rows_of(rest, names) == rows_of(list(running), names)
        batches += rest
        assert len(batches) == steps
        for batch in batches:
            assert batch["wide"].tolist() == padded(column([batch], "items"), "left")
        rows += rows_of(batches, names)
    rows = unpacked(rows, list(expected[0])) if grouping in ("pack", "split") else rows
    assert sorted(rows, key=lambda row: row["id"]) == expected


def test_a_set_of_names_has_one_order_in_every_process():
    pipe = tr.from_table({name: [number] for number, name in enumerate("abcdefgh")})
    assert torch.equal(next(iter(pipe.stack("all", set("hgfedcba"))))["all"], torch.arange(8))
