"""`jax.jit` for a long-lived process: the least recently used programs are released.

A compiled program holds hundreds of memory mappings, and Linux ends a process that has too many.
JAX keeps a function's programs for as long as the function lives, so here each shape of the
arguments gets a function to itself, and dropping that function releases only its programs.
"""

import functools
import gc
import inspect
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any

import jax

#: The most bounds memory. The fewest lets one analysis finish without compiling anything twice.
MOST_PROGRAMS, FEWEST_PROGRAMS = 256, 16
#: The share of the system's limit on mappings above which programs are released.
MAPPING_SHARE = 0.5
#: JAX's operations are released at most once in this many compilations, since the mappings may be
#: the user's, and then releasing does not help.
COMPILATIONS_BETWEEN_RELEASES = 256


@dataclass(frozen=True, eq=False)
class Program:
    """A jitted function for arguments of one shape."""

    jitted: Any
    #: Taken for good by the thread that compiles it ahead of its first call.
    claim: threading.Lock = field(default_factory=threading.Lock)


class Jitted:
    """What `jit` returns."""

    def __init__(self, function: Callable[..., Any], static_argnums: int | tuple[int, ...]) -> None:
        functools.update_wrapper(self, function)
        self._function = function
        self._static = (static_argnums,) if isinstance(static_argnums, int) else static_argnums

    def __call__(self, *arguments: Any) -> Any:
        return self.program_for(*arguments).jitted(*arguments)

    def __get__(self, instance: Any, _: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def program_for(self, *arguments: Any) -> Program:
        """The key only groups programs for release. `jax.jit` still decides when to compile."""
        leaves, structure = jax.tree.flatten(
            [argument for k, argument in enumerate(arguments) if k not in self._static]
        )
        # A Python scalar and a NumPy one can share a program, so a scalar's type is left out.
        shapes = tuple(getattr(leaf, "ndim", 0) and (leaf.shape, leaf.dtype) for leaf in leaves)
        constants = tuple(arguments[k] for k in self._static)
        settings = jax.enable_x64.value, jax.default_device.value
        return _CACHE.get((self, shapes, structure, constants, settings), self._new_program)

    def _new_program(self) -> Program:
        @functools.wraps(self._function)
        def copy(*arguments: Any) -> Any:
            return self._function(*arguments)

        return Program(jax.jit(copy, static_argnums=self._static))  # noqa: TID251


def jit(
    function: Callable[..., Any] | None = None, *, static_argnums: int | tuple[int, ...] = ()
) -> Any:
    """Use it as `jax.jit`, for a function that is called with positional arguments."""
    if function is None:
        return functools.partial(Jitted, static_argnums=static_argnums)
    return Jitted(function, static_argnums)


class _Cache:
    """Every program, with the least recently used first.

    A call in progress holds its program, so one thread can release what another is running.
    """

    def __init__(self) -> None:
        self._programs: OrderedDict[Hashable, Program] = OrderedDict()
        self._lock = threading.RLock()
        self._compilations = self._last_check = self._last_release = 0

    def count_compilation(self, event: str, duration_secs: float, **_: str | int) -> None:
        if event == "/jax/core/compile/backend_compile_duration":
            self._compilations += 1

    def get(self, key: Hashable, make: Callable[[], Program]) -> Program:
        with self._lock:
            program = self._programs.pop(key, None)
            self._programs[key] = program = program or make()
            if len(self._programs) > MOST_PROGRAMS:
                self._programs.popitem(last=False)
            # Counting mappings takes milliseconds, and only a compilation adds many.
            if self._last_check != self._compilations:
                self._last_check = self._compilations
                self._make_room()
            return program

    def _make_room(self) -> None:
        while _too_many_mappings():
            if len(self._programs) > FEWEST_PROGRAMS:
                kept = max(FEWEST_PROGRAMS, len(self._programs) * 3 // 4)
                while len(self._programs) > kept:
                    self._programs.popitem(last=False)
            elif self._compilations - self._last_release >= COMPILATIONS_BETWEEN_RELEASES:
                self._last_release = self._compilations
                _release_operations()
            else:
                return
            # JAX's records of a program refer to each other.
            gc.collect()


def mapping_count() -> int:
    return Path("/proc/self/maps").read_bytes().count(b"\n")


def _too_many_mappings() -> bool:
    try:
        return mapping_count() > MAPPING_SHARE * int(Path("/proc/sys/vm/max_map_count").read_text())
    except OSError:
        # Only Linux has the limit.
        return False


def _release_operations() -> None:
    """Outside `jit`, an operation such as `jax.random.split` compiles a program for each shape."""
    jitted_type: Any = type(jax.jit(lambda: None))  # noqa: TID251
    for jitted in [item for item in gc.get_objects() if type(item) is jitted_type]:
        source = inspect.unwrap(jitted)
        if isinstance(source, FunctionType) and str(source.__module__).startswith("jax."):
            jitted.clear_cache()


_CACHE = _Cache()
jax.monitoring.register_event_duration_secs_listener(_CACHE.count_compilation)
