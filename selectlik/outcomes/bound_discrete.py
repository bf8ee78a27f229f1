"""A discrete outcome model tied to a cohort's covariates."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import jax
import numpy as np

from selectlik.data.coding import Coding
from selectlik.data.covariates import Covariates
from selectlik.data.design import Design
from selectlik.data.outcome_values import OutcomeValues
from selectlik.data.references import Reference
from selectlik.engine.programs import jit
from selectlik.errors import SelectlikError
from selectlik.numerics.constraints import Constraint, spans
from selectlik.numerics.effects import effect_labels
from selectlik.outcomes.discrete_calibration import DiscreteCalibration
from selectlik.outcomes.discrete_kernel import DiscreteForm, DiscreteKernel, DiscreteRecord
from selectlik.outcomes.protocols import BoundOutcome, States
from selectlik.outcomes.segments import Segment


@dataclass(frozen=True, eq=False)
class BoundDiscrete(BoundOutcome):
    covariates: Covariates
    needed: np.ndarray
    outcomes: OutcomeValues
    segments: tuple[Segment, ...]
    random_coding: Coding
    random_design: Design
    tags: list[str]
    effect_labels: list[str]
    exposure: str | None
    form: DiscreteForm
    basis: np.ndarray

    @cached_property
    def names(self) -> tuple[str, ...]:
        family, names = self.form.family, []
        for segment in self.segments:
            terms = list(segment.coding.names(""))
            if family.cutpoints and self.outcomes.levels:
                terms = [
                    *terms[1:],
                    *(f":cut[{a}|{b}]" for a, b in pairwise(self.outcomes.levels.labels)),
                ]
            tags = [f"{segment.tag}[{tag}]" if tag else segment.tag for tag in self.tags]
            names += [f"outcome{tag}{term}" for tag in tags for term in terms]
        rest = ["dispersion"] * family.dispersions + effect_labels(self.effect_labels)
        return *names, *(f"outcome:{label}" for label in rest)

    @property
    def constraints(self) -> list[Constraint]:
        return self.form.constraints

    @property
    def coefficient_count(self) -> int:
        return sum(each.size for each in self.constraints[:-3])

    @property
    def references(self) -> list[Reference]:
        return list(self.segments[0].formula.references.values())

    @property
    def variables(self) -> list[str]:
        codings = [*(each.coding for each in self.segments), self.random_coding]
        extras = [self.exposure, *(each.initial for each in self.references)]
        names = [name for coding in codings for name in coding.variables]
        lags = {each.name for each in self.references}
        return [
            name
            for name in dict.fromkeys([*names, *extras])
            if isinstance(name, str) and name not in lags
        ]

    @property
    def factors(self) -> set[str]:
        return {name for each in self.segments for name in each.coding.factors}

    @property
    def effect_names(self) -> list[str]:
        return self.effect_labels

    @property
    def effect_bases(self) -> list[tuple[slice, np.ndarray]]:
        first = self.coefficient_count + self.form.family.dispersions
        return [(slice(first, len(self.names)), self.basis)] if self.effect_labels else []

    @property
    def workspace(self) -> int:
        return len(self.needed) * self.form.family.predictors

    def on(self, covariates: Covariates, needed: np.ndarray) -> Self:
        nothing = replace(self.outcomes, values=np.zeros(needed.shape), seen=np.zeros_like(needed))
        return replace(
            self,
            covariates=covariates,
            needed=needed,
            outcomes=nothing,
            segments=tuple(each.on(covariates, nothing, needed) for each in self.segments),
            random_design=self.random_coding.design(covariates, needed),
        )

    def in_coordinates(self, direct: bool, basis: np.ndarray) -> Self:
        return replace(self, form=replace(self.form, direct=direct), basis=basis)

    def calibration(self, outcomes: OutcomeValues) -> DiscreteCalibration:
        return DiscreteCalibration(self, outcomes)

    @cached_property
    def _loadings(self) -> np.ndarray:
        return self.random_design.dense()

    @property
    def own_states(self) -> States:
        """The fewest that describe the outcome by itself."""
        order = max((lag for each in self.references for lag in each.weights), default=0)
        return States(
            self.outcomes.levels.numbers if self.outcomes.levels else np.arange(2.0), order + 1
        )

    def kernel(self, states: States | None = None) -> DiscreteKernel:
        states = states or self.own_states
        earlier = States(states.support, max(states.window - 1, 0)).by_lag
        by_lag = {lag + 1: values for lag, values in earlier.items()}
        return DiscreteKernel(
            designs=tuple(each.design.map for each in self.segments),
            multipliers=tuple(each.multipliers(self.outcomes, by_lag) for each in self.segments),
            visits=np.array([each.visits for each in self.segments], float),
            common_effects=self._loadings[..., 0] if self._loadings.shape[-1] == 1 else None,
            basis=self.basis,
            support=states.support.astype(int if self.outcomes.is_whole else float),
            form=self.form,
            window=states.window,
        )

    def records(
        self, outcomes: OutcomeValues, members: np.ndarray, latents: np.ndarray
    ) -> DiscreteRecord:
        initial = np.zeros(self.needed.shape[1], int)
        if self.references and self.references[0].initial is not None:
            initial = self.references[0].initial_codes(self.covariates, outcomes)
        return DiscreteRecord(
            codes=outcomes.codes(members),
            features=tuple(each.design.participants(members) for each in self.segments),
            effects=None if self._loadings.shape[-1] == 1 else self._loadings.take(members, -1),
            offset=None if self.exposure is None else self.offset[:, members],
            initial=initial[members],
            unseen=latents,
        )

    @cached_property
    def offset(self) -> np.ndarray:
        if self.exposure is None:
            return np.zeros(self.needed.shape)
        column = self.covariates.require(self.exposure, self.needed)
        if (bad := self.needed & ((column.values <= 0) | (column.levels is not None))).any():
            raise SelectlikError(
                f"The exposure {self.exposure!r} must be a positive number, and is not for "
                f"{self.covariates.panel.locate(bad)}."
            )
        return np.log(np.where(self.needed, column.values, 1))

    def draw(self, theta: np.ndarray, key: jax.Array) -> tuple[np.ndarray, np.ndarray]:
        everybody = np.arange(self.needed.shape[1])
        records = self.records(self.outcomes, everybody, np.zeros((0, len(everybody)), int))
        values, effects = _draw(
            self.kernel(), theta, records, jax.random.split(key, len(everybody))
        )
        return np.asarray(values, float), np.asarray(effects)

    def largest_move(self, change: np.ndarray) -> float:
        moves, pieces = [0.0], [change[span] for _, span in spans(self.constraints)]
        for k, segment in enumerate(self.segments):
            beta, cutpoints = pieces[2 * k], pieces[2 * k + 1]
            cells = self.needed & segment.visits[:, None]
            for own in np.concatenate([-cutpoints[:1], beta]).reshape(len(self.tags), -1):
                moves.append(np.abs(segment.filled.everywhere(own)[cells]).max())
            moves.append(np.abs(cutpoints).max(initial=0))
        return max(moves)


@jit
def _draw(
    kernel: DiscreteKernel, theta: jax.Array, records: DiscreteRecord, keys: jax.Array
) -> tuple:
    return jax.vmap(kernel.draw, in_axes=(None, -1, 0), out_axes=1)(theta, records, keys)
