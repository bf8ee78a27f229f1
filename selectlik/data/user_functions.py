"""What a user's own density is handed: their parameter pytree, and their columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from selectlik.data.covariates import Covariates
from selectlik.errors import SelectlikError, listing
from selectlik.numerics.pytrees import Array


@dataclass(frozen=True)
class UserFunction:
    """A function of (params, *arrays, x), called with a flat vector and a matrix of columns."""

    function: Callable[..., Any]
    structure: Any
    shapes: tuple[tuple[int, ...], ...]
    columns: tuple[str, ...]

    @classmethod
    def of(cls, function: Callable[..., Any], params: Any, columns: Sequence[str]) -> UserFunction:
        leaves, structure = jax.tree.flatten(params)
        return cls(function, structure, tuple(map(np.shape, leaves)), tuple(columns))

    def __call__(self, flat: Array, covariates: Array, *arrays: Array) -> jax.Array:
        stops = np.cumsum([0, *(np.prod(shape, dtype=int) for shape in self.shapes)])
        leaves = [flat[stops[k] : stops[k + 1]].reshape(own) for k, own in enumerate(self.shapes)]
        x = dict(zip(self.columns, covariates, strict=True))
        try:
            return self.function(jax.tree.unflatten(self.structure, leaves), *arrays, x)
        except KeyError as error:
            raise SelectlikError(
                f"{self.name} looked up {error} and did not find it. If that is a column, add it "
                f"to this component's columns=, which lists {listing(self.columns) or 'none'}."
            ) from error

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", "The function")

    def scalar(self, flat: Array, covariates: Array, *arrays: Array) -> jax.Array:
        result = jax.numpy.asarray(self(flat, covariates, *arrays), float)
        if result.size != 1:
            raise SelectlikError(
                f"{self.name} must return one number for the participant, not an array of shape "
                f"{result.shape}. Sum over the visits."
            )
        return result.reshape(())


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
