"""The description of a selection model."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from selectlik.data.panel import Panel, arrange
from selectlik.errors import SelectlikError, as_tuple
from selectlik.outcomes import Gaussian
from selectlik.responses import Dropout, Ignorable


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

    outcome: Gaussian
    response: Dropout | Ignorable
    _: KW_ONLY
    id: str | None = None
    visit: str | None = None
    visits: Sequence | None = None
    until: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.outcome, Gaussian):
            raise SelectlikError(f"outcome= takes a Gaussian(...), not {self.outcome!r}.")
        if not isinstance(self.response, Dropout | Ignorable):
            raise SelectlikError(
                f"response= takes Dropout(...) or Ignorable(), not {self.response!r}."
            )
        if self.visit is not None and self.id in (None, self.visit):
            raise SelectlikError("visit= needs id=, another column that names the participants.")
        if self.visit is None and (self.visits is not None or self.until is not None):
            raise SelectlikError("visits= and until= need visit=, the column of visits.")
        if self.visits is not None:
            object.__setattr__(self, "visits", as_tuple("visits", self.visits))
        self.response.check(self.outcome.variable)

    def arrange(self, data: Any) -> Panel:
        return arrange(
            data,
            id_column=self.id,
            visit_column=self.visit,
            visits=self.visits,
            until=self.until,
            needs_schedule=self.outcome.needs_schedule or self.response.needs_schedule,
        )
