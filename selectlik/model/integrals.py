"""Which integral or sum each participant needs, and the few groups that share its shape."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from selectlik.errors import SelectlikError, listing
from selectlik.model.binding import BoundModel
from selectlik.outcomes.bound_gaussian import BoundGaussian
from selectlik.outcomes.protocols import States
from selectlik.responses.bound_events import listed
from selectlik.responses.coarse_factors import CoarseKernel
from selectlik.responses.custom import BoundCustomResponse

#: Up to this many participants, compiling a group costs more than padding its members would.
FEW_PARTICIPANTS = 5000
#: The most terms in one participant's recursion, over states, visits and nodes.
MOST_TERMS = 1 << 22


@dataclass(frozen=True, eq=False)
class Group:
    """Members whose latents are padded to `dimensions`. If `single`, each has at most one factor
    to integrate, an event. If not `integrates`, none has any.
    """

    members: np.ndarray
    dimensions: int
    single: bool = False
    integrates: bool = True


@dataclass(frozen=True, eq=False)
class Plan(ABC):
    bound: BoundModel
    #: Whether the unseen outcomes are to be drawn, and not just summed out.
    completes: bool = False
    #: Whether every discrete outcome needs its states, counts included.
    tabulates: bool = False
    #: Whether, until it is refined, a custom integrand is taken to be smooth with one mode. That is
    #: far quicker, and only for callers that check the result under the next rule.
    provisional: bool = False

    @property
    @abstractmethod
    def groups(self) -> list[Group]: ...

    @property
    @abstractmethod
    def compiles_rule(self) -> bool:
        """Whether a finer rule means other programs, and nodes that are placed adaptively."""

    @property
    @abstractmethod
    def dimensions(self) -> int:
        """Of the largest integral."""

    @abstractmethod
    def kernel(self, group: Group, refinement: int) -> Any:
        """One member's contribution, with the `rule` that it uses."""

    @abstractmethod
    def participants(self, group: Group, members: np.ndarray) -> Any: ...

    @abstractmethod
    def terms(self, group: Group, refinement: int) -> int:
        """About how many numbers one member's integral works on at once."""

    @property
    def is_plain_chain(self) -> bool:
        """Whether a contribution is one forward recursion and nothing else."""
        return False

    @property
    def is_custom(self) -> bool:
        """Whether either component is a user's function of all the outcomes."""
        bound = self.bound
        return bound.model.outcome.opaque or isinstance(bound.response, BoundCustomResponse)

    @property
    def _heavy_tails(self) -> bool:
        return isinstance(self.bound.outcome, BoundGaussian) and self.bound.outcome.heavy_tails

    def _coarse_kernel(self, states: States | None = None) -> CoarseKernel | None:
        if self.bound.outcomes.coarse is None:
            return None
        coarsening = self.bound.model.coarsening
        shares = coarsening.known_shares if coarsening else None
        return CoarseKernel(
            None if shares is None else np.log(shares),
            states.support if states else None,
            len(coarsening.names) if coarsening else 0,
            len(states.support) ** (states.window - 1) if states else 0,
        )

    def can_refine_to(self, refinement: int) -> bool:
        return all(self.terms(group, refinement) <= 4 * MOST_TERMS for group in self.groups)

    def _exit_count(self, group: Group) -> int:
        exits = self.bound.response.possible_exits if self.bound.response else None
        if exits is None or not group.integrates:
            return 0
        return max(exits[:, group.members].sum(0).max(), min(group.dimensions + 1, len(exits)))

    def exits(self, group: Group, members: np.ndarray) -> np.ndarray | None:
        exits = self.bound.response.possible_exits if self.bound.response else None
        count = self._exit_count(group)
        return listed(exits[:, members], count) if exits is not None and count else None

    def _refuse(self, too_many: np.ndarray, need: str, remedy: str) -> None:
        if too_many.any():
            ids = self.bound.panel.ids[too_many]
            raise SelectlikError(f"Participants {listing(ids, len(ids))} need {need}. {remedy}")
