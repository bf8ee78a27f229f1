"""Adaptive subdivision, on integrands whose integrals are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats
from scipy import special

from selectlik.marginalization.subdivision import log_subdivided_integral

norm = stats.norm.logpdf


def mixture(u, means, sds):
    terms = norm(u, np.array(means)[:, None], np.array(sds)[:, None])
    return jax.nn.logsumexp(terms, 0) - np.log(len(means))


#: Each log integrand, and its integral.
INTEGRANDS = {
    "normal": (norm, 1),
    "cauchy": (stats.cauchy.logpdf, 1),
    "far away": (lambda u: norm(u, 3000, 2), 1),
    "wide": (lambda u: norm(u, 0, 500), 1),
    "narrow modes": (lambda u: mixture(u, [-1.3, 0.2, 2.1], [1e-4, 1e-3, 1e-5]), 1),
    "far modes": (lambda u: mixture(u, [-40, 0, 90], [1, 1, 1]), 1),
    "spike on a slab": (lambda u: mixture(u, [0, 0.7], [1, 0.003]), 1),
    "underflow": (lambda u: jnp.log(jnp.exp(norm(u, -1, 4e-4)) + jnp.exp(norm(u, 1, 0.1))), 2),
    "cusps": (lambda u: jnp.logaddexp(*(stats.laplace.logpdf(u, k, 1e-4) for k in (-1, 1))), 2),
    "step": (lambda u: norm(u) + jnp.log(jnp.where(u > 0, 0.8, 0.1)), 0.45),
    "window": (
        lambda u: norm(u) + jnp.log(jnp.abs(u - 1) < 0.01),
        special.ndtr(1.01) - special.ndtr(0.99),
    ),
    "far tail": (lambda u: norm(u) + jnp.log(u > 9), special.ndtr(-9)),
    "staircase": (
        lambda u: norm(u) + jnp.log(jnp.clip(jnp.floor(2 * u) + 5, 0, 10)),
        special.ndtr(-np.arange(-4, 6) / 2).sum(),
    ),
    "steep logistic": (lambda u: norm(u) + jax.nn.log_sigmoid(500 * u), 0.5),
    "uniform": (lambda u: stats.uniform.logpdf(u, -0.3, 1.1), 1),
    "beta": (lambda u: stats.beta.logpdf(u, 1.5, 2.5), 1),
    "not a number outside": (lambda u: jnp.log(u) - u, 1),
    "nowhere": (lambda u: jnp.log(0 * u), 0),
}


@jax.jit(static_argnums=1)
def integral(case, refinement):
    functions = [function for function, _ in INTEGRANDS.values()]
    return jnp.exp(
        log_subdivided_integral(lambda u: jax.lax.switch(case, functions, u[0]), refinement)
    )


@pytest.mark.parametrize("name", INTEGRANDS)
def test_integral(name, x64):
    found = integral(list(INTEGRANDS).index(name), 1)
    assert found == pytest.approx(INTEGRANDS[name][1], rel=1e-7, abs=0)
