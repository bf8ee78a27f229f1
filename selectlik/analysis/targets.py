"""The one number that an analysis follows from fit to fit."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from selectlik.analysis.averaging import Average
from selectlik.analysis.estimands import Rows, contrast_rows, mean_rows, wald_estimates
from selectlik.analysis.treatment import effect_rows
from selectlik.errors import SelectlikError, listing, unknown
from selectlik.inference import Fit
from selectlik.inference.estimates import describe
from selectlik.inference.hardware import RUN_OPTIONS
from selectlik.inference.wald import ESTIMAND_COLUMNS

#: The options of `fit` that an analysis which refits passes on.
FIT_OPTIONS = (
    *("fixed", "freq_weights", "sampling_weights", "cluster", "strata", "fpc", "robust"),
    *("refinement", "progress", *RUN_OPTIONS),
)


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
        labels, panel = self.columns(fit, 0.95)[0], fit.bound.panel
        named = fit.model.visit in labels and panel.scheduled
        return panel.place(labels[fit.model.visit or ""]) if named else len(panel.visits) - 1

    def has_null(self, fit: Fit) -> bool:
        """Whether 0 is a value to compare with."""
        own = self.target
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

    def columns(self, fit: Fit, level: float) -> tuple[dict[str, Any], dict[str, float]]:
        """The estimand's labels, and its estimate, error, interval and test."""
        own, numbers = self.target, (*ESTIMAND_COLUMNS, "df")
        if own.estimand is None and own.parameter is None:
            labels, average = self.average(fit)
            found = wald_estimates(fit, [average], level)
            return labels, {name: float(np.ravel(value)[0]) for name, value in found.items()}
        if own.parameter is not None:
            fit.bound.parameters.locate({own.parameter: 0})
            table = (
                fit.tidy(level=level)
                .drop(columns="statistic")
                .rename(columns={"term": "parameter"})
            )
            table = table[table["parameter"] == own.parameter]
        elif own.estimand is not None:
            table = own.estimand(fit)
        if not (isinstance(table, pd.DataFrame) and set(ESTIMAND_COLUMNS) <= set(table)):
            raise SelectlikError(f"estimand= must give a table with {listing(ESTIMAND_COLUMNS)}.")
        rows = [
            (
                {k: v for k, v in each.items() if k not in numbers},
                {k: each[k] for k in numbers if k in each},
            )
            for each in table.to_dict("records")
        ]
        return self._one(rows, own.row)

    def title(self, fit: Fit) -> str:
        """The estimand in words."""
        labels, name = dict(self.columns(fit, 0.95)[0]), fit.model.outcome.variable.text
        if "parameter" in labels:
            return labels["parameter"]
        subject = f"the mean of {name}"
        if self.target.estimand is not None:
            subject = "the estimand"
        elif "level" in labels:
            subject = name = f"P({name} = {labels.pop('level')})"
        if "among" in labels:
            subject = f"the {labels.pop('estimand')} on {name} ({labels.pop('contrast')})"
            del labels["among"]
        elif "contrast" in labels:
            subject = f"the difference in {name} ({labels.pop('contrast')})"
        return subject + "".join(
            f" {'and' if k else 'at'} {key} {str(value).removesuffix(' 00:00:00')}"
            for k, (key, value) in enumerate(labels.items())
        )
