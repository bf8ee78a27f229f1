"""A shortcut to the sum of Gaussian contributions, for cohorts that fall into few strata.

A stratum's members share a layout, so its log density is a quadratic in their values and sums
exactly over a few anchors. The law of a member's latents is interpolated, also exactly, from the
anchors' laws. What remains for each participant is the response's own factors.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from selectlik.engine.blocks import pack, power_of_two_below
from selectlik.engine.machine import machine
from selectlik.engine.summation import Part
from selectlik.model.continuous_plan import ContinuousPlan
from selectlik.model.integrals import Group, Plan
from selectlik.model.pooled_kernels import KnownChunk, KnownSum, Members, Stratum, StratumSum
from selectlik.numerics.anchors import anchors_of, positions_among
from selectlik.outcomes.bound_gaussian import BoundGaussian
from selectlik.responses.custom import BoundCustomResponse
from selectlik.responses.regression import EventRegression

_SMALLEST_CHUNK, _LARGEST_CHUNK = 32, 4096
#: With less work than this many participants' single integrals, a second device does not pay.
_SPREAD_FROM = 20_000


@dataclass(frozen=True, eq=False)
class Pooling:
    plan: ContinuousPlan
    outcome: BoundGaussian
    strata: np.ndarray
    stratum_count: int

    @classmethod
    def of(cls, plan: Plan) -> Pooling | None:
        """None if the model is not Gaussian, or there are too many strata for pooling to pay."""
        bound, outcome = plan.bound, plan.bound.outcome
        if not (isinstance(plan, ContinuousPlan) and isinstance(outcome, BoundGaussian)):
            return None
        if (
            outcome.heavy_tails
            or bound.outcomes.coarse
            or isinstance(bound.response, BoundCustomResponse)
        ):
            return None
        anchors = len(outcome.values(bound.outcomes, np.arange(1))) + 1
        most = min(bound.count / 2, max(2048, 2 * bound.count) / anchors)
        everybody = np.arange(bound.count)
        layout = outcome.layout(bound.outcomes.seen, np.zeros((0, bound.count)), everybody)
        keys = jax.tree.leaves((layout, plan.linear.pattern() if plan.linear else []))
        strata = strata_of(keys, most)
        return None if strata is None else cls(plan, outcome, strata, int(strata.max()) + 1)

    def parts(
        self, chosen: np.ndarray, refinement: int, capacities: list[int] | None
    ) -> list[Part]:
        plan, bound = self.plan, self.plan.bound
        parts: list[Part] = []
        total = len(bound.parameters.names)
        chunk = np.clip(bound.count / max(self.stratum_count, 16), _SMALLEST_CHUNK, _LARGEST_CHUNK)

        def add(kernel: Any, items: Any, size: float, work: int, first: int) -> None:
            capacity = capacities[len(parts)] if capacities else None
            spread = bound.count * work >= _SPREAD_FROM
            size = power_of_two_below(size)
            blocks = pack(items, size, spread=spread, capacity=capacity, chunks=True)
            parts.append(Part(jax.device_put(kernel), blocks, first, total))

        for group in plan.groups:
            terms = plan.terms(group, refinement)
            # An adaptive integral is too dear to spend on padding, so its chunks are short.
            own_chunk = power_of_two_below(
                chunk if group.single else min(chunk / 8, machine().budget / terms)
            )
            strata = self._strata(group, group.members[chosen[group.members]], own_chunk)
            values, anchors, _ = strata.anchors.shape[-3:]
            width = self.outcome.form.workspace + values * anchors
            width += own_chunk * (anchors + terms) * group.integrates
            size = machine().block_size(width, max(8, self.stratum_count / 4))
            add(StratumSum(plan.kernel(group, refinement)), strata, size, terms, 0)
        if plan.linear:
            chunk, members = 2 * power_of_two_below(chunk), np.flatnonzero(chosen)
            # Once a visit fills a long chunk, one chunk at a time is faster than several together.
            chunk, size = (max(chunk, 512), 1) if chunk > 64 else (chunk, 2048 // chunk)
            for regression, kernel in zip(
                plan.linear.bound.regressions, plan.linear.kernel(False).regressions, strict=True
            ):
                known = self._known(regression, members, chunk)
                if machine().accelerator:
                    size = int(machine().budget / (chunk + known.features[..., 0].size))
                add(KnownSum(kernel), known, size, 1, bound.split)
        return parts

    def _weights(self, members: np.ndarray) -> np.ndarray | None:
        weights = self.plan.bound.panel.weights
        return None if weights is None else weights[..., members]

    def _strata(self, group: Group, members: np.ndarray, chunk: int) -> Stratum:
        outcomes, labels, pieces = self.plan.bound.outcomes, self.strata[members], []
        order = np.argsort(labels, kind="stable")
        for own in np.split(members[order], np.flatnonzero(np.diff(labels[order])) + 1):
            values, weights = self.outcome.values(outcomes, own), self._weights(own)
            anchors = anchors_of(values, weights)
            chunks = self._members(group, own, anchors, values, chunk) if group.integrates else None
            first = own[:1].repeat(chunks.shares.shape[-1] if chunks else 1)
            weight = np.asarray(len(own) if weights is None else weights.sum(-1))[..., None]
            pieces.append(
                Stratum(
                    self.outcome.layout(outcomes.seen, self.plan.latents(group, first), first),
                    np.broadcast_to(anchors[..., None], (*anchors.shape, len(first))),
                    weight / anchors.shape[-1] * (np.arange(len(first)) == 0),
                    chunks,
                )
            )
        return _joined(pieces)

    def _members(
        self, group: Group, members: np.ndarray, anchors: np.ndarray, values: np.ndarray, chunk: int
    ) -> Members:
        """One stratum's, which is a single chunk of no weight if it has nothing to integrate."""
        linear = self.plan.linear
        assert linear is not None
        integrates = any(each.integrated[:, members[0]].any() for each in linear.bound.regressions)
        members = members if integrates else members[:1]
        integrands = linear.integrands(members, self.plan.latents(group, members), group.single)
        arrays = integrands, positions_among(anchors, values[:, : len(members)])
        shares, (integrands, positions) = _chunked(arrays, self._weights(members), chunk)
        shared = [
            replace(
                each,
                visits=each.visits[:, 0],
                events=each.events[:, 0],
                loadings=each.loadings[..., 0, :] if linear.has_common_loadings else each.loadings,
            )
            for each in integrands
        ]
        exits = self.plan.exits(group, members[:1].repeat(shares.shape[-1]))
        return Members(shares * integrates, tuple(shared), positions, exits)

    def _known(self, regression: EventRegression, members: np.ndarray, chunk: int) -> KnownChunk:
        pieces: list[KnownChunk] = []
        for visit in np.flatnonzero(regression.events.modelled).tolist():
            known = regression.known[visit, members]
            happened = regression.events.happened[visit, members]
            for event in (False, True):
                own = members[known & (happened == event)]
                if len(own) or not pieces:
                    shares, features = _chunked(
                        regression.design.cells(visit, own)[1:], self._weights(own), chunk
                    )
                    labels = np.full(shares.shape[-1], visit), np.full(shares.shape[-1], event)
                    pieces.append(KnownChunk(*labels, shares, features))
        return _joined(pieces)


