"""The fit: set up, climb, search, check and report."""

import sys
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from selectlik.errors import SelectlikError, SelectlikWarning, unknown
from selectlik.inference.accuracy import Integration, refine
from selectlik.inference.climbing import ACCEPTED, Climber, is_maximum
from selectlik.inference.diagnosis import Diagnosis, deterministic
from selectlik.inference.estimates import covariance_tables, describe
from selectlik.inference.result import Fit
from selectlik.inference.search import merged, search
from selectlik.inference.starts import Setup, set_up
from selectlik.inference.surface import Point, Surface
from selectlik.inference.uncertainty import Uncertainty
from selectlik.model.binding import bind
from selectlik.model.selection import SelectionModel
from selectlik.model.totals import Totals
from selectlik.numerics.precision import in_float64
from selectlik.numerics.quadrature import DEFAULT_NODES

#: A cohort more than twice this size is explored on a random subsample of it.
SUBSAMPLE = 20_000
#: A summit this far below the subsample's best is far lower still in the whole cohort.
_OUT_OF_CONTENTION = 25.0


@in_float64
def fit(
    model: SelectionModel,
    data: Any,
    *,
    fixed: Mapping[str, float] | None = None,
    start: Mapping[str, float] | None = None,
    information: str = "observed",
    max_iterations: int = 1000,
    nodes: int = DEFAULT_NODES,
    progress: bool | None = None,
) -> Fit:
    """Fit `model` to a long pandas, polars or Arrow table by maximum likelihood.

    Args:
        fixed: Parameters to hold, by name and on the natural scale.
        start: Starting values for any parameters. The highest maximum found is returned, unless
            this sets a slope on an unseen outcome, which chooses the maximum that it leads to.
        information: `"observed"`, or `"expected"` for the standard errors of mmrm and lme4.
        max_iterations: The most optimiser steps in a climb to one maximum.
        nodes: The size of the first quadrature rule tried. It is refined if it proves too coarse.
        progress: Whether a long fit shows a bar. By default, in a terminal or a notebook.

    Each entry of the result's `problems` is also raised as a `SelectlikWarning`.
    """
    if information not in ("observed", "expected"):
        raise unknown("kind of information", information, ("observed", "expected"))
    if not (isinstance(max_iterations, int | np.integer) and max_iterations > 0):
        raise SelectlikError(
            f"max_iterations= must be a positive whole number, not {max_iterations!r}."
        )
    setup = set_up(bind(model, data), fixed, start)
    if information == "expected" and setup.informative:
        raise SelectlikError(
            "information='expected' treats the pattern of missing visits as fixed, which is wrong "
            "when leaving depends on an unseen outcome. Use the default, 'observed'."
        )
    totals = Totals(setup.bound, nodes)
    with _progress_bar(progress, stages=3 + 2 * len(setup.dependence)) as bar:

        def report(steps: int, value: float) -> None:
            bar.set_postfix_str(f"log-likelihood {value:.2f}", refresh=False)
            bar.update(0)

        surface = Surface(totals.cohort, setup.bound.count, setup.chart)
        climber = Climber(surface, int(max_iterations), report)
        point, *others = _summits(setup, totals, climber, bar.update)
        point, integration = refine(climber, totals, point)
        bar.update()
    result = _result(setup, point, others, integration, information)
    for code, sentence in result.problems.items():
        warnings.warn(f"{code}: {sentence}", SelectlikWarning, stacklevel=3)
    return result


def _progress_bar(progress: bool | None, stages: int) -> tqdm:
    shown = sys.stderr.isatty() or "ipykernel" in sys.modules if progress is None else progress
    layout = "Fitting {bar:20} {n}/{total} [{elapsed}{postfix}]"
    delay = 0 if progress else 2
    return tqdm(
        total=stages, disable=not shown, delay=delay, leave=False, miniters=0, bar_format=layout
    )


def _summits(setup: Setup, totals: Totals, climber: Climber, advance: Any) -> list[Point]:
    """The maximum to report, then the others."""
    explorer, count, dependence = climber, setup.bound.count, setup.dependence
    if count > 2 * SUBSAMPLE:
        members = np.sort(np.random.default_rng(0).choice(count, SUBSAMPLE, replace=False))
        explorer = replace(
            climber, surface=Surface(totals.subsample(members), SUBSAMPLE, setup.chart)
        )

    first = explorer.from_start(setup.start, list(dependence))
    keep_first = is_maximum(first) and any(place in dependence for place in setup.chosen)
    if setup.chosen and not (is_maximum(first) and first.flat.size == 0):
        # A poor start must not cost the answer that the default one gives.
        default = explorer.from_start(setup.chart.anchor, list(dependence))
        if default.value > first.value + ACCEPTED or is_maximum(default) > is_maximum(first):
            first, keep_first = default, False
    advance()
    found = [first]
    if is_maximum(first) or deterministic(setup, first):
        found = search(explorer, first, dependence, advance)
    found = merged(found, dependence)
    if explorer is not climber:
        lowest = found[0].value - _OUT_OF_CONTENTION

        def on_cohort(point: Point) -> Point:
            return climber.from_guide(explorer.inland(point), point, SUBSAMPLE / count)

        rivals = [each for each in merged([first, *found], dependence) if each.value > lowest]
        if keep_first:
            first = on_cohort(first)
        found = merged([*map(on_cohort, rivals), *[first] * keep_first], dependence)
    advance()
    chosen = first if keep_first else found[0]
    others = [each for each in found if len(merged([chosen, each], dependence)) == 2]
    return [chosen, *(each for each in others if is_maximum(each) or deterministic(setup, each))]


def _result(
    setup: Setup,
    point: Point,
    others: list[Point],
    integration: Integration | None,
    information: str,
) -> Fit:
    bound, chart = setup.bound, setup.chart
    coefficients = chart.free[: len(bound.outcome.coding.labels)].sum()
    uncertainty = Uncertainty.at(point, chart, coefficients * (information == "expected"))
    (jacobian, matrix_jacobian), (natural, matrices) = describe(bound, point.theta)
    natural[list(setup.fixed)] = list(setup.fixed.values())
    diagnosis = Diagnosis(setup, point, uncertainty.estimable(jacobian))

    estimates = np.where(diagnosis.unidentified, np.nan, natural)
    estimates[diagnosis.infinite != 0] = np.inf * diagnosis.infinite[diagnosis.infinite != 0]
    covariance = uncertainty.covariance(jacobian)
    covariance[diagnosis.at_boundary] = covariance[:, diagnosis.at_boundary] = np.nan
    names = pd.Index(bound.parameters.names)
    at_limit = diagnosis.at_boundary.sum() + len(setup.separation.cells)
    return Fit(
        params=pd.Series(estimates, names),
        bse=pd.Series(np.where(chart.free, np.sqrt(np.diag(covariance)), np.nan), names),
        llf=point.value,
        converged=is_maximum(point),
        problems=diagnosis.problems(natural, others, integration),
        covariance=covariance_tables(bound, matrices, matrix_jacobian, uncertainty),
        fixed=tuple(names[~chart.free]),
        information=information,
        informative=setup.informative,
        iterations=point.steps,
        integration=integration,
        other_maxima=tuple(
            (each.value, pd.Series(describe(bound, each.theta)[1][0], names)) for each in others
        ),
        parameter_count=int(chart.free.sum() - max(point.flat.shape[1] - at_limit, 0)),
        working_params=pd.Series(natural, names),
        bound=bound,
        uncertainty=uncertainty,
        _covariance_of_params=covariance,
    )
