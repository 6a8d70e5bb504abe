"""`pipe.loader()`: worker processes that resume exactly, with no collective call."""

import contextlib
import warnings
import weakref
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from torchdata.stateful_dataloader import StatefulDataLoader

from torch_ragged.pipes.dataloader import unchanged
from torch_ragged.pipes.finishing import uses_gpu
from torch_ragged.pipes.frameworks import follow_lightning, refuse_accelerate
from torch_ragged.pipes.handover import Handover
from torch_ragged.pipes.passes import Pass

if TYPE_CHECKING:
    from torch_ragged.pipes.pipe import Pipe

_OPTIONS = (
    "num_workers",
    "pin_memory",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "generator",
    "prefetch_factor",
    "persistent_workers",
)

# Persistent workers between passes. Were they a loader's attribute, the collection of a cycle
# could close their queues first, and torch would then wait five seconds for each to end.
_resting: "weakref.WeakKeyDictionary[Loader, tuple[DataLoader, _Feed]]"
_resting = weakref.WeakKeyDictionary()


class Loader(StatefulDataLoader):
    """Its state is the pipe's: workers take turns, so a count of steps says where each one is.

    torchdata's snapshots are therefore not needed, and a plain DataLoader runs the workers.
    """

    def __init__(self, dataset: "Pipe | _View", num_workers: int = 0, **options: Any) -> None:
        # Lightning builds a loader anew from its attributes, and then passes the view.
        view = dataset if isinstance(dataset, _View) else _View(dataset)
        if (size := options.pop("batch_size", None)) not in (None, 1):
            raise ValueError(f"Leave out batch_size={size}, and set the size in .ragged_batch().")
        if not options.get("in_order", True):
            raise ValueError("in_order=False would make the position unknown: leave it out.")
        if not options.get("generator"):  # the default would advance the global generator
            options["generator"] = torch.Generator().manual_seed(torch.initial_seed())
        if uses_gpu(view.pipe._chain):
            options["pin_memory"] = False  # only host tensors can be pinned, and torch would try
        options["collate_fn"] = options.get("collate_fn") or unchanged
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*set_vital")  # torchdata's call, not the user's
            super().__init__(view, batch_size=None, num_workers=num_workers, **options)
        self.pipe = view.pipe
        self.__dict__["sampler"] = self.pipe.sampler  # a DataLoader forbids assigning it

    @property
    def dataset(self) -> "_View":
        refuse_accelerate()  # as `prepare` takes it, which every rank does
        return self.__dict__["dataset"]

    @dataset.setter
    def dataset(self, view: "_View") -> None:
        self.__dict__["dataset"] = view

    def __iter__(self) -> Iterator[Any]:
        refuse_accelerate()
        if get_worker_info():  # inside another loader's dataset
            return iter(self.pipe)
        follow_lightning(self.pipe)
        return self.pipe._passes.iterate(self.pipe._ticket, self._deliver, self.num_workers or 1)

    def __len__(self) -> int:
        return len(self.pipe)

    def set_epoch(self, epoch: int) -> None:
        self.pipe.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self.pipe.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.pipe.load_state_dict(state_dict)

    def _deliver(self, this: Pass) -> Generator[tuple[Any, int], None, None]:
        if self.num_workers:
            return self._from_workers(this)
        if self.pin_memory or self.collate_fn is not unchanged:
            return self._from_here(this)
        return self.pipe._deliver(this)

    def _from_here(self, this: Pass) -> Generator[tuple[Any, int], None, None]:
        loader, feed = self._plain_loader()
        with contextlib.closing(self.pipe._deliver(this)) as feed.local:
            yield from loader

    def _from_workers(self, this: Pass) -> Generator[tuple[Any, int], None, None]:
        assert this.ticket
        self.pipe._check_unseeded_workers()
        self.pipe._prepare_workers(self.num_workers)
        # A pass has its workers to itself: a peek in mid-pass would otherwise restart them.
        loader, feed = _resting.pop(self) if self in _resting else self._plain_loader()
        feed.handover.offer(0, this.ticket, self.persistent_workers)
        with contextlib.suppress(GeneratorExit):  # they outlast a `break`, but not an error
            yield from loader
        if self.persistent_workers:
            _resting[self] = loader, feed

    def _plain_loader(self) -> tuple[DataLoader, "_Feed"]:
        feed = _Feed(self.pipe, self.collate_fn)
        options = {name: getattr(self, name) for name in _OPTIONS}
        return DataLoader(feed, batch_size=None, collate_fn=unchanged, **options), feed


class _View(IterableDataset):
    """`loader.dataset`. For an IterDataPipe, torch would make a process group on every pass."""

    def __init__(self, pipe: "Pipe") -> None:
        self.pipe = pipe

    def __len__(self) -> int:
        return len(self.pipe)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.pipe)


class _Feed(IterableDataset):
    """Batches with their numbers of rows: of the `local` pass, or of a worker's share."""

    def __init__(self, pipe: "Pipe", collate: Callable[[Any], Any]) -> None:
        self._pipe, self._collate, self.handover = pipe, collate, Handover()
        self.local: Iterator[tuple[Any, int]] | None = None

    def __iter__(self) -> Iterator[tuple[Any, int]]:
        if (batches := self.local) is None:
            share = Pass()
            share.ticket = self.handover.take(0)
            batches = self._pipe._deliver(share)
        return ((self._collate(batch), rows) for batch, rows in batches)
