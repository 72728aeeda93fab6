"""Triton with no GPU: its launches compile and are checked. Tried with Triton 3.6 to 3.9.

Only the driver is replaced, so the errors for a card's limits are Triton's own.
"""

import math
import operator
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any, final

from launchlib.capability.device import DeviceInfo
from launchlib.config.params import LaunchParams
from launchlib.config.resources import WARP_SIZE
from launchlib.errors import LaunchConfigError
from launchlib.interop.dry_run import FakeGpu
from launchlib.interop.patching import wrap
from launchlib.interop.triton_card import properties_of, separate_caches, target_of

_COMPILER = "triton.backends.nvidia.compiler"
_FAULT_OF_THE_INSTALLATION = re.compile("Cannot find ptxas|not defined for option 'gpu-name'")


class LauncherError(LaunchConfigError, RuntimeError):
    """On a GPU, Triton raises a `RuntimeError`, which a test may expect."""


@final
class TritonDryRun:
    def __init__(self, triton: Any, gpu: FakeGpu, registers: Callable[[bytes, str], int]) -> None:
        self._gpu, self._drivers = gpu, triton.runtime.driver
        self._own = self._drivers._active
        self._driver = _Driver(triton, gpu, registers)
        separate_caches(triton, gpu.card)
        tuner = triton.runtime.Autotuner
        wrap(tuner, "check_disk_cache", self._tune_without_the_disk)
        wrap(tuner, "prune_configs", self._start_tuning)
        wrap(tuner, "_bench", self._try_configuration)
        wrap(triton.runtime.JITFunction, "run", self._run)
        wrap(triton.testing, "do_bench", self._time)

    def switch(self, on: bool) -> None:
        if self._drivers._active is not self._driver:
            self._own = self._drivers._active
        self._drivers.set_active(self._driver if on else self._own)

    def _run(self, own: Callable[..., object], /, *args: Any, **kwargs: Any) -> object:
        """A build has been checked whether it is new or cached, and so has one that is refused."""
        if self._gpu.card.device is None:
            return own(*args, **kwargs)
        try:
            kernel = own(*args, **kwargs)
        except Exception as error:
            if is_kernel_error(error):
                self._gpu.listeners.on_check()
            raise
        self._gpu.listeners.on_check()
        return kernel

    def _tune_without_the_disk(
        self, own: Callable[..., bool], tuner: Any, key: Any, configs: Any, tune: Callable[[], None]
    ) -> bool:
        """A real run would take our choice for the fastest."""
        if self._gpu.card.device is None:
            return own(tuner, key, configs, tune)
        tune()
        return False

    def _start_tuning(self, own: Callable[..., object], tuner: Any, /, *args: Any) -> object:
        tuner._launchlib_fits = False
        return own(tuner, *args)

    def _try_configuration(
        self, own: Callable[..., list[float]], tuner: Any, /, *args: Any, **kwargs: Any
    ) -> list[float]:
        """The first that fits wins, and those after it are not compiled."""
        if self._gpu.card.device is None:
            return own(tuner, *args, **kwargs)
        if getattr(tuner, "_launchlib_fits", False):
            return [math.inf] * 3
        vars(tuner)["do_bench"] = _launch_once
        try:
            timings = own(tuner, *args, **kwargs)
        finally:
            del vars(tuner)["do_bench"]
        tuner._launchlib_fits = math.inf not in timings
        return timings

    def _time(self, own: Callable[..., object], /, fn: Any, *args: Any, **kwargs: Any) -> object:
        if self._gpu.card.device is None:
            return own(fn, *args, **kwargs)
        fn()
        return self._gpu.read()


def _launch_once(launch: Callable[[], object], quantiles: tuple[float, ...]) -> list[float]:
    launch()
    return [0.0] * len(quantiles)


