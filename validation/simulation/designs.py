"""Each design's data, true values and rival analyses."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd
from numpy.random import Generator

import selectlik as sl
from validation.simulation import cohorts

SELECTION, MAR, COMPLETE = "Selection model", "MAR", "Complete cases"
LARGE_SAMPLE = "The same, large-sample Wald"


@dataclass(frozen=True)
class Analysis:
    model: sl.SelectionModel
    rows: Callable[[pd.DataFrame], pd.DataFrame] = lambda frame: frame
    options: Mapping[str, Any] = field(default_factory=dict)

    def fit(self, frame: pd.DataFrame) -> sl.Fit:
        return sl.fit(self.model, self.rows(frame), progress=False, **self.options)


@dataclass(frozen=True)
class Estimand:
    """`read` gives a row with an estimate and its interval, or None if the model has none."""

    label: str
    truth: float
    read: Callable[[sl.Fit], pd.Series | None]


@dataclass(frozen=True)
class Design:
    title: str
    seed: int
    draw: Callable[[Generator], pd.DataFrame]
    analyses: Mapping[str, Analysis]
    estimands: tuple[Estimand, ...]
    right_model: bool = True
    replicates: int = 1000


def parameter(name: str, truth: float) -> Estimand:
    def read(fit: sl.Fit) -> pd.Series | None:
        if name not in fit.params or name in fit.fixed:
            return None
        return _parameters(fit).loc[name]

    return Estimand(f"`{name}`", truth, read)


@functools.lru_cache(maxsize=1)
def _parameters(fit: sl.Fit) -> pd.DataFrame:
    return fit.tidy().set_index("term")


def completers(frame: pd.DataFrame) -> pd.DataFrame:
    return frame[frame["y"].notna().groupby(frame["id"]).transform("all")]


def respondents(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.dropna(subset="y")


def repeated(outcome: Any, response: Any) -> dict[str, Analysis]:
    model = sl.SelectionModel(outcome, response, id="id", visit="visit")
    ignorable = replace(model, response=sl.Ignorable())
    return {
        SELECTION: Analysis(model),
        MAR: Analysis(ignorable),
        COMPLETE: Analysis(ignorable, completers),
    }


def regression(response: Any, formula: str = "y ~ x") -> sl.SelectionModel:
    return sl.SelectionModel(sl.Gaussian(formula), response)


def one_row_each(response: Any, rows: Callable[..., pd.DataFrame]) -> dict[str, Analysis]:
    """For a regression's coefficients, MAR and complete cases are the same analysis."""
    return {
        SELECTION: Analysis(regression(response)),
        f"{COMPLETE} = {MAR}": Analysis(regression(sl.Ignorable()), rows),
    }


def average_effect(fit: sl.Fit) -> pd.Series:
    if isinstance(fit.model.response, sl.Assignment):
        return sl.treatment_effects(fit).iloc[0]
    return sl.contrast(fit, "treated").iloc[0]


MEANS = sl.Gaussian("y ~ (base + arm) * C(visit)")
TRIAL = repeated(MEANS, sl.Dropout("~ lag(y) + y"))
EFFECT: dict[str, Any] = {"at": {"visit": 4}}
CONTROL: dict[str, Any] = {"at": {"visit": 4, "arm": 0}}
LAST_VISIT = (
    Estimand(
        "Effect at visit 4",
        -0.5,
        lambda fit: sl.contrast(fit, "arm", **EFFECT).iloc[0],
    ),
    Estimand("Control mean at visit 4", 0, lambda fit: sl.means(fit, **CONTROL).iloc[0]),
)
LINE = tuple(
    parameter(f"outcome:{name}", truth)
    for name, truth in {"Intercept": 0.5, "x": 0.8, "sigma": 1}.items()
)
CHOICE = regression(sl.Assignment("treated ~ x + z"))
SAMPLING = {"sampling_weights": "weight", "cluster": "cluster", "strata": "stratum"}
HECKMAN = sl.Heckman("~ x + z")


