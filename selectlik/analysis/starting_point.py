"""What the analyses that refit a model start from: its data, an estimand and a method."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from selectlik.analysis.targets import FIT_OPTIONS, Target, Tracker
from selectlik.data.sampling import Sampling
from selectlik.inference.assembly import Method
from selectlik.inference.refits import Refitter
from selectlik.model.binding import BoundModel
from selectlik.model.pieces import bind_cohort
from selectlik.model.selection import SelectionModel


@dataclass(frozen=True, eq=False)
class Study:
    """A model on its data, with the estimand and the options that all its fits share."""

    bound: BoundModel
    tracker: Tracker
    fixed: dict[str, float]
    method: Method
    refinement: int
    progress: bool | None

    @classmethod
    def of(cls, model: SelectionModel, data: Any, options: Mapping[str, Any]) -> Study:
        target, rest = Target.split(options, FIT_OPTIONS)
        sampling = {
            field.name: rest[field.name] for field in fields(Sampling) if field.name in rest
        }
        method = Method(rest.get("information"), rest.get("reml", False))
        bound, given = bind_cohort(model, data, Sampling(**sampling)), rest.get("fixed")
        held = bound.parameters.locate({} if given is None else given)
        fixed = {bound.parameters.names[place]: value for place, value in held.items()}
        return cls(
            bound, Tracker(target), fixed, method, rest.get("refinement", 0), rest.get("progress")
        )

    def refitter(
        self, also: Mapping[str, float] | None = None, bound: BoundModel | None = None
    ) -> Refitter:
        """With `also` held too. Another `bound` model holds those of the values that it has."""
        bound, held = bound or self.bound, self.fixed | dict(also or {})
        held = {name: value for name, value in held.items() if name in bound.parameters.names}
        return Refitter.of(bound, held, self.method, self.refinement)
