"""What the whole cohort would have shown had everybody been seen."""

import functools
import itertools
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from selectlik.analysis.averaging import Average, over_cohort, over_grid
from selectlik.analysis.sources import Source, affordable_draws, require_source
from selectlik.engine.hosts import gather_arrays
from selectlik.errors import SelectlikError, SelectlikWarning, as_tuple, listing, unknown
from selectlik.inference.intervals import Quantities, interval_columns
from selectlik.inference.posterior import Posterior, draw_columns
from selectlik.inference.result import Fit
from selectlik.inference.wald import POSITIVE, UNBOUNDED, Estimates, Range, at_level
from selectlik.model.binding import BoundModel
from selectlik.model.cell_means import as_reported, blank_records
from selectlik.model.likelihood import scores_of
from selectlik.model.totals import Totals
from selectlik.numerics.precision import in_float64
from selectlik.outcomes.bound_gaussian import BoundGaussian

_AVERAGES = {"cohort": over_cohort, "emmeans": over_grid}
#: A probability or rate this near its limit, at a boundary, has run to it.
_AT_EDGE = 1e-4

#: Each row's labels, such as its arm and visit, with its average.
Rows = list[tuple[dict[str, Any], Average]]


def means(
    fit: Source,
    by: str | Sequence[str] | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    average: str = "cohort",
    level: float = 0.95,
) -> pd.DataFrame:
    """The outcome's mean at each visit, with everybody given each level of `by` in turn.

    It is on the response scale: for an ordinal or categorical outcome, each level's probability.

    Args:
        by: One or more factors of the outcome formula. A column with two values counts as one.
        at: Columns to set, each to a value or a list of values. The visit column picks visits.
        average: `"cohort"` averages over all participants' other covariates, and includes that
            sampling error. `"emmeans"` gives least-squares means.
        level: Of the confidence intervals.

    Under `Assignment` there is a row for each treatment. With `until=`, the column `among` says
    that the mean includes those whose follow-up had ended.
    """
    rows_of = functools.partial(mean_rows, by=by, at=at, average=average, prepared={})
    return estimand_table(fit, rows_of, level, differences=False)


def mean_rows(fit: Source, by: Any, at: Any, average: str, prepared: dict) -> Rows:
    """`prepared` keeps what does not depend on the parameters, for the next fit of the cohort."""
    names = () if by is None else as_tuple("by", by)
    settings = _settings(fit, at)
    levels = {name: _levels(fit, name, settings) for name in names}
    return _over_pieces(fit, _rows, _by_treatment(fit, levels | settings), average, prepared)


def contrast(
    fit: Source,
    variable: str,
    *,
    at: Mapping[str, Any] | None = None,
    reference: Any = None,
    average: str = "cohort",
    level: float = 0.95,
) -> pd.DataFrame:
    """Each level of `variable` minus the `reference` level, which is the first by default.

    The other arguments are those of `means`. To compare chosen values of a numeric column, list
    them in `at`.
    """
    prepared: dict = {}
    return estimand_table(
        fit, lambda source: contrast_rows(source, variable, at, reference, average, prepared), level
    )


def contrast_rows(
    fit: Source, variable: str, at: Any, reference: Any, average: str, prepared: dict
) -> Rows:
    settings = _settings(fit, at)
    levels = _levels(fit, variable, settings)
    reference = levels[0] if reference is None else reference
    if reference not in levels:
        raise unknown(f"level of {variable!r}:", reference, map(repr, levels))
    if len(levels) < 2:
        raise SelectlikError(f"A contrast needs two levels of {variable!r}, and at= leaves one.")
    reference = levels[levels.index(reference)]
    differences = functools.partial(_differences, variable, levels, reference)
    settings = settings if variable == fit.model.treatment else _by_treatment(fit, settings)
    return _over_pieces(fit, differences, settings, average, prepared)


def _by_treatment(fit: Source, settings: dict[str, list]) -> dict[str, list]:
    """Where people chose their treatment, only each potential outcome has a mean."""
    if (name := fit.model.treatment) is None or name in settings:
        return settings
    return {name: _levels(fit, name, settings)} | settings


def _differences(
    variable: str,
    levels: list,
    reference: Any,
    fit: Source,
    settings: dict[str, list],
    average: str,
    prepared: dict,
) -> Rows:
    by_level = {
        each: _rows(fit, settings | {variable: [each]}, average, prepared) for each in levels
    }
    rows = []
    for each in (each for each in levels if each != reference):
        for (labels, own), (_, base) in zip(by_level[each], by_level[reference], strict=True):
            del labels[variable]
            rows.append(({"contrast": f"{each} - {reference}", **labels}, own - base))
    return rows


