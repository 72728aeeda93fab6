"""CuPy on a real GPU, as another card. Tried with CuPy 14.2.

It compiles for the card, and its options, which are in its cache's key, name this GPU too.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from launchlib.capability.as_card import assembler_option
from launchlib.capability.device import DeviceInfo
from launchlib.capability.names import fold
from launchlib.interop.as_card import GpuAsCard
from launchlib.interop.card import known_attributes
from launchlib.interop.patching import require, wrap, wrap_property

_PROPERTIES = {
    "major": "COMPUTE_CAPABILITY_MAJOR",
    "minor": "COMPUTE_CAPABILITY_MINOR",
    "multiProcessorCount": "MULTIPROCESSOR_COUNT",
    "maxThreadsPerMultiProcessor": "MAX_THREADS_PER_MULTIPROCESSOR",
    "maxBlocksPerMultiProcessor": "MAX_BLOCKS_PER_MULTIPROCESSOR",
    "sharedMemPerBlockOptin": "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
    "sharedMemPerMultiprocessor": "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR",
    "reservedSharedMemPerBlock": "RESERVED_SHARED_MEMORY_PER_BLOCK",
    "l2CacheSize": "L2_CACHE_SIZE",
    "clusterLaunch": "CLUSTER_LAUNCH",
}
_ATTRIBUTE = "cudaDevAttr"
_INVALID_VALUE = 1
_Own = Callable[..., Any]


def adapt_cupy(cupy: Any, gpu: GpuAsCard) -> None:
    cuda = cupy.cuda
    require(cuda.compiler, "_compile_with_cache_cuda")

    def as_card(answer: _Own) -> _Own:
        def call(own: _Own, /, *args: Any, **kwargs: Any) -> object:
            card = gpu.card.device
            return answer(card, own, *args, **kwargs) if card else own(*args, **kwargs)

        return call

    def build(card: DeviceInfo, own: _Own, source: str, options: Any, arch: Any, *rest: Any) -> Any:
        if real := gpu.assemble_for(int(arch or _number(card)), cuda.runtime.getDevice()):
            options = (assembler_option(real), *options)
        return own(source, options, arch, *rest)

    def attribute(card: DeviceInfo, own: _Own, attrib: int, device: int) -> int:
        found, shown = own(attrib, device), _by_folded_name(card)
        names = (name for name in dir(cuda.runtime) if name.startswith(_ATTRIBUTE))
        name = next((name for name in names if getattr(cuda.runtime, name) == attrib), "")
        return shown.get(fold(name.removeprefix(_ATTRIBUTE)), int(found))

    def memory_info(card: DeviceInfo, own: _Own) -> tuple[int, int]:
        free, total = own()
        if card.total_memory >= total:
            return free, total
        left = max(card.total_memory - cupy.get_default_memory_pool().total_bytes(), 0)
        return min(free, left), card.total_memory

    def allow_shared(own: _Own, kernel: Any, nbytes: int) -> None:
        card = gpu.card.device
        most = card and card.attributes["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"]
        if most and nbytes + kernel.shared_size_bytes > most:
            raise cuda.driver.CUDADriverError(_INVALID_VALUE)
        own(nbytes)

    def limit(card: DeviceInfo) -> None:
        pool = cupy.get_default_memory_pool()
        with contextlib.suppress(RuntimeError):  # A CuPy that cannot use this driver takes none.
            real = real_properties(cuda.runtime.getDevice())["totalGlobalMem"]
            if card.total_memory < (pool.get_limit() or real):
                pool.set_limit(card.total_memory)

    def read(name: str, answer: _Own) -> None:
        wrap_property(cuda.Device, name, lambda own, device: as_card(answer)(own))

    real_properties = cuda.runtime.getDeviceProperties
    read("compute_capability", lambda card, own: _number(card))
    read("attributes", _attributes)
    read("mem_info", memory_info)
    wrap_property(cupy.RawKernel, "max_dynamic_shared_size_bytes", write=allow_shared)
    wrap(cuda.runtime, "getDeviceProperties", as_card(_properties))
    wrap(cuda.runtime, "deviceGetAttribute", as_card(attribute))
    wrap(cuda.runtime, "memGetInfo", as_card(memory_info))
    wrap(cuda.compiler, "_compile_with_cache_cuda", as_card(build))
    gpu.limit_memory.append(limit)
    gpu.release_memory.append(lambda: cupy.get_default_memory_pool().free_all_blocks())


def _number(card: DeviceInfo) -> str:
    return str(card.compute_capability).replace(".", "")


@functools.lru_cache(maxsize=1)
def _by_folded_name(card: DeviceInfo) -> dict[str, int]:
    return {fold(name): value for name, value in card.attributes.items()}


def _attributes(card: DeviceInfo, own: _Own) -> dict[str, int]:
    shown = _by_folded_name(card)
    return {name: shown.get(fold(name), value) for name, value in own().items()}


def _properties(card: DeviceInfo, own: _Own, device: int) -> dict[str, object]:
    shown = {"name": card.name.encode(), "totalGlobalMem": card.total_memory}
    shown |= known_attributes(card, _PROPERTIES)
    return {name: shown.get(name, value) for name, value in own(device).items()}
