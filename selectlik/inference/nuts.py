"""NumPyro's NUTS, in coordinates whitened by the curvature at the mode."""

import functools
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from selectlik.engine.checkpoints import Checkpoint, key_of, open_checkpoint
from selectlik.engine.machine import machine, usable_cores, using
from selectlik.engine.programs import jit
from selectlik.engine.streaming import Streamed, Sum
from selectlik.numerics.precision import in_float64
from selectlik.numerics.pytrees import Array, pytree

#: Draws in one compiled call, which is cut shorter if it would hold up progress or an interrupt.
_MOST_AT_ONCE, _SECONDS_AT_ONCE = 250, 0.5
_FIRST_STEP = 0.5
#: One switch for the whole process says whether NumPyro's loops are traced or run in Python.
_CONTROL_FLOW = threading.RLock()


@pytree
class Space:
    """theta is `centre + basis @ z`, folded into the walls where a prior has any.

    A single wall is a softplus of that `softness`, since an exponential's far side diverges.
    """

    centre: Array
    basis: Array
    walls: Array
    softness: Array

    def theta(self, z: jax.Array) -> jax.Array:
        free, (has_lower, has_upper) = self.centre + self.basis @ z, jnp.isfinite(self.walls)
        lower, upper = jnp.where(jnp.isfinite(self.walls), self.walls, 0)
        gap = self.softness * jax.nn.softplus(free)
        between = lower + (upper - lower) * jax.nn.sigmoid(free)
        one_sided = jnp.where(has_lower, lower + gap, jnp.where(has_upper, upper - gap, free))
        return jnp.where(has_lower & has_upper, between, one_sided)

    def log_stretch(self, z: jax.Array) -> jax.Array:
        """The log prior allows for an exponential fold. This turns that into the softplus."""
        single = jnp.isfinite(self.walls).sum(0) == 1
        free = jnp.where(single, self.centre + self.basis @ z, 0)
        return single @ (jax.nn.log_sigmoid(free) - jnp.log(jax.nn.softplus(free)))


