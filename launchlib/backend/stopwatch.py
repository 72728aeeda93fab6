"""Running one call for timing, whichever library and streams it uses.

A kernel of ours spins, and every stream of the context waits for it, while the host queues the
call's work. So the device then runs that work with no gap for the host.
"""

import ctypes
from collections.abc import Callable
from typing import NamedTuple, final

from launchlib.backend.cuda_device import CudaBackend
from launchlib.backend.driver import load_driver
from launchlib.backend.handle import with_room
from launchlib.backend.measuring import FLUSH, HOLD, MeasuringKernels

_FLUSH_THREADS, _FLUSH_BYTES_PER_THREAD = 512, 16
_FLUSH_TIMES_L2 = 2


class Lap(NamedTuple):
    was_held: bool
    """Whether the call returned before the spin ended. One that waits for the device never does."""
    released_ns: int
    """When the spin ended, by the device's clock."""
    microseconds: float
    """From then until every stream was idle, by events."""


@final
class Stopwatch:
    def __init__(self, backend: CudaBackend) -> None:
        cu = self._cu = load_driver()
        self._backend, context = backend, backend.context
        self._kernels = MeasuringKernels(backend)
        self._stream = backend.create_stream(non_blocking=True, priority=0)
        self._start, self._end = backend.create_event(True), backend.create_event(True)
        self._all_done = backend.create_event(False)

        per_block = _FLUSH_THREADS * _FLUSH_BYTES_PER_THREAD
        l2_bytes = backend.device.attributes["L2_CACHE_SIZE"]
        self._flush_blocks = _FLUSH_TIMES_L2 * l2_bytes // per_block + 1
        self._scratch = with_room(lambda: backend.allocate(self._flush_blocks * per_block))

        words = context.call(cu.cuMemHostAlloc, 16, cu.CU_MEMHOSTALLOC_DEVICEMAP)
        self._words = context.own(words, cu.cuMemFreeHost, idle_first=True, waits_itself=True)
        self._released = ctypes.c_uint32.from_address(self._words.value)
        self._released_ns = ctypes.c_uint64.from_address(self._words.value + 8)

    def lap(self, function: Callable[[], object], patience: float) -> Lap:
        """From a cold L2. The spin lasts for `patience` seconds at most."""
        cu, backend, context = self._cu, self._backend, self._backend.context
        stream, start, end = self._stream.value, self._start.value, self._end.value
        launch = self._kernels.launch
        self._released.value = 0
        try:
            launch(
                FLUSH, stream, self._scratch.value, grid=self._flush_blocks, block=_FLUSH_THREADS
            )
            launch(HOLD, stream, self._words.value, int(patience * 1e9))
            backend.record_event(start, stream)
            context.call(cu.cuCtxWaitEvent, context.handle, start)
            result = function()
            context.call(cu.cuCtxRecordEvent, context.handle, self._all_done.value)
            backend.wait_for_event(stream, self._all_done.value)
            backend.record_event(end, stream)
            was_held = not backend.event_is_done(start)
        finally:
            self._released.value = 1
        backend.synchronize()
        del result  # Only now, as freeing it may wait for the device.
        return Lap(was_held, self._released_ns.value, 1000 * backend.elapsed_ms(start, end))
