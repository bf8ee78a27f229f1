"""Small linear algebra."""

import jax
import jax.numpy as jnp
import numpy as np

from selectlik.numerics.pytrees import Array

#: A scaled Gram matrix with no eigenvalue below this loses at most four digits.
_WELL_CONDITIONED = 1e-4


def weighted_sum(weights: Array, values: jax.Array) -> jax.Array:
    """As a product, because XLA runs a sum, and all that feeds it, through a slower library."""
    return weights.astype(values.dtype) @ values


@jax.custom_jvp
def inverse_and_logdet(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Of a positive definite matrix; the log determinant is NaN if it is not one.

    Written as sweeps, which vectorise over a batch of small matrices as LAPACK's calls do not.
    """
    positions = jnp.arange(len(matrix))

    def sweep(k: jax.Array, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        swept, logdet = state
        row, here = swept[k], positions == k
        pivot = row[k]
        edge = jnp.where(here, -1, row)
        kept = jnp.where(here[:, None] | here, 0, swept)
        return kept - edge[:, None] * (edge / pivot), logdet + jnp.log(pivot)

    swept, logdet = jax.lax.fori_loop(0, len(matrix), sweep, (matrix, 0 * matrix[0, 0]))
    return -swept, logdet


@inverse_and_logdet.defjvp
def _inverse_and_logdet_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple:
    inverse, logdet = inverse_and_logdet(*primals)
    return (inverse, logdet), (-inverse @ tangents[0] @ inverse, (inverse * tangents[0]).sum())


@jax.custom_jvp
def cholesky_and_inverse(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The lower factor and its inverse, again without LAPACK. NaN if not positive definite."""
    positions = jnp.arange(len(matrix))

    def eliminate(k: jax.Array, rows: jax.Array) -> jax.Array:
        row = rows[k] * jax.lax.rsqrt(rows[k, k])
        below = jnp.where(positions > k, row[: len(matrix)], 0)
        return jnp.where((positions == k)[:, None], row, rows - below[:, None] * row)

    rows = jax.lax.fori_loop(0, len(matrix), eliminate, jnp.hstack([matrix, jnp.eye(len(matrix))]))
    return rows[:, : len(matrix)].T * np.tri(len(matrix)), rows[:, len(matrix) :]


@cholesky_and_inverse.defjvp
def _cholesky_and_inverse_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple:
    factor, inverse = cholesky_and_inverse(*primals)
    change = inverse @ tangents[0] @ inverse.T * (np.tri(len(factor)) - np.eye(len(factor)) / 2)
    return (factor, inverse), (factor @ change, -change @ inverse)


def covariance_root(matrix: jax.Array) -> jax.Array:
    """A lower square root that exists on the boundary too. A zero variance gives a zero row."""
    variances = jnp.diag(matrix)
    jitter = jnp.where(variances > 0, 1e-13 * variances, 1)
    return jnp.where(
        (variances > 0)[:, None], cholesky_and_inverse(matrix + jnp.diag(jitter))[0], 0
    )


def triangle(columns: np.ndarray) -> np.ndarray:
    """The square R with R'R = columns @ columns.T, for an array of (..., variable, observation).

    QR keeps the digits that a Gram matrix loses on a year and its square. Pieces that fit the
    cache, and are too small for BLAS to start threads on, are factored first.
    """
    *batch, width, count = columns.shape
    if not width:
        return np.zeros((*batch, 0, 0))
    piece = max(8000 // width, 8 * width)
    whole = count // piece * piece
    if whole and not batch and (factor := _through_gram(columns)) is not None:
        return factor
    rows = [columns[..., whole:].mT, np.zeros((*batch, width, width))]
    if whole:
        pieces = np.moveaxis(columns[..., :whole].reshape(*batch, width, -1, piece), -3, -1)
        rows.insert(0, np.asarray(np.linalg.qr(pieces, mode="r")).reshape(*batch, -1, width))
    return np.asarray(np.linalg.qr(np.concatenate(rows, -2), mode="r"))


def _through_gram(columns: np.ndarray) -> np.ndarray | None:
    """`triangle` by Cholesky, which is several times faster, or None if that would lose digits."""
    with np.errstate(all="ignore"):
        gram = columns @ columns.T
    lengths = np.sqrt(np.diag(gram))
    if not np.isfinite(gram).all() or columns[tiny := lengths < 1e-100].any():
        return None
    scaled = gram / np.outer(lengths + tiny, lengths + tiny) + np.diag(tiny)
    if np.linalg.eigvalsh(scaled)[0] < _WELL_CONDITIONED:
        return None
    return np.linalg.cholesky(scaled).T * lengths
