"""One description of an array, whichever library it comes from."""

import contextlib
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from launchlib.arguments import dlpack
from launchlib.arguments.refusal import Refusal, describe, type_name
from launchlib.interop.registry import library_of

# In place of a device's ordinal.
HOST = -1
DRY_RUN = -2

_LOWEST_USUAL_ADDRESS = 1 << 32
# Of a tensor that only claims to be on a GPU, torch fails an assertion, or warns.
_EXPORT_ERRORS = (
    *(AssertionError, AttributeError, BufferError, KeyError),
    *(RuntimeError, TypeError, UserWarning, ValueError),
)


@dataclass(slots=True)
class ArrayView:
    address: int
    dtype: str
    """A NumPy name, `"record"`, or `""` for a buffer of untyped bytes."""
    itemsize: int
    shape: tuple[int, ...]
    owner: object
    """What must stay alive for the memory to."""
    device: int | None
    """The ordinal, `HOST`, or `None` if only the driver can tell."""
    contiguous: bool = True
    strides: tuple[int, ...] | None = None
    """In bytes. `None` means row-major."""
    readonly: bool = False
    producer_stream: int | None = None
    """A stream that the launch must wait for."""
    record: np.dtype[Any] | None = None
    export: object = None
    """The DLPack capsule, whose producer may keep the memory for as long as it lives."""
    is_copy: bool = False
    """Whether the producer exported a copy of its data."""
    says_pinned: bool = False

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.itemsize


class OwnArray:
    """The base of `DeviceArray`, whose description is ready-made."""

    __slots__ = ()
    _view: ArrayView | None


def dtype_label(dtype: np.dtype[Any]) -> str:
    if dtype.fields or dtype.type is np.void:
        return "record"
    return dtype.name if dtype.isnative else dtype.str


def native_order(dtype: np.dtype[Any]) -> np.dtype[Any]:
    # `isnative` overlooks the elements of a field that has a shape.
    native = dtype.newbyteorder("=")
    return dtype if native == dtype else native


def allocation_of(array: Any, view: object) -> tuple[int, int]:
    """The address and size of all that `array` keeps alive. A slice keeps more than it shows."""
    if allocation := library_of(array).allocation_of(array):
        return allocation
    return (view.address, view.nbytes) if isinstance(view, ArrayView) else (0, 0)


def note_written(arrays: Iterable[object]) -> None:
    """Tell other libraries that a kernel may have changed these."""
    for array in arrays:
        library_of(array).note_written(array)


def _is_row_major(shape: Sequence[int], strides: Sequence[int], unit: int) -> bool:
    for length, stride in zip(reversed(shape), reversed(strides), strict=True):
        if length != 1 and stride != unit:
            return 0 in shape
        unit *= length
    return True


def host_refusal(value: object) -> Refusal:
    return Refusal(
        f"{describe(value)} in host memory",
        "Copy it to the GPU first: ctx.to_device(array), or its own library's way. "
        "Or use pinned memory, as from ctx.pinned().",
    )


def read_foreign(value: Any, stream: int) -> ArrayView | None:
    """Describe another library's array, for use on `stream`. `None` if `value` is not one."""
    is_numpy = isinstance(value, np.ndarray)
    try:
        # DLPack has no record types, and NumPy's export of managed memory would say "host".
        if dlpack.is_array(value) and _record_dtype(value) is None and not is_numpy:
            return _with_memory(_read_dlpack(value, stream))
        if (interface := getattr(value, "__cuda_array_interface__", None)) is not None:
            return _with_memory(_read_interface(value, interface))
    except _EXPORT_ERRORS as error:
        raise Refusal(
            f"a {type_name(value)} that cannot be exported ({error!r})",
            "Pass a plain, dense array on the GPU.",
        ) from error
    return _read_numpy(value) if is_numpy else None


def _read_numpy(array: np.ndarray[Any, Any]) -> ArrayView:
    return ArrayView(
        address=array.ctypes.data,
        dtype=dtype_label(array.dtype),
        itemsize=array.itemsize,
        shape=array.shape,
        owner=array,
        device=HOST,
        contiguous=array.flags.c_contiguous,
        strides=array.strides,
        readonly=not array.flags.writeable,
        record=_record_dtype(array),
    )


