"""Starting values and units of everybody in a cohort, however it is held.

Those of a bound model serve only to begin a search, so they come from the pilot and ignore
frequency weights. What is reported needs these instead.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import cast

import numpy as np
from scipy.special import ndtri

from selectlik.data.design import Design
from selectlik.data.references import History
from selectlik.data.regression import Regression
from selectlik.engine.hosts import gather_arrays
from selectlik.model.binding import BoundModel, BoundResponse
from selectlik.model.codings import regressions_of
from selectlik.model.cohort_sums import cohort_sum, for_each_piece
from selectlik.numerics.constraints import Positive
from selectlik.outcomes.bound_discrete import BoundDiscrete
from selectlik.outcomes.bound_gaussian import BoundGaussian
from selectlik.outcomes.discrete_calibration import DiscreteCalibration
from selectlik.outcomes.gaussian_calibration import GaussianCalibration
from selectlik.responses.bound_events import BoundEvents
from selectlik.responses.bound_threshold import BoundThreshold

#: Sets of stand-ins for unseen discrete outcomes and random effects, which are averaged over.
_STAND_INS = 32

#: A design, the cells in use, and the target if it is not 1.
_Problem = tuple[Design, np.ndarray, np.ndarray | None]


def _frequencies(piece: BoundModel) -> np.ndarray:
    counts = piece.panel.frequencies
    return np.ones(piece.count) if counts is None else counts


def blind_spots(bound: BoundModel) -> list[str]:
    """Why some parameters may have no information. All processes must call it together."""
    calibration = bound.calibration
    if not isinstance(calibration, GaussianCalibration | DiscreteCalibration):
        return calibration.blind_spots()

    def attendance(piece: BoundModel) -> np.ndarray:
        return cast(GaussianCalibration | DiscreteCalibration, piece.calibration).attendance

    return calibration.blind_spots(cohort_sum(bound, attendance))


def calibrated(bound: BoundModel) -> BoundModel:
    """A copy whose `calibration`, `starts` and `units` are the whole cohort's."""
    values, counts = _seen_values(bound)
    stand_ins = _stand_ins(bound, values, counts)
    regressions = _pooled(bound, lambda piece: _problems(piece, bound, stand_ins))
    split = len(regressions) - len(regressions_of(bound))
    result = replace(bound, response=_response(bound, regressions[split:]))
    calibration = bound.calibration
    if isinstance(calibration, GaussianCalibration):
        calibration = _with_serial(bound, replace(calibration, pooled=regressions[:split]))
    if isinstance(calibration, DiscreteCalibration):
        by_code = np.bincount(bound.outcomes.encode(values), counts, len(calibration.counts))
        exposure = float(cohort_sum(bound, _exposure) / counts.sum())
        calibration = replace(calibration, pooled=regressions[:split], totals=(by_code, exposure))
    object.__setattr__(result, "calibration", calibration)
    return result


def _exposure(piece: BoundModel) -> np.ndarray:
    exposures = np.exp(cast(BoundDiscrete, piece.outcome).offset)
    return piece.panel.tally(np.where(piece.outcomes.seen, exposures, 0)).sum()


def _gathered(bound: BoundModel, arrays: list[np.ndarray]) -> list[np.ndarray]:
    return gather_arrays(arrays) if bound.pieces else arrays


