"""Counting epochs and delivered batches: all the state that a pipe has."""

import time
import weakref
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, replace
from typing import Any

from torch_ragged.plan.position import Position, Topology
from torch_ragged.runtime.stats import Clocks, Stats
from torch_ragged.world import process_group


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
        self.began = self.latest = time.perf_counter()
        self.waited = 0.0

    @property
    def has_ended(self) -> bool:
        iterator = self.iterator()
        return iterator is None or iterator.gi_frame is None

    @property
    def stands(self) -> bool:
        """Whether it is more than a peek, or may yet be."""
        return self.counts or not self.has_ended

    def stats(self) -> Stats:
        own = (self.steps, self.rows, self.latest - self.began, self.waited)
        if self.clocks is None:
            return Stats(*own)
        return Stats(*own, self.clocks.reading, self.clocks.decoding, self.clocks.gathering)


Delivery = Callable[[Pass], Generator[tuple[Any, int], None, None]]  # batches and their rows


class Passes:
    def __init__(self) -> None:
        self.upcoming = Position()  # where the next pass starts
        self.is_chosen = False  # by `set_epoch` or a state, rather than by counting
        self.inherited_group: tuple[int, int] | None = None  # for spawned workers, which have none
        self._recent: list[Pass] = []
        self._moved = 0.0
        self._bequeathed: Position | None = None
        self._stands_in_for: Passes | None = None
        self._bypassed = 0.0  # when a stand-in last began an epoch

    def __getstate__(self) -> dict[str, Any]:
        group = process_group() or self.inherited_group
        local = {"_recent": [], "_moved": 0.0, "_bypassed": 0.0, "_stands_in_for": None}
        return {**vars(self), **local, "inherited_group": group}

    def move_to(self, position: Position) -> None:
        self.upcoming, self.is_chosen, self._moved = position, True, time.perf_counter()

    def heir(
        self, keeps_order: Callable[[], bool] = lambda: False, stands_in: bool = False
    ) -> "Passes":
        """For a derived pipe. Counted passes stay behind: one rank may have made them."""
        if self.upcoming.legs:
            # Only one heir: a pipe derived anew in each epoch would skip the same rows each time.
            if self._bequeathed is self.upcoming or not keeps_order():
                raise ValueError(
                    "This pipe holds a loaded state, which passes on to only one pipe made from "
                    "it, with the same order of rows. Finish the chain first, then call "
                    "load_state_dict() on the pipe that you iterate."
                )
            self._bequeathed = self.upcoming
        heir = Passes()
        heir.inherited_group = self.inherited_group
        heir._stands_in_for = self if stands_in else None
        if self.is_chosen:
            heir.move_to(replace(self.upcoming))
        return heir

    def position(self) -> Position:
        """After the batches delivered so far, which is where a resumed run goes on."""
        latest = self._current()
        if latest is None or latest.ticket is None or latest.finished:
            return self.upcoming
        return latest.ticket.position.after(latest.ticket.topology, latest.workers, latest.steps)

    def epoch(self) -> int:
        latest = self._current()
        if latest and latest.ticket and not latest.has_ended:
            return latest.ticket.position.epoch
        return self.upcoming.epoch

    @property
    def is_observed(self) -> bool:
        latest = self._current()
        return latest is None or latest.is_observed

    @property
    def is_bypassed(self) -> bool:
        """Whether only pipes made from this one, with the same batches, have been iterated."""
        return self._bypassed > self._moved and self._current() is None

    def stats(self) -> Stats:
        latest = _latest(one for one in self._recent if one.ticket and one.stands)
        return latest.stats() if latest else Stats()

    def begin_elsewhere(self, ticket: Ticket) -> None:
        """Count a pass whose batches this process does not see."""
        unseen = Pass(is_observed=False)
        unseen.ticket = ticket
        self._count(unseen)
        self._enter(unseen)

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
        this.ticket = this.ticket or ticket()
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
        # A different object means that `set_epoch`, or another pass, came between.
        if self.upcoming is this.ticket.position:
            self.upcoming, self.is_chosen = Position(self.upcoming.epoch + 1), False
        this.counts = True
        original = self._stands_in_for
        while original:
            original._bypassed, original = this.began, original._stands_in_for

    def _enter(self, this: Pass) -> None:
        """The last pass that counted stays, in case all later ones are only peeks."""
        counted = _latest(one for one in self._recent if one.counts)
        kept = [one for one in self._recent if one is counted or not one.has_ended]
        self._recent = [*kept, this]

    def _current(self) -> Pass | None:
        """The pass that was last made or advanced, unless the pipe has been moved since."""
        return _latest(one for one in self._recent if one.stands and one.latest > self._moved)


def _latest(passes: Iterable[Pass]) -> Pass | None:
    return max(passes, key=lambda one: one.latest, default=None)
