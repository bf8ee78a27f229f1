"""Data with known truths, drawn with NumPy alone so that no fault is shared with the fits."""

import numpy as np
import pandas as pd
from numpy.random import Generator

from validation.tables import long_frame

PARTICIPANTS = 1000
VISITS = np.arange(1, 5)


def _happens(rng: Generator, log_odds: np.ndarray) -> np.ndarray:
    return rng.logistic(size=log_odds.shape) < log_odds


def _correlated(rng: Generator, error: np.ndarray, rho: float) -> np.ndarray:
    return rho * error + np.sqrt(1 - rho**2) * rng.normal(size=error.shape)


def _after_dropout(rng: Generator, y: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
    """`log_odds` of leaving are for the second visit onwards."""
    gone = np.logical_or.accumulate(_happens(rng, log_odds), axis=1)
    return np.column_stack([y[:, 0], np.where(gone, np.nan, y[:, 1:])])


def _complete_trial(rng: Generator, shocks: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """At visit 4 the control arm's mean is 0 and the effect is -0.5."""
    base, arm = rng.normal(size=len(shocks)), rng.integers(2, size=len(shocks))
    sd = np.array([1.0, 1.1, 1.2, 1.3])
    root = np.linalg.cholesky(np.outer(sd, sd) * 0.6 ** abs(VISITS - VISITS[:, None]))
    y = 0.5 * base[:, None] - 0.5 * np.outer(arm, VISITS / 4) + shocks @ root.T
    return y, {"base": base, "arm": arm}


def _trial(rng: Generator, shocks: np.ndarray, previous: float, current: float) -> pd.DataFrame:
    y, covariates = _complete_trial(rng, shocks)
    log_odds = -2 + previous * y[:, :-1] + current * y[:, 1:]
    return long_frame(_after_dropout(rng, y, log_odds), **covariates)


def dropout(rng: Generator) -> pd.DataFrame:
    return _trial(rng, rng.normal(size=(PARTICIPANTS, 4)), previous=-0.3, current=0.8)


def small_trial(rng: Generator) -> pd.DataFrame:
    """Twelve in each arm, no effect, and dropout that depends on the previous value."""
    y, covariates = _complete_trial(rng, rng.normal(size=(24, 4)))
    y += 0.5 * np.outer(covariates["arm"], VISITS / 4)
    seen = _after_dropout(rng, y, -2.5 + 0.5 * y[:, :-1])
    return long_frame(seen, base=covariates["base"], arm=np.arange(24) % 2)


def gaussian_gaps(rng: Generator) -> pd.DataFrame:
    """Everybody is seen at the first visit, and may miss any of the others and return."""
    y, covariates = _complete_trial(rng, rng.normal(size=(PARTICIPANTS, 4)))
    missed = _happens(rng, -1.5 + 0.6 * y) & (VISITS > 1)
    return long_frame(np.where(missed, np.nan, y), **covariates)


def skewed(rng: Generator) -> pd.DataFrame:
    """Missing at random, with gamma shocks of mean 0, variance 1 and skewness 1."""
    shocks = (rng.gamma(4, size=(PARTICIPANTS, 4)) - 4) / 2
    return _trial(rng, shocks, previous=0.5, current=0.0)


def shared_effect(rng: Generator) -> pd.DataFrame:
    arm = rng.integers(2, size=PARTICIPANTS)
    level, trend = rng.normal(size=(2, PARTICIPANTS, 1)) * np.array([1.0, 0.5])[:, None, None]
    slope = 0.2 - 0.3 * arm[:, None] + trend
    y = level + slope * (VISITS - 1) + rng.normal(scale=0.7, size=(PARTICIPANTS, 4))
    seen = _after_dropout(rng, y, np.tile(-2 + 1.5 * trend, 3))
    return long_frame(seen, arm=arm).assign(time=lambda frame: frame["visit"] - 1)


def binary_gaps(rng: Generator) -> pd.DataFrame:
    x, arm = rng.normal(size=PARTICIPANTS), rng.integers(2, size=PARTICIPANTS)
    states = [base := rng.integers(2, size=PARTICIPANTS)]
    for _ in VISITS:
        states.append(_happens(rng, -0.5 + x - 0.6 * arm + 1.2 * states[-1]) * 1)
    y = np.column_stack(states[1:])
    return long_frame(np.where(_happens(rng, -2.0 + 1.2 * y), np.nan, y), x=x, arm=arm, base=base)


def heckman(rng: Generator) -> pd.DataFrame:
    x, z, u = rng.normal(size=(3, PARTICIPANTS))
    y = 1 + 0.5 * x + _correlated(rng, u, 0.5)
    return pd.DataFrame({"x": x, "z": z, "y": np.where(0.4 + 0.6 * x + z + u > 0, y, np.nan)})


def treatment_choice(rng: Generator) -> pd.DataFrame:
    """The average treatment effect is 1."""
    x, z, u = rng.normal(size=(3, PARTICIPANTS))
    treated = 0.5 * x + z + u > 0
    without = 0.5 * x + _correlated(rng, u, 0.3)
    under = 1 + 0.8 * x + 1.2 * _correlated(rng, u, 0.6)
    y = np.where(treated, under, without)
    return pd.DataFrame({"x": x, "z": z, "treated": treated * 1, "y": y})


def _line(rng: Generator, size: int) -> pd.DataFrame:
    x, error = rng.normal(size=(2, size))
    return pd.DataFrame({"x": x, "y": 0.5 + 0.8 * x + error})


def censored(rng: Generator) -> pd.DataFrame:
    return _line(rng, PARTICIPANTS).assign(y=lambda frame: frame["y"].clip(lower=0))


def truncated(rng: Generator) -> pd.DataFrame:
    return _line(rng, 3 * PARTICIPANTS).query("y > 0").head(PARTICIPANTS)


def survey(rng: Generator) -> pd.DataFrame:
    """The population's mean is 1: a fifth are in a stratum with x about 1, the rest about -0.25.

    The strata are sampled equally, 40 clusters of 15 from each. Clusters share part of x and
    of the outcome's error, whose total stays standard normal.
    """
    cluster = np.arange(80).repeat(15)
    small = cluster < 40
    shared_x, shared_error = rng.normal(size=(2, 80))[:, cluster]
    x = np.where(small, 1, -0.25) + _correlated(rng, shared_x, 0.4)
    error, z = _correlated(rng, shared_error, 0.4), rng.normal(size=len(cluster))
    responds = 0.6 + 0.4 * x + z + _correlated(rng, error, 0.5) > 0
    design = {"cluster": cluster, "stratum": small * 1, "weight": np.where(small, 1.0, 4.0)}
    y = np.where(responds, 1 + 0.5 * x + error, np.nan)
    return pd.DataFrame({**design, "x": x, "z": z, "y": y})
