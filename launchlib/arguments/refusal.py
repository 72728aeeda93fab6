"""The words for an argument that does not fit."""

import enum
import functools
import reprlib
import sys

import numpy as np

from launchlib.arguments import dlpack


class Refusal(Exception):  # noqa: N818
    """Raised by a converter. The packer adds the kernel, the position and the C type."""

    def __init__(self, given: str, remedy: str) -> None:
        self.given = given
        self.remedy = remedy


def type_name(value: object) -> str:
    kind = type(value)
    package = kind.__module__.partition(".")[0]
    return kind.__name__ if package in ("builtins", "launchlib") else f"{package}.{kind.__name__}"


def has_masked_values(value: object) -> bool:
    """Whether NumPy would drop a mask from `value`, and show what lies under it as data."""
    if (masked := sys.modules.get("numpy.ma")) is None:
        return False
    if isinstance(value, masked.MaskedArray):
        return b"\1" in masked.getmask(value).tobytes()
    if isinstance(value, list | tuple):
        holders = (list, tuple, masked.MaskedArray)
        if any(issubclass(kind, holders) for kind in set(map(type, value))):
            return any(map(has_masked_values, value))
    return False


def describe(value: object) -> str:
    if value is None:
        return "None"
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}, which is {describe(value.value)}"
    if isinstance(value, np.ndarray):
        return f"a NumPy array of {value.dtype} with shape {value.shape}"
    if isinstance(value, np.void):
        return f"a NumPy record of {value.nbytes:,} bytes"
    if isinstance(value, int) and value.bit_length() > 256:
        return f"an int of {value.bit_length():,} bits"
    if isinstance(value, np.number | np.bool_):
        return f"{type_name(value)} {value}"
    if isinstance(value, int | float | complex | str | bytes | tuple | list):
        return f"{type_name(value)} {reprlib.repr(value)}"
    # Printing another library's array would wait for the device.
    return f"a {type_name(value)}"


# NumPy takes longer to print a dtype than the driver takes to launch.
_dtype_text = functools.lru_cache(256)(str)


def describe_argument(value: object) -> str:
    """For a list of arguments, in which an array shows its dtype and shape."""
    shape = getattr(value, "shape", None)
    if isinstance(shape, tuple) and dlpack.is_array(value):
        dtype = getattr(value, "dtype", "")
        text = _dtype_text(dtype) if isinstance(dtype, np.dtype) else dtype
        return f"{type_name(value)} {text}{list(shape)}"
    return describe(value).removeprefix("a ")