def _with_memory(view: ArrayView) -> ArrayView:
    """An array that only stands for data has a null address, and a slice of it has its offset."""
    is_suspect = view.address < _LOWEST_USUAL_ADDRESS and view.nbytes and view.device != HOST
    if is_suspect and not (view.address and allocation_of(view.owner, view)[0]):
        raise Refusal(
            f"a {type_name(view.owner)} of shape {view.shape} that has no memory of its own",
            "Pass the tensor that holds the data, such as a DTensor's to_local().",
        )
    return view


def _record_dtype(value: object) -> np.dtype[Any] | None:
    dtype = getattr(value, "dtype", None)
    return dtype if isinstance(dtype, np.dtype) and dtype.fields else None


def _read_dlpack(value: Any, stream: int) -> ArrayView:
    place = value.__dlpack_device__()[0]
    if place in (dlpack.CUDA, dlpack.CUDA_MANAGED, dlpack.CUDA_HOST):
        return _export(value, stream, place)
    if place == dlpack.CPU:  # Exported only to see whether it is pinned after all.
        with contextlib.suppress(*_EXPORT_ERRORS):
            return _export(value, stream, place)
    raise host_refusal(value)


def _export(value: Any, stream: int, place: int) -> ArrayView:
    on_host = place in (dlpack.CPU, dlpack.CUDA_HOST)
    library = library_of(value)
    if fake := library.as_fake(value):
        contiguous = _is_row_major(fake.shape, fake.strides, fake.itemsize)
        return ArrayView(**fake._asdict(), owner=value, device=None, contiguous=contiguous)
    source = library.exportable(value)
    # Given our stream, the producer makes it wait for whatever is still writing.
    # torch refuses a thread's default stream, which follows the legacy one anyway.
    is_default = stream in (0, dlpack.PER_THREAD_STREAM)
    consumer: int | None = dlpack.LEGACY_STREAM if is_default else stream
    if on_host or (stream == dlpack.NO_ORDERING and not library.exports_unordered):
        consumer = None
    try:
        capsule = source.__dlpack__(stream=consumer, max_version=(1, 0))
    except TypeError:
        capsule = source.__dlpack__(stream=consumer)
    tensor, flags = dlpack.open_capsule(capsule)
    if flags is None:
        flags = dlpack.READ_ONLY * (library.arrays_are_immutable or _says_read_only(source))
    if (dtype := library.element_type(value)) is None:
        dtype = dlpack.dtype_name(tensor.code, tensor.bits, flags)
    shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    strides = tensor.strides[: tensor.ndim] if tensor.strides else None
    itemsize = max(tensor.bits * tensor.lanes // 8, 1)
    contiguous = strides is None or _is_row_major(shape, strides, 1)
    device = tensor.device_id if tensor.device_type == dlpack.CUDA else None
    return ArrayView(
        address=tensor.data + tensor.byte_offset,
        dtype=dtype,
        itemsize=itemsize,
        shape=shape,
        owner=value,
        export=capsule,
        device=HOST if on_host else device,
        contiguous=contiguous,
        strides=None if contiguous else tuple(itemsize * each for each in strides or ()),
        readonly=bool(flags & dlpack.READ_ONLY),
        is_copy=bool(flags & dlpack.IS_COPIED),
        says_pinned=place == dlpack.CUDA_HOST,
    )


def _says_read_only(value: Any) -> bool:
    """DLPack before 1.0 has no such flag, so ask the array interface."""
    try:
        return bool(value.__cuda_array_interface__["data"][1])
    except (AttributeError, RuntimeError, TypeError, KeyError):
        return False


def _read_interface(value: object, interface: dict[str, Any]) -> ArrayView:
    if interface.get("mask") is not None:
        raise BufferError("it has a mask")
    if (stream := interface.get("stream")) is not None and operator.index(stream) < 1:
        raise BufferError(
            f"its __cuda_array_interface__ has stream {stream}, which the protocol forbids; "
            "1 is the legacy default stream, 2 the thread's, and None means no wait"
        )
    dtype = np.dtype(interface["typestr"])
    address, readonly = interface["data"]
    shape, strides = tuple(interface["shape"]), interface.get("strides")
    return ArrayView(
        address=int(address or 0),
        dtype=dtype_label(dtype),
        itemsize=dtype.itemsize,
        shape=shape,
        owner=value,
        device=None,
        contiguous=strides is None or _is_row_major(shape, strides, dtype.itemsize),
        strides=strides and tuple(strides),
        readonly=bool(readonly),
        producer_stream=stream,
        record=_record_dtype(value),
    )
