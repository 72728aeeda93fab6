"""CuPy."""

import gc
from collections.abc import Callable, Collection, Iterator
from typing import Any, final

from launchlib.interop.library import Block, Library, instances


@final
class CuPy(Library):
    name = "CuPy"
    packages = ("cupy", "cupy_backends")
    memory_packages = ("cupy", "cupyx")
    capturing_packages = ("cupy",)
    has_current_stream = True

    def owns(self, array: object) -> bool:
        return type(array).__module__ == "cupy"

    def allocation_of(self, array: Any) -> tuple[int, int]:
        return array.data.mem.ptr, array.data.mem.size

    def native_reader(self, kind: type) -> object:
        cupy = self.module
        return cupy.cuda.get_current_stream if cupy and kind is cupy.ndarray else None

    def stream_handle(self, stream: Any) -> int | None:
        return int(stream.ptr) if hasattr(stream, "wait_event") and hasattr(stream, "ptr") else None

    def keeps_stream_alive(self, stream: Any, handle: int) -> bool:
        kind = type(stream)
        is_cupys = kind.__module__ == "cupy.cuda.stream" and kind.__name__ == "Stream"
        return is_cupys and getattr(stream, "_foreign_stream_ref", None) is None

    def stream_reader(self) -> Callable[[int], Any]:
        return self.module.cuda.get_current_stream  # type: ignore[no-any-return]

    def current_stream(self, device: int) -> object:
        return self.stream_reader()(device)

    def is_capturing(self) -> bool:
        stream = self.module and self.module.cuda.get_current_stream()
        return bool(stream and stream.ptr and stream.is_capturing() is True)

    def bytes_in_use(self) -> int:
        guarded = getattr(self.module.get_default_memory_pool(), "guarded_bytes", int)
        return sum(pool.used_bytes() for pool in self._pools()) + int(guarded())

    def blocks(self, objects: Collection[Any]) -> Iterator[Block]:
        memory, pools = self.module.cuda.memory, self._pools()
        guarded = getattr(self.module.get_default_memory_pool(), "memory_type", None)
        pointers = instances(objects, memory.MemoryPointer)
        pointers += [array.data for array in instances(objects, self.module.ndarray)]
        for pointer in pointers:
            held = getattr(pointer, "mem", None)  # Its `__init__` may have failed.
            if held is not None:
                counted = isinstance(held, memory.PooledMemory) and held.pool() in pools
                counted |= type(held) is guarded
                yield Block(self.name, held.ptr, held.size if counted else 0)

    def _pools(self) -> list[Any]:
        # The default pool's own methods start CUDA, to learn the current device. The pools in its
        # table, one for each device, do not.
        default = self.module.get_default_memory_pool()
        members = gc.get_referents(*gc.get_referents(getattr(default, "unguarded", default)))
        return instances(members, self.module.cuda.memory.SingleDeviceMemoryPool)
