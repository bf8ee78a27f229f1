"""Estimands of these very people, as opposed to the population that they might have come from."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from selectlik.analysis.imputation import Imputer
from selectlik.analysis.sources import Source, require_source
from selectlik.data.meaning import interpreted
from selectlik.errors import SelectlikError, as_tuple, listing, require_positive, unknown
from selectlik.inference.posterior import draw_columns
from selectlik.model.binding import BoundModel
from selectlik.model.generator import values_at
from selectlik.model.simulation import as_frame, generator_for
from selectlik.numerics.precision import in_float64
from selectlik.responses import Ignorable

Statistic = Callable[[pd.DataFrame], Any]
_SUMMARIES = {"mean": "mean", "total": "sum"}


@in_float64
def finite_population(
    source: Source,
    statistic: str | Statistic = "mean",
    *,
    by: str | Sequence[str] | None = None,
    population: Any = None,
    draws: int = 400,
    seed: int = 0,
    correlation: float | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """A statistic of the complete data, which is uncertain only in what was not seen.

    Args:
        statistic: `"mean"` or `"total"` of the outcome's column at each visit, or a function from
            a completed table to a number or a Series.
        by: Columns whose groups each get their own mean or total.
        population: A table of every unit's covariates, sampled or not, matched by id or else by
            index. Being sampled must depend only on the outcome formula's covariates.
        draws: The number of imputations.
        correlation: As for `impute`.
    """
    require_positive(draws=draws)
    if draws < 2:
        raise SelectlikError("draws= must be at least 2.")
    require_source(source)
    design = source.bound.design
    if (
        design
        and design.sampling.sampling_weights
        and population is None
        and not callable(statistic)
    ):
        raise SelectlikError(
            "This fit has sampling weights, so its people stand for a larger population. Use "
            "sl.means for that population's mean, list its units with population=, or give a "
            "function that uses the weights."
        )
    imputer = Imputer.of(source, draws, seed, correlation)
    function = _function(imputer.completer.bound, statistic, by)
    frames: Iterator[pd.DataFrame] = map(imputer.frame, range(draws))
    if population is not None:
        frames = _with_unsampled(source.bound, imputer, population, frames)
    values = statistics_of(function, frames)
    labels = values.index.to_frame(index=False)
    return labels.assign(**draw_columns(values.to_numpy(), level))


def statistics_of(function: Statistic, frames: Iterator[pd.DataFrame]) -> pd.DataFrame:
    """(statistic, frame), with named labels."""
    results = []
    for frame in frames:
        result = function(frame)
        own = pd.Series(["not numbers"])
        if isinstance(result, pd.Series | dict) or np.ndim(result) == 1:
            own = pd.Series(result)
        elif not np.ndim(result):
            own = pd.Series({getattr(function, "__name__", "statistic"): result})
        if not (pd.api.types.is_numeric_dtype(own) and own.index.is_unique):
            raise SelectlikError(
                f"The statistic must give a number, or a Series of them, not {result!r}."
            )
        results.append(own.astype(float))
    table = pd.concat(results, axis=1)
    return table.rename_axis("statistic") if table.index.names == [None] else table


def _function(bound: BoundModel, statistic: str | Statistic, by: Any) -> Statistic:
    if callable(statistic):
        if by is not None:
            raise SelectlikError("by= is for 'mean' and 'total'. Group inside your own statistic.")
        return statistic
    if not isinstance(statistic, str) or statistic not in _SUMMARIES:
        raise unknown("statistic", statistic, _SUMMARIES)
    model = bound.model
    levels = bound.outcomes.levels
    name = bound.model.outcome.variable.variables[0]
    keys = list(
        dict.fromkeys(
            [
                *(() if by is None else as_tuple("by", by)),
                *([model.visit] if model.visit and bound.panel.scheduled else []),
            ]
        )
    )
    for key in keys:
        bound.panel.series(key)
    arms = bound.covariates[model.treatment].levels if model.treatment else None

    def summary(frame: pd.DataFrame) -> pd.Series:
        names = [name] if arms is None else [f"{name}[{label}]" for label in arms]
        columns = {each: frame[each] for each in names}
        if levels and levels.is_factor:
            columns = {
                f"{each} = {label}": (own == label).astype(float).mask(own.isna())
                for each, own in columns.items()
                for label in levels.labels
            }
        elif arms is not None:
            columns[f"{names[1]} - {names[0]}"] = frame[names[1]] - frame[names[0]]
        table = pd.DataFrame(columns).rename_axis(columns="variable")
        if not keys:
            return table.agg(_SUMMARIES[statistic])
        return (
            table.groupby([interpreted(frame[key]) for key in keys], observed=True, dropna=False)
            .agg(_SUMMARIES[statistic])
            .stack()
        )

    return summary


def _with_unsampled(
    bound: BoundModel, imputer: Imputer, population: Any, frames: Iterator[pd.DataFrame]
) -> Iterator[pd.DataFrame]:
    model = bound.model
    counted = bound.panel.frequencies is not None
    if model.truncation or model.conditions_on_appearing or model.treatment or counted:
        raise SelectlikError(
            "population= takes the others to be like the sampled, given their covariates, and "
            "matches them one by one. So it does not go with Truncated, given=, Assignment or "
            "freq_weights=."
        )
    panel = model.arrange(population)
    if not (panel.ids.is_unique and bound.panel.ids.is_unique):
        raise SelectlikError(
            "Units are matched by index, which has repeats. Name their column with id=."
        )
    if len(absent := bound.panel.ids[~bound.panel.ids.isin(panel.ids)]):
        raise SelectlikError(
            f"The population must list the sampled too, and lacks {listing(absent, len(absent))}."
        )
    rows = panel.rows[:, ~panel.ids.isin(bound.panel.ids)]
    if not rows.size:
        yield from frames
        return
    name = model.outcome.variable.variables[0]
    unsampled = panel.frame.iloc[np.sort(rows[rows >= 0])].drop(columns=name, errors="ignore")
    alone = replace(bound, model=replace(model, response=Ignorable()), response=None)
    generator = generator_for(alone, unsampled, values_at(bound, imputer.thetas[0]))
    key = jax.random.key(imputer.seed)
    for k, frame in enumerate(frames):
        own = replace(generator, values_of=values_at(bound, imputer.thetas[k]))
        drawn = as_frame(
            own, own.draw(jax.random.fold_in(jax.random.fold_in(key, len(imputer.thetas)), k)), True
        )
        yield pd.concat([frame, drawn], ignore_index=model.id is not None)
