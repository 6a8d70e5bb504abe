import os
import pickle
import resource
import sys
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset
from torch.utils.data._utils.pin_memory import pin_memory

from tests.test_batch import assert_same, every_kind
from torch_ragged.batch import Batch, Labeled

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CSR tensor support")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

LARGE = 5000  # int64 items that are too many to travel inside the message


class Stream(IterableDataset):
    def __init__(self, generate, *args):
        self.generate, self.args = generate, args

    def __iter__(self):
        return iter(self.generate(*self.args))


def assorted():
    odd = {
        "strided": torch.arange(12).view(3, 4).T[::2],
        "flags": torch.tensor([True, False, True]),
        "big": torch.tensor([2**64 - 1], dtype=torch.uint64),
        "empty": torch.empty(2, 0),
        "no_entries": torch.zeros(2, 3).to_sparse_coo(),
        "scale": torch.tensor(2.0),
        "complex": torch.tensor([1j]),
        "step": 3,
    }
    for size in [1, LARGE, 20 * LARGE, LARGE]:
        batch = every_kind() | odd | {"bulk": torch.arange(size)}
        yield batch
        yield from (Labeled(batch, labels) for labels in [None, torch.ones(2), every_kind()])
    yield Batch()


def test_a_received_batch_stays_on_the_host_whatever_the_default_device():
    message = ForkingPickler.dumps(every_kind())
    with torch.device("meta"):
        received = pickle.loads(message)
    assert_same(received, every_kind())


def numbered(count):
    return (Batch(x=torch.full([LARGE + i], i)) for i in range(count))


def assert_numbered(batches, count):
    assert_same(tuple(batches), tuple(numbered(count)))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": None},
        {"num_workers": 1, "multiprocessing_context": "fork"},
        {"num_workers": 1, "multiprocessing_context": "spawn", "batch_size": None},
    ],
    ids=str,
)
def test_a_dataloader_delivers_batches_unchanged(options):
    assert_same(tuple(DataLoader(Stream(assorted), **options)), tuple(assorted()))


def test_a_dataloader_batch_size_is_refused():
    with pytest.raises(ValueError, match=r"DataLoader.*batch_size.*\.ragged_batch"):
        next(iter(DataLoader(Stream(assorted), batch_size=2)))


def test_the_dataloaders_pinning_keeps_both_classes():
    class Pinnable:
        def pin_memory(self):
            return "pinned"

    pinned = pin_memory(Labeled(Batch(x=Pinnable(), step=3), None))
    assert_same(pinned, Labeled(Batch(x="pinned", step=3), None))


def test_received_tensors_are_aligned_writable_and_apart():
    def twice(size):
        shared = torch.zeros(size, dtype=torch.uint8)
        return [Batch(a=shared, b=shared)] * 2

    for size in [3, 8 * LARGE + 3]:
        batches = list(DataLoader(Stream(twice, size), num_workers=1))
        tensors = [tensor for batch in batches for tensor in batch.values()]
        for i, tensor in enumerate(tensors):
            assert tensor.data_ptr() % 64 == 0
            tensor += i
        assert [tensor.unique().tolist() for tensor in tensors] == [[0], [1], [2], [3]]


@on_linux
def test_kept_batches_hold_no_descriptors_or_shared_memory():
    def held():
        return len(os.listdir("/proc/self/fd")), Path("/proc/self/maps").read_text().count("/shm/#")

    batches = iter(DataLoader(Stream(numbered, 1001), num_workers=1))
    kept = [next(batches)]
    descriptors, mappings = held()
    kept += [next(batches) for _ in range(1000)]
    assert held()[0] <= descriptors and held()[1] <= mappings
    del batches
    assert_numbered(kept, 1001)


def test_unread_batches_are_never_overwritten():
    loader = DataLoader(Stream(numbered, 100), num_workers=1, prefetch_factor=100)
    assert_numbered(loader, 100)


def test_a_persistent_worker_starts_afresh_after_a_break():
    loader = DataLoader(Stream(numbered, 9), num_workers=1, persistent_workers=True)
    next(iter(loader))
    assert_numbered(loader, 9)


@on_linux
def test_batches_arrive_when_shared_memory_has_no_room():
    def forbid_files(_):
        resource.setrlimit(resource.RLIMIT_FSIZE, (1024, 1024))

    loader = DataLoader(Stream(numbered, 5), num_workers=1, worker_init_fn=forbid_files, timeout=60)
    assert_numbered(loader, 5)


@on_linux
def test_a_large_batch_crosses_outside_its_message_and_only_once():
    def messages():
        return [bytes(ForkingPickler.dumps(batch)) for batch in numbered(2)]

    received = iter(DataLoader(Stream(messages), num_workers=1, collate_fn=lambda one: one[0]))
    message = next(received)
    assert len(message) < 1000
    assert_numbered([pickle.loads(message)], 1)
    with pytest.raises(RuntimeError, match="already received"):
        pickle.loads(message)
