"""Known mechanisms that record an interval in place of a value."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
import pandas as pd

from selectlik.data.bounds import Bound, Cut, Limits, read_bound
from selectlik.data.panel import Panel
from selectlik.errors import SelectlikError, in_order, is_number, listing

#: A value this close to a multiple, relative to the width, is one: files round their decimals.
_SLACK = 1e-6
#: A probability that runs to 0 has fallen below this when the optimiser stops.
_UNUSED = 1e-6
_MOST_WIDTHS = 20


@dataclass(frozen=True, eq=False)
class Recording:
    """The outcome's column, the value that stands for each record, and any other columns."""

    column: np.ndarray
    shown: np.ndarray
    others: dict[str, np.ndarray]

    @classmethod
    def of(cls, column: np.ndarray) -> Recording:
        return cls(column, column, {})


class Coarsening(ABC):
    """Grids are in the units of the outcome's column, with NaN where nothing was seen."""

    #: Whether the outcome's own column may be absent.
    replaces_outcome = False

    @property
    def names(self) -> tuple[str, ...]:
        """Of the parameters that are estimated."""
        return ()

    @property
    def known_shares(self) -> np.ndarray | None:
        """The probability of each of a value's options, if there are several and they are known."""
        return None

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def cut(self, panel: Panel, recorded: np.ndarray) -> Cut:
        """What the record says about each value."""

    @abstractmethod
    def record(
        self, panel: Panel, values: np.ndarray, options: np.ndarray, whole: bool
    ) -> Recording:
        """What would be recorded of true values, if each took that option. Counts are `whole`."""


def _reaches(values: np.ndarray, lower: np.ndarray) -> np.ndarray:
    """At or below the bound, though one of them went through arithmetic or single precision."""
    with np.errstate(over="ignore", invalid="ignore"):
        stored = (values == lower.astype(np.float32)) | (values.astype(np.float32) == lower)
        return (values <= lower + 1e-14 * np.abs(lower)) | (stored & (lower % 1 > 0))


@dataclass(frozen=True)
class Censored(Limits, Coarsening):
    """A value at or past a bound is known only to be there or beyond (tobit).

    Args:
        lower: A number or a column, in the units of the outcome's column. A blank is no bound.
        upper: Likewise.
    """

    def describe(self) -> str:
        return f"censored {self.in_words('at or below', 'at or above', 'and')}"

    def cut(self, panel: Panel, recorded: np.ndarray) -> Cut:
        lower, upper = self.read(panel)
        below, above = _reaches(recorded, lower), _reaches(-recorded, -upper)
        ends = np.where(above, upper, -np.inf), np.where(below, lower, np.inf)
        values = np.where(below, lower, np.where(above, upper, recorded))
        return Cut(values, below | above, ends[0][None], ends[1][None])

    def refuse_near_misses(self, panel: Panel, recorded: np.ndarray) -> None:
        """A file may hold a limit to fewer decimals than the bound has."""
        values = recorded[np.isfinite(recorded)]
        for sign, bound in zip((1, -1), self.read(panel), strict=True):
            gaps = np.where(np.isnan(recorded), np.inf, sign * (recorded - bound))
            if len(values) < 2 or not 0 < gaps.min() < 0.01 * values.std():
                continue
            piled = gaps == gaps.min()
            if (
                piled.sum() > max(4, len(values) / 100)
                and not _reaches(sign * recorded[piled], sign * bound[piled]).all()
            ):
                raise SelectlikError(
                    f"No outcome reaches the bound {bound[piled][0]}, but {piled.sum():,} are "
                    f"{recorded[piled][0]}. If those are censored, give that value as the bound."
                )

    def record(
        self, panel: Panel, values: np.ndarray, options: np.ndarray, whole: bool
    ) -> Recording:
        return Recording.of(values.clip(*self.read(panel)))


