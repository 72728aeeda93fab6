"""The kernels that any library has launched, from native/kernels.c and native/trace.c.

Importing this raises `ImportError` if the C extension was not built.
"""

import contextlib
import ctypes
import os

from launchlib.backend import _native

forget, stop = _native.forget_launches, _native.stop_following
mark, read_trace = _native.mark_launches, _native.read_trace


def follow() -> None:
    """Does nothing if CUPTI is not installed, or another tool is using it."""
    if handle := _cupti():
        _native.follow_launches(handle)


def symbols(running_only: bool) -> list[str]:
    """Each once, newest first. After a fault, those that were running are the suspects."""
    launches = reversed(_native.list_launches())
    found = (symbol for symbol, running in launches if running or not running_only)
    return [symbol.decode(errors="replace") for symbol in dict.fromkeys(found)]


def start_trace() -> str | None:
    """Returns why it could not."""
    if not (handle := _cupti()):
        return "CUPTI is not installed. Install pytest-gpulaunch[cupti]"
    if status := _native.start_trace(handle):
        name = ctypes.c_char_p()
        ctypes.CDLL(None, handle=handle).cuptiGetResultString(status, ctypes.byref(name))
        return f"CUPTI answers {(name.value or b'an error').decode()} ({status})"
    return None


def _cupti() -> int | None:
    from cuda import pathfinder

    # torch has loaded its own, and two in one process do not work.
    for name in ("libcupti.so.13", "libcupti.so.12"):
        with contextlib.suppress(OSError):
            return ctypes.CDLL(name, os.RTLD_NOLOAD)._handle
    try:
        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cupti").abs_path)._handle
    except (OSError, RuntimeError, ValueError):
        return None
