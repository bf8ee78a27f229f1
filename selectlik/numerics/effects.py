"""The covariance of random effects, as standard deviations followed by correlations."""

import math

import jax
import numpy as np

from selectlik.numerics.constraints import Constraint, CorrelationMatrix, Positive


def effect_constraints(count: int) -> list[Constraint]:
    return [Positive(count), CorrelationMatrix.of(count)]


def effect_labels(names: list[str]) -> list[str]:
    pairs = zip(*np.tril_indices(len(names), -1), strict=True)
    return [*(f"sd[{name}]" for name in names), *(f"corr[{names[j]},{names[i]}]" for i, j in pairs)]


def effect_covariance[Vector: (jax.Array, np.ndarray)](natural: Vector) -> Vector:
    count = math.isqrt(2 * len(natural))
    sd = natural[:count]
    return sd[:, None] * CorrelationMatrix.of(count).matrix(natural[count:]) * sd


def from_root[Vector: (jax.Array, np.ndarray)](root: Vector) -> Vector:
    """The parameters of root @ root.T."""
    xp = root.__array_namespace__()
    sd = xp.sqrt((root * root).sum(1))
    unit = root / sd[:, None]
    return xp.concatenate([sd, (unit @ unit.T)[np.tril_indices(len(sd), -1)]])


def rebased[Vector: (jax.Array, np.ndarray)](natural: Vector, basis: Vector) -> Vector:
    """The parameters of basis @ effects."""
    xp = natural.__array_namespace__()
    covariance = basis @ effect_covariance(natural) @ basis.T
    sd = xp.sqrt(xp.diagonal(covariance))
    return xp.concatenate([sd, (covariance / sd / sd[:, None])[np.tril_indices(len(sd), -1)]])
