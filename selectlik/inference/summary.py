"""A fit in words and tables, for a reader who has not seen the code."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from selectlik.inference.result import Fit

_WIDTH = 96
_HEADINGS = {
    "estimate": "estimate",
    "std_error": "std. error",
    "conf_low": "95% low",
    "conf_high": "95% high",
}


class Text(str):
    """Shows as laid-out text at a prompt, without print()."""

    def __repr__(self) -> str:
        return str(self)


def summarise(fit: Fit) -> Text:
    sections = [_problems(fit), _header(fit), _attendance(fit), *_coefficients(fit), _notes(fit)]
    return Text(
        "\n\n".join(filter(None, ["Selection model, fitted by maximum likelihood", *sections]))
    )


def _entries(entries: dict[str, str]) -> str:
    indent = " " * (max(map(len, entries)) + 2)
    return "\n".join(
        textwrap.fill(
            text, _WIDTH, initial_indent=label.ljust(len(indent)), subsequent_indent=indent
        )
        for label, text in entries.items()
    )


def _problems(fit: Fit) -> str:
    return f"PROBLEMS\n{_entries(fit.problems)}" if fit.problems else ""


def _header(fit: Fit) -> str:
    bound = fit.bound
    seen, due = int(bound.outcomes.seen.sum()), int(bound.panel.due.sum())
    verdict = "yes" if fit.converged else "NO"
    return _entries(
        {
            "Outcome": fit.model.outcome.describe(),
            "Response": fit.model.response.describe(),
            "Assumes": _assumption(fit),
            "Data": f"{fit.nobs:,} participants; "
            f"{seen:,} of {due:,} due outcomes seen ({seen / due:.1%})",
            "Fit": f"log-likelihood {fit.llf:.3f}, AIC {fit.aic:.1f}, BIC {fit.bic:.1f}, "
            f"{fit.parameter_count} parameters",
            "Converged": f"{verdict}, after {fit.iterations} iterations",
        }
    )


def _assumption(fit: Fit) -> str:
    response, name = fit.bound.response, fit.model.outcome.variable.text
    if fit.informative:
        return (
            f"Missing not at random (MNAR): leaving depends on the unseen value of {name}. What "
            "the data say about that rests on the outcome being normal, which they cannot confirm, "
            "so compare with fits that fix the slope."
        )
    if response is not None:
        psi = fit.working_params.iloc[fit.bound.split :]
        off = psi.index.isin(fit.fixed) & (psi == 0)
        if not (response.uses_outcome & ~off).any():
            return "Missing completely at random (MCAR), given the covariates."
    return f"Missing at random (MAR): given what was seen, being missed does not depend on {name}."


def _attendance(fit: Fit) -> str:
    panel, response, seen = fit.bound.panel, fit.bound.response, fit.bound.outcomes.seen
    if not panel.scheduled:
        return ""
    columns = {"due": panel.due, "seen": seen, "missed": panel.due & ~seen}
    if response is not None:
        columns |= {"at risk": response.events.at_risk, "dropouts": response.events.happened}
    table = pd.DataFrame({name: cells.sum(1) for name, cells in columns.items()}, panel.visits)
    shown = table.map("{:,}".format)
    title = "Attendance"
    if response is not None:
        rate = table["dropouts"] / table["at risk"]
        shown["rate"] = rate.map("{:.1%}".format).where(rate.notna(), "-")
        shown.loc[~response.events.modelled, ["at risk", "dropouts"]] = "-"
        modelled = ", ".join(map(str, panel.visits[response.events.modelled]))
        title = textwrap.fill(f"Attendance (dropout is modelled at visits {modelled})", _WIDTH)
    return f"{title}\n{shown.rename_axis(columns=panel.visit_column).to_string()}"


def _coefficients(fit: Fit) -> list[str]:
    table = _formatted(fit.tidy().set_index("term").rename_axis(None))
    table.loc[list(fit.fixed), "std. error"] = "fixed"
    means, split = len(fit.bound.outcome.coding.labels), fit.bound.split
    parts = {
        f"Mean of {fit.model.outcome.variable.text}, had everybody been seen": table.iloc[:means],
        "Covariance (sigma and sd are standard deviations)": table.iloc[means:split, :-1],
        "Dropout (a positive coefficient makes leaving more likely)": table.iloc[split:],
    }
    return [f"{title}\n{part.to_string()}" for title, part in parts.items() if len(part)]


def estimand_text(table: pd.DataFrame) -> str:
    labels = table.drop(columns=[*_HEADINGS, "p_value"])
    return labels.join(_formatted(table)).to_string(index=False)


def _formatted(table: pd.DataFrame) -> pd.DataFrame:
    shown = table[list(_HEADINGS)].map(_number).rename(columns=_HEADINGS)
    shown.loc[table["estimate"].isna(), "estimate"] = "not estimable"
    return shown.assign(p=table["p_value"].map(_p_value))


def _number(value: float) -> str:
    if np.isnan(value):
        return ""
    return f"{value:.4f}" if value == 0 or 0.001 <= abs(value) < 1e7 else f"{value:.3e}"


def _p_value(value: float) -> str:
    return "" if np.isnan(value) else "<0.0001" if value < 1e-4 else f"{value:.4f}"


def _notes(fit: Fit) -> str:
    notes = [
        f"Standard errors use the {fit.information} information; intervals and tests are Wald's."
    ]
    if (check := fit.integration) is not None:
        notes.append(
            f"Unseen outcomes were integrated out with {check.nodes} nodes. Twice as many change "
            f"the log-likelihood by at most {max(check.llf_error, 1e-9):.0e} and no estimate by "
            f"more than {max(check.estimate_shift, 1e-9):.0e} standard errors."
        )
    elif fit.bound.dependence:
        notes.append("Unseen outcomes were integrated out in closed form.")
    return textwrap.fill(" ".join(notes), _WIDTH)
