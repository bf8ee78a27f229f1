"""Immutable records that JAX can trace."""

import dataclasses
from typing import Any, dataclass_transform

import jax
import numpy as np

#: Prepared data are NumPy arrays on the host and JAX arrays inside a kernel.
Array = jax.Array | np.ndarray


def static(**options: Any) -> Any:
    """A field that is part of the compiled program, so it must be hashable."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree[Record](cls: type[Record]) -> type[Record]:
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


def as_batch[Record](record: Record) -> Record:
    """One participant's record, with a last axis of length 1."""
    return jax.tree.map(lambda leaf: leaf[..., None], record)
