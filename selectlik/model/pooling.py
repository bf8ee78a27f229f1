"""A shortcut to the sum of contributions, for cohorts that fall into few strata.

A stratum's members share a layout, so its Gaussian log density is a quadratic in their values and
sums exactly over a few anchors. The law of a leaver's unseen outcome is interpolated, also
exactly, from the anchors' laws. What remains for each participant is the response's own factors.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from selectlik.engine.blocks import pack, power_of_two_below
from selectlik.engine.summation import Part
from selectlik.marginalization.laws import GaussianLaw
from selectlik.model.binding import BoundModel
from selectlik.model.contribution import BLOCK_BUDGET, SPREAD_FROM, Contribution
from selectlik.numerics.anchors import anchors_of, positions_among
from selectlik.numerics.linalg import weighted_sum
from selectlik.numerics.pytrees import Array, pytree
from selectlik.outcomes.gaussian_kernel import Layout
from selectlik.responses.bound_response import BoundResponse
from selectlik.responses.kernel import Integrand, ResponseKernel

_SMALLEST_CHUNK, _LARGEST_CHUNK = 32, 4096


@pytree
class Leavers:
    """A chunk of a stratum's members, of which the first `count` are real."""

    visit: Array
    count: Array
    features: Array
    positions: Array
    #: With no member axis if all members share them, which makes their quadrature nodes shared.
    loadings: Array


@pytree
class Stratum:
    """A stratum with many leavers is repeated, with `weight` 0 after its first chunk."""

    layout: Layout
    anchors: Array
    weight: Array
    leavers: Leavers | None


@pytree
class StratumSum:
    contribution: Contribution

    def __call__(self, theta: jax.Array, stratum: Stratum) -> jax.Array:
        own = self.contribution
        law_axes: Any = (0, None)
        at_anchors = jax.vmap(
            own.outcome.condition, in_axes=(None, None, -1), out_axes=(0, GaussianLaw(*law_axes))
        )
        log_densities, laws = at_anchors(theta[: own.split], stratum.layout, stratum.anchors)
        total = jnp.multiply(stratum.weight, log_densities.sum())
        if (leavers := stratum.leavers) is None:
            return total

        def log_integral(features: Array, loadings: Array, position: Array) -> jax.Array:
            law = GaussianLaw(laws.mean.T @ position, laws.covariance)
            return own.log_integral(theta, leavers.visit, Integrand(features, loadings), law)

        each = jax.vmap(log_integral, in_axes=(-1, -1 if leavers.loadings.ndim > 2 else None, -1))
        integrals = each(leavers.features, leavers.loadings, leavers.positions)
        return total + _sum_first(leavers.count, integrals)


@pytree
class KnownChunk:
    """Factors without unseen values, all at one visit and all events or all not."""

    visit: Array
    event: Array
    count: Array
    features: Array


@pytree
class KnownSum:
    response: ResponseKernel

    def __call__(self, psi: jax.Array, chunk: KnownChunk) -> jax.Array:
        each = jax.vmap(self.response.log_known_at, in_axes=(None, None, None, -1))
        return _sum_first(chunk.count, each(psi, chunk.visit, chunk.event, chunk.features))


def _sum_first(count: Array, values: jax.Array) -> jax.Array:
    return weighted_sum(jnp.arange(len(values)) < count, values)


