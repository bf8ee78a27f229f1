"""Event regressions over a discrete outcome, whose indices are tabulated for every state."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np

from selectlik.data.design import Design
from selectlik.data.references import Reference
from selectlik.marginalization.factors import log_binary
from selectlik.marginalization.laws import Table
from selectlik.numerics.pytrees import Array, as_batch, pytree
from selectlik.responses.bound_events import BoundEvents
from selectlik.responses.regression_kernel import Cells, RegressionKernel


@pytree
class TabulatedKernel:
    """`multipliers` are (1 and each random effect, state, coefficient) for each regression."""

    regressions: tuple[RegressionKernel, ...]
    multipliers: tuple[Array, ...]

    def factors(
        self, psi: jax.Array, records: tuple[Cells, ...], leaves: jax.Array | None
    ) -> Table:
        return self.table(psi, as_batch(records), leaves)

    def table(self, psi: jax.Array, records: tuple[Cells, ...], leaves: jax.Array | None) -> Table:
        """For records with a last axis of participants."""
        lines = []
        for each, multipliers, cells in zip(
            self.regressions, self.multipliers, records, strict=True
        ):
            visits = np.arange(len(cells.present))[:, None]
            parts = each.design.predict_batch(multipliers * each.own(psi), cells.features)
            lines.append(
                (each.link, parts, each.masks(cells.present, cells.events, visits, leaves))
            )

        def log_terms(effects: jax.Array) -> jax.Array:
            terms = []
            for link, (index, *slopes), (present, events) in lines:
                index = sum(map(jnp.multiply, slopes, effects, strict=False), index)
                if index.shape[-1] < present.shape[-1]:
                    # With no covariates, one table serves every participant.
                    without, with_event = link.log_probabilities(index)
                    terms.append(jnp.where(present, jnp.where(events, with_event, without), 0))
                else:
                    terms.append(log_binary(link, index, present, events))
            return sum(terms[1:], terms[0])

        return Table(log_terms)


@dataclass(frozen=True, eq=False)
class TabulatedFactors:
    """The host's side."""

    bound: BoundEvents
    effect_names: list[str]

    @property
    def references(self) -> list[Reference]:
        """Those that are read from the state."""
        return [
            reference
            for each in self.bound.regressions
            for factor in each.latent_factors
            for reference in each.formula.used_by(factor)
            if reference.unseen_lags
        ]

    @cached_property
    def _designs(self) -> list[Design]:
        return [each.design.without(each.latent_factors) for each in self.bound.regressions]

    def kernel(self, by_lag: Mapping[int, np.ndarray]) -> TabulatedKernel:
        """`by_lag` gives the outcome at each lag, in each state."""
        multipliers = []
        for each in self.bound.regressions:
            factors = [factor for factor, own in each.latent_factors.items() if not own[0].effect]
            states = each.formula.states(factors, each.history.outcomes, by_lag if factors else {})
            layers = [None, *self.effect_names] if each.effects else [None]
            chosen = np.array([[own == layer for own in each.column_effects] for layer in layers])
            multipliers.append(chosen[:, None] * each.coding.tabulate(factors, states))
        return TabulatedKernel(
            RegressionKernel.each_of(self.bound, self._designs), tuple(multipliers)
        )

    def records(self, members: np.ndarray) -> tuple[Cells, ...]:
        return tuple(
            Cells(
                design.participants(members),
                each.events.at_risk[:, members],
                each.events.happened[:, members],
            )
            for each, design in zip(self.bound.regressions, self._designs, strict=True)
        )
