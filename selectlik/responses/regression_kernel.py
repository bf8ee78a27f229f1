"""One event regression, as arrays and parameters only."""

import jax
import jax.numpy as jnp

from selectlik.data.design import Design, DesignMap
from selectlik.numerics.links import Link
from selectlik.numerics.pytrees import Array, pytree, static
from selectlik.responses.bound_events import BoundEvents


@pytree
class Cells:
    """One participant's features, the visits that have a factor, and those with the event."""

    features: Array
    present: Array
    events: Array


@pytree
class RegressionKernel:
    """P(event at visit t) = F(x_t psi), with psi starting at `first` in the response's vector."""

    design: DesignMap
    link: Link = static()
    leaving: bool = static()
    first: int = static()

    @classmethod
    def each_of(
        cls, bound: BoundEvents, designs: list[Design] | None = None
    ) -> tuple[RegressionKernel, ...]:
        designs = designs or [each.design for each in bound.regressions]
        return tuple(
            cls(design.map, each.link, each.events.leaving, span.start)
            for (each, span), design in zip(bound.spans, designs, strict=True)
        )

    def own(self, psi: jax.Array) -> jax.Array:
        return psi[self.first : self.first + len(self.design.membership)]

    def masks(
        self,
        present: Array,
        events: Array,
        visits: Array | None = None,
        leaves: Array | None = None,
    ) -> tuple[jax.Array, jax.Array]:
        """Which factors there are and which are events, if the participant `leaves` at a visit."""
        if leaves is not None and visits is not None:
            present = present & (visits < leaves + self.leaving)
            events = visits == leaves if self.leaving else events
        return jnp.asarray(present), jnp.asarray(events)

    def log_factor_at(
        self, psi: jax.Array, visit: Array, event: Array, features: Array
    ) -> jax.Array:
        """`features` leave out the first, which is the constant 1."""
        by_feature = self.design.at(self.own(psi), visit)
        return self.link.log_probability(by_feature[0] + by_feature[1:] @ features, event)
