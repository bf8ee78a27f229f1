"""What Dropout and Nonresponse share: a formula for the chance of an event at each visit."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from selectlik.data.covariates import Covariates
from selectlik.data.expressions import Expression
from selectlik.data.panel import Panel
from selectlik.data.references import History
from selectlik.errors import SelectlikError, as_tuple, require_names, unknown
from selectlik.numerics.links import LINKS
from selectlik.responses.formula import read_formula
from selectlik.responses.regression import EventRegression, Events


@dataclass(frozen=True)
class EventModel:
    formula: str
    _: KW_ONLY
    link: str = "logit"
    by: str | None = None
    at: Sequence | None = None

    needs_schedule = True

    def __post_init__(self) -> None:
        require_names(by=self.by)
        if self.link not in LINKS:
            raise unknown("link", self.link, LINKS)
        if self.at is not None:
            object.__setattr__(self, "at", as_tuple("at", self.at))

    def check(self, outcome: Expression, discrete: bool, has_effects: bool) -> None:
        references = read_formula(self.formula, outcome, discrete).references.values()
        if not has_effects and any(each.effect for each in references):
            raise SelectlikError(f"{self.formula!r} uses random(), so the outcome needs random=.")

    def _described(self, event: str) -> str:
        by = "" if self.by is None else f", separate for each {self.by}"
        return f"{self.link} P({event}) {self.formula}{by}"

    def modelled(self, panel: Panel, from_first: bool, like: EventRegression | None) -> np.ndarray:
        if like is not None:
            return like.events.modelled
        modelled = np.full(len(panel.visits), self.at is None)
        if self.at is None:
            modelled[0] = len(modelled) == 1 or from_first
        else:
            modelled[[panel.place(visit) for visit in self.at]] = True
        return modelled

    def regression(
        self,
        component: str,
        covariates: Covariates,
        outcome: Expression,
        history: History,
        events: Events,
        like: EventRegression | None,
    ) -> EventRegression:
        """With `like`, keep its coding."""
        if like is not None:
            return like.on(covariates, history, events)
        if not events.at_risk.any():
            raise SelectlikError("Nobody is at risk at the modelled visits. Check at=.")
        formula = read_formula(self.formula, outcome, history.outcomes.discrete)
        link = LINKS[self.link]
        return EventRegression.of(component, formula, link, self.by, covariates, history, events)