def _distribution(
    bound: BoundModel, function: Callable[[BoundModel], tuple[np.ndarray, np.ndarray]]
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values and their counts, in the grid and the cells that `function` gives."""

    def counted(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
        distinct, places = np.unique(values, return_inverse=True)
        return np.array([distinct, np.bincount(places, counts)])

    def of_piece(piece: BoundModel) -> np.ndarray:
        grid, cells, counts = np.broadcast_arrays(*function(piece), _frequencies(piece))
        return counted(grid[cells], counts[cells])

    values, counts = counted(*np.hstack(_gathered(bound, for_each_piece(bound, of_piece))))
    return values, counts


def _seen_values(bound: BoundModel) -> tuple[np.ndarray, np.ndarray]:
    """With their counts. Of a continuous outcome, only the mean."""
    if bound.outcomes.discrete:
        return _distribution(bound, lambda piece: (piece.outcomes.values, piece.outcomes.seen))

    def sums(piece: BoundModel) -> np.ndarray:
        return piece.panel.tally(np.array([piece.outcomes.values, piece.outcomes.seen])).sum(1)

    total, count = cohort_sum(bound, sums)
    return np.array([total / count]), np.array([count])


def _stand_ins(bound: BoundModel, values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """(set, visit and then random effect). Within a set, all participants have the same."""
    levels, depth = bound.outcomes.levels, len(bound.outcomes.seen)
    size = len(levels.numbers) * -(-_STAND_INS // len(levels.numbers)) if levels else _STAND_INS
    shares = (np.arange(size) + 0.5) / size
    if levels:
        outcomes = np.resize(levels.numbers, size)
    else:
        outcomes = np.quantile(values, shares, weights=counts, method="inverted_cdf")
    effects = [ndtri(shares) / ndtri(shares).std()] * len(bound.outcome.effect_names)
    return np.random.default_rng(0).permuted(np.array([outcomes] * depth + effects), axis=1).T


def _problems(
    piece: BoundModel, pilot: BoundModel, stand_ins: np.ndarray
) -> Iterator[Iterator[_Problem]]:
    """For each of the outcome's regressions and then the response's, what it is the average of."""
    outcome, outcomes, seen = piece.outcome, piece.outcomes, piece.outcomes.seen

    def histories(varies: bool) -> Iterator[History]:
        for row in stand_ins[: None if varies else 1]:
            effects = zip(outcome.effect_names, row[len(seen) :], strict=True)
            yield History(
                outcomes,
                np.where(seen, outcomes.values, row[: len(seen), None]),
                seen,
                {name: np.full(piece.count, value) for name, value in effects},
            )

    if isinstance(outcome, BoundGaussian):
        yield iter([(outcome.design, seen, outcomes.values)])
    if isinstance(outcome, BoundDiscrete):
        for segment in outcome.segments:
            attended = pilot.outcomes.seen[segment.visits].any()
            cells = outcome.needed & segment.visits[:, None] & (seen | ~attended)
            filled = (
                replace(outcomes, values=history.values, seen=np.ones_like(seen))
                for history in histories(bool(segment.lagged))
            )
            yield (
                (segment.on(outcome.covariates, values, outcome.needed).filled, cells, None)
                for values in filled
            )
    if isinstance(outcome, BoundGaussian | BoundDiscrete):
        yield iter([(outcome.random_design, seen, None)])
    for regression, like in zip(regressions_of(piece), regressions_of(pilot), strict=True):
        events, references = regression.events, like.formula.references.values()
        varies = any(item.effect or (outcomes.discrete and item.unseen_lags) for item in references)
        yield (
            (regression.on(regression.covariates, history, events).design, events.at_risk, None)
            for history in histories(varies)
        )


def _pooled(
    bound: BoundModel, problems: Callable[[BoundModel], Iterator[Iterator[_Problem]]]
) -> tuple[Regression, ...]:
    """Each keeps the pilot's design and cells, and has the cohort's triangles and counts."""
    pilots = [next(alternatives) for alternatives in problems(bound)]

    def of_piece(piece: BoundModel) -> list[Regression]:
        found, counts = [], piece.panel.frequencies
        for (like, _, _), alternatives in zip(pilots, problems(piece), strict=True):
            parts = [
                Regression.over(_with_features(design, like), cells, target, counts)
                for design, cells, target in alternatives
            ]
            triangles = _joined([part.triangles for part in parts]) / np.sqrt(len(parts))
            found.append(Regression(like, triangles, parts[0].counts, np.zeros(0, bool)))
        return found

    by_piece = for_each_piece(bound, of_piece)
    return tuple(
        Regression(
            design,
            _joined(_gathered(bound, [found[k].triangles for found in by_piece])),
            np.sum(_gathered(bound, [found[k].counts for found in by_piece]), 0),
            cells,
        )
        for k, (design, cells, _) in enumerate(pilots)
    )


def _joined(triangles: list[np.ndarray]) -> np.ndarray:
    return np.linalg.qr(np.concatenate(triangles, 1), mode="r")


def _with_features(design: Design, like: Design) -> Design:
    """In a piece of one participant, everything would pass for a feature."""
    count = design.shape[1]
    grids = {key: np.broadcast_to(grid, (len(grid), count)) for key, grid in design.grids.items()}
    return replace(like, grids=grids, shape=design.shape)


def _response(bound: BoundModel, pooled: tuple[Regression, ...]) -> BoundResponse | None:
    if not pooled:
        return bound.response
    tallies = cohort_sum(bound, lambda piece: np.array([r.tallies for r in regressions_of(piece)]))
    regressions = tuple(
        replace(regression, pooled=(pooled[k], tallies[k]))
        for k, regression in enumerate(regressions_of(bound))
    )
    if isinstance(bound.response, BoundThreshold):
        return replace(bound.response, regression=regressions[0])
    return BoundEvents(regressions)


def _with_serial(bound: BoundModel, calibration: GaussianCalibration) -> GaussianCalibration:
    """Only a range needs the residuals' correlations and the median time between visits."""
    if not isinstance(calibration.outcome.form.structure.constraint, Positive):
        return calibration

    def products(piece: BoundModel) -> np.ndarray:
        design, members = cast(BoundGaussian, piece.outcome).design, np.arange(piece.count)
        return calibration.products(design, piece.outcomes, members, _frequencies(piece))

    def gaps(piece: BoundModel) -> tuple[np.ndarray, np.ndarray]:
        grid = np.asarray(cast(BoundGaussian, piece.outcome).timing.gaps)
        return grid, grid > 0

    values, counts = _distribution(bound, gaps)
    below, half = counts.cumsum(), counts.sum() / 2
    middle = [np.searchsorted(below, half, "left"), np.searchsorted(below, half, "right")]
    spacing = float(values[middle].mean()) if len(values) else 1.0
    return replace(calibration, serial=(cohort_sum(bound, products), spacing))
