"""Run a design: a row for each replicate, analysis and estimand."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import selectlik as sl
from validation.simulation.designs import Design

FIGURES = ["estimate", "std_error", "conf_low", "conf_high"]


def _replicate(design: Design, number: int) -> Iterator[dict[str, Any]]:
    """Each has its own stream, so a short run repeats the start of a long one."""
    frame = design.draw(np.random.default_rng([design.seed, number]))
    for label, analysis in design.analyses.items():
        fit = analysis.fit(frame)
        verdict = {"converged": fit.converged, "problems": " ".join(fit.problems)}
        for estimand in design.estimands:
            if (row := estimand.read(fit)) is not None:
                keys = {"replicate": number, "analysis": label, "estimand": estimand.label}
                yield {**keys, "truth": estimand.truth, **row[FIGURES], **verdict}


def run(design: Design, replicates: int) -> pd.DataFrame:
    """An error stops the study, so that no replicate is lost in silence."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sl.SelectlikWarning)  # The problems are recorded instead.
        return pd.DataFrame(row for k in range(replicates) for row in _replicate(design, k))
