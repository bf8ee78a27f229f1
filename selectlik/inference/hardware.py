"""Where a run takes place, and the record of that in its result."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from selectlik.data.parquet_files import Files
from selectlik.engine.checkpoints import checkpointing
from selectlik.engine.hosts import host_count
from selectlik.engine.machine import choose, machine, using
from selectlik.engine.streaming import Streamed, Sum

RUN_OPTIONS = ("device", "precision", "device_memory", "checkpoint")


@dataclass(frozen=True)
class Hardware:
    """
    Attributes:
        device: `"cpu"` or `"gpu"`.
        name: The device's own, such as `"NVIDIA H100"`.
        devices: How many each process used.
        streamed: Whether the data were too large to stay on the devices.
        float32_error: How far float32 alone would leave the estimates, in standard errors, or None
            if it was not used. They are finished in float64.
    """

    device: str
    name: str
    devices: int
    processes: int
    streamed: bool
    float32_error: float | None = None

    @classmethod
    def of(cls, total: Sum, float32_error: float | None = None) -> Hardware:
        first = machine().devices[0]
        return cls(
            first.platform,
            first.device_kind,
            max(len(each.blocks.filled) for each in total.parts),
            host_count() if isinstance(total, Streamed) and total.across_hosts else 1,
            any(each.blocks.slab for each in total.parts),
            float32_error,
        )

    def __str__(self) -> str:
        text = f"{self.devices} {self.device.upper()} device{'s' * (self.devices > 1)}"
        text += f" ({self.name})" * (self.name != self.device)
        text += f" in each of {self.processes} processes" * (self.processes > 1)
        text += ", streamed" * self.streamed
        if self.float32_error is None:
            return f"{text}, float64"
        return (
            f"{text}, float32 ({self.float32_error:.1g} standard errors off), finished in float64"
        )


@contextlib.contextmanager
def running(data: Any, checkpoint: Any = None, **options: Any) -> Iterator[None]:
    """`options` are those of `choose`."""
    with using(choose(**options)), checkpointing(checkpoint, isinstance(data, Files)):
        yield


def run_as_asked[Result](analysis: Callable[..., Result]) -> Callable[..., Result]:
    """For a function of a model, its data and `**options`, of which this takes its own."""

    @functools.wraps(analysis)
    def wrapped(model: Any, data: Any = None, *others: Any, **options: Any) -> Result:
        with running(data, **{key: options.pop(key) for key in RUN_OPTIONS if key in options}):
            return analysis(model, data, *others, **options)

    return wrapped