def gaps_to(walls: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """The distance to the nearer wall, or 1 if there is none."""
    return np.nan_to_num(np.abs(theta - walls).min(0), posinf=1)


def unfolded(walls: np.ndarray, softness: np.ndarray, theta: np.ndarray) -> tuple[np.ndarray, ...]:
    """The values that `Space` folds into `theta`, and the slope of that folding."""
    (lower, upper), (has_lower, has_upper) = walls, np.isfinite(walls)
    with np.errstate(all="ignore"):
        share, gap = (theta - lower) / (upper - lower), gaps_to(walls, theta) / softness
        cases, rise = [has_lower & has_upper, has_lower | has_upper], -np.expm1(-gap)
        slopes = [(theta - lower) * (1 - share), np.where(has_lower, 1, -1) * softness * rise]
        free = np.select(cases, [special.logit(share), gap + np.log(rise)], theta)
        return free, np.select(cases, slopes, 1)


@pytree
class Target:
    total: Sum
    space: Space
    acceptance: Array


def _potential(target: Target) -> Callable[[jax.Array], jax.Array]:
    def energy(z: jax.Array) -> jax.Array:
        theta, stretch = _folded(target.space, z)
        return -target.total(theta) - stretch

    return energy


@jit
def _folded(space: Space, z: jax.Array) -> tuple[jax.Array, jax.Array]:
    return space.theta(z), space.log_stretch(z)


def _kernel(target: Target, position: tuple, step: Any, key: jax.Array, adaptation: int) -> tuple:
    """The first state and the transition. The energy and its gradient come with `position`, so
    that the likelihood is compiled only once.
    """
    from numpyro.infer.hmc import hmc
    from numpyro.infer.util import ParamInfo

    begin, transition = hmc(potential_fn_gen=_potential)
    state = begin(
        ParamInfo(*position),
        adaptation,
        step_size=step,
        adapt_mass_matrix=False,
        target_accept_prob=target.acceptance,
        trajectory_length=None,
        model_args=(target,),
        rng_key=key,
    )
    return state, transition


@jit(static_argnums=4)
def _begin(target: Target, position: tuple, step: Any, key: jax.Array, adaptation: int) -> Any:
    with _CONTROL_FLOW:
        return _kernel(target, position, step, key, adaptation)[0]


def _transition(target: Target, state: Any, adaptation: int) -> Callable[[Any], Any]:
    position = state.z, state.potential_energy, state.z_grad
    transition = _kernel(target, position, 1.0, state.rng_key, adaptation)[1]
    return functools.partial(transition, model_args=(target,))


def _kept(space: Space, state: Any) -> dict[str, jax.Array]:
    return {
        "z": state.z,
        "theta": _folded(space, state.z)[0],
        "lp": -state.potential_energy,
        "energy": state.energy,
        "diverging": state.diverging,
        "n_steps": state.num_steps,
        "acceptance_rate": state.accept_prob,
        "step_size": state.adapt_state.step_size,
    }


@jit(static_argnums=3)
def _advance(target: Target, state: Any, count: int, adaptation: int) -> tuple[Any, dict]:
    kept = functools.partial(_kept, target.space)

    def step(k: jax.Array, carried: tuple) -> tuple:
        state = transition(carried[0])
        return state, jax.tree.map(lambda rows, row: rows.at[k].set(row), carried[1], kept(state))

    blank = jax.tree.map(lambda row: jnp.zeros((_MOST_AT_ONCE, *row.shape), row.dtype), kept(state))
    with _CONTROL_FLOW:
        transition = _transition(target, state, adaptation)
        return jax.lax.fori_loop(0, count, step, (state, blank))


def _advance_on_host(target: Target, state: Any, count: int, adaptation: int) -> tuple[Any, dict]:
    """NumPyro's loops run in Python, since a streamed sum cannot be compiled into them."""
    from numpyro.util import control_flow_prims_disabled

    with _CONTROL_FLOW:
        transition, rows = _transition(target, state, adaptation), []
        with control_flow_prims_disabled():
            for _ in range(count):
                rows.append(_kept(target.space, state := transition(state)))
    return state, jax.tree.map(lambda *own: np.stack(own), *rows)


def _stretch(
    checkpoint: Checkpoint | None, key: str, target: Target, state: Any, size: int, adaptation: int
) -> tuple[Any, dict]:
    """The next state and the draws up to it. A stretch from a checkpoint keeps its own length."""
    if checkpoint and (leaves := checkpoint.recall(key)):
        shape = jax.tree.structure((state, _kept(target.space, state)))
        return jax.tree.unflatten(shape, leaves)
    advance = _advance_on_host if isinstance(target.total, Streamed) else _advance
    state, rows = advance(target, state, size, adaptation)
    rows = {name: np.asarray(own)[:size] for name, own in rows.items()}
    if checkpoint:
        checkpoint.keep(key, jax.tree.leaves((state, rows)))
    return state, rows


@dataclass(frozen=True, eq=False)
class Sampler:
    """`report` hears how many more draws have been made."""

    target: Target
    warmup: int
    report: Callable[[int], object]

    def run(self, positions: Sequence[tuple], draws: int, key: jax.Array) -> dict[str, np.ndarray]:
        """(chain, draw, ...) arrays. Each half of the warm-up tunes the step, and the first half's
        draws also correct the whitening.
        """
        half, keys = self.warmup // 2, jax.random.split(key, (2, len(positions)))
        states, first = self._together(
            self.target, positions, [_FIRST_STEP] * len(positions), keys[0], half
        )
        correction = _correction(first["z"][:, half // 3 :])
        space = replace(self.target.space, basis=self.target.space.basis @ correction)
        positions = [
            (np.linalg.solve(correction, each.z), each.potential_energy, each.z_grad @ correction)
            for each in jax.device_get(
                [each._replace(rng_key=None, adapt_state=None) for each in states]
            )
        ]
        steps = first["step_size"][:, -1].tolist()
        second = self._together(
            replace(self.target, space=space), positions, steps, keys[1], half + draws
        )[1]
        return {name: own[:, half:] for name, own in second.items() if name != "z"}

    def _together(
        self,
        target: Target,
        positions: Sequence[tuple],
        steps: Sequence[float],
        keys: jax.Array,
        count: int,
    ) -> tuple[list, dict[str, np.ndarray]]:
        half, stop, checkpoint = self.warmup // 2, threading.Event(), open_checkpoint()
        homes, lanes = _homes(target.total, len(positions))
        streamed, chosen, starts = isinstance(target.total, Streamed), machine(), []
        targets = [target] if streamed else [jax.device_put(target, home) for home in homes]
        for k, own in enumerate(zip(positions, steps, jax.random.key_data(keys), strict=True)):
            placed = targets[k % len(targets)]
            state = _begin(replace(placed, total=None), *own, half)
            # Compiled here, or each thread would compile it at once.
            state = state if streamed else _advance(placed, state, 0, half)[0]
            name = key_of(*jax.tree.leaves((own, target.space, target.acceptance, half)))
            starts.append((placed, state, name))

        @in_float64
        def chain(start: tuple) -> tuple[Any, dict]:
            (placed, state, name), pieces, done, size = start, [], 0, 2
            while done < count and not stop.is_set():
                size, began = min(size, count - done), time.perf_counter()
                with using(chosen):
                    state, rows = _stretch(
                        checkpoint, key_of(name, done), placed, state, size, half
                    )
                size = min(len(rows["z"]), count - done)
                pieces.append({label: own[:size] for label, own in rows.items()})
                self.report(size)
                done, pace = done + size, size / (time.perf_counter() - began)
                size = int(np.clip(pace * _SECONDS_AT_ONCE, 1, min(2 * size, _MOST_AT_ONCE)))
            return state, jax.tree.map(lambda *own: np.concatenate(own), *pieces or [{}])

        with ThreadPoolExecutor(lanes) as pool:
            try:
                states, rows = zip(*pool.map(chain, starts), strict=True)
            finally:
                stop.set()
        return list(states), jax.tree.map(lambda *own: np.stack(own), *rows)


def _homes(total: Sum, chains: int) -> tuple[list, int]:
    """The devices that hold a copy of the data, and how many chains run at once."""
    if isinstance(total, Streamed) or any(part.blocks.mesh for part in total.parts):
        return [None], 1
    if machine().accelerator:
        return (homes := list(machine().devices[:chains])), len(homes)
    return [None], min(chains, usable_cores())


def _correction(z: np.ndarray) -> np.ndarray:
    """Rescales the directions whose spread within chains is further from 1 than chance allows."""
    deviations = (z - z.mean(1, keepdims=True)).reshape(-1, z.shape[-1])
    variances, vectors = np.linalg.eigh(deviations.T @ deviations / len(deviations))
    # Marchenko-Pastur edges, for draws whose squares count about a third each.
    edge = np.sqrt(3 * (z.shape[-1] + 2) / len(deviations))
    beyond = (variances > (1 + edge) ** 2) | (variances < max(1 - edge, 0) ** 2 - 1e-12)
    return vectors * np.sqrt(np.where(beyond, np.maximum(variances, 1e-4), 1))
