"""Fisher's information for an outcome with a few levels, by listing every possible record."""

from dataclasses import replace

import numpy as np

from selectlik.inference.surface import Chart, Point, Surface
from selectlik.model.binding import BoundModel
from selectlik.model.likelihood import contributions_of
from selectlik.model.possible_records import possible_records
from selectlik.model.totals import Totals


def with_expected_information(
    bound: BoundModel, chart: Chart, point: Point, refinement: int
) -> Point:
    """It is the observed information of a cohort that has each record as often as expected."""
    assert bound.outcomes.levels is not None
    values = bound.outcomes.levels.numbers
    records = possible_records(bound, np.arange(bound.count), values, np.ones(len(values)))
    expected = np.exp(contributions_of(Totals.of(records.bound, refinement), point.theta))
    expected *= 1 if bound.panel.weights is None else bound.panel.weights[records.owners]
    possible, own = np.flatnonzero(expected), records.bound
    covariates = own.covariates.select(possible)
    covariates = replace(covariates, panel=replace(covariates.panel, weights=expected[possible]))
    total = Totals.of(own.on(covariates, own.outcomes.select(possible)), refinement).cohort
    return replace(
        point,
        information=Surface(total, bound.panel.people, chart, 0).inspect(point.theta).information,
    )
