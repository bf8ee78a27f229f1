"""Small linear algebra."""

import jax
import jax.numpy as jnp
import numpy as np

from selectlik.numerics.pytrees import Array


def weighted_sum(weights: Array, values: jax.Array) -> jax.Array:
    """As a product, because XLA runs a sum, and all that feeds it, through a slower library."""
    return weights.astype(values.dtype) @ values


@jax.custom_jvp
def inverse_and_logdet(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Of a positive definite matrix; the log determinant is NaN if it is not one.

    Written as sweeps because batched LAPACK calls can deadlock in jaxlib 0.10.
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


def triangle(columns: np.ndarray) -> np.ndarray:
    """The square R with R'R = columns @ columns.T, for an array of (variable, observation).

    QR keeps the digits that a Gram matrix loses on a year and its square. Pieces that fit the
    cache are factored first.
    """
    width, count = columns.shape
    piece = max(1024, 8 * width)
    whole = count // piece * piece
    pieces = columns[:, :whole].reshape(width, -1, piece).transpose(1, 2, 0)
    reduced = np.asarray(np.linalg.qr(pieces, mode="r")).reshape(-1, width)
    rest = np.concatenate([reduced, columns[:, whole:].T, np.zeros((width, width))])
    return np.asarray(np.linalg.qr(rest, mode="r"))
