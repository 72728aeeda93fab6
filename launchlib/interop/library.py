"""The questions that launchlib asks of another library."""

import sys
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple


class Block(NamedTuple):
    """The memory behind one or more tensors or arrays."""

    library: str
    address: int
    nbytes: int
    """Zero if `bytes_in_use` does not count it, as when it is borrowed through DLPack."""


class FakeArray(NamedTuple):
    """An array on a dry run's fake GPU."""

    address: int
    dtype: str
    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes."""


class Library:
    """The answers for a library that we know nothing of. A subclass overrides those that differ.

    Any question may be asked before the user has imported the library, unless it says otherwise.
    """

    name = ""
    packages: tuple[str, ...] = ()
    """Those that its errors come from, the main one first."""
    no_gpu_patterns: tuple[str, ...] = ()
    """How it says that there is no GPU, besides passing on CUDA's words."""
    memory_packages: tuple[str, ...] = ()
    """Those that keep device memory for themselves. Empty if we cannot count its memory."""
    capturing_packages: tuple[str, ...] = ()
    """Those with which a program may capture a graph."""
    has_current_stream = False
    arrays_are_immutable = False
    exports_unordered = True
    """Whether its `__dlpack__` takes -1 for "do not order any stream"."""

    @property
    def module(self) -> Any:
        """`None` until the user imports it. It may be partly imported, or a mock."""
        return sys.modules.get(self.packages[0])

    def owns(self, array: object) -> bool:
        """Whether the next questions about `array` are for this library."""
        return False

    def as_fake(self, array: Any) -> FakeArray | None:
        """Its description if it is fake, and so cannot be exported."""
        return None

    def exportable(self, array: Any) -> Any:
        """What to export through DLPack for `array`. Raises `BufferError` if nothing will do."""
        return array

    def element_type(self, array: Any) -> str | None:
        """Its dtype's name if its export misstates that, or `""` if it has none."""
        return None

    def note_written(self, array: Any) -> None:
        """Hear that a kernel may have changed `array`."""

    def allocation_of(self, array: Any) -> tuple[int, int] | None:
        """The address and size of all that `array` keeps alive, if it can be told."""
        return None

    def native_reader(self, kind: type) -> object:
        """What `native/arrays.c` needs to read arrays of exactly this class, or `None`."""
        return None

    def stream_handle(self, stream: Any) -> int | None:
        """The `CUstream`, if this is a stream of the library's that lacks `__cuda_stream__`."""
        return None

    def keeps_stream_alive(self, stream: Any, handle: int) -> bool:
        """Whether `stream` is the library's, and `handle` lives for as long as it is held."""
        return False

    def stream_reader(self) -> Callable[[int], Any]:
        """A quick function from a device to this thread's current `CUstream`, or to an object
        with that as its `ptr`. Asked, like the next, only if `has_current_stream`.
        """
        raise NotImplementedError

    def current_stream(self, device: int) -> object:
        raise NotImplementedError

    def is_capturing(self) -> bool:
        """Whether it has a graph capture open. After a fault this may raise.

        The default stream cannot be captured, and asking about it would make a context current.
        """
        return False

    def usual_capture_stream(self) -> int:
        """The `CUstream` on which any thread captures unless told otherwise, or 0."""
        return 0

    def has_device_threads(self) -> bool:
        """Whether threads of its own may be using their CUDA handles."""
        return False

    def bytes_in_use(self) -> int:
        """By its allocator's count. Asked only once it is imported, and never starts CUDA."""
        return 0

    def blocks(self, objects: Collection[Any]) -> Iterable[Block]:
        """The memory of its own among `objects`. Asked as `bytes_in_use` is."""
        return ()


def instances(objects: Iterable[object], kind: type) -> list[Any]:
    # `isinstance` would run a proxy's own code.
    return [each for each in objects if issubclass(type(each), kind)]