def strata_of(arrays: list[np.ndarray], most: float) -> np.ndarray | None:
    """A number for each participant that tells their arrays apart, or None past `most` of them."""
    strata, count = np.zeros(arrays[0].shape[-1], int), 1
    for key in _keys(arrays):
        codes, found = pd.factorize(key)
        strata, found = pd.factorize(strata * len(found) + codes)
        if (count := len(found)) > most:
            return None
    return strata.astype(np.min_scalar_type(count))


def _keys(arrays: list[np.ndarray]) -> Iterator[np.ndarray]:
    """Vectors that together tell participants apart, with flags packed eight to a vector."""
    for array in arrays:
        rows = array.reshape(-1, array.shape[-1])
        yield from np.packbits(rows, axis=0) if array.dtype == bool else rows


def _chunked(arrays: Any, weights: np.ndarray | None, chunk: int) -> tuple[np.ndarray, Any]:
    """Each chunk's shares, and the arrays as (..., entry, chunk). There is always one chunk.

    Padding repeats the last entry, so it is finite whenever the real ones are.
    """
    total = jax.tree.leaves(arrays)[0].shape[-1]
    counts = np.minimum(total - np.arange(0, max(total, 1), chunk), chunk)

    def cut(leaf: np.ndarray, mode: Any = "edge" if total else "constant") -> np.ndarray:
        padding = [(0, 0)] * (leaf.ndim - 1) + [(0, len(counts) * chunk - total)]
        return (
            np.pad(leaf, padding, mode)
            .reshape(*leaf.shape[:-1], len(counts), chunk)
            .swapaxes(-1, -2)
        )

    return counts if weights is None else cut(weights, "constant"), jax.tree.map(cut, arrays)


def _joined(pieces: list[Any]) -> Any:
    """Joined along the last axis, which is kept slowest in memory for `pack` to deal from."""

    def join(*leaves: np.ndarray) -> np.ndarray:
        return np.moveaxis(np.concatenate([np.moveaxis(leaf, -1, 0) for leaf in leaves]), 0, -1)

    return jax.tree.map(join, *pieces)
