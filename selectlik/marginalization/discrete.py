"""Exact sums over unseen discrete outcomes: a forward recursion for chains, else enumeration."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np

from selectlik.marginalization.laws import DiscreteLaw, Opaque, Table
from selectlik.numerics.special import impossible, log_sum_exp

MOST_ENUMERATED = 1 << 16


def _terms(
    law: DiscreteLaw, factors: Table | Opaque | None, effects: jax.Array
) -> tuple[jax.Array | None, list[Opaque]]:
    terms = [law.term] if factors is None else [law.term, factors]
    tables = [term.log_terms(effects) for term in terms if isinstance(term, Table)]
    functions = [term for term in terms if isinstance(term, Opaque)]
    return sum(tables[1:], tables[0]) if tables else None, functions


def log_total(law: DiscreteLaw, factors: Table | Opaque | None, effects: jax.Array) -> jax.Array:
    """For each node of random effects, the log of the sum over what was not seen."""
    table, functions = _terms(law, factors, effects)
    if table is None or functions:
        return by_enumeration(law, table, functions)
    return by_recursion(law, table)


def draw_codes(
    law: DiscreteLaw, factors: Table | Opaque | None, effects: jax.Array, key: jax.Array
) -> jax.Array:
    """At one node. With a window of 0, unseen outcomes have no states and stay at -1."""
    table, functions = _terms(law, factors, effects)
    if table is None or functions:
        codes, terms, _ = _enumerated(law, table, functions)
        return codes[jax.random.categorical(key, terms[:, 0])]
    if law.window == 0:
        return law.codes[:, 0]
    table = _allowed(law, table)
    if law.window == 1:
        return jax.random.categorical(key, table[:, 0, :, 0], axis=0)
    (levels, histories, visits, _), (last, paths) = table.shape, _forward(law, table)

    def step(history: jax.Array, visit: tuple) -> tuple[jax.Array, jax.Array]:
        state = history * levels + jax.random.categorical(visit[0], visit[1][history, :, 0])
        return state % histories, state // histories

    keys = jax.random.split(key, visits + 1)
    final = jax.random.categorical(keys[0], last[:, 0])
    return jax.lax.scan(step, final, (keys[1:], paths), reverse=True)[1]


def by_recursion(law: DiscreteLaw, table: jax.Array) -> jax.Array:
    """In time linear in the number of visits. With a window of 0, nothing unseen matters."""
    if law.window == 0:
        return table[0].sum(0)
    table = _allowed(law, table)
    if law.window == 1:
        return log_sum_exp(table[:, 0]).sum(0)
    return log_sum_exp(_forward(law, table)[0])


def _allowed(law: DiscreteLaw, table: jax.Array) -> jax.Array:
    """(level, history, visit, node), with the levels that contradict what was seen ruled out."""
    levels, visits = len(law.support), len(law.codes)
    allowed = (law.codes < 0) | (law.codes == np.arange(levels)[:, None, None])
    table = table.reshape(levels, levels ** (law.window - 1), visits, -1)
    return jnp.where(allowed[:, None], table, impossible())


def _forward(law: DiscreteLaw, table: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The last history's log weights, and each visit's by history and the level that it drops."""
    levels, histories = table.shape[:2]
    before = law.initial * sum(levels**k for k in range(law.window - 1))
    start = jnp.where(
        np.arange(histories)[:, None] == before, jnp.zeros(table.shape[-1]), impossible()
    )

    def step(forward: jax.Array, terms: jax.Array) -> tuple[jax.Array, jax.Array]:
        paths = (forward + terms).reshape(histories, levels, -1)
        return log_sum_exp(paths, 1), paths

    return jax.lax.scan(step, start, jnp.moveaxis(table, 2, 0))


def by_enumeration(law: DiscreteLaw, table: jax.Array | None, functions: list[Opaque]) -> jax.Array:
    _, terms, possible = _enumerated(law, table, functions)
    return jnp.where(possible, log_sum_exp(terms), -jnp.inf)


def _enumerated(
    law: DiscreteLaw, table: jax.Array | None, functions: list[Opaque]
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Every completion's codes and log terms, and whether any is possible."""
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
    return codes, jnp.where(possible[:, None], terms, impossible()), possible.any()
