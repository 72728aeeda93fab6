"""Why no GPU is usable: one line for each cause, with its remedy."""

import os
import signal
import sys

from launchlib.capability.version import CudaVersion

FORKED = (
    "This process was probably forked after its parent initialised CUDA. "
    'Start it with the "spawn" method instead.'
)

_NO_DEVICE, _INVALID_DEVICE = 100, 101
_FIRST_DRIVER_RELEASE = {12: 525, 13: 580}
_CHECK_DRIVER = "Check the driver with nvidia-smi."

_INIT_FAILURES = {
    3: ("CUDA cannot start", FORKED),
    34: (
        "the CUDA toolkit's stub libcuda was loaded in place of the driver",
        "Take the stubs folder out of LD_LIBRARY_PATH, and install the NVIDIA driver if it is "
        "missing.",
    ),
    802: (
        "the system is not ready, as when the fabric manager is not running",
        "Start the nvidia-fabricmanager service, of the same version as the driver.",
    ),
    803: (
        "the NVIDIA kernel module and libcuda are of different versions",
        "Reboot if the driver was just upgraded; in a container, use the host's libcuda.",
    ),
    804: (
        "a CUDA forward-compatibility package is loaded, which this GPU does not support",
        "Remove cuda-compat from the library path, or upgrade the driver.",
    ),
    999: (
        "the driver could not start, usually because the nvidia_uvm module is missing or stuck",
        "Reload it (rmmod nvidia_uvm; modprobe nvidia_uvm) or reboot.",
    ),
}


def no_bindings(error: ImportError) -> str:
    if sys.platform == "darwin":
        return "CUDA and cuda-bindings do not exist for macOS. Run GPU code on Linux or Windows."
    # The real `cuda` is a namespace package, which has no file.
    shadow = getattr(sys.modules.get("cuda"), "__file__", None)
    if shadow:
        return f"cuda-bindings is hidden by {shadow}. Rename that, or take its folder off sys.path."
    return (
        f"cuda-bindings cannot be imported ({_one_line(error)}). "
        "Install it: pip install 'pytest-gpulaunch[cu13]', or [cu12] for a driver before 580."
    )


def no_driver(error: OSError) -> str:
    return (
        f"no NVIDIA driver was found ({_one_line(error)}). "
        "Install the driver; in a container, pass the GPU in (docker run --gpus all)."
    )


def driver_unusable(error: Exception) -> str:
    return f"the NVIDIA driver cannot be used ({_one_line(error)}). {_CHECK_DRIVER}"


def driver_too_old(driver: CudaVersion, bindings: CudaVersion) -> str:
    release = _FIRST_DRIVER_RELEASE.get(bindings.major)
    remedy = "Upgrade the driver" + (f" to release {release} or later" if release else "")
    if driver.major in _FIRST_DRIVER_RELEASE:
        remedy += f", or pip install 'pytest-gpulaunch[cu{driver.major}]'"
    return (
        f"the driver is too old: it is {driver}, and cuda-bindings {bindings.number} needs "
        f"CUDA {bindings.major}.0 or later. {remedy}."
    )


def no_device() -> str:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return (
            "the driver found no CUDA device. Check that nvidia-smi lists a GPU; "
            "in a container, pass one in (docker run --gpus all)."
        )
    return (
        f"CUDA_VISIBLE_DEVICES={visible!r} leaves no device visible. "
        "Unset it, or name each GPU once, by an index or UUID from nvidia-smi -L."
    )


def init_failed(code: int, status_name: str) -> str:
    if code == _NO_DEVICE or (code == _INVALID_DEVICE and "CUDA_VISIBLE_DEVICES" in os.environ):
        return no_device()
    cause, remedy = _INIT_FAILURES.get(code, ("the driver could not start", _CHECK_DRIVER))
    return f"{cause} ({status_name}, {code}). {remedy}"


def no_such_device(index: int, count: int) -> str:
    if not count:
        return no_device()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    among = "" if visible is None else f" with CUDA_VISIBLE_DEVICES={visible!r}"
    if count == 1:
        return f"there is no device {index}: 1 is visible{among}. Use device 0."
    return f"there is no device {index}: {count} are visible{among}. Use 0 to {count - 1}."


def probe_not_started(error: OSError) -> str:
    return (
        f"the GPU probe could not start {sys.executable!r} ({_one_line(error)}). "
        "Check that this process may run that Python."
    )


def probe_hung(timeout: float) -> str:
    return (
        f"the GPU probe did not answer within {timeout:g} s, so the driver may be stuck. "
        "If nvidia-smi hangs too, reboot; if it is only slow, turn on persistence mode."
    )


def probe_died(return_code: int, errors: str) -> str:
    signal_names = {-number: number.name for number in signal.Signals}
    if return_code in signal_names:
        ending = f"was killed by {signal_names[return_code]}"
    else:
        ending = f"exited with code {return_code}"
    last_words = "".join(f" ({line[:300]})" for line in errors.strip().splitlines()[-1:])
    return (
        f"the GPU probe {ending} before it answered{last_words}. "
        "Check the driver with nvidia-smi, and cuda-bindings with pip check."
    )


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split()).rstrip(".")
