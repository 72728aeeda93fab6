"""What the runtime asks of a device."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np

from launchlib.backend.handle import Handle
from launchlib.capability.device import DeviceInfo
from launchlib.compiler.image import Entry, Image
from launchlib.config.checks import Capacity
from launchlib.config.params import LaunchParams
from launchlib.config.resources import KernelResources
from launchlib.config.tensor_map import Tiling

Launcher = Callable[[bytes, int], int | None]
"""Enqueues a prepared launch, given its packed arguments and a stream.

A device-updatable launch returns its node.
"""


class RawLaunch(NamedTuple):
    """A prepared launch as addresses, for C."""

    owner: object
    config: int
    function: int
    context: int
    launch_kernel: int
    get_current: int
    push_current: int
    pop_current: int
    is_capturing: int
    record_event: int


class Function(Capacity, Protocol):
    """One kernel of a loaded module. The caller keeps the module's handle alive."""

    resources: KernelResources

    def parameter_sizes(self) -> tuple[int, ...]:
        """Asked only where `Backend.symbols` gave an answer."""

    def suggested_block_size(self, shared_mem_bytes: int) -> int | None: ...

    def prepare(self, params: LaunchParams, sizes: Sequence[int]) -> Launcher:
        """`params` has passed its checks, and its access policy window holds an address."""

    def prepare_raw(self, params: LaunchParams) -> RawLaunch:
        """As `prepare`. Never asked in a dry run."""


class Backend(Protocol):
    """One device. Every method works from any thread, and leaves its current context alone."""

    device: DeviceInfo
    gpu: DeviceInfo
    """What runs the code. It is `device`, unless it stands in for that."""
    ordinal: int
    highest_priority: int | None

    def current(self) -> AbstractContextManager[None]: ...

    def synchronize(self) -> None: ...

    def device_of(self, address: int) -> int: ...

    def create_stream(self, non_blocking: bool, priority: int) -> Handle: ...

    def owns_stream(self, stream: int) -> bool: ...

    def synchronize_stream(self, stream: int) -> None: ...

    def stream_is_idle(self, stream: int) -> bool: ...

    def wait_for_event(self, stream: int, event: int) -> None: ...

    def create_event(self, timing: bool) -> Handle: ...

    def record_event(self, event: int, stream: int) -> None: ...

    def event_is_done(self, event: int) -> bool: ...

    def synchronize_event(self, event: int) -> None: ...

    def elapsed_ms(self, start: int, end: int) -> float: ...

    def begin_capture(self, stream: int) -> None: ...

    def is_capturing(self, stream: int) -> bool:
        """Whether work on `stream` would go into a capture, or spoil one."""

    def end_capture(self, stream: int) -> Handle:
        """The graph, ready to launch."""

    def abandon_capture(self, stream: int) -> None: ...

    def launch_graph(self, graph: int, stream: int) -> None: ...

    def allocate(self, nbytes: int) -> Handle: ...

    def fill(self, address: int, byte: int, nbytes: int) -> None:
        """Like the copies, this waits for nothing and is complete when it returns."""

    def upload(self, address: int, host: np.ndarray[Any, Any], stream: int | None = None) -> None:
        """Given a `stream`, this and the next only enqueue the copy, and `host` is pinned."""

    def download_into(
        self, address: int, host: np.ndarray[Any, Any], stream: int | None = None
    ) -> None: ...

    def download(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], address: int
    ) -> np.ndarray[Any, Any]: ...

    def pin(self, address: int, nbytes: int) -> Handle:
        """Lock these pages of host memory, for as long as the handle lives."""

    def pinned_address(self, address: int, nbytes: int) -> int | None:
        """Where a kernel finds this host memory, or `None` if it is not all pinned."""

    def set_limit(self, name: str, nbytes: int) -> None:
        """`name` is `"stack"`, `"heap"` or `"printf"`."""

    def encode_tensor_map(self, tiling: Tiling) -> bytes: ...

    def load_module(self, image: Image) -> Handle: ...

    def variable(self, module: int, symbol: str, nbytes: int | None) -> tuple[int, int]:
        """Its address and size. `nbytes` is the size by the image, if that could be read."""

    def symbols(self, module: int) -> list[str]:
        """The kernels in a module whose image could not be read."""

    def function(self, module: int, symbol: str, entry: Entry | None) -> Function: ...
