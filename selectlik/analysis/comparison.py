"""Several analyses side by side on one estimand, with tests only where they are valid."""

import itertools
import textwrap
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from selectlik.analysis.mar_reference import MarReference, require_dependence
from selectlik.analysis.starting_point import Study
from selectlik.analysis.targets import Target, Tracker
from selectlik.errors import SelectlikError, SelectlikWarning
from selectlik.inference import Fit
from selectlik.inference.hardware import run_as_asked
from selectlik.inference.layout import WIDTH, Text, number_text
from selectlik.inference.mar import current_dependence
from selectlik.inference.refits import fixed_values
from selectlik.model.binding import BoundModel
from selectlik.model.selection import SelectionModel
from selectlik.numerics.precision import in_float64
from selectlik.outcomes import Gaussian
from selectlik.responses.bound_events import BoundEvents

_WIDER = {
    "independent": ("ar1", "compound_symmetry", "toeplitz", "antedependence"),
    "ar1": ("toeplitz", "antedependence"),
    "compound_symmetry": ("toeplitz",),
}
_CAVEAT = (
    "It rests on the outcome model, which the data cannot confirm, so it cannot show whether data "
    "are missing at random."
)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """`tests` has a row for each pair. Where no likelihood-ratio test is valid, `note` says why."""

    estimand: str
    table: pd.DataFrame
    tests: pd.DataFrame
    fits: dict[str, Fit]
    #: Why the MAR row is not the analysis that ignores the response, and what that gives.
    note: str = ""

    def summary(self) -> str:
        lines = [
            f"Comparison on {self.estimand}",
            "",
            self.table.to_string(index=False, float_format=number_text, na_rep=""),
            "",
        ]
        lines += [textwrap.fill(self.note, WIDTH), ""] * bool(self.note)
        for own in self.tests.itertuples():
            result = "no test."
            if np.isfinite(own.statistic):
                result = (
                    f"chi-squared {own.statistic:.2f} on {own.df:.0f} df, p = {own.p_value:.2g}."
                )
            lines.append(
                textwrap.fill(f"{own.first} against {own.second}: {result} {own.note}", WIDTH)
            )
        return Text("\n".join(lines))

    def __repr__(self) -> str:
        return self.summary()


@in_float64
@run_as_asked
def compare(
    model: SelectionModel | Mapping[str, Fit],
    data: Any = None,
    *,
    level: float = 0.95,
    **options: Any,
) -> Comparison:
    """Complete cases, MAR and MNAR versions of a model; or fits of your own, by name.

    `options` are the estimand and, with a model, the options of the fit, as for `sensitivity`.
    """
    if isinstance(model, Mapping):
        fits, target, note = dict(model), Target.split(options)[0], ""
        if (
            data is not None
            or len(fits) < 2
            or not all(isinstance(each, Fit) for each in fits.values())
        ):
            raise SelectlikError(
                "Compare a model on data, or a mapping of names to two or more fits."
            )
    else:
        study = Study.of(model, data, options)
        study.bound.require_whole("The complete-case analysis")
        require_dependence(study.bound)
        reference, target = MarReference.of(study), study.tracker.target
        fits = _complete_cases(study) | {
            "MAR": reference.fit,
            "MNAR": study.refitter().afresh({}).fit,
        }
        note = reference.note
        if primary := reference.primary():
            row = study.tracker.columns(primary, level)
            note += (
                f" Ignoring the response gives {row['estimate']:.4g} ({row['conf_low']:.4g} to "
                f"{row['conf_high']:.4g})."
            )
    rows = []
    for name, fit in fits.items():
        own = Tracker(target).columns(fit, level)
        state = {
            "participants": fit.nobs,
            "llf": fit.llf,
            "converged": fit.converged,
            "problems": ", ".join(fit.problems),
        }
        rows.append({"analysis": name} | own | state)
        for code, sentence in () if isinstance(model, Mapping) else fit.problems.items():
            warnings.warn(f"{name}: {code}: {sentence}", SelectlikWarning, stacklevel=3)
    if len(titles := {Tracker(target).title(each) for each in fits.values()}) > 1:
        raise SelectlikError(f"The fits do not share the estimand: {'; '.join(sorted(titles))}.")
    tests = [
        {"first": a, "second": b} | _test(fits[a], fits[b])
        for a, b in itertools.combinations(fits, 2)
    ]
    columns = ["first", "second", "statistic", "df", "p_value", "note"]
    return Comparison(
        titles.pop(), pd.DataFrame(rows), pd.DataFrame(tests, columns=columns), fits, note
    )


def _complete_cases(study: Study) -> dict[str, Fit]:
    bound = study.bound
    if bound.model.treatment is not None:
        return {}
    try:
        if not len(complete := np.flatnonzero((bound.outcomes.seen | ~bound.panel.due).all(0))):
            raise SelectlikError("Nobody was seen at every visit.")
        cases = bound.ignoring().select(complete)
        return {"complete cases": study.refitter(bound=cases).afresh({}).fit}
    except SelectlikError as error:
        message = f"The complete cases cannot be fitted. {error}"
        warnings.warn(message, SelectlikWarning, stacklevel=4)
        return {}


