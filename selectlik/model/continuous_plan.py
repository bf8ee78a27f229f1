"""Integrals over unseen continuous outcomes and shared random effects."""

from functools import cached_property
from typing import Any

import numpy as np

from selectlik.marginalization.expectation import Rule
from selectlik.model.contribution import Contribution, Participant
from selectlik.model.integrals import FEW_PARTICIPANTS, Group, Plan
from selectlik.numerics.quadrature import MOST_DIMENSIONS, cubature, link_rule, scale_nodes
from selectlik.outcomes.bound_gaussian import BoundGaussian
from selectlik.responses.bound_events import BoundEvents, listed
from selectlik.responses.custom import BoundCustomResponse, CustomKernel
from selectlik.responses.linear import LinearFactors

#: The dimensions to which groups are padded, and those to which the last group may be.
_EDGES, _FEW_EDGES = (1, 2, 3, 4, 6), (3,)
_LARGEST = (0, 1, 2, 3, 4, 6, 10, 16, MOST_DIMENSIONS)


class ContinuousPlan(Plan):
    @cached_property
    def linear(self) -> LinearFactors | None:
        response = self.bound.response
        names = self.bound.outcome.effect_names
        return LinearFactors(response, names) if isinstance(response, BoundEvents) else None

    @cached_property
    def _marked(self) -> np.ndarray:
        """(visit or effect, participant): the latents."""
        response, names = self.bound.response, self.bound.outcome.effect_names
        shared = np.isin(names, response.effects if response else [])
        effects = np.broadcast_to(shared[:, None], (len(names), self.bound.count))
        return np.vstack([self._latent_cells, effects & self._integrates])

    @cached_property
    def _integrates(self) -> np.ndarray:
        if self.linear is None or self.bound.model.outcome.opaque:
            needed = self.bound.response is not None or self.bound.model.outcome.opaque
            return np.full(self.bound.count, needed)
        return self.linear.integrates()

    @cached_property
    def groups(self) -> list[Group]:
        sizes = self._marked.sum(0)
        integrates = self._integrates
        few = self.bound.count <= FEW_PARTICIPANTS
        self._refuse(
            sizes > MOST_DIMENSIONS,
            f"an integral over more than {MOST_DIMENSIONS} unseen values",
            "Model long absences with Dropout, model fewer visits with at=, or end follow-up "
            "with until=.",
        )
        single = np.zeros_like(integrates)
        if self.linear and isinstance(self.bound.outcome, BoundGaussian):
            single = self.linear.is_single()
            # Their exact method is worth a compilation only if they are a good share.
            single &= 3 * single.sum() >= integrates.sum()
        rest, groups = integrates & ~single, []
        if single.any() or not (few and rest.any()):
            simple = Group(
                np.flatnonzero(~rest), int(sizes[single].max(initial=0)), True, bool(single.any())
            )
            groups += [simple] if len(simple.members) else []
        else:
            rest = np.ones_like(rest)
        return groups + (self._by_dimensions(rest, sizes, few) if rest.any() else [])

    def _by_dimensions(self, chosen: np.ndarray, sizes: np.ndarray, few: bool) -> list[Group]:
        top = min(next(k for k in _LARGEST if k >= sizes[chosen].max()), len(self._marked))
        edges = [k for k in (_FEW_EDGES if few else _EDGES) if k < top] + [top]
        places = np.searchsorted(edges, sizes)
        groups = (
            Group(np.flatnonzero(chosen & (places == k)), edge) for k, edge in enumerate(edges)
        )
        return [group for group in groups if len(group.members)]

    @property
    def _heavy_tails(self) -> bool:
        return isinstance(self.bound.outcome, BoundGaussian) and self.bound.outcome.heavy_tails

    @property
    def compiles_rule(self) -> bool:
        return any(own.dimensions and (self._heavy_tails or not own.single) for own in self.groups)

    @property
    def dimensions(self) -> int:
        return max(1 if each.single else each.dimensions for each in self.groups)

    def kernel(self, group: Group, refinement: int) -> Contribution:
        response: Any = self.linear.kernel(group.single) if self.linear else None
        if isinstance(self.bound.response, BoundCustomResponse):
            response = CustomKernel(self.bound.response.function, discrete=False)
        smoothed = response and group.single and group.integrates
        link = link_rule(response.regressions[0].link, refinement) if smoothed else None
        # Nothing is known of a custom component's shape, so its rule is a step finer.
        rule = Rule(link, refinement + self._is_custom if self.compiles_rule else 0)
        return Contribution(self.bound.outcome.kernel(), response, rule, self.bound.split)

    def latents(self, group: Group, members: np.ndarray) -> np.ndarray:
        return listed(self._marked[:, members], group.dimensions)

    def participants(self, group: Group, members: np.ndarray) -> Participant:
        bound, latents = self.bound, self.latents(group, members)
        factors: Any = None
        if isinstance(bound.response, BoundCustomResponse):
            factors = bound.response.records(members, latents)
        elif self.linear and group.integrates:
            factors = self.linear.integrands(members, latents, group.single)
        known = self.linear.known(members) if self.linear else None
        outcome = bound.outcome.records(bound.outcomes, members, latents)
        return Participant(outcome, known, factors, self.exits(group, members))

    def terms(self, group: Group, refinement: int) -> int:
        scales = (
            len(scale_nodes(refinement + self._is_custom)[0])
            if self._heavy_tails and group.integrates
            else 1
        )
        if group.single:
            return scales
        opaque = self.bound.model.outcome.opaque
        width = (
            sum(self.linear.factor_count(group.dimensions))
            if self.linear and not opaque
            else self.bound.outcome.workspace
        )
        nodes = len(cubature(group.dimensions, refinement + self._is_custom)[1])
        return scales * nodes * (width + group.dimensions) * max(self._exit_count(group), 1)
