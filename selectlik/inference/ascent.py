"""optax's L-BFGS with a backtracking line search, as one compiled loop or turn by turn.

The loop evaluates the likelihood in one place only. optax's own line search would trace it three
times, and compiling is most of a small fit's cost.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from selectlik.engine.compilation import compile_ahead
from selectlik.engine.programs import jit
from selectlik.engine.streaming import Streamed, Sum, compile_sum_ahead, evaluate
from selectlik.engine.summation import Total

_LBFGS = optax.scale_by_lbfgs(memory_size=12)
_SUFFICIENT_RISE = 1e-4
_MOST_BACKTRACKS = 20
#: Relative rounding error of a summed log-likelihood, with a margin for ill-scaled covariates.
_NOISE = 1e-11


class Ascent(NamedTuple):
    theta: Any
    value: Any
    gradient: Any
    steps: Any


class _State(NamedTuple):
    best: Ascent
    position: jax.Array
    direction: jax.Array
    backtracks: jax.Array | int
    memory: Any
    finished: jax.Array


class Route(NamedTuple):
    """A climb over origin + basis @ x, where the curvature in x should be near the identity.

    No step makes an entry of reach @ step larger than 1. `slack` is how far, for each unit of x,
    the value may fall while the gradient says that it rises: under an adaptive rule, the two are
    separate approximations. The first step is `newton`'s, or else no longer than 1.
    """

    origin: Any
    basis: Any
    reach: Any
    most_steps: Any
    tolerance: Any
    slack: Any
    newton: Any


def ascend(total: Sum, route: Route) -> Ascent:
    """The value is -inf if the likelihood or its gradient is not finite at the origin."""
    if not isinstance(total, Streamed):
        return Ascent(*map(np.asarray, compiled_ascent(total, route)))
    state, theta = _begun(route), route.origin
    while not state.finished:
        state, theta = _turn(route, state, *evaluate(total, theta, 1))
    return Ascent(*map(np.asarray, state.best))


def compile_ascent_ahead(total: Sum, theta: np.ndarray) -> None:
    if isinstance(total, Streamed):
        compile_sum_ahead(total, theta, 1)
        return
    square = np.zeros((len(theta),) * 2)
    compile_ahead(compiled_ascent, total, Route(theta, square, square, 0, 0.0, 0.0, False))


@jit
def compiled_ascent(total: Total, route: Route) -> Ascent:
    def attempt(state: _State) -> _State:
        return _judged(route, state, *total.derivatives(_trial(route, state), 1))

    return jax.lax.while_loop(lambda state: ~state.finished, attempt, _start(route)).best


@jit
def _turn(route: Route, state: _State, value: Any, gradient: Any) -> tuple[_State, jax.Array]:
    state = _judged(route, state, value, gradient)
    return state, _trial(route, state)


def _start(route: Route) -> _State:
    zeros = jnp.zeros_like(route.origin)
    best = Ascent(route.origin, jnp.array(-jnp.inf, float), zeros, jnp.array(-1, int))
    return _State(best, zeros, zeros, jnp.array(0, int), _LBFGS.init(zeros), jnp.array(False))


_begun = jit(_start)


def _trial(route: Route, state: _State) -> jax.Array:
    return route.origin + route.basis @ (state.position + state.direction)


def _judged(route: Route, state: _State, value: jax.Array, raw_gradient: jax.Array) -> _State:
    """After the likelihood has been evaluated at the trial point."""
    best, step = state.best, state.direction
    position, gradient = state.position + step, raw_gradient @ route.basis
    before, after = best.gradient @ route.basis @ step, gradient @ step
    rise = value - best.value
    # Near the top the value is too flat to compare, but its slope still tells.
    noise = _NOISE * jnp.abs(value) + route.slack * jnp.sqrt(step @ step)
    flatter = (rise >= -noise) & (jnp.abs(after) <= 0.9 * before)
    accept = jnp.isfinite(value + gradient.sum()) & ((rise >= _SUFFICIENT_RISE * before) | flatter)

    concave = after < before
    memory = _choose(concave, state.memory, _LBFGS.init(position))
    update, memory = _LBFGS.update(-gradient, memory, position)
    onward = jnp.where(concave | (best.steps < 0), -update, 3 * step)
    onward = jnp.where(route.newton & (best.steps < 0), gradient, onward)
    onward = jnp.where(onward @ gradient > 0, onward, -update)
    near = jnp.maximum(gradient @ gradient, gradient @ onward) < route.tolerance**2
    onward /= jnp.maximum(jnp.abs(route.reach @ onward).max(), 1)
    reached = Ascent(_trial(route, state), value, raw_gradient, best.steps + 1)
    finished = near | (reached.steps >= route.most_steps)
    advanced = _State(reached, position, onward, 0, memory, finished)

    parabola_top = jnp.nan_to_num(0.5 * before / (before - rise))
    retreated = state._replace(
        direction=step * jnp.clip(parabola_top, 0.1, 0.5),
        backtracks=state.backtracks + 1,
        finished=(best.steps < 0) | (state.backtracks >= _MOST_BACKTRACKS),
    )
    return _choose(accept, advanced, retreated)


def _choose(condition: jax.Array, if_true: Any, if_false: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)
