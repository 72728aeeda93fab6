"""Watching a process for device faults, and what is known about the launches before one."""

import atexit
import contextlib
import ctypes
import gc
import io
from collections.abc import Callable, Iterator
from typing import final

from launchlib.backend import faults
from launchlib.backend.driver import describe_status
from launchlib.backend.faults import open_and_close_context
from launchlib.errors import DriverError
from launchlib.harness.forking import inherited_objects
from launchlib.harness.resets import ResetWatch, abandon_resources
from launchlib.interop.current import capturing_library
from launchlib.interop.errors import is_cuda_error
from launchlib.interop.registry import LIBRARIES
from launchlib.runtime import hooks
from launchlib.runtime.capture import captures
from launchlib.runtime.tracing import LaunchRecord, RecentLaunches

__all__ = [
    "FaultWatch",
    "abandon_resources",
    "after_reset",
    "describe_fault",
    "is_capturing",
    "keep_objects_alive",
    "open_and_close_context",
]

after_reset: list[Callable[[], None]] = []
"""Told once `FaultWatch.release_memory` has reset the contexts, for memory that outlives them."""

_LAUNCHES_KEPT = 5
_FILE_TYPES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


@final
class FaultWatch:
    def __init__(self) -> None:
        self.launches = RecentLaunches(_LAUNCHES_KEPT)
        self._contexts = faults.LiveContexts()
        self._reported = faults.count_faults_reported()
        self._resets = ResetWatch(self._contexts)
        self.was_reset = False
        """Whether `check` has found a primary context reset under those who use it."""

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        remember: Callable[[LaunchRecord], None] = self.launches
        with (
            hooks.listening(hooks.launched, remember),
            hooks.listening(hooks.created, self._resets.note_created),
        ):
            yield

    def check(self, raised: BaseException | None = None) -> DriverError | None:
        """Wait for the device, unless a graph capture is open. Returns any error of that."""
        fault = self._contexts.synchronize(is_capturing)
        if fault is None and self._resets.found_one():
            self.was_reset = True
            abandon_resources()
            keep_objects_alive()
        earlier, self._reported = self._reported, faults.count_faults_reported()
        if fault is None and (self._reported != earlier or (raised and self.is_symptom(raised))):
            return self._contexts.fault_of_closed_context()
        return fault

    @staticmethod
    def is_symptom(error: BaseException) -> bool:
        """Whether `error`, or its cause, is what some library raises when it meets a fault."""
        if isinstance(error, BaseExceptionGroup):
            return all(map(FaultWatch.is_symptom, error.exceptions))
        if isinstance(error, DriverError):
            return error.sticky
        if isinstance(error, AssertionError) or not isinstance(error, Exception):
            return False
        with contextlib.suppress(Exception):
            if is_cuda_error(error):
                return True
            return error.__cause__ is not None and FaultWatch.is_symptom(error.__cause__)
        return False

    def close_dead_resources(self) -> None:
        """After a reset, so that using one raises `ClosedError` and does not reach the driver."""
        self._resets.close_dead_resources()

    def release_memory(self) -> None:
        """After a fault and `keep_objects_alive`, or a reset, free device memory, if safe."""
        # A reset would free the handles that such threads use.
        if not any(library.has_device_threads() for library in LIBRARIES):
            self._contexts.reset()
            for listener in tuple(after_reset):
                listener()


def describe_fault(error: DriverError) -> str:
    """The code and what it means, without the call of ours that happened to meet it."""
    return describe_status(error.code)


def keep_objects_alive() -> None:
    """Never finalise the objects that exist now, not even at exit.

    After a fault, any library's object may complain or abort as it frees its handle. Once the
    context has been reset, that handle dangles and freeing it can crash the process.
    """
    inherited_objects.keep_frozen()
    tracked = gc.get_objects()
    # The collector lists neither simple extension objects, nor dicts that hold only those.
    held = gc.get_referents(*tracked)
    in_dicts = gc.get_referents(*[each for each in held if type(each) is dict])
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((tracked, held, in_dicts)))
    gc.freeze()
    atexit.register(_flush, [each for each in tracked if type(each) in _FILE_TYPES])


def _flush(files: list[io.IOBase]) -> None:
    for file in files:
        with contextlib.suppress(OSError, ValueError):
            file.flush()


def is_capturing() -> bool:
    """Whether a library that we know has a graph capture open."""
    return bool(captures or capturing_library())
