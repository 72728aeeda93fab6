"""Finding a device fault in whatever contexts this process has, whoever made them."""

import shutil
from collections.abc import Callable
from typing import Any, final

from launchlib.backend import driver
from launchlib.backend.driver import CAPTURE_IMPLICIT, call, load_driver
from launchlib.errors import DriverError


@final
class LiveContexts:
    """Never initialises CUDA, so a test can still fork or choose its devices."""

    def __init__(self) -> None:
        self._cu: Any = None
        self._devices: list[Any] = []
        self._primaries: dict[int, int] = {}
        try:
            from cuda.bindings import driver as bindings

            bindings.cuDriverGetVersion()
        except (ImportError, RuntimeError):
            return
        self._cu = bindings

    def synchronize(self, capturing: Callable[[], bool]) -> DriverError | None:
        """Wait for the current context and each active primary one. Returns the fault, if any."""
        if self._cu is None:
            return None
        try:
            status, current = self._cu.cuCtxGetCurrent()
            if status:
                _raise_if_sticky("cuCtxGetCurrent", status)
                return None
            if current := int(current):
                self._wait(capturing)
            for ordinal, device in enumerate(self._devices or self._list_devices()):
                if self._primaries.get(ordinal) != current and self._is_active(device):
                    self._wait_for_primary(ordinal, capturing)
        except DriverError as error:
            return error if error.sticky else None
        return None

    def fault_of_closed_context(self) -> DriverError | None:
        """A fault outlasts its context, but then shows only in making another one."""
        if self._cu is None:
            return None
        try:
            _open_and_close(self._cu)
        except DriverError as error:
            return error if error.sticky else None
        return None

    def reset(self) -> None:
        """Free all that the primary contexts hold. Only for a process that has faulted."""
        for device in self._devices or self._list_devices():
            self._cu.cuDevicePrimaryCtxReset(device)

    def _list_devices(self) -> list[Any]:
        _, count = self._cu.cuDeviceGetCount()
        self._devices = [self._cu.CUdevice(ordinal) for ordinal in range(count or 0)]
        return self._devices

    def _is_active(self, device: Any) -> bool:
        return bool(call(self._cu.cuDevicePrimaryCtxGetState, device)[1])

    def _wait(self, capturing: Callable[[], bool]) -> None:
        # Waiting for a context would break a graph capture that is open in it. The default stream
        # tells of captures on the streams that are ordered with it, and the caller of others.
        if self._cu.cuStreamIsCapturing(0)[0] != CAPTURE_IMPLICIT and not capturing():
            _raise_if_sticky("cuCtxSynchronize", self._cu.cuCtxSynchronize()[0])

    def _wait_for_primary(self, ordinal: int, capturing: Callable[[], bool]) -> None:
        cu, device = self._cu, self._devices[ordinal]
        context = call(cu.cuDevicePrimaryCtxRetain, device)
        try:
            self._primaries[ordinal] = int(context)
            call(cu.cuCtxPushCurrent, context)
            try:
                self._wait(capturing)
            finally:
                cu.cuCtxPopCurrent()
        finally:
            cu.cuDevicePrimaryCtxRelease(device)


def count_faults_reported() -> int:
    """How often a launchlib call has met a fault, including calls that raised nothing."""
    return driver.faults_reported


def open_and_close_context() -> None:
    """Raises a `LaunchlibError` unless this process can use the first device."""
    _open_and_close(load_driver())


def find_sanitizer() -> str | None:
    """compute-sanitizer, from PATH, NVIDIA's wheel, a conda environment or the CUDA toolkit."""
    from cuda import pathfinder

    name = "compute-sanitizer"
    found: str | None = shutil.which(name) or pathfinder.find_nvidia_binary_utility(name)
    return found or shutil.which(name, path="/usr/local/cuda/bin")


def _open_and_close(cu: Any) -> None:
    device = call(cu.cuDeviceGet, 0)
    call(cu.cuDevicePrimaryCtxRetain, device)
    cu.cuDevicePrimaryCtxRelease(device)


def _raise_if_sticky(function_name: str, status: int) -> None:
    if status and DriverError("", int(status)).sticky:
        raise driver.driver_error(function_name, status)
