"""A pipe for the inspected data, as code to paste."""

import math
from collections.abc import Sequence

from torch_ragged.cli.report import Column, Report

_WIDTH = 80
_BATCH_SIZE = 256
_BATCH_BYTES = 64 << 20  # beyond this, the batch size is halved


def snippet(report: Report) -> str | None:
    if not (columns := report.readable):
        return None
    calls = [
        *_source(report),
        ".shuffle(seed=0)",
        ".shard()",
        f".ragged_batch({_batch_size(columns)})",
        *_pads([column for column in columns if column.field.depth]),
    ]
    if any(column.field.is_text for column in columns):
        calls.append("# Text arrives as strings; .hash(name, buckets) turns it into ids.")
    return "\n".join(["import torch_ragged as tr", "", "pipe = (", *_indented(calls), ")"])


def _source(report: Report) -> list[str]:
    paths, columns = [_literal(path) for path in report.paths], report.readable
    arguments = [paths if len(paths) == 1 else _display("[", paths, "]")]
    if report.is_selection or len(columns) < len(report.columns):
        arguments.append(_display("columns=[", [_literal(c.name) for c in columns], "]"))
    if fills := [f"{_literal(c.name)}: {_zero(c)}" for c in columns if c.needs_fill]:
        arguments.append(_display("fill_null={", fills, "}"))
    return _call("tr.read_parquet", arguments)


def _pads(lists: list[Column]) -> list[str]:
    by_widths: dict[tuple[int, ...], list[str]] = {}
    for column in lists:
        by_widths.setdefault(_widths(column), []).append(_literal(column.name))
    lines = []
    for widths, names in by_widths.items():
        chosen = names if len(names) == 1 else _display("[", names, "]")
        options = ['side="left"', f"max_len={widths if widths[1:] else widths[0]}", 'keep="last"']
        lines += _call(".pad", [chosen] * (len(by_widths) > 1) + [[option] for option in options])
    return lines


def _widths(column: Column) -> tuple[int, ...]:
    seen = [lengths.suggested for lengths in column.lengths]
    return (*seen, *[1] * (column.field.depth - len(seen)))


def _batch_size(columns: list[Column]) -> int:
    row_bytes = sum(
        c.field.storage.itemsize * math.prod(_widths(c) + c.field.shape) for c in columns
    )
    size = _BATCH_SIZE
    while size > 1 and size * row_bytes > _BATCH_BYTES:
        size //= 2
    return size


def _zero(column: Column) -> str:
    return "0" if column.field.is_integer else "False"


def _literal(text: str) -> str:
    """`repr` escapes quotes, line breaks and all that a terminal would act on."""
    spelt = repr(text)
    return spelt if '"' in text else f'"{spelt[1:-1]}"'


def _call(function: str, arguments: list[list[str]]) -> list[str]:
    """Each argument is one or more lines."""
    line = f"{function}({', '.join(lines[0] for lines in arguments)})"
    if len(line) <= _WIDTH - 4 and all(len(lines) == 1 for lines in arguments):
        return [line]
    body = [line for *first, last in arguments for line in (*first, last + ",")]
    return [f"{function}(", *_indented(body), ")"]


def _display(opening: str, items: list[str], closing: str) -> list[str]:
    """A list or a dict, with as many items on a line as fit."""
    if len(line := opening + ", ".join(items) + closing) < _WIDTH - 8:
        return [line]
    lines = [f"{items[0]},"]
    for item in items[1:]:
        if len(longer := f"{lines[-1]} {item},") <= _WIDTH - 12:
            lines[-1] = longer
        else:
            lines.append(f"{item},")
    return [opening, *_indented(lines), closing]


def _indented(lines: Sequence[str]) -> list[str]:
    return ["    " + line for line in lines]
