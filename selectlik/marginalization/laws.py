"""What an outcome model knows about unseen values, given the seen ones.

Functions in laws and factors take and return arrays whose last axis counts quadrature nodes.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax

from selectlik.numerics.pytrees import pytree

Function = Callable[[jax.Array], jax.Array]


@pytree
class Leaves:
    """Every visit's outcome, where they are independent and normal given the latents."""

    offsets: jax.Array
    loadings: jax.Array
    variances: jax.Array

    def means(self, latents: jax.Array) -> jax.Array:
        offsets = self.offsets[:, None]
        return offsets + self.loadings @ latents if len(latents) else offsets


@pytree
class GaussianLaw:
    """A latent with zero variance is padding."""

    mean: jax.Array
    covariance: jax.Array
    leaves: Leaves | None = None

    @property
    def width(self) -> int:
        return len(self.mean)

    def tilted(self, tilt: jax.Array) -> GaussianLaw:
        """Times exp(tilt @ latents), and normalised."""
        return replace(self, mean=self.mean + self.covariance @ tilt)

    def widened(self, factor: jax.Array) -> GaussianLaw:
        leaves = self.leaves and replace(self.leaves, variances=self.leaves.variances * factor)
        return GaussianLaw(self.mean, self.covariance * factor, leaves)


@dataclass(frozen=True)
class StudentLaw:
    """`shape` with its covariance divided by a Gamma(df / 2, rate df / 2) variable."""

    shape: GaussianLaw
    df: jax.Array
    #: Applied to the normal law at each scale.
    tilt: jax.Array | None = None

    @property
    def width(self) -> int:
        return self.shape.width

    def tilted(self, tilt: jax.Array) -> StudentLaw:
        return replace(self, tilt=tilt)

    def given(self, distance: jax.Array, count: jax.Array | int) -> StudentLaw:
        """Once `count` values at that squared distance are seen, if `shape` is conditional too."""
        df = self.df + count
        return StudentLaw(self.shape.widened((self.df + distance) / df), df)


@dataclass(frozen=True)
class DensityLaw:
    """The joint log density of the seen values and the latents, of which some may be padding.

    `centre` and `scale` say roughly where the latents lie, on the log scale if `positive`.
    """

    log_density: Function
    real: jax.Array
    centre: jax.Array
    scale: jax.Array
    positive: bool

    @property
    def width(self) -> int:
        return len(self.real)

    def tilted(self, tilt: jax.Array) -> DensityLaw:
        """Times exp(tilt @ latents)."""
        return replace(self, log_density=lambda latents: self.log_density(latents) + tilt @ latents)


@dataclass(frozen=True)
class Table:
    """Random effects to log terms (state, visit, node).

    A state is the outcome at a visit and at the few before it, as digits with the latest first.
    """

    log_terms: Function


@dataclass(frozen=True)
class Opaque:
    """Any function from one complete vector of outcomes to a log term."""

    log_term: Function


@dataclass(frozen=True)
class DiscreteLaw:
    """Seen and unseen outcomes together, given normal random effects `root @ u`.

    `codes` index `support`, with -1 where unseen. `initial` is the code before the first visit.
    Both have the last axis too: without random effects, it may count participants and not nodes.
    `unseen` lists the visits to enumerate, padded with -1, when there is no chain to follow.
    """

    term: Table | Opaque
    support: jax.Array
    window: int
    codes: jax.Array
    initial: jax.Array
    unseen: jax.Array
    root: jax.Array

    @property
    def width(self) -> int:
        return len(self.codes)

    def tilted(self, tilt: jax.Array) -> DiscreteLaw:
        """Times exp(tilt @ outcomes), with a window of at least 1."""
        if isinstance(self.term, Opaque):
            log_term = self.term.log_term
            return replace(self, term=Opaque(lambda y: log_term(y) + tilt @ y))
        log_terms = self.term.log_terms
        values = self.support.repeat(len(self.support) ** (self.window - 1))
        extra = values[:, None, None] * tilt[:, None]
        return replace(self, term=Table(lambda effects: log_terms(effects) + extra))


Law = GaussianLaw | StudentLaw | DensityLaw | DiscreteLaw
