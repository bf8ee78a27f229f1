"""The user's fixed and starting values, set among the data-based ones."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from selectlik.engine.hosts import gather
from selectlik.errors import SelectlikError, listing
from selectlik.inference.assumptions import is_informative
from selectlik.inference.priors import Priors, PriorSpec
from selectlik.inference.surface import Chart
from selectlik.model.binding import BoundModel
from selectlik.model.parameters import Parameters
from selectlik.numerics.constraints import Direct, Increasing, JointCorrelations, Shares, spans
from selectlik.responses.bound_threshold import BoundThreshold
from selectlik.responses.separation import Separation, is_borne_out


@dataclass(frozen=True, eq=False)
class Setup:
    """`chosen` are the free parameters that the user gave a start for."""

    bound: BoundModel
    chart: Chart
    fixed: dict[int, float]
    start: np.ndarray
    other_starts: list[np.ndarray]
    chosen: list[int]
    separation: Separation
    #: The default starts, with those values put in.
    starts_with: Callable[[dict[int, float]], list[np.ndarray]]

    def holding(self, values: Mapping[str, float]) -> Setup:
        """With other values for parameters that are fixed."""
        fixed = self.fixed | self.bound.parameters.locate(values)
        anchor, *others = self.starts_with(fixed)
        chart = replace(self.chart, anchor=anchor)
        return replace(self, chart=chart, fixed=fixed, start=anchor, other_starts=others)

    @property
    def dependence(self) -> dict[int, float]:
        """The free dependence parameters, with their natural sizes."""
        return {
            place: size for place, size in self.bound.dependence.items() if place not in self.fixed
        }

    @property
    def informative(self) -> bool:
        return is_informative(self.bound, self.fixed)


def read_priors(bound: BoundModel, priors: PriorSpec, fixed: Mapping[str, float] | None) -> Priors:
    parameters = bound.parameters
    start = parameters.rebase(bound.starts[0], to_user=True)
    return Priors.of(priors, parameters, start, parameters.locate({} if fixed is None else fixed))


def set_up(
    bound: BoundModel,
    fixed: Mapping[str, float] | None,
    start: Mapping[str, float] | None,
    priors: Priors | None = None,
    separable: bool = True,
) -> Setup:
    """A coefficient cannot run to infinity if it has a prior, or if none is `separable`."""
    held = bound.parameters.locate({} if fixed is None else fixed)
    # An earlier fit's estimates make a start even if some of them are NaN or infinite.
    given = bound.parameters.locate({} if start is None else start)
    given = {
        place: value for place, value in given.items() if np.isfinite(value) and place not in held
    }
    free = ~bound.parameters.mask(held)
    loose, confined = free & separable, {}
    if priors is not None:
        loose &= ~priors.covered
        confined = priors.starts_inside(bound.parameters.rebase(bound.starts[0], to_user=True))
    bound = _in_good_coordinates(bound, free, list(confined))
    units, (default, *others) = bound.units(), bound.starts

    separation = Separation(np.zeros(len(free)), [])
    if bound.response is not None and loose[bound.response_span].any():
        span = bound.response_span
        own = bound.response.separation(loose[span])
        if own.cells and bound.pieces and not _holds_throughout(bound, own.shift):
            own = Separation(0 * own.shift, [])
        separation = Separation(np.pad(own.shift, (span.start, len(free) - span.stop)), own.cells)

    def placed(natural: np.ndarray, values: dict[int, float]) -> np.ndarray:
        return _placed(bound.parameters, natural, confined | values, units) + separation.shift

    def starts_with(values: dict[int, float]) -> list[np.ndarray]:
        return [placed(own, values) for own in (default, *others)]

    anchor, *rest = starts_with(held)
    chart = Chart.of(anchor, free, units)
    start_at = placed(default, held | given) if given else anchor
    return Setup(bound, chart, held, start_at, rest, list(given), separation, starts_with)


def _holds_throughout(bound: BoundModel, shift: np.ndarray) -> bool:
    """Whether what is certain in the pilot is so in every piece."""

    def holds(piece: BoundModel) -> bool:
        response: Any = piece.response
        if isinstance(response, BoundThreshold):
            return is_borne_out(response.regression, shift[: response.width])
        return all(is_borne_out(each, shift[span]) for each, span in response.spans)

    assert bound.pieces
    return bool(gather(np.array(all(bound.pieces.map(bound, holds)))).all())


def _in_good_coordinates(bound: BoundModel, free: np.ndarray, confined: list[int]) -> BoundModel:
    """Each fixed or confined parameter gets a coordinate of its own, and other random effects are
    rescaled so that the origin and units of time cannot matter.
    """
    parameters, direct = bound.parameters, False
    for each, span in spans(parameters.constraints):
        direct |= isinstance(each, JointCorrelations) and each.size > 1 and not free[span].all()
        if isinstance(each, Increasing | Shares) and (free[span][:-1] > free[span][1:]).any():
            raise SelectlikError(
                "A cutpoint can be fixed only together with those below it."
                if isinstance(each, Increasing)
                else "A width's probability can be fixed only together with those before it."
            )
    movable = free & ~parameters.mask(confined)
    rescale = bool(parameters.bases) and all(movable[span].all() for span, _ in parameters.bases)
    if not (direct or parameters.bases):
        return bound
    direct |= any(isinstance(each, Direct) for each in parameters.constraints)
    basis = bound.calibration.effects_root if rescale else np.eye(len(bound.outcome.effect_names))
    return replace(bound, outcome=bound.outcome.in_coordinates(direct, basis))


def _placed(
    parameters: Parameters,
    default: np.ndarray,
    values: dict[int, float],
    units: list[tuple[slice, np.ndarray]],
) -> np.ndarray:
    """The unconstrained default, with `values` put in and the rest adjusted to suit them."""
    natural, given = parameters.rebase(default, to_user=True), parameters.mask(values)
    natural[list(values)] = list(values.values())
    if not np.isfinite(natural).all():
        names = np.array(parameters.names)[~np.isfinite(natural)]
        raise SelectlikError(f"{listing(names)} must be finite.")
    for constraint, span in spans(parameters.constraints):
        if given[span].any():
            natural[span] = constraint.complete(natural[span], given[span])
    with np.errstate(invalid="ignore"):
        internal = parameters.rebase(natural, to_user=False)
    for span, _ in parameters.bases:
        if given[span].any():
            parameters.unconstrain(natural)
        natural[span] = internal[span] if given[span].any() else default[span]
    theta, before = parameters.unconstrain(natural), parameters.unconstrain(default)
    for span, steps in units:
        # Other coefficients move so that the predictor changes as little as possible.
        if given[span].any() and not given[span].all():
            measure, others = np.linalg.inv(steps), ~given[span]
            q, r = np.linalg.qr(measure[:, others])
            theta[span][others] -= np.linalg.solve(r, q.T @ measure @ (theta - before)[span])
    return theta