def _pointers(arguments: tuple[Any, ...]) -> Iterator[Any]:
    for each in arguments:
        if isinstance(each, tuple):
            yield from _pointers(each)
        elif hasattr(each, "data_ptr"):
            yield each


def _check_launch(kernel: Any, grid: tuple[int, int, int], device: DeviceInfo) -> None:
    """What the launcher and the driver refuse. Triton has by now checked the rest."""
    threads, ctas = kernel.num_warps * WARP_SIZE, kernel.num_ctas
    LaunchParams(grid, threads, cluster=ctas, non_portable_cluster=True).validate(device)
    per_multiprocessor = device.attributes.get("MAX_THREADS_PER_MULTIPROCESSOR", 0) // threads
    most = per_multiprocessor * device.attributes.get("MULTIPROCESSOR_COUNT", 0)
    if kernel.launch_cooperative_grid and 0 < most < math.prod(grid):
        raise LaunchConfigError(
            f"a cooperative grid of {math.prod(grid):,} blocks must all run at once; {device.name} "
            f"holds at most {most:,} of {threads} threads. Use a loop over fewer blocks."
        )
    if kernel.global_scratch_size:
        allocation = sys.modules["triton.runtime._allocation"]
        if isinstance(allocation._allocator.get(), allocation.NullAllocator):
            raise LaunchConfigError(
                "it needs scratch memory, but no allocator was set. Call triton.set_allocator."
            )


def is_kernel_error(error: BaseException) -> bool:
    """Whether Triton would raise this on the card too."""
    errors = sys.modules.get("triton.errors")
    if errors is None or isinstance(error, OSError | Warning):
        return False
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    from_compiler = bool(frames) and frames[-1].f_globals.get("__name__") == _COMPILER
    is_tritons = from_compiler or isinstance(error, errors.TritonError)
    return is_tritons and not _FAULT_OF_THE_INSTALLATION.search(str(error))


@final
class _Driver:
    """Also its own `utils`."""

    def __init__(self, triton: Any, gpu: FakeGpu, registers: Callable[[bytes, str], int]) -> None:
        self._triton, self._gpu, self._registers = triton, gpu, registers
        self.utils = self

    def _device(self) -> DeviceInfo:
        self._gpu.use()
        device = self._gpu.card.ask()
        assert device
        return device

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, device: object) -> None:
        pass

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_current_target(self) -> object:
        return target_of(self._triton, self._device())

    def get_device_properties(self, device: object) -> dict[str, int]:
        return properties_of(self._device())

    def get_device_interface(self) -> Any:
        return sys.modules["torch"].cuda

    def get_active_torch_device(self) -> object:
        self._gpu.use()
        return sys.modules["torch"].device("cuda", 0)

    def get_benchmarker(self) -> Any:
        return self._triton.testing.do_bench

    def load_binary(self, name: str, cubin: bytes, *_: object) -> tuple[None, None, int, int, int]:
        """The module, the function, its registers, its spills and the most threads in a block."""
        threads = self._device().attributes["MAX_THREADS_PER_BLOCK"]
        return None, None, self._registers(cubin, name), 0, threads

    def launcher_cls(self, source: object, kernel: Any) -> Callable[..., None]:
        def launch(x: int, y: int, z: int, *arguments: object) -> None:
            device = self._device()
            for each in _pointers(arguments):
                each.data_ptr()  # A fake tensor learns by it that it may be written to.
                # Triton refuses one, but the suite may have chosen it for want of a real GPU.
                if getattr(each, "is_cpu", False):
                    self._gpu.listeners.on_gap(f"a CPU tensor that {kernel.name} takes")
            self._gpu.listeners.on_check()
            grid = (operator.index(x) * kernel.num_ctas, operator.index(y), operator.index(z))
            if math.prod(grid) <= 0:  # Triton launches nothing.
                return
            try:
                _check_launch(kernel, grid, device)
            except LaunchConfigError as error:
                raise LauncherError(f"{kernel.name}: {error}") from None

        return launch
