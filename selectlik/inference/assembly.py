"""From a maximum to the result that users read."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from selectlik.engine.programs import jit
from selectlik.errors import SelectlikError, unknown
from selectlik.inference.assumptions import assumptions_of, design_ignored, no_exclusion
from selectlik.inference.climbing import is_maximum
from selectlik.inference.diagnosis import Diagnosis, Findings
from selectlik.inference.estimates import covariance_tables, describe
from selectlik.inference.expected_information import with_expected_information
from selectlik.inference.hardware import Hardware
from selectlik.inference.priors import Priors
from selectlik.inference.result import Fit
from selectlik.inference.satterthwaite import variance_moves
from selectlik.inference.skewness import skewed_outcome
from selectlik.inference.starts import Setup
from selectlik.inference.surface import Surface
from selectlik.inference.uncertainty import Uncertainty
from selectlik.model.binding import BoundModel
from selectlik.model.likelihood import scores_of
from selectlik.model.restricted import Restriction, restriction_of
from selectlik.model.totals import Totals
from selectlik.outcomes import Gaussian


@dataclass(frozen=True, eq=False)
class Method:
    """What is maximised, and which information gives the standard errors."""

    information: str = "observed"
    reml: bool = False
    priors: Priors | None = None

    def __post_init__(self) -> None:
        if self.information not in ("observed", "expected"):
            raise unknown("kind of information", self.information, ("observed", "expected"))
        if not isinstance(self.reml, bool | np.bool_):
            raise SelectlikError(f"reml= is True or False, not {self.reml!r}.")
        if self.reml:
            object.__setattr__(self, "information", "expected")

    def totals(self, setup: Setup, refinement: int) -> Totals:
        bound, penalty = setup.bound, None
        if self.reml or (self.information == "expected" and bound.outcomes.levels):
            bound.require_whole("reml=True" if self.reml else "information='expected'")
        if self.reml:
            _check_reml(bound, self.priors)
            coefficients = setup.chart.free[: bound.outcome.coefficient_count]
            penalty = restriction_of(bound, coefficients) if coefficients.any() else None
        elif self.information == "expected":
            _check_expected(setup, self.priors)
        log_prior = self.priors.kernel(bound.parameters, sampling=False) if self.priors else None
        return Totals.of(bound, refinement, penalty or log_prior)


def _check_reml(bound: BoundModel, priors: Priors | None) -> None:
    model, design = bound.model, bound.design
    plain = bound.response is None and not (model.coarsening or model.truncation or priors)
    if (
        not plain
        or type(model.outcome) is not Gaussian
        or (design and design.sampling.sampling_weights)
    ):
        raise SelectlikError(
            "reml=True takes a Gaussian outcome with Ignorable(), and no priors or sampling "
            "weights."
        )


def _check_expected(setup: Setup, penalties: Priors | None) -> None:
    bound = setup.bound
    if penalties or bound.model.coarsening or bound.model.truncation or bound.model.treatment:
        raise SelectlikError(
            "information='expected' does not take priors, bounds or Assignment. Use the default, "
            "'observed'."
        )
    if not bound.outcomes.levels and type(bound.model.outcome) is not Gaussian:
        raise SelectlikError(
            "information='expected' is for Gaussian outcomes and those with a few levels. "
            "Use the default, 'observed'."
        )
    if not bound.outcomes.levels and setup.informative:
        raise SelectlikError(
            "information='expected' treats the pattern of missing visits as fixed, which is wrong "
            "when being missed depends on an unseen value. Use the default, 'observed'."
        )


def _uncertainty(setup: Setup, findings: Findings, information: str) -> Uncertainty:
    bound, chart, point = setup.bound, setup.chart, findings.point
    if information == "observed":
        found = Uncertainty.at(point, chart)
    elif bound.outcomes.levels:
        refinement = findings.totals.refinement
        found = Uncertainty.at(with_expected_information(bound, chart, point, refinement), chart)
    else:
        found = Uncertainty.at(point, chart, chart.free[: bound.outcome.coefficient_count].sum())
    if isinstance(restriction := findings.totals.penalty, Restriction) and bound.design is None:
        return replace(found, variance_moves=variance_moves(restriction, point.theta, found))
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


def assemble(setup: Setup, findings: Findings, method: Method, simulates: bool = True) -> Fit:
    """Unless it `simulates`, the one diagnosis that needs a simulation is left out."""
    information, penalty = method.information, findings.totals.penalty
    log_prior = float(_penalty_at(penalty, findings.point.theta)) if method.priors else 0.0
    point, others, integration = findings.point, findings.others, findings.integration
    bound, chart = setup.bound, setup.chart
    uncertainty = _uncertainty(setup, findings, information)
    (jacobian, matrix_jacobian), (natural, matrices) = describe(bound, point.theta)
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
    doubts = {
        "no_exclusion": no_exclusion(bound, setup.fixed),
        "design_ignored": design_ignored(bound, setup.informative, estimates, errors),
        "skewed_outcome": skewed_outcome(bound, point.theta) if setup.dependence else None,
    }
    return Fit(
        params=pd.Series(estimates, names),
        bse=pd.Series(errors, names),
        llf=point.value - log_prior,
        converged=is_maximum(point),
        problems=diagnosis.problems(natural, findings, simulates)
        | {k: v for k, v in doubts.items() if v},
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
    )
