"""Which devices this process got when CUDA started in it, whoever started it."""

import ctypes
import os

from launchlib.backend.describe import name_and_uuid
from launchlib.backend.driver import NOT_INITIALIZED, call, import_bindings
from launchlib.errors import LaunchlibError


def cuda_has_started() -> bool:
    """On Linux. This loads nothing, so a project may still choose its bindings or its driver."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
        return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != NOT_INITIALIZED)
    except (OSError, AttributeError):
        return False


def started_devices() -> list[tuple[str, str]] | None:
    """Each one's name and UUID, by ordinal. `None` until CUDA has started; this never starts it."""
    try:
        driver = import_bindings()
        not_started, count = driver.cuDeviceGetCount()
        if not_started:
            return None
        found = [name_and_uuid(driver, call(driver.cuDeviceGet, each)) for each in range(count)]
    except (RuntimeError, LaunchlibError):  # There is no driver, or it has stopped answering.
        return None
    return found or None
