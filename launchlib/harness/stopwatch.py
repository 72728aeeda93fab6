"""Timing a call on the device."""

import os

from launchlib.backend.cuda_device import CudaBackend
from launchlib.backend.stopwatch import Stopwatch
from launchlib.runtime.context import Context

__all__ = ["Stopwatch", "stopwatch_for", "why_no_stopwatch"]


def why_no_stopwatch(context: Context) -> str | None:
    if os.environ.get("CUDA_LAUNCH_BLOCKING") == "1":
        return "CUDA_LAUNCH_BLOCKING=1 makes every launch wait"
    if (driver := context.device.driver_version) and not driver.at_least(12, 5):
        return f"timing needs a driver of CUDA 12.5 or later; this one is {driver}"
    return None


def stopwatch_for(context: Context) -> Stopwatch:
    """Not for a dry run."""
    backend = context._state.backend
    assert isinstance(backend, CudaBackend)
    return Stopwatch(backend)
