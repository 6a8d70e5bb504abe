"""Pipes over files and tables, whose rows can be counted, dealt to ranks and resumed."""

import contextlib
from collections.abc import Iterator
from typing import Any

from torch.utils.data import get_worker_info

from torch_ragged.pipes import state as states
from torch_ragged.pipes.chain import Chain
from torch_ragged.pipes.job import Job
from torch_ragged.pipes.passes import Passes, Ticket
from torch_ragged.pipes.pipe import Opened, Pipe
from torch_ragged.pipes.streamed import StreamedPipe
from torch_ragged.runtime.stats import Clocks
from torch_ragged.schema import Schema
from torch_ragged.transforms.columns import Columns


class PlannedPipe(Pipe):
    def __init__(self, chain: Chain, passes: Passes | None = None) -> None:
        super().__init__(chain, passes)
        self._job = Job(chain)

    def __len__(self) -> int:
        ticket = self._ticket()
        return self._job.planner.steps(self.epoch, ticket.topology, ticket.rank)

    def state_dict(self) -> dict[str, Any]:
        if get_worker_info() or not self._passes.is_observed:
            raise RuntimeError(
                "The latest pass was read ahead by a DataLoader's workers, or by tf.data, so this "
                "pipe can't know how many batches were delivered. pipe.loader(num_workers=...) "
                "can, and so can tf_bridge.state_after()."
            )
        if self._passes.is_bypassed:
            raise RuntimeError(
                "The batches came from a pipe made from this one, such as pipe.to(device), which "
                "keeps its own place. Build that pipe once, outside the loop, and save its state."
            )
        return states.encode(self._passes.position(), self._job.fingerprint)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._passes.move_to(states.decode(state, self._job.fingerprint))

    def apply_sharding(self, num_of_instances: int, instance_id: int) -> None:
        """Tells torch that this pipe shares itself among workers, so that it is not done twice."""

    def _steps_left(self) -> int:
        """The number of steps in the next pass."""
        ticket = self._ticket()
        return self._job.planner.steps_left(ticket.position, ticket.topology, ticket.rank)

    def _fits_steps_taken(self) -> bool:
        taken = sum(stint.steps for leg in self._passes.upcoming.legs for stint in leg.stints)
        return not taken or self._steps_left() in (0, len(self) - taken)

    def _with(self, chain: Chain) -> Any:
        if chain.columns is None:
            return StreamedPipe(chain, self._passes.heir())
        heir = self._passes.heir(
            keeps_order=lambda: Job(chain).fingerprint == self._job.fingerprint,
            stands_in=bool(self._chain.batching) and chain.columns is self._chain.columns,
        )
        return PlannedPipe(chain, heir)

    def _schemas(self) -> tuple[Schema, Columns]:
        assert self._chain.columns
        return self._job.source.schema, self._chain.columns

    @contextlib.contextmanager
    def _open(self, ticket: Ticket, clocks: Clocks) -> Iterator[Opened]:
        builder = self._builder(self._job.recipe, ticket.position.epoch, clocks)
        with contextlib.closing(self._job.runs(ticket, builder)) as runs:
            yield builder, runs

    def _before_workers(self, workers: int) -> None:
        self._job.prepare()
