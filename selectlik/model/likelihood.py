"""The log-likelihood as a JAX function, for users' own code."""

import warnings
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import starmap
from typing import Any, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from selectlik.data.sampling import Sampling
from selectlik.engine.blocks import Scores, map_items, mapped
from selectlik.engine.machine import choose, using
from selectlik.engine.programs import jit
from selectlik.engine.summation import Part, Total
from selectlik.errors import SelectlikError, SelectlikWarning, listing
from selectlik.model.binding import BoundModel, bind
from selectlik.model.data_problems import warn_of
from selectlik.model.new_data import bind_like
from selectlik.model.parameters import NaturalMap, Parameters
from selectlik.model.selection import SelectionModel
from selectlik.model.totals import Totals
from selectlik.numerics.constraints import spans
from selectlik.numerics.effects import rebased
from selectlik.numerics.precision import in_float32, in_float64, require_float64
from selectlik.numerics.pytrees import Array, pytree, static
from selectlik.numerics.warning_filters import keeping_filters

#: The doubts that the data were read as meant. The others are about a fit's conclusions.
_MISREAD = ("possible_code", "fractional_weights")


@runtime_checkable
class Estimated(Protocol):
    """A fit or a posterior."""

    @property
    def bound(self) -> BoundModel: ...

    @property
    def params(self) -> pd.Series: ...

    @property
    def refinement(self) -> int: ...


@dataclass(frozen=True)
class _Roster:
    """Only the count takes part in equality, so new ids do not recompile a user's function."""

    count: int
    ids: pd.Index = field(compare=False)
    fingerprint: int = field(compare=False)


