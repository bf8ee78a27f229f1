"""The `random=` formula."""

import functools

import numpy as np

from selectlik.data.coding import Coding, code
from selectlik.data.covariates import Covariates
from selectlik.data.design import Design
from selectlik.data.formulas import Term, terms_of
from selectlik.data.regression import Regression
from selectlik.errors import SelectlikError


@functools.lru_cache(maxsize=64)
def random_terms(formula: str | None) -> tuple[Term, ...]:
    terms = () if formula is None else terms_of(formula, one_sided=True)
    if formula is not None and not terms:
        raise SelectlikError(f"random={formula!r} has no terms. Leave it out.")
    return terms


def name_effects(formula: str | None, covariates: Covariates) -> list[str]:
    """Before it is known which cells are needed, so from those seen, or else from those due."""
    cells = covariates.seen if covariates.seen.any() else covariates.panel.due
    coding, _ = code(random_terms(formula), covariates, cells, np.ones(len(cells), bool))
    return [term for _, term in coding.labels]


def unit_root(
    coding: Coding, design: Design, seen: np.ndarray, pooled: Regression | None = None
) -> np.ndarray:
    """A square root of the covariance of effects that share a variance of 1 evenly.

    `pooled` replaces the regression over the seen cells.
    """
    if not coding.labels:
        return np.zeros((0, 0))
    names = [f"the random effect {term}" for _, term in coding.labels]
    regression = pooled or Regression.over(design, seen)
    units = regression.units(np.ones(len(seen)), names, "seen outcomes")
    return units / np.sqrt(len(names))
