"""The fit: set up, climb, search, check and report."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from selectlik.data.sampling import Sampling
from selectlik.engine.hosts import host_count
from selectlik.errors import require_positive
from selectlik.inference.assembly import Method, assemble
from selectlik.inference.diagnosis import Findings
from selectlik.inference.hardware import running
from selectlik.inference.priors import PriorSpec
from selectlik.inference.progress import progress_bar
from selectlik.inference.result import Fit
from selectlik.inference.starts import Setup, read_priors, set_up
from selectlik.inference.summits import MOST_STEPS, Expedition
from selectlik.model.data_problems import warn_of
from selectlik.model.pieces import bind_cohort
from selectlik.model.selection import SelectionModel
from selectlik.model.totals import Totals
from selectlik.numerics.precision import in_float64


@in_float64
def fit(
    model: SelectionModel,
    data: Any,
    *,
    fixed: Mapping[str, float] | None = None,
    start: Mapping[str, float] | None = None,
    priors: PriorSpec | None = None,
    freq_weights: str | None = None,
    sampling_weights: str | None = None,
    cluster: str | None = None,
    strata: str | None = None,
    fpc: str | None = None,
    robust: bool = False,
    reml: bool = False,
    information: str | None = None,
    max_iterations: int = MOST_STEPS,
    refinement: int = 0,
    progress: bool | None = None,
    device: str | None = None,
    precision: str = "float64",
    device_memory: float | None = None,
    checkpoint: str | os.PathLike | None = None,
) -> Fit:
    """Fit `model` by maximum likelihood to a long pandas, polars or Arrow table, or to `Files`.

    Args:
        fixed: Parameters to hold, by name and on the natural scale.
        start: Starting values for any parameters. The highest maximum found is returned, unless
            this sets a slope on an unseen outcome, which chooses the maximum that it leads to.
        priors: As for `sample`, but with no defaults. They penalise the likelihood (MAP).
        freq_weights: A column that says how many people each participant stands for.
        sampling_weights: A column of inverse probabilities of being sampled.
        cluster: A column of clusters, or of primary sampling units.
        strata: A column of the strata within which those were sampled.
        fpc: A column with each stratum's number of units in the population, or fraction sampled.
        robust: Use the sandwich covariance, as any of the four above does.
        reml: Maximise the restricted likelihood of a Gaussian outcome, as mmrm does.
        information: `"observed"`, or `"expected"` for the kind that mmrm, lme4 and glm print,
            gives large-sample standard errors and Wald intervals. By default a Gaussian outcome
            has small-sample errors, and an estimated dependence has profile intervals.
        max_iterations: The most optimiser steps in a climb to one maximum.
        refinement: How fine the first quadrature rule is. It is refined if it proves too coarse.
        progress: Whether a long fit shows a bar. By default, in a terminal or a notebook.
        device: `"cpu"` or `"gpu"`. The default is JAX's.
        precision: `"float32"` climbs in that precision, and finishes in float64.
        device_memory: The bytes to use on each device. Larger data stream through it.
        checkpoint: A file that records finished steps. The same call resumes from it.

    Each entry of the result's `problems` is also raised as a `SelectlikWarning`.
    """
    require_positive(max_iterations=max_iterations)
    sampling = Sampling(freq_weights, sampling_weights, cluster, strata, fpc, robust)
    with running(data, checkpoint, device=device, precision=precision, device_memory=device_memory):
        bound = bind_cohort(model, data, sampling)
        penalties = None if priors is None or priors == {} else read_priors(bound, priors, fixed)
        setup = set_up(bound, fixed, start, penalties)
        method = Method(information, reml, penalties)
        findings = _explore(setup, method.totals(setup, refinement), int(max_iterations), progress)
        result = replace(assemble(setup, findings, method), priors=dict(priors or {}))
        if host_count() > 1:
            # Its profiles need every process, and one alone may be asked to print it.
            result.summary()
    warn_of(result.problems, stacklevel=3)
    return result


def _explore(setup: Setup, totals: Totals, most_steps: int, progress: bool | None) -> Findings:
    with progress_bar("Fitting", progress, 3 + 2 * len(setup.dependence)) as bar:

        def report(steps: int, value: float) -> None:
            bar.set_postfix_str(f"log-likelihood {value:.2f}", refresh=False)
            bar.update(0)

        return Expedition(setup, most_steps, report, bar.update).run(totals)
