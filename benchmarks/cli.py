"""Time torch_ragged beside its peers, and print Markdown tables. Progress goes to stderr."""

import argparse
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from time import perf_counter

from benchmarks import chart, tables
from benchmarks.cases import Result, Section
from benchmarks.results import Results, describe_machine
from benchmarks.runner import Runner
from benchmarks.sections import SECTIONS


def main(sections: Mapping[str, Section] = SECTIONS, argv: list[str] | None = None) -> int:
    """Returns 1 if any measurement failed."""
    args = _arguments(sections, argv)
    chosen = [sections[name] for name in args.sections or sections]
    results = Results.load(args.json) if args.no_run else _results_to_add_to(args.json, args.scale)
    runner = Runner(args.data.resolve(), args.scale, args.only, args.peer)
    print(tables.heading(results), flush=True)
    for section in chosen:
        if not args.no_run:
            for _ in _record(runner, section, results):
                if args.json:
                    results.save(args.json)
        if text := tables.section_text(section, results):
            print(text, flush=True)
    if args.chart:
        chart.draw(results, args.chart)
    shown = [row for row in results.rows if row["section"] in (args.sections or sections)]
    if not shown:
        raise SystemExit("Nothing was measured: no case of these sections matches.")
    return int(any("error" in row for row in shown))


def _record(runner: Runner, section: Section, results: Results) -> Iterator[Result]:
    seen, start = set(), perf_counter()
    for row in runner.run(section):
        if row["case"] not in seen:
            seen.add(row["case"])
            results.forget(section.name, row["case"])
        results.rows.append(row)
        where = f"{section.name} {perf_counter() - start:3.0f} s"
        print(f"[{where}] {row['case']}, {row['name']}: {tables.outcome(row)}", file=sys.stderr)
        yield row


def _results_to_add_to(path: Path | None, scale: float) -> Results:
    fresh = Results(describe_machine(), scale)
    saved = Results.load(path) if path and path.exists() else fresh
    if (saved.machine, saved.scale) != (fresh.machine, fresh.scale):
        raise SystemExit(
            f"{path} was measured at scale {saved.scale:g} on {saved.machine}. "
            "This run differs: delete that file or name another."
        )
    return saved


def _arguments(sections: Mapping[str, Section], argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"{', '.join(sections)} (default: all)")
    add("--only", default="", metavar="SUBSTRING", help="only the cases whose name holds this")
    add("--peer", action="append", default=[], metavar="NAME", help="only this peer; repeatable")
    add("--scale", type=float, default=1.0, help="the size of the data, times the usual")
    add("--data", type=Path, default=Path("build/benchmark-data"), help="where data is kept")
    add("--json", type=Path, help="save results here; cases that are not run again stay in it")
    add("--no-run", action="store_true", help="print and draw what --json holds")
    add("--chart", type=Path, help="draw the main section into this picture")
    args = parser.parse_intermixed_args(argv)
    if unknown := [name for name in args.sections if name not in sections]:
        parser.error(f"no section {unknown[0]!r}; choose from {', '.join(sections)}")
    if args.no_run and not (args.json and args.json.exists()):
        parser.error("--no-run needs --json with the file of an earlier run")
    if not args.scale > 0:
        parser.error("--scale must be above 0")
    return args
