"""Measurements, each run in a process of its own so that it compiles from nothing.

python -m benchmarks.cases CASE WORKLOAD SIZE prints one as JSON.
"""

import json
import os
import resource
import sys
import time
import timeit
import warnings
from dataclasses import replace
from typing import Any

import jax
import numpy as np

import selectlik as sl
from benchmarks import plain_jax, stan
from benchmarks.catalogue import VARIANTS, WORKLOADS, Workload
from selectlik.engine.machine import machine, using
from selectlik.inference.assembly import Method
from selectlik.inference.refits import Refitter
from selectlik.model.binding import bind


def _timed_fit(model: sl.SelectionModel, frame: Any, **options: Any) -> tuple[float, sl.Fit]:
    start = time.perf_counter()
    fit = sl.fit(model, frame, **options)
    seconds = time.perf_counter() - start
    assert fit.converged or "boundary" in fit.problems
    return seconds, fit


def _peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def plain(work: Workload, size: int) -> dict:
    frame = work.cohort(size)
    value = plain_jax.loglik(plain_jax.parameters(6), *plain_jax.arrays(frame))
    return {"seconds": plain_jax.gradient_seconds(frame), "value": float(value)}


def gradient(work: Workload, size: int) -> dict:
    """Through the interface that users differentiate. `value` is at the plain baseline's point."""
    loglik = sl.log_likelihood(work.model, work.cohort(size))
    theta = np.append(loglik.start[: -len(work.psi)], work.psi)
    evaluate = jax.jit(lambda own, at: jax.value_and_grad(own)(at))
    return {
        "seconds": plain_jax.best_seconds(lambda: evaluate(loglik, theta), 8),
        "value": float(evaluate(loglik, np.append(0 * theta[: -len(work.psi)], work.psi))[0]),
    }


def first_fit(work: Workload, size: int) -> dict:
    """The memory is the peak less the frame, so it includes Python, JAX and the compiler."""
    frame = work.cohort(size)
    seconds, fit = _timed_fit(work.model, frame)
    beyond = _peak_bytes() - int(frame.memory_usage().sum())
    return {"seconds": seconds, "bytes": beyond, "value": fit.llf}


def compiled_fit(work: Workload, size: int) -> dict:
    frame = work.cohort(size)
    value = _timed_fit(work.model, frame)[1].llf
    return {"seconds": min(_timed_fit(work.model, frame)[0] for _ in range(3)), "value": value}


def stages(work: Workload, size: int) -> dict:
    """A first fit and a compiled one, then the parts of that by themselves."""
    frame, model = work.cohort(size), work.model
    first, fit = _timed_fit(model, frame)
    beyond = _peak_bytes() - int(frame.memory_usage().sum())
    times = [_timed_fit(model, frame)[0]]
    while sum(times) < 1:
        times.append(_timed_fit(model, frame)[0])
    with using(machine()):
        start = time.perf_counter()
        surface = Refitter.of(bind(model, frame), {}, Method(), fit.refinement).surface
        preparation = time.perf_counter() - start
    repeats = 5 if size <= 10_000 else 2
    return {
        "preparation": preparation,
        "compilation": first - min(times),
        "gradient": min(timeit.repeat(lambda: surface.probe(fit.theta), number=1, repeat=repeats)),
        "errors": min(timeit.repeat(lambda: surface.inspect(fit.theta), number=1, repeat=repeats)),
        "seconds": min(times),
        "bytes": beyond,
        "value": fit.llf,
        "other_maxima": [value for value, _ in fit.other_maxima],
        "boundary": "boundary" in fit.problems,
    }


def float32(work: Workload, size: int) -> dict:
    """The errors at the maximum, and the time of a compiled fit."""
    frame = work.cohort(size)
    fits = {
        each: [_timed_fit(work.model, frame, precision=each) for _ in range(2)][-1]
        for each in ("float64", "float32")
    }
    exact, rough = fits["float64"][1], fits["float32"][1]
    loglik = sl.log_likelihood(work.model, frame, precision="float32")
    return {
        "seconds": fits["float32"][0],
        "float64": fits["float64"][0],
        "value_error": abs(float(loglik(loglik.unconstrain(exact.params))) / exact.llf - 1),
        "unfinished": rough.hardware.float32_error,
        "finished": float(((rough.params - exact.params) / exact.bse).abs().max()),
    }


