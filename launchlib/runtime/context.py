"""A device in use, and the maker of everything on it."""

import contextlib
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, Self, SupportsIndex, final

import numpy.typing as npt

from launchlib.arguments.tensor_map import TensorMap
from launchlib.backend.cuda_device import CudaBackend
from launchlib.backend.dry_run import DryRunBackend
from launchlib.backend.protocol import Backend
from launchlib.capability.device import DeviceInfo, System
from launchlib.capability.profiles import profile as load_profile
from launchlib.compiler.building import Source, compile_source
from launchlib.compiler.loading import Code, read_image
from launchlib.compiler.targets import native_target
from launchlib.config.checks import check_priority
from launchlib.config.values import flag, whole_number
from launchlib.errors import FormatError
from launchlib.runtime import hooks
from launchlib.runtime.array import DeviceArray, Shape, host_array, shape_and_dtype
from launchlib.runtime.context_state import ContextState
from launchlib.runtime.event import Event
from launchlib.runtime.limits import set_limits
from launchlib.runtime.module import Module
from launchlib.runtime.pinned import pinned_array
from launchlib.runtime.resource import Closeable
from launchlib.runtime.stream import Stream
from launchlib.runtime.tensor_map import make_tensor_map
from launchlib.runtime.tracing import LaunchRecord


