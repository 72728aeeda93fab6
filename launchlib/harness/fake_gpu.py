"""Following torch and Triton code in a dry run, once the user has imported them."""

import contextlib
import functools
import importlib.util
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import final

from launchlib.capability.device import DeviceInfo
from launchlib.compiler.cubin import read_cubin
from launchlib.errors import DryRunError, LaunchlibError
from launchlib.interop.card import KeptAnswer
from launchlib.interop.dry_run import FakeGpu, FakeGpuError, Listeners
from launchlib.interop.patching import describe_misfit, when_imported
from launchlib.interop.torch_dry_run import TorchDryRun
from launchlib.interop.triton_dry_run import TritonDryRun, is_kernel_error

__all__ = ["FakeGpuError", "Follower", "Listeners", "can_follow_other_kernels", "is_launch_error"]

_Adapter = TorchDryRun | TritonDryRun


@functools.cache
def can_follow_other_kernels() -> bool:
    """Whether a dry run may find launches to check besides launchlib's own."""
    return "triton" in sys.modules or importlib.util.find_spec("triton") is not None


def is_launch_error(error: BaseException) -> bool:
    """Whether `error` is about a kernel or its launch, and not about the GPU being fake."""
    is_ours = isinstance(error, LaunchlibError) and not isinstance(error, DryRunError)
    return is_ours or is_kernel_error(error)


@final
class Follower:
    def __init__(self, listeners: Listeners) -> None:
        self._gpu = FakeGpu(listeners)
        self._adapters: list[_Adapter] = []
        self.misfit: str | None = None
        """The version of a library whose insides are not as expected, and what differs."""

    @property
    def kept_answer(self) -> KeptAnswer | None:
        return self._gpu.card.kept

    @property
    def questions(self) -> int:
        """How often code has asked whether there is a GPU, or which."""
        return self._gpu.card.questions

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        triton = functools.partial(TritonDryRun, registers=_registers)
        with (
            when_imported("torch", functools.partial(self._adapt, TorchDryRun)),
            when_imported("triton", functools.partial(self._adapt, triton)),
        ):
            try:
                yield
            finally:
                self.show(None)

    def show(self, device: DeviceInfo | None) -> None:
        """With `None`, the libraries behave as they would without us."""
        self._gpu.card.show(device)
        for adapter in self._adapters:
            adapter.switch(device is not None)

    def _adapt(self, adapt: Callable[[ModuleType, FakeGpu], _Adapter], module: ModuleType) -> None:
        try:
            adapter = adapt(module, self._gpu)
            adapter.switch(self._gpu.card.device is not None)
        except (AttributeError, TypeError) as error:
            self.misfit = describe_misfit(module, error)
        else:
            self._adapters.append(adapter)


@functools.lru_cache(maxsize=64)
def _registers(cubin: bytes, name: str) -> int:
    return (read_cubin(cubin).entries or {})[name].resources.registers or 0
