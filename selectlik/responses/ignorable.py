"""No model of the response at all."""

from dataclasses import dataclass

from selectlik.data.covariates import Covariates
from selectlik.data.expressions import Expression
from selectlik.data.references import History


@dataclass(frozen=True)
class Ignorable:
    """The likelihood of the seen outcomes alone, which is valid if data are missing at random."""

    needs_schedule = False

    def describe(self) -> str:
        return "not modelled (ignorable)"

    def check(self, outcome: Expression, discrete: bool, has_effects: bool) -> None:
        """Any outcome will do."""

    def bind(
        self, covariates: Covariates, outcome: Expression, history: History, like: None
    ) -> None:
        """There are no factors and no parameters."""
