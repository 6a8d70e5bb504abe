"""What only a GPU can show. The other tests of this folder run on it too."""

import gc
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import torch_ragged as tr
from tests.cache.data import bits
from tests.device.chains import every_chain, every_way

pytestmark = pytest.mark.gpu

BUSY_CYCLES = 20_000_000  # about a hundredth of a second
ROWS = 40_000


@pytest.fixture
def histories(tmp_path):
    offsets = np.append(0, np.random.default_rng(0).integers(0, 40, ROWS).cumsum())
    items = pa.LargeListArray.from_arrays(offsets, np.arange(offsets[-1]))
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"id": np.arange(ROWS), "items": items}), path, row_group_size=1000)
    return tr.read_parquet(path).shuffle(buffer_bytes=1 << 19).ragged_batch(500).pad(max_len=40)


def copied(batch):
    return {key: tensor.clone() for key, tensor in batch.items()}


@every_way
def test_a_slow_consumer_on_another_stream_reads_what_was_built(histories, way):
    pipe, stream, copies = way(histories), torch.cuda.Stream(), []
    with torch.cuda.stream(stream):
        for batch in pipe:
            torch.cuda._sleep(BUSY_CYCLES)  # the batch is long freed by the time it is read
            copies.append(copied(batch))
    stream.synchronize()
    assert bits(copies) == bits(histories)


@every_way
def test_consumers_on_any_stream_wait_for_a_slow_side_stream(histories, way, monkeypatch):
    from torch_ragged.ops import staged

    def slow(*arguments, upload=staged.upload):
        torch.cuda._sleep(BUSY_CYCLES // 4)
        return upload(*arguments)

    monkeypatch.setattr(staged, "upload", slow)
    batches, streams, copies = iter(way(histories)), [torch.cuda.Stream() for _ in range(3)], []
    for step in range(len(histories)):
        with torch.cuda.stream(streams[step % 3]):
            copies.append(copied(next(batches)))
    torch.cuda.synchronize()
    assert bits(copies) == bits(histories)


@pytest.mark.timeout(900)
@every_way
def test_a_thousand_early_exits_leave_memory_level(histories, way):
    pipe, threads = way(histories), threading.active_count()

    def memory_after(exits):
        for _ in range(exits):
            for step, batch in enumerate(pipe):
                if step == 2:
                    break
                batch["items"].sum()
        del batch
        gc.collect()
        torch.cuda.synchronize()
        return torch.cuda.memory_allocated(), torch.cuda.memory_reserved()

    (allocated, reserved), after = memory_after(20), memory_after(1000)
    assert after[0] == allocated
    assert after[1] <= reserved + (64 << 20)
    assert threading.active_count() == threads


def test_a_gpu_cache_is_freed_with_its_last_pipe(histories):
    gc.collect()
    before, pipe = torch.cuda.memory_allocated(), histories.cache("cuda")
    assert sum(batch.num_rows for batch in pipe) == ROWS
    assert torch.cuda.memory_allocated() > before + 8 * ROWS
    del pipe
    gc.collect()
    assert torch.cuda.memory_allocated() == before


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@every_way
@every_chain
def test_no_step_synchronises(files, chain, way):
    plain = chain(tr.read_parquet(files))
    pipe = way(plain)
    torch.cuda.set_sync_debug_mode("error")  # for all threads
    try:
        batches = list(pipe)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert bits(batches) == bits(plain)


@every_way
def test_an_epoch_never_waits_for_the_consumers_stream(histories, way):
    pipe = way(histories)
    list(pipe), list(pipe)  # loading a kernel and growing a pool may wait for the whole device
    torch.cuda._sleep(1000 * BUSY_CYCLES)
    awake = torch.cuda.current_stream().record_event()
    assert len(list(pipe)) == len(pipe)
    assert not awake.query()
    awake.synchronize()


def test_a_batch_may_pass_2_to_the_31_elements():
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 8 << 30:
        pytest.skip("needs 8 GiB of free GPU memory")
    rows = 2**21 + 3
    values = (np.arange(rows) % 251).astype(np.uint8)
    table = pa.table({"items": pa.LargeListArray.from_arrays(np.arange(rows + 1), values)})
    pipe = tr.from_table(table).ragged_batch(rows).pad(side="left", max_len=1024, value=255)
    (batch,) = pipe.to("cuda")
    assert batch["items"].numel() > 2**31
    assert np.array_equal(batch["items"][:, -1].cpu().numpy(), values)
    assert batch["items"][:, :-1].amin() == 255


@every_way
def test_cuda_is_the_current_device_when_the_pass_starts(histories, way):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    pipe = way(histories)
    with torch.cuda.device(1):
        first = next(iter(pipe))
    assert first["items"].device == torch.device("cuda", 1)
    assert next(iter(pipe))["items"].device == torch.device("cuda", 0)
    assert next(iter(pipe.to("cuda:1")))["items"].device == torch.device("cuda", 1)
    assert bits(first) == bits(next(iter(histories)))


def test_batches_become_cupy_arrays_on_the_same_memory(histories):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        for batch, expected in zip(histories.to("cuda"), histories, strict=True):
            array = batch.to_cupy()["items"]
            assert array.data.ptr == batch["items"].data_ptr()
            assert np.array_equal(array.get(), expected["items"].numpy())
