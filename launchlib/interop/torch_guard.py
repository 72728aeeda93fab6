"""Putting the guard in front of torch's CUDA allocator.

torch's pluggable allocator has no statistics, out-of-memory error or graph pools, and cannot be
put in once CUDA has started. So torch's own stays, and seven of its virtual methods are pointed at
backend/native/torch.c. Their places are read from the names in the pluggable allocator's table.
"""

import ctypes
import functools
import mmap
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from launchlib.interop.guard import ALLOCATOR_REPLACED, CannotGuardError, Pool
from launchlib.interop.patching import wrap

_ALLOCATOR = "_ZN3c104cuda20CUDACachingAllocator9allocatorE"
_CALLED_FROM_C = (
    "_ZN3c104cuda20getCurrentCUDAStreamEa",
    "_ZNK3c104cuda10CUDAStream6streamEv",
    "cudaMemcpyPeerAsync",
)
_PLUGGABLE_TABLE = "_ZTVN5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocatorE"
# With as much of the mangled parameters as the C code relies on.
_METHODS = {
    "allocate": "m$",
    "raw_deleter": "v$",
    "recordStream": "RKN3c107DataPtrE",
    "emptyCache": "",
    "beginAllocateToPool": "",
    "endAllocateToPool": "",
    "memcpyAsync": "PviPKvimP11CUstream_stb$",
}
_TABLE_HEADER, _MOST_METHODS = 2, 80
_WORD = ctypes.sizeof(ctypes.c_void_p)
_ALSO_COUNTED_AS = {"allocation": "active", "allocated_bytes": "active_bytes"}

_Own = Callable[..., Any]


def guard_torch(torch: Any, pool: Pool) -> None:
    if not getattr(getattr(torch, "version", None), "cuda", None):
        return
    _wrap_allocator(torch, pool)
    _add_to_stats(torch._C, pool)

    def set_fraction(own: _Own, fraction: float, device: int) -> None:
        own(fraction, device)
        pool.set_fraction(device, fraction)

    def begin_capture(own: _Own, graph: object, *args: object, **kwargs: object) -> None:
        # This backend sets itself up in its first allocation, which a capture does not allow.
        if torch.cuda.get_allocator_backend() == "cudaMallocAsync":
            torch.cuda.caching_allocator_delete(torch.cuda.caching_allocator_alloc(1))
        own(graph, *args, **kwargs)

    def end_capture(own: _Own, graph: object) -> None:
        pauses = pool.add_pauses(0)
        try:
            own(graph)
        except RuntimeError:
            if pauses and pauses == pool.add_pauses(0):  # torch has not ended the graph's pool.
                pool.add_pauses(-1)
            raise

    def share(own: _Own, storage: Any, *args: object) -> object:
        if pool.owns(storage.data_ptr()):
            # Mapped memory has no IPC handle. Resizing moves the data, here to torch's own.
            pool.add_pauses(1)
            try:
                storage.resize_(storage.nbytes())
            finally:
                pool.add_pauses(-1)
        return own(storage, *args)

    wrap(torch._C, "_cuda_setMemoryFraction", set_fraction)
    wrap(torch.cuda.CUDAGraph, "capture_begin", begin_capture)
    wrap(torch.cuda.CUDAGraph, "capture_end", end_capture)
    wrap(torch.UntypedStorage, "_share_cuda_", share)
    pause_while_profiling(torch.autograd.profiler, pool)


def pause_while_profiling(profiler: object, pool: Pool) -> None:
    """A profile must show neither the guard's kernels, nor less memory than was allocated."""
    is_paused = False

    # Starts and stops need not pair up: torch tells of a start that it then refuses.
    def set_paused(paused: bool, own: _Own) -> None:
        nonlocal is_paused
        own()
        if paused:
            pool.trim_cache()
        pool.add_pauses(paused - is_paused)
        is_paused = paused

    wrap(profiler, "_run_on_profiler_start", functools.partial(set_paused, True))
    wrap(profiler, "_run_on_profiler_stop", functools.partial(set_paused, False))


def _wrap_allocator(torch: Any, pool: Pool) -> None:
    try:
        library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libtorch_cuda.so"))
        allocator, pluggable, *functions = (
            ctypes.addressof(ctypes.c_char.in_dll(library, name))
            for name in (_ALLOCATOR, _PLUGGABLE_TABLE, *_CALLED_FROM_C)
        )
        places = method_places(pluggable + _TABLE_HEADER * _WORD)
    except (OSError, ValueError) as error:
        raise CannotGuardError(
            f"the allocator of torch {torch.__version__} is not one that this release knows "
            f"({error}). Upgrade pytest-gpulaunch, or use --gpu-sanitize=memcheck."
        ) from None
    table = _word(_word(allocator).value).value
    if table == pluggable + _TABLE_HEADER * _WORD:
        raise CannotGuardError(ALLOCATOR_REPLACED)
    slots = {name: table + place * _WORD for name, place in places.items()}
    for address in slots.values():
        _make_writable(address)
    pool.configure_torch(*functions)
    for name, address in slots.items():
        _word(address).value = pool.wrap_torch_method(name, _word(address).value)


def method_places(table: int) -> dict[str, int]:
    """The index of each of `_METHODS`, in a table whose functions have exported names."""
    names = [_symbol_at(_word(table + index * _WORD).value) for index in range(_MOST_METHODS)]
    places = {}
    for method, parameters in _METHODS.items():
        pattern = re.compile(rf"CUDAPluggableAllocator{len(method)}{method}E{parameters}")
        found = [index for index, name in enumerate(names) if pattern.search(name)]
        if len(found) != 1:
            raise ValueError(f"it has {len(found)} methods named {method}")
        places[method] = found[0]
    return places


def _word(address: int) -> ctypes.c_size_t:
    return ctypes.c_size_t.from_address(address)


def _symbol_at(address: int) -> str:
    info = (ctypes.c_char_p * 4)()  # A Dl_info, whose third member is the name.
    ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), info)
    return (info[2] or b"").decode()


def _make_writable(address: int) -> None:
    page, access = address - address % mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE
    if ctypes.CDLL(None).mprotect(ctypes.c_void_p(page), ctypes.c_size_t(mmap.PAGESIZE), access):
        raise CannotGuardError(
            "this system does not let torch's allocator be changed. Use --gpu-sanitize=memcheck."
        )


def _add_to_stats(bindings: object, pool: Pool) -> None:
    def read(own: _Own, device: int) -> object:
        total = own(device)
        for (name, size_class), figures in pool.stats(device).items():
            for each in {name, _ALSO_COUNTED_AS.get(name, name)} & total.keys():
                for figure, value in figures.items():
                    total[each][size_class][figure] += value
        return total

    def reset(what: str, own: _Own, device: int) -> None:
        own(device)
        pool.stats(device, **{what: True})

    for name in ("_cuda_memoryStats", "_accelerator_getDeviceStats"):
        wrap(bindings, name, read)
    for name in ("_cuda_resetPeakMemoryStats", "_accelerator_resetPeakStats"):
        wrap(bindings, name, functools.partial(reset, "reset_peaks"))
    for name in ("_cuda_resetAccumulatedMemoryStats", "_accelerator_resetAccumulatedStats"):
        wrap(bindings, name, functools.partial(reset, "reset_totals"))
