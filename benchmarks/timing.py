"""Measuring one contender: a first pass that is checked, then the best of a few timed ones."""

import importlib
import math
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np

from benchmarks import content
from benchmarks.cases import Batch, Contender, Epoch, Job, Race, Result
from benchmarks.processes import Memory

_CHECK_LIMIT_S = 0.5
_SECOND_PASS_UNDER_S = 2.0  # a longer one is repeated only if it came at least half way
_THIRD_PASS_UNDER_S = 0.8


class Pass(NamedTuple):
    count: int
    seconds: float
    first_count: int
    first_seconds: float
    whole: bool

    def seconds_for(self, total: int) -> float:
        """The time of the whole epoch. If it was cut short, its start-up is counted only once."""
        if self.whole:
            return self.seconds
        pace = (self.seconds - self.first_seconds) / (self.count - self.first_count)
        return self.first_seconds + pace * (total - self.first_count)


def one_pass(epoch: Epoch, count: Callable[[Batch], int], limit_s: float = math.inf) -> Pass:
    start = perf_counter()
    batches = iter(epoch())
    total = first_count = count(next(batches))
    first = perf_counter()
    deadline, whole = first + limit_s, True
    for batch in batches:
        total += count(batch)
        if perf_counter() > deadline:
            whole = False
            break
    return Pass(total, perf_counter() - start, first_count, first - start, whole)


def measure(race: Race, contender: Contender, job: Job) -> Result:
    for module in contender.needs:
        importlib.import_module(module)
    memory, start = Memory(), perf_counter()
    epoch = (lambda: contender.setup(job)()) if race.times_setup else contender.setup(job)
    setup_s = perf_counter() - start

    found, expected = job.scratch / "found", job.scratch / "expected"
    total_file = job.scratch / "total"
    leads = contender is race.contenders[0]
    if leads:
        checked = _recorded_pass(race, epoch, expected, math.inf)
        total_file.write_text(str(checked.count))
    else:
        checked = _recorded_pass(race, epoch, found, _CHECK_LIMIT_S)
    if not total_file.exists():
        raise RuntimeError(f"nothing to compare with, since {race.contenders[0].name} failed")

    total = int(total_file.read_text())
    best = _best_pass(race, contender, epoch, total)
    result = {"rate": total / best.seconds_for(total), "projected": not best.whole}
    if race.apart:
        result |= {"first_batch_s": setup_s + checked.first_seconds, "peak_mib": memory.peak()}
    if not leads and contender.role != "ceiling":
        rows = np.fromfile(found, np.uint64)
        whole = checked.whole and not contender.repeats_sample
        if not content.compare(rows, np.fromfile(expected, np.uint64), whole):
            raise ValueError(f"its output differs from that of {race.contenders[0].name}")
        result["equal_rows"] = len(rows)
    return result


def _recorded_pass(race: Race, epoch: Epoch, path: Path, limit_s: float) -> Pass:
    """Fingerprints go to a file, where they outlive the process and add nothing to its memory."""
    with path.open("wb") as file:

        def record(batch: Batch) -> int:
            file.write(content.fingerprints(race.comparable(batch)))
            return race.count(batch)

        return one_pass(epoch, record, limit_s)


def _best_pass(race: Race, contender: Contender, epoch: Epoch, total: int) -> Pass:
    limit_s = math.inf if contender.role == "ours" else contender.limit_s
    passes = [one_pass(epoch, race.count, limit_s)]
    if passes[0].seconds < _SECOND_PASS_UNDER_S or passes[0].seconds_for(total) < 2 * limit_s:
        passes.append(one_pass(epoch, race.count, limit_s))
    if passes[-1].seconds < _THIRD_PASS_UNDER_S:
        passes.append(one_pass(epoch, race.count, limit_s))
    for done in passes:
        if done.whole and done.count != total:
            raise ValueError(f"an epoch had {done.count:,} {race.unit} instead of {total:,}")
    return min(passes, key=lambda done: done.seconds_for(total))
