"""Which of its node's GPUs a process takes under SLURM or Open MPI.

JAX would give it one, whatever the node has, and the wrong one if SLURM has already chosen.
"""

import re
from collections.abc import Mapping


def local_device_ids(environment: Mapping[str, str]) -> list[int] | None:
    """As `jax.distributed.initialize` takes them. An empty list is every visible GPU."""
    if environment.get("JAX_LOCAL_DEVICE_IDS"):
        return None
    rank, processes = _place_on_node(environment)
    if processes == 1:
        return []
    if "CUDA_VISIBLE_DEVICES" not in environment:
        return [rank]
    visible = len(environment["CUDA_VISIBLE_DEVICES"].split(","))
    # The request may name a type, as in "h100:2".
    requested = environment.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2]
    share = int(requested or visible // processes)
    if not 0 < share < visible or visible < int(environment.get("SLURM_GPUS_ON_NODE", 0)):
        return []
    return list(range(rank * share, (rank + 1) * share))


def _place_on_node(environment: Mapping[str, str]) -> tuple[int, int]:
    """This process's rank on its node, and how many share a node."""
    if processes := environment.get("OMPI_COMM_WORLD_LOCAL_SIZE"):
        return int(environment["OMPI_COMM_WORLD_LOCAL_RANK"]), int(processes)
    # "2(x3),1" is three nodes with two and one with one. Every process needs as many devices as
    # the others, so the fullest node sets the share.
    counts = environment.get("SLURM_STEP_TASKS_PER_NODE", "1")
    most = max(map(int, re.findall(r"(?:^|,)(\d+)", counts)))
    rank = int(environment.get("SLURM_LOCALID", 0))
    return rank, max(most, rank + 1)
