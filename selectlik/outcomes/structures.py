"""Correlation structures for the residuals across visits."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np

from selectlik.numerics.constraints import (
    Autocorrelations,
    Constraint,
    Correlation,
    CorrelationMatrix,
    Positive,
)


@dataclass(frozen=True)
class Structure(ABC):
    visits: int

    @property
    @abstractmethod
    def constraint(self) -> Constraint: ...

    @abstractmethod
    def labels(self, visits: Sequence[object]) -> list[str]: ...

    @abstractmethod
    def start(self, sample: np.ndarray, spacing: float) -> np.ndarray:
        """From a positive definite sample correlation matrix and the usual time between visits."""

    @abstractmethod
    def matrix(self, values: jax.Array, gaps: jax.Array | None) -> jax.Array:
        """`gaps` is the time since the previous visit, for structures that use it."""


class MarkovStructure(Structure):
    """Each residual depends on the past through the previous one alone."""

    @abstractmethod
    def carry(self, values: jax.Array, gaps: jax.Array | None) -> jax.Array:
        """Each visit's correlation with the one before. The first entry may be any correlation."""

    def matrix(self, values: jax.Array, gaps: jax.Array | None) -> jax.Array:
        later = np.triu(np.ones((self.visits,) * 2, bool), 1)
        upper = jnp.cumprod(jnp.where(later, self.carry(values, gaps), 1), axis=1)
        return jnp.where(later, upper, upper.T)


def _adjacent(sample: np.ndarray) -> float:
    return float(np.diag(sample, 1).mean())


class Independent(MarkovStructure):
    @property
    def constraint(self) -> Constraint:
        return Correlation(0)

    def labels(self, visits: Sequence[object]) -> list[str]:
        return []

    def start(self, sample: np.ndarray, spacing: float) -> np.ndarray:
        return np.zeros(0)

    def carry(self, values: jax.Array, gaps: jax.Array | None) -> jax.Array:
        return jnp.zeros(self.visits)


class Autoregressive(MarkovStructure):
    """rho ** (number of scheduled visits apart)."""

    @property
    def constraint(self) -> Constraint:
        return Correlation(1)

    def labels(self, visits: Sequence[object]) -> list[str]:
        return ["rho"]

    def start(self, sample: np.ndarray, spacing: float) -> np.ndarray:
        # At exactly 0 the gradient vanishes when no two adjacent visits were both seen.
        return np.array([_adjacent(sample) or 0.5])

    def carry(self, values: jax.Array, gaps: jax.Array | None) -> jax.Array:
        return jnp.broadcast_to(values, self.visits)


class Antedependence(MarkovStructure):
    """First order: the product of the correlations of the adjacent visits in between."""

    @property
    def constraint(self) -> Constraint:
        return Correlation(self.visits - 1)

    def labels(self, visits: Sequence[object]) -> list[str]:
        return [f"rho[{first},{second}]" for first, second in pairwise(visits)]

    def start(self, sample: np.ndarray, spacing: float) -> np.ndarray:
        return np.where(np.diag(sample, 1) == 0, 0.5, np.diag(sample, 1))

    def carry(self, values: jax.Array, gaps: jax.Array | None) -> jax.Array:
        return jnp.pad(values, (1, 0))


class Exponential(MarkovStructure):
    """exp(-time apart / range)."""

    @property
    def constraint(self) -> Constraint:
        return Positive(1)

    def labels(self, visits: Sequence[object]) -> list[str]:
        return ["range"]

    def start(self, sample: np.ndarray, spacing: float) -> np.ndarray:
        return np.array([-spacing / np.log(np.clip(_adjacent(sample), 0.2, 0.95))])

    def carry(self, values: jax.Array, gaps: jax.Array | None) -> jax.Array:
        assert gaps is not None
        return jnp.exp(-gaps / values)


class CompoundSymmetry(Structure):
    @property
    def constraint(self) -> Constraint:
        return Correlation(1, lowest=-1 / (self.visits - 1))

    def labels(self, visits: Sequence[object]) -> list[str]:
        return ["rho"]

    def start(self, sample: np.ndarray, spacing: float) -> np.ndarray:
        return np.array([sample[np.tril_indices(self.visits, -1)].mean()])

    def matrix(self, values: jax.Array, gaps: jax.Array | None) -> jax.Array:
        return jnp.where(np.eye(self.visits, dtype=bool), 1, values)


class Toeplitz(Structure):
    """One correlation for each number of scheduled visits apart."""

    @property
    def constraint(self) -> Autocorrelations:
        return Autocorrelations(self.visits - 1)

    def labels(self, visits: Sequence[object]) -> list[str]:
        return [f"rho[lag {lag}]" for lag in range(1, self.visits)]

    def start(self, sample: np.ndarray, spacing: float) -> np.ndarray:
        return _adjacent(sample) ** np.arange(1, self.visits)

    def matrix(self, values: jax.Array, gaps: jax.Array | None) -> jax.Array:
        return self.constraint.matrix(values)


class Unstructured(Structure):
    @property
    def constraint(self) -> CorrelationMatrix:
        return CorrelationMatrix.of(self.visits)

    def labels(self, visits: Sequence[object]) -> list[str]:
        return [
            f"corr[{visits[j]},{visits[i]}]" for i, j in zip(*self.constraint.pairs, strict=True)
        ]

    def start(self, sample: np.ndarray, spacing: float) -> np.ndarray:
        return sample[self.constraint.pairs]

    def matrix(self, values: jax.Array, gaps: jax.Array | None) -> jax.Array:
        return self.constraint.matrix(values)


STRUCTURES: dict[str, type[Structure]] = {
    "unstructured": Unstructured,
    "independent": Independent,
    "ar1": Autoregressive,
    "compound_symmetry": CompoundSymmetry,
    "toeplitz": Toeplitz,
    "antedependence": Antedependence,
    "exponential": Exponential,
}
