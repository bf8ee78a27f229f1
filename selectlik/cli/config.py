"""A TOML config, as the same objects and arguments that Python users give."""

import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from selectlik import analysis, inference, outcomes, responses
from selectlik.analysis.sensitivity_result import Sensitivity
from selectlik.analysis.sources import Source
from selectlik.analysis.targets import FIT_OPTIONS
from selectlik.cli.cohort import Simulation
from selectlik.cli.extras import Extras, Variation
from selectlik.cli.inputs import data_section
from selectlik.cli.priors import read_priors
from selectlik.cli.sections import arguments, tables
from selectlik.errors import SelectlikError, listing, unknown
from selectlik.model import SelectionModel

FAMILIES = {
    "gaussian": outcomes.Gaussian,
    "student_t": outcomes.StudentT,
    "bernoulli": outcomes.Bernoulli,
    "ordinal": outcomes.Ordinal,
    "categorical": outcomes.Categorical,
    "poisson": outcomes.Poisson,
    "negative_binomial": outcomes.NegativeBinomial,
}
MECHANISMS = {
    "ignorable": responses.Ignorable,
    "dropout": responses.Dropout,
    "nonresponse": responses.Nonresponse,
    "heckman": responses.Heckman,
    "assignment": responses.Assignment,
    "censored": responses.Censored,
    "interval": responses.Interval,
    "rounded": responses.Rounded,
    "heaped": responses.Heaped,
    "truncated": responses.Truncated,
}
ESTIMANDS: dict[str, Callable] = {
    "means": analysis.means,
    "contrast": analysis.contrast,
    "treatment_effects": analysis.treatment_effects,
}
#: These take the data and the sampling design of [fit], and no model.
SURVEY_ESTIMANDS: dict[str, Callable] = {
    "survey_total": analysis.survey_total,
    "survey_mean": analysis.survey_mean,
}
DESIGN_KEYS = ("sampling_weights", "cluster", "strata", "fpc", "freq_weights")
_SAMPLED_TOO = ("fixed", "freq_weights", "refinement", "device", "device_memory", "checkpoint")
#: A config does not choose where files are written.
_NOT_IN_A_CONFIG = {"model", "data", "priors", "checkpoint"}
_SECTIONS = (
    "data",
    "outcome",
    "response",
    "fit",
    "simulate",
    "sample",
    "impute",
    "sensitivity",
    "report",
    "priors",
    "joint_prior",
    *ESTIMANDS,
    *SURVEY_ESTIMANDS,
)


@dataclass(frozen=True)
class Config:
    model: SelectionModel
    data: Path | None
    reading: dict[str, Any]
    fit: dict[str, Any]
    estimands: list[tuple[str, dict[str, Any]]]
    simulation: Simulation | None
    priors: dict[Any, Any]
    sample: dict[str, Any] | None
    impute: dict[str, Any]
    variation: Variation
    extras: Extras
    text: str

    def fitted(self, frame: pd.DataFrame) -> inference.Fit:
        return inference.fit(self.model, frame, priors=self.priors, **self.fit)

    def sampled(self, frame: pd.DataFrame) -> inference.Posterior:
        """What [fit] holds fixed or counts is part of the model, so it applies here too."""
        if design := [key for key in (*DESIGN_KEYS[:-1], "robust") if self.fit.get(key)]:
            raise SelectlikError(
                f"A posterior cannot use {listing(design)} from [fit]. Put the design's columns in "
                "the outcome formula, or use `selectlik fit`."
            )
        shared = {key: own for key, own in self.fit.items() if key in _SAMPLED_TOO}
        return inference.sample(
            self.model, frame, priors=self.priors, **shared | (self.sample or {})
        )

    def varied(self, frame: pd.DataFrame) -> Sensitivity:
        own, options = self.variation, self.refit_options()
        fixed = {k: v for k, v in options.get("fixed", {}).items() if k not in (own.grid or ())}
        options |= own.estimand | own.options | {"fixed": fixed}
        return analysis.sensitivity(self.model, frame, own.grid, **options)

    def refit_options(self) -> dict[str, Any]:
        """Those of [fit] that an analysis takes if it fits the model again and again."""
        if self.priors:
            raise SelectlikError(
                "Sensitivity analyses and comparisons do not take [priors]. Leave them out, or use "
                "another config."
            )
        return {key: value for key, value in self.fit.items() if key in FIT_OPTIONS}

    def estimate(self, fit: Source) -> Iterator[tuple[str, pd.DataFrame]]:
        design = {key: value for key, value in self.fit.items() if key in DESIGN_KEYS}
        for kind, given in self.estimands:
            if kind in ESTIMANDS:
                yield kind, ESTIMANDS[kind](fit, **given)
            elif self.model.visit is None:
                fit.bound.require_whole(f"[[{kind}]]")
                yield kind, SURVEY_ESTIMANDS[kind](fit.bound.panel.frame, **given, **design)
            else:
                raise SelectlikError(
                    f"[[{kind}]] takes one row for each participant. Use [[means]]."
                )