@final
class Context(Closeable):
    """A GPU's primary context, which it shares with torch, CuPy and the CUDA runtime.

    Everything works from any thread, whichever context is current there.
    """

    def __init__(self, device: SupportsIndex = 0) -> None:
        self._start(CudaBackend(whole_number(device, "device", minimum=0)))

    @classmethod
    def dry_run(
        cls, profile: str | os.PathLike[str] | System | DeviceInfo, device: SupportsIndex = 0
    ) -> Self:
        """A context for a device that need not be here: it compiles and checks, and runs nothing.

        Reading a result or a timing raises `DryRunError`.
        """
        context = cls.__new__(cls)
        context._start(DryRunBackend(_profiled_device(profile, whole_number(device, "device", 0))))
        return context

    def _start(self, backend: Backend) -> None:
        self._state = ContextState(backend)
        self._entered = threading.local()
        self._users: list[None] = []
        hooks.notify(hooks.created, self)

    @property
    def device(self) -> DeviceInfo:
        return self._state.device

    @property
    def closed(self) -> bool:
        return self._state.closed

    @property
    def launches(self) -> list[LaunchRecord]:
        """What a dry run would have launched, oldest first."""
        if not self._state.dry_run:
            raise AttributeError("only a context from Context.dry_run() lists its launches.")
        return self._state.launches

    @contextlib.contextmanager
    def current(self) -> Iterator[Self]:
        """Make this the thread's current context for a block, without closing it afterwards."""
        with self._state.backend.current():
            self._users.append(None)
            try:
                yield self
            finally:
                self._users.pop()

    def __enter__(self) -> Self:
        stack = contextlib.ExitStack()
        stack.enter_context(self.current())
        vars(self._entered).setdefault("stacks", []).append(stack)
        return self

    def __exit__(self, *exception: object) -> None:
        """Restore the previous context. Leaving the outermost block also closes this one."""
        self._entered.stacks.pop().close()
        if not self._users:
            self.close()

    def close(self) -> None:
        """Close everything made from this context. Closing again does nothing."""
        self._state.close()

    def synchronize(self) -> None:
        """Wait for all work on the device's primary context."""
        self._state.synchronize()

    def set_limits(
        self,
        *,
        stack: SupportsIndex | None = None,
        heap: SupportsIndex | None = None,
        printf: SupportsIndex | None = None,
    ) -> None:
        """Wait for the device, then size each thread's stack, `malloc`'s heap or `printf`'s buffer.

        They are in bytes, and hold for all that uses the device in this process.
        """
        set_limits(self._state, stack=stack, heap=heap, printf=printf)

    def compile(
        self,
        source: Source | Sequence[Source],
        *,
        arch: str | None = None,
        options: Iterable[str] = (),
        instantiate: Iterable[str] = (),
        compiler: Literal["auto", "nvrtc", "nvcc"] = "auto",
    ) -> Module:
        """Compile CUDA C++, given as text or as a `Path`. A list of those is linked.

        `instantiate` lists template instances, such as `"scale<float>"`. The `"auto"` compiler is
        NVRTC, or nvcc where NVRTC cannot build the source.
        """
        device, gpu = self._state.backend.device, self._state.backend.gpu
        if self._state.dry_run and arch is None:
            # PTX for an older architecture, which a real device would take, shows nothing here.
            arch = str(native_target(device))
        self._state.checks += 1
        program = compile_source(source, device, arch, options, instantiate, compiler, gpu)
        return Module(self._state, program.image, program)

    def load(self, code: Code) -> Module:
        """Load PTX, a cubin or a fatbin: a `Path`, PTX as `str`, or an image as `bytes`."""
        self._state.checks += 1
        backend = self._state.backend
        return Module(self._state, read_image(code, backend.device, backend.gpu))

    def stream(self, *, non_blocking: bool = False, priority: SupportsIndex = 0) -> Stream:
        """A new stream. Unless `non_blocking`, it is ordered with the default stream."""
        backend, urgency = self._state.backend, whole_number(priority, "priority", -(2**31), 0)
        check_priority(urgency, self.device, backend.highest_priority)
        handle = backend.create_stream(flag(non_blocking, "non_blocking"), urgency)
        stream = Stream(self._state, handle, blocking=not non_blocking)
        if handle.value:  # A dry run's streams all have the default one's.
            self._state.streams[handle.value] = stream
        return stream

    def event(self, *, timing: bool = True) -> Event:
        return Event(self._state, flag(timing, "timing"))

    def empty(self, shape: Shape, dtype: npt.DTypeLike) -> DeviceArray:
        return DeviceArray(self._state, shape, dtype)

    def zeros(self, shape: Shape, dtype: npt.DTypeLike) -> DeviceArray:
        array = self.empty(shape, dtype)
        if array.nbytes:
            self._state.backend.fill(array._open().value, 0, array.nbytes)
        return array

    def to_device(self, host: npt.ArrayLike) -> DeviceArray:
        """A row-major copy of `host`, with its shape and dtype."""
        source = host_array(host)
        array = self.empty(source.shape, source.dtype)
        if array.nbytes:
            self._state.backend.upload(array._open().value, source)
        return array

    def pinned(self, shape: Shape, dtype: npt.DTypeLike) -> npt.NDArray[Any]:
        """A NumPy array of zeros in page-locked memory, which outlives this context.

        A kernel can take it as an argument, and a stream can copy it while the host goes on.
        """
        return pinned_array(self._state, *shape_and_dtype(shape, dtype))

    def tensor_map(
        self,
        array: object,
        box: Shape,
        *,
        swizzle: SupportsIndex = 0,
        l2_promotion: SupportsIndex = 0,
        nan_fill: bool = False,
    ) -> TensorMap:
        """A `CUtensorMap` argument, with which TMA copies `box`-shaped tiles of a device array.

        `box` is in the order of `array.shape`; the kernel gives coordinates last axis first.
        `swizzle` and `l2_promotion` are in bytes. Outside the array a load gives zeros, or NaN.
        """
        return make_tensor_map(self._state, array, box, swizzle, l2_promotion, nan_fill)

    def __repr__(self) -> str:
        return f"<Context{' closed' * self.closed} {self.device.name}>"


def _profiled_device(
    profile: str | os.PathLike[str] | System | DeviceInfo, index: int
) -> DeviceInfo:
    if isinstance(profile, DeviceInfo):
        return profile
    system = profile if isinstance(profile, System) else load_profile(profile)
    if index >= len(system.devices):
        has = system.problem or f"it lists {len(system.devices)}, numbered from 0"
        raise FormatError(f"the profile has no device {index}: {has}")
    return system.devices[index]
