"""A Python function as it is now, whatever later happens to the variables that it reads."""

import hashlib
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, Literal

from selectlik.errors import SelectlikError

#: JAX reuses its trace of a function given to jit, scan or cond, unless this differs.
_occasion, _occasions = jax.make_user_context(), itertools.count()


@dataclass(frozen=True)
class Snapshot:
    """A function of arrays of fixed shapes, as the operations and constants that tracing it gave.

    Snapshots are equal if those are, so they share compiled programs exactly when they may.
    """

    jaxpr: Jaxpr = field(compare=False, repr=False)
    digest: bytes
    #: Python functions that run on the host, which a trace cannot see into.
    callbacks: tuple[Any, ...]

    @classmethod
    def of(cls, function: Callable[..., jax.Array], *arguments: Any) -> Snapshot:
        """`arguments` are examples, or their shapes and types."""
        with jax.enable_x64(True), _occasion(next(_occasions)):
            traced = jax.make_jaxpr(function)(*arguments)
        copier = _Copier(hashlib.sha256(str(traced).encode()), [])
        return cls(copier.jaxpr(traced), copier.digest.digest(), tuple(copier.callbacks))

    def __call__(self, *arguments: Any) -> jax.Array:
        return jax.core.eval_jaxpr(self.jaxpr, self.jaxpr.consts, *arguments)[0]


@dataclass(frozen=True)
class _Copier:
    """A trace shares memory with the NumPy arrays that were read, and its text leaves them out."""

    digest: Any
    callbacks: list[Any]

    def jaxpr(self, jaxpr: Jaxpr) -> Jaxpr:
        return jaxpr.replace(
            consts=[self._constant(value) for value in jaxpr.consts],
            eqns=[self._equation(equation) for equation in jaxpr.eqns],
            outvars=[self._atom(atom) for atom in jaxpr.outvars],
        )

    def _equation(self, equation: Any) -> Any:
        if "callback" in equation.params:
            self.callbacks.append(equation.params["callback"])
        if rule := equation.params.get("jvp_jaxpr_fun"):
            # A custom derivative is traced when it is first asked for, and then remembered.
            with jax.enable_x64(True):
                rule.call_wrapped(*[False] * (len(equation.invars) - equation.params["num_consts"]))
        return equation.replace(
            invars=[self._atom(atom) for atom in equation.invars],
            params={name: self._parameter(value) for name, value in equation.params.items()},
        )

    def _parameter(self, value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(self._parameter, value))
        return self.jaxpr(value) if isinstance(value, Jaxpr) else value

    def _atom(self, atom: Any) -> Any:
        return Literal(self._constant(atom.val), atom.aval) if isinstance(atom, Literal) else atom

    def _constant(self, value: Any) -> Any:
        if isinstance(value, jax.core.Tracer):
            raise SelectlikError(
                "A custom function reads a value that an outer jit, grad or vmap is tracing. "
                "Make that value one of its params."
            )
        is_key = jax.dtypes.issubdtype(jax.typeof(value).dtype, jax.dtypes.prng_key)
        self.digest.update(np.asarray(jax.random.key_data(value) if is_key else value).tobytes())
        return np.array(value) if isinstance(value, np.ndarray) else value
