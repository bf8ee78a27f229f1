"""What the centred rules for a custom model's integrals in several dimensions have missed."""

import jax
import jax.numpy as jnp
import numpy as np

from selectlik.engine.blocks import power_of_two_below
from selectlik.engine.chunks import in_chunks
from selectlik.engine.machine import machine
from selectlik.marginalization.modes import unresolved_error
from selectlik.marginalization.transports import density_transport
from selectlik.model.continuous_plan import ContinuousPlan
from selectlik.model.contribution import Contribution, Participant
from selectlik.model.totals import Totals


def _error(kernel: Contribution, theta: jax.Array, participant: Participant) -> jax.Array:
    law = kernel.outcome.condition(theta[: kernel.split], participant.outcome)[1]

    def given(leaves: jax.Array | None) -> jax.Array:
        transport = density_transport(kernel.factors(theta, participant, leaves), law)

        def log_integrand(u: jax.Array) -> jax.Array:
            # The check reaches further than the rule, to where a user's density may overflow.
            return jnp.nan_to_num(transport(u)[1], nan=-jnp.inf, posinf=-jnp.inf, neginf=-jnp.inf)

        return unresolved_error(log_integrand, law.width, kernel.rule.refinement)

    if participant.exits is None:
        return given(None)
    exits = jnp.asarray(participant.exits)
    return jnp.where(exits < 0, 0, jax.vmap(given)(exits)).max()


def unresolved_errors(totals: Totals, theta: np.ndarray) -> tuple[float, float]:
    """The sum of the contributions' errors, and the root of the sum of their squares.

    The second is about the most that they can move an estimate, in standard errors. For a cohort in
    pieces, both are scaled up from its pilot.
    """
    bound, sums = totals.bound, np.zeros(2)
    for plan in totals.plans:
        if not (isinstance(plan, ContinuousPlan) and plan.is_custom):
            continue
        for group in plan.groups:
            if group.dimensions > 1:
                size = power_of_two_below(machine().budget / plan.terms(group, totals.refinement))
                shared = plan.kernel(group, totals.refinement), theta
                errors = in_chunks(_error, shared, plan.participants(group, group.members), size)
                errors = np.where(np.isnan(errors), np.inf, errors)
                sums += np.stack([errors, errors**2]) @ bound.panel.shares[group.members]
    total, squares = sums * bound.people
    return float(total), float(np.sqrt(squares))