@dataclass(frozen=True)
class Interval(Coarsening):
    """Each value is known only to lie between two bounds, chosen without regard to it.

    Args:
        lower: A column, or a number. A blank is no bound, and equal bounds are an exact value.
        upper: Likewise. With both blank, the outcome's own column gives the value, if it has one.
    """

    lower: Bound
    upper: Bound

    replaces_outcome = True

    def __post_init__(self) -> None:
        Limits(self.lower, self.upper)
        if not (isinstance(self.lower, str) or isinstance(self.upper, str)):
            raise SelectlikError("Interval takes each row's bounds from columns. Name them.")

    def describe(self) -> str:
        return f"known only to lie between {self.lower} and {self.upper}"

    def _read(self, panel: Panel) -> tuple[np.ndarray, np.ndarray]:
        return read_bound(panel, self.lower, -np.inf), read_bound(panel, self.upper, np.inf)

    def cut(self, panel: Panel, recorded: np.ndarray) -> Cut:
        lower, upper = self._read(panel)
        if (empty := (lower > upper) | (lower == np.inf) | (upper == -np.inf)).any():
            raise SelectlikError(
                f"No value lies between {self.lower!r} and {self.upper!r} for "
                f"{panel.locate(empty)}. Correct the bounds."
            )
        if (outside := (recorded < lower) | (recorded > upper)).any():
            raise SelectlikError(
                f"The outcome is not between {self.lower!r} and {self.upper!r} for "
                f"{panel.locate(outside)}. Correct the bounds, or blank the outcome."
            )
        bounded = np.isfinite(lower) | np.isfinite(upper)
        values = np.where(bounded, _middle(lower, upper), recorded)
        return Cut(values, bounded & (lower < upper), lower[None], upper[None])

    def record(
        self, panel: Panel, values: np.ndarray, options: np.ndarray, whole: bool
    ) -> Recording:
        """Each row's bounds are taken as the points at which the value was inspected."""
        if not (isinstance(self.lower, str) and isinstance(self.upper, str)):
            raise SelectlikError("To simulate intervals, give both bounds as columns.")
        lower, upper = self._read(panel)
        exact = (lower == upper) | (np.isinf(lower) & np.isinf(upper))
        places = [exact, values < lower, values > upper]
        ends = (
            np.select(places, [values, -np.inf, upper + whole], lower),
            np.select(places, [values, lower - whole, np.inf], upper),
        )
        blanked = [np.where(np.isinf(each) | np.isnan(values), np.nan, each) for each in ends]
        columns = dict(zip((self.lower, self.upper), blanked, strict=True))
        return Recording(np.where(exact, values, np.nan), _middle(*ends), columns)


