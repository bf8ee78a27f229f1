"""How far a conclusion depends on what is assumed about the unseen outcomes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize

from selectlik.analysis.extremes import bounds_for
from selectlik.analysis.implied_delta import ImpliedDelta
from selectlik.analysis.mar_reference import MarReference, unseen_slopes
from selectlik.analysis.scales import OddsRatio, Scales
from selectlik.analysis.sensitivity_result import Sensitivity
from selectlik.analysis.starting_point import Study
from selectlik.analysis.targets import Tracker
from selectlik.errors import SelectlikError, is_number, listing
from selectlik.inference.hardware import run_as_asked
from selectlik.inference.mar import held_under_mar
from selectlik.inference.progress import progress_bar
from selectlik.inference.refits import Refit, Refitter
from selectlik.inference.wald import require_level
from selectlik.model.data_problems import warn_of
from selectlik.model.selection import SelectionModel
from selectlik.numerics.precision import in_float64
from selectlik.responses.bound_events import BoundEvents

MOST_POINTS = 20_000
#: A tipping point is found to this share of a grid step.
_ROOT_TOLERANCE = 1e-4
_RARE = 0.05


class _Failed(Exception):
    """A fit inside a search for a root did not converge."""


@in_float64
@run_as_asked
def sensitivity(
    model: SelectionModel,
    data: Any,
    grid: Mapping[str, Any] | None = None,
    *,
    null: float | None = None,
    level: float = 0.95,
    **options: Any,
) -> Sensitivity:
    """Hold parameters at each point of a grid, refit the others, and follow an estimand.

    Args:
        grid: Each parameter's values, or None for a range that suits the outcome's scale. By
            default it has the slopes on the unseen outcome, or rho. Any of those that it does not
            list is held at 0.
        null: The value whose exclusion from the interval is the conclusion. It is 0 by default,
            except for a mean.
        options: The estimand, as `contrast=`, `at=`, `reference=`, `average=`, `parameter=`,
            `effect=`, `estimand=` and `row=`; and `fixed=`, `reml=`, `information=`, weights,
            design, device and checkpoint as for `fit`.
    """
    require_level(level)
    if not (null is None or is_number(null)):
        raise SelectlikError(f"null= must be a number, not {null!r}.")
    study = Study.of(model, data, options)
    bound, tracker, grid = study.bound, study.tracker, _checked(study, grid)
    # A slope that the grid does not list is at MAR, unless the user holds it elsewhere.
    held = {name: 0.0 for name in held_under_mar(bound) if name not in grid} | study.fixed
    if tracker.target.parameter in (*grid, *held):
        raise SelectlikError("The estimand is a parameter that the grid holds. Follow another one.")
    mar = (reference := MarReference.of(study)).fit
    scales = Scales(bound, mar)
    axes = _axes(grid, scales)
    held |= (first := {name: float(axis[np.abs(axis).argmin()]) for name, axis in axes.items()})
    alike = set(mar.fixed) == held.keys() and mar.bound.response is not None
    refitter = reference.refitter.holding(held) if alike else study.refitter(held)
    for name, axis in axes.items():
        for end in (axis[0], axis[-1]):
            refitter.setup.holding({name: end})
    null = 0.0 if null is None and tracker.has_null(mar) else null
    arm = tracker.target.contrast or getattr(model.mechanism, "by", None)
    difference = ImpliedDelta(refitter.setup.bound, mar, tracker.visit(mar), arm)
    ratios = {name: ratio for name in axes if (ratio := scales.odds_ratio(name))}
    surveyor = _Surveyor(refitter, axes, tracker, level, ratios, difference)
    at_random, primary = tracker.columns(mar, level), reference.primary()

    with progress_bar("Refitting", study.progress, int(np.prod(surveyor.shape))) as bar:
        rows, crossings = surveyor.survey(null, bar.update)
    table = pd.DataFrame([rows[place] for place in np.ndindex(surveyor.shape)]).reindex(
        columns=surveyor.columns(at_random)
    )
    problems = _problems(table, list(axes), crossings.count(None)) | bound.problems
    warn_of(problems, stacklevel=4)
    tipping = pd.DataFrame([each for each in crossings if each], columns=table.columns)
    return Sensitivity(
        table=table,
        tipping=tipping.sort_values(list(axes), ignore_index=True),
        parameters=tuple(axes),
        estimand=tracker.title(mar),
        null=null,
        level=level,
        at_random=at_random,
        mar=mar,
        worst_case=bounds_for(bound, tracker, tracker.visit(mar), level),
        problems=problems,
        scales=_scales_text(ratios, difference),
        held={name: value for name, value in held.items() if name not in first},
        primary=tracker.columns(primary, level) if primary else None,
        note=reference.note,
        estimated=tuple(bound.parameters.names[place] for place in refitter.setup.dependence),
    )


def _scales_text(ratios: Mapping[str, OddsRatio], difference: ImpliedDelta) -> str:
    steps, panel = dict.fromkeys(each.step for each in ratios.values()), difference.bound.panel
    where = f" at {panel.visit_column} {panel.visits[difference.visit]}" * bool(panel.visit_column)
    odds = f"An odds ratio is that of being missed, for {' or '.join(steps)}."
    delta = (
        f"A delta is how far the outcomes missed{where} through the modelled mechanism lie above "
        "what MAR predicts for them."
    )
    return " ".join([odds] * bool(steps) + [delta] * bool(difference.names))


def _checked(study: Study, grid: Any) -> dict[str, np.ndarray | None]:
    """Each parameter's values, or None where they are to be chosen."""
    bound, fixed = study.bound, study.fixed
    if grid is None:
        grid = dict.fromkeys(name for name in unseen_slopes(bound) if name not in fixed)
        if not grid:
            raise SelectlikError("Every slope on an unseen outcome is in fixed=, so none can vary.")
        if len(grid) > 2:
            raise SelectlikError(f"Choose which of {listing(grid)} to vary, with a grid.")
    if not (isinstance(grid, Mapping) and grid):
        raise SelectlikError(
            "The grid maps at least one parameter to its values, as in {'response:y': [0, 0.1]}."
        )
    bound.parameters.locate(dict.fromkeys(grid, 0))
    if both := [name for name in grid if name in fixed]:
        raise SelectlikError(f"{listing(both)} is both in the grid and in fixed=. Keep one.")
    axes: dict[str, np.ndarray | None] = dict.fromkeys(grid)
    for name, given in grid.items():
        if given is None:
            continue
        values = list(given) if pd.api.types.is_list_like(given) else [given]
        if not (values and all(is_number(value) and np.isfinite(value) for value in values)):
            raise SelectlikError(f"The grid's values for {name} must be finite numbers.")
        axes[name] = np.unique(np.array(values, float))
    _check_size(axes)
    return axes


