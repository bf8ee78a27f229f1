"""A Gaussian outcome model tied to a cohort's covariates."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import jax
import numpy as np
import pandas as pd

from selectlik.data.coding import Coding
from selectlik.data.covariates import Covariates
from selectlik.data.design import Design
from selectlik.data.outcome_values import OutcomeValues
from selectlik.errors import SelectlikError, listing
from selectlik.numerics.constraints import Constraint, Positive, Real
from selectlik.outcomes.covariance import CovarianceForm
from selectlik.outcomes.gaussian_calibration import GaussianCalibration
from selectlik.outcomes.gaussian_kernel import GaussianKernel, GaussianRecord, Layout, Timing
from selectlik.outcomes.protocols import BoundOutcome, States


@dataclass(frozen=True, eq=False)
class BoundGaussian(BoundOutcome):
    covariates: Covariates
    needed: np.ndarray
    coding: Coding
    design: Design
    random_coding: Coding
    random_design: Design
    form: CovarianceForm
    basis: np.ndarray
    heavy_tails: bool
    group_column: str | None
    groups: list
    time_column: str | None

    def on(self, covariates: Covariates, needed: np.ndarray) -> Self:
        # Without a common schedule, other participants may have more occasions.
        structure = replace(self.form.structure, visits=len(needed))
        return replace(
            self,
            form=replace(self.form, structure=structure),
            covariates=covariates,
            needed=needed,
            design=self.coding.design(covariates, needed),
            random_design=self.random_coding.design(covariates, needed),
        )

    def in_coordinates(self, direct: bool, basis: np.ndarray) -> Self:
        return replace(self, form=replace(self.form, direct=direct), basis=basis)

    def calibration(self, outcomes: OutcomeValues) -> GaussianCalibration:
        return GaussianCalibration(self, outcomes)

    @cached_property
    def names(self) -> tuple[str, ...]:
        labels = self.form.labels(self.covariates.panel.visits.tolist(), self.effect_names)
        tags = [f"[{group}]" for group in self.groups] or [""]
        covariance = (f"outcome{tag}:{label}" for tag in tags for label in labels)
        return *self.coding.names("outcome"), *covariance, *["outcome:df"] * self.heavy_tails

    @property
    def constraints(self) -> list[Constraint]:
        return [
            Real(self.coefficient_count),
            *self.form.constraints,
            Positive(int(self.heavy_tails)),
        ]

    @property
    def coefficient_count(self) -> int:
        return len(self.coding.labels)

    @property
    def variables(self) -> list[str]:
        return self.coding.variables

    @property
    def factors(self) -> set[str]:
        return self.coding.factors

    @property
    def effect_names(self) -> list[str]:
        return [term for _, term in self.random_coding.labels]

    @property
    def effect_bases(self) -> list[tuple[slice, np.ndarray]]:
        count, groups = self.form.effect_count, self.form.group_count
        each = sum(own.size for own in self.form.constraints) // groups
        stops = [self.coefficient_count + each * (k + 1) for k in range(groups if count else 0)]
        return [(slice(stop - count * (count + 1) // 2, stop), self.basis) for stop in stops]

    @property
    def workspace(self) -> int:
        return self.form.workspace + len(self.needed) * (
            len(self.design.features) - self.design.own_count + 1
        )

    def kernel(self, states: States | None = None) -> GaussianKernel:
        common = jax.tree.map(
            lambda leaf: leaf[..., 0] if leaf.shape[-1] == 1 else None, self.timing
        )
        return GaussianKernel(self.design.map, common, self.basis, self.form, self.heavy_tails)

    @cached_property
    def timing(self) -> Timing:
        """The last axis is the participant, or has length 1 where everybody is alike."""
        return Timing(self._gaps(), self.random_design.dense())

    def own_timing(self, members: np.ndarray) -> Timing:
        return jax.tree.map(
            lambda leaf: None if leaf.shape[-1] == 1 else leaf.take(members, -1), self.timing
        )

    @property
    def is_irregular(self) -> bool:
        return any(leaf.shape[-1] > 1 for leaf in jax.tree.leaves(self.timing))

    def timing_sums(self, weights: np.ndarray | None) -> np.ndarray:
        """(1, the gap, then each random effect's loading; visit), added over the needed cells."""
        gaps, loadings = self.timing.gaps, self.timing.effects
        cells = self.needed * (1.0 if weights is None else weights)
        grids = [1.0, 0.0 if gaps is None else gaps, *np.asarray(loadings)]
        return np.array([(grid * cells).sum(-1) for grid in grids])

    def typical_timing(self, sums: np.ndarray | None = None) -> Timing:
        """Each visit's average, which stands for the cohort when times are irregular."""
        if not self.is_irregular:
            return Timing(None, None)
        sums = self.timing_sums(self.covariates.panel.weights) if sums is None else sums
        means = sums[1:] / np.where(sums[0] > 0, sums[0], 1)
        typical = Timing(None if self.timing.gaps is None else means[0], means[1:])
        return jax.tree.map(
            lambda leaf, mean: None if leaf.shape[-1] == 1 else mean, self.timing, typical
        )

    @cached_property
    def group(self) -> np.ndarray:
        """Each participant's position in `groups`."""
        count = self.needed.shape[1]
        if self.group_column is None or not self.needed.any():
            return np.zeros(count, int)
        levels, places = self.covariates.factor(self.group_column, self.needed)
        if len(places) > 1:
            raise SelectlikError(
                f"group={self.group_column!r} must be constant within each participant."
            )
        if new := [level for level in levels if level not in self.groups]:
            raise SelectlikError(f"The fit has no covariance for the group {listing(new)}.")
        return np.broadcast_to(pd.Index(self.groups).get_indexer(levels)[places[0]], count)

    def layout(self, seen: np.ndarray, latents: np.ndarray, members: np.ndarray) -> Layout:
        group = None if self.group_column is None else self.group[members]
        return Layout(seen.take(members, -1), latents, group, self.own_timing(members))

    def values(self, outcomes: OutcomeValues, members: np.ndarray) -> np.ndarray:
        return self.design.participants(members, above=outcomes.values)

    def records(
        self, outcomes: OutcomeValues, members: np.ndarray, latents: np.ndarray
    ) -> GaussianRecord:
        return GaussianRecord(
            self.layout(outcomes.exact, latents, members), self.values(outcomes, members)
        )

    def draw(self, theta: np.ndarray, key: jax.Array) -> tuple[np.ndarray, np.ndarray]:
        values = self.design.everywhere(theta[: self.coefficient_count])
        effects = np.zeros((self.form.effect_count, values.shape[1]))
        for group in np.unique(self.group):
            members = np.flatnonzero(self.group == group)
            keys = jax.random.split(jax.random.fold_in(key, group), len(members))
            drawn = self.kernel().draw_residuals(theta, group, self.own_timing(members), keys)
            values[:, members] += np.asarray(drawn[0])
            effects[:, members] = drawn[1]
        return values, effects

    def _gaps(self) -> np.ndarray | None:
        """Time since the previous visit that has one. A cell without a time takes none."""
        if self.time_column is None:
            return None
        column = self.covariates.require(self.time_column, self.needed)
        if column.levels is not None:
            raise SelectlikError(
                f"covariance='exponential' needs numeric times, and {self.time_column!r} is not "
                "numeric. Name a numeric column with time=."
            )
        times = np.broadcast_to(column.values, (len(self.needed), column.values.shape[1]))
        used = self.needed if times.shape[1] > 1 else self.needed.any(1, keepdims=True)
        latest = pd.DataFrame(np.where(used, times, np.nan)).ffill().to_numpy()
        gaps = np.diff(latest, axis=0, prepend=np.nan)
        backwards = used & (gaps < 0 if self.form.measurement_error else gaps <= 0)
        if backwards.any():
            raise SelectlikError(
                f"Column {self.time_column!r} must increase from visit to visit, but does not for "
                f"{self.covariates.panel.locate(backwards & self.needed)}. Correct the times; "
                "equal ones need measurement_error=True."
            )
        return np.nan_to_num(gaps)
