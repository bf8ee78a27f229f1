"""Least squares on a factored design: starting values, natural units and aliasing."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from selectlik.data.design import Design
from selectlik.data.empty_cells import lack_cells, typical_size
from selectlik.errors import TooLittleVariation, listing
from selectlik.numerics.linalg import triangle

#: A unit column this close to the span of the others is aliased. A year's square beside the year,
#: over three years, is 1e-7 away; rounding error is 1e-15.
_ALIASED = 1e-10
#: Numbers that are factored together, so that they stay in the cache.
_AT_ONCE = 1 << 17


@dataclass(frozen=True, eq=False)
class Regression:
    """For each visit, the triangle of [features, target] over the cells in use, and their count."""

    design: Design
    triangles: np.ndarray
    counts: np.ndarray
    cells: np.ndarray

    @classmethod
    def over(
        cls,
        design: Design,
        cells: np.ndarray,
        target: np.ndarray | None = None,
        frequencies: np.ndarray | None = None,
    ) -> Regression:
        """The target is 1 by default, and so is each participant's frequency."""
        length = max(_AT_ONCE // len(design.features), 16 * len(design.features))

        def of_some(visit: int, members: np.ndarray) -> np.ndarray:
            features = design.cells(visit, members)
            if target is not None:
                features = np.vstack([features, target[visit].take(members)])
            if frequencies is not None:
                features *= np.sqrt(frequencies.take(members))
            if target is not None:
                return triangle(features)
            own = np.zeros((len(features) + 1,) * 2)
            own[:-1, :-1] = triangle(features)
            own[0, -1] = own[0, 0]
            return own

        def of_visit(visit: int) -> np.ndarray:
            members = np.flatnonzero(cells[visit])
            firsts = range(0, max(len(members), 1), length)
            each = [of_some(visit, members[first : first + length]) for first in firsts]
            return triangle(np.concatenate(each).T) if len(each) > 1 else each[0]

        triangles = np.array([of_visit(visit) for visit in range(len(cells))])
        if frequencies is not None:
            return cls(design, triangles, cells @ frequencies, cells)
        return cls(design, triangles, np.array([np.count_nonzero(own) for own in cells]), cells)

    def of_constant(self) -> Regression:
        """With a target of 1, which is the first feature."""
        triangles = self.triangles.copy()
        triangles[:, :, -1] = triangles[:, :, 0]
        return replace(self, triangles=triangles)

    def _stacked(self, triangles: Iterable[np.ndarray]) -> np.ndarray:
        return np.concatenate([self.design.expand(t, part) for t, part in enumerate(triangles)])

    def solve(self, allowed: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Coefficients of the allowed columns, and each visit's sum of squared residuals."""
        matrix = self._stacked(self.triangles) * (1 if allowed is None else allowed)
        target = self.triangles[:, :, -1].ravel()
        lengths = np.linalg.norm(matrix, axis=0)
        lengths[lengths == 0] = 1
        scaled = np.linalg.lstsq(matrix / lengths, target, rcond=_ALIASED / 100)[0]
        coefficients = np.where(
            np.abs(scaled) < _ALIASED * np.abs(scaled).max(initial=0), 0, scaled
        )
        residuals = (target - matrix / lengths @ scaled).reshape(len(self.triangles), -1)
        return coefficients / lengths, (residuals**2).sum(1)

    def units(self, weights: np.ndarray, names: Sequence[str], among: str) -> np.ndarray:
        """Columns that each move the weighted predictor by a root mean square of 1, uncorrelated.

        A cell that merely happens to be empty is left for the fit to report, and only columns that
        say the same thing are refused. So every visit is given the features of all visits pooled,
        and a column that is redundant for want of a cell is given a row to itself.
        """
        pooled = np.linalg.qr(np.concatenate(self.triangles), mode="r")
        share = weights / np.sqrt(self.counts.sum() * np.count_nonzero(weights))
        stacked = self._stacked(weight * pooled for weight in share)
        lengths = np.linalg.norm(stacked, axis=0)
        sizes = np.where(lengths > 0, lengths, 1)
        factor = triangle((stacked / sizes).T)
        if (np.abs(np.diag(factor)) >= _ALIASED).all():
            return np.linalg.inv(factor) / sizes[:, None]
        lost = redundant(factor, _ALIASED)
        aliased = lost.copy()
        aliased[lost] = ~lack_cells(self.design, self.cells, np.flatnonzero(lost))
        if (zero := aliased & (lengths == 0)).any():
            raise TooLittleVariation(
                f"Nothing can be learnt about {listing(np.array(names)[zero])}: the column "
                f"is 0 for all of the {among}. Merge the level with another, or drop the term."
            )
        if aliased.any():
            first = int(aliased.argmax())
            earlier = np.flatnonzero(~lost[:first])
            uses = np.abs(np.linalg.lstsq(factor[:, earlier], factor[:, first])[0]) > 1e-6
            raise TooLittleVariation(
                f"{names[first]} is aliased: among the {among}, it is a combination of "
                f"{listing(np.array(names)[earlier[uses]], limit=12)}. Drop a term, or merge a "
                "level that occurs only where the outcome is missing."
            )
        for column in np.flatnonzero(lengths == 0).tolist():
            sizes[column] = weights.max() * typical_size(self.design, column)
        factor = triangle(np.vstack([factor, np.eye(len(lost))[lost]]).T)
        return np.linalg.inv(factor) / sizes[:, None]


def redundant(matrix: np.ndarray, tolerance: float) -> np.ndarray:
    """The columns that earlier ones span, up to that share of their length."""
    basis, lost = np.zeros(matrix.T.shape), np.zeros(matrix.shape[1], bool)
    for k, column in enumerate(matrix.T):
        rest = column - basis[:k].T @ (basis[:k] @ column)
        # Gram-Schmidt is accurate only if it is done twice.
        rest -= basis[:k].T @ (basis[:k] @ rest)
        lost[k] = (length := np.linalg.norm(rest)) <= tolerance * np.linalg.norm(column)
        basis[k] = 0 if lost[k] else rest / length
    return lost
