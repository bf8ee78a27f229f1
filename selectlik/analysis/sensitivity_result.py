"""The result of a sensitivity analysis, and its conclusion in words."""

import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from selectlik.errors import listing
from selectlik.inference import Fit
from selectlik.inference.layout import WIDTH, Text, number_text, problems_text


def _interval(low: float, high: float) -> str:
    return f"{low:.4g} to {high:.4g}"


def _in_words(column: str) -> str:
    return column.replace("odds_ratio", "the odds ratio").replace("[", " for ", 1).removesuffix("]")


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity:
    """
    Attributes:
        table: A row for each point: the fixed values, the estimand, `llf`, `converged`, the
            `odds_ratio` of being missed, the implied difference `delta`, and `problems`.
        tipping: Rows like those, at which an end of the interval is `null`.
        estimand: What was followed, in words.
        at_random: Its estimate and interval in `mar`, the fit under missing at random.
        worst_case: For a binary outcome, the bounds that assume nothing.
        scales: What the odds ratios and deltas mean here.
        held: The values in `fixed=`, and 0 for the slopes that the grid does not list.
        estimated: The slopes on earlier outcomes, which gaps leave unseen.
        primary: Where `mar` is not the analysis that ignores the response, that one's estimate
            and interval. `note` says why they differ.
    """

    table: pd.DataFrame
    tipping: pd.DataFrame
    parameters: tuple[str, ...]
    estimand: str
    null: float | None
    level: float
    at_random: dict[str, Any]
    mar: Fit
    worst_case: pd.DataFrame | None
    problems: dict[str, str]
    scales: str
    held: dict[str, float]
    estimated: tuple[str, ...]
    primary: dict[str, Any] | None
    note: str

    @property
    def converged(self) -> bool:
        return bool(self.table["converged"].all() and self.mar.converged)

    @property
    def estimate_range(self) -> tuple[float, float]:
        return float(self.table["estimate"].min()), float(self.table["estimate"].max())

    @property
    def interval_union(self) -> tuple[float, float]:
        """From the lowest to the highest end of any point's interval."""
        return float(self.table["conf_low"].min()), float(self.table["conf_high"].max())

    @property
    def conclusion(self) -> str:
        def found(row: dict[str, Any]) -> str:
            ends = _interval(row["conf_low"], row["conf_high"])
            return f"{row['estimate']:.4g} ({100 * self.level:g}% interval {ends})"

        primary = found(self.primary or self.at_random)
        mar = f"If data are missing at random, {self.estimand} is {primary}."
        if self.note:
            subject = "it" if self.primary else self.estimand
            zero = f"At 0 on the grid, {subject} is {found(self.at_random)}."
            mar = " ".join([mar] * bool(self.primary) + [zero, self.note])
        sentences = [
            mar + " That fit did not converge." * (not self.mar.converged),
            f"Over the {len(self.table):,} assumptions tried, the estimate ranges from "
            f"{_interval(*self.estimate_range)}, and the intervals together cover "
            f"{_interval(*self.interval_union)}.",
            *self._verdict(),
        ]
        if self.held:
            values = listing(f"{name} = {value:g}" for name, value in self.held.items())
            sentences.append(f"Every point also holds {values}.")
        if self.worst_case is not None:
            bounds = self.worst_case.iloc[0]
            sentences.append(
                "Assuming nothing about the unseen values, the unadjusted estimate could be "
                f"anywhere from {_interval(bounds['lower'], bounds['upper'])}."
            )
        return " ".join(sentences)

    def _verdict(self) -> list[str]:
        usable = self.table.dropna(subset=["conf_low", "conf_high"])
        gaps = [
            f"{len(self.table) - len(usable):,} points gave no interval, and nothing is known of "
            "them."
        ]
        sentences = gaps * (len(usable) < len(self.table))
        if self.null is None or not len(usable):
            return sentences
        sides = (usable["conf_low"] > self.null) * 1 - (usable["conf_high"] < self.null)
        if sides.nunique() == 1:
            verb = "excludes" if sides.iloc[0] else "includes"
            others = "other " * bool(sentences)
            return [
                *sentences,
                f"Every {others}interval {verb} {self.null:g}, so there is no tipping point among "
                "them.",
            ]
        changes = f"Whether the interval excludes {self.null:g} depends on the assumption."
        return [*sentences, changes, *([self._nearest()] if len(self.tipping) else [])]

    def _nearest(self) -> str:
        names = list(self.parameters)
        sizes = self.table[names].abs().max().replace(0, 1)
        row = self.tipping.loc[((self.tipping[names] / sizes) ** 2).sum(axis=1).idxmin()]
        where = " and ".join(f"{name} = {row[name]:.3g}" for name in names)
        meanings = [
            f"{_in_words(name)} is {value:.3g}"
            for name, value in row.items()
            if str(name).startswith(("odds_ratio", "delta")) and np.isfinite(value)
        ]
        there = f" There, {'; '.join(meanings)}. {self.scales}" * bool(meanings)
        return f"The tipping point nearest to 0 is {where}.{there}"

    def summary(self) -> str:
        sections = [
            "Sensitivity analysis",
            problems_text(self.problems),
            textwrap.fill(self.conclusion, WIDTH),
            f"Tipping points\n{_table_text(self.tipping)}" if len(self.tipping) else "",
            f"Grid\n{_table_text(self.table)}",
            textwrap.fill(self.scales, WIDTH),
        ]
        return Text("\n\n".join(filter(None, sections)))

    def __repr__(self) -> str:
        counts = f"{len(self.table):,} points, {len(self.tipping):,} tipping points"
        return (
            f"Sensitivity({counts}{', problems: ' * bool(self.problems)}{', '.join(self.problems)})"
        )


def _table_text(table: pd.DataFrame) -> str:
    shown = table.drop(columns=["converged"] + ["problems"] * (not table["problems"].any()))
    return shown.to_string(index=False, float_format=number_text, na_rep="", max_rows=45)
