"""Weakly informative priors that follow the scale of the whole cohort's data."""

from typing import Any

import numpy as np

from selectlik.inference.cohort_calibration import calibrated
from selectlik.model.binding import BoundModel
from selectlik.model.cell_means import locations
from selectlik.model.cohort_sums import cohort_sum
from selectlik.numerics.constraints import Increasing, Positive, Real, spans
from selectlik.outcomes.gaussian_calibration import GaussianCalibration
from selectlik.responses import Censored, Interval

#: Prior scales, in steps that move a predictor by the outcome's SD or by the link's own spread.
_OUTCOME_STEPS, _RESPONSE_STEPS, _CUSTOM_STEPS = 2.5, 1.5, 10.0
_TAILS = 3.0


def _moments(bound: BoundModel, pilot: np.ndarray | None) -> tuple[float, float]:
    """The mean and variance of the seen outcomes, as recorded or else under `pilot` parameters."""
    # Sums about a typical value keep their digits.
    origin = bound.outcomes.values[bound.outcomes.seen].mean()

    def sums(piece: BoundModel) -> np.ndarray:
        means, scales, seen = piece.outcomes.values, 0.0, piece.outcomes.seen
        if pilot is not None:
            means, scales, _ = locations(piece, piece.outcome, pilot[: piece.split])
        terms = 1.0, means - origin, (means - origin) ** 2 + scales**2
        return np.array([piece.panel.tally(np.where(seen, term, 0)).sum() for term in terms])

    count, total, squares = cohort_sum(bound, sums)
    return origin + total / count, max(squares / count - (total / count) ** 2, 0)


def hides_scale(bound: BoundModel) -> bool:
    """Whether the recorded values may be far narrower than the outcome, so that a pilot is due."""
    cut = isinstance(bound.model.coarsening, Censored | Interval) or bound.model.truncation
    return bool(cut) and isinstance(bound.calibration, GaussianCalibration)


def default_priors(
    bound: BoundModel, pilot: np.ndarray | None = None, widening: float = 1.0
) -> dict[str, Any]:
    """For every parameter that has an unbounded range. The others are uniform over theirs.

    The outcome's follow the recorded values, or else the outcome under `pilot` parameters.
    """
    from numpyro import distributions

    bound = calibrated(bound)
    parameters, calibration = bound.parameters, bound.calibration
    noise = np.sqrt(_moments(bound, None)[1]) if bound.model.outcome.opaque else calibration.spread
    centres, inflation = parameters.rebase(bound.starts[0], to_user=True), 1.0
    if gaussian := isinstance(calibration, GaussianCalibration):
        level, spread = calibration.without_covariates(*_moments(bound, pilot))
        centres[: len(level)], inflation = level, widening * spread / calibration.spread
    steps = np.full(len(centres), np.nan)
    for span, own in bound.units():
        steps[span] = np.linalg.norm(own, axis=1)

    priors = {}
    for constraint, span in spans(parameters.constraints):
        for place in range(span.start, span.stop):
            name, centre = parameters.names[place], float(centres[place])
            step = float(steps[span.start if isinstance(constraint, Increasing) else place])
            if name == "outcome:df" and isinstance(constraint, Positive):
                priors[name] = distributions.Gamma(2.0, 0.1)
            elif isinstance(constraint, Positive):
                whole = distributions.StudentT(_TAILS, 0.0, _OUTCOME_STEPS * inflation * centre)
                priors[name] = distributions.FoldedDistribution(whole)
            elif not isinstance(constraint, Real | Increasing):
                continue
            elif np.isnan(step):
                size = max(1.0, abs(centre), noise * (place < bound.split))
                priors[name] = distributions.StudentT(_TAILS, centre, _CUSTOM_STEPS * size)
            elif place >= bound.split:
                priors[name] = distributions.Normal(centre, _RESPONSE_STEPS * step)
            elif gaussian:
                priors[name] = distributions.StudentT(
                    _TAILS, centre, _OUTCOME_STEPS * inflation * step
                )
            else:
                priors[name] = distributions.Normal(centre, _OUTCOME_STEPS * step)
    return priors
