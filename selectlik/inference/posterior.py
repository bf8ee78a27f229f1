"""Draws from a posterior, and their summaries."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from selectlik.errors import SelectlikWarning
from selectlik.inference import posterior_summary
from selectlik.inference.assumptions import Assumptions
from selectlik.inference.datatree import datatree_of
from selectlik.inference.derived import derive
from selectlik.inference.hardware import Hardware
from selectlik.inference.wald import ESTIMAND_COLUMNS, require_level
from selectlik.model.binding import BoundModel
from selectlik.model.selection import SelectionModel


def draw_columns(draws: np.ndarray, level: float) -> dict[str, np.ndarray]:
    """An estimand table's columns from (row, draw). `p_value` is twice the smaller tail about 0."""
    require_level(level)
    low, high = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=1)
    tail = np.minimum((draws <= 0).mean(1), (draws >= 0).mean(1))
    tail[np.isnan(draws).any(1)] = np.nan
    values = draws.mean(1), draws.std(1, ddof=1), low, high, np.minimum(2 * tail, 1)
    return {"method": np.full(len(draws), "quantiles")} | dict(
        zip(ESTIMAND_COLUMNS, values, strict=True)
    )


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """
    Attributes:
        draws: Each parameter's (chain, draw) array, on the natural scale.
        priors: The priors, defaults included. A parameter with none is uniform over its range.
        defaults: The parameters whose prior was not given.
        problems: For each problem's code, its cause and remedy. Empty for sound draws.
        mixing: Each parameter's `r_hat`, `ess_bulk` and `ess_tail`.
        sample_stats: The sampler's own (chain, draw) arrays, under ArviZ's names.
    """

    draws: dict[str, np.ndarray]
    priors: dict[Any, Any]
    defaults: tuple[str, ...]
    problems: dict[str, str]
    assumptions: Assumptions
    mixing: pd.DataFrame
    sample_stats: dict[str, np.ndarray]
    fixed: tuple[str, ...]
    prior_only: bool
    bound: BoundModel
    #: (chain, draw, parameter), unconstrained and in the coordinates of `bound`.
    thetas: np.ndarray
    refinement: int
    seed: int
    hardware: Hardware

    @property
    def model(self) -> SelectionModel:
        return self.bound.model

    @property
    def nobs(self) -> int:
        return self.bound.people

    @property
    def converged(self) -> bool:
        """Whether every R-hat is at most 1.01."""
        return "not_converged" not in self.problems

    def to_frame(self) -> pd.DataFrame:
        """A column for each parameter, indexed by chain and draw."""
        index = pd.MultiIndex.from_product(
            map(range, self.thetas.shape[:2]), names=["chain", "draw"]
        )
        return pd.DataFrame({name: own.ravel() for name, own in self.draws.items()}, index)

    @property
    def params(self) -> pd.Series:
        """The means."""
        return self.to_frame().mean()

    @property
    def bse(self) -> pd.Series:
        """The standard deviations, and NaN for a fixed parameter."""
        spreads = self.to_frame().std()
        return spreads.mask(spreads.index.isin(self.fixed))

    def cov_params(self) -> pd.DataFrame:
        return self.to_frame().cov()

    def conf_int(self, *, level: float = 0.95) -> pd.DataFrame:
        """Equal-tailed credible intervals."""
        return self.tidy(level=level).set_index("term").rename_axis(None)[["conf_low", "conf_high"]]

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        table = self._table(self.draws, level)
        table.loc[list(self.fixed), ["std_error", "conf_low", "conf_high"]] = np.nan
        table.loc[list(self.fixed), "method"] = ""
        return table.join(self.mixing).rename_axis("term").reset_index()

    def derived(self, *, level: float = 0.95) -> pd.DataFrame:
        """As for a fit."""
        return self._table(
            {name: own[0] for name, own in derive(self.bound, self.draws).items()}, level
        )

    def _table(self, draws: dict[str, np.ndarray], level: float) -> pd.DataFrame:
        rows = np.reshape(list(draws.values()), (len(draws), self.thetas[..., 0].size))
        return pd.DataFrame(draw_columns(rows, level), list(draws)).drop(columns="p_value")

    def to_datatree(self, *, log_likelihood: bool = True) -> Any:
        """For ArviZ, with each participant's log-likelihood at each draw. It needs xarray."""
        return datatree_of(self, log_likelihood)

    def warn_if_arbitrary(self, what: str) -> None:
        if not self.converged:
            message = f"These {what} come from chains that did not converge."
            warnings.warn(message, SelectlikWarning, stacklevel=4)

    def summary(self) -> str:
        return posterior_summary.summarise(self)

    def __repr__(self) -> str:
        chains, draws, _ = self.thetas.shape
        problems = f", problems: {', '.join(self.problems)}" if self.problems else ""
        return (
            f"Posterior({self.nobs:,} participants, {chains} chains of {draws:,} draws{problems})"
        )
