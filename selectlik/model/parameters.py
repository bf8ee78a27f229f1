"""Named parameters on the natural scale, and the flat unconstrained vector behind them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from selectlik.errors import SelectlikError, listing, unknown
from selectlik.numerics.constraints import Constraint, constrain, spans
from selectlik.numerics.effects import rebased
from selectlik.numerics.pytrees import Array, pytree, static


@pytree
class NaturalMap:
    """From the unconstrained vector to the values that users read, inside JAX."""

    bases: tuple[Array, ...]
    stretches: tuple[tuple[int, int], ...] = static()
    constraints: tuple[Constraint, ...] = static()

    def __call__(self, theta: jax.Array) -> jax.Array:
        natural = constrain(self.constraints, theta)
        for (first, last), basis in zip(self.stretches, self.bases, strict=True):
            natural = natural.at[first:last].set(rebased(natural[first:last], jnp.asarray(basis)))
        return natural

    def log_jacobian(self, theta: jax.Array) -> jax.Array:
        """Up to a constant."""
        pieces = (
            each.log_jacobian(theta[span]) for each, span in spans(self.constraints) if each.size
        )
        total = sum(pieces, jnp.zeros(()))
        for (first, _), basis in zip(self.stretches, self.bases, strict=True):
            # A change of basis is linear in the covariance, whose Jacobian is a power of the SDs.
            sd = slice(first, first + len(basis))
            total += len(basis) * (theta[sd] - jnp.log(self(theta)[sd])).sum()
        return total


@dataclass(frozen=True)
class Parameters:
    """The stretches in `bases` describe rescaled random effects b; the user's are basis @ b."""

    names: tuple[str, ...]
    constraints: tuple[Constraint, ...]
    bases: tuple[tuple[slice, np.ndarray], ...] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        if len(set(self.names)) < len(self.names):
            repeated = [name for name, count in Counter(self.names).items() if count > 1]
            raise SelectlikError(
                f"Two parameters are called {listing(repeated)}. Rename the column."
            )

    @cached_property
    def bounds(self) -> np.ndarray:
        """(lower or upper, parameter)."""
        sizes = [each.size for each in self.constraints]
        return np.repeat([each.bounds for each in self.constraints], sizes, axis=0).T

    @property
    def natural(self) -> NaturalMap:
        stretches = tuple((int(span.start), int(span.stop)) for span, _ in self.bases)
        return NaturalMap(tuple(basis for _, basis in self.bases), stretches, self.constraints)

    def locate(self, values: Mapping[str, Any]) -> dict[int, float]:
        """Values keyed by position."""
        if not hasattr(values, "items"):
            raise SelectlikError(
                f"Give parameters as a mapping of names to numbers, not {values!r}."
            )
        places = {name: place for place, name in enumerate(self.names)}
        located = {}
        for name, value in values.items():
            if name not in places:
                raise unknown("parameter", name, self.names)
            try:
                located[places[name]] = float(value)
            except TypeError, ValueError:
                raise SelectlikError(f"{name} must be a number, not {value!r}.") from None
        return located

    def in_order(self, values: Mapping[str, Any]) -> list:
        """A value for every name."""
        self.locate(dict.fromkeys(values.keys(), 0))
        if lacking := [name for name in self.names if name not in values]:
            raise SelectlikError(f"No value was given for {listing(lacking, limit=60)}.")
        return [values[name] for name in self.names]

    def from_named(self, values: Mapping[str, Any]) -> np.ndarray:
        """The unconstrained vector, from a value for every name."""
        self.locate(values)
        natural = np.array([float(each) for each in self.in_order(values)])
        self.unconstrain(natural)
        return self.unconstrain(self.rebase(natural, to_user=False))

    def rebase(self, natural: np.ndarray, *, to_user: bool) -> np.ndarray:
        result = natural.copy()
        for span, basis in self.bases:
            if not np.array_equal(basis, np.eye(len(basis))):
                result[span] = rebased(natural[span], basis if to_user else np.linalg.inv(basis))
        return result

    def unconstrain(self, natural: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            pieces = [
                each.unconstrain(natural[span])
                for each, span in spans(self.constraints)
                if each.size
            ]
        theta = np.concatenate([np.zeros(0), *pieces])
        for constraint, span in spans(self.constraints):
            if (invalid := ~np.isfinite(theta[span])).any():
                pairs = zip(self.names[span], natural[span], invalid, strict=True)
                shown = listing(f"{name} = {value:.6g}" for name, value, bad in pairs if bad)
                raise SelectlikError(f"{shown} must {constraint.requirement}.")
        return theta

    def mask(self, places: Sequence[int] | Mapping[int, Any]) -> np.ndarray:
        marked = np.zeros(len(self.names), bool)
        marked[list(places)] = True
        return marked
