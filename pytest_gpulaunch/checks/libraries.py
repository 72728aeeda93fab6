"""The device memory that torch and CuPy hold.

This only looks: it imports neither, frees nothing, and never starts CUDA. A library's workspaces
and plans must stay where they are, since a captured graph may use them.
"""

import contextlib
import gc
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

PACKAGES = ("torch", "cupy", "cupyx")


class Block(NamedTuple):
    """The memory behind one or more tensors or arrays."""

    library: str
    address: int
    nbytes: int
    """Zero if `bytes_in_use` does not count it, as when it is borrowed through DLPack."""


class _Torch:
    name = "torch"
    _SPARSE_PARTS = (
        *("_values", "_indices", "values"),
        *("crow_indices", "col_indices", "ccol_indices", "row_indices"),
    )

    def __init__(self, torch: Any) -> None:
        self._torch = torch

    def bytes_in_use(self) -> int:
        cuda = self._torch.cuda
        if cuda.is_initialized():
            with contextlib.suppress(RuntimeError):  # A pluggable allocator keeps no count.
                return sum(cuda.memory_allocated(index) for index in range(cuda.device_count()))
        return 0

    def blocks(self, objects: Collection[Any]) -> Iterator[Block]:
        torch = self._torch
        if not torch.cuda.is_initialized():
            return
        storages = _instances(objects, torch.UntypedStorage)
        # Subclasses, such as a lazy module's parameters, would run their own code.
        with torch._C.DisableTorchFunction():
            for tensor in _instances(objects, torch.Tensor):
                storages += self._storages(tensor)
        for storage in storages:
            # A wrapper, such as a jagged tensor, has no address. The tensors inside it do.
            with contextlib.suppress(RuntimeError):
                if storage.device.type == "cuda" and (address := storage.data_ptr()):
                    yield Block(self.name, address, storage.nbytes() if storage.resizable() else 0)

    def _storages(self, tensor: Any) -> Iterator[Any]:
        base = self._torch.Tensor
        for part in self._SPARSE_PARTS if "sparse" in str(tensor.layout) else (None,):
            with contextlib.suppress(RuntimeError):
                yield base.untyped_storage(getattr(base, part)(tensor) if part else tensor)


class _CuPy:
    name = "CuPy"

    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy
        # The default pool's own methods start CUDA, to learn the current device. The pools in its
        # table, one for each device, do not.
        members = gc.get_referents(*gc.get_referents(cupy.get_default_memory_pool()))
        self._pools = _instances(members, cupy.cuda.memory.SingleDeviceMemoryPool)

    def bytes_in_use(self) -> int:
        return sum(pool.used_bytes() for pool in self._pools)

    def blocks(self, objects: Collection[Any]) -> Iterator[Block]:
        memory = self._cupy.cuda.memory
        pointers = _instances(objects, memory.MemoryPointer)
        pointers += [array.data for array in _instances(objects, self._cupy.ndarray)]
        for pointer in pointers:
            if (
                held := getattr(pointer, "mem", None)
            ) is not None:  # Its `__init__` may have failed.
                counted = isinstance(held, memory.PooledMemory) and held.pool() in self._pools
                yield Block(self.name, held.ptr, held.size if counted else 0)


def _instances(objects: Iterable[object], kind: type) -> list[Any]:
    # `isinstance` would run a proxy's own code.
    return [each for each in objects if issubclass(type(each), kind)]


def _loaded() -> Iterator[_Torch | _CuPy]:
    # A test may have put a mock in a module's place.
    if isinstance(torch := sys.modules.get("torch"), ModuleType):
        yield _Torch(torch)
    if isinstance(cupy := sys.modules.get("cupy"), ModuleType):
        yield _CuPy(cupy)


def bytes_in_use() -> Counter[str]:
    """Quick to read, but it includes what the libraries keep for themselves."""
    return Counter({library.name: library.bytes_in_use() for library in _loaded()})


def blocks(objects: Collection[object]) -> set[Block]:
    """Those of the tensors, storages, arrays and memory pointers among `objects`."""
    return {block for library in _loaded() for block in library.blocks(objects)}


def live_blocks() -> set[Block]:
    return blocks(gc.get_objects()) if bytes_in_use().total() else set()
