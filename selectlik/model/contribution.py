"""The definition of the likelihood: one participant's contribution."""

import jax
import jax.numpy as jnp
import numpy as np

from selectlik.engine.blocks import pack, power_of_two_below
from selectlik.engine.summation import Part
from selectlik.marginalization.expectation import log_expectation
from selectlik.marginalization.laws import GaussianLaw
from selectlik.model.binding import BoundModel
from selectlik.numerics.pytrees import Array, pytree, static
from selectlik.numerics.quadrature import Rule, rule_for
from selectlik.outcomes.gaussian_kernel import GaussianKernel, Layout
from selectlik.responses.kernel import Integrand, KnownFactors, ResponseKernel

#: Numbers that a block's kernel works on at once, chosen so that they stay in the CPU's cache.
BLOCK_BUDGET = 1 << 16
#: With fewer participants than this, a second device costs more than it saves.
SPREAD_FROM = 2000


@pytree
class Participant:
    """`visit` is that of the factor to integrate, or -1 if there is none."""

    layout: Layout
    values: Array
    known: KnownFactors | None
    visit: Array | None
    integrand: Integrand | None


@pytree
class Contribution:
    """log f(seen) + log g's known factors + log E[g's other factor | seen]."""

    outcome: GaussianKernel
    response: ResponseKernel | None
    rule: Rule | None
    split: int = static()

    @classmethod
    def of(cls, bound: BoundModel, nodes: int) -> "Contribution":
        response = bound.response
        rule = rule_for(response.link, nodes) if response and response.unseen else None
        return cls(bound.outcome.kernel, response.kernel if response else None, rule, bound.split)

    def __call__(self, theta: jax.Array, own: Participant) -> jax.Array:
        total, law = self.outcome.condition(theta[: self.split], own.layout, own.values)
        if self.response is not None and own.known is not None:
            total += self.response.log_known(theta[self.split :], own.known)
        if own.integrand is not None and own.visit is not None:
            total += jnp.where(
                own.visit < 0, 0, self.log_integral(theta, own.visit, own.integrand, law)
            )
        return total

    def log_integral(
        self, theta: jax.Array, visit: Array, integrand: Integrand, law: GaussianLaw
    ) -> jax.Array:
        assert self.response is not None
        factor = self.response.factor(theta[self.split :], visit, integrand)
        return log_expectation(factor, law, self.rule)


def participants_part(
    bound: BoundModel, kernel: Contribution, members: np.ndarray, like: Part | None = None
) -> Part:
    """The members' contributions one by one, in the shapes of `like` if that is given."""
    response = bound.response
    integrated = response if response and response.unseen else None
    participants = Participant(
        layout=bound.outcome.layout(bound.outcomes.seen, bound.latents, members),
        values=bound.outcome.values(bound.outcomes, members),
        known=response.known_factors(members) if response else None,
        visit=integrated.integrated_visit[members] if integrated else None,
        integrand=integrated.integrand(members) if integrated else None,
    )
    width = bound.outcome.form.workspace + len(participants.values)
    size = power_of_two_below(min(BLOCK_BUDGET / width, max(128, bound.count / 4)))
    capacity = like.blocks.capacity if like else None
    blocks = pack(participants, size, spread=bound.count >= SPREAD_FROM, capacity=capacity)
    return Part(kernel, blocks, 0, len(bound.parameters.names))
