"""What the MAR reference holds at 0. Every analysis that speaks of MAR takes it from here."""

from collections.abc import Mapping

import numpy as np

from selectlik.model.binding import BoundModel
from selectlik.responses.bound_events import BoundEvents
from selectlik.responses.custom import BoundCustomResponse


def current_dependence(bound: BoundModel) -> dict[int, float]:
    """The parameters through which being seen depends on that visit's own value or on a random
    effect, each with its natural size. Any parameter of a custom response may be one.

    A slope on an earlier outcome is not among them, even if a gap leaves that outcome unseen.
    """
    if not isinstance(bound.response, BoundEvents):
        return bound.dependence
    current = bound.response.uses_present
    return {place: size for place, size in bound.dependence.items() if current[place - bound.split]}


def held_under_mar(bound: BoundModel) -> dict[str, float]:
    """Empty for a custom response, which does not say what makes it MNAR."""
    if isinstance(bound.response, BoundCustomResponse):
        return {}
    return dict.fromkeys((bound.parameters.names[k] for k in current_dependence(bound)), 0.0)


def nearness_to_mar(
    bound: BoundModel, fixed: Mapping[int, float], theta: np.ndarray, spreads: tuple
) -> float:
    """1 under MAR. It falls smoothly as slopes are held further from 0, to 0.02 at half their
    natural size, and is 0 if one is estimated or values are censored or truncated.

    `spreads` are the fitted SD of the outcome, and those of the random effects by name.
    """
    model, places = bound.model, current_dependence(bound)
    if model.coarsening or model.truncation or model.conditions_on_appearing:
        return 0.0
    if isinstance(bound.response, BoundCustomResponse) or any(k not in fixed for k in places):
        return 0.0
    if bound.response is None or not theta[list(places)].any():
        return 1.0
    sizes = bound.response.dependence(*spreads)
    return float(np.exp(-sum((4 * theta[k] / sizes[k - bound.split]) ** 2 for k in places)))
