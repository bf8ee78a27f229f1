"""Users' priors, checked and turned into one log density of the unconstrained parameters."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from selectlik.errors import SelectlikError, listing, unknown
from selectlik.model.parameters import NaturalMap, Parameters
from selectlik.numerics.constraints import Correlation, Positive, Real, spans
from selectlik.numerics.pytrees import Array, pytree, static

#: A name or several, each with a NumPyro distribution or a function of the parameters to one.
PriorSpec = Mapping[Any, Any]


def _log_probability(distribution: Any, value: jax.Array) -> jax.Array:
    """Without validation, NumPyro gives a finite density outside the support."""
    inside, own, base = jnp.all(distribution.support(value)), distribution, value
    while _is_transformed(own):
        for transform in reversed(own.transforms):
            base = transform.inv(base)
        own = own.base_dist
        inside &= jnp.all(own.support(base))
    return jnp.where(inside, distribution.log_prob(value).sum(), -jnp.inf)


def _is_transformed(distribution: Any) -> bool:
    """Such a one's own `support` forgets that of its base."""
    return type(distribution).__name__ == "TransformedDistribution"


def _ends_of(distribution: Any) -> tuple[Any, Any]:
    if _is_transformed(distribution) and not distribution.event_shape:
        ends = np.broadcast_arrays(*_ends_of(distribution.base_dist))
        for transform in distribution.transforms:
            ends = tuple(np.asarray(transform(jnp.asarray(each, float))) for each in ends)
        if not np.isnan(ends).any():
            return np.minimum(*ends), np.maximum(*ends)
    support = getattr(distribution.support, "base_constraint", distribution.support)
    return getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)


@pytree
class LogPrior:
    """Like distributions are stacked, each with its parameters' places, to keep the program small.

    With `walls`, it is the density of the coordinates that the sampler moves in. Without, it is
    that of the natural values.
    """

    natural: NaturalMap
    stacks: tuple[tuple[Any, Array], ...]
    walls: Array | None
    conditionals: tuple[tuple[Callable, tuple[int, ...]], ...] = static()
    names: tuple[str, ...] = static()

    def __call__(self, theta: jax.Array, _: Any = None) -> jax.Array:
        values, total = self.natural(theta), jnp.zeros(())
        for stack, places in self.stacks:
            total += jax.vmap(_log_probability)(stack, values[places]).sum()
        for function, own in self.conditionals:
            given = function(_Values(self.names, values))
            total += _log_probability(
                given, values[own[0]] if len(own) == 1 else values[np.array(own)]
            )
        if self.walls is None:
            return total
        finite = jnp.isfinite(self.walls)
        gaps = (theta - jnp.where(finite, self.walls, 0)) * np.array([[1], [-1]])
        return total + self.natural.log_jacobian(theta) + jnp.log(jnp.where(finite, gaps, 1)).sum()


class _Values(Mapping):
    """The parameters by name, which remembers those that were read."""

    def __init__(self, names: tuple[str, ...], values: Any) -> None:
        self.names, self.vector, self.read = names, values, set[int]()

    def __getitem__(self, name: str) -> Any:
        if name not in self.names:
            raise unknown("parameter", name, self.names)
        self.read.add(place := self.names.index(name))
        return self.vector[place]

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


