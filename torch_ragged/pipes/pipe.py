"""`Pipe`: what every pipe does, whatever its source."""

import contextlib
import sys
from abc import abstractmethod
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from torch.utils.data import IterDataPipe, get_worker_info

from torch_ragged.io.memory import column_names, conform
from torch_ragged.jit import start_numba
from torch_ragged.pipes import arguments as checked
from torch_ragged.pipes import dataloader
from torch_ragged.pipes.chain import Chain
from torch_ragged.pipes.finishing import finished, finishers, uses_gpu
from torch_ragged.pipes.frameworks import EpochSetter, follow_lightning, refuse_accelerate
from torch_ragged.pipes.methods import ChainMethods
from torch_ragged.pipes.passes import Pass, Passes, Ticket
from torch_ragged.plan.cuts import Batching
from torch_ragged.plan.layout import Shuffle
from torch_ragged.plan.position import Position, Topology
from torch_ragged.runtime.backend import NO_CUDA_IN_WORKERS, backend_for
from torch_ragged.runtime.builder import Builder
from torch_ragged.runtime.mix import check_convertible
from torch_ragged.runtime.recipe import Recipe
from torch_ragged.runtime.rows import Rows
from torch_ragged.runtime.run import Run
from torch_ragged.runtime.stats import Clocks, Stats
from torch_ragged.schema import Schema
from torch_ragged.transforms.columns import Columns
from torch_ragged.transforms.expression import stored_names
from torch_ragged.world import in_sharing_worker, rank_and_world

if TYPE_CHECKING:
    from torch_ragged.pipes.loader import Loader

DataPipe = IterDataPipe  # its future in torch is unsure, so only this module names it

Opened = tuple[Builder, Iterator[Run]]


class _Iterable:
    """torch would wrap a DataPipe's own `__iter__`, so that one iterator kills another."""

    def __iter__(self) -> Iterator[Any]:
        return self._iterate()  # type: ignore[attr-defined]


