"""What economists read beside a Heckman or switching fit: the test of rho, and the two-step."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from selectlik.inference.climbing import is_maximum
from selectlik.inference.starts import Setup, set_up
from selectlik.inference.summits import Expedition
from selectlik.inference.surface import Point
from selectlik.inference.uncertainty import Uncertainty
from selectlik.numerics.precision import in_float64
from selectlik.numerics.special import LOG_2PI
from selectlik.outcomes import Gaussian
from selectlik.outcomes.bound_gaussian import BoundGaussian
from selectlik.responses.bound_threshold import BoundThreshold

# A fit holds its report.
lazy from selectlik.inference.assembly import Method

if TYPE_CHECKING:
    from selectlik.inference.result import Fit


@dataclass(frozen=True)
class RhoTest:
    """That every free rho is 0. `method` is `"likelihood ratio"` or `"Wald"`."""

    method: str
    statistic: float
    df: int
    p_value: float


@dataclass(frozen=True, eq=False)
class ThresholdReport:
    fit: Fit
    response: BoundThreshold

    @property
    def _free(self) -> list[str]:
        return [name for name in self.response.correlations if name not in self.fit.fixed]

    @cached_property
    @in_float64
    def _restricted(self) -> tuple[Setup, Point]:
        fit = self.fit
        held = fit.working_params[list(fit.fixed)].to_dict() | dict.fromkeys(self._free, 0.0)
        setup = set_up(fit.bound, held, None)
        totals = Method(reml=fit.reml).totals(setup, fit.refinement)
        return setup, Expedition(setup).run(totals).point

    def rho_test(self) -> RhoTest | None:
        fit, count = self.fit, len(self._free)
        if not count or fit.params[self._free].isna().any():
            return None
        if fit.bound.design is None:
            point = self._restricted[1]
            statistic = max(2 * (fit.llf - point.value), 0) if is_maximum(point) else np.nan
            return RhoTest("likelihood ratio", statistic, count, special.chdtrc(count, statistic))
        # A design-based likelihood has no chi-squared ratio.
        rho = fit.params[self._free].to_numpy()
        covariance = fit.cov_params().loc[self._free, self._free].to_numpy()
        if not np.isfinite(covariance).all() or np.linalg.matrix_rank(covariance) < count:
            return RhoTest("Wald", np.nan, count, np.nan)
        scaled = np.arctanh(rho) * (1 - rho**2)
        statistic = float(scaled @ np.linalg.solve(covariance, scaled))
        if fit.df is None:
            return RhoTest("Wald", statistic, count, special.chdtrc(count, statistic))
        return RhoTest("Wald", statistic, count, special.fdtrc(count, fit.df, statistic / count))

    def two_step(self) -> pd.DataFrame | None:
        """Heckman (1979): a probit, then least squares with the inverse Mills ratio as a column."""
        bound, outcome = self.fit.bound, self.fit.bound.outcome
        if type(bound.model.outcome) is not Gaussian or bound.model.outcome.group or self.fit.fixed:
            return None
        if "separation" in self.fit.problems or bound.pieces or self._restricted[1].flat.size:
            return None
        assert isinstance(outcome, BoundGaussian)
        (setup, point), response = self._restricted, self.response
        span = slice(bound.split, bound.split + response.width)
        uncertainty = Uncertainty.at(point, setup.chart)
        root = (uncertainty.directions @ uncertainty.root)[span]
        gamma = point.theta[span]
        rows: dict[str, tuple] = {}
        for tag, name in zip(
            dict.fromkeys(tag for tag, _ in outcome.coding.labels),
            response.correlations,
            strict=True,
        ):
            rows |= self._second_step(outcome, tag, name == response.correlations[-1], gamma, root)
        rows |= dict(
            zip(
                response.regression.names,
                zip(gamma, np.linalg.norm(root, axis=1), strict=True),
                strict=True,
            )
        )
        table = pd.DataFrame.from_dict(rows, orient="index", columns=["estimate", "std_error"])
        return table.assign(std_error=np.nan) if bound.design else table

    def _second_step(
        self, outcome: BoundGaussian, tag: str, chosen: bool, gamma: np.ndarray, root: np.ndarray
    ) -> dict[str, tuple[float, float]]:
        bound, design = self.fit.bound, self.response.regression.design
        members = np.flatnonzero(bound.outcomes.seen[0] & (self.response.chosen == chosen))
        weights = (
            np.ones(len(members)) if bound.panel.weights is None else bound.panel.weights[members]
        )
        z, sign = design.expand(0, design.cells(0, members).T), 1 if chosen else -1
        margin = sign * (z @ gamma)
        ratio = np.exp(-0.5 * (margin**2 + LOG_2PI) - special.log_ndtr(margin))
        shrinkage = ratio * (ratio + margin)
        own = [each == tag for each, _ in outcome.coding.labels]
        x = outcome.design.expand(0, outcome.design.cells(0, members).T)[:, own]
        q, r = np.linalg.qr(np.column_stack([x, sign * ratio]) * np.sqrt(weights)[:, None])
        y = bound.outcomes.values[0, members] * np.sqrt(weights)
        if np.abs(r[-1, -1]) < 1e-8 * np.linalg.norm(r[:, -1]):
            r = r * np.nan
        inverse, residuals = np.linalg.inv(r), y - q @ (y @ q)
        beta = inverse @ (y @ q)
        variance = (residuals @ residuals + beta[-1] ** 2 * (weights @ shrinkage)) / weights.sum()
        through = (q.T * (shrinkage * np.sqrt(weights))) @ z @ root
        middle = variance * np.eye(len(r)) + beta[-1] ** 2 * (
            through @ through.T - (q.T * shrinkage) @ q
        )
        with np.errstate(invalid="ignore"):
            errors = np.sqrt(np.diag(inverse @ middle @ inverse.T))
        names = [*np.array(outcome.coding.names("outcome"))[own].tolist(), f"response:lambda{tag}"]
        return dict(zip(names, zip(beta, errors, strict=True), strict=True)) | {
            f"outcome{tag}:sigma": (np.sqrt(variance), np.nan),
            f"response:rho{tag}": (beta[-1] / np.sqrt(variance), np.nan),
        }
