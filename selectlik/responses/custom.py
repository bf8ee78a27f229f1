"""A response model written by the user as one JAX function."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from selectlik.data.covariates import Covariates
from selectlik.data.expressions import Expression
from selectlik.data.references import History
from selectlik.data.user_functions import UserFunction, example_outcomes, flatten_named, gather
from selectlik.errors import SelectlikError, as_tuple
from selectlik.marginalization.factors import Product
from selectlik.marginalization.laws import Opaque
from selectlik.numerics.constraints import Constraint, Real
from selectlik.numerics.pytrees import Array, pytree, static
from selectlik.responses.separation import Separation

#: Drawing a pattern lists all 2 ** visits of them.
MOST_PATTERN_VISITS = 14


@dataclass(frozen=True, eq=False)
class CustomResponse:
    """log g(seen | y, x) for one participant.

    Args:
        log_probability: `(params, seen, y, x)` to a number. `seen` and the complete outcomes `y`
            have an entry for each visit, and so does each array in the dict `x`.
        params: A pytree of starting values. Each may take any real value.
        columns: The numeric columns in `x`.
    """

    log_probability: Callable[..., Any]
    params: Any
    _: KW_ONLY
    columns: Sequence[str] = ()

    needs_schedule = True

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "columns", as_tuple("columns", self.columns) if len(self.columns) else ()
        )
        flatten_named("response", self.params)

    def describe(self) -> str:
        return f"custom ({getattr(self.log_probability, '__name__', 'function')})"

    def check(self, outcome: Expression, discrete: bool, has_effects: bool) -> None:
        """Any outcome will do."""

    def bind(
        self, covariates: Covariates, outcome: Expression, history: History, like: object
    ) -> BoundCustomResponse:
        if isinstance(like, BoundCustomResponse):
            return replace(like, covariates=covariates, history=history)
        y = example_outcomes(history.outcomes)
        function = UserFunction.traced(
            self.log_probability, self.params, self.columns, len(y), y.astype(bool), y
        )
        return BoundCustomResponse(
            function, flatten_named("response", self.params), covariates, history
        )

    def draw(
        self,
        bound: BoundCustomResponse,
        psi: np.ndarray,
        history: History,
        key: jax.Array,
        recorded: np.ndarray,
    ) -> tuple[np.ndarray, dict[str, pd.Series]]:
        patterns, log_probabilities = bound.over_patterns(psi, np.arange(recorded.shape[1]))
        return patterns[np.asarray(jax.random.categorical(key, log_probabilities))].T, {}


@pytree
class CustomRecord:
    seen: Array
    values: Array
    covariates: Array
    latents: Array


@pytree
class CustomKernel:
    function: UserFunction = static()
    discrete: bool = static()

    def factors(self, psi: jax.Array, record: CustomRecord, leaves: None) -> Opaque | Product:
        def log_term(y: Array) -> jax.Array:
            return self.function(psi, record.covariates, record.seen, y)

        if self.discrete:
            return Opaque(log_term)
        slots = (jnp.arange(len(record.seen))[:, None] == record.latents).astype(float)
        return Product(
            lambda latents: jax.vmap(log_term, -1)(record.values[:, None] + slots @ latents)
        )


@dataclass(frozen=True, eq=False)
class BoundCustomResponse:
    function: UserFunction
    starts: dict[str, float]
    covariates: Covariates
    history: History

    effects = ()
    possible_exits = None

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.starts)

    @property
    def constraints(self) -> list[Constraint]:
        return [Real(len(self.starts))]

    @property
    def start(self) -> np.ndarray:
        return np.array(list(self.starts.values()))

    @property
    def touched(self) -> np.ndarray:
        return ~self.history.seen

    def units(self, effect_spreads: dict[str, float]) -> list[tuple[slice, np.ndarray]]:
        return []

    def dependence(self, spread: float, effect_spreads: dict[str, float]) -> dict[int, float]:
        """Any of the parameters may be a slope on an unseen value."""
        return dict.fromkeys(range(len(self.starts)), 1.0)

    def separation(self, free: np.ndarray) -> Separation:
        return Separation(np.zeros(len(free)), [])

    def largest_move(self, change: np.ndarray) -> float:
        return np.abs(change).max(initial=0)

    def records(self, members: np.ndarray, latents: np.ndarray) -> CustomRecord:
        outcomes = self.history.outcomes
        own = gather(self.covariates, self.function.columns, members)
        return CustomRecord(
            self.history.seen[:, members],
            outcomes.values[:, members] * self.history.seen[:, members],
            own,
            latents,
        )

    def chances(self, psi: np.ndarray, history: History, key: jax.Array) -> np.ndarray:
        """Of being seen at each visit, given the complete `history`."""
        patterns, log_probabilities = self.over_patterns(psi, np.arange(history.seen.shape[1]))
        return (np.exp(log_probabilities) @ patterns).T

    def over_patterns(self, psi: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, jax.Array]:
        """Every pattern, and each member's log probability of it given the history's outcomes."""
        visits = len(self.history.seen)
        if visits > MOST_PATTERN_VISITS:
            raise SelectlikError(
                f"Listing a custom response's patterns takes at most {MOST_PATTERN_VISITS} visits."
            )
        patterns = np.array(list(itertools.product([True, False], repeat=visits)))
        values = self.history.values[:, members].T
        values = values.astype(int) if self.history.outcomes.is_whole else values
        covariates = np.moveaxis(gather(self.covariates, self.function.columns, members), -1, 0)

        def each(own: tuple) -> jax.Array:
            return jax.vmap(lambda seen: self.function(jnp.asarray(psi), own[0], seen, own[1]))(
                patterns
            )

        return patterns, jax.lax.map(each, (covariates, values), batch_size=256)
