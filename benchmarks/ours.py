"""torch_ragged as a contender, always on its default settings."""

from collections.abc import Callable, Iterable
from typing import Any

import torch_ragged as tr
from benchmarks.cases import Batch, Contender, Epoch, Job, Task
from torch_ragged import Pipe

NAME = "torch_ragged"


def read(job: Job, **options: Any) -> Pipe:
    return tr.read_parquet(str(job.folder), filesystem=job.filesystem, **options)


def batched(rows: Pipe, task: Task) -> Pipe:
    if task.max_len is None:
        return rows.ragged_batch(task.batch_size)
    if task.fixed_width:
        batches = rows.ragged_batch(task.batch_size)
        return batches.pad(side="left", max_len=task.max_len, keep="last")
    return rows.slice(start=-task.max_len).ragged_batch(task.batch_size).pad(side="left")


def chain(job: Job, source: Pipe | None = None) -> Pipe:
    """The job's batches, shuffled, from its files unless another source is given."""
    return batched((read(job) if source is None else source).shuffle(), job.task)


def ours(build: Callable[[Job], Iterable[Batch]], name: str = NAME, **options: Any) -> Contender:
    """Builds once; every pass over what was built is a new epoch."""

    def setup(job: Job) -> Epoch:
        batches = build(job)
        return lambda: batches

    return Contender(name, setup, role="ours", **options)


OURS = ours(chain)
