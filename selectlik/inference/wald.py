"""Intervals and tests from an estimate and its standard error."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from selectlik.errors import SelectlikError, is_number

ESTIMAND_COLUMNS = ("estimate", "std_error", "conf_low", "conf_high", "p_value")


def require_level(level: float) -> None:
    if not (is_number(level) and 0 < level < 1):
        raise SelectlikError(f"level= must be between 0 and 1, such as 0.95, not {level!r}.")


def critical_value(level: float, df: Any = None) -> Any:
    """Of the normal law, or of t with `df`."""
    require_level(level)
    return special.ndtri((1 + level) / 2) if df is None else special.stdtrit(df, (1 + level) / 2)


def two_sided_p(statistic: Any, df: Any = None) -> Any:
    return 2 * (
        special.ndtr(-np.abs(statistic)) if df is None else special.stdtr(df, -np.abs(statistic))
    )


@dataclass(frozen=True, eq=False)
class Range:
    """Each quantity's bounds, and the transform that stretches them to the whole line: none, the
    log or the logit. The logit over (-1, 1) is twice Fisher's z.
    """

    lower: Any = -np.inf
    upper: Any = np.inf

    def _choose(self, two_sided: Any, one_sided: Any, unbounded: Any) -> np.ndarray:
        inner = np.where(np.isfinite(self.lower), one_sided, unbounded)
        return np.where(np.isfinite(self.upper), two_sided, inner)

    @np.errstate(all="ignore")
    def stretch(self, value: Any) -> np.ndarray:
        log_above = np.log(value - self.lower)
        return self._choose(log_above - np.log(self.upper - value), log_above, value)

    @np.errstate(all="ignore")
    def slope(self, value: Any) -> np.ndarray:
        """Of `stretch`."""
        above = np.reciprocal(np.subtract(value, self.lower))
        return self._choose(above + np.reciprocal(np.subtract(self.upper, value)), above, 1.0)

    @np.errstate(all="ignore")
    def shrink(self, stretched: Any) -> np.ndarray:
        inside = self.lower + (self.upper - self.lower) * special.expit(stretched)
        return self._choose(inside, self.lower + np.exp(stretched), stretched)

    @property
    def suffix(self) -> np.ndarray:
        """For the name of a method."""
        two_sided = np.where(self.lower == -1, ", Fisher's scale", ", logit scale")
        return self._choose(two_sided, ", log scale", "")


UNBOUNDED, POSITIVE, PROBABILITY = Range(), Range(0.0, np.inf), Range(0.0, 1.0)


def at_level(table: pd.DataFrame, level: float) -> pd.DataFrame:
    """With a note of its intervals' level, so that no analysis can quote them at another."""
    table.attrs["level"] = level
    return table


def range_named(method: object) -> Range:
    """That of a table's row, as far as the name of its method tells."""
    ranges = POSITIVE, PROBABILITY, Range(-1.0, 1.0)
    return next((r for r in ranges if str(method).endswith(r.suffix.item())), UNBOUNDED)


class Estimates(NamedTuple):
    """Rows of estimates with their standard errors. `df` is None for a normal reference."""

    estimate: Any
    error: Any
    df: Any = None
    range: Range = UNBOUNDED

    @np.errstate(all="ignore")
    def stretched(self) -> tuple[np.ndarray, np.ndarray]:
        return self.range.stretch(self.estimate), self.error * self.range.slope(self.estimate)

    @np.errstate(all="ignore")
    def statistic(self) -> np.ndarray:
        """For a value of 0, on the interval's own scale. NaN unless 0 is inside the range."""
        centre, spread = self.stretched()
        null = self.range.stretch(0.0)
        return np.where(np.isfinite(null), (centre - null) / spread, np.nan)


@np.errstate(all="ignore")
def wald_columns(estimates: Estimates, level: float) -> dict[str, Any]:
    """The columns of an estimand table. There is no test of 0 where 0 is the edge of the range."""
    estimate, error, df, limits = estimates
    centre, spread = estimates.stretched()
    margin = critical_value(level, df) * spread
    ends = [limits.shrink(centre + side * margin) for side in (-1, 1)]
    # At an edge the delta method gives no error, which must not pass for certainty.
    at_edge = np.isfinite(estimate) & np.isinf(centre) & ~np.isnan(error)
    ends = [np.where(at_edge, limits.lower, ends[0]), np.where(at_edge, limits.upper, ends[1])]
    p_value = two_sided_p(estimates.statistic(), df)
    kind = np.where(np.isfinite(np.inf if df is None else df), "t", "Wald")
    method = np.where(np.isnan(ends[0]), "", np.strings.add(kind, limits.suffix))
    columns = dict(zip(ESTIMAND_COLUMNS, (estimate, error, *ends, p_value), strict=True))
    return {"method": method} | columns | ({} if df is None else {"df": df})