class Pipe(_Iterable, ChainMethods, DataPipe):  # type: ignore[misc]
    """An immutable chain of stages over a source. Each pass over it is the next epoch."""

    batch_sampler = None  # Lightning expects one of whatever has a `sampler`

    def __init__(self, chain: Chain, passes: Passes | None = None) -> None:
        self._chain, self._calls = chain, repr(chain.source)
        self._passes, self._link = passes or Passes(), dataloader.Link()

    def __repr__(self) -> str:
        return self._calls

    __str__ = __repr__

    def __bool__(self) -> bool:
        return True  # or Python would ask for `len`, which may scan or raise

    @property
    def schema(self) -> Schema:
        """The columns of a batch, before any `.map`."""
        return self._schemas()[1].schema

    @property
    def epoch(self) -> int:
        """The epoch of the pass under way, or else of the next one."""
        return self._passes.epoch()

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch of the next pass. A loaded state in that very epoch keeps its place."""
        upcoming = self._passes.upcoming
        epoch = checked.integer("epoch", epoch, 0)
        self._passes.move_to(replace(upcoming) if epoch == upcoming.epoch else Position(epoch))

    @property
    def sampler(self) -> EpochSetter:
        """Where Lightning, and loops written for a `DistributedSampler`, call `set_epoch`."""
        return EpochSetter(self)

    @abstractmethod
    def __len__(self) -> int:
        """The number of steps in a whole epoch, on this rank."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """The position after the batches delivered so far, as a little JSON-safe data."""

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the next pass go on from any rank's state, on any world size or batch size."""

    def stats(self) -> Stats:
        """How fast the latest pass has been, and whether the loop has had to wait for data."""
        return self._passes.stats()

    def loader(self, num_workers: int = 0, **options: Any) -> "Loader":
        """A torchdata `StatefulDataLoader` with these options, which resumes exactly."""
        from torch_ragged.pipes.loader import Loader  # torchdata is slow to import

        return Loader(self, num_workers, **options)

    def convert(self, table: Any) -> Any:
        """One batch from a table's rows, through the column and finish stages, as for serving.

        The table has the source's columns. Those that only make labels may be absent.
        """
        chain, (stored, columns) = self._chain, self._schemas()
        if chain.packing:
            raise ValueError("Packing is for training: convert with the chain before .pack().")
        functions = finishers(chain, columns) if chain.batching else []
        if chain.labels:
            present, labels = set(column_names(table)), columns.named(chain.labels.names)
            absent = [name for name in labels if not stored_names([columns[name]]) <= present]
            columns = Columns({n: e for n, e in columns.expressions.items() if n not in absent})
        check_convertible(columns.expressions.values())
        recipe = Recipe(stored, columns)
        rows = conform(table, stored, recipe.reads, chain.source.fill_null)
        parts = [Rows(replace(rows, row_ids=np.arange(len(rows))))]
        with contextlib.closing(self._builder(recipe, self.epoch, Clocks())) as builder:
            with builder.in_use():
                run, _ = builder.start(parts, np.array([0, len(rows)]))
            return next(finished(builder.backend.receive(run), functions))

    def set_seed(self, seed: int) -> None:
        """A DataLoader calls this as it starts a pass. The order does not depend on the value."""
        if (loader := self._link.seeded(seed, sys._getframe(1))) is None:
            return
        self._meet_consumer()
        if self._chain.batching:
            dataloader.pass_batches_through(loader, self)
        if uses_gpu(self._chain):
            loader.pin_memory = False  # only host tensors can be pinned, and torch would try
        if loader.num_workers:
            self._prepare_workers(loader.num_workers)
            self._link.handover.offer(seed, ticket := self._ticket(), loader.persistent_workers)
            self._passes.begin_elsewhere(ticket)

    def set_shuffle(self, shuffle: bool = True) -> None:
        """A DataLoader's `shuffle` can't undo `.shuffle()`, nor stand in for it."""
        if shuffle and not self._chain.shuffle:
            raise ValueError(
                "DataLoader(shuffle=True) can't shuffle this pipe: add .shuffle() to it."
            )

    @abstractmethod
    def _schemas(self) -> tuple[Schema, Columns]:
        """The source's columns, and the chain's."""

    @abstractmethod
    def _open(self, ticket: Ticket, clocks: Clocks) -> AbstractContextManager[Opened | None]:
        """The runs of one pass, or None if there is nothing to read."""

    @abstractmethod
    def _before_workers(self, workers: int) -> None:
        """Check and prepare, in the parent."""

    def _prepare_workers(self, workers: int) -> None:
        if uses_gpu(self._chain):
            raise RuntimeError(NO_CUDA_IN_WORKERS)
        self._before_workers(workers)
        start_numba()

    def _check_unseeded_workers(self) -> None:
        """For workers whose DataLoader does not see the DataPipes, to seed and shard them."""

    def _fits_steps_taken(self) -> bool:
        """Whether the steps taken in the upcoming epoch and those left add up to `len`."""
        return True

    def _with(self, chain: Chain) -> Self:
        return type(self)(chain, self._passes.heir())

    def _builder(self, recipe: Recipe, epoch: int, clocks: Clocks) -> Builder:
        shuffle = self._chain.shuffle or Shuffle()
        backend = backend_for(self._chain.built_on)
        return Builder(recipe, backend, epoch, clocks, shuffle.buffer_bytes)

    def _ticket(self) -> Ticket:
        shard, batching = self._chain.shard, self._chain.batching
        rank, world = 0, 1
        if shard and shard.rank is not None and shard.world:
            rank, world = shard.rank, shard.world
        elif shard:
            inherited = self._passes.inherited_group if get_worker_info() else None
            rank, world = inherited or rank_and_world()
        even = bool(shard and shard.even and batching and world > 1)  # single rows take no steps
        return Ticket(self._passes.upcoming, Topology(world, even, batching or Batching(1)), rank)

    def _iterate(self) -> Iterator[Any]:
        self._meet_consumer()
        if get_worker_info():
            ticket = self._link.ticket() or self._ticket_in_wrapper()
            return self._passes.iterate(lambda: ticket, self._deliver)
        owner = self._link.take_iterator()
        batches = self._passes.iterate(self._ticket, self._deliver, counts=owner is not None)
        if owner is not None:
            dataloader.close_with(owner, batches)
        return batches

    def _meet_consumer(self) -> None:
        if self._chain.batching or self._chain.shard:  # plain rows are a dataset like any other
            refuse_accelerate()
        if not get_worker_info():  # a forked worker has its parent's stack
            follow_lightning(self)

    def _ticket_in_wrapper(self) -> Ticket:
        """Inside a plain dataset, a worker's pass is unknown to the parent, which can't count."""
        self._check_unseeded_workers()
        chain, ticket = self._chain, self._ticket()
        if in_sharing_worker() and (chain.from_worker or (chain.shard and chain.shard.from_worker)):
            raise RuntimeError(
                "This pipe was opened or sharded in one of several DataLoader workers, so it can't "
                "tell whether its rows are already this worker's share. Build it once over all the "
                "files, outside __iter__: it shares the rows among workers by itself."
            )
        is_random = chain.shuffle or (chain.columns and chain.columns.is_random)
        if ticket.position.legs or (is_random and not self._passes.is_chosen):
            raise RuntimeError(
                "This pipe runs in DataLoader workers inside another dataset, where it can neither "
                "count epochs nor resume one. Use pipe.loader(num_workers=...) with .map(), or "
                "call pipe.set_epoch(epoch) before every pass."
            )
        self._passes.move_to(Position(ticket.position.epoch + 1))  # for persistent workers
        return ticket

    def _deliver(self, this: Pass) -> Generator[tuple[Any, int], None, None]:
        assert this.ticket
        this.clocks = Clocks()
        with self._open(this.ticket, this.clocks) as opened:
            if opened:
                builder, runs = opened
                functions = finishers(self._chain, builder.recipe.columns)
                for run in runs:
                    batches = finished(builder.backend.receive(run), functions)
                    yield from zip(batches, np.diff(run.cuts).tolist(), strict=True)
