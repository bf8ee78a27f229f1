"""The [sensitivity] and [report] sections."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from selectlik import analysis, inference
from selectlik.analysis.grids import MOST_POINTS
from selectlik.analysis.sensitivity_result import Sensitivity
from selectlik.analysis.sources import Source
from selectlik.analysis.targets import Target
from selectlik.cli.sections import arguments
from selectlik.errors import SelectlikError, SelectlikWarning, is_number


@dataclass(frozen=True)
class Variation:
    grid: dict[str, Any] | None
    estimand: dict[str, Any]
    options: dict[str, Any]

    @classmethod
    def read(cls, table: Any, estimands: list[tuple[str, dict[str, Any]]]) -> Variation:
        """If the section names no estimand, it is the config's first contrast."""
        if not (isinstance(table, dict) and isinstance(grid := table.pop("grid", {}), dict)):
            raise SelectlikError("[sensitivity] and [sensitivity.grid] must be sections.")
        options = {key: table.pop(key) for key in ("null", "level") if key in table}
        estimand = arguments(
            Target, table, "[sensitivity]", {"estimand"}, ("grid", "null", "level")
        )
        contrast = next((own for kind, own in estimands if kind == "contrast"), None)
        if contrast and not estimand:
            estimand = {"contrast" if k == "variable" else k: v for k, v in contrast.items()}
        return cls(
            {name: _values(name, own) for name, own in grid.items()} or None, estimand, options
        )


def _values(name: str, given: Any) -> Any:
    match given:
        case "auto":
            return None
        case list():
            return given
        case {"from": first, "to": last, "points": int(count)} if (
            len(given) == 3 and is_number(first) and is_number(last) and 1 < count <= MOST_POINTS
        ):
            return [float(f"{each:.12g}") for each in np.linspace(first, last, count).round(14)]
    raise SelectlikError(
        f'In [sensitivity.grid], give "{name}" a list of numbers, "auto", or '
        "{ from = -0.2, to = 0.2, points = 21 }."
    )


@dataclass(frozen=True)
class Extras:
    """What the report adds. The estimand is that of [sensitivity]."""

    by: str | Sequence[str] | None = None
    compare: bool = False
    isni: bool = False
    influence: bool = False
    identification: bool = False
    profile: str | Sequence[str] = ()
    predictive_check: bool = False

    def parts(
        self,
        source: Source | Sensitivity,
        frame: Any,
        variation: Variation,
        options: Callable[[], dict],
    ) -> Iterator[tuple[str, Any]]:
        """`options` gives those of [fit]. Beside a grid, diagnostics are of the model's own fit."""
        own = source.mar if isinstance(source, Sensitivity) else source
        model, estimand = own.model, variation.estimand
        level = variation.options.get("level", 0.95)
        interval = f"({100 * level:g}% intervals)"
        if self.compare:
            found = analysis.compare(model, frame, level=level, **estimand, **options())
            yield f"Comparison {interval}", found
        if self.isni:
            yield "Local sensitivity at MAR", analysis.isni(model, frame, **estimand, **options())
        names, tag = [self.profile] if isinstance(self.profile, str) else self.profile, ""
        of_fit = self.influence or self.identification or names
        if own is not source and (of_fit or self.predictive_check):
            own, tag = (
                inference.fit(model, frame, **options()),
                ", with the grid's parameters estimated",
            )
        if self.predictive_check:
            yield f"Predictive checks{tag}", analysis.predictive_check(own, self.by)
        if not isinstance(own, inference.Fit) or own.priors:
            if of_fit:
                message = "influence, identification and profile need a fit without priors."
                warnings.warn(f"In [report], {message}", SelectlikWarning, stacklevel=1)
            return
        if self.influence:
            yield f"The most influential participants{tag}", analysis.influence(own, **estimand)
        if self.identification:
            yield f"The weakest combinations{tag}", analysis.identification(own)
        for name in names:
            yield f"Profile of {name}{tag} {interval}", analysis.profile(own, name, level=level)
