"""The order of the CUDA back end's calls, checked with stand-ins for streams and events."""

import contextlib
import functools
import threading
from types import SimpleNamespace

import pytest
import torch

import torch_ragged as tr
from tests.cache.data import bits
from torch_ragged.ops import staged
from torch_ragged.runtime import backend


class Event:
    def __init__(self, blocking):
        self.stream, self.after = None, 0

    def synchronize(self):
        self.stream.finished = max(self.stream.finished, self.after)


class Stream:
    """Counts uploads. None finishes until an event after it is waited for."""

    def __init__(self):
        self.issued = self.finished = self.awaited = 0
        self.recorded = set()

    def record_event(self, event):
        event.stream, event.after = self, self.issued
        return event

    def wait_event(self, event):
        self.awaited = max(self.awaited, event.after)


@pytest.fixture
def cuda(interpreted, monkeypatch):
    """`issued` says how many uploads must be done before each tensor of a run is whole."""
    local, default = threading.local(), Stream()
    fake = SimpleNamespace(made=[], issued={})

    def current(device=None):
        return getattr(local, "stream", default)

    @contextlib.contextmanager
    def using(stream):
        before, local.stream = current(), stream
        yield
        local.stream = before

    def make(device, priority):
        fake.made.append(Stream())
        return fake.made[-1]

    def upload(*arguments, upload=staged.upload):
        assert current() is fake.made[0]
        local.latest = current().issued = current().issued + 1
        return upload(*arguments)

    def send(self, run, send=backend.Device.send):
        run = send(self, run)
        fake.issued.update((memory(array), getattr(local, "latest", 0)) for array in run.arrays)
        fake.runs.append(run)  # so that no address is used twice
        return run

    fake.runs, fake.using = [], using
    stand_ins = {"Stream": make, "Event": Event, "stream": using, "current_stream": current}
    for name, stand_in in {**stand_ins, "device": contextlib.nullcontext}.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", current, raising=False)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda t, s: s.recorded.add(memory(t)))
    monkeypatch.setattr(staged, "upload", upload)
    monkeypatch.setattr(backend.Cuda, "send", send)
    monkeypatch.setattr(backend, "_side_stream", functools.cache(backend._side_stream.__wrapped__))
    monkeypatch.setattr(
        "torch_ragged.pipes.pipe.backend_for", lambda device: backend.Cuda(torch.device("cpu"))
    )
    return fake


def memory(tensor):
    return tensor.untyped_storage().data_ptr()


def test_each_stream_that_takes_a_batch_waits_for_it_and_holds_its_memory(files, cuda):
    pipe = tr.read_parquet(files, ["id", "items"], threads=1).shuffle().ragged_batch(10).to("cuda")
    batches, streams = iter(pipe), [Stream(), Stream()]
    for step in range(len(pipe)):
        with cuda.using(stream := streams[step // 3 % 2]):
            batch = next(batches)
        for tensor in batch.values():
            assert stream.awaited >= cuda.issued[memory(tensor)] > 0
            assert memory(tensor) in stream.recorded
    assert cuda.made[0].awaited == 0


def test_passes_share_one_side_stream(files, cuda):
    pipe = tr.read_parquet(files, "id", threads=1).ragged_batch(200).to("cuda")
    assert bits(pipe) == bits(pipe)
    assert len(cuda.made) == 1


def test_uploads_never_run_far_ahead_of_the_device(files, cuda, monkeypatch):
    monkeypatch.setattr(backend, "_PIECE_BYTES", 8)
    monkeypatch.setattr(backend.Cuda, "free_bytes", backend.Device.free_bytes)
    (batch,) = tr.read_parquet(files, "id", threads=1).cache("cuda").ragged_batch(200)
    assert batch["id"].tolist() == list(range(123))
    (side,) = cuda.made
    assert 0 < side.issued - side.finished <= backend._BACKLOG < side.issued
