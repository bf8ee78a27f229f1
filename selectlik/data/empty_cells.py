"""Interactions in which some combination of levels has too little data for its coefficients."""

import functools
import math

import numpy as np
import pandas as pd

from selectlik.data.design import Design
from selectlik.data.expressions import Expression


def lack_cells(design: Design, cells: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """For each of those columns, whether it is of such an interaction among the marked cells.

    A combination has too little if it is empty or, where it has slopes of its own, if it has no
    more distinct values than slopes.
    """

    @functools.cache
    def lacks_cell(term: tuple[tuple[Expression, bool], ...]) -> bool:
        coded = [_values(design, cells, factor) for factor in term]
        # A factor with a column for each value, or for all but one, sorts the cells into groups.
        groups = [codes for codes, width in coded if codes.max() <= width]
        slopes = [(codes, width) for codes, width in coded if codes.max() > width]
        if len(term) < 2 or not groups:
            return False
        table = pd.DataFrame(dict(enumerate([*groups, *(codes for codes, _ in slopes)])))
        counts = table.drop_duplicates().groupby(list(range(len(groups)))).size()
        if len(counts) < math.prod(int(codes.max()) + 1 for codes in groups):
            return True
        return bool(slopes) and counts.min() <= math.prod(width for _, width in slopes)

    terms = (tuple((piece.factor, piece.reduced) for piece in design.columns[k]) for k in columns)
    return np.array([lacks_cell(term) for term in terms], bool)


def _values(
    design: Design, cells: np.ndarray, factor: tuple[Expression, bool]
) -> tuple[np.ndarray, int]:
    """A code for the factor's value in each marked cell, and its number of columns."""
    grids = [grid for piece, grid in design.grids.items() if piece[:2] == factor]
    # Distinct rows have distinct sums under random weights.
    weights = np.random.default_rng(0).uniform(1, 2, len(grids))
    total = sum(weight * grid for weight, grid in zip(weights, grids, strict=True))
    return pd.factorize(np.broadcast_to(total, cells.shape)[cells])[0], len(grids)


def typical_size(design: Design, column: int) -> float:
    """What a column would hold where none of its factors was 0."""
    grids = (design.grids[piece] for piece in design.columns[column])
    return math.prod(np.sqrt(np.mean(grid[grid != 0] ** 2)) if grid.any() else 1 for grid in grids)
