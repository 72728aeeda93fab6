"""What a compiled kernel uses and demands."""

from dataclasses import dataclass
from typing import final

from launchlib.config.dimensions import Block, ClusterDim

WARP_SIZE = 32
# A multiprocessor's registers are split between four schedulers, and handed out by the warp.
SCHEDULERS = 4
REGISTERS_PER_BLOCK = 65536
_REGISTER_UNIT = 256


def round_up(value: int, unit: int) -> int:
    return value + -value % unit


@final
@dataclass(frozen=True, slots=True, kw_only=True)
class KernelResources:
    """A kernel's figures. `None` is unknown for the first two, and no demand for the rest."""

    registers: int | None = None
    static_shared_bytes: int | None = None
    local_bytes: int = 0
    """Of each thread's stack frame."""
    launch_bound: int | None = None
    """The most threads in a block, from `__launch_bounds__`."""
    required_block: Block | None = None
    required_cluster: ClusterDim | None = None
    """From `__cluster_dims__`."""
    needs_cluster: bool = False
    max_cluster_size: int | None = None
    """The third argument of `__launch_bounds__`."""
    barriers: int = 0
    grid_counts_clusters: bool = False
    """From `__block_size__`: the driver's grid for this kernel is in clusters, and ours is not."""


def warps_within(register_file: int, registers: int) -> int:
    """How many warps fit in `register_file` at `registers` a thread."""
    per_warp = round_up(max(registers, 1) * WARP_SIZE, _REGISTER_UNIT)
    return register_file // SCHEDULERS // per_warp * SCHEDULERS


def most_threads_for(registers: int) -> int:
    return warps_within(REGISTERS_PER_BLOCK, registers) * WARP_SIZE
