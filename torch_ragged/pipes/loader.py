"""`pipe.loader()`: worker processes that resume exactly, with no collective call."""

import warnings
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data import IterableDataset, get_worker_info
from torchdata.stateful_dataloader import StatefulDataLoader

from torch_ragged.pipes.dataloader import check_batch_size, unchanged
from torch_ragged.pipes.handover import Handover
from torch_ragged.pipes.passes import Pass

if TYPE_CHECKING:
    from torch_ragged.pipes.pipe import Pipe


class Loader(StatefulDataLoader):
    """Its state is the pipe's: workers take turns, so a count of steps says where each one is."""

    def __init__(self, pipe: "Pipe", num_workers: int = 0, **options: Any) -> None:
        check_batch_size(options.pop("batch_size", None))
        if not options.get("in_order", True):
            raise ValueError("in_order=False would make the position unknown: leave it out.")
        if not options.get("generator"):  # the default would advance the global generator
            options["generator"] = torch.Generator().manual_seed(torch.initial_seed())
        options["collate_fn"] = _Counted(options.get("collate_fn") or unchanged)
        options["snapshot_every_n_steps"] = None
        self.pipe, self._view = pipe, _View(pipe)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*set_vital")  # torchdata's call, not the user's
            super().__init__(self._view, batch_size=None, num_workers=num_workers, **options)

    def __iter__(self) -> Iterator[Any]:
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
        assert this.ticket
        if self.num_workers:
            self.pipe._before_workers(self.num_workers)
            self._view.handover.offer(0, this.ticket, self.persistent_workers)
        else:
            self._view.local = self.pipe._deliver(this)
        local = self._view.local
        try:
            yield from super().__iter__()
        finally:
            if local:
                local.close()
            if not self.persistent_workers:
                self._iterator = None  # ends the workers


class _View(IterableDataset):
    """Not an IterDataPipe, for which a DataLoader would make a process group on every pass."""

    def __init__(self, pipe: "Pipe") -> None:
        self.pipe, self.handover = pipe, Handover()
        self.local: Generator[tuple[Any, int], None, None] | None = None

    def __len__(self) -> int:
        return len(self.pipe)

    def __iter__(self) -> Iterator[Any]:
        if self.local:
            return self.local
        this = Pass()
        this.ticket = self.handover.take(0) if get_worker_info() else None
        if this.ticket is None:
            raise TypeError(
                "This dataset belongs to a pipe.loader(), and another loader was built from it, as "
                "accelerator.prepare() does. That would cut and drop batches that are already "
                "sharded. Iterate pipe.loader() as it is, and prepare only the model and optimizer."
            )
        return self.pipe._deliver(this)


class _Counted:
    """Applies a collate function to the batch, and carries its number of rows along."""

    def __init__(self, collate: Any) -> None:
        self._collate = collate

    def __call__(self, item: tuple[Any, int]) -> tuple[Any, int]:
        return self._collate(item[0]), item[1]
