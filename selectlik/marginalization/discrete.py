"""Exact sums over unseen discrete outcomes: a forward recursion for chains, else enumeration."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np

from selectlik.marginalization.laws import DiscreteLaw, Opaque, Table
from selectlik.numerics.special import IMPOSSIBLE, log_add_exp, log_sum_exp

MOST_ENUMERATED = 1 << 16


def log_total(law: DiscreteLaw, factors: Table | Opaque | None, effects: jax.Array) -> jax.Array:
    """For each node of random effects, the log of the sum over what was not seen."""
    terms = [law.term] if factors is None else [law.term, factors]
    tables = [term.log_terms(effects) for term in terms if isinstance(term, Table)]
    functions = [term for term in terms if isinstance(term, Opaque)]
    table = sum(tables[1:], tables[0]) if tables else None
    if table is None or functions:
        return by_enumeration(law, table, functions)
    return by_recursion(law, table)


def by_recursion(law: DiscreteLaw, table: jax.Array) -> jax.Array:
    """In time linear in the number of visits. With a window of 0, nothing unseen matters."""
    if law.window == 0:
        return table[0].sum(0)
    levels, visits = len(law.support), len(law.codes)
    histories = levels ** (law.window - 1)
    allowed = (law.codes < 0) | (law.codes == np.arange(levels)[:, None, None])
    table = jnp.where(allowed[:, None], table.reshape(levels, histories, visits, -1), IMPOSSIBLE)
    if law.window == 1:
        return _total(table[:, 0], 0).sum(0)

    before = law.initial * sum(levels**k for k in range(law.window - 1))
    start = jnp.where(
        np.arange(histories)[:, None] == before, jnp.zeros(table.shape[-1]), IMPOSSIBLE
    )

    def step(forward: jax.Array, terms: jax.Array) -> tuple[jax.Array, None]:
        return _total((forward + terms).reshape(histories, levels, -1), 1), None

    return _total(jax.lax.scan(step, start, jnp.moveaxis(table, 2, 0))[0], 0)


def _total(terms: jax.Array, axis: int) -> jax.Array:
    return (
        log_add_exp(*jnp.unstack(terms, axis=axis))
        if terms.shape[axis] == 2
        else log_sum_exp(terms, axis)
    )


def by_enumeration(law: DiscreteLaw, table: jax.Array | None, functions: list[Opaque]) -> jax.Array:
    levels, visits = len(law.support), len(law.codes)
    digits = np.array(list(itertools.product(range(levels), repeat=len(law.unseen))), int)
    slots = (law.unseen[:, None] == np.arange(visits)).astype(int)
    codes = jnp.maximum(law.codes[:, 0], 0) + digits @ slots
    possible = ~((law.unseen < 0) & (digits > 0)).any(1)

    def opaque(codes: jax.Array) -> jax.Array:
        values = jnp.asarray(law.support)[codes]
        return sum((jax.vmap(each.log_term)(values) for each in functions), jnp.zeros(len(codes)))

    # A user's log(0) has a NaN gradient even with no weight, so a possible point takes its place.
    rehearsal = jax.lax.stop_gradient(opaque(codes))
    possible &= rehearsal != -jnp.inf
    codes = jnp.where(possible[:, None], codes, codes[possible.argmax()])
    terms = opaque(codes)[:, None]
    if table is not None:
        padded = jnp.hstack([jnp.full((len(codes), law.window), law.initial[0]), codes])
        states = sum(
            (levels**k * padded[:, k + 1 : k + 1 + visits] for k in range(law.window)), 0 * codes
        )
        terms += table[states, np.arange(visits)].sum(1)
    total = log_sum_exp(jnp.where(possible[:, None], terms, IMPOSSIBLE))
    return jnp.where(possible.any(), total, -jnp.inf)
