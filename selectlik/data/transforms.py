"""The functions in a formula that learn from data: centres, scales, polynomials and splines.

Each takes the finite values to learn from and the user's options. It returns a transform, which
gives any value the same result whatever other values come with it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from selectlik.errors import listing

_EXTRAPOLATIONS = ("raise", "clip", "na", "zero", "extend")
#: Values whose basis is held at once while only its mean is wanted.
_AT_ONCE = 1 << 18


class Basis(NamedTuple):
    """`columns` are (column, value), and their names count up from `first`."""

    columns: np.ndarray
    first: int


Transform = Callable[[np.ndarray], np.ndarray | Basis]


@dataclass(frozen=True, eq=False)
class _Scaled:
    centre: Any
    unit: Any

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return (x - self.centre) / self.unit


def scale(x: np.ndarray, center: Any = True, scale: Any = True, ddof: float = 1) -> Transform:
    """As in R, `center` and `scale` are true, false, or the number to use."""
    centre = x.mean(-1, keepdims=True) if center is True else float(center)
    if scale is True:
        squares = ((x - centre) ** 2).sum(-1, keepdims=True)
        return _Scaled(centre, np.sqrt(squares / (x.shape[-1] - ddof)))
    return _Scaled(centre, 1.0 if scale is False else float(scale))


def center(x: np.ndarray) -> Transform:
    return scale(x, scale=False)


def standardize(
    x: np.ndarray, center: Any = True, rescale: Any = True, ddof: float = 0
) -> Transform:
    return scale(x, center, rescale, ddof)


@dataclass(frozen=True)
class _Powers:
    degree: int

    def __call__(self, x: np.ndarray) -> Basis:
        return Basis(np.stack([x ** (k + 1) for k in range(self.degree)]), 0)


@dataclass(frozen=True)
class _Orthogonal:
    """p[k + 1] = (x - shifts[k]) p[k] - p[k - 1] squares[k] / squares[k - 1], from p[0] = 1."""

    shifts: list[float]
    squares: list[float]

    def following(self, k: int, x: np.ndarray, previous: Any, current: Any) -> np.ndarray:
        ratio = self.squares[k] / self.squares[k - 1] if k else 0
        return (x - self.shifts[k]) * current - ratio * previous

    def __call__(self, x: np.ndarray) -> Basis:
        columns: list[Any] = [0.0, 1.0]
        for k in range(len(self.shifts)):
            columns.append(self.following(k, x, *columns[-2:]))
        return Basis(np.stack(columns[2:]) / np.sqrt(self.squares[1:])[:, None], 1)


def poly(x: np.ndarray, degree: int = 1, raw: bool = False) -> Transform:
    """R's: orthonormal over `x`, unless `raw`."""
    if degree < 1:
        raise ValueError("the degree must be at least 1.")
    if raw:
        return _Powers(degree)
    # The first few settle it for a continuous column.
    if all(len(np.unique(some)) <= degree for some in (x[: 100 * degree], x)):
        raise ValueError(f"a degree of {degree} needs at least {degree + 1} distinct values.")
    found, previous, current = _Orthogonal([], [len(x)]), np.zeros(1), np.ones(1)
    for k in range(degree):
        found.shifts.append((x * current**2).sum() / found.squares[k])
        previous, current = current, found.following(k, x, previous, current)
        found.squares.append((current**2).sum())
    return found


