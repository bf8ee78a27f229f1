"""One self-contained page: the conclusion, then assumptions, tables, plots and provenance."""

import hashlib
import os
import platform
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import metadata, util
from pathlib import Path
from typing import Any

import pandas as pd

from selectlik.analysis.comparison import Comparison
from selectlik.analysis.patterns import Missingness, missingness_of
from selectlik.analysis.profiles import Profile
from selectlik.analysis.sensitivity_result import Sensitivity
from selectlik.analysis.sources import Source
from selectlik.data.files import write_atomically
from selectlik.data.sampling import Sampling
from selectlik.errors import SelectlikError
from selectlik.inference import Fit, Posterior
from selectlik.inference.description import model_entries, parameter_sections
from selectlik.inference.priors import prior_label, prior_text
from selectlik.model.binding import BoundModel
from selectlik.model.selection import columns_named
from selectlik.report import markup, plots

_PACKAGES = (
    "selectlik",
    "jax",
    "jaxlib",
    "numpyro",
    "optax",
    "numpy",
    "scipy",
    "pandas",
    "formulaic",
)
_CONCLUDING_ROWS, _INFLUENTIAL = 12, 10


def write_report(
    path: str | os.PathLike,
    result: Fit | Posterior | Sensitivity,
    parts: Mapping[str, Any] | None = None,
    *,
    by: str | Sequence[str] | None = None,
    provenance: Mapping[str, object] | None = None,
) -> None:
    """Write an HTML page that needs no other file and runs no script.

    Args:
        parts: More results by title: estimand tables, which join the conclusion; other tables,
            such as those of `influence` and `predictive_check`; profiles; and comparisons.
        by: Columns that sort participants into groups, for retention and means.
        provenance: More of what it takes to reproduce the result, such as a seed or a config.
    """
    if not isinstance(result, Source | Sensitivity):
        raise SelectlikError(
            "A report is of a fit, a posterior or a sensitivity analysis, not a "
            f"{type(result).__name__}."
        )
    grid, source = (result, result.mar) if isinstance(result, Sensitivity) else (None, result)
    for title, each in (parts or {}).items():
        if not isinstance(each, pd.DataFrame | Profile | Comparison):
            raise SelectlikError(f"The part {title!r} is not a table, a profile or a comparison.")
    panel, seen = source.bound.panel, source.bound.outcomes.seen
    missingness = (
        missingness_of(panel, seen, by) if panel.scheduled and not source.bound.pieces else None
    )
    report = _Report(source, grid, dict(parts or {}), missingness, by)
    sections = {
        "Conclusion": report.conclusion(),
        "Assumptions": report.assumptions(),
        "Tables": report.tables(),
        "Plots": report.plots(),
        "Problems": [
            markup.entries(report.problems)
            if report.problems
            else markup.element("p", "None were found.")
        ],
        "To reproduce": _provenance(source, provenance or {}),
    }
    kind = (
        "Sensitivity analysis"
        if grid
        else "Bayesian analysis"
        if isinstance(source, Posterior)
        else "Analysis"
    )
    text = markup.page(f"{kind} of {source.model.outcome.variable.text}", sections)
    with write_atomically(Path(path)) as draft:
        draft.write_text(text, encoding="utf-8")


def _is_estimand(part: Any) -> bool:
    return isinstance(part, pd.DataFrame) and {"estimate", "conf_low"} <= set(part.columns)


