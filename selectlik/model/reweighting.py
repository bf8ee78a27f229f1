"""One cohort under many sets of weights, prepared together and all in one shape."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import jax
import numpy as np

from selectlik.engine.summation import Part, Total
from selectlik.model.continuous_plan import ContinuousPlan
from selectlik.model.totals import Totals


@dataclass(frozen=True, eq=False)
class Reweighting:
    totals: Totals

    def _parts(self, weights: np.ndarray, capacities: list[int] | None) -> list[Part]:
        """Leading axes of `weights` pass through to whatever depends on them."""
        own = self.totals
        plans = tuple(replace(each, bound=each.bound.with_weights(weights)) for each in own.plans)
        pooling = own.pooling and replace(own.pooling, plan=cast(ContinuousPlan, plans[0]))
        everybody = np.ones(own.bound.count, bool)
        return replace(own, plans=plans, pooling=pooling).parts(everybody, capacities)

    @cached_property
    def _capacities(self) -> list[int]:
        """With no spare blocks, which each replicate would have to copy."""
        parts = self._parts(np.ones(self.totals.bound.count), None)
        return [int(each.blocks.filled[0]) for each in parts]

    @cached_property
    def _single(self) -> list[Part]:
        return self._parts(np.ones(self.totals.bound.count), self._capacities)

    def under(self, weights: np.ndarray) -> Iterator[Total]:
        """For each row of (replicate, participant)."""
        leaves, shape = jax.tree.flatten(Total(tuple(self._single)))
        parts = self._parts(weights, self._capacities)
        # Blocks count along the first axis of the items, and the replicates come after them.
        parts = [
            replace(each, blocks=replace(each.blocks, weights=_second(each.blocks.weights)))
            for each in parts
        ]
        stacks = {
            place: np.ascontiguousarray(np.moveaxis(np.asarray(leaf), 1, 0))
            for place, leaf in enumerate(jax.tree.leaves(parts))
            if leaf.ndim > leaves[place].ndim
        }
        for k in range(len(weights)):
            yield jax.tree.unflatten(
                shape, [stacks[j][k] if j in stacks else leaf for j, leaf in enumerate(leaves)]
            )


def _second(weights: jax.Array | np.ndarray) -> np.ndarray:
    return np.moveaxis(np.asarray(weights), 0, weights.ndim - 2)
