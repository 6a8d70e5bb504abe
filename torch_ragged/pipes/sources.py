"""Where a chain begins."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from torch_ragged.io.memory import TableSource
from torch_ragged.io.parquet import ParquetSource
from torch_ragged.io.source import Source
from torch_ragged.io.streams import ArrowStream, RowStream
from torch_ragged.pipes import arguments as checked
from torch_ragged.pipes.chain import Chain
from torch_ragged.pipes.pipe import DataPipe, Pipe
from torch_ragged.pipes.planned import PlannedPipe
from torch_ragged.pipes.streamed import StreamedPipe
from torch_ragged.runtime.mix import Member, MixSource
from torch_ragged.transforms.columns import Names


def read_parquet(
    source: Any,
    columns: Names | None = None,
    *,
    filter: Any = None,
    fill_null: Any = None,
    filesystem: Any = None,
    threads: int | None = None,
) -> Pipe:
    """The rows of a file, folder, glob or URL, or of a list of them.

    `filter` is a pyarrow expression. `fill_null` replaces null integers and bools: one value, or a
    dict by column. `threads` defaults to this process's share of the machine's cores.
    """
    files = ParquetSource(
        source,
        checked.names(columns),
        filter=filter,
        fill_null=fill_null,
        filesystem=filesystem,
        threads=checked.optional_integer("threads", threads, 1),
    )
    return PlannedPipe(Chain.of(files))


def from_table(data: Any, *, fill_null: Any = None) -> Pipe:
    """The rows of pyarrow, pandas, polars or Hugging Face data, or of a dict of columns."""
    return PlannedPipe(Chain.of(TableSource(data, fill_null=fill_null)))


def from_batches(factory: Callable[[], Any], *, fill_null: Any = None) -> Pipe:
    """A stream of Arrow batches from another engine. `factory` is called once for each pass."""
    return StreamedPipe(Chain.of(ArrowStream(factory, fill_null=fill_null)))


def mix(pipes: Sequence[Pipe], weights: Sequence[float], *, until: str = "first") -> Pipe:
    """A blend of pipes with the same columns, in which every batch is near the weights.

    An epoch ends when the `"first"` pipe has been read through, or `"all"` have, the others going
    round again. Shuffle, shard and batch the mix, not its parts.
    """
    if isinstance(pipes, Pipe | Mapping) or not isinstance(weights, Iterable):
        raise TypeError("mix takes a list of pipes and a list of weights: mix([a, b], [0.9, 0.1]).")
    pipes, weights = list(pipes), [float(weight) for weight in weights]
    if not pipes or len(pipes) != len(weights):
        raise ValueError(f"mix needs a weight for each pipe; got {len(weights)} for {len(pipes)}.")
    if not all(0 < weight < math.inf for weight in weights):
        raise ValueError(f"weights must be positive numbers, not {weights}")
    until = checked.one_of("until", until, "first", "all")
    source = MixSource([_member(number, pipe) for number, pipe in enumerate(pipes)], weights, until)
    shuffle, shard = (_shared(pipes, name) for name in ("shuffle", "shard"))
    return PlannedPipe(Chain(source, source.columns(), shuffle=shuffle, shard=shard))


def ragged_batch(rows: Iterable[Any], *args: Any, **kwargs: Any) -> Pipe:
    """`Pipe.ragged_batch`, for any DataPipe of dict rows."""
    return StreamedPipe(Chain.of(RowStream(rows))).ragged_batch(*args, **kwargs)


DataPipe.register_function("ragged_batch", ragged_batch)


def _member(number: int, pipe: Pipe) -> Member:
    chain = pipe._chain if isinstance(pipe, Pipe) else None
    if not chain or not chain.columns or not isinstance(chain.source, Source):
        raise TypeError(f"Pipe {number} of the mix must come from read_parquet or from_table.")
    if chain.source.portions:
        raise ValueError("A mix can't hold a mix: give all the pipes to one, with their weights.")
    if (
        chain.batching
        or chain.packing
        or chain.finishers
        or chain.columns.is_random
        or chain.device.type != "cpu"
        or chain.built_on.type != "cpu"
    ):
        raise ValueError(
            f"Pipe {number} of the mix must be rows. Put .ragged_batch(), .pack(), "
            '.sample_negatives(), .map(), .to() and .cache("cuda") after mix().'
        )
    pipe._passes.heir()  # refuses a loaded state, which the mix would ignore
    return chain.source, chain.columns


def _shared(pipes: Sequence[Pipe], name: str) -> Any:
    """A shuffle or a shard acts on rows wherever it stands, so that of the parts is the mix's."""
    first, *others = (getattr(pipe._chain, name) for pipe in pipes)
    if any(other != first for other in others):
        raise ValueError(f"The pipes of a mix differ in .{name}(). Put one after mix() instead.")
    return first
