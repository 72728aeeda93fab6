"""One kernel on a real GPU: its figures, its occupancy and its launches."""

import ctypes
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, final

from launchlib.backend.cuda_config import launch_config
from launchlib.backend.driver import driver_error, entry_point, load_driver
from launchlib.backend.primary import PrimaryContext
from launchlib.backend.protocol import Launcher, RawLaunch
from launchlib.capability.device import DeviceInfo
from launchlib.capability.feature import Feature
from launchlib.compiler.image import Entry
from launchlib.config.attributes import DeviceUpdatableKernelNode
from launchlib.config.dimensions import ClusterDim, Grid
from launchlib.config.params import LaunchParams, find_attribute
from launchlib.config.resources import KernelResources, most_threads_for
from launchlib.errors import DriverError

_INVALID_VALUE = 1
_CALLED_FROM_C = (
    *("cuLaunchKernelEx", "cuCtxGetCurrent", "cuCtxPushCurrent", "cuCtxPopCurrent"),
    *("cuStreamIsCapturing", "cuEventRecord"),
)


@final
class CudaFunction:
    def __init__(
        self,
        context: PrimaryContext,
        device: DeviceInfo,
        handle: Any,
        entry: Entry | None,
        note_use: Callable[[], None],
    ) -> None:
        self._note_use = note_use
        self._cu = load_driver()
        self._context = context
        self._handle = handle
        self._has_clusters = device.supports(Feature.THREAD_BLOCK_CLUSTERS)
        self.resources = self._read_resources(entry.resources if entry else KernelResources())
        if entry is None and self.resources.required_cluster and not self.resources.needs_cluster:
            # The driver tells nothing else of `__block_size__`, which alone leaves it implicit.
            self.resources = replace(self.resources, grid_counts_clusters=True)
        # Both are only ceilings, which launchlib's own checks enforce for each launch. Raising
        # them once, for good, means that no launch can undo what another one needs.
        most_shared = device.attributes["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"]
        static = self.resources.static_shared_bytes or 0
        self._set("MAX_DYNAMIC_SHARED_SIZE_BYTES", most_shared - static)
        if self._has_clusters:
            self._set("NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1)

    def _get(self, name: str) -> int:
        attribute = getattr(self._cu.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        return int(self._context.call(self._cu.cuFuncGetAttribute, attribute, self._handle))

    def _set(self, name: str, value: int) -> None:
        attribute = getattr(self._cu.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        self._context.call(self._cu.cuFuncSetAttribute, self._handle, attribute, value)

    def _read_resources(self, from_image: KernelResources) -> KernelResources:
        registers, most_threads = self._get("NUM_REGS"), self._get("MAX_THREADS_PER_BLOCK")
        found = replace(
            from_image,
            registers=registers,
            static_shared_bytes=self._get("SHARED_SIZE_BYTES"),
            local_bytes=self._get("LOCAL_SIZE_BYTES"),
        )
        if most_threads < min(most_threads_for(registers), found.launch_bound or 1024):
            found = replace(found, launch_bound=most_threads)
        if self._has_clusters:
            shape = [self._get(f"REQUIRED_CLUSTER_{axis}") for axis in ("WIDTH", "HEIGHT", "DEPTH")]
            if all(shape):
                found = replace(found, required_cluster=ClusterDim(*shape))
            if self._get("CLUSTER_SIZE_MUST_BE_SET"):
                found = replace(found, needs_cluster=True)
        return found

    def parameter_sizes(self) -> tuple[int, ...]:
        sizes: list[int] = []
        while True:
            try:
                _, size = self._context.call(self._cu.cuFuncGetParamInfo, self._handle, len(sizes))
            except DriverError as error:
                if error.code != _INVALID_VALUE:
                    raise
                return tuple(sizes)
            sizes.append(size)

    def active_blocks(self, threads: int, shared_mem_bytes: int) -> int:
        query = self._cu.cuOccupancyMaxActiveBlocksPerMultiprocessor
        return int(self._context.call(query, self._handle, threads, shared_mem_bytes))

    def _ask_about_clusters(self, query: Any, params: LaunchParams) -> int:
        shape_only = replace(params, attributes=(), cooperative=False)
        return int(self._context.call(query, self._handle, launch_config(shape_only, True)))

    def active_clusters(self, params: LaunchParams) -> int:
        return self._ask_about_clusters(self._cu.cuOccupancyMaxActiveClusters, params)

    def largest_cluster(self, params: LaunchParams) -> int:
        # The answer ignores the shape, but a kernel with __cluster_dims__() must be given one.
        lacks_shape = self.resources.needs_cluster and not self.resources.required_cluster
        asked = LaunchParams(
            params.grid, params.block, params.shared_mem_bytes, 1 if lacks_shape else None
        )
        return self._ask_about_clusters(self._cu.cuOccupancyMaxPotentialClusterSize, asked)

    def suggested_block_size(self, shared_mem_bytes: int) -> int:
        query = self._cu.cuOccupancyMaxPotentialBlockSize
        return int(self._context.call(query, self._handle, 0, shared_mem_bytes, 0)[1])

    def _config(self, params: LaunchParams) -> Any:
        if self.resources.grid_counts_clusters and (cluster := self.resources.required_cluster):
            params = LaunchParams(
                Grid(*map(operator.floordiv, params.grid, cluster)),
                params.block,
                params.shared_mem_bytes,
                cooperative=params.cooperative,
                attributes=params.attributes,
            )
        return launch_config(params, self._has_clusters)

    def prepare(self, params: LaunchParams, sizes: Sequence[int]) -> Launcher:
        self._note_use()
        context, function, ours = self._context, self._handle, int(self._context.handle)
        launch_kernel, get_current = self._cu.cuLaunchKernelEx, self._cu.cuCtxGetCurrent
        updatable = find_attribute(params, DeviceUpdatableKernelNode)
        # The driver runs without the GIL, so each call in flight needs a frame of its own.
        idle_frames: list[_Frame] = []

        def launch(packed: bytes, stream: int) -> int | None:
            try:
                frame = idle_frames.pop()
            except IndexError:
                frame = _Frame(self._config(params), sizes)
            frame.values[:] = packed
            if frame.stream != stream:
                frame.config.hStream = frame.stream = stream
            if int(get_current()[1] or 0) == ours:
                (status,) = launch_kernel(frame.config, function, frame.address, 0)
                if status:
                    raise driver_error("cuLaunchKernelEx", status)
            else:
                context.call(launch_kernel, frame.config, function, frame.address, 0)
            if updatable:
                written = frame.config.attrs[params.attributes.index(updatable)].value
                return int(written.deviceUpdatableKernelNode.devNode)
            idle_frames.append(frame)
            return None

        return launch

    def prepare_raw(self, params: LaunchParams) -> RawLaunch:
        config, context = self._config(params), self._context
        return RawLaunch(
            (config, context),
            config.getPtr(),
            int(self._handle),
            int(context.handle),
            *map(entry_point, _CALLED_FROM_C),
        )


@final
class _Frame:
    """The memory that one `cuLaunchKernelEx` call reads. The driver aligns each value itself."""

    __slots__ = ("_pointers", "address", "config", "stream", "values")

    def __init__(self, config: Any, sizes: Sequence[int]) -> None:
        storage = ctypes.create_string_buffer(sum(sizes) + 1)
        starts = itertools.accumulate(sizes, initial=ctypes.addressof(storage))
        self._pointers = (ctypes.c_void_p * (len(sizes) + 1))(*starts)
        self.address = ctypes.addressof(self._pointers) if sizes else 0
        self.values = memoryview(storage).cast("B")[:-1]
        self.config = config
        self.stream = 0
