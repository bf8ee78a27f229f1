"""The summed log-likelihood of a cohort or of a subsample, by the fastest exact route."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from selectlik.engine.summation import Part, Total
from selectlik.errors import SelectlikError
from selectlik.model.binding import BoundModel
from selectlik.model.contribution import Contribution, participants_part
from selectlik.model.pooling import Pooling
from selectlik.numerics.quadrature import MOST_NODES, Rule, rule_for


@dataclass(frozen=True, eq=False)
class Totals:
    bound: BoundModel
    nodes: int

    def __post_init__(self) -> None:
        if not (isinstance(self.nodes, int) and 2 <= self.nodes <= MOST_NODES // 2):
            raise SelectlikError(f"nodes= must be a whole number from 2 to {MOST_NODES // 2}.")

    @cached_property
    def kernel(self) -> Contribution:
        return jax.device_put(Contribution.of(self.bound, self.nodes))

    @cached_property
    def pooling(self) -> Pooling | None:
        return Pooling.of(self.bound)

    @cached_property
    def participants(self) -> Part:
        return participants_part(self.bound, self.kernel, np.arange(self.bound.count))

    @cached_property
    def cohort(self) -> Total:
        if self.pooling is None:
            return Total((self.participants,))
        return Total(self.pooling.parts(self.kernel, np.arange(self.bound.count)))

    def subsample(self, members: np.ndarray) -> Total:
        """In the cohort's shapes, so that it needs no compilation of its own."""
        if self.pooling is None:
            return Total((participants_part(self.bound, self.kernel, members, self.participants),))
        return Total(self.pooling.parts(self.kernel, members, self.cohort.parts))

    def with_nodes(self, nodes: int) -> Total:
        """The cohort's total under another quadrature rule, again in the same shapes."""
        assert self.bound.response is not None
        rule = jax.device_put(rule_for(self.bound.response.link, nodes))

        def is_rule(node: Any) -> bool:
            return isinstance(node, Rule)

        return jax.tree.map(
            lambda node: rule if is_rule(node) else node, self.cohort, is_leaf=is_rule
        )
