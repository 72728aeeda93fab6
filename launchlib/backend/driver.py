"""The CUDA driver: loading it, calling it, and turning its statuses into errors."""

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any

from launchlib.backend import problems, stacks
from launchlib.capability.version import CudaVersion
from launchlib.errors import DriverError, DriverUnavailableError, OutOfMemoryError

CAPTURE_IMPLICIT = 906
"""The default stream was touched while a stream that is ordered with it is being captured."""
_OUT_OF_MEMORY = 2
NOT_INITIALIZED = 3

_FAULTS = {
    226: "The GPU contained a hardware error, or a bad access to a peer's memory over NVLink.",
    700: "A kernel read or wrote memory that it may not: check indices and pointer arguments.",
    702: "A kernel outran the watchdog of a GPU that drives a display: shorten or split it.",
    710: "An assert failed in a kernel; its message is on standard error.",
    714: "A kernel overflowed or corrupted its stack: check recursion and large local arrays.",
    715: "A kernel ran an illegal instruction: check inline PTX and indirect calls.",
    716: "A kernel used a misaligned address: check pointer casts and vector loads.",
    717: "A kernel used an address from the wrong memory space (global, shared or local).",
    718: "A kernel jumped to an invalid address: check function pointers and virtual calls.",
    719: "A kernel raised an exception, such as a trap or an access outside its shared memory.",
    721: "A kernel ended without freeing its tensor memory.",
    810: "The MPS server ended this client.",
    911: "An external device that CUDA was waiting on reported an error.",
}
_AFTER_A_FAULT = "The cause may lie before this call, and only a new process can use CUDA again."

faults_reported = 0
"""For the test plugin: closing a context can meet a fault, and raises nothing."""


@functools.cache
def load_driver() -> Any:
    """The `cuda.bindings.driver` module, once `cuInit` has succeeded. Failures are not cached."""
    driver = import_bindings()
    bindings = CudaVersion.from_raw(driver.CUDA_VERSION)
    try:
        # This needs no cuInit, and is the call that loads the library.
        status, raw_version = driver.cuDriverGetVersion()
    except RuntimeError as error:
        raise DriverUnavailableError(_why_not_loaded(error, bindings)) from error
    if not status:
        if (found := CudaVersion.from_raw(raw_version)).major < bindings.major:
            raise DriverUnavailableError(problems.driver_too_old(found, bindings))
        (status,) = driver.cuInit(0)
    if status:
        raise DriverUnavailableError(problems.init_failed(int(status), _status_name(status)))
    return driver


def call(function: Callable[..., tuple[Any, ...]], *args: object) -> Any:
    """What a driver function returns after its status: `None`, one value, or a tuple."""
    status, *results = function(*args)
    if status:
        raise driver_error(function.__name__, status)
    return tuple(results) if len(results) > 1 else results[0] if results else None


@functools.cache
def entry_point(name: str) -> int:
    """The address of a driver function, with the parameters that it had in CUDA 12.0."""
    return int(call(load_driver().cuGetProcAddress, name.encode(), 12000, 0)[0])


def driver_error(function_name: str, status: int) -> DriverError:
    """The error to raise when `function_name` returned a `status` other than success."""
    global faults_reported
    code = int(status)
    message = f"{function_name} failed with {describe_status(code)}"
    if code in _FAULTS:
        faults_reported += 1
        message += f" {_AFTER_A_FAULT}"
    return (OutOfMemoryError if code == _OUT_OF_MEMORY else DriverError)(message, code)


def describe_status(code: int) -> str:
    """A `CUresult`'s name and number, the driver's words for it, and what to look for."""
    text = _status_text(code)
    described = f"{_status_name(code)} ({code})" + (f": {text}." if text else ".")
    advice = problems.FORKED if code == NOT_INITIALIZED else _FAULTS.get(code, "")
    if code in stacks.FAULTS:
        advice += stacks.overflow_hint()
    return f"{described} {advice}" if advice else described


@functools.cache
def import_bindings() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise DriverUnavailableError(problems.no_bindings(error)) from error
    return driver


def _why_not_loaded(error: RuntimeError, bindings: CudaVersion) -> str:
    """The bindings raise much the same for no driver, an old one and the stub, so look closer."""
    try:
        library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError as load_error:
        return problems.no_driver(load_error)
    if hasattr(library, "cuDriverGetVersion"):
        raw_version = ctypes.c_int()
        if status := library.cuDriverGetVersion(ctypes.byref(raw_version)):
            return problems.init_failed(status, _status_name(status))
        if (found := CudaVersion.from_raw(raw_version.value)).major < bindings.major:
            return problems.driver_too_old(found, bindings)
    return problems.driver_unusable(error)


def _known_status(code: int) -> Any:
    """The `CUresult` member, or `None` for a code that is newer than the bindings."""
    return next((status for status in import_bindings().CUresult if status == code), None)


def _status_name(code: int) -> str:
    status = _known_status(code)
    return "an unknown status" if status is None else str(status.name)


def _status_text(code: int) -> str:
    if (status := _known_status(code)) is None:
        return ""
    failed, text = import_bindings().cuGetErrorString(status)
    return "" if failed else str(text.decode(errors="replace"))
