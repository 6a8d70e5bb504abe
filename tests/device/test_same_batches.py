"""The device builds, bit for bit, the batches that the CPU does."""

import contextlib
import gc
from itertools import islice

import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader

import torch_ragged as tr
from tests.cache.data import bits, every_kind
from tests.device.chains import CHAINS, WAYS, every_chain, every_way
from torch_ragged.ops import staged
from torch_ragged.runtime import backend


def check(batches, expected, arrives_on):
    batches = list(batches)
    tensors = [leaf for leaf in tree_leaves(batches) if isinstance(leaf, torch.Tensor)]
    assert {tensor.device.type for tensor in tensors} == {arrives_on}
    assert bits(batches) == bits(expected)


@pytest.fixture
def uploaded(monkeypatch):
    """The dtype of everything that goes to the device."""
    log, upload = [], staged.upload

    def logged(parts, device):
        log.append(parts[0].dtype.name)
        return upload(parts, device)

    monkeypatch.setattr(staged, "upload", logged)
    return log


@every_chain
def test_every_form_and_stage(files, arrives_on, chain):
    pipe = chain(tr.read_parquet(files))
    uploaded, kept, expected = pipe.to("cuda"), pipe.cache("cuda"), list(pipe)
    check(uploaded, expected, arrives_on)
    check(kept, expected, arrives_on)


def test_a_cache_in_ram_is_uploaded_window_by_window(files, arrives_on):
    pipe = CHAINS["across windows"](tr.read_parquet(files))
    check(pipe.cache().to("cuda"), pipe, arrives_on)


@every_way
def test_bfloat16_and_tables(arrives_on, way):
    table = {
        "half": torch.rand(40, 2).bfloat16(),
        "halves": [torch.rand(n % 3).bfloat16() for n in range(40)],
    }
    pipe = tr.from_table(table).shuffle().ragged_batch(32).pad(value=-2.5)
    check(way(pipe), pipe, arrives_on)


@every_way
def test_single_rows(files, arrives_on, way):
    pipe = tr.read_parquet(files, ["id", "name", "items"]).shuffle()
    check(way(pipe), pipe, arrives_on)


@every_way
def test_convert(files, arrives_on, way):
    pipe = tr.read_parquet(files).ragged_batch(8).pad("items", mask=True).sparse("dwell")
    check([way(pipe).convert(every_kind(5))], [pipe.convert(every_kind(5))], arrives_on)


def test_streams(arrives_on):
    table = every_kind(40)
    pipe = tr.from_batches(lambda: table.to_batches(15)).shuffle().ragged_batch(16).pad("items")
    check(pipe.to("cuda"), pipe, arrives_on)


def test_rows_from_a_function_can_be_batched_onto_the_device(files, arrives_on):
    pipe = tr.read_parquet(files, ["id", "items"])
    check(pipe.map(dict).ragged_batch(50).to("cuda"), pipe.ragged_batch(50), arrives_on)


def test_a_gpu_cache_uploads_values_once_and_in_pieces(
    files, arrives_on, decoded, uploaded, monkeypatch, tmp_path
):
    monkeypatch.setattr(backend, "_PIECE_BYTES", 500)
    plain = tr.read_parquet(files, ["dwell", "vector"]).shuffle().ragged_batch(100, by="dwell")
    pipe, expected = plain.cache("cuda", dir=tmp_path), [list(plain), list(plain)]
    check(pipe, expected[0], arrives_on)
    assert uploaded.count("float32") > 6
    uploaded.clear(), decoded.clear()
    check(pipe, expected[1], arrives_on)
    assert set(uploaded) == {"int64"}
    assert not decoded


def test_chains_may_need_a_cached_column_on_either_side(files, arrives_on, decoded):
    plain = tr.read_parquet(files, "items").ragged_batch(200)
    cached, chains = plain.cache("cuda"), [lambda p: p.pad(), lambda p: p.hash("items", 9)]
    for chain in chains:
        check(chain(cached), chain(plain), arrives_on)
    decoded.clear()
    for chain in chains:
        list(chain(cached))
    assert not decoded


