"""Results from established software. Each file here names the program that made it."""

import json
import re
from pathlib import Path

import numpy as np
import pytest


def case(name):
    return json.loads((Path(__file__).parent / f"{name}.json").read_text())


def in_r_names(series):
    def rename(name):
        term = re.sub(r"\[T\.(.*?)\]", r"\1", name.removeprefix("outcome:"))
        return term.replace("Intercept", "(Intercept)")

    return series.rename(rename)


def assert_matches(estimates, errors, reference, error_tolerance=1e-3):
    for name, error in reference["std_errors"].items():
        assert estimates[name] == pytest.approx(reference["estimates"][name], abs=0.01 * error), (
            name
        )
        assert errors[name] == pytest.approx(error, rel=error_tolerance), name


def products(fit, factors_by_name):
    """Estimates and delta-method errors of products of parameters, such as covariances."""
    estimates, errors = {}, {}
    for name, factors in factors_by_name.items():
        values = fit.params[factors].to_numpy()
        slopes = np.array([np.delete(values, k).prod() for k in range(len(values))])
        estimates[name] = values.prod()
        errors[name] = np.sqrt(slopes @ fit.cov_params().loc[factors, factors].to_numpy() @ slopes)
    return estimates, errors
