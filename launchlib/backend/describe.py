"""Asking the driver about a device. This initialises CUDA, but creates no context."""

import functools
import operator
import uuid
from collections.abc import Callable
from typing import Any

from launchlib.backend import problems
from launchlib.backend.driver import call, load_driver
from launchlib.capability.architecture import ComputeCapability
from launchlib.capability.device import DeviceInfo
from launchlib.capability.version import CudaVersion
from launchlib.errors import DriverUnavailableError

_LONGEST_NAME = 256

shown_card: list[DeviceInfo] = []
"""The card, if any, for which the GPUs stand in. Contexts that are opened meanwhile are for it."""


def device_count() -> int:
    return int(call(load_driver().cuDeviceGetCount))


def describe_device(index: int) -> DeviceInfo:
    """The visible device with this ordinal, exactly as `probe()` gives it."""
    if isinstance(index, bool) or not hasattr(index, "__index__"):
        raise TypeError(f"device is {index!r}. Give the index of a visible GPU, such as 0.")
    return _describe(operator.index(index))


@functools.cache
def _describe(index: int) -> DeviceInfo:
    driver = load_driver()
    count = device_count()
    if not 0 <= index < count:
        raise DriverUnavailableError(problems.no_such_device(index, count))
    device = call(driver.cuDeviceGet, index)
    name, identifier = name_and_uuid(driver, device)
    runtime, nvrtc, nvjitlink = library_versions()
    return DeviceInfo(
        name,
        capability_of(index),
        call(driver.cuDeviceTotalMem, device),
        attributes=_attributes(driver, device),
        driver_version=CudaVersion.from_raw(call(driver.cuDriverGetVersion)),
        runtime_version=runtime,
        nvrtc_version=nvrtc,
        nvjitlink_version=nvjitlink,
        index=index,
        uuid=identifier,
    )


@functools.cache
def capability_of(index: int) -> ComputeCapability:
    driver = load_driver()
    device, ids = call(driver.cuDeviceGet, index), driver.CUdevice_attribute
    return ComputeCapability(
        call(driver.cuDeviceGetAttribute, ids.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device),
        call(driver.cuDeviceGetAttribute, ids.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device),
    )


def _attributes(driver: Any, device: Any) -> dict[str, int]:
    values = {}
    for full_name, attribute in driver.CUdevice_attribute.__members__.items():
        name = full_name.removeprefix("CU_DEVICE_ATTRIBUTE_")
        # MAX only ends the enum, and PCI numbers would set identical cards apart.
        if name == "MAX" or "PCI" in name.split("_"):
            continue
        # A driver refuses attributes that are newer than it is; they stay unknown.
        refused, value = driver.cuDeviceGetAttribute(attribute, device)
        if not refused:
            values[name] = value
    return values


def name_and_uuid(driver: Any, device: Any) -> tuple[str, str]:
    """The UUID is in the form that `CUDA_VISIBLE_DEVICES` takes."""
    padded_name = call(driver.cuDeviceGetName, _LONGEST_NAME, device)
    name = padded_name.partition(b"\0")[0].decode(errors="replace").strip()
    # On the 12.9 line only the _v2 call tells the MIG slices of one card apart.
    get_uuid = getattr(driver, "cuDeviceGetUuid_v2", driver.cuDeviceGetUuid)
    prefix = "MIG" if "MIG" in name.split() else "GPU"
    return name, f"{prefix}-{uuid.UUID(bytes=call(get_uuid, device).bytes)}"


@functools.cache
def library_versions() -> tuple[CudaVersion | None, ...]:
    """Of the runtime, NVRTC and nvJitLink. This loads each, but needs no driver."""
    return tuple(map(_if_installed, (_runtime_version, _nvrtc_version, _nvjitlink_version)))


def _if_installed(ask: Callable[[], CudaVersion | None]) -> CudaVersion | None:
    try:
        return ask()
    except RuntimeError:  # How the bindings say that a library, or a function in it, is missing.
        return None


def _runtime_version() -> CudaVersion | None:
    from cuda.bindings import runtime

    # cudaRuntimeGetVersion would give the runtime that is linked into the bindings.
    failed, raw_version = runtime.getLocalRuntimeVersion()
    return None if failed else CudaVersion.from_raw(raw_version)


def _nvrtc_version() -> CudaVersion | None:
    from cuda.bindings import nvrtc

    failed, major, minor = nvrtc.nvrtcVersion()
    return None if failed else CudaVersion(major, minor)


def _nvjitlink_version() -> CudaVersion | None:
    from cuda.bindings import nvjitlink

    return CudaVersion(*nvjitlink.version())
