"""Having this process's GPU stand in for another card, to launchlib and to other libraries."""

import contextlib
import functools
import re
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import final

from launchlib.backend import describe
from launchlib.backend.handle import Handle
from launchlib.backend.protocol import Backend
from launchlib.capability.architecture import Target
from launchlib.capability.device import DeviceInfo
from launchlib.compiler.loading import NeedsTheRealCardError
from launchlib.errors import OutOfMemoryError
from launchlib.interop import torch_as_card
from launchlib.interop.as_card import GpuAsCard
from launchlib.interop.cupy_as_card import adapt_cupy
from launchlib.interop.patching import describe_misfit, when_imported
from launchlib.interop.triton_as_card import adapt_triton
from launchlib.runtime import hooks

_Adapter = Callable[[ModuleType, GpuAsCard], None]
_ADAPTERS: dict[str, _Adapter] = {
    "torch": torch_as_card.adapt_torch,
    "torch._inductor.config": torch_as_card.adapt_inductor,
    "torch._inductor.runtime.cache_dir_utils": torch_as_card.adapt_inductor_cache,
    "torch.utils.cpp_extension": torch_as_card.adapt_extensions,
    "triton": adapt_triton,
    "cupy": adapt_cupy,
}
_UNLOADABLE = re.compile(
    "no kernel image is available|NO_BINARY_FOR_GPU|unsupported toolchain|UNSUPPORTED_PTX_VERSION"
)


@final
class AsCard:
    def __init__(self) -> None:
        self.misfit: str | None = None
        self._gpu = GpuAsCard(describe.capability_of)
        self._stack = contextlib.ExitStack()
        self._is_limiting = False
        self._used: Counter[int] = Counter()
        """By launchlib's arrays, on each device."""

    @contextlib.contextmanager
    def installed(self, card: DeviceInfo) -> Iterator[None]:
        """It starts neither CUDA nor any library."""
        with self._stack as stack:
            self.show(card)
            stack.callback(self.show, None)
            for name, adapter in _ADAPTERS.items():
                stack.enter_context(when_imported(name, functools.partial(self._adapt, adapter)))
            yield

    def show(self, card: DeviceInfo | None) -> None:
        """The same card, once the GPU is known, or none. What was compiled for another stays."""
        self._gpu.card.show(card)
        describe.shown_card[:] = [card] if card else []

    def limit_memory(self) -> None:
        """Call it once tests begin: CUDA may now start, and the guard's allocators are in."""
        if not self._is_limiting:
            self._is_limiting = True
            self._stack.enter_context(hooks.listening(hooks.allocating, self._allocate))
        while self._gpu.limit_memory and self._gpu.card.device:
            self._gpu.limit_memory.pop()(self._gpu.card.device)

    def release_memory(self) -> None:
        """Give back what the libraries keep for later."""
        for release in self._gpu.release_memory:
            with contextlib.suppress(RuntimeError):  # The GPU has faulted.
                release()

    def _adapt(self, adapter: _Adapter, module: ModuleType) -> None:
        # A suite may have a stub of its own under the library's name.
        if not isinstance(getattr(module, "__file__", None), str):
            return
        try:
            adapter(module, self._gpu)
        except (AttributeError, LookupError, TypeError) as error:
            self.misfit = describe_misfit(module, error)
        if self._is_limiting:
            self.limit_memory()

    def _allocate(self, backend: Backend, nbytes: int) -> Handle | None:
        card = backend.device
        if card.total_memory >= backend.gpu.total_memory:
            return None
        if nbytes > (free := card.total_memory - self._used[backend.ordinal]):
            raise OutOfMemoryError.of(nbytes, card.name, free, card.total_memory)
        others = (each for each in hooks.allocating[::-1] if each != self._allocate)
        handle = next(filter(None, (each(backend, nbytes) for each in others)), None)
        handle = handle or backend.allocate(nbytes)
        self._used[backend.ordinal] += nbytes
        weakref.finalize(handle, self._used.subtract, {backend.ordinal: nbytes})
        return handle


def needs_the_real_card(error: BaseException, gpu: DeviceInfo, card: DeviceInfo) -> bool:
    """Whether `error` comes of code that was built for `card`, in a form that `gpu` cannot load."""
    if isinstance(error, NeedsTheRealCardError):
        return True
    runs = gpu.compute_capability.runs(Target(card.compute_capability))
    return not runs and isinstance(error, RuntimeError) and bool(_UNLOADABLE.search(str(error)))
