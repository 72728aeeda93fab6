"""Reading other libraries' stream objects. None of those libraries is imported."""

import sys
from typing import Any

from launchlib.arguments.dlpack import LEGACY_STREAM, PER_THREAD_STREAM
from launchlib.arguments.refusal import describe
from launchlib.errors import LaunchConfigError


def is_stream(value: object) -> bool:
    return hasattr(value, "__cuda_stream__") or hasattr(value, "wait_event")


def handle_of(stream: Any) -> int:
    """The `CUstream`, which is 0 for the legacy default stream."""
    torch: Any = sys.modules.get("torch")
    if hasattr(stream, "__cuda_stream__"):
        handle = stream.__cuda_stream__()[1]
    elif hasattr(stream, "cuda_stream"):  # torch and CuPy, from before that protocol.
        handle = stream.cuda_stream
    elif hasattr(stream, "wait_event") and hasattr(stream, "ptr"):
        handle = stream.ptr
    elif hasattr(stream, "stream_id") and torch and stream.device.type == "cuda":
        fields = ("stream_id", "device_index", "device_type")  # A torch.Stream shows no handle.
        handle = torch.cuda.Stream(**{name: getattr(stream, name) for name in fields}).cuda_stream
    else:
        raise LaunchConfigError(
            f"stream is {describe(stream)}; it must be a stream, or None for the default one. "
            "Check the order of the arguments. A raw handle goes in an object with "
            "__cuda_stream__, such as torch.cuda.ExternalStream(handle)."
        )
    return 0 if int(handle) == LEGACY_STREAM else int(handle)


def is_lasting(stream: Any, handle: int) -> bool:
    """Whether `handle` is sure to name the same live stream for as long as `stream` is held."""
    if handle in (0, PER_THREAD_STREAM):
        return not handle
    if hasattr(stream, "stream_id"):
        # torch never destroys its own. An external one has its address for an id.
        return bool(stream.stream_id != handle)
    is_cupys = type(stream).__module__ == "cupy.cuda.stream" and type(stream).__name__ == "Stream"
    return is_cupys and getattr(stream, "_foreign_stream_ref", None) is None
