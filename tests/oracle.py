"""The likelihood written the slow, obvious way, sharing no code with the package."""

import itertools

import formulaic
import numpy as np
from scipy import integrate, optimize, special, stats

LOG_CDF = {
    "logit": special.log_expit,
    "probit": special.log_ndtr,
    "cloglog": lambda x: x if x < -40 else np.log(-np.expm1(-np.exp(min(x, 40)))),
}
LOG_SURVIVAL = {
    "logit": lambda x: special.log_expit(-x),
    "probit": lambda x: special.log_ndtr(-x),
    "cloglog": lambda x: -np.exp(x),
}


def log_mean_cdf(link, centre, slope):
    """log E F(centre + slope u) by adaptive quadrature on both sides of the mode."""

    def log_integrand(u):
        return LOG_CDF[link](centre + slope * u) - u * u / 2

    mode = optimize.minimize_scalar(lambda u: -log_integrand(u), bounds=(-80, 80)).x
    knee = -centre / slope if slope else mode
    cuts = np.unique(np.clip([-12, -1, 0, 1, 12, knee - mode], -12, 12)) + mode
    area = sum(
        integrate.quad(
            lambda u: np.exp(log_integrand(u) - log_integrand(mode)), a, b, epsabs=1e-13
        )[0]
        for a, b in itertools.pairwise(cuts)
    )
    return log_integrand(mode) + np.log(area) - np.log(2 * np.pi) / 2


def covariance(outcome, params, rows):
    """From the documented parameter names, for one participant's rows at visits 1, 2, ..."""
    tag = f"[{rows[outcome.group].iloc[0]}]" if outcome.group else ""

    def get(name):
        return params[f"outcome{tag}:{name}"]

    def correlation(i, j):
        if i == j:
            return 1.0
        match outcome.structure_name:
            case "unstructured":
                return get(f"corr[{i},{j}]")
            case "ar1":
                return get("rho") ** (j - i)
            case "compound_symmetry":
                return get("rho")
            case "toeplitz":
                return get(f"rho[lag {j - i}]")
            case "antedependence":
                return np.prod([get(f"rho[{k},{k + 1}]") for k in range(i, j)])
            case "exponential":
                times = rows[outcome.time or "visit"].to_numpy()
                return np.exp(-(times[j - 1] - times[i - 1]) / get("range"))
        return 0.0

    visits = range(1, len(rows) + 1)
    own_sigma = outcome.heterogeneous or outcome.structure_name == "unstructured"
    sigma = np.array([get(f"sigma[{t}]" if own_sigma else "sigma") for t in visits])
    matrix = np.outer(sigma, sigma) * [
        [correlation(*sorted((i, j))) for i in visits] for j in visits
    ]
    if outcome.measurement_error:
        matrix += get("sigma_error") ** 2 * np.eye(len(rows))
    if outcome.random:
        z = formulaic.model_matrix(outcome.random, rows)
        g = np.diag([get(f"sd[{name}]") ** 2 for name in z.columns])
        for (i, a), (j, b) in itertools.combinations(enumerate(z.columns), 2):
            g[i, j] = g[j, i] = get(f"corr[{a},{b}]") * np.sqrt(g[i, i] * g[j, j])
        matrix += z.to_numpy() @ g @ z.to_numpy().T
    return matrix


def contributions(model, frame, params, index=None, at=None, censored=()):
    """`frame` has a row for each due visit. index(rows, y, t) is linear in y; t counts from 0."""
    design = formulaic.model_matrix(model.outcome.formula.split("~")[1], frame)
    frame = frame.assign(mean=design.to_numpy() @ [params[f"outcome:{c}"] for c in design.columns])
    results = []
    for key, rows in frame.sort_values(["id", "visit"]).groupby("id"):
        y, mean = rows["y"].to_numpy(), rows["mean"].to_numpy()
        seen, matrix = ~np.isnan(y), covariance(model.outcome, params, rows)
        inner = matrix[np.ix_(seen, seen)]
        total = stats.multivariate_normal.logpdf(y[seen], mean[seen], inner) if seen.any() else 0
        gain = np.linalg.solve(inner, matrix[seen]).T
        expected, spread = mean + gain @ (y - mean)[seen], matrix - gain @ matrix[seen]
        for t in (range(1, len(y)) if at is None else at) if index else ():
            if t >= len(y):
                break
            if seen[t:].any():
                total += LOG_SURVIVAL[model.response.link](index(rows, y, t))
                continue
            if key not in censored:
                centre = index(rows, expected, t)
                slopes = np.array(
                    [index(rows, expected + step, t) - centre for step in np.eye(len(y))]
                )
                slope = np.sqrt(max(slopes @ spread @ slopes, 0))
                total += log_mean_cdf(model.response.link, centre, slope)
            break
        results.append(total)
    return np.array(results)


def diggle_kenward(params):
    """The index of `~ lag(y) + y`."""
    intercept, previous, current = (params[f"response:{n}"] for n in ("Intercept", "lag(y)", "y"))
    return lambda rows, y, t: intercept + previous * y[t - 1] + current * y[t]
