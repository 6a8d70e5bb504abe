"""A report as text that fits 80 columns."""

import textwrap
import unicodedata
from collections.abc import Sequence
from itertools import zip_longest

from tqdm import tqdm

from torch_ragged.cli.lengths import PERCENTILES, Bin, Lengths
from torch_ragged.cli.report import Column, Report
from torch_ragged.cli.snippet import snippet
from torch_ragged.io.survey import Survey

_WIDTH = 80
_WIDEST_CELL = 32  # a longer name is kept whole, and only its own line is out of step
_BAR_WIDTH = 16
_MOST_HISTOGRAMS = 6


def render(report: Report) -> str:
    distributions = report.distributions()
    sections = [
        _overview(report),
        _columns(report),
        *(_wrapped(printable(c.field.problem)) for c in report.columns if c.field.problem),
        _percentiles(distributions),
        *(_details(*item) for item in list(distributions.items())[:_MOST_HISTOGRAMS]),
    ]
    if (more := len(distributions) - _MOST_HISTOGRAMS) > 0:
        sections.append([f"For the other {counted(more, 'histogram')}, use --columns or --json."])
    if code := snippet(report):
        cuts = any(lengths.suggested < lengths.longest for lengths in distributions)
        note = ", whose max_len holds at least 99% of the lists whole" if cuts else ""
        sections += [[f"A pipe to start from{note}:"], [code]]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def printable(text: str) -> str:
    """Names and paths come from files: nothing in them may act on the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Sequence[str], most: int) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return printable(", ".join(names[:most])) + more


def percent(share: float) -> str:
    """Only none at all is 0%."""
    return "0%" if share < 1e-12 else "<0.1%" if share < 0.001 else f"{share:.1%}"


def _overview(report: Report) -> list[str]:
    survey = report.survey
    size = tqdm.format_sizeof(survey.file_bytes, "B")
    groups = counted(len(survey.group_rows), "row group")
    if len(survey.group_rows) > 1:
        groups += f" of up to {counted(int(survey.group_rows.max()), 'row')}"
    totals = f"{counted(survey.rows, 'row')}, {counted(survey.files, 'file')}, {size}, {groups}"
    return [listed(report.paths, 1), *_wrapped(totals), *_wrapped(_sampling(survey))]


def _sampling(survey: Survey) -> str:
    if not survey.is_sample:
        return ""
    is_whole = all(visit.rows == survey.group_rows[visit.group] for visit in survey.visits)
    place = ("" if is_whole else "the start of ") + counted(len(survey.visits), "row group")
    return (
        f"This is a sample of {counted(survey.rows_read, 'row')} "
        f"({percent(survey.rows_read / survey.rows)}), from {place}"
        f"{' all over the data' * (len(survey.visits) > 1)}. Lengths are estimates, and there may "
        "be more nulls. --all reads every row."
    )


def _columns(report: Report) -> list[str]:
    rows = [
        [printable(c.name), *(["unreadable", ""] if c.field.problem else [str(c.field), _nulls(c)])]
        for c in report.columns
    ]
    return _table([["column", "becomes", "nulls"], *rows], left=3)


def _nulls(column: Column) -> str:
    found = [f"{counted(column.null_lists, 'list')}, read as empty"] * bool(column.null_lists)
    if count := column.null_values:
        outcome = "read as None" if column.field.is_text else "read as NaN"
        amount = counted(count, "item") if column.field.depth else f"{count:,}"
        found.append(f"{amount}, {'needing fill_null' if column.needs_fill else outcome}")
    return "\n".join(found) or "0"


def _percentiles(distributions: dict[Lengths, list[str]]) -> list[str]:
    rows = [["list lengths", "min", *(f"p{percent}" for percent in PERCENTILES), "max", "mean"]]
    for lengths, names in distributions.items():
        marks = lengths.shortest, *map(lengths.percentile, PERCENTILES), lengths.longest
        name = listed(names, 1)
        rows.append([name, *(f"{mark:,}" for mark in marks), f"{lengths.mean:,.1f}"])
    return _table(rows, left=1) if distributions else []


def _details(lengths: Lengths, names: list[str]) -> list[str]:
    bins = lengths.histogram()
    tallest = max(found.share for found in bins)
    counts = _table([["length", "lists"], *([_range(b), percent(b.share)] for b in bins)], left=0)
    rows = [[f"{p.max_len:,}", *map(percent, p[1:])] for p in lengths.paddings()]
    padded = _table([["max_len", "padding", "items lost", "lists cut"], *rows], left=0)
    room = max(4, min(_BAR_WIDTH, _WIDTH - len(counts[0]) - len(padded[0]) - 5))
    bars = ["", *(_bar(found.share / tallest, room) for found in bins)]
    return [
        *_wrapped(listed(names, 8)),
        *(
            f"  {count:{len(counts[0])}} {bar:{room}}  {costs}".rstrip()
            for count, bar, costs in zip_longest(counts, bars, padded, fillvalue="")
        ),
    ]


def _range(found: Bin) -> str:
    return f"{found.first:,}" + (f"-{found.last:,}" if found.last > found.first else "")


def _bar(share: float, width: int) -> str:
    whole, eighths = divmod(max(round(share * width * 8), share > 0), 8)
    return "█" * whole + " ▏▎▍▌▋▊▉"[eighths].strip()


def _table(rows: list[list[str]], left: int) -> list[str]:
    """The first `left` columns are flush left, the others right. A cell may have several lines."""
    lines = [line for row in rows for line in zip_longest(*map(str.splitlines, row), fillvalue="")]
    widths = [min(max(map(_cells, column)), _WIDEST_CELL) for column in zip(*lines, strict=True)]

    def aligned(place: int, text: str) -> str:
        gap = " " * (widths[place] - _cells(text))
        return text + gap if place < left else gap + text

    return ["  ".join(map(aligned, range(len(widths)), line)).rstrip() for line in lines]


def _cells(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, _WIDTH, break_long_words=False, break_on_hyphens=False)
