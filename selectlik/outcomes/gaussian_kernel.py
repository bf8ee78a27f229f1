"""The Gaussian or Student outcome for one participant, as arrays and parameters only."""

import jax
import jax.numpy as jnp

from selectlik.data.design import DesignMap
from selectlik.marginalization.laws import GaussianLaw, StudentLaw
from selectlik.numerics.pytrees import Array, pytree, static
from selectlik.numerics.special import LOG_2PI, log_rising_ratio
from selectlik.outcomes import conditioning
from selectlik.outcomes.covariance import Covariance, CovarianceForm


@pytree
class Timing:
    """What a covariance needs besides its parameters. An entry held elsewhere is None."""

    gaps: Array | None
    effects: Array | None


@pytree
class Layout:
    """All that fixes a participant's covariance and pattern."""

    seen: Array
    latents: Array
    group: Array | None
    timing: Timing


@pytree
class GaussianRecord:
    """`values` are the outcomes, then the design's features.

    Given the layout, a Gaussian log density is quadratic in them and the law's mean is linear.
    """

    layout: Layout
    values: Array


@pytree
class GaussianKernel:
    """y ~ N(X beta, covariance). The parameters are beta, then the covariance's.

    With `heavy_tails`, log df comes last and y is multivariate t with that matrix as its scale.
    """

    design: DesignMap
    common: Timing
    basis: Array
    form: CovarianceForm = static()
    heavy_tails: bool = static()

    def covariance(self, theta: jax.Array, group: Array | None, own: Timing) -> Covariance:
        gaps = self.common.gaps if own.gaps is None else own.gaps
        effects = self.common.effects if own.effects is None else own.effects
        theta = theta[len(self.design.membership) : len(theta) - self.heavy_tails]
        return self.form.evaluate(theta, group, gaps, self.basis.T @ jnp.asarray(effects))

    def condition(
        self, theta: jax.Array, record: GaussianRecord
    ) -> tuple[jax.Array, GaussianLaw | StudentLaw]:
        """The log density of the seen outcomes, and the law of the latents given them."""
        layout, seen = record.layout, jnp.asarray(record.layout.seen)
        outcomes, features = jnp.split(record.values, [len(seen)])
        mean = self.design.predict(theta[: len(self.design.membership)], features)
        chosen = layout.latents[:, None] == jnp.arange(len(seen) + len(self.basis))
        visits, effects = jnp.split(chosen.astype(mean.dtype), [len(seen)], axis=1)
        distance, logdet, law = conditioning.condition(
            self.covariance(theta, layout.group, layout.timing),
            outcomes - mean,
            seen,
            conditioning.Wanted(visits, effects @ self.basis),
        )
        law, count = GaussianLaw(law.mean + visits @ mean, law.covariance), seen.sum()
        if not self.heavy_tails:
            return -0.5 * (distance + logdet + count * LOG_2PI), law
        df = jnp.exp(theta[-1])
        tails = (df + count) * jnp.log1p(distance / df)
        log_density = log_rising_ratio(df / 2, count / 2) - 0.5 * (tails + logdet + count * LOG_2PI)
        widened = GaussianLaw(law.mean, law.covariance * (df + distance) / (df + count))
        return log_density, StudentLaw(widened, df + count)

    def matrices(self, theta: jax.Array, timing: Timing) -> jax.Array:
        """The outcome's covariance, as (group, visit, visit). NaN if it has none."""
        groups = jnp.arange(self.form.group_count)
        scales = jax.vmap(lambda group: self.covariance(theta, group, timing).matrix())(groups)
        share = 1 - 2 * jnp.exp(-theta[-1]) if self.heavy_tails else 1
        return jnp.where(share > 0, scales / share, jnp.nan)

    @jax.jit
    def draw_residuals(
        self, theta: jax.Array, group: Array, timings: Timing, keys: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """(visit, participant) and (effect, participant), for participants of one group."""

        def draw(timing: Timing, key: jax.Array) -> tuple[jax.Array, jax.Array]:
            residuals, effects = conditioning.draw(self.covariance(theta, group, timing), key)
            half = jnp.exp(theta[-1]) / 2
            scale = (
                (half / jax.random.gamma(jax.random.fold_in(key, 1), half)) ** 0.5
                if self.heavy_tails
                else 1
            )
            return scale * residuals, scale * (self.basis @ effects)

        return jax.vmap(draw, in_axes=(-1, 0), out_axes=1)(timings, keys)
