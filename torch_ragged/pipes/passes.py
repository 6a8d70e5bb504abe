"""Counting epochs and delivered batches: all the state that a pipe has."""

import time
import weakref
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import Any

from torch_ragged.plan.position import Position, Topology
from torch_ragged.runtime.stats import Clocks, Stats
from torch_ragged.runtime.world import process_group


@dataclass(frozen=True)
class Ticket:
    """What every process of one pass must agree on."""

    position: Position
    topology: Topology
    rank: int


class Pass:
    """A pass becomes an epoch once it is asked for a second batch. Until then it may be a peek."""

    def __init__(self, workers: int = 1, is_observed: bool = True) -> None:
        self.workers, self.is_observed = workers, is_observed
        self.ticket: Ticket | None = None
        self.iterator: Callable[[], Any] = lambda: None
        self.counts = self.finished = False
        self.steps = self.rows = 0
        self.clocks: Clocks | None = None
        self.began = self.latest = self.waited = 0.0

    @property
    def has_ended(self) -> bool:
        iterator = self.iterator()
        return iterator is None or iterator.gi_frame is None

    def stats(self) -> Stats:
        own = (self.steps, self.rows, self.latest - self.began, self.waited)
        if self.clocks is None:
            return Stats(*own)
        return Stats(*own, self.clocks.reading, self.clocks.decoding, self.clocks.gathering)


Delivery = Callable[[Pass], Generator[tuple[Any, int], None, None]]  # batches and their rows


class Passes:
    def __init__(self, upcoming: Position, group: tuple[int, int] | None = None) -> None:
        self.upcoming = upcoming  # where the next pass starts
        self.inherited_group = group  # of the process that pickled this, for spawned workers
        self._recent: list[Pass] = []
        self._shown = Pass()

    def __reduce__(self) -> tuple[Any, ...]:
        return Passes, (self.upcoming, process_group() or self.inherited_group)

    def move_to(self, position: Position) -> None:
        self.upcoming, self._recent = position, []

    def position(self) -> Position:
        """After the batches delivered so far, which is where a resumed run goes on."""
        latest = self._latest()
        if latest is None or latest.ticket is None or latest.finished:
            return self.upcoming
        return latest.ticket.position.after(latest.ticket.topology, latest.workers, latest.steps)

    def epoch(self) -> int:
        latest = self._latest()
        if latest and latest.ticket and not latest.has_ended:
            return latest.ticket.position.epoch
        return self.upcoming.epoch

    @property
    def is_observed(self) -> bool:
        latest = self._latest()
        return latest is None or latest.is_observed

    def stats(self) -> Stats:
        return self._shown.stats()

    def begin_elsewhere(self, ticket: Ticket) -> None:
        """Count a pass whose batches this process does not see."""
        unseen = Pass(is_observed=False)
        unseen.ticket, self._recent = ticket, [unseen]
        self._count(unseen)

    def iterate(
        self,
        ticket: Callable[[], Ticket],
        deliver: Delivery,
        workers: int = 1,
        counts: bool = False,
    ) -> Generator[Any, None, None]:
        """A new pass. Unless it `counts` already, it takes its ticket with its first batch."""
        this = Pass(workers)
        if counts:
            this.ticket = ticket()
            self._count(this)
        iterator = self._run(this, ticket, deliver)
        this.iterator = weakref.ref(iterator)
        self._enter(this)
        return iterator

    def _run(
        self, this: Pass, ticket: Callable[[], Ticket], deliver: Delivery
    ) -> Generator[Any, None, None]:
        clock = time.perf_counter
        this.began = this.latest = asked = clock()
        this.ticket, self._shown = this.ticket or ticket(), this
        self._enter(this)
        batches = deliver(this)
        try:
            for batch, rows in batches:
                this.latest = clock()
                this.waited += this.latest - asked
                this.steps += 1
                this.rows += rows
                yield batch
                asked = clock()
                if not this.counts:
                    self._count(this)
            self._count(this)
            this.finished = True
        finally:
            batches.close()

    def _count(self, this: Pass) -> None:
        assert this.ticket
        if (
            not this.counts and self.upcoming is this.ticket.position
        ):  # else `set_epoch` came between
            self.upcoming = Position(self.upcoming.epoch + 1)
        this.counts = True

    def _enter(self, this: Pass) -> None:
        """Make a pass the latest. The one before stays, in case this is only a peek."""
        before = _standing(other for other in self._recent if other is not this)
        self._recent = [*before[-4:], this]

    def _latest(self) -> Pass | None:
        standing = _standing(self._recent)
        return standing[-1] if standing else None


def _standing(passes: Iterable[Pass]) -> list[Pass]:
    return [one for one in passes if one.counts or not one.has_ended]