@dataclass(frozen=True, eq=False)
class Pooling:
    bound: BoundModel
    strata: np.ndarray
    stratum_count: int

    @classmethod
    def of(cls, bound: BoundModel) -> "Pooling | None":
        """None if there are too many strata for pooling to pay."""
        anchors = len(bound.outcome.values(bound.outcomes, np.arange(1))) + 1
        most = min(bound.count / 2, max(2048, 2 * bound.count) / anchors)
        layout = bound.outcome.layout(bound.outcomes.seen, bound.latents, np.arange(bound.count))
        visits = bound.response and bound.response.integrated_visit
        strata, count = np.zeros(bound.count, int), 1
        for key in _keys(jax.tree.leaves((layout, visits))):
            codes, found = pd.factorize(key)
            strata, found = pd.factorize(strata * len(found) + codes)
            if (count := len(found)) > most:
                return None
        return cls(bound, strata, count)

    def parts(
        self, kernel: Contribution, members: np.ndarray, like: tuple[Part, ...] | None = None
    ) -> tuple[Part, ...]:
        bound, total = self.bound, len(self.bound.parameters.names)
        capacities = [part.blocks.capacity for part in like] if like else [None, None]
        spread = bound.count >= SPREAD_FROM * 10
        chunk = power_of_two_below(
            np.clip(bound.count / max(self.stratum_count, 16), _SMALLEST_CHUNK, _LARGEST_CHUNK)
        )
        strata = self._strata(members, chunk)
        width = bound.outcome.form.workspace + strata.anchors[..., 0].size
        width += strata.leavers.positions[..., 0].size if strata.leavers else 0
        size = power_of_two_below(min(BLOCK_BUDGET / width, max(8, self.stratum_count / 4)))
        blocks = pack(strata, size, spread=spread, capacity=capacities[0])
        parts = (Part(StratumSum(kernel), blocks, 0, total),)
        if kernel.response is None:
            return parts
        size = max(1, 1024 // chunk)
        blocks = pack(self._known(members, 2 * chunk), size, spread=spread, capacity=capacities[1])
        return *parts, Part(KnownSum(kernel.response), blocks, bound.split, total)

    def _strata(self, members: np.ndarray, chunk: int) -> Stratum:
        bound = self.bound
        response = bound.response if bound.response and bound.response.unseen else None
        labels = self.strata[members].astype(np.min_scalar_type(self.stratum_count))
        order = np.argsort(labels, kind="stable")
        pieces = []
        for own in np.split(members[order], np.flatnonzero(np.diff(labels[order])) + 1):
            values = bound.outcome.values(bound.outcomes, own)
            anchors, leavers, repeats = anchors_of(values), None, 1
            weight = len(own) / anchors.shape[1]
            if response is not None:
                leavers = _leavers(response, own, anchors, values, chunk)
                repeats = len(leavers.count)
            layout = bound.outcome.layout(
                bound.outcomes.seen, bound.latents, own[:1].repeat(repeats)
            )
            anchors = np.broadcast_to(anchors[..., None], (*anchors.shape, repeats))
            pieces.append(Stratum(layout, anchors, weight * (np.arange(repeats) == 0), leavers))
        return _joined(pieces)

    def _known(self, members: np.ndarray, chunk: int) -> KnownChunk:
        response = self.bound.response
        assert response is not None
        pieces: list[KnownChunk] = []
        for visit in np.flatnonzero(response.events.modelled).tolist():
            known, happened = (
                response.known[visit, members],
                response.events.happened[visit, members],
            )
            for event in (False, True):
                own = members[known & (happened == event)]
                if len(own) or not pieces:
                    counts, features = _chunked(response.design.cells(visit, own), chunk)
                    labels = np.full(len(counts), visit), np.full(len(counts), event)
                    pieces.append(KnownChunk(*labels, counts, features))
        return _joined(pieces)


def _leavers(
    response: BoundResponse,
    members: np.ndarray,
    anchors: np.ndarray,
    values: np.ndarray,
    chunk: int,
) -> Leavers:
    """One stratum's, which is a single empty chunk if it has no factor to integrate."""
    visit = response.integrated_visit[members[0]]
    leaving = slice(0 if visit < 0 else None)
    integrand = response.integrand(members[leaving])
    counts, (features, positions, loadings) = _chunked(
        (integrand.features, positions_among(anchors, values[:, leaving]), integrand.loadings),
        chunk,
    )
    loadings = loadings[:, :, 0] if response.has_common_loadings else loadings
    return Leavers(np.full(len(counts), visit), counts, features, positions, loadings)


def _keys(arrays: list[np.ndarray]) -> Any:
    """Vectors that together tell participants apart, with flags packed eight to a vector."""
    for array in arrays:
        rows = array.reshape(-1, array.shape[-1])
        yield from np.packbits(rows, axis=0) if array.dtype == bool else rows


def _chunked(arrays: Any, chunk: int) -> tuple[np.ndarray, Any]:
    """The real entries in each chunk, and the arrays as (..., entry, chunk). Never no chunk.

    Padding repeats the last entry, so it is finite whenever the real ones are.
    """
    total = jax.tree.leaves(arrays)[0].shape[-1]
    counts = np.minimum(total - np.arange(0, max(total, 1), chunk), chunk)

    def cut(leaf: np.ndarray) -> np.ndarray:
        padding = [(0, 0)] * (leaf.ndim - 1) + [(0, len(counts) * chunk - total)]
        padded = np.pad(leaf, padding, "edge" if total else "constant")
        return padded.reshape(*leaf.shape[:-1], -1, chunk).swapaxes(-1, -2)

    return counts, jax.tree.map(cut, arrays)


def _joined(pieces: list[Any]) -> Any:
    """Joined along the last axis, which is kept slowest in memory for `pack` to deal from."""

    def join(*leaves: np.ndarray) -> np.ndarray:
        return np.moveaxis(np.concatenate([np.moveaxis(leaf, -1, 0) for leaf in leaves]), 0, -1)

    return jax.tree.map(join, *pieces)
