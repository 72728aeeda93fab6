"""The backend that checks everything and runs nothing."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, final

import numpy as np

from launchlib.arguments.records import TENSOR_MAP_SIZE
from launchlib.arguments.views import DRY_RUN
from launchlib.backend.handle import Handle
from launchlib.backend.protocol import Function, Launcher
from launchlib.capability.device import DeviceInfo
from launchlib.capability.version import CudaVersion
from launchlib.compiler.image import Entry, Image
from launchlib.config.attributes import DeviceUpdatableKernelNode
from launchlib.config.occupancy import Occupancy
from launchlib.config.params import LaunchParams, find_attribute
from launchlib.config.tensor_map import Tiling
from launchlib.errors import CompileError, DryRunError, OutOfMemoryError

_ADDRESS_STEP = 1 << 40


@final
class DryRunBackend:
    ordinal = DRY_RUN
    highest_priority: int | None = None

    def __init__(self, device: DeviceInfo) -> None:
        self.device = self.gpu = device
        self.on_read: Callable[[], None] = lambda: None
        """Told whenever a result is asked for, as the error may be caught."""
        self._allocations: dict[int, int] = {}
        self._pinned: dict[int, int] = {}
        self._pinned_results: set[int] = set()
        self._addresses = itertools.count(_ADDRESS_STEP, _ADDRESS_STEP)

    def cannot_know(self, what: str) -> NoReturn:
        self.on_read()
        raise DryRunError(
            f"a dry run for {self.device.name} has no {what}, as nothing ran. "
            "Use a real GPU for that."
        )

    def current(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def note_written(self, address: int) -> None:
        """A kernel would write to pinned memory, which NumPy then reads without our knowing."""
        if (start := self._pinned_start(address, 0)) is not None:
            self._pinned_results.add(start)

    def synchronize(self) -> None:
        if self._pinned_results:
            self._pinned_results.clear()
            self.on_read()

    def device_of(self, address: int) -> int:
        return self.device.index

    def create_stream(self, non_blocking: bool, priority: int) -> Handle:
        # The default stream's value is the only one that is safe to hand to another library.
        return Handle(0)

    def owns_stream(self, stream: int) -> bool:
        return True

    def synchronize_stream(self, stream: int) -> None:
        self.synchronize()

    def stream_is_idle(self, stream: int) -> bool:
        return True

    def wait_for_event(self, stream: int, event: int) -> None:
        pass

    def create_event(self, timing: bool) -> Handle:
        return Handle(0)

    def record_event(self, event: int, stream: int) -> None:
        pass

    def event_is_done(self, event: int) -> bool:
        return True

    def synchronize_event(self, event: int) -> None:
        self.synchronize()

    def elapsed_ms(self, start: int, end: int) -> float:
        self.cannot_know("timings")

    def begin_capture(self, stream: int) -> None:
        pass

    def is_capturing(self, stream: int) -> bool:
        return False

    def end_capture(self, stream: int) -> Handle:
        return Handle(0)

    def abandon_capture(self, stream: int) -> None:
        pass

    def launch_graph(self, graph: int, stream: int) -> None:
        pass

    def allocate(self, nbytes: int) -> Handle:
        total = self.device.total_memory
        if nbytes > (free := total - sum(self._allocations.copy().values())):
            raise OutOfMemoryError.of(nbytes, self.device.name, free, total)
        address = next(self._addresses) % 2**63
        self._allocations[address] = nbytes
        return Handle(address, self._allocations.__delitem__)

    def fill(self, address: int, byte: int, nbytes: int) -> None:
        pass

    def upload(self, address: int, host: np.ndarray[Any, Any], stream: int | None = None) -> None:
        pass

    def download_into(
        self, address: int, host: np.ndarray[Any, Any], stream: int | None = None
    ) -> NoReturn:
        self.cannot_know("results")

    def download(self, shape: tuple[int, ...], dtype: np.dtype[Any], address: int) -> NoReturn:
        self.cannot_know("results")

    def pin(self, address: int, nbytes: int) -> Handle:
        self._pinned[address] = nbytes
        return Handle(address, self._unpin)

    def _unpin(self, address: int) -> None:
        del self._pinned[address]
        self._pinned_results.discard(address)

    def _pinned_start(self, address: int, nbytes: int) -> int | None:
        ranges = self._pinned.copy().items()
        return next((at for at, size in ranges if at <= address <= at + size - (nbytes or 1)), None)

    def pinned_address(self, address: int, nbytes: int) -> int | None:
        return None if self._pinned_start(address, nbytes) is None else address

    def set_limit(self, name: str, nbytes: int) -> None:
        pass

    def encode_tensor_map(self, tiling: Tiling) -> bytes:
        return bytes(TENSOR_MAP_SIZE)

    def load_module(self, image: Image) -> Handle:
        driver = self.device.driver_version
        if image.ptx_version and driver and driver < _first_cuda_with_ptx(*image.ptx_version):
            raise CompileError(
                f"this is PTX {'.'.join(map(str, image.ptx_version))}, which needs a driver of "
                f"{_first_cuda_with_ptx(*image.ptx_version)}; that of {self.device.name} is "
                f"{driver}. Build a cubin instead."
            )
        return Handle(0)

    def variable(self, module: int, symbol: str, nbytes: int | None) -> tuple[int, int]:
        if nbytes is None:
            self.cannot_know("way to look inside a compressed fatbin")
        return next(self._addresses) % 2**63, nbytes

    def symbols(self, module: int) -> list[str]:
        self.cannot_know("way to look inside a compressed fatbin")

    def function(self, module: int, symbol: str, entry: Entry | None) -> Function:
        assert entry is not None
        return _DryRunFunction(self.device, entry)


def _first_cuda_with_ptx(major: int, minor: int) -> CudaVersion:
    # CUDA 12.6 brought no new PTX, so the minor numbers part there.
    return CudaVersion(major + 4, min(minor + (major == 8 and minor >= 6), 99))


@final
class _DryRunFunction:
    def __init__(self, device: DeviceInfo, entry: Entry) -> None:
        self.resources = entry.resources
        self._entry = entry
        self._occupancy = Occupancy(device, entry.resources)

    def parameter_sizes(self) -> tuple[int, ...]:
        return tuple(each.size for each in self._entry.parameters)

    def active_blocks(self, threads: int, shared_mem_bytes: int) -> int | None:
        return self._occupancy.active_blocks(threads, shared_mem_bytes)

    def suggested_block_size(self, shared_mem_bytes: int) -> int | None:
        return self._occupancy.suggested_block_size(shared_mem_bytes)

    def largest_cluster(self, params: LaunchParams) -> int | None:
        return self._occupancy.largest_cluster(params)

    def active_clusters(self, params: LaunchParams) -> int | None:
        """Unknown: it depends on how each single chip's multiprocessors are grouped."""
        return None

    def prepare(self, params: LaunchParams, sizes: Sequence[int]) -> Launcher:
        node = 0 if find_attribute(params, DeviceUpdatableKernelNode) else None
        return lambda packed, stream: node

    def prepare_raw(self, params: LaunchParams) -> NoReturn:
        raise NotImplementedError
