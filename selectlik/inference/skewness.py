"""A test of the symmetry that an estimated dependence on unseen values rests on.

Where somebody is missed, skewness is what such a dependence predicts, and so is no evidence against
it. At a visit where nobody is missed, the model says that residuals are symmetric.
"""

from dataclasses import replace

import numpy as np

from selectlik.data.sampling import SampleDesign
from selectlik.inference.wald import two_sided_p
from selectlik.model.binding import BoundModel
from selectlik.model.cohort_sums import cohort_sum, weights_of
from selectlik.outcomes.bound_gaussian import BoundGaussian

_LEVEL = 0.001
#: A skewness below this is not reported, however large the cohort that shows it.
_SLIGHT = 0.05
#: A pilot of this many shows a skewness of 0.1 at this level nearly always. If it shows none, the
#: files are not read again.
_ENOUGH, _SCREENING_LEVEL = 10_000, 0.1


def skewed_outcome(bound: BoundModel, theta: np.ndarray) -> str | None:
    """For a fit that estimates a dependence."""
    visit = _whole_visit(bound)
    if visit is None or not isinstance(bound.outcome, BoundGaussian):
        return None
    if bound.pieces and bound.design and bound.design.fractions.any():
        # In pieces the design's variance has the finite-population correction, which this must not.
        return None
    if bound.pieces and bound.count >= _ENOUGH:
        pilot = replace(bound, pieces=None, design=None)
        if not _symmetry(pilot, visit, theta)[1] < _SCREENING_LEVEL:
            return None
    skewness, p_value = _symmetry(bound, visit, theta)
    if not (p_value < _LEVEL and abs(skewness) > _SLIGHT):
        return None
    return (
        f"At visit {bound.panel.visits[visit]}, where nobody was missed, the residuals of "
        f"{bound.model.outcome.variable.text} have a skewness of {skewness:.2f} (p < {_LEVEL}), "
        "and the model says 0. At other visits it takes skewness for a dependence on unseen "
        "values, so that estimate and the means may be far out. Transform the outcome or improve "
        "its formula, or vary the slope with sl.sensitivity."
    )


def _whole_visit(bound: BoundModel) -> int | None:
    """The first at which everybody who is due has an exact value, if nothing else selects them."""
    model, due = bound.model, bound.panel.due
    if model.truncation or model.treatment:
        return None
    pairs = enumerate(zip(bound.outcomes.exact, due, strict=True))
    return next((t for t, (exact, own) in pairs if own.any() and (exact == own).all()), None)


def _symmetry(bound: BoundModel, visit: int, theta: np.ndarray) -> tuple[float, float]:
    """The skewness, and a p-value from the sum of z|z| - 2 z E|z| over centred residuals z.

    The second term takes out what an error in the mean adds to the first. Against a normal law this
    has 94% of the third moment's efficiency. It is scaled by its own spread, so heavy tails and
    unequal variances do not pass for skewness.
    """

    def residuals(piece: BoundModel) -> tuple[np.ndarray, np.ndarray]:
        """And their weights, which are 0 for those who were not due."""
        outcome, seen = piece.outcome, piece.outcomes.seen[visit]
        assert isinstance(outcome, BoundGaussian)
        beta, everybody = theta[: outcome.coefficient_count], np.arange(piece.count)
        found = piece.outcomes.values[visit] - outcome.design.predict(beta, visit, everybody)
        return np.where(seen, found, 0), weights_of(piece) * seen

    def sums(piece: BoundModel) -> np.ndarray:
        values, weights = residuals(piece)
        return np.array([weights.sum(), weights @ values])

    def moments(piece: BoundModel) -> np.ndarray:
        values, weights = residuals(piece)
        z = values - total / people
        return np.array([np.abs(z), z * z, z * z * z, z * np.abs(z)]) @ weights / people

    def terms(piece: BoundModel) -> np.ndarray:
        values, weights = residuals(piece)
        z = values - total / people
        return (weights * z * (np.abs(z) - 2 * size))[:, None]

    def squares(piece: BoundModel) -> np.ndarray:
        copies = 1 if piece.panel.frequencies is None else piece.panel.frequencies
        return (terms(piece)[:, 0] ** 2 / copies).sum()

    people, total = cohort_sum(bound, sums)
    size, second, third, signed = cohort_sum(bound, moments)
    if (design := bound.design) is None:
        variance = cohort_sum(bound, squares)
    elif bound.pieces:
        variance = np.square(bound.pieces.deviations(bound, terms)).sum()
    else:
        variance = np.square(_with_replacement(design).deviations(terms(bound))).sum()
    if not variance > 0:
        return 0.0, 1.0
    return third / second**1.5, two_sided_p(
        people * signed / np.sqrt(variance), design and design.df
    )


def _with_replacement(design: SampleDesign) -> SampleDesign:
    """Even a census is a sample from the model's law."""
    return replace(design, fractions=0 * design.fractions)
