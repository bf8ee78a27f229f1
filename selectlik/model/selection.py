"""The description of a selection model."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from selectlik.data.panel import Panel, arrange
from selectlik.errors import SelectlikError, as_tuple, in_order, require_names
from selectlik.model.combinations import Mechanism, Response, check_combination
from selectlik.outcomes.protocols import Outcome
from selectlik.responses import Assignment, CustomResponse, Ignorable, Nonresponse, Truncated
from selectlik.responses.coarsening import Coarsening

_FACTOR = re.compile(r"(?<![\w.])C\(\s*`?([^`,()]+?)`?\s*[,)]")


@dataclass(frozen=True)
class SelectionModel:
    """An outcome model f(y | x) times a response model g(r | y, x).

    Args:
        outcome: The model of the complete data.
        response: The model of which outcomes are seen, and how exactly. A list joins a mechanism
            such as `Dropout` to `Censored`, `Rounded` or the like, and to `Truncated`.
        id: The column of participants. Leave it and `visit` out when each has one row.
        visit: The column of visits.
        visits: Every scheduled visit in order, if the labels do not show it or one is unattended.
        until: A column with each participant's last due visit. Later ones are not missing data.
        real_values: Columns whose values are all real, though one such as -9 or 999 looks like a
            code for missing.
    """

    outcome: Outcome
    response: Response | Sequence[Response]
    _: KW_ONLY
    id: str | None = None
    visit: str | None = None
    visits: Sequence | None = None
    until: str | None = None
    real_values: Sequence[str] | str = ()

    def __post_init__(self) -> None:
        if not isinstance(self.outcome, Outcome):
            raise SelectlikError(
                f"outcome= takes a model such as Gaussian(...), not {self.outcome!r}."
            )
        if isinstance(self.response, list | tuple):
            object.__setattr__(self, "response", tuple(self.response))
        check_combination(self.outcome, self.responses, self.visit)
        require_names(id=self.id, visit=self.visit, until=self.until)
        if self.until is not None and (
            self.outcome.opaque or isinstance(self.mechanism, CustomResponse)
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
        names = as_tuple("real_values", self.real_values) if self.real_values else ()
        object.__setattr__(self, "real_values", names)
        self.mechanism.check(self.outcome.variable, self.outcome.discrete, self.outcome.has_effects)

    @property
    def responses(self) -> tuple[Any, ...]:
        return self.response if isinstance(self.response, tuple) else (self.response,)

    @property
    def mechanism(self) -> Mechanism:
        """What decides whether an outcome is recorded at all."""
        return next((each for each in self.responses if isinstance(each, Mechanism)), Ignorable())

    @property
    def coarsening(self) -> Coarsening | None:
        return next((each for each in self.responses if isinstance(each, Coarsening)), None)

    @property
    def truncation(self) -> Truncated | None:
        return next((each for each in self.responses if isinstance(each, Truncated)), None)

    @property
    def treatment(self) -> str | None:
        """The column whose levels each have a potential outcome."""
        return self.mechanism.column if isinstance(self.mechanism, Assignment) else None

    @property
    def conditions_on_appearing(self) -> bool:
        return isinstance(self.mechanism, Nonresponse) and self.mechanism.given is not None

    def arrange(self, data: Any) -> Panel:
        return arrange(
            data,
            id_column=self.id,
            visit_column=self.visit,
            visits=self.visits,
            until=self.until,
            needs_schedule=self.outcome.needs_schedule or self.mechanism.needs_schedule,
        )


def columns_named(columns: Iterable[Any], *descriptions: Any) -> list[Any]:
    """Those that a model or a sampling design mentions, by themselves or in a formula."""
    values = [value for each in descriptions for value in _values_in(each)]
    text = "\n".join(each for each in values if isinstance(each, str))
    return [
        name
        for name in columns
        if (
            re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", text)
            if isinstance(name, str)
            else any(type(each) is type(name) and each == name for each in values)
        )
    ]


def factors_in(model: SelectionModel) -> tuple[str, ...]:
    """The columns that the model mentions only as C(name), whose numbers are mere labels."""
    text = "\n".join(value for value in _values_in(model) if isinstance(value, str))
    names = {match[1] for match in _FACTOR.finditer(text)}
    return tuple(names.difference(columns_named(names, _FACTOR.sub(" ", text))))


def _values_in(description: Any) -> Iterator[Any]:
    if dataclasses.is_dataclass(description):
        description = [getattr(description, each.name) for each in dataclasses.fields(description)]
    if isinstance(description, tuple | list):
        for each in description:
            yield from _values_in(each)
    else:
        yield description
