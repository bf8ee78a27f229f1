"""Local measures: the index of sensitivity at MAR, and each participant's influence."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from selectlik.analysis.mar_reference import MarReference, unseen_slopes
from selectlik.analysis.starting_point import Study
from selectlik.analysis.targets import Target, Tracker
from selectlik.engine.streaming import evaluate
from selectlik.errors import SelectlikError, as_tuple, require_positive
from selectlik.inference import Fit
from selectlik.inference.assembly import assemble
from selectlik.inference.diagnosis import Findings
from selectlik.inference.estimates import describe
from selectlik.inference.hardware import run_as_asked
from selectlik.inference.refits import Refitter, require_likelihood
from selectlik.inference.uncertainty import Uncertainty
from selectlik.model.binding import BoundModel
from selectlik.model.cohort_sums import cohort_sum, weights_of
from selectlik.model.data_problems import warn_of
from selectlik.model.likelihood import scores_of
from selectlik.model.selection import SelectionModel
from selectlik.numerics.precision import in_float64
from selectlik.responses.bound_threshold import BoundThreshold

#: Above this many participants, one of them is too small a part for real deletion to add much.
_REFITS_UP_TO, _REFITS = 5000, 10


@in_float64
@run_as_asked
def isni(model: SelectionModel, data: Any, slopes: Any = None, **options: Any) -> pd.DataFrame:
    """The index of local sensitivity to nonignorability, for the outcome's parameters and, in the
    last row, an estimand.

    `isni` is the change in the MAR estimate per unit of the slope on the unseen outcome. `c` is
    the slope, per SD of a continuous outcome, that would move it by one large-sample standard
    error; below 1 is sensitive.
    Several slopes each get their own columns, and `isni` then sums their sizes.

    Args:
        slopes: The parameters to move from 0. By default, those that `sensitivity` varies.
        options: The estimand and the options of the fit, as for `sensitivity`.
    """
    study = Study.of(model, data, options)
    bound, tracker = study.bound, study.tracker
    slopes = unseen_slopes(bound) if slopes is None else list(as_tuple("slopes", slopes))
    places = list(bound.parameters.locate(dict.fromkeys(slopes, 0)))
    found = MarReference.of(study, slopes).refit
    fit, chart = found.fit, found.setup.chart
    warn_of(bound.problems, stacklevel=4)
    fit.warn_if_arbitrary("indices")
    directions = np.zeros((len(fit.theta),) * 2)
    directions[:, chart.free], directions[places, places] = chart.directions, 1
    cross = (
        chart.directions.T @ evaluate(found.totals.cohort, fit.theta, 2, directions)[2][:, places]
    )
    root = Uncertainty.at(found.point, chart).root
    moves = chart.directions @ root @ root.T @ cross
    moves[places, range(len(places))] = 1

    estimand, split = tracker.estimates(fit)[1], bound.split
    changes = (
        np.vstack([describe(fit.bound, fit.theta)[0][0][:split], tracker.gradient(fit)]) @ moves
    )
    table = pd.DataFrame(
        {
            "term": [*fit.params.index[:split], tracker.title(fit)],
            "estimate": [*fit.params.iloc[:split], *estimand.estimate],
            "std_error": [*fit.bse.iloc[:split], *estimand.error],
        }
    )
    changes[table["std_error"].isna()] = np.nan
    # The index is defined with the large-sample error of maximum likelihood.
    large = assemble(
        found.setup,
        Findings(found.point, [], [], fit.integration, found.totals),
        replace(study.method, information="observed"),
        checks_data=False,
    )
    errors = np.append(large.bse.iloc[:split], tracker.estimates(large)[1].error)
    unit_free = bound.outcomes.levels or isinstance(bound.response, BoundThreshold)
    spread = 1.0 if unit_free else _seen_sd(bound)
    indices = {"": changes[:, 0]}
    if len(slopes) > 1:
        indices = {"": np.abs(changes).sum(1)}
        indices |= {f"[{name}]": own for name, own in zip(slopes, changes.T, strict=True)}
    for tag, own in indices.items():
        table[f"isni{tag}"], table[f"c{tag}"] = own, (spread * pd.Series(errors) / own).abs()
    return table


def _seen_sd(bound: BoundModel) -> float:
    """Of the whole cohort's seen outcomes."""
    centre = bound.outcomes.values[bound.outcomes.seen].mean()

    def moments(piece: BoundModel) -> np.ndarray:
        seen = piece.outcomes.seen
        values = np.where(seen, piece.outcomes.values - centre, 0)
        return np.array([seen, values, values**2]).sum(1) @ weights_of(piece)

    count, total, squares = cohort_sum(bound, moments)
    return float(np.sqrt((squares - total**2 / count) / (count - 1)))


