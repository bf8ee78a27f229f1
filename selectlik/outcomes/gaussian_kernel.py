"""The Gaussian or Student outcome for one participant, as arrays and parameters only."""

import jax
import jax.numpy as jnp

from selectlik.data.design import DesignMap
from selectlik.engine.programs import jit
from selectlik.marginalization.draws import Drawn
from selectlik.marginalization.laws import GaussianLaw, Leaves, StudentLaw
from selectlik.numerics.pytrees import Array, pytree, static
from selectlik.numerics.special import LOG_2PI, log_rising_ratio
from selectlik.outcomes import conditioning
from selectlik.outcomes.covariance import Covariance, CovarianceForm
from selectlik.outcomes.protocols import Location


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
    `with_leaves` is for independent residuals, and needs every random effect among the latents.
    """

    design: DesignMap
    common: Timing
    basis: Array
    form: CovarianceForm = static()
    heavy_tails: bool = static()
    with_leaves: bool = static(default=False)

    def covariance(self, theta: jax.Array, group: Array | None, own: Timing) -> Covariance:
        gaps = self.common.gaps if own.gaps is None else own.gaps
        theta = theta[len(self.design.membership) : len(theta) - self.heavy_tails]
        return self.form.evaluate(theta, group, gaps, self.basis.T @ self._effects(own))

    def _effects(self, own: Timing) -> jax.Array:
        return jnp.asarray(self.common.effects if own.effects is None else own.effects)

    def condition(
        self, theta: jax.Array, record: GaussianRecord
    ) -> tuple[jax.Array, GaussianLaw | StudentLaw]:
        """The log density of the seen outcomes, and the law of the latents given them."""
        layout, seen = record.layout, jnp.asarray(record.layout.seen)
        outcomes, mean = self._values_and_mean(theta, record)
        visits, effects = self._latents(layout)
        covariance = self.covariance(theta, layout.group, layout.timing)
        distance, logdet, law = conditioning.condition(
            covariance, outcomes - mean, seen, conditioning.Wanted(visits, effects @ self.basis)
        )
        leaves = None
        if self.with_leaves:
            leaves = Leaves(mean, (effects @ self._effects(layout.timing)).T, covariance.sigma**2)
        law, count = GaussianLaw(law.mean + visits @ mean, law.covariance, leaves), seen.sum()
        if not self.heavy_tails:
            return -0.5 * (distance + logdet + count * LOG_2PI), law
        df = jnp.exp(theta[-1])
        tails = (df + count) * jnp.log1p(distance / df)
        log_density = log_rising_ratio(df / 2, count / 2) - 0.5 * (tails + logdet + count * LOG_2PI)
        return log_density, StudentLaw(law, df).given(distance, count)

    def complete(
        self, theta: jax.Array, record: GaussianRecord, drawn: Drawn, key: jax.Array | None
    ) -> jax.Array:
        layout, seen, df = record.layout, jnp.asarray(record.layout.seen), self.df(theta)
        (outcomes, mean), (visits, effects) = (
            self._values_and_mean(theta, record),
            self._latents(layout),
        )

        def widening(distance: jax.Array) -> jax.Array | float:
            return 1.0 if df is None else drawn.widening * (df + distance) / (df + seen.sum())

        if drawn.cells is not None and not layout.latents.size:
            return drawn.cells
        values = mean + conditioning.complete(
            self.covariance(theta, layout.group, layout.timing),
            outcomes - mean,
            seen,
            conditioning.Wanted(visits, effects @ self.basis),
            drawn.latents - visits @ mean,
            widening,
            key,
        )
        # A latent is put back exactly, so that it stays inside its interval.
        rest = values if drawn.cells is None else drawn.cells
        return jnp.where(visits.any(0), drawn.latents @ visits, rest)

    def solve(self, theta: jax.Array, layout: Layout, columns: jax.Array) -> jax.Array:
        """The inverse of the seen outcomes' covariance, times (visit, column)."""
        covariance = self.covariance(theta, layout.group, layout.timing)
        nothing = conditioning.Wanted(*self._latents(layout))
        solve = conditioning.solver(covariance, columns[:, 0], jnp.asarray(layout.seen), nothing)[0]
        return jax.vmap(solve, 1, 1)(columns)

    def _values_and_mean(
        self, theta: jax.Array, record: GaussianRecord
    ) -> tuple[jax.Array, jax.Array]:
        values, features = jnp.split(record.values, [len(record.layout.seen)])
        return values, self.design.predict(theta[: len(self.design.membership)], features)

    def _latents(self, layout: Layout) -> list[jax.Array]:
        """Indicators of each latent's visit, and of its random effect."""
        chosen = layout.latents[:, None] == jnp.arange(len(layout.seen) + len(self.basis))
        return jnp.split(chosen.astype(float), [len(layout.seen)], axis=1)

    def location(self, theta: jax.Array, record: GaussianRecord) -> Location:
        scale = self.covariance(theta, record.layout.group, record.layout.timing).scales()
        return Location(*self._values_and_mean(theta, record), scale, self.df(theta))

    def df(self, theta: jax.Array) -> jax.Array | None:
        return jnp.exp(theta[-1]) if self.heavy_tails else None

    def matrices(self, theta: jax.Array, timing: Timing) -> jax.Array:
        """The outcome's covariance, as (group, visit, visit). NaN if it has none."""
        groups = jnp.arange(self.form.group_count)
        scales = jax.vmap(lambda group: self.covariance(theta, group, timing).matrix())(groups)
        share = 1 - 2 * jnp.exp(-theta[-1]) if self.heavy_tails else 1
        return jnp.where(share > 0, scales / share, jnp.nan)

    @jit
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
