"""Draws of what was not seen, given what was and the pattern of being seen."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from selectlik.data.long_form import long_frame, one_row_per_person
from selectlik.data.weights import arrange_weighted
from selectlik.engine.blocks import Blocks, mapped, pack, power_of_two_below
from selectlik.engine.machine import machine
from selectlik.errors import SelectlikError, listing
from selectlik.marginalization.draws import draw_tilted
from selectlik.model.binding import BoundModel
from selectlik.model.contribution import Contribution, Participant
from selectlik.model.new_data import arrange_like
from selectlik.model.reading import read_covariates, read_outcomes
from selectlik.model.regimes import RegimeCompletion, regimes
from selectlik.model.totals import plan_for
from selectlik.numerics.pytrees import pytree
from selectlik.responses.bound_threshold import BoundThreshold

#: About how many numbers a draw works on, for each of its dimensions.
_PROPOSALS = 32
_SPREAD_FROM = 5000


def spelled_out(bound: BoundModel) -> BoundModel:
    """The same cohort with a row for every person and due visit, and covariates at all of them."""
    weights = bound.design.sampling.sampling_weights if bound.design else None
    if bound.panel.frequencies is not None:
        bound = _rebound(bound, one_row_per_person(bound.panel), weights)
    if (bound.panel.due & (bound.panel.rows < 0)).any():
        frame = long_frame(bound.covariates, bound.model.outcome.variable.variables[0])[0]
        bound = _rebound(bound, frame, weights)
    needed = bound.model.outcome.needs(bound.panel.due)
    return replace(bound, outcome=bound.outcome.on(bound.covariates, needed))


def _rebound(bound: BoundModel, frame: Any, sampling_weights: str | None) -> BoundModel:
    panel = arrange_weighted(lambda own: arrange_like(bound, own), frame, None, sampling_weights)
    outcomes = read_outcomes(bound.model, panel).outcomes
    return bound.on(read_covariates(bound.model, panel, outcomes.seen), outcomes)


@pytree
class Completion:
    """One participant's complete outcomes."""

    contribution: Contribution

    def __call__(
        self, shared: tuple[jax.Array, jax.Array], item: tuple[Participant, jax.Array]
    ) -> jax.Array:
        (theta, key), (own, place), each = shared, item, self.contribution
        beta, keys = theta[: each.split], jax.random.split(jax.random.fold_in(key, place), 3)
        law, leaves = each.outcome.condition(beta, own.outcome)[1], None
        if own.exits is not None:
            chosen = jax.random.categorical(keys[0], each.by_exit(theta, own, law))
            leaves = jnp.asarray(own.exits)[chosen]
        drawn = draw_tilted(each.factors(theta, own, leaves), law, keys[1], each.rule)
        return each.outcome.complete(beta, own.outcome, drawn, keys[2])


@dataclass(frozen=True, eq=False)
class Completer:
    """For a model that is `spelled_out`. `correlation` is that of two potential outcomes."""

    bound: BoundModel
    refinement: int
    correlation: float

    @cached_property
    def wanted(self) -> np.ndarray:
        """The cells that are drawn: each visit's or, under `Assignment`, each treatment's."""
        bound, response = self.bound, self.bound.response
        if bound.model.treatment and isinstance(response, BoundThreshold):
            return ~(bound.outcomes.seen & np.stack([~response.chosen, response.chosen]))
        return bound.panel.due & ~bound.outcomes.exact

    @cached_property
    def _parts(self) -> list[tuple[Callable, Blocks, np.ndarray]]:
        bound, lacking = self.bound, np.asarray(self.wanted.any(0))
        if isinstance(bound.response, BoundThreshold):
            return [self._of_regimes(bound.response, np.flatnonzero(lacking))] * bool(lacking.any())
        plan, parts = replace(plan_for(bound), completes=True), []
        for group in plan.groups:
            if len(members := group.members[lacking[group.members]]):
                width = bound.outcome.workspace + _PROPOSALS * (group.dimensions + 1)
                width += plan.terms(group, self.refinement)
                kernel = Completion(plan.kernel(group, self.refinement))
                parts.append(_part(kernel, plan.participants(group, members), members, width))
        return parts

    def _of_regimes(self, response: BoundThreshold, members: np.ndarray) -> tuple:
        bound, outcomes = self.bound, self.bound.outcomes
        kernels, candidates = zip(
            *regimes(bound.model, bound.outcome, response, outcomes, bound.panel.due), strict=True
        )
        items = candidates, response.chosen, outcomes.seen[0], outcomes.values[0]
        own = jax.tree.map(lambda leaf: leaf.take(members, -1), items)
        return _part(
            RegimeCompletion(kernels, np.array(self.correlation)), own, members, 4 * _PROPOSALS
        )

    def draw(self, theta: np.ndarray, key: jax.Array) -> np.ndarray:
        """On the modelled scale, in the shape of `wanted`."""
        values = np.broadcast_to(self.bound.outcomes.values, self.wanted.shape).copy()
        for kernel, blocks, members in self._parts:
            drawn = mapped(kernel, (theta, key), blocks, len(members))[1].T
            values[:, members] = np.where(self.wanted[:, members], drawn, values[:, members])
        if not np.isfinite(values).all():
            ids = self.bound.panel.ids[~np.isfinite(values).all(0)]
            raise SelectlikError(
                f"Participants {listing(ids, len(ids))} have no finite imputation under a draw of "
                "the parameters, which are too uncertain. Use a posterior with tighter priors."
            )
        return values


def _part(
    kernel: Any, items: Any, members: np.ndarray, width: int
) -> tuple[Callable, Blocks, np.ndarray]:
    size = power_of_two_below(min(machine().budget / width, max(128, len(members) / 4)))
    blocks = pack((items, members), size, spread=len(members) >= _SPREAD_FROM)
    return jax.device_put(kernel), blocks, members
