"""Plots of who was seen, and of what a model makes of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from selectlik.analysis.patterns import Missingness
from selectlik.analysis.sources import Source
from selectlik.analysis.three_means import three_means
from selectlik.report.canvas import (
    COLOURS,
    GREY,
    PALE,
    colours,
    legend_below,
    mark_visits,
    new_figure,
    plain,
    require,
)

_MOST_PATTERNS, _MOST_LINES, _MOST_PANELS = 15, 7, 6


def _split(
    table: pd.DataFrame, by: Sequence[str], most: int
) -> tuple[list[tuple[str, pd.DataFrame]], str]:
    """The first groups, each with its label, and a note if some are left out."""
    if not by:
        return [("everybody", table)], ""
    groups = table.groupby(list(by), dropna=False, observed=True, sort=False)
    named = [
        (", ".join(f"{name} {value}" for name, value in zip(by, key, strict=True)), own)
        for key, own in groups
    ]
    return named[:most], f" (the first {most} of {len(named):,} groups)" * (len(named) > most)


def patterns(missingness: Missingness) -> Any:
    """The commonest patterns, with the number of participants who have each."""
    from matplotlib.colors import ListedColormap

    require(missingness, Missingness, "sl.missingness")
    table, total = missingness.patterns.head(_MOST_PATTERNS), len(missingness.patterns)
    title = "Patterns of response" + f" (the commonest {len(table)} of {total:,})" * (
        total > len(table)
    )
    figure, (cells, bars) = new_figure(
        title, 1, 2, (7, 1.7 + 0.28 * len(table)), width_ratios=[2, 1], sharey=True
    )
    marks = np.array([[".O-".index(each) for each in pattern] for pattern in table["pattern"]])
    edges = np.arange(marks.shape[1] + 1) - 0.5, np.arange(len(marks) + 1) - 0.5
    shades = ListedColormap([PALE, COLOURS[0], "white"])
    cells.pcolormesh(
        *edges,
        marks,
        cmap=shades,
        vmin=0,
        vmax=2,
        edgecolors="white",
        linewidth=20 / max(marks.shape[1], 20),
    )
    cells.set(yticks=[], ylim=(len(marks) - 0.5, -0.5))
    mark_visits(cells, missingness.visit, missingness.rates[missingness.visit].unique().tolist())
    for colour, label in ((COLOURS[0], "observed"), (PALE, "missed")):
        cells.plot([], [], "s", color=colour, label=label)
    drawn = bars.barh(range(len(table)), table["participants"], color=GREY)
    bars.bar_label(drawn, [f"{each:,}" for each in table["participants"]], padding=3, fontsize=9)
    bars.set(xlabel="participants", xticks=[], xlim=(0, 1.3 * table["participants"].max()))
    for each in (cells, bars):
        each.spines[:].set_visible(False)
    legend_below(figure, cells)
    return figure


def retention(missingness: Missingness) -> Any:
    """The share who were seen at each visit or later, and the share seen at it."""
    require(missingness, Missingness, "sl.missingness")
    groups, note = _split(missingness.rates, missingness.by, _MOST_LINES)
    figure, (axes,) = new_figure(f"Retention{note}")
    gaps = not np.allclose(missingness.rates["rate"], missingness.rates["retained"], equal_nan=True)
    for (label, own), colour in zip(groups, colours(), strict=False):
        axes.plot(
            100 * own["retained"].to_numpy(), "o-", color=colour, label=plain(label), clip_on=False
        )
        if gaps:
            axes.plot(100 * own["rate"].to_numpy(), ":", color=colour)
    if gaps:
        axes.plot([], ":", color=GREY, label="seen at that visit")
    axes.set(ylim=(0, 100), ylabel="still in the study (%)")
    mark_visits(axes, missingness.visit, groups[0][1][missingness.visit].tolist())
    legend_below(figure, axes)
    return figure


def means(source: Source, by: str | Sequence[str] | None = None) -> Any:
    """Observed means, the model's means of those observed, and the whole cohort's means.

    The last are those of `means`, with everybody given each level of `by`. If `by` is not in the
    outcome formula, they are those of each whole group.
    """
    table, keys, whom = three_means(source, by)
    groups, note = _split(table, keys, _MOST_PANELS)
    name, rows = source.model.outcome.variable.text, -(-len(groups) // 3)
    columns = -(-len(groups) // rows)
    figure, panels = new_figure(
        f"Mean of {name}{note}", rows, columns, (7, 1.2 + 3 * rows), sharey=True
    )
    visits = source.bound.panel.visits.tolist()
    line = "-" if len(visits) > 1 else "_"
    for axes, (label, own) in zip(panels, groups, strict=False):
        axes.plot(
            own["whole_cohort"].to_numpy(),
            line,
            color=COLOURS[1],
            markersize=40,
            label=plain(f"model, {whom}", 80),
        )
        if own["fitted"].notna().any():
            axes.plot(
                own["fitted"].to_numpy(),
                "--" if len(visits) > 1 else "_",
                color=COLOURS[0],
                markersize=40,
                label="model, those observed",
            )
        axes.plot(own["observed"].to_numpy(), "o", color=COLOURS[0], label="observed")
        axes.set_title(plain(label, 30), fontsize=10)
        mark_visits(axes, source.model.visit or "", visits if source.model.visit else [""])
    for axes in panels[len(groups) :]:
        axes.set_visible(False)
    panels[0].set_ylabel(plain(name))
    legend_below(figure, panels[0])
    return figure
