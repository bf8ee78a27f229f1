"""The result of a maximum likelihood fit."""

import warnings
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from selectlik.errors import SelectlikWarning, listing
from selectlik.inference import summary
from selectlik.inference.accuracy import Integration
from selectlik.inference.assumptions import Assumptions
from selectlik.inference.derived import derive, range_of
from selectlik.inference.hardware import Hardware
from selectlik.inference.threshold_report import RhoTest, ThresholdReport
from selectlik.inference.uncertainty import Uncertainty
from selectlik.inference.wald import Estimates, Range, at_level, critical_value, wald_columns
from selectlik.model.binding import BoundModel
from selectlik.model.selection import SelectionModel
from selectlik.numerics.warning_filters import keeping_filters
from selectlik.responses.bound_threshold import BoundThreshold

# A profile is made of fits.
lazy from selectlik.inference.intervals import interval_columns, with_dependence_rows
lazy from selectlik.inference.profile_walk import DEPTH, ProfileWalk


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """Estimates on the natural scale, indexed `"component:term"`.

    Attributes:
        params: NaN where the data cannot identify a parameter; infinite under separation.
        bse: Standard errors. NaN also for a fixed parameter, or one at a boundary.
        llf: The log-likelihood, with all constants.
        converged: Whether this is within 0.001 standard errors of a maximum.
        problems: For each problem's code, its cause and remedy. Empty for a sound fit.
        assumptions: MCAR, MAR or MNAR; a known or estimated mechanism; and if it is ignorable.
        covariance: A Gaussian or t outcome's, visit by visit; with `group=`, a dict by level.
        informative: Whether the fitted response depends on an unseen outcome (MNAR).
        integration: The quadrature's checked error, or None if there was no quadrature.
        other_maxima: The log-likelihood and the parameters of each other maximum found.
        parameter_count: The free parameters that the data identify.
        working_params: `params` with finite stand-ins for NaN and infinity, which reproduce `llf`.
        hardware: Where it ran.
        log_prior: Of the `priors`, if there are any. The fit then maximises it plus `llf`.
        information: Behind the standard errors: `"small-sample"`, `"observed"` or `"expected"`.
        profiled: The parameters along whose profile likelihoods intervals are found.
    """

    params: pd.Series
    bse: pd.Series
    llf: float
    converged: bool
    problems: dict[str, str]
    assumptions: Assumptions
    covariance: pd.DataFrame | dict[object, pd.DataFrame] | None
    fixed: tuple[str, ...]
    information: str
    informative: bool
    iterations: int
    integration: Integration | None
    other_maxima: tuple[tuple[float, pd.Series], ...]
    parameter_count: int
    working_params: pd.Series
    bound: BoundModel
    #: The unconstrained maximum, in the coordinates of `bound`.
    theta: np.ndarray
    uncertainty: Uncertainty
    _covariance_of_params: np.ndarray
    hardware: Hardware
    priors: dict[Any, Any] = field(default_factory=dict)
    log_prior: float = 0.0
    reml: bool = False
    profiled: tuple[str, ...] = ()

    @property
    def model(self) -> SelectionModel:
        return self.bound.model

    @property
    def nobs(self) -> int:
        """The number of participants, weights included, who are the independent units."""
        return self.bound.people

    @property
    def df(self) -> float | None:
        """Of design-based intervals and tests: the sampling units less the strata."""
        return self.bound.design.df if self.bound.design else None

    @property
    def aic(self) -> float:
        return 2 * self._charged + self._deviance

    @property
    def bic(self) -> float:
        return float(np.log(self.nobs) * self._charged + self._deviance)

    @property
    def _charged(self) -> int:
        """Under REML, only the covariance's parameters count."""
        coefficients = self.bse.iloc[: self.bound.outcome.coefficient_count]
        lost = self.uncertainty.flat[: len(coefficients.index.difference(self.fixed))]
        free = len(lost) - (np.linalg.matrix_rank(lost, tol=1e-6) if lost.size else 0)
        return self.parameter_count - self.reml * free

    @property
    def parameter_df(self) -> Any:
        """Each parameter's degrees of freedom, one number for all, or None."""
        if self.uncertainty.variance_moves is None:
            return self.df
        return self.uncertainty.satterthwaite(np.eye(len(self.params)))

    @property
    def _deviance(self) -> float:
        """Priors and sampling weights leave no maximised likelihood, so no AIC or BIC."""
        design = self.bound.design
        weighted = design and design.sampling.sampling_weights is not None
        return np.nan if weighted or self.priors else -2 * self.llf

    @property
    def refinement(self) -> int:
        return self.integration.refinement if self.integration else 0

    @cached_property
    def _walks(self) -> dict[tuple[str, float], ProfileWalk]:
        return {}

    def profile_walk(self, name: str, level: float) -> ProfileWalk:
        """One parameter's profile, far enough for intervals of that level. It is walked once."""
        key = name, max(DEPTH, float(critical_value(level)))
        if key not in self._walks:
            self._walks[key] = ProfileWalk.of(self, *key)
        return self._walks[key]

    def estimates(self) -> Estimates:
        """Of the parameters."""
        limits = Range(*self.bound.parameters.bounds)
        return Estimates(self.params.to_numpy(), self.bse.to_numpy(), self.parameter_df, limits)

    def _derived(self) -> Estimates:
        found, covariance = derive(self.bound, self.params), self.cov_params()
        slopes = (pd.Series(gradient) for _, gradient in found.values())
        errors = np.sqrt([row @ covariance.loc[row.index, row.index] @ row for row in slopes])
        return Estimates(
            np.array([value for value, _ in found.values()]),
            np.where(errors == 0, np.nan, errors),
            self.df,
            Range(*np.reshape([range_of(name) for name in found], (-1, 2)).T),
        )

    def derived(self, *, level: float = 0.95) -> pd.DataFrame:
        """lambda, which is rho times sigma, or the probability that the other widths leave."""
        columns = interval_columns(self, Fit._derived, level)
        return pd.DataFrame(columns, list(derive(self.bound, self.params)))

    @cached_property
    def _threshold(self) -> ThresholdReport | None:
        response = self.bound.response
        if self.priors or not isinstance(response, BoundThreshold):
            return None
        return ThresholdReport(self, response)

    @cached_property
    def rho_test(self) -> RhoTest | None:
        """For `Heckman` and `Assignment`. The first use fits the model with rho at 0."""
        return self._threshold.rho_test() if self._threshold else None

    @cached_property
    def two_step(self) -> pd.DataFrame | None:
        """Heckman's two-step estimates, for a Gaussian outcome with nothing fixed."""
        return self._threshold.two_step() if self._threshold else None

    def cov_params(self) -> pd.DataFrame:
        """The covariance of the estimates. A fixed parameter's row is 0."""
        names = self.params.index
        return pd.DataFrame(self._covariance_of_params, names, names, copy=True)

    def conf_int(self, *, level: float = 0.95) -> pd.DataFrame:
        """The intervals of `tidy`, which names each one's method."""
        return self.tidy(level=level).set_index(self.params.index)[["conf_low", "conf_high"]]

    @keeping_filters()
    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """One row for each parameter. There is no test of 0 where 0 is the edge of the range."""
        others = ~self.params.index.isin(self.profiled)

        def unprofiled(fit: Fit) -> Estimates:
            estimates = fit.estimates()
            return estimates._replace(error=np.where(others, estimates.error, np.nan))

        wald, along = (
            wald_columns(self.estimates(), level),
            interval_columns(self, unprofiled, level),
        )
        columns = {name: np.where(others, along[name], wald[name]) for name in wald}
        table = pd.DataFrame(with_dependence_rows(self, columns, level), self.params.index)
        table.insert(3, "statistic", self.estimates().statistic())
        table.insert(4, "p_value", table.pop("p_value"))
        return at_level(table.rename_axis("term").reset_index(), level)

    def warn_if_arbitrary(self, what: str) -> None:
        doubts = [] if self.converged else [f"These {what} come from a fit that did not converge."]
        if len(lacking := self.params.index[self.params.isna()]):
            doubts.append(
                f"{listing(lacking)} was not identified, so {what} that use it are arbitrary."
            )
        for doubt in doubts:
            warnings.warn(doubt, SelectlikWarning, stacklevel=4)

    @keeping_filters()
    def summary(self) -> str:
        return summary.summarise(self)

    def __repr__(self) -> str:
        verdict = "converged" if self.converged else "NOT converged"
        problems = f", problems: {', '.join(self.problems)}" if self.problems else ""
        return f"Fit({self.nobs:,} participants, llf={self.llf:.3f}, {verdict}{problems})"
