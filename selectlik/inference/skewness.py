"""A test of the symmetry that an estimated dependence on unseen values rests on.

Where somebody is missed, skewness is what such a dependence predicts, and so is no evidence against
it. At a visit where nobody is missed, the model says that residuals are symmetric.
"""

from dataclasses import replace

import numpy as np

from selectlik.inference.wald import two_sided_p
from selectlik.model.binding import BoundModel
from selectlik.outcomes.bound_gaussian import BoundGaussian

_LEVEL = 0.001
#: This many participants show a skewness of 0.1 nearly always.
_ENOUGH = 20_000


def skewed_outcome(bound: BoundModel, theta: np.ndarray) -> str | None:
    """For a fit that estimates a dependence."""
    visit, outcome = _whole_visit(bound), bound.outcome
    if visit is None or not isinstance(outcome, BoundGaussian):
        return None
    if bound.pieces and bound.design:
        # A pilot has too few of each cluster and stratum to give the design's variance.
        return None
    # A cohort this large has been put in order for the search already.
    members = (
        bound.order[:: bound.count // _ENOUGH]
        if bound.count > 2 * _ENOUGH
        else np.arange(bound.count)
    )
    members = members[bound.outcomes.seen[visit, members]]
    means = outcome.design.predict(theta[: outcome.coefficient_count], visit, members)
    skewness, p_value = _symmetry(bound, members, bound.outcomes.values[visit, members] - means)
    if not p_value < _LEVEL:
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


def _symmetry(bound: BoundModel, members: np.ndarray, residuals: np.ndarray) -> tuple[float, float]:
    """The skewness, and a p-value from the sum of z|z| - 2 z E|z| over centred residuals z.

    The second term takes out what an error in the mean adds to the first. Against a normal law this
    has 94% of the third moment's efficiency. It is scaled by its own spread, so heavy tails and
    unequal variances do not pass for skewness.
    """
    panel = bound.panel
    weights = np.ones(len(members)) if panel.weights is None else panel.weights[members]
    shares = weights / weights.sum()
    z = residuals - shares @ residuals
    sizes = np.abs(z)
    terms = weights * z * (sizes - 2 * shares @ sizes)
    if bound.design:
        everybody = np.bincount(members, terms, bound.count)
        # Even a census is a sample from the model's law.
        design = replace(bound.design, fractions=0 * bound.design.fractions)
        variance, df = np.square(design.deviations(everybody[:, None])).sum(), design.df
    else:
        copies = 1 if panel.frequencies is None else panel.frequencies[members]
        variance, df = (terms**2 / copies).sum(), None
    if not variance > 0:
        return 0.0, 1.0
    skewness = shares @ (z * z * z) / (shares @ (z * z)) ** 1.5
    return skewness, two_sided_p(terms.sum() / np.sqrt(variance), df)
