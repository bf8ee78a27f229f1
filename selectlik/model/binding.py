"""A model tied to validated data: the one step from frames to arrays."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from selectlik.data.bounds import Scale
from selectlik.data.content_order import content_order
from selectlik.data.covariates import Covariates
from selectlik.data.limits import check_parameters
from selectlik.data.outcome_values import OutcomeValues
from selectlik.data.panel import Panel
from selectlik.data.references import History
from selectlik.data.sampling import SampleDesign, Sampling
from selectlik.data.weights import whole_panel
from selectlik.errors import SelectlikError
from selectlik.model.census import Census, census_of
from selectlik.model.data_problems import data_problems
from selectlik.model.parameters import Parameters
from selectlik.model.reading import read_covariates, read_outcomes
from selectlik.model.selection import SelectionModel
from selectlik.numerics.constraints import Shares
from selectlik.outcomes.protocols import BoundOutcome, Calibration
from selectlik.responses import Ignorable
from selectlik.responses.bound_events import BoundEvents
from selectlik.responses.bound_threshold import BoundThreshold
from selectlik.responses.custom import BoundCustomResponse

if TYPE_CHECKING:
    from selectlik.model.pieces import Pieces

BoundResponse = BoundEvents | BoundCustomResponse | BoundThreshold


@dataclass(frozen=True, eq=False)
class BoundModel:
    """The outcome's parameters come first, then the response's, then the coarsening's.

    With `pieces`, the participants here are only the cohort's pilot, and the `design` is of groups
    in the whole cohort.
    """

    model: SelectionModel
    covariates: Covariates
    outcomes: OutcomeValues
    outcome: BoundOutcome
    response: BoundResponse | None
    scale: Scale | None = None
    window: OutcomeValues | None = None
    design: SampleDesign | None = None
    pieces: Pieces | None = None
    #: Of the data as they were given. A resample has none, since its repeats would pass for heaps.
    _problems: dict[str, str] = field(default_factory=dict)

    @property
    def panel(self) -> Panel:
        return self.covariates.panel

    @property
    def count(self) -> int:
        return len(self.panel.ids)

    @property
    def people(self) -> int:
        """In the whole cohort, weights included."""
        return (self.pieces or self.panel).people

    @cached_property
    def order(self) -> np.ndarray:
        """The participants by content, for a sample that ids and rows have no say in."""
        window = self.window.grids if self.window else []
        grids = [*self.outcomes.grids, *window, *self.covariates.grids]
        return content_order(grids, self.count)

    @property
    def census(self) -> Census:
        return self.pieces.census(self) if self.pieces else census_of(self)

    @property
    def problems(self) -> dict[str, str]:
        """For each doubt about the whole cohort's data, its code and a sentence."""
        return data_problems(self, self.census) if self.pieces else dict(self._problems)

    def require_whole(self, what: str) -> None:
        if self.pieces:
            raise needs_whole(what)

    @property
    def split(self) -> int:
        """The number of outcome parameters."""
        return len(self.outcome.names)

    @property
    def response_span(self) -> slice:
        return slice(self.split, self.split + len(self.response.names if self.response else ()))

    @cached_property
    def parameters(self) -> Parameters:
        shares = coarsening_parameters(self.model)
        own = [self.outcome, *([self.response] if self.response else []), shares]
        return Parameters(
            tuple(name for each in own for name in each.names),
            tuple(constraint for each in own for constraint in each.constraints),
            tuple(self.outcome.effect_bases),
        )

    @cached_property
    def calibration(self) -> Calibration:
        return self.outcome.calibration(self.outcomes)

    @cached_property
    def starts(self) -> list[np.ndarray]:
        """Data-based natural values, the most promising first."""
        psi = self.response.start if self.response else np.zeros(0)
        count = len(coarsening_parameters(self.model).names)
        shares = np.full(count, 1 / (count + 1))
        return [np.concatenate([own, psi, shares]) for own in self.calibration.starts]

    @cached_property
    def _effect_spreads(self) -> dict[str, float]:
        spreads = np.linalg.norm(self.calibration.effects_root, axis=1)
        return dict(zip(self.outcome.effect_names, spreads, strict=True))

    def units(self) -> list[tuple[slice, np.ndarray]]:
        """For each set of regression coefficients, steps of a natural size."""
        own = self.calibration.units()
        response = self.response.units(self._effect_spreads) if self.response else []
        return own + [
            (slice(self.split + s.start, self.split + s.stop), steps) for s, steps in response
        ]

    @cached_property
    def dependence(self) -> dict[int, float]:
        """The parameters that make the data missing not at random, each with its natural size."""
        if self.response is None:
            return {}
        scales = self.response.dependence(self.calibration.spread, self._effect_spreads)
        return {self.split + column: scale for column, scale in scales.items()}

    def on(self, covariates: Covariates, outcomes: OutcomeValues) -> BoundModel:
        """The same parameters for other participants or outcomes."""
        history = History.recorded(outcomes, self.outcome.effect_names)
        response = bind_response(self.model, covariates, history, self.response)
        outcome = self.outcome.on(covariates, _needed(self.model, outcomes, response))
        return BoundModel(self.model, covariates, outcomes, outcome, response, self.scale)

    def select(self, members: np.ndarray) -> BoundModel:
        """Some of the participants, with their weights and sampling design."""
        covariates, panel = self.covariates.select(members), self.panel
        if panel.weights is not None:
            counts = None if panel.frequencies is None else panel.frequencies[members]
            people = len(members) if counts is None else counts.sum()
            weights = panel.weights[members] * people / panel.weights[members].sum()
            covariates = replace(
                covariates, panel=replace(covariates.panel, weights=weights, frequencies=counts)
            )
        own = self.on(covariates, self.outcomes.select(members))
        design = self.design and self.design.sampling.on(own.panel)
        return replace(own, window=self.window and self.window.select(members), design=design)

    def with_weights(self, weights: np.ndarray) -> BoundModel:
        panel = replace(self.panel, weights=weights)
        return replace(self, covariates=replace(self.covariates, panel=panel))

    def ignoring(self) -> BoundModel:
        """Without the model of being seen."""
        rest = [each for each in self.model.responses if each is not self.model.mechanism]
        return replace(self, model=replace(self.model, response=rest or Ignorable()), response=None)

    def never_seen(self) -> BoundModel:
        """The same participants, had none of them been seen."""
        return self.on(self.covariates, self.outcomes.hidden())

    def in_window(self) -> BoundModel | None:
        """The same participants, known only to have had outcomes that got them into the sample."""
        if self.window is None:
            return None
        model = replace(self.model, response=Ignorable())
        return replace(self, model=model, outcomes=self.window, response=None, window=None)


