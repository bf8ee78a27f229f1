"""A binary regression's factors for one participant, as arrays and parameters only."""

import jax
import jax.numpy as jnp

from selectlik.data.design import DesignMap
from selectlik.marginalization.factors import EventFactor
from selectlik.numerics.links import Link
from selectlik.numerics.pytrees import Array, pytree, static


@pytree
class KnownFactors:
    """The factors that hold no unseen value: at which visits, and whether the event happened."""

    features: Array
    present: Array
    event: Array


@pytree
class Integrand:
    """A factor whose features are `features + unseen @ loadings`."""

    features: Array
    loadings: Array


@pytree
class ResponseKernel:
    """P(event at visit t) = F(x_t psi), where x_t may hold outcomes."""

    design: DesignMap
    link: Link = static()

    def log_known(self, psi: jax.Array, factors: KnownFactors) -> jax.Array:
        index = jnp.where(factors.present, self.design.predict(psi, factors.features), 0)
        return jnp.where(factors.present, self.link.log_probability(index, factors.event), 0).sum()

    def log_known_at(
        self, psi: jax.Array, visit: Array, event: Array, features: Array
    ) -> jax.Array:
        return self.link.log_probability(self.design.at(psi, visit) @ features, event)

    def factor(self, psi: jax.Array, visit: Array, integrand: Integrand) -> EventFactor:
        by_feature = self.design.at(psi, visit)
        offset, loadings = by_feature @ integrand.features, by_feature @ integrand.loadings.T
        return EventFactor(offset, loadings, self.link)
