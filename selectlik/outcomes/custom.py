"""An outcome model written by the user as one JAX function."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from selectlik.data.covariates import Covariates
from selectlik.data.expressions import Expression
from selectlik.data.outcome_values import Levels, OutcomeValues, read_levels, read_numbers
from selectlik.data.panel import Panel
from selectlik.data.user_functions import UserFunction, example_outcomes, flatten_named, gather
from selectlik.errors import SelectlikError, as_tuple
from selectlik.marginalization.discrete import MOST_ENUMERATED
from selectlik.marginalization.draws import Drawn
from selectlik.marginalization.expectation import marginal_means, marginal_probabilities
from selectlik.marginalization.laws import DensityLaw, DiscreteLaw, Opaque
from selectlik.numerics.constraints import Constraint, Real
from selectlik.numerics.pytrees import Array, pytree, static
from selectlik.outcomes.protocols import BoundOutcome, Outcome, States


@dataclass(frozen=True, eq=False)
class CustomOutcome(Outcome):
    """log f(y | x) for one participant.

    Args:
        column: The outcome's column.
        log_density: `(params, y, x)` to a number. The complete outcomes `y` have an entry for each
            visit, and so does each array in the dict `x`.
        params: A pytree of starting values. Each may take any real value.
        support: `"real"`, `"positive"`, or a list of the numbers that an outcome can be.
        columns: The numeric columns in `x`.
        sample: `(params, key, x)` to a draw of `y`, for simulating a continuous outcome.
    """

    column: str
    log_density: Callable[..., Any]
    params: Any
    _: KW_ONLY
    support: str | Sequence[float]
    columns: Sequence[str] = ()
    sample: Callable[..., Any] | None = None

    opaque = needs_schedule = True
    has_effects = False

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "columns", as_tuple("columns", self.columns) if len(self.columns) else ()
        )
        object.__setattr__(self, "discrete", not isinstance(self.support, str))
        values = pd.Index(as_tuple("support", self.support))
        if not (pd.api.types.is_numeric_dtype(values) or self.support in ("real", "positive")):
            raise SelectlikError("support= is 'real', 'positive' or a list of numbers.")
        flatten_named("outcome", self.params)

    @property
    def variable(self) -> Expression:
        return Expression(self.column, "v0", (self.column,))

    def describe(self, repeated: bool) -> str:
        return f"{self.column}; custom ({getattr(self.log_density, '__name__', 'function')})"

    def read(self, panel: Panel, required: bool = True) -> OutcomeValues:
        if self.discrete:
            labels = pd.Index(np.unique(self.support) * 1)
            levels = Levels(labels, labels.to_numpy(float), is_factor=False)
            return read_levels(panel, self.variable, required, lambda _: levels, MOST_ENUMERATED)
        outcomes = read_numbers(panel, self.variable, required)
        if self.support == "positive" and (bad := outcomes.seen & (outcomes.values <= 0)).any():
            raise SelectlikError(
                f"The outcome {self.column!r} is not positive for {panel.locate(bad)}."
            )
        return outcomes

    def needs(self, cells: np.ndarray) -> np.ndarray:
        return np.ones_like(cells)

    def bind(
        self, covariates: Covariates, outcomes: OutcomeValues, needed: np.ndarray, by: str | None
    ) -> BoundCustomOutcome:
        signature = self.params, self.columns, len(needed)
        log_density = UserFunction.traced(self.log_density, *signature, example_outcomes(outcomes))
        sample = None
        if self.sample is not None:
            key = jax.eval_shape(jax.random.key, 0)
            sample = UserFunction.traced(self.sample, *signature, key, scalar=False)
        return BoundCustomOutcome(covariates, needed, self, outcomes, log_density, sample)


@pytree
class CustomRecord:
    """`values` are codes, with -1 where unseen, if the outcome is discrete."""

    values: Array
    covariates: Array
    initial: Array
    unseen: Array


@pytree
class CustomKernel:
    """`support` is None for a continuous outcome, whose `guess` is a centre and a scale."""

    support: Array | None
    guess: Array
    function: UserFunction = static()
    window: int = static()
    positive: bool = static()

    def condition(
        self, theta: jax.Array, record: CustomRecord
    ) -> tuple[jax.Array, DensityLaw | DiscreteLaw]:
        values, initial, unseen = map(jnp.asarray, (record.values, record.initial, record.unseen))

        def log_term(y: jax.Array) -> jax.Array:
            return self.function(theta, record.covariates, y)

        if self.support is not None:
            support, root = jnp.asarray(self.support), jnp.zeros((0, 0))
            return jnp.zeros(()), DiscreteLaw(
                Opaque(log_term), support, self.window, values[:, None], initial[None], unseen, root
            )
        centre, scale = jnp.asarray(self.guess)
        slots = (jnp.arange(len(values))[:, None] == unseen).astype(float)

        def log_density(latents: jax.Array) -> jax.Array:
            return jax.vmap(log_term, -1)(values[:, None] + slots @ latents)

        return jnp.zeros(()), DensityLaw(log_density, unseen >= 0, centre, scale, self.positive)

    def complete(
        self, theta: jax.Array, record: CustomRecord, drawn: Drawn, key: jax.Array | None
    ) -> jax.Array:
        if self.support is not None:
            return jnp.asarray(self.support)[drawn.cells]
        return (jnp.arange(len(record.values))[:, None] == record.unseen) @ drawn.latents

    def means(self, theta: jax.Array, record: CustomRecord) -> jax.Array:
        law = self.condition(theta, record)[1]
        if isinstance(law, DensityLaw):
            return (_lone_mean(self, record, theta) if law.width == 1 else marginal_means(law))[
                None
            ]
        return (law.support @ marginal_probabilities(law))[None]


@jax.custom_jvp
def _lone_mean(kernel: CustomKernel, record: CustomRecord, theta: jax.Array) -> jax.Array:
    law = kernel.condition(theta, record)[1]
    assert isinstance(law, DensityLaw)
    return marginal_means(law)


@_lone_mean.defjvp
def _lone_mean_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    """By forward mode, because the reverse cannot pass through the loop in `marginal_means`."""
    slopes, mean = jax.jacfwd(
        lambda theta: (_lone_mean.fun(*primals[:2], theta),) * 2, has_aux=True
    )(primals[2])
    return mean, slopes @ tangents[2]


@dataclass(frozen=True, eq=False)
class BoundCustomOutcome(BoundOutcome):
    covariates: Covariates
    needed: np.ndarray
    model: CustomOutcome
    outcomes: OutcomeValues
    log_density: UserFunction
    sample: UserFunction | None

    effects_root = np.zeros((0, 0))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(flatten_named("outcome", self.model.params))

    @property
    def constraints(self) -> list[Constraint]:
        return [Real(len(self.names))]

    @property
    def coefficient_count(self) -> int:
        return len(self.names)

    @property
    def variables(self) -> list[str]:
        return list(self.model.columns)

    @property
    def workspace(self) -> int:
        return 2 * len(self.needed)

    def on(self, covariates: Covariates, needed: np.ndarray) -> Self:
        return replace(self, covariates=covariates, needed=needed)

    def calibration(self, outcomes: OutcomeValues) -> Self:
        """The user's own starting values and units stand."""
        return self

    @property
    def starts(self) -> list[np.ndarray]:
        return [np.array(list(flatten_named("outcome", self.model.params).values()))]

    @property
    def spread(self) -> float:
        return float(self.outcomes.filled.std()) or 1.0

    def units(self) -> list[tuple[slice, np.ndarray]]:
        return []

    def blind_spots(self) -> list[str]:
        return []

    def largest_move(self, change: np.ndarray) -> float:
        return np.abs(change).max(initial=0)

    def kernel(self, states: States | None = None) -> CustomKernel:
        outcomes = self.outcomes
        positive = isinstance(self.model.support, str) and self.model.support == "positive"
        seen = outcomes.values[outcomes.seen] if outcomes.seen.any() else np.ones(1)
        seen = np.log(seen) if positive else seen
        return CustomKernel(
            outcomes.levels.numbers.astype(int if outcomes.is_whole else float)
            if outcomes.levels
            else None,
            np.array([seen.mean(), seen.std() or 1.0]),
            self.log_density,
            states.window if states else 1,
            positive,
        )

    def records(
        self, outcomes: OutcomeValues, members: np.ndarray, latents: np.ndarray
    ) -> CustomRecord:
        values = outcomes.codes(members) if outcomes.discrete else outcomes.values[:, members]
        covariates = gather(self.covariates, self.model.columns, members)
        return CustomRecord(values, covariates, np.zeros(len(members), int), latents)

    def draw(self, theta: np.ndarray, key: jax.Array) -> tuple[np.ndarray, np.ndarray]:
        visits, count = self.needed.shape
        covariates = np.moveaxis(
            gather(self.covariates, self.model.columns, np.arange(count)), -1, 0
        )
        kernel, flat = self.kernel(), jnp.asarray(theta)

        def draw_one(own: tuple) -> jax.Array:
            if self.sample is not None:
                return self.sample(flat, *own)
            if kernel.support is None or len(kernel.support) ** visits > MOST_ENUMERATED:
                raise SelectlikError("Simulating this custom outcome needs its sample= function.")
            points = kernel.support[
                np.indices((len(kernel.support),) * visits).reshape(visits, -1).T
            ]
            logits = jax.vmap(lambda y: kernel.function(flat, own[0], y))(points)
            return jnp.asarray(points)[jax.random.categorical(own[1], logits)]

        values = jax.lax.map(draw_one, (covariates, jax.random.split(key, count)), batch_size=256)
        drawn, support = np.asarray(values, float).T, kernel.support
        inside = (drawn > 0) | (not kernel.positive) if support is None else np.isin(drawn, support)
        if len(drawn) != visits or not inside.all():
            raise SelectlikError(f"sample= must return {visits} values, each in the support.")
        return drawn, np.zeros((0, count))
