"""What a pipe can learn of the `torch.utils.data.DataLoader` that is starting a pass over it.

A DataLoader tells a pipe nothing but a seed, a varying number of times. Whether a call starts a
pass, and whether workers will serve it, shows only in the caller's frame. Tests pin these facts.
"""

import inspect
import weakref
from collections.abc import Generator
from dataclasses import replace
from types import FrameType
from typing import Any

from torch.utils.data import DataLoader, default_collate, default_convert

from torch_ragged.pipes.frameworks import module_of
from torch_ragged.pipes.handover import Handover
from torch_ragged.pipes.passes import Ticket
from torch_ragged.plan.position import Position


class Link:
    """Carries what `set_seed` learned to the `__iter__` that follows, here or in a worker."""

    def __init__(self) -> None:
        self.handover = Handover()
        self._token: int | None = None
        self._rounds = 0
        self._iterator: weakref.ref[Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_iterator": None}

    def seeded(self, token: int, caller: FrameType) -> DataLoader | None:
        """The loader whose pass this call of `set_seed` starts, if it starts one."""
        if not caller.f_back or not module_of(caller).startswith("torch."):
            raise TypeError(
                "set_seed() is how a DataLoader announces a pass, and would not change the order. "
                "Use .shuffle(seed=...), or set_epoch()."
            )
        scope = caller.f_back.f_locals
        if not isinstance(loader := scope.get("loader"), DataLoader):
            self._token, self._rounds = token, 0  # in a worker
            return None
        if scope.get("first_iter"):  # workers that have just started are reset once more
            return None
        # If we refuse the pass, torch's `__del__` looks for this on a half-built iterator.
        vars(scope["self"]).setdefault("_shutdown", True)
        if hasattr(loader, "load_state_dict"):
            raise TypeError(
                f"{type(loader).__name__}(pipe) never sees the pipe's state, so it would resume "
                "wrongly. Use pipe.loader(), which is a StatefulDataLoader with the same options."
            )
        self._iterator = None if loader.num_workers else weakref.ref(scope["self"])
        return loader

    def ticket(self) -> Ticket | None:
        """In a worker, what the parent offered, and then the next epochs if it is cycled."""
        offered, rounds = self.handover.take(self._token), self._rounds
        self._rounds += 1
        if offered and rounds:
            return replace(offered, position=Position(offered.position.epoch + rounds))
        return offered

    def take_iterator(self) -> Any:
        """The iterator of the DataLoader without workers that has just started a pass, if any."""
        iterator, self._iterator = self._iterator, None
        return iterator() if iterator else None


def close_with(owner: Any, batches: Generator[Any, None, None]) -> None:
    """End a pass with the DataLoader's iterator. The DataLoader itself would keep it going."""
    reference = weakref.ref(batches)

    def close() -> None:
        if (alive := reference()) and inspect.getgeneratorstate(alive) != inspect.GEN_RUNNING:
            alive.close()

    weakref.finalize(owner, close)


def pass_batches_through(loader: DataLoader, pipe: Any) -> None:
    """Keep torch from collating what `.map` returns, which need not be one of our classes."""
    dataset: Any = loader.dataset
    while dataset is not pipe:  # torch wraps it once for each loader that it has been given to
        if (dataset := vars(dataset).get("_datapipe")) is None:
            return
    if loader.batch_size not in (None, 1):
        raise ValueError(
            f"This pipe already yields batches, so a DataLoader's batch_size={loader.batch_size} "
            "would batch them again. Leave it out, and set the size in .ragged_batch()."
        )
    if loader.collate_fn is default_collate:
        loader.collate_fn = _only
    elif loader.collate_fn is default_convert:
        loader.collate_fn = unchanged


def unchanged(batch: Any) -> Any:
    return batch


def _only(batches: list[Any]) -> Any:
    return batches[0]
