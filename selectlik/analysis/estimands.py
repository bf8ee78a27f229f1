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
from selectlik.analysis.sources import FEWEST_DRAWS, Source, require_source, spaced_draws
from selectlik.engine.hosts import gather_arrays
from selectlik.errors import SelectlikError, SelectlikWarning, as_tuple, listing, unknown
from selectlik.inference.posterior import Posterior, draw_columns
from selectlik.inference.result import Fit
from selectlik.inference.wald import wald_columns
from selectlik.model.binding import BoundModel
from selectlik.model.likelihood import scores_of
from selectlik.model.totals import Totals
from selectlik.numerics.precision import in_float64
from selectlik.outcomes.bound_gaussian import BoundGaussian

_AVERAGES = {"cohort": over_cohort, "emmeans": over_grid}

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
    """
    return estimand_table(fit, mean_rows(fit, by, at, average, {}), level)


def mean_rows(fit: Source, by: Any, at: Any, average: str, prepared: dict) -> Rows:
    """`prepared` keeps what does not depend on the parameters, for the next fit of the cohort."""
    names = () if by is None else as_tuple("by", by)
    settings = _settings(fit, at)
    levels = {name: _levels(fit, name, settings) for name in names}
    return _over_pieces(fit, _rows, levels | settings, average, prepared)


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
    return estimand_table(fit, contrast_rows(fit, variable, at, reference, average, {}), level)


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
    return _over_pieces(fit, differences, settings, average, prepared)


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
    source = fit if isinstance(fit, Fit) else _with_draws(fit, len(rows[0][1].variation))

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


def _with_draws(posterior: Posterior, count: int) -> Posterior:
    """Few enough that every piece uses the same ones."""
    if isinstance(posterior.bound.outcome, BoundGaussian):
        return posterior
    return replace(posterior, thetas=spaced_draws(posterior, min(count, FEWEST_DRAWS))[None])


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
    rows = []
    for values in itertools.product(*settings.values()):
        setting = dict(zip(settings, values, strict=True))
        if (key := (id(fit.bound), tuple(setting.items()), tuple(visits))) not in prepared:
            prepared[key] = fit.bound, _AVERAGES[average](fit, setting, list(visits))
        averages = prepared[key][1](fit)
        for visit, by_level in zip(visits.values(), averages, strict=True):
            for label, own in by_level.items():
                rows.append((setting | visit | ({} if label is None else {"level": label}), own))
    return rows


def estimand_table(fit: Source, rows: Rows, level: float) -> pd.DataFrame:
    if not fit.converged:
        kind = "a fit" if isinstance(fit, Fit) else "chains"
        warnings.warn(
            f"These come from {kind} that did not converge.", SelectlikWarning, stacklevel=3
        )
    table = pd.DataFrame([labels for labels, _ in rows])
    if not isinstance(fit, Fit):
        return table.assign(
            **draw_columns(np.array([own.draws(fit.bound.panel) for _, own in rows]), level)
        )
    columns = wald_estimates(fit, [own for _, own in rows], level)
    if (lost := np.isnan(columns["estimate"])).any():
        named = listing(str(labels) for (labels, _), own in zip(rows, lost, strict=True) if own)
        message = f"Not estimable from these data, and given as NaN: {named}."
        warnings.warn(message, SelectlikWarning, stacklevel=3)
    return table.assign(**columns)


def wald_estimates(fit: Fit, averages: list[Average], level: float) -> dict[str, Any]:
    gradients, uncertainty = _gradients(fit, averages), fit.uncertainty
    estimate = np.where(
        uncertainty.estimable(gradients), [own.estimate for own in averages], np.nan
    )
    variances = [own.variance(fit, each) for own, each in zip(averages, gradients, strict=True)]
    df: Any = fit.df
    if uncertainty.variance_moves is not None:
        added = np.array([own.sampling_variance(fit.bound.panel) for own in averages])
        df = uncertainty.satterthwaite(gradients, added, max(fit.nobs - 1, 1))
    return wald_columns(estimate, np.sqrt(variances), level, df)