def _axes(grid: Mapping[str, np.ndarray | None], scales: Scales) -> dict[str, np.ndarray]:
    steps = 10 if len(grid) == 1 else 5
    axes = {
        name: scales.default_values(name, steps) if values is None else values
        for name, values in grid.items()
    }
    _check_size(axes)
    return axes


def _check_size(axes: Mapping[str, np.ndarray | None]) -> None:
    count = np.prod([float(len(axis)) for axis in axes.values() if axis is not None])
    if count > MOST_POINTS:
        raise SelectlikError(f"The grid has {count:,.0f} points and the limit is {MOST_POINTS:,}.")


@dataclass(frozen=True, eq=False)
class _Surveyor:
    refitter: Refitter
    axes: dict[str, np.ndarray]
    tracker: Tracker
    level: float
    ratios: dict[str, OddsRatio]
    difference: ImpliedDelta

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes.values()))

    def _ratio_name(self, name: str) -> str:
        return "odds_ratio" if len(self.axes) == 1 else f"odds_ratio[{name}]"

    def columns(self, estimand: Mapping[str, float]) -> list[str]:
        ratios = map(self._ratio_name, self.ratios)
        return [
            *self.axes,
            *estimand,
            "llf",
            "converged",
            *ratios,
            *self.difference.names,
            "problems",
        ]

    def _values(self, place: tuple[int, ...]) -> dict[str, float]:
        return {
            name: float(own[k]) for (name, own), k in zip(self.axes.items(), place, strict=True)
        }

    @cached_property
    def _searches(self) -> bool:
        """A dependence that is left free may have several maxima, unless it is a slope on earlier
        outcomes that are hardly ever unseen.
        """
        setup = self.refitter.setup
        response = setup.bound.response
        if not (setup.dependence and isinstance(response, BoundEvents)):
            return bool(setup.dependence)
        earlier = (cells for own in response.regressions for k, cells in own.unseen.items() if k)
        share = max((cells.any(0).mean() for cells in earlier), default=0)
        return share > _RARE

    @cached_property
    def _of_every_point(self) -> set[str]:
        """Problems that the result states once, or that only the MAR fit can have."""
        return {"design_ignored", *self.refitter.setup.bound.problems}

    def _solve(self, values: dict[str, float], neighbour: Refit | None) -> Refit:
        if neighbour is None:
            return self.refitter.afresh(values)
        if self._searches:
            return replace(self.refitter, totals=neighbour.totals).afresh(values)
        return self.refitter.near(values, neighbour)

    def _row(self, values: dict[str, float], found: Refit) -> dict[str, Any]:
        fit = found.fit
        row: dict[str, Any] = {
            **values,
            "converged": fit.converged,
            "problems": ", ".join(
                code for code in fit.problems if code not in self._of_every_point
            ),
        }
        row |= {self._ratio_name(name): ratio(values[name]) for name, ratio in self.ratios.items()}
        if fit.converged:
            row |= (
                self.tracker.columns(fit, self.level)
                | self.difference(fit.theta)
                | {"llf": fit.llf}
            )
        return row

    def survey(
        self, null: float | None, advance: Callable[[], object]
    ) -> tuple[dict, list[dict | None]]:
        """Each point's row, and a row for each crossing of `null`, or None if it was not found.

        It works outwards in rings, each point from a neighbour in the ring before.
        """
        centre = np.array([np.abs(own).argmin() for own in self.axes.values()])
        rings: dict[int, list] = {}
        for place in np.ndindex(self.shape):
            rings.setdefault(int(np.abs(place - centre).sum()), []).append(place)
        rows: dict[tuple, dict] = {}
        crossings: list[dict | None] = []
        before: dict[tuple, Refit] = {}
        for _, ring in sorted(rings.items()):
            solved = {}
            for place in ring:
                inner = [each for each in _inwards(place, centre) if each in before]
                found = self._solve(self._values(place), before[inner[0]] if inner else None)
                rows[place] = self._row(self._values(place), found)
                if found.fit.converged:
                    solved[place] = found
                    for other in inner if null is not None else ():
                        crossings += self._crossings(rows[other], rows[place], found, null)
                advance()
            before = solved
        return rows, crossings

    def _crossings(self, first: dict, last: dict, near: Refit, null: Any) -> Iterator[dict | None]:
        """Where an end of the interval passes `null` between two neighbouring points."""
        for end in ("conf_low", "conf_high"):
            if np.isfinite(first[end] + last[end]) and (first[end] > null) != (last[end] > null):
                try:
                    yield self._root(first, last, near, lambda row, end=end: row[end] - null)
                except _Failed:
                    yield None

    def _root(self, first: dict, last: dict, near: Refit, gap_of: Callable) -> dict:
        rows = {0.0: first, 1.0: last}

        def gap(share: float) -> float:
            if share not in rows:
                values = {
                    name: first[name] + share * (last[name] - first[name]) for name in self.axes
                }
                rows[share] = self._row(values, self._solve(values, near))
                if not (rows[share]["converged"] and np.isfinite(gap_of(rows[share]))):
                    raise _Failed
            return gap_of(rows[share])

        gap(root := optimize.brentq(gap, 0, 1, xtol=_ROOT_TOLERANCE))
        return rows[root]


def _inwards(place: tuple[int, ...], centre: np.ndarray) -> Iterator[tuple[int, ...]]:
    for axis in np.flatnonzero(place != centre):
        step = int(np.sign(centre[axis] - place[axis]))
        yield (*place[:axis], place[axis] + step, *place[axis + 1 :])


def _problems(table: pd.DataFrame, names: list[str], lost_roots: int) -> dict[str, str]:
    problems, codes = {}, table["problems"].str.split(", ").explode()
    for code in filter(None, codes.unique()):
        points = table.loc[codes.index[codes == code], names]
        where = listing(
            (str(tuple(own)).replace(",)", ")") for own in points.to_numpy().tolist()),
            len(points),
            4,
        )
        meaning = (
            "They are left empty, and are in no range or tipping point."
            if code == "not_converged"
            else "Fit one of them with fixed= for the cause and the remedy."
        )
        problems[code] = f"At {len(points):,} of {len(table):,} points: {where}. {meaning}"
    if lost_roots:
        problems["tipping_not_found"] = (
            f"The conclusion changes between {lost_roots} pairs of neighbouring points where a fit "
            "in between did not converge, so those tipping points are not listed."
        )
    return problems
