"""Giving launchlib's, torch's and CuPy's arrays guarded memory, and saying which were overrun."""

import contextlib
import weakref
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import final

from launchlib.backend.cuda_device import CudaBackend
from launchlib.backend.guarded import Allocation, GuardedMemory, Overrun
from launchlib.backend.handle import Handle
from launchlib.backend.protocol import Backend
from launchlib.errors import CaptureError, DriverError
from launchlib.harness import faults
from launchlib.harness.allocators import CANARIES_ONLY, Allocators
from launchlib.runtime import hooks
from launchlib.runtime.tracing import LaunchRecord, calling_line

_ILLEGAL_ADDRESS = 700


@dataclass(frozen=True)
class _Array:
    memory: GuardedMemory
    allocation: Allocation
    handle: weakref.ref[Handle]

    def may_have_been_used(self) -> bool:
        """Since this was last asked."""
        if (handle := self.handle()) is None:
            return False
        used, handle.used = handle.used, False
        return used or handle.escaped


@final
class Guard:
    def __init__(self) -> None:
        self.allocators = Allocators(canaries=True)
        self._live: dict[int, _Array] = {}
        self._wasted: Counter[int] = Counter()
        self._counts: Counter[str] = Counter()
        self._overruns: deque[Overrun] = deque()
        self._suspects: deque[Allocation] = deque()
        self.kernels: dict[str, None] = {}
        """Those that launchlib launched, oldest first, until the caller clears it."""
        self._faulted = False

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        with (
            hooks.listening(hooks.allocating, self._allocate),
            hooks.listening(hooks.launched, self._note_launch),
            self.allocators.installed(),
        ):
            yield

    def counts(self) -> Counter[str]:
        """As `Allocators.counts`, with launchlib's."""
        return self.allocators.counts() + self._counts

    def take_overruns(self) -> list[str]:
        """Wait for the device, and describe each write outside an array since the last call."""
        # The wait would spoil a capture. Asking CuPy about one starts CUDA, if nothing else has.
        if self.counts() and not faults.is_capturing():
            with contextlib.suppress(CaptureError):
                self._inspect([*filter(_Array.may_have_been_used, self._live.copy().values())])
            if not self._faulted:
                with self._noting_faults():
                    self._overruns.extend(self.allocators.take_overruns())
        return _drain(self._overruns)

    def take_suspects(self) -> list[str]:
        """The arrays that an illegal address may be near, newest first. They are given once."""
        return _drain(self._suspects)

    def _note_launch(self, launch: LaunchRecord) -> None:
        self.kernels.pop(launch.kernel, None)
        self.kernels[launch.kernel] = None

    def _allocate(self, backend: Backend, nbytes: int) -> Handle | None:
        if not isinstance(backend, CudaBackend):
            return None
        memory = GuardedMemory(backend, nbytes, self._wasted[backend.ordinal])
        self._wasted[backend.ordinal] += memory.wasted
        self._counts.update({"launchlib": 1, CANARIES_ONLY: not memory.paged})
        handle = Handle(memory.address, self._free)
        allocation = Allocation(None, nbytes, calling_line())
        self._live[memory.address] = _Array(memory, allocation, weakref.ref(handle))
        return handle

    def _free(self, address: int) -> None:
        """After an interrupt or a `CaptureError` it is called again, so the array stays listed."""
        if array := self._live.get(address):
            try:
                self._inspect([array])
            except DriverError:
                self._forget(address)
                raise
            self._forget(address)

    def _forget(self, address: int) -> None:
        memory = self._live.pop(address).memory
        self._wasted[memory.backend.ordinal] -= memory.wasted

    def _inspect(self, arrays: list[_Array]) -> None:
        if self._faulted:
            return
        arrays = [array for array in arrays if not array.memory.backend.context.was_reset]
        with self._noting_faults():
            for backend in {array.memory.backend for array in arrays}:
                backend.synchronize()
            for array in arrays:
                for damage in array.memory.take_damage():
                    self._overruns.append(Overrun(array.allocation, damage[0], damage[-1]))

    @contextlib.contextmanager
    def _noting_faults(self) -> Iterator[None]:
        try:
            yield
        except DriverError as error:
            if not error.sticky:
                raise
            self._faulted = True
            theirs = self.allocators.stop_at_fault()
            if error.code == _ILLEGAL_ADDRESS:
                ours = reversed(self._live.copy().values())
                self._suspects.extend([*(array.allocation for array in ours), *theirs])


def _drain(queue: deque[Overrun] | deque[Allocation]) -> list[str]:
    # Arrays are freed on any thread, so nothing may come between reading an entry and removing it.
    return [str(queue.popleft()) for _ in range(len(queue))]
