"""torch. Its tensors and streams are known by their attributes, so wrappers count too."""

import contextlib
import sys
from collections.abc import Callable, Collection, Iterator
from typing import Any, final

from launchlib.interop.library import Block, FakeArray, Library, instances

_SPARSE_PARTS = (
    *("_values", "_indices", "values"),
    *("crow_indices", "col_indices", "ccol_indices", "row_indices"),
)

# It exports these as 8-bit integers.
_NARROW_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in range(1, 8)]
_NARROW_BY_TEXT = {f"torch.{name}": name for name in _NARROW_INTEGERS}


@final
class Torch(Library):
    name = "torch"
    packages = memory_packages = capturing_packages = ("torch",)
    has_current_stream = True
    no_gpu_patterns = (
        "not compiled with CUDA",
        "no NVIDIA driver",
        "No CUDA GPUs",
        "NVIDIA driver on your system is too old",
        r"is_available\(\) is False",
        "from the 'CUDA' backend",
        "without ATen_cuda",
        "no pinned memory allocator",
        # The rest are a CPU build's.
        "requires CUDA support",
        "Tried to instantiate dummy base class",
        "Cannot access accelerator device when none is available",
        "not linked with support for cuda",
        r"no attribute '_cuda_\w+'",
    )

    def owns(self, array: object) -> bool:
        return (
            hasattr(array, "untyped_storage")
            or hasattr(array, "is_neg")
            or hasattr(array, "requires_grad")
        )

    def as_fake(self, array: Any) -> FakeArray | None:
        if not hasattr(type(array), "is_dry_run_tensor"):
            return None
        dtype, size = str(array.dtype).removeprefix("torch."), array.element_size()
        strides = tuple(size * each for each in array.stride())
        return FakeArray(array.data_ptr(), dtype, size, tuple(array.shape), strides)

    def exportable(self, array: Any) -> Any:
        # It exports neither a tensor that requires grad nor, rightly, a lazily negated one.
        source = array.detach() if getattr(array, "requires_grad", False) else array
        if hasattr(source, "is_neg") and source.is_neg():
            raise BufferError("its sign is applied lazily; call resolve_neg()")
        return source

    def element_type(self, array: Any) -> str | None:
        return _NARROW_BY_TEXT.get(str(getattr(array, "dtype", "")))

    def note_written(self, array: Any) -> None:
        """Autograd then refuses to use a value that it saved earlier, as after an in-place op."""
        torch = self.module
        # An inference tensor has no version, and is never saved.
        if torch and isinstance(array, torch.Tensor) and not array.is_inference():
            torch.autograd.graph.increment_version(array)

    def allocation_of(self, array: Any) -> tuple[int, int] | None:
        if not hasattr(array, "untyped_storage") or hasattr(type(array), "is_dry_run_tensor"):
            return None
        try:
            storage = array.untyped_storage()
            return storage.data_ptr(), storage.nbytes()
        except RuntimeError:  # A wrapper, such as a DTensor, has none to show.
            return 0, 0

    def native_reader(self, kind: type) -> object:
        torch = self.module
        if not (torch and kind in (torch.Tensor, torch.nn.Parameter)):
            return None
        exchange = getattr(kind, "__dlpack_c_exchange_api__", None)
        bump_versions = getattr(torch._C, "_increment_version", None)
        narrow = frozenset(getattr(torch, name, None) for name in _NARROW_INTEGERS)
        return exchange and bump_versions and (exchange, bump_versions, narrow)

    def stream_handle(self, stream: Any) -> int | None:
        if hasattr(stream, "cuda_stream"):
            return int(stream.cuda_stream)
        if hasattr(stream, "stream_id") and self.module and stream.device.type == "cuda":
            names = ("stream_id", "device_index", "device_type")  # A torch.Stream shows no handle.
            fields = {name: getattr(stream, name) for name in names}
            return int(self.module.cuda.Stream(**fields).cuda_stream)
        return None

    def keeps_stream_alive(self, stream: Any, handle: int) -> bool:
        # It never destroys its own. An external one has its address for an id.
        return bool(getattr(stream, "stream_id", handle) != handle)

    def stream_reader(self) -> Callable[[int], Any]:
        # The public way takes longer than a launch, and starts torch's use of CUDA.
        quick = getattr(getattr(self.module, "_C", None), "_cuda_getCurrentRawStream", None)
        return quick or (lambda device: self.current_stream(device).cuda_stream)

    def current_stream(self, device: int) -> Any:
        return self.module.cuda.current_stream(device)

    def usual_capture_stream(self) -> int:
        stream = self.module.cuda.graph.default_capture_stream
        return 0 if stream is None else int(stream.cuda_stream)

    def is_capturing(self) -> bool:
        cuda = self.module and self.module.cuda
        if not (cuda and cuda.is_initialized() and self.stream_reader()(cuda.current_device())):
            return False
        return cuda.is_current_stream_capturing() is True

    def has_device_threads(self) -> bool:
        # NCCL's watchdog polls events.
        in_group = getattr(sys.modules.get("torch.distributed"), "is_initialized", None)
        return "torch_xla" in sys.modules or bool(in_group and in_group())

    def bytes_in_use(self) -> int:
        cuda = self.module.cuda
        if cuda.is_initialized():
            with contextlib.suppress(RuntimeError):  # A pluggable allocator keeps no count.
                return sum(cuda.memory_allocated(index) for index in range(cuda.device_count()))
        return 0

    def blocks(self, objects: Collection[Any]) -> Iterator[Block]:
        torch = self.module
        if not torch.cuda.is_initialized():
            return
        storages = instances(objects, torch.UntypedStorage)
        # Subclasses, such as a lazy module's parameters, would run their own code.
        with torch._C.DisableTorchFunction():
            for tensor in instances(objects, torch.Tensor):
                storages += _storages(tensor, torch.Tensor)
        for storage in storages:
            # A wrapper, such as a jagged tensor, has no address. The tensors inside it do.
            with contextlib.suppress(RuntimeError):
                if storage.device.type == "cuda" and (address := storage.data_ptr()):
                    yield Block(self.name, address, storage.nbytes() if storage.resizable() else 0)


def _storages(tensor: Any, base: Any) -> Iterator[Any]:
    for part in _SPARSE_PARTS if "sparse" in str(tensor.layout) else (None,):
        with contextlib.suppress(RuntimeError):
            yield base.untyped_storage(getattr(base, part)(tensor) if part else tensor)
