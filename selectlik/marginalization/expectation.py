"""The marginaliser: factors' expectation under a law, by a method chosen from their kinds alone."""

import jax
import jax.numpy as jnp

from selectlik.marginalization.adaptive import log_integral, log_normal_expectation
from selectlik.marginalization.discrete import log_total
from selectlik.marginalization.factors import EventFactor, Factors, Intervals, Product
from selectlik.marginalization.intervals import log_within, squared_distance
from selectlik.marginalization.laws import (
    DensityLaw,
    DiscreteLaw,
    GaussianLaw,
    Law,
    Opaque,
    StudentLaw,
    Table,
)
from selectlik.marginalization.smoothed_link import log_smoothed_link
from selectlik.marginalization.subdivision import log_subdivided_integral, subdivided_rule
from selectlik.marginalization.transports import density_transport
from selectlik.numerics.linalg import covariance_root
from selectlik.numerics.links import ExponentialTailLink
from selectlik.numerics.pytrees import pytree, static
from selectlik.numerics.quadrature import LinkRule, scale_nodes
from selectlik.numerics.special import LOG_2PI, impossible, log_ndtr, log_rising_ratio, log_sum_exp


@pytree
class Rule:
    """`refinement` sizes the rules that are compiled in, and is 0 if there are none.

    An `irregular` integrand is a user's, and may have several modes or steps.
    """

    link: LinkRule | None
    refinement: int = static()
    irregular: bool = static(default=False)


#: For one-dimensional integrals that no fit checks.
FINE = Rule(None, 3)


def log_expectation(factors: Factors | None, law: Law, rule: Rule) -> jax.Array:
    """log E[factors]. A density or discrete law also brings the seen outcomes' probability."""
    if rule.irregular and law.width == 1:
        transport = density_transport(factors, law)
        return log_subdivided_integral(lambda u: transport(u)[1], rule.refinement)
    match law, factors:
        case GaussianLaw() | StudentLaw(), None:
            return jnp.zeros(())
        case GaussianLaw(), EventFactor():
            return jnp.where(factors.present, _of_one_event(factors, law, rule), 0)
        case GaussianLaw(mean, covariance), Product(log_value):
            root = covariance_root(covariance) if len(mean) else covariance
            return log_normal_expectation(
                lambda u: log_value(mean[:, None] + root @ u), len(mean), rule.refinement
            )
        case GaussianLaw(), Intervals():
            return log_within(factors, law, rule.refinement)
        case StudentLaw(), _:
            return _over_scales(factors, law, rule)
        case DensityLaw(), Product() | None:
            transport = density_transport(factors, law)
            return log_integral(lambda u: transport(u)[1], len(law.real), rule.refinement)
        case DiscreteLaw(), Table() | Opaque() | None:
            return _under_discrete(factors, law, rule)
    raise NotImplementedError(f"No method for {type(factors)} under {type(law)}.")


def _of_one_event(factor: EventFactor, law: GaussianLaw, rule: Rule) -> jax.Array:
    """The index is normal, so one dimension is left however many latents it touches."""
    loadings = factor.loadings
    mean = factor.offset + (loadings * law.mean).sum()
    variance = (loadings[:, None] * law.covariance * loadings).sum()
    if isinstance(factor.link, ExponentialTailLink):
        return log_smoothed_link(factor.link, rule.link, mean, variance)
    return log_ndtr(mean * jax.lax.rsqrt(1 + variance))


def _over_scales(factors: Factors | None, law: StudentLaw, rule: Rule) -> jax.Array:
    points, log_weights = scale_nodes(rule.refinement)
    # Below 2 degrees of freedom the nodes stop spreading, or the precisions would underflow.
    log_precisions = points * jax.lax.rsqrt(jnp.maximum(law.df / 2, 1))

    def weights_at(log_precisions: jax.Array) -> jax.Array:
        return log_weights + law.df / 2 * (log_precisions - jnp.expm1(log_precisions))

    def given(log_precision: jax.Array) -> jax.Array:
        scaled = law.shape.widened(jnp.exp(-log_precision))
        return log_expectation(
            factors, scaled if law.tilt is None else scaled.tilted(law.tilt), rule
        )

    mass = log_sum_exp(weights_at(log_precisions))
    if isinstance(factors, Intervals):
        # A far interval is reached by a low precision, so the nodes follow it there.
        shift = jnp.log1p(squared_distance(factors, law.shape) / law.df)
        log_precisions -= jax.lax.stop_gradient(shift)
    return log_sum_exp(weights_at(log_precisions) + jax.vmap(given)(log_precisions)) - mass


