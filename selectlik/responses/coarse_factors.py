"""A coarsened outcome's factors, as arrays and parameters only."""

import jax
import jax.numpy as jnp
import numpy as np

from selectlik.data.outcome_values import Coarse
from selectlik.marginalization.factors import Intervals, Product
from selectlik.marginalization.laws import Table
from selectlik.numerics.constraints import Shares
from selectlik.numerics.pytrees import Array, pytree, static
from selectlik.numerics.special import impossible, log_sum_exp


@pytree
class Ends:
    """(option, value). With several options, `mixed` marks the values that were coarsened."""

    lower: Array | None
    upper: Array
    possible: Array | None
    mixed: Array | None

    @classmethod
    def of(cls, coarse: Coarse, members: np.ndarray, latents: np.ndarray | None) -> Ends:
        """For each visit or, if they are listed, for each latent."""
        own = coarse.select(members)
        if len(own.lower) > 1:
            return cls(own.lower, own.upper, own.possible, own.cells)
        if latents is None:
            return cls(own.lower if coarse.has_lower else None, own.upper, None, None)
        is_visit = (latents >= 0) & (latents < len(own.cells))
        lower, upper = (
            np.where(is_visit, np.take_along_axis(ends[0], latents * is_visit, 0), blank)[None]
            for ends, blank in ((own.lower, -np.inf), (own.upper, np.inf))
        )
        return cls(lower, upper, None, None)


@pytree
class CoarseKernel:
    """The options' log probabilities are `known`, or come from the last `estimated` parameters.

    A count has a `support`, and that many `histories` for each of its values in a state.
    """

    known: Array | None
    support: Array | None
    estimated: int = static()
    histories: int = static()

    def log_weights(self, theta: jax.Array, ends: Ends) -> jax.Array | None:
        if ends.possible is None or ends.mixed is None:
            return None
        shares = self.known
        if shares is None:
            shares = Shares(self.estimated).log_all(theta[len(theta) - self.estimated :])
        return jnp.where(ends.possible, jnp.where(ends.mixed, shares[:, None], 0), impossible())

    def factors(
        self, theta: jax.Array, ends: Ends, others: Product | Table | None
    ) -> Intervals | Table:
        lower, upper = jax.tree.map(jnp.asarray, (ends.lower, ends.upper))
        log_weights = self.log_weights(theta, ends)
        if self.support is None:
            assert not isinstance(others, Table)
            return Intervals(lower, upper, log_weights, others)
        values = self.support[:, None, None]
        inside = (lower < values) & (values < upper)
        table = log_sum_exp(
            jnp.where(inside, 0.0 if log_weights is None else log_weights, impossible()), 1
        )
        table = jnp.repeat(table, self.histories, axis=0)[..., None]
        if isinstance(others, Table):
            return Table(lambda effects: table + others.log_terms(effects))
        return Table(lambda _: table)
