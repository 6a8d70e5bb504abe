"""Results as Markdown."""

from collections.abc import Iterable

from benchmarks.cases import Result, Section
from benchmarks.results import Results, fastest_peer

Line = dict[str, str]
Cases = dict[str, list[Result]]

_LEGEND = (
    "Rates are thousands of rows a second over a whole shuffled epoch, the best of up to three. "
    "`~` marks a slow peer whose epoch was cut short and projected from its pace. "
    '"Same output" says that the rows of a first, untimed pass (the start of it, for slow ones) '
    "equal those of the race's first contender."
)


def heading(results: Results) -> str:
    scale = "" if results.scale == 1 else f" The data is at {results.scale:g} times its usual size."
    return f"Measured on {results.machine}.{scale}\n\n{_LEGEND}\n"


def section_text(section: Section, results: Results) -> str:
    found = results.cases(section.name)
    declared = [case.name for case in section.cases if case.name in found]
    cases = {name: found[name] for name in [*declared, *found]}
    if not cases:
        return ""
    layout = {"contenders": _by_contender, "races": _by_race, "figures": _by_figure}
    return f"## {section.title}\n\n{section.note}\n\n{markdown(layout[section.layout](cases))}\n"


def markdown(lines: Iterable[Line]) -> str:
    """A table with a column for each key that has a value somewhere."""
    lines = list(lines)
    keys = dict.fromkeys(key for line in lines for key in line)
    columns = [key for key in keys if any(line.get(key) for line in lines)]
    cells = [
        columns,
        *([line.get(key, "").replace("|", "\\|") for key in columns] for line in lines),
    ]
    cells.insert(1, ["---"] * len(columns))
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def outcome(row: Result) -> str:
    if "error" in row:
        return f"**failed**: {row['error']}"
    if "skipped" in row:
        return f"not run: {row['skipped']}"
    if "value" in row:
        return "" if row["value"] is None else f"{_number(row['value'])} {row['unit']}".strip()
    unit = "" if row["unit"] == "rows" else f" ({row['unit']})"
    return "~" * row["projected"] + _number(row["rate"] / 1000) + unit


def _by_contender(cases: Cases) -> Iterable[Line]:
    for case, rows in cases.items():
        for row in rows:
            yield {
                "Case": case if row is rows[0] else "",
                "Loader": row["name"],
                "1,000 rows/s": outcome(row),
                "× fastest peer": _ratio(row, rows),
                "First batch, s": f"{row['first_batch_s']:.2f}" if "first_batch_s" in row else "",
                "Peak MiB": f"{row['peak_mib']:,.0f}" if "peak_mib" in row else "",
                "Same output": "yes" if row.get("equal_rows") else "",
            }


def _by_race(cases: Cases) -> Iterable[Line]:
    everyone = [row for rows in cases.values() for row in rows]
    everyone.sort(key=lambda row: row.get("role") != "ours")
    for case, rows in cases.items():
        line = {"Case": case} | {row["name"]: "" for row in everyone}
        line |= {row["name"]: outcome(row) for row in rows}
        leader = next((row for row in rows if row.get("role") == "ours"), {})
        checked = [row for row in rows if row is not leader and "skipped" not in row]
        line["× fastest peer"] = _ratio(leader, rows)
        line["Same output"] = "yes" if checked and all("equal_rows" in r for r in checked) else ""
        yield line


def _by_figure(cases: Cases) -> Iterable[Line]:
    for case, rows in cases.items():
        for row in rows:
            goal = ""
            if limit := row.get("at_most"):
                verdict = "met" if row["value"] <= limit else "**missed**"
                goal = f"at most {outcome(row | {'value': limit})}: {verdict}"
            yield {
                "Measure": case if row is rows[0] else "",
                "Case": row["name"],
                "Result": outcome(row),
                "Goal": goal,
                "Note": row.get("remark", ""),
            }


def _ratio(row: Result, rows: list[Result]) -> str:
    peer = fastest_peer(rows)
    return f"{row['rate'] / peer:.2f}" if peer and "rate" in row else ""


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
