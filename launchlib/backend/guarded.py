"""Device memory that shows when a kernel goes outside it.

    unmapped | unused | canary | the array | canary, under 16 bytes | unmapped

Without the virtual memory API nothing is unmapped, and the second canary is as long as the first.
"""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack
from typing import final

import numpy as np

from launchlib.backend.cuda_device import CudaBackend
from launchlib.backend.driver import load_driver
from launchlib.backend.handle import Handle
from launchlib.capability.feature import Feature
from launchlib.config.resources import round_up
from launchlib.errors import OutOfMemoryError

POISON = 0xFF
"""Repeated, this is NaN in every IEEE width, and -1 in every signed integer."""

_ALIGNMENT = 16
_CANARY_BYTES = 4096
# As floats these are small and negative, so that adding to, scaling or clamping one changes it.
# They take turns, or `out[n] = x[n]` would overwrite one canary with its like.
_CANARIES = itertools.cycle(range(0xA1, 0xAC))


@final
class GuardedMemory:
    """Poisoned memory between canaries. It is freed with the last reference to this."""

    def __init__(self, backend: CudaBackend, nbytes: int) -> None:
        self.backend = backend
        self.nbytes = nbytes
        self._canary = next(_CANARIES)
        aligned = round_up(nbytes, _ALIGNMENT)
        if backend.device.supports(Feature.VIRTUAL_MEMORY_MANAGEMENT):
            self._memory, size = _map_between_holes(backend, aligned)
            self.address = self._memory.value + size - aligned
        else:
            size = aligned + 2 * _CANARY_BYTES
            self._memory = backend.allocate(size)
            self.address = self._memory.value + _CANARY_BYTES
        lead = self.address - self._memory.value
        sides = range(-min(lead, _CANARY_BYTES), 0), range(nbytes, size - lead)
        self._sides = [side for side in sides if side]
        backend.fill(self.address, POISON, nbytes)
        for side in self._sides:
            self._paint(side)

    def take_damage(self) -> Iterator[range]:
        """The span of overwritten bytes on each side, as offsets from `address`.

        The caller has waited for the device. Damage is repaired, so that it is found once.
        """
        for side in self._sides:
            found = self.backend.download((len(side),), np.dtype("u1"), self.address + side.start)
            if (changed := np.flatnonzero(found != self._canary)).size:
                self._paint(side)
                yield side[changed[0] : changed[-1] + 1]

    def _paint(self, side: range) -> None:
        self.backend.fill(self.address + side.start, self._canary, len(side))


def _map_between_holes(backend: CudaBackend, nbytes: int) -> tuple[Handle, int]:
    """At least `nbytes` with an unmapped page on each side, and how many bytes that came to."""
    cu, call = load_driver(), backend.context.call
    kind, access = cu.CUmemAllocationProp(), cu.CUmemAccessDesc()
    kind.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    access.flags = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    for location in (kind.location, access.location):
        location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        location.id = backend.ordinal
    smallest = cu.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
    page = call(cu.cuMemGetAllocationGranularity, kind, smallest)
    size = round_up(nbytes, page)
    # The driver calls an absurd size an invalid value, not a lack of memory.
    if size > backend.device.total_memory:
        raise _no_room(backend, size)
    try:
        with ExitStack() as undo:
            physical = call(cu.cuMemCreate, size, kind, 0)
            undo.callback(call, cu.cuMemRelease, physical)
            reserved = int(call(cu.cuMemAddressReserve, size + 2 * page, 0, 0, 0))
            undo.callback(call, cu.cuMemAddressFree, reserved, size + 2 * page)
            start = reserved + page
            call(cu.cuMemMap, start, size, 0, physical, 0)
            undo.callback(call, cu.cuMemUnmap, start, size)
            call(cu.cuMemSetAccess, start, size, [access], 1)
            release = undo.pop_all()
    except OutOfMemoryError:
        raise _no_room(backend, size) from None

    def unmap(_start: int) -> tuple[int]:
        release.close()
        return (0,)  # Success, in the form of a driver function.

    return backend.context.own(start, unmap, idle_first=True), size


def _no_room(backend: CudaBackend, size: int) -> OutOfMemoryError:
    error = backend.out_of_memory(size)
    error.add_note("A guarded array takes whole pages of device memory, however small it is.")
    return error
