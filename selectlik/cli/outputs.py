"""What the commands write."""

import dataclasses
import json
import math
from pathlib import Path
from typing import Any

import pandas as pd

from selectlik.analysis.sensitivity_result import Sensitivity
from selectlik.analysis.sources import Source
from selectlik.data.files import write_atomically
from selectlik.inference import Posterior
from selectlik.inference.priors import prior_label, prior_text
from selectlik.inference.summary import estimand_text

Estimands = list[tuple[str, pd.DataFrame]]


def titled(fit: Source, estimands: Estimands) -> dict[str, pd.DataFrame]:
    outcome, found = fit.model.outcome.variable.text, {}
    titles = {
        "means": f"Means of {outcome} for the whole cohort",
        "contrast": f"Contrast of {outcome} for the whole cohort",
        "treatment_effects": f"Effects of treatment on {outcome}",
        "survey_total": "Design-based total",
        "survey_mean": "Design-based mean",
    }
    for k, (kind, table) in enumerate(estimands):
        place = [own for own, _ in estimands[: k + 1]].count(kind)
        found[titles[kind] + f" ({place})" * (place > 1)] = table
    return found


def summary_of(result: Source | Sensitivity, estimands: Estimands) -> str:
    if isinstance(result, Sensitivity):
        return result.summary()
    tables = (f"{title}\n{estimand_text(own)}" for title, own in titled(result, estimands).items())
    return "\n\n".join([result.summary(), *tables])


def _of_grid(result: Sensitivity) -> dict[str, Any]:
    tables = {"table": result.table, "tipping": result.tipping, "worst_case": result.worst_case}
    names = ["conclusion", "estimand", "null", "at_random", "estimate_range", "interval_union"]
    names += ["primary", "note", "held"]
    return {
        "converged": result.converged,
        "sensitivity": {name: getattr(result, name) for name in (*names, "problems")}
        | {name: None if own is None else own.to_dict("records") for name, own in tables.items()},
    }


def _particulars(fit: Source) -> dict[str, Any]:
    if isinstance(fit, Posterior):
        return {
            "llf": None,
            "mixing": fit.mixing.to_dict("index"),
            "divergences": int(fit.sample_stats["diverging"].sum()),
        }
    return {
        "llf": fit.llf,
        "information": fit.information,
        "intervals": fit.tidy()
        .set_index("term")
        .drop(columns=["estimate", "std_error"])
        .to_dict("index"),
        "aic": fit.aic,
        "bic": fit.bic,
        "df": fit.df,
        "integration": fit.integration and dataclasses.asdict(fit.integration),
        "rho_test": fit.rho_test and dataclasses.asdict(fit.rho_test),
        "two_step": None if fit.two_step is None else fit.two_step.to_dict("index"),
    }


def write_results(
    folder: Path, result: Source | Sensitivity, estimands: Estimands, origin: dict
) -> None:
    fit = result.mar if isinstance(result, Sensitivity) else result
    results = _particulars(fit) | {
        "converged": fit.converged,
        "problems": fit.problems,
        "assumptions": dataclasses.asdict(fit.assumptions),
        "nobs": fit.nobs,
        "hardware": dataclasses.asdict(fit.hardware),
        "params": fit.params.to_dict(),
        "bse": fit.bse.to_dict(),
        "fixed": fit.fixed,
        "derived": fit.derived().to_dict("index"),
        "priors": {prior_label(key): prior_text(each) for key, each in fit.priors.items()},
        "estimands": [
            {"kind": kind, "rows": table.to_dict("records")} for kind, table in estimands
        ],
    }
    if isinstance(result, Sensitivity):
        results |= _of_grid(result)
    write_json(folder / "results.json", results | origin)
    _write_text(folder / "summary.txt", summary_of(result, estimands))


def write_json(path: Path, content: dict) -> None:
    _write_text(path, json.dumps(_finite(content), indent=2, ensure_ascii=False, default=str))


def _write_text(path: Path, text: str) -> None:
    with write_atomically(path) as draft:
        draft.write_text(text + "\n", encoding="utf-8")


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
