"""From a file, text or bytes to the image that a device will run."""

import os
import struct
from pathlib import Path

from launchlib.capability.device import DeviceInfo
from launchlib.compiler import cubin, elf, fatbin
from launchlib.compiler.image import Image, UnusableError
from launchlib.compiler.ptx import read_ptx
from launchlib.compiler.text import as_text
from launchlib.errors import CompileError, FeatureNotSupportedError

Code = os.PathLike[str] | str | bytes | bytearray | memoryview


class NeedsTheRealCardError(FeatureNotSupportedError):
    """Machine code for a card cannot run on the GPU that stands in for it."""


def read_file(path: os.PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise CompileError(f"cannot read {os.fspath(path)}: {error.strerror}.") from error


def read_image(code: Code, device: DeviceInfo, gpu: DeviceInfo | None = None) -> Image:
    """If a `gpu` stands in for `device`, the image is the one that the driver takes for that."""
    if not isinstance(code, os.PathLike | str | bytes | bytearray | memoryview):
        raise CompileError(
            f"cannot load a {type(code).__name__}. Pass a Path, PTX as str, or an image as bytes."
        )
    name = os.fspath(code) if isinstance(code, os.PathLike) else "the code"
    if isinstance(code, os.PathLike):
        data = read_file(code)
    else:
        data = code.encode(errors="replace") if isinstance(code, str) else bytes(code)
    images = read_members(data, name, is_text=isinstance(code, str))
    if gpu is None or _runnable(images, gpu):
        return choose_image(images, gpu or device, name)
    raise NeedsTheRealCardError(
        f"{name} is built for {choose_image(images, device, name).target}, which {gpu.name} cannot "
        f"run as it stands in for {device.name}. Build PTX into it too."
    )


def read_members(data: bytes, name: str, is_text: bool = False) -> list[Image]:
    try:
        if data.startswith(fatbin.MAGIC):
            return fatbin.read_fatbin(data)
        if data.startswith(elf.MAGIC):
            return [cubin.read_cubin(data)]
        return [read_ptx(as_text(data))]
    except (ValueError, LookupError, struct.error) as error:
        cause = error if isinstance(error, UnusableError) else "it is damaged or cut short"
        remedy = "CUDA C++ goes to ctx.compile()."
        if data.startswith((fatbin.MAGIC, elf.MAGIC)) or b".target" in data:
            remedy = "Build it again with nvcc -cubin, -fatbin or -ptx."
        elif is_text:
            remedy = f"A file goes in as a pathlib.Path, and {remedy}"
        raise CompileError(
            f"{name} is not a usable cubin, fatbin or PTX: {cause}. {remedy}"
        ) from error


def choose_image(images: list[Image], device: DeviceInfo, name: str) -> Image:
    """As the driver chooses: machine code before PTX, and the newest of either."""
    runnable = _runnable(images, device)
    if not runnable:
        built_for = ", ".join(str(image.target) for image in images) or "no GPU"
        capability = device.compute_capability
        raise FeatureNotSupportedError(
            f"{name} is built for {built_for}; {device.name} is {capability}. "
            f"Build it for sm_{capability.major}{capability.minor}."
        )
    return max(
        runnable,
        key=lambda image: (not image.target.virtual, image.target.capability, image.target.suffix),
    )


def _runnable(images: list[Image], device: DeviceInfo) -> list[Image]:
    return [image for image in images if device.compute_capability.runs(image.target)]
