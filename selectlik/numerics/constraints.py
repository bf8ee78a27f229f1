"""Maps between unconstrained coordinates and parameters on their natural scale.

`constrain` is traced by JAX. `unconstrain` also runs on the host, and gives a value that is not
finite for a parameter outside its range.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from selectlik.numerics.linalg import inverse_and_logdet
from selectlik.numerics.special import log_expit


def _xp(values: jax.Array | np.ndarray) -> Any:
    return values.__array_namespace__()


def _log_cosh(x: jax.Array) -> jax.Array:
    """Plus log 2."""
    return x - log_expit(2 * x)


@dataclass(frozen=True)
class Constraint(ABC):
    size: int

    @property
    def bounds(self) -> tuple[float, float]:
        return -np.inf, np.inf

    @property
    def requirement(self) -> str:
        return "lie strictly between {:.6g} and {:.6g}".format(*self.bounds)

    @abstractmethod
    def constrain(self, free: jax.Array) -> jax.Array: ...

    @abstractmethod
    def unconstrain[Vector: (jax.Array, np.ndarray)](self, natural: Vector) -> Vector: ...

    def log_jacobian(self, free: jax.Array) -> jax.Array:
        """Of `constrain`, up to a constant."""
        return jnp.zeros(())

    def complete(self, natural: np.ndarray, given: np.ndarray) -> np.ndarray:
        """Values that keep the given ones and, if possible, meet the constraint."""
        return natural


@dataclass(frozen=True)
class Real(Constraint):
    @property
    def requirement(self) -> str:
        return "be finite"

    def constrain(self, free: jax.Array) -> jax.Array:
        return free

    def unconstrain[Vector: (jax.Array, np.ndarray)](self, natural: Vector) -> Vector:
        return natural


@dataclass(frozen=True)
class Positive(Constraint):
    @property
    def bounds(self) -> tuple[float, float]:
        return 0.0, np.inf

    def constrain(self, free: jax.Array) -> jax.Array:
        return jnp.exp(free)

    def unconstrain[Vector: (jax.Array, np.ndarray)](self, natural: Vector) -> Vector:
        return _xp(natural).log(natural)

    def log_jacobian(self, free: jax.Array) -> jax.Array:
        return free.sum()


@dataclass(frozen=True)
class Correlation(Constraint):
    """Separate correlations, each between `lowest` and 1."""

    lowest: float = -1.0

    @property
    def bounds(self) -> tuple[float, float]:
        return self.lowest, 1.0

    def constrain(self, free: jax.Array) -> jax.Array:
        return ((1 + self.lowest) + (1 - self.lowest) * jnp.tanh(free)) / 2

    def unconstrain[Vector: (jax.Array, np.ndarray)](self, natural: Vector) -> Vector:
        return _xp(natural).arctanh((2 * natural - (1 + self.lowest)) / (1 - self.lowest))

    def log_jacobian(self, free: jax.Array) -> jax.Array:
        return -2 * _log_cosh(free).sum()


@dataclass(frozen=True)
class Increasing(Constraint):
    """The first value is its own coordinate; the others are logs of the steps."""

    @property
    def requirement(self) -> str:
        return "increase"

    def constrain(self, free: jax.Array) -> jax.Array:
        return jnp.tri(self.size) @ jnp.concatenate([free[:1], jnp.exp(free[1:])])

    def unconstrain[Vector: (jax.Array, np.ndarray)](self, natural: Vector) -> Vector:
        xp = _xp(natural)
        return xp.concatenate([natural[:1], xp.log(xp.diff(natural))])

    def log_jacobian(self, free: jax.Array) -> jax.Array:
        return free[1:].sum()

    def complete(self, natural: np.ndarray, given: np.ndarray) -> np.ndarray:
        """If the order is broken, the others are spaced between and beyond the given values."""
        if (np.diff(natural) > 0).all():
            return natural
        places, anchors = np.arange(self.size), np.flatnonzero(given)
        return (
            np.interp(places, anchors, natural[given])
            + places
            - places.clip(anchors[0], anchors[-1])
        )


@dataclass(frozen=True)
class Shares(Constraint):
    """Probabilities that leave some over. Each coordinate is the log odds within what remains."""

    @property
    def bounds(self) -> tuple[float, float]:
        return 0.0, 1.0

    @property
    def requirement(self) -> str:
        return "be positive and sum to less than 1"

    def log_all(self, free: jax.Array) -> jax.Array:
        """The log of what is left over, then of each share."""
        remaining = np.tri(self.size + 1, self.size, -1) @ log_expit(-free)
        return jnp.concatenate([remaining[-1:], remaining[:-1] + log_expit(free)])

    def constrain(self, free: jax.Array) -> jax.Array:
        return jnp.exp(self.log_all(free)[1:])

    def unconstrain[Vector: (jax.Array, np.ndarray)](self, natural: Vector) -> Vector:
        return _xp(natural).log(natural) - _xp(natural).log(1 - natural.cumsum())

    def log_jacobian(self, free: jax.Array) -> jax.Array:
        return (self.log_all(free)[1:] + log_expit(-free)).sum()

    def complete(self, natural: np.ndarray, given: np.ndarray) -> np.ndarray:
        if natural.sum() < 1:
            return natural
        return np.where(given, natural, (1 - natural[given].sum()) / (1 + (~given).sum()))


@dataclass(frozen=True)
class JointCorrelations(Constraint):
    """Correlations that fill one positive definite matrix, so no coordinate is one's alone."""

    @property
    def bounds(self) -> tuple[float, float]:
        return -1.0, 1.0

    @property
    def requirement(self) -> str:
        return "form a positive definite correlation matrix"

    @property
    @abstractmethod
    def positions(self) -> np.ndarray:
        """For each entry of the matrix, its place in [1, *correlations]."""

    def matrix[Vector: (jax.Array, np.ndarray)](self, natural: Vector) -> Vector:
        xp = _xp(natural)
        return xp.concatenate([xp.ones(1), natural])[self.positions]

    def complete(self, natural: np.ndarray, given: np.ndarray) -> np.ndarray:
        """Alternates between raising small eigenvalues and restoring the given correlations."""
        places = self.positions.ravel()
        for candidate in (natural, natural := natural * given):
            if np.isfinite(self._cholesky(candidate)).all():
                return candidate
        for attempt in range(0 if given.all() else 500):
            values, vectors = np.linalg.eigh(self.matrix(natural))
            margin = 0.1 * 0.98**attempt
            if values[0] > margin / 2:
                break
            raised = (vectors * np.maximum(values, margin)) @ vectors.T
            averaged = np.bincount(places, raised.ravel()) / np.bincount(places)
            natural = np.where(given, natural, averaged[1:])
        return natural

    def _cholesky[Vector: (jax.Array, np.ndarray)](self, natural: Vector) -> Vector:
        try:
            return _xp(natural).linalg.cholesky(self.matrix(natural))
        except np.linalg.LinAlgError:
            return _xp(natural).full(self.positions.shape, np.nan)


