"""An order of participants that goes by what is recorded of them, and not by their ids or rows.

Whatever is dealt out or sampled in this order is the same however the table was sorted.
"""

from collections.abc import Iterable

import numpy as np


def content_order(grids: Iterable[np.ndarray], count: int) -> np.ndarray:
    """Participants tie only if they are alike in every grid, whose last axis they are.

    The key is a sum of the rows with arbitrary weights, because one sort costs far less than a
    sort for each row. Units and origins do not change it.
    """
    key, rng = np.zeros(count), np.random.default_rng(0)
    for grid in grids:
        for row in grid.reshape(-1, count) if grid.shape[-1] == count else ():
            key += _scaled(row, 1 + rng.random())
    return np.argsort(key)


def _scaled(row: np.ndarray, size: float) -> np.ndarray | float:
    """From 0 to `size`, and outside that where it is not finite."""
    low, high = float(row.min()), float(row.max())
    if np.isfinite(high - low):
        return (row - low) * (size / (high - low)) if high > low else 0.0
    finite = np.isfinite(row)
    result = size * np.nan_to_num(row, nan=-np.e, posinf=np.pi, neginf=-np.pi, copy=True)
    if finite.any():
        result[finite] = _scaled(row[finite], size)
    return result