def test_writing_to_a_batch_changes_no_other_and_no_cache(files, arrives_on):
    pipe = tr.read_parquet(files, ["id", "items"]).cache("cuda").ragged_batch(30)
    expected = bits(pipe)
    for number, batch in enumerate(pipe):
        assert bits(batch) == expected[number]
        for tensor in batch.values():
            tensor.zero_()
    assert bits(pipe) == expected


@pytest.mark.parametrize("ending", ["break", "an error in a run", "an error in a window"])
def test_device_memory_is_freed_without_the_garbage_collector(
    files, arrives_on, ending, monkeypatch
):
    held, upload = [], staged.upload

    def watched(parts, device):
        if ending == "an error in a window" and parts[0].dtype == "float32":
            raise ValueError("out of memory")
        held.append(StorageWeakRef((tensor := upload(parts, device)).untyped_storage()))
        return tensor

    monkeypatch.setattr(staged, "upload", watched)
    monkeypatch.setattr("torch_ragged.runtime.windows._ROWS_WORTH_A_TASK", 1)
    # Triton's interpreter keeps its arguments in cycles of its own.
    monkeypatch.setattr(staged.gpu, "pad", lambda v, s, _, n, **o: v.new_empty(len(s) * n))
    pipe = tr.read_parquet(files, ["id", "items", "dwell"]).shuffle().ragged_batch(10).to("cuda")
    pipe = pipe.pad(max_len=2, keep=None if ending == "an error in a run" else "last")
    gc.disable()
    try:
        with contextlib.suppress(ValueError):
            assert len(list(islice(pipe, 3))) == 3 and ending == "break"
        assert held and all(reference.expired() for reference in held)
    finally:
        gc.enable()


def test_a_gpu_cache_can_deliver_on_the_cpu(files, arrives_on, uploaded):
    pipe = tr.read_parquet(files, ["id", "dwell"]).ragged_batch(100)
    check(pipe.cache("cuda").to("cpu").pad(), pipe.pad(), "cpu")
    assert "float32" in uploaded


def test_a_gpu_cache_that_is_too_large_is_refused_before_decoding(
    files, arrives_on, decoded, monkeypatch
):
    for kind in (backend.Device, backend.Cuda):
        monkeypatch.setattr(kind, "free_bytes", lambda self: 256 << 20)
    with pytest.raises(MemoryError, match=r"needs about .* 256\.0 MiB is free.*\.cache\(\)\.to"):
        next(iter(tr.read_parquet(files).cache("cuda")))
    assert not decoded


def test_a_gpu_cache_is_refused_inside_a_mix_and_after_a_map(files, arrives_on):
    source = tr.read_parquet(files)
    with pytest.raises(ValueError, match=r"after mix\(\)"):
        tr.mix([source.cache("cuda").to("cpu")], [1])
    with pytest.raises(ValueError, match=r"before \.map"):
        source.ragged_batch().map(dict).cache("cuda")


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # torch's __del__
@pytest.mark.parametrize("way", [*WAYS.values(), lambda pipe: pipe.map(dict).to("cuda")])
def test_workers_are_refused_before_they_start(files, arrives_on, decoded, way):
    pipe = way(tr.read_parquet(files).ragged_batch())
    with pytest.raises(RuntimeError, match="Use num_workers=0"):
        iter(DataLoader(pipe, num_workers=1))
    with pytest.raises(RuntimeError, match="Use num_workers=0"):
        list(pipe.loader(num_workers=1))
    assert not decoded


@pytest.mark.filterwarnings("error:.*pin_memory")
def test_there_is_nothing_to_pin(files, arrives_on):
    pipe = tr.read_parquet(files, "id").ragged_batch(100).map(lambda batch: [batch["id"]])
    on_device = tr.read_parquet(files, "id").ragged_batch(100).to("cuda").map(lambda b: [b["id"]])
    check(DataLoader(on_device, pin_memory=True), pipe, arrives_on)
    check(on_device.loader(pin_memory=True), pipe, arrives_on)


@every_way
def test_a_gpu_that_is_not_there_is_refused_when_built(files, way, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(RuntimeError, match="There is no GPU 'cuda'"):
        way(tr.read_parquet(files))


def test_a_gpu_without_triton_is_refused_when_built(files, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(ImportError, match="pip install triton"):
        tr.read_parquet(files).to("cuda")