@dataclass(frozen=True, eq=False)
class _Report:
    source: Source
    grid: Sensitivity | None
    parts: dict[str, Any]
    missingness: Missingness | None
    by: Any

    @property
    def problems(self) -> dict[str, str]:
        if self.grid is None:
            return self.source.problems
        return self.grid.problems | {
            f"{code} (under MAR)": text
            for code, text in self.source.problems.items()
            if self.grid.problems.get(code) != text
        }

    @property
    def _parameters(self) -> pd.DataFrame:
        derived = self.source.derived().rename_axis("term").reset_index()
        table = self.source.tidy().drop(columns="statistic", errors="ignore")
        return pd.concat([table, derived], ignore_index=True) if len(derived) else table

    def conclusion(self) -> Iterator[str]:
        source = self.source
        if self.problems:
            verdict = (
                "Read the problems below first"
                if (self.grid or source).converged
                else "This did not converge, so do not use it"
            )
            yield markup.element("p", f"{verdict}: {', '.join(self.problems)}.", "warning")
        if self.grid:
            yield markup.element("p", self.grid.conclusion, "lead")
        else:
            yield markup.element(
                "p",
                f"{source.assumptions.statement} Under that assumption, the estimates are:",
                "lead",
            )
        estimands = {title: own for title, own in self.parts.items() if _is_estimand(own)}
        if not (estimands or self.grid):
            coefficients = self._parameters.head(
                min(source.bound.outcome.coefficient_count, _CONCLUDING_ROWS)
            )
            estimands = {
                f"{next(iter(parameter_sections(source.bound)))} (95% intervals)": coefficients
            }
        for title, own in estimands.items():
            yield markup.table(title, own)

    def assumptions(self) -> Iterator[str]:
        source = self.source
        entries = model_entries(source.bound, source.assumptions)
        if self.grid:
            ranges = (
                f"{name} from {own.min():g} to {own.max():g}"
                for name, own in self.grid.table[list(self.grid.parameters)].items()
            )
            entries["Assumes"] = (
                "Each point of the grid is one assumption, which the data cannot confirm: "
                f"{'; '.join(ranges)}. {self.grid.scales}"
            )
            if held := self.grid.held:
                entries["Held fixed"] = ", ".join(f"{name} = {held[name]:g}" for name in held)
        elif source.fixed:
            entries["Held fixed"] = ", ".join(
                f"{name} = {source.params[name]:g}" for name in source.fixed
            )
        if isinstance(source, Fit):
            kind = (
                "Restricted maximum"
                if source.reml
                else "Penalised maximum"
                if source.priors
                else "Maximum"
            )
            entries["Method"] = (
                f"{kind} likelihood; log-likelihood {source.llf:.3f}"
                + " under MAR" * bool(self.grid)
            )
        yield markup.entries(entries)
        if source.priors:
            rows = [
                (prior_label(key), prior_text(each), key in getattr(source, "defaults", ()))
                for key, each in source.priors.items()
            ]
            yield markup.table(
                "Priors", pd.DataFrame(rows, columns=["parameter", "prior", "default"])
            )

    def tables(self) -> Iterator[str]:
        if grid := self.grid:
            if len(grid.tipping):
                yield markup.table("Tipping points", grid.tipping.drop(columns="converged"))
            yield markup.table("Grid", grid.table)
            if grid.worst_case is not None:
                yield markup.table("Worst-case bounds", grid.worst_case)
        yield markup.table(
            f"Parameters{' under MAR' * bool(grid)} (95% intervals)", self._parameters
        )
        for title, own in self.parts.items():
            if isinstance(own, Comparison):
                yield markup.table(f"{title}: {own.estimand}", own.table)
                if own.note:
                    yield markup.element("p", own.note)
                yield markup.table("Likelihood-ratio tests", own.tests)
            elif isinstance(own, Profile):
                yield markup.table(
                    title,
                    pd.DataFrame(
                        [
                            {
                                key: getattr(own, key)
                                for key in ("parameter", "estimate", "conf_low", "conf_high")
                            }
                        ]
                    ),
                )
            elif "cook" in own:
                yield markup.table(
                    title,
                    own.sort_values("estimand", key=abs, ascending=False)
                    .head(_INFLUENTIAL)
                    .reset_index(),
                )
            elif not _is_estimand(own):
                yield markup.table(title, own)
        if self.missingness:
            yield markup.table("Response rates", self.missingness.rates)

    def _figures(self) -> Iterator[tuple[Callable, tuple]]:
        source, grid = self.source, self.grid
        if grid and len(grid.parameters) < 3:
            yield plots.sensitivity if len(grid.parameters) == 1 else plots.tipping_map, (grid,)
        if self.missingness and source.model.visit is not None:
            yield plots.patterns, (self.missingness,)
            yield plots.retention, (self.missingness,)
            if not grid:
                yield plots.means, (source, self.by)
        if isinstance(source, Posterior):
            yield plots.traces, (source,)
        for own in self.parts.values():
            if isinstance(own, Profile):
                yield plots.profile, (own,)
            elif isinstance(own, pd.DataFrame) and ("cook" in own or "predicted" in own):
                yield plots.influence if "cook" in own else plots.predictive_check, (own,)

    def plots(self) -> Iterator[str]:
        if not (figures := list(self._figures())):
            yield markup.element("p", "This analysis has none.")
        elif util.find_spec("matplotlib") is None:
            yield markup.element("p", "Install matplotlib to get them.")
            return
        for plot, arguments in figures:
            try:
                yield markup.image(plot(*arguments))
            except SelectlikError as error:
                yield markup.element("p", f"There is no plot of {plot.__name__}. {error}")


def _data_hash(bound: BoundModel) -> str:
    """Of the columns that the model uses."""
    sampling = bound.design.sampling if bound.design else Sampling(bound.panel.frequency_column)
    digest = hashlib.sha256()
    for name in columns_named(bound.panel.frame.columns, bound.model, sampling):
        own = bound.panel.series(name)
        values = own.astype(str) if own.dtype == object else own
        digest.update(
            str(name).encode()
            + pd.util.hash_pandas_object(values, index=False).to_numpy().tobytes()
        )
    return digest.hexdigest()


def _provenance(source: Source, given: Mapping[str, object]) -> Iterator[str]:
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in _PACKAGES)
    facts: dict[str, object] = {
        "Versions": f"{versions}, Python {platform.python_version()}",
        "Device": str(source.hardware),
        "Model": repr(source.model),
        f"Hash of the {'pilot' if source.bound.pieces else 'table'}": _data_hash(source.bound),
        "Seed": source.seed if isinstance(source, Posterior) else "None is needed",
        **given,
    }
    blocks = {name: text for name, text in facts.items() if "\n" in str(text)}
    yield markup.entries({name: text for name, text in facts.items() if name not in blocks})
    for name, text in blocks.items():
        yield markup.element("h3", name) + markup.element("pre", text)
