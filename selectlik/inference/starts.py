"""The user's fixed and starting values, set among the data-based ones."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from selectlik.errors import SelectlikError, listing
from selectlik.inference.surface import Chart
from selectlik.model.binding import BoundModel
from selectlik.model.parameters import Parameters
from selectlik.numerics.constraints import JointCorrelations, spans
from selectlik.responses.separation import Separation, find_separation


@dataclass(frozen=True, eq=False)
class Setup:
    """`chosen` are the free parameters that the user gave a start for."""

    bound: BoundModel
    chart: Chart
    fixed: dict[int, float]
    start: np.ndarray
    chosen: list[int]
    separation: Separation

    @property
    def dependence(self) -> dict[int, float]:
        """The free dependence parameters, with their natural sizes."""
        return {
            place: size for place, size in self.bound.dependence.items() if place not in self.fixed
        }

    @property
    def informative(self) -> bool:
        """Whether an unseen outcome can affect the response."""
        return any(self.fixed.get(place) != 0 for place in self.bound.dependence)


def set_up(
    bound: BoundModel, fixed: Mapping[str, float] | None, start: Mapping[str, float] | None
) -> Setup:
    held = bound.parameters.locate({} if fixed is None else fixed)
    # An earlier fit's estimates make a start even if some of them are NaN or infinite.
    given = bound.parameters.locate({} if start is None else start)
    given = {
        place: value for place, value in given.items() if np.isfinite(value) and place not in held
    }
    free, units, default = ~bound.parameters.mask(held), bound.units(), bound.start
    joint = (span for each, span in spans(bound.parameters.constraints) if _is_joint(each))
    if not all(free[span].all() for span in joint):
        bound = bound.with_direct_correlations()

    separation = Separation(np.zeros(len(free)), [])
    if bound.response is not None:
        own = find_separation(bound.response, free[bound.split :])
        separation = Separation(np.pad(own.shift, (bound.split, 0)), own.cells)
    anchor = _placed(bound.parameters, default, held, units) + separation.shift
    theta = _placed(bound.parameters, default, held | given, units) + separation.shift
    return Setup(bound, Chart.of(anchor, free, units), held, theta, list(given), separation)


def _is_joint(constraint: object) -> bool:
    return isinstance(constraint, JointCorrelations) and constraint.size > 1


def _placed(
    parameters: Parameters,
    default: np.ndarray,
    values: dict[int, float],
    units: list[tuple[slice, np.ndarray]],
) -> np.ndarray:
    """The unconstrained default, with `values` put in and the rest adjusted to suit them."""
    natural, given = default.copy(), parameters.mask(values)
    natural[list(values)] = list(values.values())
    if not np.isfinite(natural).all():
        names = np.array(parameters.names)[~np.isfinite(natural)]
        raise SelectlikError(f"{listing(names)} must be finite.")
    for span, steps in units:
        # Other coefficients move so that the predictor changes as little as possible.
        if given[span].any() and not given[span].all():
            measure, others = np.linalg.inv(steps), ~given[span]
            q, r = np.linalg.qr(measure[:, others])
            natural[span][others] -= np.linalg.solve(r, q.T @ measure @ (natural - default)[span])
    for constraint, span in spans(parameters.constraints):
        if given[span].any():
            natural[span] = constraint.complete(natural[span], given[span])
    return parameters.unconstrain(natural)
