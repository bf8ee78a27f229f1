"""The Gaussian outcome for one participant, as arrays and parameters only."""

import jax
import jax.numpy as jnp

from selectlik.data.design import DesignMap
from selectlik.marginalization.laws import GaussianLaw
from selectlik.numerics.pytrees import Array, pytree, static
from selectlik.outcomes import conditioning
from selectlik.outcomes.covariance import Covariance, CovarianceForm


@pytree
class Timing:
    """What a covariance needs besides its parameters. An entry held elsewhere is None."""

    gaps: Array | None
    effects: Array | None


@pytree
class Layout:
    """All that fixes a participant's covariance and pattern. `latents` are visits, or -1."""

    seen: Array
    latents: Array
    group: Array | None
    timing: Timing


@pytree
class GaussianKernel:
    """y ~ N(X beta, covariance). The parameters are beta, then the covariance's.

    A participant's `values` are their outcomes followed by their design's features. Given the
    layout, the log density is quadratic in them and the law's mean is linear.
    """

    design: DesignMap
    common: Timing
    form: CovarianceForm = static()

    def covariance(self, theta: jax.Array, group: Array | None, own: Timing) -> Covariance:
        gaps = self.common.gaps if own.gaps is None else own.gaps
        effects = self.common.effects if own.effects is None else own.effects
        return self.form.evaluate(theta[len(self.design.membership) :], group, gaps, effects)

    def condition(
        self, theta: jax.Array, layout: Layout, values: Array
    ) -> tuple[jax.Array, GaussianLaw]:
        """The log density of the seen outcomes, and the law of the latents given them."""
        visits = len(layout.seen)
        mean = self.design.predict(theta[: len(self.design.membership)], values[visits:])
        wanted = (layout.latents[:, None] == jnp.arange(visits)).astype(mean.dtype)
        covariance = self.covariance(theta, layout.group, layout.timing)
        log_density, law = conditioning.condition(
            covariance, jnp.subtract(values[:visits], mean), jnp.asarray(layout.seen), wanted
        )
        return log_density, GaussianLaw(law.mean + wanted @ mean, law.covariance)

    def matrices(self, theta: jax.Array, timing: Timing) -> jax.Array:
        """(group, visit, visit)."""
        groups = jnp.arange(self.form.group_count)
        return jax.vmap(lambda group: self.covariance(theta, group, timing).matrix())(groups)

    @jax.jit
    def draw_residuals(
        self, theta: jax.Array, group: Array, timings: Timing, keys: jax.Array
    ) -> jax.Array:
        """(visit, participant), for participants of one group."""

        def draw(timing: Timing, key: jax.Array) -> jax.Array:
            return conditioning.draw(self.covariance(theta, group, timing), key)

        return jax.vmap(draw, in_axes=(-1, 0), out_axes=1)(timings, keys)
