"""What runs in the probe's child process."""

import dataclasses
import faulthandler
import json
import os
from typing import NoReturn

from launchlib.backend import problems
from launchlib.backend.describe import describe_device, device_count, library_versions
from launchlib.backend.driver import call, import_bindings, load_driver
from launchlib.capability.device import DeviceInfo, System
from launchlib.capability.feature import Feature
from launchlib.capability.profile_format import system_to_data
from launchlib.errors import DriverError, DriverUnavailableError

_STDOUT, _STDERR = 1, 2
_EMPTY_KERNEL = b".version 7.8\n.target sm_90\n.address_size 64\n.visible .entry k() { ret; }\n\0"


def answer(marker: str, lifetime: float, measure_clusters: bool) -> NoReturn:
    # A hung child must end even if its parent was killed first.
    faulthandler.dump_traceback_later(lifetime, exit=True, file=_STDERR)
    document = json.dumps(system_to_data(_describe_system(measure_clusters)))
    with os.fdopen(_STDOUT, "wb", closefd=False) as output:
        output.write(f"{marker}{document}\n".encode())
    # Tearing down the interpreter and the driver would only cost time.
    os._exit(0)


def _describe_system(measure_clusters: bool) -> System:
    try:
        import_bindings()
        library_versions()  # The driver is still starting.
        devices = tuple(map(describe_device, range(device_count())))
    except DriverUnavailableError as error:
        return System(problem=str(error))
    except DriverError as error:
        return System(problem=problems.driver_unusable(error))
    if not devices:
        return System(problem=problems.no_device())
    return System(tuple(map(_with_cluster_size, devices)) if measure_clusters else devices)


def _with_cluster_size(device: DeviceInfo) -> DeviceInfo:
    if not device.supports(Feature.THREAD_BLOCK_CLUSTERS):
        return device
    try:
        return dataclasses.replace(device, max_cluster_size=_measure_cluster_size(device.index))
    except DriverError:
        # A full or exclusive GPU gives no context, and the size stays unknown.
        return device


def _measure_cluster_size(index: int) -> int | None:
    driver = load_driver()
    device = call(driver.cuDeviceGet, index)
    context = call(driver.cuDevicePrimaryCtxRetain, device)
    try:
        call(driver.cuCtxSetCurrent, context)
        module = call(driver.cuModuleLoadData, _EMPTY_KERNEL)
        function = call(driver.cuModuleGetFunction, module, b"k")
        allowed = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
        call(driver.cuFuncSetAttribute, function, allowed, 1)
        config = driver.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = 1024, 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = 32, 1, 1
        return int(call(driver.cuOccupancyMaxPotentialClusterSize, function, config)) or None
    finally:
        call(driver.cuDevicePrimaryCtxRelease, device)