@in_float64
def influence(fit: Fit, *, refits: int | None = None, **estimand: Any) -> pd.DataFrame:
    """How the `estimand` and each free dependence parameter change without each participant.

    `cook` is the squared length of the change in all the parameters, in standard errors. The
    changes are first-order, except in the rows marked `refitted`, which really were deleted. An
    infinite one takes the parameter to its boundary.

    Args:
        refits: How many of the most influential to delete. By default 10, or none above 5,000
            participants or with frequency weights, where a row is about one of the people.
        estimand: As for `sensitivity`.
    """
    bound, target = require_likelihood(fit, "influence").bound, Target.split(estimand)[0]
    bound.require_whole("influence")
    if refits is None:
        refits = _REFITS * (bound.count <= _REFITS_UP_TO and bound.panel.frequencies is None)
    elif refits != 0:
        require_positive(refits=refits)
    if refits and bound.panel.frequencies is not None:
        raise SelectlikError(
            "refits= deletes whole participants, so it does not go with freq_weights=."
        )
    fit.warn_if_arbitrary("changes")
    refitter, tracker = Refitter.like(fit, {}), Tracker(target)
    chart, average = refitter.setup.chart, tracker.average(fit)[1]
    root = Uncertainty.at(refitter.surface.inspect(fit.theta), chart).root
    people = np.ones(bound.count) if bound.panel.frequencies is None else bound.panel.frequencies
    whitened = scores_of(refitter.totals, fit.theta, chart.directions @ root) / people[:, None]
    places = list(refitter.setup.dependence)
    gradients = np.vstack([tracker.gradient(fit), describe(bound, fit.theta)[0][0][places]])
    changes = -whitened @ (gradients @ chart.directions @ root).T
    if len(average.each) > 1:
        changes[:, 0] -= bound.panel.shares / people * (average.each - average.estimate)
    changes[:, ~fit.uncertainty.estimable(gradients)] = np.nan

    names, refitted = list(fit.params.index[places]), np.zeros(bound.count, bool)
    before = np.array([average.estimate, *fit.params[names]])
    sizes = np.nan_to_num(
        np.abs(changes) / np.maximum(np.linalg.norm(changes, axis=0), 1e-300)
    ).max(1)
    for member in np.argsort(-sizes)[:refits]:
        if (after := _without(fit, member, target, names)) is not None:
            changes[member], refitted[member] = after - before, True
    table = pd.DataFrame(changes, bound.panel.ids.rename(fit.model.id), ["estimand", *names])
    return table.assign(cook=(whitened**2).sum(1), refitted=refitted)


def _without(fit: Fit, member: int, target: Target, names: list[str]) -> np.ndarray | None:
    """None if the model cannot be fitted without that participant."""
    try:
        refitter = Refitter.like(
            fit, {}, fit.bound.select(np.delete(np.arange(fit.bound.count), member))
        )
        found = refitter.from_theta(refitter.theta_of(fit.working_params)).fit
        values = np.array([*Tracker(target).estimates(found)[1].estimate, *found.params[names]])
    except SelectlikError:
        return None
    lost = np.append(False, found.bse[names].isna())
    values[lost] = np.where(fit.bse[names].isna(), np.nan, np.inf)[lost[1:]] * np.sign(values[lost])
    return values if found.converged else None
