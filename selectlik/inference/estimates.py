"""From the unconstrained maximum to the quantities that users read."""

import functools

import jax
import numpy as np
import pandas as pd

from selectlik.inference.compilation import OPTIONS
from selectlik.inference.uncertainty import Uncertainty
from selectlik.model.binding import BoundModel
from selectlik.numerics.constraints import Constraint, constrain
from selectlik.outcomes.gaussian_kernel import GaussianKernel, Timing


@functools.partial(jax.jit, static_argnums=(0, 1), compiler_options=OPTIONS)
def _describe(
    constraints: tuple[Constraint, ...],
    split: int,
    kernel: GaussianKernel,
    timing: Timing,
    theta: jax.Array,
) -> tuple:
    def described(theta: jax.Array) -> tuple:
        values = constrain(constraints, theta), kernel.matrices(theta[:split], timing)
        return values, values

    return jax.jacfwd(described, has_aux=True)(theta)


def describe(bound: BoundModel, theta: np.ndarray) -> tuple:
    """(Jacobians, values) of the natural parameters and the outcome's covariance matrices."""
    outcome = bound.outcome
    arguments = outcome.kernel, outcome.typical_timing(), theta
    return jax.tree.map(np.array, _describe(bound.parameters.constraints, bound.split, *arguments))


def covariance_tables(
    bound: BoundModel, matrices: np.ndarray, jacobian: np.ndarray, uncertainty: Uncertainty
) -> pd.DataFrame | dict[object, pd.DataFrame]:
    """Visit by visit, with NaN for an entry that the data cannot estimate."""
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
