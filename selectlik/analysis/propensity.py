"""Each cell's chance of being observed, and its mean outcome if it is and if it is not."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from selectlik.data.bounds import Limits
from selectlik.data.covariates import Covariates
from selectlik.data.references import History
from selectlik.engine.chunks import in_chunks
from selectlik.marginalization.expectation import mean_within
from selectlik.model.binding import BoundModel, bind_response
from selectlik.model.cell_means import as_reported, cell_means, locations, nothing_seen
from selectlik.model.generator import as_recorded
from selectlik.model.regimes import regime_means, regimes
from selectlik.model.unseen_means import missing_in_one_row
from selectlik.outcomes import NegativeBinomial
from selectlik.outcomes.bound_gaussian import BoundGaussian
from selectlik.outcomes.protocols import BoundOutcome
from selectlik.responses.bound_threshold import BoundThreshold
from selectlik.responses.custom import BoundCustomResponse

#: Cells that are worked on at once, when the cohort is small enough to be repeated.
_BATCH, _MOST_TERMS = 200_000, 50_000_000
#: A trapezoid rule, stretched by a sinh to reach the tails of a t.
_STEPS = np.linspace(-6, 6, 161)


@dataclass(frozen=True, eq=False)
class Predicted:
    """Means are (level or regime, visit, participant). Errors are those of simulation."""

    population: np.ndarray
    given_observed: np.ndarray
    given_missing: np.ndarray
    propensity: np.ndarray
    errors: dict[str, np.ndarray]

    @classmethod
    def mixed(cls, parts: Iterator[Predicted], two_regimes: bool) -> Predicted:
        """Over draws of the parameters, each weighted by its chance of the condition."""
        sums: Any = None
        for each in parts:
            # Without a propensity, the conditional means are weighted alike.
            seen = np.nan_to_num(each.propensity, nan=0.5)
            seen = np.stack([1 - seen, seen]) if two_regimes else seen[None]
            pairs = (
                (1.0, each.population),
                (seen, each.given_observed),
                (1 - seen, each.given_missing),
                (1.0, each.propensity),
            )
            terms = (
                [(w, np.where(w > 0, w * own, 0)) for w, own in pairs],
                {k: v**2 for k, v in each.errors.items()},
            )
            sums = terms if sums is None else jax.tree.map(np.add, sums, terms)
        overall, observed, missing, chance = (
            total / np.where(weight > 0, weight, np.nan) for weight, total in sums[0]
        )
        errors = {name: np.sqrt(own) / sums[0][0][0] for name, own in sums[1].items()}
        return cls(overall, observed, missing, chance, errors)


@dataclass(frozen=True, eq=False)
class Predictor:
    """A fit's model on some participants, whose outcomes can be predicted in the `known` cells."""

    bound: BoundModel
    covariates: Covariates
    known: np.ndarray

    @cached_property
    def _outcome(self) -> BoundOutcome:
        return self.bound.outcome.on(self.covariates, self.bound.model.outcome.needs(self.known))

    @cached_property
    def _limits(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Of censoring, then of truncation, on the modelled scale."""
        model, scale, panel = self.bound.model, self.bound.scale, self.covariates.panel
        limits = [each for each in (model.coarsening, model.truncation) if isinstance(each, Limits)]
        ends = [each.read(panel) for each in limits]
        return [(scale(lower), scale(upper)) for lower, upper in ends] if scale else []

    def __call__(self, theta: np.ndarray, key: jax.Array, draws: int) -> Predicted:
        bound, beta, one_row = self.bound, theta[: self.bound.split], len(self.known) == 1
        if isinstance(bound.response, BoundThreshold):
            return self._by_regime(theta)
        population = cell_means(bound, self._outcome, beta)
        if bound.response is None and not self._limits:
            # Missing at random leaves the chance unmodelled, and the means alike only in one row.
            alike = population if one_row else population * np.nan
            return Predicted(population, alike, alike, population[0] * np.nan, {})
        by_cell = bound.response is None and (one_row or not bound.model.truncation)
        if by_cell and isinstance(self._outcome, BoundGaussian):
            return self._within_limits(beta)
        if (
            one_row
            and isinstance(bound.response, BoundCustomResponse)
            and not bound.outcomes.discrete
        ):
            return self._by_subdivision(theta, population)
        return self._over_scenarios(theta, population, key, draws)

    def _by_subdivision(self, theta: np.ndarray, population: np.ndarray) -> Predicted:
        """A custom response may have steps, which fixed nodes do not resolve."""
        members = np.flatnonzero(self.known[0])
        unseen = self.bound.on(
            self.covariates.select(members), nothing_seen(self.bound, (1, len(members)))
        )
        missed, means = np.full((2, *population.shape), np.nan)
        missed[..., members], means[..., members] = missing_in_one_row(unseen, theta)
        chance = np.where(missed > 1 - 1e-9, 0, 1 - missed)
        rest = population - np.where(missed > 0, missed * means, 0)
        return Predicted(
            population,
            rest / np.where(chance > 0, chance, np.nan),
            np.where(missed > 0, means, np.nan),
            chance[0],
            {},
        )

    def _history(self, values: np.ndarray, due: np.ndarray, effects: Any = ()) -> History:
        outcomes = replace(nothing_seen(self.bound, due.shape), values=values, seen=due)
        names = self.bound.outcome.effect_names
        return History(outcomes, values, due, dict(zip(names, effects, strict=True)))

    def _by_regime(self, theta: np.ndarray) -> Predicted:
        bound, due = self.bound, self.covariates.panel.due
        response: Any = bind_response(
            bound.model, self.covariates, self._history(0 * due, due), bound.response
        )
        each = regimes(bound.model, bound.outcome, response, bound.outcomes, self.known)
        means = np.stack(
            [in_chunks(regime_means, (kernel, theta), own).T for kernel, own in each], 1
        )
        return Predicted(means[0, :, None], means[1, :, None], means[2, :, None], means[3, -1:], {})

    def _within_limits(self, beta: np.ndarray) -> Predicted:
        mean, scale, df = locations(self.bound, self._outcome, beta)
        lower = np.max([own[0] for own in self._limits], 0)
        upper = np.min([own[1] for own in self._limits], 0)
        ends = ((np.stack([lower, upper]) - mean) / scale).reshape(2, -1)
        chance, inside, outside = in_chunks(_split_at, (df,), ends).T.reshape(3, *mean.shape)
        return Predicted(
            mean[None], (mean + scale * inside)[None], (mean + scale * outside)[None], chance, {}
        )

    def _nodes(self, beta: np.ndarray, population: np.ndarray) -> tuple[np.ndarray, ...] | None:
        """With one row each: offsets, scales, points and their weights for an exact average."""
        outcome, levels = self._outcome, self.bound.outcomes.levels
        if len(self.known) > 1 or self.bound.model.outcome.opaque:
            return None
        if levels:
            shares = (
                population[:, 0]
                if len(population) > 1
                else np.vstack([1 - population[0], population[0]])
            )
            return 0 * population[0], 1 + 0 * population[0], levels.numbers, shares
        if not isinstance(outcome, BoundGaussian):
            dispersed = isinstance(self.bound.model.outcome, NegativeBinomial)
            return _counts(population[0], np.exp(beta[-1]) if dispersed else None)
        if self._limits:
            return None
        (mean, scale, df), points = locations(self.bound, outcome, beta), 2 * np.sinh(_STEPS)
        density = np.exp(
            -(points**2) / 2 if df is None else -(df + 1) / 2 * np.log1p(points**2 / df)
        )
        return (
            mean,
            scale,
            points,
            (density * np.cosh(_STEPS) / (density @ np.cosh(_STEPS)))[:, None],
        )

    def _scenarios(
        self, theta: np.ndarray, nodes: tuple | None, key: jax.Array, draws: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Weights, outcomes and chances of being observed, as (visit, copy, participant)."""
        bound, (depth, count) = self.bound, self.known.shape
        total = draws if nodes is None else len(nodes[2])
        copies = int(np.clip(_BATCH // self.known.size, 1, total))
        members = np.tile(np.arange(count), copies)
        covariates, due = self.covariates.select(members), self.covariates.panel.due[:, members]
        outcome = (
            self._outcome.on(covariates, self._outcome.needed[:, members])
            if nodes is None
            else None
        )
        for first in range(0, total, copies):
            places = np.arange(first, first + copies)
            keys = jax.random.split(jax.random.fold_in(key, first), 3)
            weights, effects = (places < total)[:, None] / total, np.zeros((0, len(members)))
            if outcome is not None:
                values, effects = outcome.draw(theta[: bound.split], keys[0])
            elif nodes is not None:
                values = (
                    nodes[0] + nodes[1] * nodes[2].take(places, mode="clip")[:, None]
                ).reshape(1, -1)
                weights = nodes[3].take(places, 0, mode="clip") * (places < total)[:, None]
            chances = self._chances(
                theta, covariates, self._history(np.where(due, values, 0), due, effects), keys
            )
            for limits, whole in zip(
                self._limits[::-1], (bound.model.truncation, None), strict=False
            ):
                inside = ~due | (
                    (limits[0][:, members] < values) & (values < limits[1][:, members])
                )
                chances = chances * (inside.all(0) if whole else inside)
            yield (
                weights,
                values.reshape(depth, copies, count),
                chances.reshape(depth, copies, count),
            )

    def _chances(
        self, theta: np.ndarray, covariates: Covariates, history: History, keys: jax.Array
    ) -> np.ndarray:
        bound = self.bound
        if bound.response is None:
            return history.seen * 1.0
        shares = theta[bound.response_span.stop :]
        shown = as_recorded(
            bound.model, covariates.panel, history.values, shares, keys[1], bound.scale
        )[1]
        history = replace(history, outcomes=replace(history.outcomes, values=shown))
        response: Any = bind_response(bound.model, covariates, history, bound.response)
        return response.chances(theta[bound.response_span], history, keys[2])

    def _over_scenarios(
        self, theta: np.ndarray, population: np.ndarray, key: jax.Array, draws: int
    ) -> Predicted:
        """The conditional means are the population's plus a covariance, which has less noise."""
        nodes = self._nodes(theta[: self.bound.split], population)
        moments = np.zeros((3, 3, *population.shape))
        for weights, values, chances in self._scenarios(theta, nodes, key, draws):
            excess = as_reported(self.bound, values) - population[:, :, None]
            for i, by_chance in enumerate(
                (weights + 0 * chances, weights * chances, weights * chances**2)
            ):
                for j in range(3):
                    moments[i, j] += (by_chance * excess**j).sum(-2)
        chance = moments[1, 0].clip(0, 1)
        chance[chance > 1 - 1e-12] = 1
        covariance = moments[1, 1] - chance * moments[0, 1]
        seen = np.where(chance > 0, chance, np.nan)
        missed = np.where(chance < 1, 1 - chance, np.nan)
        errors = {}
        if nodes is None:
            covariance *= draws / max(draws - 1, 1)
            spread = moments[2, 2] - 2 * chance * moments[1, 2] + chance**2 * moments[0, 2]
            errors = {
                "propensity_error": np.sqrt((moments[2, 0] - chance**2)[0].clip(0) / draws),
                "mean_error": (np.sqrt(spread.clip(0) / draws) / np.fmin(seen, missed)).max(0),
            }
        return Predicted(
            population,
            population + covariance / seen,
            population - covariance / missed,
            chance[0],
            errors,
        )


def _counts(means: np.ndarray, dispersion: float | None) -> tuple[np.ndarray, ...] | None:
    """As `Predictor._nodes`, or None if there are too many counts to list."""
    from scipy import stats

    law = (
        stats.poisson(means)
        if dispersion is None
        else stats.nbinom(1 / dispersion, 1 / (1 + dispersion * means))
    )
    largest = law.isf(1e-15).max()
    if not largest * means.size < _MOST_TERMS:
        return None
    points = np.arange(largest + 1)
    return 0 * means, 1 + 0 * means, points, law.pmf(points[:, None])


def _split_at(df: jax.Array | None, ends: jax.Array) -> jax.Array:
    """A standard variable's chance of being between the ends, and its mean inside and outside."""
    edges = jnp.concatenate([jnp.array([-jnp.inf]), ends, jnp.array([jnp.inf])])
    empty = edges[:-1] == edges[1:]
    lower, upper = jnp.where(empty, 0, edges[:-1]), jnp.where(empty, 1, edges[1:])
    log_chances, means = jax.vmap(mean_within, (0, 0, None))(lower, upper, df)
    tails = jax.nn.softmax(jnp.where(empty, -jnp.inf, log_chances)[::2])
    return jnp.stack([jnp.exp(log_chances[1]), means[1], tails @ means[::2]])
