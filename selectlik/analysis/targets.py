"""The one number that an analysis follows from fit to fit."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from selectlik.analysis.averaging import Average
from selectlik.analysis.estimands import (
    Rows,
    average_columns,
    contrast_rows,
    estimates_of,
    mean_rows,
)
from selectlik.analysis.treatment import effect_rows
from selectlik.errors import SelectlikError, listing, unknown
from selectlik.inference import Fit
from selectlik.inference.estimates import describe
from selectlik.inference.hardware import RUN_OPTIONS
from selectlik.inference.wald import ESTIMAND_COLUMNS, Estimates, Range, range_named

#: The options of `fit` that an analysis which refits passes on.
FIT_OPTIONS = (
    *("fixed", "freq_weights", "sampling_weights", "cluster", "strata", "fpc", "robust"),
    *("reml", "information", "refinement", "progress", *RUN_OPTIONS),
)
_RESULTS = ("method", *ESTIMAND_COLUMNS, "df")


@dataclass(frozen=True)
class Target:
    """With none of the first four, it is the outcome's mean. The visit is the last by default.

    Args:
        contrast: A variable, as for `contrast`, which also explains `at`, `reference`, `average`.
        parameter: A parameter's name.
        effect: `"ATE"`, `"ATT"` or `"ATU"`. The first is the default under `Assignment`.
        estimand: A function from a fit to an estimand table.
        row: Labels that pick one row, if there are several, as in `{"level": "severe"}`.
    """

    contrast: str | None = None
    parameter: str | None = None
    effect: str | None = None
    estimand: Callable[[Fit], pd.DataFrame] | None = None
    at: Mapping[str, Any] | None = None
    reference: Any = None
    average: str = "cohort"
    row: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        kinds = ("contrast", "parameter", "effect", "estimand")
        if len(given := [kind for kind in kinds if getattr(self, kind) is not None]) > 1:
            raise SelectlikError(f"Follow one estimand, not both {' and '.join(given)}.")
        averaged = self.at is not None or self.reference is not None or self.average != "cohort"
        if averaged and given and given != ["contrast"]:
            raise SelectlikError(f"at=, reference= and average= do not go with {given[0]}=.")

    @classmethod
    def split(cls, options: Mapping[str, Any], others: tuple[str, ...] = ()) -> tuple[Target, dict]:
        """From keyword arguments, of which those named in `others` are handed back."""
        own = [each.name for each in dataclasses.fields(cls)]
        for name in (name for name in options if name not in (*own, *others)):
            raise unknown("argument", name, [*own, *others])
        rest = {name: value for name, value in options.items() if name in others}
        return cls(**{name: options[name] for name in own if name in options}), rest


@dataclass(frozen=True, eq=False)
class Tracker:
    """A target on fits of one cohort, which share the designs that it averages over."""

    target: Target
    designs: dict = field(default_factory=dict)

    def visit(self, fit: Fit) -> int:
        """The place of the visit that the estimand is about, or else of the last."""
        labels, panel = self.estimates(fit)[0], fit.bound.panel
        named = fit.model.visit in labels and panel.scheduled
        return panel.place(labels[fit.model.visit or ""]) if named else len(panel.visits) - 1

    def has_null(self, fit: Fit) -> bool:
        """Whether 0 is a value to compare with."""
        own = self.target
        if np.all(self.estimates(fit)[1].range.lower == 0):
            return False
        return any((own.contrast, own.parameter, own.effect, own.estimand, self._effect(fit)))

    def _effect(self, fit: Fit) -> str | None:
        own = self.target
        plain = own == Target(row=own.row) and fit.model.treatment is not None
        return "ATE" if plain else own.effect

    def _rows(self, fit: Fit) -> Rows:
        own, panel = self.target, fit.bound.panel
        if own.estimand is not None:
            raise SelectlikError(
                "This needs the estimand's gradient, so name it with contrast=, parameter= or "
                "effect=."
            )
        if own.parameter is not None:
            (place,) = fit.bound.parameters.locate({own.parameter: 0})
            jacobian = describe(fit.bound, fit.theta)[0][0]
            return [
                (
                    {"parameter": own.parameter},
                    Average(fit.params.iloc[place], jacobian[place], np.zeros(1)),
                )
            ]
        if (effect := self._effect(fit)) is not None:
            return [self._one(effect_rows(fit), {"estimand": effect})]
        at = own.at
        if panel.visit_column is not None and panel.scheduled and isinstance(at, Mapping | None):
            at = {panel.visit_column: panel.visits.tolist()[-1], **(at or {})}
        if own.contrast is None:
            return mean_rows(fit, None, at, own.average, self.designs)
        return contrast_rows(fit, own.contrast, at, own.reference, own.average, self.designs)

    def _one(
        self, rows: list[tuple[dict, Any]], wanted: Mapping[str, Any] | None
    ) -> tuple[dict, Any]:
        chosen = [
            each for each in rows if all(each[0].get(k) == v for k, v in (wanted or {}).items())
        ]
        if len(chosen) != 1:
            raise SelectlikError(
                f"The estimand must be one row, and {len(chosen)} match. Choose with at= or row= "
                f"among: {listing(labels for labels, _ in rows)}."
            )
        return chosen[0]

    def average(self, fit: Fit) -> tuple[dict[str, Any], Average]:
        return self._one(self._rows(fit), self.target.row)

    def gradient(self, fit: Fit) -> np.ndarray:
        own = self.average(fit)[1].variation
        return np.pad(own, (0, len(fit.theta) - len(own)))

    def estimates(self, fit: Fit) -> tuple[dict[str, Any], Estimates]:
        """The estimand's labels, estimate and standard error, which need no profile."""
        target = self.target
        if target.estimand is not None:
            labels, row = self._from_table(target.estimand(replace(fit, profiled=())))
            df = np.array([row["df"]]) if "df" in row else None
            limits = range_named(row.get("method"))
            return labels, Estimates(
                np.array([row["estimate"]]), np.array([row["std_error"]]), df, limits
            )
        if target.parameter is not None:
            (place,) = fit.bound.parameters.locate({target.parameter: 0})
            estimate, error, df, limits = fit.estimates()
            return {"parameter": target.parameter}, Estimates(
                estimate[[place]],
                error[[place]],
                None if df is None else np.broadcast_to(df, error.shape)[[place]],
                Range(limits.lower[place], limits.upper[place]),
            )
        labels, average = self.average(fit)
        return labels, estimates_of(fit, [(labels, average)], self._is_difference(fit))

    def _is_difference(self, fit: Fit) -> bool:
        return self.target.contrast is not None or self._effect(fit) is not None

    def columns(self, fit: Fit, level: float) -> dict[str, Any]:
        """The estimand's row, with the interval and the test that its own table would have."""
        target = self.target
        if target.estimand is not None:
            return self._from_table(_table_at(target.estimand, fit, level))[1]
        if target.parameter is not None:
            (place,) = fit.bound.parameters.locate({target.parameter: 0})
            row = fit.tidy(level=level).iloc[place]
            return {name: row[name] for name in _RESULTS if name in row}
        found = average_columns(
            fit, lambda source: self.estimates(source)[1], level, self._is_difference(fit)
        )
        return {name: np.ravel(column).item() for name, column in found.items()}

    def _from_table(self, table: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        if not (isinstance(table, pd.DataFrame) and set(ESTIMAND_COLUMNS) <= set(table)):
            raise SelectlikError(f"estimand= must give a table with {listing(ESTIMAND_COLUMNS)}.")
        rows = [
            (
                {name: value for name, value in row.items() if name not in _RESULTS},
                {name: row[name] for name in _RESULTS if name in row},
            )
            for row in table.to_dict("records")
        ]
        return self._one(rows, self.target.row)

    def title(self, fit: Fit) -> str:
        """The estimand in words."""
        labels, name = dict(self.estimates(fit)[0]), fit.model.outcome.variable.text
        if "parameter" in labels:
            return labels["parameter"]
        subject = f"the mean of {name}"
        if self.target.estimand is not None:
            subject = "the estimand"
        elif "level" in labels:
            subject = name = f"P({name} = {labels.pop('level')})"
        among = labels.pop("among", None)
        if among and "estimand" in labels:
            subject = f"the {labels.pop('estimand')} on {name} ({labels.pop('contrast')})"
            among = None
        elif "contrast" in labels:
            subject = f"the difference in {name} ({labels.pop('contrast')})"
        where = "".join(
            f" {'and' if k else 'at'} {key} {str(value).removesuffix(' 00:00:00')}"
            for k, (key, value) in enumerate(labels.items())
        )
        return subject + where + f" (among {among})" * bool(among)


def _table_at(estimand: Callable[..., pd.DataFrame], fit: Fit, level: float) -> pd.DataFrame:
    """A user's table, from a function that is told the level if it takes one."""
    arguments = inspect.signature(estimand).parameters
    takes_level = "level" in arguments or any(a.kind == a.VAR_KEYWORD for a in arguments.values())
    table = estimand(fit, level=level) if takes_level else estimand(fit)
    if (found := getattr(table, "attrs", {}).get("level", level)) != level:
        raise SelectlikError(
            f"estimand= gives intervals at level {found:g}, and this analysis is at {level:g}. "
            "Give both the same level=."
        )
    return table