def _departs_from_mar(fit: Fit) -> bool:
    held = fixed_values(fit)
    names = (fit.params.index[place] for place in current_dependence(fit.bound))
    return any(held.get(name) != 0 for name in names)


def _test(first: Fit, second: Fit) -> dict[str, Any]:
    small, large = sorted((first, second), key=lambda each: len(each.params) - len(each.fixed))
    if reason := _incomparable(small, large) or _not_nested(small, large):
        return {"note": reason}
    statistic, df = 2 * (large.llf - small.llf), large.parameter_count - small.parameter_count
    if statistic < -1e-3 or df < 1:
        return {
            "note": "The larger model is not at its highest maximum, or adds nothing identified."
        }
    note = _CAVEAT if _departs_from_mar(large) and not _departs_from_mar(small) else ""
    if {"boundary", "not_identified"} & {*small.problems, *large.problems}:
        note = (
            f"A fit is at a boundary or barely identified, so the p-value is rough. {note}".strip()
        )
    return {
        "statistic": max(statistic, 0),
        "df": df,
        "p_value": special.chdtrc(df, max(statistic, 0)),
        "note": note,
    }


def _record(bound: BoundModel) -> list[np.ndarray]:
    """All that the likelihood is the probability of."""
    outcomes, response = bound.outcomes, bound.response
    arrays = [
        outcomes.values,
        outcomes.seen,
        bound.panel.due,
        bound.panel.shares,
        np.array([outcomes.discrete, bound.panel.people]),
    ]
    for own in (outcomes.coarse, bound.window and bound.window.coarse):
        arrays += [own.lower, own.upper] if own else [np.zeros(0)] * 2
    if isinstance(response, BoundEvents):
        arrays += [
            cells
            for each in response.regressions
            for cells in (each.events.at_risk, each.events.happened)
        ]
    return [*arrays, getattr(response, "chosen", np.array(response is None))]


def _incomparable(small: Fit, large: Fit) -> str | None:
    if any(each.bound.design or each.priors for each in (small, large)):
        return "A design-based or penalised fit has no chi-squared likelihood ratio."
    if not (small.converged and large.converged):
        return "A fit did not converge."
    records = _record(small.bound), _record(large.bound)
    same = len(records[0]) == len(records[1]) and all(map(np.array_equal, *records, strict=True))
    if not same or small.model.conditions_on_appearing != large.model.conditions_on_appearing:
        return (
            "They are likelihoods of different data, or only one includes the pattern of response."
        )
    means = [
        set(each.params.index[: each.bound.outcome.coefficient_count]) - set(each.fixed)
        for each in (small, large)
    ]
    if small.reml != large.reml or (small.reml and means[0] != means[1]):
        return "REML likelihoods compare only with each other, and only with the same mean."
    return None


def _form(component: Any) -> Any:
    """A component but for its formula, which the parameters' names stand for."""
    options = {k: v for k, v in vars(component).items() if k in component.__dataclass_fields__}
    options = {
        k: _form(v) if k == "gaps" and v else v
        for k, v in options.items()
        if k not in ("formula", "params")
    }
    return type(component), options


def _variation(fit: Fit) -> slice:
    return slice(fit.bound.outcome.coefficient_count, fit.bound.split)


def _covariance_within(small: Fit, large: Fit) -> bool:
    """Whether one Gaussian covariance is inside the other, and not on its boundary."""
    inner, outer = small.model.outcome, large.model.outcome
    if not (type(inner) is Gaussian and type(outer) is Gaussian):
        return False
    held = any(set(own.fixed) & set(own.params.index[_variation(own)]) for own in (small, large))
    if held or any(own.random or own.measurement_error or own.time for own in (inner, outer)):
        return False
    names = inner.structure_name, outer.structure_name
    variances = outer.heterogeneous >= inner.heterogeneous
    shape = names[1] == "unstructured" or (
        variances and names[1] in (names[0], *_WIDER.get(names[0], ()))
    )
    return shape and inner.group in (None, outer.group)


def _not_nested(small: Fit, large: Fit) -> str | None:
    forms = [
        [_form(each) for each in (own.model.outcome, *own.model.responses)]
        for own in (small, large)
    ]
    covariances = _covariance_within(small, large)
    values, held = dict.fromkeys(large.params.index, 0.0) | fixed_values(small), fixed_values(large)
    free = [set(each.params.index) - set(each.fixed) for each in (small, large)]
    if covariances:
        forms[0][0] = forms[1][0]
        free[0] -= set(small.params.index[_variation(small)])
    nested = (
        forms[0] == forms[1]
        and free[0] < free[1]
        and all(values.get(k) == v for k, v in held.items())
    )
    columns = set(small.bound.covariates.columns) & set(large.bound.covariates.columns)
    alike = all(
        np.array_equal(
            small.bound.covariates[k].values, large.bound.covariates[k].values, equal_nan=True
        )
        for k in columns
    )
    dropped = {name for name, value in fixed_values(small).items() if value} - set(
        large.params.index
    )
    if nested and alike and not dropped:
        return None
    return "Their terms and options do not show that one is a special case of the other."