def from_files(work: Workload, size: int) -> dict:
    """Of the Parquet files in $COHORT, as one of $PROCESSES if that is set."""
    if "PROCESSES" in os.environ:
        number = int(os.environ["PROCESS"])
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[number]])
        sl.connect(os.environ["COORDINATOR"], int(os.environ["PROCESSES"]), number)
    files = sl.Files(os.environ["COHORT"])
    first, value = (found := _timed_fit(work.model, files))[0], found[1].llf
    peak = _peak_bytes()
    del found
    seconds = _timed_fit(work.model, files)[0]
    return {"first": first, "seconds": seconds, "bytes": peak, "value": value}


def bootstrap(work: Workload, size: int) -> dict:
    """1,000 replicates with their standard errors, once compiled."""
    fit = sl.fit(work.model, work.cohort(size))
    sl.bootstrap(fit, 2)
    start = time.perf_counter()
    converged = int(sl.bootstrap(fit, 1000).verdicts["converged"].sum())
    return {"seconds": time.perf_counter() - start, "converged": converged}


def refits(work: Workload, size: int) -> dict:
    """Each on new data of a new size, after one fit that compiles."""
    _timed_fit(work.model, work.cohort(size))
    compilations = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, _, **__: compilations.append(event) if "compile" in event else None
    )
    frames = [work.cohort(size + 5 * k, seed=100 + k) for k in range(-10, 11)]
    seconds = [_timed_fit(work.model, frame)[0] for frame in frames]
    return {"seconds": float(np.median(seconds)), "compilations": len(compilations)}


def grid(work: Workload, size: int) -> dict:
    """After the first fit: 21 points, or 21 by 21 if each arm has its own slope."""
    frame, slopes = work.cohort(size), np.linspace(-1, 1, 21)
    first, fit = _timed_fit(work.model, frame)
    axes = {name: slopes for name in fit.params.index if name.endswith(":y")}
    start = time.perf_counter()
    assert sl.sensitivity(work.model, frame, axes, contrast="arm").converged
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "first_fit": first, "fit": _timed_fit(work.model, frame)[0]}


def posterior(work: Workload, size: int) -> dict:
    """Under the Stan program's priors, with a chain for each of two cores.

    `seconds` is the sampling alone: the difference that more draws make, once compiled.
    """
    from numpyro import distributions

    kinds = {"outcome:C": distributions.Normal(0, 5), "outcome:s": distributions.HalfNormal(5)}
    kinds["response"] = distributions.Normal(0, 2.5)
    priors = {
        name: own for name in stan.names() for kind, own in kinds.items() if name.startswith(kind)
    }
    model = replace(work.model, outcome=sl.Gaussian("y ~ 0 + C(visit) + C(visit):(base + arm)"))
    frame, times = work.cohort(size), []
    for draws in (1000, 8, 1008):
        start = time.perf_counter()
        found = sl.sample(model, frame, priors=priors, chains=2, draws=draws)
        times.append(time.perf_counter() - start)
    values = np.stack([found.draws[name] for name in stan.names()], -1)[:, :1000]
    timing = {"cold": times[0], "seconds": times[2] - times[1]}
    return stan.summary_of(values) | timing | {"draws": values.reshape(2000, -1).tolist()}


def imputations(work: Workload, size: int) -> dict:
    """Fifty frames from a fit, with the compilation."""
    fit = sl.fit(work.model, work.cohort(size))
    start = time.perf_counter()
    assert all(frame["y"].notna().all() for frame in sl.impute(fit, 50))
    return {"seconds": time.perf_counter() - start}


if __name__ == "__main__":
    warnings.simplefilter("ignore", sl.SelectlikWarning)
    case, workload, count = sys.argv[1:]
    print(json.dumps(globals()[case]((WORKLOADS | VARIANTS)[workload], int(count))))
