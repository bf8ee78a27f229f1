"""How the participants were sampled, and the variance of a total that follows from it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from selectlik.data.panel import Panel
from selectlik.data.weights import read_amounts
from selectlik.errors import SelectlikError, listing, require_names


@dataclass(frozen=True)
class Sampling:
    """The columns that describe it. `robust` asks for a design-based variance without any."""

    freq_weights: str | None = None
    sampling_weights: str | None = None
    cluster: str | None = None
    strata: str | None = None
    fpc: str | None = None
    robust: bool = False

    def __post_init__(self) -> None:
        require_names(cluster=self.cluster, strata=self.strata, fpc=self.fpc)
        if not isinstance(self.robust, bool | np.bool_):
            raise SelectlikError(f"robust= is True or False, not {self.robust!r}.")

    @property
    def is_design(self) -> bool:
        """If not, the variance is to come from the model."""
        return self != Sampling(self.freq_weights)

    def on(self, panel: Panel) -> SampleDesign | None:
        if not self.is_design:
            return None
        stratum, labels = groups_of(panel, self.strata)
        units, copies = np.arange(len(stratum)), panel.frequencies
        if self.cluster is not None:
            # The same label in two strata is two clusters, as in files that number them afresh.
            units = pd.factorize(groups_of(panel, self.cluster)[0] * len(labels) + stratum)[0]
            copies = None
        strata = np.zeros(units.max() + 1, int)
        strata[units] = stratum
        copies = np.ones(len(strata)) if copies is None else copies
        sizes = np.bincount(strata, copies)
        fractions = self._fractions(panel, stratum, sizes, labels)
        if (alone := (sizes <= 1) & (fractions < 1)).any():
            where = self._where(labels[alone])
            raise SelectlikError(
                f"There is only one {'participant' if self.cluster is None else 'cluster'} in "
                f"{where}, so the sampling variance cannot be estimated. Merge such a stratum with "
                "a similar one or, if it was taken whole, say so with fpc=."
            )
        return SampleDesign(self, units, copies, strata, fractions, labels)

    def _where(self, strata: pd.Index) -> str:
        return "the data" if self.strata is None else f"{self.strata} {listing(strata)}"

    def _fractions(
        self, panel: Panel, stratum: np.ndarray, sizes: np.ndarray, labels: pd.Index
    ) -> np.ndarray:
        """The share of each stratum's units that was sampled."""
        if self.fpc is None:
            return np.zeros(len(sizes))
        given, values = read_amounts(panel, self.fpc, "population size"), np.zeros(len(sizes))
        values[stratum] = given
        if (varies := values[stratum] != given).any():
            raise SelectlikError(
                f"fpc={self.fpc!r} must have one value for each stratum, but it varies in "
                f"{self._where(labels[np.unique(stratum[varies])])}."
            )
        if (values <= 1).all():
            return values
        if (small := values < sizes).any():
            raise SelectlikError(
                f"fpc={self.fpc!r} is the population's number of sampling units, or the fraction "
                f"sampled, but it is smaller than the number sampled in "
                f"{self._where(labels[small])}."
            )
        return sizes / values


def groups_of(panel: Panel, name: str | None) -> tuple[np.ndarray, pd.Index]:
    if name is None:
        return np.zeros(len(panel.ids), int), pd.Index([None])
    codes, labels = pd.factorize(panel.per_participant(name))
    if (codes < 0).any():
        raise SelectlikError(
            f"Column {name!r} describes the sampling, but is missing for "
            f"{panel.locate((codes < 0) & (panel.rows >= 0))}. Fill it in."
        )
    return codes, labels


@dataclass(frozen=True, eq=False)
class SampleDesign:
    """Each participant's primary sampling unit; each unit's number of `copies` and its stratum;
    and each stratum's sampling fraction and label.
    """

    sampling: Sampling
    units: np.ndarray
    copies: np.ndarray
    strata: np.ndarray
    fractions: np.ndarray
    labels: pd.Index

    @property
    def df(self) -> float:
        return max(float(self.copies.sum() - len(self.fractions)), 1.0)

    @cached_property
    def _sizes(self) -> np.ndarray:
        return np.bincount(self.strata, self.copies)

    @property
    def factors(self) -> np.ndarray:
        """What each stratum's sum of squares is multiplied by."""
        return (1 - self.fractions) * self._sizes / np.where(self._sizes > 1, self._sizes - 1, 1)

    def deviations(self, terms: np.ndarray) -> np.ndarray:
        """(unit, column), whose cross-product is the covariance of the columns' totals.

        `terms` are (participant, column), with the weights already in them.
        """
        totals = sums_by(self.units, terms)
        centred = totals / self.copies[:, None]
        centred -= (sums_by(self.strata, totals) / self._sizes[:, None])[self.strata]
        return centred * np.sqrt(self.copies * self.factors[self.strata])[:, None]

    def describe(self) -> str:
        own = self.sampling
        parts = [
            own.sampling_weights is not None and f"sampling weights {own.sampling_weights}",
            own.strata is not None and f"{len(self.fractions):,} strata of {own.strata}",
            own.cluster is not None and f"{len(self.strata):,} clusters of {own.cluster}",
            own.fpc is not None and f"finite-population correction {own.fpc}",
        ]
        return ", ".join(each for each in parts if each) or "independent participants"


def sums_by(groups: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return sparse.coo_array((np.ones(len(groups)), (groups, np.arange(len(groups))))).tocsr() @ rows
