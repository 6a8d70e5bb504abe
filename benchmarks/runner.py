"""Running a section's cases, each in fresh processes, and turning every outcome into a result."""

import importlib
import importlib.util
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from benchmarks.cases import Contender, Gauge, Job, Race, Result, Section
from benchmarks.data import Dataset, parquet_files
from benchmarks.network import is_offline
from benchmarks.processes import Failed, forked, report
from benchmarks.timing import measure


@dataclass(frozen=True)
class Runner:
    data: Path
    scale: float = 1.0
    only: str = ""
    peers: Sequence[str] = ()  # all of them if empty

    def run(self, section: Section) -> Iterator[Result]:
        if cases := [case for case in section.cases if self.only in case.name]:
            yield from forked(partial(self._section, section, cases), patience_s=None)

    def _section(self, section: Section, cases: list[Race | Gauge]) -> Iterator[Result]:
        for module in filter(_installed, section.preload):
            importlib.import_module(module)
        for case in cases:
            try:
                (folder,) = forked(partial(self._prepare, case.dataset))
                with tempfile.TemporaryDirectory(prefix=".scratch-", dir=self.data) as scratch:
                    run = self._race if isinstance(case, Race) else self._gauge
                    for result in run(case, folder, Path(scratch)):
                        yield {"section": section.name, "case": case.name, **result}
            except Failed as error:
                yield {"section": section.name, "case": case.name, "name": "", "error": str(error)}

    def _prepare(self, dataset: Dataset) -> Iterator[Path]:
        folder = dataset.folder(self.data, self.scale)
        for file in {path.stat().st_ino: path for path in folder.glob("*.parquet")}.values():
            file.read_bytes()  # so that the first contender does not pay for a cold disk
        yield folder

    def _gauge(self, gauge: Gauge, folder: Path, scratch: Path) -> Iterator[Result]:
        def work() -> Iterator[Result]:
            with _job(gauge, folder, scratch) as job:
                yield from map(asdict, gauge.measure(job))

        return forked(work)

    def _race(self, race: Race, folder: Path, scratch: Path) -> Iterator[Result]:
        entrants = []
        for contender in race.contenders:
            if self.peers and contender.role == "peer" and contender.name not in self.peers:
                continue
            if reason := _why_absent(contender):
                yield _result(race, contender, skipped=reason)
            else:
                entrants.append(contender)
        if race.contenders[0] not in entrants:
            return
        if race.apart:
            with suppress(Failed):  # the measurement fails too, and shows it
                list(forked(partial(_compile_kernels, race, folder, scratch)))
        for heat in [[one] for one in entrants] if race.apart else [entrants]:
            waiting = list(heat)
            try:
                for result in forked(partial(_heat, race, heat, folder, scratch)):
                    waiting.pop(0)
                    yield result
            except Failed as error:
                yield from (_result(race, one, error=str(error)) for one in waiting or heat[-1:])


def _compile_kernels(race: Race, folder: Path, scratch: Path) -> Iterator[int]:
    """They are compiled once for each install, which is no part of the time to a first batch."""
    with _job(race, folder, scratch) as job:
        yield race.count(next(iter(race.contenders[0].setup(job)())))


def _heat(race: Race, heat: list[Contender], folder: Path, scratch: Path) -> Iterator[Result]:
    with _job(race, folder, scratch) as job:
        job = race.relocate(job)
        for contender in heat:
            try:
                yield _result(race, contender, **measure(race, contender, job))
            except Exception as error:
                yield _result(race, contender, error=report(error))


@contextmanager
def _job(case: Race | Gauge, folder: Path, scratch: Path) -> Iterator[Job]:
    with ExitStack() as cleanup:
        files = parquet_files(folder)
        yield Job(folder, files, case.dataset.row_group_rows, case.task, scratch, cleanup)


def _result(race: Race, contender: Contender, **outcome: object) -> Result:
    return {"name": contender.name, "role": contender.role, "unit": race.unit, **outcome}


def _why_absent(contender: Contender) -> str | None:
    if missing := [module for module in contender.needs if not _installed(module)]:
        return f"{missing[0].partition('.')[0]} is not installed"
    if contender.calls_home and not is_offline():
        return "needs `unshare -n` and `ip` to keep it off the network"
    return None


def _installed(module: str) -> bool:
    return importlib.util.find_spec(module.partition(".")[0]) is not None
