"""The README's chart: the main section as bars, a panel for each workload."""

from pathlib import Path

from benchmarks.results import Results, fastest_peer

_OURS, _OURS_CACHED, _PEER, _INK = "#d9480f", "#f5a97f", "#9aa5b1", "#1f2933"


def draw(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    cases = {
        case: [row for row in rows if "rate" in row and row["role"] != "ceiling"]
        for case, rows in results.cases("main").items()
    }
    names = list(dict.fromkeys(row["name"] for rows in cases.values() for row in rows))
    if not names:
        raise SystemExit("The chart needs results of the main section: add `main` to the command.")
    figure = Figure(figsize=(11, 1.7 + 0.33 * len(names)), dpi=150, layout="constrained")
    figure.get_layout_engine().set(w_pad=0.12, h_pad=0.1)
    panels = figure.subplots(1, len(cases), sharey=True, squeeze=False)[0]
    for panel, (case, rows) in zip(panels, cases.items(), strict=True):
        peer = fastest_peer(rows)
        for row in rows:
            place, ours = names.index(row["name"]), row["role"] == "ours"
            colour = (_OURS_CACHED if place else _OURS) if ours else _PEER
            label = f"{row['rate'] / 1000:,.0f}"
            label += f"  ({row['rate'] / peer:.1f}×)" if ours and peer else ""
            bar = panel.barh(place, row["rate"], height=0.7, color=colour)
            panel.bar_label(bar, [label], padding=4, color=_INK, weight="bold" if ours else None)
        panel.set_xlim(0, 1.9 * max((row["rate"] for row in rows), default=1))
        panel.set_title(case, loc="left", color=_INK, weight="bold")
        panel.set_xticks([])
        panel.tick_params(length=0)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
        panel.spines["left"].set_color(_PEER)
    panels[0].set_yticks(range(len(names)), names, color=_INK)
    panels[0].invert_yaxis()
    title = "Parquet to shuffled batches, in thousand rows a second (and times the fastest peer)"
    figure.suptitle(title, color=_INK, size=13)
    figure.supxlabel(results.machine.partition(";")[0], color=_INK, size=8)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
