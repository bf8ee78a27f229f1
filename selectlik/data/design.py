"""A design matrix kept in factored form, so that it never has a row for every cell.

Column c at visit t is visit_part[t, c] times one feature. A feature is a product of factor
columns that belong to the participant ("own") or to the cell ("varying").
"""

import functools
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from selectlik.data.expressions import Expression
from selectlik.numerics.pytrees import Array, pytree


class Piece(NamedTuple):
    """One column of one factor's coding."""

    factor: Expression
    reduced: bool
    column: int


@pytree
class DesignMap:
    """The kernel's side of a design. `membership` is (column, feature), one 1 in each row."""

    visit_part: Array
    membership: Array

    def at(self, coefficients: jax.Array, visit: Array) -> jax.Array:
        """The coefficient of each feature at one visit."""
        # A product, because the gradient of an index is a slow scatter.
        return self._by_visit(coefficients).T @ (jnp.arange(len(self.visit_part)) == visit)

    def predict(self, coefficients: jax.Array, features: Array) -> jax.Array:
        """The linear predictor at every visit, from one participant's `Design.participants`."""
        by_visit = self._by_visit(coefficients)
        visits, count = by_visit.shape
        varying = (len(features) + 1 - count) // max(visits - 1, 1)
        own, cells = jnp.split(features, [count - 1 - varying])
        result = by_visit[:, 0]
        if len(own):
            result += by_visit[:, 1 : count - varying] @ own
        if varying:
            result += (by_visit[:, count - varying :].T * cells.reshape(-1, visits)).sum(0)
        return result

    def predict_batch(self, coefficients: Array, features: Array) -> jax.Array:
        """(..., visit, participant). The last axis has length 1 if there are no features."""

        def predict(own: jax.Array) -> jax.Array:
            columns = jnp.asarray(features if len(features) else features[:, :1])
            return jax.vmap(self.predict, in_axes=(None, -1), out_axes=-1)(own, columns)

        return jnp.vectorize(predict, signature="(c)->(t,n)")(coefficients)

    def _by_visit(self, coefficients: jax.Array) -> jax.Array:
        return (self.visit_part * coefficients) @ self.membership


@dataclass(frozen=True, eq=False)
class Design:
    """Own features come first, and the very first is the constant 1."""

    columns: tuple[tuple[Piece, ...], ...]
    visit_part: np.ndarray
    feature_of: np.ndarray
    features: tuple[tuple[Piece, ...], ...]
    own_count: int
    grids: dict[Piece, np.ndarray]
    shape: tuple[int, ...]

    @classmethod
    def of(
        cls,
        columns: Sequence[tuple[Piece, ...]],
        grids: Mapping[Piece, np.ndarray],
        shape: tuple[int, ...],
    ) -> Design:
        grids = {piece: grids[piece] for pieces in columns for piece in pieces}
        visit_part = np.ones((shape[0], len(columns)))
        products = []
        for c, pieces in enumerate(columns):
            products.append(tuple(piece for piece in pieces if grids[piece].shape[1] == shape[1]))
            for piece in pieces:
                visit_part[:, c] *= 1 if piece in products[-1] else grids[piece][:, 0]

        def varies(product: tuple[Piece, ...]) -> bool:
            return any(len(grids[piece]) > 1 for piece in product)

        features = sorted(dict.fromkeys([(), *products]), key=varies)
        places = {feature: place for place, feature in enumerate(features)}
        feature_of = np.array([places[product] for product in products], int)
        own_count = len(features) - sum(map(varies, features))
        return cls(tuple(columns), visit_part, feature_of, tuple(features), own_count, grids, shape)

    @functools.cached_property
    def map(self) -> DesignMap:
        return DesignMap(self.visit_part, np.eye(len(self.features))[self.feature_of])

    def cells(
        self,
        visits: int | np.ndarray,
        members: np.ndarray,
        replacing: Mapping[Expression, np.ndarray] | None = None,
    ) -> np.ndarray:
        """(feature, cell), for the members at one visit or each at their own."""
        result = np.empty((len(self.features), len(members)))
        for row, feature in zip(result, self.features, strict=True):
            self._fill(row, feature, visits, members, replacing or {})
        return result

    def participants(self, members: np.ndarray, above: np.ndarray | None = None) -> np.ndarray:
        """(own features but the constant, then each varying one visit by visit; member).

        The members' columns of a grid that is `above` come first.
        """
        depth, rows = len(self.visit_part), () if above is None else above
        sources = [(each, 0) for each in self.features[1 : self.own_count]]
        sources += itertools.product(self.features[self.own_count :], range(depth))
        result = np.empty((len(rows) + len(sources), len(members)))
        for row, own in zip(result, rows, strict=False):
            row[:] = own.take(members)
        for row, (feature, visit) in zip(result[len(rows) :], sources, strict=True):
            self._fill(row, feature, visit, members, {})
        return result

    def _fill(
        self,
        row: np.ndarray,
        feature: tuple[Piece, ...],
        visits: int | np.ndarray,
        members: np.ndarray,
        replacing: Mapping[Expression, np.ndarray],
    ) -> None:
        def values(piece: Piece) -> np.ndarray:
            if replacing and piece.factor in replacing:
                return replacing[piece.factor]
            grid = self.grids[piece]
            at = visits if len(grid) > 1 else 0
            return grid[at, members] if isinstance(at, np.ndarray) else grid[at].take(members)

        row[:] = values(feature[0]) if feature else 1
        for piece in feature[1:]:
            row *= values(piece)

    def without(self, factors: Collection[Expression]) -> Design:
        """The same columns with those factors taken out of their products."""
        columns = [
            tuple(each for each in own if each.factor not in factors) for own in self.columns
        ]
        return Design.of(columns, self.grids, self.shape)

    def expand(self, visit: int, features: np.ndarray) -> np.ndarray:
        """Rows of features, or combinations of such rows, as rows of the full design."""
        return features[..., self.feature_of] * self.visit_part[visit]

    def everywhere(self, coefficients: np.ndarray) -> np.ndarray:
        """The linear predictor on the whole grid."""
        everybody = np.arange(self.shape[1])
        return np.stack([self.predict(coefficients, t, everybody) for t in range(self.shape[0])])

    def dense(self) -> np.ndarray:
        """(column, visit, participant); the last axis has length 1 if everybody is alike."""
        members = np.arange(self.shape[1] if len(self.features) > 1 else 1)
        rows = [self.expand(t, self.cells(t, members).T) for t in range(self.shape[0])]
        return np.stack(rows).transpose(2, 0, 1)

    def predict(self, coefficients: np.ndarray, visit: int, members: np.ndarray) -> np.ndarray:
        by_feature = (self.visit_part[visit] * coefficients) @ self.map.membership
        return by_feature @ self.cells(visit, members)
