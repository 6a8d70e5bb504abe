"""What must hold as data, ranks and runs grow: the shuffle, memory, the plan and resuming."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from timeit import repeat

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.cases import Batch, Figure, Gauge, Job, Section, Task
from benchmarks.data import NO_DATA, Dataset, lists, skewed_ids
from benchmarks.ours import batched, chain, read
from benchmarks.peers.by_hand import RowGroups
from benchmarks.processes import Memory
from benchmarks.workloads import FEW_HISTORIES, HISTORIES, LAST_50
from torch_ragged.plan.cuts import Batching
from torch_ragged.plan.groups import Groups
from torch_ragged.plan.layout import Layout, Shuffle
from torch_ragged.plan.planner import Planner
from torch_ragged.plan.position import Position, Topology

_LABELS = 10
_BUFFER_MIB = 32
_MEMORY_GOAL_MIB = 4 * _BUFFER_MIB + 256


def _sorted_labels(rng: np.random.Generator, first: int, rows: int) -> pa.Table:
    return pa.table({"row_id": np.arange(rows), "label": np.arange(rows) * _LABELS // rows})


def _hundred_items(rng: np.random.Generator, first: int, rows: int) -> pa.Table:
    items = lists(np.full(rows, 100), skewed_ids(rng, 100 * rows, 1_000_000))
    return pa.table({"row_id": np.arange(first, first + rows), "items": items})


_SORTED = Dataset("sorted", _sorted_labels, 1_024_000, row_group_rows=8_000, fixed_size=True)
_HUGE_GROUP = Dataset("huge-group", _hundred_items, 1_000_000, row_group_rows=1_000_000)


def label_distance(batches: Iterable[Batch]) -> float:
    """The mean total variation distance between a batch's labels and an even spread."""
    counts = np.array([np.bincount(batch["label"], minlength=_LABELS) for batch in batches])
    return float(np.abs(counts / counts.sum(1, keepdims=True) - 1 / _LABELS).sum(1).mean() / 2)


def _shuffle(job: Job) -> Iterator[Figure]:
    sixteenth = read(job).shuffle(buffer_bytes=pq.read_table(job.files).nbytes // 16)
    distance = label_distance(batched(sixteenth, job.task))
    yield Figure("a buffer of a sixteenth of the data", distance, at_most=0.10)
    yield Figure("a buffer that holds it all", label_distance(chain(job)))
    yield Figure("by hand, a row group at a time", label_distance(RowGroups(job)))


def _memory(job: Job, epochs: int = 1) -> Iterator[Figure]:
    memory = Memory()
    pipe = batched(read(job).shuffle(buffer_bytes=_BUFFER_MIB << 20), job.task)
    for epoch in range(1, epochs + 1):
        deque(pipe, maxlen=0)
        if epoch in (1, epochs):
            name = "one epoch" if epoch == 1 else f"{epoch} epochs"
            yield Figure(name, memory.peak(), "MiB", _MEMORY_GOAL_MIB)


def _plan(job: Job) -> Iterator[Figure]:
    rows = np.random.default_rng(0).integers(10_000, 100_000, 1_000_000)
    topology = Topology(world=1024, even=True, batching=Batching(job.task.batch_size))

    def plan() -> None:
        groups = Groups(rows, nbytes=rows * 400, cursor_bytes=np.full(len(rows), 20 << 20))
        Planner(Layout(groups, Shuffle())).work(Position(), topology, rank=517)

    yield Figure("1,000,000 row groups, 1,024 ranks", _seconds(plan), "s", at_most=1)


def _resume(job: Job) -> Iterator[Figure]:
    pipe = chain(job)
    batches = iter(pipe)
    deque(islice(batches, len(pipe) * 9 // 10), maxlen=0)
    state = pipe.state_dict()
    del batches

    def first_batch(resume: bool) -> None:
        pipe = chain(job)
        if resume:
            pipe.load_state_dict(state)
        passes.append(iter(pipe))  # kept, so that ending the pass is not timed
        next(passes[-1])

    passes: list[Iterator[Batch]] = []
    fresh, resumed = (_seconds(partial(first_batch, r), passes.clear) for r in (False, True))
    yield Figure("a fresh start", fresh, "s")
    yield Figure("resumed at 90% of the epoch", resumed, "s", at_most=3 * fresh)


def _seconds(work: Callable[[], object], before: Callable[[], object] = lambda: None) -> float:
    return min(repeat(work, before, repeat=3, number=1))


SECTION = Section(
    "scale",
    "At scale",
    "The shuffle's distance is the mean total variation between a batch's labels and the file's, "
    "on 1,024,000 rows sorted by 10 labels in 128 row groups; a perfect shuffle scores 0.038. "
    f"Memory is the peak above the imports, with a shuffle buffer of {_BUFFER_MIB} MiB.",
    "figures",
    [
        Gauge("shuffle distance", _SORTED, _shuffle, Task(1000)),
        Gauge("memory, an 800 MB row group", _HUGE_GROUP, _memory),
        Gauge("memory, ten such row groups", _HUGE_GROUP.times(10), _memory),
        Gauge("memory, 300,000 histories", FEW_HISTORIES, partial(_memory, epochs=20), LAST_50),
        Gauge("one rank's plan", NO_DATA, _plan),
        Gauge("first batch of `histories`", HISTORIES, _resume, LAST_50),
    ],
)
