"""Integrals over unseen continuous outcomes and shared random effects."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from selectlik.engine.machine import machine
from selectlik.errors import SelectlikError
from selectlik.marginalization.expectation import Rule
from selectlik.marginalization.subdivision import node_count
from selectlik.model.contribution import Contribution, Participant
from selectlik.model.integrals import FEW_PARTICIPANTS, Group, Plan
from selectlik.numerics.quadrature import (
    LINK_NODES,
    MOST_DIMENSIONS,
    cubature,
    link_rule,
    scale_nodes,
)
from selectlik.outcomes.bound_gaussian import BoundGaussian
from selectlik.outcomes.structures import Independent
from selectlik.responses.bound_events import BoundEvents, listed
from selectlik.responses.coarse_factors import Ends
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
    def _coarse(self) -> np.ndarray:
        """The participants who have a value that is known only to lie in an interval."""
        coarse = self.bound.outcomes.coarse
        return np.asarray(coarse.cells.any(0)) if coarse else np.zeros(self.bound.count, bool)

    @cached_property
    def _with_leaves(self) -> bool:
        """Whether coarse values are independent given the effects, and so need no dimensions."""
        bound, coarse = self.bound, self.bound.outcomes.coarse
        if not (coarse and isinstance(bound.outcome, BoundGaussian)):
            return False
        touched = bound.response is not None and bool((bound.response.touched & coarse.cells).any())
        if touched and len(coarse.lower) > 1:
            raise SelectlikError(
                "A response formula cannot hold the true value behind a heaped one. Use last() for "
                "the last value that was recorded, or random()."
            )
        return isinstance(bound.outcome.form.structure, Independent) and not touched

    @cached_property
    def _marked(self) -> np.ndarray:
        """(visit or effect, participant): the latents."""
        bound, response, coarse = self.bound, self.bound.response, self.bound.outcomes.coarse
        cells = response.touched if response else np.zeros_like(bound.outcomes.seen)
        if bound.model.outcome.opaque:
            cells = ~bound.outcomes.seen
        if coarse and not self._with_leaves:
            cells = cells | coarse.cells
        shared = np.isin(bound.outcome.effect_names, response.effects if response else [])
        effects = shared[:, None] & self._integrates
        return np.vstack([cells, effects | (self._coarse & self._with_leaves)])

    @cached_property
    def _has_factors(self) -> np.ndarray:
        """The participants who have something other than intervals to integrate."""
        if self.linear is None or self.bound.model.outcome.opaque:
            needed = self.bound.response is not None or self.bound.model.outcome.opaque
            return np.full(self.bound.count, needed)
        return self.linear.integrates()

    @cached_property
    def _integrates(self) -> np.ndarray:
        return self._has_factors | self._coarse

    @cached_property
    def groups(self) -> list[Group]:
        sizes = self._marked.sum(0)
        integrates = self._integrates
        few = self.bound.count <= FEW_PARTICIPANTS
        self._refuse(
            sizes > MOST_DIMENSIONS,
            f"an integral over more than {MOST_DIMENSIONS} unseen values",
            "Model long absences with Dropout, model fewer visits with at=, or end follow-up "
            "with until=. Censored or rounded values need none with covariance='independent'.",
        )
        single = np.zeros_like(integrates)
        if self.linear and isinstance(self.bound.outcome, BoundGaussian):
            single = self.linear.is_single() & ~self._coarse
            # Their exact method is worth a compilation only if they are a good share.
            single &= 3 * single.sum() >= integrates.sum()
        rest, groups = integrates & ~single, []
        if single.any() and self._heavy_tails and not few:
            # An integral over the scale is too dear to spend on those who have none.
            groups += [Group(np.flatnonzero(single), int(sizes[single].max()), True)]
            if not integrates.all():
                groups += [Group(np.flatnonzero(~integrates), 0, True, False)]
        elif single.any() or not (few and rest.any()):
            simple = Group(
                np.flatnonzero(~rest), int(sizes[single].max(initial=0)), True, bool(single.any())
            )
            groups += [simple] if len(simple.members) else []
        else:
            rest = np.ones_like(rest)
        return groups + (self._by_dimensions(rest, sizes, few) if rest.any() else [])

    def _by_dimensions(self, chosen: np.ndarray, sizes: np.ndarray, few: bool) -> list[Group]:
        top = min(next(k for k in _LARGEST if k >= sizes[chosen].max()), len(self._marked))
        # A custom integral in one dimension has a method of its own, too dear to spend on padding.
        edges = sorted({*(_FEW_EDGES if few else _EDGES), *((0, 1) if self.is_custom else ())})
        edges = [k for k in edges if k < top] + [top]
        places = np.searchsorted(edges, sizes)
        groups = (
            Group(np.flatnonzero(chosen & (places == k)), edge) for k, edge in enumerate(edges)
        )
        return [group for group in groups if len(group.members)]

    def _is_bounded(self, group: Group) -> bool:
        return self.bound.outcomes.coarse is not None and not group.single

    def _nodes_dimensions(self, group: Group) -> int:
        spare = self._is_bounded(group) and not (self._with_leaves or self._has_factors.any())
        return max(group.dimensions - spare, 0)

    def _step(self, group: Group) -> int:
        """Nothing is known of a custom component's shape, and an interval skews the integrand, so
        their rules are a step finer.
        """
        return int(
            self.is_custom or (self._is_bounded(group) and self._nodes_dimensions(group) < 4)
        )

    def _is_irregular(self, group: Group, refinement: int) -> bool:
        assumed_smooth = self.provisional and refinement <= 0
        return self.is_custom and group.dimensions > 0 and not assumed_smooth

    @property
    def compiles_rule(self) -> bool:
        return any(
            (self._heavy_tails and (own.dimensions or self._is_bounded(own)))
            or (self._nodes_dimensions(own) and not own.single)
            for own in self.groups
        )

    @property
    def dimensions(self) -> int:
        return max(1 if each.single else self._nodes_dimensions(each) for each in self.groups)

    def kernel(self, group: Group, refinement: int) -> Contribution:
        response: Any = self.linear.kernel(group.single) if self.linear else None
        if isinstance(self.bound.response, BoundCustomResponse):
            response = CustomKernel(self.bound.response.function, discrete=False)
        smoothed = response and group.single and group.integrates
        grouped = machine().accelerator
        link = link_rule(response.regressions[0].link, refinement, grouped) if smoothed else None
        size = refinement + self._step(group) if self.compiles_rule else 0
        rule = Rule(link, size, self._is_irregular(group, refinement))
        outcome: Any = self.bound.outcome.kernel()
        if self._with_leaves and self._is_bounded(group):
            outcome = replace(outcome, with_leaves=True)
        return Contribution(outcome, response, rule, self.bound.split, self._coarse_kernel())

    def latents(self, group: Group, members: np.ndarray) -> np.ndarray:
        return listed(self._marked[:, members], group.dimensions)

    def participants(self, group: Group, members: np.ndarray) -> Participant:
        bound, latents = self.bound, self.latents(group, members)
        factors: Any = None
        if isinstance(bound.response, BoundCustomResponse):
            factors = bound.response.records(members, latents)
        elif self.linear and group.integrates and self._has_factors.any():
            factors = self.linear.integrands(members, latents, group.single)
        known = self.linear.known(members) if self.linear else None
        outcome = bound.outcome.records(bound.outcomes, members, latents)
        ends, coarse = None, bound.outcomes.coarse
        if coarse and self._is_bounded(group):
            ends = Ends.of(coarse, members, None if self._with_leaves else latents)
        return Participant(outcome, known, factors, self.exits(group, members), ends)

    def terms(self, group: Group, refinement: int) -> int:
        scales = (
            len(scale_nodes(refinement + self._step(group))[0])
            if self._heavy_tails and group.integrates
            else 1
        )
        if group.single:
            return scales * (LINK_NODES if machine().accelerator and group.integrates else 1)
        opaque = self.bound.model.outcome.opaque
        width = (
            sum(self.linear.factor_count(group.dimensions))
            if self.linear and not opaque
            else self.bound.outcome.workspace
        )
        if coarse := self.bound.outcomes.coarse:
            width += 4 * (coarse.lower[..., 0].size if self._with_leaves else group.dimensions)
        nodes = len(cubature(self._nodes_dimensions(group), refinement + self._step(group))[1])
        if group.dimensions == 1 and self._is_irregular(group, refinement):
            scales, nodes = 1, node_count(refinement + self._step(group))
        return scales * nodes * (width + group.dimensions) * max(self._exit_count(group), 1)
