"""Pipes over streams: other engines' batches, and torch's stock pipes. They have no length."""

import contextlib
from collections.abc import Iterator
from typing import Any, NoReturn

from torch.utils.data.graph import traverse_dps
from torch.utils.data.graph_settings import get_all_graph_pipes

from torch_ragged.io.source import Stream
from torch_ragged.io.streams import RowStream
from torch_ragged.pipes.chain import Chain
from torch_ragged.pipes.passes import Pass, Passes, Ticket
from torch_ragged.pipes.pipe import DataPipe, Opened, Pipe
from torch_ragged.runtime.recipe import Recipe
from torch_ragged.runtime.stats import Clocks
from torch_ragged.runtime.streaming import stream_runs, stream_windows
from torch_ragged.schema import Schema
from torch_ragged.transforms.columns import Columns
from torch_ragged.world import worker_and_count


class StreamedPipe(Pipe):
    def __init__(self, chain: Chain, passes: Passes | None = None) -> None:
        super().__init__(chain, passes)
        assert isinstance(chain.source, Stream)
        self._stream = chain.source
        # As an attribute, so that a DataLoader finds it, and seeds and shards it.
        self._upstream = chain.source.rows if isinstance(chain.source, RowStream) else None
        self._stored: tuple[Schema, ...] = ()
        pipes = self._pipes_upstream()
        upstream = [p._chain.shard for p in pipes if isinstance(p, Pipe)]
        stock = [p for p in pipes if not isinstance(p, Pipe)]
        if chain.shard and (any(upstream) or any(map(_shares_itself, stock))):
            raise ValueError(
                "These rows are already sharded, by .shard() or .sharding_filter(), and a second "
                ".shard() would drop most of them. Keep only one."
            )
        if any(shard and shard.even for shard in (chain.shard, *upstream)):
            raise ValueError(
                "The rows of a stream, or of a pipe after a function of single rows, can't be "
                "counted, so ranks could take unequal steps and hang. Pass .shard(even=False) if "
                "your loop allows that, or use filter= and a .map() of batches instead."
            )

    def __len__(self) -> NoReturn:
        raise TypeError("A stream has no length. read_parquet and from_table do.")

    def state_dict(self) -> NoReturn:
        raise TypeError(
            "A stream can't be resumed in mid-epoch. read_parquet and from_table can. To keep a "
            "trainer from asking for a state, give it DataLoader(pipe)."
        )

    def load_state_dict(self, state: dict[str, Any]) -> NoReturn:
        self.state_dict()

    @property
    def apply_sharding(self) -> Any:
        """Present where this pipe shares batches among workers, so that torch won't do it twice."""
        if self._is_shared_upstream():
            raise AttributeError("apply_sharding")
        return self._take_turns

    def _take_turns(self, num_of_instances: int, instance_id: int) -> None:
        """`_deliver` does."""

    def _schemas(self) -> tuple[Schema, Columns]:
        if not self._stored:
            with contextlib.closing(self._stream.open()) as opened:
                self._stored = (opened.schema,)
        return self._stored[0], self._chain.columns_for(self._stored[0])

    @contextlib.contextmanager
    def _open(self, ticket: Ticket, clocks: Clocks) -> Iterator[Opened | None]:
        self._before_workers(worker_and_count()[1])
        with contextlib.closing(self._stream.open()) as opened:
            if not opened.schema:
                yield None
                return
            recipe = Recipe(opened.schema, self._chain.columns_for(opened.schema))
            epoch, topology = ticket.position.epoch, ticket.topology
            builder = self._builder(recipe, epoch, clocks)
            windows = stream_windows(
                opened.read(recipe.reads),
                self._chain.shuffle,
                epoch,
                ticket.rank,
                topology.world,
                clocks,
            )
            with contextlib.closing(stream_runs(windows, topology.batching, builder)) as runs:
                yield builder, runs

    def _deliver(self, this: Pass) -> Any:
        """Where every worker is given the same rows, they take turns at the batches."""
        worker, workers = worker_and_count()
        if workers > 1 and self._is_shared_upstream():
            worker, workers = 0, 1
        with contextlib.closing(super()._deliver(this)) as batches:
            for step, batch in enumerate(batches):
                if step % workers == worker:
                    yield batch

    def _before_workers(self, workers: int) -> None:
        if workers > 1 and self._upstream is None:
            raise ValueError(
                f"Each of {workers} workers would read the whole stream. Use num_workers=0, and "
                "let the engine behind from_batches do the parallel work."
            )

    def _check_unseeded_workers(self) -> None:
        if self._upstream is not None:
            raise ValueError(
                "The pipes before .ragged_batch() must be seeded and sharded in each worker, which "
                "torch does only for DataLoader(pipe, num_workers=...). Use that."
            )

    def _is_shared_upstream(self) -> bool:
        return any(map(_shares_itself, self._pipes_upstream()))

    def _pipes_upstream(self) -> list[Any]:
        if not isinstance(self._upstream, DataPipe):
            return []
        return get_all_graph_pipes(traverse_dps(self._upstream))


def _shares_itself(pipe: Any) -> bool:
    return hasattr(pipe, "apply_sharding")
