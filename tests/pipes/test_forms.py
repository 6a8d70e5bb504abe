import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import from_dtype

import torch_ragged as tr
from tests.pipes.support import chunks, column, padded, write

DTYPES = ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
DTYPES += ["float16", "float32", "float64"]
WIDENED = {"uint16": "int32", "uint32": "int64"}

sides = st.sampled_from(["left", "right"])
cuts = st.just((None, None)) | st.tuples(st.integers(1, 7), st.sampled_from(["first", "last"]))


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_form_equals_plain_python(dtype, tmp_path_factory):
    options = {"allow_nan": False} if "float" in dtype else {}
    item = from_dtype(np.dtype(dtype), **options).map(lambda number: number.item())
    files = st.lists(st.lists(st.lists(item, max_size=6), max_size=7), min_size=1, max_size=3)

    @settings(max_examples=20)
    @given(files, st.integers(1, 9), sides, cuts, st.booleans())
    def check(files, size, side, cut, shuffled):
        rows = [row for file in files for row in file]
        values = np.array([x for row in rows for x in row], dtype)
        lists = pa.ListArray.from_arrays(np.cumsum([0, *map(len, rows)]), values)
        table = pa.table({"id": np.arange(len(rows)), "flat": lists})
        folder = write(tmp_path_factory.mktemp("forms"), table, list(map(len, files)), 3)
        widths = {"side": side, "max_len": cut[0], "keep": cut[1]}
        pipe = tr.read_parquet(folder).alias(dense="flat", coo="flat", csr="flat")
        pipe = (pipe.shuffle(buffer_bytes=300) if shuffled else pipe).ragged_batch(size)
        pipe = pipe.pad("dense", value=1, mask=True, **widths).sparse("coo", **widths)
        batches = list(pipe.sparse("csr", layout="csr", **widths))

        ids = column(batches, "id")
        assert (sorted(ids) if shuffled else ids) == list(range(len(rows)))
        for batch, wanted in zip(batches, chunks([rows[i] for i in ids], size), strict=True):
            assert batch.ragged("flat").tolist() == wanted
            assert batch["flat__offsets"][0] == 0
            assert batch["flat__offsets"].dtype == torch.int64
            assert batch["dense"].tolist() == padded(wanted, value=1, **widths)
            real = padded([[True] * len(row) for row in wanted], value=False, **widths)
            assert batch["dense__mask"].tolist() == real
            assert batch["coo"].is_coalesced()
            for key in ("coo", "csr"):
                assert dense(batch[key]) == padded(wanted, **widths)
            for key in ("flat__values", "dense", "coo", "csr"):
                assert batch[key].dtype == getattr(torch, WIDENED.get(dtype, dtype))

    check()


def dense(sparse):
    """`to_dense().tolist()`, which torch lacks for some dtypes."""
    if sparse.layout == torch.sparse_csr:
        rows = torch.repeat_interleave(sparse.crow_indices().diff())
        places = torch.stack([rows, sparse.col_indices()])
    else:
        places = sparse.indices()
    places = list(map(tuple, places.T.tolist()))
    assert places == sorted(set(places))
    out = np.zeros(sparse.shape, object)
    for place, value in zip(places, sparse.values().tolist(), strict=True):
        out[place] = value
    return out.tolist()


def one_batch(**columns):
    return tr.from_table(columns).ragged_batch()


def test_left_padding_slides_rows_and_keeps_their_order():
    (batch,) = one_batch(x=[[10, 20], [30], [40, 50, 60]]).pad(side="left", max_len=5)
    assert batch["x"].tolist() == [[0, 0, 0, 10, 20], [0, 0, 0, 0, 30], [0, 0, 40, 50, 60]]


def test_ids_and_pad_values_above_two_to_the_53_stay_exact():
    big = 2**53 + 1
    (batch,) = one_batch(x=[[big], [2**63 - 1, -big]]).pad(value=big + 2)
    assert batch["x"].tolist() == [[big, big + 2], [2**63 - 1, -big]]


def test_a_batch_of_empty_rows_keeps_its_dtype_and_rank():
    lists = pa.array([[], [], [1]], pa.list_(pa.int16()))
    first, _ = tr.from_table({"x": lists}).ragged_batch(2).pad()
    assert (first["x"].shape, first["x"].dtype) == ((2, 0), torch.int16)


def test_widths_and_values_may_differ_by_column():
    pipe = one_batch(a=[[1], [2, 3]], b=[[1.5], []], c=[[7, 8, 9], [7]])
    (batch,) = pipe.pad(max_len={"a": 4}, value={"b": -1.0}, multiple_of=2)
    assert batch["a"].tolist() == [[1, 0, 0, 0], [2, 3, 0, 0]]
    assert batch["b"].tolist() == [[1.5, -1], [-1, -1]]
    assert batch["c"].tolist() == [[7, 8, 9, 0], [7, 0, 0, 0]]


nested_rows = st.lists(st.lists(st.lists(st.integers(1, 99), max_size=4), max_size=4), min_size=1)


