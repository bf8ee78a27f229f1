"""Measurements, each run in a process of its own so that it compiles from nothing.

python -m benchmarks.cases NAME SIZE prints one as JSON.
"""

import json
import resource
import sys
import time
import warnings

import jax
import numpy as np
import pandas as pd

import selectlik as sl
from benchmarks import plain_jax, workloads

MEAN = "y ~ (base + arm) * C(visit)"
DROPOUT = sl.SelectionModel(sl.Gaussian(MEAN), sl.Dropout("~ lag(y) + y"), id="id", visit="visit")
IGNORABLE = sl.SelectionModel(sl.Gaussian(MEAN), sl.Ignorable(), id="id", visit="visit")


def _timed_fit(model: sl.SelectionModel, frame: pd.DataFrame) -> tuple[float, sl.Fit]:
    start = time.perf_counter()
    fit = sl.fit(model, frame)
    seconds = time.perf_counter() - start
    assert fit.converged
    return seconds, fit


def _peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def plain(size: int) -> dict:
    frame = workloads.dropout(size)
    value = plain_jax.loglik(plain_jax.parameters(6), *plain_jax.arrays(frame))
    return {"seconds": plain_jax.gradient_seconds(frame), "value": float(value)}


def gradient(size: int) -> dict:
    """At the plain baseline's parameters, through the interface that users differentiate."""
    loglik = sl.log_likelihood(DROPOUT, workloads.dropout(size))
    theta = np.concatenate([np.zeros(len(loglik.names) - 3), plain_jax.parameters(6)[2]])
    evaluate = jax.jit(lambda own, at: jax.value_and_grad(own)(at))
    hessian = jax.jit(lambda own, at: jax.hessian(own)(at))
    many = jax.jit(lambda own, at: jax.vmap(jax.value_and_grad(own))(at))
    return {
        "seconds": plain_jax.best_seconds(lambda: evaluate(loglik, theta), 10),
        "value": float(evaluate(loglik, theta)[0]),
        "hessian_seconds": plain_jax.best_seconds(lambda: hessian(loglik, theta)),
        "vmap_seconds_each": plain_jax.best_seconds(lambda: many(loglik, np.tile(theta, (8, 1))))
        / 8,
    }


def first_fit(size: int) -> dict:
    """The memory is the peak less the frame, so it includes Python, JAX and the compiler."""
    frame = workloads.dropout(size)
    seconds, _ = _timed_fit(DROPOUT, frame)
    return {"seconds": seconds, "bytes": _peak_bytes() - int(frame.memory_usage().sum())}


def ignorable_fit(size: int) -> dict:
    frame = workloads.dropout(size)
    runs = [_timed_fit(IGNORABLE, frame) for _ in range(4)]
    return {"seconds": min(seconds for seconds, _ in runs[1:]), "value": runs[0][1].llf}


def refits(size: int) -> dict:
    """Each on new data of a new size, after one fit that compiles."""
    _timed_fit(DROPOUT, workloads.dropout(size))
    compilations = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, _, **__: compilations.append(event) if "compile" in event else None
    )
    frames = [workloads.dropout(size + 5 * k, seed=100 + k) for k in range(-10, 11)]
    seconds = [_timed_fit(DROPOUT, frame)[0] for frame in frames]
    return {"seconds": float(np.median(seconds)), "compilations": len(compilations)}


if __name__ == "__main__":
    warnings.simplefilter("ignore", sl.SelectlikWarning)
    print(json.dumps(globals()[sys.argv[1]](int(sys.argv[2]))))
