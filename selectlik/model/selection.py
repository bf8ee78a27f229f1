"""The description of a selection model."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from selectlik.data.panel import Panel, arrange
from selectlik.errors import SelectlikError, in_order, require_names
from selectlik.outcomes.protocols import Outcome
from selectlik.responses import CustomResponse, Dropout, Ignorable, Nonresponse

Response = Ignorable | Dropout | Nonresponse | CustomResponse


@dataclass(frozen=True)
class SelectionModel:
    """An outcome model f(y | x) times a response model g(r | y, x).

    Args:
        outcome: The model of the complete data.
        response: The model of which outcomes are seen.
        id: The column of participants. Leave it and `visit` out when each has one row.
        visit: The column of visits.
        visits: Every scheduled visit in order, if the labels do not show it or one is unattended.
        until: A column with each participant's last due visit. Later ones are not missing data.
    """

    outcome: Outcome
    response: Response
    _: KW_ONLY
    id: str | None = None
    visit: str | None = None
    visits: Sequence | None = None
    until: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.outcome, Outcome):
            raise SelectlikError(
                f"outcome= takes a model such as Gaussian(...), not {self.outcome!r}."
            )
        if not isinstance(self.response, Response):
            raise SelectlikError(
                "response= takes a model such as Dropout(...) or Ignorable(), not "
                f"{self.response!r}."
            )
        require_names(id=self.id, visit=self.visit, until=self.until)
        if self.until is not None and (
            self.outcome.opaque or isinstance(self.response, CustomResponse)
        ):
            raise SelectlikError(
                "A custom component sees every visit, so it cannot be used with until=."
            )
        if self.visit is not None and self.id in (None, self.visit):
            raise SelectlikError("visit= needs id=, another column that names the participants.")
        if self.visit is None and (self.visits is not None or self.until is not None):
            raise SelectlikError("visits= and until= need visit=, the column of visits.")
        if self.visits is not None:
            object.__setattr__(self, "visits", in_order("visits", self.visits))
        self.response.check(self.outcome.variable, self.outcome.discrete, self.outcome.has_effects)

    @property
    def conditions_on_appearing(self) -> bool:
        return isinstance(self.response, Nonresponse) and self.response.given is not None

    def arrange(self, data: Any) -> Panel:
        return arrange(
            data,
            id_column=self.id,
            visit_column=self.visit,
            visits=self.visits,
            until=self.until,
            needs_schedule=self.outcome.needs_schedule or self.response.needs_schedule,
        )
