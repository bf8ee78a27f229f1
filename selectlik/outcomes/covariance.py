"""A participant's covariance across visits: Z G Z' + diag(sigma) R diag(sigma) + error."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from selectlik.numerics.constraints import (
    Constraint,
    CorrelationMatrix,
    Direct,
    JointCorrelations,
    Positive,
    constrain,
    spans,
)
from selectlik.numerics.pytrees import Array, pytree, static
from selectlik.outcomes.structures import MarkovStructure, Structure, Unstructured


@pytree
class Covariance:
    """One participant's. `effects` is Z, as (effect, visit)."""

    structure: Structure = static()
    sigma: jax.Array
    serial: jax.Array
    gaps: jax.Array | None
    error_variance: jax.Array
    effects: jax.Array
    effects_covariance: jax.Array

    def matrix(self) -> jax.Array:
        result = self.sigma[:, None] * self.structure.matrix(self.serial, self.gaps) * self.sigma
        result += self.error_variance * np.eye(len(self.sigma))
        if len(self.effects):
            result += self.effects.T @ self.effects_covariance @ self.effects
        return result


@dataclass(frozen=True)
class CovarianceForm:
    """Which parameters a covariance has. Each group has a full set, one group after another."""

    structure: Structure
    heterogeneous: bool
    measurement_error: bool
    effect_count: int
    group_count: int
    #: Whether joint correlations are their own coordinates, so that some can be fixed.
    direct: bool = False

    @property
    def _group_constraints(self) -> list[Constraint]:
        constraints = [
            Positive(self.structure.visits if self.heterogeneous else 1),
            self.structure.constraint,
            Positive(int(self.measurement_error)),
            Positive(self.effect_count),
            CorrelationMatrix.of(self.effect_count),
        ]
        return [
            Direct(each.size, each) if self.direct and isinstance(each, JointCorrelations) else each
            for each in constraints
        ]

    @property
    def constraints(self) -> list[Constraint]:
        return self._group_constraints * self.group_count

    @property
    def workspace(self) -> int:
        """About how many numbers conditioning one participant works on at once."""
        visits = self.structure.visits
        markov = isinstance(self.structure, MarkovStructure)
        return visits * (self.effect_count + 1 if markov else visits)

    def labels(self, visits: Sequence[object], effects: Sequence[str]) -> list[str]:
        """For one group."""
        return [
            *([f"sigma[{visit}]" for visit in visits] if self.heterogeneous else ["sigma"]),
            *self.structure.labels(visits),
            *["sigma_error"] * self.measurement_error,
            *(f"sd[{effect}]" for effect in effects),
            *Unstructured(len(effects)).labels(effects),
        ]

    def start(
        self, spread: np.ndarray, sample: np.ndarray, spacing: float, effects_root: np.ndarray
    ) -> np.ndarray:
        """Natural values that share the residual variance evenly among its sources.

        `spread` is each visit's residual SD, `sample` the residuals' correlations, and
        `effects_root` a square root of the inverse of Z's mean square.
        """
        spread = spread / np.sqrt(1 + self.measurement_error + (self.effect_count > 0))
        overall = np.sqrt(np.mean(spread**2))
        if self.effect_count:
            sample = (sample + np.eye(len(sample))) / 2
        lengths = np.linalg.norm(effects_root, axis=1)
        directions = effects_root / lengths[:, None]
        values = [
            spread if self.heterogeneous else [overall],
            self.structure.start(sample, spacing),
            [overall] * self.measurement_error,
            overall * lengths / np.sqrt(max(self.effect_count, 1)),
            (directions @ directions.T)[np.tril_indices(self.effect_count, -1)],
        ]
        return np.tile(np.concatenate(values), self.group_count)

    def evaluate(
        self, theta: jax.Array, group: Array | None, gaps: Any, effects: Any
    ) -> Covariance:
        constraints = self._group_constraints
        if group is None:
            natural = constrain(constraints, theta)
        else:
            by_group = theta.reshape(self.group_count, -1)
            natural = jax.vmap(lambda own: constrain(constraints, own))(by_group)[group]
        sigma, serial, error, sd, correlations = (natural[span] for _, span in spans(constraints))
        return Covariance(
            structure=self.structure,
            sigma=jnp.broadcast_to(sigma, self.structure.visits),
            serial=serial,
            gaps=gaps,
            error_variance=(error * error).sum(),
            effects=effects,
            effects_covariance=sd[:, None]
            * CorrelationMatrix.of(len(sd)).matrix(correlations)
            * sd,
        )
