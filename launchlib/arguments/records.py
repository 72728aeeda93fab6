"""Structs and vectors passed by value, and values for parameters of unknown type."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy as np

from launchlib.arguments.layouts import check_record, record_dtype
from launchlib.arguments.refusal import Refusal, describe
from launchlib.arguments.scalars import Encoder, integer_encoder, number_encoder, plain
from launchlib.arguments.types import CType, Kind
from launchlib.interop.cuda_python import is_tensor_map_descriptor, packed_by_core

TENSOR_MAP_SIZE = 128
_CTYPES_RECORDS = (ctypes.Structure, ctypes.Union, ctypes.Array)
_ADDRESS = np.dtype(np.uint64, metadata={"ctypes": "pointer"})
_IN_CTYPES = {"int8": "bytes8", "float16": "uint16", "bfloat16": "uint16"}


def _fields(dtype: np.dtype[Any], start: int = 0) -> Iterator[tuple[str, np.dtype[Any], int]]:
    for name, (field, offset, *_) in (dtype.fields or {}).items():
        if field.base.fields:
            yield from _fields(field.base, start + offset)
        else:
            yield name, field.base, start + offset


def _check_field_types(dtype: np.dtype[Any], ctype: CType, given: str, *also: str) -> None:
    """`also` are taken in place of a vector's lane."""
    for name, field, _ in _fields(dtype):
        if field.hasobject or not field.isnative:
            raise Refusal(given, f"Field {name!r} is {field.str}; use a native-order number type.")
        is_lane = field.name in (ctype.dtype, *also) or field.type is np.void or field is _ADDRESS
        if ctype.kind is Kind.VECTOR and not is_lane:
            raise Refusal(given, f"Field {name!r} is {field.name}; make it {ctype.dtype}.")


def _check_members(dtype: np.dtype[Any], ctype: CType, given: str, data: bytes) -> bool:
    """Returns whether the compiler's layout was there to check against."""
    is_known = bool(dtype.fields and dtype.itemsize == ctype.size and ctype.members)
    if is_known:
        check_record(dtype, ctype, given, data)
    return is_known


def check_record_layout(dtype: np.dtype[Any], ctype: CType, given: str, data: bytes = b"") -> None:
    """Refuse a record whose fields do not, or cannot, lie where C puts those of `ctype`."""
    _check_field_types(dtype, ctype, given)
    if _check_members(dtype, ctype, given, data):
        return
    for name, field, offset in _fields(dtype):
        if offset % min(field.alignment, ctype.alignment):
            raise Refusal(
                given,
                f"Field {name!r} is at offset {offset}, where C would not put it. "
                "Build the dtype with align=True.",
            )


def _record_bytes(value: Any, ctype: CType) -> bytes | None:
    """The bytes of a value that spells out its own layout, or `None` for any other."""
    if isinstance(value, np.ndarray) and value.dtype.fields and value.size == 1:
        value = value.reshape(())[()]
    if isinstance(value, np.void):
        check_record_layout(value.dtype, ctype, describe(value), data := value.tobytes())
        return data
    if isinstance(value, ctypes.Structure | ctypes.Array):
        # ctypes aligns fields as C does, so without a layout only their types can be wrong.
        dtype, given = _dtype_of(type(value)), describe(value)
        if isinstance(value, ctypes.Array):
            dtype = np.dtype([("elements", dtype)] if dtype.itemsize else [])
        _check_field_types(dtype, ctype, given, _IN_CTYPES.get(ctype.dtype, ctype.dtype))
        _check_members(dtype, ctype, given, bytes(value))
    if isinstance(value, (*_CTYPES_RECORDS, bytes, bytearray)):
        return bytes(value)
    if type(value).__name__ in ("CUtensorMap", "CUtensorMap_st"):
        return ctypes.string_at(value.getPtr(), TENSOR_MAP_SIZE)
    return _descriptor_bytes(value) if is_tensor_map_descriptor(value) else None


def is_plain_data(value: Any, ctype: CType) -> bool:
    """Whether all values of this class, dtype and shape are passed as the bytes that they have.

    Their size is still to be checked. Asking may start a build.
    """
    kind, ones = type(value), b"\xff" * ctype.size  # Any sign bit that a member cannot take is set.
    if kind is np.ndarray and not value.dtype.fields:
        is_row = ctype.kind is Kind.VECTOR and value.ndim == 1 and value.dtype.isnative
        return is_row and value.dtype.name == ctype.dtype
    try:
        if kind in (np.ndarray, np.void) and value.dtype.itemsize == ctype.size:
            _record_bytes(np.frombuffer(ones, value.dtype)[0], ctype)
            return True
        if issubclass(kind, ctypes.Structure | ctypes.Union) and not issubclass(kind, Mapping):
            _record_bytes(kind.from_buffer_copy(ones), ctype)
            return not hasattr(kind, "__bytes__")
    except (Refusal, ValueError):
        return False
    return kind in (bytes, bytearray)


