"""The outcomes between which a selection or treatment equation decides, for every participant."""

import jax
import jax.numpy as jnp
import numpy as np

from selectlik.data.covariates import Covariates
from selectlik.data.outcome_values import OutcomeValues
from selectlik.engine.programs import jit
from selectlik.marginalization.draws import draw_tilted
from selectlik.marginalization.expectation import FINE, mean_within
from selectlik.marginalization.factors import Intervals
from selectlik.marginalization.laws import GaussianLaw, StudentLaw
from selectlik.model.selection import SelectionModel
from selectlik.model.threshold_plan import Candidate, ThresholdContribution, log_both
from selectlik.numerics.pytrees import Array, pytree
from selectlik.numerics.special import ndtr
from selectlik.outcomes.protocols import BoundOutcome
from selectlik.responses.bound_threshold import BoundThreshold


def regimes(
    model: SelectionModel,
    outcome: BoundOutcome,
    response: BoundThreshold,
    like: OutcomeValues,
    needed: np.ndarray,
) -> list[tuple[ThresholdContribution, Candidate]]:
    """Everybody as if selected; or as if untreated, and then as if treated."""
    covariates: Covariates = response.regression.covariates
    everybody, nothing = np.arange(needed.shape[1]), np.zeros((0, needed.shape[1]), int)
    hidden = OutcomeValues(
        np.zeros(needed.shape), np.zeros_like(needed), like.discrete, like.levels
    )
    design, found = response.regression.design, []
    for chosen in (True,) if model.treatment is None else (False, True):
        if (name := model.treatment) is not None:
            column = covariates[name]
            assert column.levels is not None
            covariates = covariates.with_columns(
                {name: column.constant(name, column.levels[int(chosen)])}
            )
        own = outcome.on(covariates, needed)
        kernel = ThresholdContribution(
            own.kernel(), design.map, FINE, len(own.names), like.discrete
        )
        records = own.records(hidden, everybody, nothing), design.participants(everybody)
        found.append((kernel, Candidate(*records, np.full(len(everybody), chosen))))
    return found


def regime_means(kernel: ThresholdContribution, theta: jax.Array, own: Candidate) -> jax.Array:
    """The outcome's mean overall, where it is seen and where it is not; and P(seen)."""
    margin, angle = kernel.margin(theta, own)
    place = kernel.outcome.location(theta[: kernel.split], own.outcome)
    means, log_chances = [], []
    for sign in (1, -1):
        log_chance, error = mean_within(jnp.array(-jnp.inf), sign * margin, place.df)
        log_chances.append(log_chance)
        if kernel.discrete:
            both = log_both(sign * margin, sign * angle, place, jnp.array(True))
            means.append(jnp.exp(both - log_chance))
        else:
            means.append(place.mean[0] + place.scale[0] * jnp.tanh(sign * angle) * error)
    overall = ndtr(place.mean[0]) if kernel.discrete else place.mean[0]
    return jnp.stack([overall, *means, jnp.exp(log_chances[0])])


@jit
def draw_regimes(
    each: list[tuple[ThresholdContribution, Candidate]], theta: jax.Array, key: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Who is selected or treated, and each regime's outcomes.

    No data can show how two potential outcomes are related beyond the error that they share with
    the treatment equation, so here they are not.
    """
    count, keys = len(each[0][1].chosen), jax.random.split(key)
    error, *noises = jax.random.normal(keys[0], (1 + len(each), count))
    df = each[0][0].outcome.df(theta[: each[0][0].split])
    scale = 1 if df is None else (df / 2 / jax.random.gamma(keys[1], df / 2, (count,))) ** 0.5
    outcomes = []
    for (kernel, own), noise in zip(each, noises, strict=True):
        margin, angle = jax.vmap(kernel.margin, (None, -1))(theta, own)
        place = jax.vmap(kernel.outcome.location, (None, -1))(theta[: kernel.split], own.outcome)
        v = jnp.where(own.chosen, -error, error)
        residual = scale * (jnp.tanh(angle) * v + noise / jnp.cosh(angle))
        value = place.mean[:, 0] + place.scale[:, 0] * residual
        outcomes.append((value > 0) * 1.0 if kernel.discrete else value)
    return scale * v < margin, jnp.stack(outcomes)


@pytree
class RegimeCompletion:
    """Each regime's outcome, given the side of the threshold and the outcome that was seen."""

    kernels: tuple[ThresholdContribution, ...]
    correlation: Array

    def __call__(self, shared: tuple[jax.Array, jax.Array], item: tuple) -> jax.Array:
        (theta, key), ((candidates, chosen, seen, value), place) = shared, item
        pairs, last = list(zip(self.kernels, candidates, strict=True)), self.kernels[-1]
        margins, angles = map(
            jnp.stack, zip(*(k.margin(theta, own) for k, own in pairs), strict=True)
        )
        places = [k.outcome.location(theta[: k.split], own.outcome) for k, own in pairs]
        means, scales = (jnp.concatenate([own[k] for own in places]) for k in (1, 2))
        sides = np.array([-1, 1])[-len(pairs) :]

        # The latents are v, which is below the last margin for the chosen, then each error.
        shared_part = jnp.append(1, sides * jnp.tanh(angles))
        within = jnp.where(np.eye(len(pairs), dtype=bool), 1, self.correlation)
        matrix = jnp.vstack([shared_part, jnp.column_stack([shared_part[1:], within])])
        known = seen & (chosen == (sides > 0))
        cuts = jnp.append(margins[-1], -means)
        below = jnp.append(chosen, known & (value == 0) & last.discrete)
        above = jnp.append(~chosen, known & (value == 1) & last.discrete)
        ends = Intervals(
            jnp.where(above, cuts, -jnp.inf)[None], jnp.where(below, cuts, jnp.inf)[None]
        )

        known &= not last.discrete
        column, error = matrix[:, 1:] @ known, jnp.where(known, (value - means) / scales, 0).sum()
        shape, df = GaussianLaw(column * error, matrix - jnp.outer(column, column)), places[0].df
        law = shape if df is None else StudentLaw(shape, df).given(error**2, known.sum())
        errors = draw_tilted(ends, law, jax.random.fold_in(key, place)).latents[1:]
        return (means + errors > 0) * 1.0 if last.discrete else means + scales * errors
