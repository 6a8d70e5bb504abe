"""A cache changes nothing but how often files are decoded."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import torch
from torch.utils.data import DataLoader

import torch_ragged as tr
from tests.cache.data import bits, every_kind, write

CHAINS = {
    "in order": lambda p: p.ragged_batch(16),
    "rows": lambda p: p.select("id", "name", "items", "baskets"),
    "small windows": lambda p: p.shuffle(1, buffer_bytes=15000).ragged_batch(16).pad(mask=True),
    "a rank": lambda p: p.shuffle(2).shard(1, 3).ragged_batch(7).sparse(["items", "baskets"]),
    "by length": lambda p: p.shuffle().slice(start=-4).ragged_batch(by="items", max_tokens=40),
    "by a column left out": lambda p: p.shuffle().ragged_batch(9, by="items").select("id"),
    "packed": lambda p: p.select("id", "items").shuffle().pack(12, by="items").ragged_batch(4),
    "negatives across windows": lambda p: (
        p.select("items").shuffle(buffer_bytes=900).sample_negatives("items", 200).ragged_batch(50)
    ),
    "packed across windows": lambda p: (
        p.select("id", "items").shuffle(buffer_bytes=900).pack(12, by="items").ragged_batch(15)
    ),
    "computed": lambda p: (
        p.hash(["name", "words"], 50).shuffle().sample_negatives("items", 200).ragged_batch(32)
    ),
}


def two_epochs(pipe):
    return bits(pipe), bits(pipe)


def mixed(first, second):
    parts = [first.select("items", "name").slice(stop=2), second.select("items", "name")]
    return tr.mix([part.hash("name", 9) for part in parts], [3, 1], until="all")


@pytest.mark.parametrize("chain", CHAINS.values(), ids=CHAINS)
def test_batches_are_those_of_the_files(files, where, chain):
    source = tr.read_parquet(files)
    expected = two_epochs(chain(source))
    assert two_epochs(chain(source).cache(**where)) == expected


@pytest.mark.parametrize("below", [0, 1, 45])
def test_a_filter_may_leave_few_rows_or_none(files, where, below):
    source = tr.read_parquet(files, filter=pc.field("id") < below).ragged_batch(16)
    assert bits(source.cache(**where)) == bits(source)


def test_tables_can_be_cached(where):
    data = {"half": torch.rand(40, 2, 3).bfloat16(), "none": [[]] * 39 + [[1]]}
    for table in (data, every_kind(40), every_kind(40, first=1)):
        source = tr.from_table(table).shuffle().ragged_batch(16)
        assert bits(source.cache(**where)) == bits(source)


def test_text_may_be_far_larger_than_its_estimate(tmp_path, where, monkeypatch):
    monkeypatch.setattr("torch_ragged.runtime.caches.Cache._estimate", lambda *_: 100)
    monkeypatch.setattr("torch_ragged.runtime.scan.ORDERED_WINDOW_BYTES", 2000)
    monkeypatch.setattr("torch_ragged.runtime.caches.ram._MOVE_BYTES", 1000)
    texts = [["a", "z", f"m{at // 100}" * 200][min(at % 100, 2)] for at in range(1000)]
    pq.write_table(pa.table({"text": texts}), tmp_path / "a.parquet", row_group_size=100)
    (batch,) = tr.read_parquet(tmp_path / "a.parquet").cache(**where).ragged_batch(1000)
    assert batch["text"].tolist() == texts


def test_a_mix_of_caches_and_a_cached_mix_are_the_mix(files, tmp_path, where):
    one, other = tr.read_parquet(files), tr.read_parquet(write(tmp_path / "other", [30]))
    expected, *cached = (
        two_epochs(pipe.shuffle(buffer_bytes=1000).ragged_batch(10))
        for pipe in (
            mixed(one, other),
            mixed(one.cache(**where), other.cache(**where)),
            mixed(one, other).cache(**where),
            mixed(one.cache(**where), other).cache(),
        )
    )
    assert cached == [expected] * 3


def test_a_state_loads_with_and_without_the_cache(files, where):
    plain = tr.read_parquet(files).shuffle(buffer_bytes=5000).ragged_batch(8, by="items")
    cached, expected = plain.cache(**where), bits(plain.select(plain.schema))[5:]
    passes = iter(plain), iter(cached)
    assert bits(islice(passes[0], 5)) == bits(islice(passes[1], 5))
    state = plain.state_dict()
    assert cached.state_dict() == state
    cached.load_state_dict(state)
    assert bits(cached) == expected


def test_each_column_in_use_is_decoded_once_for_all_derived_pipes(files, where, decoded):
    cached = tr.read_parquet(files).cache(**where)
    train = cached.select("id", "items").shuffle().ragged_batch(8, by="items")
    assert not decoded
    assert len(train) == 16
    for pipe in (train, train, copy.deepcopy(train), cached.select("id", "name").ragged_batch(9)):
        list(pipe)
    assert {name for name, _ in decoded} == {"id", "items", "name"}
    assert len(decoded) == len(set(decoded))


def test_threads_that_start_together_fill_it_once(files, where, decoded):
    source = tr.read_parquet(files)
    cached = source.cache(**where)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(bits, [cached.ragged_batch(16) for _ in range(4)]))
    assert len(decoded) == len(set(decoded))
    assert results == [bits(source.ragged_batch(16))] * 4


def test_writing_to_a_batch_leaves_the_cache_alone(files, where):
    pipe = tr.read_parquet(files, ["id", "items", "vector"]).cache(**where).ragged_batch(500)
    expected = bits(pipe)
    for batch in pipe:
        for tensor in batch.values():
            tensor.zero_()
    assert bits(pipe) == expected


def test_a_pass_reuses_the_last_ones_memory_but_for_kept_batches(where, monkeypatch):
    # Run sizes otherwise depend on timing, and a block serves only runs of about its size.
    monkeypatch.setattr("torch_ragged.runtime.cutting._MOST_BATCHES", 1)
    rows = {"id": torch.arange(200_000)}
    pipe = tr.from_table(rows).cache(**where).shuffle().ragged_batch(10_000)
    kept = next(batches := iter(pipe))["id"]
    before, addresses = kept.clone(), {batch["id"].data_ptr() for batch in batches}
    spare = [block for idle in pipe._chain.source.spare._idle.values() for block in idle]
    reusable = {torch.frombuffer(block, dtype=torch.uint8).data_ptr() for block in spare}
    later = [batch["id"] for batch in pipe]
    assert addresses & reusable & {ids.data_ptr() for ids in later}
    assert torch.equal(kept, before)
    assert torch.equal(torch.cat(later).sort().values, rows["id"])


@pytest.mark.parametrize(("start", "workers"), [("fork", 2), ("spawn", 1)])
def test_workers_share_both_kinds_and_need_no_files(tmp_path, start, workers):
    source = tr.read_parquet(write(tmp_path / "data"))
    expected = bits(tr.mix([source, source], [1, 1]).ragged_batch(64))
    cached = tr.mix([source.cache(), source.cache(dir=tmp_path)], [1, 1]).ragged_batch(64)
    next(iter(cached))
    for file in (tmp_path / "data").iterdir():
        file.unlink()
    loaded = bits(DataLoader(cached, num_workers=workers, multiprocessing_context=start))
    assert sorted(loaded, key=repr) == sorted(expected, key=repr)
    cached.set_epoch(0)
    assert bits(cached) == expected


def test_the_parent_fills_it_for_its_workers(files, where, decoded):
    pipe = tr.read_parquet(files, "id").cache(**where).ragged_batch(16)
    assert sum(batch.num_rows for batch in pipe.loader(num_workers=2)) == 123
    assert len(decoded) == 7


def test_a_pickle_holds_no_rows(files, where):
    pipe = tr.read_parquet(files).cache(**where).ragged_batch(16)
    before, expected = len(pickle.dumps(pipe._chain.source)), bits(pipe)
    assert len(pickle.dumps(pipe._chain.source)) < before + 5000
    assert bits(pickle.loads(pickle.dumps(pipe))) == expected


def test_what_cannot_be_cached_is_refused_when_built(files, tmp_path):
    source = tr.read_parquet(files)
    with pytest.raises(ValueError, match="stream can't be cached"):
        tr.from_batches(every_kind(3).to_batches).cache()
    with pytest.raises(ValueError, match=r"already has \.cache"):
        source.cache().shuffle().cache(dir=tmp_path)
    for device in ("meta", "some/folder", tmp_path):
        with pytest.raises(ValueError, match="A folder goes in dir="):
            source.cache(device)
    with pytest.raises(ValueError, match="local folder"):
        source.cache(dir="s3://bucket/cache")
    with pytest.raises(NotADirectoryError, match=r"0\.parquet"):
        source.cache(dir=files / "0.parquet")
    with pytest.raises(ValueError, match="can't hold a mix"):
        tr.mix([tr.mix([source], [1]).cache()], [1])
