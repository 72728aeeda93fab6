"""Finding a device fault in whatever contexts this process has, whoever made them."""

import contextlib
import shutil
from collections.abc import Callable, Iterator
from typing import Any, final

from launchlib.backend import driver
from launchlib.backend.driver import CAPTURE_IMPLICIT, NOT_INITIALIZED, call, load_driver
from launchlib.backend.waiting import wait_for_context
from launchlib.errors import DriverError

_DESTROYED = 709


@final
class LiveContexts:
    """Never initialises CUDA, so a test can still fork or choose its devices."""

    def __init__(self) -> None:
        self._cu: Any = None
        self._devices: list[Any] = []
        self._primaries: dict[int, int] = {}
        self.ids: dict[int, int | None] = {}
        """Of each device's primary context, at the last wait. `None` for an inactive one."""
        self.lost: dict[int, bool] = {}
        """The devices whose context ended between the last two waits, and whether it is back."""
        try:
            from cuda.bindings import driver as bindings

            bindings.cuDriverGetVersion()
        except (ImportError, RuntimeError):
            return
        self._cu = bindings

    def synchronize(self, capturing: Callable[[], bool]) -> DriverError | None:
        """Wait for the current context and each active primary one. Returns the error, if any."""
        self.lost = {}
        if self._cu is None:
            return None
        try:
            status, current = self._cu.cuCtxGetCurrent()
            if status:
                _raise_if_sticky("cuCtxGetCurrent", status)
                return None
            # A context stays current after it is destroyed.
            current_id = self._id_of(current) if (current := int(current)) else None
            if current_id is None or not self._wait(capturing):
                current = 0
            for ordinal, device in enumerate(self._devices or self._list_devices()):
                if current and self._primaries.get(ordinal) == current:
                    self._note_id(ordinal, current_id)
                elif self._is_active(device):
                    with self._primary_current(ordinal):
                        self._wait(capturing)
                else:
                    self._note_id(ordinal, None)
        except DriverError as error:
            return error
        return None

    def id_of_primary(self, ordinal: int) -> int | None:
        """For one that has just been retained, which may be reset before the next wait."""
        with contextlib.suppress(DriverError):
            device = call(self._cu.cuDeviceGet, ordinal)
            context = call(self._cu.cuDevicePrimaryCtxRetain, device)
            self._cu.cuDevicePrimaryCtxRelease(device)
            return self._id_of(context)
        return None

    def is_retained(self, ordinal: int) -> bool:
        """Whether anyone holds an inactive primary context. The driver tells only by releasing."""
        device = self._devices[ordinal]
        if self._cu.cuDevicePrimaryCtxRelease(device)[0]:
            return False
        self._cu.cuDevicePrimaryCtxRetain(device)
        return True

    def _id_of(self, context: Any) -> int | None:
        """A context keeps its handle through a reset, but not this. `None` if it is destroyed."""
        try:
            status, number = self._cu.cuCtxGetId(context)
        except RuntimeError:  # With a driver that lacks it, a reset shows only until a retain.
            return 0
        _raise_if_sticky("cuCtxGetId", status)
        return None if status else int(number)

    def _note_id(self, ordinal: int, number: int | None) -> None:
        if self.ids.get(ordinal) not in (None, number):
            self.lost[ordinal] = number is not None
        self.ids[ordinal] = number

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

    def _wait(self, capturing: Callable[[], bool]) -> bool:
        """Returns whether the current context still exists."""
        # Waiting for a context would break a graph capture that is open in it. The default stream
        # tells of captures on the streams that are ordered with it, and the caller of others.
        status = self._cu.cuStreamIsCapturing(0)[0]
        can_wait = status not in (CAPTURE_IMPLICIT, _DESTROYED) and not capturing()
        if can_wait and (error := wait_for_context()):
            raise driver.driver_error("cuCtxSynchronize", error)
        return bool(status != _DESTROYED)

    @contextlib.contextmanager
    def _primary_current(self, ordinal: int) -> Iterator[None]:
        cu, device = self._cu, self._devices[ordinal]
        context = call(cu.cuDevicePrimaryCtxRetain, device)
        try:
            self._primaries[ordinal] = int(context)
            self._note_id(ordinal, self._id_of(context))
            call(cu.cuCtxPushCurrent, context)
            try:
                yield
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
    if status and status != NOT_INITIALIZED and DriverError("", int(status)).sticky:
        raise driver.driver_error(function_name, status)
