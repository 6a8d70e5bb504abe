"""The chain methods that order rows, group them into batches, and finish each batch."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch

from torch_ragged.io.source import Source
from torch_ragged.io.streams import RowStream
from torch_ragged.pipes import arguments as checked
from torch_ragged.pipes.chain import Chain, Shard
from torch_ragged.pipes.finishing import Mapped, Moved
from torch_ragged.pipes.stages import ColumnStages, chain_method
from torch_ragged.plan.cuts import Batching
from torch_ragged.plan.layout import DEFAULT_BUFFER_BYTES, Shuffle
from torch_ragged.plan.packing import Packing
from torch_ragged.runtime.backend import check_device
from torch_ragged.runtime.caches import Cache, DeviceCache, DiskCache, RamCache
from torch_ragged.transforms.columns import Names
from torch_ragged.transforms.expression import Expression
from torch_ragged.transforms.labels import WithLabels
from torch_ragged.transforms.pack import pack

_DEFAULT_BATCH_SIZE = 256


class ChainMethods(ColumnStages):
    @chain_method
    def cache(
        self, device: torch.device | str | int = "cpu", *, dir: str | os.PathLike[str] | None = None
    ) -> Self:
        """Decode each column once, and keep it in RAM, on a GPU, or memory-mapped under `dir`.

        It holds the source's rows wherever it stands, so the batches are the same as without it.
        With `"cuda"`, batches are built and delivered on that GPU.
        """
        chain, device = self._chain, _cache_device(device)
        if not isinstance(source := chain.source, Source):
            raise ValueError(
                "A stream can't be cached, since its rows may differ on each pass. Use "
                "read_parquet or from_table, and put .cache() before any .map() of single rows."
            )
        _once("cache", isinstance(source, Cache))
        cache = RamCache(source) if dir is None else DiskCache(source, _cache_folder(dir))
        if device.type == "cpu":
            return self._with(replace(chain, source=cache))
        if chain.finishers:
            raise ValueError('.cache("cuda") builds the batches on the GPU: put it before .map().')
        check_device(device)
        delivery = chain.device if chain.device.type == "cuda" else device
        on_gpu = DeviceCache(cache, delivery if device.index is None else device)
        return self._with(replace(chain, source=on_gpu, device=delivery))

    @chain_method
    def shuffle(self, seed: int = 0, *, buffer_bytes: int = DEFAULT_BUFFER_BYTES) -> Self:
        """Shuffle the rows, anew each epoch. The shuffle is perfect if the data fits the buffer."""
        _once("shuffle", self._chain.shuffle)
        nbytes = checked.integer("buffer_bytes", buffer_bytes, 1)
        shuffle = Shuffle(checked.integer("seed", seed), min(nbytes, 1 << 60))
        return self._with(replace(self._chain, shuffle=shuffle))

    @chain_method
    def shard(
        self, rank: int | None = None, world_size: int | None = None, *, even: bool = True
    ) -> Self:
        """Keep this rank's rows. With `even`, every rank takes the same number of steps.

        By default the rank and the world size come from torch.distributed, or else from torchrun's
        variables, when a pass starts.
        """
        _once("shard", self._chain.shard)
        rank = checked.optional_integer("rank", rank, 0)
        world = checked.optional_integer("world_size", world_size, 1)
        if (rank is None) != (world is None):
            raise ValueError("Pass .shard() both rank and world_size, or neither.")
        if rank is not None and world is not None and rank >= world:
            raise ValueError(f"rank must be from 0 to world_size - 1 = {world - 1}, not {rank}")
        return self._with(replace(self._chain, shard=Shard(rank, world, bool(even))))

    @chain_method
    def ragged_batch(
        self,
        batch_size: int | None = None,
        *,
        drop_last: bool = False,
        by: str | None = None,
        max_tokens: int | None = None,
    ) -> Self:
        """Group rows into batches of `batch_size`, 256 by default, lists as values and offsets.

        `by` names a list, and puts rows of similar length together. With it, `max_tokens` caps
        rows × longest row, in place of `batch_size`.
        """
        chain = self._chain
        _once("ragged_batch", chain.batching)
        if chain.finishers:  # nothing is known of what a function of rows returns
            chain = Chain.of(RowStream(self))  # type: ignore[arg-type]
        if max_tokens is None:
            size = _DEFAULT_BATCH_SIZE if batch_size is None else batch_size
            batching = Batching(checked.integer("batch_size", size, 1), None, bool(drop_last))
        elif batch_size is not None or by is None:
            raise ValueError(
                "max_tokens takes the place of batch_size, and needs by=<a list column>."
            )
        else:
            batching = Batching(None, checked.integer("max_tokens", max_tokens, 1), bool(drop_last))
        if by is not None:
            if chain.packing:
                raise ValueError("Packed rows are already of one length: leave out by=.")
            chain = replace(chain, by=_measured(chain, by, "ragged_batch"))
        return self._with(replace(chain, batching=batching))

    @chain_method
    def pack(self, length: int, *, by: str, overflow: str = "error") -> Self:
        """Join whole rows, by best fit, into rows of up to `length` items of the list `by`.

        Other lists must be aligned with `by`, and scalars become lists. `position_ids` and
        `segment_ids` are added. A longer row is an `"error"`, is `"split"`, or is `"truncate"`d.
        """
        _once("pack", self._chain.packing)
        if self._chain.batching:
            raise ValueError(".pack() joins rows: put it before .ragged_batch().")
        overflow = checked.one_of("overflow", overflow, "error", "split", "truncate")
        packing = Packing(checked.integer("length", length, 1), overflow)
        measured = _measured(self._chain, by, "pack")
        chain = self._stage(pack, measured[0])._chain
        return self._with(replace(chain, packing=packing, by=measured))

    @chain_method
    def map(self, fn: Callable[[Any], Any]) -> Self:
        """Apply a function to each batch, or to each row of a pipe that has no batches."""
        if not callable(fn):
            raise TypeError(f".map() needs a function, not {fn!r}")
        return self._then(Mapped(fn) if self._chain.batching else fn)

    @chain_method
    def with_labels(self, label: Names) -> Self:
        """Yield `(features, labels)`: the tensor of one column, or a `Batch` of several."""
        self._needs_batches("with_labels")
        chain, single = self._chain, isinstance(label, str)
        _once("with_labels", chain.labels)
        labels = WithLabels((label,) if isinstance(label, str) else checked.names(label), single)
        if chain.finishers:
            return self._then(labels)
        if chain.columns:
            labels.bound(chain.columns)
        return self._with(replace(chain, labels=labels))

    @chain_method
    def to(self, device: torch.device | str | int) -> Self:
        """Deliver batches on a device. On `"cuda"`, the current GPU, they are also built there."""
        device = torch.device(device)
        check_device(device)
        if self._chain.finishers or device.type not in ("cpu", "cuda"):
            return self._then(Moved(device))
        return self._with(replace(self._chain, device=device))

    def _then(self, finisher: Callable[[Any], Any]) -> Self:
        return self._with(replace(self._chain, finishers=(*self._chain.finishers, finisher)))


def _once(method: str, earlier: object) -> None:
    if earlier:
        raise ValueError(f"This chain already has .{method}(), and it can have only one.")


def _cache_device(device: Any) -> torch.device:
    with contextlib.suppress(RuntimeError, TypeError):
        parsed = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
        if parsed.type in ("cpu", "cuda"):
            return parsed
    raise ValueError(f'.cache() takes "cpu" or "cuda", not {device!r}. A folder goes in dir=.')


def _cache_folder(folder: str | os.PathLike[str]) -> Path:
    if not os.fspath(folder) or "://" in os.fspath(folder):
        raise ValueError("dir= must be a local folder, since its files are memory-mapped.")
    path = Path(folder).expanduser().absolute()
    if path.exists() and not path.is_dir():
        raise NotADirectoryError(f"dir= must be a folder, and {str(path)!r} is a file.")
    return path


def _measured(chain: Chain, by: str, method: str) -> tuple[str, Expression]:
    if chain.columns is None:
        raise ValueError(
            f".{method}(by=...) needs every row's length ahead of time, which a stream can't give. "
            "Use read_parquet or from_table."
        )
    name = chain.columns.one_list(by, method)
    return name, chain.columns[name]