def coarsening_parameters(model: SelectionModel) -> Parameters:
    names = model.coarsening.names if model.coarsening else ()
    return Parameters(names, (Shares(len(names)),) if names else ())


def bind_response(
    model: SelectionModel, covariates: Covariates, history: History, like: Any
) -> BoundResponse | None:
    return model.mechanism.bind(covariates, model.outcome.variable, history, like)


def _needed(
    model: SelectionModel, outcomes: OutcomeValues, response: BoundResponse | None
) -> np.ndarray:
    return model.outcome.needs(outcomes.seen | response.touched if response else outcomes.seen)


def needs_whole(what: str) -> SelectlikError:
    return SelectlikError(
        f"{what} needs the whole cohort in one process's memory, and this one is read in pieces. "
        "Pass a table, or raise piece_rows above the number of rows."
    )


def require_model(model: object) -> None:
    if not isinstance(model, SelectionModel):
        raise SelectlikError(
            f"The first argument is a SelectionModel, not a {type(model).__name__}."
        )


def bind(model: SelectionModel, data: Any, sampling: Sampling | None = None) -> BoundModel:
    require_model(model)
    sampling = sampling or Sampling()
    panel = whole_panel(model.arrange, data, sampling.freq_weights, sampling.sampling_weights)
    reading = read_outcomes(model, panel)
    outcomes = reading.outcomes
    covariates = read_covariates(model, panel, outcomes.seen)
    history = History.recorded(outcomes, model.outcome.effect_names(covariates, outcomes))
    response = bind_response(model, covariates, history, None)
    needed = _needed(model, outcomes, response)
    outcome = model.outcome.bind(covariates, outcomes, needed, model.treatment)
    check_parameters(len(outcome.names) + len(response.names if response else ()))
    bound = BoundModel(
        model,
        covariates,
        outcomes,
        outcome,
        response,
        reading.scale,
        reading.window,
        sampling.on(panel),
    )
    return replace(bound, _problems=data_problems(bound, census_of(bound)))
