"""A Gaussian outcome model tied to a cohort's covariates."""

from dataclasses import dataclass, replace
from functools import cached_property

import jax
import numpy as np
import pandas as pd

from selectlik.data.coding import Coding
from selectlik.data.covariates import Covariates
from selectlik.data.design import Design
from selectlik.data.outcome_values import OutcomeValues
from selectlik.errors import SelectlikError, listing
from selectlik.numerics.constraints import Constraint, Real
from selectlik.outcomes.covariance import CovarianceForm
from selectlik.outcomes.gaussian_kernel import GaussianKernel, Layout, Timing


@dataclass(frozen=True, eq=False)
class BoundGaussian:
    covariates: Covariates
    needed: np.ndarray
    coding: Coding
    design: Design
    random_coding: Coding
    random_design: Design
    form: CovarianceForm
    group_column: str | None
    groups: list
    time_column: str | None

    def on(self, covariates: Covariates, needed: np.ndarray) -> "BoundGaussian":
        """The same parameters for other participants or cells."""
        return replace(
            self,
            covariates=covariates,
            needed=needed,
            design=self.coding.design(covariates, needed),
            random_design=self.random_coding.design(covariates, needed),
        )

    @cached_property
    def names(self) -> tuple[str, ...]:
        effects = [term for _, term in self.random_coding.labels]
        labels = self.form.labels(self.covariates.panel.visits.tolist(), effects)
        tags = [f"[{group}]" for group in self.groups] or [""]
        covariance = (f"outcome{tag}:{label}" for tag in tags for label in labels)
        return *self.coding.names("outcome"), *covariance

    @property
    def constraints(self) -> list[Constraint]:
        return [Real(len(self.coding.labels)), *self.form.constraints]

    @cached_property
    def kernel(self) -> GaussianKernel:
        common = jax.tree.map(
            lambda leaf: leaf[..., 0] if leaf.shape[-1] == 1 else None, self.timing
        )
        return GaussianKernel(self.design.map, common, self.form)

    @cached_property
    def timing(self) -> Timing:
        """The last axis is the participant, or has length 1 where everybody is alike."""
        design, visits = self.random_design, len(self.needed)
        members = np.arange(self.needed.shape[1] if len(design.features) > 1 else 1)
        effects = np.stack([design.expand(t, design.cells(t, members).T) for t in range(visits)])
        return Timing(self._gaps(), effects.transpose(2, 0, 1))

    def own_timing(self, members: np.ndarray) -> Timing:
        return jax.tree.map(
            lambda leaf: None if leaf.shape[-1] == 1 else leaf.take(members, -1), self.timing
        )

    def typical_timing(self) -> Timing:
        """Each visit's average, which stands for the cohort when times are irregular."""
        counts = np.maximum(self.needed.sum(1), 1)
        return jax.tree.map(
            lambda leaf: None if leaf.shape[-1] == 1 else (leaf * self.needed).sum(-1) / counts,
            self.timing,
        )

    @cached_property
    def group(self) -> np.ndarray:
        """Each participant's position in `groups`."""
        count = self.needed.shape[1]
        if self.group_column is None:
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
        seen, latents = seen.take(members, -1), latents.take(members, -1)
        return Layout(seen, latents, group, self.own_timing(members))

    def values(self, outcomes: OutcomeValues, members: np.ndarray) -> np.ndarray:
        own = outcomes.values.take(members, -1)
        return np.concatenate([own, self.design.participants(members)])

    def draw(self, theta: np.ndarray, key: jax.Array) -> np.ndarray:
        """Outcomes in every needed cell."""
        everybody, beta = np.arange(self.needed.shape[1]), theta[: len(self.coding.labels)]
        values = np.stack(
            [self.design.predict(beta, t, everybody) for t in range(len(self.needed))]
        )
        for group in range(self.form.group_count):
            members = everybody[self.group == group]
            keys = jax.random.split(jax.random.fold_in(key, group), len(members))
            residuals = self.kernel.draw_residuals(theta, group, self.own_timing(members), keys)
            values[:, members] += np.asarray(residuals)
        return values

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
