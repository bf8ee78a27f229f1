"""The effects of a treatment that participants chose."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from selectlik.analysis.averaging import Average
from selectlik.analysis.estimands import Rows, estimand_table
from selectlik.analysis.sources import Source, centre_of, variation
from selectlik.engine.chunks import in_chunks
from selectlik.errors import SelectlikError
from selectlik.model.regimes import regime_means, regimes
from selectlik.numerics.precision import in_float64
from selectlik.outcomes import Gaussian
from selectlik.responses.bound_threshold import BoundThreshold

_ESTIMANDS = {"ATE": "everybody", "ATT": "the treated", "ATU": "the untreated"}


def _effects(kernels: list, theta: jax.Array, own: list) -> jax.Array:
    """The effect overall, if treated and if untreated; and the chance of being treated."""
    untreated, treated = (regime_means(k, theta, c) for k, c in zip(kernels, own, strict=True))
    return jnp.append(treated[:3] - untreated[np.array([0, 2, 1])], treated[3])


def _weighted_effects(kernels: list, theta: jax.Array, item: tuple) -> jax.Array:
    return item[1] @ _effects(kernels, theta, item[0])


@in_float64
def treatment_effects(fit: Source, *, level: float = 0.95) -> pd.DataFrame:
    """The average effect of treatment (ATE), and on the treated (ATT) and the untreated (ATU).

    It takes a model with `Assignment`. Each effect is averaged over the covariates of the
    participants concerned, and its standard error includes that sampling error.
    """
    return estimand_table(fit, effect_rows, level)


def effect_rows(fit: Source) -> Rows:
    response = fit.bound.response if isinstance(fit, Source) else None
    if not isinstance(response, BoundThreshold) or fit.model.treatment is None:
        raise SelectlikError(
            "treatment_effects takes a fit or a posterior whose response is Assignment."
        )
    bound = fit.bound
    bound.require_whole("treatment_effects")
    each = regimes(fit.model, bound.outcome, response, bound.outcomes, bound.panel.due)
    kernels, candidates = map(list, zip(*each, strict=True))
    effects = in_chunks(_effects, (kernels, theta := centre_of(fit)), candidates).T[:3]
    groups = np.stack([np.ones(bound.count), response.chosen, ~response.chosen])
    groups /= groups @ bound.panel.shares[:, None]
    estimates = (groups * effects) @ bound.panel.shares
    excess, weights = effects - estimates[:, None], np.zeros((6, 4, bound.count))
    weights[range(3), range(3)] = groups
    # Who is in a group is itself an outcome of the treatment equation.
    weights[3:, 3] = np.array([0, 1, -1])[:, None] * groups.max(1, keepdims=True) * excess
    items, cheap = (candidates, weights * bound.panel.shares), type(fit.model.outcome) is Gaussian
    slopes = variation(fit, _weighted_effects, kernels, items, len(theta), 2048 if cheap else 128)
    labels = bound.covariates[fit.model.treatment].levels
    assert labels is not None
    return [
        (
            {"estimand": estimand, "contrast": f"{labels[1]} - {labels[0]}", "among": among},
            Average(estimates[k], slopes[k], estimates[k] + groups[k] * excess[k], slopes[3 + k]),
        )
        for k, (estimand, among) in enumerate(_ESTIMANDS.items())
    ]