@pytree
class LogLikelihood:
    """Call it on a flat, unconstrained parameter vector. It is a pytree that holds the data.

    `jax.grad`, `jax.hessian`, `jax.vmap` and `jax.jit` all apply. Under `jax.jit`, pass it as an
    argument: closing over it compiles the data in as constants.
    """

    start: jax.Array
    _total: Total
    _participants: tuple[tuple[Part, Array], ...]
    _fingerprint: Array
    _natural: NaturalMap
    #: Without their bases, which differ from fit to fit and so are in `_natural`.
    _parameters: Parameters = static()
    _roster: _Roster = static()

    def __call__(self, theta: Any) -> jax.Array:
        return _evaluate(self._total, self._checked(theta))

    def contributions(self, theta: Any) -> jax.Array:
        """One for each participant, in the order of `ids`, times its weight."""
        return _contributions(self._participants, self._checked(theta), self._roster.count)

    @property
    def ids(self) -> pd.Index:
        traced = isinstance(self._fingerprint, jax.core.Tracer)
        if traced or not np.array_equal(self._fingerprint, self._roster.fingerprint):
            raise SelectlikError("ids do not pass through jit. Read them from the original.")
        return self._roster.ids

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters, in the order of the vector."""
        return self._parameters.names

    def constrain(self, theta: Any) -> dict[str, jax.Array]:
        """Each parameter on its natural scale, by name. Differentiable."""
        natural = _constrain(self._natural, self._checked(theta))
        return dict(zip(self.names, natural, strict=True))

    def unconstrain(self, named_values: Mapping[str, Any]) -> jax.Array:
        """The vector for a value of every parameter, such as `fit.params`. Values may be traced."""
        self._require_precision()
        bases = tuple(
            zip(starmap(slice, self._natural.stretches), self._natural.bases, strict=True)
        )
        inputs = *_values(named_values), *self._natural.bases
        if not any(isinstance(value, jax.core.Tracer) for value in inputs):
            known = tuple((span, np.asarray(basis)) for span, basis in bases)
            return jnp.asarray(replace(self._parameters, bases=known).from_named(named_values))
        natural = jnp.stack(
            [jnp.asarray(each, float) for each in self._parameters.in_order(named_values)]
        )
        for span, basis in bases:
            natural = natural.at[span].set(rebased(natural[span], jnp.linalg.inv(basis)))
        pieces = spans(self._parameters.constraints)
        return jnp.concatenate(
            [each.unconstrain(natural[span]) for each, span in pieces if each.size]
        )

    def __repr__(self) -> str:
        return f"LogLikelihood({self._roster.count:,} participants, {len(self.names)} parameters)"

    def _require_precision(self) -> None:
        if self.start.dtype == np.float64:
            require_float64()
        elif jax.enable_x64.value:
            raise SelectlikError("This likelihood was made with float64 off. Make it again.")

    def _checked(self, theta: Any) -> jax.Array:
        self._require_precision()
        if hasattr(theta, "keys"):
            raise SelectlikError(
                "Named values are on the natural scale. Pass them through unconstrain()."
            )
        theta = jnp.asarray(theta)
        if theta.shape != (len(self.names),):
            raise SelectlikError(
                f"The likelihood takes a vector of {len(self.names)} parameters, not one of shape "
                f"{theta.shape}. Use unconstrain() for named values and jax.vmap for several."
            )
        if theta.dtype != self.start.dtype:
            raise SelectlikError(
                f"The parameters are {theta.dtype}, not float64. Enable float64 before making "
                "them, and around every jit or grad."
            )
        return theta


def _values(named: Any) -> list:
    return [value for _, value in named.items()] if hasattr(named, "items") else []


@jit
def _evaluate(total: Total, theta: jax.Array) -> jax.Array:
    return total(theta)


@jit(static_argnums=2)
def _contributions(parts: Sequence[tuple[Part, Array]], theta: jax.Array, count: int) -> jax.Array:
    result = jnp.zeros(count)
    for part, members in parts:
        weights, values = map_items(part.kernel, theta, part.blocks, len(members))
        result = result.at[members].add(weights * values)
    return result


def contributions_of(totals: Totals, theta: np.ndarray) -> np.ndarray:
    result = np.zeros(totals.bound.count)
    for part, members in totals.participants:
        result[members] += np.multiply(*mapped(part.kernel, theta, part.blocks, len(members)))
    return result


def scores_of(totals: Totals, theta: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """(participant, direction): the slopes of the weighted contributions."""
    scores = np.zeros((totals.bound.count, directions.shape[1]))
    for part, members in totals.participants:
        weights, own = mapped(Scores(part.kernel), theta, part.blocks, len(members))
        scores[members] += own @ directions * weights[:, None]
    return scores


@jit
def _constrain(natural: NaturalMap, theta: jax.Array) -> jax.Array:
    return natural(theta)


def log_likelihood(
    model: SelectionModel | Estimated,
    data: Any,
    *,
    freq_weights: str | None = None,
    sampling_weights: str | None = None,
    refinement: int | None = None,
    device: str | None = None,
    precision: str = "float64",
) -> LogLikelihood:
    """The log-likelihood on a long pandas, polars or Arrow table, constants included.

    JAX must have float64 enabled, unless `precision` is `"float32"`.

    Args:
        model: A model, which learns its levels, visits, centres and knots from `data`. Or a fit or
            a posterior, which keeps its own, and whose estimates are the result's `start`.
        freq_weights: A column that says how many people each participant stands for.
        sampling_weights: A column of weights, which are scaled to a mean of 1. For either kind,
            the default is a fit's own column if `data` has it, on the scale that it had in the fit.
        refinement: Each step makes the quadrature finer. The default is a fit's own, or else 0.
            This function does not refine by itself, so compare two steps to learn the error.
        device: `"cpu"` or `"gpu"`. The default is JAX's.
        precision: With `"float32"`, each block of participants is worked in float32. Blocks are
            added in float64 if JAX has that enabled.
    """
    if precision != "float32":
        require_float64()
    if isinstance(model, Estimated) and len(lacking := model.params.index[model.params.isna()]):
        message = f"{listing(lacking)} was not identified, so its value in start is arbitrary."
        warnings.warn(message, SelectlikWarning, stacklevel=2)
    # A pytree cannot stream, so all of it goes to the device.
    with using(replace(choose(device, precision), memory=np.inf)):
        loglik = _prepared(model, data, Sampling(freq_weights, sampling_weights), refinement)
        return loglik if jax.enable_x64.value else in_float32(loglik)


def _estimates(source: Any) -> np.ndarray:
    """A fit's maximum, or the mean of a posterior's draws."""
    return source.theta if hasattr(source, "theta") else source.thetas.mean((0, 1))


@in_float64
@keeping_filters()
def _prepared(
    source: SelectionModel | Estimated, data: Any, sampling: Sampling, refinement: int | None
) -> LogLikelihood:
    if isinstance(source, Estimated):
        bound, start = bind_like(source.bound, data, sampling), _estimates(source)
        refinement = source.refinement if refinement is None else refinement
    else:
        bound = bind(source, data, sampling)
        start = bound.parameters.unconstrain(bound.starts[0])
        warn_of({k: v for k, v in bound.problems.items() if k in _MISREAD}, stacklevel=5)
    totals, ids = Totals.of(bound, refinement or 0), bound.panel.ids
    fingerprint = zlib.crc32(pd.util.hash_pandas_object(ids, categorize=False).to_numpy()) >> 1
    total = totals.rough or totals.cohort
    assert isinstance(total, Total)
    return LogLikelihood(
        jnp.asarray(start),
        total,
        tuple((part, jnp.asarray(members)) for part, members in totals.participants),
        jnp.asarray(fingerprint),
        bound.parameters.natural,
        replace(bound.parameters, bases=()),
        _Roster(bound.count, ids, fingerprint),
    )
