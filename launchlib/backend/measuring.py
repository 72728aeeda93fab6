"""The kernels of measuring.ptx."""

import ctypes
from importlib import resources
from typing import final

from launchlib.backend.cuda_device import CudaBackend
from launchlib.backend.driver import load_driver

NOTHING, HOLD, FLUSH = NAMES = "launchlib_nothing", "launchlib_hold", "launchlib_flush"


@final
class MeasuringKernels:
    """No listener hears of their launches, so they show in no report."""

    def __init__(self, backend: CudaBackend) -> None:
        cu = self._cu = load_driver()
        call = self._call = backend.context.call
        ptx = resources.files(__package__).joinpath("measuring.ptx").read_bytes()
        module = call(cu.cuModuleLoadData, ptx + b"\0")
        self._module = backend.context.own(
            module, cu.cuModuleUnload, idle_first=True, waits_itself=True
        )
        self._functions = {
            name: call(cu.cuModuleGetFunction, module, name.encode()) for name in NAMES
        }

    def launch(self, name: str, stream: int, *words: int, grid: int = 1, block: int = 1) -> None:
        arguments = (words, (ctypes.c_uint64,) * len(words)) if words else 0
        shape = (grid, 1, 1, block, 1, 1)
        self._call(self._cu.cuLaunchKernel, self._functions[name], *shape, 0, stream, arguments, 0)
