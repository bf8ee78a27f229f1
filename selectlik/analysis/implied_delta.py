"""How far the outcomes that were missed lie from what MAR predicts for them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import jax
import numpy as np
import pandas as pd

from selectlik.engine.chunks import in_chunks
from selectlik.errors import SelectlikError
from selectlik.inference import Fit
from selectlik.model.binding import BoundModel
from selectlik.model.cohort_sums import added_over_pieces, for_each_piece, weights_of
from selectlik.model.regimes import regime_means, regimes
from selectlik.model.unseen_means import UnseenMeans
from selectlik.outcomes import Categorical
from selectlik.responses.bound_events import BoundEvents
from selectlik.responses.bound_threshold import BoundThreshold

_MOST_ARMS = 12

#: From parameters to each arm's weighted sum of unseen means, and its sum of weights.
_Sums = Callable[[np.ndarray], np.ndarray]


def missed_by_mechanism(bound: BoundModel, visit: int) -> np.ndarray:
    """Those whose absence the response models: not an unmodelled gap, or an ignorable reason."""
    missed = (bound.panel.due & ~bound.outcomes.seen)[visit]
    if not isinstance(bound.response, BoundEvents):
        return missed
    modelled = np.zeros_like(missed)
    for events in (regression.events for regression in bound.response.regressions):
        first = 0 if events.leaving else visit
        modelled |= (events.happened | events.uncertain)[first : visit + 1].any(0)
    return missed & modelled


@dataclass(frozen=True, eq=False)
class ImpliedDelta:
    """At one visit, by `arm`, over everybody whom the mechanism hid there."""

    bound: BoundModel
    mar: Fit
    visit: int
    arm: str | None

    @cached_property
    def _arms(self) -> tuple[str | None, list]:
        """The column and its levels."""
        bound = self.bound
        name = bound.model.treatment or (
            None if isinstance(bound.response, BoundThreshold) else self.arm
        )
        if name is not None and len(bound.covariates[name].values) == 1:
            levels = bound.covariates.factor(name, bound.panel.due)[0]
            if len(levels) <= _MOST_ARMS:
                return name, levels
        return None, [None]

    def _sums_of_piece(self, piece: BoundModel) -> tuple[_Sums, _Sums]:
        """Under the model, and under the MAR fit's."""
        members = np.flatnonzero(missed_by_mechanism(piece, self.visit))
        at_random = piece if self.mar.bound.response else piece.ignoring()
        # The two fits may have put the covariance in different coordinates.
        outcome = self.mar.bound.outcome.on(piece.covariates, piece.outcome.needed)
        return self._sums(piece, members), self._sums(replace(at_random, outcome=outcome), members)

    def _sums(self, piece: BoundModel, members: np.ndarray) -> _Sums:
        if isinstance(piece.response, BoundThreshold):
            return _potential_sums(piece, piece.response)
        (name, levels), places = self._arms, np.zeros(piece.count, int)
        if name is not None:
            found, codes = piece.covariates.factor(name, piece.panel.due)
            places = pd.Index(levels).get_indexer(found)[np.broadcast_to(codes[0], piece.count)]
        weights = np.equal.outer(range(len(levels)), places[members]) * weights_of(piece)[members]
        means = UnseenMeans(piece, self.visit, members, self.mar.refinement)
        return lambda theta: np.array([weights @ means(theta), weights.sum(1)])

    def _means(self, pieces: Sequence[_Sums], theta: np.ndarray) -> np.ndarray:
        totals, weights = added_over_pieces(self.bound, (sums(theta) for sums in pieces))
        return totals / np.where(weights > 0, weights, np.nan)

    @cached_property
    def _prepared(self) -> tuple[list[_Sums], np.ndarray] | None:
        """Each piece's sums and the means under MAR. None if there is no mean to take, or the
        covariates for it are lacking.
        """
        if self.bound.response is None or isinstance(self.bound.model.outcome, Categorical):
            return None
        try:
            pairs = for_each_piece(self.bound, self._sums_of_piece)
            at_random = self._means([sums for _, sums in pairs], self.mar.theta)
        except SelectlikError:
            return None
        return None if np.isnan(at_random).all() else ([sums for sums, _ in pairs], at_random)

    @property
    def names(self) -> Sequence[str]:
        labels = self._arms[1] if self._prepared else []
        return ["delta" if label is None else f"delta[{label}]" for label in labels]

    def __call__(self, theta: np.ndarray) -> dict[str, float]:
        if self._prepared is None:
            return {}
        pieces, at_random = self._prepared
        return dict(zip(self.names, self._means(pieces, theta) - at_random, strict=True))


def _potential_sums(piece: BoundModel, response: BoundThreshold) -> _Sums:
    """For each potential outcome, over those who did not show it."""
    parts = []
    for kernel, items in regimes(
        piece.model, piece.outcome, response, piece.outcomes, piece.panel.due
    ):
        hidden = np.flatnonzero(response.chosen != items.chosen)
        chosen = jax.tree.map(lambda leaf, at=hidden: leaf.take(at, -1), items)
        parts.append((kernel, chosen, weights_of(piece)[hidden]))

    def sums(theta: np.ndarray) -> np.ndarray:
        totals = [
            in_chunks(regime_means, (kernel, theta), items)[:, 2] @ weights if len(weights) else 0
            for kernel, items, weights in parts
        ]
        return np.array([totals, [weights.sum() for _, _, weights in parts]])

    return sums
