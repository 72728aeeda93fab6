"""Triton on a real GPU, as another card. Tried with Triton 3.6 and 3.9.

It compiles for the card, so the errors are its own, and a build's key on disk has the card's
target. Only the last step is done again: the card's PTX is assembled for this GPU.
"""

import hashlib
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from launchlib.interop.as_card import GpuAsCard, cache_name
from launchlib.interop.patching import require, wrap
from launchlib.interop.triton_card import properties_of, target_of

_CUBIN = "as_card.cubin"


def adapt_triton(triton: Any, gpu: GpuAsCard) -> None:
    nvidia, compiler = triton.backends.backends["nvidia"], triton.compiler.compiler
    require(nvidia.driver, "get_current_target")
    require(nvidia.compiler, "make_cubin")
    require(sys.modules[nvidia.compiler.__module__], "ptx_get_version")
    require(compiler.CompiledKernel, "_init_handles")

    def target(own: Callable[..., object], driver: object) -> object:
        return target_of(triton, gpu.card.device) if gpu.card.device else own(driver)

    def properties(own: Callable[[int], dict[str, int]], device: int) -> dict[str, int]:
        card = gpu.card.ask()
        return {**own(device), **(properties_of(card) if card else {})}

    def start_driver(own: Callable[..., None], driver: Any) -> None:
        own(driver)
        wrap(driver.utils, "get_device_properties", properties)

    def load(own: Callable[..., None], kernel: Any) -> None:
        if kernel.module is None and gpu.card.device and kernel.metadata.target.backend == "cuda":
            device = triton.runtime.driver.active.get_current_device()
            fits = kernel.metadata.shared <= compiler.max_shared_mem(device)
            real = gpu.assemble_for(kernel.metadata.target.arch, device)
            if fits and real and "ptx" in kernel.asm:
                kernel.kernel = _assemble(triton, kernel, real.major * 10 + real.minor)
        own(kernel)

    def tune(own: Callable[..., bool], tuner: Any, key: Any, configs: Any, /, *rest: Any) -> bool:
        """The configurations are in the key, and a choice made here is not for the real card."""
        if card := gpu.card.device:
            configs = [*configs, triton.Config({cache_name(card): 1})]
        return own(tuner, key, configs, *rest)

    wrap(nvidia.driver, "get_current_target", target)
    wrap(nvidia.driver, "__init__", start_driver)
    wrap(compiler.CompiledKernel, "_init_handles", load)
    wrap(triton.runtime.Autotuner, "check_disk_cache", tune)
    if started := triton.runtime.driver._default:  # By a plugin that was loaded before ours.
        wrap(started.utils, "get_device_properties", properties)
        compiler.max_shared_mem.cache_clear()


def _assemble(triton: Any, kernel: Any, arch: int) -> bytes:
    """With Triton's ptxas and the kernel's options. The driver may be too old for the PTX."""
    target = triton.backends.compiler.GPUTarget("cuda", arch, kernel.metadata.target.warp_size)
    backend, ptx = triton.compiler.make_backend(target), kernel.asm["ptx"]
    key = hashlib.sha256(f"{kernel.hash}-{backend.hash()}-{ptx}".encode()).hexdigest()
    cache = triton.runtime.cache.get_cache_manager(key)
    if path := cache.get_file(_CUBIN):
        return Path(path).read_bytes()
    # Triton labels PTX with its ptxas's version, and inductor's processes have a newer one.
    if release := re.search(r"release (\d+\.\d+)", backend.hash()):
        major, minor = divmod(sys.modules[type(backend).__module__].ptx_get_version(release[1]), 10)
        ptx = re.sub(r"(?m)^\.version .*", f".version {major}.{minor}", ptx, count=1)
    cubin: bytes = backend.make_cubin(ptx, kernel.metadata._asdict(), kernel.metadata, arch)
    cache.put(cubin, _CUBIN)
    return cubin
