"""Watching a process for device faults, and what is known about the launches before one."""

import atexit
import contextlib
import ctypes
import gc
import io
import re
import sys
from collections import deque
from typing import final

from launchlib.backend import faults
from launchlib.backend.faults import open_and_close_context
from launchlib.errors import DriverError
from launchlib.harness.hooking import hooked
from launchlib.runtime.capture import captures
from launchlib.runtime.tracing import LaunchRecord, hooks

__all__ = ["FaultWatch", "keep_objects_alive", "open_and_close_context"]

_LAUNCHES_KEPT = 5
# How torch, CuPy, JAX, Triton, Numba and NVIDIA's libraries word a failed CUDA call.
_CUDA_ERROR = re.compile(
    r"cuda[ _]?(api|runtime|driver)?error|\[CUDA\]|\bcu[a-z]+_status_|\bcufft_[a-z_]*(error|failed)"
    # The driver's own words, which is all that some bindings pass on.
    r"|an illegal (memory access|instruction) was|misaligned address|device-side assert"
    r"|unspecified launch failure",
    re.I,
)
_WITH_DEVICE_THREADS = ("jaxlib", "tensorflow", "torch_xla")
_FILE_TYPES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


@final
class FaultWatch:
    def __init__(self) -> None:
        self.launches: deque[LaunchRecord | str] = deque(maxlen=_LAUNCHES_KEPT)
        self._contexts = faults.LiveContexts()
        self._reported = faults.count_faults_reported()

    def installed(self) -> contextlib.AbstractContextManager[None]:
        return hooked(hooks, "launched", self._remember)

    def _remember(self, launch: LaunchRecord) -> None:
        # An attribute may name an array or an event, which must not be kept alive.
        self.launches.append(str(launch) if launch.params.attributes else launch)

    def check(self, raised: BaseException | None = None) -> DriverError | None:
        """Wait for the device, unless a graph capture is open. Returns any fault."""
        fault = self._contexts.synchronize(_capturing)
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
            if _CUDA_ERROR.search(f"{type(error).__name__} {error}"):
                return True
            return error.__cause__ is not None and FaultWatch.is_symptom(error.__cause__)
        return False

    def release_memory(self) -> None:
        """After a fault and `keep_objects_alive`, free the device's memory, if that is safe."""
        if not _has_threads_on_device():
            self._contexts.reset()


def _has_threads_on_device() -> bool:
    """Whether a library's own threads may still use their handles, which a reset would free."""
    if any(name in sys.modules for name in _WITH_DEVICE_THREADS):
        return True
    # NCCL's watchdog polls events.
    in_group = getattr(sys.modules.get("torch.distributed"), "is_initialized", None)
    return bool(in_group and in_group())


def keep_objects_alive() -> None:
    """Never finalise the objects that exist now, not even at exit.

    After a fault, any library's object may complain or abort as it frees its handle. Once the
    context has been reset, that handle dangles and freeing it can crash the process.
    """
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


def _capturing() -> bool:
    """Whether a library that we know has a graph capture open."""
    if captures:
        return True
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if not (torch or cupy):
        return False
    # They raise after a fault, and may be partly imported or mocked.
    with contextlib.suppress(Exception):
        cuda = torch and torch.cuda
        if cuda and cuda.is_initialized() and cuda.is_current_stream_capturing() is True:
            return True
    with contextlib.suppress(Exception):
        return cupy is not None and cupy.cuda.get_current_stream().is_capturing() is True
    return False
