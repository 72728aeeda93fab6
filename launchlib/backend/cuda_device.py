"""The backend for a real GPU, on its primary context."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator
from typing import Any, final

import numpy as np

from launchlib.arguments.views import HOST
from launchlib.backend import stacks
from launchlib.backend.cuda_function import CudaFunction
from launchlib.backend.cuda_tensor_map import encode_tiled
from launchlib.backend.describe import describe_device, shown_card
from launchlib.backend.driver import CAPTURE_IMPLICIT, call, driver_error, entry_point, load_driver
from launchlib.backend.handle import Handle
from launchlib.backend.primary import PrimaryContext
from launchlib.backend.protocol import Function
from launchlib.backend.trial_load import refuse_if_it_crashes
from launchlib.backend.waiting import wait_by_polling
from launchlib.capability.as_card import as_card
from launchlib.compiler.image import Entry, Image
from launchlib.compiler.stacks import kernels_that_may_recurse
from launchlib.config.tensor_map import Tiling
from launchlib.errors import (
    CompileError,
    DriverError,
    FeatureNotSupportedError,
    KernelNotFoundError,
    LaunchConfigError,
    OutOfMemoryError,
)

_LIMITS = {
    "stack": "CU_LIMIT_STACK_SIZE",
    "heap": "CU_LIMIT_MALLOC_HEAP_SIZE",
    "printf": "CU_LIMIT_PRINTF_FIFO_SIZE",
}
_INVALID_VALUE = 1
_NOT_FOUND = 500
_NOT_READY = 600
_UNSUPPORTED_PTX = 222
# 999 is the driver's answer to a fatbin that it cannot unpack.
_BAD_IMAGE_CODES = {200, 209, 218, _UNSUPPORTED_PTX, 300, 999}
_JIT_LOG_BYTES = 16384
_GET_ATTRIBUTE = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.POINTER(ctypes.c_int), ctypes.c_int, ctypes.c_uint64
)


@final
class CudaBackend:
    def __init__(self, ordinal: int) -> None:
        self._cu = load_driver()
        self.gpu = describe_device(ordinal)
        self.device = as_card(self.gpu, *shown_card) if shown_card else self.gpu
        self.ordinal = ordinal
        self.context = PrimaryContext(ordinal)
        self._call, self._own = self.context.call, self.context.own
        self.highest_priority: int | None = self._call(self._cu.cuCtxGetStreamPriorityRange)[1]
        # Copies have a stream of their own, so that they neither wait for kernels nor delay them.
        self._copies = self.create_stream(non_blocking=True, priority=0)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        previous = call(self._cu.cuCtxGetCurrent)
        call(self._cu.cuCtxSetCurrent, self.context.handle)
        try:
            yield
        finally:
            # Unchecked, so that a dead context does not hide the error that killed it.
            self._cu.cuCtxSetCurrent(previous)

    def synchronize(self) -> None:
        self.context.synchronize()

    def device_of(self, address: int) -> int:
        names = self._cu.CUpointer_attribute
        wanted = [names.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, names.CU_POINTER_ATTRIBUTE_IS_MANAGED]
        kind, managed = self._call(self._cu.cuPointerGetAttributes, 2, wanted, address)
        if managed:
            return self.ordinal
        if kind != self._cu.CUmemorytype.CU_MEMORYTYPE_DEVICE:
            return HOST
        # Past the bindings, whose release 13.3 answers 0 for every device.
        ordinal, attribute = ctypes.c_int(), int(names.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
        ask = _GET_ATTRIBUTE(entry_point("cuPointerGetAttribute"))
        if status := self._call(lambda: (0, ask(ordinal, attribute, address))):
            raise driver_error("cuPointerGetAttribute", status)
        return ordinal.value

    def create_stream(self, non_blocking: bool, priority: int) -> Handle:
        flags = self._cu.CUstream_flags.CU_STREAM_NON_BLOCKING if non_blocking else 0
        stream = self._call(self._cu.cuStreamCreateWithPriority, int(flags), priority)
        return self._own(stream, self._cu.cuStreamDestroy)

    def owns_stream(self, stream: int) -> bool:
        return int(self._call(self._cu.cuStreamGetCtx, stream)) == int(self.context.handle)

    def synchronize_stream(self, stream: int) -> None:
        self._wait(self._cu.cuStreamSynchronize, self._cu.cuStreamQuery, stream)

    def stream_is_idle(self, stream: int) -> bool:
        return self._is_ready(self._cu.cuStreamQuery, stream)

    def _wait(self, blocking: Callable[..., Any], query: Callable[..., Any], handle: int) -> None:
        context = self.context
        context.wait(blocking, context.relaxed, wait_by_polling, blocking, query, handle)

    def _is_ready(self, query: Callable[..., Any], handle: int) -> bool:
        return self.context.status(query, handle, allowed=_NOT_READY) == 0

    def wait_for_event(self, stream: int, event: int) -> None:
        self._call(self._cu.cuStreamWaitEvent, stream, event, 0)

    def create_event(self, timing: bool) -> Handle:
        flags = 0 if timing else self._cu.CUevent_flags.CU_EVENT_DISABLE_TIMING
        return self._own(self._call(self._cu.cuEventCreate, int(flags)), self._cu.cuEventDestroy)

    def record_event(self, event: int, stream: int) -> None:
        self._call(self._cu.cuEventRecord, event, stream)

    def event_is_done(self, event: int) -> bool:
        return self._is_ready(self._cu.cuEventQuery, event)

    def synchronize_event(self, event: int) -> None:
        self._wait(self._cu.cuEventSynchronize, self._cu.cuEventQuery, event)

    def elapsed_ms(self, start: int, end: int) -> float:
        return float(self._call(self._cu.cuEventElapsedTime, start, end))

    def begin_capture(self, stream: int) -> None:
        # The stricter modes would refuse allocations and compilation, here and on other threads.
        relaxed = self._cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        self._call(self._cu.cuStreamBeginCapture, stream, relaxed)

    def is_capturing(self, stream: int) -> bool:
        try:
            return bool(self._call(self._cu.cuStreamIsCapturing, stream))
        except DriverError as error:
            if error.code != CAPTURE_IMPLICIT:
                raise
            return True

    def _take_graph(self, stream: int) -> Handle:
        return self._own(self._call(self._cu.cuStreamEndCapture, stream), self._cu.cuGraphDestroy)

    def end_capture(self, stream: int) -> Handle:
        graph = self._take_graph(stream)
        instance = self._call(self._cu.cuGraphInstantiate, graph.value, 0)
        executable = self._own(instance, self._cu.cuGraphExecDestroy)
        # A kernel may update a node only once its graph is on the device.
        self._copy(self._cu.cuGraphUpload, executable.value)
        executable.keeps = graph
        return executable

    def abandon_capture(self, stream: int) -> None:
        # A spoilt capture ends with an error, and the stream is then usable again.
        with contextlib.suppress(DriverError):
            self._take_graph(stream)

    def launch_graph(self, graph: int, stream: int) -> None:
        self._call(self._cu.cuGraphLaunch, graph, stream)

    def allocate(self, nbytes: int) -> Handle:
        try:
            # The bindings raise OverflowError for a size beyond size_t.
            address = self.context.call_beside_captures(self._cu.cuMemAlloc, min(nbytes, 2**62))
        except OutOfMemoryError:
            raise self.out_of_memory(nbytes) from None
        return self._own(address, self._cu.cuMemFree, idle_first=True, waits_itself=True)

    def out_of_memory(self, nbytes: int) -> OutOfMemoryError:
        return OutOfMemoryError.of(nbytes, self.gpu.name, *self._call(self._cu.cuMemGetInfo))

    def _copy(self, function: Callable[..., Any], *args: int, stream: int | None = None) -> None:
        if stream is not None:
            self._call(function, *args, stream)
            return
        # Not polled: a copy waits for no kernel, and must end before its host memory is freed.
        self.context.call_beside_captures(function, *args, self._copies.value)
        self.context.call_beside_captures(self._cu.cuStreamSynchronize, self._copies.value)

    def fill(self, address: int, byte: int, nbytes: int) -> None:
        # Unlike a copy, it needs a multiprocessor, and kernels may have them all.
        self._call(self._cu.cuMemsetD8Async, address, byte, nbytes, self._copies.value)
        self.synchronize_stream(self._copies.value)

    def upload(self, address: int, host: np.ndarray[Any, Any], stream: int | None = None) -> None:
        copy = self._cu.cuMemcpyHtoDAsync
        self._copy(copy, address, host.ctypes.data, host.nbytes, stream=stream)

    def download_into(
        self, address: int, host: np.ndarray[Any, Any], stream: int | None = None
    ) -> None:
        if host.nbytes:
            copy = self._cu.cuMemcpyDtoHAsync
            self._copy(copy, host.ctypes.data, address, host.nbytes, stream=stream)

    def download(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], address: int
    ) -> np.ndarray[Any, Any]:
        host = np.empty(shape, dtype)
        self.download_into(address, host)
        return host

    def pin(self, address: int, nbytes: int) -> Handle:
        cu = self._cu
        flags = cu.CU_MEMHOSTREGISTER_PORTABLE | cu.CU_MEMHOSTREGISTER_DEVICEMAP
        self.context.call_beside_captures(cu.cuMemHostRegister, address, nbytes, flags)
        return self._own(address, cu.cuMemHostUnregister, idle_first=True)

    def pinned_address(self, address: int, nbytes: int) -> int | None:
        cu = self._cu
        wanted = [cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE]
        for byte in (address, address + max(nbytes - 1, 0)):
            kind = self._call(cu.cuPointerGetAttributes, 1, wanted, byte)[0] if byte else None
            if kind != cu.CUmemorytype.CU_MEMORYTYPE_HOST:
                return None
        return int(self._call(cu.cuMemHostGetDevicePointer, address, 0))

    def set_limit(self, name: str, nbytes: int) -> None:
        limit = getattr(self._cu.CUlimit, _LIMITS[name])
        present = self._call(self._cu.cuCtxGetLimit, limit)
        try:
            if nbytes != present:
                self._call(self._cu.cuCtxSetLimit, limit, nbytes)
        except OutOfMemoryError:
            free, _ = self._call(self._cu.cuMemGetInfo)
            raise OutOfMemoryError(
                f"no room for a {name} size of {nbytes:,} bytes{' a thread' * (name == 'stack')}; "
                f"{self.device.name} has {free:,} free. Ask for less, or close some arrays.",
                code=2,
            ) from None
        except DriverError as error:
            if error.code != _INVALID_VALUE:
                raise
            remedy = "Set it before the first kernel that uses it runs in this process."
            raise LaunchConfigError(
                f"{name} is {nbytes:,} bytes; the driver keeps it at {present:,}. "
                + ("Ask for less." if name == "stack" else remedy)
            ) from None
        if name == "stack":
            stacks.limits[self.ordinal] = nbytes

    def encode_tensor_map(self, tiling: Tiling) -> bytes:
        return encode_tiled(self.context, tiling)

    def load_module(self, image: Image) -> Handle:
        if image.entries is None:
            refuse_if_it_crashes(image.data, self.ordinal)
        option, log = self._cu.CUjit_option, bytearray(_JIT_LOG_BYTES)
        options = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        try:
            module = self.context.call_beside_captures(
                self._cu.cuModuleLoadDataEx, image.data, 2, options, [log, len(log)]
            )
        except DriverError as error:
            if error.code not in _BAD_IMAGE_CODES:
                raise
            remedy = ""
            if error.code == _UNSUPPORTED_PTX:
                remedy = (
                    f" The driver is {self.device.driver_version}: upgrade it, or build a cubin."
                )
            raise CompileError(
                f"the driver refused this {image.target} code: {error}{remedy}",
                log.partition(b"\0")[0].decode(errors="replace"),
            ) from None
        stacks.loaded[int(module)] = stacks.LoadedCode(
            functools.partial(kernels_that_may_recurse, image.data), self.ordinal
        )
        unload_module = self._cu.cuModuleUnload

        @functools.wraps(unload_module)
        def unload(handle: int) -> Any:
            # Taken out first, as the next module may get the same handle.
            code, result = stacks.loaded.pop(handle), unload_module(handle)
            if result[0]:
                stacks.loaded[handle] = code
            return result

        return self._own(module, unload, idle_first=True, waits_itself=True)

    def variable(self, module: int, symbol: str, nbytes: int | None) -> tuple[int, int]:
        try:
            address, size = self.context.call_beside_captures(
                self._cu.cuModuleGetGlobal, module, symbol.encode(errors="replace")
            )
        except DriverError as error:
            if error.code != _NOT_FOUND:
                raise
            raise KernelNotFoundError(
                f"the driver finds no variable {symbol!r} in the module. In a compressed fatbin, "
                "ask for one by its symbol."
            ) from None
        return int(address), size

    def symbols(self, module: int) -> list[str]:
        if not (self.device.driver_version and self.device.driver_version.at_least(12, 4)):
            raise FeatureNotSupportedError(
                "a compressed fatbin's parameters can be checked with a driver of CUDA 12.4+; this "
                f"one is {self.device.driver_version}. Build it with nvcc --no-compress."
            )
        count = self._call(self._cu.cuModuleGetFunctionCount, module)
        found = self._call(self._cu.cuModuleEnumerateFunctions, count, module) if count else []
        return [self._call(self._cu.cuFuncGetName, each).decode() for each in found]

    def function(self, module: int, symbol: str, entry: Entry | None) -> Function:
        try:
            handle = self._call(self._cu.cuModuleGetFunction, module, symbol.encode())
        except DriverError as error:
            if error.code != _NOT_FOUND:
                raise
            raise CompileError(
                f"{symbol} is in the module, but calls code that is not: an extern function, or a "
                "launch from the device. Link it first, with nvcc -dlink or nvJitLink."
            ) from error
        note_use = functools.partial(stacks.loaded[module].launched.add, symbol)
        return CudaFunction(self.context, self.device, handle, entry, note_use)