@dataclass(frozen=True, eq=False)
class Prior:
    """One entry. `distribution` is a function's result at the start, which it `reads` to give."""

    places: tuple[int, ...]
    distribution: Any
    function: Callable | None
    reads: frozenset[int]

    @classmethod
    def of(cls, key: Any, given: Any, names: tuple[str, ...], start: np.ndarray) -> Prior:
        from numpyro.distributions import Distribution

        own = key if isinstance(key, tuple) else (key,)
        for name in (name for name in own if name not in names):
            raise unknown("parameter", name, names)
        values = _Values(names, jnp.asarray(start))
        function = given if callable(given) and not isinstance(given, Distribution | type) else None
        distribution = function(values) if function else given
        if not isinstance(distribution, Distribution) or distribution.support.is_discrete:
            raise SelectlikError(
                f"The prior for {listing(own)} must be a continuous NumPyro distribution, such as "
                f"numpyro.distributions.Normal(0, 1), or a function that gives one, not {given!r}."
            )
        if not own or distribution.shape() != ((len(own),) if len(own) > 1 else ()):
            raise SelectlikError(
                f"The prior for {listing(own)} has the shape {distribution.shape()}. It needs one "
                "value for each parameter that it names."
            )
        return cls(tuple(map(names.index, own)), distribution, function, frozenset(values.read))

    def ties(self, split: int) -> bool:
        """Whether it makes a parameter before `split` depend on one after."""
        sides = np.array(self.places) < split
        if any((place < split) != side for place in self.reads for side in sides):
            return True
        own = self.distribution
        while type(own).__name__ == "Independent":
            own = own.base_dist
        if sides.all() or not sides.any() or not own.event_shape:
            return False
        is_normal = type(self.distribution).__name__ == "MultivariateNormal"
        return not is_normal or bool(
            np.asarray(self.distribution.covariance_matrix)[sides][:, ~sides].any()
        )

    @property
    def ends(self) -> tuple[Any, Any]:
        """Of its support, if that does not move."""
        return (-np.inf, np.inf) if self.function else _ends_of(self.distribution)


@dataclass(frozen=True, eq=False)
class Priors:
    parameters: Parameters
    entries: tuple[Prior, ...]

    @classmethod
    def of(
        cls, given: PriorSpec, parameters: Parameters, start: np.ndarray, fixed: Mapping[int, float]
    ) -> Priors:
        if not isinstance(given, Mapping):
            raise SelectlikError(f"priors= maps parameters' names to distributions, not {given!r}.")
        names = parameters.names
        entries = tuple(Prior.of(key, each, names, start) for key, each in given.items())
        counts = Counter(place for each in entries for place in each.places)
        if twice := [names[place] for place, count in counts.items() if count > 1]:
            raise SelectlikError(f"{listing(twice)} has more than one prior. Keep one.")
        if held := [names[each.places[0]] for each in entries if set(each.places) <= fixed.keys()]:
            raise SelectlikError(
                f"{listing(held)} is fixed, so it takes no prior. Keep one of the two."
            )
        return cls(parameters, entries)

    @property
    def covered(self) -> np.ndarray:
        return self.parameters.mask([place for each in self.entries for place in each.places])

    def tie(self, split: int) -> bool:
        return any(each.ties(split) for each in self.entries)

    @cached_property
    def ranges(self) -> np.ndarray:
        """(lower or upper, parameter): where both the parameter and its prior can be."""
        ranges = self.parameters.bounds.astype(float)
        for each in self.entries:
            places = list(each.places)
            ranges[0, places] = np.maximum(ranges[0, places], each.ends[0])
            ranges[1, places] = np.minimum(ranges[1, places], each.ends[1])
        if (empty := ranges[0] >= ranges[1]).any():
            named = listing(np.array(self.parameters.names)[empty])
            raise SelectlikError(f"The prior for {named} lies outside that parameter's range.")
        return ranges

    @property
    def narrowed(self) -> np.ndarray:
        return np.asarray((self.ranges != self.parameters.bounds).any(0))

    @cached_property
    def walls(self) -> np.ndarray:
        """The ranges in unconstrained coordinates: infinite, unless a prior narrows them."""
        walls = np.outer([-np.inf, np.inf], np.ones(len(self.narrowed)))
        for constraint, span in spans(self.parameters.constraints):
            for place in span.start + np.flatnonzero(self.narrowed[span]):
                if constraint.size > 1 and not isinstance(
                    constraint, Real | Positive | Correlation
                ):
                    raise SelectlikError(
                        f"{self.parameters.names[place]} is constrained together with others, so "
                        "its prior must cover its whole range. Use one that is merely small "
                        "outside."
                    )
                for side in np.flatnonzero(
                    self.ranges[:, place] != self.parameters.bounds[:, place]
                ):
                    walls[side, place] = replace(constraint, size=1).unconstrain(
                        self.ranges[side, [place]]
                    )[0]
        return walls

    def starts_inside(self, start: np.ndarray) -> dict[int, float]:
        """For each parameter that a prior confines, a start that is not at its edge."""
        moved, start = {}, start.copy()
        for each in self.entries:
            places, own = list(each.places), each.distribution
            if each.function:
                own = each.function(_Values(self.parameters.names, jnp.asarray(start)))
            if not self.narrowed[places].any() and (
                not each.function or np.all(own.support(start[places].squeeze()))
            ):
                continue
            try:
                draws = np.asarray(own.sample(jax.random.key(0), (400,)), float).reshape(400, -1)
            except NotImplementedError:
                draws = np.zeros((0, len(places)))
            for place, values in zip(places, draws.T, strict=True):
                start[place] = moved[place] = _inside(start[place], values, *self.ranges[:, place])
        return moved

    def kernel(self, parameters: Parameters, *, sampling: bool) -> LogPrior:
        """In the coordinates of `parameters`."""
        alike: dict[Any, list[Prior]] = defaultdict(list)
        for each in (each for each in self.entries if each.function is None):
            leaves, structure = jax.tree.flatten(each.distribution)
            alike[structure, tuple(map(np.shape, leaves))].append(each)
        stacks = tuple(
            (
                jax.tree.map(_stacked, *(each.distribution for each in own)),
                np.array([each.places if len(each.places) > 1 else each.places[0] for each in own]),
            )
            for own in alike.values()
        )
        conditionals = tuple((each.function, each.places) for each in self.entries if each.function)
        walls = self.walls if sampling else None
        return LogPrior(parameters.natural, stacks, walls, conditionals, parameters.names)


