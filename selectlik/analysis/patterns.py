"""Who was seen when, before any model is fitted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from selectlik.data.panel import Panel
from selectlik.data.weights import arrange_weighted
from selectlik.errors import SelectlikError, as_tuple
from selectlik.inference.layout import Text
from selectlik.inference.wald import ESTIMAND_COLUMNS
from selectlik.model.binding import require_model
from selectlik.model.reading import read_outcomes
from selectlik.model.selection import SelectionModel

_MOST_GROUPS = 10_000
_RESULT_COLUMNS = (
    *ESTIMAND_COLUMNS,
    *(
        "df",
        "method",
        "variable",
        "statistic",
        "observed",
        "predicted",
        "due",
        "seen",
        "rate",
        "retained",
    ),
)


def groups_of(panel: Panel, by: Any) -> tuple[pd.DataFrame, np.ndarray]:
    """The combinations of those columns that occur, and each participant's place among them."""
    if by is None:
        return pd.DataFrame(index=range(1)), np.zeros(len(panel.ids), int)
    if taken := [name for name in as_tuple("by", by) if name in _RESULT_COLUMNS]:
        raise SelectlikError(f"The result has its own column {taken[0]!r}. Rename that of by=.")
    table = pd.DataFrame({name: panel.per_participant(name) for name in as_tuple("by", by)})
    groups = table.groupby(list(table), dropna=False, observed=True)
    if groups.ngroups > _MOST_GROUPS:
        raise SelectlikError(
            f"by= gives {groups.ngroups:,} groups and the limit is {_MOST_GROUPS:,}."
        )
    return groups.size().index.to_frame(index=False), groups.ngroup().to_numpy()


def pattern_codes(seen: np.ndarray, due: np.ndarray) -> np.ndarray:
    """A hash of each participant's pattern."""
    keys = np.random.default_rng(0).integers(1 << 63, size=len(due), dtype=np.uint64)
    return keys @ (due.astype(np.uint64) + (seen & due))


def pattern_texts(seen: np.ndarray, due: np.ndarray) -> list[str]:
    """O for observed, . for missed and - for not due."""
    return list(map("".join, np.where(due, np.where(seen, "O", "."), "-").T))


@dataclass(frozen=True, eq=False, repr=False)
class Missingness:
    """
    Attributes:
        patterns: Each `pattern`, with O for observed, . for missed and - for not due; its `kind`;
            and its `participants` and their `share`. The commonest come first.
        rates: By group and visit: how many were `due` and `seen`, the response `rate`, and the
            share `retained`, who were seen then or later.
    """

    patterns: pd.DataFrame
    rates: pd.DataFrame
    visit: str
    by: tuple[str, ...]

    def summary(self) -> str:
        percent = dict.fromkeys(("share", "rate", "retained"), "{:.1%}".format)
        patterns = self.patterns.to_string(index=False, formatters=percent, max_rows=25)
        rates = self.rates.to_string(index=False, formatters=percent, max_rows=100)
        return Text(
            f"Patterns (O observed, . missed, - not due)\n{patterns}\n\nResponse rates\n{rates}"
        )

    def __repr__(self) -> str:
        return self.summary()


def missingness(
    model: SelectionModel,
    data: Any,
    by: str | Sequence[str] | None = None,
    *,
    freq_weights: str | None = None,
) -> Missingness:
    """The patterns, and response rates by visit and group. Only the model's columns are used."""
    require_model(model)
    panel = arrange_weighted(model.arrange, data, freq_weights, None)
    return missingness_of(panel, read_outcomes(model, panel).outcomes.seen, by)


def missingness_of(panel: Panel, seen: np.ndarray, by: Any) -> Missingness:
    due, retained = panel.due, np.logical_or.accumulate(seen[::-1])[::-1]
    people = np.ones(len(panel.ids), int) if panel.frequencies is None else panel.frequencies
    _, first, places = np.unique(pattern_codes(seen, due), return_index=True, return_inverse=True)
    counts, missed = np.bincount(places, people), (due & ~seen)[:, first]
    kinds = np.select(
        [~missed.any(0), ~seen[:, first].any(0), (missed & retained[:, first]).any(0)],
        ["complete", "never seen", "gaps"],
        "dropout",
    )
    patterns = pd.DataFrame(
        {
            "pattern": pattern_texts(seen[:, first], due[:, first]),
            "kind": kinds,
            "participants": counts.round().astype(int),
            "share": counts / counts.sum(),
        }
    ).sort_values(["participants", "pattern"], ascending=False, ignore_index=True)

    labels, groups = groups_of(panel, by)
    totals = np.array(
        [
            [np.bincount(groups, people * row, len(labels)) for row in cells]
            for cells in (due, seen, retained)
        ]
    )
    were_due, were_seen, stayed = totals.transpose(0, 2, 1).reshape(3, -1)
    visit, divisor = panel.visit_column or "visit", np.where(were_due > 0, were_due, np.nan)
    rates = (
        labels.merge(pd.DataFrame({visit: panel.visits}), how="cross")
        if by is not None
        else pd.DataFrame({visit: panel.visits})
    )
    rates = rates.assign(
        due=were_due.round().astype(int),
        seen=were_seen.round().astype(int),
        rate=were_seen / divisor,
        retained=stayed / divisor,
    )
    return Missingness(patterns, rates, visit, tuple(labels.columns))