def _over_pieces(
    fit: Source, rows_of: Callable[..., Rows], settings: dict, average: str, prepared: dict
) -> Rows:
    rows, bound = rows_of(fit, settings, average, prepared), fit.bound
    if bound.pieces is None:
        return rows
    if average != "cohort" or bound.window or bound.model.conditions_on_appearing:
        bound.require_whole("This average")
    source = fit if isinstance(fit, Fit) else _with_draws(fit)

    def of_piece(own: BoundModel) -> list[Average]:
        return [each for _, each in rows_of(replace(source, bound=own), settings, average, {})]

    def summarised(own: BoundModel) -> np.ndarray:
        return np.array([each.summarised(own.panel) for each in of_piece(own)])

    pieces = np.stack(gather_arrays(bound.pieces.map(bound, summarised)), 1)
    averages = list(map(Average.joined, pieces))
    if isinstance(fit, Fit) and bound.design:
        averages = _under_design(fit, averages, of_piece)
    return [(labels, own) for (labels, _), own in zip(rows, averages, strict=True)]


@in_float64
def _under_design(
    fit: Fit, averages: list[Average], of_piece: Callable[[BoundModel], list[Average]]
) -> list[Average]:
    """A second pass, for each participant's share in the error through both the estimates and
    their own covariates.
    """
    bound, uncertainty, gradients = fit.bound, fit.uncertainty, _gradients(fit, averages)
    assert bound.pieces and uncertainty.bread is not None
    moves = uncertainty.directions @ uncertainty.bread @ (gradients @ uncertainty.directions).T

    def terms_of(own: BoundModel) -> np.ndarray:
        weights = np.ones(own.count) if own.panel.weights is None else own.panel.weights
        pairs = zip(of_piece(own), averages, strict=True)
        excess = np.stack([weights * (part.each - whole.estimate) for part, whole in pairs], 1)
        return scores_of(Totals.of(own, fit.refinement), fit.theta, moves) + excess / bound.people

    variances = np.square(bound.pieces.deviations(bound, terms_of)).sum(0)
    added = np.nan_to_num(variances - np.diag(uncertainty.covariance(gradients)))
    return [replace(own, from_covariates=v) for own, v in zip(averages, added, strict=True)]


def _gradients(fit: Fit, averages: list[Average]) -> np.ndarray:
    gradients = np.array([own.variation for own in averages])
    gradients = np.pad(gradients, ((0, 0), (0, len(fit.theta) - gradients.shape[1])))
    if "boundary" in fit.problems and fit.bound.outcomes.discrete:
        # A probability at 0 or 1 is constant along the flat direction that took it there.
        return fit.uncertainty.without_drift(gradients)
    return gradients


def _with_draws(posterior: Posterior) -> Posterior:
    """Those that the whole cohort can afford, so that every piece uses the same ones."""
    if isinstance(posterior.bound.outcome, BoundGaussian):
        return posterior
    size = blank_records(posterior.bound, posterior.bound.outcome)[1]
    return replace(posterior, thetas=affordable_draws(posterior, size)[None])


def _settings(fit: Source, at: Mapping[str, Any] | None) -> dict[str, list]:
    require_source(fit, in_pieces=True)
    if not isinstance(at, Mapping | None):
        raise SelectlikError(f"at= maps columns to values, as in {{'visit': 6}}, not {at!r}.")
    for name in at or {}:
        _check_in_formula(fit, name)
    return {name: list(as_tuple("at", values)) for name, values in (at or {}).items()}


def _check_in_formula(fit: Source, name: str) -> None:
    known = dict.fromkeys(filter(None, [fit.model.visit, *fit.bound.outcome.variables]))
    if not isinstance(name, Hashable) or name not in known:
        raise unknown("column of the outcome formula", name, known)


def _levels(fit: Source, name: str, settings: dict[str, list]) -> list:
    _check_in_formula(fit, name)
    if name in settings:
        return settings[name]
    outcome = fit.bound.outcome
    needed = np.ones_like(outcome.needed) if _is_schedule(fit, name) else outcome.needed
    levels = fit.bound.covariates.factor(name, needed)[0]
    if len(levels) > 2 and not (name in outcome.factors or _is_schedule(fit, name)):
        raise SelectlikError(
            f"{name!r} is numeric in the outcome formula. Say which values to use, as in "
            f"at={{{name!r}: [{levels[0]:.4g}, {levels[-1]:.4g}]}}."
        )
    return levels


def _is_schedule(fit: Source, name: str) -> bool:
    return name == fit.model.visit and fit.bound.panel.scheduled


