"""A fit in words and tables, for a reader who has not seen the code."""

import textwrap
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from selectlik.errors import listing
from selectlik.inference.description import attendance_text, model_entries, parameter_sections
from selectlik.inference.layout import (
    WIDTH,
    Text,
    entries_text,
    number_text,
    p_value_text,
    problems_text,
)
from selectlik.inference.posterior_summary import priors_text

if TYPE_CHECKING:
    from selectlik.inference.result import Fit

_HEADINGS = {
    "estimate": "estimate",
    "std_error": "std. error",
    "conf_low": "95% low",
    "conf_high": "95% high",
}


def summarise(fit: Fit) -> Text:
    sections = [
        "Selection model, fitted by "
        f"{'penalised ' * bool(fit.priors)}{'restricted ' * fit.reml}maximum likelihood",
        problems_text(fit.problems),
        _header(fit),
        attendance_text(fit.bound),
        *_coefficients(fit),
        *_threshold(fit),
        priors_text(fit.priors),
        _notes(fit),
    ]
    return Text("\n\n".join(filter(None, sections)))


def _header(fit: Fit) -> str:
    criteria = f"AIC {fit.aic:.1f}, BIC {fit.bic:.1f}, " * bool(np.isfinite(fit.aic))
    weighted = fit.bound.design and fit.bound.design.sampling.sampling_weights is not None
    kind = "weighted log-likelihood" if weighted else "log-likelihood"
    criteria += f"log prior {fit.log_prior:.3f}, " * bool(fit.priors)
    return entries_text(
        model_entries(fit.bound, fit.assumptions)
        | {
            "Fit": f"{kind} {fit.llf:.3f}, {criteria}{fit.parameter_count} parameters",
            "Converged": f"{'yes' if fit.converged else 'NO'}, after {fit.iterations} iterations",
            "Ran on": str(fit.hardware),
        }
    )


def _coefficients(fit: Fit) -> list[str]:
    table = _formatted(pd.concat([fit.tidy().set_index("term").rename_axis(None), fit.derived()]))
    table.loc[list(fit.fixed), "std. error"] = "fixed"
    parts = {title: table.iloc[span] for title, span in parameter_sections(fit.bound).items()}
    return [
        f"{title}\n{_without_tests(part) if title.startswith('Variation') else part.to_string()}"
        for title, part in parts.items()
        if len(part)
    ]


def _without_tests(part: pd.DataFrame) -> str:
    return part.drop(columns=["df", "p"], errors="ignore").to_string()


def _threshold(fit: Fit) -> list[str]:
    sections = []
    if (test := fit.rho_test) is not None and np.isfinite(test.statistic):
        statistic = (
            f"chi-squared {test.statistic:.2f} on {test.df}"
            if fit.df is None
            else f"F {test.statistic / test.df:.2f} on {test.df} and {fit.df:,.0f}"
        )
        sentence = (
            f"Test of rho = 0 ({test.method}): {statistic} df, "
            f"p {'= ' * bool(test.p_value >= 1e-4)}{p_value_text(test.p_value)}. It assumes the "
            "shape of the errors, so it cannot show that data are missing at random."
        )
        sections.append(textwrap.fill(sentence, WIDTH))
    if (table := fit.two_step) is not None:
        shown = table.map(number_text).rename(columns=_HEADINGS)
        sections.append(f"Two-step estimates, for comparison\n{shown.to_string()}")
    return sections


def estimand_text(table: pd.DataFrame) -> str:
    labels = table.drop(columns=[*_HEADINGS, "p_value", "df", "method"], errors="ignore")
    return labels.join(_formatted(table)).to_string(index=False)


def _formatted(table: pd.DataFrame) -> pd.DataFrame:
    shown = table[list(_HEADINGS)].map(number_text).rename(columns=_HEADINGS)
    shown.loc[table["estimate"].isna(), "estimate"] = "not estimable"
    if "df" in table and (table["df"].replace(np.inf, 0) > 0).any():
        shown["df"] = [f"{df:.1f}".removesuffix(".0") if df < np.inf else "" for df in table["df"]]
    # The scale is in the table itself. Here it would make the lines too long.
    methods = table["method"].str.split(r"[ ,]").str[0]
    return shown.assign(p=table["p_value"].map(p_value_text), method=methods)


def _notes(fit: Fit) -> str:
    notes = [f"Standard errors use the {fit.information} information."]
    if fit.df is not None:
        notes = [
            "Standard errors are sandwich estimates, by linearisation; intervals and tests use t "
            f"with {fit.df:,.0f} degrees of freedom."
        ]
    elif fit.uncertainty.variance_moves is not None:
        notes = ["Standard errors are REML's, with Satterthwaite's degrees of freedom."]
    if fit.profiled:
        notes.append(
            f"Intervals and tests follow the profile likelihood of {listing(fit.profiled)}, where "
            "that differs from Wald's by more than 1%."
        )
    if (check := fit.integration) is not None:
        notes.append(
            "Unseen values were integrated out numerically. A finer rule changes the "
            f"log-likelihood by at most {max(check.llf_error, 1e-9):.0e} and no estimate by more "
            f"than {max(check.estimate_shift, 1e-9):.0e} standard errors."
        )
    elif fit.bound.dependence or fit.bound.outcomes.coarse:
        notes.append("Unseen outcomes were summed or integrated out exactly.")
    return textwrap.fill(" ".join(notes), WIDTH)