@functools.lru_cache(256)
def _dtype_of(kind: Any) -> np.dtype[Any]:
    """For a ctypes class. What NumPy has no type for, such as a bit field, is bare bytes."""
    size = ctypes.sizeof(kind)
    if issubclass(kind, ctypes.Array):
        element = _dtype_of(kind._type_)
        return np.dtype((element.base, (kind._length_, *element.shape)))
    if issubclass(kind, ctypes.Structure):
        fields: dict[str, tuple[object, int]] = {}
        for base in reversed(kind.__mro__):
            for name, inner, *width in vars(base).get("_fields_", ()):
                offset = getattr(base, name).offset
                word = f"V{min(ctypes.sizeof(inner), size - offset)}"
                # Names may repeat, as those of padding often do.
                unique = name if name and name not in fields else f"{name}_{len(fields)}"
                fields[unique] = (word if width else _dtype_of(inner), offset)
        return record_dtype(fields, size)
    if issubclass(kind, ctypes._Pointer | ctypes.c_char_p | ctypes.c_void_p):
        return _ADDRESS
    if issubclass(kind, ctypes._SimpleCData):
        with contextlib.suppress(TypeError, ValueError, NotImplementedError):
            return np.dtype(cast(type, kind))
    return np.dtype(f"V{size}")


def _descriptor_bytes(descriptor: object) -> bytes:
    try:
        holder = packed_by_core(descriptor)
        return ctypes.string_at(ctypes.c_uint64.from_address(holder.ptr).value, TENSOR_MAP_SIZE)
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise Refusal(
            f"{describe(descriptor)} that cannot be read ({error!r})",
            "Launch where its context is current, or pass a cuda.bindings CUtensorMap.",
        ) from error


def _sized(data: bytes, value: object, ctype: CType) -> bytes:
    if len(data) != ctype.size:
        raise Refusal(
            describe(value),
            f"It is {len(data):,} bytes and the parameter is {ctype.size:,}. Match the C type"
            + (
                "; a record needs align=True to be padded as in C."
                if isinstance(value, np.void)
                else "."
            ),
        )
    return data


def _typed_bytes(value: Any, ctype: CType) -> bytes | None:
    """As `_record_bytes`, and also for NumPy and ctypes scalars."""
    if (data := _record_bytes(value, ctype)) is not None:
        return data
    if isinstance(value, ctypes._SimpleCData):
        return bytes(value)
    scalar = plain(value)
    if isinstance(scalar, np.generic) and not isinstance(scalar, np.character):
        return scalar.tobytes()
    return None


def struct_encoder(ctype: CType) -> Encoder:
    def encode(value: Any) -> bytes:
        if (data := _record_bytes(value, ctype)) is None:
            raise Refusal(
                describe(value),
                f"Pass a NumPy record, a ctypes.Structure or bytes, of {ctype.size:,} bytes"
                + (", or a dict of its members." if ctype.layout else "."),
            )
        return _sized(data, value, ctype)

    return encode


def vector_encoder(ctype: CType) -> Encoder:
    encode_lane = number_encoder(ctype.dtype)

    def encode(value: Any) -> bytes:
        lanes = value
        if isinstance(value, complex | np.complexfloating) and "float" in ctype.dtype:
            lanes = (value.real, value.imag)
        elif isinstance(value, ctypes.Array):
            lanes = list(value)
        elif (data := _record_bytes(value, ctype)) is not None:
            return _sized(data, value, ctype)
        is_row = isinstance(lanes, tuple | list) or (
            isinstance(lanes, np.ndarray) and lanes.ndim == 1
        )
        if not is_row or len(lanes) != ctype.lanes:
            raise Refusal(describe(value), f"Pass a tuple of {ctype.lanes} numbers.")
        return b"".join(map(encode_lane, lanes))

    return encode


def word_encoder(size: int) -> Encoder:
    """For an integer whose sign is unknown: a value in either range has one bit pattern."""
    return integer_encoder(size, -(2 ** (size * 8 - 1)), 2 ** (size * 8) - 1)


def unknown_encoder(ctype: CType) -> Encoder:
    encode_byte = word_encoder(1)

    def encode(value: Any) -> bytes:
        if (data := _typed_bytes(value, ctype)) is not None:
            return _sized(data, value, ctype)
        if ctype.size == 1 and isinstance(value, int):
            return encode_byte(value)
        bits = ctype.size * 8
        example = (
            f"np.int{bits}(...) or np.float{bits}(...)" if bits in (16, 32, 64) else "a record"
        )
        raise Refusal(
            describe(value),
            "The image does not say what type this is. Pass a NumPy scalar of that size "
            f"({example}), or declare the types with module.kernel(name, signature=...).",
        )

    return encode
