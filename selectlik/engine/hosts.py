"""The processes of one job, and all that passes between them.

Each runs the same steps on its own data. Sums are taken in one order, so they get the same bytes.
"""

import io
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from selectlik.engine.launchers import local_device_ids
from selectlik.errors import SelectlikError, require_positive
from selectlik.numerics.precision import in_float64

#: Seconds of silence after which a process counts as dead, and the others end.
_HEARTBEAT = 30


def connect(
    coordinator: str | None = None, processes: int | None = None, process: int | None = None
) -> int:
    """Join the other processes of a job, before any other use of JAX, and return this one's number.

    Under SLURM or Open MPI, no argument is needed, and the processes on a node share out its GPUs.

    Args:
        coordinator: The address and a free port of process 0, which listens only there.
        processes: How many there are.
        process: This one's number, from 0.
    """
    if processes is not None:
        require_positive(processes=processes)
    if coordinator is not None and not coordinator.rpartition(":")[2].isdigit():
        raise SelectlikError(f"The coordinator is given as host:port, not {coordinator!r}.")
    # That service catches SIGTERM and leaves it to the program to notice.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process,
            local_device_ids(os.environ),
            coordinator_bind_address=coordinator,
            heartbeat_timeout_seconds=_HEARTBEAT,
            # The first process may still be writing results long after the others are done.
            shutdown_timeout_seconds=24 * 3600,
        )
    except (ValueError, TypeError, RuntimeError) as error:
        raise SelectlikError(
            f"Cannot join the job: {error} Outside SLURM, give the coordinator, the number of "
            "processes and this one's number."
        ) from None
    report = sys.excepthook

    def report_and_leave(*error: Any) -> None:
        report(*error)
        leave(1)

    sys.excepthook = report_and_leave
    # The first exchange makes the connections, and waits only briefly for a latecomer.
    gather(np.zeros(1))
    return jax.process_index()


def leave(code: int) -> None:
    """After a failure. An orderly exit would wait for the others while they wait for this one."""
    if host_count() > 1:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)


def host_count() -> int:
    return jax.process_count() if jax.distributed.is_initialized() else 1


def host_number() -> int:
    return jax.process_index() if jax.distributed.is_initialized() else 0


@in_float64
def gather(array: np.ndarray) -> np.ndarray:
    """(process, ...), from arrays of one shape."""
    if host_count() == 1:
        return array[None]
    from jax.experimental import multihost_utils

    try:
        return np.asarray(multihost_utils.process_allgather(array))
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        raise ConnectionError(f"Another process of the job has stopped: {error}") from None


def gather_bytes(own: bytes) -> list[bytes]:
    if host_count() == 1:
        return [own]
    lengths = gather(np.array(len(own)))
    padded = np.frombuffer(own.ljust(max(lengths.max(), 1)), np.uint8)
    return [row[:length].tobytes() for row, length in zip(gather(padded), lengths, strict=True)]


def as_bytes(arrays: Sequence[np.ndarray]) -> bytes:
    np.savez(file := io.BytesIO(), *arrays, allow_pickle=False)
    return file.getvalue()


def from_bytes(content: bytes) -> list[np.ndarray]:
    return list(np.load(io.BytesIO(content), allow_pickle=False).values())


def gather_arrays(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Every process's, in turn. Their number and shapes may differ."""
    if host_count() == 1:
        return list(arrays)
    return [each for own in gather_bytes(as_bytes(arrays)) for each in from_bytes(own)]


def together[Result](work: Callable[[], Result]) -> Result:
    """Each does its own work. Bad input in any is an error in all, so that none is left waiting."""
    if host_count() == 1:
        return work()
    try:
        result, fault = work(), ""
    except SelectlikError as error:
        fault = f"Process {host_number()}: {error}"
    if first := next(filter(None, gather_bytes(fault.encode())), None):
        raise SelectlikError(first.decode())
    return result


def summed(terms: Sequence[np.ndarray], at: np.ndarray) -> tuple[np.ndarray, ...]:
    """Over the processes, which must all have worked at the same parameters."""
    rows = gather(np.concatenate([at, *map(np.ravel, terms)]))
    if not all(np.array_equal(row[: len(at)], at, equal_nan=True) for row in rows):
        raise SelectlikError(
            "The processes are out of step. Run the same program with the same options, versions "
            "and kind of hardware in each."
        )
    pieces = np.split(rows.sum(0)[len(at) :], np.cumsum([each.size for each in terms])[:-1])
    return tuple(own.reshape(each.shape) for own, each in zip(pieces, terms, strict=True))
