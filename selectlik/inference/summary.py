"""A fit in words and tables, for a reader who has not seen the code."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from selectlik.outcomes import Bernoulli
from selectlik.responses import Dropout
from selectlik.responses.bound_events import BoundEvents, last_marked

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
    seen, due = (
        round(bound.panel.tally(cells).sum()) for cells in (bound.outcomes.seen, bound.panel.due)
    )
    verdict = "yes" if fit.converged else "NO"
    return _entries(
        {
            "Outcome": fit.model.outcome.describe() + _event(fit),
            "Response": fit.model.response.describe(),
            "Assumes": _assumption(fit),
            "Data": f"{fit.nobs:,} participants; "
            f"{seen:,} of {due:,} due outcomes seen ({seen / due:.1%})",
            "Fit": f"log-likelihood {fit.llf:.3f}, AIC {fit.aic:.1f}, BIC {fit.bic:.1f}, "
            f"{fit.parameter_count} parameters",
            "Converged": f"{verdict}, after {fit.iterations} iterations",
        }
    )


def _event(fit: Fit) -> str:
    levels = fit.bound.outcomes.levels
    if not (levels and isinstance(fit.model.outcome, Bernoulli)):
        return ""
    return f"; it models P({fit.model.outcome.variable.text} = {levels.labels.tolist()[1]!r})"


def _assumption(fit: Fit) -> str:
    response, name = fit.bound.response, fit.model.outcome.variable.text
    if response is not None and not isinstance(response, BoundEvents):
        return "Whatever the custom response says: MNAR if it depends on an unseen outcome."
    if fit.informative:
        unseen = (
            "the participant's random effects"
            if response and response.effects
            else f"unseen values of {name}"
        )
        return (
            f"Missing not at random (MNAR): being missed depends on {unseen}. What the data say "
            "about that rests on the outcome model, which they cannot confirm, so compare with "
            "fits that fix the slope."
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

    def counted(cells: np.ndarray) -> pd.Series:
        return pd.Series(panel.tally(cells), panel.visits).round().astype(int)

    columns = {"due": panel.due, "seen": seen, "missed": panel.due & ~seen}
    table = pd.DataFrame(
        {name: counted(cells).map("{:,}".format) for name, cells in columns.items()}
    )
    choices = []
    for events in (
        (each.events for each in response.regressions) if isinstance(response, BoundEvents) else ()
    ):
        visits = ", ".join(map(str, panel.visits[events.modelled]))
        choices.append(
            f"{'dropout' if events.leaving else 'being missed'} is modelled at visits {visits}"
        )
        if events.leaving:
            at_risk = counted(events.at_risk & (events.happened | ~events.uncertain))
            left = counted(events.happened)
            table["at risk"], table["dropouts"] = (
                at_risk.map("{:,}".format),
                left.map("{:,}".format),
            )
            table["rate"] = (left / at_risk).map("{:.1%}".format).where(at_risk > 0, "-")
            table.loc[~events.modelled, ["at risk", "dropouts"]] = "-"
    title = textwrap.fill(f"Attendance ({'; '.join(choices)})" if choices else "Attendance", _WIDTH)
    return "\n".join(
        [title, table.rename_axis(columns=panel.visit_column).to_string(), *_reasons(fit)]
    )


def _reasons(fit: Fit) -> list[str]:
    response, panel = fit.model.response, fit.bound.panel
    leavers = np.logical_and(
        panel.due, np.arange(len(panel.due))[:, None] > last_marked(fit.bound.outcomes.seen)
    ).any(0)
    if not isinstance(response, Dropout) or response.reason is None or not leavers.any():
        return []
    reasons = panel.per_participant(response.reason)
    counts = {
        each: round(panel.tally(leavers & (reasons == each).to_numpy()))
        for each in reasons[leavers].dropna().unique()
    }
    kinds = (
        f"{each} {count:,} ({'dropout' if each in (response.informative or ()) else 'censored'})"
        for each, count in counts.items()
    )
    return [textwrap.fill(f"Reasons for leaving: {', '.join(kinds)}", _WIDTH)]


def _coefficients(fit: Fit) -> list[str]:
    table = _formatted(fit.tidy().set_index("term").rename_axis(None))
    table.loc[list(fit.fixed), "std. error"] = "fixed"
    means, split = fit.bound.outcome.coefficient_count, fit.bound.split
    direction = " (a positive coefficient makes leaving or being missed more likely)"
    parts = {
        f"Model of {fit.model.outcome.variable.text}, had everybody been seen": table.iloc[:means],
        "Variation (sigma and sd are standard deviations)": table.iloc[means:split, :-1],
        f"Response{direction * isinstance(fit.bound.response, BoundEvents)}": table.iloc[split:],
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
            "Unseen values were integrated out numerically. A finer rule changes the "
            f"log-likelihood by at most {max(check.llf_error, 1e-9):.0e} and no estimate by more "
            f"than {max(check.estimate_shift, 1e-9):.0e} standard errors."
        )
    elif fit.bound.dependence:
        notes.append("Unseen outcomes were summed or integrated out exactly.")
    return textwrap.fill(" ".join(notes), _WIDTH)