def read_config(path: Path) -> Config:
    try:
        top = tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise SelectlikError(f"Cannot read the config {path}: {error}") from None
    sections = {name: top.pop(name) for name in _SECTIONS if name in top}
    options = arguments(SelectionModel, top, "the config", {"outcome", "response"}, _SECTIONS)
    outcome = _component(sections.get("outcome"), "outcome", "family", FAMILIES)
    parts = [
        _component(each, "response", "mechanism", MECHANISMS)
        for each in tables(sections.get("response"))
    ]
    model = SelectionModel(outcome, parts[0] if len(parts) == 1 else parts, **options)
    path_of_data, reading = data_section(sections.get("data", {}), path.parent)
    if isinstance(codes := reading.get("missing"), dict):
        # An empty list of codes says that a column has none.
        real = [*model.real_values, *(name for name in codes if codes[name] == [] and name != "*")]
        model = replace(model, real_values=list(dict.fromkeys(real)))

    estimands = [
        (name, arguments(function, table, f"[[{name}]]", {"fit", "level", "data", *DESIGN_KEYS}))
        for name, function in (ESTIMANDS | SURVEY_ESTIMANDS).items()
        for table in tables(sections.get(name, []))
    ]
    simulation = None
    if "simulate" in sections:
        simulation = Simulation(**arguments(Simulation, sections["simulate"], "[simulate]"))
    return Config(
        model,
        path_of_data,
        reading,
        arguments(inference.fit, sections.get("fit", {}), "[fit]", _NOT_IN_A_CONFIG),
        estimands,
        simulation,
        read_priors(sections.get("priors", {}), tables(sections.get("joint_prior", []))),
        arguments(inference.sample, sections["sample"], "[sample]", _NOT_IN_A_CONFIG | {"device"})
        if "sample" in sections
        else None,
        arguments(analysis.impute, sections.get("impute", {}), "[impute]", {"source"}),
        Variation.read(sections.get("sensitivity", {}), estimands),
        Extras(**arguments(Extras, sections.get("report", {}), "[report]")),
        text,
    )


def _component(table: Any, name: str, key: str, kinds: dict[str, Any]) -> Any:
    if not isinstance(table, dict) or not isinstance(table.get(key), str):
        raise SelectlikError(
            f"The config needs an [{name}] section with {key} = one of {list(kinds)}."
        )
    if (kind := table.pop(key)) not in kinds:
        raise unknown(key, kind, kinds)
    if kinds[kind] is responses.Dropout and "gaps" in table:
        gaps = arguments(responses.Nonresponse, table["gaps"], "[response.gaps]")
        table["gaps"] = responses.Nonresponse(**gaps)
    return kinds[kind](**arguments(kinds[kind], table, f"[{name}]", also=[key]))
