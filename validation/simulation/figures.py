"""Bias, coverage and convergence, from the rows of a design's replicates."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from validation.pages import markdown, software
from validation.simulation.designs import DESIGNS, SELECTION

COVERAGE, CONVERGENCE = (93.5, 96.5), 99.0


def performance(rows: pd.DataFrame) -> pd.DataFrame:
    """No replicate is left out: one that did not converge, or has no interval, does not cover."""
    inside = rows["truth"].between(rows["conf_low"], rows["conf_high"])
    rows = rows.assign(error=rows["estimate"] - rows["truth"], covers=inside & rows["converged"])
    groups = rows.groupby(["estimand", "truth", "analysis"], sort=False)
    table = {
        "bias": groups["error"].agg(lambda errors: errors.mean(skipna=False)),
        "bias_error": groups["error"].sem(),
        "spread": groups["error"].std(),
        "std_error": np.sqrt(groups["std_error"].agg(lambda errors: (errors**2).mean())),
        "coverage": 100 * groups["covers"].sum() / groups.size(),
    }
    return pd.DataFrame(table).loc[rows["estimand"].unique()].reset_index()


def _details(rows: pd.DataFrame) -> pd.DataFrame:
    table = performance(rows)
    first = ~table["estimand"].duplicated()
    columns = {
        "Estimand": table["estimand"].where(first, ""),
        "Truth": table["truth"].map("{:g}".format).where(first, ""),
        "Analysis": table["analysis"],
        "Bias (its error)": map(
            "{:z.3f} ({:.3f})".format, table["bias"], table["bias_error"], strict=True
        ),
        "SD": table["spread"].map("{:.3f}".format),
        "Standard error": table["std_error"].map("{:.3f}".format),
        "Coverage": table["coverage"].map("{:.1f}%".format),
    }
    return pd.DataFrame({name: list(column) for name, column in columns.items()})


def _overview(name: str, rows: pd.DataFrame) -> dict[str, str]:
    design, own = DESIGNS[name], rows[rows["analysis"] == SELECTION]
    fits, coverage = own.drop_duplicates("replicate"), performance(own)["coverage"]
    converged = 100 * fits["converged"].sum() / len(fits)
    problems = fits["problems"].str.split().explode().value_counts()
    met = coverage.between(*COVERAGE).all() and converged >= CONVERGENCE
    return {
        "Design": design.title,
        "Replicates": f"{len(fits):,}",
        "Converged": f"{converged:.1f}%",
        "Coverage": ", ".join(f"{each:.1f}%" for each in coverage),
        "As expected": ("yes" if met else "**no**") if design.right_model else "does not apply",
        "Fits with a problem": ", ".join(f"`{k}` {n}" for k, n in problems.items()) or "none",
    }


def figures(results: Mapping[str, pd.DataFrame]) -> str:
    overview = pd.DataFrame(_overview(name, rows) for name, rows in results.items())
    parts = [f"The default intervals, with {software()}:", markdown(overview)]
    for name, rows in results.items():
        parts += [f"### {DESIGNS[name].title}", markdown(_details(rows))]
    return "\n\n".join(parts)
