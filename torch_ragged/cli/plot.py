"""A report's list lengths as a picture."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from torch_ragged.cli.lengths import Lengths
from torch_ragged.cli.report import Report
from torch_ragged.cli.terminal import counted, listed, percent

_MOST_PANELS, _BINS = 12, 48
_BARS, _MARK = "#9aa5b1", "#d9480f"


def draw(report: Report, path: str) -> None:
    distributions = list(report.distributions().items())
    if not distributions:
        raise ValueError("There is nothing to plot: these columns hold no lists.")
    shown = distributions[:_MOST_PANELS]
    across = 1 if len(shown) == 1 else 2 if len(shown) <= 4 else 3
    down = -(-len(shown) // across)
    figure = Figure(figsize=(3.5 + 3.5 * across, 0.8 + 3 * down), dpi=130, layout="constrained")
    for place, (lengths, names) in enumerate(shown, 1):
        _panel(figure.add_subplot(down, across, place), lengths, listed(names, 4))
    survey = report.survey
    rows = "a sample of " * survey.is_sample + counted(survey.rows_read, "row")
    part = f", the first {len(shown)} of {len(distributions)}" * (shown != distributions)
    where = _short(listed(report.paths, 1), 30 * across + 10)
    figure.suptitle(f"List lengths in {where} ({rows}){part}", parse_math=False)
    figure.savefig(path)


def _panel(panel: Any, lengths: Lengths, title: str) -> None:
    firsts, lasts, shares = map(np.array, zip(*lengths.histogram(_BINS), strict=True))
    widths = lasts + 1 - firsts
    if widths.max() > 2 * widths[0]:  # they double
        panel.set_xscale("symlog", base=2, linthresh=1, linscale=0.5)
    else:
        panel.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
        firsts = firsts - 0.5
    panel.bar(firsts, shares, widths, align="edge", color=_BARS, edgecolor="white", linewidth=0.5)
    cost = lengths.padding(lengths.suggested)
    label = (
        f"max_len={cost.max_len}: {percent(cost.padding)} padding, "
        f"{percent(cost.items_lost)} of items lost"
    )
    panel.axvline(cost.max_len, ymax=0.84, color=_MARK, label=label)
    panel.set_ylim(0, 1.25 * shares.max())
    panel.legend(loc="upper left", fontsize=9, frameon=False)
    panel.set_title(_short(title, 48), loc="left", parse_math=False)
    panel.set(xlabel="items in a list", ylabel="share of lists")
    panel.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    panel.spines[["top", "right"]].set_visible(False)


def _short(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"