@given(
    nested_rows, st.integers(1, 4), sides, st.sampled_from([None, 2]), st.sampled_from([None, 3])
)
def test_lists_of_lists_in_every_form(rows, size, side, outer, inner):
    table = {"id": np.arange(len(rows)), "x": pa.array(rows, pa.list_(pa.list_(pa.int32())))}
    options = {"side": side, "max_len": (outer, inner), "keep": "last"}
    pipe = (
        tr.from_table(table).shuffle().slice(start=1).alias(dense="x", coo="x").ragged_batch(size)
    )
    for batch in pipe.pad("dense", mask=True, **options).sparse("coo", **options):
        wanted = [rows[i][1:] for i in batch["id"].tolist()]
        assert batch.ragged("x").tolist() == wanted
        assert {"x__offsets_0", "x__offsets_1"} < set(batch)
        grid = padded(wanted, side, outer, "last", value=[])
        width = inner or max((len(items) for row in grid for items in row), default=0)
        cube = [padded(row, side, width, "last") for row in grid]
        assert batch["dense"].tolist() == cube
        assert batch["coo"].to_dense().tolist() == cube
        assert torch.equal(batch["dense__mask"], batch["dense"] != 0)


def test_vectors_keep_their_trailing_dimension():
    vector = pa.list_(pa.float32(), 20)
    rows = [[[i + j] * 20 for j in range(i % 3)] for i in range(9)]
    table = {"one": pa.array([[i] * 20 for i in range(9)], vector)}
    table["many"] = pa.array(rows, pa.list_(vector))
    pipe = tr.from_table(table).shuffle().alias(coo="many").ragged_batch(4)
    for batch in pipe.pad("many", side="left", max_len=2).sparse("coo", side="left", max_len=2):
        wanted = [rows[int(i)] for i in batch["one"][:, 0]]
        assert batch["many"].tolist() == padded(wanted, "left", 2, value=[0] * 20)
        assert torch.equal(batch["coo"].to_dense(), batch["many"])


def test_text_passes_through_and_pads_with_empty_strings():
    pipe = one_batch(name=["é", None], tags=[["a", None], ["ccc"]])
    (flat,), (dense,), (sparse,) = pipe, pipe.pad(side="left", value=-1), pipe.sparse()
    assert flat["name"].tolist() == ["é", None]
    assert flat.ragged("tags").tolist() == sparse.ragged("tags").tolist() == [["a", None], ["ccc"]]
    assert dense["tags"].tolist() == [["a", None], ["", "ccc"]]


@pytest.mark.parametrize("shuffled", [False, True])
def test_writing_to_a_batch_changes_nothing_else(shuffled):
    pipe = tr.from_table({"id": np.arange(9000), "x": [[i, i] for i in range(9000)]})
    pipe = (pipe.shuffle() if shuffled else pipe).alias(twin="id", y="x", z="x").ragged_batch(500)
    pipe, kept = pipe.sparse("z"), []
    for _ in range(2):
        for batch in pipe:
            for key in ("id", "x__values", "x__offsets"):
                batch[key].fill_(-1)
            batch["z"].values().fill_(-1)
            kept.append(batch)
    assert sorted(column(kept, "twin")) == sorted([*range(9000)] * 2)
    assert column(kept, "y") == [[i, i] for i in column(kept, "twin")]


def test_a_freak_row_is_refused_before_memory_is_taken():
    lists = pa.ListArray.from_arrays([0, *[2**20] * 600], np.ones(2**20, np.int64))
    pipe = tr.from_table({"x": lists}).ragged_batch(600)
    with pytest.raises(ValueError, match=r"column 'x' would take 5,033,164,800 bytes.*max_bytes"):
        next(iter(pipe.pad()))


def test_runs_of_unexpectedly_wide_batches_are_built_in_parts(monkeypatch):
    monkeypatch.setattr("torch_ragged.transforms.pad._MOST_IN_A_RUN", 1000)
    rows = [[i] * (100 if i > 150 and i % 7 == 0 else 1) for i in range(300)]
    batches = tr.from_table({"x": rows}).ragged_batch(4).pad()
    assert [batch["x"].tolist() for batch in batches] == list(map(padded, chunks(rows, 4)))


def test_a_pipe_without_batches_yields_rows():
    table = {"id": [7, 8], "x": [[1, 2], []], "n": [[[1], []], []], "t": ["a", "b"]}
    first, second = tr.from_table(table)
    assert (first["id"].shape, first["x"].tolist(), first["t"]) == ((), [1, 2], "a")
    assert (first["n"].tolist(), second["n"].tolist()) == ([[1], []], [])


def test_text_pads_with_a_value_that_is_text():
    pipe = tr.from_table({"words": [["a"], []], "ids": [[1], []]}).ragged_batch()
    (batch,) = pipe.pad(value={"words": "<pad>", "ids": -1})
    assert (batch["words"].tolist(), batch["ids"].tolist()) == ([["a"], ["<pad>"]], [[1], [-1]])


def test_the_size_limit_counts_the_outer_level_of_lists_of_lists():
    pipe = tr.from_table({"x": [[[]], [[1]]]}).ragged_batch(1)
    with pytest.raises(ValueError, match="over the limit"):
        next(iter(pipe.pad(max_len=(500, None), max_bytes=1000)))


def test_rows_with_lists_of_lists_can_be_mapped_and_batched_again():
    table = {"ids": [[[1], [2, 3], []], []], "words": [[[["a"], []]], [[["b", "c"]]]]}
    (batch,) = tr.from_table(table).cast(ids="int16").map(dict).ragged_batch()
    assert {name: batch.ragged(name).tolist() for name in table} == table
    assert batch["ids__values"].dtype == torch.int16
