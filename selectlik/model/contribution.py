"""The definition of the likelihood: one participant's contribution."""

from typing import Any

import jax
import jax.numpy as jnp

from selectlik.marginalization.discrete import log_total
from selectlik.marginalization.expectation import Rule, log_expectation
from selectlik.marginalization.laws import Law
from selectlik.numerics.pytrees import Array, pytree, static
from selectlik.numerics.special import IMPOSSIBLE, log1mexp, log_sum_exp
from selectlik.outcomes.protocols import OutcomeKernel


@pytree
class Participant:
    """The data for the outcome, the factors outside the integral, and those inside.

    `exits` lists the visits at which they may have left, padded with -1, if that is in doubt.
    """

    outcome: Any
    known: Any
    factors: Any
    exits: Array | None


@pytree
class Contribution:
    """log f(seen) + log g's known factors + log E[g's other factors | seen]."""

    outcome: OutcomeKernel
    response: Any
    rule: Rule
    split: int = static()

    def __call__(self, theta: jax.Array, own: Participant) -> jax.Array:
        total, law = self.outcome.condition(theta[: self.split], own.outcome)
        if own.known is not None:
            total += self.response.log_known(theta[self.split :], own.known)
        return total + self.log_integral(theta, own.factors, own.exits, law)

    def log_integral(
        self, theta: jax.Array, record: Any, exits: Array | None, law: Law
    ) -> jax.Array:
        def given(leaves: jax.Array | None) -> jax.Array:
            psi = theta[self.split :]
            factors = None if record is None else self.response.factors(psi, record, leaves)
            return log_expectation(factors, law, self.rule)

        if exits is None:
            return given(None)
        return log_sum_exp(jnp.where(exits < 0, IMPOSSIBLE, jax.vmap(given)(jnp.asarray(exits))))


@pytree
class Appearing:
    """-log P(seen at least once), from the record of somebody who is never seen."""

    never: Contribution

    def __call__(self, theta: jax.Array, own: Participant) -> jax.Array:
        return -log1mexp(self.never(theta, own))


@pytree
class ChainBlock:
    """The contributions of a block of discrete chains, with participants as the inner loop.

    With no random effects there are no nodes, so participants can take the nodes' axis. Under vmap
    they would be the outer loop, which is several times slower.
    """

    each: Contribution

    takes_blocks = True

    def __call__(self, theta: jax.Array, block: Participant) -> jax.Array:
        outcome: Any = self.each.outcome
        response, (beta, psi) = self.each.response, jnp.split(theta, [self.each.split])
        factors = None if response is None else response.table(psi, block.factors, None)
        return log_total(outcome.law(beta, block.outcome), factors, jnp.zeros((0, 1)))