def _inside(value: float, draws: np.ndarray, lower: float, upper: float) -> float:
    if len(draws := draws[(lower < draws) & (draws < upper)]):
        return float(np.clip(value, *np.quantile(draws, [0.05, 0.95])))
    margin = min(0.05 * (upper - lower), 0.1 * (abs(value) or 1))
    return float(np.clip(value, lower + margin, upper - margin))


def _stacked(*leaves: Any) -> np.ndarray:
    return np.stack([np.asarray(leaf, float) for leaf in leaves])


def prior_label(key: Any) -> str:
    return ", ".join(key) if isinstance(key, tuple) else key


def prior_text(prior: Any) -> str:
    if isinstance(prior, str):
        return prior
    if not hasattr(prior, "arg_constraints"):
        return f"given the others, by {getattr(prior, '__name__', 'a function')}"
    if _is_transformed(prior):
        return " then ".join([prior_text(prior.base_dist), *map(_transform_text, prior.transforms)])
    held = {
        name: vars(prior)[name]
        for name in ("base_dist", *prior.arg_constraints)
        if name in vars(prior)
    }
    arguments = (
        prior_text(value) if name == "base_dist" else f"{name}={_numbers_text(np.asarray(value))}"
        for name, value in held.items()
    )
    return f"{type(prior).__name__.removesuffix('Distribution')}({', '.join(arguments)})"


def _transform_text(transform: Any) -> str:
    held = {k: vars(transform)[k] for k in ("loc", "scale", "exponent") if k in vars(transform)}
    arguments = (f"{name}={_numbers_text(np.asarray(own))}" for name, own in held.items())
    return f"{type(transform).__name__}({', '.join(arguments)})"


def _numbers_text(values: np.ndarray) -> str:
    return f"[{', '.join(map(_numbers_text, values))}]" if values.ndim else f"{values + 0:.4g}"
