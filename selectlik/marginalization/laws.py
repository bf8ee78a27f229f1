"""What an outcome model knows about unseen values, given the seen ones."""

import jax

from selectlik.numerics.pytrees import pytree


@pytree
class GaussianLaw:
    mean: jax.Array
    covariance: jax.Array