def mean_within(
    lower: jax.Array, upper: jax.Array, df: jax.Array | None
) -> tuple[jax.Array, jax.Array]:
    """The log chance that a standard normal or t variable is between bounds, and its mean there."""
    shape = GaussianLaw(jnp.zeros(1), jnp.ones((1, 1)))
    interval = Intervals(jnp.reshape(lower, (1, 1)), jnp.reshape(upper, (1, 1)))
    log_chance = log_expectation(interval, shape if df is None else StudentLaw(shape, df), FINE)

    def share(bound: jax.Array) -> jax.Array:
        square = jnp.where(jnp.isfinite(bound), bound, 0) ** 2
        log_moment = -0.5 * square
        if df is not None:
            log_moment = log_rising_ratio(df / 2, jnp.array(0.5)) - jnp.log1p(-1 / df)
            log_moment -= (df - 1) / 2 * jnp.log1p(square / df)
        log_share = jnp.where(jnp.isfinite(bound), log_moment - log_chance, impossible())
        return jnp.exp(log_share - 0.5 * LOG_2PI)

    return log_chance, share(lower) - share(upper)


def _under_discrete(factors: Table | Opaque | None, law: DiscreteLaw, rule: Rule) -> jax.Array:
    # Random effects are far from normal given a run of equal outcomes, so the rule is a step finer.
    return log_normal_expectation(
        lambda u: log_total(law, factors, law.root @ u), len(law.root), rule.refinement + 1
    )


def marginal_probabilities(law: DiscreteLaw) -> jax.Array:
    """(level, visit), as the derivative of the log total in a tilt of each level at each visit."""
    histories = len(law.support) ** (law.window - 1)

    def tilted(tilt: jax.Array) -> jax.Array:
        factors = Table(lambda _: jnp.repeat(tilt, histories, axis=0)[..., None])
        return log_expectation(factors, law, _for_moments(len(law.root)))

    return jax.grad(tilted)(jnp.zeros((len(law.support), len(law.codes))))


def marginal_means(law: DensityLaw) -> jax.Array:
    """NaN unless the rule gives the density a total of 1 and agrees with a coarser one."""

    def tilted(tilt: jax.Array, refinement: int) -> jax.Array:
        return log_expectation(None, law.tilted(tilt), Rule(None, refinement))

    zeros, refinement = jnp.zeros(law.width), _for_moments(law.width).refinement
    log_mass, means = jax.value_and_grad(tilted)(zeros, refinement)
    change = means - jax.grad(tilted)(zeros, refinement - 1)
    if law.width > 1:
        return _if_accurate(law, means, log_mass, change, 1e-4)
    # Under vmap a loop is skipped if nobody needs it, as a branch is not.
    return jax.lax.while_loop(
        lambda state: jnp.isnan(state[0][0]) & state[1],
        lambda _: (_subdivided_mean(law), False),
        (_if_accurate(law, means, log_mass, change, 1e-9), True),
    )[0]


def _subdivided_mean(law: DensityLaw) -> jax.Array:
    transport = density_transport(None, law)

    def moments(refinement: int) -> tuple[jax.Array, jax.Array, jax.Array]:
        points, log_weights = subdivided_rule(lambda u: transport(u)[1], refinement)
        latents, log_densities = transport(points[None])
        masses = jnp.exp(log_densities + log_weights)
        shares = masses / masses.sum()
        return jnp.log(masses.sum()), latents @ shares, jnp.abs(latents) @ shares

    # Where there is no mean, as for a Cauchy density, only the absolute one fails to settle.
    (log_mass, mean, absolute), coarser = moments(2), moments(1)
    return _if_accurate(law, mean, log_mass, absolute - coarser[2], 1e-4)


def _if_accurate(
    law: DensityLaw, means: jax.Array, log_mass: jax.Array, change: jax.Array, tolerance: float
) -> jax.Array:
    settled = jnp.abs(change) < 10 * tolerance * law.scale * (means if law.positive else 1)
    return jnp.where((jnp.abs(log_mass) < tolerance) & settled.all(), means, jnp.nan)


def _for_moments(dimensions: int) -> Rule:
    """No fit checks this rule, so it is as fine as is affordable."""
    return Rule(None, {1: 3, 2: 3, 3: 2}.get(dimensions, 1))
