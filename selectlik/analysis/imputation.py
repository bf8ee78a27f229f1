"""Multiple imputation under the fitted mechanism."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd

from selectlik.analysis.sources import Source, parameter_draws, require_source
from selectlik.data.outcome_values import to_recorded
from selectlik.errors import SelectlikError, is_number, require_positive, require_seed
from selectlik.inference import Posterior
from selectlik.model.completion import Completer, spelled_out
from selectlik.numerics.precision import in_float64
from selectlik.numerics.warning_filters import keeping_filters

#: Draws made for each one wanted, when a stated correlation rules some out.
_SPARE = 4


@dataclass(frozen=True, eq=False, repr=False)
class Frames(Sequence):
    """Each frame is made when it is asked for, and is the same every time."""

    length: int
    make: Callable[[int], pd.DataFrame]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            places = range(self.length)[index]
            return Frames(len(places), lambda k: self.make(places[k]))
        with keeping_filters():
            return in_float64(self.make)(range(self.length)[operator.index(index)])

    def __repr__(self) -> str:
        return f"Frames({self.length:,})"


@dataclass(frozen=True, eq=False)
class Imputer:
    completer: Completer
    thetas: np.ndarray
    seed: int

    @classmethod
    def of(cls, source: Source, count: int, seed: int, correlation: float | None) -> Imputer:
        require_source(source)
        require_seed(seed)
        if isinstance(source, Posterior) and source.prior_only:
            raise SelectlikError("Imputation needs a posterior, and these draws are the prior's.")
        if source.model.treatment is None and correlation is not None:
            raise SelectlikError("correlation= is for the two potential outcomes of Assignment.")
        source.warn_if_arbitrary("imputations")
        if source.model.treatment is None:
            thetas = parameter_draws(source, count, seed)
        else:
            thetas = _compatible_draws(source, count, seed, correlation)
        completer = Completer(spelled_out(source.bound), source.refinement, float(correlation or 0))
        return cls(completer, thetas, seed)

    def values(self, k: int) -> np.ndarray:
        return self.completer.draw(self.thetas[k], jax.random.fold_in(jax.random.key(self.seed), k))

    def frame(self, k: int) -> pd.DataFrame:
        bound, wanted, values = self.completer.bound, self.completer.wanted, self.values(k)
        panel, variable = bound.panel, bound.model.outcome.variable
        name = variable.variables[0]

        def filled(cells: np.ndarray, grid: np.ndarray) -> pd.Series:
            rows = panel.by_row(cells)
            drawn = to_recorded(
                variable, bound.outcomes.levels, panel.by_row(np.where(cells, grid, np.nan))
            )
            recorded = panel.series(name) if name in panel.frame else None
            column = _filled(recorded, rows, pd.Series(drawn, panel.frame.index))
            if recorded is None or not bound.outcomes.discrete:
                return column
            if isinstance(recorded.dtype, pd.CategoricalDtype):
                whole = column.dropna().isin(recorded.cat.categories).all()
                return column.astype(recorded.dtype) if whole else column
            nullable = pd.api.types.is_extension_array_dtype(recorded)
            return column.astype(recorded.dtype) if nullable else column

        if (treatment := bound.model.treatment) is None:
            return panel.frame.assign(**{name: filled(wanted, values)})
        column = bound.covariates[treatment]
        assert column.levels is not None
        received = np.take_along_axis(values, column.values.astype(int), 0)
        columns = {
            f"{name}[{label}]": filled(wanted[[j]], values[[j]])
            for j, label in enumerate(column.levels)
        }
        return panel.frame.assign(**{name: filled(~bound.outcomes.seen, received)}, **columns)


def _filled(recorded: pd.Series | None, rows: np.ndarray, drawn: pd.Series) -> pd.Series:
    """What was seen stays as it is, to the bit."""
    if recorded is None:
        return drawn
    if pd.api.types.is_float_dtype(drawn):
        return drawn.where(
            rows, pd.to_numeric(recorded.where(~rows)).to_numpy(float, na_value=np.nan)
        )
    if isinstance(recorded.dtype, pd.CategoricalDtype):
        recorded = recorded.cat.add_categories(
            drawn.cat.categories.difference(recorded.cat.categories)
        )
    return recorded.mask(rows, drawn.to_numpy())


def _compatible_draws(
    source: Source, count: int, seed: int, correlation: float | None
) -> np.ndarray:
    """Three correlations must form a matrix, so the stated one rules out some draws of rho."""
    if correlation is None or not (is_number(correlation) and abs(correlation) <= 1):
        raise SelectlikError(
            "Nobody shows both potential outcomes, so the data cannot say how they are correlated "
            "given the covariates. State it as correlation=, from -1 to 1, and try several values."
        )
    thetas = parameter_draws(source, _SPARE * max(count, 25), seed)
    angles = thetas[:, -2:]
    middle, reach = np.tanh(angles).prod(1), 1 / np.cosh(angles).prod(1)
    allowed = np.flatnonzero(np.abs(correlation - middle) <= reach + 1e-12)
    if len(allowed) < len(thetas) / 2:
        raise SelectlikError(
            f"correlation={correlation} contradicts the two fitted values of rho, which allow "
            f"about {np.median(middle - reach):.2f} to {np.median(middle + reach):.2f}."
        )
    return thetas[allowed[np.linspace(0, len(allowed) - 1, count).astype(int)]]


@in_float64
def impute(
    source: Source, m: int = 50, *, seed: int = 0, correlation: float | None = None
) -> Frames:
    """`m` completed copies of the data, each under its own draw of the parameters.

    Missing and coarse outcomes are drawn given the seen ones and the pattern of being seen. Rows
    keep their order and index; a due visit that had no row is appended, as in `simulate`.

    Args:
        source: A posterior, or a fit, whose estimates are then taken as normal.
        correlation: Under `Assignment`, that of the two potential outcomes' errors.
    """
    require_positive(m=m)
    return Frames(m, Imputer.of(source, m, seed, correlation).frame)
