"""From a maximum to the result that users read."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd

from selectlik.engine.programs import jit
from selectlik.errors import SelectlikError, unknown
from selectlik.inference.assumptions import assumptions_of, design_ignored, no_exclusion
from selectlik.inference.climbing import is_maximum
from selectlik.inference.diagnosis import Diagnosis, Findings, deterministic
from selectlik.inference.estimates import covariance_tables, describe, fitted_spreads
from selectlik.inference.expected_information import with_expected_information
from selectlik.inference.hardware import Hardware
from selectlik.inference.mar import current_dependence, nearness_to_mar
from selectlik.inference.priors import Priors
from selectlik.inference.result import Fit
from selectlik.inference.skewness import skewed_outcome
from selectlik.inference.small_sample import small_sample
from selectlik.inference.starts import Setup
from selectlik.inference.summits import Expedition
from selectlik.inference.surface import Surface
from selectlik.inference.uncertainty import Uncertainty
from selectlik.model.binding import BoundModel
from selectlik.model.likelihood import scores_of
from selectlik.model.restricted import restriction_of
from selectlik.model.totals import Totals
from selectlik.outcomes import Gaussian

SMALL_SAMPLE = "small-sample"
#: With a standard error of this many natural sizes, a dependence's profile is Wald's parabola.
_PARABOLIC = 0.01


@dataclass(frozen=True, eq=False)
class Method:
    """What is maximised, and how its uncertainty is found.

    With no `information` named, a Gaussian outcome gets small-sample standard errors, and an
    estimated dependence gets profile intervals. Without `as_mmrm`, those errors keep to the
    observed information even near MAR.
    """

    information: str | None = None
    reml: bool = False
    priors: Priors | None = None
    as_mmrm: bool = True

    def __post_init__(self) -> None:
        if self.information not in (None, "observed", "expected"):
            raise unknown("kind of information", self.information, ("observed", "expected"))
        if not isinstance(self.reml, bool | np.bool_):
            raise SelectlikError(f"reml= is True or False, not {self.reml!r}.")

    def totals(self, setup: Setup, refinement: int) -> Totals:
        bound, penalty = setup.bound, None
        if self.reml or (self.information == "expected" and bound.outcomes.levels):
            bound.require_whole("reml=True" if self.reml else "information='expected'")
        if self.reml:
            _check_reml(bound, self.priors)
            coefficients = setup.chart.free[: bound.outcome.coefficient_count]
            penalty = restriction_of(bound, coefficients) if coefficients.any() else None
        if self.information == "expected":
            _check_expected(setup, self.priors)
        log_prior = self.priors.kernel(bound.parameters, sampling=False) if self.priors else None
        return Totals.of(bound, refinement, penalty or log_prior, provisional=True)

    def is_default(self, bound: BoundModel) -> bool:
        """Priors and sampling designs leave no likelihood to restrict or to profile."""
        named = self.information is not None and not (self.reml and self.information == "expected")
        return not (named or self.priors or bound.design)


def _check_reml(bound: BoundModel, priors: Priors | None) -> None:
    weighted = bound.design and bound.design.sampling.sampling_weights
    if priors or weighted or type(bound.model.outcome) is not Gaussian:
        raise SelectlikError(
            "reml=True takes a Gaussian outcome, and no priors or sampling weights."
        )


def _check_expected(setup: Setup, penalties: Priors | None) -> None:
    bound = setup.bound
    if penalties or bound.model.coarsening or bound.model.truncation or bound.model.treatment:
        raise SelectlikError(
            "information='expected' does not take priors, bounds or Assignment. Leave it out."
        )
    if not bound.outcomes.levels and type(bound.model.outcome) is not Gaussian:
        raise SelectlikError(
            "information='expected' is for Gaussian outcomes and those with a few levels. "
            "Leave it out."
        )
    if not bound.outcomes.levels and setup.informative:
        raise SelectlikError(
            "information='expected' treats the pattern of missing visits as fixed, which is wrong "
            "when being missed depends on an unseen value. Leave it out, or use 'observed'."
        )


def _uncertainty(
    setup: Setup, findings: Findings, method: Method, spreads: tuple | None
) -> tuple[Uncertainty, str]:
    """And the kind of information behind it. `spreads` are a Gaussian outcome's fitted SDs."""
    bound, point, nearness = setup.bound, findings.point, 0.0
    if spreads and method.as_mmrm:
        nearness = nearness_to_mar(bound, setup.fixed, point.theta, spreads)
    if spreads and method.is_default(bound) and is_maximum(point):
        surface = Expedition(setup).climber(findings.totals).surface
        if found := small_sample(surface, findings.totals, point, nearness):
            return found, SMALL_SAMPLE
    as_mmrm = method.reml and nearness == 1 and not setup.informative
    information = method.information or ("expected" if as_mmrm else "observed")
    return _large_sample(setup, findings, information), information


