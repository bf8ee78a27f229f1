"""Each reference case, defined once for the tests and the validation page.

A file in `peers` holds another program's results, and names that program.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import selectlik as sl
from docs import brd
from validation.reference import datasets, terms
from validation.reference.datasets import VISITS, beat_the_blues, mroz

PEERS = Path(__file__).parent / "peers"


def peer(name: str) -> dict[str, Any]:
    return json.loads((PEERS / f"{name}.json").read_text())


@dataclass(frozen=True)
class Case:
    """`part` takes the fit in question from a file that holds several."""

    file: str
    title: str
    model: sl.SelectionModel
    data: Callable[[], pd.DataFrame]
    read: Callable[[sl.Fit], terms.Terms] = terms.one_equation
    options: Mapping[str, Any] = field(default_factory=dict)
    part: Callable[[dict[str, Any]], dict[str, Any]] = dict
    error_tolerance: float = 1e-3

    @property
    def peer(self) -> dict[str, Any]:
        whole = peer(self.file)
        return {"software": whole["software"], **self.part(whole)}

    def fit(self, using: Callable[..., sl.Fit] = sl.fit) -> sl.Fit:
        """The peers' standard errors are large-sample ones, except under REML."""
        errors = {} if self.options.get("reml") else {"information": "observed"}
        return using(self.model, self.data(), **errors | dict(self.options))

    def variant(self, words: str, part: Callable[..., dict[str, Any]], **options: Any) -> Case:
        return replace(self, title=f"{self.title}, {words}", part=part, options=options)


Named = Iterator[tuple[str, Case]]
#: OpenMx's standard errors come from finite differences.
OPENMX_ERRORS = 0.02
EXPECTED = {"information": "expected"}
COUNTED = {"freq_weights": "n"}
STRUCTURES: dict[str, tuple[str, dict[str, Any]]] = {
    "us": ("unstructured", {}),
    "us_by_arm": ("unstructured by arm", {"group": "arm"}),
    "ar1": ("AR(1)", {"covariance": "ar1"}),
    "cs": ("compound symmetry", {"covariance": "compound_symmetry"}),
    "toep": ("Toeplitz", {"covariance": "toeplitz"}),
}


def _case(file: str, *definition: Any, **options: Any) -> tuple[str, Case]:
    return file, Case(file, *definition, **options)


def _repeated(outcome: Any, response: Any = None, **options: Any) -> sl.SelectionModel:
    return sl.SelectionModel(outcome, response or sl.Ignorable(), id="id", visit="visit", **options)


def _line(formula: str, response: Any) -> sl.SelectionModel:
    return sl.SelectionModel(sl.Gaussian(formula), response)


def _mmrm() -> Named:
    data = partial(beat_the_blues, VISITS[1:])
    for key, (words, structure) in STRUCTURES.items():
        model = _repeated(sl.Gaussian("y ~ bdi.pre + arm * visit", **structure))
        for method, options in {"ml": EXPECTED, "reml": {"reml": True}}.items():
            title = f"BtheB: {words}, {method.upper()}"
            yield _case(f"mmrm_btheb_{key}_{method}", title, model, data, options=options)


def _mixed() -> Named:
    outcome = sl.Gaussian("protein ~ Diet + t", random="~ 1 + t")
    model = sl.SelectionModel(outcome, sl.Ignorable(), id="Cow", visit="Time")
    milk = Case(
        "lmm_milk", "Milk: random slopes", model, datasets.milk, terms.random_slopes, EXPECTED
    )
    yield "lmm_milk", milk
    yield "lmm_milk_reml", milk.variant("REML", lambda whole: whole["reml"], reml=True)
    model = _repeated(sl.Bernoulli("resp ~ age * smoke", random="~ 1"))
    yield _case("glmm_ohio", "ohio: logistic, random intercept", model, datasets.wheeze)
    model = _repeated(sl.Poisson("y ~ lbase * prog + lage + V4", random="~ 1"))
    yield _case("glmm_epil", "epil: Poisson, random intercept", model, datasets.epilepsy)
    model = _repeated(sl.Poisson("y ~ lbase * prog + lage + t", random="~ t"))
    title = "epil: Poisson, random slopes"
    yield _case("glmm2_epil", title, model, datasets.epilepsy, terms.poisson_slopes)


