import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest

from selectlik.marginalization.smoothed_link import log_smoothed_link
from selectlik.numerics import constraints
from selectlik.numerics.anchors import anchors_of, positions_among
from selectlik.numerics.linalg import inverse_and_logdet, triangle
from selectlik.numerics.links import LINKS
from selectlik.numerics.quadrature import link_rule
from selectlik.numerics.special import log_expit, log_ndtr
from tests import oracle

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize(
    ("ours", "exact"),
    [
        (log_ndtr, lambda x: mpmath.log(mpmath.ncdf(x))),
        (log_expit, lambda x: -mpmath.log1p(mpmath.exp(-x))),
    ],
)
def test_log_probabilities_and_two_derivatives_into_the_tails(ours, exact):
    points = np.array([-1e4, -700, -40, -26.6, -20.01, -19.99, -10, -1, 0, 0.3, 5, 40])
    for order in range(3):
        with mpmath.workdps(60):
            expected = [float(mpmath.diff(exact, mpmath.mpf(x), order)) for x in points]
        np.testing.assert_allclose(
            jax.jit(jax.vmap(ours))(points), expected, rtol=1e-10, atol=1e-15
        )
        ours = jax.grad(ours)


@pytest.mark.parametrize("name", ["logit", "cloglog"])
def test_smoothed_link_at_any_slope_and_in_the_tails(name):
    link = LINKS[name]
    cases = np.array(
        [
            (centre, slope)
            for slope in (0, 0.1, 0.5, 0.51, 1, 1.01, 2, 3, 5, 10, 30)
            for centre in (-1500, -0.51 * slope**2, -0.49 * slope**2, -40, -8, -2, 0, 1, 4, 50)
        ]
    )
    each = jax.vmap(lambda c, s: log_smoothed_link(link, link_rule(link, 0), c, s * s))
    expected = [oracle.log_mean_cdf(name, *each) for each in cases]
    np.testing.assert_allclose(jax.jit(each)(*cases.T), expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    "constraint",
    [
        constraints.Positive(3),
        constraints.Correlation(2, lowest=-1 / 3),
        constraints.CorrelationMatrix.of(5),
        constraints.Autocorrelations(6),
    ],
)
def test_constraints_invert_and_stay_in_range(constraint):
    free = np.random.default_rng(0).normal(size=constraint.size)
    natural = np.asarray(constraint.constrain(jnp.asarray(free)))
    assert ((constraint.bounds[0] < natural) & (natural < constraint.bounds[1])).all()
    np.testing.assert_allclose(constraint.unconstrain(natural), free, atol=1e-9)


def test_inverse_and_logdet():
    root = np.random.default_rng(0).normal(size=(7, 9))
    inverse, logdet = inverse_and_logdet(root @ root.T)
    np.testing.assert_allclose(inverse, np.linalg.inv(root @ root.T), rtol=1e-10)
    assert logdet == pytest.approx(np.linalg.slogdet(root @ root.T)[1])
    assert np.isnan(inverse_and_logdet(-np.eye(2))[1])


@pytest.mark.parametrize("count", [1, 3, 5000])
def test_anchors_keep_moments_and_rebuild_points(count):
    rng = np.random.default_rng(0)
    year = rng.integers(2000, 2020, count) * 1.0
    points = np.array([rng.normal(size=count), 0 * year, 0 * year + 1, year, year**2, 2 * year])
    anchors = anchors_of(points)
    np.testing.assert_allclose(
        anchors @ anchors.T / 7, points @ points.T / count, atol=1e-9, rtol=1e-10
    )
    positions = positions_among(anchors, points)
    np.testing.assert_allclose(anchors @ positions, points, rtol=1e-12, atol=1e-12)
    np.testing.assert_allclose(positions.sum(0), 1, rtol=1e-11)
    np.testing.assert_allclose(triangle(points).T @ triangle(points), points @ points.T, rtol=1e-10)