def _large_sample(setup: Setup, findings: Findings, information: str) -> Uncertainty:
    bound, chart, point = setup.bound, setup.chart, findings.point
    if information == "observed":
        found = Uncertainty.at(point, chart)
    elif bound.outcomes.levels:
        refinement = findings.totals.refinement
        found = Uncertainty.at(with_expected_information(bound, chart, point, refinement), chart)
    else:
        found = Uncertainty.at(point, chart, chart.free[: bound.outcome.coefficient_count].sum())
    if bound.design is None:
        return found
    if bound.pieces is None:
        scores = scores_of(findings.totals, point.theta, chart.directions)
        return found.sandwiched(bound.design.deviations(scores))

    def of_piece(own: BoundModel) -> np.ndarray:
        return scores_of(Totals.of(own, findings.totals.refinement), point.theta, chart.directions)

    return found.sandwiched(bound.pieces.deviations(bound, of_piece))


@jit
def _penalty_at(penalty: Any, theta: jax.Array) -> jax.Array:
    return penalty(theta, None)


def _float32_error(setup: Setup, findings: Findings) -> float | None:
    if (rough := findings.totals.rough) is None:
        return None
    point = findings.point
    gradient = Surface(rough, 1, setup.chart, 0).probe(point.theta).gradient
    return float(np.linalg.norm((gradient - point.gradient) @ point.whitener))


def _profiled(setup: Setup, estimates: np.ndarray, errors: np.ndarray) -> tuple[str, ...]:
    """The estimated dependences on a current unseen value whose profile may not be a parabola."""
    return tuple(
        setup.bound.parameters.names[place]
        for place, size in current_dependence(setup.bound).items()
        if place not in setup.fixed
        and np.isfinite(estimates[place])
        and not errors[place] < _PARABOLIC * size
    )


def assemble(setup: Setup, findings: Findings, method: Method, checks_data: bool = True) -> Fit:
    """Unless it `checks_data`, the diagnoses that need a pass over the data are left out."""
    penalty = findings.totals.penalty
    log_prior = float(_penalty_at(penalty, findings.point.theta)) if method.priors else 0.0
    point, others, integration = findings.point, findings.others, findings.integration
    bound, chart = setup.bound, setup.chart
    (jacobian, matrix_jacobian), (natural, matrices) = describe(bound, point.theta)
    gaussian = type(bound.model.outcome) is Gaussian
    spreads = fitted_spreads(bound, natural, matrices) if gaussian else None
    uncertainty, information = _uncertainty(setup, findings, method, spreads)
    natural[list(setup.fixed)] = list(setup.fixed.values())
    diagnosis = Diagnosis(setup, point, uncertainty.estimable(jacobian))

    estimates = np.where(diagnosis.unidentified, np.nan, natural)
    estimates[diagnosis.infinite != 0] = np.inf * diagnosis.infinite[diagnosis.infinite != 0]
    covariance = uncertainty.covariance(jacobian)
    no_error = diagnosis.at_boundary | ~np.isfinite(estimates)
    covariance[no_error] = covariance[:, no_error] = np.nan
    names = pd.Index(bound.parameters.names)
    at_limit = diagnosis.at_boundary.sum() + len(setup.separation.cells)
    errors = np.where(chart.free, np.sqrt(np.diag(covariance)), np.nan)
    estimated = current_dependence(bound).keys() - setup.fixed.keys()
    doubts = {
        "no_exclusion": no_exclusion(bound, setup.fixed),
        "design_ignored": design_ignored(bound, setup.informative, estimates, errors),
        "skewed_outcome": skewed_outcome(bound, point.theta) if checks_data and estimated else None,
    }
    settled = is_maximum(point) or bool(deterministic(setup, point))
    return Fit(
        params=pd.Series(estimates, names),
        bse=pd.Series(errors, names),
        llf=point.value - log_prior,
        converged=is_maximum(point),
        problems=diagnosis.problems(natural, findings, checks_data)
        | {k: v for k, v in doubts.items() if v}
        | (bound.problems if checks_data else {}),
        assumptions=assumptions_of(
            bound, setup.fixed, bool(method.priors and method.priors.tie(bound.split))
        ),
        covariance=covariance_tables(bound, matrices, matrix_jacobian, uncertainty),
        fixed=tuple(names[~chart.free]),
        information=information,
        informative=setup.informative,
        iterations=point.steps,
        integration=integration,
        other_maxima=tuple(
            (each.value, pd.Series(describe(bound, each.theta)[1][0], names)) for each in others
        ),
        parameter_count=int(chart.free.sum() - max(point.flat.shape[1] - at_limit, 0)),
        working_params=pd.Series(natural, names),
        bound=bound,
        theta=point.theta,
        uncertainty=uncertainty,
        _covariance_of_params=covariance,
        hardware=Hardware.of(findings.totals.cohort, _float32_error(setup, findings)),
        reml=bool(method.reml),
        log_prior=log_prior,
        profiled=_profiled(setup, estimates, errors)
        if settled and method.is_default(bound)
        else (),
    )
