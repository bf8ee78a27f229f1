"""New outcomes and a new response pattern for a cohort's covariates."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

import jax
import numpy as np
import pandas as pd

from selectlik.data.covariates import Column, Covariates
from selectlik.data.long_form import long_frame, one_row_per_person
from selectlik.data.outcome_values import to_recorded
from selectlik.data.panel import Panel
from selectlik.errors import SelectlikError, SelectlikWarning, listing, require_seed, unknown
from selectlik.model.binding import BoundModel, bind
from selectlik.model.data_problems import possible_codes, warn_of
from selectlik.model.generator import Draw, Generator
from selectlik.model.new_data import arrange_like, covariates_like
from selectlik.model.parameters import Parameters
from selectlik.model.reading import read_covariates, recorded_cells
from selectlik.model.selection import SelectionModel
from selectlik.numerics.precision import in_float64
from selectlik.responses.threshold import Threshold


@runtime_checkable
class Fitted(Protocol):
    @property
    def bound(self) -> BoundModel: ...

    @property
    def theta(self) -> np.ndarray: ...

    @property
    def params(self) -> pd.Series: ...


@in_float64
def simulate(
    source: SelectionModel | Fitted,
    data: Any = None,
    params: Mapping[str, float] | None = None,
    *,
    seed: int = 0,
    complete: bool = False,
) -> pd.DataFrame:
    """A copy of `data` with the outcome drawn from a model or a fit.

    Args:
        source: A model, which needs `data` and `params`, or a fit, which defaults to its own.
        data: The participants, visits and covariates. The outcome column may be absent.
        params: Values by name. With a fit, they replace those estimates only.
        seed: The same seed gives the same draw.
        complete: Keep the outcomes that the response model would hide or coarsen.

    Rows keep their order and index. A due visit that had no row is appended, and the result is
    then indexed afresh. `Ignorable` has no mechanism to draw from, so it keeps the pattern of
    `data`, or hides nothing if `data` has no outcomes.
    """
    require_seed(seed)
    if params is not None and not hasattr(params, "items"):
        raise SelectlikError("params maps each parameter's name to its value.")
    named = dict({} if params is None else params)
    taken: list[str] = []

    def values_of(own: Parameters) -> np.ndarray:
        taken.extend(own.names)
        given = {name: named[name] for name in own.names if name in named}
        return (
            _from_fit(source, own, given) if isinstance(source, Fitted) else own.from_named(given)
        )

    if not isinstance(source, Fitted | SelectionModel):
        raise SelectlikError(
            f"Simulate from a model or a fit, not a {type(source).__name__}. For a posterior, use "
            "sl.predictive."
        )
    generator = generator_for(
        source.bound if isinstance(source, Fitted) else source, data, values_of
    )
    draw = generator.draw_appearing(jax.random.key(seed))
    for name in named:
        if name not in taken:
            raise unknown("parameter", name, dict.fromkeys(taken))
    if data is not None and (codes := generator.covariates.possible_codes):
        warn_of({"possible_code": possible_codes(codes)}, stacklevel=3)
    return as_frame(generator, draw, complete)


def as_frame(generator: Generator, draw: Draw, complete: bool) -> pd.DataFrame:
    model, panel = generator.model, generator.covariates.panel
    variable, mechanism = model.outcome.variable, model.mechanism
    frame, visits, participants = long_frame(generator.covariates, variable.variables[0])
    name, shown = variable.variables[0], panel.due if complete else draw.seen

    def by_row(grid: np.ndarray) -> np.ndarray:
        return np.where(shown, grid, np.nan)[visits, participants]

    columns: dict[str, Any] = {
        key: own.to_numpy()[participants] for key, own in draw.own_columns.items()
    }
    if draw.recording:
        columns |= {key: by_row(own) for key, own in draw.recording.others.items()}
    if draw.recording and not complete:
        columns.setdefault(name, by_row(draw.recording.column))
    else:
        columns[name] = to_recorded(variable, generator.recorded.levels, by_row(draw.values))
    if isinstance(mechanism, Threshold) and mechanism.indicator and draw.chosen is not None:
        labels = (
            generator.covariates[model.treatment].levels
            if model.treatment
            else mechanism.labels(panel)
        )
        assert labels is not None
        columns[mechanism.indicator.variables[0]] = labels[draw.chosen[participants] * 1]
        for label, own in zip(
            labels, () if draw.potential is None or not complete else draw.potential, strict=False
        ):
            columns[f"{name}[{label}]"] = to_recorded(
                variable, generator.recorded.levels, by_row(own[None])
            )
    return frame.assign(**columns)


def placeholder_treatment(
    model: SelectionModel, panel: Panel, bound: BoundModel | None
) -> Column | None:
    """Both levels in turn, for participants whose treatment is yet to be drawn or set."""
    if model.treatment is None or not isinstance(model.mechanism, Threshold):
        return None
    labels = bound.covariates[model.treatment].levels if bound else model.mechanism.labels(panel)
    return Column(np.arange(len(panel.ids))[None] % 2.0, labels)


def generator_for(
    source: SelectionModel | BoundModel, data: Any, values_of: Callable[[Parameters], np.ndarray]
) -> Generator:
    bound, model = (source, source.model) if isinstance(source, BoundModel) else (None, source)
    if bound is None and data is None:
        raise SelectlikError("Simulating from a model needs data (the covariates) and params.")
    coded_like = None if data is None else bound
    if bound and data is None:
        bound.require_whole("Simulating the fitted participants")
        data = (
            bound.panel.frame
            if bound.panel.frequencies is None
            else one_row_per_person(bound.panel)
        )
    panel = arrange_like(bound, data) if bound else model.arrange(data)
    seen = recorded_cells(model, panel)

    def read(treatment: Column | None) -> Covariates:
        if coded_like:
            return covariates_like(coded_like, panel, seen, treatment)
        return read_covariates(model, panel, seen, treatment)

    if (model.coarsening or model.truncation) and (panel.due & (panel.rows < 0)).any():
        # Bounds are read row by row, so every visit needs its row before anything is drawn.
        frame = long_frame(read(None), model.outcome.variable.variables[0])[0]
        return generator_for(source, frame, values_of)
    has_design = isinstance(model.mechanism, Threshold) or model.coarsening or model.truncation
    if bound is None and seen.any() and (model.mechanism.needs_schedule or not has_design):
        # The data then choose the modelled visits and the levels, just as they would for a fit.
        bound = bind(model, data)
    covariates = read(placeholder_treatment(model, panel, bound))
    needed = model.outcome.needs(panel.due)
    if bound is None:
        recorded = replace(model.outcome.read(panel, required=False), seen=seen)
        outcome = model.outcome.bind(covariates, recorded, needed, model.treatment)
        return Generator(model, covariates, recorded, outcome, None, values_of)
    recorded = replace(bound.outcomes, values=np.zeros(seen.shape), seen=seen, coarse=None)
    return Generator(
        model, covariates, recorded, bound.outcome.on(covariates, needed), bound.response, values_of
    )


def _from_fit(fit: Fitted, own: Parameters, given: Mapping[str, float]) -> np.ndarray:
    estimates = fit.params[list(own.names)].drop(list(given))
    if given and len(lacking := estimates.index[~np.isfinite(estimates)]):
        raise SelectlikError(
            f"The fit has no finite estimate of {listing(lacking)}. Set it in params too."
        )
    if given:
        return own.from_named({**estimates, **given})
    if len(lacking := estimates.index[estimates.isna()]):
        message = f"{listing(lacking)} was not identified, so draws that use it are arbitrary."
        warnings.warn(message, SelectlikWarning, stacklevel=2)
    return fit.theta[np.isin(fit.params.index, own.names)]
