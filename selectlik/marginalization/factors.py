"""The parts of a response model's probability that depend on unseen values."""

import jax

from selectlik.numerics.links import Link
from selectlik.numerics.pytrees import pytree, static


@pytree
class EventFactor:
    """The probability F(offset + loadings @ unseen) of an event that happened."""

    offset: jax.Array
    loadings: jax.Array
    link: Link = static()