def _diggle_kenward() -> Named:
    name, response = "dk_probit_btheb", sl.Dropout("~ lag(y) + y", link="probit")
    model = _repeated(sl.Gaussian("y ~ 0 + visit + visit:trt"), response, visits=VISITS)
    data, title = partial(beat_the_blues, VISITS), "BtheB: Diggle-Kenward"
    free = Case(name, title, model, data, terms.diggle_kenward, error_tolerance=OPENMX_ERRORS)
    yield name, free
    for held in peer(name)["fixed_slope"]:
        slope, part = held["slope"], lambda _, own=held: own
        yield f"{name}_{slope}", free.variant(f"slope {slope:g}", part, fixed={"response:y": slope})


def two_visits(second: str) -> tuple[sl.SelectionModel, Callable[[], pd.DataFrame]]:
    response, visits = sl.Dropout("~ trt + lag(y) + y", link="probit"), ["pre", second]
    model = _repeated(sl.Gaussian("y ~ trt * visit"), response, visits=visits)
    return model, partial(beat_the_blues, visits)


def _two_maxima() -> Named:
    # The peer's maximum is the higher of two interior ones. An infinite slope is higher still.
    both = Case("dk2_btheb", "BtheB: two visits", *two_visits("4m"), terms.two_visits)
    yield "dk2_btheb", replace(both, options={"start": {"response:y": -0.45}})
    lower = both.variant(
        "lower maximum", lambda whole: {"loglik": whole["other_loglik"]}, start={"response:y": 0.0}
    )
    yield "dk2_btheb_lower", lower


def _shared_effects() -> Named:
    name, formula = "shared_probit_btheb", "~ 0 + visit + trt + random(1) + random(t)"
    response = sl.Dropout(formula, link="probit", at=["4m", "8m"])
    model = _repeated(sl.Gaussian("y ~ trt * t", random="~ t"), response, visits=VISITS)
    data, title = datasets.blues_in_root_time, "BtheB: shared random effects"
    shared = Case(name, title, model, data, terms.shared_effects, error_tolerance=OPENMX_ERRORS)
    yield name, shared
    unlinked = {"response:random(1)": 0, "response:random(t)": 0}
    yield f"{name}_mar", shared.variant("MAR", lambda whole: whole["mar_fit"], fixed=unlinked)


def _selection() -> Named:
    case = partial(_case, read=terms.two_equations)
    works = sl.Heckman("lfp ~ nwifeinc + educ + exper + I(exper**2) + age + kids5 + kids618")
    model = _line("log(wage) ~ educ + exper + I(exper**2)", works)
    yield case("heckman_mroz_logwage", "Mroz87: Heckman, log wage", model, mroz)
    yield case(
        "heckman_weighted_mroz",
        "Mroz87: Heckman, weighted",
        model,
        lambda: mroz().assign(n=lambda f: 1 + f["city"] + 0.5 * f["kids618"]),
        options=COUNTED,
    )
    works = sl.Heckman("lfp ~ age + I(age**2) + faminc + kids + educ")
    model = _line("wage ~ exper + I(exper**2) + educ + city", works)
    name, greene = case("heckman_mroz_greene", "Mroz87: Greene's Heckman", model, mroz)
    yield name, greene.variant("textbook maximum", dict, start={"response:rho": 0})
    yield f"{name}_highest", greene.variant("highest", lambda whole: whole["other_maxima"][0])
    works = sl.Heckman("lfp ~ educ + age + kids5 + kids618 + nwifeinc")
    yield case(
        "heckprobit_mroz",
        "Mroz87: probit with selection",
        sl.SelectionModel(sl.Bernoulli("high ~ educ", link="probit"), works),
        lambda: mroz().assign(high=lambda f: f["wage"] >= 5),
    )
    joins = sl.Assignment("u ~ education + experience + female + south + mar")
    model = _line("log(wage) ~ education + experience + female", joins)
    yield case("tobit5_cps1985_union", "CPS1985: switching regression", model, datasets.unions)