@dataclass(frozen=True)
class CorrelationMatrix(JointCorrelations):
    """The lower triangle, row by row: a unit triangle of sinh(free) with its rows normalised."""

    @classmethod
    def of(cls, dimension: int) -> CorrelationMatrix:
        return cls(dimension * (dimension - 1) // 2)

    @property
    def pairs(self) -> tuple[np.ndarray, ...]:
        return np.tril_indices(round(0.5 + (0.25 + 2 * self.size) ** 0.5), -1)

    @property
    def positions(self) -> np.ndarray:
        lower = np.zeros((self.pairs[0].max(initial=0) + 1,) * 2, int)
        lower[self.pairs] = 1 + np.arange(self.size)
        return lower + lower.T

    def constrain(self, free: jax.Array) -> jax.Array:
        factor = self.matrix(jnp.sinh(free)) * np.tri(len(self.positions))
        factor = factor * jax.lax.rsqrt((factor * factor).sum(1, keepdims=True))
        return (factor @ factor.T)[self.pairs]

    def unconstrain[Vector: (jax.Array, np.ndarray)](self, natural: Vector) -> Vector:
        factor = self._cholesky(natural)
        return _xp(natural).arcsinh(factor / factor.diagonal()[:, None])[self.pairs]

    def log_jacobian(self, free: jax.Array) -> jax.Array:
        rows = np.arange(1, len(self.positions))[:, None] == self.pairs[0]
        lengths = jnp.log1p(rows @ jnp.sinh(free) ** 2)
        return _log_cosh(free).sum() - (len(self.positions) + 1) / 2 * lengths.sum()


@dataclass(frozen=True)
class Autocorrelations(JointCorrelations):
    """One for each lag, from partial autocorrelations tanh(free) by Durbin-Levinson."""

    @property
    def positions(self) -> np.ndarray:
        visits = np.arange(self.size + 1)
        return np.abs(visits[:, None] - visits)

    def constrain(self, free: jax.Array) -> jax.Array:
        def step(state: tuple, inputs: tuple) -> tuple[tuple, jax.Array]:
            partial, position = inputs
            forward, backward, recent, variance = state
            new = forward @ recent + partial * variance
            return (
                forward - partial * backward + partial * position,
                jnp.concatenate([partial[None], (backward - partial * forward)[:-1]]),
                jnp.concatenate([new[None], recent[:-1]]),
                variance * (1 - partial * partial),
            ), new

        zeros = 0 * free
        start = (zeros, zeros, zeros, 1 + zeros[0])
        return jax.lax.scan(step, start, (jnp.tanh(free), np.eye(self.size)))[1]

    def unconstrain[Vector: (jax.Array, np.ndarray)](self, natural: Vector) -> Vector:
        xp, factor = _xp(natural), self._cholesky(natural)
        inverse = xp.linalg.inv(xp.nan_to_num(factor, nan=1.0) * np.tri(len(factor)))
        return xp.arctanh(-factor.diagonal()[1:] * inverse[1:, 0])

    def log_jacobian(self, free: jax.Array) -> jax.Array:
        return -2 * _log_cosh(free) @ np.arange(self.size, 0, -1.0)


@dataclass(frozen=True)
class Direct(Constraint):
    """Joint correlations as their own coordinates, so that some can be held fixed.

    Values that are not positive definite come out as NaN, from which an optimiser backs off.
    """

    joint: JointCorrelations

    @property
    def bounds(self) -> tuple[float, float]:
        return self.joint.bounds

    @property
    def requirement(self) -> str:
        return self.joint.requirement

    def constrain(self, free: jax.Array) -> jax.Array:
        logdet = inverse_and_logdet(self.joint.matrix(jax.lax.stop_gradient(free)))[1]
        return free + 0 * logdet

    def unconstrain[Vector: (jax.Array, np.ndarray)](self, natural: Vector) -> Vector:
        return natural + 0 * self.joint.unconstrain(natural)

    def complete(self, natural: np.ndarray, given: np.ndarray) -> np.ndarray:
        return self.joint.complete(natural, given)


def made_direct(constraints: Sequence[Constraint]) -> list[Constraint]:
    return [
        Direct(each.size, each) if isinstance(each, JointCorrelations) else each
        for each in constraints
    ]


def spans(constraints: Sequence[Constraint]) -> Iterator[tuple[Constraint, slice]]:
    """Each constraint with its stretch of a flat vector."""
    stop = 0
    for constraint in constraints:
        stop += constraint.size
        yield constraint, slice(stop - constraint.size, stop)


def constrain(constraints: Sequence[Constraint], free: jax.Array) -> jax.Array:
    pieces = [each.constrain(free[span]) for each, span in spans(constraints) if each.size]
    return jnp.concatenate(pieces) if pieces else free
