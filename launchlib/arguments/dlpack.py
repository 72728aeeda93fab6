"""The DLPack structures, for reading other libraries' arrays and for exporting ours."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
MAJOR_VERSION = 1
READ_ONLY, IS_COPIED, IS_PADDED = 1, 2, 4
LEGACY_STREAM, PER_THREAD_STREAM, NO_ORDERING = 1, 2, -1
NAME, VERSIONED_NAME = b"dltensor", b"dltensor_versioned"

_FAMILIES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_NAMED_CODES = {6: "bool", 10: "float8_e4m3fn", 12: "float8_e5m2", 14: "float8_e8m0fnu"}
_NARROW_FLOATS = {15: "float6_e2m3fn", 16: "float6_e3m2fn", 17: "float4_e2m1fn"}


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )


def is_array(value: object) -> bool:
    """From NumPy 2.6, its scalars export themselves too."""
    return hasattr(type(value), "__dlpack__") and not isinstance(value, np.generic)


def _python_api(name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    # A private prototype: setting argtypes on ctypes.pythonapi would affect other libraries.
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


_capsule_name = _python_api("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)
capsule_pointer = _python_api(
    "PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
)


def open_capsule(capsule: object) -> tuple[Tensor, int | None]:
    """The tensor inside, valid while `capsule` lives, and its flags if it has any."""
    name = _capsule_name(capsule)
    address = capsule_pointer(capsule, name)
    if name == VERSIONED_NAME:
        managed = VersionedTensor.from_address(address)
        if managed.major != MAJOR_VERSION:  # Nothing else need be where we would look.
            raise BufferError(
                f"it gave DLPack {managed.major}.{managed.minor}; launchlib reads {MAJOR_VERSION}.x"
            )
        return managed.tensor, managed.flags
    return Tensor.from_address(address), None


def dtype_name(code: int, bits: int, flags: int = 0) -> str:
    """As in NumPy, the bare name of a type of under 8 bits means one element to a byte."""
    if code in _FAMILIES:
        name = f"{_FAMILIES[code]}{bits}"
    elif code in _NAMED_CODES and bits == 8:
        name = _NAMED_CODES[code]
    elif code in _NARROW_FLOATS:
        name = _NARROW_FLOATS[code]
    else:
        return f"DLPack type {code} of {bits} bits"
    return f"packed {name}" if bits < 8 and not flags & IS_PADDED else name


def dtype_code(name: str, itemsize: int) -> int | None:
    """`None` also for a type, such as int4, that does not fill its bytes."""
    codes = _FAMILIES | _NAMED_CODES
    return next((code for code in codes if dtype_name(code, itemsize * 8) == name), None)


def export(
    owner: object,
    address: int,
    shape: tuple[int, ...],
    code: int,
    itemsize: int,
    device: int,
    versioned: bool,
) -> object:
    """A capsule for device memory, which keeps `owner` alive until its consumer lets go.

    NumPy builds it, around a view that it never reads. Its deleter is C, so a consumer may call
    it from any thread and during shutdown, which a ctypes callback does not survive.
    """
    stand_in = {1: "u1", 2: "u2", 4: "u4", 8: "u8", 16: "c16"}[itemsize]
    host_view = np.asarray(_AddressHolder(owner, address, shape, np.dtype(stand_in).str))
    wants_versioned = versioned and np.lib.NumpyVersion(np.__version__) >= "2.1.0"
    capsule = (
        host_view.__dlpack__(max_version=(1, 0)) if wants_versioned else host_view.__dlpack__()
    )
    tensor, _ = open_capsule(capsule)
    tensor.data, tensor.device_type, tensor.device_id, tensor.code = address, CUDA, device, code
    return capsule


class _AddressHolder:
    def __init__(self, owner: object, address: int, shape: tuple[int, ...], typestr: str) -> None:
        self._owner = owner
        # NumPy takes a null address for "no data given".
        data = (address or 16, False)
        self.__array_interface__ = {"version": 3, "data": data, "shape": shape, "typestr": typestr}