def _known_mechanisms() -> Named:
    formula = "affairs ~ age + yearsmarried + religiousness + occupation + rating"
    model = _line(formula, sl.Censored(lower=0))
    yield _case("tobit_affairs", "Affairs: censored below", model, datasets.affairs)
    model = _line(formula, sl.Censored(0, 4))
    yield _case("tobit_affairs_two_sided", "Affairs: censored twice", model, datasets.affairs)
    model = _line("log(time) ~ chemo", sl.Interval("lower", "upper"))
    yield _case("interval_bcdeter", "bcdeter: intervals", model, datasets.retraction)
    model = _line("educ ~ motheduc + fatheduc + age", sl.Rounded(1))
    yield _case("rounded_mroz_educ", "Mroz87: rounded", model, mroz)
    model = _line("I(hours / 1000) ~ kids5 + kids618 + age + educ", sl.Truncated(lower=0))
    yield _case(
        "truncreg_mroz_hours", "Mroz87: truncated", model, lambda: mroz().query("hours > 0")
    )
    model = _line("durable ~ age + quant", sl.Truncated(lower=0))
    yield _case("truncreg_tobin", "tobin: truncated", model, datasets.durable_goods)


def _plebiscite() -> Named:
    name = "baker_laird_slovenia"
    model = sl.SelectionModel(sl.Bernoulli("y ~ secession"), sl.Nonresponse("~ y"))
    data = partial(pd.DataFrame, peer(name)["counts"])
    read = partial(terms.with_mean, peer(name)["estimates"])
    yield _case(name, "Slovenia: Baker-Laird", model, data, read, COUNTED)
    items = ["secession", "attendance", "independence"]

    def margins(whole: dict[str, Any]) -> dict[str, Any]:
        cells = pd.Series(whole["estimates"])
        return whole | {"estimates": {k: cells.filter(like=f"{k}=yes").sum() for k in items}}

    model, read = _repeated(sl.Bernoulli("y ~ lag(y) * lag(y, 2)")), partial(terms.margins, items)
    title = "Slovenia: saturated, MAR"
    yield _case("mar_table_slovenia3", title, model, datasets.plebiscite, read, COUNTED, margins)


def _four_cells(number: int, whole: dict[str, Any]) -> dict[str, Any]:
    """The peer's `theta` repeats one of the cells."""
    fit = whole["fits"][f"BRD{number}"]
    kinds = [kind for kind in ("estimates", "std_errors") if fit.get(kind)]
    return fit | {kind: {k: v for k, v in fit[kind].items() if k != "theta"} for kind in kinds}


def _baker_rosenberger_dersimonian() -> Named:
    models = {number: brd.brd(number) for number in brd.MODELS}
    options = {"freq_weights": "count", **EXPECTED}
    for survey, counts in {"Slovenia": brd.SLOVENIA, "Crime": datasets.CRIME}.items():
        file, data = f"brd_{survey.lower()}", partial(brd.long_table, counts)
        for number, model in models.items():
            part, title = partial(_four_cells, number), f"{survey}: BRD{number}"
            read = partial(terms.two_by_two, part(peer(file))["estimates"])
            yield f"{file}_{number}", Case(file, title, model, data, read, options, part)


def _isni() -> Named:
    """The fits under MAR, at which the indices are taken."""
    held = {"fixed": {"response:y": 0}, **COUNTED}
    outcome, response = sl.Bernoulli("y ~ female * mdv"), sl.Nonresponse("~ female * mdv + y")
    model, data = sl.SelectionModel(outcome, response), datasets.sexual_behaviour_survey
    yield _case("isni_glm_sos", "Student survey: logistic, MAR", model, data, options=held)
    yield _case(
        "isni_lm_btheb",
        "BtheB: last visit, MAR",
        _line("y ~ trt + bdi.pre", sl.Nonresponse("~ trt + bdi.pre + y")),
        lambda: beat_the_blues(["8m"]).assign(n=1),
        options=held,
    )


GROUPS = {
    "Repeated measures": dict(_mmrm()),
    "Mixed models": dict(_mixed()),
    "Informative dropout": dict([*_diggle_kenward(), *_two_maxima(), *_shared_effects()]),
    "Selection and treatment choice": dict(_selection()),
    "Known mechanisms": dict(_known_mechanisms()),
    "Incomplete tables": dict([*_plebiscite(), *_baker_rosenberger_dersimonian()]),
    "Nonresponse at one visit": dict(_isni()),
}
CASES = {name: case for group in GROUPS.values() for name, case in group.items()}
