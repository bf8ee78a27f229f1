"""Small-sample standard errors for a Gaussian outcome: REML's, with Satterthwaite's df.

The outcome's parameters get the covariance that they have at the maximum of the restricted
likelihood, with the response's held. What the response's parameters add to it is as it was.
"""

import weakref
from dataclasses import dataclass, replace

import jax
import numpy as np
from scipy import optimize

from selectlik.engine.hosts import gather
from selectlik.engine.programs import jit
from selectlik.inference.surface import Point, Surface, whiten
from selectlik.inference.uncertainty import Uncertainty, covariance_root
from selectlik.model.restricted import Restriction, restriction_of
from selectlik.model.totals import Totals
from selectlik.numerics.linalg import inverse_and_logdet

#: REML is left out where it cannot change a standard error by this share.
_NEGLIGIBLE = 5e-4
#: Distances from the restricted maximum in standard errors: aimed for, and accepted.
_TARGET, _ACCEPTED = 1e-5, 0.01
#: Of forward differences, on the log or tanh scale of the covariance's parameters.
_STEP = 1e-6

#: A grid's fits share their plan, and so their restriction.
_PREPARED: weakref.WeakKeyDictionary = weakref.WeakKeyDictionary()


@jit
def _information_and_slopes(restriction: Restriction, theta: jax.Array, rest: jax.Array) -> tuple:
    def term(theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        information = restriction.information(theta) + rest
        return -0.5 * inverse_and_logdet(information)[1], information

    return jax.value_and_grad(term, has_aux=True)(theta)


@dataclass(frozen=True, eq=False)
class _RestrictionTerm:
    """-log det(X' V^-1 X) / 2, with the matrix summed over a cohort's pieces.

    It is evaluated from the host, so that the likelihood's own programs are not compiled again.
    """

    directions: np.ndarray
    pieces: list[Restriction]
    in_pieces: bool
    split: int

    @classmethod
    def of(cls, totals: Totals, free: np.ndarray) -> _RestrictionTerm:
        prepared, bound = _PREPARED.setdefault(totals.plans[0], {}), totals.bound
        if (key := free.tobytes()) not in prepared:
            pieces = [first := restriction_of(bound, free)]
            if bound.pieces:
                pieces = bound.pieces.map(bound, lambda piece: restriction_of(piece, free, first))
            directions = np.asarray(first.directions)
            prepared[key] = cls(directions, jax.device_put(pieces), bool(bound.pieces), bound.split)
        return prepared[key]

    def __call__(self, theta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The term, its gradient, and the matrix."""
        # Models that differ only in their response then share the program.
        value, gradient, matrix = self._of_outcome(theta[: self.split])
        return value, np.pad(gradient, (0, len(theta) - self.split)), matrix

    def _of_outcome(self, theta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        zeros = np.zeros((self.directions.shape[1],) * 2)
        found = [_information_and_slopes(piece, theta, zeros) for piece in self.pieces]
        matrices = [np.asarray(matrix) for (_, matrix), _ in found]
        if not self.in_pieces:
            return float(found[0][0][0]), np.asarray(found[0][1]), matrices[0]
        whole = gather(sum(matrices, zeros)).sum(0)
        slopes = (
            np.asarray(_information_and_slopes(piece, theta, whole - matrix)[1])
            for piece, matrix in zip(self.pieces, matrices, strict=True)
        )
        gradient = gather(sum(slopes, 0 * theta)).sum(0)
        return -0.5 * np.linalg.slogdet(whole)[1], gradient, whole


def small_sample(
    surface: Surface, totals: Totals, point: Point, mmrm_share: float
) -> Uncertainty | None:
    """None if the restricted likelihood has no maximum near `point`.

    MMRM software takes the mean's estimates to be independent of the covariance's, which does not
    hold under MNAR. `mmrm_share` is the weight of that form, against the observed information.
    """
    bound, chart = totals.bound, surface.chart
    free = chart.free[: bound.outcome.coefficient_count]
    means, size = int(free.sum()), int(chart.free[: bound.split].sum())
    block, directions = _leading(point, size), chart.directions[:, :size]
    variances = np.square(covariance_root(block)[means:]).sum(1)
    restricted = isinstance(totals.penalty, Restriction)
    moves, gls = np.zeros((0, len(free), len(free))), None
    if means and len(variances) and (restricted or means * variances.max() > _NEGLIGIBLE):
        term = _RestrictionTerm.of(totals, free)
        theta = point.theta if restricted else _maximum(surface, term, block)
        _, gradient, matrix = term(theta)
        nearby = [term(theta + _STEP * step) for step in directions[:, means:].T]
        if not restricted:
            curvature = np.array([slopes - gradient for _, slopes, _ in nearby]) / _STEP
            curvature = np.pad(curvature @ directions, ((means, 0), (0, 0)))
            block = _leading(surface.inspect(theta), size)
            information = block.information - (curvature + curvature.T) / 2
            block = replace(
                block, gradient=block.gradient + gradient @ directions, information=information
            )
            if not (np.isfinite(information).all() and _is_peak(block)):
                return None
        changes = np.array([changed - matrix for _, _, changed in nearby]) / _STEP
        factor = np.linalg.solve(matrix, term.directions.T)
        errors = np.linalg.qr(covariance_root(block)[means:].T, "r")
        moves = -factor.T @ np.tensordot(errors, changes, 1) @ factor
        gls = term.directions @ factor

    def with_response(*roots: np.ndarray) -> np.ndarray:
        padded = np.pad(np.hstack(roots), ((0, len(point.gradient) - size), (0, 0)))
        return np.hstack([padded, _through_response(point, size)])

    forms = (mmrm_share, covariance_root(block, means)), (1 - mmrm_share, covariance_root(block))
    return Uncertainty(
        chart.directions,
        with_response(*(np.sqrt(share) * root for share, root in forms if share)),
        point.flat,
        variance_moves=moves,
        gls_covariance=gls,
        joint_root=with_response(covariance_root(block)),
    )


def _leading(point: Point, size: int) -> Point:
    """With all but the first `size` coordinates held."""
    information = point.information[:size, :size]
    return replace(point, gradient=point.gradient[:size], information=information)


def _is_peak(block: Point) -> bool:
    """Towards a variance of 0 the curvature is as small as the gradient, and of either sign."""
    return block.distance < _ACCEPTED and block.spectrum[0][0] > -block.floor - 10 * _TARGET


def _maximum(surface: Surface, term: _RestrictionTerm, block: Point) -> np.ndarray:
    """Of the restricted likelihood, over the coordinates of `block`."""
    size = len(block.gradient)
    directions, whitener = surface.chart.directions[:, :size], whiten(*block.spectrum, 1.0)
    # A variance that ML puts at 0 has no gradient there, and REML may put it above.
    flat = block.spectrum[1][:, block.spectrum[0] < _ACCEPTED]
    start = block.theta - directions @ flat @ flat.T @ surface.chart.coordinates(block.theta)[:size]

    def loss(position: np.ndarray) -> tuple[float, np.ndarray]:
        theta = start + directions @ whitener @ position
        likelihood, (value, gradient, _) = surface.probe(theta), term(theta)
        slopes = (likelihood.gradient[:size] + gradient @ directions) @ whitener
        if not np.isfinite(likelihood.value + value + slopes.sum()):
            return np.inf, np.zeros(size)
        return block.value - likelihood.value - value, -slopes

    with np.errstate(all="ignore"):
        found = optimize.minimize(loss, np.zeros(size), jac=True, options={"gtol": _TARGET})
    return start + directions @ whitener @ found.x


def _through_response(point: Point, size: int) -> np.ndarray:
    """Independent errors of the later coordinates, with the first `size` following them."""
    block, cross = _leading(point, size), point.information[:size, size:]
    root = covariance_root(block)
    following = -root @ root.T @ cross
    values, vectors = np.linalg.eigh(point.information[size:, size:] + cross.T @ following)
    kept = values > 0
    kept[: max(point.flat.shape[1] - block.flat.shape[1], 0)] = False
    errors = vectors[:, kept] / np.sqrt(values[kept])
    return np.vstack([following @ errors, errors])
