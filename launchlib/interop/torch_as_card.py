"""torch on a real GPU, as another card. Tried with torch 2.11.

Its Python code, `torch.compile` and `cpp_extension` go by the card. Its C++ asks the driver, and
so keeps to the kernels that this GPU runs.
"""

import contextlib
import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from launchlib.interop.as_card import FOLDER_PREFIX, GpuAsCard, cache_name
from launchlib.interop.patching import wrap, wrap_property
from launchlib.interop.torch_card import PROPERTY_NAMES, properties_of

# The first builds machine code to load. The second must count random numbers as the C++ does.
_TOLD_THE_TRUTH = (__name__, "torch.cuda._utils", "torch._prims.rng_prims")


def adapt_torch(torch: Any, gpu: GpuAsCard) -> None:
    if torch.version.cuda is None:
        return
    shown = functools.lru_cache(maxsize=1)(lambda device: vars(properties_of(device)))

    def read(name: str, own: Callable[[], object], properties: object) -> object:
        asker = sys._getframe(2).f_globals.get("__name__")
        card = None if asker in _TOLD_THE_TRUTH else gpu.card.device
        return shown(card)[name] if card and name in shown(card) else own()

    # All of torch's answers come from this class, which torch.compile knows by its type.
    kind = torch._C._CudaDeviceProperties
    for name in ("name", "major", "minor", "total_memory", *PROPERTY_NAMES):
        if name not in PROPERTY_NAMES or hasattr(kind, name):
            wrap_property(kind, name, functools.partial(read, name))
    _scale_memory(torch, gpu)


def _scale_memory(torch: Any, gpu: GpuAsCard) -> None:
    cuda = torch.cuda

    def share(device: object) -> float:
        if (card := gpu.card.device) is None:
            return 1.0
        return float(min(1.0, card.total_memory / cuda.get_device_properties(device).total_memory))

    def set_fraction(own: Callable[..., None], fraction: object, device: object = None) -> None:
        is_valid = isinstance(fraction, float) and 0 <= fraction <= 1
        own(fraction * share(device) if is_valid else fraction, device)  # type: ignore[operator]

    def get_fraction(own: Callable[..., float], device: object = None) -> float:
        return min(1.0, round(own(device) / share(device), 9))

    def memory_info(own: Callable[..., tuple[int, int]], device: object = None) -> tuple[int, int]:
        free, total = own(device)
        if (card := gpu.card.device) is None or card.total_memory >= total:
            return free, total
        left = max(card.total_memory - cuda.memory_reserved(device), 0)
        return min(free, left), card.total_memory

    def limit() -> None:
        for device in range(cuda.device_count()):
            with contextlib.suppress(RuntimeError):  # A pluggable allocator has no limit.
                if share(device) < 1:
                    so_far = getattr(cuda, "get_per_process_memory_fraction", lambda _: 1.0)
                    cuda.set_per_process_memory_fraction(so_far(device), device)

    for module in (cuda, cuda.memory):
        wrap(module, "set_per_process_memory_fraction", set_fraction)
        wrap(module, "get_per_process_memory_fraction", get_fraction)
        wrap(module, "mem_get_info", memory_info)
    wrap(torch._C, "_accelerator_getMemoryInfo", memory_info)
    once_started = cuda._lazy_call
    gpu.limit_memory.append(lambda card: once_started(limit))
    gpu.release_memory.append(cuda.empty_cache)


def adapt_inductor(config: Any, gpu: GpuAsCard) -> None:
    """Its own launcher would load the card's cubin, so it has to use Triton's."""
    card = gpu.card.device
    if card and card.compute_capability.major < 9:  # Any later one is this GPU's architecture.
        config.use_static_cuda_launcher = False


def adapt_inductor_cache(cache_dir_utils: Any, gpu: GpuAsCard) -> None:
    """Through the environment, as it compiles in other processes."""
    if card := gpu.card.device:
        folder = Path(cache_dir_utils.cache_dir())
        if folder.name.startswith(FOLDER_PREFIX):  # From the process that started this one.
            folder = folder.parent
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / cache_name(card))


def adapt_extensions(cpp_extension: Any, gpu: GpuAsCard) -> None:
    """It builds for the card, with PTX that this GPU runs, in a folder named for the extension."""

    def build_folder(own: Callable[..., str], /, *args: object, **kwargs: object) -> str:
        folder = Path(own(*args, **kwargs))
        if card := gpu.card.device:
            (folder := folder / cache_name(card)).mkdir(exist_ok=True)
        return str(folder)

    wrap(cpp_extension, "_get_build_directory", build_folder)
