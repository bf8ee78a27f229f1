"""A posterior in words and tables."""

import textwrap
from typing import TYPE_CHECKING, Any

import pandas as pd

from selectlik.inference.description import attendance_text, model_entries, parameter_sections
from selectlik.inference.layout import WIDTH, Text, entries_text, number_text, problems_text
from selectlik.inference.priors import prior_label, prior_text

if TYPE_CHECKING:
    from selectlik.inference.posterior import Posterior

_HEADINGS = {"estimate": "mean", "std_error": "SD", "conf_low": "95% low", "conf_high": "95% high"}
_MIXING = {
    "r_hat": ("R-hat", ".3f"),
    "ess_bulk": ("bulk ESS", ".0f"),
    "ess_tail": ("tail ESS", ".0f"),
}


def summarise(posterior: Posterior) -> Text:
    chains, draws, _ = posterior.thetas.shape
    diverged = posterior.sample_stats["diverging"].sum()
    sampler = f"{chains} chains of {draws:,} draws; {diverged:,} diverged"
    entries = {"Sampler": sampler, "Converged": "yes" if posterior.converged else "NO"}
    entries["Ran on"] = str(posterior.hardware)
    sections = [
        f"Selection model, {'PRIOR' if posterior.prior_only else 'posterior'} sampled by NUTS",
        problems_text(posterior.problems),
        entries_text(model_entries(posterior.bound, posterior.assumptions) | entries),
        attendance_text(posterior.bound),
        *_parameters(posterior),
        priors_text(posterior.priors, posterior.defaults),
    ]
    return Text("\n\n".join(filter(None, sections)))


def _parameters(posterior: Posterior) -> list[str]:
    table = pd.concat([posterior.tidy().set_index("term").rename_axis(None), posterior.derived()])
    shown = table[list(_HEADINGS)].map(number_text).rename(columns=_HEADINGS)
    for column, (heading, layout) in _MIXING.items():
        shown[heading] = [
            "" if pd.isna(value) else format(value, layout) for value in table[column]
        ]
    shown.loc[list(posterior.fixed), "SD"] = "fixed"
    parts = {title: shown.iloc[span] for title, span in parameter_sections(posterior.bound).items()}
    return [f"{title}\n{part.to_string()}" for title, part in parts.items() if len(part)]


def priors_text(priors: dict[Any, Any], defaults: tuple[str, ...] = ()) -> str:
    lines = [
        f"{prior_label(key)} ~ {prior_text(prior)}{' (default)' * (key in defaults)}"
        for key, prior in priors.items()
    ]
    if uniform := [name for name in defaults if name not in priors]:
        lines.append(f"{', '.join(uniform)} ~ uniform over valid values (default)")
    wrapped = (textwrap.fill(line, WIDTH, subsequent_indent="    ") for line in lines)
    return "\n".join(["Priors", *wrapped]) if lines else ""