def _rows(fit: Source, settings: dict[str, list], average: str, prepared: dict) -> Rows:
    if average not in _AVERAGES:
        raise unknown("average", average, _AVERAGES)
    panel, settings = fit.bound.panel, dict(settings)
    visits: dict[int, dict] = {0: {}}
    if panel.visit_column is not None and panel.scheduled:
        chosen = settings.pop(panel.visit_column, panel.visits.tolist())
        visits = {panel.place(visit): {panel.visit_column: visit} for visit in chosen}
    elif not panel.scheduled:
        variables = (name for name in fit.bound.outcome.variables if name not in settings)
        if varying := [name for name in variables if len(fit.bound.covariates[name].values) > 1]:
            raise SelectlikError(
                f"There is no common schedule, so set {listing(varying)} with at=."
            )
    rows, until = [], fit.model.until
    among = {} if until is None else {"among": f"everybody, including those past {until}"}
    for values in itertools.product(*settings.values()):
        setting = dict(zip(settings, values, strict=True))
        if (key := (id(fit.bound), tuple(setting.items()), tuple(visits))) not in prepared:
            prepared[key] = fit.bound, _AVERAGES[average](fit, setting, list(visits))
        averages = prepared[key][1](fit)
        for visit, by_level in zip(visits.values(), averages, strict=True):
            for label, own in by_level.items():
                level = {} if label is None else {"level": label}
                rows.append((setting | visit | level | among, own))
    return rows


def estimand_table(
    fit: Source, rows_of: Callable[[Source], Rows], level: float, differences: bool = True
) -> pd.DataFrame:
    """`rows_of` gives the same rows for any fit of the cohort."""
    rows = rows_of(fit)
    if not fit.converged:
        kind = "a fit" if isinstance(fit, Fit) else "chains"
        warnings.warn(
            f"These come from {kind} that did not converge.", SelectlikWarning, stacklevel=3
        )
    table = pd.DataFrame([labels for labels, _ in rows])
    if not isinstance(fit, Fit):
        limits = UNBOUNDED if differences else mean_range(fit.bound)
        draws = np.array([average.draws(fit.bound.panel, limits) for _, average in rows])
        return table.assign(**_within_range(fit, draw_columns(draws, level), differences))

    def quantities(source: Fit) -> Estimates:
        return estimates_of(source, rows if source is fit else rows_of(source), differences)

    columns = average_columns(fit, quantities, level, differences)
    if (lost := np.isnan(columns["estimate"])).any():
        named = listing(str(labels) for (labels, _), gone in zip(rows, lost, strict=True) if gone)
        message = f"Not estimable from these data, and given as NaN: {named}."
        warnings.warn(message, SelectlikWarning, stacklevel=3)
    return at_level(table.assign(**columns), level)


def average_columns(
    fit: Fit, quantities: Quantities, level: float, differences: bool
) -> dict[str, Any]:
    return _within_range(fit, interval_columns(fit, quantities, level), differences)


def _within_range(fit: Source, columns: dict[str, Any], differences: bool) -> dict[str, Any]:
    """A difference of probabilities is between -1 and 1. A mean that is never 0 has no test."""
    limits, columns = mean_range(fit.bound), dict(columns)
    if differences:
        width = float(limits.upper - limits.lower)
        for end in ("conf_low", "conf_high"):
            columns[end] = columns[end].clip(-width, width)
    elif limits.lower == 0:
        columns["p_value"] = np.full(len(columns["p_value"]), np.nan)
    return columns


def mean_range(bound: BoundModel) -> Range:
    """Of what `means` reports: a probability, a rate, a mean of levels, or any number."""
    if not bound.outcomes.discrete:
        return UNBOUNDED
    if (levels := bound.outcomes.levels) is None:
        return POSITIVE
    values = as_reported(bound, levels.numbers)
    return Range(float(values.min()), float(values.max()))


def estimable_values(fit: Fit, averages: list[Average]) -> np.ndarray:
    """NaN where the data cannot estimate one."""
    estimable = fit.uncertainty.estimable(_gradients(fit, averages))
    return np.where(estimable, [average.estimate for average in averages], np.nan)


def estimates_of(fit: Fit, rows: Rows, differences: bool) -> Estimates:
    averages, uncertainty = [average for _, average in rows], fit.uncertainty
    gradients, limits = (
        _gradients(fit, averages),
        UNBOUNDED if differences else mean_range(fit.bound),
    )
    estimate = estimable_values(fit, averages)
    if "boundary" in fit.problems:
        constant = ~gradients.any(axis=1)
        for edge in (float(limits.lower), float(limits.upper)):
            near = abs(estimate - edge) < _AT_EDGE
            estimate[constant & near] = edge
    variances = [a.variance(fit, gradient) for a, gradient in zip(averages, gradients, strict=True)]
    df: Any = fit.df
    if uncertainty.variance_moves is not None:
        added = np.array([average.sampling_variance(fit.bound.panel) for average in averages])
        df = uncertainty.satterthwaite(gradients, added, max(fit.nobs - 1, 1))
    return Estimates(estimate, np.sqrt(variances), df, limits)
