"""From Python values to a kernel's parameter bytes."""

import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, final

import numpy as np

from launchlib.arguments import dlpack, records
from launchlib.arguments.members import Members
from launchlib.arguments.pointers import Converter, Uses, pointer_converter
from launchlib.arguments.protocols import Pointer
from launchlib.arguments.refusal import Refusal, has_masked_values
from launchlib.arguments.reinterpreting import or_same_bits
from launchlib.arguments.scalars import Encoder, number_encoder
from launchlib.arguments.signature import Signature
from launchlib.arguments.tensor_map import TensorMap
from launchlib.arguments.types import POINTER_SIZE, VOID, CType, Kind, Member, pointer_to
from launchlib.capability.names import suggest
from launchlib.capability.text import plural
from launchlib.errors import ClosedError, KernelArgumentError
from launchlib.interop.cuda_python import is_tensor_map_descriptor

_MOST_INDIRECTIONS = 8
_MAY_BE_MASKED = (np.ndarray, list, tuple)


def _encoder(ctype: CType) -> Encoder:
    if ctype.kind in (Kind.NUMBER, Kind.ENUM):
        return number_encoder(ctype.dtype)
    if ctype.kind is Kind.VECTOR:
        return records.vector_encoder(ctype)
    if ctype.kind is Kind.WORD:
        return records.word_encoder(ctype.size)
    return records.unknown_encoder(ctype)


def _is_pointer_like(value: object) -> bool:
    if value is None or isinstance(value, Pointer | ctypes.c_void_p):
        return True
    if dlpack.is_array(value):
        # A NumPy scalar or record may come as an array with one element.
        return not hasattr(value, "__array_interface__") or getattr(value, "ndim", 0) > 0
    return hasattr(value, "__cuda_array_interface__")


def _converter(ctype: CType) -> Converter:
    if ctype.in_image:
        by_type = _converter(replace(ctype, in_image=None))
        return or_same_bits(ctype, by_type, _converter(ctype.in_image))
    if ctype.kind is Kind.POINTER:
        return pointer_converter(ctype)
    if ctype.kind is Kind.STRUCT:
        return _or_tensor_map(ctype, Members(_full_converter).struct_converter(ctype))
    encode = _encoder(ctype)
    if ctype.kind in (Kind.WORD, Kind.UNKNOWN) and ctype.size == POINTER_SIZE:
        as_pointer = pointer_converter(pointer_to(VOID, ctype.name, writable=None))
        return lambda value, uses: (
            as_pointer(value, uses) if _is_pointer_like(value) else encode(value)
        )
    return _or_tensor_map(ctype, lambda value, uses: encode(value))


def _or_tensor_map(ctype: CType, convert: Converter) -> Converter:
    def convert_tensor_map(value: object, uses: Uses) -> bytes:
        if type(value) is TensorMap:
            return value._pack(ctype, uses)
        if is_tensor_map_descriptor(value):
            # It may hold the only reference to the array that it describes.
            uses.keep.append(value)
        return convert(value, uses)

    return convert_tensor_map if ctype.size == records.TENSOR_MAP_SIZE else convert


def _full_converter(ctype: CType) -> Converter:
    convert = _converter(ctype)

    def convert_any(value: object, uses: Uses) -> bytes:
        if hasattr(value, "__kernel_arg__"):
            value = _stand_in(value, uses)
        if isinstance(value, _MAY_BE_MASKED) and has_masked_values(value):
            raise Refusal("a masked value", "Give it a value first, with filled().")
        return convert(value, uses)

    return convert_any


def pack_declared(declared: Member, value: object, uses: Uses) -> bytes:
    """The bytes of a variable, which takes what a struct's member of its type does."""
    return Members(_full_converter).pack(declared, value, uses)


@final
class Packer:
    """Checks arguments against one signature, and lays their bytes end to end."""

    __slots__ = ("_converters", "signature", "sizes")

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self.sizes = tuple(parameter.type.size for parameter in signature)
        self._converters = tuple(_full_converter(parameter.type) for parameter in signature)

    def pack(self, values: Sequence[object], uses: Uses) -> bytes:
        if len(values) != len(self._converters):
            raise self._wrong_count(values)
        parts: list[bytes] = []
        try:
            for convert, value in zip(self._converters, values, strict=False):
                parts.append(convert(value, uses))
        except Refusal as refusal:
            raise KernelArgumentError(
                f"{self._position(len(parts))}, but got {refusal.given}. {refusal.remedy}"
            ) from refusal.__cause__
        except ClosedError as error:
            raise ClosedError(f"{self._position(len(parts))}, but {error}") from None
        return b"".join(parts)

    def in_order(self, values: Sequence[object], keywords: Mapping[str, object]) -> list[object]:
        """`values`, followed by `keywords` in the order of their parameters."""
        kernel, names = self.signature.kernel, [parameter.name for parameter in self.signature]
        for keyword in keywords:
            if not any(names):
                raise KernelArgumentError(
                    f"{kernel}: got keyword {keyword!r}, but its parameters have no names. "
                    'Name them with module.kernel(name, signature="float a, ...").'
                )
            if keyword not in names:
                hint = suggest(keyword, filter(None, names))
                raise KernelArgumentError(f"{kernel}: no parameter is named {keyword!r}. {hint}")
            if names.index(keyword) < len(values):
                raise KernelArgumentError(f"{kernel}: {keyword!r} was given twice. Pass it once.")
        for index, name in enumerate(names[len(values) :], len(values)):
            if name not in keywords:
                raise KernelArgumentError(f"{self._position(index)}, but is missing. Pass it.")
        return [*values, *(keywords[name] for name in names[len(values) :] if name)]

    def _position(self, index: int) -> str:
        parameter = self.signature.parameters[index]
        named = f" ({parameter.name})" if parameter.name else ""
        return f"{self.signature.kernel}: argument {index + 1}{named} is {parameter.type.name}"

    def _wrong_count(self, values: Sequence[object]) -> KernelArgumentError:
        count, given = len(self.signature), len(values)
        if given == 1 and isinstance(values[0], tuple | list) and len(values[0]) == count:
            remedy = f"Unpack the {type(values[0]).__name__} with *."
        elif given < count:
            remedy = f"Add argument {given + 1}, {self.signature.parameters[given]}"
            remedy += ", and those after it." if count - given > 1 else "."
        else:
            remedy = f"Remove argument {count + 1}" + (" onward." if given - count > 1 else ".")
        return KernelArgumentError(
            f"{self.signature} takes {plural(count, 'argument')}, but got {given}. {remedy}"
        )


def _stand_in(value: Any, uses: Uses) -> object:
    for _ in range(_MOST_INDIRECTIONS):
        if isinstance(value, type) or not hasattr(value, "__kernel_arg__"):
            return value
        uses.keep.append(value)
        value = value.__kernel_arg__()
    raise Refusal(
        f"a {type(value).__name__} whose __kernel_arg__ keeps returning another KernelArg",
        "Return a number, an array or a record.",
    )
