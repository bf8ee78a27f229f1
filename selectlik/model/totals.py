"""The summed log-likelihood of a cohort or of a subsample, by the fastest exact route."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from selectlik.engine.blocks import Kernel, pack, staggered
from selectlik.engine.hosts import host_count, host_number
from selectlik.engine.machine import machine
from selectlik.engine.streaming import Streamed, Sum, sum_of
from selectlik.engine.summation import Part, Total
from selectlik.errors import SelectlikError
from selectlik.model.binding import BoundModel
from selectlik.model.continuous_plan import ContinuousPlan
from selectlik.model.contribution import Appearing, ChainBlock
from selectlik.model.discrete_plan import DiscretePlan
from selectlik.model.integrals import Group, Plan
from selectlik.model.pooling import Pooling
from selectlik.model.threshold_plan import ThresholdPlan
from selectlik.numerics.precision import in_float32
from selectlik.numerics.quadrature import COARSEST, FINEST, LinkRule
from selectlik.responses.bound_threshold import BoundThreshold


def plan_for(bound: BoundModel) -> Plan:
    if isinstance(bound.response, BoundThreshold):
        return ThresholdPlan(bound)
    return DiscretePlan(bound) if bound.outcomes.discrete else ContinuousPlan(bound)


@dataclass(frozen=True, eq=False)
class Totals:
    """`plans` has a second one, for the chance of being sampled, if that is conditioned on.

    A `penalty`, such as a log prior, is added once to the cohort's sum.
    """

    plans: tuple[Plan, ...]
    pooling: Pooling | None
    refinement: int
    penalty: Kernel | None = None
    #: The sum under the next coarser rule, if only the link's nodes differ from it.
    coarser: Sum | None = None

    @classmethod
    def of(
        cls,
        bound: BoundModel,
        refinement: int = 0,
        penalty: Kernel | None = None,
        *,
        provisional: bool = False,
    ) -> Totals:
        """See `Plan.provisional`."""
        if not (isinstance(refinement, int) and COARSEST <= refinement < FINEST):
            raise SelectlikError(
                f"refinement= must be a whole number from {COARSEST} to {FINEST - 1}."
            )
        entry = bound.never_seen() if bound.model.conditions_on_appearing else bound.in_window()
        plans = tuple(
            replace(plan_for(each), provisional=provisional) for each in (bound, entry) if each
        )
        return cls(plans, Pooling.of(plans[0]), refinement, penalty)

    @property
    def bound(self) -> BoundModel:
        return self.plans[0].bound

    @property
    def compiles_rule(self) -> bool:
        return any(plan.compiles_rule for plan in self.plans)

    @cached_property
    def is_exact(self) -> bool:
        return not self.compiles_rule and self._link_rule(self.refinement) is None

    @property
    def dimensions(self) -> int:
        return max(plan.dimensions for plan in self.plans)

    @property
    def is_provisional(self) -> bool:
        """Whether `finer` takes some integrals by another method."""
        return self.refinement <= 0 and any(
            plan.provisional and plan.is_custom and group.dimensions == 1
            for plan, group in self._groups()
            if isinstance(plan, ContinuousPlan)
        )

    @property
    def can_refine(self) -> bool:
        finer = self.refinement + 1
        return finer <= FINEST and all(plan.can_refine_to(finer) for plan in self.plans)

    @cached_property
    def finer(self) -> Totals:
        coarser = None if self.compiles_rule else self.cohort
        refinement = 1 if self.is_provisional else self.refinement + 1
        return replace(self, refinement=refinement, coarser=coarser)

    @cached_property
    def participants(self) -> list[tuple[Part, np.ndarray]]:
        """Parts with an item for each participant, and whose items they are."""
        return [
            (self._part(plan, group, group.members), group.members)
            for plan, group in self._groups()
        ]

    @cached_property
    def entries(self) -> list[tuple[Part, np.ndarray]]:
        """As `participants`, for -log P(being in the sample) alone."""
        return [
            (self._part(plan, group, group.members), group.members)
            for plan, group in self._groups()[len(self.plans[0].groups) :]
        ]

    @cached_property
    def cohort(self) -> Sum:
        if self.coarser is not None:
            rule = jax.device_put(self._link_rule(self.refinement))
            return jax.tree.map(
                lambda node: rule if _is_rule(node) else node, self.coarser, is_leaf=_is_rule
            )
        if (pieces := self.bound.pieces) is None:
            return sum_of((*self._everybody(), *self.penalties(1)))
        provisional = self.plans[0].provisional
        each = pieces.map(
            self.bound,
            lambda own: Totals.of(own, self.refinement, provisional=provisional)._everybody(),
        )
        penalties = self.penalties(float(host_number() == 0))
        return Streamed((*itertools.chain(*each), *penalties), host_count() > 1)

    @cached_property
    def rough(self) -> Sum | None:
        """The cohort in float32, if that is in use."""
        if machine().precision == "float32" and self.plans[0].is_custom:
            raise SelectlikError(
                "precision='float32' does not take custom components: JAX would go on using their "
                "constants in float32."
            )
        return roughened(self.cohort)

    def _everybody(self) -> list[Part]:
        if self.pooling is None:
            return [part for part, _ in self.participants]
        return self.parts(np.ones(self.bound.count, bool), None)

    def penalties(self, share: float) -> list[Part]:
        if self.penalty is None:
            return []
        once = pack(np.zeros(1), 1, spread=False, weights=np.array([share]), capacity=1)
        return [Part(jax.device_put(self.penalty), once, 0, len(self.bound.parameters.names))]

    def subsample(self, size: int) -> tuple[Sum, int]:
        """A random one, and its people. On a CPU it has the cohort's shapes, so that it needs no
        compilation.
        """
        bound = self.bound
        # A pilot is a sample already, so a small one is taken whole.
        chosen = np.full(bound.count, bound.count <= 2 * size)
        if chosen.all() or not (bound.dependence or len(bound.starts) > 1):
            order = np.arange(bound.count)
        else:
            # The sample decides which maxima are found, so ids and rows must not decide the sample.
            order = bound.order
        if not chosen.all():
            chosen[order[np.random.default_rng(0).choice(bound.count, size, replace=False)]] = True
        for _, group in self._groups():
            if not chosen[group.members].any():
                chosen[order[np.isin(order, group.members).argmax()]] = True
        capacities = None
        if not (bound.pieces or machine().accelerator) and isinstance(self.cohort, Total):
            capacities = [part.blocks.capacity for part in self.cohort.parts]
        share = bound.panel.shares @ chosen * bound.panel.people / bound.people
        parts = *self.parts(chosen, capacities), *self.penalties(share)
        return sum_of(parts), round(bound.panel.tally(chosen))

    def parts(self, chosen: np.ndarray, capacities: list[int] | None) -> list[Part]:
        """Without the penalty."""
        parts = self.pooling.parts(chosen, self.refinement, capacities) if self.pooling else []
        for plan, group in self._groups()[len(self.plans[0].groups) if self.pooling else 0 :]:
            capacity = capacities[len(parts)] if capacities else None
            parts.append(self._part(plan, group, group.members[chosen[group.members]], capacity))
        return parts

    def _groups(self) -> list[tuple[Plan, Group]]:
        return [(plan, group) for plan in self.plans for group in plan.groups]

    def _link_rule(self, refinement: int) -> LinkRule | None:
        return self.plans[0].kernel(self.plans[0].groups[0], refinement).rule.link

    def _part(
        self, plan: Plan, group: Group, members: np.ndarray, capacity: int | None = None
    ) -> Part:
        bound, kernel = self.bound, plan.kernel(group, self.refinement)
        width = bound.outcome.workspace + plan.terms(group, self.refinement)
        size = staggered(machine().block_size(width, max(128, bound.count / 4)), len(members))
        blocks = pack(
            plan.participants(group, members),
            size,
            spread=bound.count * width >= 2 * machine().budget,
            weights=None if bound.panel.weights is None else bound.panel.weights[..., members],
            capacity=capacity,
        )
        own: Kernel = kernel
        if plan is not self.plans[0]:
            own = Appearing(kernel, excluded=bound.window is None)
        elif size > 1 and plan.is_plain_chain:
            own = ChainBlock(kernel)
        return Part(jax.device_put(own), blocks, 0, len(bound.parameters.names))


def roughened(total: Sum) -> Sum | None:
    return in_float32(total) if machine().precision == "float32" else None


def _is_rule(node: Any) -> bool:
    return isinstance(node, LinkRule)