@dataclass(frozen=True)
class _Range:
    """A spline's boundary knots, and what becomes of a value beyond them."""

    lower: float
    upper: float
    extrapolation: str

    @classmethod
    def of(
        cls, x: np.ndarray, lower: float | None, upper: float | None, extrapolation: str
    ) -> _Range:
        if extrapolation not in _EXTRAPOLATIONS:
            raise ValueError(f"extrapolation= is one of {listing(map(repr, _EXTRAPOLATIONS))}.")
        lower, upper = x.min() if lower is None else lower, x.max() if upper is None else upper
        if not lower < upper:
            raise ValueError("a spline needs values that vary, and a lower bound below its upper.")
        return cls(float(lower), float(upper), extrapolation)

    def beyond(self, x: np.ndarray) -> np.ndarray:
        return (x < self.lower) | (x > self.upper)

    def knots(self, given: Sequence[float]) -> np.ndarray:
        inner = np.sort(np.array(given, float, ndmin=1))
        if self.beyond(inner).any():
            raise ValueError(f"the knots must lie from {self.lower:g} to {self.upper:g}.")
        return inner

    def extended(self, basis: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> np.ndarray:
        beyond, rule = self.beyond(x), self.extrapolation
        if rule == "raise" and beyond.any():
            raise ValueError(
                f"{x[beyond][0]:g} is outside the bounds {self.lower:g} and {self.upper:g}. Widen "
                "them, or say what to do with extrapolation=."
            )
        columns = basis(x if rule == "extend" else x.clip(self.lower, self.upper))
        if rule in ("na", "zero"):
            columns[:, beyond] = np.nan if rule == "na" else 0
        columns[:, np.isnan(x)] = np.nan
        return columns


def _quantiles(x: np.ndarray, count: int) -> np.ndarray:
    if count < 0:
        raise ValueError(f"df= must be larger by at least {-count}.")
    if not len(x):
        raise ValueError("no value lies between the bounds.")
    return np.quantile(x, np.linspace(0, 1, count + 2)[1:-1])


@dataclass(frozen=True, eq=False)
class _BSpline:
    ends: _Range
    inner: np.ndarray
    degree: int
    first: int

    def _all_columns(self, x: np.ndarray) -> np.ndarray:
        """By the Cox-de Boor recursion. The outermost polynomials go on beyond the bounds."""
        degree = self.degree
        knots = np.pad([self.ends.lower, *self.inner, self.ends.upper], degree, mode="edge")
        span = degree + np.searchsorted(self.inner, x, "right")
        columns = [(span == k) * 1.0 for k in range(len(knots) - 1)]
        for order in range(1, degree + 1):
            rising = [
                (x - start) / (stop - start) if stop > start else 0.0
                for start, stop in zip(knots, knots[order:], strict=False)
            ]
            columns = [
                rising[k] * columns[k] + (1 - rising[k + 1]) * columns[k + 1]
                for k in range(len(columns) - 1)
            ]
        return np.stack(columns)

    def __call__(self, x: np.ndarray) -> Basis:
        return Basis(self.ends.extended(self._all_columns, x)[self.first :], self.first)


def bs(
    x: np.ndarray,
    df: int | None = None,
    knots: Sequence[float] | None = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str | None = None,
) -> Transform:
    """R's B-splines. By default a new value may pass a bound that was learnt, but not one given."""
    if df is not None and knots is not None:
        raise ValueError("give df= or knots=, not both.")
    learnt = lower_bound is None and upper_bound is None
    ends = _Range.of(
        x, lower_bound, upper_bound, extrapolation or ("extend" if learnt else "raise")
    )
    inner = ends.knots(() if knots is None else knots)
    if df:
        inside = x if ends.extrapolation == "extend" else x[~ends.beyond(x)]
        inner = _quantiles(inside, count := df - degree - bool(include_intercept))
        repeats = np.unique(inner, return_counts=True)[1].max(initial=0)
        if ends.lower in inner or (inner == ends.upper).sum() > 1 or repeats > degree + 1:
            # So many values are tied that a column would be 0 everywhere.
            inner = _quantiles(np.unique(inside), count)
        inner = ends.knots(inner.tolist())
    return _BSpline(ends, inner, degree, int(not include_intercept))


@dataclass(frozen=True, eq=False)
class _Cubic:
    """Column k is 1 at knot k and 0 at the others, before `combinations` of them are taken."""

    ends: _Range
    knots: np.ndarray
    cyclic: bool
    combinations: np.ndarray | None = None

    def _all_columns(self, x: np.ndarray) -> np.ndarray:
        from scipy.interpolate import CubicSpline

        if self.cyclic:
            heights = np.eye(len(self.knots) - 1)
            return CubicSpline(self.knots, [*heights, heights[0]], bc_type="periodic")(x).T
        spline = CubicSpline(self.knots, np.eye(len(self.knots)), bc_type="natural")
        columns, beyond = spline(nearest := x.clip(*self.knots[[0, -1]])), self.ends.beyond(x)
        columns[beyond] += spline(nearest[beyond], 1) * (x - nearest)[beyond, None]
        return columns.T

    def __call__(self, x: np.ndarray) -> Basis:
        columns = self.ends.extended(self._all_columns, x)
        return Basis(columns if self.combinations is None else self.combinations @ columns, 1)


def cr(
    x: np.ndarray,
    df: int | None = None,
    knots: Sequence[float] | None = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    constraints: Any = None,
    cyclic: bool = False,
    extrapolation: str = "extend",
) -> Transform:
    """mgcv's natural or cyclic cubic splines, with knots at quantiles of the distinct values."""
    if (df is None) == (knots is None):
        raise ValueError("give either df= or knots=.")
    ends, centred = _Range.of(x, lower_bound, upper_bound, extrapolation), constraints == "center"
    rows = np.array([] if constraints is None or centred else constraints, float, ndmin=2)
    if df is None:
        inner = np.unique(ends.knots(knots or ()))
    else:
        count = df - 2 + bool(cyclic) + (1 if centred else len(rows) * bool(rows.size))
        inner = _quantiles(np.unique(x[~ends.beyond(x)]), count)
    spline = _Cubic(ends, np.array([ends.lower, *inner, ends.upper]), bool(cyclic))
    if not np.diff(spline.knots).all():
        raise ValueError("the knots must differ from each other and from the bounds.")
    if centred:
        parts = np.array_split(x, 1 + len(x) // _AT_ONCE)
        rows = np.sum([np.nansum(spline(part).columns, 1) for part in parts], 0)[None] / len(x)
    if not rows.size:
        return spline
    return replace(spline, combinations=np.linalg.qr(rows.T, "complete")[0][:, len(rows) :].T)


def cc(x: np.ndarray, *options: Any, **named: Any) -> Transform:
    named.setdefault("cyclic", True)
    return cr(x, *options, **named)


LEARNING: dict[str, Callable[..., Transform]] = {
    "center": center,
    "scale": scale,
    "standardize": standardize,
    "poly": poly,
    "bs": bs,
    "cr": cr,
    "cs": cr,
    "cc": cc,
}
