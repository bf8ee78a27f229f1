"""The Gaussian outcome model, as users describe it."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from selectlik.data.coding import code
from selectlik.data.covariates import Covariates
from selectlik.data.expressions import Expression
from selectlik.data.formulas import Term, outcome_of, terms_of
from selectlik.data.limits import check_effects, check_groups
from selectlik.data.outcome_values import OutcomeValues, read_numbers
from selectlik.data.panel import Panel
from selectlik.errors import SelectlikError, require_names, unknown
from selectlik.outcomes.bound_gaussian import BoundGaussian
from selectlik.outcomes.covariance import CovarianceForm
from selectlik.outcomes.protocols import Outcome
from selectlik.outcomes.random_effects import name_effects, random_terms
from selectlik.outcomes.structures import STRUCTURES, Independent, MarkovStructure

#: Structures that are not Markov cost the cube of the number of visits for each pattern.
MOST_DENSE_VISITS = 100


@dataclass(frozen=True)
class Gaussian(Outcome):
    """Multivariate normal outcomes with mean X beta.

    Args:
        formula: The mean, such as `"y ~ base + arm * C(visit)"`.
        covariance: `"unstructured"`, `"independent"`, `"ar1"`, `"compound_symmetry"`,
            `"toeplitz"`, `"antedependence"` or `"exponential"`. The default is `"unstructured"`,
            or `"independent"` when there are random effects.
        random: Correlated participant-level effects, such as `"~ 1 + week"`.
        heterogeneous: Give each visit its own variance. `"unstructured"` always does.
        measurement_error: Add independent noise to a serially correlated residual.
        group: A column whose levels each get their own covariance parameters.
        time: The column of times for `"exponential"`. The default is the visit itself.
    """

    formula: str
    _: KW_ONLY
    covariance: str | None = None
    random: str | None = None
    heterogeneous: bool = False
    measurement_error: bool = False
    group: str | None = None
    time: str | None = None

    heavy_tails = False
    has_location = has_intervals = True

    def __post_init__(self) -> None:
        name = self.structure_name
        require_names(group=self.group, time=self.time)
        if name not in STRUCTURES:
            raise unknown("covariance", name, STRUCTURES)
        if any(
            self.variable.variables[0] in each.variables for term in self.terms for each in term
        ):
            raise SelectlikError(f"The outcome is on both sides of {self.formula!r}.")
        random_terms(self.random)
        if self.random is not None and name == "unstructured":
            raise SelectlikError(
                "An unstructured covariance already includes what random effects would add. "
                "Leave out random=, or choose another covariance."
            )
        if self.measurement_error and name not in ("ar1", "antedependence", "exponential"):
            raise SelectlikError(
                f"covariance={name!r} already includes measurement error. Use measurement_error= "
                "with 'ar1', 'antedependence' or 'exponential'."
            )
        if self.time is not None and name != "exponential":
            raise SelectlikError("time= is used only by covariance='exponential'.")

    @property
    def structure_name(self) -> str:
        default = "unstructured" if self.random is None else "independent"
        return default if self.covariance is None else self.covariance

    @cached_property
    def variable(self) -> Expression:
        return outcome_of(self.formula)

    def with_variable(self, variable: Expression) -> Self:
        """A copy whose left-hand side has already learnt its centre and scale."""
        copy = replace(self)
        object.__setattr__(copy, "variable", variable)
        return copy

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        return terms_of(self.formula, one_sided=False)

    @property
    def has_effects(self) -> bool:
        return self.random is not None

    def effect_names(self, covariates: Covariates, outcomes: OutcomeValues) -> list[str]:
        return name_effects(self.random, covariates)

    def read(self, panel: Panel, required: bool = True) -> OutcomeValues:
        return read_numbers(panel, self.variable, required)

    @property
    def needs_schedule(self) -> bool:
        return self.heterogeneous or self.structure_name not in ("independent", "exponential")

    def describe(self, repeated: bool) -> str:
        options = [
            type(self).__name__,
            repeated and f"{self.structure_name.replace('_', ' ')} covariance",
            self.heterogeneous and "a variance for each visit",
            self.measurement_error and "measurement error",
            self.random and f"random effects {self.random}",
            self.group and f"separate for each {self.group}",
        ]
        return f"{self.formula}; {', '.join(each for each in options if each)}"

    def bind(
        self, covariates: Covariates, outcomes: OutcomeValues, needed: np.ndarray, by: str | None
    ) -> BoundGaussian:
        visits = len(needed)
        if visits == 1 and self.random is not None:
            raise SelectlikError("Random effects need repeated measures. Name id= and visit=.")
        structure = Independent(1) if visits == 1 else STRUCTURES[self.structure_name](visits)
        if visits > MOST_DENSE_VISITS and not isinstance(structure, MarkovStructure):
            raise SelectlikError(
                f"covariance={self.structure_name!r} takes at most {MOST_DENSE_VISITS} visits and "
                f"the data have {visits}. Use random effects, 'ar1' or 'exponential'."
            )
        everywhere = np.ones(visits, bool)
        coding, design = code(self.terms, covariates, needed, everywhere, by=by)
        random_coding, random_design = code(
            random_terms(self.random), covariates, needed, everywhere
        )
        group = self.group if by is None else by
        groups = [] if group is None else covariates.factor(group, needed)[0]
        check_groups("group", group, len(groups))
        check_effects(len(random_coding.labels))
        form = CovarianceForm(
            structure,
            heterogeneous=visits > 1
            and (self.heterogeneous or self.structure_name == "unstructured"),
            measurement_error=visits > 1 and self.measurement_error,
            effect_count=len(random_coding.labels),
            group_count=max(len(groups), 1),
        )
        time = self.time or covariates.panel.visit_column
        return BoundGaussian(
            covariates=covariates,
            needed=needed,
            coding=coding,
            design=design,
            random_coding=random_coding,
            random_design=random_design,
            form=form,
            basis=np.eye(form.effect_count),
            heavy_tails=self.heavy_tails,
            group_column=group,
            groups=groups,
            time_column=time if visits > 1 and self.structure_name == "exponential" else None,
        )


@dataclass(frozen=True)
class StudentT(Gaussian):
    """Multivariate t outcomes, with estimated degrees of freedom `df`. Arguments are `Gaussian`'s.

    The covariance's parameters describe the scale matrix, which is the covariance times 1 - 2/df.
    """

    heavy_tails = True
