"""The MAR reference of `compare`, `sensitivity`, `isni` and the report."""

from dataclasses import dataclass

from selectlik.analysis.starting_point import Study
from selectlik.errors import SelectlikError, listing
from selectlik.inference import Fit
from selectlik.inference.mar import current_dependence, held_under_mar
from selectlik.inference.refits import Refit, Refitter
from selectlik.model.binding import BoundModel
from selectlik.responses.bound_events import BoundEvents
from selectlik.responses.custom import BoundCustomResponse


def require_dependence(bound: BoundModel) -> None:
    if not current_dependence(bound):
        raise SelectlikError(
            "Nothing in this model depends on the unseen outcome of the same visit, so there is no "
            "MNAR analysis. Put the outcome in the response, as in Dropout('~ lag(y) + y')."
        )


def unseen_slopes(bound: BoundModel) -> list[str]:
    """The parameters that take the model away from MAR."""
    require_dependence(bound)
    if not (names := list(held_under_mar(bound))):
        raise SelectlikError(
            "Name the parameters to vary, since a custom response does not say which they are."
        )
    return names


@dataclass(frozen=True, eq=False)
class MarReference:
    """The fit with every term in the current unseen value at 0.

    That is usually the primary analysis, which ignores the response. Where it is not, `note` says
    why.
    """

    study: Study
    refitter: Refitter
    refit: Refit

    @classmethod
    def of(cls, study: Study, custom_slopes: list[str] | None = None) -> MarReference:
        """A custom response is left out, unless its slopes are named."""
        bound = study.bound
        held = held_under_mar(bound) | dict.fromkeys(custom_slopes or (), 0.0)
        ignored = isinstance(bound.response, BoundCustomResponse) and not custom_slopes
        refitter = study.refitter(held, bound.ignoring() if ignored else bound)
        return cls(study, refitter, refitter.afresh({}))

    @property
    def fit(self) -> Fit:
        return self.refit.fit

    def primary(self) -> Fit | None:
        """The analysis that ignores the response, if it differs and there is one."""
        bound = self.study.bound
        if not self.note or bound.model.treatment or bound.model.conditions_on_appearing:
            return None
        return self.study.refitter(bound=bound.ignoring()).afresh({}).fit

    @property
    def note(self) -> str:
        bound = self.fit.bound
        if not self.fit.informative:
            return ""
        if not isinstance(bound.response, BoundEvents):
            return (
                "With rho at 0 this is not quite missing at random, because t errors share a scale "
                "with the selection equation."
            )
        earlier = bound.dependence.keys() - current_dependence(bound).keys()
        names = listing(bound.parameters.names[place] for place in sorted(earlier))
        cause = "gaps and coarse values" if bound.model.coarsening else "gaps"
        return (
            "With the slopes on the current value at 0 this is not quite missing at random: "
            f"{cause} leave some earlier outcomes unseen, and being missed depends on those "
            f"through {names}."
        )