def _middle(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Or the one end that is finite."""
    with np.errstate(invalid="ignore"):
        return np.select([np.isinf(lower), np.isinf(upper)], [upper, lower], (lower + upper) / 2)


def _nearest(values: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """A half goes up."""
    return np.floor(values / widths + 0.5) * widths


def _rounded(panel: Panel, recorded: np.ndarray, widths: np.ndarray, named: str) -> Cut:
    """`widths` are (option, visit, participant), and 0 for a value that is exact."""
    cells = ~np.isnan(recorded) & (widths > 0).all(0)
    with np.errstate(all="ignore"):
        nearest = _nearest(recorded, widths)
        possible = np.abs(recorded - nearest) <= _SLACK * widths + 2e-7 * np.abs(recorded)
        possible &= np.abs(recorded - nearest) < 0.05 * widths
    if (impossible := cells & ~possible.any(0)).any():
        raise SelectlikError(
            f"The outcome is not a multiple of {named} for {panel.locate(impossible)}, where it is "
            f"{listing(recorded.T[impossible.T], limit=4)}. Correct it, or the rounding."
        )
    return Cut(
        recorded, cells, nearest - widths / 2, nearest + widths / 2, possible, upper_open=True
    )


@dataclass(frozen=True)
class Rounded(Coarsening):
    """Each value is recorded as the nearest multiple of `width`.

    Args:
        width: A number, or a column that is 0 where the value is exact.
    """

    width: float | str

    def __post_init__(self) -> None:
        if not (isinstance(self.width, str) or (is_number(self.width) and 0 < self.width < np.inf)):
            raise SelectlikError(f"width= is a positive number or a column, not {self.width!r}.")

    def describe(self) -> str:
        return f"rounded to the nearest multiple of {self.width}"

    def _widths(self, panel: Panel, values: np.ndarray) -> np.ndarray:
        widths = read_bound(panel, self.width, np.nan)
        if (bad := ~np.isnan(values) & ~(np.isfinite(widths) & (widths >= 0))).any():
            raise SelectlikError(
                f"The width {self.width!r} must be a positive number, or 0 for an exact value, and "
                f"is not for {panel.locate(bad)}."
            )
        return widths

    def cut(self, panel: Panel, recorded: np.ndarray) -> Cut:
        return _rounded(panel, recorded, self._widths(panel, recorded)[None], repr(self.width))

    def record(
        self, panel: Panel, values: np.ndarray, options: np.ndarray, whole: bool
    ) -> Recording:
        widths = self._widths(panel, values)
        rounded = _nearest(values, np.where(widths > 0, widths, 1))
        return Recording.of(np.where(widths > 0, rounded, values))


@dataclass(frozen=True)
class Heaped(Coarsening):
    """Each value is rounded to one of several widths, chosen at random and not recorded.

    Args:
        widths: Such as `[1, 5, 10]`.
        probabilities: One for each width. If they are left out, they are estimated.
    """

    widths: Sequence[float]
    _: KW_ONLY
    probabilities: Sequence[float] | None = None

    def __post_init__(self) -> None:
        widths = in_order("widths", self.widths)
        valid = all(is_number(each) and 0 < each < np.inf for each in widths)
        if not (valid and 2 <= len(widths) <= _MOST_WIDTHS):
            raise SelectlikError(
                f"widths= lists 2 to {_MOST_WIDTHS} positive numbers, not {self.widths!r}. For one "
                "width, use Rounded."
            )
        object.__setattr__(self, "widths", widths)
        if self.probabilities is None:
            return
        shares = tuple(self.probabilities) if pd.api.types.is_list_like(self.probabilities) else ()
        valid = len(shares) == len(widths) and all(is_number(each) and each > 0 for each in shares)
        if not (valid and abs(sum(shares) - 1) < _SLACK):
            raise SelectlikError(
                f"probabilities= lists a positive number for each width, and they sum to 1. "
                f"{self.probabilities!r} does not."
            )
        object.__setattr__(self, "probabilities", shares)

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(f"response:probability[{width:.12g}]" for width in self.widths)

    @property
    def names(self) -> tuple[str, ...]:
        """The first width takes the probability that the others leave."""
        return self.labels[1:] if self.probabilities is None else ()

    def unused(self, estimates: np.ndarray) -> list[tuple[str, float]]:
        """Those that a fit at a boundary has taken to 0. The first width has no parameter."""
        shares = np.append(max(1 - estimates.sum(), 0), estimates)
        least = max(shares.min(), _UNUSED)
        return [own for own in zip(self.labels, shares, strict=True) if own[1] <= least]

    @property
    def known_shares(self) -> np.ndarray | None:
        shares = self.probabilities
        return None if shares is None else np.array(shares) / sum(shares)

    def describe(self) -> str:
        known = self.probabilities
        shares = (
            "estimated probabilities"
            if known is None
            else f"probabilities {listing(known, limit=20)}"
        )
        return f"rounded to one of the widths {listing(self.widths, limit=20)}, with {shares}"

    def cut(self, panel: Panel, recorded: np.ndarray) -> Cut:
        widths = np.array(self.widths, float)[:, None, None]
        return _rounded(panel, recorded, widths, f"any of {listing(self.widths, limit=20)}")

    def record(
        self, panel: Panel, values: np.ndarray, options: np.ndarray, whole: bool
    ) -> Recording:
        return Recording.of(_nearest(values, np.array(self.widths, float)[options]))
