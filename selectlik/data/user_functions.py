"""What a user's own density is handed: their parameter pytree, and their columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from selectlik.data.covariates import Covariates
from selectlik.data.outcome_values import OutcomeValues
from selectlik.errors import SelectlikError, listing
from selectlik.numerics.pytrees import Array
from selectlik.numerics.snapshots import Snapshot


@dataclass(frozen=True)
class UserFunction:
    """A function of (params, *arrays, x), called with a flat vector and a matrix of columns.

    It keeps the values that the function's variables had when it was traced.
    """

    snapshot: Snapshot
    columns: tuple[str, ...]

    @classmethod
    def traced(
        cls,
        function: Callable[..., Any],
        params: Any,
        columns: Sequence[str],
        visits: int,
        *arrays: Any,
        scalar: bool = True,
    ) -> UserFunction:
        """`arrays` are examples of the arguments between `params` and `x`."""
        leaves, structure = jax.tree.flatten(params)
        stops = np.cumsum([0, *map(np.size, leaves)])
        name = getattr(function, "__name__", "The function")

        def call(flat: jax.Array, covariates: jax.Array, *arrays: jax.Array) -> jax.Array:
            values = [
                flat[stops[k] : stops[k + 1]].reshape(np.shape(leaf))
                for k, leaf in enumerate(leaves)
            ]
            x = dict(zip(columns, covariates, strict=True))
            try:
                result = function(jax.tree.unflatten(structure, values), *arrays, x)
            except KeyError as error:
                raise SelectlikError(
                    f"{name} looked up {error} and did not find it. If that is a column, add it "
                    f"to this component's columns=, which lists {listing(columns) or 'none'}."
                ) from error
            result = jnp.asarray(result, float)
            if scalar and result.size != 1:
                raise SelectlikError(
                    f"{name} must return one number for the participant, not an array of shape "
                    f"{result.shape}. Sum over the visits."
                )
            return result.reshape(() if scalar else -1)

        examples = np.zeros(stops[-1]), np.zeros((len(columns), visits)), *arrays
        return cls(Snapshot.of(call, *examples), tuple(columns))

    def __call__(self, flat: Array, covariates: Array, *arrays: Array) -> jax.Array:
        return self.snapshot(flat, covariates, *arrays)


def example_outcomes(outcomes: OutcomeValues) -> np.ndarray:
    """With the shape and type of one participant's `y`."""
    return np.zeros(len(outcomes.seen), int if outcomes.is_whole else float)


def flatten_named(component: str, params: Any) -> dict[str, float]:
    """Every number in a pytree, named as "outcome:beta[0]"."""
    named = {}
    for path, leaf in jax.tree.flatten_with_path(params)[0]:
        label = jax.tree_util.keystr(path, simple=True, separator=".") or "params"
        for index, value in np.ndenumerate(np.asarray(leaf)):
            if not (np.issubdtype(type(value), np.number) and np.isfinite(value)):
                raise SelectlikError(
                    f"params must hold finite starting values, and {label} does not."
                )
            suffix = f"[{','.join(map(str, index))}]" if index else ""
            named[f"{component}:{label}{suffix}"] = float(value)
    return named


def gather(covariates: Covariates, names: Sequence[str], members: np.ndarray) -> np.ndarray:
    """(column, visit, member), known at every visit."""
    everywhere = np.ones_like(covariates.seen)
    result = np.zeros((len(names), len(everywhere), len(members)))
    for grid, name in zip(result, names, strict=True):
        column = covariates.require(name, everywhere)
        if column.levels is not None:
            raise SelectlikError(f"A custom component takes numbers. Code {name!r} as 0/1 columns.")
        grid[:] = column.values[:, members] if column.values.shape[1] > 1 else column.values
    return result
