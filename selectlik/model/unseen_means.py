"""The mean of an outcome that was missed, given what was seen and the pattern of being seen."""

from dataclasses import dataclass, replace
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np

from selectlik.engine.blocks import power_of_two_below
from selectlik.engine.chunks import in_chunks
from selectlik.engine.machine import machine
from selectlik.marginalization.draws import Drawn
from selectlik.marginalization.laws import DensityLaw, DiscreteLaw, GaussianLaw, StudentLaw
from selectlik.model.binding import BoundModel
from selectlik.model.contribution import Contribution, Participant
from selectlik.model.likelihood import contributions_of
from selectlik.model.totals import Totals, plan_for


def _expected(each: Contribution, theta: jax.Array, own: Participant) -> jax.Array:
    """A mean is the derivative of the log integral in an exponential tilt."""
    beta = theta[: each.split]
    law = each.outcome.condition(beta, own.outcome)[1]
    slopes = jax.grad(lambda tilt: each.log_integral(theta, own, law.tilted(tilt)))(
        jnp.zeros(law.width)
    )
    if isinstance(law, DiscreteLaw):
        return slopes
    if not isinstance(law, DensityLaw):
        shape: GaussianLaw = law.shape if isinstance(law, StudentLaw) else law
        slopes += shape.mean
    return each.outcome.complete(beta, own.outcome, Drawn(slopes), None)


@dataclass(frozen=True, eq=False)
class UnseenMeans:
    """At one visit, for some of those who missed it."""

    bound: BoundModel
    visit: int
    members: np.ndarray
    refinement: int

    @cached_property
    def _parts(self) -> list[tuple]:
        bound = self.bound
        needed = bound.outcome.needed.copy()
        needed[self.visit, self.members] = True
        outcome = bound.outcome.on(bound.covariates, bound.model.outcome.needs(needed))
        plan, parts = replace(plan_for(replace(bound, outcome=outcome)), tabulates=True), []
        for group in plan.groups:
            if (own := np.isin(self.members, group.members)).any():
                width = outcome.workspace + plan.terms(group, self.refinement)
                size = min(power_of_two_below(machine().budget / width), 2048)
                kernel = jax.device_put(plan.kernel(group, self.refinement))
                parts.append((own, kernel, plan.participants(group, self.members[own]), size))
        return parts

    def __call__(self, theta: np.ndarray) -> np.ndarray:
        means = np.zeros(len(self.members))
        for own, kernel, items, size in self._parts:
            means[own] = in_chunks(_expected, (kernel, theta), items, size)[:, self.visit]
        return means


def missing_in_one_row(unseen: BoundModel, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For participants with one outcome, unseen: its chance of being so, and its mean if it is."""
    unseen = unseen.with_weights(np.ones(unseen.count))
    chances = np.exp(contributions_of(Totals.of(unseen), theta))
    return chances, UnseenMeans(unseen, 0, np.arange(unseen.count), 0)(theta)
