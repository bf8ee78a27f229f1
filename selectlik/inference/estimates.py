"""From the unconstrained maximum to the quantities that users read."""

import jax
import numpy as np
import pandas as pd

from selectlik.engine.programs import jit
from selectlik.inference.uncertainty import Uncertainty
from selectlik.model.binding import BoundModel
from selectlik.model.parameters import NaturalMap
from selectlik.outcomes.bound_gaussian import BoundGaussian
from selectlik.outcomes.gaussian_kernel import GaussianKernel, Timing


@jit(static_argnums=0)
def _describe(
    split: int,
    natural: NaturalMap,
    gaussian: tuple[GaussianKernel, Timing] | None,
    theta: jax.Array,
) -> tuple:
    def described(theta: jax.Array) -> tuple:
        matrices = gaussian[0].matrices(theta[:split], gaussian[1]) if gaussian else None
        return ((natural(theta), matrices),) * 2

    return jax.jacfwd(described, has_aux=True)(theta)


def describe(bound: BoundModel, theta: np.ndarray) -> tuple:
    """(Jacobians, values) of the natural parameters and of a Gaussian outcome's covariances."""
    outcome = bound.outcome
    gaussian = None
    if isinstance(outcome, BoundGaussian):
        timing = bound.pieces.typical_timing(bound) if bound.pieces else outcome.typical_timing()
        gaussian = outcome.kernel(), timing
    return jax.tree.map(np.array, _describe(bound.split, bound.parameters.natural, gaussian, theta))


def fitted_spreads(
    bound: BoundModel, natural: np.ndarray, matrices: np.ndarray
) -> tuple[float, dict[str, float]]:
    """A Gaussian outcome's typical SD, and each random effect's."""
    names, bases = bound.outcome.effect_names, bound.parameters.bases
    effects = np.mean([natural[span][: len(names)] for span, _ in bases], axis=0) if bases else ()
    return np.sqrt(np.einsum("gii->gi", matrices).mean()), dict(zip(names, effects, strict=True))


def covariance_tables(
    bound: BoundModel, matrices: np.ndarray, jacobian: np.ndarray, uncertainty: Uncertainty
) -> pd.DataFrame | dict[object, pd.DataFrame] | None:
    """Visit by visit, with NaN for an entry that the data cannot estimate."""
    if not isinstance(bound.outcome, BoundGaussian):
        return None
    # An entry that is all but constant along a flat direction has run to a boundary.
    drift = np.linalg.norm(jacobian @ uncertainty.directions @ uncertainty.flat, axis=-1)
    scale = np.sqrt(np.einsum("gii,gjj->gij", matrices, matrices))
    visits = bound.panel.visits.rename(bound.panel.visit_column)
    tables = [
        pd.DataFrame(each, visits, visits)
        for each in np.where(drift > 1e-4 * scale, np.nan, matrices)
    ]
    groups = bound.outcome.groups
    return dict(zip(groups, tables, strict=True)) if groups else tables[0]
