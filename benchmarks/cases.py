"""What a benchmark is made of: sections of races between contenders, and of single gauges."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from benchmarks.data import Dataset

Batch = Mapping[str, Any]
Epoch = Callable[[], Iterable[Batch]]  # each call is one shuffled pass
Result = dict[str, Any]  # one line of the results file


@dataclass(frozen=True)
class Task:
    """The batches that every contender must make.

    With `max_len`, lists keep their last `max_len` items and are padded on the left: to `max_len`
    if `fixed_width`, else to the batch's longest row. Without it they are values and offsets.
    """

    batch_size: int = 1024
    max_len: int | None = None
    fixed_width: bool = False


@dataclass(frozen=True)
class Job:
    """What a contender is handed. `scratch` and `cleanup` end with the measurement."""

    folder: Path
    files: list[str]
    row_group_rows: int
    task: Task
    scratch: Path
    cleanup: ExitStack
    filesystem: Any = None


@dataclass(frozen=True)
class Contender:
    name: str
    setup: Callable[[Job], Epoch]
    role: Literal["ours", "peer", "ceiling"] = "peer"
    needs: tuple[str, ...] = ()  # modules, imported before the clock starts
    calls_home: bool = False  # runs only where there is no network
    repeats_sample: bool = False  # its epoch is a part of the data, over and over
    limit_s: float = 4.0  # a peer's pass is cut short after this long; ours never is


def _row_count(batch: Batch) -> int:
    return len(batch["row_id"])


@dataclass(frozen=True)
class Race:
    """The first contender is ours, and the others' output is checked against its."""

    name: str
    dataset: Dataset
    task: Task
    contenders: Sequence[Contender]
    times_setup: bool = False
    apart: bool = False  # a process for each contender, as first batch and peak memory need
    relocate: Callable[[Job], Job] = lambda job: job
    comparable: Callable[[Batch], Batch] = lambda batch: batch  # what the content check sees
    count: Callable[[Batch], int] = _row_count
    unit: str = "rows"


@dataclass(frozen=True)
class Figure:
    name: str
    value: float | None
    unit: str = ""
    at_most: float | None = None
    remark: str = ""


@dataclass(frozen=True)
class Gauge:
    """A measurement that is not a rate. It has a process of its own."""

    name: str
    dataset: Dataset
    measure: Callable[[Job], Iterable[Figure]]
    task: Task = Task()


@dataclass(frozen=True)
class Section:
    """`layout` names its table: a line for each contender, for each race, or for each figure."""

    name: str
    title: str
    note: str
    layout: Literal["contenders", "races", "figures"]
    cases: Sequence[Race | Gauge]
    preload: tuple[str, ...] = ()  # slow imports that all its cases share