def beside_wald(model: sl.SelectionModel) -> dict[str, Analysis]:
    return {
        SELECTION: Analysis(model),
        LARGE_SAMPLE: Analysis(model, options={"information": "observed"}),
    }


DESIGNS = {
    "small_trial": Design(
        "A trial of 24, missing at random",
        11,
        cohorts.small_trial,
        beside_wald(TRIAL[MAR].model),
        (replace(LAST_VISIT[0], truth=0), LAST_VISIT[1]),
        replicates=4000,
    ),
    "dropout": Design(
        "Informative dropout",
        1,
        cohorts.dropout,
        beside_wald(TRIAL[SELECTION].model) | TRIAL,
        (*LAST_VISIT, parameter("response:y", 0.8)),
        replicates=4000,
    ),
    "gaussian_gaps": Design(
        "Gaps in a normal outcome",
        10,
        cohorts.gaussian_gaps,
        repeated(MEANS, sl.Nonresponse("~ y")),
        (*LAST_VISIT, parameter("response:y", 0.6)),
        replicates=200,
    ),
    "binary_gaps": Design(
        "Gaps in a binary outcome",
        2,
        cohorts.binary_gaps,
        repeated(sl.Bernoulli("y ~ x + arm + lag(y)", initial="base"), sl.Nonresponse("~ y")),
        (
            parameter("outcome:arm", -0.6),
            parameter("outcome:Intercept", -0.5),
            parameter("response:y", 1.2),
        ),
    ),
    "heckman": Design(
        "Heckman selection",
        3,
        cohorts.heckman,
        one_row_each(HECKMAN, respondents),
        (
            parameter("outcome:x", 0.5),
            parameter("outcome:Intercept", 1),
            parameter("response:rho", 0.5),
        ),
        replicates=4000,
    ),
    "treatment_choice": Design(
        "Treatment choice",
        4,
        cohorts.treatment_choice,
        {
            SELECTION: Analysis(CHOICE),
            MAR: Analysis(regression(sl.Ignorable(), "y ~ treated * x")),
            COMPLETE: Analysis(regression(sl.Ignorable(), "y ~ treated")),
        },
        (
            Estimand("Average treatment effect", 1, average_effect),
            parameter("response:rho[0]", 0.3),
            parameter("response:rho[1]", 0.6),
        ),
    ),
    "censoring": Design(
        "Censoring",
        5,
        cohorts.censored,
        one_row_each(sl.Censored(lower=0), lambda frame: frame.query("y > 0")),
        LINE,
    ),
    "truncation": Design(
        "Truncation", 6, cohorts.truncated, one_row_each(sl.Truncated(lower=0), respondents), LINE
    ),
    "survey": Design(
        "Clustered survey",
        7,
        cohorts.survey,
        {
            SELECTION: Analysis(regression(HECKMAN), options=SAMPLING),
            MAR: Analysis(regression(sl.Ignorable()), options=SAMPLING),
            COMPLETE: Analysis(regression(sl.Ignorable(), "y ~ 1"), respondents, SAMPLING),
        },
        (
            Estimand("Population mean", 1, lambda fit: sl.means(fit).iloc[0]),
            parameter("outcome:x", 0.5),
            parameter("response:rho", 0.5),
        ),
    ),
    "skewed": Design(
        "Wrong model: skewed and MAR",
        8,
        cohorts.skewed,
        TRIAL,
        (*LAST_VISIT, parameter("response:y", 0)),
        right_model=False,
        replicates=200,
    ),
    "shared_effect": Design(
        "Shared random effect",
        9,
        cohorts.shared_effect,
        repeated(sl.Gaussian("y ~ arm * time", random="~ time"), sl.Dropout("~ random(time)")),
        (
            parameter("outcome:arm:time", -0.3),
            parameter("outcome:time", 0.2),
            parameter("response:random(time)", 1.5),
        ),
    ),
}
